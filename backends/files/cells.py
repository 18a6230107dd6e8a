"""Write rows for a spreadsheet, in which text stays text."""

import csv
import re
from collections.abc import Iterable
from pathlib import Path

from evomagentic.backends.files.writing import replacing

SEPARATORS = {".csv": ",", ".tsv": "\t"}

_FORMULA = re.compile(r"\s*[=+\-@\uff1d\uff0b\uff0d\uff20]|[\t\r]")
_NUMBER = re.compile(r"-\d+(\.\d+)?", re.ASCII)
# A spreadsheet that splits at another separator than the file's starts a cell there, quotes or not.
_WITHIN = re.compile(r"([;,\t\r\n]\"*)(?==|[+\-@][^\s(|]*[(|])")


def write_rows(path: Path, rows: Iterable[Iterable[object]]) -> None:
    """Write a CSV or TSV file with formulas escaped, and with the byte order mark that Excel needs for UTF-8."""
    with replacing(path) as partial, partial.open("w", encoding="utf-8-sig", errors="replace", newline="") as file:
        writer = csv.writer(file, delimiter=SEPARATORS[path.suffix.lower()])
        writer.writerows((_inert(value) if isinstance(value, str) else value for value in row) for row in rows)


def _inert(text: str) -> str:
    text = _WITHIN.sub(r"\1'", text)
    return f"'{text}" if _FORMULA.match(text) and not _NUMBER.fullmatch(text) else text
