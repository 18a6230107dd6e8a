"""Propose where an argument came from: the request, the clock, the instructions, the subject or an earlier result."""

import itertools
import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from datetime import date
from typing import Any

from evomagentic.skills.induction import mentions
from evomagentic.skills.induction.expressions import Expression, Origin, Scope, field_of, formatted, joined, literal
from evomagentic.skills.induction.results import as_moment, as_number, leaves, same

Slots = Mapping[str, str]
"""The kind of each of the request's values, by `slot_N`."""

_MOST_COMBINATIONS, _MOST_IN_A_TEXT, _LONGEST_TEXT, _FURTHEST_DAY = 64, 10, 1000, 400
_MOMENT = re.compile(r"(\d{4}-\d\d-\d\d)(?:([ T])(\d\d:\d\d)(.*))?")
_LABEL = re.compile(r"((?:[^\s(]+ )?[^\s(。]{1,20}?) *['\"(]?\Z")
_DATE_FORMATS = ("%d/%m/%Y", "%m/%d/%Y", "%Y/%m/%d", "%d.%m.%Y", "%Y%m%d")
_QUARTER = "(today.month + 2) // 3"
_OF_THE_CLOCK = (
    *(f"today.{part}" for part in ("year", "month", "day")),
    *(f"format(today, {literal(spec)})" for spec in ("%Y-%m", "%m", "%B", "%B %Y", "%A", *_DATE_FORMATS)),
    f'"Q" + str({_QUARTER})',
    f'str(today.year) + "-Q" + str({_QUARTER})',
)
_MONTH_STARTS = (
    "today.replace(day=1)",
    "(today.replace(day=1) - timedelta(days=1)).replace(day=1)",
    "(today.replace(day=1) + timedelta(days=31)).replace(day=1)",
)
_MOST_CACHED = 256
_parts: dict[tuple[str, int], tuple[Any, list[tuple[Expression, Any]]]] = {}
"""By a result's name and id: the result itself, which keeps that id its own, and its parts with their values."""


def from_request(wanted: Any, slots: Slots, scope: Scope, any_case: bool) -> list[Expression]:
    """The expressions over the request's values and the clock that give the wanted value."""
    readings = (one for name, kind in slots.items() for one in _readings(Expression(name), kind, any_case))
    may_be_a_date = isinstance(wanted, str) and wanted[:1].isdigit()
    return giving(wanted, scope, readings) + (_from_dates(wanted, slots, scope) if may_be_a_date else [])


def from_surroundings(wanted: Any, scope: Scope) -> list[Expression]:
    """The expressions that take the wanted value from the subject, the instructions or a field of a result."""
    text = "\n".join(scope.request.instructions)
    before = (_LABEL.search(text[max(start - 60, 0) : start]) for start, _ in mentions.places_of(str(wanted), text)[:4])
    labels = [f"instructed({literal(label[1])})" for label in before if label and len(str(wanted)) > 1]
    values = [text[one.start : one.end] for one in mentions.values_in(text)]
    labels += [f"values_in(instructions())[{place}]" for place, value in enumerate(values) if value == wanted][:1]
    told = [Expression(code, Origin.SURROUNDINGS) for code in ("subject", *labels)]
    return giving(wanted, scope, [*_of_results(scope, lambda value: same(value, wanted)), *told])


def from_moved_moments(wanted: str, slots: Slots, scope: Scope) -> list[Expression]:
    """The expressions that give the wanted date or time by moving one in a result by a duration in the request."""
    moments = [one for one in (*_of_results(scope, as_moment), *_of_rows(scope)) if as_moment(scope.value(one.code))]
    lengths = [f"{sign}minutes_of({name})" for name, kind in slots.items() if kind == "duration" for sign in ("", "-")]
    return giving(wanted, scope, (Expression(f"moved({one.code}, {by})") for one in moments for by in lengths))


def as_constant(wanted: Any, scope: Scope) -> list[Expression]:
    """The value as a literal, and any reading of the clock that gives it too, such as this month's number."""
    return giving(wanted, scope, (Expression(code, Origin.CONSTANT) for code in (literal(wanted), *_OF_THE_CLOCK)))


