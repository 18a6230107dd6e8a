"""Walks and lists folders without following links."""

import os
import stat
from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice

from evomagentic.backends.files.paths import Place

SKIPPED = frozenset(
    {".git", ".hg", ".svn", ".venv", "venv", "node_modules", "__pycache__", ".tox", ".nox", ".cache", ".hypothesis"}
    | {".mypy_cache", ".pytest_cache", ".ruff_cache", ".ipynb_checkpoints"}
)
MAX_WALKED = 20_000
MAX_LISTED = 100


@dataclass(frozen=True)
class TreeEntry:
    """A file, folder or link found in a folder."""

    place: Place
    mode: int
    size: int

    @classmethod
    def at(cls, place: Place) -> "TreeEntry":
        status = place.host.lstat()
        return cls(place, status.st_mode, status.st_size)

    @property
    def is_folder(self) -> bool:
        return stat.S_ISDIR(self.mode)

    @property
    def is_file(self) -> bool:
        return stat.S_ISREG(self.mode)

    @property
    def is_locked(self) -> bool:
        return self.is_folder and not os.access(self.place.host, os.R_OK | os.X_OK)

    def __str__(self) -> str:
        if self.is_folder:
            return f"{self.place}/{' (no access)' if self.is_locked else ''}"
        if self.is_file:
            return f"{self.place} ({size_text(self.size)})"
        return f"{self.place} ({'link' if stat.S_ISLNK(self.mode) else 'special file'})"


def walk(top: Place) -> Iterator[TreeEntry]:
    """Yield what is under a folder, breadth first, so that a limit drops the deepest. A file yields itself."""
    first = TreeEntry.at(top)
    if not first.is_folder:
        yield first
        return
    folders = deque([top])
    while folders:
        folder = folders.popleft()
        for name in sorted(child.name for child in folder.host.iterdir()):
            entry = TreeEntry.at(folder / name)
            if entry.is_folder and name in SKIPPED:
                continue
            yield entry
            if entry.is_folder and not entry.is_locked:
                folders.append(entry.place)


def survey(top: Place) -> tuple[list[TreeEntry], list[str]]:
    """Return the first `MAX_WALKED` entries of `walk`, and a note for the model if there are more."""
    entries = list(islice(walk(top), MAX_WALKED + 1))
    note = f"[Only the first {MAX_WALKED} files and folders were looked at. Name a subfolder for the rest.]"
    return entries[:MAX_WALKED], [note] if len(entries) > MAX_WALKED else []


def listing(entries: list[TreeEntry], advice: str) -> list[str]:
    """A line for each of the first entries, and `advice` if there are more."""
    lines = [str(entry) for entry in sorted(entries[:MAX_LISTED], key=lambda entry: entry.place.path.parts)]
    return [*lines, f"[Cut at {MAX_LISTED} entries. {advice}]"] if len(entries) > MAX_LISTED else lines


def size_text(size: int) -> str:
    """Format a number of bytes, as in `1.5 MB`."""
    for unit, scale in (("GB", 10**9), ("MB", 10**6), ("kB", 10**3)):
        if size >= scale:
            return f"{size / scale:.1f} {unit}"
    return f"{size} B"
