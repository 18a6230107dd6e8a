"""The tables, checkpoints and locks of a home, in a schema of their own."""

import re
import weakref
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any

from psycopg.types.json import set_json_dumps
from sqlalchemy import Connection, Engine, create_engine, event, inspect
from sqlalchemy.engine import ExceptionContext
from sqlalchemy.schema import CreateSchema

from evomagentic.backends.storage import formats, tables
from evomagentic.backends.storage.database import Patience, State, as_json
from evomagentic.backends.storage.postgresql.locks import Locks, key_of
from evomagentic.backends.storage.postgresql.server import Server, Session
from evomagentic.core.concurrency import survive_forks
from evomagentic.core.errors import EvomagenticError, InputError, StorageError

if TYPE_CHECKING:
    from evomagentic.backends.storage.postgresql.checkpointer import Checkpointer

_LONGEST_MIGRATION = 3600
_SPELT = {"NaN": "null", "Infinity": "1e999"}
_OF_ONE_RUN = {tables.runs, tables.journal, tables.run_files}
"""Only a run's own worker writes its rows in these tables, so they need no write lock."""


class Postgres:
    def __init__(self, url: str, schema: str) -> None:
        self._server = Server(url, schema)
        self.name = self._server.name
        self._is_open = False
        self._locks = Locks(self._server)
        self._sessions = Session(self._server), Session(self._server)
        self._write_lock = f"SELECT pg_advisory_xact_lock({key_of(schema, 'writing')})"
        # A learner's hook holds a connection while it searches with another, so with a limit many runs would deadlock.
        self._engine = create_engine(
            "postgresql+psycopg://",
            creator=self._server.connect,
            pool_size=8,
            max_overflow=-1,
            pool_pre_ping=True,
        )
        event.listen(self._engine, "connect", lambda connection, _: set_json_dumps(_strict_json, connection))
        event.listen(self._engine, "before_execute", partial(_lock_before_writing, self._write_lock))
        event.listen(self._engine, "handle_error", partial(_explain, self._server))
        self._close = weakref.finalize(self, _close, self._engine, self._locks.session, *self._sessions)
        survive_forks(self)

    @property
    def exists(self) -> bool:
        with self._engine.connect() as connection:
            return inspect(connection).has_table("alembic_version")

    @property
    def engine(self) -> Engine:
        """Not a `cached_property`: in Python 3.11 its lock would queue threads behind each other's timeouts."""
        if not self._is_open:
            self._open()
            self._is_open = True
        return self._engine

    def _open(self) -> None:
        with self._engine.connect() as connection:
            if (encoding := connection.exec_driver_sql("SHOW server_encoding").scalar()) != "UTF8":
                raise InputError(f"The database of {self.name} has the encoding {encoding}. Name one with UTF8.")
            if formats.is_current(connection, self.name):
                return
        # This ignores a request's short timeout, since the request needs its rules.
        with Patience(_LONGEST_MIGRATION, each=True), self.lock("migrating", -1), self._engine.begin() as connection:
            # CREATE SCHEMA IF NOT EXISTS would need the CREATE privilege even if the operator has made the schema.
            if not inspect(connection).has_schema(self._server.schema):
                connection.execute(CreateSchema(self._server.schema))
            if not formats.is_current(connection, self.name):
                formats.migrate(connection)

    @cached_property
    def checkpointer(self) -> "Checkpointer":
        from evomagentic.backends.storage.checkpoint_serializers import for_runs
        from evomagentic.backends.storage.postgresql.checkpointer import Checkpointer

        self.engine  # noqa: B018 - makes the schema, and refuses a home of a newer format
        saver = Checkpointer(self._sessions[0], for_runs())
        with self.lock("migrating", -1):
            saver.setup()
        return saver

    @cached_property
    def _states(self) -> "Checkpointer":
        """The checkpointer for states. It has its own connection, since a state takes a while to send."""
        from evomagentic.backends.storage.checkpoint_serializers import for_states

        return type(self.checkpointer)(self._sessions[1], for_states())

    def lock(self, name: str, seconds: float) -> AbstractContextManager[bool]:
        return self._locks.lock(name, seconds)

    def drop_lock(self, name: str) -> None:
        """Do nothing, since an advisory lock leaves nothing behind."""

    @contextmanager
    def snapshot(self) -> Iterator[Connection]:
        with self.engine.connect().execution_options(isolation_level="REPEATABLE READ") as connection:
            yield connection

    @contextmanager
    def exclusive(self) -> Iterator[Connection]:
        with self.engine.begin() as connection:
            connection.exec_driver_sql(self._write_lock)
            yield connection

    def load_state(self, group: str, thread: str) -> State | None:
        checkpoint = self._states.get({"configurable": {"thread_id": group, "checkpoint_ns": thread}})
        return checkpoint["channel_values"] if checkpoint else None

    def save_state(self, group: str, thread: str, state: State) -> None:
        from evomagentic.backends.storage.checkpoint_serializers import checkpoint_of

        checkpoint = checkpoint_of(state)
        config = {"configurable": {"thread_id": group, "checkpoint_ns": thread}}
        self._states.put(config, checkpoint, {"source": "update"}, checkpoint["channel_versions"])
        with self._states.session.used() as connection, connection.transaction():
            for table, version in (("checkpoints", "checkpoint_id"), ("checkpoint_blobs", "version")):
                older = f"DELETE FROM {table} WHERE thread_id = %s AND checkpoint_ns = %s AND {version} < %s"
                connection.execute(older, [group, thread, checkpoint["id"]])

    def remove_states(self, group: str) -> None:
        self.erase_thread(group)

    def erase_thread(self, thread_id: str) -> None:
        self.checkpointer.delete_thread(thread_id)

    def scrub(self) -> None:
        """Do nothing, since the server's vacuum, write-ahead log and backups are up to the operator."""

    def damage(self) -> str | None:
        self.checkpointer  # noqa: B018
        missing = tables.metadata.tables.keys() - set(inspect(self.engine).get_table_names())
        return f"the table {min(missing)} is missing" if missing else None

    def before_fork(self) -> None:
        """Do nothing, since the parent keeps its connections."""

    def after_fork(self) -> None:
        self._engine.dispose(close=False)
        for part in (self._server, self._locks, *self._sessions):
            part.after_fork()

    def close(self) -> None:
        self._close()


