"""The ways to explain one argument: as a value of the request, the clock, the instructions, a result, or a constant.

An expression is both Python source, for the skill's function, and a way to work out its value for another run.
"""

import itertools
import json
import re
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from datetime import date, timedelta
from enum import IntEnum
from functools import cached_property
from typing import Any

from evomagentic.skills.procedures import mentions
from evomagentic.skills.procedures.builtins import Builtins, DeclinedError
from evomagentic.skills.procedures.mentions import Kind
from evomagentic.skills.procedures.results import Path, as_moment, at, leaves, same
from evomagentic.skills.procedures.runs import Request

NO_VALUE = (DeclinedError, LookupError, TypeError, ValueError, AttributeError, OverflowError)
"""What an expression raises for a run that it does not apply to."""

_MOMENT = re.compile(r"(\d{4}-\d\d-\d\d)(?:([ T])(\d\d:\d\d)(.*))?")
_DATE_FORMATS = ("%d/%m/%Y", "%m/%d/%Y", "%Y/%m/%d", "%d.%m.%Y", "%Y%m%d")
_MOST_COMBINATIONS, _FURTHEST_DAY = 64, 400


class Origin(IntEnum):
    """Where a value came from. Of the expressions that fit every run, those of the first origin are written."""

    REQUEST = 0
    SPELLING = 1
    ANY_CASE = 2
    SURROUNDINGS = 3
    CONSTANT = 4


@dataclass
class Scope:
    """What the function would know at some point of a run."""

    request: Request
    variables: dict[str, Any]
    """`slot_N` is a value of the request, `result_N` is a call's result, and `row_N` is a row chosen from it."""

    @property
    def builtins(self) -> Builtins:
        return Builtins(self.request)

    @property
    def today(self) -> date:
        return self.request.now.date()

    def plus(self, **variables: Any) -> "Scope":
        return Scope(self.request, self.variables | variables)


@dataclass(frozen=True)
class Expression:
    code: str
    compute: Callable[[Scope], Any] = field(compare=False)
    origin: Origin = Origin.REQUEST
    parts: tuple["str | Expression", ...] = field(default=(), compare=False)
    """Of a text that is put together from others."""
    spec: str = ""
    """How it is formatted within a text."""

    @cached_property
    def variables(self) -> frozenset[str]:
        if self.parts:
            return frozenset().union(*(part.variables for part in self.parts if isinstance(part, Expression)))
        return frozenset(re.findall(r"\b(?:slot|result|row)_\d+\b", re.sub(r'"(?:\\.|[^"\\])*"', "", self.code)))

    def value(self, scope: Scope) -> Any:
        """None if it has none."""
        try:
            return self.compute(scope)
        except NO_VALUE:
            return None

    def text(self, scope: Scope) -> str | None:
        try:
            return format(self.compute(scope), self.spec)
        except NO_VALUE:
            return None

    def gives(self, wanted: Any, scope: Scope) -> bool:
        return same(self.value(scope), wanted, any_case=self.origin is Origin.ANY_CASE)


def literal(value: Any) -> str:
    return json.dumps(value, ensure_ascii=False) if isinstance(value, str) else repr(value)


def constant(value: Any) -> Expression:
    return Expression(literal(value), lambda scope: value, Origin.CONSTANT)


def field_of(variable: str, path: Path) -> Expression:
    code = variable + "".join(f"[{literal(key)}]" for key in path)
    return Expression(code, lambda scope: at(scope.variables[variable], path), Origin.SURROUNDINGS)


def applied(code: str, inner: Expression, function: Callable[[Any], Any], origin: Origin | None = None) -> Expression:
    """A function of another expression, whose source takes the place of `{}` in `code`."""
    origin = inner.origin if origin is None else origin
    return Expression(code.replace("{}", inner.code), lambda scope: function(inner.compute(scope)), origin)


def joined(*parts: str | Expression) -> Expression:
    code = "text" + repr([part if isinstance(part, str) else (part.code, part.spec) for part in parts])
    origin = min(part.origin for part in parts if isinstance(part, Expression))

    def compute(scope: Scope) -> str:
        return "".join(part if isinstance(part, str) else format(part.compute(scope), part.spec) for part in parts)

    return Expression(code, compute, origin, parts)


def formatted(expression: Expression, spec: str) -> Expression:
    return Expression(expression.code, expression.compute, expression.origin, spec=spec)


def slot(name: str) -> Expression:
    return Expression(name, lambda scope: scope.variables[name])


def from_request(wanted: Any, slots: dict[str, Kind], scope: Scope, any_case: bool) -> list[Expression]:
    """The functions of the request's values and of the clock that give the argument."""
    found = [one for name, kind in slots.items() for one in _readings(slot(name), kind, any_case)]
    found = [typed(one, wanted, scope) for one in found if one.gives(wanted, scope)]
    return found + (_moments(wanted, slots, scope) if isinstance(wanted, str) else [])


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
    sources += [formatted(day, "") for day in _days_asked(slots)] + list(_of_results(scope))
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


