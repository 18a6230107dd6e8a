"""Draft skills from one family of runs, with no model.

The runs that one plan explains become a function, `checks` adds its preconditions, and each wording goes to the draft
with the most support. Every stage uses a bounded number of runs, so the cost does not grow with the history.
"""

import itertools
import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace

from evomagentic.skills import wording
from evomagentic.skills.induction import review
from evomagentic.skills.induction.builtins import has_words
from evomagentic.skills.induction.checks import with_checks
from evomagentic.skills.induction.conditions import Branch, MatchedRun, branches_of
from evomagentic.skills.induction.function import REPLY
from evomagentic.skills.induction.grouping import RunGroup, group_runs
from evomagentic.skills.induction.mentions import delimited_in, is_a, tokens
from evomagentic.skills.induction.plans import Plan, fit, settled
from evomagentic.skills.induction.replay import Trial, trials_of, try_on
from evomagentic.skills.induction.runs import ToolRun
from evomagentic.skills.induction.sharing import MANY, are_many
from evomagentic.skills.induction.source_code import FunctionWriter
from evomagentic.skills.induction.spans import Lexicon
from evomagentic.skills.skill import Parameter, Preconditions, Skill, Wording
from evomagentic.skills.wording import Values, fixed_text, holes_in, match, renamed, wording_key

Worded = Callable[[Sequence[str]], Sequence[ToolRun]]
"""Gives the runs that may be in any of these wordings, of whatever family, oldest first."""

_MOST_OTHER_RUNS, _MOST_WORDINGS, _AGREEING_REPLIES, _MOST_COURTESIES = 60, 100, 3, 8


@dataclass(frozen=True)
class Draft:
    skill: Skill
    runs: tuple[str, ...]
    """The ids of the runs that it reproduces."""
    shareable: bool
    """Whether all subjects may use it, since nothing in it belongs to one person."""
    merit: tuple[bool, int, int] = (True, 0, 0)
    """Whether no run contradicts it, and how many distinct requests it reproduces: confirmed ones, and in all."""


def induce(runs: Sequence[ToolRun], worded: Worded) -> list[Draft]:
    """Every skill that explains several of these runs, which are of one family and oldest first."""
    usable = [run for run in runs if run.calls and run.teaches]
    confirmed = [run for run in usable if run.good]
    skills: dict[object, Skill] = {}
    # The agent's own mistakes are among the unlabelled runs, so the confirmed ones are also tried alone.
    for only_confirmed in [True] if len(confirmed) == len(usable) else [True, False]:
        groups, lexicon = group_runs(confirmed if only_confirmed else usable)
        for group, templates in _with_wordings(groups):
            alike = [run for run in worded(templates) if (run.good if only_confirmed else run.teaches)]
            if skill := _skill(group, templates, alike, lexicon):
                # Groups that come to the same code are one skill.
                earlier = skills.get(key := (skill.code, skill.parameters), skill)
                skills[key] = worded_as(skill, (*earlier.templates, *skill.templates))
    drafts = [draft for skill in skills.values() if (draft := drafted(skill, worded))]
    chosen, taken = [], set[str]()
    for draft in sorted(drafts, key=lambda one: one.merit, reverse=True):
        free = [template for template in draft.skill.templates if wording_key(template) not in taken]
        if kept := draft if len(free) == len(draft.skill.templates) else drafted(worded_as(draft.skill, free), worded):
            chosen.append(kept)
            taken.update(map(wording_key, kept.skill.templates))
    return chosen


def worded_as(skill: Skill, templates: Iterable[str], private: Iterable[str] = ()) -> Skill:
    """The skill with these wordings in place of its own. Those in `private` are marked as such."""
    distinct, hidden = {wording_key(template): template for template in templates}.values(), set(private)
    wordings = tuple(Wording(template=one, private=one in hidden) for one in distinct)[:_MOST_WORDINGS]
    known = Preconditions(wordings=wordings, neutral=wording.neutral_sentences(wordings))
    return skill.model_copy(update={"preconditions": known})


