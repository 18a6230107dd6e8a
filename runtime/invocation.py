"""One call of the graph. When its caller cancels it or closes its stream, no call starts, and the record says so."""

import contextvars
import threading
from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager, suppress
from typing import Any, TypeVar, cast

from evomagentic.backends.storage.home import Home
from evomagentic.backends.storage.runs import RUNNING
from evomagentic.core.concurrency import stop_signal
from evomagentic.core.errors import EvomagenticError

T = TypeVar("T")

_current: contextvars.ContextVar["Invocation | None"] = contextvars.ContextVar("invocation", default=None)


class Invocation:
    """One call of `invoke` or `stream`, or of their async forms."""

    def __init__(self) -> None:
        self.stop = threading.Event()
        self.at_work: tuple[Home, str] | None = None
        self.found: dict[Hashable, Any] = {}
        self.streamed: set[str | None] = set()

    @contextmanager
    def active(self) -> Iterator[None]:
        """The nodes that start meanwhile belong to it."""
        mine, signal = _current.set(self), stop_signal.set(self.stop)
        try:
            yield
        finally:
            stop_signal.reset(signal)
            _current.reset(mine)

    def record_stop(self, status: str) -> None:
        """Such a run is not finished, and can be resumed from its checkpoint."""
        if self.at_work is None:
            return
        home, run_id = self.at_work
        with suppress(EvomagenticError):  # Nobody is left to tell.
            if (run := home.runs.find(run_id)).status == RUNNING:
                result = run.result.model_copy(update={"status": "incomplete", "reason": "Its caller stopped the run."})
                home.runs.save(status, result.model_copy(update={"verified_by": None}), run.transcript)


def note_at_work(home: Home, run_id: str) -> None:
    if invocation := _current.get():
        invocation.at_work = home, run_id


def once(key: Hashable, find: Callable[[], T]) -> T:
    """Look something up only in the first node that needs it."""
    found = invocation.found if (invocation := _current.get()) else {}
    if key not in found:
        found[key] = find()
    return cast(T, found[key])


def is_new_to_the_stream(message_id: str | None) -> bool:
    """True only once, since a node that starts again comes to the same messages."""
    if (invocation := _current.get()) is None or message_id in invocation.streamed:
        return False
    invocation.streamed.add(message_id)
    return True
