"""Gives a column of cells its type and its values, and notes what was assumed or is in doubt."""

import re
import unicodedata
from collections import Counter
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple, TypeVar

from evomagentic.backends.files.dates import WrittenDate, likelier_order, parse_date, proven_orders
from evomagentic.backends.files.numbers import Number, decimal_marks, either_number, reads_both_ways
from evomagentic.backends.files.stopping import interruptible
from evomagentic.core.clipping import one_line, quoted

T = TypeVar("T")
Value = str | int | float | None
Kind = Literal["integer", "number", "date", "datetime", "text"]

MISSING = frozenset({"", "-", "--", "\N{EN DASH}", "\N{EM DASH}", "?", "n/a", "n.a.", "na", "#n/a"})
MISSING |= {"null", "nan", "nat", "none", "\\n", "<na>"}
"""Spellings of a missing value among numbers or dates. In a text column, NA is a value like any other."""

MIXED_UNITS = "mixed units"
MIXED_CASE = "values that differ only in their capitals"
UNKNOWN_ORDER = "dates that may have the day or the month first"
LIKELY_ORDER = {True: "dates that seem to have the day first", False: "dates that seem to have the month first"}
PROVEN_ORDER = {True: "dates with the day first", False: "dates with the month first"}

_MOST_WORDS = 5
_INVISIBLE = str.maketrans({"\ufeff": None, "\u200b": None, "\u200e": None, "\u200f": None, "\xa0": " ", "\u202f": " "})
_KEPT_AS_TEXT = re.compile(r"""="(.*)"|'(\d+)""")
"""How exports keep a spreadsheet from dropping leading zeros."""


class ColumnNote(NamedTuple):
    """Something that was left out of a table, assumed about it, or is in doubt."""

    topic: str
    """The kind of note, such as "a row of totals". It holds none of the file's values."""
    text: str = ""
    """A sentence for the model. Empty if the model need not know."""
    doubt: bool = False
    """Whether a program that does nothing about it may give a wrong result."""


class Habits(NamedTuple):
    """A file's decimal mark and date order, used for columns whose own cells are ambiguous."""

    decimal: str = "."
    decimal_is_guess: bool = False
    day_first: bool = False
    order_is_proven: bool = False


@dataclass(frozen=True)
class Column:
    """A typed column. Dates are ISO text, such as 2025-03-04, and an empty cell is None."""

    name: str
    kind: Kind
    values: Sequence[Value]
    spellings: Collection[str]
    """The distinct cells, as they are written in the file."""
    notes: tuple[ColumnNote, ...] = ()
    guess: tuple[bool, list[int]] | None = None
    """Set if the date order was guessed: whether the day was put first, and the rows that are unambiguous."""


class _Reading(NamedTuple):
    kind: Kind
    values: Mapping[str, Value]
    notes: list[ColumnNote]
    guess: tuple[bool, set[str]] | None = None


def cleaned(cell: str) -> str:
    """A cell without the spaces round it, invisible characters, or a spreadsheet's marks for text."""
    text = (cell if cell.isascii() else unicodedata.normalize("NFC", cell.translate(_INVISIBLE))).strip().strip("\0")
    if text.startswith(("=", "'")) and (match := _KEPT_AS_TEXT.fullmatch(text)):
        return match[1] or match[2] or ""
    return text


def folded(text: str) -> str:
    """Normalise a name for comparison: without capitals, accents, spaces, points and quotes."""
    return re.sub(r"""[\s.'"\u2019\u0300-\u036f]""", "", unicodedata.normalize("NFKD", text).casefold())


