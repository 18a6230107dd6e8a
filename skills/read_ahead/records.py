"""What read-ahead stores in the home, and how finished turns update it.

Everything is in the learner's key-value store for the whole namespace, so `forget` erases it and `export` includes it.
A conversation is "watched" if read-ahead left it alone, so that it shows every call that the agent wants.
"""

import hashlib
from collections.abc import Collection, Sequence
from typing import Any, NamedTuple

from pydantic import BaseModel
from sqlalchemy import Connection, Engine, bindparam, delete, insert, select

from evomagentic.backends.storage.learner_store import LearnerStore
from evomagentic.backends.storage.tables import learner_values
from evomagentic.backends.storage.traces import Traces
from evomagentic.core.tool_spec import ToolSpec
from evomagentic.core.trace import BY_READ_AHEAD, Trace
from evomagentic.skills.read_ahead.linear import digest
from evomagentic.skills.read_ahead.predictor import Predictor
from evomagentic.skills.read_ahead.training import train
from evomagentic.skills.read_ahead.trials import Trial, objection, try_on

UNDEFINED = 0
"""The fingerprint of a tool whose definition an imported trace did not have."""

_FEWEST, _WINDOW, _UNWATCHED = 4, 200, 50
"""The fewest and the most conversations to train on, and how many places are reserved for unwatched ones."""
_ENOUGH = 30
"""A new predictor with fewer watched conversations than this does not replace one that was trained on more."""
_RUNS_BETWEEN_TRIALS, _MOST_RUNS_BETWEEN_TRAININGS, _MOST_TRIALS, _FAILURES = 10, 1000, 100, 3

_c = learner_values.c
_MINE = (_c.learner == BY_READ_AHEAD) & (_c.namespace == bindparam("space")) & (_c.subject == "")
_NOTES = select(_c.key, _c.value).where(_MINE, _c.key.startswith("turn")).order_by(_c.key).limit(10_000)
_TAKEN = delete(learner_values).where(_MINE, _c.key.startswith("turn"), _c.key <= bindparam("last"))
_INSERT = insert(learner_values)
_predictors: dict[str, Predictor] = {}


class Note(NamedTuple):
    """A summary of one turn, queued for the next `Update`. A note without a run id means that a run was forgotten."""

    run_id: str = ""
    conversation: str = ""
    """The digest of the user's messages so far."""
    continues: str = ""
    """The digest that this conversation had one turn earlier."""
    watched: bool = False
    declared: Sequence[str] = ()
    """The read-only tools, each with its arguments' types."""
    calls: Sequence[tuple[str, int, int | None]] = ()
    """For each call: its tool, its hashed kind of result, and the tool's fingerprint, or None if it was read ahead."""

    def keep(self, connection: Connection, namespace: str, event: int) -> None:
        row = {"learner": BY_READ_AHEAD, "namespace": namespace, "subject": "", "value": self}
        connection.execute(_INSERT, {**row, "key": f"turn{event:012}{self.run_id}"})


class Serving(BaseModel):
    """The small part of the stored state that is read before each model call."""

    version: str = ""
    """The digest of the predictor, if there is one."""
    held_out: int = 10
    """One conversation in this many is held out."""
    used: dict[str, list[int]] = {}
    """The latest fingerprints with which the agent has used each tool."""
    stopped: dict[str, str] = {}
    """For each tool that is no longer read ahead, the reason."""

    def predictor(self, connection: Connection, namespace: str) -> Predictor:
        """Return the predictor, cached in the process by its version."""
        if (known := _predictors.get(self.version) if self.version else Predictor()) is None:
            if len(_predictors) >= 32:
                _predictors.clear()
            known = _predictors[self.version] = Predictor(**stored(connection, namespace, "predictor"))
        return known


class _Conversation(NamedTuple):
    number: int
    """The value of `Records.runs` at the conversation's last turn."""
    run_id: str
    digest: str
    watched: bool


class Records(BaseModel):
    """The part of the stored state that only training and `stats` read. Fields ending in `_at` are counts of runs."""

    conversations: list[_Conversation] = []
    runs: int = 0
    tried_at: int = 0
    train_at: int = 0
    changed_at: int = 0
    """When a tool was last declared read-only, or its arguments changed."""
    trained_on: int = 0
    """The number of watched conversations that the predictor was trained on."""
    declared: set[str] = set()
    served: dict[str, int] = {}
    failures: dict[str, int] = {}
    """For each tool, how many reads in a row have failed."""
    trials: list[tuple[str, dict[str, Trial]]] = []
    """The id of each tried conversation's last run, with its trial for each tool."""

    def trials_of(self, tool: str) -> list[Trial]:
        return [tried[tool] for _, tried in self.trials if tool in tried]


def stored(connection: Connection, namespace: str, key: str) -> Any:
    return LearnerStore(connection, BY_READ_AHEAD, namespace, None).get(key, {})


