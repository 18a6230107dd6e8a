"""Learning for an agent that is not ours: what its requests share (`Host`), and one request at work (`HostedRequest`).

`LearningMiddleware` and `Learning` are both built on these. Whatever goes wrong here is logged, and costs the request
neither its answer, nor its rules, nor more than `MOST_WAIT` of waiting for storage.
"""

import logging
import secrets
import time
from collections.abc import Callable, Collection, Hashable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from datetime import datetime
from functools import cached_property, partial
from typing import Any

from filelock import Timeout
from langchain_core.language_models import BaseChatModel
from pydantic import BaseModel

from evomagentic.backends.models.caller import BudgetMeter
from evomagentic.backends.models.pool import ModelPool
from evomagentic.backends.models.providers import open_model
from evomagentic.backends.sandbox.choose import choose_sandbox
from evomagentic.backends.storage.database import Patience
from evomagentic.backends.storage.home import Home
from evomagentic.core.context import clock
from evomagentic.core.errors import EvomagenticError, InputError, StorageError
from evomagentic.core.importing import imported
from evomagentic.core.learner import TEACHER, Action, Advice, Learner, Workshop
from evomagentic.core.ledgers import ASSISTANT
from evomagentic.core.redaction import redact
from evomagentic.core.result import Result, Used
from evomagentic.core.settings import Settings
from evomagentic.core.trace import BY_SKILL, Trace
from evomagentic.core.usage import Usage, total
from evomagentic.learning import recording
from evomagentic.learning.advice import advice_of_runs, owner_of, stated
from evomagentic.learning.background import Background, follow_up
from evomagentic.learning.hosted_runs import (
    HOST,
    MIDDLEWARE,
    SHADOW,
    hosted_learning,
    workshop_of,
)
from evomagentic.learning.outcomes import homes_in_use
from evomagentic.learning.recording import HostedRun
from evomagentic.learning.service import LearningRequest
from evomagentic.learning.steps import Limits, Steps
from evomagentic.skills.read_ahead.replay import replay

MOST_WAIT = 0.1
"""Seconds that one request waits for storage, over all its steps."""

_MOST_KEPT, _MOST_MODELS = 4096, 16
_RETRY_SECONDS, _WARN_EVERY = 1, 60
_log = logging.getLogger("evomagentic")


class Progress(BaseModel):
    """A request at work. The middleware checkpoints it, so it has nothing of the prompt or of what was recalled."""

    run_id: str
    namespace: str
    subject: str | None
    time: datetime
    steps: Steps = Steps()
    usage: dict[str, Usage] = {}
    """Of the learners' own model calls, by role."""
    gap: str = ""
    """Something that happened and that its messages would not show."""

    @classmethod
    def opened(cls, settings: Settings, run_id: str | None = None, **more: Any) -> Any:
        owner = {"namespace": settings.namespace, "subject": settings.subject}
        return cls(run_id=run_id or secrets.token_hex(6), time=clock(settings), **owner, **more)


@dataclass
class Scratch:
    """What a request keeps only in this process. Its next step makes it again if it is lost."""

    patience: Patience = field(default_factory=lambda: Patience(MOST_WAIT))
    advice: list[Advice] | None = None
    earlier: dict[str, list[Advice]] | None = None
    """The advice of the conversation's earlier runs."""
    view: Trace | None = None
    """All that the model is shown but the request's own steps."""
    shown: Any = None
    """What the view was made from."""
    progress: Progress | None = None
    """For a host that has no state to keep it in."""
    model: Any = field(default=None, repr=False)


