"""What the app has set up round the middleware: its limits, its approvals, and its own use of the key `result`.

LangChain tells a middleware nothing of the others, so this is read off the graph that is running.
"""

from collections.abc import Iterator, Mapping
from types import UnionType
from typing import Any, NotRequired, Union, get_args, get_origin

from langchain.agents.middleware import HumanInTheLoopMiddleware, ModelCallLimitMiddleware, ToolCallLimitMiddleware
from langchain_core.runnables import RunnableConfig
from langgraph.channels import LastValue, UntrackedValue

from evomagentic.core.result import Result

RESULT = "result"


class ResultChannel(UntrackedValue[Any]):
    """Keeps a `Result` out of checkpoints, so they stay plain data. Any other value of `result` is saved as usual."""

    def checkpoint(self) -> Any:
        return super().checkpoint() if isinstance(self.value, Result | None) else self.value

    def from_checkpoint(self, checkpoint: Any) -> "ResultChannel":
        channel = self.copy()
        channel.value = checkpoint
        return channel


class Surroundings:
    """The agent's graph, as seen from one of its nodes."""

    def __init__(self, config: RunnableConfig, state: Mapping[str, Any]) -> None:
        self._loop = _loop_of(config)
        self._state = state
        nodes = self._loop.nodes if self._loop else {}
        self._hooks = [name.rpartition(".")[2] for name in nodes]
        self._others = {id(one): one for node in nodes.values() if (one := _middleware_of(node))}.values()

    @property
    def may_give_result(self) -> bool:
        """False if the agent's state, or that of the graph in which it is a node, has a `result` of the app's own."""
        if not isinstance(self._state.get(RESULT), Result | None):
            return False
        if self._loop is None:
            return True
        if not isinstance(self._loop.channels[RESULT], ResultChannel):
            return False
        parent = _loop_of(self._loop.config)
        # A tool that calls an agent passes on only what it chooses to.
        if not parent or self._loop.config.get("metadata", {}).get("langgraph_node") == "tools":
            return True
        return RESULT not in parent.channels or _waits_for_our_result(parent.channels[RESULT])

    @property
    def outer_run(self) -> str | None:
        """The run id of the agent that called this one as a subagent, if that agent has the middleware too."""
        parent = _loop_of(self._loop.config) if self._loop else None
        progress = parent.channels.get("learning_progress") if parent else None
        return (progress.get() or {}).get("run_id") if progress and progress.is_available() else None

    @property
    def steps_left(self) -> int | None:
        """How many messages with tool calls fit the limits on recursion and model calls, besides the reply."""
        left = []
        if self._loop:
            before, after, ending = map(self._hooks.count, ("before_model", "after_model", "after_agent"))
            left.append((self._loop.stop - 1 - self._loop.step - after - ending) // (before + after + 2))
        for limit in self._of_kind(ModelCallLimitMiddleware):
            for most, key in (
                (limit.run_limit, "run_model_call_count"),
                (limit.thread_limit, "thread_model_call_count"),
            ):
                left += [] if most is None else [most - self._state.get(key, 0) - 1]
        return max(min(left), 0) if left else None

    @property
    def calls_left(self) -> int | None:
        """How many more tool calls fit the limits that apply to all tools together."""
        left = [
            most - self._state.get(key, {}).get("__all__", 0)
            for limit in self._of_kind(ToolCallLimitMiddleware)
            for most, key in ((limit.run_limit, "run_tool_call_count"), (limit.thread_limit, "thread_tool_call_count"))
            if most is not None and limit.tool_name is None
        ]
        return max(min(left), 0) if left else None

    @property
    def guarded_tools(self) -> set[str]:
        """The tools whose calls may wait for a person, or have a limit of their own."""
        reviewed = {name for review in self._of_kind(HumanInTheLoopMiddleware) for name in review.interrupt_on}
        return reviewed | {limit.tool_name for limit in self._of_kind(ToolCallLimitMiddleware) if limit.tool_name}

    @property
    def pauses_before_tools(self) -> bool:
        """Whether `interrupt_before` pauses the graph before every tool call."""
        return bool(self._loop) and (self._loop.interrupt_before == "*" or "tools" in self._loop.interrupt_before)

    def _of_kind(self, kind: type) -> Iterator[Any]:
        return (middleware for middleware in self._others if isinstance(middleware, kind))


def _loop_of(config: RunnableConfig) -> Any:
    """LangGraph's loop that runs the node with this config. There is no public way to it, so a test pins this one."""
    call = config.get("configurable", {}).get("__pregel_call")
    return getattr(getattr(call, "keywords", {}).get("schedule_task"), "__self__", None)


def _waits_for_our_result(channel: Any) -> bool:
    """Whether a parent graph's `result` is meant for a `Result`: no reducer, a fitting type, and no other value."""
    is_free = not channel.is_available() or isinstance(channel.get(), Result | None)
    return is_free and isinstance(channel, LastValue | ResultChannel) and _admits_a_result(channel.typ)


def _admits_a_result(kind: Any) -> bool:
    is_union = get_origin(kind) in (Union, UnionType, NotRequired)
    return kind in (Result, Any, object) or (is_union and any(map(_admits_a_result, get_args(kind))))


def _middleware_of(node: Any) -> Any:
    hooks = (getattr(node.bound, name, None) for name in ("func", "afunc"))
    return next(filter(None, (getattr(hook, "__self__", None) for hook in hooks)), None)