def read_column(name: str, cells: Sequence[str], habits: Habits, units: Mapping[str, str] | None = None) -> Column:
    """Type a column as numbers or dates if nearly all cells parse, else as text. `units` come from number formats."""
    written = Counter(cells)
    clean = {cell: cleaned(cell) for cell in interruptible(written)}
    counts = Counter[str]()
    for cell, count in written.items():
        if clean[cell].casefold() not in MISSING:
            counts[clean[cell]] += count
    reading = _as_numbers(counts, habits, units or {}) or _as_dates(counts, habits)
    reading = reading or _as_text(set(clean.values()), counts, habits)
    if reading.kind == "integer" and re.search("date|datum|fecha", name, re.IGNORECASE):
        reading.notes.extend(_serial_date_notes(reading.values))
    values = {cell: reading.values.get(text) for cell, text in clean.items()}
    guess = None
    if reading.guess:
        day_first, sure = reading.guess
        guess = day_first, [number for number, cell in enumerate(cells) if clean[cell] in sure]
    return Column(name, reading.kind, [values[cell] for cell in cells], written.keys(), tuple(reading.notes), guess)


def _parse_cells(counts: Counter[str], parse: Callable[[str], T | None]) -> tuple[dict[str, T], list[str]] | None:
    """Return the parsed cells and the few placeholders among them, such as TBD. None if the column is not this type."""
    parsed: dict[str, T] = {}
    words: list[str] = []
    for cell in interruptible(counts):
        if value := parse(cell):
            parsed[cell] = value
        # A cell with digits is no placeholder: it may be a value in an unknown spelling.
        elif (cell == "#DIV/0!" or not any(map(str.isdigit, cell))) and len(words) < _MOST_WORDS:
            words.append(cell)
        else:
            return None
    return (parsed, words) if 2 * sum(counts[word] for word in words) < counts.total() else None


def _words_among(kind: str, words: Sequence[str]) -> list[ColumnNote]:
    text = f"Among its {kind}, {_listed(words)} became None."
    return [ColumnNote(f"words among {kind}", text, doubt=True)] if words else []


def _as_numbers(counts: Counter[str], habits: Habits, units: Mapping[str, str]) -> _Reading | None:
    are_phone_numbers = all(re.fullmatch(r"\+[\d ]{8,}", cell) for cell in counts)
    if are_phone_numbers or not (found := _parse_cells(counts, lambda cell: either_number(cell, habits.decimal))):
        return None
    numbers, words = found
    notes = _words_among("numbers", words) + list(_unit_notes(numbers, units))
    if unclear := [cell for cell in interruptible(numbers) if reads_both_ways(cell)]:
        marks = decimal_marks(interruptible(numbers))
        mark = marks[0] if len(marks) == 1 else habits.decimal
        numbers |= {cell: number for cell in interruptible(unclear) if (number := either_number(cell, mark))}
        if len(marks) > 1 or (not marks and habits.decimal_is_guess):
            text = f"{quoted(unclear[0])} was read as {numbers[unclear[0]].value}, which is a guess."
            notes.append(ColumnNote("numbers whose decimal mark is not clear", text, doubt=True))
    if all(isinstance(number.value, int) and abs(number.value) < 2**63 for number in numbers.values()):
        return _Reading("integer", {cell: number.value for cell, number in numbers.items()}, notes)
    return _Reading("number", {cell: float(number.value) for cell, number in numbers.items()}, notes)


def _unit_notes(numbers: Mapping[str, Number], formatted: Mapping[str, str]) -> Iterator[ColumnNote]:
    examples = {number.unit: cell for cell, number in numbers.items() if number.value} | dict(formatted)
    units = examples.keys() - {""}
    if len(units) > 1 or ("%" in units and "" in examples):
        text = f"It mixes units, as in {_listed(list(examples.values()))}, and only the numbers were kept."
        yield ColumnNote(MIXED_UNITS, text, doubt=True)
    elif units:
        cell = examples[unit := units.pop()]
        text = f"{quoted(cell)} was read as {numbers[cell].value}." if cell in numbers else f"Its cells show {unit}."
        yield ColumnNote(f"numbers in {unit}", text)


def _serial_date_notes(values: Mapping[str, Value]) -> Iterator[ColumnNote]:
    if all(isinstance(value, int) and 20_000 < value < 60_000 for value in values.values()):
        text = "These may be dates as a spreadsheet counts them, in days since 1899-12-30."
        yield ColumnNote("numbers that may be dates", text, doubt=True)


