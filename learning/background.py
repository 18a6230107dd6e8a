"""Learn from finished requests on a thread, so that no request waits for it."""

import threading
import time
from collections.abc import Callable, Hashable

from evomagentic.backends.storage.pruning import prune_daily
from evomagentic.core.budget import BudgetMeter
from evomagentic.core.concurrency import survive_forks
from evomagentic.core.learner import Workshop
from evomagentic.core.settings import Settings
from evomagentic.core.usage import Usage
from evomagentic.learning.service import LearningService, Notify

_LONGEST_BEFORE_FORK = 30
_HEAD_START = 0.05
"""Seconds that the thread waits at its start, so that the request which added the job can return first."""
_REST, _LONGEST_REST = 2, 0.2
"""After a batch, the thread rests `_REST` times as long, up to `_LONGEST_REST` seconds. So a busy app's jobs merge."""
_BACKLOG = 10
"""With more jobs than this waiting, the thread does not rest."""


def follow_up(
    learning: LearningService,
    settings: Settings,
    run_id: str,
    workshop: Callable[[BudgetMeter], Workshop],
    notify: Notify | None,
) -> Usage:
    """Let the learners study, within one run's budgets, and prune the home. The cost is added to that run's record."""
    meter = BudgetMeter(settings)
    with learning.guard("", "study the finished runs", notify):
        learning.study(settings, workshop(meter), notify)
        if meter.spent.calls:
            learning.home.runs.amend(run_id, lambda result: {"learning_usage": result.learning_usage + meter.spent})
    with learning.guard("", "prune old runs", notify):
        prune_daily(learning.home, settings.keep_days)
    return meter.spent


class Background:
    """Runs jobs one at a time on a thread. A new job replaces a waiting one that has the same key.

    The thread ends when no job is left. It is not a daemon, so a program finishes learning before it exits.
    """

    def __init__(self) -> None:
        self.after_fork()
        survive_forks(self)

    def before_fork(self) -> None:
        """Finish the current jobs first. A job that a fork interrupted would leave its locks held in the child."""
        if threading.current_thread() is not self._thread:
            self.wait(_LONGEST_BEFORE_FORK)

    def after_fork(self) -> None:
        """Start with no jobs and no thread, in a new object or a forked child."""
        self._jobs: dict[Hashable, Callable[[], object]] = {}
        self._later: set[Hashable] = set()
        self._added = 0
        self._lock = threading.Lock()
        self._hurry = threading.Event()
        self._thread: threading.Thread | None = None

    def add(self, key: Hashable, job: Callable[[], object]) -> None:
        with self._lock:
            self._jobs[key] = job
            if self._thread is None or not self._thread.is_alive():
                self._thread = threading.Thread(target=self._work, name="evomagentic-study", daemon=False)
                self._thread.start()
            self._added += 1

    def add_later(self, seconds: float, key: Hashable, job: Callable[[], object]) -> None:
        """Try a job again after a while, unless the program ends first."""

        def again() -> None:
            self._later.discard(key)
            self.add(key, job)

        if key not in self._later and threading.main_thread().is_alive():
            self._later.add(key)
            timer = threading.Timer(seconds, again)
            timer.daemon = True
            timer.start()

    def wait(self, seconds: float = threading.TIMEOUT_MAX / 2) -> None:
        """Block until no job is left, or for at most `seconds`."""
        deadline = time.monotonic() + seconds
        while (thread := self._thread) and thread.is_alive() and time.monotonic() < deadline:
            self._hurry.set()
            thread.join(deadline - time.monotonic())
        self._hurry.clear()

    def _work(self) -> None:
        self._hurry.wait(_HEAD_START)
        while jobs := self._taken():
            started = time.monotonic()
            for job in jobs:
                job()
            if self._added <= _BACKLOG:
                self._hurry.wait(min(_REST * (time.monotonic() - started), _LONGEST_REST))

    def _taken(self) -> list[Callable[[], object]]:
        with self._lock:
            jobs, self._jobs, self._added = list(self._jobs.values()), {}, 0
            self._thread = self._thread if jobs else None
        return jobs
