"""What a run leaves besides its answer: files, a diff and sources. A failed check leaves the workspace as it was."""

import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from evomagentic.backends.files import contents
from evomagentic.backends.files.paths import PathResolver
from evomagentic.backends.folders import copy_path, remove
from evomagentic.backends.storage.journal import BOOKMARK, SOURCES
from evomagentic.backends.storage.run_folders import MADE
from evomagentic.core.clipping import first_few, storable
from evomagentic.core.result import FINAL, Result
from evomagentic.runtime.run import Run
from evomagentic.skills.skill import LARGEST_FILES

_LONGEST_DIFF = 100_000
_MOST_FILES = 1000


def delivered(result: Result, run: Run) -> Result:
    """Add the run's files, diff and sources to its result, and release its browser and backups."""
    if run.services.web:
        run.services.web.leave(result.run_id)
        if result.status == "done":
            run.journal.put(BOOKMARK, None)  # The browser's saved state holds cookies.
    names = run.changes.changed()
    update: dict[str, Any] = {"sources": _sources(result, run), "files": run.changes.present(names)}
    if run.task.workspace:
        remove(run.changes.working_copy)
        update |= _settle_workspace(result, run, names)
        if result.status in FINAL:
            run.changes.record(names)
        run.changes.keep_only(names) if result.status == "done" else run.changes.leave()
    elif result.status == "done":
        _keep_copies(run, update["files"])
    return result.model_copy(update=update | {"files": [storable(str(path)) for path in update["files"][:_MOST_FILES]]})


def _keep_copies(run: Run, paths: list[Path]) -> None:
    """Copy the files that the run made, for use in a skill's tests, unless they are too large for those."""
    if paths and sum(path.stat().st_size for path in paths) <= LARGEST_FILES:
        root, store = run.workspace.root.resolve(), run.services.home.folder(run.state["run_id"]) / MADE
        for path in paths:
            copy_path(path.relative_to(root).as_posix(), root, store)


def place_files(run: Run, files: Mapping[str, bytes]) -> None:
    """Put the files that came with a learner's answer into the workspace."""
    with run.changes.acting():
        for name, content in files.items():
            contents.store(PathResolver(run.workspace).changeable(name), content)


def take_back_files(run: Run) -> None:
    """Delete the files of a learner's rejected answer, so that the next agent does not deliver them as its own."""
    for path in [] if run.task.workspace else run.changes.present(run.changes.changed()):
        path.unlink()


def _settle_workspace(result: Result, run: Run, names: list[str]) -> dict[str, Any]:
    """Write the run's patch, and take its changes back if its check has not passed. Return the result's new fields."""
    changes, patch = run.changes, run.files.changes / "changes.patch"
    update: dict[str, Any] = {}
    if names and not changes.is_aside:
        patch.write_bytes(changes.diff(names).encode(errors="surrogateescape"))
    taken_back = ""
    if not names and not changes.is_aside:
        patch.unlink(missing_ok=True)
    elif run.task.check and result.status != "done":
        lost = changes.set_aside(names)
        taken_back = (
            " The check has not passed, so the workspace is as it was"
            + (f", except for {first_few(lost)}, of which there was no copy." if lost else ".")
            + (f" Taken back: {first_few(aside)}." if (aside := changes.aside) else "")
            + f" The team's changes are in {patch}."
        )
        update["files"] = []
    shared = first_few(changes.shared)
    kept = f" You edited the team's changes in {shared}, so those are not taken back." if shared else ""
    diff = storable(patch.read_bytes().decode(errors="replace")) if patch.exists() else ""
    return update | {
        "reason": storable(result.reason + kept + taken_back),
        "diff": diff if len(diff) <= _LONGEST_DIFF else f"{diff[:_LONGEST_DIFF]}\n[All of it is in {patch}]\n",
    }


def _sources(result: Result, run: Run) -> list[str]:
    """Return the pages that the run both read and cited, or all that it read if it cited none."""
    read = (run.journal.get(SOURCES) or {"urls": []})["urls"] if run.services.web and result.status in FINAL else []
    said = " ".join(turn.result for turn in run.state["turns"]) + f" {result.answer}"
    cited = {url.rstrip(".,;:/") for url in re.findall(r"https?://[^\s<>\"')\]]+", said)}
    return [url for url in read if url.rstrip("/") in cited] or read
