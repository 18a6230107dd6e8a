"""Copy a SQLite home into PostgreSQL. The source is only read."""

import shutil
import sqlite3
from collections import defaultdict
from contextlib import closing
from pathlib import Path
from typing import Any

from sqlalchemy import Connection, delete, func, insert, select, text

from evomagentic.backends.storage import tables
from evomagentic.backends.storage.home import Home
from evomagentic.backends.storage.run_folders import STAY, store_whole
from evomagentic.backends.storage.runs import RUNNING
from evomagentic.core.errors import InputError

_ROWS_AT_A_TIME = 500
_COPIED = [table for table in tables.metadata.sorted_tables if table not in (tables.identity, tables.run_files)]


def move(source: Home, target: Home) -> dict[str, int]:
    """Copy a home, and return each table's row count. Rows go last, in one transaction, so a move can be retried."""
    if not source.database.exists:
        raise InputError(f"There is no SQLite home in {source.path}. Name it with --home.")
    with target.engine.connect() as connection:
        _require_empty(connection, target)
    with source.database.exclusive() as old:  # So that nothing is written there that the copy lacks.
        running = old.scalars(select(tables.runs.c.thread_id).filter_by(status=RUNNING)).all()
        if any(thread and source.is_held(thread) for thread in running):
            raise InputError(f"Another process is working in {source.path}. Stop it first, or let it finish.")
        _copy_checkpoints(source, target)
        _copy_states(source, target)
        for name in source.folders.names():
            with target.engine.begin() as connection:
                connection.execute(delete(tables.run_files).filter_by(folder=name))
                store_whole(connection, source.folder(name))
            for kept in filter(Path.is_dir, (source.folder(name) / place for place in STAY)):
                copy = target.folder(name) / kept.relative_to(source.folder(name))
                shutil.rmtree(copy, ignore_errors=True)
                shutil.copytree(kept, copy, symlinks=True)
        with target.database.exclusive() as new:
            _require_empty(new, target)
            return _copy_tables(old, new)


def _require_empty(connection: Connection, target: Home) -> None:
    if any(connection.execute(select(table).limit(1)).first() for table in _COPIED):
        raise InputError(
            f"There is a home in {target.database.name} already. Name another EVOMAGENTIC_DATABASE_SCHEMA."
        )


def _copy_tables(old: Connection, new: Connection) -> dict[str, int]:
    for table in _COPIED:
        for rows in old.execute(select(table)).mappings().partitions(_ROWS_AT_A_TIME):
            new.execute(insert(table), [dict(row) for row in rows])
    # The numbers of deleted rows stay used, since cursors may point at them.
    for name, last in old.execute(text("SELECT name, seq FROM sqlite_sequence WHERE seq > 0")):
        new.execute(select(func.setval(func.pg_get_serial_sequence(name, "number"), last)))
    return {table.name: new.scalar(select(func.count()).select_from(table)) or 0 for table in _COPIED}


def _copy_checkpoints(source: Home, target: Home) -> None:
    old, new = source.database.checkpointer, target.database.checkpointer
    for (thread,) in _query(source.path / "checkpoints.db", "SELECT DISTINCT thread_id FROM checkpoints"):
        for saved in reversed(list(old.list({"configurable": {"thread_id": thread}}))):
            place = {"thread_id": thread, "checkpoint_ns": saved.config["configurable"]["checkpoint_ns"]}
            parent: Any = saved.parent_config or {"configurable": place}
            new.put(parent, saved.checkpoint, saved.metadata, saved.checkpoint["channel_versions"])
            writes = defaultdict(list)
            for task, channel, value in saved.pending_writes or ():
                writes[task].append((channel, value))
            for task, written in writes.items():
                new.put_writes(saved.config, written, task)


def _copy_states(source: Home, target: Home) -> None:
    for path in source.path.glob("policy/*.db"):
        group = f"policy/{path.stem}"
        for (thread,) in _query(path, "SELECT DISTINCT thread_id FROM checkpoints"):
            if state := source.database.load_state(group, thread):
                target.database.save_state(group, thread, state)


def _query(path: Path, statement: str) -> list[Any]:
    try:
        with closing(sqlite3.connect(path, timeout=60)) as connection:
            return connection.execute(statement).fetchall()
    except sqlite3.DatabaseError as error:
        raise InputError(f"Cannot read {path}: {error}. Delete it, which loses no result and no learning.") from error