def _lock_before_writing(lock: str, connection: Connection, statement: Any, *_: Any) -> None:
    """Take the schema's write lock before a transaction's first write, so that writers take turns as in SQLite.

    Otherwise an event could become visible after a later one, and a learner's cursor would have passed it.
    """
    writes = getattr(statement, "is_dml", False) and statement.table not in _OF_ONE_RUN
    if writes and connection.info.get("turn", False) is not connection.get_transaction():
        connection.exec_driver_sql(lock)
        connection.info["turn"] = connection.get_transaction()


def _explain(server: Server, context: ExceptionContext) -> StorageError | None:
    error = context.original_exception
    context.invalidate_pool_on_disconnect = False  # Each connection is pinged before use, and the others may be sound.
    if context.is_pre_ping or not isinstance(error, Exception) or isinstance(error, EvomagenticError):
        return None
    return server.fault(error, context.is_disconnect)


def _strict_json(value: Any) -> str:
    """Serialise for a server that refuses NaN and Infinity. They become null and 1e999, which loads as infinity."""
    text = as_json(value)
    if "NaN" not in text and "Infinity" not in text:
        return text
    return re.sub(r'"(?:[^"\\]++|\\.)*+"|NaN|Infinity', lambda found: _SPELT.get(found[0], found[0]), text)


def _close(engine: Engine, *sessions: Session) -> None:
    engine.dispose()
    for session in sessions:
        session.close()