def _as_dates(counts: Counter[str], habits: Habits) -> _Reading | None:
    if not (found := _parse_cells(counts, parse_date)):
        return None
    dates, words = found
    if len(orders := proven_orders(dates.values())) > 1:
        return None
    day_first, notes = _is_day_first(dates, orders, habits)
    with_time = any(written.time not in ("", "00:00:00") for written in dates.values())
    values = {cell: written.iso(day_first, with_time) for cell, written in interruptible(dates.items())}
    guessed = any(note.topic not in PROVEN_ORDER.values() for note in notes)
    guess = (day_first, {cell for cell, written in dates.items() if written.fixed}) if guessed else None
    return _Reading("datetime" if with_time else "date", values, notes + _words_among("dates", words), guess)


def _is_day_first(dates: Mapping[str, WrittenDate], proven: set[bool], habits: Habits) -> tuple[bool, list[ColumnNote]]:
    """Decide whether the day comes first, with a note on how sure that is."""
    unclear = [cell for cell, written in dates.items() if written.day_first != written.month_first]
    if not unclear:
        return habits.day_first, []
    # No country writes the month first with points.
    if proven or habits.order_is_proven or all(re.match(r"\d+\.", cell) for cell in unclear):
        day_first = proven.pop() if proven else habits.day_first or not habits.order_is_proven
        return day_first, [ColumnNote(PROVEN_ORDER[day_first])]
    likelier = likelier_order(dates.values())
    day_first = habits.day_first if likelier is None else likelier
    text = (
        f"No date shows whether the day or the month is first. {quoted(unclear[0])} was read as "
        f"{dates[unclear[0]].iso(day_first, False)}, which is a guess: "
        f"read_table(..., day_first={not day_first}) reads it the other way."
    )
    return day_first, [
        ColumnNote(UNKNOWN_ORDER if likelier is None else LIKELY_ORDER[day_first], text, likelier is None)
    ]


def _as_text(cells: set[str], counts: Counter[str], habits: Habits) -> _Reading:
    if counts and all(cell.lower() in ("true", "false") for cell in cells if cell):
        note = ColumnNote("true or false", 'It holds the texts "true" and "false".')
        return _Reading("text", {cell: cell.lower() or None for cell in cells}, [note])
    notes = list(_near_duplicates(sorted(cells - {""})))
    sample = [cell for cell, _ in counts.most_common(500)]
    # Digits with leading zeros are codes, which are text by right.
    not_numbers = [cell for cell in sample if not either_number(cell, habits.decimal) and not cell.isdigit()]
    not_dates = [cell for cell in sample if not parse_date(cell)]
    for kind, odd in (("numbers", not_numbers), ("dates", not_dates)):
        if 2 * len(odd) < len(sample) and (odd or kind == "dates"):
            cause = _listed(odd) if odd else "its mix of spellings"
            notes.append(
                ColumnNote(f"text among {kind}", f"It is mostly {kind}, but is text because of {cause}.", True)
            )
    return _Reading("text", {cell: cell or None for cell in cells}, notes)


def _near_duplicates(values: Sequence[str]) -> Iterator[ColumnNote]:
    first: dict[str, str] = {}
    pairs: dict[str, list[str]] = {}
    for value in interruptible(values):
        other = first.setdefault(folded(value) or value, value)
        if other != value and any(map(str.isalpha, value)):
            topic = MIXED_CASE if other.casefold() == value.casefold() else "values that are spelt nearly alike"
            pairs.setdefault(topic, []).append(f"{quoted(one_line(value, 40))} beside {quoted(one_line(other, 40))}")
    for topic, found in pairs.items():
        more = f" and {len(found) - 3} more such pairs" if len(found) > 3 else ""
        yield ColumnNote(topic, f"It has {', '.join(found[:3])}{more}, which may mean the same.", doubt=True)


def _listed(cells: Sequence[str]) -> str:
    return ", ".join(quoted(one_line(cell, 40)) for cell in cells[:_MOST_WORDS])
