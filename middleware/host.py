"""What all requests under one `LearningMiddleware` share."""

import logging
import time
from collections.abc import Hashable, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import Any

from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessage
from sqlalchemy import bindparam, exists, select

from evomagentic.agents.team import imported
from evomagentic.backends.models.caller import BudgetMeter
from evomagentic.backends.models.pool import ModelPool
from evomagentic.backends.models.prices import cost
from evomagentic.backends.sandbox.choose import choose_sandbox
from evomagentic.backends.sandbox.protocol import Sandbox
from evomagentic.backends.storage.database import repeatable
from evomagentic.backends.storage.home import Home
from evomagentic.backends.storage.tables import facts
from evomagentic.core.errors import StorageError
from evomagentic.core.learner import TEACHER, Advice, Learner, Workshop
from evomagentic.core.settings import Settings
from evomagentic.core.usage import Usage
from evomagentic.learning.hosted_runs import for_study, hosted_learning, workshop_of
from evomagentic.learning.outcomes import homes_in_use
from evomagentic.learning.service import LearningService
from evomagentic.memory.learner import Memory
from evomagentic.memory.rules import StandingRules
from evomagentic.middleware.tracing import ModelView
from evomagentic.runtime.background import Background
from evomagentic.skills.learner import Skills

_SECONDS_DOWN = 10
"""How long requests pass a home by after it could not be used, so that they do not each wait for it."""
_MOST_AT_WORK, _MOST_MODELS = 4096, 16

_ANY_FACT = exists().where(facts.c.namespace == bindparam("namespace"))
_ANY_RULE_AND_NOTE = select(_ANY_FACT.where(facts.c.always), _ANY_FACT.where(~facts.c.always))

_log = logging.getLogger("evomagentic")


@dataclass
class Scratch:
    """What a request at work keeps out of its checkpoints. Its next model call makes it again if it is lost."""

    advice: list[Advice] | None = None
    view: ModelView | None = None
    model: Any = field(default=None, repr=False)


class Host:
    """The home, the learners and the models."""

    def __init__(self, settings: Settings, learners: Sequence[Learner], shadow: bool) -> None:
        self.settings = settings
        self.shadow = shadow
        self.home = Home.of(settings)
        self._own = [*imported(settings.learners), *learners]
        self.learning = hosted_learning(self.home, settings, self._own)
        self.background = Background()
        self._scratch: dict[Hashable, Scratch] = {}
        self._pools: dict[int, tuple[BaseChatModel, ModelPool]] = {}
        self._down_until = 0.0
        self._teacher = ModelPool(settings.teacher, {}, settings) if settings.teacher else None
        homes_in_use[self.home.database.name] = settings

    @property
    def is_up(self) -> bool:
        return time.monotonic() >= self._down_until

    def guard(self, doing: str) -> AbstractContextManager[None]:
        """Whatever goes wrong within is logged, and the request goes on."""
        return self.learning.guard("middleware", doing, self.notify)

    def notify(self, text: str) -> None:
        _log.warning("%s", text)
        if isinstance(self.learning.faults[-1], StorageError):
            self._down_until = time.monotonic() + _SECONDS_DOWN

    @repeatable
    def advisers(self, namespace: str) -> LearningService:
        """The learners that may have advice. A namespace with no rules or no notes is spared the search for them."""
        with self.home.engine.connect() as connection:
            rules, notes = connection.execute(_ANY_RULE_AND_NOTE, {"namespace": namespace}).one()
        needed: dict[type, bool] = {
            StandingRules: rules,
            Memory: notes,
            Skills: False,
        }  # Skills' advice is for the team.
        return replace(self.learning, learners=[one for one in self.learning.learners if needed.get(type(one), True)])

    def scratch(self, run: Hashable) -> Scratch:
        """A request that is cancelled or fails never says so, so the oldest make room."""
        if len(self._scratch) > _MOST_AT_WORK:
            self.drop_scratch(next(iter(self._scratch.copy())))
        return self._scratch.setdefault(run, Scratch())

    def drop_scratch(self, run: Hashable) -> None:
        self._scratch.pop(run, None)

    @cached_property
    def _sandbox(self) -> Sandbox:
        return choose_sandbox(self.settings.sandbox, self.settings.sandbox_image)

    def workshop(self, model: Any, meter: BudgetMeter) -> Workshop:
        """With the agent's model, if that is given, and the teacher. In shadow, no model gets any call."""
        models = self._pool(model) if isinstance(model, BaseChatModel) and not self.shadow else None
        return workshop_of(lambda: self._sandbox, models, meter, _log.info)

    def _pool(self, model: BaseChatModel) -> ModelPool:
        if (known := self._pools.get(id(model))) is None:
            if len(self._pools) >= _MOST_MODELS:
                self._pools.clear()
            known = self._pools[id(model)] = model, ModelPool(model, {}, self.settings)
            known[1].roles |= {TEACHER: self._teacher.main} if self._teacher else {}
        return known[1]

    def usage_of(self, message: AIMessage, model: Any, seconds: float) -> Usage:
        """Of one call of the agent's model, which may be another than the agent was made with."""
        if not (tokens := message.usage_metadata):
            return Usage(calls=1, seconds=round(seconds, 3))
        about = message.response_metadata
        name = about.get("model_name") or about.get("model") or getattr(model, "model_name", "")
        return Usage.of(
            tokens, seconds, cost(about.get("model_provider") or "", str(name), tokens, self.settings.prices)
        )

    def learn_later(self, settings: Settings, run_id: str, model: Any) -> None:
        """The built-in learners study all of a namespace's subjects at once, and a user's own one at a time."""
        if not settings.frozen:
            key = (settings.namespace, settings.subject if self._own else None)
            self.background.add(key, partial(self._study, settings, run_id, model))

    def _study(self, settings: Settings, run_id: str, model: Any) -> None:
        """Its cost is put to the run that it follows."""
        with self.guard("study"):
            meter = BudgetMeter(settings, {}, 0)
            self.learning.catch_up(settings.namespace, self.notify)
            for_study(self.learning).study(settings, self.workshop(model, meter), self.notify)
            if meter.spent.calls:
                self.home.runs.amend(run_id, lambda result: {"learning_usage": result.learning_usage + meter.spent})
