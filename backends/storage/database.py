"""Open a home's database, and bring it to the current format."""

import json
import threading
from functools import partial
from pathlib import Path
from typing import Any

from filelock import FileLock
from sqlalchemy import URL, Connection, Engine, create_engine, event, inspect, text
from sqlalchemy.exc import DatabaseError

from evomagentic.backends.storage.tables import FORMAT
from evomagentic.core.errors import InputError

# Alembic keeps its context in module globals.
_migrating = threading.Lock()


def open_database(path: Path) -> Engine:
    engine = create_engine(
        URL.create("sqlite", database=str(path)),
        # A learner's hook holds a connection while it searches with another, so with a limit many runs would deadlock.
        max_overflow=-1,
        connect_args={"timeout": 60},
        json_serializer=partial(json.dumps, default=str),
    )
    event.listen(engine, "connect", _configure)
    try:
        with FileLock(path.with_suffix(".lock")), engine.connect() as connection:
            found = _format(connection)
            if found is not None and (not found.isdigit() or int(found) > int(FORMAT)):
                raise InputError(
                    f"{path} has format {found}, from a newer evomagentic. Upgrade, or use another --home."
                )
            if found != FORMAT:
                _migrate(connection)
    except DatabaseError as error:
        raise InputError(f"Cannot open {path}: {error.orig}. Restore it, or use another --home.") from error
    return engine


def _configure(connection: Any, _: Any) -> None:
    # A side effect is journalled before it starts, and that has to survive a power cut.
    connection.execute("PRAGMA synchronous=FULL")


def _format(connection: Connection) -> str | None:
    if not inspect(connection).has_table("alembic_version"):
        return None
    return connection.scalar(text("SELECT version_num FROM alembic_version"))  # type: ignore[no-any-return]


def _migrate(connection: Connection) -> None:
    from alembic import command
    from alembic.config import Config

    connection.exec_driver_sql("PRAGMA journal_mode=WAL")
    # Python's SQLite driver would otherwise commit each table by itself, and a crash could leave half a format.
    connection.exec_driver_sql("BEGIN IMMEDIATE")
    config = Config(attributes={"connection": connection})
    config.set_main_option("script_location", str(Path(__file__).with_name("migrations")).replace("%", "%%"))
    with _migrating:
        command.upgrade(config, "head")
    connection.commit()
