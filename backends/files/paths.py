"""Turns the paths that agents give into host paths, and refuses those they may not use."""

import itertools
import os
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path, PurePosixPath

from evomagentic.core.errors import InputError
from evomagentic.core.workspace import ROOT, Workspace

_MAX_LINKS = 40


@dataclass(frozen=True)
class Place:
    """A path as the agents see it, with its location on the host."""

    path: PurePosixPath
    host: Path

    def __str__(self) -> str:
        shown = self.path.relative_to(ROOT) if self.path.is_relative_to(ROOT) else self.path
        # A name may hold a newline or undecodable bytes, which would break a listing or a request.
        return "".join(c if c.isprintable() or c in "\xa0\u202f\u3000" else ascii(c)[1:-1] for c in str(shown))

    def __truediv__(self, name: str) -> "Place":
        return Place(self.path / name, self.host / name)


class PathResolver:
    """The file system as a sandboxed program sees it: the workspace and its mounts, and nothing else."""

    def __init__(self, workspace: Workspace) -> None:
        self.root = Place(PurePosixPath(ROOT), workspace.root.resolve())
        self._mounts = [Place(PurePosixPath(path), host.resolve()) for path, host in sorted(workspace.mounts.items())]
        self.tops = sorted([self.root, *self._mounts], key=lambda top: -len(top.path.parts))
        self._read_only = workspace.read_only

    def locate(self, path: str, *, follow: bool = True) -> Place:
        """Resolve a path, or raise InputError if it leads outside. `follow=False` leaves a final link as it is."""
        if "\0" in path or any("\ud800" <= c <= "\udfff" for c in path):
            raise InputError(f"{path!a} is not a valid path. Use a name from the folder's listing.")
        place = self._resolve(path, follow)
        if place is None:
            others = "".join(f", or under {mount.path}" for mount in self._mounts)
            raise InputError(f"That path leads outside the workspace. Use a path relative to {ROOT}{others}.")
        return place

    def changeable(self, path: str, *, follow: bool = True) -> Place:
        """Like `locate`, for a place that is about to be written, moved or deleted."""
        place = self.locate(path, follow=follow)
        if place == self.root:
            raise InputError("That path is the workspace itself. Name a file or folder inside it.")
        if self._top(place.path) != self.root:
            raise InputError(f"{place} is read-only. Write to a path in the workspace instead.")
        for kept in self._protected():
            if _within(place.host, kept.host):
                raise InputError(f"{place} is read-only. Leave it as it is, and change or write another file.")
            if _within(kept.host, place.host):
                raise InputError(f"{place} holds {kept}, which is read-only. Change the other files in it one by one.")
        return place

    def is_changeable(self, place: Place) -> bool:
        return self._top(place.path) == self.root and not any(
            _within(place.host, kept.host) for kept in self._protected()
        )

    def _protected(self) -> list[Place]:
        named = [self.root / path for path in self._read_only]
        linked = [self._resolve(path, follow) for path in self._read_only for follow in (False, True)]
        inside = [m for m in self._mounts if m.host.is_relative_to(self.root.host) and m.host != self.root.host]
        return [*named, *filter(None, linked), *inside]

    def _top(self, path: PurePosixPath) -> Place | None:
        return next((top for top in self.tops if path.is_relative_to(top.path)), None)

    def _place(self, path: PurePosixPath) -> Place | None:
        top = self._top(path)
        return Place(path, top.host.joinpath(*path.relative_to(top.path).parts)) if top else None

    def _resolve(self, path: str, follow: bool) -> Place | None:
        # Links are followed here, not by the host, to which a sandbox's link to /workspace/x means something else.
        current, pending, links = self.root.path, list(PurePosixPath(path).parts), 0
        while pending:
            part = pending.pop(0)
            if part.startswith("/"):
                current = PurePosixPath("/")
                continue
            if os.name == "nt" and ("\\" in part or ":" in part):
                return None
            current = current.parent if part == ".." else current / part
            place = self._place(current)
            if place and (pending or follow) and os.path.islink(place.host):  # noqa: PTH114 (never raises)
                if (links := links + 1) > _MAX_LINKS:
                    return None
                pending[:0] = self._link_target(place).parts
                current = current.parent
        return self._place(current)

    def _link_target(self, link: Place) -> PurePosixPath:
        target = link.host.readlink()
        for top in self.tops:
            if target.is_relative_to(top.host):
                return top.path / target.relative_to(top.host).as_posix()
        return PurePosixPath(target.as_posix())


def numbered(name: str) -> Iterator[str]:
    """Yield `a.csv`, `a-2.csv`, `a-3.csv` and so on."""
    path = PurePosixPath(name)
    return itertools.chain([name], (f"{path.stem}-{number}{path.suffix}" for number in itertools.count(2)))


def _within(path: Path, folder: Path) -> bool:
    if path.is_relative_to(folder):
        return True
    # On a file system that ignores case, another spelling names the same file.
    head = Path(*path.parts[: len(folder.parts)])
    if str(head).casefold() != str(folder).casefold():
        return False
    return os.path.lexists(head) and os.path.lexists(folder) and os.path.samestat(head.lstat(), folder.lstat())
