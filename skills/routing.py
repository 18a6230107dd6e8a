"""Route a request in a new wording to a skill that computes its answer, with one small model call.

Code rules out what it can before the call. After it, code checks that the values are in the request and meet the
skill's preconditions. The critic reviews the answer until enough picks have been confirmed. A confirmed pick becomes a
test of the skill, so its wording needs no call again.
"""

import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any

from sqlalchemy import select

from evomagentic.backends.storage.tables import runs, skill_examples, skill_uses
from evomagentic.core.learner import Store, Workshop
from evomagentic.core.ledgers import OUTRIGHT
from evomagentic.core.templates import render
from evomagentic.skills import wording
from evomagentic.skills.library import Entry
from evomagentic.skills.preconditions import check_files, check_inputs
from evomagentic.skills.records import MISROUTED, NOT_PICKED
from evomagentic.skills.skill import Arguments, Skill
from evomagentic.skills.wording import DeclinedError

TRUSTED_AFTER, TRUSTED_AFTER_A_MISS = 10, 30
"""How many confirmed picks of distinct requests end the critic's reviews: at first, and after a wrong pick."""

_LONGEST_REQUEST, _LATEST = 1000, 200
_MEASURES = {
    "most": r"top|best|leading|max(?:imum)?|most|highest|largest|biggest|longest|dearest",
    "least": r"bottom|worst|min(?:imum)?|least|lowest|smallest|cheapest|fewest|shortest",
    "average": r"average|mean|avg",
    "count": r"how many|number of|count",
    "above": r"(?:more|greater|higher|later) than|above|over|exceed\w*|at least",
    "below": r"(?:less|fewer|lower|earlier) than|below|under|at most",
}
_SUM = re.compile(r"\b(?:totals?|sum|altogether|overall)\b", re.IGNORECASE)
_OTHER_OPERATORS = {"median", "if", "half", "twice", "also", "first", "last", "second", "t", "%"}
_CHANGING = (wording.QUALIFIERS | _OTHER_OPERATORS).difference(_MEASURES)


def _operators(text: str) -> set[str]:
    """The English words in a text that change a question, such as "average". They only decide whether to ask."""
    found = {name for name, pattern in _MEASURES.items() if re.search(rf"\b(?:{pattern})\b", text, re.IGNORECASE)}
    return found | (_CHANGING & set(re.findall(r"\w+|%", text.casefold())))


def may_mean(skill: Skill, text: str, files: Mapping[str, bytes]) -> bool:
    """Whether a skill is worth offering to the model: the files fit, and the request adds no condition."""
    if len(text) > _LONGEST_REQUEST or not any(_is_like(text, one.template) for one in skill.preconditions.wordings):
        return False
    with suppress(DeclinedError):
        check_files(skill, {}, files)
        return True
    return False


def _is_like(text: str, template: str) -> bool:
    """Whether a request has the same operators as a wording. "Most" and "least" may be said in unlisted words."""
    asked, known = _operators(text), _operators(re.sub(r"\{\w+\}", " ", template))
    if (_SUM.search(text) and known and not asked) or _sentences(text) > _sentences(template):
        return False
    return asked <= known and known - asked <= {"most", "least"}


def _sentences(text: str) -> int:
    """Count the sentences of three or more words, which leaves out greetings and thanks."""
    return sum(len(sentence.split()) > 2 for sentence in re.split(r"[.?!]\s+", text))


def pick(
    skills: Sequence[Skill], text: str, files: Mapping[str, bytes], workshop: Workshop
) -> tuple[Skill, Arguments] | None:
    """Ask the model for a skill and its arguments.

    The pick is dropped unless each value is quoted from the request, and the request has no other number or cell value.
    """
    prompt = render("skills/prompts/route", skills=skills, request=text)
    reply = workshop.ask_for(OUTRIGHT, prompt, _schema(skills)) or {}
    skill = next((one for one in skills if one.name == reply.get("function")), None)
    if skill is None or not isinstance(given := reply.get("values") or {}, dict):
        return None
    said = {one.name: _as_said(given.get(one.name), text) for one in skill.parameters}
    # A file to make keeps its usual name unless the request gives another, and the attachment need not be named.
    slots, latest = skill.preconditions.slots, skill.preconditions.usual
    unstated = {name: latest[name] for name in said if not said[name] and name in latest}
    unstated = {name: value for name, value in unstated.items() if slots[name].suffix or slots[name].in_names}
    if not all(said[name] or name in unstated for name in said):
        return None
    try:
        arguments = {one.name: one.read(said[one.name] or unstated[one.name]) for one in skill.parameters}
        check_inputs(skill, arguments, files, unstated)
        cells = check_files(skill, arguments, files).values.values()
    except (ValueError, DeclinedError):
        return None
    covered = " ".join([*said.values(), *files, *(one.template for one in skill.preconditions.wordings)]).casefold()
    words = set(re.findall(r"\w+", text.casefold())) - set(re.findall(r"\w+", covered))
    named = {cell.casefold() for column in cells for cell in column}
    return None if any(word in named or re.search(r"\d", word) for word in words) else (skill, arguments)


def _schema(skills: Sequence[Skill]) -> dict[str, Any]:
    names = {one.name: {"type": "string"} for skill in skills for one in skill.parameters}
    function = {"type": "string", "enum": [*(skill.name for skill in skills), "none"]}
    return {"type": "object", "properties": {"function": function, "values": {"type": "object", "properties": names}}}


def _as_said(given: object, text: str) -> str:
    """The value as the request spells it. Empty if the request does not contain it."""
    value = str(given).strip() if isinstance(given, str | int | float) else ""
    found = re.search(rf"(?<!\w){re.escape(value)}(?!\w)", text, re.IGNORECASE) if value else None
    return found[0] if found else ""


def was_ruled_out(store: Store, entry: Entry, text: str) -> bool:
    """Whether a model has already turned the skill down for this exact request, so that it is not asked twice."""
    c = skill_uses.c
    query = select(runs.c.task).join(skill_uses, c.run_id == runs.c.id)
    query = query.where(c.skill == entry.id, c.text.in_((NOT_PICKED, MISROUTED))).order_by(c.number.desc())
    return any(task["text"] == text for task in store.connection.scalars(query.limit(_LATEST)))


def is_trusted(store: Store) -> bool:
    """Whether the namespace's picks have been confirmed for enough distinct requests since the last wrong one."""
    e, u = skill_examples.c, skill_uses.c
    started = select(runs.c.started).where(runs.c.namespace == store.namespace)
    routed = e.body["routed"].as_boolean().is_(True)
    wrong = started.join(skill_examples, e.run_id == runs.c.id).where(routed, e.refuted.is_not(None))
    rejected = started.join(skill_uses, u.run_id == runs.c.id).where(u.text == MISROUTED)
    misses = [*store.connection.scalars(wrong), *store.connection.scalars(rejected)]
    right = select(e.body).join(runs, runs.c.id == e.run_id).where(e.namespace == store.namespace, e.hit, routed)
    bodies = store.connection.scalars(right.where(runs.c.started > max(misses, default=0)).limit(_LATEST))
    requests = {" ".join(wording.gist(body["task"])) for body in bodies if body["confirmed"]}
    return len(requests) >= (TRUSTED_AFTER_A_MISS if misses else TRUSTED_AFTER)
