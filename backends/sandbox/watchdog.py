"""Counts a bubblewrap sandbox's processes and memory from outside it.

Resource limits are not enough: the kernel ignores RLIMIT_NPROC for root, and limits memory only process by process.
"""

import json
import os
import re
from pathlib import Path

from evomagentic.backends.sandbox.protocol import MEGABYTE, Limit, Limits

MEMORY_FOLDERS = ("/tmp", "/dev/shm")
"""The writable folders that are held in memory."""


class Watchdog:
    """Reads the sandbox's own `/proc`, which lists all of its processes however they were detached."""

    def __init__(self, status: Path, limits: Limits) -> None:
        self._status = status
        self._limits = limits
        self._root: Path | None = None

    def program_ran(self) -> bool:
        """Whether bubblewrap got as far as the program: only then does it report an exit code."""
        return '"exit-code"' in self._status.read_text()

    def over_limit(self) -> Limit | None:
        """The limit that the sandbox is over at this moment."""
        try:
            self._root = self._root or self._find_root()
            return self._measure(self._root) if self._root else None
        except (FileNotFoundError, ProcessLookupError, PermissionError):  # It is being set up, or is exiting.
            return None

    def _find_root(self) -> Path | None:
        first, newline, _ = self._status.read_text().partition("\n")
        if not newline:
            return None
        root = Path(f"/proc/{json.loads(first)['child-pid']}/root")
        # Until the mounts are made, this root is still the host's.
        return root if (root / "proc/1").stat().st_dev != Path("/proc").stat().st_dev else None

    def _measure(self, root: Path) -> Limit | None:
        # Process 1 is bubblewrap's.
        processes = [path for path in (root / "proc").iterdir() if path.name.isdigit() and path.name != "1"]
        if len(processes) > self._limits.processes:
            return "processes"
        statuses = {process: _read(process / "status") for process in processes}
        if sum(_field(status, "Threads") for status in statuses.values()) > self._limits.processes:
            return "processes"
        room = (self._limits.memory_mb * MEGABYTE - sum(_used(f"{root}{name}") for name in MEMORY_FOLDERS)) // 1024
        resident = {process: _field(status, "RssAnon", "RssShmem") for process, status in statuses.items()}
        if sum(resident.values()) <= room:
            return None
        # That counted the pages that forks share once for each. The true share is slow to read, so it comes second.
        return "memory" if sum(_share(process, size) for process, size in resident.items()) > room else None


def _share(process: Path, resident: int) -> int:
    try:
        rollup = _read(process / "smaps_rollup")
    except PermissionError:
        return resident
    if not rollup:
        return _field(_read(process / "status"), "RssAnon", "RssShmem")
    return min(resident, _field(rollup, "Pss"))


def _read(path: Path) -> bytes:
    try:
        return path.read_bytes()
    except (FileNotFoundError, ProcessLookupError):  # The process has ended since it was listed.
        return b""


def _field(text: bytes, *names: str) -> int:
    return sum(int(number) for number in re.findall(rf"^(?:{'|'.join(names)}):\s+(\d+)".encode(), text, re.MULTILINE))


def _used(folder: str) -> int:
    usage = os.statvfs(folder)
    return (usage.f_blocks - usage.f_bfree) * usage.f_frsize
