"""The one reader of tables. Programs, skills, `sql()` and the notes for the model all get what it reads.

    [table] = read_tables(b"Sales\\nregion;amount\\nNA;1.234,50\\nEU ;7\\nTotal;1.241,50\\n", "sales.csv")
    table.rows   # [("NA", 1234.5), ("EU", 7.0)]

It finds the header, leaves out the rows that are not data, and types each column (`columns.py`). All that it leaves out
or has to guess is in the notes of the table or of a column. It needs no pandas, which is slow to import.
"""

import hashlib
import itertools
import re
import threading
from collections import OrderedDict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from statistics import median_high

from evomagentic.backends.files import sheets
from evomagentic.backends.files.columns import MISSING, Column, Habits, Note, Value, cleaned, read_column
from evomagentic.backends.files.dates import parse_date, proven_orders
from evomagentic.backends.files.delimited import split_rows
from evomagentic.backends.files.numbers import decimal_marks, either_number
from evomagentic.backends.files.stopping import interruptible
from evomagentic.backends.files.totals import find_totals
from evomagentic.core.clipping import one_line, quoted
from evomagentic.core.errors import InputError
from evomagentic.core.text import text_of

SUFFIXES = (".csv", ".tsv", ".tab", ".txt", ".xls", *sheets.SUFFIXES)
LARGEST = 100_000_000
MOST_CELLS = 30_000_000

_HEADER_WITHIN = 50
_SAMPLED_ROWS = 2000
_CACHED_CELLS = 5_000_000
_REMARK = re.compile(
    r"[#*(]|-{3}|(?:source|notes?|generated|exported|printed|created|page|end of)\b|\d+ (?:rows|records)\b",
    re.IGNORECASE,
)

Row = Sequence[str]


@dataclass(frozen=True)
class Table:
    """A CSV file, or one sheet of a workbook."""

    columns: tuple[Column, ...]
    notes: tuple[Note, ...]
    header_row: int
    """How many rows come before the header."""
    sheet: str = ""
    separator: str = ""
    cut: bool = False
    """Whether the file may have more rows than were read."""

    @property
    def rows(self) -> list[tuple[Value, ...]]:
        return list(zip(*(column.values for column in self.columns), strict=True))

    @property
    def length(self) -> int:
        return len(self.columns[0].values)


_cache: OrderedDict[tuple[bytes, bool], tuple[Table, ...]] = OrderedDict()
_lock = threading.Lock()


def read_tables(data: bytes, name: str, max_rows: int | None = None) -> tuple[Table, ...]:
    """The tables in a file: one for each visible sheet with something in it. Raises InputError if it is unreadable.

    The latest are remembered, since a run reads one file for its notes and again for each program.
    """
    if len(data) > LARGEST:
        raise InputError(f"{name} is over the limit of {LARGEST // 10**6} MB for a table.")
    key = (hashlib.sha256(data).digest(), name.lower().endswith(".txt"))
    with _lock:
        tables = _cache.pop(key, None)
    if tables is None:
        tables = tuple(_read(data, name, max_rows))
    if any(table.cut for table in tables):
        return tables
    with _lock:
        _cache[key] = tables
        while len(_cache) > 32 or (len(_cache) > 1 and _cells(itertools.chain(*_cache.values())) > _CACHED_CELLS):
            _cache.popitem(last=False)
    return tables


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


def _read(data: bytes, name: str, max_rows: int | None) -> Iterator[Table]:
    if sheets.is_workbook(data):
        for sheet in sheets.read_sheets(data, name, max_rows=max_rows, fill_merged="text"):
            if not sheet.hidden and (table := _table(sheet.rows, name, separator="")):
                yield replace(table, sheet=sheet.name, cut=sheet.cut)
        return
    if (text := text_of(data)) is None:
        raise InputError(f"{name} is not text or a workbook. Save it as CSV or xlsx.")
    is_prose = name.lower().endswith(".txt")
    if is_prose and "\t" not in text:
        return
    rows, separator = split_rows(text, name, max_rows)
    if (separator == "\t" or not is_prose) and (table := _table(rows, name, separator)):
        yield replace(table, cut=len(rows) == max_rows)


def _table(given: Sequence[Row], name: str, separator: str) -> Table | None:
    first = next((number for number, row in enumerate(interruptible(given)) if _filled(row)), None)
    if first is None:
        return None
    start = first + _header([list(map(cleaned, row)) for row in given[first : first + 4 * _HEADER_WITHIN]])
    header = [" ".join(cleaned(cell).split()) for cell in given[start]]
    rows, notes = _data_rows(given, start, header)
    named = max(number + 1 for number, cell in enumerate(header) if cell)
    width = max([named, *(_width(row) for row in interruptible(rows) if len(row) > named)])
    if width * len(rows) > MOST_CELLS:
        raise InputError(f"{name} is over the limit of {MOST_CELLS:,} cells for a table.")
    notes += _shape_notes(given[start], rows, named, width, separator)
    header, *rows = (row if len(row) == width else [*row, *[""] * width][:width] for row in [header, *rows])
    habits = _habits(rows[:_SAMPLED_ROWS], separator)
    if _are_units(rows[:_SAMPLED_ROWS], habits):
        notes.append(Note("a row of units", f"A row of units is left out: {_shown(rows.pop(0))}."))
    totals, about_totals = find_totals(rows, habits.decimal)
    rows = [row for number, row in enumerate(rows) if number not in totals] if totals else rows
    names = unique_names(cell or f"column_{number}" for number, cell in enumerate(header, 1))
    columns = [read_column(one, [row[number] for row in rows], habits) for number, one in enumerate(names)]
    used = [one for one, cell in zip(columns, header, strict=True) if cell or _filled(list(one.spellings))]
    return Table(tuple(used), (*notes, *about_totals), start, separator=separator)


