"""The learners of a graph. Whatever goes wrong in one is reported, and never costs a run its answer."""

import logging
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Protocol

from evomagentic.backends.storage.home import Home
from evomagentic.backends.storage.log import Log
from evomagentic.core.clipping import one_line
from evomagentic.core.episode import Typing
from evomagentic.core.errors import EvomagenticError
from evomagentic.core.learner import Learner, Selection, Store
from evomagentic.core.settings import Settings

Notify = Callable[[str], None]

_log = logging.getLogger("evomagentic")


class Typist(Protocol):
    def __call__(self, store: Store, text: str, typing: Typing) -> Typing: ...


class Selector(Protocol):
    def __call__(self, store: Store, settings: Settings, run_id: str, text: str, task_type: str) -> Selection: ...


@dataclass(frozen=True)
class Learning:
    learners: Sequence[Learner] = ()
    """In the order in which they are taught and asked."""
    find_type: Typist | None = None
    select: Selector | None = None
    faults: deque[Exception] = field(default_factory=lambda: deque(maxlen=10))
    """The latest, for an evaluation, which must not measure a broken learner unawares."""

    def having(self, hook: str) -> list[Learner]:
        return [learner for learner in self.learners if learner.overrides(hook)]

    def catch_up(self, home: Home, namespace: str, notify: Notify | None) -> None:
        log, learners = Log(home.engine, namespace), self.having("learn")
        with self.guard("log", "be read", notify):
            current = log.up_to_date() if learners else set()
            for learner in (learner for learner in learners if learner.name not in current):
                with self.guard(learner.name, "learn", notify):
                    log.teach(learner)

    @contextmanager
    def guard(
        self, learner: str, doing: str, notify: Notify | None, but: type[Exception] | None = None
    ) -> Iterator[None]:
        """Without anyone to notify, as in an embedded graph, a fault goes to the `evomagentic` logger."""
        try:
            yield
        except Exception as error:
            if but and isinstance(error, but):
                raise
            self.faults.append(error)
            cause = str(error) if isinstance(error, EvomagenticError) else f"{type(error).__name__}: {error}"
            text = f"The learner {learner!r} could not {doing}: {one_line(cause, 400)}"
            _log.log(logging.DEBUG if notify else logging.WARNING, text, exc_info=True)
            if notify:
                notify(text)
