"""The runs' traces, with secrets redacted on the way in.

A trace is a whole conversation, so most of it is the same as the last turn's. Its instructions, its tools, each earlier
turn and each tool result are therefore stored once in a namespace, under their digests, and traces refer to them.
Large results have a table of their own, since they are read only on request and go after `keep_days`.
"""

import hashlib
import json
import re
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from itertools import chain
from typing import Any

from pydantic import TypeAdapter
from sqlalchemy import BindParameter, Connection, String, Table, bindparam, cast, delete, insert, select, update

from evomagentic.backends.storage.database import batches
from evomagentic.backends.storage.tables import large_results, trace_parts, traces
from evomagentic.core.redaction import has_secret, redacted, secrets_in
from evomagentic.core.tool_spec import ToolSpec
from evomagentic.core.trace import Trace, TracedCall, TracedMessage

LARGE = 8000
"""A tool result with more characters than this is loaded only on request, and is pruned after `keep_days`."""
_INLINE = 100
"""A result up to this long takes no more room than a reference would."""
_REFERENCE = re.compile(r"[0-9a-f]{64}")

Body = dict[str, Any]
_FIELDS: dict[str, TypeAdapter[Any]] = {
    "instructions": TypeAdapter(tuple[str, ...]),
    "tools": TypeAdapter(tuple[ToolSpec, ...]),
    "history": TypeAdapter(tuple[TracedMessage, ...]),
}

_WANTED: BindParameter[Any] = bindparam("wanted", expanding=True)
_INSERT = {table: insert(table) for table in (traces, trace_parts, large_results)}
_BODIES = select(traces.c.run_id, traces.c.body).where(
    traces.c.namespace == bindparam("space"), traces.c.run_id.in_(_WANTED)
)
_ERASE = delete(traces).where(traces.c.namespace == bindparam("space"), traces.c.run_id.in_(_WANTED))
_AMONG = {
    table: (table.c.namespace == bindparam("space")) & table.c.reference.in_(_WANTED)
    for table in (trace_parts, large_results)
}
_TEXTS = {table: select(table.c.reference, table.c.text).where(among) for table, among in _AMONG.items()}
_STORED = {table: select(table.c.reference).where(among) for table, among in _AMONG.items()}
_USED = update(large_results).where(_AMONG[large_results]).values(run_id=bindparam("run"), subject=bindparam("whose"))


