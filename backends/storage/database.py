"""What a home needs of its database, which is SQLite or PostgreSQL."""

import functools
import json
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from contextvars import ContextVar
from typing import TYPE_CHECKING, Any, ParamSpec, Protocol, TypeVar

from sqlalchemy import Connection, Engine

from evomagentic.core.errors import StorageError

if TYPE_CHECKING:
    from langgraph.checkpoint.base import BaseCheckpointSaver

P = ParamSpec("P")
T = TypeVar("T")

State = dict[str, Any]

as_json = functools.partial(json.dumps, default=str)


class Database(Protocol):
    """Write transactions are serialised, so numbered rows become visible in order."""

    @property
    def name(self) -> str:
        """The database's name for messages, without any password."""

    @property
    def exists(self) -> bool: ...

    @property
    def engine(self) -> Engine:
        """Open the database on first use, and migrate it to the current format."""

    @property
    def checkpointer(self) -> "BaseCheckpointSaver[str]": ...

    def lock(self, name: str, seconds: float) -> AbstractContextManager[bool]:
        """Hold a lock between processes, and yield whether it was acquired in time. Pass -1 to wait for ever."""

    def drop_lock(self, name: str) -> None:
        """Clean up after a lock that will not be used again."""

    def snapshot(self) -> AbstractContextManager[Connection]:
        """Open a transaction that sees one consistent state while others go on writing."""

    def exclusive(self) -> AbstractContextManager[Connection]:
        """Open a transaction that holds the write lock from its start."""

    def load_state(self, group: str, thread: str) -> State | None:
        """Read a state, such as the policy's weights: one checkpoint that could be rebuilt. Hold a lock to use it."""

    def save_state(self, group: str, thread: str, state: State) -> None: ...

    def remove_states(self, group: str) -> None: ...

    def erase_thread(self, thread_id: str) -> None: ...

    def scrub(self) -> None:
        """Clear deleted text out of free space."""

    def damage(self) -> str | None: ...

    def close(self) -> None: ...


@contextmanager
def durably(engine: Engine) -> Iterator[Connection]:
    """Open a transaction that survives a power cut, as do all before it. Others survive only a crash of the process."""
    with engine.connect().execution_options(durable=True) as connection, connection.begin():
        yield connection


class Patience:
    """A timeout for a locked or silent database. Inside `with`, a thread that waits longer gets a `StorageError`.

    Args:
        seconds: The total for all waits, across all the blocks that use this object.
        each: Apply `seconds` to each wait, instead of to their total.
    """

    _entered: ContextVar[tuple["Patience", ...]] = ContextVar("patience", default=())

    def __init__(self, seconds: float, each: bool = False) -> None:
        self.most = self.left = seconds
        self._each = each

    @classmethod
    def current(cls) -> "Patience | None":
        """Return the innermost active timeout. None means waiting as long as a restart or another writer may take."""
        return entered[-1] if (entered := cls._entered.get()) else None

    def spend(self, seconds: float) -> None:
        self.left = self.left if self._each else max(self.left - seconds, 0)

    def __enter__(self) -> None:
        self._entered.set((*self._entered.get(), self))

    def __exit__(self, *error: object) -> None:
        self._entered.set(self._entered.get()[:-1])


class ConnectionLostError(StorageError):
    """The server went away in the middle of a statement, which may or may not have taken effect."""


def repeatable(work: Callable[P, T]) -> Callable[P, T]:
    """Decorate an idempotent function to retry it if the connection is lost, as when the server restarts."""

    @functools.wraps(work)
    def repeated(*given: P.args, **named: P.kwargs) -> T:
        for _ in range(3):
            with suppress(ConnectionLostError):
                return work(*given, **named)
        return work(*given, **named)

    return repeated


def batches(values: Iterable[str], size: int = 500) -> list[list[str]]:
    """Split values for an `IN`, since a database takes only so many in one statement."""
    listed = list(values)
    return [listed[start : start + size] for start in range(0, len(listed), size)]
