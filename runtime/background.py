"""Learn from finished requests on a thread, so that no request waits for it."""

import threading
import time
from collections.abc import Callable, Hashable

_HEAD_START = 0.05
"""Seconds in which the request that gave a job can return first."""
_REST, _LONGEST_REST = 2, 1.0
"""After working, the thread rests so many times as long, up to so many seconds. A busy app then learns in batches."""


class Background:
    """Does jobs one after another. Of several with one key that are waiting, only the latest is done.

    Its thread ends when there are none, and is not a daemon: a program that ends keeps what it has learned.
    """

    def __init__(self) -> None:
        self._jobs: dict[Hashable, Callable[[], object]] = {}
        self._lock = threading.Lock()
        self._hurry = threading.Event()
        self._thread: threading.Thread | None = None

    def add(self, key: Hashable, job: Callable[[], object]) -> None:
        with self._lock:
            self._jobs[key] = job
            if self._thread is None or not self._thread.is_alive():
                self._thread = threading.Thread(target=self._work, name="evomagentic-study", daemon=False)
                self._thread.start()

    def wait(self) -> None:
        """Until no job is left."""
        while (thread := self._thread) and thread.is_alive():
            self._hurry.set()
            thread.join()
        self._hurry.clear()

    def _work(self) -> None:
        self._hurry.wait(_HEAD_START)
        while jobs := self._taken():
            started = time.monotonic()
            for job in jobs:
                job()
            self._hurry.wait(min(_REST * (time.monotonic() - started), _LONGEST_REST))

    def _taken(self) -> list[Callable[[], object]]:
        with self._lock:
            jobs, self._jobs = list(self._jobs.values()), {}
            self._thread = self._thread if jobs else None
        return jobs
