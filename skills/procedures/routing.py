"""Take a request in a new wording, or a follow-up, to a procedure with one small model call.

The route earns trust as a procedure does. Until then it is only tried on finished runs, and compared with the agent.
"""

import re
from collections.abc import Sequence
from typing import Any, NamedTuple

from sqlalchemy import bindparam, select

from evomagentic.backends.storage.tables import procedure_runs
from evomagentic.core.clipping import clip
from evomagentic.core.learner import Workshop
from evomagentic.core.templates import render
from evomagentic.core.trace import Trace, TracedMessage
from evomagentic.core.words import key_words
from evomagentic.skills.procedures.catalogue import Listed, worded_like
from evomagentic.skills.procedures.evidence import FOLLOW_UP, NOT_ROUTED, Evidence
from evomagentic.skills.procedures.gate import MATCHES_AFTER_A_MISS, MATCHES_NEEDED, try_on
from evomagentic.skills.procedures.mentions import PATTERNS, mentions_in
from evomagentic.skills.procedures.runs import SKILL, ToolRun, run_of
from evomagentic.skills.procedures.store import ProcedureStore, Stored
from evomagentic.skills.procedures.vocabulary import (
    FUNCTION_WORDS,
    QUALIFIERS,
    asks_a_question,
    cues_in,
    without_courtesy,
    words_in,
)
from evomagentic.skills.procedures.wordings import ProcedureParameter, ProvenWording, Values, fixed_text

MISS, NO_PICK, NO_ANSWER = "miss", "none", "no answer"
"""With `match:KEY`, what the route made of a run."""

_CHOICES, _NEAR, _EARLIER_MESSAGES = 3, 0.125, 6
_MORE = re.compile(r"\d+|[$€£%]|\0's|\band\b|\b(?:every|each) (?:day|week|month|year)\b")
"""A further number, a unit, somebody's something, a second demand, or a repetition."""
_WINDOW, _TRIALS_A_WINDOW = 400, 40
"""In shadow, the route is tried on at most so many of the latest runs."""
_COSTS = {None: 0, NOT_ROUTED: 0, NO_PICK: 2, MISS: 10, NO_ANSWER: 20}
"""A trial that went badly counts as several, so that a model which cannot route is seldom asked."""
_c = procedure_runs.c
_PICKS = select(_c.routed).where(_c.namespace == bindparam("namespace"), _c.routed.between("match", MISS))
_PICKS = _PICKS.order_by(_c.event.desc()).limit(4 * MATCHES_AFTER_A_MISS)


class Route(NamedTuple):
    stored: Stored
    wording: ProvenWording
    """It has no text, and holds the shapes of the values."""
    values: Values


def near(listed: Sequence[Listed], trace: Trace) -> list[Listed]:
    """The serving procedures that share most words with the request, and that none of its words rules out."""
    text = without_courtesy(trace.request)
    words = key_words(re.sub(r"\d+", "", _unquoted(text)))
    scores = [
        (len(words & one.key_words) / len(words), one)
        for one in (listed if words else ())
        if one.procedure.serves and one.subject in (None, trace.subject)
    ]
    ranked = sorted((item for item in scores if item[0] >= _NEAR), key=lambda item: -item[0])
    return [one for _, one in ranked[: _CHOICES * 3] if _has_the_same_logic(one, text)][:_CHOICES]


def _has_the_same_logic(one: Listed, text: str) -> bool:
    """A "don't", an "if" or a "latest" that none of its wordings has makes it another request."""
    bare = _unquoted(text)
    known = [fixed_text(wording.template) for wording in one.procedure.wordings]
    limits = {"above", "below"} if any(parameter.kind == "limit" for parameter in one.procedure.parameters) else set()
    if not any(cues_in(bare) - limits == cues_in(wording) for wording in known):
        return False
    if any(one.procedure.tools.values()) and asks_a_question(bare) and not any(map(asks_a_question, known)):
        return False
    return not (set(words_in(bare)) & QUALIFIERS).difference(*map(words_in, known))


def _unquoted(text: str) -> str:
    return re.sub(r"""(?<!\w)(['"]).+?\1(?!\w)""", "", text)


