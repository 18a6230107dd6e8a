"""SWE-bench: real issues, fixed in a checkout of their repository and graded by its tests in the sandbox.

Repositories come from GitHub, or from `repos/<owner>__<name>` beside the data. Grading needs their test dependencies.
"""

import json
import re
import shlex
import tempfile
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from evomagentic.backends.sandbox.protocol import Limits, Sandbox
from evomagentic.core.task import Task
from evomagentic.core.workspace import Workspace
from evomagentic.evals.benchmarks.data_files import Hub, Row
from evomagentic.evals.benchmarks.extraction import without_thinking
from evomagentic.evals.benchmarks.protocol import Dataset, Example, Grade
from evomagentic.evals.benchmarks.swebench_git import (
    GitError,
    apply_patch,
    changes,
    check_out,
    find_clone,
    patched_paths,
)
from evomagentic.evals.harness_grades import write_prediction

_DIFF = re.compile(r"^(?:diff --git |--- (?:a/|/dev/null)).*?(?=^```|\Z)", re.DOTALL | re.MULTILINE)

_LIMITS = Limits(seconds=900, memory_mb=4096)
_RESULT = re.compile(r"^(PASSED|XFAIL|FAILED|ERROR) (\S.*)$", re.MULTILINE)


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
            self._controls[example.id] = _why_unresolved(instance, instance.fix, clone, sandbox)
        if control := self._controls[example.id]:
            return Grade.ungraded(f"Even the reference patch fails in this sandbox. {control}\n{way_out}")
        failure = _why_unresolved(instance, _patch(example, task, answer), clone, sandbox)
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


@dataclass(frozen=True)
class Instance:
    """What grading needs to know of one task."""

    repository: str
    commit: str
    fix: str
    test_patch: str
    tests: tuple[str, ...]
    """The tests that the fix makes pass, and those that must keep passing."""

    @property
    def uses_pytest(self) -> bool:
        return bool(self.tests) and all("::" in test for test in self.tests)


def _why_unresolved(instance: Instance, patch: str, clone: Path, sandbox: Sandbox) -> str | None:
    """None if every listed test passes in a fresh checkout with the patch and the test patch applied."""
    with tempfile.TemporaryDirectory() as name:
        checkout = Path(name)
        check_out(clone, instance.commit, checkout)
        try:
            # As in the official harness, the test patch's files replace whatever the patch made of them.
            apply_patch(checkout, patch, except_for=patched_paths(checkout, instance.test_patch))
            apply_patch(checkout, instance.test_patch)
        except GitError as error:
            return f"The patch does not apply. {error}"
        files = shlex.join(sorted({test.partition("::")[0] for test in instance.tests}))
        command = f'PYTHONPATH="$PWD/src:$PWD" python3 -m pytest -rA --tb=short --color=no -p no:cacheprovider {files}'
        output = sandbox.run_shell(command, Workspace(root=checkout), _LIMITS).output

    # Captured output comes before the summary, and may look like results.
    results = _RESULT.findall(output.rpartition("short test summary info")[2])
    failing = [test for test in instance.tests if not _passed(test, results)]
    if not failing:
        return None
    if any("::" in name for _, name in results):
        return f"{len(failing)} of {len(instance.tests)} tests do not pass, such as {failing[0]}."
    causes = re.findall(r"^E +(.+)$", output, re.MULTILINE) or output.strip().split("\n")
    return f"The tests did not run: {causes[-1][:300]}"


def _passed(test: str, results: list[tuple[str, str]]) -> bool:
    """The data cuts names at their first space, so one name may stand for several tests."""
    statuses = {status for status, name in results if f"{name} ".startswith(f"{test} ")}
    return bool(statuses) and statuses <= {"PASSED", "XFAIL"}
