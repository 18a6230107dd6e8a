"""Splits the text of a CSV or tab-separated file into rows, whichever separator it has."""

import csv
import io
import re
from collections import Counter
from functools import partial
from itertools import islice

from evomagentic.backends.files.stopping import interruptible
from evomagentic.backends.files.text import unfenced
from evomagentic.core.errors import InputError

_SEPARATORS = ("\t", ";", "|", ",")
_STATED = re.compile(r'"?sep=(.)"?[,;\t ]*\n', re.IGNORECASE)
_SAMPLE = 100_000
_ONE_COLUMN_OF_NUMBERS = re.compile(r"[^,\n]+(\n-?[\d.]+(,\d+)?)+\s*")


class UnclosedQuoteError(InputError):
    """A cell opens a quote that would swallow the rows below it."""

    def __init__(self, name: str, line: int) -> None:
        super().__init__(f"{name} has a quote that is not closed, in line {line}. Close it, or remove it.")
        self.line = line


def split_rows(text: str, name: str, max_rows: int | None, separator: str = "") -> tuple[list[list[str]], str]:
    """The rows and their separator, which is detected unless it is given. A line such as `sep=;` is an empty row."""
    text = unfenced(text.rstrip("\x1a"))
    if stated := _STATED.match(text):
        text, separator = "\n" + text[stated.end() :], stated[1]
    separator = separator or _separator(text[:_SAMPLE])
    csv.field_size_limit(max(csv.field_size_limit(), len(text)))
    rows: list[list[str]] = []
    lines, start = io.StringIO(text).readlines(), 0
    # Quotes after a space are still quotes. Other spaces are left for the columns, which note them.
    read = partial(csv.reader, delimiter=separator, skipinitialspace=f'{separator} "' in text)
    for row in islice(interruptible(reader := read(lines)), max_rows):
        # A quoted cell may span lines. Only a strict reading tells it from a quote that was never closed.
        if reader.line_num > start + 1 or (reader.line_num == len(lines) and lines[-1].count('"') % 2):
            try:
                next(read(lines[start : reader.line_num], strict=True))
            except csv.Error:
                raise UnclosedQuoteError(name, start + 1) from None
        rows.append(row)
        start = reader.line_num
    return rows, separator


def _separator(sample: str) -> str:
    if "," in sample and _ONE_COLUMN_OF_NUMBERS.fullmatch(sample.rpartition("\n")[0]):
        return ";"  # Its commas are decimal marks.
    regularity = {separator: _regularity(sample, separator) for separator in _SEPARATORS}
    best = max(regularity, key=regularity.__getitem__)
    return best if regularity[best][0] else ","


def _regularity(sample: str, separator: str) -> tuple[int, bool]:
    """How many rows have the usual number of cells, if that is more than one. Two cells may be one with a comma."""
    reader = csv.reader(io.StringIO(sample), delimiter=separator, skipinitialspace=f'{separator} "' in sample)
    try:
        rows = [row for row in islice(reader, 200) if row]
    except csv.Error:
        return 0, False
    width, count = next(iter(Counter(len(row) for row in rows if len(row) > 1).most_common(1)), (0, 0))
    return (count if 2 * count > len(rows) or count > 2 else 0), width > 2 or separator != ","
