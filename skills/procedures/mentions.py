"""Find and read the dates, times, lengths of time, numbers and limits that a request mentions.

Some mentions can be read in several ways: "March 3" may be the coming one or the last. Each way has a name, and the
recorded runs decide which of them a skill uses.
"""

import operator
import re
from collections.abc import Callable, Iterator
from datetime import date, time, timedelta
from typing import Literal, NamedTuple

Kind = Literal["date", "weekday", "time", "duration", "limit", "number", "quoted", "text", "choice"]

_MONTHS = "january february march april may june july august september october november december"
_MONTH = "|".join(f"{name}|{name[:3]}" for name in _MONTHS.split()) + "|sept"
_WEEKDAYS = ("monday", "tuesday", "wednesday", "thursday", "friday", "saturday", "sunday")
_DAYS_AWAY = {"yesterday": -1, "today": 0, "tomorrow": 1}
_NUMBER_WORDS = ("one", "two", "three", "four", "five", "six", "seven", "eight", "nine", "ten", "eleven", "twelve")
_DIGITS = r"(?:\d{1,3}(?:,\d{3})+|\d{1,30})(?:\.\d{1,10})?"
_NUMBER = rf"{_DIGITS}|{'|'.join(_NUMBER_WORDS)}"
_DAY, _YEAR = r"\d{1,2}(?:st|nd|rd|th)?", r"(?:,? (?:19|20)\d\d)?"
_MINUTES = {"min": 1, "minute": 1, "hr": 60, "hour": 60, "day": 1440, "week": 10_080, "fortnight": 20_160}
_COMPARISONS: dict[str, Callable[[float, float], bool]] = {
    **dict.fromkeys(("more than", "greater than", "higher than", "over", "above"), operator.gt),
    **dict.fromkeys(("less than", "fewer than", "lower than", "under", "below"), operator.lt),
    "at least": operator.ge,
    "at most": operator.le,
}

PATTERNS: dict[Kind, str] = {
    "date": rf"\d{{4}}-\d\d-\d\d|\d\d?/\d\d?/\d{{4}}|(?:{_MONTH}) {_DAY}{_YEAR}|{_DAY} (?:of )?(?:{_MONTH}){_YEAR}"
    r"|today|tomorrow|yesterday",
    "weekday": "|".join(_WEEKDAYS),
    "duration": rf"half(?: an)?[ -]hour|(?:{_NUMBER}|an?)[ -](?:{'|'.join(_MINUTES)})s?|fortnight",
    "limit": rf"(?:{'|'.join(_COMPARISONS)}) [$€£]?{_DIGITS}(?!%| percent)",
    "time": r"\d\d?(?::\d\d)? ?[ap]m|\d\d?:\d\d|noon|midday|(?<=at )\d\d?",
    "number": _NUMBER,
}
_FINDERS = {
    kind: re.compile(rf"(?<![\w/:@])(?<!\w[.-])(?:{pattern})(?![\w/@]|[.:-]\d)", re.IGNORECASE)
    for kind, pattern in PATTERNS.items()
}
_QUOTED = re.compile(r"""(?<!\w)(?:'(.+?)'|"(.+?)"|\u2018(.+?)\u2019|\u201c(.+?)\u201d)(?!\w)""", re.DOTALL)

DATE_READINGS = ("upcoming", "past", "this year")
NUMERIC_DATE_READINGS = ("day first", "month first")
WEEKDAY_READINGS = ("upcoming", "past", "next week", "last week")
TIME_READINGS = ("working hours", "24-hour", "evening")


class Mention(NamedTuple):
    kind: Kind
    start: int
    end: int


def mentions_in(text: str) -> Iterator[Mention]:
    """They may overlap: "4 days" is a length of time, and its "4" is a number."""
    for match in _QUOTED.finditer(text):
        yield Mention("quoted", *match.span(match.lastindex or 0))
    dates: list[range] = []
    for kind, finder in _FINDERS.items():
        for match in finder.finditer(text):
            if not any(match.start() in within for within in dates):
                yield Mention(kind, *match.span())
                dates += [range(*match.span())] if kind == "date" else []


