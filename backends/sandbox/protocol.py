"""What every sandbox offers, and how each reports a program's output and the limit that stopped it."""

from dataclasses import dataclass
from typing import Literal, Protocol

from evomagentic.core.workspace import Workspace

Limit = Literal["time", "memory", "processes", "output"]
MEGABYTE = 1024 * 1024


@dataclass(frozen=True)
class Limits:
    """What one program may use."""

    seconds: float = 60
    memory_mb: int = 2048
    processes: int = 128
    output_bytes: int = 10_000_000


@dataclass(frozen=True)
class Execution:
    """How a program ended."""

    exit_code: int
    output: str
    """Standard output and error as they came. When a limit stopped the program, the last line says which."""

    @property
    def ok(self) -> bool:
        return self.exit_code == 0


class Sandbox(Protocol):
    """Runs untrusted programs in a workspace. A sandbox that cannot start raises `OutageError`."""

    name: str
    has_shell: bool

    def describe(self, libraries: bool = True) -> str:
        """One short sentence that tells a model which Python and libraries its programs have.

        A small model imports whatever it is told of, so a task without files is not told of the `libraries`.
        """

    def locate(self, workspace: Workspace, mount: str) -> str:
        """The path at which programs find one of the workspace's mounts."""

    def run_python(self, code: str, workspace: Workspace, limits: Limits) -> Execution:
        """Run a program. As at a prompt, the value of a final bare expression is printed unless it is None."""

    def run_shell(self, command: str, workspace: Workspace, limits: Limits) -> Execution:
        """Run a shell command. Without a shell, raise `InputError` with the way out."""


def with_last_line(output: str, line: str) -> str:
    """Add a line of our own to a program's output."""
    separator = "\n" if output and not output.endswith("\n") else ""
    return f"{output}{separator}{line}\n"


def stopped(limit: Limit, output: str, limits: Limits) -> Execution:
    """The result of a program that a limit stopped, with the exit codes of `timeout` and of a killed process."""
    amount = {
        "time": f"time limit of {limits.seconds:g} seconds",
        "memory": f"memory limit of {limits.memory_mb} MB",
        "processes": f"limit of {limits.processes} processes and threads",
        "output": f"output limit of {limits.output_bytes} bytes",
    }[limit]
    return Execution(124 if limit == "time" else 137, with_last_line(output, f"Stopped at the {amount}."))


def ended(exit_code: int, output: str, limits: Limits) -> Execution:
    """The result of a program that exited by itself. A MemoryError is reported as reaching the memory limit."""
    error = output.rstrip().rpartition("\n")[2].partition(":")[0]
    if exit_code == 1 and error.endswith("MemoryError"):
        return stopped("memory", output, limits)
    return Execution(exit_code, output)


class Output:
    """A program's output, kept up to a number of bytes."""

    def __init__(self, limit: int) -> None:
        self._limit = limit
        self._kept = bytearray()
        self.overflowed = False

    def add(self, chunk: bytes) -> None:
        room = self._limit - len(self._kept)
        self._kept += chunk[:room]
        self.overflowed |= len(chunk) > room

    def text(self) -> str:
        # PostgreSQL and some providers refuse NUL in text.
        return self._kept.decode(errors="replace").replace("\r\n", "\n").replace("\0", "\ufffd")
