"""Store the runs of a user's own agent, and queue them while the database is busy or down.

The queue is a folder in the home, so any process on the machine can store a run that another left there.
"""

import hashlib
import logging
from collections import deque
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext, suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from filelock import FileLock
from pydantic import TypeAdapter
from sqlalchemy import Connection, bindparam, delete, insert
from sqlalchemy.exc import IntegrityError, SQLAlchemyError

from evomagentic.backends.folders import write_whole
from evomagentic.backends.storage.database import repeatable
from evomagentic.backends.storage.home import Home
from evomagentic.backends.storage.journal import ADVICE
from evomagentic.backends.storage.log import Log
from evomagentic.backends.storage.runs import WITHIN, StoredRun
from evomagentic.backends.storage.tables import journal, runs
from evomagentic.core.clipping import clip, one_line
from evomagentic.core.concurrency import after_fork
from evomagentic.core.episode import Episode, Outcome
from evomagentic.core.errors import EvomagenticError
from evomagentic.core.learner import Advice
from evomagentic.core.ledgers import ASSISTANT, OUTRIGHT, WHOLE_TASK, Transcript, Turn
from evomagentic.core.redaction import redacted, secrets_in
from evomagentic.core.result import FINAL, Result
from evomagentic.core.task import Task
from evomagentic.core.trace import Trace

_MOST_IN_MEMORY, _AT_A_TIME = 10_000, 10
_LONGEST_TASK, _LONGEST_ANSWER = 50_000, 8000
_INSERT, _ADVISED = insert(runs), insert(journal)
_UNJOURNAL = delete(journal).where(journal.c.run_id == bindparam("run"))
_REPLACED = delete(runs).where(
    *(runs.c[name].is_not_distinct_from(bindparam(name)) for name in ("namespace", "subject")),
    runs.c.id == bindparam("id"),
)


@dataclass(frozen=True)
class HostedRun:
    """A run of a user's own agent, with all that is stored about it."""

    trace: Trace
    result: Result
    options: dict[str, Any]
    outcome: Outcome | None = None
    learners: Sequence[str] = ()
    """The names of the learners that are to learn from it."""
    advice: Sequence[Advice] = ()
    within: str | None = None
    """For a subagent's run: the id of the calling agent's run."""

    def redacted(self) -> "HostedRun":
        """Copy the run for the queue, without secrets, and without any context value that no tool call used."""
        trace = redacted(self.trace.without_unused_context()).model_copy(update={"subject": self.trace.subject})
        result = redacted(self.result.model_copy(update={"data": None}))
        return replace(self, trace=trace, result=result.model_copy(update={"answer": trace.reply}))

    def store(self, connection: Connection, log: Log, status: str | None = None) -> None:
        """Write the run's record and, if it has finished, its episode and trace, in the caller's transaction."""
        trace, result = self.trace, self.result
        episode = Episode(
            run_id=trace.run_id,
            task=clip(trace.request, _LONGEST_TASK),
            status=result.status,
            answer=(answer := clip(result.answer, _LONGEST_ANSWER)),
            transcript=self._transcript(answer),
            usage=result.usage,
            used=result.used,
            learners=tuple(self.learners),
            self_contained=False,
        )
        if is_final := (status or result.status) in FINAL:
            episode = redacted(episode, log.append_episode(connection, trace.subject, episode, self.outcome, trace))
        else:
            episode = redacted(episode, secrets_in(trace.model_dump()))
        record = StoredRun(
            id=trace.run_id,
            namespace=log.namespace,
            subject=trace.subject,
            thread_id=self.within and WITHIN + self.within,
            started=trace.time.timestamp(),
            status=status or result.status,
            task=Task(text=episode.task),
            result=result.model_copy(update={"answer": episode.answer, "data": None}),
            options=self.options,
            transcript=episode.transcript,
        )
        connection.execute(_REPLACED, {"id": record.id, "namespace": record.namespace, "subject": record.subject})
        connection.execute(_INSERT, record.model_dump(mode="json"))
        if is_final:
            if trace.calls:
                connection.execute(_UNJOURNAL, {"run": record.id})
            if self.advice:
                advice = {"advice": [one.model_dump() for one in self.advice]}
                connection.execute(_ADVISED, {"run_id": record.id, "key": ADVICE, "value": advice})

    def _transcript(self, answer: str) -> Transcript:
        work = "\n".join(
            f"> {call.name}({one_line(', '.join(f'{k}={v!r}' for k, v in call.args.items()), 200)})"
            for call in self.trace.calls
        )
        agent, work = OUTRIGHT if self.result.used.skill else ASSISTANT, clip(work, _LONGEST_ANSWER)
        return Transcript(turns=[Turn(number=1, plan=0, agent=agent, instruction=WHOLE_TASK, work=work, result=answer)])


