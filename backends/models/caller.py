"""A run's access to its models: within its budgets, counted by role, and never paying twice for one call."""

import time
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any, TypeVar

from langchain_core.messages import AIMessage, HumanMessage
from pydantic import ValidationError

from evomagentic.backends.models.content import without_thinking
from evomagentic.backends.models.pool import ModelPool
from evomagentic.backends.models.prompt import Prompt, Request
from evomagentic.backends.models.replies import Reply, json_values
from evomagentic.backends.storage.journal import Journal
from evomagentic.core.clipping import clip
from evomagentic.core.errors import LimitReachedError, ModelRefusalError, OutOfTimeError, faults_of
from evomagentic.core.events import Announce, wants_tokens
from evomagentic.core.schemas import Schema
from evomagentic.core.settings import Settings
from evomagentic.core.templates import render
from evomagentic.core.usage import Usage, total

T = TypeVar("T")

_ASKS = 3


class BudgetMeter:
    """What a run has spent, and whether it may spend more."""

    def __init__(self, settings: Settings, usage: dict[str, Usage], elapsed: float) -> None:
        self.settings = settings
        self.usage = dict(usage)
        self._zero = time.monotonic() - elapsed
        self.deadline = self._zero + settings.timeout if settings.timeout else None

    @property
    def elapsed(self) -> float:
        return time.monotonic() - self._zero

    @property
    def spent(self) -> Usage:
        return total(self.usage.values())

    def add(self, role: str, usage: Usage) -> None:
        self.usage[role] = self.usage.get(role, Usage()) + usage

    def seconds(self, wanted: float) -> float:
        """As much of `wanted` as the run has left."""
        left = wanted if self.deadline is None else self.deadline - time.monotonic()
        if left <= 0:
            raise OutOfTimeError
        return min(wanted, left)

    def check(self) -> None:
        self.seconds(1)
        tokens, dollars = self.settings.max_tokens, self.settings.max_cost
        if tokens is not None and self.spent.tokens >= tokens:
            raise LimitReachedError(f"The run reached its limit of {tokens:,} tokens (--max-tokens).")
        if dollars is not None and sum(usage.cost_usd or 0 for usage in self.usage.values()) >= dollars:
            raise LimitReachedError(f"The run reached its cost limit of ${dollars:g} (--max-cost).")


class ModelCaller:
    """Serves one node. `scope` names the node's place in the run, which is the same when the node is run again."""

    def __init__(
        self, pool: ModelPool, meter: BudgetMeter, journal: Journal | None, scope: str, announce: Announce
    ) -> None:
        self._pool = pool
        self._meter = meter
        self._journal = journal
        self._scope = scope
        self._announce = announce
        self._calls = 0

    def is_local(self, role: str) -> bool:
        return self._pool.for_role(role).model.is_local

    async def call(self, role: str, request: Request) -> Reply:
        self._calls += 1
        place = f"model/{self._scope}/{self._calls}/"
        if (reply := self._journalled(place, key := place + request.digest())) is None:
            self._meter.check()
            client, notify = self._pool.for_role(role), partial(self._announce, "notice", role)
            if request.stream and wants_tokens.get():
                request = replace(request, on_text=partial(self._announce, "token", role))
            try:
                reply = await client.complete(request, role, self._meter.deadline, notify)
            except ModelRefusalError as error:
                self._meter.add(role, error.usage)
                raise
            if self._journal:
                self._journal.put(key, reply.dump())
        self._meter.add(role, reply.usage)
        self._announce("usage", role, "")
        return reply

    def _journalled(self, place: str, key: str) -> Reply | None:
        """The reply that this call got before the node was cut short.

        One with tool calls stands even if the prompt has changed, as after an upgrade: they may have been made.
        """
        stored = self._journal.entries(place) if self._journal else {}
        if key in stored:
            return Reply.load(stored[key])
        acted = (reply for reply in map(Reply.load, stored.values()) if reply.usable and reply.message.tool_calls)
        return next((replace(reply, message=without_thinking(reply.message)) for reply in acted), None)

    async def ask(self, role: str, request: Request) -> Reply | None:
        """A reply with something in it, or None."""
        return (await self.converse(role, request))[0]

    async def converse(self, role: str, request: Request) -> tuple[Reply | None, Prompt]:
        """As `ask`, with the prompt that was answered: after an empty or cut-off reply, it has one more message."""
        reply = await self.call(role, request)
        if not reply.usable:
            again = render("backends/models/again", cut_off=reply.cut_off, fault="", as_json=False)
            reply = await self.call(role, request := replace(request, prompt=request.prompt.then(HumanMessage(again))))
        return reply if reply.usable else None, request.prompt

    async def ask_for(self, role: str, prompt: Prompt, schema: Schema, read: Callable[[Any], T]) -> T | None:
        """A JSON reply that `read` accepts. Its ValueError is told to the model, which is asked twice more at most."""
        unusable = 0
        for _ in range(_ASKS):
            reply = await self.call(role, Request(prompt, schema))
            fault = ""
            if reply.usable:
                try:
                    return _best(json_values(reply.text), read)
                except ValueError as error:
                    fault = faults_of(error) if isinstance(error, ValidationError) else str(error)
            elif (unusable := unusable + 1) == 2:
                break
            again = render("backends/models/again", cut_off=reply.cut_off, fault=fault, as_json=True)
            prompt = prompt.then(*([AIMessage(clip(reply.text, 2000))] if fault else []), HumanMessage(again))
        return None


def _best(values: list[Any], read: Callable[[Any], T]) -> T:
    """The last object that fits, since models put drafts and examples first. One may be wrapped in another."""
    inner = [only for value in values if isinstance(value, dict) and len(value) == 1 for only in value.values()]
    faults = []
    for value in [*reversed(values), *(value for value in inner if isinstance(value, dict))]:
        try:
            return read(value)
        except ValueError as error:
            faults.append(error)
    raise faults[0] if faults else ValueError("it has no JSON object")