def open_to(workshop: Workshop, choices: Sequence[Stored]) -> list[Stored]:
    """The procedures that the model may pick. A local one gets none that writes.

    It earns trust on paraphrases, and then takes "show the ticket" for "close the ticket". Its calls cost nothing, so a
    saved one is not worth that.
    """
    return [one for one in choices if not (any(one.procedure.tools.values()) and workshop.is_local(SKILL))]


def route(choices: Sequence[Stored], trace: Trace, workshop: Workshop) -> Route | None:
    """The model's pick, if its values are the user's own words and leave nothing unaccounted for."""
    return _checked(_asked(choices, trace, workshop) or {}, choices, trace)


def _history(trace: Trace) -> list[TracedMessage]:
    history = [message for message in trace.history if message.role != "tool"][-_EARLIER_MESSAGES:]
    return [message.model_copy(update={"text": clip(message.text, 500)}) for message in history]


def _asked(choices: Sequence[Stored], trace: Trace, workshop: Workshop) -> dict[str, Any] | None:
    shown = [_shown(stored, trace.request) for stored in choices]
    prompt = render("skills/procedures/route", choices=shown, history=_history(trace), request=trace.request)
    return workshop.ask_for(SKILL, prompt, _schema(choices))


def _checked(answer: dict[str, Any], choices: Sequence[Stored], trace: Trace) -> Route | None:
    stored = next((one for one in choices if one.entry.skill.name == answer.get("procedure")), None)
    if stored is None or not isinstance(given := answer.get("values") or {}, dict):
        return None
    said = "\n".join([trace.request, *(message.text for message in _history(trace))])
    values = {one.name: _as_said(one, given.get(one.name), said) for one in stored.procedure.parameters}
    if not all(values.values()) or _unaccounted(stored, values, trace.request):
        return None
    wordings = stored.procedure.wordings
    quoted = {trace.request[m.start : m.end] for m in mentions_in(trace.request) if m.kind == "quoted"}
    for wording in wordings:
        shapes = {name: shape for name, shape in wording.shapes.items() if values[name] not in quoted}
        if (found := wording.model_copy(update={"template": "", "shapes": shapes})).objection(values) is None:
            return Route(stored, found, values)
    return None


def _shown(stored: Stored, request: str) -> dict[str, str]:
    """An example is shown only in words that are common, or that this request or the tools' names have too."""
    procedure, skill = stored.procedure, stored.entry.skill
    allowed = key_words(" ".join([request, *procedure.tools, skill.description]))

    def masked(template: str) -> str:
        def word(found: re.Match[str]) -> str:
            is_plain = found[0][0] == "{" or found[0].lower() in FUNCTION_WORDS or key_words(found[0]) <= allowed
            return found[0] if is_plain else "_"

        return re.sub(r"\{\w+\}|\w+", word, template)

    examples = [masked(wording.template) for wording in procedure.wordings]
    return {
        "name": skill.name,
        "description": skill.description,
        "example": min(examples, key=lambda text: (len(re.findall(r"(?<!\w)_(?!\w)", text)), len(text)), default=""),
        "parameters": ", ".join(f"{one.name} ({one.kind})" for one in procedure.parameters),
    }


def _schema(choices: Sequence[Stored]) -> dict[str, Any]:
    names = {one.name: {"type": "string"} for stored in choices for one in stored.procedure.parameters}
    properties = {
        "procedure": {"type": "string", "enum": [*(stored.entry.skill.name for stored in choices), "none"]},
        "values": {"type": "object", "properties": names},
    }
    return {"type": "object", "properties": properties, "required": ["procedure", "values"]}


def _as_said(parameter: ProcedureParameter, given: object, said: str) -> str:
    """The value in the user's own spelling, or nothing."""
    text = str(given).strip().strip("'\"") if isinstance(given, str | int | float) else ""
    if not text or not (found := re.search(rf"(?<!\w){re.escape(text)}(?!\w)", said, re.IGNORECASE)):
        return ""
    if parameter.kind in PATTERNS:
        inside = [
            m for m in mentions_in(said) if m.kind == parameter.kind and m.start < found.end() and found.start() < m.end
        ]
        return said[inside[0].start : inside[0].end] if len(inside) == 1 else ""
    return found[0] if not parameter.choices or found[0].casefold() in parameter.choices else ""


