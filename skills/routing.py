"""Take a request in a new wording to a skill that computes its answer, with one small model call.

Code first rules out what it can, and afterwards holds the pick to the request's own words and the skill's
preconditions. The critic judges the answer until enough picks have been confirmed. A confirmed pick becomes a test of
the skill, so that its wording needs no call again.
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
"""Confirmed picks, of distinct requests."""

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
    """English words that change a question. They only spare a call: the critic judges what gets past them."""
    found = {name for name, pattern in _MEASURES.items() if re.search(rf"\b(?:{pattern})\b", text, re.IGNORECASE)}
    return found | (_CHANGING & set(re.findall(r"\w+|%", text.casefold())))


def may_mean(skill: Skill, text: str, files: Mapping[str, bytes]) -> bool:
    """Whether the request is worth a call: its files fit, and no word of it asks for what no wording does."""
    if len(text) > _LONGEST_REQUEST or not any(_is_like(text, one.template) for one in skill.preconditions.wordings):
        return False
    with suppress(DeclinedError):
        check_files(skill, {}, files)
        return True
    return False


def _is_like(text: str, template: str) -> bool:
    """A request may say "most" in words that no list has. One that adds or drops a condition is another request."""
    asked, known = _operators(text), _operators(re.sub(r"\{\w+\}", " ", template))
    if (_SUM.search(text) and known and not asked) or _sentences(text) > _sentences(template):
        return False
    return asked <= known and known - asked <= {"most", "least"}


def _sentences(text: str) -> int:
    """A greeting or a thank-you of a word or two does not count."""
    return sum(len(sentence.split()) > 2 for sentence in re.split(r"[.?!]\s+", text))


def pick(
    skills: Sequence[Skill], text: str, files: Mapping[str, bytes], workshop: Workshop
) -> tuple[Skill, Arguments] | None:
    """The model's pick, if its values are the request's own words and leave no number or name unaccounted for."""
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
    """The value in the request's own spelling, or nothing."""
    value = str(given).strip() if isinstance(given, str | int | float) else ""
    found = re.search(rf"(?<!\w){re.escape(value)}(?!\w)", text, re.IGNORECASE) if value else None
    return found[0] if found else ""


def was_ruled_out(store: Store, entry: Entry, text: str) -> bool:
    """Whether this very request has already been found to ask for something else, which is not paid for twice."""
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
