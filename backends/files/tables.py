"""The one reader of tables. Programs, skills, `sql()`, the notes for the model and task files all use it.

    [table] = read_tables(b"Sales\\nregion;amount\\nNA;1.234,50\\nEU ;7\\nTotal;1.241,50\\n", "sales.csv")
    table.rows   # [("NA", 1234.5), ("EU", 7.0)]

`read_cells` splits a file into cells (`sheets.py`, `delimited.py`). `read_tables` then finds the header and the data
(`rows.py`), leaves out totals (`totals.py`) and types each column (`columns.py`). Whatever is left out or guessed is
recorded in the notes of the table or of a column. pandas is not used, since it is slow to import.
"""

import hashlib
import itertools
import threading
from collections import OrderedDict
from collections.abc import Iterable, Iterator, Sequence, Set
from dataclasses import dataclass

from evomagentic.backends.files import sheets
from evomagentic.backends.files.columns import MISSING, Column, ColumnNote, Habits, Value, cleaned, read_column
from evomagentic.backends.files.dates import parse_date, proven_orders
from evomagentic.backends.files.delimited import split_rows
from evomagentic.backends.files.numbers import decimal_marks, either_number
from evomagentic.backends.files.rows import Row, data_rows, find_header, has_values, is_filled, shown_row, width_of
from evomagentic.backends.files.stopping import interruptible
from evomagentic.backends.files.totals import find_totals
from evomagentic.core.clipping import quoted
from evomagentic.core.errors import InputError
from evomagentic.core.text import detect, stated_encoding, text_of

SUFFIXES = (".csv", ".tsv", ".tab", ".txt", ".xls", *sheets.SUFFIXES)
LARGEST = 100_000_000
MOST_CELLS = 30_000_000
HIDDEN_ROWS, UNCLEAR_ENCODING = "hidden rows", "text that had to be guessed as"

_SAMPLED_ROWS = 2000
_CACHED_CELLS = 5_000_000


@dataclass(frozen=True)
class Table:
    """A CSV file, or one sheet of a workbook."""

    columns: tuple[Column, ...]
    notes: tuple[ColumnNote, ...]
    header_row: int
    """How many rows come before the header."""
    sheet: str = ""
    separator: str = ""
    cut: bool = False
    """Whether the file may have more rows than were read."""
    hidden: tuple[int, ...] = ()
    """The positions of the rows that the sheet does not show."""

    @property
    def rows(self) -> list[tuple[Value, ...]]:
        return list(zip(*(column.values for column in self.columns), strict=True))

    @property
    def length(self) -> int:
        return len(self.columns[0].values)


_cache: OrderedDict[tuple[object, ...], tuple[Table, ...]] = OrderedDict()
_lock = threading.Lock()


def read_tables(data: bytes, name: str, max_rows: int | None = None) -> tuple[Table, ...]:
    """The tables in a file: one for each visible sheet with something in it. Raises InputError if it is unreadable.

    The latest are remembered, since a run reads one file for its notes and again for each program.
    """
    if len(data) > LARGEST:
        raise InputError(f"{name} is over the limit of {LARGEST // 10**6} MB for a table.")
    key = (hashlib.sha256(data).digest(), name.lower().endswith(".txt"), stated_encoding.get())
    with _lock:
        tables = _cache.pop(key, None)
    if tables is None:
        tables = tuple(table for sheet in read_cells(data, name, max_rows) if (table := _table(sheet, name)))
    if any(table.cut for table in tables):
        return tables
    with _lock:
        _cache[key] = tables
        while len(_cache) > 32 or (len(_cache) > 1 and _cells(itertools.chain(*_cache.values())) > _CACHED_CELLS):
            _cache.popitem(last=False)
    return tables


def tables_in(name: str, data: bytes) -> tuple[Table, ...]:
    """As `read_tables`, but a file that is no readable table has none."""
    try:
        return read_tables(data, name) if name.lower().endswith(SUFFIXES) else ()
    except InputError:
        return ()


def cautions(name: str, data: bytes) -> list[str]:
    """Return warnings about what the user would not notice on opening a file: hidden rows, or a guessed encoding."""
    if sheets.is_workbook(data):
        notes = (note for table in tables_in(name, data) for note in table.notes)
        return [f"{name}: {note.text}" for note in notes if note.topic == HIDDEN_ROWS]
    return [f"{name}: {found.doubt}"] if (found := detect(data)) and found.doubt else []


def unique_names(names: Iterable[str]) -> Iterator[str]:
    """The names, with _2, _3 and so on after one that is taken. Case is ignored, as in SQL."""
    taken: set[str] = set()
    for name in names:
        candidates = itertools.chain([name], (f"{name}_{number}" for number in itertools.count(2)))
        free = next(one for one in candidates if one.casefold() not in taken)
        taken.add(free.casefold())
        yield free


def _cells(tables: Iterable[Table]) -> int:
    return sum(table.length * len(table.columns) for table in tables)


def read_cells(data: bytes, name: str, max_rows: int | None, headings: Set[str] = frozenset()) -> list[sheets.Sheet]:
    """Return a workbook's visible sheets, or a CSV file as one sheet, with every cell as it is written.

    `headings` are the expected columns of a file of independent records, such as tasks. They help to find the
    separator, and a merged cell then counts in each of its rows even if it is a number.
    """
    if sheets.is_workbook(data):
        found = sheets.read_sheets(data, name, max_rows=max_rows, fill_merged="all" if headings else "text")
        return [sheet for sheet in found if not sheet.hidden]
    if (encoding := detect(data)) is None:
        raise InputError(f"{name} is not text or a workbook. Save it as CSV or xlsx.")
    text, may_be_prose = text_of(data, encoding.name) or "", name.lower().endswith(".txt")
    if may_be_prose and "\t" not in text:
        return []
    rows, separator = split_rows(text, name, max_rows, headings)
    sheet = sheets.Sheet("", hidden=False, rows=rows, cut=len(rows) == max_rows, separator=separator, encoding=encoding)
    return [] if may_be_prose and separator != "\t" else [sheet]