def _unaccounted(stored: Stored, values: Values, request: str) -> bool:
    """Whether the request has more in it than the values and another way to say one of the wordings."""
    rest = without_courtesy(request)
    for value in sorted(values.values(), key=len, reverse=True):
        rest = re.sub(rf"(?<!\w){re.escape(value)}(?!\w)", "\0", rest, flags=re.IGNORECASE)
    known = [fixed_text(wording.template).casefold() for wording in stored.procedure.wordings]
    words, known_words = words_in(rest), set(words_in(" ".join(known)))
    if _particulars(rest.casefold()).difference(*map(_particulars, known)):
        return True
    if any(word[2:] in known_words for word in set(words) - known_words if word[:2] in ("un", "re") and len(word) > 4):
        return True
    # A known wording with words added, as in "refund order 7 as store credit", is not another way to say it.
    for wording in map(words_in, known):
        remaining = iter(words)
        if wording[:1] == words[:1] and all(word in remaining for word in wording):
            return bool(set(words) - set(wording) - FUNCTION_WORDS - {"number"})
    return False


def _particulars(text: str) -> set[str]:
    return {*(text[mention.start : mention.end] for mention in mentions_in(text)), *_MORE.findall(text)} - {"one", "\0"}


def is_trusted(evidence: Evidence) -> bool:
    """Whether its picks have matched the agent on enough distinct requests since its last miss."""
    picks = evidence.connection.scalars(_PICKS, {"namespace": evidence.namespace}).all()[::-1]
    clean = picks[len(picks) - picks[::-1].index(MISS) :] if MISS in picks else picks
    return len(set(clean)) >= (MATCHES_AFTER_A_MISS if MISS in picks else MATCHES_NEEDED)


def shadow(store: ProcedureStore, listed: list[Listed], evidence: Evidence, workshop: Workshop) -> None:
    """Try the route on the finished runs that no wording took, and note whether it would have done as the agent did."""
    if not (latest := evidence.rows(_c.routed.is_(None), limit=1)):
        return
    if any(one.procedure.serves for one in listed):
        latest = evidence.rows(limit=_WINDOW)
    budget = _TRIALS_A_WINDOW - sum(_COSTS.get(row.routed, 1) for row in latest if not row.served)
    waiting = [row for row in latest if row.routed is None and not row.served]
    new = {row.run_id: row for row in waiting if row.family == FOLLOW_UP or not _is_known(listed, row.request)}
    findings = {}
    for trace in evidence.traces(list(new)) if budget > 0 and listed else ():
        choices = [stored for one in near(listed, trace) if (stored := store.get(one.id)) and stored.serves]
        if (choices := open_to(workshop, choices)) and budget > 0:
            answer, run = _asked(choices, trace, workshop), run_of(trace, new[trace.run_id].good)
            findings[run.id] = NO_ANSWER if answer is None else _finding(_checked(answer, choices, trace), run)
            budget -= _COSTS.get(findings[run.id], 1)
    for finding in set(findings.values()):
        evidence.mark([run_id for run_id in findings if findings[run_id] == finding], routed=finding)
    evidence.mark_all(_c.routed.is_(None), _c.event <= latest[-1].event, routed=NOT_ROUTED)
    store.connection.commit()


def _is_known(listed: list[Listed], text: str) -> bool:
    return any(one.procedure.read(text) for one in worded_like(listed, text))


def _finding(picked: Route | None, run: ToolRun) -> str:
    if picked is None:
        return NO_PICK
    trial = try_on(picked.stored.draft, run, "", picked.values)
    if trial.played.declined or picked.stored.procedure.objection(
        picked.wording, picked.values, trial.played, run.request
    ):
        return NO_PICK
    if run.good is False:
        return MISS if trial.verdict == "same" else NO_PICK
    return f"match:{trial.key}" if trial.supports else MISS
