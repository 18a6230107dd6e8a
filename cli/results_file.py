"""A batch's results: JSON Lines with one line for each task, and optionally a CSV or TSV table of them."""

import json
import os
import threading
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from evomagentic.backends.files.cells import SEPARATORS, write_rows
from evomagentic.backends.files.text import decode
from evomagentic.core.errors import InputError

Line = dict[str, Any]

_USAGE = ("calls", "input_tokens", "output_tokens", "cost_usd")
_COLUMNS = ("id", "status", "answer", "expected", "correct", "reason", "rounds", *_USAGE, "run_id", "verified_by")


class ResultsFile:
    """Lines are appended as they come, so a crash loses none. `tidy` then drops those that later ones replaced."""

    def __init__(self, path: Path) -> None:
        if path.suffix.lower() == ".xlsx" or (path.exists() and not path.is_file()):
            raise InputError(f"Results are written as JSON Lines, CSV or TSV. Name a file such as {path.stem}.jsonl.")
        self.table = path if path.suffix.lower() in SEPARATORS else None
        """The CSV or TSV file, if one was asked for. It is made from the JSON Lines file beside it."""
        self.path = path = path.with_name(f"{path.name}.jsonl") if self.table else path
        if self.table and self.table.exists() and not path.exists():
            raise InputError(f"{self.table} is not a batch's results, and would be lost. Name another --out.")
        self._lock = threading.Lock()
        self.lines: dict[str, Line] = {}
        texts = decode(path.read_bytes()).split("\n") if path.exists() else []
        for number, text in enumerate(texts, 1):
            if line := _parsed(text):
                self.lines[line["id"]] = line
            elif text.strip() and not (number == len(texts) and text.startswith('{"id"') and not text.endswith("}")):
                raise InputError(f"Line {number} of {path} is not a result, and would be lost. Name another --out.")
        try:
            path.parent.mkdir(parents=True, exist_ok=True)
            self.tidy(())
        except OSError as error:
            raise InputError(f"Cannot write {path}: {error.strerror}. Name another --out.") from error

    def add(self, line: Line) -> None:
        with self._lock:
            if self.lines.get(line["id"]) != line:
                self.lines[line["id"]] = line
                size = self.path.stat().st_size
                try:
                    _write(self.path, "a", [line])
                except OSError:
                    os.truncate(self.path, size)  # Half a line would spoil the next.
                    raise

    def tidy(self, order: Iterable[str]) -> None:
        """Rewrite the files with one line for each id, in this order. Ids that are not in it are kept, at the end."""
        with self._lock:
            ids = dict.fromkeys([*(name for name in order if name in self.lines), *self.lines])
            lines, partial = [self.lines[name] for name in ids], self.path.with_name(f"{self.path.name}.part")
            _write(partial, "w", lines)
            partial.replace(self.path)
            if self.table:
                flat = (line | line.get("usage", {}) for line in lines)
                write_rows(self.table, [_COLUMNS, *(map(row.get, _COLUMNS) for row in flat)])


def _parsed(text: str) -> Line | None:
    try:
        line = json.loads(text)
    except ValueError:
        return None
    return line if isinstance(line, dict) and isinstance(line.get("id"), str) and "status" in line else None


def _write(path: Path, mode: str, lines: Iterable[Line]) -> None:
    with path.open(mode, encoding="utf-8") as file:
        file.writelines(json.dumps(line) + "\n" for line in lines)
        file.flush()
        os.fsync(file.fileno())
