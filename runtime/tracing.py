"""Read a run's tool calls, programs and learners' steps from its journal, to build its trace."""

from collections.abc import Sequence
from typing import Any

from evomagentic.backends.storage.journal import Journal
from evomagentic.core.trace import Trace, TracedCall, TracedProgram
from evomagentic.learning.steps import Steps

ACTIONS = "action/"
"""The prefix of the journal's keys for tool calls and programs."""
STEPS = "steps"
"""The journal's key of what learners have done and said in the run."""


def actions_in(journal: Journal) -> list[dict[str, Any]]:
    """The entries of tool calls and programs, in the order in which they were asked for."""
    entries = (entry for entry in journal.entries(ACTIONS).values() if "at" in entry)
    return sorted(entries, key=lambda entry: (entry["at"], entry.get("place", 0)))


def steps_in(journal: Journal) -> Steps:
    return Steps.model_validate(stored["steps"]) if (stored := journal.get(STEPS)) else Steps()


def with_actions(trace: Trace, actions: Sequence[dict[str, Any]]) -> Trace:
    """Return the trace with these calls and programs, except repeats that were answered from the journal."""
    calls, step = [], -1
    for entry in (entry for entry in actions if "call" in entry):
        step += not entry.get("place")
        calls += [] if entry.get("replayed") else [TracedCall(**entry["call"] | {"step": step})]
    programs = (TracedProgram(**entry["program"]) for entry in actions if "program" in entry)
    return trace.model_copy(update={"calls": tuple(calls), "programs": tuple(programs)})
