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
    """Transactions that write take turns, so rows become visible in the order of their numbers."""

    @property
    def name(self) -> str:
        """For messages. It has no password."""

    @property
    def exists(self) -> bool: ...

    @property
    def engine(self) -> Engine:
        """Opens it, and brings it to the current format."""

    @property
    def checkpointer(self) -> "BaseCheckpointSaver[str]": ...

    def lock(self, name: str, seconds: float) -> AbstractContextManager[bool]:
        """Whether it was had in time. A dead process's locks are let go."""

    def drop_lock(self, name: str) -> None:
        """Of a name that will not be locked again."""

    def snapshot(self) -> AbstractContextManager[Connection]:
        """One moment's state, while others go on writing."""

    def exclusive(self) -> AbstractContextManager[Connection]:
        """A transaction that has its turn to write from the start."""

    def load_state(self, group: str, thread: str) -> State | None:
        """States are single checkpoints, of things that can be made again. Use them under a lock."""

    def save_state(self, group: str, thread: str, state: State) -> None: ...

    def remove_states(self, group: str) -> None: ...

    def erase_thread(self, thread_id: str) -> None: ...

    def scrub(self) -> None:
        """Clear deleted text out of free space."""

    def damage(self) -> str | None: ...

    def close(self) -> None: ...


@contextmanager
def durably(engine: Engine) -> Iterator[Connection]:
    """A transaction that survives a power cut, as do all before it. Any other survives the death of its process."""
    with engine.connect().execution_options(durable=True) as connection, connection.begin():
        yield connection


class Patience:
    """Within `with`, the thread waits for a locked or silent database only so long, and then gets a `StorageError`.

    Args:
        seconds: For all its waits together, however often it is entered.
        each: For each wait instead.
    """

    _entered: ContextVar[tuple["Patience", ...]] = ContextVar("patience", default=())

    def __init__(self, seconds: float, each: bool = False) -> None:
        self.most = self.left = seconds
        self._each = each

    @classmethod
    def current(cls) -> "Patience | None":
        """None where storage is waited for as long as a restart or another writer may take."""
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
    """Do it again if the server restarts under it. Only for what has the same effect when it is done twice."""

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
