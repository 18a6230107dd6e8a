"""Start a run: read the task from the messages, take in its files, and clear what an earlier run left in the state."""

import os
import secrets
import time
from pathlib import Path
from typing import Any, cast

from langgraph.config import get_config
from langgraph.runtime import Runtime

from evomagentic.agents.prompting import say
from evomagentic.backends.checks import keep_originals, workspace_digest
from evomagentic.backends.models.content import blocks_of, is_text
from evomagentic.backends.run_files import ATTACHMENTS, describe_inputs
from evomagentic.backends.storage.journal import SELECTION
from evomagentic.backends.storage.runs import RUNNING, StoredRun
from evomagentic.core.budget import BudgetMeter
from evomagentic.core.clipping import clip, storable
from evomagentic.core.concurrency import deadline
from evomagentic.core.context import clock
from evomagentic.core.episode import TaskTypeMatch
from evomagentic.core.errors import InputError, LimitReachedError, OutageError, OutOfTimeError
from evomagentic.core.redaction import redact
from evomagentic.core.result import Used
from evomagentic.core.state import RunState, Update
from evomagentic.core.task import Task, check_sizes
from evomagentic.core.text import reading_as
from evomagentic.nodes.ownership import settings_for
from evomagentic.nodes.result import result_of
from evomagentic.nodes.wrapper import full_disk_as_outage, stop_for
from evomagentic.runtime.invocation import note_at_work
from evomagentic.runtime.run import Run
from evomagentic.runtime.services import Services

_MOST_PREVIEWS = 20
_LONGEST_LISTING = 3000


def intake(state: RunState, runtime: Runtime[Any], services: Services) -> Update:
    settings, task = settings_for(state, runtime, services), _task(state)
    services.models.require_prices(settings.max_cost)
    if task.check and not services.sandbox.has_shell:
        raise InputError(
            "A check is a shell command, which the Monty sandbox cannot run. Install bubblewrap (Linux), use "
            "--sandbox docker or podman, or use --sandbox none to run it and the model's code unprotected."
        )
    run_id = secrets.token_hex(6)
    update = _fresh(run_id, state.get("folder_id") or run_id, task, state.get("attachments", []))
    update |= {"now": clock(settings).isoformat(), "given": len(state["messages"])}
    meter = BudgetMeter(settings)
    deadline.set(meter.deadline)
    note_at_work(services.home, run_id)

    def run_so_far() -> Run:
        return Run(services, settings, cast(RunState, {**state, **update}), "intake", runtime.stream_writer)

    try:
        with full_disk_as_outage(), reading_as(settings.encoding):
            try:
                update |= _attach(run_so_far())
                update |= _survey(run_so_far())
            except OutOfTimeError as error:
                update["stop"] = stop_for(error)
            _open_record(run := run_so_far())
        if not update["stop"]:
            update |= _classify(run)
    except (LimitReachedError, OutageError) as error:
        update["stop"] = stop_for(error)
    return update | {"elapsed": meter.elapsed}


def _attach(run: Run) -> Update:
    files, task = run.files, run.task
    files.fetch()
    task = task.model_copy(update={"workspace": task.workspace and files.permitted(task.workspace)})
    attached = files.attach(task.files, scratch=task.workspace is None)
    attachments = list(dict.fromkeys([*run.state["attachments"], *attached]))
    return {"task": task, "workspace": task.workspace and str(task.workspace), "attachments": attachments}


def _survey(run: Run) -> Update:
    """Back up the starting files, and describe them for prompts and learners."""
    task = run.task
    if task.check:
        keep_originals(task.check, run.workspace, run.files.originals)
    run.changes.begin(copy=task.workspace is not None)
    previews = {path: run.workspace_files.preview(path) for path in _attached(run)[:_MOST_PREVIEWS]}
    return {
        "made_files": not run.workspace_files.is_empty(),
        "surroundings": storable(_surroundings(run, previews)),
        "workspace_digest": workspace_digest(run.workspace),
        "typing": TaskTypeMatch(id=task.type, named=bool(task.type), inputs=_inputs(run, previews)),
    }