class Host:
    """The home, the learners and the models."""

    def __init__(
        self,
        settings: Settings | None,
        learners: Sequence[Learner] = (),
        shadow: bool = False,
        cheap_model: str | BaseChatModel | None = None,
    ) -> None:
        if not isinstance(settings, Settings | None):
            raise InputError(f"`settings` is an evomagentic.Settings, not a {type(settings).__name__}.")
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
        self._teacher = ModelPool(settings.teacher, {}, settings) if settings.teacher else None
        self._warned: dict[str, float] = {}
        self._is_queueing = False
        homes_in_use[self.home.database.name] = settings

    @contextmanager
    def guard(self, doing: str, patience: Patience | None = None) -> Iterator[None]:
        """Whatever goes wrong within is logged, and the request goes on.

        A database that is busy for a moment is no cause for a warning. If it stays so, the queue gives one.
        """
        with self.learning.guard("host", doing, self.warn), patience or Patience(MOST_WAIT):
            try:
                yield
            except StorageError as error:
                _log.info("Learning could not %s: %s", doing, error)

    def warn(self, text: str) -> None:
        """An outage would otherwise repeat its warnings for every request."""
        if time.monotonic() >= self._warned.get(text, 0):
            _keep(self._warned, text, time.monotonic() + _WARN_EVERY)
            _log.warning("%s", text)

    def scratch(self, key: Hashable) -> Scratch:
        return self._scratch.get(key) or _keep(self._scratch, key, Scratch())

    def workshop(self, model: Any, meter: BudgetMeter) -> Workshop:
        """With the agent's model, if that is given, and the teacher. In shadow, no model gets any call."""
        models = self._pool(model) if isinstance(model, BaseChatModel) else self._teacher
        sandbox = partial(choose_sandbox, self.settings.sandbox, self.settings.sandbox_image)
        return workshop_of(sandbox, None if self.shadow else models, meter, _log.info)

    def _pool(self, model: BaseChatModel) -> ModelPool:
        if (known := self._pools.get(id(model))) is None:
            known = _keep(self._pools, id(model), (model, ModelPool(model, {}, self.settings)), _MOST_MODELS)
            known[1].roles |= {TEACHER: self._teacher.main} if self._teacher else {}
        return known[1]

    def record(self, settings: Settings, run: HostedRun, model: Any, patience: Patience) -> None:
        """Store a finished run or queue it, and learn from it in the background."""
        self._scratch.pop((settings.namespace, settings.subject, run.trace.run_id), None)
        _keep(self._advice, (settings.namespace, owner_of(settings.subject), run.trace.run_id), list(run.advice))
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
        """Until the finished runs have been learned from, or are known to be stuck in the queue."""
        self._storing.wait()
        self._studying.wait()

    def earlier_advice(
        self, settings: Settings, run_ids: Collection[str], patience: Patience
    ) -> dict[str, list[Advice]]:
        """What earlier runs were given. The home is asked first, since some of it may have been forgotten."""
        owner = settings.namespace, owner_of(settings.subject)
        known = {run_id: advice for run_id in run_ids if (advice := self._advice.get((*owner, run_id))) is not None}
        with self.guard("read the conversation's earlier advice", patience):
            is_queueing, recorded = self._is_queueing, advice_of_runs(self.home, settings, run_ids)
            for run_id, advice in recorded.items():
                _keep(self._advice, (*owner, run_id), advice)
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


