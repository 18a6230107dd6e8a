"""Full Python and a shell in a Docker or Podman container, for systems without bubblewrap."""

import csv
import io
import os
import secrets
import shutil
import subprocess
import sys
from contextlib import suppress
from pathlib import Path
from typing import Literal

from evomagentic.backends.sandbox.layout import checked_root, held_paths, links_restored
from evomagentic.backends.sandbox.process import ISOLATED_ENVIRONMENT, Language, ProcessSandbox, run_process, staged
from evomagentic.backends.sandbox.protocol import Execution, Limits, stopped
from evomagentic.core.clipping import one_line
from evomagentic.core.errors import OutageError
from evomagentic.core.workspace import ROOT, Workspace

_STAGE = "/sandbox"
_KILLED = 137
_PATIENCE = 60


class ContainerSandbox(ProcessSandbox):
    """Each program gets a new container, with no network and no capabilities."""

    def __init__(self, engine: Literal["docker", "podman"], image: str) -> None:
        self.name = engine
        self._image = image
        if (command := shutil.which(engine)) is None:
            raise OutageError(f"{engine} is not installed. Install it, or use another --sandbox.")
        self._command = command
        # Pulling within a run would use up a program's time.
        if (found := self._engine("image", "inspect", image)).returncode:
            raise OutageError(
                f"{engine} is not running, or does not have the image {image} ({one_line(found.stderr, 200)}). "
                f"Start it and run `{engine} pull {image}`, or name another in EVOMAGENTIC_SANDBOX_IMAGE."
            )

    def _engine(self, *arguments: str) -> subprocess.CompletedProcess[str]:
        try:
            return subprocess.run([self._command, *arguments], capture_output=True, text=True, timeout=_PATIENCE)
        except (OSError, subprocess.TimeoutExpired) as error:
            raise OutageError(f"{self.name} does not answer ({error}). Start it, or use another --sandbox.") from error

    def _run(self, language: Language, text: str, workspace: Workspace, limits: Limits) -> Execution:
        root, name = checked_root(workspace), f"evomagentic-{secrets.token_hex(8)}"
        # The launcher ends the program when its input closes, as it does if this process is killed.
        with staged(language, text, workspace, {"RLIMIT_CORE": 0}, supervise=True) as stage, links_restored(workspace):
            binds = [
                (root, ROOT, False),
                *((path, f"{ROOT}/{path.relative_to(root).as_posix()}", kept) for path, kept in held_paths(workspace)),
                *((source.resolve(), place, True) for place, source in sorted(workspace.mounts.items())),
                (stage.resolve(), _STAGE, True),
            ]
            command = [
                *(self._command, "run", "--rm", "--interactive", "--init", f"--name={name}", "--pull=never"),
                *self._isolation(limits),
                *(f"--mount={_bind(*bind)}" for bind in binds),
                *(f"--env={key}={value}" for key, value in ISOLATED_ENVIRONMENT.items()),
                *(f"--workdir={ROOT}", "--entrypoint=python3", self._image),
                *(f"{_STAGE}/launcher.py", f"{_STAGE}/request.json"),
            ]
            result = None
            try:
                result = run_process(command, limits, environment=os.environ)
            finally:
                if result is None or not result.ok:
                    with suppress(OutageError):  # Stopping the client does not stop the container.
                        self._engine("kill", name)
        if result.exit_code in (125, 126, 127) and result.output.lstrip().startswith(("docker: ", "Error: ")):
            raise OutageError(f"{self.name} could not start a container: {one_line(result.output, 400)}")
        by_the_kernel = result.exit_code == _KILLED and "Stopped at the" not in result.output[-200:]
        return stopped("memory", result.output, limits) if by_the_kernel else result

    def _isolation(self, limits: Limits) -> list[str]:
        arguments = [
            *("--network=none", "--cap-drop=ALL", "--security-opt=no-new-privileges", "--read-only"),
            # SELinux would otherwise refuse the mounts, unless the user's files were labelled anew.
            "--security-opt=label=disable",
            f"--tmpfs=/tmp:rw,exec,mode=1777,size={limits.memory_mb // 2}m",
            *(
                f"--memory={limits.memory_mb}m",
                f"--memory-swap={limits.memory_mb}m",
                f"--pids-limit={limits.processes}",
            ),
        ]
        if self.name == "podman":
            return [*arguments, "--userns=keep-id", "--http-proxy=false"]
        return arguments if sys.platform == "win32" else [*arguments, f"--user={os.getuid()}:{os.getgid()}"]


def _bind(source: Path, target: str, read_only: bool) -> str:
    """Format a `--mount` value. It is parsed as CSV, so quoting keeps a comma in a path from adding options."""
    line = io.StringIO()
    csv.writer(line).writerow(["type=bind", f"source={source}", f"target={target}", *["readonly"] * read_only])
    return line.getvalue().removesuffix("\r\n")
