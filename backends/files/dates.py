"""Dates as tables spell them, and the evidence for whether the day or the month comes first."""

import re
from collections.abc import Collection, Iterable
from datetime import date, time
from typing import NamedTuple

from dateutil.parser import parserinfo

_DATE = re.compile(
    r"""(?:(?P<weekday>[a-z]{3,9}),?[ ])??
    (?P<a>\d{4}|\d\d?|[a-z]{3,9}\.?)(?:st|nd|rd|th)?(?P<mark>[-/. 年])[ ]?
    (?P<b>\d\d?|[a-z]{3,9})(?:st|nd|rd|th)?(?:(?P=mark)|[,.][ ]|月)[ ]?
    (?P<c>\d{4}|\d\d?)日?
    (?:(?:T|,?[ ])(?P<hour>\d\d?):(?P<minute>\d\d)(?::(?P<second>\d\d)(?P<fraction>\.\d+)?)?
    [ ]?(?P<half>[ap]m)?[ ]?(?P<zone>Z|UTC|[-+]\d\d(?::?\d\d)?)?)?""",
    re.VERBOSE | re.IGNORECASE | re.ASCII,
)
_NAMES = parserinfo()
_CLEARLY_CLOSER = 1.5


class WrittenDate(NamedTuple):
    """A cell's date when read day first and month first. The two are equal if it is unambiguous, as "4 Mar 2025" is."""

    day_first: date | None
    month_first: date | None
    time: str
    """As HH:MM:SS with any zone, or empty."""
    fixed: bool
    """Whether the format itself settles the order, as ISO dates and month names do."""

    def iso(self, day_first: bool, with_time: bool) -> str | None:
        day = self.day_first if day_first else self.month_first
        if day is None:
            return None
        return f"{day} {self.time or '00:00:00'}" if with_time else str(day)


def parse_date(cell: str) -> WrittenDate | None:
    """Parse a cell that is a whole date, with or without a time. None if it is valid in neither order."""
    if len(cell) > 50 or not (match := _DATE.fullmatch(" ".join(cell.split()))):
        return None
    a, b, c = match["a"].rstrip("."), match["b"], match["c"]
    if (clock := _time(match)) is None or (match["weekday"] and _NAMES.weekday(match["weekday"]) is None):
        return None
    if a.isdigit() and b.isdigit():
        # "1 2 34" is no date, and "1.2.10" is likelier a version.
        if match["mark"] == " " or (match["mark"] == "." and len(a + b + c) < 6):
            return None
        if len(a) < 4:
            readings = _date(c, b, a), _date(c, a, b)
            return WrittenDate(*readings, clock, fixed=False) if any(readings) else None
    day = _date(a, b, c) if len(a) == 4 and a.isdigit() else _date(c, b, a) if a.isdigit() else _date(c, a, b)
    return WrittenDate(day, day, clock, fixed=True) if day else None


def _date(year: str, month: str, day: str) -> date | None:
    number = int(month) if month.isdigit() else _NAMES.month(month)
    if len(year) < 2 or not number or not day.isdigit():
        return None
    # Two digits are read as strptime reads them, so that the result does not depend on today's date.
    century = 0 if len(year) == 4 else 1900 if int(year) >= 69 else 2000
    try:
        return date(century + int(year), number, int(day))
    except ValueError:
        return None


def _time(match: re.Match[str]) -> str | None:
    if not match["hour"]:
        return ""
    hour = int(match["hour"])
    if match["half"]:
        hour = hour % 12 + 12 * (match["half"].lower() == "pm")
    try:
        clock = time(hour, int(match["minute"]), int(match["second"] or 0))
    except ValueError:
        return None
    return f"{clock}{match['fraction'] or ''}{(match['zone'] or '').upper().replace('UTC', 'Z')}"


def proven_orders(dates: Iterable[WrittenDate]) -> set[bool]:
    """Return a set with True if some date needs the day first, as 25/03/2025 does, and False for the month."""
    return {bool(one.day_first) for one in dates if not (one.day_first and one.month_first)}


def likelier_order(dates: Collection[WrittenDate]) -> bool | None:
    """Guess whether the day is first, by which order puts the dates closer together. None if neither clearly does."""
    day_first = [one.day_first for one in dates if one.day_first]
    month_first = [one.month_first for one in dates if one.month_first]
    spans = [(max(days) - min(days)).days for days in (day_first, month_first)]
    # The first of each month looks just like the first days of January.
    monthly = any(all(day.day == 1 for day in days) for days in (day_first, month_first))
    if monthly or max(spans) <= _CLEARLY_CLOSER * min(spans):
        return None
    return spans[0] < spans[1]
