"""Learn procedures from one family of runs, with no model."""

from collections import defaultdict
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass, replace

from evomagentic.skills.procedures.conditions import Branch, MatchedRun, branches_of
from evomagentic.skills.procedures.gate import assess
from evomagentic.skills.procedures.grouping import Member, RunGroup, group_runs
from evomagentic.skills.procedures.mentions import mentions_in
from evomagentic.skills.procedures.plans import Plan, fit, settled
from evomagentic.skills.procedures.procedure import Procedure, ProcedureDraft
from evomagentic.skills.procedures.runs import ToolRun
from evomagentic.skills.procedures.sharing import are_many
from evomagentic.skills.procedures.source_code import write_function
from evomagentic.skills.procedures.spans import Lexicon
from evomagentic.skills.procedures.vocabulary import FUNCTION_WORDS, cues_in, is_question, speaks_of_several, words_in
from evomagentic.skills.procedures.wordings import ProcedureParameter, fixed_text, holes_in, is_quoted, match, renamed

Worded = Callable[[Sequence[str]], Sequence[ToolRun]]
"""Gives the runs that may be in any of these wordings, of whatever family, oldest first."""

_MOST_OTHER_RUNS, _MOST_WORDINGS, _AGREEING_REPLIES = 60, 100, 3
_RANK = {"right": 3, "matches your agent": 2, "suspended": 1, "shadow": 0}


@dataclass(frozen=True)
class Learned:
    draft: ProcedureDraft
    procedure: Procedure


def induce(runs: Sequence[ToolRun], worded: Worded) -> list[Learned]:
    """Every procedure that explains several of these runs, which are of one family and oldest first."""
    usable = [run for run in runs if run.calls and _is_usable(run)]
    confirmed = [run for run in usable if run.good]
    drafts: dict[object, ProcedureDraft] = {}
    # The agent's own mistakes are among the unlabelled runs, so the confirmed ones are also tried alone.
    for only_confirmed in [True] if len(confirmed) == len(usable) else [True, False]:
        groups, lexicon = group_runs(confirmed if only_confirmed else usable)
        wordings = _Wordings(groups)
        for group in (group for group in groups if len(group.members) > 1):
            templates = wordings.of(group)
            alike = [run for run in worded(templates) if (run.good if only_confirmed else _is_usable(run))]
            if draft := _draft(group, templates, alike, lexicon):
                # Groups that come to the same code are one procedure.
                earlier = drafts.get(key := (draft.code, draft.parameters), draft)
                both = {wording_key(template): template for template in (*earlier.templates, *draft.templates)}
                drafts[key] = replace(draft, templates=tuple(both.values())[:_MOST_WORDINGS])
    return [tested(draft, worded) for draft in drafts.values()]


def tested(draft: ProcedureDraft, worded: Worded) -> Learned:
    return Learned(draft, assess(draft, worded(draft.templates)))


def _is_usable(run: ToolRun) -> bool:
    return bool(run.good) or (run.good is None and not run.served and not run.refused)


def best_for_each_wording(candidates: Sequence[Learned], worded: Worded, taken: Collection[str] = ()) -> list[Learned]:
    """A wording that is not `taken` goes to the candidate with most for it. The others are tested again without it."""
    chosen: list[Learned] = []
    keys = set(map(wording_key, taken))
    for one in sorted(candidates, key=lambda one: merit(one.procedure), reverse=True):
        free = tuple(template for template in one.draft.templates if wording_key(template) not in keys)
        if free and free != one.draft.templates:
            one = tested(replace(one.draft, templates=free), worded)
        if free and (one.procedure.matched > 1 or one.procedure.standing == "suspended"):
            chosen.append(one)
            keys.update(map(wording_key, free))
    return chosen


def merit(procedure: Procedure) -> tuple[int, int, int]:
    return _RANK[procedure.standing], procedure.confirmed, procedure.matched


def wording_key(template: str) -> str:
    """The same for two wordings that differ only in the names of their holes."""
    return fixed_text(template).casefold()


class _Wordings:
    """Each group's wordings. Groups that share one did the same job in two ways, so each may take the other's."""

    def __init__(self, groups: Sequence[RunGroup]) -> None:
        self.own = {id(group): _templates(group) for group in groups}
        self.groups: dict[str, list[tuple[RunGroup, str]]] = defaultdict(list)
        for group in groups:
            for template in self.own[id(group)]:
                self.groups[wording_key(template)].append((group, template))

    def of(self, group: RunGroup) -> list[str]:
        found = {wording_key(template): template for template in self.own[id(group)]}
        for key, ours in list(found.items()):
            for other, theirs in self.groups[key]:
                names = dict(zip(holes_in(theirs), holes_in(ours), strict=True))
                kinds_agree = all(other.plan.slots[one] == group.plan.slots[two] for one, two in names.items())
                if kinds_agree and renamed(theirs, names).casefold() == ours.casefold():
                    for template in self.own[id(other)]:
                        found.setdefault(wording_key(template), renamed(template, names))
        return list(found.values())


