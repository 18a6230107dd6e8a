"""What a person needs to see in order to approve a skill, and a short summary of each skill for reports."""

import difflib
import json
from collections.abc import Iterator, Sequence

from pydantic import BaseModel
from sqlalchemy import Connection

from evomagentic.backends.storage.traces import Traces
from evomagentic.core.clipping import one_line
from evomagentic.core.trace import Trace
from evomagentic.core.usage import Usage, total
from evomagentic.skills.approval import awaits_a_person, contradictions
from evomagentic.skills.circumstances import Circumstances
from evomagentic.skills.induction import review as inspection
from evomagentic.skills.induction.runs import ToolRun
from evomagentic.skills.library import Entry, Library, State
from evomagentic.skills.replay_tests import ReplayTests, trial_of
from evomagentic.skills.skill import Skill
from evomagentic.skills.wording import outline

_MOST_LISTED = 10


class SkillSummary(BaseModel, frozen=True, use_attribute_docstrings=True):
    id: str
    name: str
    subject: str | None
    state: State
    reason: str
    version: int
    tools: dict[str, bool]
    """The user's tools that it calls, and whether each one writes."""
    matched: int
    """Distinct requests on which it did what the agent did, among runs that it was not made from."""
    differed: int
    """Runs that it was not made from, and that contradicted it."""


class Objection(BaseModel, frozen=True):
    run_id: str
    reason: str
    request: str = ""


class SkillReview(SkillSummary, frozen=True, use_attribute_docstrings=True):
    """What `skills review` shows of a skill's current version."""

    description: str
    code: str
    wordings: list[str]
    approved: int | None
    changes: str = ""
    """A diff from the approved version, if that is not the current one."""
    error_bound: float | None = None
    """With 95% confidence, it differs from the agent on at most this share of the requests that it takes."""
    requests: int = 0
    """How many of the latest recorded requests are in its wordings."""
    reproduced: int = 0
    """How many of those requests it would have handled as the agent did."""
    would_save: Usage = Usage()
    """What the model spent on the reproduced requests, less the replies that it would still have written."""
    constants: dict[str, str | None] = {}
    """Each fixed value that it uses, and where that comes from, if that is known."""
    unread_fields: list[str] = []
    """The fields of its look-ups' results that nothing in its code reads."""
    rules: dict[str, bool] = {}
    """The rules that the teacher wrote as checks, and whether each has been seen to stop a request."""
    unchecked_rules: list[str] | None = None
    """Rules that the teacher found and could not check. None if no teacher has been asked."""
    against: list[Objection] = []
    varying: list[str] = []
    """The sentences of the instructions in which something may differ, with `{...}` for each such part."""
    also_under: list[str] = []
    """Other instructions and earlier turns that it has been tested under. An approval covers them."""
    awaits: bool = False
    """Whether there is anything to approve."""
    told: str = ""
    """A diff of the instructions and tools, if they have changed since it was tested or approved."""


def summaries(connection: Connection, namespace: str, trust: bool = False) -> list[SkillSummary]:
    library = Library(connection, namespace, trust)
    return [summary_of(library, entry) for entry in library.where()]


def summary_of(library: Library, entry: Entry) -> SkillSummary:
    standing, (matched, differed) = library.standing(entry), library.trials.predictions(entry.id)
    about = entry.model_dump(include={"id", "subject", "version"}) | standing.model_dump(include={"state", "reason"})
    return SkillSummary(name=entry.skill.name, tools=entry.skill.tools, matched=matched, differed=differed, **about)


