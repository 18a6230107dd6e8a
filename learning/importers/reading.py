"""Turn records of any format into traces, and note those that cannot be used."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any, Literal

from pydantic import ValidationError

from evomagentic.core.clipping import one_line, storable
from evomagentic.core.episode import Outcome
from evomagentic.core.errors import InputError, faults_of
from evomagentic.core.settings import Settings
from evomagentic.core.tool_spec import ToolSpec
from evomagentic.learning.importers import langsmith_runs, otel_spans
from evomagentic.learning.importers.call_logs import each_turn_once
from evomagentic.learning.importers.conventions import read_langfuse
from evomagentic.learning.importers.conversations import Conversation, Details, Recorded, created_at, recorded_turns
from evomagentic.learning.importers.exchanges import Exchange, join_chains
from evomagentic.learning.importers.labels import Labels
from evomagentic.learning.importers.messages import first
from evomagentic.learning.importers.sources import Record
from evomagentic.learning.importers.spans import Span, conversation_of, merged

Format = Literal["auto", "openai", "langchain", "anthropic", "langsmith", "langfuse", "otel"]

MOST_TRACES = 100_000
"""The most traces in one import."""

_OTLP = "Export the same spans as OTLP JSON, as the OpenTelemetry Collector's file exporter does"
_CHATS = 'Export each conversation as {"messages": [...]}'
_FORMATS: dict[str, tuple[str, ...]] = {
    "otel": ("resourceSpans", "resourceLogs", "spanId", "context attributes", "body attributes"),
    "langsmith": ("run_type",),
    "messages": ("messages",),
    "langfuse": (
        *("observations", "traceId type startTime", "trace_id type start_time"),
        *("traceId dataType", "trace_id data_type", "timestamp session_id project_id", "timestamp htmlPath"),
    ),
    f"it is a Jaeger trace. {_OTLP}": ("traceID",),
    f"it is a Zipkin span. {_OTLP}": ("traceId localEndpoint", "traceId tags"),
    "it is a Phoenix table. Export the spans through its REST API, or as OTLP JSON": ("context.trace_id",),
    f"it is an MLflow trace. {_CHATS}": ("info data",),
    f"it is a Weave call. {_CHATS}": ("op_name",),
    f"it is a Braintrust span. {_CHATS}": ("span_attributes",),
    f"it is a Datadog span. {_OTLP}": ("ml_app", "span_id meta"),
    "it is a span of the OpenAI Agents SDK. Export `result.to_input_list()` as `messages`": ("span_data",),
    f"it is in ShareGPT's format. {_CHATS}, with a `role` and a `content` in each": ("conversations",),
}
"""The sets of keys that identify each format. An unsupported format has its error message in place of a name."""


@dataclass
class Reading:
    """The traces that were read from one source, and the problems that were met."""

    recorded: list[Recorded] = field(default_factory=list)
    """The turns, oldest first."""
    problems: list[str] = field(default_factory=list)
    """A message for each record or turn that was skipped, which starts with its position in the source."""
    notes: list[str] = field(default_factory=list)
    """Warnings about the source as a whole."""
    unused_feedback: Counter[str] = field(default_factory=Counter)

    @contextmanager
    def skipping(self, place: str) -> Iterator[None]:
        """Skip the record at `place` if parsing it raises. A record may hold a value of any type in any field."""
        try:
            yield
        except InputError:
            raise
        except ValidationError as error:
            self.skip(place, faults_of(error))
        except ValueError as error:
            self.skip(place, str(error))
        except KeyError as error:
            self.skip(place, f"{error} is missing")
        except (TypeError, AttributeError, IndexError, RecursionError, ArithmeticError, OSError) as error:
            self.skip(place, f"a value has the wrong form ({error})")

    def skip(self, place: str, why: str) -> None:
        self.problems.append(f"{place}: {one_line(storable(why), 300)}")
        check_count(len(self.problems))


def read(
    records: Iterable[Record],
    format: Format,
    settings: Settings,
    feedback_key: str | None,
    tools: Sequence[ToolSpec] = (),
) -> Reading:
    """Parse records into traces. With the format `auto`, each record's format is detected from its keys."""
    reading = Reading()
    gathered = _Gathered(reading)
    for place, value in records:
        with reading.skipping(place):
            gathered.add(place, value, format)
    conversations = each_turn_once(gathered.conversations(feedback_key), reading.skip)
    digests = [conversation.digests(settings.namespace) for conversation in conversations]
    # A conversation may have a record for each turn. They all get the thread id of the longest.
    threads, given = dict[str, str](), {tool.name: tool for tool in tools}
    for own, conversation in sorted(zip(digests, conversations, strict=True), key=lambda pair: len(pair[0])):
        threads |= {own[end - 1]: own[-1] + conversation.record_digest for _, end in conversation.turns[:-1]}
    for own, conversation in zip(digests, conversations, strict=True):
        with reading.skipping(conversation.place):
            thread = threads.get(own[-1]) or own[-1] + conversation.record_digest
            for turn in recorded_turns(conversation, own, thread, given, settings):
                if isinstance(turn, ValueError):
                    reading.skip(conversation.place, str(turn))
                else:
                    reading.recorded.append(turn)
        check_count(len(reading.recorded))
    reading.recorded.sort(key=lambda one: one.trace.time.timestamp())
    reading.problems.sort(key=lambda problem: gathered.order.get(problem.split(": ")[0].split(" (")[0], 0))
    return reading


