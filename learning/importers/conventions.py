"""What a span's attributes mean, in each convention: GenAI's, OpenInference's, Langfuse's and the Vercel AI SDK's."""

import json
from collections.abc import Iterator, Mapping
from contextlib import suppress
from typing import Any

from pydantic.alias_generators import to_snake

from evomagentic.core.clipping import one_line, storable
from evomagentic.learning.importers.exchanges import Exchange, messages_in, tools_in
from evomagentic.learning.importers.messages import first, read_message, text_in
from evomagentic.learning.importers.spans import Span, moment
from evomagentic.learning.importers.tokens import usage_in
from evomagentic.learning.messages import Message

Attributes = Mapping[str, Any]

_MODEL_CALLS = ("chat", "text_completion", "generate_content")
_UNREAD = {
    "mlflow.spanType": "MLflow",
    "gcp.vertex.agent.llm_request": "Google ADK",
    "braintrust.input_json": "Braintrust",
}
"""An attribute that identifies each unsupported convention, for the error message."""


def read_attributes(given: Attributes, span: Span) -> None:
    if "langfuse.observation.type" in given:
        _langfuse(_under(given, "langfuse.observation") | {"name": given["span.name"]}, span)
    elif "openinference.span.kind" in given:
        _openinference(given, span)
    elif "ai.operationId" in given:
        _vercel(given, span)
    elif given.get("traceloop.span.kind") == "tool" and "gen_ai.tool.call.result" not in given:
        called, returned = (_parsed(given.get(f"traceloop.entity.{side}")) for side in ("input", "output"))
        args = first(called, "inputs", "kwargs") if isinstance(called, Mapping) else None
        returned = returned.get("output", returned) if isinstance(returned, Mapping) else returned
        span.convention = "OpenLLMetry"
        span.read_tool(given.get("traceloop.entity.name"), args, returned)
    elif any(name.startswith("gen_ai.") for name in given):
        _genai(given, span)
    if not span.messages and (name := next((name for key, name in _UNREAD.items() if key in given), None)):
        raise ValueError(
            f"its messages are in {name}'s convention, which is not read. Export GenAI or OpenInference spans"
        )


def _genai(given: Attributes, span: Span) -> None:
    operation, span.convention = given.get("gen_ai.operation.name"), "OpenTelemetry GenAI"
    if operation == "execute_tool" or (operation is None and "gen_ai.tool.name" in given):
        args = first(given, "gen_ai.tool.call.arguments", "tool_arguments")
        result = first(given, "gen_ai.tool.call.result", "tool_response")
        span.read_tool(given.get("gen_ai.tool.name"), args, result, given.get("gen_ai.tool.call.id"))
        return
    if span.kind != "event" and (operation in _MODEL_CALLS or (operation is None and "gen_ai.prompt.0.role" in given)):
        span.kind = "model"
    system = _parsed(given.get("gen_ai.system_instructions"))
    inputs = _json(given, "gen_ai.input.messages") or _numbered(given, "gen_ai.prompt")
    outputs = _json(given, "gen_ai.output.messages") or _numbered(given, "gen_ai.completion")
    span.inputs = [*([Message("system", text_in(system))] if system else []), *messages_in(inputs)]
    is_choice = span.kind != "other" and sum("finish_reason" in output for output in outputs) > 1
    span.outputs = messages_in([{"role": "assistant", **output} for output in (outputs[:1] if is_choice else outputs)])
    span.tools = tools_in(given.get("gen_ai.tool.definitions") or _functions(_numbered(given, "llm.request.functions")))
    _model_call(given, span, _under(given, "gen_ai.usage"))


def _functions(listed: list[Any]) -> list[Any]:
    return [{**function, "parameters": _parsed(function.get("parameters"))} for function in listed]


def _model_call(given: Attributes, span: Span, tokens: Attributes) -> None:
    name = first(given, "gen_ai.response.model", "gen_ai.request.model", "llm.model_name", "ai.model.id")
    span.model = storable(str(name or span.model))
    span.response_id = str(given.get("gen_ai.response.id") or span.response_id)
    previous = first(given, "gen_ai.request.previous_response.id", "gen_ai.request.previous_response_id")
    span.previous_id = str(previous or span.previous_id)
    about = {
        "usage": tokens,
        "provider_name": first(given, "gen_ai.provider.name", "gen_ai.system", "llm.provider", "llm.system"),
        "service_tier": first(given, "openai.response.service_tier", "gen_ai.openai.response.service_tier"),
    }
    span.usage = span.usage or usage_in(about, span.model, inclusive=True)


