"""The runs' traces. Secrets are redacted on the way in, and a large tool result is kept apart, by reference."""

import hashlib
from collections.abc import Collection

from sqlalchemy import Connection, bindparam, delete, insert, select

from evomagentic.backends.storage.tables import large_results, traces
from evomagentic.core.redaction import redacted
from evomagentic.core.trace import Trace, TracedCall

LARGE = 8000
"""Characters. A longer result is read only by whoever needs it, and goes when its run is pruned."""

_ERASE = [
    delete(table).where(table.c.run_id == bindparam("run"), table.c.namespace == bindparam("space"))
    for table in (traces, large_results)
]
_BODY = select(traces.c.body).where(traces.c.run_id == bindparam("run"), traces.c.namespace == bindparam("space"))
_INSERT = insert(traces)


class Traces:
    """One namespace's traces. Writes belong to the connection's transaction."""

    def __init__(self, connection: Connection, namespace: str) -> None:
        self._connection = connection
        self._namespace = namespace

    def put(self, trace: Trace) -> None:
        """It replaces an earlier trace of the same run."""
        trace = redacted(trace).model_copy(update={"subject": trace.subject})
        large: dict[str, str] = {}

        def stored(call: TracedCall) -> TracedCall:
            if len(call.result) <= LARGE:
                return call
            large[reference := hashlib.sha256(call.result.encode()).hexdigest()] = call.result
            return call.model_copy(update={"result": "", "reference": reference})

        body = trace.model_copy(update={"calls": tuple(map(stored, trace.calls))}).model_dump(mode="json")
        self.erase([trace.run_id])
        owner = {"run_id": trace.run_id, "namespace": self._namespace, "subject": trace.subject}
        self._connection.execute(_INSERT, {**owner, "time": trace.time.timestamp(), "body": body})
        if large:
            rows = [{**owner, "reference": reference, "text": text} for reference, text in large.items()]
            self._connection.execute(insert(large_results), rows)

    def get(self, run_id: str) -> Trace | None:
        body = self._connection.scalar(_BODY, {"run": run_id, "space": self._namespace})
        return None if body is None else Trace.model_validate({**body, "run_id": run_id})

    def whole(self, trace: Trace) -> Trace:
        """With its large results read back. One that has been pruned keeps its reference and has no result."""
        if not any(call.reference for call in trace.calls):
            return trace
        query = select(large_results.c.reference, large_results.c.text).filter_by(run_id=trace.run_id)
        texts = {row.reference: row.text for row in self._connection.execute(query)}
        calls = (
            call.model_copy(update={"result": texts[call.reference], "reference": None})
            if call.reference in texts
            else call
            for call in trace.calls
        )
        return trace.model_copy(update={"calls": tuple(calls)})

    def erase(self, run_ids: Collection[str]) -> None:
        for statement in _ERASE if run_ids else ():
            self._connection.execute(statement, [{"run": run_id, "space": self._namespace} for run_id in run_ids])
