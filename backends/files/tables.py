"""Tables of data as people save them: finds the encoding, the separator, the header and the decimal mark."""

import csv
import io
import itertools
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from statistics import median_high

from evomagentic.backends.files import contents, sheets, tree
from evomagentic.backends.files.figures import Figure, decimal_mark, figure
from evomagentic.backends.files.paths import PathResolver, Place
from evomagentic.backends.files.text import detect, unfenced
from evomagentic.core.errors import InputError
from evomagentic.core.workspace import Workspace

SUFFIXES = (".csv", ".tsv", ".tab", ".txt", ".xls", *sheets.SUFFIXES)
MISSING = frozenset({"", "-", "\N{EN DASH}", "\N{EM DASH}", "n/a", "na", "null", "nan", "none", "#n/a"})
LARGEST = 100_000_000
SAMPLED_ROWS = 2000

_SEPARATORS = ("\t", ";", "|", ",")
_HEADER_WITHIN = 50
_MOST_WORDS = 5
_STATED = re.compile(r'"?sep=(.)"?[,;\t ]*\n', re.IGNORECASE)
_TOTAL = re.compile(r"(?:grand |sub-?)?totals?\b|sum\b|summe\b|gesamt", re.IGNORECASE)


@dataclass(frozen=True)
class Table:
    place: Place
    columns: list[str]
    rows: list[list[str]]
    """Below the header, without the empty ones. Each is as wide as the header."""
    skipped: int
    """How many rows come before the header."""
    decimal: str = "."
    doubt: str = ""
    """A number that reads either way, if none settles the decimal mark."""
    encoding: str = ""
    separator: str = ""
    sheet: str = ""
    units: tuple[str, ...] = ()
    """The row right below the header, if it is one of units."""
    fenced: bool = False
    """Whether its last line closes a Markdown fence."""

    def figures(self, column: int) -> list[Figure | None] | None:
        """None unless it is a column of numbers. A few words among them, such as TBD, are missing values."""
        found, words = [], Counter[str]()
        for cell in (row[column] for row in self.rows):
            found.append(figure(cell, self.decimal))
            if found[-1] is None and cell.casefold() not in MISSING:
                words[cell] += 1
                if (any(map(str.isdigit, cell)) and cell != "#DIV/0!") or len(words) > _MOST_WORDS:
                    return None
        return found if sum(map(bool, found)) > words.total() else None

    @property
    def ends_in_total(self) -> bool:
        return len(self.rows) > 1 and bool(_TOTAL.match(next(filter(None, self.rows[-1]))))

    def without_total(self) -> "Table":
        """Only if its last row both says so and adds up."""
        columns = filter(None, map(self.figures, range(len(self.columns)))) if self.ends_in_total else ()
        sums = ((sum(one.value for one in above if one), last.value) for *above, last in columns if last)
        return replace(self, rows=self.rows[:-1]) if any(abs(a - b) < 0.011 for a, b in sums) else self


def table_files(workspace: Workspace) -> Iterator[Place]:
    """Attachments first, where they are mounted apart."""
    for top in sorted(PathResolver(workspace).tops, key=lambda top: top.path.name != "attachments"):
        entries = tree.survey(top)[0] if top.host.is_dir() else []
        yield from (entry.place for entry in entries if entry.is_file and entry.place.path.suffix.lower() in SUFFIXES)


