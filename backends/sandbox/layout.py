"""Checks a workspace, and works out which of its paths on the host a sandbox has to protect."""

import os
import shutil
from collections.abc import Collection, Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path, PurePosixPath

from evomagentic.backends.folders import cleared, real_path, remove
from evomagentic.backends.sandbox.protocol import Sandbox
from evomagentic.core.errors import InputError
from evomagentic.core.workspace import ROOT, Workspace


class WorkspaceCopy(Workspace, frozen=True):
    """A throwaway copy. Folders that were too big to copy are among its mounts, at their places under the root."""

    origin: Path
    """The root that was copied, which a virtual environment's scripts and editable installs still name."""


def borrowing(workspace: Workspace, root: Path, borrowed: Collection[str], sandbox: Sandbox) -> WorkspaceCopy:
    """Describe the copy of a workspace at `root`, which gets the `borrowed` folders as mounts, or else as links."""
    source, places = workspace.root.resolve(), {name: f"{ROOT}/{name}" for name in borrowed}
    copy = WorkspaceCopy(
        root=root,
        origin=workspace.origin if isinstance(workspace, WorkspaceCopy) else source,
        read_only=workspace.read_only,
        mounts=workspace.mounts | {place: source / name for name, place in places.items()},
    )
    for name, place in places.items():
        target = cleared(root, name)
        if sandbox.locate(copy, place) == place:
            target.mkdir()
        elif os.name == "nt":  # Links need a privilege there.
            shutil.copytree(source / name, target)
        else:
            target.symlink_to(source / name)
    return copy


def checked_root(workspace: Workspace) -> Path:
    """The root's real path, once the workspace is known to be usable."""
    if not workspace.root.is_dir():
        raise InputError(f"The workspace {workspace.root} is not a folder. Create it, or name another.")
    for name in workspace.read_only:
        if PurePosixPath(name).is_absolute() or ".." in PurePosixPath(name).parts:
            raise InputError(f"The read-only path {name!r} is not under the workspace. Give it relative to the root.")
    for name, source in workspace.mounts.items():
        place = PurePosixPath(name)
        if not place.is_absolute() or ".." in place.parts or PurePosixPath(ROOT).is_relative_to(place):
            raise InputError(f"A folder cannot be mounted at {name!r}. Use an absolute path such as /outputs.")
        if not source.is_dir():
            raise InputError(f"{source}, to be mounted at {name}, is not a folder. Create it, or name another.")
    return workspace.root.resolve()


def mount_source(workspace: Workspace, mount: str) -> Path:
    """The real path of a mounted folder."""
    if mount not in workspace.mounts:
        raise InputError(f"Nothing is mounted at {mount}. Use one of: {', '.join(workspace.mounts) or 'none'}.")
    return workspace.mounts[mount].resolve()


def guarded_paths(workspace: Workspace) -> list[Path]:
    """The real paths under the root that must not change. A link is not followed out of the root."""
    root = workspace.root.resolve()
    paths = [*(root / name for name in workspace.read_only), *workspace.mounts.values()]
    return sorted({real for path in paths if (real := real_path(path)).is_relative_to(root)})


def guarded_links(workspace: Workspace) -> list[Path]:
    """The symbolic links under the root that are read-only paths, or lie on the way to one."""
    root = workspace.root.resolve()
    steps = {root / step for name in workspace.read_only for step in (Path(name), *Path(name).parents)}
    links = {real_path(step.parent) / step.name for step in steps if step.is_symlink()}
    return sorted(link for link in links if link.is_relative_to(root))


def held_paths(workspace: Workspace, more: Iterable[Path] = ()) -> list[tuple[Path, bool]]:
    """Return the paths to bind-mount over themselves, in order, each with whether it is read-only.

    A mount point cannot be renamed, so mounting each folder above a read-only path keeps that path in place.
    """
    root, guarded = workspace.root.resolve(), {path for path in [*guarded_paths(workspace), *more] if path.exists()}
    above = {
        folder for path in [*guarded, *guarded_links(workspace)] for folder in path.parents if root in folder.parents
    }
    return [(path, path in guarded) for path in sorted(guarded | above) if guarded.isdisjoint(path.parents)]


@contextmanager
def links_restored(workspace: Workspace) -> Iterator[None]:
    """Put read-only symbolic links back afterwards, since nothing can be mounted over a link to hold it."""
    targets = {link: link.readlink() for link in guarded_links(workspace)}
    try:
        yield
    finally:
        for link, target in targets.items():
            if not link.is_symlink() or link.readlink() != target:
                remove(link)
                link.symlink_to(target)
