"""What the sandboxes with a full Python share: starting the launcher, collecting output and stopping at a limit."""

import json
import os
import re
import shutil
import signal
import sqlite3
import subprocess
import sys
import tempfile
import threading
import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import closing, contextmanager
from functools import cached_property
from pathlib import Path
from typing import IO, Literal

from evomagentic.backends.files import table_api
from evomagentic.backends.files.table_database import load_tables, uses_tables
from evomagentic.backends.sandbox import launcher
from evomagentic.backends.sandbox.layout import mount_source
from evomagentic.backends.sandbox.protocol import Execution, Limit, Limits, Output, Sandbox, ended, stopped
from evomagentic.core.concurrency import StoppedError, is_stopped
from evomagentic.core.errors import OutageError
from evomagentic.core.workspace import Workspace

Language = Literal["python", "shell"]
POLL_SECONDS = 0.01
GRACE_SECONDS = 2

STEADY_ENVIRONMENT = {
    "PYTHONHASHSEED": "0",
    "PYTHONDONTWRITEBYTECODE": "1",
    "PYTHONUNBUFFERED": "1",
    "PYTHONUTF8": "1",
    "NO_COLOR": "1",
    "TERM": "dumb",
    "MPLBACKEND": "Agg",
    # BLAS takes a thread and a buffer for each core, which on a large machine is over the limits before any work.
    "OMP_NUM_THREADS": "1",
    "OPENBLAS_NUM_THREADS": "1",
    "MKL_NUM_THREADS": "1",
}
"""Variables that make a program's output the same from run to run and from machine to machine."""
ISOLATED_ENVIRONMENT = {
    **STEADY_ENVIRONMENT,
    "HOME": "/tmp",
    "LANG": "C.UTF-8",
    "TZ": "UTC",
    "PYTEST_ADDOPTS": "-o cache_dir=/tmp/.pytest_cache",
}

NOTABLE = ("numpy", "pandas", "scipy", "sympy", "openpyxl", "pytest")
# Importing them would take seconds, and on a busy machine time out, which would change the prompts.
_PROBE = """
import sys
from importlib.util import find_spec
print("version %d.%d" % sys.version_info[:2])
for name in filter(find_spec, {names}):
    print("importable", name)
"""


class ProcessSandbox(ABC):
    """Base of the sandboxes that have a full Python and a shell. A subclass says how the launcher is started."""

    name: str
    has_shell = True
    _network_note = "; no network"

    def describe(self, libraries: bool = True) -> str:
        found = ", ".join(name for name in NOTABLE if f"importable {name}" in self.probe.splitlines())
        version = re.search(r"^version (\S+)", self.probe, re.MULTILINE)
        listed = "" if found and not libraries else f" with {found or 'its standard library'}"
        return f"Python {version[1] if version else 3}{listed}{self._network_note}."

    @cached_property
    def probe(self) -> str:
        """The Python version and the well-known libraries, as a program inside the sandbox reports them."""
        code = _PROBE.format(names=(*NOTABLE, "matplotlib"))
        with tempfile.TemporaryDirectory(prefix="evomagentic-") as folder:
            return self.run_python(code, Workspace(root=Path(folder)), Limits()).output

    def locate(self, workspace: Workspace, mount: str) -> str:
        mount_source(workspace, mount)
        return mount

    def run_python(self, code: str, workspace: Workspace, limits: Limits) -> Execution:
        return self._run("python", code, workspace, limits)

    def run_shell(self, command: str, workspace: Workspace, limits: Limits) -> Execution:
        return self._run("shell", command, workspace, limits)

    @abstractmethod
    def _run(self, language: Language, text: str, workspace: Workspace, limits: Limits) -> Execution: ...


def can_draw(sandbox: Sandbox) -> bool:
    """Whether matplotlib is there. `describe` omits it: it is slow, and a small model imports all it is told of."""
    return isinstance(sandbox, ProcessSandbox) and "importable matplotlib" in sandbox.probe


@contextmanager
def staged(
    language: Language, text: str, workspace: Workspace, rlimits: Mapping[str, int], *, supervise: bool
) -> Iterator[Path]:
    """A temporary folder that holds the launcher, its request, and any tables that the program asks for."""
    with tempfile.TemporaryDirectory(prefix="evomagentic-", ignore_cleanup_errors=True) as name:
        folder = Path(name)
        shutil.copyfile(launcher.__file__, folder / "launcher.py")
        request = {"language": language, "text": text, "rlimits": dict(rlimits), "supervise": supervise}
        (folder / "request.json").write_text(json.dumps(request))
        if language == "python" and uses_tables(text):
            shutil.copyfile(table_api.__file__, folder / "table_api.py")
            with closing(sqlite3.connect(folder / "tables.db")) as connection:
                connection.execute("PRAGMA synchronous=OFF")
                load_tables(connection, workspace, text)
        yield folder


def launch_command(python: Path, stage: Path) -> list[str]:
    """The command that carries out a staged request. `-P` keeps the stage off the import path."""
    return [str(python), "-P", str(stage / "launcher.py"), str(stage / "request.json")]


def run_process(
    command: Sequence[str],
    limits: Limits,
    *,
    environment: Mapping[str, str],
    folder: Path | None = None,
    keep_open: Sequence[int] = (),
    over_limit: Callable[[], Limit | None] = lambda: None,
) -> Execution:
    """Run a command to its end or to a limit, and leave none of its processes behind.

    The thread that starts the child also waits for it: Linux ties a parent-death signal to the thread, not the process.
    The child stays in the caller's process group, so Ctrl-C reaches it even when the caller is not the main thread.
    """
    try:
        process = subprocess.Popen(
            command,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            bufsize=0,
            cwd=folder,
            env=environment,
            pass_fds=keep_open,
        )
    except OSError as error:
        raise OutageError(f"The sandbox could not start: {error}. Fix the cause, then resume the run.") from error
    output = Output(limits.output_bytes)
    reader = threading.Thread(target=_collect, args=(process.stdout, output), daemon=True)
    reader.start()
    try:
        limit = _wait(process, output, time.monotonic() + limits.seconds, over_limit)
    finally:
        _stop(process)
        reader.join(GRACE_SECONDS)
    if process.returncode in (-signal.SIGINT, 0xC000013A):  # The second is Ctrl-C on Windows.
        raise KeyboardInterrupt
    if limit := limit or ("output" if output.overflowed else None):
        return stopped(limit, output.text(), limits)
    return ended(process.returncode, output.text(), limits)


def _collect(stream: IO[bytes], output: Output) -> None:
    with stream:
        while chunk := os.read(stream.fileno(), 65536):
            output.add(chunk)


def _wait(
    process: subprocess.Popen[bytes], output: Output, deadline: float, over_limit: Callable[[], Limit | None]
) -> Limit | None:
    while process.poll() is None:
        if is_stopped():
            raise StoppedError
        if output.overflowed:
            return "output"
        if time.monotonic() >= deadline:
            return "time"
        if limit := over_limit():
            return limit
        time.sleep(POLL_SECONDS)
    return None


def _stop(process: subprocess.Popen[bytes]) -> None:
    if process.stdin:
        process.stdin.close()
    if sys.platform == "win32" and process.poll() is None:
        subprocess.run(["taskkill", "/F", "/T", "/PID", str(process.pid)], capture_output=True)
    process.terminate()
    try:
        process.wait(GRACE_SECONDS)
    except subprocess.TimeoutExpired:
        process.kill()
        process.wait()