Queued = tuple[str, HostedRun]
"""A run with its namespace."""
_JSON = TypeAdapter(HostedRun)
_in_memory: dict[Path, deque[Queued]] = {}
"""For each queue folder, the runs that could not be written to it, as when the disk is full."""
after_fork(_in_memory.clear)


def queue(home: Home, namespace: str, run: HostedRun) -> None:
    """Save a run for `store_queued` to put in the database later."""
    name = f"{run.trace.time.timestamp():017.6f}-{run.trace.run_id}.json"
    try:
        write_whole(
            _folder(home) / name, b"%s\n%s" % (namespace.encode().hex().encode(), _JSON.dump_json(run.redacted()))
        )
    except OSError:
        _in_memory.setdefault(_folder(home), deque(maxlen=_MOST_IN_MEMORY)).append((namespace, run))


def store_queued(home: Home, unless_another_is: bool = False) -> None:
    """Move the queued runs into the database. Raises `StorageError` while it is down.

    With `unless_another_is`, raises filelock's `Timeout` if another thread or process is doing so already.
    """
    held = _in_memory.get(_folder(home), deque())
    while waiting := list(held)[:_AT_A_TIME]:
        _store_late(home, waiting)
        for one in waiting:
            with suppress(ValueError):  # Another thread has stored it.
                held.remove(one)
    paths = sorted(_folder(home).glob("*.json"))
    with FileLock(_folder(home) / "lock", blocking=False) if paths and unless_another_is else nullcontext():
        for batch in (paths[start : start + _AT_A_TIME] for start in range(0, len(paths), _AT_A_TIME)):
            _store_late(home, list(filter(None, map(_read, batch))))
            for path in batch:
                path.unlink(missing_ok=True)


def _read(path: Path) -> Queued | None:
    with _dropped_if_damaged(path.name), suppress(FileNotFoundError):  # Another process has stored it.
        namespace, _, body = path.read_bytes().partition(b"\n")
        return bytes.fromhex(namespace.decode()).decode(), _JSON.validate_json(body)
    return None


@contextmanager
def _dropped_if_damaged(name: str) -> Iterator[None]:
    """Log and drop a run that can never be stored, so that it does not block the queue."""
    try:
        yield
    except (EvomagenticError, OSError):
        raise
    except (ValueError, SQLAlchemyError) as error:
        logging.getLogger("evomagentic").warning("The queued run %s is dropped: %s", name, type(error).__name__)


def _store_late(home: Home, waiting: Sequence[Queued]) -> None:
    """Store queued runs, in one transaction if possible. Skip any whose subject was forgotten after the run."""

    def is_wanted(namespace: str, run: HostedRun) -> bool:
        subject = run.trace.subject or ""
        return Log(home.engine, namespace).forgotten_at([subject]).get(subject, 0) < run.trace.time.timestamp()

    wanted = [one for one in waiting if is_wanted(*one)]
    try:
        with home.engine.begin() as connection:
            for namespace, run in wanted:
                run.store(connection, Log(home.engine, namespace))
    except (ValueError, SQLAlchemyError):
        for namespace, run in wanted:
            with _dropped_if_damaged(run.trace.run_id):
                store(home, namespace, run)


@repeatable
def store(home: Home, namespace: str, run: HostedRun) -> None:
    with suppress(IntegrityError), home.engine.begin() as connection:  # A duplicate is ignored.
        run.store(connection, Log(home.engine, namespace))


def _folder(home: Home) -> Path:
    """The queue's folder. One home may be used with several databases, and each gets its own."""
    return home.path / "queue" / (hashlib.sha256(home.database.name.encode()).hexdigest()[:12] if home.shared else "")
