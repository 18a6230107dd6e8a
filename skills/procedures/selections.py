"""Work out which rows of a result a run acted on: the only one, the earliest, each that is late."""

import itertools
import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

from evomagentic.skills.procedures.expressions import NO_VALUE, Expression, Scope, field_of, literal
from evomagentic.skills.procedures.mentions import Kind
from evomagentic.skills.procedures.results import Path, as_moment, as_number, is_identifier, leaves

ROW = "row"
_LONGEST_FIELD, _LONGEST_CATEGORY, _MOST_FILTERS, _MOST_TESTS = 80, 30, 2, 24


@dataclass(frozen=True)
class RowChoice:
    """How rows are taken from those that pass the filters."""

    how: str
    """`each`, `only`, `first`, `last`, `least` or `greatest`."""
    field: str = ""

    def take(self, rows: list[Any], scope: Scope) -> list[Any]:
        if self.how == "each":
            return rows
        if self.how in ("first", "last"):
            return [rows[0 if self.how == "first" else -1]]
        return [getattr(scope.builtins, self.how)(rows, *([self.field] if self.field else []))]


@dataclass(frozen=True)
class Rule:
    filters: tuple[Expression, ...]
    """Tests of `row`."""
    choice: RowChoice


@dataclass(frozen=True)
class ChosenRows:
    rows: list[Any]
    chosen: Sequence[Sequence[Any]]
    """For each call, the rows that it may have been made for."""
    scope: Scope

    def bears_out(self, test: Expression) -> bool:
        return all(any(test.value(self.scope.plus(row=row)) for row in rows) for rows in self.chosen)

    def allows(self, rule: Rule) -> bool:
        try:
            rows = [row for row in self.rows if all(test.compute(self.scope.plus(row=row)) for test in rule.filters)]
            taken = rule.choice.take(rows, self.scope)
        except NO_VALUE:
            return False
        if len(taken) != len(self.chosen):
            return False
        return all(any(row in rows for row in taken) for rows in self.chosen) and all(
            any(row in rows for rows in self.chosen) for row in taken
        )


@dataclass(frozen=True)
class RowSelection:
    """The simplest rules that fit every run so far."""

    tests: tuple[Expression, ...]
    """All those that every chosen row has passed."""
    required: frozenset[str]
    """Values of the request that no argument uses. A filter has to."""
    choices: tuple[RowChoice, ...]
    observations: tuple[ChosenRows, ...] = ()
    rules: tuple[Rule, ...] = ()

    def narrowed(self, observation: ChosenRows) -> "RowSelection | None":
        """None if no rule fits this run too."""
        tests = tuple(test for test in self.tests if observation.bears_out(test))
        selection = replace(self, tests=tests, observations=(*self.observations, observation))
        rules = tuple(rule for rule in self.rules if observation.allows(rule)) or selection._simplest()
        return replace(selection, rules=rules) if rules else None

    def _simplest(self) -> tuple[Rule, ...]:
        for size in range(_MOST_FILTERS + 1):
            rules = [
                Rule(filters, choice)
                for filters in itertools.combinations(self.tests[:_MOST_TESTS], size)
                if self.required <= frozenset().union(*(test.variables for test in filters))
                for choice in self.choices
            ]
            if fitting := tuple(rule for rule in rules if all(seen.allows(rule) for seen in self.observations[::-1])):
                return fitting
        return ()

    @property
    def written(self) -> tuple[Rule, ...]:
        """While every run has had one row to choose from, the evidence says nothing about several."""
        return tuple(rule for rule in self.rules if rule.choice.how == "only") or self.rules


def first_selection(
    observation: ChosenRows, slots: dict[str, Kind], unused: frozenset[str], cues: frozenset[str], each: bool
) -> RowSelection | None:
    """From one run. `unused` are the slots that no argument uses."""
    row = observation.chosen[0][0]
    candidates = [*tests_of(ROW, row, slots), *_exclusions(observation)]
    tests = tuple(test for test in candidates if observation.bears_out(test))
    required = unused & frozenset().union(*(test.variables for test in tests))
    return RowSelection(tests, required, (RowChoice("each"),) if each else _choices(row, cues)).narrowed(observation)


def _choices(row: Any, cues: frozenset[str]) -> tuple[RowChoice, ...]:
    """A request that says "latest" is about a date, if the rows have one, and not about their order."""
    fields = row.items() if isinstance(row, dict) else ()
    dates = [name for name, value in fields if as_moment(value)]
    numbers = [name for name, value in fields if as_number(value) is not None and not is_identifier((name,))]
    named = [RowChoice("least", name) for name in dates * ("earliest" in cues) + numbers * ("least" in cues)]
    named += [RowChoice("greatest", name) for name in dates * ("latest" in cues) + numbers * ("most" in cues)]
    others = [
        RowChoice("first"),
        RowChoice("last"),
        *(RowChoice(how, f) for how in ("least", "greatest") for f in dates + numbers),
    ]
    return (RowChoice("only"), *(named or others))


def tests_of(variable: str, record: Any, slots: dict[str, Kind]) -> Iterator[Expression]:
    """The tests that could be made of a record like this one. Those with a value of the request come first."""
    fields = [(path, value) for path, value in leaves(record) if len(str(value)) <= _LONGEST_FIELD]
    for (path, value), (name, kind) in itertools.product(fields, slots.items()):
        source = field_of(variable, path)
        if kind == "text" and isinstance(value, str):
            yield _test(f"has_words({source.code}, {name})", "has_words", source, name)
        elif kind == "limit" and as_number(value) is not None and not is_identifier(path):
            yield _test(f"meets({source.code}, {name})", "meets", source, name)
    for path, value in fields:
        source = field_of(variable, path)
        if as_moment(value):
            yield (past := _test(f"is_past({source.code})", "is_past", source))
            yield negated(past)
        elif is_category(path, value):
            yield compared(source, "==", value)


def _exclusions(observation: ChosenRows) -> Iterator[Expression]:
    """For "all but the cancelled ones"."""
    left_out = [row for row in observation.rows if not any(row in rows for rows in observation.chosen)]
    found = {(path, value) for row in left_out for path, value in leaves(row) if is_category(path, value)}
    for path, value in sorted(found, key=str):
        if isinstance(value, str) and re.search("status|state|stage|type|kind", str(path), re.IGNORECASE):
            yield compared(field_of(ROW, path), "!=", value)


def is_category(path: Path, value: Any) -> bool:
    """Whether it may be one of a few values, like a status, and not a name, a date or an amount."""
    if value is None or isinstance(value, bool):
        return bool(path)
    if not path or not isinstance(value, str) or is_identifier(path):
        return False
    return len(value) <= _LONGEST_CATEGORY and not re.search(r"\d\d|@", value)


def compared(source: Expression, operator: str, value: Any) -> Expression:
    comparisons: dict[str, Callable[[Any], Any]] = {
        "==": lambda found: found == value,
        "!=": lambda found: found != value,
        "in": lambda found: found in value,
        "<=": lambda found: found <= value,
        ">=": lambda found: found >= value,
    }
    written = f"({', '.join(map(literal, value))})" if operator == "in" else literal(value)
    return Expression(f"{source.code} {operator} {written}", lambda scope: comparisons[operator](source.compute(scope)))


def negated(test: Expression) -> Expression:
    return Expression(f"not {test.code}", lambda scope: not test.compute(scope))


def _test(code: str, function: str, source: Expression, *slots: str) -> Expression:
    def compute(scope: Scope) -> Any:
        return getattr(scope.builtins, function)(source.compute(scope), *(scope.variables[name] for name in slots))

    return Expression(code, compute)
