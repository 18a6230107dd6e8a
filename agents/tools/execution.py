"""Carry out one tool call of a model's. What goes wrong in a tool is told to the model, which can often mend it."""

import asyncio
import contextvars
import json
from collections.abc import Coroutine, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any, TypeVar

from langchain_core.messages import AIMessage, ToolCall, ToolMessage
from langchain_core.tools import BaseTool, StructuredTool, ToolException
from langgraph.errors import GraphBubbleUp
from langgraph.prebuilt import ToolNode
from langgraph.prebuilt.tool_node import ToolInvocationError
from pydantic import ValidationError

from evomagentic.agents.tools.workspace import BUILT_IN
from evomagentic.backends.models.prompt import digest
from evomagentic.core.clipping import one_line
from evomagentic.core.errors import InputError, LimitReachedError, OutageError, QuestionError, faults_of
from evomagentic.core.ledgers import VISION
from evomagentic.core.usage import Usage
from evomagentic.runtime.questions import needs_approval, refusal
from evomagentic.runtime.run import Run
from evomagentic.runtime.side_effects import NotDoneError, at_most_once

T = TypeVar("T")

STOPS = (GraphBubbleUp, LimitReachedError, OutageError, QuestionError)
"""These end the node. Any other error in a user's tool or agent is only that call's failure."""


def describe_call(call: ToolCall, limit: int = 200) -> str:
    values = {name: json.dumps(value, ensure_ascii=False) for name, value in call["args"].items()}
    return f"{call['name']}({', '.join(f'{name}={one_line(value, limit)}' for name, value in values.items())})"


def carry_out(run: Run, tools: Sequence[BaseTool], call: ToolCall) -> str:
    tool = next((tool for tool in tools if tool.name == call["name"]), None)
    if tool is None:
        return f"Error: there is no tool {call['name']!r}. You have: {', '.join(tool.name for tool in tools)}."
    run.meter.seconds(1)
    action = _built_in if (tool.metadata or {}).get(BUILT_IN) else _users
    if needs_approval(run, tool.name) and (refused := refusal(run, f"The team wants to call {_in_full(call)}.")):
        return refused
    seen = run.meter.usage.get(VISION)

    def act() -> dict[str, Any]:
        text, now = action(run, tool, call), run.meter.usage.get(VISION)
        return {"text": text, **({VISION: now.model_dump()} if now and now != seen else {})}

    outcome = run.once([call["name"], call["args"]], act)
    if VISION in outcome:  # A call that is read back from the journal still costs what it did.
        run.meter.usage[VISION] = Usage(**outcome[VISION])
    return str(outcome["text"])


def _in_full(call: ToolCall) -> str:
    return f"{call['name']} with {json.dumps(call['args'], ensure_ascii=False, sort_keys=True)}"


def _built_in(run: Run, tool: BaseTool, call: ToolCall) -> str:
    try:
        return run.shortened(tool.invoke(call["args"]))
    except ValidationError as error:
        return f"Error: {faults_of(error)}."
    except InputError as error:
        return f"Error: {error}"


def is_read_only(tool: BaseTool) -> bool:
    metadata = tool.metadata or {}
    return bool(metadata.get("read_only") or metadata.get("readOnlyHint"))


def _users(run: Run, tool: BaseTool, call: ToolCall) -> str:
    run.note_outside()
    try:
        if is_read_only(tool):
            return _invoke(run, tool, call)
        key = f"effect/{digest([tool.name, _arguments(tool, call)])}"
        result, earlier = at_most_once(run, key, f"The call {describe_call(call)}", lambda: _invoke(run, tool, call))
    except STOPS:
        raise
    except NotDoneError as error:
        run.note_outside(broken=not isinstance(error.__cause__, ValidationError))
        return run.shortened(f"Error: {error}")
    except Exception as error:  # noqa: BLE001 - a user's tool may raise anything, and the model is told
        run.note_outside(broken=True)
        return run.shortened(f"Error: {type(error).__name__}: {error}")
    return f"This call was made earlier in the run, and was not made again. It gave:\n{result}" if earlier else result


def _arguments(tool: BaseTool, call: ToolCall) -> Any:
    """With types and defaults settled, so that `"5"` and `5` are the same call.

    They are checked here, since a ValidationError from within the call may have come after its effect.
    """
    schema = tool.tool_call_schema
    try:
        return call["args"] if isinstance(schema, dict) else dict(schema(**call["args"]))
    except ValidationError as error:
        raise NotDoneError(faults_of(error)) from error


def _invoke(run: Run, tool: BaseTool, call: ToolCall) -> str:
    """Through a ToolNode, which gives a tool the runtime and the context that it asks for."""
    node, state = ToolNode([tool], handle_tool_errors=False), {"messages": [AIMessage("", tool_calls=[call])]}
    try:
        only_async = isinstance(tool, StructuredTool) and tool.func is None
        output = wait_for(node.ainvoke(state)) if only_async else node.invoke(state)
    except ToolInvocationError as error:
        raise error.source from None
    except ToolException as error:
        raise NotDoneError(str(error)) from error
    updates = [getattr(item, "update", item) if not isinstance(item, dict) else item for item in _listed(output)]
    replies = [m for update in updates for m in (update or {}).get("messages", []) if isinstance(m, ToolMessage)]
    text = "\n".join(reply.text or (json.dumps(reply.content) if reply.content else "") for reply in replies)
    if any(reply.status == "error" for reply in replies):
        raise NotDoneError(text)
    return run.shortened(text or "(no output)")


def _listed(output: Any) -> list[Any]:
    return output if isinstance(output, list) else [output]


def wait_for(work: Coroutine[Any, Any, T]) -> T:
    """On a thread of its own, since this one may have an event loop already."""
    with ThreadPoolExecutor(1) as pool:
        return pool.submit(contextvars.copy_context().run, lambda: asyncio.run(work)).result()
