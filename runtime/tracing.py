"""Read a run's trace off its journal."""

from collections.abc import Sequence
from typing import Any

from evomagentic.backends.models.content import text_of
from evomagentic.core.clipping import storable
from evomagentic.core.episode import FACT_ID
from evomagentic.core.trace import Trace, TracedCall, TracedMessage, TracedProgram
from evomagentic.runtime.run import ACTIONS, Run

_ROLES = {"human": "user", "ai": "assistant", "tool": "tool"}
_EARLIER_MESSAGES = 20


def actions(run: Run) -> list[dict[str, Any]]:
    """The journal's entries of tool calls and programs, in the order in which they were asked for."""
    entries = (entry for entry in run.journal.entries(ACTIONS).values() if "at" in entry)
    return sorted(entries, key=lambda entry: (entry["at"], entry.get("place", 0)))


def calls_of(run: Run) -> list[TracedCall]:
    """A call that was answered from the journal was not made, and is left out."""
    return [TracedCall(**entry["call"]) for entry in actions(run) if "call" in entry and not entry.get("replayed")]


def trace_of(run: Run, reply: str = "", files: Sequence[str] = ()) -> Trace:
    earlier = [message for message in run.conversation if message is not run.request and message.type in _ROLES]
    history = [{"role": _ROLES[m.type], "text": storable(text_of(m))} for m in earlier[-_EARLIER_MESSAGES:]]
    stated = [advice.text for advice in run.advice_for(None) if all(map(FACT_ID.fullmatch, advice.sources))]
    calls = calls_of(run)
    return Trace(
        run_id=run.state["run_id"],
        request=run.task.text,
        time=run.now,
        subject=run.settings.subject,
        instructions=(*(storable(message.text) for message in run.conversation if message.type == "system"), *stated),
        history=tuple(map(TracedMessage.model_validate, history)),
        calls=tuple(calls),
        tools=tuple(spec for spec in run.services.tool_specs if any(call.name == spec.name for call in calls)),
        programs=tuple(TracedProgram(**entry["program"]) for entry in actions(run) if "program" in entry),
        files=tuple(map(storable, files)),
        reply=reply,
    )
