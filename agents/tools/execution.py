"""Carries out a model's tool calls through LangGraph's `ToolNode`, with approvals and the journal around it.

A tool's error is sent back to the model, which can often correct the call.
"""

import json
import time
from collections.abc import Sequence
from contextlib import nullcontext
from dataclasses import dataclass, field
from functools import partial
from typing import Any

from langchain_core.messages import BaseMessage, ToolCall, ToolMessage, messages_from_dict, messages_to_dict
from langchain_core.tools import BaseTool, ToolException
from langgraph.errors import GraphBubbleUp, ParentCommand
from langgraph.prebuilt.tool_node import ToolInvocationError
from langgraph.types import Command
from pydantic import ValidationError
from pydantic_core import to_jsonable_python

from evomagentic.agents.prompting import say
from evomagentic.agents.tools.tool_node import ToolSet, settled_arguments
from evomagentic.agents.tools.workspace import BUILT_IN, EDITING, FAILED, WEB_NAMES, proposal
from evomagentic.backends.models.content import text_of
from evomagentic.backends.models.prompt import digest
from evomagentic.backends.storage.journal import Effect
from evomagentic.core.clipping import storable
from evomagentic.core.concurrency import raise_if_stopped
from evomagentic.core.errors import InputError, LimitReachedError, OutageError, QuestionError, faults_of
from evomagentic.core.ledgers import VISION
from evomagentic.core.tool_spec import function_of, is_read_only
from evomagentic.core.trace import BY_READ_AHEAD, TracedCall, TracedProgram
from evomagentic.core.usage import Usage
from evomagentic.learning.messages import maker_of, result_text
from evomagentic.runtime.questions import approval, refusal
from evomagentic.runtime.run import LONGEST_OUTPUT, Run
from evomagentic.runtime.side_effects import SideEffects, describe_call, earlier_result
from evomagentic.runtime.tasks import run_as_tasks
from evomagentic.runtime.tracing import ACTIONS

STOPS = (GraphBubbleUp, LimitReachedError, OutageError, QuestionError)
"""The errors that end the node. Any other error in a user's tool or agent fails only that call."""

LONGEST_RESULT = 100_000
"""The most characters of a user's tool's result. Past it, the model gets the head, the tail and a file's path."""


@dataclass
class ToolStep:
    """One call that a model asked for, and what came of it."""

    call: ToolCall
    tool: BaseTool | None
    key: str = ""
    """The journal key of the result."""
    effect: str | None = None
    """The journal key of the side effect, if the call may have one."""
    approved: bool | None = None
    asked_at: tuple[float, int] = (0, 0)
    messages: list[BaseMessage] = field(default_factory=list)
    """The call's `ToolMessage`, and any others that the tool added with a `Command`."""
    to_parent: Command[Any] | None = None

    @property
    def reply(self) -> ToolMessage:
        return next(m for m in self.messages if isinstance(m, ToolMessage) and m.tool_call_id == self.call["id"])

    @property
    def built_in(self) -> bool:
        return bool(self.tool and (self.tool.metadata or {}).get(BUILT_IN))

    def described(self, limit: int = 200) -> str:
        return describe_call(self.call["name"], self.call["args"], limit)


