"""The policy's weights, optimizer and baselines, as the state of a one-node graph on a LangGraph checkpointer."""

import contextvars
import logging
import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager
from typing import Any, TypedDict

from filelock import FileLock
from langchain_core.runnables import RunnableConfig
from langgraph.checkpoint.serde.jsonplus import JsonPlusSerializer
from langgraph.checkpoint.sqlite import SqliteSaver
from langgraph.graph import START, StateGraph
from langsmith import tracing_context

from evomagentic.backends.index.passages import shelf_of
from evomagentic.backends.storage.home import Home

_log = logging.getLogger("evomagentic")


class _State(TypedDict, total=False):
    generation: str
    weights: bytes
    optimizer: bytes
    actions: list[str]
    inputs: int
    updates: int
    baseline: float
    baselines: dict[str, float]
    cost_weight: float


class Checkpoints:
    """One file a namespace, with a thread for each way of training. Use it only while it is `held`."""

    def __init__(self, home: Home, namespace: str, thread: str) -> None:
        self._path = home.path / "policy" / f"{shelf_of('policy', namespace)}.db"
        self._thread = thread
        self._config = RunnableConfig(configurable={"thread_id": thread})

    @contextmanager
    def held(self) -> Iterator[None]:
        """A checkpointer does not keep two writers from losing each other's updates."""
        with FileLock(self._path.with_suffix(".lock")):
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
        graph = StateGraph(_State).add_node("update", lambda _: state).add_edge(START, "update")
        with self._saver() as saver:

            def invoke() -> None:
                with tracing_context(enabled=False):
                    graph.compile(saver).invoke(_State(), self._config, durability="exit")

            # A context of its own keeps it out of the checkpoints and streams of the run that it is called from.
            contextvars.Context().run(invoke)
            with saver.cursor() as cursor:
                older = "checkpoint_id < (SELECT max(checkpoint_id) FROM checkpoints WHERE thread_id = :id)"
                for table in ("writes", "checkpoints"):
                    cursor.execute(f"DELETE FROM {table} WHERE thread_id = :id AND {older}", {"id": self._thread})

    def remove(self) -> None:
        for suffix in (".db", ".db-wal", ".db-shm"):
            self._path.with_suffix(suffix).unlink(missing_ok=True)

    @contextmanager
    def _saver(self) -> Iterator[SqliteSaver]:
        with closing(sqlite3.connect(self._path, timeout=60, check_same_thread=False)) as connection:
            connection.execute("PRAGMA synchronous=NORMAL")
            yield SqliteSaver(connection, serde=JsonPlusSerializer(allowed_msgpack_modules=()))
