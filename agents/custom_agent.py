"""A user's `Agent` as a member of the team."""

import inspect
import json
import time
from collections.abc import Mapping, Sequence
from typing import Any

from langchain_core.callbacks import BaseCallbackHandler
from langchain_core.messages import BaseMessage, HumanMessage, convert_to_messages
from langchain_core.outputs import LLMResult
from langchain_core.runnables import Runnable, RunnableConfig, RunnableLambda
from langchain_core.runnables.config import ensure_config, merge_configs
from langchain_core.tools import BaseTool
from langgraph.pregel import Pregel
from pydantic import BaseModel

from evomagentic.agents.prompting import brief
from evomagentic.agents.tool_loop import ToolLoop
from evomagentic.agents.tools.execution import STOPS, is_read_only, wait_for
from evomagentic.backends.models.prices import cost
from evomagentic.backends.models.prompt import digest
from evomagentic.core.agent import Agent
from evomagentic.core.usage import Usage
from evomagentic.runtime.member import Report
from evomagentic.runtime.run import Run
from evomagentic.runtime.side_effects import at_most_once


class CustomAgent:
    def __init__(self, agent: Agent, tools: Sequence[BaseTool]) -> None:
        self.name = agent.name
        self._agent = agent
        self.tools = tools
        self.harmless = agent.read_only if agent.run else all(map(is_read_only, tools))

    def offer(self, run: Run) -> str:
        return self._agent.description

    async def act(self, run: Run, instruction: str) -> Report:
        prompt = brief(run, "own", agent=self._agent, instruction=instruction)
        if self._agent.run is None:
            return await ToolLoop(run, self.name, prompt, self.tools).report()
        outcome = run.once(instruction, lambda: self._attempt(run, prompt.brief, instruction))
        run.meter.add(self.name, Usage(**outcome["usage"]))
        return Report(outcome["result"] or "The agent returned nothing.", ok=outcome["ok"] and bool(outcome["result"]))

    def _attempt(self, run: Run, text: str, instruction: str) -> dict[str, Any]:
        run.meter.check()
        counter = _Counter(run.settings.prices)

        def call() -> str:
            config = merge_configs(ensure_config(), {"callbacks": [counter], "metadata": {"role": self.name}})
            return run.shortened(_text(self._invoke(text, config)).strip())

        try:
            key, what = f"effect/{digest([self.name, instruction])}", f"The turn of {self.name} on {instruction!r}"
            result, ok = call() if self._agent.read_only else at_most_once(run, key, what, call)[0], True
        except STOPS:
            raise
        except Exception as error:  # noqa: BLE001 - a user's agent may raise anything, and the manager is told
            result, ok = run.shortened(f"{type(error).__name__}: {error}"), False
        run.note_outside(broken=not ok)
        return {"result": result, "ok": ok, "usage": counter.usage.model_dump()}

    def _invoke(self, text: str, config: RunnableConfig) -> Any:
        work: Any = self._agent.run
        if not isinstance(work, Runnable):
            output = RunnableLambda(lambda given: work(given), name=self.name).invoke(text, config)
            return wait_for(output) if inspect.iscoroutine(output) else output
        given = {"messages": [HumanMessage(text)]}
        return wait_for(work.ainvoke(given, config)) if _only_async(work) else work.invoke(given, config)


def _only_async(work: Runnable[Any, Any]) -> bool:
    parts = [node.bound for node in work.nodes.values()] if isinstance(work, Pregel) else [work]
    return any(getattr(part, "afunc", None) and not getattr(part, "func", None) for part in parts)


def _text(output: Any) -> str:
    if isinstance(output, Mapping) and output.get("messages"):
        output = convert_to_messages(output["messages"])[-1]
    if isinstance(output, BaseMessage):
        return output.text
    if isinstance(output, BaseModel):
        return output.model_dump_json()
    if output is None or isinstance(output, str):
        return output or ""
    return json.dumps(output, ensure_ascii=False, default=str)


class _Counter(BaseCallbackHandler):
    """Counts the LangChain model calls that an agent makes by itself."""

    def __init__(self, prices: tuple[float, float] | None) -> None:
        self.usage = Usage()
        self._prices = prices
        self._open: dict[Any, tuple[float, dict[str, Any]]] = {}

    def on_chat_model_start(self, serialized: Any, messages: Any, *, run_id: Any, **kwargs: Any) -> None:
        self._open[run_id] = time.monotonic(), kwargs.get("metadata") or {}

    def on_llm_end(self, response: LLMResult, *, run_id: Any, **kwargs: Any) -> None:
        started, about = self._open.pop(run_id, (time.monotonic(), {}))
        usage = Usage(calls=1, seconds=time.monotonic() - started)
        if tokens := getattr(getattr(response.generations[0][0], "message", None), "usage_metadata", None):
            dollars = cost(about.get("ls_provider", ""), about.get("ls_model_name", ""), tokens, self._prices)
            usage = Usage.of(tokens, usage.seconds, dollars)
        self.usage += usage
