"""How a program that reached a limit is reported, in the same words by every sandbox."""

from typing import Literal

from evomagentic.backends.sandbox.protocol import Execution, Limits

Limit = Literal["time", "memory", "processes", "output"]
MEGABYTE = 1024 * 1024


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
    """The result of a program that ended by itself, which it also does when it is refused memory."""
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