def drafted(skill: Skill, worded: Worded) -> Draft | None:
    """Add checks to a function, and drop the wordings that no runs support. None unless it reproduces two requests."""
    if not skill.templates:
        return None
    runs = worded(skill.templates)
    trials = trials_of(skill := with_checks(skill, runs), runs)
    own = {
        t: [one for one in trials if match(t, skill.parameters, one.run.request.text) is not None]
        for t in skill.templates
    }
    if len(proven := [template for template, found in own.items() if _is_proven(found)]) < len(own):
        return drafted(worded_as(skill, proven), worded)
    tests = [one for one in trials if one.supports]
    confirmed, tested = _distinct(one for one in tests if one.run.good), [one.run for one in tests]
    private = [t for t, found in own.items() if not are_many({one.run.request.subject for one in found})]
    subjects, constants = {run.request.subject for run in tested}, review.constants(skill, tested)
    if any(one.source in (None, review.COMMON) and _came_up_earlier(one.value, tested) for one in constants):
        return None
    # One customer's unlabelled runs must not decide what other customers get.
    shareable = (confirmed > 1 or None in subjects or len(subjects) >= MANY) and all(one.source for one in constants)
    merit = not any(one.contradicts for one in trials), confirmed, _distinct(tests)
    draft = Draft(worded_as(skill, skill.templates, private), tuple(run.id for run in tested), shareable, merit)
    return draft if merit[2] > 1 else None


def _came_up_earlier(value: object, runs: Sequence[ToolRun]) -> bool:
    """Whether every run had the value in an earlier turn. Then it is no constant: another conversation may differ."""
    said = ([(one.text, [(call.args, call.result) for call in one.calls]) for one in run.trace.history] for run in runs)
    return all(has_words(earlier, value) for earlier in said)


def _distinct(trials: Iterable[Trial]) -> int:
    return len({one.key for one in trials})


def _is_proven(trials: Sequence[Trial]) -> bool:
    """Whether a wording's trials show that it belongs to the skill.

    That takes two distinct requests, or one confirmed request and no contradiction. It does not belong if the agent
    always made a look-up that the skill omits, since that look-up may decide the matter.
    """
    support = [one for one in trials if one.supports]
    skipped = [{call.tool for call in one.run.calls} - {call.tool for call in one.played.calls} for one in support]
    if all(skipped):
        return False
    if _distinct(support) > 1:
        return True
    return any(one.run.good for one in support) and not any(one.contradicts for one in trials)


def refreshed(skill: Skill, runs: Sequence[ToolRun]) -> Skill:
    """Upgrade a skill of format 5: add checks, and restore its wordings as the requests had them.

    That format stored a wording without its opening and closing courtesies, and had one kind for all texts.
    """
    found: list[tuple[str, str, Values]] = []
    for run, old in itertools.product(runs, skill.templates):
        text, places = run.request.text, tokens(run.request.text)
        ends = [end for _, end in places[-_MOST_COURTESIES:] if text[end - 1] not in ".!"]
        for (start, _), end in itertools.product(places[:_MOST_COURTESIES], ends):
            values = match(old, skill.parameters, text[start:end])
            if values is not None and try_on(skill, values, run).supports:
                found.append((wording.template_of(text, [(start, end, "_")]).replace("{_}", old), text, values))
                break
    parameters = []
    for one in skill.parameters:
        quoted = all(values[one.name] in delimited_in(text) for _, text, values in found)
        kind = "quoted" if quoted else "code" if all(is_a("code", values[one.name]) for *_, values in found) else "text"
        parameters.append(one.model_copy(update={"kind": kind}) if one.kind == "text" and found else one)
    skill = skill.model_copy(update={"parameters": tuple(parameters)})
    return with_checks(worded_as(skill, [template for template, _, _ in found] or skill.templates), runs)


