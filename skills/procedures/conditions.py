"""Find the tests that tell apart runs which were asked alike and rightly did different things, or nothing."""

import math
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

from evomagentic.skills.procedures.explaining import Approach, plan_from, reply_options
from evomagentic.skills.procedures.expressions import Expression, Scope, applied, field_of
from evomagentic.skills.procedures.mentions import Kind, meets, number_of
from evomagentic.skills.procedures.plans import Plan, fit, look_ups
from evomagentic.skills.procedures.results import as_number, is_identifier, leaves, name_of, rows_of
from evomagentic.skills.procedures.runs import ToolRun
from evomagentic.skills.procedures.selections import compared, is_category, negated, tests_of
from evomagentic.skills.procedures.spans import Lexicon, has_words
from evomagentic.skills.procedures.vocabulary import words_in
from evomagentic.skills.procedures.wordings import Values

STATUS = re.compile(r"status|state|stage|phase", re.IGNORECASE)

_MOST_BRANCHES, _MOST_WORDS = 4, 3
_ENOUGH_FOR_A_WEAK_TEST = 3


class MatchedRun(NamedTuple):
    run: ToolRun
    values: Values


@dataclass(frozen=True)
class Branch:
    plan: Plan
    """Its steps begin with the opening look-ups. A branch that does nothing has only those."""
    cases: tuple[MatchedRun, ...]
    tests: tuple[Expression, ...] = ()
    """Every test that sets it apart. They all have to hold, so a request that they disagree on is declined."""


class _Test(NamedTuple):
    expression: Expression
    strong: bool
    """One that chance is unlikely to give: emptiness, a status, or a test against a value of the request."""


def branches_of(
    main: Branch, others: Sequence[MatchedRun], lexicon: Lexicon, cues: frozenset[str]
) -> tuple[int, list[Branch]] | None:
    """How many look-ups come before the choice, and the branches. None if there is no choice, or no test makes it."""
    reached = {case.run: count for case in others if (count := look_ups(main.plan, *case)[1])}
    reads = sum(not step.writes for step in main.plan.steps)
    # A run with the same writes and other look-ups has only taken another way to the same end.
    family = main.cases[0].run.family
    others = [
        case for case in others if case.run in reached and (case.run.family != family or reached[case.run] == reads)
    ]
    if not others:
        return None
    opening = min(reached[case.run] for case in others)
    branches = [main, *_other_branches(main.plan, opening, others, lexicon, cues)]
    if not 1 < len(branches) <= _MOST_BRANCHES:
        return None
    start = replace(main.plan, steps=main.plan.steps[:opening])
    scopes = [[_with_single_rows(look_ups(start, *case)[0]) for case in branch.cases] for branch in branches]
    for number, own in enumerate(scopes):
        separating = [_separating(own, other, main.plan.slots) for other in scopes if other is not own]
        if not all(separating):
            return None
        branches[number] = replace(
            branches[number], tests=tuple(dict.fromkeys(t for found in separating for t in found))
        )
    return opening, branches


def _other_branches(
    main: Plan, opening: int, others: Sequence[MatchedRun], lexicon: Lexicon, cues: frozenset[str]
) -> Iterator[Branch]:
    start = Plan(main.slots, main.steps[:opening])
    if idle := tuple(case for case in others if not case.run.writes):
        scopes = [look_ups(start, *case)[0] for case in idle]
        replies = reply_options(idle[0].run, main.slots, scopes[0])
        agreed = [one for one in replies if all(one.gives(c.run.reply, s) for c, s in zip(idle, scopes, strict=True))]
        yield Branch(replace(start, reply=tuple(agreed)), idle)
    left = [case for case in others if case.run.writes]
    for _ in range(_MOST_BRANCHES):
        if not left:
            return
        first, *rest = left
        plan, cases = plan_from(first.run, main.slots, first.values, lexicon, cues, Approach()), [first]
        for case in rest:
            if plan and (narrowed := fit(plan, *case)):
                plan, cases = narrowed, [*cases, case]
        left = [case for case in rest if case not in cases]
        if plan and [(s.number, s.tool) for s in plan.steps[:opening]] == [(s.number, s.tool) for s in start.steps]:
            yield Branch(plan, tuple(cases))


def _with_single_rows(scope: Scope) -> Scope:
    found = {
        name.replace("result", "row"): rows_of(value) for name, value in scope.variables.items() if "result" in name
    }
    results = {name: value for name, value in scope.variables.items() if not name.startswith("row")}
    return Scope(scope.request, results | {name: rows[0] for name, rows in found.items() if rows and len(rows) == 1})


