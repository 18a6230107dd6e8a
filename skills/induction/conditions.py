"""Find the conditions that tell apart runs which had the same wording and rightly did different things, or nothing.

A case that gets no branch here falls outside the checks of the other branches, so the skill declines it.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

from evomagentic.skills.induction.explaining import Approach, Explainer, reply_options
from evomagentic.skills.induction.expressions import Expression, Scope
from evomagentic.skills.induction.invariants import Invariants
from evomagentic.skills.induction.plans import Plan, fit, look_ups
from evomagentic.skills.induction.runs import ToolRun
from evomagentic.skills.induction.spans import Lexicon
from evomagentic.skills.wording import Values

_MOST_BRANCHES, _ENOUGH_FOR_A_RANGE = 4, 3


class MatchedRun(NamedTuple):
    run: ToolRun
    values: Values


@dataclass(frozen=True)
class Branch:
    plan: Plan
    """The steps, starting with the look-ups that all branches share. A branch that does nothing has only those."""
    cases: tuple[MatchedRun, ...]
    tests: tuple[Expression, ...] = ()
    """The conditions that tell this branch from the others."""


def branches_of(main: Branch, others: Sequence[MatchedRun], lexicon: Lexicon) -> tuple[int, list[Branch]] | None:
    """How many look-ups come before the choice, and the branches. None if there is no choice, or no test makes it."""
    reached = {case.run: look_ups(main.plan, *case)[1] for case in others}
    reads, family = sum(not step.writes for step in main.plan.steps), main.cases[0].run.family
    # A run with the same writes and other look-ups has only taken another way to the same end.
    others = [c for c in others if reached[c.run] == reads or (reached[c.run] and c.run.family != family)]
    opening = min((reached[case.run] for case in others), default=0)
    branches = [main, *(one for one in _other_branches(main.plan, opening, others, lexicon) if len(one.cases) > 1)]
    start = replace(main.plan, steps=main.plan.steps[:opening])
    scopes = [[look_ups(start, *case)[0] for case in branch.cases] for branch in branches]
    for number, own in enumerate(scopes):
        tests = [_separating(own, other, start) for other in scopes if other is not own]
        if not tests or None in tests:
            return None
        branches[number] = replace(branches[number], tests=tuple(dict.fromkeys(filter(None, tests))))
    return opening, branches


def _other_branches(main: Plan, opening: int, others: Sequence[MatchedRun], lexicon: Lexicon) -> Iterator[Branch]:
    start = Plan(main.slots, main.steps[:opening])
    if opening and (idle := tuple(case for case in others if not case.run.writes)):
        scopes = [look_ups(start, *case)[0] for case in idle]
        replies = reply_options(idle[0].run, main.slots, scopes[0])
        agreed = [one for one in replies if all(one.gives(c.run.reply, s) for c, s in zip(idle, scopes, strict=True))]
        yield Branch(replace(start, reply=tuple(agreed)), idle)
    left = [case for case in others if case.run.writes]
    for _ in range(_MOST_BRANCHES - 1):
        if not left:
            return
        first, *rest = left
        plan, cases = Explainer(first.run, main.slots, first.values, lexicon, Approach()).plan(), [first]
        for case in rest:
            if plan and (narrowed := fit(plan, *case)):
                plan, cases = narrowed, [*cases, case]
        left = [case for case in rest if case not in cases]
        if plan and [(s.number, s.tool) for s in plan.steps[:opening]] == [(s.number, s.tool) for s in start.steps]:
            yield Branch(plan, tuple(cases))


def _separating(own: list[Scope], other: list[Scope], start: Plan) -> Expression | None:
    """The plainest test that all of one branch's runs pass, and none of another's."""
    seen = Invariants(own, other, known={slot: slot for slot in start.slots})
    tests = [f"{sign}rows({name})" for name in own[0].named("result") for sign in ("", "not ")]
    found = [
        check.code
        for slot in sorted(start.slots.keys() - start.variables)
        if start.slots[slot] == "number"
        for check in seen.within(f"number_of({slot})", slot)
    ]
    for name in own[0].named("result"):
        record = f"only(rows({name}))" if isinstance(own[0].variables[name], list) else name
        found += [check.code for check in seen.of(record, name)]
    found += [check.code for check in seen.orders()]
    # A few numbers are easily separated by chance, so a range needs more runs than a status does.
    enough = min(len(own), len(other)) >= _ENOUGH_FOR_A_RANGE
    tests += [test for test in found if " <" not in test] + [test for test in found if enough]
    for test in tests:
        if all(seen.values(test)) and all((value := one.value(test)) is not None and not value for one in other):
            return Expression(f"({test})" if " or " in test else test)
    return None
