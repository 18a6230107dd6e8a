"""What every sandbox offers."""

from dataclasses import dataclass
from typing import Protocol

from evomagentic.core.workspace import Workspace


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

    def __hash__(self) -> int: ...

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
