"""Run a SWE-bench instance's tests on a patch, in the sandbox."""

import re
import shlex
import tempfile
from dataclasses import dataclass
from pathlib import Path

from evomagentic.backends.sandbox.protocol import Limits, Sandbox
from evomagentic.core.workspace import Workspace
from evomagentic.evals.benchmarks.swebench_git import GitError, apply_patch, check_out, patched_paths

_LIMITS = Limits(seconds=900, memory_mb=4096)
_RESULT = re.compile(r"^(PASSED|XFAIL|FAILED|ERROR) (\S.*)$", re.MULTILINE)


@dataclass(frozen=True)
class Instance:
    """What grading needs to know of one task."""

    repository: str
    commit: str
    fix: str
    test_patch: str
    tests: tuple[str, ...]
    """Those that the fix makes pass, and those that must keep passing."""

    @property
    def uses_pytest(self) -> bool:
        return bool(self.tests) and all("::" in test for test in self.tests)


def why_unresolved(instance: Instance, patch: str, clone: Path, sandbox: Sandbox) -> str | None:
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