def number_of(text: object) -> int | float:
    """Raises ValueError, as all the readers here do, if the text is not of its kind."""
    written = str(text).casefold().strip().lstrip("$€£")
    if written in _NUMBER_WORDS:
        return _NUMBER_WORDS.index(written) + 1
    if not re.fullmatch(r"-?(?:\d{1,3}(?:,\d{3})+|\d{1,30})(?:\.\d+)?", written):
        raise ValueError(f"{text!r} is not a number")
    return float(written.replace(",", "")) if "." in written else int(written.replace(",", ""))


def minutes_of(text: str) -> int | float:
    text = text.casefold()
    if text.startswith("half"):
        return 30
    count, _, unit = text.replace("-", " ").rpartition(" ")
    minutes = (1 if count in ("", "a", "an") else number_of(count)) * _MINUTES[unit.removesuffix("s")]
    return int(minutes) if minutes == int(minutes) else minutes


def days_of(text: str) -> int:
    days, rest = divmod(minutes_of(text), _MINUTES["day"])
    if rest:
        raise ValueError(f"{text!r} is not a whole number of days")
    return int(days)


def meets(value: object, limit: str) -> bool:
    """Whether a number is within a limit such as "more than 10"."""
    comparison, _, bound = limit.casefold().rpartition(" ")
    return _COMPARISONS[comparison](number_of(value), number_of(bound))


def time_of(text: str, reading: str) -> time:
    text = text.casefold().replace("noon", "12 pm").replace("midday", "12 pm")
    if not (match := re.fullmatch(r"(\d\d?)(?::(\d\d))? ?([ap]m)?", text)):
        raise ValueError(f"{text!r} is not a time of day")
    hour, minute = int(match[1]), int(match[2] or 0)
    if match[3]:
        if not 1 <= hour <= 12:
            raise ValueError(f"{text!r} is not a time of day")
        return time(hour % 12 + 12 * (match[3] == "pm"), minute)
    if hour >= 12 or text.startswith("0") or reading == "24-hour":
        return time(hour, minute)
    if reading == "working hours" and hour in (7, 8):
        raise ValueError(f"{text!r} may be in the morning or in the evening")
    return time(hour + 12 * (reading == "evening" or hour < 7), minute)


def date_of(text: str, reading: str, today: date) -> date:
    text = text.casefold()
    if text in _DAYS_AWAY:
        return today + timedelta(days=_DAYS_AWAY[text])
    if text in _WEEKDAYS:
        return _weekday(_WEEKDAYS.index(text), reading, today)
    numbers = [int(digits) for digits in re.findall(r"\d+", text)]
    if "/" in text:
        if reading not in NUMERIC_DATE_READINGS:
            raise ValueError(f"{text!r} may have its day or its month first")
        day, month = numbers[:2] if reading == "day first" else numbers[1::-1]
        return date(numbers[2], month, day)
    if not (named := re.search(_MONTH, text)):
        return date.fromisoformat(text)
    month = [name[:3] for name in _MONTHS.split()].index(named[0][:3]) + 1
    if len(numbers) == 2:
        return date(numbers[1], month, numbers[0])
    found = date(today.year, month, numbers[0])
    if reading == "upcoming" and found < today:
        return found.replace(year=today.year + 1)
    if reading == "past" and found > today:
        return found.replace(year=today.year - 1)
    if reading not in DATE_READINGS:
        raise ValueError(f"{text!r} has no year")
    return found


def _weekday(weekday: int, reading: str, today: date) -> date:
    ahead = weekday - today.weekday()
    if reading in ("next week", "last week"):
        return today + timedelta(days=ahead + (7 if reading == "next week" else -7))
    if ahead == 0:
        raise ValueError("the weekday may be today or a week away")
    return today + timedelta(days=ahead % 7 if reading == "upcoming" else -(-ahead % 7))
