"""One row for each run whose outcome is confirmed. Confirmed answers, proposed rules and rules' counts all read it."""

import hashlib
import zlib
from collections import Counter
from collections.abc import Iterable, Sequence
from typing import Any

from sqlalchemy import ColumnElement, Connection, Row, delete, insert, select, update

from evomagentic.backends.index.passages import shelf_of, shelve, unshelve
from evomagentic.backends.storage.tables import confirmed_runs
from evomagentic.core.clipping import clip
from evomagentic.core.closed_set import Decision, decision_of
from evomagentic.core.episode import FACT_ID, FORMS, Episode, LogEvent, Outcome
from evomagentic.core.trace import Trace
from evomagentic.core.words import words

_LONGEST_ANSWER, _LONGEST_REQUEST = 300, 1200
_SHORTEST_LINE, _LINES_AT_EACH_END, _LATEST_COMPARED = 12, 40, 6
_c = confirmed_runs.c


def shelf(namespace: str) -> str:
    """Every subject's requests that have a confirmed answer. Only the answers are ever shown across subjects."""
    return shelf_of("answers", namespace)


class ConfirmedRuns:
    """One namespace's. Besides a run's owner and outcome, a row has:

    - `kind`: the last tool that wrote in its conversation, or "". None if it cannot be replayed, or if a later turn
      of its conversation has the same outcome and stands for it.
    - `rules`: the ids of the rules and notes that it was shown.
    - `answer`: the confirmed answer, if that is short and depends on the request alone.
    - `from_key`: an answer key confirmed it, and not a person.
    - `form`: 1 if being shown the form of the answer would have helped, -1 if the working was accepted, and else 0.
      None if the answer may not be shown as an example.
    - `request`, `lines`: the request without its template, and a hash of each of its lines.
    - `digest`: a hash of its conversation's first request.
    """

    def __init__(self, connection: Connection, namespace: str) -> None:
        self.connection = connection
        self.namespace = namespace

    def latest(self, limit: int, *conditions: ColumnElement[bool]) -> Sequence[Row[Any]]:
        query = select(confirmed_runs).where(_c.namespace == self.namespace, *conditions)
        return self.connection.execute(query.order_by(_c.event.desc()).limit(limit)).all()

    def apply(self, event: LogEvent) -> None:
        episode, outcome, trace = event.episode, event.outcome, event.trace
        for run_id in [*event.forgotten, *([episode.run_id] if episode and event.previous else [])]:
            self.connection.execute(delete(confirmed_runs).filter_by(run_id=run_id))
            unshelve(self.connection, shelf(self.namespace), run_id)
        if not (episode and outcome and outcome.confirmed) or episode.excuses(outcome):
            return
        answer = _answer(episode, outcome, trace)
        request = clip(self.without_template(episode.task), _LONGEST_REQUEST) if answer else ""
        opening = next((message.text for message in (trace.history if trace else ()) if message.role == "user"), None)
        digest = digest_of(opening or episode.task)
        if opening:
            same = update(confirmed_runs).filter_by(digest=digest, good=outcome.good)
            same = same.where(_c.namespace + "" == self.namespace, _c.subject == event.subject)
            self.connection.execute(same.values(kind=None))
        row = {
            "run_id": episode.run_id,
            "namespace": self.namespace,
            "subject": event.subject,
            "good": outcome.good,
            "kind": _kind(trace),
            "rules": " ".join(filter(FACT_ID.fullmatch, episode.used.memories)),
            "answer": answer,
            "from_key": outcome.source == "expected",
            "form": _form(episode, outcome, trace) if answer else None,
            "request": request,
            "digest": digest,
            "lines": lines_of(episode.task) if answer else [],
            "event": event.number,
        }
        self.connection.execute(insert(confirmed_runs), row)
        if answer:
            shelve(self.connection, shelf(self.namespace), episode.run_id, request)

    def without_template(self, request: str) -> str:
        """A request without the lines that the app puts round every one, which would make them all look alike."""
        if "\n" not in request:
            return request
        others = {row.digest: row.lines for row in self.latest(_LATEST_COMPARED) if row.digest != digest_of(request)}
        counts = Counter(line for lines in others.values() for line in set(lines))
        return without_lines(request, (line for line, count in counts.items() if count > 1))


def not_its_key(request: str) -> ColumnElement[bool]:
    """A task that comes again is graded by the same key, so it is never shown that."""
    return ~(_c.from_key & (_c.digest == digest_of(request)))


def digest_of(request: str) -> str:
    return hashlib.sha256(" ".join(request.casefold().split()).encode()).hexdigest()[:16]


def lines_of(request: str) -> list[int]:
    lines = [_hash(line) for line in request.splitlines() if len(line.strip()) >= _SHORTEST_LINE]
    return sorted({*lines[:_LINES_AT_EACH_END], *lines[-_LINES_AT_EACH_END:]})


def without_lines(request: str, lines: Iterable[int]) -> str:
    """All of it, if nothing would be left."""
    gone = set(lines)
    return "\n".join(line for line in request.splitlines() if _hash(line) not in gone).strip() or request


def is_follow_up(trace: Trace | None) -> bool:
    return bool(trace and any(message.role == "user" for message in trace.history))


def _hash(line: str) -> int:
    return zlib.crc32(line.strip().encode())


def _kind(trace: Trace | None) -> str | None:
    if trace is None or any(call.built_in for call in trace.calls):
        return None
    writes = [call.name for call in trace.all_calls if not call.read_only]
    return writes[-1] if writes else ""


def _answer(episode: Episode, outcome: Outcome, trace: Trace | None) -> str | None:
    """The key if one was given. Otherwise what a good run replied, or the one call with which it acted."""
    if trace is None or episode.typing.inputs or is_follow_up(trace):
        return None
    if outcome.answer:
        decision: Decision | None = Decision.of_reply(outcome.answer, trace.output_schema is not None)
    else:
        decision = decision_of(trace) if outcome.good and not any(call.read_only for call in trace.calls) else None
    return str(decision) if decision and len(str(decision)) <= _LONGEST_ANSWER else None


def _form(episode: Episode, outcome: Outcome, trace: Trace | None) -> int | None:
    """An answer that came from a tool may have changed since, so it is never an example."""
    if trace and trace.calls and not episode.self_contained:
        return None
    if not outcome.answer or FORMS in episode.used.memories:
        return 0
    reply, key = words(episode.answer), words(outcome.answer)
    worked_out = len(reply) > 2 * len(key) + 3
    if outcome.good:
        return -worked_out
    return int(not worked_out or f" {' '.join(key)} " in f" {' '.join(reply)} ")
