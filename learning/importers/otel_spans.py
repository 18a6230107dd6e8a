"""Read OpenTelemetry spans that follow the GenAI conventions: OTLP's JSON, or what a console exporter prints."""

import json
import re
from collections import defaultdict
from collections.abc import Iterator, Mapping
from datetime import UTC, datetime
from typing import Any

from evomagentic.core.clipping import one_line, storable
from evomagentic.core.usage import Usage
from evomagentic.learning.importers.messages import Message, ToolCall, arguments_of, messages_in, result_text, text_in
from evomagentic.learning.importers.spans import Score, Span

_MODEL_CALLS = ("chat", "text_completion", "generate_content")
_OWNER = {
    "session.id": "thread_id",
    "gen_ai.conversation.id": "thread_id",
    "enduser.id": "user_id",
    "user.id": "user_id",
    "subject": "subject",
}
_ERROR = (2, "STATUS_CODE_ERROR", "ERROR")
_NUMBERED = re.compile(r"gen_ai\.(prompt|completion)\.(\d+)\.(?:tool_calls\.(\d+)\.)?(\w+)")


def is_otel(record: Any) -> bool:
    if not isinstance(record, Mapping):
        return False
    return bool(record.keys() & {"resourceSpans", "spanId"}) or record.keys() >= {"context", "attributes"}


def span_records(record: Mapping[str, Any]) -> Iterator[Mapping[str, Any]]:
    """An OTLP request has many spans, grouped by their resource and scope."""
    if "resourceSpans" not in record:
        yield record
    for resource in record.get("resourceSpans") or ():
        for scope in resource.get("scopeSpans") or ():
            yield from scope.get("spans") or ()


def trace_id_of(record: Mapping[str, Any]) -> str:
    return str(record.get("traceId") or record["context"]["trace_id"])


def read_span(record: Mapping[str, Any]) -> Span:
    """Content may be on the span itself, or on its `gen_ai.client.inference.operation.details` event."""
    events = [_attributes(event) for event in record.get("events") or ()]
    attributes = {name: value for given in (*events, _attributes(record)) for name, value in given.items()}
    operation, status = attributes.get("gen_ai.operation.name"), record.get("status") or {}
    failed = status.get("code", status.get("status_code")) in _ERROR or "error.type" in attributes
    cause = status.get("message") or status.get("description") or attributes.get("error.type") or "error"
    is_model = operation in _MODEL_CALLS or (operation is None and "gen_ai.prompt.0.role" in attributes)
    span = Span(
        id=str(record.get("spanId") or record["context"]["span_id"]),
        trace_id=trace_id_of(record),
        parent_id=record.get("parentSpanId") or record.get("parent_id"),
        kind="model" if is_model else "tool" if operation == "execute_tool" else "other",
        start=_start(record),
        error=one_line(storable(str(cause)), 200) if failed else "",
        owner={name: str(attributes[key]) for key, name in _OWNER.items() if attributes.get(key) not in (None, "")},
        feedback=dict(filter(None, map(_evaluation, events))),
    )
    if span.kind == "tool":
        _read_tool(attributes, span)
        return span
    system = _structured(attributes, "gen_ai.system_instructions")
    inputs = _structured(attributes, "gen_ai.input.messages") or _numbered(attributes, "prompt")
    outputs = _structured(attributes, "gen_ai.output.messages") or _numbered(attributes, "completion")
    span.inputs = [*([Message("system", text_in(system))] if system else []), *messages_in(inputs)]
    span.outputs = messages_in(outputs[:1] if is_model else outputs)  # A model's several messages are its choices.
    if is_model:
        tokens = {
            name: int(attributes.get(f"gen_ai.usage.{name}") or attributes.get(f"gen_ai.usage.{earlier}") or 0)
            for name, earlier in (("input_tokens", "prompt_tokens"), ("output_tokens", "completion_tokens"))
        }
        span.usage = Usage.of(tokens, 0, None)
    return span


def _read_tool(attributes: Mapping[str, Any], span: Span) -> None:
    if "gen_ai.tool.call.result" in attributes:
        span.outputs = [Message("tool", result_text(attributes["gen_ai.tool.call.result"]))]
    if span.outputs or "gen_ai.tool.call.arguments" in attributes:
        name = storable(str(attributes["gen_ai.tool.name"]))
        args = arguments_of(name, attributes.get("gen_ai.tool.call.arguments"))
        span.call = ToolCall(str(attributes.get("gen_ai.tool.call.id") or span.id), name, args)


def _start(record: Mapping[str, Any]) -> datetime:
    if "startTimeUnixNano" in record:
        return datetime.fromtimestamp(int(record["startTimeUnixNano"]) / 1e9, UTC)
    return datetime.fromisoformat(record["start_time"]).astimezone(UTC)


def _attributes(record: Mapping[str, Any]) -> dict[str, Any]:
    given = record.get("attributes") or {}
    return dict(given) if isinstance(given, Mapping) else _value({"kvlistValue": {"values": given}})


def _value(typed: Mapping[str, Any]) -> Any:
    """Of OTLP's `AnyValue`."""
    if "kvlistValue" in typed:
        return {item["key"]: _value(item.get("value") or {}) for item in typed["kvlistValue"].get("values") or ()}
    if "arrayValue" in typed:
        return [_value(item) for item in typed["arrayValue"].get("values") or ()]
    return int(typed["intValue"]) if "intValue" in typed else next(iter(typed.values()), None)


def _structured(attributes: Mapping[str, Any], name: str) -> Any:
    """An SDK that has no structured attributes writes them as JSON."""
    if not isinstance(value := attributes.get(name), str):
        return value
    try:
        return json.loads(value)
    except json.JSONDecodeError:
        if name == "gen_ai.system_instructions":
            return value
        raise ValueError(f"{name} is not JSON. The exporter may have cut it short") from None


def _numbered(attributes: Mapping[str, Any], side: str) -> list[dict[str, Any]]:
    """Messages as attributes such as `gen_ai.prompt.0.role`, which earlier instrumentations write."""
    messages: dict[int, dict[str, Any]] = defaultdict(dict)
    calls: dict[int, dict[int, dict[str, Any]]] = defaultdict(lambda: defaultdict(dict))
    for key, value in attributes.items():
        if (match := _NUMBERED.fullmatch(key)) and match[1] == side:
            message = messages[int(match[2])]
            (calls[int(match[2])][int(match[3])] if match[3] else message)[match[4]] = value
    return [
        {"role": "assistant", **message, "tool_calls": [call for _, call in sorted(calls[number].items())]}
        for number, message in sorted(messages.items())
    ]


def _evaluation(event: Mapping[str, Any]) -> tuple[str, Score] | None:
    """Of a `gen_ai.evaluation.result` event."""
    score = event.get("gen_ai.evaluation.score.value", event.get("gen_ai.evaluation.score.label"))
    return None if score is None or not (name := event.get("gen_ai.evaluation.name")) else (str(name), score)