def read_tables(place: Place, max_rows: int | None = None) -> list[Table]:
    """A workbook has one for each visible sheet with something in it."""
    data = contents.read_bytes(place, LARGEST + 1)
    if len(data) > LARGEST:
        raise InputError(f"{place} is over {LARGEST // 10**6} MB. Read it with a program.")
    if (old := data.startswith(b"\xd0\xcf\x11\xe0")) or data.startswith(b"PK"):
        found = (sheets.read_old_sheets if old else sheets.read_sheets)(data, str(place), max_rows=max_rows)
        tables = (
            (s, _table(place, s.rows, ".")) for s in found if not s.hidden and any("".join(r).strip() for r in s.rows)
        )
        return [replace(table, sheet=sheet.name, doubt="") for sheet, table in tables]
    if (saved := detect(data)) is None:
        raise InputError(f"{place} is not text or an xlsx workbook. Save it as CSV or xlsx.")
    text = unfenced(whole := saved.text.rstrip("\x1a"))
    fenced = text != whole
    stated = _STATED.match(text)
    text = "\n" + text[stated.end() :] if stated else text
    separator = stated[1] if stated else max(_SEPARATORS, key=lambda one: _regularity(text[:100_000], one))
    separator = separator if _regularity(text[:100_000], separator)[0] else ","
    if re.fullmatch(r"[^,\n]+(\n-?[\d.]+(,\d+)?)+\s*", text[:100_000].rpartition("\n")[0]) and "," in text:
        separator = ";"  # One column, with decimal commas.
    if place.path.suffix.lower() == ".txt" and separator != "\t":
        return []
    try:
        rows = list(itertools.islice(csv.reader(io.StringIO(text), delimiter=separator), max_rows))
    except csv.Error as error:
        raise InputError(f"{place} is not a readable table ({error}). Look for a quote that is not closed.") from error
    if not any(cell.strip() for row in rows for cell in row):
        return []
    table = replace(_table(place, rows, "," if separator == ";" else "."), fenced=fenced)
    marked = {"utf-8": "utf-8-sig"}.get(saved.encoding, saved.encoding[:6]) if saved.mark else saved.encoding
    # Between commas, a number with a point or a quoted one with groups of thousands is what it seems.
    return [replace(table, encoding=marked, separator=separator, doubt="" if separator == "," else table.doubt)]


def _regularity(text: str, separator: str) -> tuple[int, bool]:
    """How many rows have the usual number of cells, if that is more than one."""
    try:
        rows = [row for row in itertools.islice(csv.reader(io.StringIO(text), delimiter=separator), 200) if row]
    except csv.Error:
        return 0, False
    width, count = next(iter(Counter(len(row) for row in rows if len(row) > 1).most_common(1)), (0, 0))
    return (count if 2 * count > len(rows) or count > 2 else 0), width > 2 or separator != ","


def _table(place: Place, given: Sequence[Sequence[str]], usual_mark: str) -> Table:
    rows = [[cell.strip() for cell in row] for row in given]
    start = _header(rows)
    below = [row for row in rows[start + 1 :] if any(row) and row != rows[start]]
    width = max(max((place + 1 for place, cell in enumerate(row) if cell), default=0) for row in [rows[start], *below])
    header, *below = ([*row, *[""] * (width - len(row))][:width] for row in [rows[start], *below])
    decimal, doubt = decimal_mark((cell for row in below[:SAMPLED_ROWS] for cell in row), usual_mark)
    table = Table(place, header, below, start, decimal, doubt)
    if len(below) > 1 and any(rows[start + 1]) and _are_units(below[0], replace(table, rows=below[1:SAMPLED_ROWS])):
        return replace(table, rows=below[1:], units=tuple(filter(None, below[0])))
    return table


def _are_units(row: Sequence[str], rest: Table) -> bool:
    """Short words above columns of numbers, and nothing above the others."""
    filled = {column: cell for column, cell in enumerate(row) if cell.casefold() not in MISSING}
    words = all(len(cell) <= 12 and not figure(cell, rest.decimal) for cell in filled.values())
    return len(row) > 1 and bool(filled) and words and all(rest.figures(column) for column in filled)


def _header(rows: Sequence[Sequence[str]]) -> int:
    """The first row that is about as full as those of the data. A title, or a line such as `Date: ...`, is not."""
    filled = {number: sum(map(bool, row)) for number, row in enumerate(rows[: 4 * _HEADER_WITHIN]) if any(row)}
    usual, top = median_high(filled.values()), list(filled)[:_HEADER_WITHIN]

    def fits(number: int) -> bool:
        row, count = rows[number], filled[number]
        beside_an_index = not row[0] and count == usual - 1
        nearly = count > max(usual / 2, 1) and not next(filter(None, row)).endswith(":")
        return count >= usual or ((nearly or beside_an_index) and number + 1 in filled)

    first = next(filter(fits, top), top[0])
    if has_numbers(rows[first]):  # As in `Account,12345` above a statement.
        return next((n for n in top if n > first and filled[n] > filled[first] and not has_numbers(rows[n])), first)
    return first


def has_numbers(row: Sequence[str]) -> bool:
    """Other than years, which name columns."""
    return any(
        (figure(cell, ".") or figure(cell, ",")) and not re.fullmatch(r"(19|20)[0-9][0-9]", cell) for cell in row
    )
