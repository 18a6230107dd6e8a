"""`Host`: what all requests to a user's own agent share. `hosted_request.py` handles a single request.

`LearningMiddleware` and `Learning` are both built on it. Any error here is logged. It costs the request neither its
answer, nor its rules, nor more than `MOST_WAIT` of waiting for storage.
"""

import logging
import secrets
import time
from collections.abc import Callable, Collection, Hashable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from datetime import datetime
from functools import partial
from typing import Any, Self

from filelock import Timeout
from langchain_core.language_models import BaseChatModel
from pydantic import BaseModel

from evomagentic.backends.models.pool import ModelPool
from evomagentic.backends.models.providers import open_model
from evomagentic.backends.storage.database import Patience
from evomagentic.backends.storage.home import Home
from evomagentic.core.budget import BudgetMeter
from evomagentic.core.context import clock
from evomagentic.core.errors import EvomagenticError, InputError, StorageError
from evomagentic.core.importing import imported
from evomagentic.core.learner import TEACHER, Advice, Learner, Workshop
from evomagentic.core.settings import Settings
from evomagentic.core.trace import Trace
from evomagentic.core.usage import Usage
from evomagentic.learning import recording
from evomagentic.learning.advice import advice_of_runs, owner_of
from evomagentic.learning.background import Background, follow_up
from evomagentic.learning.hosted_runs import hosted_learning
from evomagentic.learning.outcomes import use_home
from evomagentic.learning.recording import HostedRun
from evomagentic.learning.steps import Steps
from evomagentic.learning.workshop import workshop_of

MOST_WAIT = 0.1
"""Seconds that one request waits for storage, over all its steps."""

_MOST_CACHED, _MOST_MODELS = 4096, 16
_RETRY_SECONDS, _WARN_EVERY = 1, 60
_log = logging.getLogger("evomagentic")


class RequestProgress(BaseModel):
    """The state of a request in progress. It is checkpointed, so it holds no prompt and no recalled text."""

    run_id: str
    namespace: str
    subject: str | None
    time: datetime
    steps: Steps = Steps()
    usage: dict[str, Usage] = {}
    """The usage of the learners' own model calls, by role."""
    gap: str = ""
    """A reason why the request's trace is incomplete, which its messages would not show."""

    @classmethod
    def opened(cls, settings: Settings, run_id: str | None = None, **more: Any) -> Self:
        owner = {"namespace": settings.namespace, "subject": settings.subject}
        return cls(run_id=run_id or secrets.token_hex(6), time=clock(settings), **owner, **more)


@dataclass
class Scratch:
    """A request's cache in this process. If it is lost, the request's next step builds it again."""

    patience: Patience = field(default_factory=lambda: Patience(MOST_WAIT))
    advice: list[Advice] | None = None
    earlier: dict[str, list[Advice]] | None = None
    """The advice of the conversation's earlier runs."""
    view: Trace | None = None
    """The trace of all that the model is shown, except the request's own tool calls and reply."""
    shown: Any = None
    """The messages, tools and schemas that `view` was built from, to detect a change."""
    seen_as: dict[Hashable, Any] = field(default_factory=dict)
    """Each of the request's messages as the model first saw it, which other middleware may have masked."""
    said: Any = None
    """The latest message as the model gave it, before other middleware could unmask it."""
    progress: RequestProgress | None = None
    """Where `Learning` keeps the request's state, since it has no graph state to use."""
    model: Any = field(default=None, repr=False)