class Traces:
    """One namespace's traces. Writes belong to the connection's transaction. Shared parts are read only once."""

    def __init__(self, connection: Connection, namespace: str) -> None:
        self._connection = connection
        self._namespace = namespace
        self._parts: dict[str, tuple[Any, ...]] = {}

    def put(self, trace: Trace) -> set[str]:
        """Store a trace, in place of an earlier one of the same run. Return the secrets that were taken out of it."""
        self.erase([trace.run_id])  # As the first write, it also keeps others from storing the same parts meanwhile.
        packed = _Packed(trace := trace.without_unused_context())
        new, secrets = self._unstored(packed), set[str]()
        # What is stored already has no secret, so the check costs the same however long the conversation is.
        if has_secret([packed.own, *(packed.values[key] for keys in new.values() for key in keys)]):
            secrets = secrets_in(trace.model_dump())
            new = self._unstored(packed := _Packed(redacted(trace).model_copy(update={"subject": trace.subject})))
        owner = {"run_id": trace.run_id, "namespace": self._namespace, "subject": trace.subject}
        self._connection.execute(_INSERT[traces], {**owner, "time": trace.time.timestamp(), "body": packed.body})
        # A large result's age is that of the last run that had it.
        self._execute(_USED, packed.large, run=trace.run_id, whose=trace.subject)
        for table, texts in ((large_results, packed.large), (trace_parts, packed.parts)):
            columns = owner if table is large_results else {"namespace": self._namespace}
            if rows := [{**columns, "reference": key, "text": texts[key]} for key in new[table]]:
                self._connection.execute(_INSERT[table], rows)
        return secrets

    def _unstored(self, packed: "_Packed") -> dict[Table, set[str]]:
        wanted = {large_results: packed.large, trace_parts: packed.parts}
        return {
            table: texts.keys() - {row.reference for row in self._execute(_STORED[table], texts)}
            for table, texts in wanted.items()
        }

    def get(self, run_id: str) -> Trace | None:
        """Return a run's trace. A call with a large result has a `reference` in its place. See `whole`."""
        return next(iter(self.many([run_id])), None)

    def many(self, run_ids: Sequence[str]) -> list[Trace]:
        """Return the runs' traces in the order given, skipping runs that have none."""
        bodies = {row.run_id: row.body for row in self._execute(_BODIES, run_ids)}
        fields = {key: name for body in bodies.values() for name, keys in _parts_of(body) for key in keys}
        unread = self._texts(trace_parts, fields.keys() - self._parts.keys())
        parts = {key: {fields[key]: json.loads(text)} for key, text in unread.items()}
        calls = [call for body in chain(bodies.values(), parts.values()) for call in _calls_in(body)]
        results = self._texts(trace_parts, {call["reference"] for call in calls if call.get("reference")})
        for call in (call for call in calls if call.get("reference") in results):
            call["result"] = results[call.pop("reference")]
        self._parts |= {key: _FIELDS[fields[key]].validate_python(part[fields[key]]) for key, part in parts.items()}
        return [self._unpacked(run_id, bodies[run_id]) for run_id in run_ids if run_id in bodies]

    def _unpacked(self, run_id: str, body: Body) -> Trace:
        shared = {name: [item for key in keys for item in self._parts[key]] for name, keys in _parts_of(body)}
        return Trace.model_validate({**body, **shared, "run_id": run_id})

    def whole(self, trace: Trace) -> Trace:
        """Return the trace with its large results loaded. A call whose result was pruned keeps its `reference`."""
        if not (texts := self._texts(large_results, _references(trace))):
            return trace

        def filled(calls: Iterable[TracedCall]) -> tuple[TracedCall, ...]:
            return tuple(
                call.model_copy(update={"result": texts[call.reference], "reference": None})
                if call.reference in texts
                else call
                for call in calls
            )

        history = tuple(message.model_copy(update={"calls": filled(message.calls)}) for message in trace.history)
        return trace.model_copy(update={"calls": filled(trace.calls), "history": history})

    def keep(self, run_ids: Sequence[str]) -> None:
        """Spare these runs' large results from pruning, as a skill's tests need. Forgetting still erases them."""
        references = {key for trace in self.many(run_ids) for key in _references(trace)}
        self._execute(update(large_results).where(_AMONG[large_results]).values(kept=True), references)

    def erase(self, run_ids: Collection[str]) -> None:
        """Delete the runs' traces. Their shared texts stay until `sweep`."""
        self._execute(_ERASE, run_ids)

    def forget(self, run_ids: Sequence[str]) -> None:
        """Erase runs' turns from the history in later traces. Call it before erasing the runs' own traces."""
        gone = self.many(run_ids)
        erased = {_key_of(trace.request, trace.calls, trace.reply) for trace in gone}
        for subject in {trace.subject for trace in gone}:
            theirs = select(traces.c.run_id).filter_by(namespace=self._namespace, subject=subject)
            others = sorted(set(self._connection.scalars(theirs)) - set(run_ids))
            for trace in chain.from_iterable(map(self.many, batches(others))):
                history = tuple(
                    message
                    for turn in _turns(trace.history, lambda message: message.role)
                    if _key_of(turn[0].text, [call for one in turn for call in one.calls], turn[-1].text) not in erased
                    for message in turn
                )
                if history != trace.history:
                    self.put(trace.model_copy(update={"history": history}))

    def sweep(self) -> None:
        """Delete the texts that no trace refers to. It reads every trace of the namespace."""
        users: dict[str, tuple[str, str | None]] = {}
        query = select(traces.c.run_id, traces.c.subject, cast(traces.c.body, String))
        for run_id, subject, body in self._connection.execute(
            query.filter_by(namespace=self._namespace).order_by(traces.c.time)
        ):
            users |= dict.fromkeys(_REFERENCE.findall(body), (run_id, subject))
        for batch in batches(users):
            for key, text in self._texts(trace_parts, batch).items():
                users |= dict.fromkeys(_REFERENCE.findall(text), users[key])
        for table, among in _AMONG.items():
            stored = self._connection.scalars(select(table.c.reference).filter_by(namespace=self._namespace))
            self._execute(delete(table).where(among), set(stored) - users.keys())
        orphans = select(large_results.c.reference).filter_by(namespace=self._namespace)
        for key in self._connection.scalars(
            orphans.where(large_results.c.run_id.not_in(select(traces.c.run_id)))
        ).all():
            self._execute(_USED, [key], run=users[key][0], whose=users[key][1])

    def _texts(self, table: Table, references: Collection[str]) -> dict[str, str]:
        return {row.reference: row.text for row in self._execute(_TEXTS[table], references)}

    def _execute(self, statement: Any, wanted: Collection[str], **values: Any) -> list[Any]:
        rows: list[Any] = []
        for batch in batches(wanted):
            result = self._connection.execute(statement, {"space": self._namespace, "wanted": batch, **values})
            rows += result.all() if result.returns_rows else ()
        return rows


