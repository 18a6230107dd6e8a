"""The `Workshop` that lends learners a sandbox and models, and the limit on learning's tokens."""

import json
import logging
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import cache, partial
from pathlib import Path
from typing import Any

from langchain_core.messages import AIMessage, BaseMessage, HumanMessage, ToolCall, ToolMessage
from sqlalchemy import select

from evomagentic.backends.models.caller import ModelCaller
from evomagentic.backends.models.pool import ModelPool
from evomagentic.backends.models.prompt import Part, Prompt, Request
from evomagentic.backends.sandbox.protocol import Sandbox
from evomagentic.backends.sandbox.workshop import SandboxWorkshop
from evomagentic.backends.storage.home import Home
from evomagentic.backends.storage.tables import runs
from evomagentic.core.budget import BudgetMeter
from evomagentic.core.concurrency import run_blocking
from evomagentic.core.errors import OutageError, PostponedError, RefusedError
from evomagentic.core.learner import Learner, Workshop
from evomagentic.core.ledgers import ASSISTANT
from evomagentic.core.result import Result
from evomagentic.core.settings import Settings
from evomagentic.core.task import Task
from evomagentic.core.trace import Trace, TracedCall, TracedMessage
from evomagentic.core.usage import Usage
from evomagentic.memory.rule_teacher import conversation

LEARNING_SHARE = 0.25
"""By default, learning's own model calls use at most this share of the tokens that the runs used."""

_log = logging.getLogger("evomagentic")
_RUNS_COUNTED = 1000
_REPLY_TOKENS, _TOKENS_PER_UNCOUNTED_CALL, _BYTES_PER_TOKEN = 300, 1000, 3.5
_CALLS_PER_JOB = 2
"""A job is not interrupted once it has begun, so it starts only when the allowance covers this many calls."""


def is_built_in(learner: Learner) -> bool:
    return type(learner).__module__.startswith("evomagentic.")


@contextmanager
def rationed(learner: Learner, workshop: Workshop, home: Home, settings: Settings) -> Iterator[None]:
    """Limit one learner's `study` to `LEARNING_SHARE`. Work beyond that is postponed until after a later run.

    There is no limit if the user has named a teacher, has chosen the learners with `learn`, or wrote this learner.
    """
    if (
        settings.learn != "auto"
        or settings.teacher
        or not (is_built_in(learner) and isinstance(workshop, ModelWorkshop))
    ):
        yield
        return
    workshop.allowance, workshop.begun = cache(partial(_allowance, home, settings.namespace)), False
    try:
        with suppress(PostponedError):
            yield
    finally:
        workshop.allowance = None


def _allowance(home: Home, namespace: str) -> float:
    """The tokens that learning may still spend: its share of the latest runs' tokens, less what it has spent."""
    query = select(runs.c.result["usage"], runs.c.result["learning_usage"]).filter_by(namespace=namespace)
    with home.engine.connect() as connection:
        rows = connection.execute(query.order_by(runs.c.started.desc()).limit(_RUNS_COUNTED)).all()
    return sum(LEARNING_SHARE * _tokens(Usage(**used or {})) - _tokens(Usage(**spent or {})) for used, spent in rows)


def _tokens(usage: Usage) -> int:
    return usage.tokens or usage.calls * _TOKENS_PER_UNCOUNTED_CALL


