"""`runs diff`, `runs undo` and `runs apply`: a run's changes to the user's files."""

from pathlib import Path

from evomagentic.backends.changes import Changes
from evomagentic.backends.storage.runs import StoredRun
from evomagentic.cli.delivery import APPLIED, deliver, out_of, patch_of, undo_delivery, workspace_of, write_patch
from evomagentic.cli.invocation import Invocation, command
from evomagentic.cli.options import STORE, RunId
from evomagentic.cli.terminal import named, note, write_json
from evomagentic.core.clipping import count, first_few, storable
from evomagentic.core.errors import InputError
from evomagentic.core.result import FINAL
from evomagentic.core.workspace import Workspace


@command("runs diff", *STORE)
def show_diff(cli: Invocation, run_id: RunId) -> None:
    run = _finished_run(cli, run_id)
    patch = patch_of(cli.home, run)
    if cli.json:
        write_json({"run_id": run.id, "diff": storable(patch.decode(errors="replace"))})
    elif patch:
        write_patch(patch)
    else:
        note(f"The run {named(run)} changed no file.")


@command("runs undo", *STORE)
def undo_run(cli: Invocation, run_id: RunId) -> None:
    run = _finished_run(cli, run_id)
    names = _change_workspace(cli, run, apply=False) if run.task.workspace else undo_delivery(cli.home, run)
    if cli.json:
        write_json({"run_id": run.id, "undone": names})
    if names:
        note(f"Undid the run {named(run)}, in {count(len(names), 'file')}: {first_few(names, 10)}")
        note(f"To make its changes again: {cli.suggest(f'runs apply {run.id}')}", "dim")
    else:
        note(f"The run {named(run)} has no changes in place, so there is nothing to undo.")


@command("runs apply", *STORE)
def apply_run(cli: Invocation, run_id: RunId) -> None:
    run = _finished_run(cli, run_id)
    if run.task.workspace:
        names = _change_workspace(cli, run, apply=True)
        applied = f"Applied the run {named(run)}, in {count(len(names), 'file')}: {first_few(names, 10)}"
        note(applied if names else "There is nothing left to apply.")
    elif not (names := deliver(cli, run, out_of(run) or Path.cwd())):
        note(f"The run {named(run)} made no file.")
    if cli.json:
        write_json({"run_id": run.id, "applied": names})


def _finished_run(cli: Invocation, run_id: str) -> StoredRun:
    run = cli.find_run(run_id)
    if run.status not in FINAL:
        raise InputError(f"The run {named(run)} has not finished. Resume it first: {cli.suggest(f'resume {run.id}')}")
    return run


def _change_workspace(cli: Invocation, run: StoredRun, apply: bool) -> list[str]:
    """Apply or undo a run's changes in the user's workspace, and return the names of the files that changed."""
    names = []
    if run.result.diff and (root := workspace_of(run)):
        if not root.is_dir():
            raise InputError(f"The run's workspace, {root}, is no longer there.")
        cli.home.folders.fetch(run.id)
        changes = Changes(Workspace(root=root), cli.home.folder(run.id) / "changes")
        names = changes.apply() if apply else changes.undo()
    cli.home.runs.save_options(run.id, {**run.options, APPLIED: apply})
    return names
