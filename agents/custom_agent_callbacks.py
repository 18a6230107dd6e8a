"""Watch a user's own agent through LangChain's callbacks: count its model calls, and journal its tool calls."""

import threading
import time
from dataclasses import dataclass
from typing import Any
from uuid import UUID

from langchain_core.callbacks import BaseCallbackHandler
from langchain_core.messages import AIMessage, BaseMessage
from langchain_core.outputs import LLMResult
from langchain_core.tools import ToolException
from langgraph.errors import GraphBubbleUp
from langgraph.prebuilt.tool_node import ToolInvocationError
from pydantic import ValidationError
from pydantic_core import to_jsonable_python

from evomagentic.agents.prompting import say, shown_call
from evomagentic.backends.models.prices import usage_of
from evomagentic.backends.storage.journal import Effect
from evomagentic.core.clipping import storable
from evomagentic.core.concurrency import raise_if_stopped
from evomagentic.core.errors import LimitReachedError, QuestionError
from evomagentic.core.tool_spec import ToolSpec
from evomagentic.core.trace import TracedCall
from evomagentic.core.usage import Usage
from evomagentic.learning.messages import result_text
from evomagentic.runtime.run import Run
from evomagentic.runtime.side_effects import SideEffects, describe_call, earlier_result
from evomagentic.runtime.tasks import task_id
from evomagentic.runtime.tracing import ACTIONS


class NotRepeatedError(ToolInvocationError):
    """Keeps a tool from running. A `ToolNode` hands this kind of error to its model as the call's result."""

    def __init__(self, message: str) -> None:
        ToolException.__init__(self, message)
        self.message = message


@dataclass(frozen=True)
class _OpenCall:
    call: TracedCall
    effect: str | None
    started: float


class AgentCallbacks(BaseCallbackHandler):
    """Watches one turn. It blocks calls once the run has stopped, and repeats of side effects that already happened."""

    raise_error = True

    def __init__(self, run: Run, agent: str) -> None:
        self.usage = Usage()
        self.stopped_it = False
        """Whether a call was kept from starting, because of a limit or a question for the user."""
        self._run = run
        self._agent = agent
        self._lock = threading.Lock()
        self._effects = SideEffects(run)
        self._models: dict[UUID, tuple[float, dict[str, Any]]] = {}
        self._tools: dict[UUID, _OpenCall] = {}
        self._within_a_tool: set[UUID] = set()
        # Under the same task's id, a graph goes on from its own checkpoint, and has the calls that it made before.
        self._task = task_id()
        for entry in self._entries():
            if entry.get("task") == self._task and entry.get("effect"):
                self._effects.claim([entry["call"]["name"], entry["call"]["args"]])

    @property
    def work(self) -> str:
        """The turn's tool calls in short, for the manager and the critic."""
        return "\n".join(shown_call(entry["shown_as"], entry["text"]) for entry in self._entries())

    def _entries(self) -> list[dict[str, Any]]:
        return [entry for entry in self._run.actions if "task" in entry and entry["turn"] == self._run.turn]

    def on_chain_start(self, *given: Any, run_id: UUID, parent_run_id: UUID | None = None, **more: Any) -> None:
        if parent_run_id in self._within_a_tool:
            self._within_a_tool.add(run_id)

    def on_chat_model_start(self, serialized: Any, messages: Any, *, run_id: UUID, **more: Any) -> None:
        self._may_start()
        self._models[run_id] = time.monotonic(), more.get("metadata") or {}

    def on_llm_end(self, response: LLMResult, *, run_id: UUID, **more: Any) -> None:
        started, about = self._models.pop(run_id, (time.monotonic(), {}))
        message, seconds = getattr(response.generations[0][0], "message", AIMessage("")), time.monotonic() - started
        provider, name = about.get("ls_provider", ""), about.get("ls_model_name", "")
        usage = usage_of(message, provider, self._run.settings.prices, seconds, name)
        with self._lock:
            self.usage += usage

    def on_tool_start(
        self,
        serialized: dict[str, Any],
        input_str: str,
        *,
        run_id: UUID,
        parent_run_id: UUID | None = None,
        **more: Any,
    ) -> None:
        """Journal the start of a call. A tool called by another tool counts as part of the outer call."""
        self._within_a_tool.add(run_id)
        if parent_run_id in self._within_a_tool:
            return
        self._may_start()
        arguments = to_jsonable_python(more.get("inputs", {"input": input_str}) or {}, fallback=str)
        spec = ToolSpec.of({"name": serialized["name"], "metadata": more.get("metadata")}, self._run.settings.read_only)
        about = {"agent": self._agent, "turn": self._run.turn, "read_only": spec.read_only}
        call = TracedCall.model_validate({"name": serialized["name"], "args": arguments, "declared": (), **about})
        self._run.announce("tool", self._agent, describe_call(call.name, arguments, 60))
        with self._lock:
            effect = None if call.read_only else self._effects.claim([call.name, arguments])
        self._tools[run_id] = _OpenCall(call, effect, time.time())
        if effect is None:
            return
        try:
            earlier = earlier_result(self._run, effect, f"The call {describe_call(call.name, arguments)}")
        except QuestionError:
            self.stopped_it = True
            raise
        if earlier is not None:
            self._finish(run_id, note := say("not_repeated", result=earlier), earlier, replayed=True)
            raise NotRepeatedError(note)
        Effect(self._run.journal, effect).start()

    def on_tool_end(self, output: Any, *, run_id: UUID, **more: Any) -> None:
        text = storable(result_text(output) if isinstance(output, BaseMessage) else str(output))
        self._finish(run_id, text, None if getattr(output, "status", "") == "error" else text)

    def on_tool_error(self, error: BaseException, *, run_id: UUID, **more: Any) -> None:
        if isinstance(error, GraphBubbleUp):  # It runs again after a person's answer.
            if opened := self._tools.pop(run_id, None):
                Effect(self._run.journal, opened.effect).withdraw()
            return
        nothing_happened = isinstance(error, ToolException | ValidationError)
        self._finish(run_id, storable(f"Error: {error}"), None, "" if nothing_happened else type(error).__name__)

    def _may_start(self) -> None:
        try:
            raise_if_stopped()
        except LimitReachedError:
            self.stopped_it = True
            raise

    def _finish(self, run_id: UUID, text: str, result: str | None, error: str = "", replayed: bool = False) -> None:
        """Journal the end of a call. With neither a `result` nor an `error`, the call had no effect."""
        if (opened := self._tools.pop(run_id, None)) is None:
            return
        ok = result is not None
        call = opened.call.model_copy(update={"result": text, "status": "ok" if ok else "error"})
        if opened.effect and not ok:
            self._effects.release(opened.effect)
        entry = {
            "call": call.model_dump(),
            "text": self._run.shortened(text),
            "shown_as": describe_call(call.name, call.args),
            "effect": opened.effect if ok else None,
            "replayed": replayed,
            "at": opened.started,
            "turn": call.turn,
            "task": self._task,
        }
        effect, kept = Effect(self._run.journal, opened.effect), {f"{ACTIONS}agent/{run_id}": entry}
        if result is None:
            effect.fail(error, kept) if error else effect.withdraw(kept)
        else:
            effect.finish(result, kept)
