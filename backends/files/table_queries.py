"""A workspace's tables behind read-only SQL, for a sandbox that has no pandas. The model's SQL can only select."""

import itertools
import re
import sqlite3
import time
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from evomagentic.backends.files.figures import Figure
from evomagentic.backends.files.paths import Place
from evomagentic.backends.files.tables import Table, read_tables, table_files
from evomagentic.core.errors import InputError
from evomagentic.core.workspace import Workspace

MOST_CELLS = 2_000_000
_LONGEST_VALUE, _LARGEST_RESULT = 1_000_000, 100_000_000
_READING = {sqlite3.SQLITE_SELECT, sqlite3.SQLITE_READ, sqlite3.SQLITE_FUNCTION, sqlite3.SQLITE_RECURSIVE}


def _unique(names: Iterable[str]) -> Iterator[str]:
    taken: set[str] = set()
    for name in names:
        candidates = itertools.chain([name], (f"{name}_{number}" for number in itertools.count(2)))
        taken.add((name := next(one for one in candidates if one.casefold() not in taken)).casefold())
        yield name


def _word(text: str) -> str:
    return re.sub(r"\W+", "_", text).strip("_").lower()


def named(places: Iterable[Place]) -> list[tuple[str, Place]]:
    """Each file with a name that SQL takes without quotes."""
    places = list(places)
    stems = (_word(place.path.stem) for place in places)
    return list(zip(_unique(stem if _is_free(stem) else f"t_{stem}" for stem in stems), places, strict=True))


def _is_free(word: str) -> bool:
    connection = sqlite3.connect(":memory:")
    try:
        return bool(connection.execute(f"CREATE TABLE {word} (a)"))
    except sqlite3.Error:
        return False
    finally:
        connection.close()


def typed_columns(name: str, table: Table, several: bool) -> tuple[str, list[tuple[str, str]]]:
    """The table's name, and its columns with their types."""
    names = _unique(" ".join(column.split()) or f"column_{n}" for n, column in enumerate(table.columns, 1))
    kinds = (_kind(table.figures(number)) for number in range(len(table.columns)))
    return f"{name}_{_word(table.sheet)}" if several else name, list(zip(names, kinds, strict=True))


def _kind(figures: list[Figure | None] | None) -> str:
    if figures is None:
        return "TEXT"
    return "REAL" if any(one and isinstance(one.value, float) for one in figures) else "INTEGER"


def _quoted(name: str) -> str:
    return '"' + name.replace('"', '""') + '"'


class Queries:
    """Serves one program. A file is loaded when a query first names it."""

    def __init__(self, workspace: Workspace, seconds: float, memory_mb: int) -> None:
        self._waiting = dict(named(table_files(workspace)))
        self._deadline = time.monotonic() + seconds
        # On disk, in a file that SQLite deletes, and no larger than the program's memory may be.
        self._connection = sqlite3.connect("", check_same_thread=False)
        self._connection.execute(f"PRAGMA max_page_count={memory_mb * 256}")
        self._connection.setlimit(sqlite3.SQLITE_LIMIT_LENGTH, _LONGEST_VALUE)
        self._connection.set_progress_handler(lambda: time.monotonic() > self._deadline, 1000)

    def close(self) -> None:
        self._connection.close()

    def sql(self, query: str, parameters: Sequence[Any] = ()) -> list[dict[str, Any]]:
        """Raises InputError."""
        try:
            for name in [name for name in self._waiting if name in query.lower()]:
                self._load(name, self._waiting.pop(name))
            # Refusing double quotes round unknown names needs Python 3.12, so they are turned into backticks.
            strict = re.sub(r"""'[^']*'|"((?:[^"]|"")*)\"""", _backticked, query)
            self._connection.set_authorizer(
                lambda action, *_: sqlite3.SQLITE_OK if action in _READING else sqlite3.SQLITE_DENY
            )
            cursor = self._connection.execute(strict, parameters)
            columns, rows, size = list(_unique(column[0] for column in cursor.description or [])), [], 0
            for row in cursor:
                rows.append(dict(zip(columns, row, strict=True)))
                size += sum(len(value) for value in row if isinstance(value, str | bytes))
                if len(rows) * len(columns) > MOST_CELLS or size > _LARGEST_RESULT:
                    raise InputError("The result is too large. Aggregate it in the query, or add LIMIT.")
            return rows
        except (sqlite3.Error, OSError, OverflowError) as error:
            advice = " Only SELECT is allowed." if "authoriz" in str(error) else ""
            raise InputError(f"{getattr(error, 'strerror', None) or error}.{advice}") from error
        finally:
            self._connection.set_authorizer(None)

    def _load(self, stem: str, place: Place) -> None:
        for table in (tables := read_tables(place)):
            table = table.without_total()
            name, columns = typed_columns(stem, table, len(tables) > 1)
            declared = ", ".join(f"{_quoted(column)} {kind}" for column, kind in columns)
            self._connection.execute(f"CREATE TABLE {_quoted(name)} ({declared})")
            values = zip(*(_values(table, number) for number in range(len(columns))), strict=True)
            self._connection.executemany(f"INSERT INTO {_quoted(name)} VALUES ({','.join('?' * len(columns))})", values)


def _backticked(match: re.Match[str]) -> str:
    """SQLite takes a misspelt "column" for a string, and would give a wrong answer without a word."""
    return match[0] if match[1] is None else "`" + match[1].replace('""', '"').replace("`", "``") + "`"


def _values(table: Table, column: int) -> list[Any]:
    if (figures := table.figures(column)) is None:
        return [row[column] or None for row in table.rows]
    return [one and (one.value if abs(one.value) < 2**63 else float(one.value)) for one in figures]
