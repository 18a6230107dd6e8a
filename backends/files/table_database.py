"""Puts a workspace's tables and texts in a SQLite database, for a program's `read_table`, `sql` and `read_text`.

The files are read on the host before the program starts, so every sandbox gets the same values, whatever libraries it
has, and no running program can swap a file for a link while it is being read.
"""

import ast
import json
import os
import re
import sqlite3
from collections.abc import Iterable, Iterator, Mapping
from contextlib import closing
from contextvars import ContextVar

from evomagentic.backends.files import contents, documents, tree
from evomagentic.backends.files.paths import PathResolver, Place
from evomagentic.backends.files.stopping import interruptible
from evomagentic.backends.files.table_api import CATALOG, TEXTS, TableApi, sql_name
from evomagentic.backends.files.tables import LARGEST, SUFFIXES, Table, read_tables, unique_names
from evomagentic.core.errors import InputError
from evomagentic.core.workspace import Workspace

FUNCTIONS = TableApi.FUNCTIONS
presented: ContextVar[Mapping[str, tuple[Table, ...]] | None] = ContextVar("presented", default=None)
"""Tables that replace files' contents, by path. A skill uses this to get the columns that it was tested on."""

_MOST_UNNAMED = 2000
_PIECE = 200_000
"""The characters of a text in one row, since Monty's database limits a row to a megabyte."""
_SQL_TYPES = {"integer": "INTEGER", "number": "REAL"}


def files_in(workspace: Workspace) -> list[Place]:
    """The files that a program may read. Attachments come first."""
    tops = sorted(PathResolver(workspace).tops, key=lambda top: top.path.name != "attachments")
    folders = (top for top in tops if top.host.is_dir() and top.path.name != "outputs")
    entries = (entry for top in folders for entry in tree.survey(top)[0])
    return [entry.place for entry in entries if entry.is_file]


def table_files(workspace: Workspace) -> dict[str, Place]:
    """The files that may hold tables, each under a name that SQL takes without quotes."""
    places = [place for place in files_in(workspace) if place.path.suffix.lower() in SUFFIXES]
    stems = (_word(place.path.stem) for place in places)
    return dict(zip(unique_names(stem if _is_free(stem) else f"t_{stem}" for stem in stems), places, strict=True))


def tables_at(place: Place, name: str, max_rows: int | None = None) -> dict[str, Table]:
    """Read a file's tables, keyed by their SQL names, which start with `name`. Raises InputError."""
    try:
        if place.host.lstat().st_size > LARGEST:
            raise InputError(f"{place} is over the limit of {LARGEST // 10**6} MB for a table. Read it in parts.")
        tables = (presented.get() or {}).get(str(place))
        tables = tables or read_tables(contents.read_bytes(place, LARGEST + 1), str(place), max_rows)
    except OSError as error:
        raise InputError(f"Cannot read {place}: {error.strerror}.") from error
    names = (f"{name}_{_word(table.sheet)}" if len(tables) > 1 else name for table in tables)
    return dict(zip(unique_names(names), tables, strict=True))


def uses_tables(code: str) -> bool:
    """Whether a program refers to one of `FUNCTIONS`."""
    return any(isinstance(node, ast.Name) and node.id in FUNCTIONS for node in _nodes(code))


def load_tables(connection: sqlite3.Connection, workspace: Workspace, code: str) -> None:
    """Fill an empty database with the tables and texts that a program may ask for."""
    connection.execute(f"CREATE TABLE {CATALOG} (path, sheet, name, about, problem)")
    connection.execute(f"CREATE TABLE {TEXTS} (path, start, text, problem, PRIMARY KEY (path, start))")
    for name, place in _wanted(table_files(workspace), code, ("read_table", "sql")):
        try:
            entries = [_store(connection, *named) for named in tables_at(place, name).items()]
        except InputError as error:
            entries = [("", name, "{}", str(error))]
        except sqlite3.Error as error:
            entries = [("", name, "{}", f"{place} cannot be loaded: {error}.")]
        connection.executemany(f"INSERT INTO {CATALOG} VALUES (?, ?, ?, ?, ?)", [(str(place), *e) for e in entries])
    for path, text in _texts(_wanted({str(place): place for place in files_in(workspace)}, code, ("read_text",))):
        whole, problem = (text, "") if isinstance(text, str) else ("", str(text))
        pieces = ((path, start, whole[start : start + _PIECE], problem) for start in range(0, len(whole) + 1, _PIECE))
        connection.executemany(f"INSERT INTO {TEXTS} VALUES (?, ?, ?, ?)", pieces)
    connection.commit()


def _texts(places: Iterable[tuple[str, Place]]) -> Iterator[tuple[str, str | InputError]]:
    files = {}
    for path, place in places:
        if place.host.lstat().st_size > LARGEST:
            yield path, InputError(f"{place} is over the limit of {LARGEST // 10**6} MB for a text. Read it in parts.")
        elif os.access(place.host, os.R_OK):
            files[path] = contents.read_bytes(place, LARGEST)
    yield from documents.texts_of(files).items()


def _wanted(files: dict[str, Place], code: str, functions: tuple[str, ...]) -> Iterator[tuple[str, Place]]:
    """Yield the files that a program names. If it computes a name at run time, yield the others too, up to a limit."""
    nodes = _nodes(code)
    uses = sum(isinstance(node, ast.Name) and node.id in functions for node in nodes)
    calls = [node for node in nodes if isinstance(node, ast.Call) and getattr(node.func, "id", "") in functions]
    computed = uses > sum(bool(call.args) and isinstance(call.args[0], ast.Constant) for call in calls)
    texts = "\n".join(str(node.value) for node in nodes if isinstance(node, ast.Constant)).lower()
    room, unnamed = LARGEST, 0
    for name, place in files.items() if uses else ():
        if name in texts or place.path.name.lower() in texts:
            yield name, place
        elif computed and unnamed < _MOST_UNNAMED and (size := place.host.lstat().st_size) <= room:
            room, unnamed = room - size, unnamed + 1
            yield name, place


def _store(connection: sqlite3.Connection, name: str, table: Table) -> tuple[str, str, str, str]:
    declared = ", ".join(f"{sql_name(one.name)} {_SQL_TYPES.get(one.kind, 'TEXT')}" for one in table.columns)
    connection.execute(f"CREATE TABLE {sql_name(name)} ({declared})")
    rows = interruptible(zip(*(column.values for column in table.columns), strict=True))
    connection.executemany(f"INSERT INTO {sql_name(name)} VALUES ({', '.join('?' * len(table.columns))})", rows)
    guesses = {column.name: column.guess for column in table.columns if column.guess}
    return table.sheet, name, json.dumps({"guesses": guesses, "hidden": table.hidden}), ""


def _nodes(code: str) -> list[ast.AST]:
    try:
        return list(ast.walk(ast.parse(code)))
    except (SyntaxError, ValueError, RecursionError, MemoryError):  # Running it says what is wrong with it.
        return []


def _word(text: str) -> str:
    return re.sub(r"\W+", "_", text).strip("_").lower()


def _is_free(word: str) -> bool:
    with closing(sqlite3.connect(":memory:")) as connection:
        try:
            return bool(connection.execute(f"CREATE TABLE {word} (a)"))
        except sqlite3.Error:
            return False
