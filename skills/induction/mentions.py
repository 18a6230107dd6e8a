"""Find and read the dates, times, lengths of time, numbers, codes and quotations in a text.

The names of months, weekdays and units come from dateparser's data for its 24 most used languages. Some mentions can be
read in several ways: "March 3" may be the coming one or the last. Each reading has a name, and recorded runs decide
which of them a skill uses. Every reader raises ValueError for a text that is not of its kind.
"""

import importlib
import re
from collections import defaultdict
from collections.abc import Iterable
from datetime import date, time, timedelta
from functools import cache, lru_cache
from typing import NamedTuple

LETTER = r"(?:(?=[\x00-\u0dff\u10a0-\u10ff\u1e00-\u1fff])[^\W_])"
"""A letter or digit of a script with spaces. In Chinese, Japanese, Korean and Thai, each character is a token."""
_EDGE = rf"(?:(?<!{LETTER})|(?!{LETTER}))"

DATE_READINGS = ("upcoming", "past", "this year")
NUMERIC_DATE_READINGS = ("day first", "month first")
WEEKDAY_READINGS = ("upcoming", "past", "next week", "last week")
TIME_READINGS = ("working hours", "24-hour", "evening")

_LANGUAGES = 24
_MINUTES = {"minute": 1, "hour": 60, "day": 1440, "week": 10_080, "second": 0, "month": -43_200, "year": -525_600}
"""The minutes in each unit. A negative number marks a unit whose length is only approximate."""
_TOKEN = rf"{LETTER}+(?:[-.@_+]{LETTER}+)*|\S"
_DIGITS = r"\d{1,30}(?:[.,]\d{1,10}){0,6}"
_MARKS = ('""', "''", "``", "\u201c\u201d", "\u2018\u2019", "\u201e\u201c", "\u201a\u2018", "«»", "»«", "「」", "『』")
_QUOTED = rf"(?s)(?<!{LETTER})(?:{'|'.join('(.{1,1000}?)'.join(pair) for pair in _MARKS)})(?!{LETTER})"
_AFTER_A_COLON = r"(?:: +|\uff1a *)(?=(\S(?:(?![.!?] |[。\uff01\uff1f].).)*)\Z)"

_compiled = cache(re.compile)
"""`re.compile` with a cache. Patterns with `LETTER` are slow to compile, so that waits for their first use."""


class Mention(NamedTuple):
    kind: str
    start: int
    end: int


@cache
def _calendar() -> dict[str, dict[str, int]]:
    """The number that each month, weekday, unit and count word stands for, except where two languages disagree."""
    from dateparser.data.languages_info import language_order
    from dateutil.parser import parserinfo

    found: dict[str, dict[str, set[int]]] = defaultdict(lambda: defaultdict(set))

    def add(table: str, names: Iterable[str], value: int, shortest: int) -> None:
        for name in names:
            if len(name) >= shortest or not re.match(LETTER, name):
                found[table][name.lower()].add(value)

    for language in language_order[:_LANGUAGES]:
        info = importlib.import_module(f"dateparser.data.date_translation_data.{language}").info
        for number, names in enumerate(parserinfo.MONTHS, 1):
            spelled = [name for name in info[names[-1].lower()] if not re.search(r"\d", name)]
            # Short forms such as "set" and "ago" are ordinary words in other languages.
            add("month", spelled, number, 3 if language == language_order[0] or number == 5 else 4)
        for number, days in enumerate(parserinfo.WEEKDAYS):
            add("weekday", info[days[-1].lower()], number, 5)
        for unit in _MINUTES:
            add("unit", info[unit], _MINUTES[unit], 2)
        for away in (-2, -1, 0, 1, 2):
            add("away", info["relative-type"].get(f"in {away} day" if away > 0 else f"{-away} day ago", ()), away, 3)
        for word, digits in (pair for rule in info.get("simplifications", ()) for pair in rule.items()):
            if word.isalpha() and str(digits).isdigit():
                add("count", [word], int(digits), 1)
    return {table: {n: min(v) for n, v in names.items() if len(v) == 1} for table, names in found.items()}


@cache
def _names(table: str) -> str:
    """A pattern for any of a table's names, branching on the first letter so that it is quick."""
    endings: dict[str, list[str]] = defaultdict(list)
    for name in sorted(_calendar()[table], key=len, reverse=True):
        endings[re.escape(name[0])].append(re.escape(name[1:]))
    return f"(?:{'|'.join(f'{first}(?:' + '|'.join(rest) + ')' for first, rest in endings.items())})"


