"""Propose where an argument came from: the request, the instructions, the subject, or an earlier result."""

import itertools
import re
from collections.abc import Iterator
from typing import Any

from evomagentic.skills.procedures import mentions
from evomagentic.skills.procedures.dates import days_asked, from_dates
from evomagentic.skills.procedures.expressions import (
    Expression,
    Origin,
    Scope,
    applied,
    field_of,
    formatted,
    joined,
    literal,
    slot,
)
from evomagentic.skills.procedures.mentions import Kind
from evomagentic.skills.procedures.results import as_moment, leaves

_MOST_COMBINATIONS = 64


def from_request(wanted: Any, slots: dict[str, Kind], scope: Scope, any_case: bool) -> list[Expression]:
    """The functions of the request's values and of the clock that give the argument."""
    found = [one for name, kind in slots.items() for one in _readings(slot(name), kind, any_case)]
    found = [typed(one, wanted, scope) for one in found if one.gives(wanted, scope)]
    return found + (from_dates(wanted, slots, scope) if isinstance(wanted, str) else [])


def from_surroundings(wanted: Any, scope: Scope) -> list[Expression]:
    """The subject, a value in the instructions, or a part of an earlier result that is not a list."""
    found = [*_of_results(scope), *_of_instructions(str(wanted), scope)]
    found.append(Expression("subject", lambda scope: scope.request.subject, Origin.SURROUNDINGS))
    return [typed(one, wanted, scope) for one in found if one.gives(wanted, scope)]


def from_moved_moments(wanted: str, slots: dict[str, Kind], scope: Scope) -> list[Expression]:
    """A date or a time in a result or in a chosen row, moved by a length of time in the request."""
    sources = list(_of_results(scope))
    for name, row in scope.variables.items():
        sources += [field_of(name, path) for path, _ in leaves(row)] if name.startswith("row") else []
    lengths = [name for name, kind in slots.items() if kind == "duration"]
    moments = [source for source in sources if as_moment(source.value(scope))]
    found = (_moved(source, name, sign) for source in moments for name in lengths for sign in (1, -1))
    return [one for one in found if one.gives(wanted, scope)]


def _moved(source: Expression, length: str, sign: int) -> Expression:
    def compute(scope: Scope) -> str:
        return scope.builtins.moved(source.compute(scope), sign * mentions.minutes_of(scope.variables[length]))

    return Expression(f"moved({source.code}, {'-' * (sign < 0)}minutes_of({length}))", compute)


def from_pieces(wanted: str, slots: dict[str, Kind], scope: Scope) -> list[Expression]:
    """A text with known values in it, such as "Refunded $20.00 for order 7"."""
    sources = [one for name, kind in slots.items() for one in _readings(slot(name), kind, any_case=False)]
    sources += [formatted(day, "") for day in days_asked(slots)] + list(_of_results(scope))
    for name, row in scope.variables.items():
        sources += [field_of(name, path) for path, _ in leaves(row)] if name.startswith("row") else []
    sources += [formatted(one, spec) for one in sources for spec in (".2f", ",.2f") if type(one.value(scope)) is float]
    by_text: dict[str, list[Expression]] = {}
    for source in sources:
        if (text := source.text(scope)) and source.value(scope) is not None and text in wanted:
            by_text.setdefault(text, []).append(source)
    if not by_text:
        return []
    known = "|".join(map(re.escape, sorted(by_text, key=len, reverse=True)))
    pieces = re.split(rf"(?<![^\W_])(?<!\d[.,])({known})(?![^\W_]|[.,]\d)", wanted)
    options: list[list[Any]] = [_plainest(by_text[p]) if n % 2 else [p] for n, p in enumerate(pieces) if p]
    combinations = itertools.islice(itertools.product(*options), _MOST_COMBINATIONS)
    return [joined(*parts) for parts in combinations] if len(pieces) > 1 else []


def typed(expression: Expression, wanted: Any, scope: Scope) -> Expression:
    """As text if the tool was given text, and as a number if it was given a number."""
    is_text = isinstance(expression.value(scope), str)
    if is_text == isinstance(wanted, str):
        return expression
    return applied("number_of({})", expression, mentions.number_of) if is_text else applied("str({})", expression, str)


def _plainest(sources: list[Expression]) -> list[Expression]:
    """A value that the request has just so is taken from there, though a result may repeat it."""
    return [source for source in sources if re.fullmatch(r"slot_\d+", source.code) and not source.spec] or sources


def _readings(value: Expression, kind: Kind, any_case: bool) -> Iterator[Expression]:
    if kind == "text":
        yield value
        for method in ("lower", "upper", "title", "capitalize"):
            yield applied(f"{{}}.{method}()", value, getattr(str, method), Origin.SPELLING)
        yield applied(
            '{}.lower().replace(" ", "_")', value, lambda text: text.lower().replace(" ", "_"), Origin.SPELLING
        )
        if any_case:
            yield Expression(value.code, value.compute, Origin.ANY_CASE)
    elif kind == "number":
        yield value
        yield (number := applied("number_of({})", value, mentions.number_of, Origin.SPELLING))
        yield applied("round({} * 100)", number, lambda amount: round(amount * 100))
        yield applied("-{}", number, lambda amount: -amount)
        yield applied('format({}, ".2f")', number, lambda amount: format(amount, ".2f"))
    elif kind == "duration":
        yield (minutes := applied("minutes_of({})", value, mentions.minutes_of))
        yield applied("{} * 60", minutes, lambda count: count * 60)
        yield applied("{} / 60", minutes, lambda count: count / 60)
        yield applied("days_of({})", value, mentions.days_of)


def _of_results(scope: Scope) -> Iterator[Expression]:
    for name, result in scope.variables.items():
        if not name.startswith("result"):
            continue
        yield from (field_of(name, path) for path, _ in leaves(result))
        for finder in ("numbers_in", "codes_in") if isinstance(result, str) else ():
            count = min(len(getattr(scope.builtins, finder)(result)), 10)
            yield from (_found_in(finder, name, position) for position in range(count))


def _found_in(finder: str, name: str, position: int) -> Expression:
    def compute(scope: Scope) -> Any:
        return getattr(scope.builtins, finder)(scope.variables[name])[position]

    return Expression(f"{finder}({name})[{position}]", compute, Origin.SURROUNDINGS)


def _of_instructions(wanted: str, scope: Scope) -> Iterator[Expression]:
    labelled = rf"((?:[^\s(]+ )?[^\s(]+?)\s*['\"(]?(?<![\w./-])(?<!\d:){re.escape(wanted)}(?!\w|[.:/-]\w)"
    text = "\n".join(scope.request.instructions)
    for label in re.findall(labelled, text) if len(wanted) > 1 and wanted in text else ():
        yield _instructed(label)


def _instructed(label: str) -> Expression:
    code = f"instructed({literal(label)})"
    return Expression(code, lambda scope: scope.builtins.instructed(label), Origin.SURROUNDINGS)