def read_event(name: str, given: Attributes, body: Any, event: Span) -> None:
    """Read a GenAI log record or span event, which holds one message, a whole call's details, or an evaluation."""
    _genai(given, event)
    body = _parsed(body or given.get("gen_ai.event.content")) or given
    if (role := name.removeprefix("gen_ai.").removesuffix(".message")) in ("system", "user", "assistant", "tool"):
        fields = {"role": role, "tool_call_id": body.get("id"), **body}
        event.inputs = read_message(fields) if first(body, "content", "tool_calls") is not None else ()
    elif (
        name == "gen_ai.choice" and not body.get("index") and first(body.get("message") or {}, "content", "tool_calls")
    ):
        event.outputs = read_message({"role": "assistant", **body["message"]})
    score = first(given, "gen_ai.evaluation.score.value", "gen_ai.evaluation.score.label")
    if score is not None and given.get("gen_ai.evaluation.name"):
        event.feedback = {str(given["gen_ai.evaluation.name"]): score}


def _openinference(given: Attributes, span: Span) -> None:
    """Read an OpenInference span. It has messages as raw payloads and as attributes, and either may be truncated."""
    kind, span.convention = given["openinference.span.kind"], "OpenInference"
    request, response = (_parsed(given.get(f"{side}.value")) for side in ("input", "output"))
    if kind == "TOOL":
        output = (
            response if isinstance(response, Mapping) and "tool_call_id" in str(response) else given.get("output.value")
        )
        span.read_tool(given.get("tool.name") or given["span.name"], request, output, given.get("tool.id"))
    elif kind == "LLM":
        span.kind, listed = "model", Exchange()
        with suppress(ValueError, TypeError, AttributeError, LookupError):
            span.read(request, response)
        try:
            sides = (_numbered(given, f"llm.{side}_messages") for side in ("input", "output"))
            listed.read(*([_unwrapped(one["message"]) for one in side] for side in sides))
        except ValueError:
            if not span.inputs:
                raise
        span.inputs = max(span.inputs, listed.inputs, key=_fullness)
        span.outputs = max(span.outputs, listed.outputs, key=_fullness)
        span.tools = span.tools or tools_in(
            [value for name, value in given.items() if name.endswith("tool.json_schema")]
        )
        _model_call(given, span, _under(given, "llm.token_count"))
    elif kind == "AGENT" or span.parent_id is None:
        span.read_agent(request, response)


def _unwrapped(message: Attributes) -> dict[str, Any]:
    calls = [one["tool_call"] for one in message.get("tool_calls", ())]
    if "function_call_name" in message:
        calls.append({"name": message["function_call_name"], "arguments": message.get("function_call_arguments_json")})
    blocks = [{"type": "text", **one["message_content"]} for one in message.get("contents", ())]
    return {**message, "contents": blocks or None, "tool_calls": calls}


def _fullness(messages: Any) -> tuple[int, int]:
    return sum(len(one.calls) + (one.role == "tool") for one in messages), len(messages)


def _vercel(given: Attributes, span: Span) -> None:
    """The `ai.*` attributes of the AI SDK up to version 6. Later ones follow the GenAI convention."""
    operation, span.convention = given["ai.operationId"], "Vercel AI SDK"
    if operation == "ai.toolCall":
        call = _under(given, "ai.toolCall")
        span.read_tool(
            call.get("name"), first(call, "args", "input"), _parsed(first(call, "result", "output")), call.get("id")
        )
    elif operation.endswith((".doGenerate", ".doStream")):
        text, calls = first(given, "ai.response.text", "ai.response.object"), _json(given, "ai.response.toolCalls")
        span.kind, reply = "model", {"role": "assistant", "content": text, "tool_calls": calls}
        span.read(
            {"messages": _json(given, "ai.prompt.messages"), "tools": given.get("ai.prompt.tools")},
            reply if text or calls else None,
        )
        _model_call(given, span, _under(given, "ai.usage"))