@cache
def _patterns() -> dict[str, re.Pattern[str]]:
    """A pattern for each kind of mention, for lower-case text. Where two overlap, the earlier kind wins."""
    month, day, year = _names("month"), r"\d\d?(?:\.|[a-z]{2})?", r"(?:\.?,? (?:[a-z]{2} )?(?:19|20)\d\d)?"
    patterns = {
        "date": rf"\d{{4}}[-/.]\d\d?[-/.]\d\d?(?:t[\d:.]+(?:z|[-+][\d:]+)?)?|\d\d?[-/.]\d\d?[-/.]\d{{4}}"
        rf"|(?:\d{{4}}[年년] ?)?\d\d?[月월] ?\d\d?[日号일]"
        rf"|{day} (?:[a-z]{{2}} )?{month}{year}|{month}\.? \d\d?(?:[a-z]{{2}})?{year}|{_names('away')}",
        "weekday": _names("weekday"),
        "duration": rf"(?:{_DIGITS}[ -]?|{_names('count')}[ -])个?{_names('unit')}",
        "time": r"\d\d?(?::\d\d){0,2} ?[ap]m|\d\d?(?::\d\d){0,2}",
        "number": _DIGITS,
        "code": rf"(?=[a-z0-9._+-]{{0,80}}[\d@])(?![\d.,]+(?![a-z0-9@_+-])){LETTER}+(?:[-.@_+/]{LETTER}+)*",
    }
    before, after = rf"{_EDGE}(?<!\d[/:,])(?<!{LETTER}[.@_-])", rf"{_EDGE}(?![@_]|[.,:/-]\d)"
    return {kind: re.compile(f"{before}(?:{pattern}){after}") for kind, pattern in patterns.items()}


def _lowered(text: str) -> str:
    """The text in lower case, with the same length, so that positions still apply."""
    return text.replace("İ", "i").lower()


def tokens(text: str) -> list[tuple[int, int]]:
    """The start and end of each word and each mark."""
    return [found.span() for found in _compiled(_TOKEN).finditer(text)]


def places_of(phrase: str, text: str) -> list[tuple[int, int]]:
    """Where a phrase stands in a text as whole words, in any case."""
    phrase, text, found = _lowered(phrase), _lowered(text), list[tuple[int, int]]()
    start = text.find(phrase) if phrase else -1
    while start >= 0:
        whole = all(_compiled(_EDGE).match(text, place) for place in (start, start + len(phrase)))
        found += [(start, start + len(phrase))] if whole else []
        start = text.find(phrase, start + (len(phrase) if whole else 1))
    return found


def masked(text: str, places: Iterable[tuple[int, int]]) -> str:
    """The text with `#` in place of each (start, end). The ranges must not overlap."""
    for start, end in sorted(places, reverse=True):
        text = f"{text[:start]}#{text[end:]}"
    return text


def is_a(kind: str, text: str) -> bool:
    """Whether the whole text is one mention of this kind."""
    return kind in _patterns() and bool(_patterns()[kind].fullmatch(_lowered(text)))


@lru_cache(maxsize=1024)
def mentions_in(text: str) -> tuple[Mention, ...]:
    """Find all mentions, which may overlap: "4 days" is a duration, and "4" a number. Parts of dates do not count."""
    found: list[Mention] = []
    in_dates: set[int] = set()
    lowered = _lowered(text)
    for kind, pattern in _patterns().items():
        found += [Mention(kind, *match.span()) for match in pattern.finditer(lowered) if match.start() not in in_dates]
        in_dates = in_dates or {place for one in found if one.kind == "date" for place in range(one.start, one.end)}
    return (
        *found,
        *(Mention("quoted", *match.span(match.lastindex or 0)) for match in _compiled(_QUOTED).finditer(text)),
    )


def values_in(text: str) -> list[Mention]:
    """The dates, times, numbers and codes that are written with digits or an @, in order and without overlaps."""
    kept: list[Mention] = []
    for one in sorted(mentions_in(text), key=lambda one: (one.start, -one.end, one.kind == "time")):
        is_value = one.kind in ("date", "time", "number", "code") and re.search(r"[\d@]", text[one.start : one.end])
        if is_value and (not kept or one.start >= kept[-1].end):
            kept.append(one)
    return kept