def from_pieces(wanted: str, slots: Slots, scope: Scope) -> list[Expression]:
    """The ways to compose a text from known values, as in "Refunded $20.00 for order 7"."""
    sources = [one for name, kind in slots.items() for one in _readings(Expression(name), kind, any_case=False)]
    sources += [Expression(name) for name, kind in slots.items() if kind not in ("text", "quoted", "code", "number")]
    looked_up = _of_results(scope, lambda value: type(value) is float or str(value) in wanted)
    sources += [*_days_asked(slots), *looked_up, *_of_rows(scope), Expression("today", Origin.SURROUNDINGS)]
    amounts = [one for one in sources if type(scope.value(one.code)) is float]
    sources += [formatted(one, spec) for one in amounts for spec in (".2f", ",.2f")]
    sources += [one.within('format({}, ".2f").replace(".", ",")') for one in amounts]
    by_text: dict[str, list[Expression]] = {}
    for source in sources:
        if (text := source.text(scope)) and text in wanted:
            by_text.setdefault(text, []).append(source)
    numbers = [one for one in mentions.values_in(wanted) if one.kind != "code"]
    places = [(a, b, text) for text in by_text for a, b in mentions.places_of(text, wanted) if wanted[a:b] == text]
    options: list[list[Any]] = []
    position = 0
    for start, end, text in sorted(places, key=lambda place: (place[0], -place[1])):
        if start >= position and not any(one.start < start < one.end or one.start < end < one.end for one in numbers):
            options += [[wanted[position:start]]] * (start > position) + [_plainest(by_text[text])]
            position = end
    combinations = itertools.product(*options, *[[wanted[position:]]] * (position < len(wanted)))
    return [joined(*parts) for parts in itertools.islice(combinations, _MOST_COMBINATIONS)] if options else []


def giving(wanted: Any, scope: Scope, expressions: Iterable[Expression]) -> list[Expression]:
    """The expressions that give the wanted value, each converted to its type: text or number."""
    found = []
    for one in (one for one in expressions if one.gives(wanted, scope)):
        is_text = isinstance(scope.value(one.code), str)
        found.append(
            one if is_text == isinstance(wanted, str) else one.within("number_of({})" if is_text else "str({})")
        )
    return [one for one in dict.fromkeys(found) if one.gives(wanted, scope)]


def _plainest(sources: list[Expression]) -> list[Expression]:
    """Prefer a value taken unchanged from the request to the same value in a result."""
    return [source for source in sources if re.fullmatch(r"slot_\d+", source.code) and not source.spec] or sources


def _readings(value: Expression, kind: str, any_case: bool) -> Iterator[Expression]:
    """The ways to convert a value of the request to an argument. Quoted text is only ever used exactly as given."""
    if kind in ("text", "code", "number", "quoted"):
        yield value
        yield from [Expression(value.code, Origin.ANY_CASE)] * (any_case and kind != "number")
    if kind in ("text", "code"):
        for spelling in ("lower()", "upper()", "title()", "capitalize()", 'lower().replace(" ", "_")'):
            yield value.within(f"{{}}.{spelling}", Origin.SPELLING)
    elif kind == "number":
        marked = [value.within(f'number_of({{}}, "{mark}")', Origin.SURROUNDINGS) for mark in ".,"]
        for number in (value.within("number_of({})", Origin.SPELLING), *marked):
            yield from (number.within(code) for code in ("{}", "round({} * 100)", "-{}", 'format({}, ".2f")'))
    elif kind == "duration":
        yield from (value.within(f"minutes_of({{}}){scale}") for scale in ("", " * 60", " / 60"))
        yield value.within("days_of({})")


def _of_results(scope: Scope, fits: Callable[[Any], object]) -> Iterator[Expression]:
    """The parts of the results so far whose values fit. Every plan asks again, so each result's parts are cached."""
    for name, result in scope.named("result").items():
        if (known := _parts.get(key := (name, id(result)))) is None:
            if len(_parts) >= _MOST_CACHED:
                _parts.clear()
            known = _parts[key] = result, [(one, scope.value(one.code)) for one in _parts_of(name, result)]
        yield from (one for one, value in known[1] if fits(value))


