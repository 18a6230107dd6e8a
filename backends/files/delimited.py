"""Splits the text of a CSV or tab-separated file into rows, whichever separator it has."""

import csv
import io
import re
from collections import Counter
from collections.abc import Iterator
from itertools import islice

from evomagentic.backends.files.stopping import interruptible
from evomagentic.backends.files.text import unfenced
from evomagentic.core.errors import InputError

_SEPARATORS = ("\t", ";", "|", ",")
_STATED = re.compile(r'"?sep=(.)"?[,;\t ]*\n', re.IGNORECASE)
_SAMPLE = 100_000
_ONE_COLUMN_OF_NUMBERS = re.compile(r"[^,\n]+(\n-?[\d.]+(,\d+)?)+\s*")


def split_rows(text: str, name: str, max_rows: int | None) -> tuple[list[list[str]], str]:
    """The rows and their separator. Lines that are not the table's, such as `sep=;`, become empty rows."""
    text = unfenced(text.rstrip("\x1a"))
    if stated := _STATED.match(text):
        text, separator = "\n" + text[stated.end() :], stated[1]
    else:
        separator = _separator(text[:_SAMPLE])
    try:
        rows = list(islice(interruptible(_reader(text, separator)), max_rows))
    except csv.Error as error:
        raise InputError(f"{name} is not a readable table ({error}). Look for a quote that is not closed.") from error
    if text.count('"') % 2 and (swallowed := _swallowed_rows(rows, separator)):
        raise InputError(f"{name} has a quote that is not closed, at {swallowed[:30]!r}. Close it, or remove it.")
    return rows, separator


def _reader(text: str, separator: str) -> Iterator[list[str]]:
    # Quotes after a space are still quotes. Other spaces are left for the columns, which note them.
    return csv.reader(io.StringIO(text), delimiter=separator, skipinitialspace=f'{separator} "' in text)


def _separator(sample: str) -> str:
    if "," in sample and _ONE_COLUMN_OF_NUMBERS.fullmatch(sample.rpartition("\n")[0]):
        return ";"  # Its commas are decimal marks.
    regularity = {separator: _regularity(sample, separator) for separator in _SEPARATORS}
    best = max(regularity, key=regularity.__getitem__)
    return best if regularity[best][0] else ","


def _regularity(sample: str, separator: str) -> tuple[int, bool]:
    """How many rows have the usual number of cells, if that is more than one. Two cells may be one with a comma."""
    try:
        rows = [row for row in islice(_reader(sample, separator), 200) if row]
    except csv.Error:
        return 0, False
    width, count = next(iter(Counter(len(row) for row in rows if len(row) > 1).most_common(1)), (0, 0))
    return (count if 2 * count > len(rows) or count > 2 else 0), width > 2 or separator != ","


def _swallowed_rows(rows: list[list[str]], separator: str) -> str | None:
    """A cell that holds further lines with about as many separators as a row has."""
    fewest = max(max(map(len, rows[:200]), default=0) - 2, 1)
    for cell in (cell for row in interruptible(rows) for cell in row if "\n" in cell):
        if any(line.count(separator) >= fewest for line in cell.split("\n")[1:]):
            return cell
    return None
