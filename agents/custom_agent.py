"""A user's `Agent` as a member of the team."""

import inspect
import json
import time
from collections.abc import Mapping, Sequence
from typing import Any

from langchain_core.messages import BaseMessage, HumanMessage, convert_to_messages
from langchain_core.runnables import Runnable, RunnableConfig, RunnableLambda
from langchain_core.runnables.config import ensure_config, merge_configs
from langchain_core.tools import BaseTool
from langgraph.constants import TAG_NOSTREAM
from langgraph.errors import GraphBubbleUp
from langgraph.prebuilt import ToolNode
from langgraph.pregel import Pregel
from pydantic import BaseModel

from evomagentic.agents.custom_agent_callbacks import AgentCallbacks
from evomagentic.agents.prompting import brief
from evomagentic.agents.tool_loop import ToolLoop
from evomagentic.agents.tools.execution import STOPS
from evomagentic.backends.models.prompt import Prompt
from evomagentic.backends.storage.journal import Effect
from evomagentic.core.agent import Agent
from evomagentic.core.concurrency import on_background_loop, raise_if_stopped, wait
from evomagentic.core.ledgers import Turn
from evomagentic.core.state import current_turns
from evomagentic.core.tool_spec import is_read_only
from evomagentic.core.usage import Usage
from evomagentic.runtime.member import Report
from evomagentic.runtime.run import Run
from evomagentic.runtime.side_effects import SideEffects, earlier_result


class CustomAgent:
    def __init__(self, agent: Agent, tools: Sequence[BaseTool]) -> None:
        self.name = agent.name
        self._agent = agent
        self.tools = tools
        self.harmless = agent.read_only if agent.run else all(map(is_read_only, tools))
        work: Any = agent.run
        self._runnable = work if isinstance(work, Runnable) else RunnableLambda(lambda text: work(text), name=self.name)
        parts = [node.bound for node in agent.run.nodes.values()] if isinstance(agent.run, Pregel) else [agent.run]
        self._has_tool_node = any(isinstance(part, ToolNode) for part in parts)
        self._only_async = any(getattr(part, "afunc", None) and not getattr(part, "func", None) for part in parts)

    def offer(self, run: Run) -> str:
        return self._agent.description

    def can_redo(self, turn: Turn) -> bool:
        """Whether the turn can safely be repeated. Only side effects made by LangChain tools are journalled."""
        return self._agent.run is None or self._agent.read_only or self._has_tool_node or bool(turn.work)

    async def act(self, run: Run, instruction: str) -> Report:
        prompt = brief(run, "own", agent=self._agent, instruction=instruction)
        if self._agent.run is None:
            return await ToolLoop(run, self.name, prompt, self.tools).report()
        last = next(reversed(current_turns(run.state)), None)
        if last and last.verdict and last.agent == self.name and not self.can_redo(last):
            return Report(last.result, ok=last.ok)
        if (outcome := run.journal.get(key := run.next_action(instruction))) is None:
            with run.changes.acting():
                outcome = await self._attempt(run, prompt, instruction, key)
        run.meter.add(self.name, Usage(**outcome["usage"]))
        result = outcome["result"]
        return Report(result or "The agent returned nothing.", outcome.get("work", ""), outcome["ok"] and bool(result))

    async def _attempt(self, run: Run, prompt: Prompt, instruction: str, key: str) -> dict[str, Any]:
        """Run the agent. The whole turn is journalled as one side effect, and each tool call within it as another."""
        run.meter.check()
        raise_if_stopped()
        effect = None if self._agent.read_only else SideEffects(run).claim([self.name, instruction])
        callbacks, started, ok = AgentCallbacks(run, self.name), time.time(), True
        result = earlier_result(run, effect, f"The turn of {self.name} on {instruction!r}") if effect else None
        replayed, failure = result is not None, None
        if result is None:
            Effect(run.journal, effect).start({"outside/called": {}})
            try:
                result = run.shortened(_text(await self._invoke(prompt, callbacks)).strip())
            except STOPS as stop:
                if isinstance(stop, GraphBubbleUp) or callbacks.stopped_it:
                    Effect(run.journal, effect).withdraw()  # It runs again, without repeating its finished calls.
                raise
            except Exception as error:  # noqa: BLE001 - a user's agent may raise anything, and the manager is told
                run.note_outside(broken=True)
                result, ok = run.shortened(f"{type(error).__name__}: {error}"), False
                failure = type(error).__name__
        outcome = {"result": result, "ok": ok, "work": callbacks.work, "usage": callbacks.usage.model_dump()}
        if effect and ok:
            outcome |= {"effect": effect, "shown_as": "", "text": result, "replayed": replayed}
        ending, kept = run.ending(effect), {key: {**outcome, "at": started, "turn": run.turn}}
        ending.fail(failure, kept) if failure else ending.finish(result, kept)
        return outcome

    async def _invoke(self, prompt: Prompt, callbacks: AgentCallbacks) -> Any:
        added = RunnableConfig(callbacks=[callbacks], tags=[TAG_NOSTREAM], metadata={"role": self.name})
        config, work = merge_configs(ensure_config(), added), self._runnable
        content: Any = [*prompt.attachments, {"type": "text", "text": prompt.brief}] if prompt.attachments else None
        given = {"messages": [HumanMessage(content or prompt.brief)]} if work is self._agent.run else prompt.brief

        async def awaitable() -> Any:
            output = await work.ainvoke(given, config)
            return await RunnableLambda(_awaited).ainvoke(output, config) if inspect.isawaitable(output) else output

        def blocking() -> Any:
            if self._only_async:
                return on_background_loop(awaitable()).result()
            output = work.invoke(given, config)
            if inspect.isawaitable(output):
                return on_background_loop(RunnableLambda(_awaited).ainvoke(output, config)).result()
            return output

        return await wait(blocking, awaitable)


async def _awaited(output: Any) -> Any:
    return await output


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
