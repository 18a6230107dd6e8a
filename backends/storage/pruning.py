"""Remove what old, finished runs no longer need.

Their records, all that was learned from them and the tool results in skills' tests are kept. So are the files that they
made, unless the user asks for those to go.
"""

import time
from contextlib import suppress
from pathlib import Path

from sqlalchemy import ColumnElement, Connection, delete, func, select

from evomagentic.backends.dry_runs import discard_older
from evomagentic.backends.folders import remove
from evomagentic.backends.storage.home import Home
from evomagentic.backends.storage.journal import SELECTION
from evomagentic.backends.storage.tables import events, journal, large_results, runs, skill_examples
from evomagentic.core.result import FINAL, Result
from evomagentic.core.task import Task

DAY = 86400
_AT_A_TIME = 100
_EXAMPLES_LAST = 12
_PRUNED = "pruned"
"""The journal's key for a run whose folder holds nothing but what it made."""


def prune(home: Home, days: float, most: int | None = None, *, made_files: bool = False) -> int:
    """Remove the checkpoints, journals and copied inputs of runs that have been idle for `days`. Returns how many.

    With `made_files`, the files that they made go too.
    """
    cutoff, pruned = time.time() - days * DAY, 0
    home.folders.sweep()
    discard_older(home.path, days * DAY)
    for folder in map(home.folder, home.folders.names()):
        if pruned == most:
            break
        if not made_files and home.journal(folder.name).has(_PRUNED):
            continue
        with home.engine.connect() as connection:
            run = connection.execute(select(runs.c.thread_id).filter_by(id=folder.name)).first()
            due = _is_old(connection, folder.name, run.thread_id, cutoff) if run else _is_left_over(folder, cutoff)
            due = due and not _may_become_a_test(connection, folder.name, time.time() - _EXAMPLES_LAST * days * DAY)
        if not due or (run and run.thread_id and home.is_held(run.thread_id)):
            continue
        if run and run.thread_id:
            home.database.erase_thread(run.thread_id)
            for name in (run.thread_id, run.thread_id.partition("/")[0]):
                home.database.drop_lock(name)
        with home.engine.begin() as connection:
            connection.execute(delete(journal).filter_by(run_id=folder.name).where(journal.c.key != SELECTION))
            connection.execute(delete(large_results).filter_by(run_id=folder.name, kept=False))
        # Last, since its folder is how a run is found again after a crash.
        with suppress(OSError):
            if run and not made_files and _keep_only_made_files(home, folder.name, run.thread_id):
                home.journal(folder.name).put(_PRUNED, {})
            else:
                home.folders.remove(folder.name)
            pruned += 1
    _prune_without_folders(home, cutoff)
    return pruned


def _prune_without_folders(home: Home, cutoff: float) -> None:
    """Delete the old large results of imported runs and the middleware's runs, which have no folder."""
    latest = select(func.max(events.c.time)).where(events.c.about == large_results.c.run_id).scalar_subquery()
    with home.engine.connect() as connection:
        idle = set(connection.scalars(select(large_results.c.run_id).filter_by(kept=False).where(latest <= cutoff)))
    for run_id in idle - set(home.folders.names()):
        with home.engine.begin() as connection:
            connection.execute(delete(large_results).filter_by(run_id=run_id, kept=False))


def _keep_only_made_files(home: Home, run_id: str, thread_id: str | None) -> bool:
    """Delete all but the files that a run made from its folder, and return whether any are left.

    `changes` is kept too: it holds the team's patch, and the user's files that the patch replaced.
    """
    home.folders.fetch(run_id)
    folder = home.folder(run_id)
    with home.engine.connect() as connection:
        records = connection.execute(select(runs.c.task, runs.c.result).where(_on_thread(run_id, thread_id))).all()
    attached = {path.name for record in records for path in Task(**record.task).files}
    made = {part for record in records for path in Result(**record.result).files for part in Path(path).parts}
    for name in attached - made - {"", ".."}:
        remove(folder / "workspace" / name)
    kept = {"workspace"} if any(folder.glob("workspace/*")) else set()
    if (folder / "changes" / "changes.patch").exists() or any(folder.glob("changes/after/*")):
        kept.add("changes")
    for path in list(folder.glob("*")):
        if path.name not in kept:
            remove(path)
    home.folders.send(run_id)
    return bool(kept)


def _on_thread(run_id: str, thread_id: str | None) -> ColumnElement[bool]:
    return runs.c.thread_id == thread_id if thread_id else runs.c.id == run_id


def _is_old(connection: Connection, run_id: str, thread_id: str | None, cutoff: float) -> bool:
    """Whether every run of the thread has finished and been idle since `cutoff`. They share files and checkpoints."""
    together = _on_thread(run_id, thread_id)
    if connection.scalar(select(runs.c.id).where(together, runs.c.status.not_in(FINAL) | (runs.c.started > cutoff))):
        return False
    latest = select(func.max(events.c.time)).where(events.c.about.in_(select(runs.c.id).where(together)))
    return (connection.scalar(latest) or 0) <= cutoff


def _may_become_a_test(connection: Connection, run_id: str, cutoff: float) -> bool:
    """Whether a skill may still need the run's attachments: it is one of the latest examples of a rare task."""
    e = skill_examples.c
    example = connection.execute(select(skill_examples).filter_by(run_id=run_id, hit=False)).first()
    if not (example and example.body.get("attachments")):
        return False
    later = select(e.run_id).filter_by(namespace=example.namespace, subject=example.subject, type=example.type)
    newer = connection.scalars(later.where(e.event > example.event).limit(_EXAMPLES_LAST)).all()
    started = connection.scalar(select(runs.c.started).filter_by(id=run_id)) or 0
    return len(newer) < _EXAMPLES_LAST and started > cutoff


def _is_left_over(folder: Path, cutoff: float) -> bool:
    """Whether a folder without a run record is abandoned. A run that is just starting has none, so wait a day."""
    with suppress(OSError):
        return folder.stat().st_mtime < min(cutoff, time.time() - DAY)
    return False


def prune_daily(home: Home, days: float) -> None:
    """Prune at most once a day. A backlog is spread over several calls, so that no run waits long."""
    stamp = home.local / "pruned"
    home.folders.sweep(only_after_forgetting=True)
    if not days or (stamp.exists() and stamp.stat().st_mtime > time.time() - DAY):
        return
    with home.if_free("prune") as free:
        if free and prune(home, days, _AT_A_TIME) < _AT_A_TIME:
            stamp.touch()
