"""Read OpenTelemetry's spans and log records: OTLP's JSON, or what a console exporter prints."""

from collections.abc import Iterator, Mapping
from typing import Any

from evomagentic.core.clipping import one_line, storable
from evomagentic.learning.importers.conventions import read_attributes, read_event
from evomagentic.learning.importers.messages import first
from evomagentic.learning.importers.spans import Span, moment

_OWNER = {
    "session.id": "thread_id",
    "gen_ai.conversation.id": "thread_id",
    "langfuse.session.id": "thread_id",
    "enduser.id": "user_id",
    "langfuse.user.id": "user_id",
    "user.id": "user_id",
    "subject": "subject",
}
_ERROR = (2, "STATUS_CODE_ERROR", "ERROR")
_BATCHES = (("resourceSpans", "scopeSpans", "spans"), ("resourceLogs", "scopeLogs", "logRecords"))


def parts_of(record: Mapping[str, Any]) -> Iterator[Any]:
    """Yield the spans and log records in an OTLP batch. Any other record is yielded as it is."""
    if not any(resources in record for resources, _, _ in _BATCHES):
        yield record
    for resources, scopes, parts in _BATCHES:
        for resource in record.get(resources) or ():
            for scope in resource.get(scopes) or ():
                yield from scope.get(parts) or ()


def read_part(record: Mapping[str, Any]) -> Iterator[Span]:
    """Yield a span and then its events, or a log record as an event."""
    ids = {**record, **(record.get("context") or {})}
    trace_id, span_id = str(first(ids, "traceId", "trace_id") or ""), str(first(ids, "spanId", "span_id") or "")
    attributes, events = _attributes(record), record.get("events") or ()
    if (start := first(record, "startTimeUnixNano", "start_time")) is None:
        events = [record]
    elif not (trace_id and span_id):
        raise ValueError("a span has no id")
    else:
        status, end = record.get("status") or record, first(record, "endTimeUnixNano", "end_time")
        failed = first(status, "code", "status_code") in _ERROR or "error.type" in attributes
        cause = first(status, "message", "description") or attributes.get("error.type") or "error"
        span = Span(
            id=span_id,
            trace_id=trace_id,
            parent_id=str(first(record, "parentSpanId", "parent_id") or "") or None,
            start=moment(start),
            seconds=(moment(end) - moment(start)).total_seconds() if end else 0,
            error=one_line(storable(str(cause)), 200) if failed else "",
            owner={name: str(attributes[key]) for key, name in _OWNER.items() if attributes.get(key) not in (None, "")},
        )
        if "span_kind" in record:  # Phoenix's API takes it out of the attributes.
            attributes.setdefault("openinference.span.kind", record["span_kind"])
        read_attributes({"span.name": record.get("name"), **attributes}, span)
        yield span
    for given in events:
        time = first(given, "timeUnixNano", "observedTimeUnixNano", "timestamp", "observed_timestamp") or start
        event, attributes = Span(id=span_id, trace_id=trace_id, start=moment(time), kind="event"), _attributes(given)
        body = given.get("body")
        is_typed = isinstance(body, Mapping) and len(body) == 1 and next(iter(body)).endswith("Value")
        name = first(given, "eventName", "event_name", "name") or attributes.get("event.name")
        read_event(str(name), attributes, _value(body) if is_typed else body, event)
        yield from [event] if event.messages or event.feedback else ()


def _attributes(record: Mapping[str, Any]) -> dict[str, Any]:
    given = record.get("attributes") or {}
    return dict(given) if isinstance(given, Mapping) else _value({"kvlistValue": {"values": given}})


def _value(typed: Any) -> Any:
    """Convert OTLP's `AnyValue` to a plain value."""
    if "kvlistValue" in typed:
        return {item["key"]: _value(item.get("value") or {}) for item in typed["kvlistValue"].get("values") or ()}
    if "arrayValue" in typed:
        return [_value(item) for item in typed["arrayValue"].get("values") or ()]
    return int(typed["intValue"]) if "intValue" in typed else next(iter(typed.values()), None)
