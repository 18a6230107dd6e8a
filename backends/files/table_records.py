"""Reads records from CSV, TSV and xlsx: finds the header, then matches cells to it."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice

from evomagentic.backends.files import records
from evomagentic.backends.files.records import TaskRecord, column_name
from evomagentic.backends.files.sheets import Sheet
from evomagentic.core.errors import InputError

_HEADER_WITHIN = 50
_SEPARATOR_LINE = re.compile(r'\A"?sep=(.)"?[,;\t ]*$', re.IGNORECASE | re.MULTILINE)
_QUOTED = r' *"((?:[^"]++|"")*+)" *'


@dataclass(frozen=True)
class _Row:
    line: int
    cells: list[str]
    problem: str | None = None


def delimited_records(text: str, usual: str) -> list[TaskRecord]:
    """The records in a text of separated values. The header decides the separator, and `usual` wins a tie."""
    text = text.rstrip("\x1a")
    stated = _SEPARATOR_LINE.match(text)
    separators = [stated[1]] if stated else [usual, ",", ";", "\t", "|"]
    text = text[stated.end() :] if stated else text
    tops = {separator: list(islice(_split(text, separator), _HEADER_WITHIN)) for separator in separators}
    headers = {separator: header for separator, top in tops.items() if (header := _header(top))}
    if not headers:
        firsts = sorted((top[0].cells for top in tops.values() if top), key=len)
        raise records.no_task_column(firsts[-1] if firsts else [])
    separator = max(headers, key=lambda separator: _rank(headers[separator]))
    header = headers[separator]
    # With a single column nothing needs separating, so a comma in a task is only a comma.
    return _records(header, list(_split(text, separator if len(header.cells) > 1 else "\n")))


def sheet_records(sheets: list[Sheet]) -> list[TaskRecord]:
    """The records in the one visible sheet that has a task column."""
    tables = {sheet.name: _grid(sheet) for sheet in sheets if not sheet.hidden}
    headers = {name: header for name, rows in tables.items() if (header := _header(rows[:_HEADER_WITHIN]))}
    if not headers:
        if not any(tables.values()):
            return []
        raise records.no_task_column(next(rows[0].cells for rows in tables.values() if rows))
    filled = {name: found for name, header in headers.items() if (found := _records(header, tables[name]))}
    if len(filled) > 1:
        names = " and ".join(map(repr, filled))
        raise InputError(f"the sheets {names} each have a task column. Hide or remove all but one.")
    return next(iter(filled.values()), [])


def _grid(sheet: Sheet) -> list[_Row]:
    # Cells cannot slip sideways in a sheet, so one beyond the header is a note in an unnamed column.
    width = max(map(len, sheet.rows), default=0)
    rows = [_Row(line, cells + [""] * (width - len(cells))) for line, cells in enumerate(sheet.rows, 1)]
    return [row for row in rows if "".join(row.cells).strip()]


def _split(text: str, separator: str) -> Iterator[_Row]:
    # The csv module lets one unclosed quote swallow the rows below it, and its limit on a cell's size is global.
    ends = re.escape(separator) + r"\n"
    cell = re.compile(rf"(?:{_QUOTED}|([^{ends}]*+))([{ends}]|\Z)")
    line, first = 1, 1
    cells: list[str] = []
    problem = None
    for match in cell.finditer(text):
        quoted, bare, end = match.groups()
        if bare and separator != "\t" and bare.lstrip().startswith('"') and bare.count('"') % 2:
            problem = 'A quote is not closed. Close it, and write a quote inside a cell as "".'
        cells.append(bare if quoted is None else quoted.replace('""', '"'))
        line += match[0].count("\n")
        if end in ("\n", ""):
            if "".join(cells).strip():
                yield _Row(first, cells, problem)
            first, cells, problem = line, [], None


def _rank(row: _Row) -> tuple[int, int]:
    known = {column_name(cell) for cell in row.cells} & {*records.COLUMNS, *records.TASK_ALIASES}
    return len(known), -row.line


def _header(rows: list[_Row]) -> _Row | None:
    header = max((row for row in rows if records.names_a_task(row.cells)), key=_rank, default=None)
    if header is None or _rank(header)[0] > 1:
        return header
    # Under a header that lacks the task column, a cell that happens to say "question" is only a value.
    above = (row for row in rows if row.line < header.line and len(row.cells) >= len(header.cells))
    return None if any(_rank(row)[0] for row in above) else header


def _records(header: _Row, rows: list[_Row]) -> list[TaskRecord]:
    try:
        columns = records.known_columns(header.cells)
    except InputError as error:
        raise InputError(f"line {header.line}: {error}") from error
    names = [column_name(cell) for cell in header.cells]
    found = []
    for row in rows:
        # Files that were joined together repeat their header.
        if row.line <= header.line or [column_name(cell) for cell in row.cells] == names:
            continue
        values: dict[str, object] = {name: row.cells[at] for name, at in columns.items() if at < len(row.cells)}
        problem = row.problem
        if not problem and "".join(row.cells[len(names) :]).strip():
            problem = (
                f"The row has {len(row.cells)} cells and the header {len(names)}. "
                "Put double quotes around a cell that contains the separator."
            )
        found.append(TaskRecord(row.line, values, problem))
    return found