def _separating(own: list[Scope], other: list[Scope], slots: dict[str, Kind]) -> list[Expression]:
    """The tests that hold for all of one branch's runs and for none of another's."""
    found = [
        test
        for test in _candidates(own, other, slots)
        if all(test.expression.value(scope) for scope in own)
        if all(test.expression.value(scope) is False for scope in other)
    ]
    enough = min(len(own), len(other)) >= _ENOUGH_FOR_A_WEAK_TEST
    return [test.expression for test in found] if enough or any(test.strong for test in found) else []


def _candidates(own: list[Scope], other: list[Scope], slots: dict[str, Kind]) -> Iterator[_Test]:
    for name, value in own[0].variables.items():
        if name.startswith("slot"):
            continue
        whole = field_of(name, ())
        either_way = [*_of_a_whole(whole, value, slots, enough=len(own) + len(other) > _ENOUGH_FOR_A_WEAK_TEST)]
        of_fields = tests_of(name, value, slots) if isinstance(value, dict) else ()
        either_way += [_Test(test, len(test.variables) > 1) for test in of_fields if " == " not in test.code]
        for test, strong in either_way:
            yield _Test(test, strong)
            yield from [] if test.code.startswith("not ") else [_Test(negated(test), strong)]
        if isinstance(value, str) and all(rows_of(whole.value(scope)) is None for scope in own + other):
            yield from _of_a_text(whole, own, other)
        for path, leaf in leaves(value):
            source = field_of(name, path)
            if is_category(path, leaf):
                yield from _of_a_category(
                    source, own, other, bool(STATUS.search(name_of(path))) or isinstance(leaf, bool)
                )
            elif path and as_number(leaf) is not None and not is_identifier(path) and min(len(own), len(other)) > 1:
                yield from _of_an_amount(applied("number_of({})", source, number_of), own, other)


def _of_a_whole(whole: Expression, value: Any, slots: dict[str, Kind], enough: bool) -> Iterator[_Test]:
    def has_rows(scope: Scope) -> bool:
        return bool(scope.builtins.rows(whole.compute(scope)))

    if whole.code.startswith("result"):
        yield _Test(Expression(f"rows({whole.code})", has_rows), True)
    if enough and isinstance(value, dict) and value and all(as_number(item) is not None for item in value.values()):
        for name in (name for name, kind in slots.items() if kind == "limit"):
            yield from (_Test(_over_values(how, whole, name), True) for how in (any, all))


def _over_values(how: Any, whole: Expression, limit: str) -> Expression:
    def compute(scope: Scope) -> Any:
        return how(meets(value, scope.variables[limit]) for value in whole.compute(scope).values())

    return Expression(f"{how.__name__}(meets(value, {limit}) for value in {whole.code}.values())", compute)


def _of_a_category(source: Expression, own: list[Scope], other: list[Scope], is_status: bool) -> Iterator[_Test]:
    ours, theirs = ({repr(value := source.value(scope)): value for scope in scopes} for scopes in (own, other))
    if is_status or (len(ours) + len(theirs)) * 2 <= len(own) + len(other):
        values = [ours[key] for key in sorted(ours)]
        yield _Test(compared(source, "in", values) if values[1:] else compared(source, "==", values[0]), is_status)


def _of_an_amount(source: Expression, own: list[Scope], other: list[Scope]) -> Iterator[_Test]:
    """The bound is a round number within what was seen. Between two branches' bounds, it declines."""
    ours, theirs = ([source.value(scope) for scope in scopes] for scopes in (own, other))
    if None in ours + theirs:
        return
    below = max(ours) < min(theirs)
    edge = max(ours) if below else min(ours)
    unit = 10 ** (math.floor(math.log10(abs(edge))) - 1) if abs(edge) >= 10 else 1
    exact = compared(source, "<=" if below else ">=", edge)
    written = compared(source, "<=" if below else ">=", (math.floor if below else math.ceil)(edge / unit) * unit)
    yield _Test(Expression(written.code, exact.compute), False)


def _of_a_text(whole: Expression, own: list[Scope], other: list[Scope]) -> Iterator[_Test]:
    common = set.intersection(*(set(words_in(str(whole.value(scope)))) for scope in own))
    words = sorted(common.difference(*(words_in(str(whole.value(scope))) for scope in other)))
    for word in [word for word in words if word.isalpha() and len(own) > 1][:_MOST_WORDS]:
        yield _Test(_has_word(whole, word), True)


def _has_word(whole: Expression, word: str) -> Expression:
    return applied(f'has_words({{}}, "{word}")', whole, lambda text: has_words(text, word))