class ToolExecutor:
    """Serves one agent for one turn."""

    def __init__(self, run: Run, agent: str, tools: Sequence[BaseTool]) -> None:
        self._run = run
        self._agent = agent
        self._tools = {tool.name: tool for tool in tools}
        self._user_tools = ToolSet.of([tool for tool in tools if not (tool.metadata or {}).get(BUILT_IN)])
        self._effects = SideEffects(run)

    async def execute(self, calls: Sequence[ToolCall], conversation: Sequence[BaseMessage]) -> list[ToolStep]:
        """Every approval is asked for first. Then the built-in tools run in order, and the user's side by side.

        `conversation` ends with the message that asks for the calls. A tool that takes the state finds it there.
        """
        steps = [self._prepare(call, (time.time(), place)) for place, call in enumerate(calls)]
        for step in steps:
            if not step.messages:
                self._run.announce("tool", self._agent, step.described(60))
            if step.built_in and not step.messages:
                self._run_built_in(step)
        updates = {name: value for entry in self._run.actions for name, value in entry.get("update", {}).items()}
        state = {**updates, "messages": list(conversation)}
        users = [step for step in steps if step.tool and not step.built_in]
        with self._run.changes.acting() if any(step.effect for step in users) else nullcontext():
            await run_as_tasks(self._run, [partial(self._run_user_tool, step, state) for step in users])
        for step in steps:
            if step.effect and step.reply.status == "error":
                self._effects.release(step.effect)
            if step.to_parent:
                raise ParentCommand(step.to_parent)
        return steps

    def _prepare(self, call: ToolCall, asked_at: tuple[float, int]) -> ToolStep:
        """Make a call's step, asking for approval if needed. A refused or already made call gets its result here."""
        run, identity = self._run, [call["name"], call["args"]]
        step = ToolStep(call, self._tools.get(call["name"]), asked_at=asked_at)
        if step.tool is None:
            return self._skip(step, f"Error: there is no tool {call['name']!r}. You have: {', '.join(self._tools)}.")
        if not step.built_in and not is_read_only(step.tool):
            arguments = settled_arguments(step.tool, call["args"])
            step.effect = None if arguments is None else self._effects.claim([call["name"], arguments])
        if run.has_done(identity):
            step.key = run.next_action(identity)
            return self._read_back(step)
        earlier = earlier_result(run, step.effect, f"The call {step.described()}") if step.effect else None
        if earlier is None and (question := self._approval_question(step, step.tool)):
            refused = refusal(run, question)
            step.approved = refused is None
            if refused:
                return self._skip(step, refused)
        step.key = run.next_action(identity)
        if earlier is not None:
            self._finish(step, [self._message(step, say("not_repeated", result=earlier))], replayed=True)
        return step

    def _approval_question(self, step: ToolStep, tool: BaseTool) -> str | None:
        """Return the question to ask, if the call needs approval. Conditions see arguments with types and defaults."""
        run, given = self._run, step.call["args"]
        if not run.settings.approve:
            return None
        has_effects = step.effect is not None and run.services.is_users(tool)
        if (opening := approval(run, tool.name, settled_arguments(tool, given) or given, has_effects)) is None:
            return None
        edit = proposal(run.workspace, tool.name, given) if step.built_in else None
        arguments = json.dumps(given, ensure_ascii=False, sort_keys=True)
        return opening + (edit or f"The team wants to call {tool.name} with {arguments}.")

    def _skip(self, step: ToolStep, reason: str) -> ToolStep:
        step.key = f"{ACTIONS}{self._run.place}/not made/{digest([step.call['name'], step.call['args']])}"
        if self._run.journal.get(step.key):
            return self._read_back(step)
        self._finish(step, [self._message(step, reason, failed=True)])
        return step

    def _run_built_in(self, step: ToolStep) -> None:
        assert step.tool is not None
        raise_if_stopped()
        run, more, seen = self._run, dict[str, Any](), self._run.meter.usage.get(VISION)
        try:
            with run.changes.acting() if step.tool.name in EDITING | WEB_NAMES else nullcontext():
                text, failed = step.tool.invoke(step.call["args"]), False
        except ValidationError as error:
            text, failed = f"Error: {faults_of(error)}.", True
        except InputError as error:
            text, failed = f"Error: {error}", True
        if (spent := run.meter.usage.get(VISION)) and spent != seen:
            more[VISION] = spent.model_dump()
        if step.tool.name == "run_python" and not failed:
            ran = {"code": step.call["args"]["code"], "output": run.shortened(text), "ok": not FAILED.search(text)}
            more["program"] = TracedProgram(**ran, agent=self._agent, turn=run.turn).model_dump()
        self._finish(step, [self._message(step, text, failed)], **more)

    async def _run_user_tool(self, step: ToolStep, state: dict[str, Any]) -> None:
        if step.messages:
            return
        run = self._run
        raise_if_stopped()
        (effect := Effect(run.journal, step.effect)).start({"outside/called": {}})
        try:
            output = await self._user_tools.call(step.call, state)
        except GraphBubbleUp:
            effect.withdraw()  # LangGraph runs a call that was interrupted for a person's answer again, by design.
            raise
        except STOPS:
            raise
        except Exception as error:  # noqa: BLE001 - a user's tool may raise anything, and the model is told
            self._record_error(step, error)
            return
        step.to_parent = output.to_parent
        self._finish(step, output.messages, update=output.update)
        if step.reply.status == "error":
            run.note_outside(broken=maker_of(step.call["id"]) != BY_READ_AHEAD)

    def _record_error(self, step: ToolStep, error: Exception) -> None:
        """Journal an error. Invalid arguments and `ToolException` mean no effect; after any other, it is unknown."""
        if isinstance(error, ToolInvocationError):
            assert step.tool is not None
            if settled_arguments(step.tool, step.call["args"]) is None:
                return self._finish(step, [self._message(step, error.message, failed=True)])
            error = error.source  # From within the tool, so perhaps after its effect.
        self._run.note_outside(broken=maker_of(step.call["id"]) != BY_READ_AHEAD)
        if isinstance(error, ToolException):
            return self._finish(step, [self._message(step, f"Error: {error}", failed=True)])
        kind = type(error).__name__
        return self._finish(step, [self._message(step, f"Error: {kind}: {error}", failed=True)], unknown_end=kind)

    def _message(self, step: ToolStep, text: str, failed: bool = False) -> ToolMessage:
        status = "error" if failed else "success"
        return ToolMessage(text, tool_call_id=step.call["id"], name=step.call["name"], status=status)

    def _finish(self, step: ToolStep, messages: list[BaseMessage], unknown_end: str = "", **more: Any) -> None:
        """Journal the result, the traced call and the end of the side effect in one transaction."""
        run, step.messages = self._run, messages
        reply, whole = step.reply, storable(result_text(step.reply))
        limit, failed = LONGEST_OUTPUT if step.built_in else LONGEST_RESULT, reply.status == "error"
        if isinstance(reply.content, str) or len(whole) > limit:
            reply.content = run.shortened(text_of(reply), limit)
        self._set_message_ids(step)
        entry = {"text": storable(text_of(reply)), "call": self._traced(step, whole).model_dump(), **more}
        entry |= {"at": step.asked_at[0], "place": step.asked_at[1], "turn": run.turn}
        if len(messages) > 1 or reply.artifact is not None or not isinstance(reply.content, str):
            entry["messages"] = messages_to_dict(messages)
        if step.effect and not failed:
            entry |= {"effect": step.effect, "shown_as": step.described()}
        effect = run.ending(None if more.get("replayed") else step.effect)
        kept = {step.key: to_jsonable_python(entry, fallback=str, bytes_mode="base64")}
        if unknown_end:
            effect.fail(unknown_end, kept)
        else:
            effect.withdraw(kept) if failed else effect.finish(str(entry["text"]), kept)

    def _read_back(self, step: ToolStep) -> ToolStep:
        entry = self._run.journal.get(step.key) or {}
        failed = entry.get("call", {}).get("status", "ok") != "ok"
        step.messages = messages_from_dict(entry.get("messages", [])) or [self._message(step, entry["text"], failed)]
        self._set_message_ids(step)
        if VISION in entry:  # A call that is read back still costs what it did.
            self._run.meter.usage[VISION] = Usage(**entry[VISION])
        return step

    def _set_message_ids(self, step: ToolStep) -> None:
        """Give messages ids that are the same when the node runs again, so that a stream shows each once."""
        for place, message in enumerate(step.messages):
            message.id = message.id or digest([self._run.state["run_id"], step.key, step.call["id"], place])

    def _traced(self, step: ToolStep, result: str) -> TracedCall:
        tool, failed = step.tool, step.reply.status == "error"
        known = tool is not None and (step.built_in or self._run.services.is_users(tool))
        return TracedCall(
            name=step.call["name"],
            args=step.call["args"],
            result=result,
            status="refused" if step.approved is False else "error" if failed else "ok",
            approved=step.approved,
            read_only=bool(tool and is_read_only(tool)),
            built_in=step.built_in,
            agent=maker_of(step.call["id"]) or self._agent,
            turn=self._run.turn,
            declared=tuple(function_of(tool)["parameters"].get("properties", ())) if tool and known else None,
        )
