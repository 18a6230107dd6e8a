"""SWE-bench: real issues, fixed in a checkout of their repository."""

import json
import re
from functools import cached_property
from pathlib import Path

from evomagentic.backends.sandbox.protocol import Sandbox
from evomagentic.core.task import Task
from evomagentic.evals.benchmarks.extraction import (
    without_thinking,
)
from evomagentic.evals.benchmarks.hub import Hub
from evomagentic.evals.benchmarks.protocol import Dataset, Example, Grade
from evomagentic.evals.benchmarks.rows import Row
from evomagentic.evals.benchmarks.swebench_git import changes, check_out, find_clone
from evomagentic.evals.benchmarks.swebench_harness import read_harness_grades, write_prediction
from evomagentic.evals.benchmarks.swebench_tests import Instance, why_unresolved

__all__ = ["SweBench", "read_harness_grades"]

_DIFF = re.compile(r"^(?:diff --git |--- (?:a/|/dev/null)).*?(?=^```|\Z)", re.DOTALL | re.MULTILINE)


class SweBench(Dataset):
    name = "swebench"
    patterns = ("test-*.parquet", "[sS][wW][eE]*.jsonl", "[sS][wW][eE]*.json", "test.jsonl", "dev-*.parquet")
    hub = Hub("princeton-nlp/SWE-bench_Lite", "data/test-*.parquet")

    def example(self, row: Row, number: int, path: Path) -> Example:
        repository, commit = row["repo"], row["base_commit"]
        if not re.fullmatch(r"\w[\w.-]*/[\w.-]+", repository) or not re.fullmatch(r"[0-9a-f]{40}", commit):
            raise ValueError("its repo is not owner/name, or its base_commit is not a full hash")
        lists = (row["FAIL_TO_PASS"], row["PASS_TO_PASS"])
        tests = tuple(test for listed in lists for test in (json.loads(listed) if isinstance(listed, str) else listed))
        statement = row["problem_statement"].replace("\r\n", "\n").strip()
        text = (
            f"The workspace is a checkout of {repository}. Fix this issue in it.\n\n{statement}\n\n"
            "Edit the source files, then answer with a sentence on what you changed."
        )
        instance = Instance(repository, commit, row["patch"], row["test_patch"], tests)
        beside_data = [folder / "repos" for folder in (path.parent, self.data) if folder]
        details = {"instance": instance, "clones": next(filter(Path.is_dir, beside_data), None)}
        return Example(self.name, row["instance_id"], text, f"A patch that passes {len(tests)} tests", details=details)

    def prepare(self, example: Example, folder: Path) -> Task:
        check_out(_clone(example), example.details["instance"].commit, folder / "checkout")
        return Task(text=example.text, workspace=folder / "checkout")

    def grade(self, example: Example, answer: str, task: Task, sandbox: Sandbox) -> Grade:
        """Grade only where the reference patch resolves the instance, so that no answer is blamed for the machine."""
        instance = example.details["instance"]
        way_out = "Grade predictions.jsonl with the official harness."
        if not sandbox.has_shell:
            return Grade.ungraded(f"The {sandbox.name} sandbox has no shell to run tests in. {way_out}")
        if not instance.uses_pytest:
            return Grade.ungraded(f"{instance.repository} has a test runner of its own. {way_out}")
        clone = _clone(example)
        if example.id not in self._controls:
            self._controls[example.id] = why_unresolved(instance, instance.fix, clone, sandbox)
        if control := self._controls[example.id]:
            return Grade.ungraded(f"Even the reference patch fails in this sandbox. {control}\n{way_out}")
        failure = why_unresolved(instance, _patch(example, task, answer), clone, sandbox)
        return Grade.of(failure is None, failure or "")

    def save(self, example: Example, task: Task, answer: str, folder: Path, model: str) -> None:
        write_prediction(folder, example.id, model, _patch(example, task, answer))

    @cached_property
    def _controls(self) -> dict[str, str | None]:
        """By instance, why the reference patch failed here, if it did."""
        return {}


def _clone(example: Example) -> Path:
    instance = example.details["instance"]
    return find_clone(instance.repository, instance.commit, example.details["clones"])


def _patch(example: Example, task: Task, answer: str) -> str:
    """The changes to the checkout. A condition that cannot edit files may answer with a diff instead."""
    commit = example.details["instance"].commit
    edited = changes(_clone(example), commit, task.workspace) if task.workspace else ""
    written = _DIFF.search(without_thinking(answer))
    return edited or (written[0].rstrip("\n") + "\n" if written else "")
