"""Work out which rows of a result a run acted on: the only one, the earliest, or each that is late."""

import itertools
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

from evomagentic.skills.induction.expressions import Expression, Scope, field_of, literal
from evomagentic.skills.induction.results import as_moment, as_number, leaves
from evomagentic.skills.induction.sources import Slots

LONGEST_FIELD = 120
_LONGEST_CATEGORY, _MOST_FILTERS, _MOST_TESTS = 30, 2, 24


@dataclass(frozen=True)
class RowRule:
    filters: tuple[Expression, ...]
    """Conditions on the variable `row`."""
    how: str
    """How rows are taken from those that pass: `each`, `only`, `first`, `last`, `least` or `greatest`."""
    field: str = ""

    def code(self, rows: str) -> str:
        if self.filters:
            rows = f"[row for row in {rows} if {' and '.join(test.code for test in self.filters)}]"
        ways = {"each": rows, "only": f"only({rows})", "first": f"only({rows}[:1])", "last": f"only({rows}[-1:])"}
        return ways.get(self.how, f"{self.how}({rows}, {literal(self.field)})")


@dataclass(frozen=True)
class ChosenRows:
    """One run's evidence: the rows that a look-up gave, and those that the run acted on."""

    rows: list[Any]
    chosen: Sequence[Sequence[Any]]
    """For each call, the rows that it may have been made for."""
    scope: Scope

    def all_pass(self, test: Expression) -> bool:
        return all(any(self.scope.plus(row=row).value(test.code) for row in rows) for rows in self.chosen)

    def taken(self, rule: RowRule) -> list[Any] | None:
        found = self.scope.plus(offered=self.rows).value(rule.code("offered"))
        return found if found is None or rule.how == "each" else [found]

    def allows(self, rule: RowRule) -> bool:
        if (taken := self.taken(rule)) is None or len(taken) != len(self.chosen):
            return False
        every_call = all(any(row in rows for row in taken) for rows in self.chosen)
        return every_call and all(any(row in rows for rows in self.chosen) for row in taken)


@dataclass(frozen=True)
class RowSelection:
    """The simplest rules that fit every run so far."""

    tests: tuple[Expression, ...]
    """The candidate filters that every chosen row has passed."""
    required: frozenset[str]
    """The request's values that no argument uses. A filter has to use each of them."""
    choices: tuple[RowRule, ...]
    observations: tuple[ChosenRows, ...] = ()
    rules: tuple[RowRule, ...] = ()

    def narrowed(self, observation: ChosenRows) -> "RowSelection | None":
        """Keep the rules that fit one more run too. None if there are none."""
        tests = tuple(test for test in self.tests if observation.all_pass(test))
        selection = replace(self, tests=tests, observations=(*self.observations, observation))
        rules = tuple(rule for rule in self.rules if observation.allows(rule)) or selection._simplest()
        return replace(selection, rules=rules) if rules else None

    def _simplest(self) -> tuple[RowRule, ...]:
        for size in range(_MOST_FILTERS + 1):
            rules = [
                replace(choice, filters=filters)
                for filters in itertools.combinations(self.tests[:_MOST_TESTS], size)
                if self.required <= frozenset().union(*(test.variables for test in filters))
                for choice in self.choices
            ]
            if fitting := tuple(rule for rule in rules if all(seen.allows(rule) for seen in self.observations[::-1])):
                return fitting
        return ()

    @property
    def written(self) -> tuple[RowRule, ...]:
        """The rules to put in the code. If every run had one row to choose from, only the rule that requires that."""
        return tuple(rule for rule in self.rules if rule.how == "only") or self.rules


def first_selection(observation: ChosenRows, slots: Slots, unused: frozenset[str], each: bool) -> RowSelection | None:
    """Propose rules from one run. `unused` are the slots that no argument uses."""
    row = observation.chosen[0][0]
    candidates = [*mentioning("row", row, slots), *_tests_of(row, observation)]
    tests = tuple(test for test in dict.fromkeys(candidates) if observation.all_pass(test))
    required = unused & frozenset().union(*(test.variables for test in tests))
    fields = row.items() if isinstance(row, dict) else ()
    ordered = [name for name, value in fields if as_moment(value) or as_number(value) is not None]
    choices = [RowRule((), how) for how in ("only", "first", "last")]
    choices += [RowRule((), how, name) for how in ("least", "greatest") for name in ordered]
    return RowSelection(tests, required, (RowRule((), "each"),) if each else tuple(choices)).narrowed(observation)


def mentioning(variable: str, record: Any, slots: Slots) -> Iterator[Expression]:
    """For each field of a record and each text of the request, the test that the field has that text."""
    for (path, value), (name, kind) in itertools.product(leaves(record), slots.items()):
        if kind in ("text", "quoted", "code") and isinstance(value, str) and len(value) <= LONGEST_FIELD:
            yield field_of(variable, path).within(f"has_words({{}}, {name})")


def _tests_of(chosen: Any, observation: ChosenRows) -> Iterator[Expression]:
    """Candidate filters: a date is past or to come, a category is the chosen row's, or is not a skipped row's."""
    for path, value in leaves(chosen):
        if as_moment(value):
            yield from (field_of("row", path).within(code) for code in ("is_past({})", "not is_past({})"))
    left_out = [row for row in observation.rows if not any(row in rows for rows in observation.chosen)]
    for operator, row in [("==", chosen), *(("!=", row) for row in left_out)]:
        for path, value in leaves(row):
            shared = operator == "==" or sum((path, value) in leaves(other) for other in left_out) * 2 >= len(left_out)
            if path and shared and _is_category(value):
                yield Expression(f"{field_of('row', path).code} {operator} {literal(value)}")


def _is_category(value: Any) -> bool:
    """Whether it may be one of a few values, like a status, and not a code, a date or an amount."""
    if not isinstance(value, str):
        return value is None or isinstance(value, bool)
    return len(value) <= _LONGEST_CATEGORY and not re.search(r"\d\d|@|\W\d", value)
