"""Run a skill without importing the graph, a model or the search index, which together take seconds."""

import secrets
import tempfile
import time
from collections.abc import Mapping
from datetime import date, datetime
from pathlib import Path
from typing import Any

from sqlalchemy import func, select

from evomagentic.backends.files import archives
from evomagentic.backends.files.workspace_files import WorkspaceFiles
from evomagentic.backends.folders import cleared
from evomagentic.backends.run_files import RunFiles, describe_inputs
from evomagentic.backends.sandbox.workshop import SandboxWorkshop
from evomagentic.backends.storage.log import Log
from evomagentic.backends.storage.run_folders import MADE
from evomagentic.backends.storage.runs import StoredRun
from evomagentic.backends.storage.tables import events, runs, skill_uses
from evomagentic.cli.ending import skill_store
from evomagentic.cli.invocation import Invocation
from evomagentic.cli.terminal import note, warn_if_unprotected
from evomagentic.core.budget import BudgetMeter
from evomagentic.core.clipping import clip
from evomagentic.core.context import clock
from evomagentic.core.episode import Episode, TaskTypeMatch
from evomagentic.core.learner import Store
from evomagentic.core.ledgers import OUTRIGHT, WHOLE_TASK, Transcript, Turn, Verdict
from evomagentic.core.redaction import redact
from evomagentic.core.result import Result, Used
from evomagentic.core.settings import Settings
from evomagentic.core.task import Task
from evomagentic.core.trace import Trace
from evomagentic.skills import audit
from evomagentic.skills.checkouts import Checkouts
from evomagentic.skills.library import Entry, Library
from evomagentic.skills.preconditions import admit, speaks_to
from evomagentic.skills.records import SkillRecords
from evomagentic.skills.running import SkillResult, call_of, perform, read_attachments
from evomagentic.skills.skill import LARGEST_FILES
from evomagentic.skills.wording import DeclinedError

_WITHOUT_GRAPH = "without_graph"
"""The key in a stored run's options that marks it as made here."""


def attachments_of(cli: Invocation, task: Task) -> dict[str, bytes]:
    """Read the task's files for a skill, with any zip archive unpacked."""
    RunFiles(cli.home, cli.settings, "0", "0").admit(task.files)
    paths = {path.name: path.expanduser().resolve() for path in task.files}
    if len(paths) < len(task.files):
        raise DeclinedError("two of its files have one name")
    with tempfile.TemporaryDirectory(prefix="evomagentic-") as folder:
        for name in [name for name in paths if name.lower().endswith(".zip") and name[:-4] not in paths]:
            paths[name[:-4]] = Path(folder, str(len(paths)))
            archives.unpack(paths[name], paths[name[:-4]])
        return read_attachments(paths)


def today_of(settings: Settings) -> str:
    return f"{clock(settings):%Y-%m-%d}"


def answer_by_skill(cli: Invocation, task: Task, options: dict[str, Any]) -> Result | None:
    """Do and record a task that the graph would certainly give to one trusted skill. Return None for any other."""
    home, settings = cli.home, cli.settings
    if "skills" not in settings.learning or settings.frozen or settings.learners or settings.database:
        return None
    may_need_tools = not task.files and (settings.tools or settings.mcp)
    if task.workspace or task.check or task.type or may_need_tools or not home.database.exists:
        return None
    with skill_store(cli, settings.namespace, settings.subject) as store:
        library = Library(store.connection, store.namespace)
        entries = [one for one in library.open_to(settings.subject) if one.skill.code and not one.deprecated]
        known = [e for e in entries if speaks_to(e.skill, task.text)]
        if len(known := [entry for entry in known if entry.protected] or known) != 1:
            return None
        entry = known[0]
        if not library.standing(entry).trusted or audit.is_due(library, entry) or Checkouts(home, library).edit(entry):
            return None
        if not _has_same_facts(store, entry, task.text):
            return None
        try:
            arguments = admit(entry.skill, task.text, files := attachments_of(cli, task))
        except DeclinedError:
            return None
        workshop, today = SandboxWorkshop(BudgetMeter(settings), note), today_of(settings)
        if (called := perform(entry.skill, arguments, files, workshop, today)).answer is None:
            return None
        work = call_of(entry.skill.code, arguments, files, today)
        warn_if_unprotected(settings)
        return record_skill_run(cli, store, entry, task, options, called, work, True, today)