class Update:
    """Processes the queued notes, and tests and trains the predictor when due. A namespace runs one at a time."""

    def __init__(self, engine: Engine, namespace: str, read_only: Collection[str]) -> None:
        self._engine, self._namespace, self._read_only = engine, namespace, read_only
        with engine.connect() as connection:
            self._serving = Serving(**stored(connection, namespace, "serving"))
            self._records = Records(**stored(connection, namespace, "records"))
            self._predictor = self._serving.predictor(connection, namespace)
        self._saved = self._serving.version

    def run(self) -> None:
        while rows := self._notes():
            for row in rows:
                self._take(Note(*row.value))
            self._save(rows[-1].key)
        records = self._records
        self._declare([name for name in self._serving.used if self._spec(ToolSpec(name=name)).read_only])
        due = records.runs >= records.train_at
        enough = records.declared and len(records.conversations) >= _FEWEST
        if enough and (due or records.runs >= records.tried_at + _RUNS_BETWEEN_TRIALS):
            self._study(due)
            self._save()

    def _notes(self) -> Sequence[Any]:
        with self._engine.connect() as connection:
            return connection.execute(_NOTES, {"space": self._namespace}).all()

    def _spec(self, tool: ToolSpec) -> ToolSpec:
        return ToolSpec.of(tool, self._read_only)

    def _declare(self, tools: Collection[str]) -> None:
        if not self._records.declared.issuperset(tools):
            self._records.declared.update(tools)
            self._records.train_at, self._records.tried_at, self._records.changed_at = 0, 0, self._records.runs

    def _take(self, note: Note) -> None:
        serving, records = self._serving, self._records
        if not note.run_id:
            self._predictor, serving.version, records.trials = Predictor(), "", []
            records.train_at = records.tried_at = records.trained_on = 0
            return
        self._declare(note.declared)
        records.runs += 1
        kept = records.conversations
        if earlier := next((c for c in reversed(kept) if note.continues == c.digest or note.run_id == c.run_id), None):
            kept.remove(earlier)
            records.trials = [trial for trial in records.trials if trial[0] != earlier.run_id]
        kept.append(_Conversation(records.runs, note.run_id, note.conversation, note.watched))
        if len(kept) > _WINDOW:  # Watched conversations say the most, so the others cannot push them all out.
            unwatched = [one for one in kept if not one.watched]
            kept.remove(unwatched[0] if len(unwatched) > _UNWATCHED else next(one for one in kept if one.watched))
        for tool, result, fingerprint in note.calls:
            if fingerprint is None:
                habits = self._predictor.habits.get(tool)
                records.served[tool] = records.served.get(tool, 0) + 1
                records.failures[tool] = (
                    records.failures.get(tool, 0) + 1 if habits and result not in habits.results else 0
                )
            elif result not in (digest(f"{tool} error"), digest(f"{tool} refused")):
                others = [one for one in serving.used.get(tool, ()) if one not in (fingerprint, UNDEFINED)]
                serving.used[tool] = others if others and fingerprint == UNDEFINED else [*others[-3:], fingerprint]
                records.failures.pop(tool, None)

    def _study(self, trains: bool) -> None:
        records = self._records
        watched = {one.run_id for one in records.conversations if one.watched}
        untried = [one.run_id for one in records.conversations if one.watched and one.number > records.tried_at]
        imported = len(untried) >= _ENOUGH / 2 or not records.tried_at
        records.tried_at = records.runs
        if trains:  # Train ever more rarely, so that the cost per run does not grow.
            gap = max(2, len(records.conversations) // 8, (records.runs - records.changed_at) // 3)
            records.train_at = records.runs + min(gap, _MOST_RUNS_BETWEEN_TRAININGS)
        self._save()  # Save the schedule first, so that an error below is not repeated after every run.
        traces = self._traces([one.run_id for one in records.conversations] if trains else untried)
        calls = (call for trace in traces for call in trace.all_calls)
        known = {call.name: ToolSpec(name=call.name, read_only=call.read_only) for call in calls}
        known |= {tool.name: tool for trace in traces for tool in trace.tools}
        tools = {name: spec for name, tool in known.items() if (spec := self._spec(tool)).read_only}
        fresh, tester = [trace for trace in traces if trace.run_id in untried], self._predictor
        if trains and imported:  # The earlier conversations predict the later ones.
            fresh = fresh[-len(fresh) // 5 :]
            tester = train([trace for trace in traces if trace not in fresh], tools)
        tried = {trace.run_id: try_on(tester, trace, list(tools.values())) for trace in fresh if tester.habits}
        records.trials = [one for one in (dict(records.trials) | tried).items() if one[1]][-_MOST_TRIALS:]
        if trains and (at_hand := sum(trace.run_id in watched for trace in traces)) >= min(records.trained_on, _ENOUGH):
            self._predictor, records.trained_on = train(traces, tools), at_hand
            self._serving.version = hashlib.sha256(self._predictor.model_dump_json().encode()).hexdigest()
            self._serving.held_out = 10 if at_hand < _WINDOW / 2 else 20

    def _traces(self, run_ids: Sequence[str]) -> list[Trace]:
        with self._engine.connect() as connection:
            traces = Traces(connection, self._namespace)
            return [traces.whole(trace) for trace in traces.many(run_ids)]

    def _save(self, last_note: str = "") -> None:
        reasons = {tool: objection(self._records.trials_of(tool)) for tool in self._predictor.habits}
        failing = (tool for tool, count in self._records.failures.items() if count >= _FAILURES)
        reasons |= dict.fromkeys(failing, f"its last {_FAILURES} reads failed, and the agent has not used it since")
        self._serving.stopped = {tool: reason for tool, reason in reasons.items() if reason}
        with self._engine.begin() as connection:
            connection.execute(_TAKEN, {"space": self._namespace, "last": last_note})
            store = LearnerStore(connection, BY_READ_AHEAD, self._namespace, None)
            store.put("serving", self._serving.model_dump(mode="json"))
            store.put("records", self._records.model_dump(mode="json"))
            if self._serving.version != self._saved:
                store.put("predictor", self._predictor.model_dump(mode="json"))
        self._saved = self._serving.version