def _moments(wanted: str, slots: dict[str, Kind], scope: Scope) -> list[Expression]:
    """A date, a time of day, or both. The clock is tried only for a part that the request does not give."""
    times = list(_times_asked(slots))
    if not (match := _MOMENT.fullmatch(wanted)):
        days = [formatted(day, spec) for day in _days_asked(slots) for spec in _DATE_FORMATS]
        return _giving(wanted, scope, [*map(joined, days + times), *(joined(time, ":00") for time in times)])
    day, separator, clock, rest = match.groups("")
    days = _giving(day, scope, _days_asked(slots)) or _days_by_clock(day, scope)
    if not clock:
        return [joined(one) for one in days]
    now = Expression("now", lambda scope: scope.request.now, spec="%H:%M:%S")
    endings: list[tuple[str | Expression, ...]] = [(one, rest) for one in _giving(clock, scope, times)]
    if not endings:
        is_now = f"{clock}{rest}" == now.text(scope) and not any(one.variables for one in days)
        endings = [(now,)] if is_now and f"{clock}{rest}" != "00:00:00" else [(clock + rest,), *[(now,)] * is_now]
    return [joined(one, separator, *ending) for one in days for ending in endings]


def _giving(wanted: str, scope: Scope, expressions: Iterable[Expression]) -> list[Expression]:
    return [expression for expression in expressions if expression.text(scope) == wanted]


def _days_asked(slots: dict[str, Kind]) -> Iterator[Expression]:
    readings = {"date": mentions.DATE_READINGS + mentions.NUMERIC_DATE_READINGS, "weekday": mentions.WEEKDAY_READINGS}
    for name, kind in slots.items():
        yield from (_read("date_of", name, reading) for reading in readings.get(kind, ()))
        if kind == "duration":
            yield from (_length_away(name, sign, extra) for sign in "-+" for extra in (0, -1))


def _times_asked(slots: dict[str, Kind]) -> Iterator[Expression]:
    for name in (name for name, kind in slots.items() if kind == "time"):
        for reading in mentions.TIME_READINGS:
            yield formatted(_read("time_of", name, reading), "%H:%M")
            yield from (_ending(name, reading, length) for length, kind in slots.items() if kind == "duration")


def _read(function: str, name: str, reading: str) -> Expression:
    def compute(scope: Scope) -> Any:
        return getattr(scope.builtins, function)(scope.variables[name], reading)

    return Expression(f'{function}({name}, "{reading}")', compute)


def _ending(name: str, reading: str, length: str) -> Expression:
    start = _read("time_of", name, reading)

    def compute(scope: Scope) -> Any:
        begins = scope.request.now.combine(scope.today, start.compute(scope))
        ends = begins + timedelta(minutes=mentions.minutes_of(scope.variables[length]))
        return ends if ends.date() == begins.date() else None

    code = f"datetime.combine(today, {start.code}) + timedelta(minutes=minutes_of({length}))"
    return Expression(code, compute, spec="%H:%M")


def _length_away(name: str, sign: str, extra_days: int) -> Expression:
    def compute(scope: Scope) -> date:
        length = timedelta(days=mentions.days_of(scope.variables[name]) + extra_days)
        return scope.today + length if sign == "+" else scope.today - length

    days = f"days_of({name})" + (" - 1" if extra_days else "")
    return Expression(f"today {sign} timedelta(days={days})", compute)


def _days_by_clock(wanted: str, scope: Scope) -> list[Expression]:
    """Any day but today may also be a fixed one, until runs on other days tell the two apart."""
    try:
        away = (date.fromisoformat(wanted) - scope.today).days
    except ValueError:
        return []
    if away == 0:
        return [Expression("today", lambda scope: scope.today)]
    text, found = scope.request.text.casefold(), []
    if re.search(r"\b(?:last|this|next|previous) week\b", text):
        found.append(_shifted("today - timedelta(days=today.weekday())", _monday, away + scope.today.weekday()))
    if re.search(r"\b(?:last|this|next|previous) month\b", text):
        found += _giving(wanted, scope, _MONTH_BOUNDS)
    if abs(away) <= _FURTHEST_DAY and (not found or away % 7 == 0):
        found.append(_shifted("today", lambda today: today, away))
    if not found or not re.search(r"\b(?:week|month|fortnight|days?|today|tomorrow|yesterday)\b", text):
        found.append(Expression(literal(wanted), lambda scope: wanted))
    return found


def _monday(today: date) -> date:
    return today - timedelta(days=today.weekday())


def _shifted(code: str, anchor: Callable[[date], date], days: int) -> Expression:
    shift = f" {'-' if days < 0 else '+'} timedelta(days={abs(days)})" if days else ""
    return Expression(code + shift, lambda scope: anchor(scope.today) + timedelta(days=days))


def _month_start(today: date, days: int) -> date:
    return (today.replace(day=1) + timedelta(days=days)).replace(day=1)


_MONTH_BOUNDS = [
    _shifted(code, anchor, days)
    for code, anchor in (
        ("today.replace(day=1)", lambda today: _month_start(today, 0)),
        ("(today.replace(day=1) - timedelta(days=1)).replace(day=1)", lambda today: _month_start(today, -1)),
        ("(today.replace(day=1) + timedelta(days=31)).replace(day=1)", lambda today: _month_start(today, 31)),
    )
    for days in (0, -1)
]
