"""Propose how an argument's date or time came from the request and the clock."""

import re
from collections.abc import Callable, Iterable, Iterator
from datetime import date, timedelta
from typing import Any

from evomagentic.skills.procedures import mentions
from evomagentic.skills.procedures.expressions import Expression, Scope, formatted, joined, literal
from evomagentic.skills.procedures.mentions import Kind

_MOMENT = re.compile(r"(\d{4}-\d\d-\d\d)(?:([ T])(\d\d:\d\d)(.*))?")
_DATE_FORMATS = ("%d/%m/%Y", "%m/%d/%Y", "%Y/%m/%d", "%d.%m.%Y", "%Y%m%d")
_FURTHEST_DAY = 400


def from_dates(wanted: str, slots: dict[str, Kind], scope: Scope) -> list[Expression]:
    """A date, a time of day, or both. The clock is tried only for a part that the request does not give."""
    times = list(_times_asked(slots))
    if not (match := _MOMENT.fullmatch(wanted)):
        days = [formatted(day, spec) for day in days_asked(slots) for spec in _DATE_FORMATS]
        return _giving(wanted, scope, [*map(joined, days + times), *(joined(time, ":00") for time in times)])
    day, separator, clock, rest = match.groups("")
    days = _giving(day, scope, days_asked(slots)) or _days_by_clock(day, scope)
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


def days_asked(slots: dict[str, Kind]) -> Iterator[Expression]:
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