def _parts_of(name: str, result: Any) -> Iterator[Expression]:
    """Each field of a result, and each value within a short text."""
    for path, value in leaves(result):
        yield (field := field_of(name, path))
        is_text = isinstance(value, str) and len(value) < _LONGEST_TEXT and as_number(value) is None
        found = mentions.values_in(value)[:_MOST_IN_A_TEXT] if is_text and not as_moment(value) else []
        for place, one in enumerate(found if found and found[0][1:] != (0, len(value)) else ()):
            yield (part := field.within(f"values_in({{}})[{place}]"))
            yield from [part.within("number_of({})")] * ("," in value[one.start : one.end])


def _of_rows(scope: Scope) -> Iterator[Expression]:
    return (field_of(name, path) for name, row in scope.named("row").items() for path, _ in leaves(row))


def _from_dates(wanted: str, slots: Slots, scope: Scope) -> list[Expression]:
    """The expressions that give a date, a time or both. The clock is tried only for a part that the request lacks."""

    def written(text: str, expressions: Iterable[Expression]) -> list[Expression]:
        return [one for one in expressions if one.text(scope) == text]

    starts = [f'time_of({name}, "{how}")' for name in slots if slots[name] == "time" for how in mentions.TIME_READINGS]
    lengths = [f"timedelta(minutes=minutes_of({name}))" for name in slots if slots[name] == "duration"]
    times = [Expression(start, spec="%H:%M") for start in starts]
    if not any(str(one.text(scope)) in wanted for one in times):
        times = [Expression(f"datetime.combine(today, {a}) + {b}", spec="%H:%M") for a in starts for b in lengths]
    if not (match := _MOMENT.fullmatch(wanted)):
        days = [formatted(day, spec) for day in _days_asked(slots) for spec in _DATE_FORMATS]
        return written(wanted, [*map(joined, days + times), *(joined(time, ":00") for time in times)])
    day, separator, clock, rest = match.groups("")
    days = written(day, _days_asked(slots)) or written(day, _days_by_clock(day, scope))
    if not clock:
        return [joined(one) for one in days]
    endings: list[tuple[str | Expression, ...]] = [(one, rest) for one in written(clock, times)]
    now = written(clock + rest, [Expression("now", spec="%H:%M:%S")] * (not any(one.variables for one in days)))
    endings = endings or [(clock + rest,), *((one,) for one in now)]
    return [joined(one, separator, *ending) for one in days for ending in endings]


def _days_asked(slots: Slots) -> Iterator[Expression]:
    readings = {"date": mentions.DATE_READINGS + mentions.NUMERIC_DATE_READINGS, "weekday": mentions.WEEKDAY_READINGS}
    for name, kind in slots.items():
        yield from (Expression(f'date_of({name}, "{reading}")') for reading in readings.get(kind, ()))
        for sign, less in itertools.product("-+", ("", " - 1")) if kind == "duration" else ():
            yield Expression(f"today {sign} timedelta(days=days_of({name}){less})")


def _days_by_clock(wanted: str, scope: Scope) -> list[Expression]:
    """The ways to get a date without the request: as a constant, or counted from today, the week or the month."""
    if not as_moment(wanted):
        return []
    if wanted == str(scope.value("today")):
        return [Expression("today")]
    codes = [literal(wanted), *_MONTH_STARTS, *(f"{start} - timedelta(days=1)" for start in _MONTH_STARTS)]
    anchors = {"today": _FURTHEST_DAY, "today - timedelta(days=today.weekday())": 14, "date_told()": _FURTHEST_DAY}
    for anchor, furthest in anchors.items():
        start = scope.value(anchor)
        if start and (anchor != "date_told()" or start != scope.value("today")):
            days = (date.fromisoformat(wanted) - start).days
            shift = f" {'-' if days < 0 else '+'} timedelta(days={abs(days)})" if days else ""
            codes += [anchor + shift] * (abs(days) <= furthest)
    return [Expression(code) for code in codes]
