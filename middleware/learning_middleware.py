"""The middleware's hooks. Each one's work is blocking code, which its async twin runs on a thread."""

import asyncio
from collections.abc import Awaitable, Callable, Sequence
from typing import Any

from langchain.agents.middleware.types import (
    AgentMiddleware,
    ModelCallResult,
    ModelRequest,
    ModelResponse,
    ToolCallRequest,
)
from langchain_core.language_models import BaseChatModel
from langchain_core.messages import ToolMessage
from langgraph.config import get_config
from langgraph.errors import GraphBubbleUp
from langgraph.runtime import Runtime
from langgraph.types import Command

from evomagentic.core.learner import Learner
from evomagentic.core.result import Result
from evomagentic.core.settings import Settings
from evomagentic.learning.host import Host
from evomagentic.learning.messages import maker_of
from evomagentic.middleware.agent_run import AgentRun, LearningState
from evomagentic.middleware.model_proxy import AskCheapModel
from evomagentic.middleware.model_step import ModelStep
from evomagentic.middleware.surroundings import RESULT, Surroundings
from evomagentic.middleware.tool_calls import LearnersCall

ToolResult = ToolMessage | Command[Any]


class LearningMiddleware(AgentMiddleware[LearningState, Any, Any]):
    """Makes a `create_agent` or `create_deep_agent` agent learn from its requests.

    It records each request, gives the model the rules and notes that apply, makes the read-only look-ups that the model
    would ask for next, and lets approved skills serve requests. With nothing learned, the model's requests are
    unchanged. A fault in learning is logged to `evomagentic`, and the agent goes on without it.

    The agent's output gains `result`, unless your own state has that key. `result.run_id` is what `feedback` takes.
    Each of the agent's messages has it too, as `response_metadata["run_id"]`.

    Args:
        settings: Name the home and the namespace. By default, those of the environment and `evomagentic.toml`.
        shadow: Learn, and change nothing. `evomagentic stats` then says what skills would have served.
        learners: Your own learners, which are asked after the built-in ones.
        cheap_model: A cheaper model, or its name, for the requests that it is good enough for. It needs `max_error`.

    Raises:
        InputError: `settings`, a learner or `cheap_model` is not valid.

    Example:
        >>> agent = create_agent(model, tools, middleware=[LearningMiddleware(Settings(read_only=["get_order"]))])
        >>> out = agent.invoke({"messages": [("user", "Refund order 1207.")]}, context={"subject": "customer-7"})
        >>> feedback(out["result"].run_id, good=True)
    """

    state_schema = LearningState

    def __init__(
        self,
        settings: Settings | None = None,
        shadow: bool = False,
        learners: Sequence[Learner] = (),
        *,
        cheap_model: str | BaseChatModel | None = None,
    ) -> None:
        self._host = Host(settings, learners, shadow, cheap_model)

    def wait(self) -> None:
        """Block until all finished requests have been learned from. That otherwise happens in the background.

        Call it before a serverless function returns. If the database is down, it returns and the runs stay queued.
        """
        self._host.wait()

    def wrap_model_call(
        self, request: ModelRequest[Any], handler: Callable[[ModelRequest[Any]], ModelResponse[Any]]
    ) -> ModelCallResult[Any]:
        step = ModelStep(self._host, request)
        try:
            return step.ended(handler(step.request))
        except AskCheapModel:
            pass
        try:
            tried: Any = handler(step.cheap_request())
        except GraphBubbleUp:
            raise
        except Exception as error:  # noqa: BLE001 - the main model takes over, and `runs why` shows the error
            tried = error
        return step.ended(tried if step.is_usable(tried) else handler(step.request))

    async def awrap_model_call(
        self, request: ModelRequest[Any], handler: Callable[[ModelRequest[Any]], Awaitable[ModelResponse[Any]]]
    ) -> ModelCallResult[Any]:
        step = await asyncio.to_thread(ModelStep, self._host, request)
        try:
            return await asyncio.to_thread(step.ended, await handler(step.request))
        except AskCheapModel:
            pass
        try:
            tried: Any = await handler(step.cheap_request())
        except GraphBubbleUp:
            raise
        except Exception as error:  # noqa: BLE001 - as above
            tried = error
        is_usable = await asyncio.to_thread(step.is_usable, tried)
        return await asyncio.to_thread(step.ended, tried if is_usable else await handler(step.request))

    def wrap_tool_call(self, request: ToolCallRequest, handler: Callable[[ToolCallRequest], ToolResult]) -> ToolResult:
        if not maker_of(request.tool_call["id"]):
            return handler(request)
        call = LearnersCall(self._host, request)
        if earlier := call.begin():
            return earlier
        try:
            result = handler(request)
        except Exception as error:  # noqa: BLE001 - raised again unless it is of a look-up that nobody asked for
            return call.failed(error)
        call.end(result)
        return result

    async def awrap_tool_call(
        self, request: ToolCallRequest, handler: Callable[[ToolCallRequest], Awaitable[ToolResult]]
    ) -> ToolResult:
        if not maker_of(request.tool_call["id"]):
            return await handler(request)
        call = LearnersCall(self._host, request)
        if earlier := await asyncio.to_thread(call.begin):
            return earlier
        try:
            result = await handler(request)
        except Exception as error:  # noqa: BLE001 - as above
            return await asyncio.to_thread(call.failed, error)
        await asyncio.shield(asyncio.to_thread(call.end, result))
        return result

    def after_agent(self, state: LearningState, runtime: Runtime[Any]) -> dict[str, Any]:
        answer = "".join(message.text for message in state["messages"][-1:])
        result = Result(run_id="", status="done", answer=answer, reason="The agent answered. The run was not recorded.")
        update: dict[str, Any] = {"learning_progress": None}
        with self._host.guard("record the run"):
            result = AgentRun(self._host, state, runtime).finish(state.get("structured_response"))
        with self._host.guard("give the result"):
            update |= {RESULT: result} if Surroundings(get_config(), state).may_give_result else {}
        return update

    async def aafter_agent(self, state: LearningState, runtime: Runtime[Any]) -> dict[str, Any]:
        return await asyncio.to_thread(self.after_agent, state, runtime)