class _Packed:
    """A trace's row, and the texts that it refers to."""

    def __init__(self, trace: Trace) -> None:
        self.parts: dict[str, str] = {}
        self.large: dict[str, str] = {}
        self.values: dict[str, Any] = {}
        """What each of those texts was made from."""
        own: Body = trace.model_dump(mode="json", exclude_defaults=True) | {"subject": trace.subject}
        for call in _calls_in(own):
            if len(result := call.get("result", "")) > _INLINE:
                call["reference"] = self._add(call.pop("result"), self.large if len(result) > LARGE else self.parts)
        parts: dict[str, list[Any]] = {
            "instructions": [[text] for text in own.pop("instructions", ())],
            "tools": [own.pop("tools")] if "tools" in own else [],
            "history": _turns(own.pop("history", ()), lambda one: one["role"]),
        }
        self.own = own
        """The fields that the row itself holds."""
        self.body = own | {"parts": {name: [self._add(one, self.parts) for one in parts[name]] for name in parts}}

    def _add(self, value: str | list[Any], texts: dict[str, str]) -> str:
        text = value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
        reference = hashlib.sha256(text.encode()).hexdigest()
        texts[reference], self.values[reference] = text, value
        return reference


def _parts_of(body: Body) -> Iterable[tuple[str, list[str]]]:
    """Each shared field of a trace, with the digests of its parts."""
    return dict(body.get("parts", {})).items()


def _calls_in(body: Body) -> Iterator[Body]:
    return chain(*(message.get("calls", ()) for message in body.get("history", ())), body.get("calls", ()))


def _references(trace: Trace) -> set[str]:
    return {call.reference for call in trace.all_calls if call.reference}


def _turns(history: Iterable[Any], role_of: Callable[[Any], str]) -> list[list[Any]]:
    """Split messages into turns, each starting at a user's message."""
    turns: list[list[Any]] = []
    for message in history:
        if not turns or role_of(message) == "user":
            turns.append([])
        turns[-1].append(message)
    return turns


def _key_of(request: str, calls: Iterable[TracedCall], reply: str) -> tuple[str, ...]:
    """Identify a turn among its subject's by its request, its reply and the names of its calls."""
    return request.strip(), reply.strip(), *(call.name for call in calls if call.status != "refused")