class ModelWorkshop(SandboxWorkshop):
    """A `Workshop` with a sandbox and the host's models. `solve` runs the host's team on a task."""

    def __init__(
        self,
        sandbox: Callable[[], Sandbox] | None,
        meter: BudgetMeter,
        say: Callable[[str], None],
        caller: ModelCaller,
        solve: Callable[[Settings, Task], Result],
    ) -> None:
        super().__init__(meter, say, sandbox)
        self._caller = caller
        self._solve = solve
        self.allowance: Callable[[], float] | None = None
        """Gives the tokens that may be spent. It is set by `rationed`, and None means no limit."""
        self.begun = False

    def can_ask(self) -> bool:
        return self.allowance is None or self.allowance() - _tokens(self._meter.spent) > _CALLS_PER_JOB * _REPLY_TOKENS

    def _check_allowance(self, text: str, calls: int) -> None:
        needed = calls * (len(text.encode(errors="replace")) / _BYTES_PER_TOKEN + _REPLY_TOKENS)
        if calls and self.allowance and self.allowance() - _tokens(self._meter.spent) < needed:
            raise PostponedError("Learning has used its share of the tokens, and goes on after later runs.")
        self.begun = True

    def next_message(self, trace: Trace) -> TracedMessage | None:
        tools = tuple(tool.model_dump(include={"name", "description", "parameters"}) for tool in trace.tools)
        shape = f"Reply in JSON of this schema: {json.dumps(trace.output_schema)}" if trace.output_schema else ""
        prompt = Prompt("\n\n".join(filter(None, [*trace.instructions, shape])), exchange=tuple(_messages(trace)))
        self._check_allowance(f"{prompt.system}{tools}{[message.content for message in prompt.exchange]}", 1)
        try:
            reply = run_blocking(self._caller.ask(ASSISTANT, Request(prompt, tools=tools, free_text=True)))
        except RefusedError:
            return None
        if reply is None:
            return None
        calls = (TracedCall(name=call["name"], args=call["args"]) for call in reply.message.tool_calls)
        return TracedMessage(role="assistant", text=reply.text, calls=tuple(calls))

    def ask(self, role: str, text: str) -> str | None:
        self._check_allowance(text, 0 if self.begun else _CALLS_PER_JOB)
        reply = run_blocking(self._caller.ask(role, Request(Prompt(parts=(Part(text),)))))
        return reply.text if reply else None

    def ask_for(self, role: str, text: str, schema: dict[str, Any]) -> dict[str, Any] | None:
        def read(value: Any) -> dict[str, Any]:
            if missing := [key for key in schema.get("required", []) if key not in value]:
                raise ValueError(f"{missing[0]} is missing")
            return dict(value)

        self._check_allowance(text, 0 if self.begun else _CALLS_PER_JOB)
        return run_blocking(self._caller.ask_for(role, Prompt(parts=(Part(text),)), schema, read))

    def is_local(self, role: str) -> bool:
        return self._caller.is_local(role)

    def solve(self, text: str, files: Sequence[Path] = ()) -> str | None:
        self._meter.check()
        self._check_allowance(text, 0 if self.begun else _CALLS_PER_JOB)
        result = self._solve(self._meter.settings, Task(text=text, files=tuple(files)))
        for role, usage in result.usage_by_role.items():
            self._meter.add(role, usage)
        if result.status == "failed":
            raise OutageError(result.reason)
        return result.answer if result.status == "done" else None


def workshop_of(
    meter: BudgetMeter, models: ModelPool | None = None, say: Callable[[str], None] = _log.info
) -> Workshop:
    """Make a workshop outside the graph, with the sandbox in the meter's settings. With no team, it solves no task."""
    if models is None:
        return SandboxWorkshop(meter, say)
    unsolved = Result(run_id="", status="incomplete", answer="", reason="There is no team.")
    caller = ModelCaller(models, meter, None, "study", lambda kind, role, text: None)
    return ModelWorkshop(None, meter, say, caller, lambda settings, task: unsolved)


def _messages(trace: Trace) -> Iterator[BaseMessage]:
    for place, message in enumerate(conversation(trace)):
        calls = [ToolCall(name=c.name, args=c.args, id=f"m{place:04}c{n:03}") for n, c in enumerate(message.calls)]
        yield AIMessage(message.text, tool_calls=calls) if message.role == "assistant" else HumanMessage(message.text)
        for call, made in zip(calls, message.calls, strict=True):
            yield ToolMessage(made.result, tool_call_id=call["id"])
