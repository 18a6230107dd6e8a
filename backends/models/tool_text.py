"""Tool calls as text, for models that have no native ones and for those that leak them into their text."""

import json
import re
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from langchain_core.messages import AIMessage, BaseMessage, HumanMessage, ToolCall, ToolMessage

from evomagentic.backends.models.content import blocks_of, is_text, text_of
from evomagentic.backends.models.prompt import Part, Prompt, Request, digest
from evomagentic.backends.models.replies import json_values, repaired, without_reasoning
from evomagentic.core.clipping import storable
from evomagentic.core.schemas import Schema
from evomagentic.core.templates import render

CALL_TAG = "<tool_call>"
_TAGGED = re.compile(r"<((?:\w+:)?tool_call|function_calls)>(.*?)(?:</\1>|\Z)", re.DOTALL)
_INVOKE = re.compile(r"<invoke name=\"?([\w.-]+)\"?>(.*?)(?:</invoke>|\Z)", re.DOTALL)
_PARAMETER = re.compile(r"<parameter name=\"?([\w.-]+)\"?>(.*?)</parameter>", re.DOTALL)


def as_text(prompt: Prompt, tools: Sequence[Schema], constrained: bool) -> Prompt:
    """Describe the tools in the prompt, and turn calls and results into ordinary messages."""
    exchange: list[BaseMessage] = []
    for message in prompt.exchange:
        if isinstance(message, ToolMessage):
            earlier = exchange.pop() if exchange and isinstance(exchange[-1], HumanMessage) else HumanMessage("")
            exchange.append(_with_result(earlier, message))
        elif isinstance(message, AIMessage) and message.tool_calls:
            calls = message.tool_calls
            lines = map(_call_json, calls) if constrained else [message.text, *map(tagged_call, calls)]
            exchange.append(AIMessage("\n".join(lines).strip()))
        else:
            exchange.append(message)
    described = [{**tool, "signature": _signature(tool["parameters"])} for tool in tools]
    manual = render("backends/models/tools", tools=described, constrained=constrained)
    if prompt.parts:
        return replace(prompt, parts=(*prompt.parts, Part(manual, keep=True)), exchange=tuple(exchange))
    return replace(prompt, system=f"{prompt.system}\n\n{manual}".lstrip(), exchange=tuple(exchange))


def _with_result(earlier: BaseMessage, result: ToolMessage) -> HumanMessage:
    """Append a tool's result to the previous user message, since some chat templates need roles to alternate."""
    heading = f"Result of {result.name or 'the tool'}:"
    if all(map(is_text, [*blocks_of(earlier), *blocks_of(result)])):
        return HumanMessage(f"{text_of(earlier)}\n\n{heading}\n{text_of(result)}".lstrip())
    return HumanMessage([*blocks_of(earlier), {"type": "text", "text": heading}, *blocks_of(result)])


def tagged_call(call: ToolCall) -> str:
    return f"{CALL_TAG}\n{_call_json(call)}\n</tool_call>"


def _call_json(call: ToolCall) -> str:
    return _json({"name": call["name"], "arguments": call["args"]})


def _json(value: Any) -> str:
    return json.dumps(value, ensure_ascii=False)


def _signature(parameters: Schema) -> str:
    described = []
    for name, schema in parameters.get("properties", {}).items():
        plain = schema.keys() <= {"type", "default", "title"} and "type" in schema
        optional = "" if name in parameters.get("required", []) else "?"
        described.append(f"{name}{optional}: {schema['type'] if plain else _json(schema)}")
    return ", ".join(described)


def call_or_report(tools: Sequence[Schema]) -> Schema:
    """Return the schema of a constrained reply: one tool call, or the final report."""
    forms = [{"name": {"const": tool["name"]}, "arguments": tool["parameters"]} for tool in tools]
    forms.append({"report": {"type": "string"}})
    closed = {"type": "object", "additionalProperties": False}
    return {"anyOf": [{**closed, "properties": form, "required": list(form)} for form in forms]}


def with_calls_read(message: AIMessage, request: Request) -> tuple[AIMessage, str]:
    """Return the message with every call in `tool_calls`, even damaged ones and those in its text, and its answer."""
    content = storable(message.content) if isinstance(message.content, str) else message.content
    text, calls = without_reasoning(storable(message.text)), []
    if request.tools:
        calls = list(message.tool_calls)
        for damaged in message.invalid_tool_calls:
            name, arguments = _call({"name": damaged["name"] or "", "arguments": damaged["args"] or "{}"})
            calls.append(ToolCall(name=name, args=arguments, id=damaged["id"]))
        if not calls:
            text, calls = read_calls(text, request.tools)
            if calls:
                reasoning, closing, _ = storable(message.text).rpartition("</think>")
                content = f"{reasoning}{closing}{text}"
    stem = digest([request.digest(), text])[:16] if calls else ""
    calls = [
        ToolCall(
            name=_valid_name(call["name"], request.tools),
            args=json.loads(storable(json.dumps(call["args"], ensure_ascii=False, default=str))),
            id=call["id"] or f"call_{stem}_{number}",
            type="tool_call",
        )
        for number, call in enumerate(calls)
    ]
    extras = {key: value for key, value in message.additional_kwargs.items() if key != "tool_calls"}
    changes = {"content": content, "tool_calls": calls, "invalid_tool_calls": [], "additional_kwargs": extras}
    return message.model_copy(update=changes), text


def _valid_name(name: str, tools: Sequence[Schema]) -> str:
    """Repair a tool name that providers would reject when the call is sent back in the next request."""
    if re.fullmatch(r"[\w-]{1,64}", name, re.ASCII):
        return name
    return next((tool["name"] for tool in tools if name.endswith(tool["name"])), "unnamed")


def read_calls(text: str, tools: Sequence[Schema]) -> tuple[str, list[ToolCall]]:
    """Extract the tool calls written in a text. Return the remaining text and the calls."""
    parameters = {tool["name"]: tool["parameters"].get("properties", {}) for tool in tools}
    found: list[tuple[str, Any]] = []
    for _, body in _TAGGED.findall(text):
        for name, inner in _INVOKE.findall(body):
            schemas = parameters.get(name, {})
            found.append((name, {key: _typed(value, schemas.get(key)) for key, value in _PARAMETER.findall(inner)}))
        if not _INVOKE.search(body):
            found += [_call(value) for value in json_values(body) if isinstance(value, dict)]
    rest = without_calls(text)
    if not found and rest.removeprefix("```json").lstrip().startswith("{"):
        values = [value for value in json_values(rest) if isinstance(value, dict)]
        if values and values[0].keys() == {"report"}:
            return str(values[0]["report"]).strip(), []
        if found := [(name, arguments) for name, arguments in map(_call, values) if name in parameters]:
            rest = ""
    return rest, [ToolCall(name=name, args=arguments, id=None) for name, arguments in found]


def without_calls(text: str) -> str:
    return _TAGGED.sub("", text).strip()


def _call(value: dict[str, Any]) -> tuple[str, dict[str, Any]]:
    arguments = value.get("arguments", value.get("parameters", {}))
    arguments = repaired(arguments) if isinstance(arguments, str) else arguments
    return str(value.get("name", "")), arguments if isinstance(arguments, dict) else {}


def _typed(value: str, schema: Schema | None) -> Any:
    """Convert an XML parameter to JSON, unless the tool's schema says that it is a string."""
    if schema is None or any(option.get("type") == "string" for option in schema.get("anyOf", [schema])):
        return value.removeprefix("\n").removesuffix("\n")
    try:
        return json.loads(value)
    except ValueError:
        return value.strip()
