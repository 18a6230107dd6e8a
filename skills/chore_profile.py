"""The profile of a skill that reads files: what its tested runs read and made.

`chore_measures.py` turns a run into measures, such as "the column amount has empty cells" or "12 of 14 rows matched".
The profile keeps those of the tests, and says which of a new run's fall well outside them. It holds no cell of any
file, so it can be shared.
"""

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, Literal, NamedTuple

from pydantic import BaseModel

Rule = Literal["trait", "texts", "size", "largest", "fewest", "share", "all or share", "rows", "age"]
Reading = str | tuple[str, ...] | tuple[float, float] | float
Readings = dict[str, tuple[Reading, ...]]
"""The values that each measure has had, by its key."""

_SIZE_FACTOR, _LARGEST_FACTOR, _FEWEST_FACTOR = 15, 40, 10
"""By what factor a figure may differ. Cents in place of dollars make 100, and one week to the next seldom 5."""
_SHARE_EFFECT, _STANDARD_ERRORS = 0.4, 3


class Measure(NamedTuple):
    """One observation about a run."""

    rule: Rule
    subject: str
    value: Reading
    says: str = ""
    """The observation in words, such as "week3.csv has empty cells in the column amount"."""
    steady: bool = True
    """Whether later runs are checked on this measure, if a test has this value."""

    @property
    def key(self) -> str:
        return f"{self.rule}: {self.subject}"


class TableLayout(BaseModel, frozen=True):
    """A tested table's sheet and columns. A sheet that the code does not read has no columns."""

    sheet: str = ""
    columns: tuple[str, ...] = ()
    unread: tuple[str, ...] = ()
    """The columns that the result did not depend on."""


class Layout(BaseModel, frozen=True):
    """A tested file: its tables, or none if it is a document."""

    tables: tuple[TableLayout, ...] = ()
    many: bool = False
    """Whether the code takes any number of such files."""


class Profile(BaseModel, frozen=True):
    """What a skill's files and results have been like. A run that falls well outside it is not trusted."""

    layouts: tuple[tuple[Layout, ...], ...] = ()
    """Each set of files that it was tested on. Empty if the skill was stored before there were profiles."""
    in_folder: bool = False
    tested: Readings = {}
    accepted: Readings = {}
    """The readings of runs that a person passed with `--accept`."""
    column_names: dict[str, tuple[str, ...]] = {}
    """Other names of the columns that the code reads, from `--column`."""
    encoding: str | None = None
    """The `--encoding` that it was saved with."""
    complete: bool = False
    """Whether the tests were run to make the profile. If not, it covers their files and not their results."""

    @property
    def columns(self) -> list[str]:
        """The names of all tested columns."""
        tables = (table for files in self.layouts for file in files for table in file.tables)
        return list(dict.fromkeys(name for table in tables for name in table.columns))

    def differences(self, measures: Iterable[Measure]) -> list[str]:
        """A clause for each measure that is well outside what was tested or accepted."""
        found = []
        for one in measures:
            seen = (*self.tested.get(one.key, ()), *self.accepted.get(one.key, ()))
            is_new = one.says and seen and one.value not in seen
            if is_new and (before := _RULES[one.rule](one.value, seen)) is not None:
                found.append(one.says + before)
        return list(dict.fromkeys(found))

    def accepting(self, measures: Iterable[Measure]) -> "Profile":
        """The profile, widened to take in a run."""
        outside = [one for one in measures if self.differences([one])]
        return self.model_copy(update={"accepted": readings_of(outside, self.accepted, all_of_them=True)})

    def naming(self, names: Mapping[str, str]) -> "Profile":
        """The profile, with another name for each of these columns."""
        known = self.column_names
        added = {column: tuple({*known.get(column, ()), name, *known.get(name, ())}) for column, name in names.items()}
        return self.model_copy(update={"column_names": known | added})


def readings_of(measures: Sequence[Measure], start: Readings | None = None, all_of_them: bool = False) -> Readings:
    """Add the measures' values to those in `start`. A measure is left out unless it was steady in some run."""
    found, kept = dict(start or {}), {one.key for one in measures if one.steady or all_of_them}
    for one in (one for one in measures if one.key in kept and one.value not in found.get(one.key, ())):
        found[one.key] = (*found.get(one.key, ()), one.value)
    return found


# Each rule returns None if a value is like the tested ones, and otherwise the end of a sentence for the user.


def _texts(found: Sequence[str], seen: Sequence[Sequence[str]]) -> str | None:
    """Report texts that the code looks for and a file lacks, unless the file has as many others that it looks for."""
    others = set(found).difference(*seen)
    lacking = min((sorted(set(texts) - set(found)) for texts in seen if len(texts) > 1), key=len, default=[])
    return None if len(lacking) <= len(others) else ": " + ", ".join(lacking[:4])


def _within(low: float, high: float) -> Callable[[float, Sequence[float]], str | None]:
    def rule(value: float, seen: Sequence[float]) -> str | None:
        nearest = min(seen, key=lambda other: abs(math.log((value or 1e-9) / (other or 1e-9))))
        return None if nearest * low <= value <= nearest * high else f", where the tested runs had about {nearest:,g}"

    return rule


def _share(now: tuple[float, float], seen: Sequence[tuple[float, float]]) -> str | None:
    """Report a share of rows that has changed by a large effect (Cohen's h), and by more than chance would give."""
    for count, total in seen:
        angles = [2 * math.asin(math.sqrt(min(part / max(whole, 1), 1))) for part, whole in (now, (count, total))]
        effect = abs(angles[0] - angles[1])
        if effect < _SHARE_EFFECT or effect * math.sqrt(min(total, now[1])) < _STANDARD_ERRORS:
            return None
    return f", where a tested run had {seen[0][0]:,.0f} of {seen[0][1]:,.0f}"


def _all_or_share(now: tuple[float, float], seen: Sequence[tuple[float, float]]) -> str | None:
    if all(count == total for count, total in seen):
        return None if now[0] == now[1] else f", where a tested run had {seen[0][0]:,.0f} of {seen[0][1]:,.0f}"
    return _share(now, seen)


def _rows(now: tuple[float, float], seen: Sequence[tuple[float, float]]) -> str | None:
    """Report a number of rows that has doubled or halved, both in itself and as a share of the rows read.

    A summary keeps its number of rows, and a selection keeps its share, so either alone is no sign of a fault.
    """
    for count, total in seen:
        grew = now[0] > 2 * count and now[0] * total > count * now[1]
        shrank = 2 * now[0] < count and now[0] * total < count * now[1]
        if not (grew or shrank):
            return None
    return _share(now, seen)


def _age(now: tuple[float, float], seen: Sequence[tuple[float, float]]) -> str | None:
    """Report an export that is older than the tested ones. A reading is an age in days, and the slack allowed."""
    return None if any(now[0] <= days + slack for days, slack in seen) else ", which may leave out days that it needs"


_RULES: dict[Rule, Callable[[Any, Any], str | None]] = {
    "trait": lambda value, seen: "",
    "texts": _texts,
    "size": _within(1 / _SIZE_FACTOR, _SIZE_FACTOR),
    "largest": _within(0, _LARGEST_FACTOR),
    "fewest": _within(1 / _FEWEST_FACTOR, math.inf),
    "share": _share,
    "all or share": _all_or_share,
    "rows": _rows,
    "age": _age,
}
