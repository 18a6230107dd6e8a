"""The opening that every role's prompt shares. It only grows during a plan, so prefix caches hit."""

import json
import re
from functools import partial

from evomagentic.backends.files.table_notes import table_notes
from evomagentic.backends.models.content import text_of
from evomagentic.backends.models.prompt import Part, Prompt
from evomagentic.backends.sandbox.process import can_draw
from evomagentic.core.clipping import clip
from evomagentic.core.episode import FACT_ID
from evomagentic.core.ledgers import ASSISTANT, USER, Turn
from evomagentic.core.state import current_turns
from evomagentic.core.templates import render
from evomagentic.runtime.run import Run

_MESSAGES_RECALLED = 20
_LONGEST_MESSAGE = 4000
_SHOWN_OF_A_RESULT = 600
_PICTURE = re.compile(r"\b(chart|plot|histogram|diagram|visuali[sz])|\.(png|svg|jpe?g)\b", re.IGNORECASE)


def brief(run: Run, template: str, /, **values: object) -> Prompt:
    """Build a role's prompt: the conversation, the task, the ledger, the turns so far, and then `template`."""
    state, shape = run.state, run.services.response_format
    ledger = state["task_ledger"]
    schema = json.dumps(shape.model_json_schema(), ensure_ascii=False) if shape else ""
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
        Part(
            say("ledger", ledger=ledger, replanned=state["replans"] > 0, full=run.settings.team == "full")
            if ledger
            else ""
        ),
        Part(say("done_earlier", calls=_done_earlier(run)), keep=True),
        *(part for turn in current_turns(state) for part in _turn(turn)),
        Part(say(template, **values), keep=True),
    ]
    return Prompt(system_message(run), tuple(parts), attachments=run.media)


def system_message(run: Run, alone: bool = False) -> str:
    """Build the system message: the date, a warning not to obey outside text, and the user's own system messages."""
    return say(
        "system",
        alone=alone,
        aloud=alone and not run.has_files and run.services.models.for_role(ASSISTANT).model.has_to_think_aloud,
        serves_an_app=bool(run.services.tools or run.services.response_format),
        today=run.now.strftime("%A, %Y-%m-%d"),
        outside=bool(run.state["surroundings"]) or run.services.reaches_out,
        records=not alone and not all(map(FACT_ID.fullmatch, run.used.memories)) and say("records"),
        rules=[message.text for message in run.conversation if message.type == "system"],
    )


def offer_if(useful: object, run: Run, agent: str, **about: object) -> str | None:
    """Return a built-in agent's description for the manager, or None unless it is `useful` or the team is `full`."""
    return say("offers", agent=agent, **about) if useful or run.settings.team == "full" else None


def shown_call(call: str, result: str) -> str:
    """A tool call in short, as the other agents see it."""
    return f"> {call}\n{clip(result, _SHOWN_OF_A_RESULT)}"


def _done_earlier(run: Run) -> list[str]:
    """List the side effects made before the last replan, whose turns are no longer in the prompts."""
    gone = {turn.number for turn in run.state["turns"] if turn.plan != run.state["replans"]}
    done = (entry for entry in run.actions if entry.get("effect") and not entry.get("replayed")) if gone else ()
    return [
        shown_call(entry["shown_as"] or f"Turn {entry['turn']}", entry["text"])
        for entry in done
        if entry["turn"] in gone
    ]


def sandbox_for(run: Run, making: bool = True) -> str:
    """Describe for the model what its programs can use, and how they are to read the tables."""
    # A repository's own CSV files are seldom what a task is about.
    notes = partial(table_notes, run.workspace, sql=not run.sandbox.has_shell, attached_only=bool(run.task.check))
    draws = can_draw(run.sandbox) if making and _PICTURE.search(run.task.text) else None
    tables = run.at_the_start("tables", notes) if run.has_files else ""
    own = run.sandbox.has_shell and ".venv" in run.workspace.read_only
    # Only a run that has nothing but its attachments can be saved as a skill.
    today = f"{run.now:%Y-%m-%d}" if making and run.state["attachments"] and not run.task.workspace else ""
    return say("sandbox", python=run.sandbox.describe(run.has_files), own=own, draws=draws, tables=tables, today=today)


def say(template: str, /, **values: object) -> str:
    return render(f"agents/prompts/{template}", **values)


def _conversation(run: Run) -> list[Part]:
    messages = [message for message in run.conversation if message.type != "system" and text_of(message).strip()]
    others = [message for message in messages if message is not run.request][-_MESSAGES_RECALLED:]
    speakers = {"human": "User", "ai": "Assistant"}
    lines = [f"{speakers.get(m.type, 'Tool')}: {clip(text_of(m), _LONGEST_MESSAGE)}" for m in others]
    return [Part("Conversation so far:"), *map(Part, lines)] if lines else []


def _turn(turn: Turn) -> list[Part]:
    rejected = turn.verdict and not turn.verdict.passed
    return [Part(say("turn", turn=turn)), Part(say("rejection", verdict=turn.verdict) if rejected else "")]
