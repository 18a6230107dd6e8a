"""A batch's results as CSV or TSV, for a spreadsheet."""

from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from evomagentic.backends.files.cells import write_rows

_OWN = ("id", "status", "answer", "expected", "correct", "reason", "rounds")
_USAGE = ("calls", "input_tokens", "output_tokens", "cost_usd")
_LAST = ("run_id", "verified_by")


def write_table(path: Path, lines: Iterable[Mapping[str, Any]]) -> None:
    rows = ([*map(line.get, _OWN), *map(line.get("usage", {}).get, _USAGE), *map(line.get, _LAST)] for line in lines)
    write_rows(path, [[*_OWN, *_USAGE, *_LAST], *rows])
