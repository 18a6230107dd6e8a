"""The full sandbox, on Linux: this interpreter and a shell, in namespaces of their own."""

import platform
import re
import shutil
import subprocess
import sys
from functools import cache
from pathlib import Path

from evomagentic.backends.sandbox.filesystem import STAGE, FileSystem
from evomagentic.backends.sandbox.layout import checked_root, links_restored
from evomagentic.backends.sandbox.process import (
    ISOLATED_ENVIRONMENT,
    Language,
    ProcessSandbox,
    launch_command,
    run_process,
    staged,
)
from evomagentic.backends.sandbox.protocol import MEGABYTE, Execution, Limits
from evomagentic.backends.sandbox.watchdog import MEMORY_FOLDERS, Watchdog
from evomagentic.core.errors import OutageError
from evomagentic.core.workspace import ROOT, Workspace


class BubblewrapSandbox(ProcessSandbox):
    """Runs programs with no network, and no files but the workspace, its mounts, the system and Python."""

    name = "bubblewrap"

    def _run(self, language: Language, text: str, workspace: Workspace, limits: Limits) -> Execution:
        checked_root(workspace)
        if (bwrap := shutil.which("bwrap")) is None:
            raise OutageError("bubblewrap is not installed. Install it, or use --sandbox monty.")
        with (
            staged(language, text, workspace, _rlimits(limits), supervise=False) as stage,
            (stage / "status").open("wb") as status,
            links_restored(workspace),
        ):
            files, watchdog = FileSystem(workspace, stage), Watchdog(stage / "status", limits)
            command = [
                *(bwrap, *_isolation(bwrap, limits), *files.arguments()),
                # Root may write to /proc/sys even without capabilities; the other two are unbounded memory.
                *("--remount-ro", "/proc", "--remount-ro", "/dev", "--remount-ro", "/"),
                *("--chdir", ROOT, "--json-status-fd", str(status.fileno()), "--"),
                *launch_command(files.inside(Path(sys.executable)), STAGE),
            ]
            result = run_process(
                command,
                limits,
                environment=ISOLATED_ENVIRONMENT | files.environment(),
                keep_open=[status.fileno()],
                over_limit=watchdog.over_limit,
            )
            if result.exit_code == 1 and not watchdog.program_ran():
                raise OutageError(
                    f"bubblewrap could not start ({result.output.strip()}). "
                    "Check that user namespaces are allowed here, or use --sandbox monty."
                )
        return result


def _isolation(bwrap: str, limits: Limits) -> list[str]:
    arguments = ["--unshare-all", "--die-with-parent", "--new-session", "--cap-drop", "ALL", "--hostname", "sandbox"]
    if "--disable-userns" in _options(bwrap):
        arguments += ["--unshare-user", "--disable-userns"]
    arguments += ["--proc", "/proc", "--dev", "/dev"]
    # Where bubblewrap is too old to size them, the watchdog still counts these folders as memory.
    size = ["--size", str(limits.memory_mb * MEGABYTE // 2)] if "--size" in _options(bwrap) else []
    return [*arguments, *(word for folder in MEMORY_FOLDERS for word in (*size, "--tmpfs", folder))]


@cache
def _options(bwrap: str) -> frozenset[str]:
    return frozenset(subprocess.run([bwrap, "--help"], capture_output=True, text=True).stdout.split())


def _rlimits(limits: Limits) -> dict[str, int]:
    # Not RLIMIT_AS: Node, Go and the JVM reserve far more address space than they use.
    rlimits = {"RLIMIT_CORE": 0, "RLIMIT_DATA": limits.memory_mb * MEGABYTE}
    # Older kernels count the user's processes outside the sandbox too.
    if [int(number) for number in re.findall(r"\d+", platform.release())[:2]] >= [5, 14]:
        # Above the watchdog's limit, so that it is the watchdog that stops the program and says why.
        rlimits["RLIMIT_NPROC"] = 2 * limits.processes + 2
    return rlimits
