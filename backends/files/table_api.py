"""`read_table`, `sql` and `read_text`, as programs call them, over the database that `table_database.py` fills.

It is also loaded by path inside sandboxes, where evomagentic may not be importable, so it uses the standard library
only.
"""

import json
import os
import posixpath
import re
import sqlite3
from collections.abc import Sequence
from typing import Any

CATALOG, TEXTS = "_catalog", "_texts"
"""Rows of (path, sheet, name in SQL, guessed dates and hidden rows, problem), and of (path, start, text, problem)."""
_READING = {sqlite3.SQLITE_SELECT, sqlite3.SQLITE_READ, sqlite3.SQLITE_FUNCTION, sqlite3.SQLITE_RECURSIVE}


def sql_name(name: str) -> str:
    return "`" + name.replace("`", "``") + "`"


class TableApi:
    """The functions that programs get. Each raises ValueError with a message for the model.

    `limits` caps a query's result, in cells and in characters.
    """

    FUNCTIONS = ("read_table", "sql", "read_text")

    def __init__(self, connection: sqlite3.Connection, limits: tuple[int, int] | None = None) -> None:
        self._connection = connection
        self._limits = limits
        self._catalog = connection.execute(f"SELECT * FROM {CATALOG}").fetchall()
        connection.set_authorizer(lambda action, *_: sqlite3.SQLITE_OK if action in _READING else sqlite3.SQLITE_DENY)

    def read_table(
        self, path: Any, sheet: str | None = None, day_first: bool | None = None, hidden: bool = True
    ) -> list[dict[str, Any]]:
        """A file's rows, typed and cleaned. `day_first` overrules a guess at the order of day and month."""
        name, about = self._find(os.fspath(path), sheet)
        rows = self.sql(f"SELECT * FROM {sql_name(name)}")
        for column, (guess, fixed) in about["guesses"].items():
            if day_first is not None and day_first != guess:
                kept = set(fixed)
                for number, row in enumerate(rows):
                    if (value := row[column]) and number not in kept:
                        row[column] = f"{value[:5]}{value[8:10]}-{value[5:7]}{value[10:]}"
        left_out = set() if hidden else set(about["hidden"])
        return [row for number, row in enumerate(rows) if number not in left_out]

    def read_text(self, path: Any) -> str:
        """The text of a PDF, of an Office document, or of a text file in any encoding."""
        paths = [known for (known,) in self._connection.execute(f"SELECT path FROM {TEXTS} WHERE start = 0")]
        found = _nearest(os.fspath(path), paths, "file")
        query = f"SELECT text, problem FROM {TEXTS} WHERE path = ? ORDER BY start"
        pieces, problems = zip(*self._connection.execute(query, [found]), strict=True)
        if problems[0]:
            raise ValueError(problems[0])
        return "".join(pieces)

    def _find(self, path: str, sheet: str | None) -> tuple[str, dict[str, Any]]:
        best = _nearest(path, list(dict.fromkeys(entry[0] for entry in self._catalog)), "table")
        entries = {entry[1]: entry for entry in self._catalog if entry[0] == best}
        if sheet is None and len(entries) == 1:
            [sheet] = entries
        if sheet not in entries:
            raise ValueError(f"Name one of the sheets of {path} with sheet=: {', '.join(map(repr, entries))}.")
        _, _, name, about, problem = entries[sheet]
        if problem:
            raise ValueError(problem)
        return name, json.loads(about)

    def sql(self, query: str, parameters: Sequence[Any] = ()) -> list[dict[str, Any]]:
        """The rows that a SELECT gives."""
        # SQLite takes a misspelt "column" for a string, and would give a wrong answer without a word.
        strict = re.sub(r"""'[^']*'|`[^`]*`|"((?:[^"]|"")*)\"""", _backticked, query)
        try:
            return self._rows(self._connection.execute(strict, parameters))
        except (sqlite3.Error, OverflowError) as error:
            problems = (entry[4] for entry in self._catalog if str(error) == f"no such table: {entry[2]}")
            advice = " Only SELECT is allowed." if "authoriz" in str(error) else ""
            raise ValueError(next(problems, f"{error}.{advice}")) from None

    def _rows(self, cursor: sqlite3.Cursor) -> list[dict[str, Any]]:
        columns: list[str] = []
        for number, (name, *_) in enumerate(cursor.description or [], 1):
            columns.append(f"{name}_{number}" if name in columns else name)
        rows, size = [], 0
        for row in cursor:
            rows.append(dict(zip(columns, row, strict=True)))
            if self._limits:
                size += sum(len(value) for value in row if isinstance(value, str | bytes))
                if len(rows) * len(columns) > self._limits[0] or size > self._limits[1]:
                    raise ValueError("The result is too large. Aggregate it with sql(), or add LIMIT.")
        return rows


def _nearest(path: str, known: list[str], kind: str) -> str:
    """Find the known file that a path means. Paths are compared from their ends, since sandboxes differ in the root."""
    wanted = posixpath.normpath(path.replace("\\", "/")).split("/")

    def shared_parts(other: str) -> int:
        return len(os.path.commonprefix([other.split("/")[::-1], wanted[::-1]]))  # noqa: RUF071

    best = max(sorted(known, key=lambda other: other.count("/")), key=shared_parts, default="")
    # 2025/sales.csv is not 2024/sales.csv. A mounted file, whose path is absolute, may be named from any folder.
    needed = 1 if best.startswith("/") else min(len(wanted), best.count("/") + 1)
    if shared_parts(best) < needed:
        listed = ", ".join(known[:30]) or "none"
        raise ValueError(f"{path} was not a {kind} when this program started. The {kind}s are: {listed}.")
    return best


def _backticked(match: re.Match[str]) -> str:
    return match[0] if match[1] is None else sql_name(match[1].replace('""', '"'))
