"""Read a request and its trace off an agent's messages."""

import json
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

from langchain_core.messages import AIMessage, BaseMessage, ToolCall, ToolMessage
from langchain_core.tools import BaseTool

from evomagentic.agents.tools.tool_node import function_of, is_read_only, result_text
from evomagentic.backends.models.content import blocks_of, is_text, text_of
from evomagentic.backends.models.prompt import digest
from evomagentic.core.clipping import storable
from evomagentic.core.ledgers import ASSISTANT
from evomagentic.core.tool_spec import ToolSpec
from evomagentic.core.trace import TracedCall, TracedMessage
from evomagentic.learning.hosted_runs import EARLIER_MESSAGES
from evomagentic.middleware.agent_state import RunProgress
from evomagentic.skills.procedures.runs import SKILL

SKILL_MESSAGE = "evomagentic-"
"""How the id of a skill's message starts."""

_ROLES = {"human": "user", "ai": "assistant", "tool": "tool"}
_EDIT_NOTICE_END = "\n\nTool response:\n"


@dataclass(frozen=True)
class ModelView:
    """What the model is shown of a request."""

    request: str = ""
    has_media: bool = False
    instructions: tuple[str, ...] = ()
    history: tuple[TracedMessage, ...] = ()
    tools: dict[str, ToolSpec] = field(default_factory=dict)


def plain_text(message: BaseMessage) -> str:
    return storable(message.content if isinstance(message.content, str) else text_of(message))


def last_request(messages: Sequence[BaseMessage]) -> BaseMessage | None:
    """Middleware may add messages in the user's role, such as a summary, and marks them."""
    return next((m for m in reversed(messages) if m.type == "human" and "lc_source" not in m.additional_kwargs), None)


def id_of(request: BaseMessage) -> str:
    """A deep agent leaves some messages without one."""
    return request.id or digest(storable(request.text))


def place_of(request_id: str | None, messages: Sequence[BaseMessage]) -> int | None:
    asked = (place for place in reversed(range(len(messages))) if messages[place].type == "human")
    return next((place for place in asked if id_of(messages[place]) == request_id), None)


def view_of(messages: Sequence[BaseMessage], place: int, tools: Sequence[Any], advice: str) -> ModelView:
    """`place` is the request's. Anything that middleware says after it is an instruction, and `advice` is left out."""
    request = messages[place]
    told = [m for number, m in enumerate(messages) if m.type == "system" or (m.type == "human" and number > place)]
    texts = (plain_text(message).replace(advice, "").strip() for message in told)
    earlier = [message for message in messages[:place] if message.type in _ROLES][-EARLIER_MESSAGES:]
    history = [{"role": _ROLES[message.type], "text": plain_text(message)} for message in earlier]
    return ModelView(
        request=plain_text(request).strip(),
        has_media=not all(map(is_text, blocks_of(request))),
        instructions=tuple(filter(None, texts)),
        history=tuple(map(TracedMessage.model_validate, history)),
        tools={tool.name: _spec(tool) for tool in tools if isinstance(tool, BaseTool)},
    )


def _spec(tool: BaseTool) -> ToolSpec:
    function = function_of(tool)
    about = {"description": function.get("description", ""), "parameters": function.get("parameters", {})}
    return ToolSpec(name=tool.name, read_only=is_read_only(tool), **about)


def steps_in(messages: Sequence[BaseMessage]) -> list[tuple[AIMessage, list[ToolMessage]]]:
    """Each of the agent's messages, with the results that follow it."""
    steps: list[tuple[AIMessage, list[ToolMessage]]] = []
    for message in messages:
        if isinstance(message, AIMessage):
            steps.append((message, []))
        elif isinstance(message, ToolMessage) and steps:
            steps[-1][1].append(message)
    return steps


def calls_in(messages: Sequence[BaseMessage], progress: RunProgress) -> tuple[list[TracedCall], bool]:
    """The tool calls in the messages after a request, and whether they are all that happened.

    They are not if the conversation was summarised meanwhile, a provider ran a tool of its own, or something other
    than the model or a tool spoke for one.
    """
    steps, calls = steps_in(messages), list[TracedCall]()
    whole = len(steps) == progress.steps
    for number, (message, results) in enumerate(steps):
        agent = SKILL if (message.id or "").startswith(SKILL_MESSAGE) else ASSISTANT
        if isinstance(message.content, list):
            whole = whole and all(block["type"] != "server_tool_call" for block in message.content_blocks)
        for place, call in enumerate(message.tool_calls):
            if call["id"] in progress.not_tools:
                continue
            if (result := next((one for one in results if one.tool_call_id == call["id"]), None)) is None:
                whole = False
                continue
            results.remove(result)
            decision = progress.decisions.get(f"{number}/{place}", {})
            answered_by = result.additional_kwargs.get("lc_source")
            whole = whole and (not answered_by or decision.get("type") == "reject")
            calls += _traced(call, result, decision, agent)
    return calls, whole


def _traced(call: ToolCall, result: ToolMessage, decision: dict[str, Any], agent: str) -> Iterator[TracedCall]:
    """A call that a reviewer edited was refused as it stood, and another was approved in its place."""
    name, args, kind = call["name"], call["args"], decision.get("type")
    text = storable(result.content if isinstance(result.content, str) else result_text(result))
    if kind in ("reject", "edit"):
        yield TracedCall(name=name, args=_plain(args), status="refused", approved=False, agent=agent, turn=1)
    if kind == "reject":
        return
    if kind == "edit":
        name, args, agent = decision["edited_action"]["name"], decision["edited_action"]["args"], ASSISTANT
        text = text.split(_EDIT_NOTICE_END, 1)[-1]
    yield TracedCall(
        name=name,
        args=_plain(args),
        result=text,
        status="error" if result.status == "error" else "ok",
        approved=True if kind in ("approve", "edit") else None,
        agent=agent,
        turn=1,
    )


def _plain(args: dict[str, Any]) -> dict[str, Any]:
    return dict(json.loads(storable(json.dumps(args, ensure_ascii=False, default=str))))
