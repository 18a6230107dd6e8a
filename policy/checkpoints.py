"""The policy's weights, optimizer and baselines, on a fixed thread of a LangGraph checkpointer.

They are put there directly. A graph cannot be invoked once Python is exiting, which is when a script's last run learns.
"""

import logging
import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager
from typing import Any

from filelock import FileLock
from langchain_core.runnables import RunnableConfig
from langgraph.checkpoint.base import empty_checkpoint
from langgraph.checkpoint.serde.jsonplus import JsonPlusSerializer
from langgraph.checkpoint.sqlite import SqliteSaver

from evomagentic.backends.index.passages import shelf_of
from evomagentic.backends.storage.home import Home

_log = logging.getLogger("evomagentic")


class Checkpoints:
    """One file a namespace, with a thread for each way of training. Use it only while it is `held`."""

    def __init__(self, home: Home, namespace: str, thread: str) -> None:
        self._path = home.path / "policy" / f"{shelf_of('policy', namespace)}.db"
        self._thread = thread
        self._config = RunnableConfig(configurable={"thread_id": thread, "checkpoint_ns": ""})

    @contextmanager
    def held(self, seconds: float = -1) -> Iterator[None]:
        """A checkpointer does not keep two writers from losing each other's updates."""
        with FileLock(self._path.with_suffix(".lock"), timeout=seconds):
            yield

    def load(self) -> dict[str, Any] | None:
        """None if there is none. A damaged file is removed, since the rewards in SQL make it again."""
        if not self._path.exists():
            return None
        try:
            with self._saver() as saver:
                checkpoint = saver.get(self._config)
        except (sqlite3.DatabaseError, ValueError) as error:
            if isinstance(error, sqlite3.OperationalError):
                raise
            _log.warning("Training the policy again, since %s is damaged: %s", self._path, error)
            self.remove()
            return None
        return checkpoint["channel_values"] if checkpoint else None

    def save(self, state: dict[str, Any]) -> None:
        """Only the latest checkpoint is kept."""
        checkpoint = empty_checkpoint()
        checkpoint["channel_values"] = state
        with self._saver() as saver:
            saver.put(self._config, checkpoint, {"source": "update", "step": state["updates"]}, {})
            with saver.cursor() as cursor:
                older = "DELETE FROM checkpoints WHERE thread_id = ? AND checkpoint_id != ?"
                cursor.execute(older, (self._thread, checkpoint["id"]))

    def remove(self) -> None:
        for suffix in (".db", ".db-wal", ".db-shm"):
            self._path.with_suffix(suffix).unlink(missing_ok=True)

    @contextmanager
    def _saver(self) -> Iterator[SqliteSaver]:
        with closing(sqlite3.connect(self._path, timeout=60, check_same_thread=False)) as connection:
            connection.execute("PRAGMA synchronous=NORMAL")
            yield SqliteSaver(connection, serde=JsonPlusSerializer(allowed_msgpack_modules=()))
