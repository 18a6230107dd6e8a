"""Call the user's tools through LangGraph's `ToolNode`, so that each behaves as it does under `create_agent`."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from langchain_core.messages import BaseMessage, ToolCall, ToolMessage, convert_to_messages
from langchain_core.runnables import RunnableConfig, ensure_config
from langchain_core.runnables.config import merge_configs
from langchain_core.tools import BaseTool, StructuredTool, Tool
from langgraph.constants import TAG_NOSTREAM
from langgraph.prebuilt import ToolNode
from langgraph.types import Command
from pydantic import ValidationError

from evomagentic.core.concurrency import on_background_loop, wait

_MOST_KEPT = 64
_sets: dict[tuple[int, ...], "ToolSet"] = {}


@dataclass
class ToolOutput:
    messages: list[BaseMessage] = field(default_factory=list)
    update: dict[str, Any] = field(default_factory=dict)
    """What a `Command` sets besides messages. Later calls of the run find it in their state."""
    to_parent: Command[Any] | None = None
    """A `Command` for the graph in which the team is a node."""


class ToolSet:
    """Some of the user's tools, with their `ToolNode`."""

    def __init__(self, tools: Sequence[BaseTool]) -> None:
        self._tools = tools

    @classmethod
    def of(cls, tools: Sequence[BaseTool]) -> "ToolSet":
        """Return a cached set for these tools, since making a `ToolNode` takes about a millisecond per tool."""
        if len(_sets) > _MOST_KEPT:
            _sets.clear()
        return _sets.setdefault(tuple(map(id, tools)), cls(tools))

    @cached_property
    def _node(self) -> ToolNode:
        return ToolNode(self._tools, handle_tool_errors=False)

    async def call(self, call: ToolCall, state: dict[str, Any]) -> ToolOutput:
        """Call one tool. Under `ainvoke`, an async tool runs on the caller's loop. Its model calls are not streamed."""
        node, given = self._node, {"__type": "tool_call_with_context", "tool_call": call, "state": state}
        config = merge_configs(ensure_config(), RunnableConfig(tags=[TAG_NOSTREAM]))
        tool = node.tools_by_name[call["name"]]

        def blocking() -> Any:
            if isinstance(tool, StructuredTool | Tool) and tool.func is None:
                return on_background_loop(node.ainvoke(given, config)).result()
            return node.invoke(given, config)

        return _read(await wait(blocking, lambda: node.ainvoke(given, config)), call)


def _read(result: Any, call: ToolCall) -> ToolOutput:
    output = ToolOutput()
    for item in result if isinstance(result, list) else [result]:
        if isinstance(item, Command) and item.graph == Command.PARENT:
            output.to_parent = item
            continue
        update = dict((item.update or {}) if isinstance(item, Command) else item)
        output.messages += [m for m in convert_to_messages(update.pop("messages", [])) if m.type != "remove"]
        output.update |= update
    if not any(isinstance(message, ToolMessage) and message.tool_call_id == call["id"] for message in output.messages):
        output.messages.insert(0, ToolMessage("", tool_call_id=call["id"], name=call["name"]))
    return output


def settled_arguments(tool: BaseTool, arguments: dict[str, Any]) -> Any:
    """Apply a tool's types and defaults, so that `"5"` and `5` are the same call. None if they are not valid."""
    schema = tool.tool_call_schema
    try:
        return arguments if isinstance(schema, dict) else dict(schema(**arguments))
    except ValidationError:
        return None