def _has_same_facts(store: Store, entry: Entry, text: str) -> bool:
    """Whether the facts in memory that bear on a request are certainly those that the skill was made with.

    Finding them takes the search index. So this holds only if no fact was ever stated, or if the graph has given this
    very request to the skill since the latest one was.
    """
    e = events.c
    is_stated = e.kind.in_(("fact", "forget")) | (e.body["outcome"]["note"].as_string() != "")
    expiring = func.count(e.body["fact"]["expires"].as_float())
    query = select(func.max(e.time), expiring).where(e.namespace == store.namespace, is_stated)
    latest, may_expire = store.connection.execute(query).one()
    if latest is None or may_expire:
        return not may_expire and not entry.skill.facts
    since = select(runs.c.task, runs.c.result, runs.c.options).join(skill_uses, skill_uses.c.run_id == runs.c.id)
    since = since.where(skill_uses.c.skill == entry.id, skill_uses.c.version == entry.version, runs.c.started > latest)
    rows = store.connection.execute(since.where(runs.c.subject == store.subject).limit(200))
    return any(
        row.task["text"] == text and row.result["verified_by"] == "skill" and _WITHOUT_GRAPH not in row.options
        for row in rows
    )


def record_skill_run(
    cli: Invocation,
    store: Store,
    entry: Entry,
    task: Task,
    options: dict[str, Any],
    called: SkillResult,
    call: str,
    trusted: bool,
    today: str,
) -> Result:
    """Store a skill's run as the graph would have, so that feedback, follow-ups and undo work on it."""
    name, answer = entry.skill.name, called.answer or ""
    verdict = Verdict(passed=True, by="skill", reason=f"{name} is trusted.", answer=clip(answer, 8000))
    work = f"A tested function was called: {call}\nOutput:"
    done = {"agent": OUTRIGHT, "instruction": WHOLE_TASK, "work": work, "result": verdict.answer}
    transcript = Transcript(turns=[Turn(number=1, plan=0, verdict=verdict if trusted else None, **done)])
    result = Result(
        run_id=secrets.token_hex(6),
        status="done",
        answer=answer,
        reason=f"The skill {name} is trusted." if trusted else "Nothing checked this answer.",
        verified_by="skill" if trusted else None,
        rounds=1,
        used=Used(skill=name, memories=list(entry.skill.facts)),
    )
    result, episode = _store_run(cli, entry, task, options, result, transcript, called.made)
    if not (settings := cli.settings).frozen:
        uses = Library(store.connection, store.namespace).uses
        uses.note(entry.id, entry.version, result.run_id, "answered", redact(answer))
        store.connection.commit()
        episode = episode.model_copy(update={"learners": (SkillRecords.name,)})
    now, made = datetime.combine(date.fromisoformat(today), clock(settings).timetz()), tuple(called.made)
    trace = Trace(run_id=result.run_id, request=task.text, time=now, subject=settings.subject, files=made, reply=answer)
    Log(cli.home.engine, settings.namespace).add_episode(settings.subject, episode, None, trace)
    return result


def record_stopped_run(cli: Invocation, entry: Entry, task: Task, options: dict[str, Any], reason: str) -> None:
    """Store a task for which a skill gave no result.

    Otherwise `last` would still mean the run before it, which feedback or an undo would then hit by mistake.
    """
    result = Result(run_id=secrets.token_hex(6), status="incomplete", answer="", reason=reason)
    _, episode = _store_run(cli, entry, task, options, result, Transcript(), {})
    Log(cli.home.engine, cli.settings.namespace).add_episode(cli.settings.subject, episode, None)


def _store_run(
    cli: Invocation,
    entry: Entry,
    task: Task,
    options: dict[str, Any],
    result: Result,
    transcript: Transcript,
    made: Mapping[str, bytes],
) -> tuple[Result, Episode]:
    """Store a run's record and files. Return its result with the files' paths, and an episode for the log."""
    home, settings, run_id = cli.home, cli.settings, result.run_id
    files = RunFiles(home, settings, run_id, run_id)
    attachments = files.attach(task.files, scratch=True)
    workspace = files.workspace(None, attachments)
    inputs = describe_inputs({one: WorkspaceFiles(workspace).preview(one) for one in attachments})
    _write(made, workspace.root)
    if sum(map(len, made.values())) <= LARGEST_FILES:
        _write(made, home.folder(run_id) / MADE)
    result = result.model_copy(update={"files": [str(workspace.root / name) for name in made]})
    owner = {"namespace": settings.namespace, "subject": settings.subject, "thread_id": f"run/{secrets.token_hex(8)}"}
    about = {"task": task, "result": result, "options": {**options, _WITHOUT_GRAPH: True}, "transcript": transcript}
    home.runs.add(
        StoredRun.model_validate({"id": run_id, "started": time.time(), "status": result.status, **owner, **about})
    )
    files.send()
    return result, Episode(
        run_id=run_id,
        task=task.text,
        typing=TaskTypeMatch(id=next(iter(entry.skill.types), entry.skill.name), inputs=inputs),
        status=result.status,
        answer=clip(result.answer, 8000),
        transcript=transcript,
        used=result.used,
        self_contained=not attachments,
        standalone=not made,
        folder=run_id,
        attachments=tuple(attachments),
    )


def _write(files: Mapping[str, bytes], folder: Path) -> None:
    for name, content in files.items():
        cleared(folder, name).write_bytes(content)