def _table(sheet: sheets.Sheet, name: str) -> Table | None:
    separator = sheet.separator
    if (start := find_header(given := sheet.rows)) is None:
        return None
    header = [" ".join(cleaned(cell).split()) for cell in given[start]]
    rows, notes = data_rows(given, start, header)
    if sheet.encoding and sheet.encoding.doubt:
        notes.insert(0, ColumnNote(f"{UNCLEAR_ENCODING} {sheet.encoding.name}", sheet.encoding.doubt, doubt=True))
    named = max(number + 1 for number, cell in enumerate(header) if cell)
    width = max([named, *(width_of(row) for row in interruptible(rows) if len(row) > named)])
    if width * len(rows) > MOST_CELLS:
        raise InputError(f"{name} is over the limit of {MOST_CELLS:,} cells for a table.")
    notes += _shape_notes(given[start], rows, named, width, separator)
    header = [*header, *[""] * width][:width]
    for row in (row for row in rows if len(row) != width):
        row[:] = [*row, *[""] * width][:width]
    habits = _habits(rows[:_SAMPLED_ROWS], separator)
    if _are_units(rows[:_SAMPLED_ROWS], habits):
        notes.append(ColumnNote("a row of units", f"A row of units is left out: {shown_row(rows.pop(0))}."))
    totals, about_totals = find_totals(rows, habits.decimal)
    rows = [row for number, row in enumerate(rows) if number not in totals] if totals else rows
    names = unique_names(cell or f"column_{number}" for number, cell in enumerate(header, 1))
    columns = [read_column(one, [row[n] for row in rows], habits, sheet.units.get(n)) for n, one in enumerate(names)]
    used = [one for one, cell in zip(columns, header, strict=True) if cell or is_filled(list(one.spellings))]
    unseen = {id(given[number]) for number in sheet.hidden_rows if number < len(given)}
    if hidden := tuple(number for number, row in enumerate(rows if unseen else ()) if id(row) in unseen):
        text = f"Its hidden or filtered rows ({len(hidden)}), such as {shown_row(rows[hidden[0]])}, are included."
        notes.append(ColumnNote(HIDDEN_ROWS, text, doubt=True))
    notes += [*about_totals, *_grouping_notes(used)]
    return Table(tuple(used), tuple(notes), start, sheet.name, separator, sheet.cut, hidden)


def _shape_notes(header: Row, rows: Sequence[Row], named: int, width: int, separator: str) -> Iterator[ColumnNote]:
    if has_values(list(map(cleaned, header))):
        yield ColumnNote("values in its header", "Its header has values in it, and may be a row of data.", doubt=True)
    if any(cell != cleaned(cell) for cell in header):
        yield ColumnNote("stray spaces in its header")
    if separator and width > len(header):
        example = shown_row(next(row for row in rows if width_of(row) > len(header)))
        text = f"Some rows have more cells than the header, so theirs may be in the wrong columns: {example}."
        yield ColumnNote("rows longer than its header", text, doubt=True)
    if separator and (short := next((row for row in rows if len(row) < named), None)):
        text = f"Some rows have fewer cells than the header, and are filled up with None: {shown_row(short)}."
        yield ColumnNote("rows shorter than its header", text, doubt=True)


def _grouping_notes(columns: Sequence[Column]) -> Iterator[ColumnNote]:
    """Note a first column that names each group only once, as reports do, and not in every row."""
    first, *others = columns
    if first.kind != "text" or not others or len(first.values) < 3:
        return
    names = [value for value in first.values if value]
    if first.values[0] and len(set(names)) == len(names) <= 0.75 * len(first.values):
        text = f"An empty {quoted(first.name)} may stand for the one above it."
        yield ColumnNote("groups that are named only once", text, doubt=True)
    elif all(one.values[0] is None for one in others) and any(one.values[1] is not None for one in others):
        text = f"A row with nothing but a name, such as {quoted(str(first.values[0]))}, may head the rows below it."
        yield ColumnNote("rows that may be headings", text, doubt=True)


def _habits(rows: Sequence[Row], separator: str) -> Habits:
    cells = {cleaned(cell) for row in rows for cell in row}
    european = separator == ";"
    # A workbook stores its numbers with points, however it shows them.
    marks = decimal_marks(cells) if separator else ["."]
    if separator == "," and marks != [","]:
        marks = ["."]
    orders = proven_orders(filter(None, map(parse_date, cells)))
    return Habits(
        decimal=marks[0] if marks else "," if european else ".",
        decimal_is_guess=len(marks) != 1,
        day_first=True in orders if len(orders) == 1 else european,
        order_is_proven=len(orders) == 1,
    )


def _are_units(rows: Sequence[Row], habits: Habits) -> bool:
    """Whether the first row has short words above columns of numbers, and nothing above the others."""
    if len(rows) < 2 or len(rows[0]) < 2:
        return False
    filled = {n: cell for n, cell in enumerate(map(cleaned, rows[0])) if cell.casefold() not in MISSING}
    if not filled or any(len(cell) > 12 or either_number(cell, habits.decimal) for cell in filled.values()):
        return False
    return all(read_column("", [row[n] for row in rows[1:]], habits).kind in ("integer", "number") for n in filled)
