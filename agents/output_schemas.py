"""The JSON that the manager and the critic reply with: its schemas, and a lenient reading of it."""

import difflib
import json
import re
from collections.abc import Collection, Mapping
from typing import Annotated, Any

from pydantic import BaseModel, BeforeValidator

from evomagentic.backends.models.replies import LiteralNumber
from evomagentic.core.clipping import storable
from evomagentic.core.ledgers import USER, WHOLE_TASK, ProgressLedger, Step, TaskLedger
from evomagentic.core.schemas import FLAG, TEXT, Schema, object_of

_TO_THE_END = "Go on until the whole task is done."
_FACTS = ("given", "to_look_up", "to_derive", "guesses")


def _unwrapped(value: Any) -> Any:
    """Unwrap `{"reason": ..., "answer": ...}`, which models used to other managers' ledgers give for a field."""
    if isinstance(value, dict) and value.keys() <= {"answer", "value", "reason"}:
        return value.get("answer", value.get("value", value))
    return value


def _flag(value: Any) -> Any:
    value = _unwrapped(value)
    word = re.match(r"\W*(\w+)", value) if isinstance(value, str) else None
    return False if word and word[1].lower() == "not" else word[1] if word else value


def _text(value: Any) -> str:
    if isinstance(value, LiteralNumber):
        return value.text
    if value is None or isinstance(value, str):
        return storable(value or "").strip()
    return storable(json.dumps(value, ensure_ascii=False))


def _texts(value: Any) -> list[str]:
    return [text for item in (value if isinstance(value, list) else [value]) if (text := _text(item))]


Flag = Annotated[bool, BeforeValidator(_flag)]
Text = Annotated[str, BeforeValidator(lambda value: _text(_unwrapped(value)))]


class _Step(BaseModel):
    agent: Text
    instruction: Text


class _Plan(BaseModel):
    steps: list[_Step]


class _Done(BaseModel):
    done: Flag


class _Answer(BaseModel):
    answer: Annotated[str, BeforeValidator(_text)]


class _Reference(BaseModel):
    turn: int


class _Unfinished(BaseModel):
    progressing: Flag
    in_loop: Flag
    next_agent: Text
    instruction: Text


class Review(BaseModel):
    review: Text = ""
    passed: Flag


def _one_of(names: Collection[str]) -> Schema:
    return {"type": "string", "enum": list(names)}


REVIEW = object_of(review=TEXT, passed=FLAG)


def plan_schema(agents: Collection[str], replan: bool, full: bool) -> Schema:
    """Return a plan's JSON schema. Except in the `full` team, a first plan may just name one agent for the task."""
    steps = {"type": "array", "items": object_of(agent=_one_of(agents), instruction=TEXT), "minItems": 1}
    # Without a bound, a small model goes on listing until it is cut off. A replan's facts carry results, so get more.
    facts = {name: {"type": "array", "items": TEXT, "maxItems": 20 if replan else 4} for name in _FACTS}
    if replan:
        return object_of(setback=TEXT, **facts, steps=steps)
    if full:
        return object_of(**facts, steps=steps)
    # Asked for steps that a task does not need, a small model tries to solve it in them, and misleads the agent.
    alone = object_of(one_agent={"const": True}, agent=_one_of(agents))
    return {"anyOf": [alone, object_of(one_agent={"const": False}, **facts, steps=steps)]}


def progress_schema(agents: Collection[str], long_turns: list[int]) -> Schema:
    going = {"progressing": FLAG, "in_loop": FLAG, "next_agent": _one_of(agents), "instruction": TEXT}
    # A model that means to write a number and is made to open a string writes nonsense in it.
    answer = {"type": ["string", "number"]}
    yes, unfinished = {"const": True}, object_of(done={"const": False}, **going)
    if not long_turns:
        return {"anyOf": [object_of(done=yes, answer=answer), unfinished]}
    # Unless it first says what is asked for, a small model answers a request for code with some value from it.
    whole = object_of(done=yes, task_asks_for=_one_of(["code", "document"]), turn={"enum": long_turns})
    return {"anyOf": [object_of(done=yes, task_asks_for={"const": "value"}, answer=answer), unfinished, whole]}


def read_plan(value: Any, agents: Collection[str], may_be_empty: bool) -> TaskLedger:
    if isinstance(value, dict) and "agent" in value and not value.get("steps"):
        value = {**value, "steps": [{"instruction": WHOLE_TASK, **value}]}
    steps = [_step(step.agent, step.instruction, agents) for step in _Plan.model_validate(value).steps]
    if not steps and not may_be_empty:
        raise ValueError("steps is empty")
    lone_question = [step.agent for step in steps] == [USER]
    if len(steps) == 1 and value.get("one_agent") is False and not lone_question:
        # The manager asked for several agents but gave one step. That step usually misreads the task, so it is dropped.
        steps = [Step(agent=steps[0].agent, instruction=WHOLE_TASK)]
    steps = _joined(steps)
    if len(steps) == 1 and steps[0].instruction != WHOLE_TASK and not lone_question:
        # A lone step often names only the first thing to do, and its result would then be taken for the answer.
        steps = [Step(agent=steps[0].agent, instruction=f"{steps[0].instruction}\n{_TO_THE_END}")]
    facts = {name: _texts(value.get(name)) for name in _FACTS}
    return TaskLedger.model_validate({**facts, "steps": steps, "setback": _text(value.get("setback"))})


def _joined(steps: list[Step]) -> list[Step]:
    """Merge consecutive steps of one agent into one turn, which saves the manager's calls between them."""
    joined: list[Step] = []
    for step in steps:
        if joined and joined[-1].agent == step.agent:
            step = Step(agent=step.agent, instruction=f"{joined.pop().instruction}\n{step.instruction}")
        joined.append(step)
    return joined


def read_progress(value: Any, agents: Collection[str], results: Mapping[int, str]) -> ProgressLedger:
    """Read a progress ledger. It may name a turn in `results` as the answer, which spares an error-prone copy."""
    if _Done.model_validate(value).done:
        if "turn" in value and not value.get("answer"):
            if (number := _Reference.model_validate(value).turn) not in results:
                raise ValueError(f"turn {number} has no result")
            answer = results[number]
        else:
            answer = _Answer.model_validate(value).answer
        return ProgressLedger(done=True, in_loop=False, progressing=True, answer=answer)
    going = _Unfinished.model_validate(value)
    step = _step(going.next_agent, going.instruction, agents)
    return ProgressLedger(done=False, in_loop=going.in_loop, progressing=going.progressing, next_step=step)


def _step(agent: str, instruction: str, agents: Collection[str]) -> Step:
    if (name := match_agent(agent, agents)) is None:
        raise ValueError(f"{agent!r} is not on the team; choose from {', '.join(agents)}")
    if not instruction:
        raise ValueError("instruction is empty")
    return Step(agent=name, instruction=instruction)


def match_agent(given: str, agents: Collection[str]) -> str | None:
    """The agent that `File Manager`, `the coder agent` or `reseacher` means."""
    if given in agents:
        return given
    names = {_letters(name): name for name in agents}
    wanted = _letters(given)
    if close := difflib.get_close_matches(wanted, names, n=1, cutoff=0.85):
        return names[close[0]]
    within = [name for letters, name in names.items() if letters in wanted]
    return within[0] if len(within) == 1 else None


def _letters(name: str) -> str:
    return re.sub(r"[\W_]", "", name).lower()