def _open_record(run: Run) -> None:
    thread = get_config().get("configurable", {}).get("thread_id")
    record = StoredRun(
        id=run.state["run_id"],
        namespace=run.settings.namespace,
        subject=run.settings.subject,
        thread_id=None if thread is None else str(thread),
        started=time.time(),
        status=RUNNING,
        task=run.task,
        result=result_of(run.state, run),
    )
    run.services.home.runs.add(record, run.secrets)
    run.files.send()
    run.announce("started", "manager", run.task.text)


def _classify(run: Run) -> Update:
    """Find the task's type, and choose the learners that take part in the run."""
    learning, text = run.services.learning, run.task.text
    typing = learning.classify(run.settings, text, run.task_type, run.notify, quickly=run.services.embedded)
    if selection := learning.select(run.settings, run.state["run_id"], text, typing.id, run.notify):
        run.journal.put(SELECTION, selection.model_dump(include={"learners", "reason"}))
    return {"typing": typing, "modes": selection.modes if selection else {}}


def _inputs(run: Run, previews: dict[str, str]) -> tuple[str, ...]:
    """Each attachment's name and first line, and the names in the workspace."""
    present = sorted(path.name for path in run.workspace.root.iterdir()) if run.task.workspace else []
    return (*describe_inputs(previews), *(redact(storable(name)) for name in present[:_MOST_PREVIEWS]))


def _attached(run: Run) -> list[str]:
    mounted = run.workspace.mounts.get(ATTACHMENTS)
    paths = [f"{ATTACHMENTS}/{path.name}" for path in sorted(mounted.iterdir())] if mounted else []
    return paths + ([] if run.task.workspace else list(run.workspace.read_only))


def _task(state: RunState) -> Task:
    asked = [message for message in state.get("messages", []) if message.type == "human"]
    blocks = blocks_of(asked[-1]) if asked else []
    text = "\n".join(block["text"] for block in blocks if is_text(block)).strip()
    if not (text := text or ("See what is attached." if not all(map(is_text, blocks)) else "")):
        raise InputError('The task is empty. Give it as the text of the last user message: [("user", "...")].')
    given = state.get("files") or []
    files = [given] if isinstance(given, str | os.PathLike) else given
    workspace, check, kind = (state.get(key) or None for key in ("workspace", "check", "task_type"))
    if not isinstance(files, list | tuple) or not all(
        isinstance(p, str | os.PathLike) for p in [*files, workspace or ""]
    ):
        raise InputError("`files` is a list of paths, and `workspace` is one path.")
    if not isinstance(check, str | None) or not isinstance(kind, str | None):
        raise InputError("`check` and `task_type` are strings.")
    if not all(files):
        raise InputError("One of the files has an empty name.")
    check_sizes(text, kind)
    return Task(
        text=storable(text),
        files=tuple(Path(path).absolute() if not str(path).startswith("~") else Path(path) for path in files),
        workspace=Path(cast(str, workspace)) if workspace else None,
        check=storable(check or "").strip() or None,
        type=storable(kind or "").strip() or None,
    )


def _fresh(run_id: str, folder_id: str, task: Task, attachments: list[str]) -> Update:
    """Return a new run's state. A follow-up keeps the workspace and attachments, but not the check or the type."""
    return {
        **dict.fromkeys(("files", "check", "task_type", "task_ledger", "progress_ledger", "step", "stop", "result")),
        "workspace": task.workspace and str(task.workspace),
        "run_id": run_id,
        "folder_id": folder_id,
        "task": task,
        "attachments": attachments,
        "made_files": False,
        "surroundings": "",
        "workspace_digest": "",
        "typing": TaskTypeMatch(),
        "modes": {},
        "reply_id": None,
        "proposed": None,
        "used": Used(),
        "turns": [],
        "told": [],
        "stalls": 0,
        "replans": 0,
        "usage": {},
        "elapsed": 0.0,
    }


def _surroundings(run: Run, previews: dict[str, str]) -> str:
    workspace, paths = run.workspace, _attached(run)
    mounted = workspace.mounts.get(ATTACHMENTS)
    others = run.task.workspace or any(path.name not in workspace.read_only for path in workspace.root.iterdir())
    located = run.sandbox.locate(workspace, ATTACHMENTS) if mounted else ATTACHMENTS
    return say(
        "surroundings",
        listing=clip(run.workspace_files.list(), _LONGEST_LISTING) if others else "",
        previews=[*previews.values(), *paths[_MOST_PREVIEWS:]],
        moved=(ATTACHMENTS, located) if located != ATTACHMENTS else None,
    )