def _quoted(group: RunGroup) -> frozenset[str]:
    first = group.members[0]
    template = first.template(frozenset(first.spans)) or ""
    return frozenset(slot for slot in first.spans if is_quoted(template, slot))


def _slots(plan: Plan) -> frozenset[str]:
    """Those that its calls use, and limits, which a condition may."""
    return frozenset(slot for slot, kind in plan.slots.items() if slot in plan.variables or kind == "limit")


def _templates(group: RunGroup) -> list[str]:
    plan = settled(group.plan, _quoted(group))
    found = {
        t.casefold(): t for member in group.members if (t := member.template(_slots(plan))) and _fits(t, plan, member)
    }
    return list(found.values())


def _fits(template: str, plan: Plan, member: Member) -> bool:
    """Whether the wording asks for what the plan does, as far as its words show."""
    text = fixed_text(template)
    if not set(words_in(text)) - FUNCTION_WORDS and not is_question(text):
        return False
    if not any(step.writes for step in plan.steps):
        return is_question(text)
    return not any(step.each for step in plan.steps) or len(member.run.writes) > 1 or speaks_of_several(text)


def _parameters(plan: Plan, slots: Sequence[str]) -> list[ProcedureParameter]:
    return [
        ProcedureParameter(name=slot, kind=plan.slots[slot], choices=tuple(plan.tables.get(slot, ()))) for slot in slots
    ]


def _draft(
    group: RunGroup, templates: Sequence[str], evidence: Sequence[ToolRun], lexicon: Lexicon
) -> ProcedureDraft | None:
    plan, quoted = group.plan, _quoted(group)
    slots = sorted(_slots(settled(plan, quoted)))
    cases, others = [MatchedRun(member.run, member.values) for member in group.members], []
    # Runs that rightly did nothing are in no group. They rule explanations out, or call for a condition.
    for case in _other_cases(templates, _parameters(plan, slots), evidence, {case.run for case in cases}):
        narrowed = fit(plan, case.run, group.members[0].values | case.values)
        if narrowed and sorted(_slots(settled(narrowed, quoted))) == slots:
            plan, cases = narrowed, [*cases, case]
        else:
            others.append(case)
    main = Branch(replace(plan, slots={slot: plan.slots[slot] for slot in slots}), tuple(cases))
    opening, branches = branches_of(main, others, lexicon, group.cues) or (0, [main])
    branches = [_finished(branch, quoted, plan) for branch in branches]
    used = frozenset().union(*(b.plan.variables for b in branches), *(t.variables for b in branches for t in b.tests))
    filters = any(rule.filters for found in plan.selections.values() for rule in found.written)
    templates = [t for t in templates if len(branches) > 1 or filters or not _is_conditional(t)]
    if not templates or not used >= set(slots):
        return None
    source = write_function(branches, opening, slots)
    return ProcedureDraft(
        name=source.name,
        description=source.description,
        code=source.code,
        parameters=tuple(
            one.model_copy(update={"name": source.parameters[one.name]}) for one in _parameters(plan, slots)
        ),
        templates=tuple(renamed(template, source.parameters) for template in templates),
        tools={step.tool: step.writes for branch in branches for step in branch.plan.steps},
        family=group.members[0].run.family,
    )


def _other_cases(
    templates: Sequence[str], parameters: Sequence[ProcedureParameter], runs: Sequence[ToolRun], known: set[ToolRun]
) -> Iterator[MatchedRun]:
    found = 0
    for run in reversed(runs):
        for template in templates if run not in known and found < _MOST_OTHER_RUNS else ():
            if (values := match(template, parameters, run.request.text)) is not None:
                found += 1
                yield MatchedRun(run, values)
                break


def _finished(branch: Branch, quoted: frozenset[str], main: Plan) -> Branch:
    """A reply becomes a template only if several requests had it, since one reply may hold anything."""
    plan = settled(replace(branch.plan, slots=main.slots), quoted)
    replies = {(case.run.request.text, case.run.request.subject) for case in branch.cases if not case.run.served}
    subjects = {subject for _, subject in replies}
    agreed = len(replies) >= _AGREEING_REPLIES and (len(subjects) == 1 or are_many(subjects))
    return replace(branch, plan=plan if agreed else replace(plan, reply=()))


def _is_conditional(template: str) -> bool:
    """With no condition learned, such a wording has a branch that was never seen."""
    text = fixed_text(template)
    return bool(cues_in(text) & {"condition", "exception"}) or any(m.kind == "limit" for m in mentions_in(text))
