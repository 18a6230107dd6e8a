"""Turn records of any format into traces, and note those that cannot be used."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from datetime import datetime
from typing import Any, Literal

from pydantic import ValidationError

from evomagentic.core.clipping import one_line, storable
from evomagentic.core.errors import InputError, faults_of
from evomagentic.core.settings import Settings
from evomagentic.learning.importers import langsmith_runs, otel_spans
from evomagentic.learning.importers.conversations import (
    CONTENT_DIGITS,
    Conversation,
    Recorded,
    read_chat_record,
    turns_of,
)
from evomagentic.learning.importers.sources import Record
from evomagentic.learning.importers.spans import Labels, Span, conversation_of

Format = Literal["auto", "openai", "langchain", "anthropic", "langsmith", "otel"]

MOST_TRACES = 100_000
"""In one import."""


@dataclass
class Reading:
    """All that one source holds."""

    recorded: list[Recorded] = field(default_factory=list)
    """The oldest first."""
    problems: list[str] = field(default_factory=list)
    """One for each record or turn that was skipped, which starts with its place."""
    unused_feedback: Counter[str] = field(default_factory=Counter)

    @contextmanager
    def skipping(self, place: str) -> Iterator[None]:
        """A record may have anything at all in place of what its format calls for."""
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
        except (TypeError, AttributeError, IndexError, RecursionError, OverflowError) as error:
            self.skip(place, f"a value has the wrong form ({error})")

    def skip(self, place: str, why: str) -> None:
        self.problems.append(f"{place}: {one_line(storable(why), 300)}")
        check_count(len(self.problems))


def read(records: Iterable[Record], format: Format, settings: Settings, feedback_key: str | None) -> Reading:
    """With `auto`, each record's own shape says what it is."""
    reading, now = Reading(), settings.now or datetime.now().astimezone()
    traces: dict[str, dict[str, Span]] = defaultdict(dict)
    places: dict[str, str] = {}
    broken: set[str] = set()

    def add(place: str, conversation: Conversation) -> None:
        for turn in turns_of(conversation, settings, now):
            reading.skip(place, str(turn)) if isinstance(turn, ValueError) else reading.recorded.append(turn)
        check_count(len(reading.recorded))

    for place, value in records:
        with reading.skipping(place):
            if isinstance(value, ValueError):
                raise value
            if (kind := _format_of(value, format)) == "messages":
                add(place, read_chat_record(value))
                continue
            for part in otel_spans.span_records(value) if kind == "otel" else [value]:
                trace_id, spans = otel_spans.trace_id_of(part) if kind == "otel" else part.get("trace_id"), []
                with reading.skipping(place):
                    spans = [otel_spans.read_span(part)] if kind == "otel" else list(langsmith_runs.read_run(part))
                # Without one of its spans, a trace might seem to have done less than it did.
                broken |= set() if spans else {str(trace_id)}
                for span in spans:
                    traces[span.trace_id][span.id] = span
                    places.setdefault(span.trace_id, place)
            check_count(len(traces))
    labels = Labels((span for spans in traces.values() for span in spans.values()), feedback_key)
    for trace_id in (trace_id for trace_id in traces if trace_id not in broken):
        with reading.skipping(place := f"{places[trace_id]} (trace {one_line(trace_id, 40)})"):
            if conversation := conversation_of(list(traces[trace_id].values()), labels):
                add(place, conversation)
    reading.recorded = sorted(_finished(reading.recorded), key=lambda one: one.trace.time.timestamp())
    reading.unused_feedback = labels.unused
    return reading


def _format_of(value: Any, wanted: Format) -> str:
    found = "otel" if otel_spans.is_otel(value) else "langsmith" if langsmith_runs.is_run(value) else "messages"
    if wanted != "auto" and found != (wanted if wanted in ("otel", "langsmith") else "messages"):
        raise ValueError(f"it is not in the {wanted} format")
    return found


def _finished(recorded: list[Recorded]) -> list[Recorded]:
    """An app that logs every model request has each turn several times over, and all but the last are unfinished."""
    beginnings = {beginning for one in recorded for beginning in one.beginnings}
    return [one for one in recorded if one.trace.reply or one.trace.run_id[:CONTENT_DIGITS] not in beginnings]


def check_count(count: int) -> None:
    if count > MOST_TRACES:
        raise InputError(f"This is over the limit of {MOST_TRACES:,} traces. Import it in parts, the oldest first.")
