"""The record of every run in a home."""

import re
from collections.abc import Callable, Collection
from pathlib import Path
from typing import Any

from pydantic import BaseModel
from sqlalchemy import Engine, Select, bindparam, delete, insert, select, update

from evomagentic.backends.storage.database import repeatable
from evomagentic.backends.storage.tables import runs
from evomagentic.core.clipping import storable
from evomagentic.core.errors import InputError, NoSuchRunError
from evomagentic.core.ledgers import Transcript
from evomagentic.core.redaction import redacted
from evomagentic.core.result import Result
from evomagentic.core.task import Task

RUNNING = "running"
WITHIN = "within/"
"""A subagent's runs have this prefix and the calling run's id as their thread id."""
_LONGEST_THREAD = 1000
_TEXTS = {"task": ("text", "check"), "result": ("answer", "reason", "diff", "data")}

_INSERT, _DELETE = insert(runs), delete(runs).where(runs.c.id == bindparam("run"))
_ID = select(runs.c.id).where(runs.c.id == bindparam("run"))
_UPDATE = update(runs).where(runs.c.id == bindparam("run"))
_MADE_FILE = re.compile(r".*?[/\\]runs[/\\]([0-9a-f]{12}[/\\]workspace[/\\].*)", re.DOTALL)
_PATCH = re.compile(
    r"(?:(?<=changes are in )|(?<=All of it is in )).*([0-9a-f]{12})[/\\]changes[/\\]changes\.patch(?=.\n?\Z)"
)


class StoredRun(BaseModel):
    id: str
    namespace: str
    subject: str | None
    thread_id: str | None
    started: float
    status: str
    """A result's status, or `running` until there is one."""
    task: Task
    result: Result
    """For a run in progress, the result that it would have if it stopped now."""
    options: dict[str, Any] = {}
    """The command's flags, for `resume`."""
    transcript: Transcript = Transcript()


