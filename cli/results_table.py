"""A batch's results as CSV or TSV, for a spreadsheet."""

import csv
import re
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from evomagentic.backends.files.writing import replacing

SEPARATORS = {".csv": ",", ".tsv": "\t"}

_OWN = ("id", "status", "answer", "expected", "correct", "reason", "rounds")
_USAGE = ("calls", "input_tokens", "output_tokens", "cost_usd")
_FORMULA = re.compile(r"\s*[=+\-@\uff1d\uff0b\uff0d\uff20]|[\t\r]")
_NUMBER = re.compile(r"-\d+(\.\d+)?", re.ASCII)
# A spreadsheet that splits at another separator than the file's starts a cell there, quotes or not.
_WITHIN = re.compile(r"([;,\t\r\n]\"*)(?==|[+\-@][^\s(|]*[(|])")


def write_table(path: Path, lines: Iterable[Mapping[str, Any]]) -> None:
    """With a byte order mark, without which Excel does not read UTF-8."""
    with replacing(path) as partial, partial.open("w", encoding="utf-8-sig", errors="replace", newline="") as file:
        writer = csv.writer(file, delimiter=SEPARATORS[path.suffix.lower()])
        writer.writerow([*_OWN, *_USAGE, "run_id"])
        for line in lines:
            values = [*map(line.get, _OWN), *map(line.get("usage", {}).get, _USAGE), line.get("run_id")]
            writer.writerow(_inert(value) if isinstance(value, str) else value for value in values)


def _inert(text: str) -> str:
    text = _WITHIN.sub(r"\1'", text)
    return f"'{text}" if _FORMULA.match(text) and not _NUMBER.fullmatch(text) else text
