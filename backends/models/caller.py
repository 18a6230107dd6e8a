"""A run's access to its models: within its budgets, counted by role, and never paying twice for one call."""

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
from evomagentic.core.budget import BudgetMeter
from evomagentic.core.clipping import clip
from evomagentic.core.errors import ModelRefusalError, faults_of
from evomagentic.core.events import Announce, wants_tokens
from evomagentic.core.schemas import Schema
from evomagentic.core.templates import render

T = TypeVar("T")

_MOST_ATTEMPTS = 3


class ModelCaller:
    """Makes one node's model calls. `scope` is its key in the journal, and is the same when the node runs again."""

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
        """Return the reply that this call got before the node was interrupted, if any.

        A reply with tool calls is reused even if the prompt has changed, as after an upgrade, since they may have run.
        """
        stored = self._journal.entries(place) if self._journal else {}
        if key in stored:
            return Reply.load(stored[key])
        acted = (reply for reply in map(Reply.load, stored.values()) if reply.usable and reply.message.tool_calls)
        return next((replace(reply, message=without_thinking(reply.message)) for reply in acted), None)

    async def ask(self, role: str, request: Request) -> Reply | None:
        """Call the model, retrying once after an empty or cut-off reply. None if that fails too."""
        return (await self.converse(role, request))[0]

    async def converse(self, role: str, request: Request) -> tuple[Reply | None, Prompt]:
        """Like `ask`, and also return the prompt that was last sent, which has one more message after a retry."""
        reply = await self.call(role, request)
        if not reply.usable:
            again = render("backends/models/again", cut_off=reply.cut_off, fault="", as_json=False)
            reply = await self.call(role, request := replace(request, prompt=request.prompt.then(HumanMessage(again))))
        return reply if reply.usable else None, request.prompt

    async def ask_for(self, role: str, prompt: Prompt, schema: Schema, read: Callable[[Any], T]) -> T | None:
        """Ask for JSON and return `read` of it, or None after three tries. A ValueError is fed back to the model."""
        unusable = 0
        for _ in range(_MOST_ATTEMPTS):
            reply = await self.call(role, Request(prompt, schema))
            fault = ""
            if reply.usable:
                try:
                    return _read_last_valid(json_values(reply.text), read)
                except ValueError as error:
                    fault = faults_of(error) if isinstance(error, ValidationError) else str(error)
            elif (unusable := unusable + 1) == 2:
                break
            again = render("backends/models/again", cut_off=reply.cut_off, fault=fault, as_json=True)
            prompt = prompt.then(*([AIMessage(clip(reply.text, 2000))] if fault else []), HumanMessage(again))
        return None


def _read_last_valid(values: list[Any], read: Callable[[Any], T]) -> T:
    """Read the last object that is valid, since models put drafts first. Failing that, try unwrapping each."""
    inner = [only for value in values if isinstance(value, dict) and len(value) == 1 for only in value.values()]
    faults = []
    for value in [*reversed(values), *(value for value in inner if isinstance(value, dict))]:
        try:
            return read(value)
        except ValueError as error:
            faults.append(error)
    raise faults[0] if faults else ValueError("it has no JSON object")
