"""The middleware's hooks. Each one's work is blocking code, which its async twin runs on a thread."""

import asyncio
import logging
import time
from collections.abc import Awaitable, Callable, Sequence
from functools import cache
from typing import Any, cast

from langchain.agents.middleware.types import (
    AgentMiddleware,
    ExtendedModelResponse,
    ModelCallResult,
    ModelRequest,
    ModelResponse,
    ToolCallRequest,
)
from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessage, BaseMessage, SystemMessage, ToolMessage
from langgraph.runtime import Runtime
from langgraph.types import Command

from evomagentic.core.learner import Learner
from evomagentic.core.ledgers import ASSISTANT
from evomagentic.core.result import Result
from evomagentic.core.settings import Settings
from evomagentic.middleware.agent_run import AgentRun
from evomagentic.middleware.agent_state import LearningState
from evomagentic.middleware.host import Host
from evomagentic.middleware.model_proxy import ModelProxy
from evomagentic.middleware.skill_journal import JournalledCall, is_journalled
from evomagentic.middleware.tracing import SKILL_MESSAGE, place_of, view_of

ToolResult = ToolMessage | Command[Any]


class LearningMiddleware(AgentMiddleware[LearningState, Any, Any]):
    """Makes a `create_agent` or `create_deep_agent` agent learn from its requests.

    It records each request's trace, adds the rules and notes that apply to the system prompt, and lets a skill make
    the tool calls of a request that the agent has dealt with often enough. With nothing learned, the model's requests
    are unchanged. A fault in learning is logged to `evomagentic`, and the agent goes on without it.

    The agent's output gains `result`, whose `run_id` is what `feedback` takes.

    Args:
        settings: Name the home and the namespace. By default, those of the environment and `evomagentic.toml`.
        shadow: Learn, and change nothing. `evomagentic stats` then says what skills would have served.
        learners: Your own learners, which are asked after the built-in ones.

    Example:
        >>> agent = create_agent(model, tools, middleware=[LearningMiddleware()])
        >>> out = agent.invoke({"messages": [("user", "Refund order 1207.")]}, context={"subject": "customer-7"})
        >>> feedback(out["result"].run_id, good=True)
    """

    state_schema = LearningState

    def __init__(
        self, *, settings: Settings | None = None, shadow: bool = False, learners: Sequence[Learner] = ()
    ) -> None:
        self._host = Host(settings or Settings(), learners, shadow)

    def wait(self) -> None:
        """Block until all finished requests have been learned from. That otherwise happens in the background."""
        self._host.background.wait()

    def wrap_model_call(
        self, request: ModelRequest[Any], handler: Callable[[ModelRequest[Any]], ModelResponse[Any]]
    ) -> ModelCallResult[Any]:
        step = ModelStep(self._host, request)
        return step.ended(handler(step.request))

    async def awrap_model_call(
        self, request: ModelRequest[Any], handler: Callable[[ModelRequest[Any]], Awaitable[ModelResponse[Any]]]
    ) -> ModelCallResult[Any]:
        step = await asyncio.to_thread(ModelStep, self._host, request)
        return await asyncio.to_thread(step.ended, await handler(step.request))

    def wrap_tool_call(self, request: ToolCallRequest, handler: Callable[[ToolCallRequest], ToolResult]) -> ToolResult:
        if not is_journalled(request):
            return handler(request)
        call = JournalledCall(self._host, request)
        if earlier := call.begin():
            return earlier
        try:
            result = handler(request)
        except Exception:
            call.end(None)
            raise
        call.end(result)
        return result

    async def awrap_tool_call(
        self, request: ToolCallRequest, handler: Callable[[ToolCallRequest], Awaitable[ToolResult]]
    ) -> ToolResult:
        if not is_journalled(request):
            return await handler(request)
        call = JournalledCall(self._host, request)
        if earlier := await asyncio.to_thread(call.begin):
            return earlier
        try:
            result = await handler(request)
        except Exception:
            await asyncio.to_thread(call.end, None)
            raise
        await asyncio.shield(asyncio.to_thread(call.end, result))
        return result

    def after_agent(self, state: LearningState, runtime: Runtime[Any]) -> dict[str, Any]:
        answer = "".join(message.text for message in state["messages"][-1:])
        result = Result(run_id="", status="done", answer=answer, reason="The agent answered. The run was not recorded.")
        with self._host.guard("record the run"):
            result = AgentRun(self._host, state, runtime).finish(state.get("structured_response"))
        return {"result": result, "learning_progress": None}

    async def aafter_agent(self, state: LearningState, runtime: Runtime[Any]) -> dict[str, Any]:
        return await asyncio.to_thread(self.after_agent, state, runtime)