def _with_wordings(groups: Sequence[RunGroup]) -> Iterator[tuple[RunGroup, list[str]]]:
    """Yield each group with its wordings. Groups that share one did the same job, so they pool them all."""
    own = [_templates(group) for group in groups]
    users: dict[str, list[tuple[int, str]]] = defaultdict(list)
    for number, template in ((number, template) for number, found in enumerate(own) for template in found):
        users[wording_key(template)].append((number, template))
    for group, templates in zip(groups, own, strict=True):
        found = {wording_key(template): template for template in templates}
        for ours, (other, theirs) in ((one, user) for one in templates for user in users[wording_key(one)]):
            names = dict(zip(holes_in(theirs), holes_in(ours), strict=True))
            kinds_agree = all(groups[other].plan.slots[one] == group.plan.slots[two] for one, two in names.items())
            for template in own[other] if kinds_agree and renamed(theirs, names).lower() == ours.lower() else ():
                found.setdefault(wording_key(template), renamed(template, names))
        if len(group.members) > 1 and found:
            yield group, list(found.values())


def _slots(plan: Plan) -> frozenset[str]:
    return settled(plan).variables & plan.slots.keys()


def _templates(group: RunGroup) -> list[str]:
    found = (member.template(_slots(group.plan)) for member in group.members)
    return list({wording_key(t): t for t in found if t and re.search(r"[^\W\d]", fixed_text(t))}.values())


def _parameters(plan: Plan, names: dict[str, str]) -> tuple[Parameter, ...]:
    return tuple(Parameter(name=names[s], kind=plan.slots[s], choices=tuple(plan.tables.get(s, ()))) for s in names)


def _skill(group: RunGroup, templates: Sequence[str], evidence: Sequence[ToolRun], lexicon: Lexicon) -> Skill | None:
    plan, slots = group.plan, sorted(_slots(group.plan), key=lambda slot: (len(slot), slot))
    cases, others = [MatchedRun(member.run, member.values) for member in group.members], []
    parameters, members = _parameters(plan, {slot: slot for slot in slots}), {case.run for case in cases}
    matches = (
        (run, match(t, parameters, run.request.text)) for run in evidence[::-1] if run not in members for t in templates
    )
    # Runs that rightly did nothing are in no group. They rule explanations out, or call for a condition.
    for run, values in dict(itertools.islice((one for one in matches if one[1] is not None), _MOST_OTHER_RUNS)).items():
        case = MatchedRun(run, values or {})
        if (narrowed := fit(plan, run, group.members[0].values | case.values)) and _slots(narrowed) == set(slots):
            plan, cases = narrowed, [*cases, case]
        else:
            others.append(case)
    writes = any(step.writes for step in plan.steps)
    if not writes and any(case.run.writes for case in others):
        return None  # The agent refused in these runs. The skill for the others may get a branch for them.
    main = Branch(replace(plan, slots={slot: plan.slots[slot] for slot in slots}), tuple(cases))
    opening, branches = branches_of(main, others, lexicon) or (0, [main])
    branches = [_finished(branch, plan, templates) for branch in branches]
    if not writes and not branches[0].plan.reply:
        return None  # It would only make look-ups, as reading ahead does.
    writer = FunctionWriter(branches, opening, slots)
    skill = Skill(
        name=writer.name(),
        description=writer.description(),
        code=writer.code(),
        parameters=_parameters(plan, writer.parameters),
        tools={step.tool: step.writes for branch in branches for step in branch.plan.steps},
        family=group.members[0].run.family,
    )
    return worded_as(skill, (renamed(template, writer.parameters) for template in templates))


def _finished(branch: Branch, main: Plan, templates: Sequence[str]) -> Branch:
    """Settle a branch's plan. Its reply is kept only if three requests had it, and each value in it has a source."""
    plan = settled(replace(branch.plan, slots=main.slots, compared=main.compared))
    runs = [case.run for case in branch.cases if not case.run.served]
    parts = [
        part for one in plan.reply for part in one.parts or [runs[0].reply if runs else ""] if isinstance(part, str)
    ]
    sourced = all(review.source_of(part, REPLY, templates, runs) for part in parts)
    agreed = len({(run.request.text, run.request.subject) for run in runs}) >= _AGREEING_REPLIES
    return replace(branch, plan=plan if agreed and sourced else replace(plan, reply=()))