class Host:
    """Holds the home, the learners and their models, and records finished runs in the background."""

    def __init__(
        self,
        settings: Settings | None,
        learners: Sequence[Learner] = (),
        shadow: bool = False,
        cheap_model: str | BaseChatModel | None = None,
    ) -> None:
        if not isinstance(settings, Settings | None):
            raise InputError(f"`settings` has to be an evomagentic.Settings, not a {type(settings).__name__}.")
        settings = settings or Settings()
        self.cheap = open_model(spec, settings) if (spec := cheap_model or settings.cheap_model) else None
        if self.cheap:
            settings = settings.model_copy(update={"cheap_model": spec if isinstance(spec, str) else self.cheap.spec})
        # In shadow nothing is served, and the question is what skills would do once they were approved.
        self.settings = settings.model_copy(update={"trust_skills": True}) if shadow else settings
        self.shadow = shadow
        self.home = Home.of(settings)
        self._own = [*imported(settings.learners), *learners]
        self.learning = hosted_learning(self.home, self.settings, self._own)
        self._studying, self._storing = Background(), Background()
        """Two threads, so that queued runs never wait for the end of a long study."""
        self.has_advised = False
        self._scratch: dict[Hashable, Scratch] = {}
        self._advice: dict[Hashable, list[Advice]] = {}
        self._pools: dict[int, tuple[BaseChatModel, ModelPool]] = {}
        self._providers: set[Hashable] = set()
        self._teacher = ModelPool(settings.teacher, {}, settings) if settings.teacher else None
        self._warned: dict[str, float] = {}
        self._is_queueing = False
        use_home(self.home, settings)

    @contextmanager
    def guard(self, doing: str, patience: Patience | None = None) -> Iterator[None]:
        """Log any error in the block, and let the request go on.

        A storage error is logged only at the info level. If the database stays down, `_store_queued` warns.
        """
        with self.learning.guard("", doing, self.warn), patience or Patience(MOST_WAIT):
            try:
                yield
            except StorageError as error:
                _log.info("Learning could not %s: %s", doing, error)

    def warn(self, text: str) -> None:
        """Log a warning at most once a minute, since an outage would repeat it for every request."""
        if time.monotonic() >= self._warned.get(text, 0):
            _cache(self._warned, text, time.monotonic() + _WARN_EVERY)
            _log.warning("%s", text)

    def scratch(self, key: Hashable) -> Scratch:
        return self._scratch.get(key) or _cache(self._scratch, key, Scratch())

    def note_model(self, scratch: Scratch, model: Any) -> None:
        """Note the model that the app has chosen for a request."""
        scratch.model = model
        if isinstance(model, BaseChatModel):
            self._providers.add((type(model), getattr(model, "openai_api_base", getattr(model, "base_url", None))))

    def workshop(self, model: Any, meter: BudgetMeter) -> Workshop:
        """Make a workshop with the agent's model, if known, and the teacher. In shadow mode it has no model.

        An app that sends requests to several providers may be keeping some from one of them, so only the teacher is
        lent then.
        """
        is_known = isinstance(model, BaseChatModel) and len(self._providers) == 1
        models = self._pool(model) if is_known else self._teacher
        return workshop_of(meter, None if self.shadow else models)

    def _pool(self, model: BaseChatModel) -> ModelPool:
        if (known := self._pools.get(id(model))) is None:
            known = _cache(self._pools, id(model), (model, ModelPool(model, {}, self.settings)), _MOST_MODELS)
            known[1].roles |= {TEACHER: self._teacher.main} if self._teacher else {}
        return known[1]

    def record(self, settings: Settings, run: HostedRun, model: Any, patience: Patience) -> None:
        """Store a finished run or queue it, and learn from it in the background."""
        self._scratch.pop((settings.namespace, settings.subject, run.trace.run_id), None)
        _cache(self._advice, (settings.namespace, owner_of(settings.subject), run.trace.run_id), list(run.advice))
        with self.guard("record the run", patience):
            try:
                if self._is_queueing:
                    raise StorageError("Earlier runs are waiting.")
                recording.store(self.home, settings.namespace, run)
            except StorageError:
                recording.queue(self.home, settings.namespace, run)
                self._is_queueing = True
        # The built-in learners study all of a namespace's subjects at once, and a user's own one at a time.
        job = (settings.namespace, settings.subject if self._own else None)
        study = partial(follow_up, self.learning, settings, run.trace.run_id, partial(self.workshop, model), self.warn)
        self._storing.add(job, partial(self._store_queued, job, study))

    def wait(self) -> None:
        """Block until the finished runs have been learned from, or are known to be stuck in the queue."""
        self._storing.wait()
        self._studying.wait()

    def earlier_advice(
        self, settings: Settings, run_ids: Collection[str], patience: Patience
    ) -> dict[str, list[Advice]]:
        """Get the advice of earlier runs. The database outranks the cache, since advice may have been forgotten."""
        owner = settings.namespace, owner_of(settings.subject)
        known = {run_id: advice for run_id in run_ids if (advice := self._advice.get((*owner, run_id))) is not None}
        with self.guard("read the conversation's earlier advice", patience):
            is_queueing, recorded = self._is_queueing, advice_of_runs(self.home, settings, run_ids)
            for run_id, advice in recorded.items():
                _cache(self._advice, (*owner, run_id), advice)
            return known | recorded if is_queueing else recorded
        return known

    def _store_queued(self, job: Hashable, study: Callable[[], object]) -> None:
        again = partial(self._store_queued, job, study)
        try:
            with Patience(_RETRY_SECONDS, each=True):
                recording.store_queued(self.home, unless_another_is=True)
        except Timeout:  # Another worker is storing them.
            self._is_queueing = False
            self._storing.add_later(_RETRY_SECONDS, job, again)
        except (EvomagenticError, OSError) as error:
            self.warn(f"Runs are queued, and will be recorded when the database is back. {error}")
            self._storing.add_later(_RETRY_SECONDS, job, again)
        else:
            self._is_queueing = False
            self._studying.add(job, study)


def _cache(kept: dict[Any, Any], key: Hashable, value: Any, most: int = _MOST_CACHED) -> Any:
    """Add to a bounded cache, evicting the oldest entry. A request that fails or is cancelled never removes its own."""
    if len(kept) >= most:
        kept.pop(next(iter(kept.copy())), None)
    kept[key] = value
    return value