def _filled(row: Row) -> bool:
    return bool(cleaned("".join(row)))


def _width(row: Row) -> int:
    return max((number + 1 for number, cell in enumerate(row) if cleaned(cell)), default=0)


def _header(rows: Sequence[Row]) -> int:
    """The first row that is about as full as those of the data. A title, or a line such as `Date: ...`, is not."""
    filled = {number: sum(map(bool, row)) for number, row in enumerate(rows) if any(row)}
    comments = [number for number in filled if rows[number][0].startswith("# ")]
    # A comment with commas in it is no header, unless values follow it at once.
    for number in comments:
        if number + 1 in filled and not _has_values(rows[number + 1]):
            del filled[number]
    usual, top = median_high(filled.values()), list(filled)[:_HEADER_WITHIN]

    def fits(number: int) -> bool:
        row, count = rows[number], filled[number]
        beside_an_index = not row[0] and count == usual - 1
        nearly = count > max(usual / 2, 1) and not next(filter(None, row)).endswith(":")
        return count >= usual or ((nearly or beside_an_index) and number + 1 in filled)

    first = next(filter(fits, top), top[0])
    # A header has no values in it, unlike `Account,12345` above a statement, and is not set apart from its rows.
    if _has_values(rows[first]) or first + 1 not in filled or rows[first][0].endswith(":"):
        later = (n for n in top if n > first and filled[n] >= filled[first] and not _has_values(rows[n]))
        above_values = (n for n in later if n + 1 in filled and _has_values(rows[n + 1]))
        return next((n for n in above_values if filled[n] > filled[first] or n - 1 not in filled), first)
    return first


def _has_values(row: Row) -> bool:
    """Numbers or dates, other than years, which name columns."""
    return any((either_number(c, ".") or parse_date(c)) and not re.fullmatch(r"(19|20)\d\d", c) for c in row)


def _data_rows(given: Sequence[Row], start: int, header: Row) -> tuple[list[Row], list[Note]]:
    """The rows below the header, without empty ones, remarks, and the title and header of a file that was appended."""
    titles = {_key(row) for row in given[:start] if _filled(row)}
    names, width = _key(header), sum(map(bool, header))
    openings = {*names, *(title[0] for title in titles)}
    notes = [Note(f"{start} rows above its header", _left_out("above the header", given[:start]))] if start else []
    rows: list[Row] = []
    remarks: list[Row] = []
    order: list[int] | None = None
    after_gap: set[int] = set()
    repeated = False
    for row in interruptible(given[start + 1 :]):
        if not _filled(row):
            after_gap.add(len(rows))
            continue
        opening = " ".join(cleaned(row[0]).split()).casefold()
        key = _key(row) if opening in openings else ()
        if key and sorted(key) == sorted(names):
            repeated, order = True, None if key == names else [key.index(name) for name in names]
            # Its title need not be the first one's, as when it names another month.
            while titles and rows and width > 1 and _is_lone(rows[-1]):
                remarks.append(rows.pop())
        elif key in titles or (width > 1 and opening.startswith("#") and _is_lone(row)):
            remarks.append(row)
        else:
            rows.append([row[at] if at < len(row) else "" for at in order] if order else row)
    end = _footer_start(rows, after_gap, width)
    remarks += rows[end:]
    if repeated:
        notes.append(Note("its header repeated", "Its header is repeated below, which is left out."))
    if remarks:
        notes.append(Note("remarks among its rows", _left_out("that are not data", remarks)))
    if after_gap:
        notes.append(Note("empty rows"))
    return rows[:end], notes


def _key(row: Row) -> tuple[str, ...]:
    return tuple(" ".join(cleaned(cell).split()).casefold() for cell in row[: _width(row)])


def _is_lone(row: Row) -> bool:
    """Whether it has one cell only, of text."""
    cells = [cell for cell in map(cleaned, row) if cell]
    return len(cells) == 1 and not _has_values(cells)


def _footer_start(rows: Sequence[Row], after_gap: set[int], width: int) -> int:
    """Lone cells at the end are a footer if they are set apart, read as a remark, or are a sentence on a short line."""
    start = len(rows)
    for number in range(len(rows) - 1, 0, -1):
        row = rows[number]
        text = cleaned("".join(row))
        if width > 1 and _is_lone(row):
            if number in after_gap or _REMARK.match(text) or (len(row) == 1 and " " in text):
                start = number
        elif number in after_gap and _REMARK.match(text) and _width(row) <= 2:
            start = number
        else:
            break
    return start


def _shape_notes(header: Row, rows: Sequence[Row], named: int, width: int, separator: str) -> Iterator[Note]:
    if _has_values(list(map(cleaned, header))):
        yield Note("values in its header", "Its header has values in it, and may be a row of data.", doubt=True)
    if any(cell != cleaned(cell) for cell in header):
        yield Note("stray spaces in its header")
    if separator and width > len(header):
        example = _shown(next(row for row in rows if _width(row) > len(header)))
        text = f"Some rows have more cells than the header, so theirs may be in the wrong columns: {example}."
        yield Note("rows longer than its header", text, doubt=True)
    if separator and (short := next((row for row in rows if len(row) < named), None)):
        text = f"Some rows have fewer cells than the header, and are filled up with None: {_shown(short)}."
        yield Note("rows shorter than its header", text, doubt=True)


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


def _left_out(which: str, rows: Sequence[Row]) -> str:
    shown = [_shown(row) for row in rows if _filled(row)]
    return f"Lines {which} are left out: {', '.join(shown[:3])}." if shown else ""


def _shown(row: Row) -> str:
    return quoted(one_line(", ".join(filter(None, map(cleaned, row))), 80))