class ModelStep:
    """One call of the agent's model, or a skill's step in its place. `request` is what to hand on."""

    def __init__(self, host: Host, request: ModelRequest[Any]) -> None:
        self.request = self._given = request
        self._host = host
        self._run: AgentRun | None = None
        self._advice = ""
        self._is_decided = False
        self._skills: AIMessage | None = None
        with host.guard("take the request"):
            run = AgentRun(host, request.state, request.runtime)
            run.scratch.model = request.model
            self._advice, self._run = run.recall(), run
            system = _with_advice(request.system_message, self._advice)
            proxy = cast(BaseChatModel, ModelProxy(request.model, self._intercept))
            self.request = request.override(model=proxy, system_message=system)
        self._started = time.monotonic()

    def _intercept(self, messages: Any, tools: Sequence[Any], tool_choice: Any) -> AIMessage | list[BaseMessage]:
        """Other middleware may ask the model something of its own, or ask again after an error."""
        run = self._run
        assert run is not None
        with self._host.guard("serve a skill"):
            if not isinstance(messages, list) or not self._saw(messages, tools):
                return cast(list[BaseMessage], messages)
            if not self._is_decided and tool_choice in (None, "auto", "any", "required"):
                self._is_decided = True
                self._skills = run.skill_message(may_reply=self._given.response_format is None)
            self._is_decided, self._started = True, time.monotonic()
            if self._skills:
                return self._skills
            # Middleware that comes later may have written the system prompt anew.
            system = messages[0] if isinstance(messages[0], SystemMessage) else None
            if self._advice and not (system and self._advice in system.text):
                return [cast(SystemMessage, _with_advice(system, self._advice)), *messages[bool(system) :]]
        return cast(list[BaseMessage], messages)

    def _saw(self, messages: list[Any], tools: Sequence[Any]) -> bool:
        """Note what the model is shown, if these messages have the request."""
        assert self._run is not None
        if not all(isinstance(message, BaseMessage) for message in messages):
            return False
        if (place := place_of(self._run.progress.request_id, messages)) is not None:
            self._run.scratch.view = view_of(messages, place, tools, self._advice)
        return place is not None

    def ended(self, response: ModelResponse[Any]) -> ModelCallResult[Any]:
        if (run := self._run) is None:
            return response
        with self._host.guard("note the step"):
            message = next(message for message in response.result if isinstance(message, AIMessage))
            if not (message.id or "").startswith(SKILL_MESSAGE):
                run.progress.action, run.progress.planned = None, []
                run.meter.add(
                    ASSISTANT, self._host.usage_of(message, self._given.model, time.monotonic() - self._started)
                )
            given = self._given
            if not self._is_decided and self._saw(
                [*filter(None, [given.system_message]), *given.messages], given.tools
            ):
                _warn_of_order()
            run.progress.not_tools += [m.tool_call_id for m in response.result if isinstance(m, ToolMessage)]
            return ExtendedModelResponse(response, Command(update=run.checkpointed()))
        return response


def _with_advice(system: SystemMessage | None, advice: str) -> SystemMessage | None:
    """It comes last, so that a provider's cache of the prompt's start still holds."""
    if not advice or system is None:
        return SystemMessage(advice) if advice else system
    if isinstance(system.content, str):
        return system.model_copy(update={"content": f"{system.content}\n\n{advice}"})
    return system.model_copy(update={"content": [*system.content, {"type": "text", "text": f"\n\n{advice}"}]})


@cache
def _warn_of_order() -> None:
    logging.getLogger("evomagentic").warning(
        "No skill could serve a request, since middleware that comes after LearningMiddleware chose another model "
        "or rewrote the request. Put LearningMiddleware last in the list."
    )
