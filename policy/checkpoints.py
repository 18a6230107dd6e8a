"""The policy's weights, optimizer and baselines, on a fixed thread of a LangGraph checkpointer.

They are put there directly. A graph cannot be invoked once Python is exiting, which is when a script's last run learns.
"""

from collections.abc import Iterator
from contextlib import contextmanager

from evomagentic.backends.index.passages import shelf_of
from evomagentic.backends.storage.database import State
from evomagentic.backends.storage.home import Home


class Checkpoints:
    """A namespace has a thread for each way of training. Use it only while it is `held`."""

    def __init__(self, home: Home, namespace: str, thread: str) -> None:
        self._database = home.database
        self._group = f"policy/{shelf_of('policy', namespace)}"
        self._thread = thread

    @contextmanager
    def held(self, seconds: float = -1) -> Iterator[None]:
        """A checkpointer does not keep two writers from losing each other's updates."""
        with self._database.lock(self._group, seconds) as held:
            if not held:
                raise TimeoutError
            yield

    def load(self) -> State | None:
        """None if there is none, or it is damaged. The rewards in SQL make it again."""
        return self._database.load_state(self._group, self._thread)

    def save(self, state: State) -> None:
        """Only the latest is kept."""
        self._database.save_state(self._group, self._thread, state)

    def remove(self) -> None:
        self._database.remove_states(self._group)
