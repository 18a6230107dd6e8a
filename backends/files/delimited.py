"""Splits the text of a CSV or tab-separated file into rows, whichever separator it has."""

import csv
import io
import re
from collections import Counter
from collections.abc import Iterator, Set
from functools import partial
from itertools import islice

from evomagentic.backends.files.rows import HEADER_WITHIN, find_header
from evomagentic.backends.files.stopping import interruptible
from evomagentic.backends.files.text import unfenced
from evomagentic.core.errors import InputError

_SEPARATORS = ("\t", ";", "|", ",")
_STATED = re.compile(r'"?sep=(.)"?[,;\t ]*\n', re.IGNORECASE)
_ANY_SEPARATOR = re.compile(f"[{''.join(_SEPARATORS)}]")
_ONE_CELL = re.compile(r"""(?: *"((?:[^"]++|"")*+)" *|(.*))(?:\n|\Z)""")
_SAMPLE = 100_000
_MOST_BROKEN = 50
_ONE_COLUMN_OF_NUMBERS = re.compile(r"[^,\n]+(\n-?[\d.]+(,\d+)?)+\s*")


class BrokenRow(list[str]):
    """An empty row in place of a line that opens a quote and never closes it, which would swallow the rows below."""

    def __init__(self, line: int) -> None:
        self.line = line


def split_rows(
    text: str, name: str, max_rows: int | None, headings: Set[str] = frozenset()
) -> tuple[list[list[str]], str]:
    """Return the rows and their separator. A line such as `sep=;` becomes an empty row.

    An unclosed quote raises InputError. With expected `headings`, the header line decides the separator, and the
    first few unclosed quotes each give a `BrokenRow` instead, so that the caller can report them one by one.
    """
    text = unfenced(text.rstrip("\x1a"))
    if stated := _STATED.match(text):
        text, separator = "\n" + text[stated.end() :], stated[1]
    else:
        separator = _header_separator(text, headings) if headings else _separator(text[:_SAMPLE])
    if not separator:  # In a single column, a comma is only a comma.
        cells = islice(_ONE_CELL.finditer(text), max_rows)
        return [[cell[2] or (cell[1] or "").replace('""', '"')] for cell in cells], ""
    rows, tolerated = [], _MOST_BROKEN if headings else 0
    for row in islice(interruptible(_rows(text, separator)), max_rows):
        if isinstance(row, BrokenRow) and (tolerated := tolerated - 1) < 0:
            raise InputError(f"{name} has a quote that is not closed, in line {row.line}. Close it, or remove it.")
        rows.append(row)
    return rows, separator


def _rows(text: str, separator: str) -> Iterator[list[str]]:
    csv.field_size_limit(max(csv.field_size_limit(), len(text)))
    lines, start = io.StringIO(text).readlines(), 0
    # Quotes after a space are still quotes. Other spaces are left for the columns, which note them.
    read = partial(csv.reader, delimiter=separator, skipinitialspace=f'{separator} "' in text)
    while (skipped := start) < len(lines):
        for row in (reader := read(islice(lines, skipped, None))):
            end = skipped + reader.line_num
            # A quoted cell may span lines. Only a strict reading tells it from a quote that was never closed.
            if end > start + 1 or (end == len(lines) and lines[-1].count('"') % 2):
                try:
                    next(read(lines[start:end], strict=True))
                except csv.Error:
                    yield BrokenRow(start := start + 1)
                    break
            yield row
            start = end


def _header_separator(text: str, headings: Set[str]) -> str:
    """Return the commonest separator in the header line, or "" if that has none."""
    lines = text.split("\n", HEADER_WITHIN)[:HEADER_WITHIN]
    header = find_header([_ANY_SEPARATOR.split(line) for line in lines], headings)
    marks = _ANY_SEPARATOR.findall(lines[header or 0])
    return str(max(marks, key=marks.count, default=""))


def _separator(sample: str) -> str:
    if "," in sample and _ONE_COLUMN_OF_NUMBERS.fullmatch(sample.rpartition("\n")[0]):
        return ";"  # Its commas are decimal marks.
    regularity = {separator: _regularity(sample, separator) for separator in _SEPARATORS}
    best = max(regularity, key=regularity.__getitem__)
    return best if regularity[best][0] else ","


def _regularity(sample: str, separator: str) -> tuple[int, bool]:
    """Score a separator by how many rows it splits into the same number of cells.

    The second value breaks a tie against two comma-separated cells, which may be one cell with a comma in it.
    """
    reader = csv.reader(io.StringIO(sample), delimiter=separator, skipinitialspace=f'{separator} "' in sample)
    try:
        rows = [row for row in islice(reader, 200) if row]
    except csv.Error:
        return 0, False
    width, count = next(iter(Counter(len(row) for row in rows if len(row) > 1).most_common(1)), (0, 0))
    return (count if 2 * count > len(rows) or count > 2 else 0), width > 2 or separator != ","