class Runs:
    """Stores and finds run records, with secrets redacted. Paths in results are rewritten to point into `folder`."""

    def __init__(self, engine: Engine, folder: Path | None = None) -> None:
        self._engine = engine
        self._folder = folder

    @repeatable
    def add(self, run: StoredRun, secrets: Collection[str] = ()) -> None:
        """Store a new record. `secrets` are those of its conversation, which it may repeat without their labels."""
        stored = run.model_dump(mode="json") | _without_secrets(run.task, run.result, run.transcript, secrets)
        with self._engine.begin() as connection:
            connection.execute(_DELETE, {"run": run.id})
            connection.execute(_INSERT, stored)

    def save(self, status: str, result: Result, transcript: Transcript, secrets: Collection[str] = ()) -> None:
        """Update a run's record. `secrets` are as for `add`."""
        stored = _without_secrets(Task(text=""), result, transcript, secrets)
        self._update(result.run_id, status=status, result=stored["result"], transcript=stored["transcript"])

    def amend(self, run_id: str, changes: Callable[[Result], dict[str, Any]]) -> None:
        """Change some fields of a result, without undoing another process's change to others."""
        held = update(runs).filter_by(id=run_id).values(id=run_id).returning(runs.c.result)
        with self._engine.begin() as connection:
            if stored := connection.scalar(held):
                result = Result(**stored)
                changed = result.model_copy(update=changes(result)).model_dump(mode="json")
                connection.execute(update(runs).filter_by(id=run_id).values(result=changed))

    def save_options(self, run_id: str, options: dict[str, Any]) -> None:
        self._update(run_id, options=options)

    @repeatable
    def _update(self, run_id: str, **values: Any) -> None:
        with self._engine.begin() as connection:
            connection.execute(_UPDATE, {"run": run_id, **values})

    @repeatable
    def has(self, run_id: str) -> bool:
        with self._engine.connect() as connection:
            return connection.scalar(_ID, {"run": run_id}) is not None

    def find(self, prefix: str, namespace: str | None = None) -> StoredRun:
        """Return the one run whose id starts with `prefix`."""
        # A range uses the index where LIKE does not.
        query = select(runs).where(runs.c.id.between(start := storable(prefix).lower(), f"{start}~"))
        found = self._read(query.filter_by(namespace=namespace) if namespace else query, 2) if prefix else []
        if not found:
            where = f" in the namespace {namespace}" if namespace else ""
            raise NoSuchRunError(f"There is no run {prefix!r}{where}. See `evomagentic runs list`, and check --home.")
        if len(found) > 1:
            raise InputError(f"Several runs start with {prefix}. Give more of the id.")
        return found[0]

    def latest(self, namespace: str, subject: str | None, limit: int) -> list[StoredRun]:
        query = select(runs).filter_by(namespace=namespace)
        return self._read(query.filter_by(subject=subject) if subject else query, limit)

    def last(self, namespace: str, subject: str | None) -> StoredRun:
        """Return a subject's latest run, or with None the operator's, and never another subject's.

        If the operator has no runs, as when trying out an app, return the latest that named no subject or user.
        """
        query, owner = select(runs).filter_by(namespace=namespace), runs.c.subject
        found = self._read(query.filter_by(subject=subject), 1)
        if not (found or subject):
            found = self._read(query.where(owner.startswith("run=") | owner.startswith("thread_id=")), 1)
        if found:
            return found[0]
        whose = f" for {subject}" if subject else ""
        raise NoSuchRunError(f"There is no run{whose} in the namespace {namespace} yet, so none is the last.")

    def conversation(self, run: StoredRun) -> list[StoredRun]:
        """Return the runs on a run's thread, oldest first, up to and including that run."""
        query = select(runs).filter_by(thread_id=run.thread_id, namespace=run.namespace, subject=run.subject)
        found = self._read(query.where(runs.c.started <= run.started), _LONGEST_THREAD) if run.thread_id else [run]
        return found[::-1]

    def within(self, run: StoredRun) -> list[StoredRun]:
        """Return the runs of the subagents that a run called."""
        return self._read(select(runs).filter_by(thread_id=WITHIN + run.id, namespace=run.namespace), _LONGEST_THREAD)

    def of_subject(self, namespace: str, subject: str) -> list[str]:
        with self._engine.connect() as connection:
            return list(connection.scalars(select(runs.c.id).filter_by(namespace=namespace, subject=subject)))

    def latest_labelled(self, label: str) -> StoredRun | None:
        """The last run on a thread named `label/...`."""
        # "0" is the character after "/", so this range is a prefix match that uses the index.
        found = self._read(select(runs).where(runs.c.thread_id.between(f"{label}/", f"{label}0")), 1)
        return found[0] if found else None

    @repeatable
    def _read(self, query: Select[Any], limit: int) -> list[StoredRun]:
        with self._engine.connect() as connection:
            rows = connection.execute(query.order_by(runs.c.started.desc()).limit(limit)).mappings()
            found = [StoredRun.model_validate(dict(row)) for row in rows]
        return [_relocated(run, self._folder) for run in found] if self._folder else found


class _Texts(BaseModel):
    task: dict[str, Any]
    result: dict[str, Any]
    transcript: dict[str, Any]


def _without_secrets(task: Task, result: Result, transcript: Transcript, secrets: Collection[str]) -> dict[str, Any]:
    """Return a record's `task`, `result` and `transcript` columns, redacted except for ids and paths."""
    whole = {"task": task.model_dump(mode="json"), "result": result.model_dump(mode="json", fallback=str)}
    texts = {column: {name: whole[column][name] for name in names} for column, names in _TEXTS.items()}
    safe = redacted(_Texts(**texts, transcript=transcript.model_dump(mode="json")), secrets)
    return {"task": whole["task"] | safe.task, "result": whole["result"] | safe.result, "transcript": safe.transcript}


def _relocated(run: StoredRun, folder: Path) -> StoredRun:
    """Point a result's paths into `folder`, since the home may have been moved or copied since the run."""

    def made_file(path: str) -> str:
        match = None if run.task.workspace else _MADE_FILE.fullmatch(path)
        return str(folder / match[1]) if match else path

    def with_patch(text: str) -> str:
        return _PATCH.sub(lambda match: str(folder / match[1] / "changes" / "changes.patch"), text)

    result = run.result
    moved = {
        "files": [made_file(path) for path in result.files],
        "reason": with_patch(result.reason),
        "diff": with_patch(result.diff),
    }
    return run.model_copy(update={"result": result.model_copy(update=moved)})
