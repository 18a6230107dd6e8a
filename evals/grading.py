"""Prepare a task's files for a run, and grade the answer, in the same way for every condition."""

import shutil
from pathlib import Path

from evomagentic.backends.checks import keep_originals, run_check
from evomagentic.backends.run_files import ATTACHMENTS, copy_in
from evomagentic.backends.sandbox.protocol import Limits
from evomagentic.core.errors import InputError
from evomagentic.core.task import Task
from evomagentic.core.workspace import Workspace
from evomagentic.evals.benchmarks.protocol import Example, Grade
from evomagentic.evals.benchmarks.stream import Stream
from evomagentic.runtime.services import Services


def prepared(stream: Stream, example: Example, folder: Path, services: Services) -> Task:
    """Empty `folder`, and set up the task's files in it."""
    shutil.rmtree(folder, ignore_errors=True)
    task = stream.prepare(example, folder / "given")
    if task.check:
        if not services.sandbox.has_shell:
            raise InputError(f"Task {example.id} has a check, which needs bubblewrap or --sandbox none.")
        # The files go where a run would find them: in the workspace, or beside the one that was given.
        place = folder / ("attachments" if task.workspace else "workspace")
        place.mkdir(exist_ok=True)
        copy_in(task.files, place)
        keep_originals(task.check, Workspace(root=task.workspace or place), folder / "originals")
        task = task if task.workspace else task.model_copy(update={"workspace": place, "files": ()})
    return task


def graded(stream: Stream, example: Example, task: Task, answer: str, folder: Path, services: Services) -> Grade:
    """Grade an answer, and rerun the task's check if it has one. `folder` is the one that `prepared` was given."""
    sandbox, settings = services.sandbox, services.settings
    grade = stream.grade(example, answer, task, sandbox)
    if task.check and task.workspace and grade.correct is not False:
        mounts = {ATTACHMENTS: folder / "attachments"} if task.files else {}
        limits = Limits(settings.check_seconds, settings.program_memory_mb)
        workspace = Workspace(root=task.workspace, mounts=mounts)
        passed = run_check(task.check, workspace, folder / "originals", sandbox, limits).ok
        return Grade.of(passed, "" if passed else "The check failed.")
    return grade
