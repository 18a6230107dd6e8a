"""A user's own task file as a benchmark."""

import shutil
from pathlib import Path

from evomagentic.backends.files.task_file import BadRow, read_tasks
from evomagentic.backends.sandbox.protocol import Sandbox
from evomagentic.core.errors import InputError
from evomagentic.core.task import Task
from evomagentic.evals.benchmarks.extraction import matches_key
from evomagentic.evals.benchmarks.protocol import Benchmark, Example, Grade
from evomagentic.evals.records import MANIFEST, RECORDS


class UserTasks(Benchmark):
    name = "tasks"

    def __init__(self, path: Path, seed: int) -> None:
        super().__init__(path, seed)
        self.path = path.resolve()

    def load(self, wanted: int | None) -> list[Example]:
        examples = []
        for row in read_tasks(self.path):
            if isinstance(row, BadRow):
                raise InputError(f"Line {row.line} of {self.path} cannot be used: {row.problem}")
            if self.path in (file.resolve() for file in row.task.files):
                raise InputError(
                    f"Line {row.line} of {self.path} attaches the task file, keys and all. Attach a copy without them."
                )
            details = {"task": row.task, "has_key": row.expected is not None}
            examples.append(Example(self.path.stem, row.id, row.task.text, row.expected or "", details=details))
        return examples

    def prepare(self, example: Example, folder: Path) -> Task:
        """Every run gets its own copy of the workspace, so that no condition inherits another's work."""
        task: Task = example.details["task"]
        workspace = self._copy(task.workspace, folder / "workspace", folder) if task.workspace else None
        files = []
        for place, file in enumerate(task.files):
            if workspace and task.workspace and file.resolve().is_relative_to(task.workspace.resolve()):
                files.append(workspace / file.resolve().relative_to(task.workspace.resolve()))
            else:
                files.append(
                    self._copy(file, folder / "files" / str(place) / file.name, folder) if file.is_dir() else file
                )
        return task.model_copy(update={"workspace": workspace, "files": tuple(files)})

    def grade(self, example: Example, answer: str, task: Task, sandbox: Sandbox) -> Grade:
        if not example.details["has_key"]:
            return Grade.ungraded("The task has no expected answer.")
        return Grade.of(matches_key(answer, example.expected))

    def _copy(self, source: Path, target: Path, folder: Path) -> Path:
        """Copy a folder without what holds keys (the task file, stored evaluations) and without the copy itself."""

        def left_out(parent: str, names: list[str]) -> list[str]:
            paths = (Path(parent, name) for name in names)
            return [path.name for path in paths if path.resolve() in (self.path, folder) or _is_evaluation(path)]

        return shutil.copytree(source, target, symlinks=True, ignore=left_out)


def _is_evaluation(path: Path) -> bool:
    return (path / MANIFEST).is_file() and (path / RECORDS).is_file()
