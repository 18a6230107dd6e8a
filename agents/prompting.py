"""The opening that every role's prompt shares. It only grows during a plan, so prefix caches hit."""

import json
import re
from functools import partial

from evomagentic.backends.files.table_notes import table_notes
from evomagentic.backends.models.prompt import Part, Prompt
from evomagentic.backends.sandbox.libraries import can_draw
from evomagentic.core.clipping import clip
from evomagentic.core.ledgers import USER, Turn
from evomagentic.core.state import current_turns
from evomagentic.core.templates import render
from evomagentic.runtime.run import Run

_MESSAGES_RECALLED = 20
_LONGEST_MESSAGE = 4000
_PICTURE = re.compile(r"\b(chart|plot|histogram|diagram|visuali[sz])|\.(png|svg|jpe?g)\b", re.IGNORECASE)


def brief(run: Run, template: str, /, **values: object) -> Prompt:
    """The conversation, the task, the ledger and the turns so far, and then what this role is asked."""
    state, shape = run.state, run.services.response_format
    ledger = state["task_ledger"]
    schema = json.dumps(shape.model_json_schema()) if shape else ""
    earlier = (turn for turn in state["turns"] if turn.agent == USER and turn.plan != state["replans"])
    answered = [f'To "{turn.instruction}": {turn.result}' for turn in earlier]
    parts = [
        *(Part(advice.text) for advice in run.advice_for(None)),
        *_conversation(run),
        # An example has to come before the task. After it, a small model solves the example.
        *(Part(advice.text) for advice in run.advice_for(run.node)),
        Part(say("task", task=run.task, schema=schema), keep=True),
        Part(state["surroundings"]),
        Part(say("told", told=[*state.get("told", []), *answered]), keep=True),
        Part(say("ledger", ledger=ledger, replanned=state["replans"] > 0) if ledger else ""),
        *(part for turn in current_turns(state) for part in _turn(turn)),
    ]
    rules = [message.text for message in state["messages"] if message.type == "system"]
    outside = bool(state["surroundings"]) or run.services.reaches_out
    system = say("system", rules=rules, outside=outside, records=bool(run.used.memories))
    return Prompt(system, tuple(parts)).asking(say(template, **values))


def sandbox_for(run: Run, making: bool = True) -> str:
    """What programs can use, and how they are to read the tables."""
    # A repository's own CSV files are seldom what a task is about.
    notes = partial(table_notes, run.workspace, sql=not run.sandbox.has_shell, attached_only=bool(run.task.check))
    draws = can_draw(run.sandbox) if making and _PICTURE.search(run.task.text) else None
    tables = run.at_the_start("tables", notes) if run.has_files else ""
    own = run.sandbox.has_shell and ".venv" in run.workspace.read_only
    return say("sandbox", python=run.sandbox.describe(run.has_files), own=own, draws=draws, tables=tables)


def say(template: str, /, **values: object) -> str:
    return render(f"agents/prompts/{template}", **values)


def _conversation(run: Run) -> list[Part]:
    messages = [message for message in run.state["messages"] if message.type != "system" and message.text.strip()]
    asked = max((n for n, message in enumerate(messages) if message.type == "human"), default=-1)
    others = [message for n, message in enumerate(messages) if n != asked][-_MESSAGES_RECALLED:]
    speakers = {"human": "User", "ai": "Assistant"}
    lines = [f"{speakers.get(m.type, 'Tool')}: {clip(m.text, _LONGEST_MESSAGE)}" for m in others]
    return [Part("Conversation so far:"), *map(Part, lines)] if lines else []


def _turn(turn: Turn) -> list[Part]:
    rejected = turn.verdict and not turn.verdict.passed
    return [Part(say("turn", turn=turn)), Part(say("rejection", verdict=turn.verdict) if rejected else "")]