def read_langfuse(record: Attributes) -> Iterator[Span]:
    """Read a record from Langfuse's API or export: an observation, a score, or a trace that may nest both."""
    fields = {to_snake(name): value for name, value in record.items()}
    is_trace = "trace_id" not in fields
    span = Span(
        id=str(fields.get("observation_id") or fields["id"]),
        trace_id=str(fields["id" if is_trace else "trace_id"]),
        parent_id=str(fields.get("parent_observation_id") or "") or None,
        start=moment(first(fields, "start_time", "timestamp")),
        owner={
            name: str(fields[key]) for key, name in (("user_id",) * 2, ("session_id", "thread_id")) if fields.get(key)
        },
    )
    span.seconds = (moment(fields["end_time"]) - span.start).total_seconds() if fields.get("end_time") else 0
    if "data_type" in fields:
        span.kind, span.feedback = (
            "event",
            {str(fields["name"]): fields["string_value" if fields["data_type"] == "CATEGORICAL" else "value"]},
        )
    else:
        _langfuse(fields, span)
    yield span
    for part in (*(fields.get("observations") or ()), *(fields.get("scores") or ())):
        yield from read_langfuse({"trace_id": span.trace_id, **part}) if isinstance(part, Mapping) else ()


def _langfuse(fields: Attributes, span: Span) -> None:
    kind, span.convention = str(fields.get("type")).lower(), "Langfuse"
    request, response = _parsed(fields.get("input")), _parsed(fields.get("output"))
    if fields.get("level") == "ERROR":
        span.error = one_line(storable(str(fields.get("status_message") or "error")), 200)
    if kind == "tool":
        span.read_tool(fields.get("name"), request, response)
    elif kind == "generation":
        span.kind, span.model = "model", str(first(fields, "model.name", "provided_model_name", "model") or "")
        if isinstance(request, list):  # Its LangChain handler lists the tools' definitions among the messages.
            tools = [one["content"] for one in request if _is_definition(one)]
            request = {"messages": [one for one in request if not _is_definition(one)], "tools": tools}
        span.read(request, response)
        span.usage = span.usage or usage_in(
            {"usage": _langfuse_tokens(_parsed(fields.get("usage_details")))}, span.model, True
        )
    elif kind == "agent" or span.parent_id is None:
        span.read_agent(request, response)


def _is_definition(message: Any) -> bool:
    is_tool = isinstance(message, Mapping) and message.get("role") == "tool" and "tool_call_id" not in message
    return (
        is_tool
        and isinstance(message.get("content"), Mapping)
        and bool(message["content"].keys() & {"function", "name"})
    )


def _langfuse_tokens(counts: Any) -> Any:
    """Add up Langfuse's token counts, which do not overlap: `input` leaves out `input_cache_read`."""
    if not isinstance(counts, Mapping) or "input" not in counts:
        return counts

    def added(*marks: str) -> int:
        return sum(count or 0 for name, count in counts.items() if any(mark in name for mark in marks))

    cached = {"cache_read_tokens": added("cache_read", "cached"), "cache_write_1h_tokens": added("_1h")}
    written = added("cache_creation", "cache_write", "ephemeral")
    return {"input_tokens": added("input"), "output_tokens": added("output"), "cache_write_tokens": written, **cached}


def _under(given: Attributes, prefix: str) -> dict[str, Any]:
    return {name[len(prefix) + 1 :]: value for name, value in given.items() if name.startswith(f"{prefix}.")}


def _numbered(given: Attributes, prefix: str) -> list[Any]:
    """The list that attributes such as `gen_ai.prompt.0.role` spell out."""

    def nested(flat: Attributes) -> Any:
        heads = dict.fromkeys(name.partition(".")[0] for name in flat)
        values = {head: flat[head] if head in flat else nested(_under(flat, head)) for head in heads}
        if not all(map(str.isdigit, values)):
            return values
        if values.keys() != set(map(str, range(len(values)))):
            raise ValueError(f"some of {prefix} were dropped. Raise OTEL_SPAN_ATTRIBUTE_COUNT_LIMIT in the app")
        return [values[str(number)] for number in range(len(values))]

    return list(nested({name: value for name, value in _under(given, prefix).items() if name[:1].isdigit()}))


def _parsed(value: Any) -> Any:
    """Parse an attribute if it is JSON, as from an SDK with no structured attributes. Leave other text as it is."""
    if isinstance(value, str) and value.startswith(("{", "[", '"')):
        with suppress(json.JSONDecodeError):
            return json.loads(value)
    return value


def _json(given: Attributes, name: str) -> Any:
    if isinstance(value := _parsed(given.get(name)), str):
        raise ValueError(f"{name} is not JSON. The exporter may have cut it short")
    return value
