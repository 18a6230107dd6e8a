"""State that lasts for one call of the graph, such as the signal that its caller has cancelled it."""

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
        """Make this the current invocation for the nodes that start inside the block."""
        mine, signal = _current.set(self), stop_signal.set(self.stop)
        try:
            yield
        finally:
            stop_signal.reset(signal)
            _current.reset(mine)

    def record_stop(self, status: str) -> None:
        """Mark the run as stopped in its record. It can still be resumed from its checkpoint."""
        if self.at_work is None:
            return
        home, run_id = self.at_work
        with suppress(EvomagenticError):  # The caller has gone, so there is nobody to report an error to.
            if (run := home.runs.find(run_id)).status == RUNNING:
                result = run.result.model_copy(update={"status": "incomplete", "reason": "Its caller stopped the run."})
                home.runs.save(status, result.model_copy(update={"verified_by": None}), run.transcript)


def note_at_work(home: Home, run_id: str) -> None:
    if invocation := _current.get():
        invocation.at_work = home, run_id


def once(key: Hashable, find: Callable[[], T]) -> T:
    """Return `find()`, cached under `key` until this call of the graph ends."""
    found = invocation.found if (invocation := _current.get()) else {}
    if key not in found:
        found[key] = find()
    return cast(T, found[key])


def is_new_to_the_stream(message_id: str | None) -> bool:
    """Return True only the first time for each id, since a node that runs again produces the same messages."""
    if (invocation := _current.get()) is None or message_id in invocation.streamed:
        return False
    invocation.streamed.add(message_id)
    return True