class HostedRequest:
    """One request. It can be made anew at each step from its `progress`, in any process."""

    def __init__(self, host: Host, progress: Progress) -> None:
        self.host = host
        self.progress = progress
        self.settings = host.settings.model_copy(update={"namespace": progress.namespace, "subject": progress.subject})
        self.scratch = host.scratch((progress.namespace, progress.subject, progress.run_id))
        self._meter = BudgetMeter(self.settings, progress.usage, 0)

    @property
    def about(self) -> dict[str, Any]:
        """The arguments of `trace_of` that are the same at every step."""
        return {
            "run_id": self.progress.run_id,
            "time": self.progress.time,
            "subject": self.progress.subject,
            "read_only": self.settings.read_only,
        }

    def guard(self, doing: str) -> Any:
        return self.host.guard(doing, self.scratch.patience)

    def recall(self, trace: Trace) -> list[Advice]:
        """The rules and notes that apply. They are looked up once for a request."""

        def failed(text: str) -> None:
            self.progress.gap = "a rule or a note may have been missed"
            self.host.warn(text)

        if self.scratch.advice is None and not self.host.shadow:
            with self.scratch.patience:
                given = self.host.learning.advise(replace(self._asking(trace), notify=failed))
            self.scratch.advice = [advice for advice in given if advice.role in (None, ASSISTANT)]
            self.host.has_advised |= bool(self.scratch.advice)
        return self.scratch.advice or []

    def next_step(self, trace: Trace, limits: Limits) -> Action:
        """Ask the learners, and note what they say."""
        if self.host.shadow:
            return Action()
        trace, learning, steps = self._completed(trace), self.host.learning, self.progress.steps
        request = replace(self._asking(trace), limits=limits)
        with self.scratch.patience:
            action = learning.next_step(request, trace, steps.previous)
            is_open = not (trace.calls or trace.model_calls or trace.gap) and (action.declined or action.by != BY_SKILL)
            # Nothing here could check an answer that is not trusted.
            if is_open and (answer := learning.answer(request)) and answer.trusted and not limits.no_reply(answer.text):
                action = Action(reply=answer.text, source=answer.source)
        steps.note(action)
        self.progress.usage = self._meter.usage
        return action

    def finished(self, trace: Trace, **options: Any) -> HostedRun:
        """The run as it is to be stored."""
        trace = self._completed(trace)
        options = {HOST: MIDDLEWARE, **options}
        if self.host.shadow:
            with self.guard("compare the run with the skills"):
                options[SHADOW] = None if trace.gap else self._compared(trace)
        learners = (
            [] if trace.gap or self.settings.frozen else [learner.name for learner in self.host.learning.learners]
        )
        return HostedRun(trace, self._result(trace), options, None, learners, self.scratch.advice or [])

    def record(self, run: HostedRun) -> None:
        self.host.record(self.settings, run, self.scratch.model, self.scratch.patience)

    def _completed(self, trace: Trace) -> Trace:
        instructions = dict.fromkeys([*trace.instructions, *stated(self.scratch.advice or [])])
        known = {"instructions": tuple(instructions), "gap": trace.gap or self.progress.gap}
        return self.progress.steps.added_to(trace).model_copy(update=known)

    @property
    def _recalled(self) -> list[str]:
        return list(dict.fromkeys(source for advice in self.scratch.advice or () for source in advice.sources))

    @cached_property
    def _workshop(self) -> Workshop:
        return self.host.workshop(self.scratch.model, self._meter)

    def _asking(self, trace: Trace) -> LearningRequest:
        return LearningRequest.of(
            trace,
            self.settings,
            workshop=lambda name: self._workshop,
            recalled=self._recalled,
            agents=lambda: {ASSISTANT: "the app's own agent"},
            notify=self.host.warn,
        )

    def _compared(self, trace: Trace) -> dict[str, Any] | None:
        """The `skill` that would have served a request, and whether it `matched` the agent, if that can be told."""
        frozen, steps = self.settings.model_copy(update={"frozen": True}), Steps()

        def next_step(so_far: Trace) -> Action | None:
            action = self.host.learning.next_step(LearningRequest.of(so_far, frozen), so_far, steps.previous)
            steps.note(action := action if action.by == BY_SKILL else Action())
            sources.extend([] if action.declined else [action.source])
            return action.model_copy(update={"calls": action.next_calls})

        sources: list[str] = []
        (played,) = replay([trace], next_step)
        if sources and played.wrong:
            return {"skill": sources[0], "matched": False}
        if sources and played.wasted:
            return {"skill": sources[0], "matched": None}
        return {"skill": steps.skill, "matched": bool(steps.used(played.trace, Used()).skill)} if steps.skill else None

    def _result(self, trace: Trace) -> Result:
        used = self.progress.steps.used(trace, Used(memories=self._recalled))
        by_role = dict(self._meter.usage)
        for call in trace.model_calls:
            role = "cheap" if call.cheap else ASSISTANT
            by_role[role] = by_role.get(role, Usage()) + call.usage
        who = {None: "The agent", "decision": "A trained decision", "cheap": "The cheap model"}[used.policy]
        return Result(
            run_id=trace.run_id,
            status="done",
            answer=trace.reply,
            reason=redact(f"The skill {used.skill} served it.") if used.skill else f"{who} answered.",
            verified_by="skill" if used.skill else None,
            rounds=1,
            usage=total(by_role.values()),
            usage_by_role=by_role,
            used=used,
        )


def _keep(kept: dict[Any, Any], key: Hashable, value: Any, most: int = _MOST_KEPT) -> Any:
    """A request that is cancelled or fails never says so, so the oldest entries make room."""
    if len(kept) >= most:
        kept.pop(next(iter(kept.copy())), None)
    kept[key] = value
    return value