def delimited_in(text: str) -> set[str]:
    """The parts of a text that its writer marked off: each quotation, and a last sentence that follows a colon."""
    quoted = {text[one.start : one.end] for one in mentions_in(text) if one.kind == "quoted"}
    return quoted | {tail for tail in _compiled(_AFTER_A_COLON).findall(text) if not _compiled(_QUOTED).match(tail)}


def number_of(text: object, decimal_mark: str = "") -> int | float:
    """Parse a number. "1.200" is 1200 in German and 1.2 in English, so it needs a `decimal_mark`."""
    if isinstance(text, int | float) and not isinstance(text, bool):
        return text
    written = str(text).strip().lstrip("$€£¥")
    if written.isdecimal() and len(written) <= 30:
        return int(written)
    readings = set()
    for mark, other in (".,", ",."):
        grouped = rf"[1-9]\d{{0,2}}(?:\{other}\d{{3}})+"
        if decimal_mark in ("", mark) and re.fullmatch(rf"-?(?:{grouped}|\d{{1,30}})(?:\{mark}\d+)?", written):
            plain = written.replace(other, "").replace(mark, ".")
            readings.add(float(plain) if "." in plain else int(plain))
    if len(readings) != 1:
        raise ValueError(f"{text!r} can be read as two numbers" if readings else f"{text!r} is not a number")
    return readings.pop()


@lru_cache(maxsize=1024)
def minutes_of(text: str, roughly: bool = False) -> int | float:
    """Parse a duration such as "2 weeks" into minutes. Months and years are accepted only with `roughly`."""
    found = re.fullmatch(rf"({_DIGITS}|.+?(?=[ -]))[ -]?个?(.+)", _lowered(text))
    unit = _calendar()["unit"].get(found[2], 0) if found else 0
    if not found or (unit <= 0 and not roughly):
        raise ValueError(f"{text!r} is not a length of time")
    minutes = (_calendar()["count"].get(found[1]) or number_of(found[1])) * abs(unit)
    return int(minutes) if minutes == int(minutes) else minutes


def time_of(text: str, reading: str) -> time:
    found = re.fullmatch(r"(\d\d?)(?::(\d\d))?(?::00)? ?([ap]m)?", text.lower())
    if not found or (found[3] and not 1 <= int(found[1]) <= 12):
        raise ValueError(f"{text!r} is not a time of day")
    hour, minute = int(found[1]), int(found[2] or 0)
    if found[3]:
        return time(hour % 12 + 12 * (found[3] == "pm"), minute)
    if hour >= 12 or text.startswith("0") or reading == "24-hour":
        return time(hour, minute)
    if reading == "working hours" and hour in (7, 8):
        raise ValueError(f"{text!r} may be in the morning or in the evening")
    return time(hour + 12 * (reading == "evening" or hour < 7), minute)


@lru_cache(maxsize=4096)
def date_of(text: str, reading: str, today: date) -> date:
    names, lowered = _calendar(), _lowered(text)
    if lowered in names["away"]:
        return today + timedelta(days=names["away"][lowered])
    if lowered in names["weekday"]:
        return _weekday(names["weekday"][lowered], reading, today)
    if not is_a("date", text):
        raise ValueError(f"{text!r} is not a date")
    numbers = [int(digits) for digits in re.findall(r"\d+", text)]
    if named := re.search(rf"{_EDGE}{_names('month')}{_EDGE}", lowered):
        numbers = [*numbers[1:], names["month"][named[0]], numbers[0]]
    elif len(numbers) == 3 and numbers[2] > 31:
        if "." not in text and reading not in NUMERIC_DATE_READINGS:
            raise ValueError(f"{text!r} may have its day or its month first")
        numbers = [numbers[2], *numbers[:2]] if reading == "month first" else numbers[::-1]
    if len(numbers) > 2:
        return date(*numbers[:3])
    if reading not in DATE_READINGS:
        raise ValueError(f"{text!r} has no year")
    found = date(today.year, *numbers)
    years = (reading == "upcoming" and found < today) - (reading == "past" and found > today)
    return found.replace(year=today.year + years)


def _weekday(weekday: int, reading: str, today: date) -> date:
    ahead = weekday - today.weekday()
    if reading in ("next week", "last week"):
        return today + timedelta(days=ahead + (7 if reading == "next week" else -7))
    if ahead == 0 or reading not in WEEKDAY_READINGS:
        raise ValueError("the weekday may be today or a week away")
    return today + timedelta(days=ahead % 7 if reading == "upcoming" else -(-ahead % 7))