def review_of(library: Library, entry: Entry) -> SkillReview:
    skill, tests = entry.skill, ReplayTests(library)
    against = contradictions(library, entry, _MOST_LISTED)
    review = SkillReview(
        **summary_of(library, entry).model_dump(),
        **skill.model_dump(include={"description", "code", "unchecked_rules"}),
        wordings=list(skill.templates),
        approved=entry.approved,
        awaits=awaits_a_person(library, entry),
        against=[Objection(run_id=one.run_id, reason=str(one)) for one in against],
    )
    if not skill.tools:
        return review
    rows = tests.tests(entry.subject, skill, entry)
    trials = {run.id: trial for run in tests.evidence.runs(rows) if (trial := trial_of(skill, run))}
    found, runs = tests.findings(skill, rows), [trial.run for trial in trials.values()]
    reproduced = [run for run in runs if found[run.id].supports]
    more = {
        "error_bound": error_bound(review.differed, review.matched + review.differed),
        "requests": len(runs),
        "reproduced": len(reproduced),
        "would_save": total(_spared(run, trials[run.id].played.reply is not None) for run in reproduced),
        "constants": {str(one.value): one.source for one in inspection.constants(skill, reproduced)},
        "unread_fields": inspection.unread_fields(skill, reproduced),
        "rules": {one.text: one.fired for one in inspection.rules(skill, runs)},
        "against": [
            _explained(one, trials[one.run_id].why, trials[one.run_id].run) if one.run_id in trials else one
            for one in review.against
        ],
        "told": _what_changed(library, entry),
        **_circumstances(entry, [run.trace for run in reproduced]),
    }
    if entry.approved not in (None, entry.version):
        more["changes"] = _diff(_as_lines(library.version(entry, entry.approved or 0)), _as_lines(skill))
    return review.model_copy(update=more)


def error_bound(misses: int, trials: int) -> float | None:
    """The one-sided Clopper-Pearson bound at 95% confidence."""
    from scipy.special import betaincinv

    return None if not trials else 1.0 if misses == trials else float(betaincinv(misses + 1, trials - misses, 0.95))


def _spared(run: ToolRun, replies: bool) -> Usage:
    calls = run.trace.model_calls
    return total(call.usage for call in (calls if replies else calls[:-1]))


def _explained(objection: Objection, why: str, run: ToolRun) -> Objection:
    reason = f"{objection.reason}: {why}" if why else objection.reason
    return Objection(run_id=run.id, reason=reason, request=one_line(run.request.text, 200))


def _circumstances(entry: Entry, traces: Sequence[Trace]) -> dict[str, list[str]]:
    """Describe the prompt that most of its runs had, and how the others that an approval covers differ from it."""
    known = entry.circumstances(trust=True)
    covered = [(prompt, own) for prompt in known.prompts if (own := [*filter(prompt.covers, traces)])]
    if not covered:
        return {}
    (usual, own), *others = sorted(covered, key=lambda pair: -len(pair[1]))
    changes = (Circumstances(prompts=(usual,)).change_in(own[-1]) for _, own in others)
    followed = (trace for trace in traces if not known.objection_to_history(trace))
    earlier = {outline(m.text): m.text for trace in followed for m in trace.history if m.role == "user"}.values()
    also = [f"Where {change}" for change in changes if change]
    also += [f'After "{one_line(text, 100)}"' for text in earlier]
    return {"varying": usual.varying(own[-1]), "also_under": also[:_MOST_LISTED]}


def _what_changed(library: Library, entry: Entry) -> str:
    known = entry.circumstances(library.trust or not entry.approved)
    if (changed := library.changed_run(entry, known)) is None:
        return ""
    prompt = known.nearest(changed)
    if (earlier := Traces(library.connection, library.namespace).get(prompt.run_id)) is None:
        new = [*prompt.new_sentences(changed), *(f"Tool {name}" for name in prompt.changed_tools(changed))]
        return "\n".join(["@@ The earlier text is no longer stored @@", *(f"+{line}" for line in new)])
    tools = prompt.changed_tools(changed)
    before, after = ([*prompt.unmasked(trace), *_described(trace, tools)] for trace in (earlier, changed))
    return _diff(before, after)


def _described(trace: Trace, names: Sequence[str]) -> Iterator[str]:
    for tool in trace.tools:
        if tool.name in names:
            yield f"Tool {tool.name}: {tool.description}"
            yield f"Tool {tool.name} takes {json.dumps(tool.parameters)}"


def _as_lines(skill: Skill) -> list[str]:
    return [*(f"Wording: {template}" for template in skill.templates), *skill.code.splitlines()]


def _diff(before: Sequence[str], after: Sequence[str]) -> str:
    return "\n".join(list(difflib.unified_diff(before, after, lineterm="", n=1))[2:])