class _Gathered:
    """Collects a source's chat records and spans, which may come in any order, and joins them into conversations."""

    def __init__(self, reading: Reading) -> None:
        self.order: dict[str, int] = {}
        self._reading = reading
        self._chats: list[tuple[Exchange, dict[str, Any]]] = []
        self._traces: dict[str, list[Span]] = defaultdict(list)
        self._places: dict[str, str] = {}
        self._broken: set[str] = set()
        self._texts: dict[str, str] = {}

    def add(self, place: str, value: Any, wanted: Format) -> None:
        self.order[place] = len(self.order)
        if isinstance(value, ValueError):
            raise value
        keys = value.keys() if isinstance(value, Mapping) else set[str]()
        found = next((name for name, marks in _FORMATS.items() if any(keys >= {*m.split()} for m in marks)), "messages")
        if " " in found:
            raise ValueError(found)
        if wanted != "auto" and found != (wanted if wanted in _FORMATS else "messages"):
            raise ValueError(f"it is not in the {wanted} format")
        if found == "messages":
            self._add_chat(place, {"messages": value} if isinstance(value, list) else value if keys else {})
        elif found == "otel":
            for part in otel_spans.parts_of(value):
                self._add_spans(place, part, otel_spans.read_part)
        else:
            self._add_spans(place, value, read_langfuse if found == "langfuse" else langsmith_runs.read_run)
        if found == "langsmith" and langsmith_runs.is_bulk_export(value):
            self._reading.notes = [langsmith_runs.LABELS_LEFT_OUT]

    def _add_chat(self, place: str, record: Mapping[str, Any]) -> None:
        """Add a record that holds a whole conversation, or one model call's request and response."""
        exchange, details = Exchange(), Details.model_validate(record)
        is_flat = record.keys() & {"choices", "output", "candidates"}
        response = record.get("response") or ({**record, "messages": None} if is_flat else None)
        exchange.read(record.get("request") or record, response)
        if not exchange.messages:
            raise ValueError('it has no messages. Write it as {"messages": [...]}')
        if exchange.outputs and (reply := exchange.outputs[0]).role == "assistant":
            reply = reply._replace(usage=exchange.usage, model=reply.model or exchange.model)
            exchange.outputs = [reply, *exchange.outputs[1:]]
        outcome = None if details.good is None else Outcome(good=details.good, source="feedback", **_texts(record))
        about: dict[str, Any] = {"tools": exchange.tools, "output_schema": exchange.output_schema, "place": place}
        about |= {"details": details, "outcome": outcome, "created": created_at(response)}
        self._chats.append((self._shared(exchange), about))

    def _add_spans(self, place: str, part: Any, reader: Callable[[Any], Iterable[Span]]) -> None:
        spans = None
        with self._reading.skipping(place):
            spans = list(reader(part))
        if spans is None and isinstance(part, Mapping):
            # The whole trace is dropped, since without this span it might seem to have made fewer calls.
            ids = {**part, **part["context"]} if isinstance(part.get("context"), Mapping) else part
            self._broken.add(str(first(ids, "traceId", "trace_id", "id")))
        for span in spans or ():
            self._shared(span)
            self._traces[span.trace_id].append(span)
            self._places.setdefault(span.trace_id, place)

    def _shared(self, exchange: Exchange) -> Exchange:
        """Intern the texts of a call's input messages to save memory, since each call repeats the earlier ones."""
        exchange.inputs = [one._replace(text=self._texts.setdefault(one.text, one.text)) for one in exchange.inputs]
        return exchange

    def conversations(self, feedback_key: str | None) -> list[Conversation]:
        # An evaluation that was logged later may name only the response that it is about.
        spans = [span for own in self._traces.values() for span in own]
        by_response = {span.response_id: span for span in spans if span.kind == "model" and span.response_id}
        for span in spans:
            if span.kind == "event" and span.feedback and span.response_id in by_response:
                by_response[span.response_id].feedback |= span.feedback
                span.feedback = {}
        traces = {name: merged(own) for name, own in self._traces.items() if name not in self._broken}
        models = (span for own in traces.values() for span in own if span.kind == "model")
        join_chains([*(exchange for exchange, _ in self._chats), *sorted(models, key=lambda span: span.start)])
        labels, found = Labels((span.feedback for own in traces.values() for span in own), feedback_key), []
        for exchange, about in self._chats:
            with self._reading.skipping(about["place"]):
                exchange.check_chain()
                found.append(Conversation(messages=exchange.messages, is_one_call=bool(exchange.outputs), **about))
        for name, own in traces.items():
            place = f"{self._places[name]} (trace {one_line(name, 40)})"
            convention = max((span.convention for span in own), key=len)
            with self._reading.skipping(f"{place}: from {convention}" if convention else place):
                if conversation := conversation_of(own, labels):
                    conversation.place = place
                    found.append(conversation)
        if traces and not found and not self._reading.problems:
            self._reading.notes.append(
                "No span has a model call in a convention that is read: GenAI, OpenInference, Langfuse or the Vercel "
                "AI SDK's. Instrument the model's client with one of those."
            )
        self._reading.unused_feedback = labels.unused
        return found


def _texts(record: Mapping[str, Any]) -> dict[str, Any]:
    """The right answer and the note that may come with a label."""
    return {name: storable(record[name]) for name in ("answer", "note") if isinstance(record.get(name), str)}


def check_count(count: int) -> None:
    if count > MOST_TRACES:
        raise InputError(f"This is over the limit of {MOST_TRACES:,} traces. Import it in parts, the oldest first.")
