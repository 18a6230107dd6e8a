"""Walk, read, write and copy within a folder that programs have used, without ever following their links."""

import os
import secrets
import shutil
import stat
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path, PurePosixPath

_CACHES = {"__pycache__", ".pytest_cache", ".mypy_cache", ".ruff_cache", ".hypothesis", ".tox", ".nox", ".DS_Store"}


def walk(root: Path, enter: Callable[[str], bool], prefix: str = "") -> Iterator[str]:
    """Yield the relative paths under a folder, sorted and without caches. `enter` says whether to descend into one."""
    for path in sorted(root.iterdir()):
        if path.name not in _CACHES:
            yield (name := prefix + path.name)
            if is_folder(path) and os.access(path, os.R_OK | os.X_OK) and enter(name):
                yield from walk(path, enter, f"{name}/")


def statuses(root: Path, skipped: Collection[str]) -> Iterator[tuple[str, os.stat_result]]:
    """Yield each path under a folder with its `lstat`, except the `skipped` ones and what is inside them.

    A file that disappears meanwhile, such as an editor's swap file, is left out.
    """
    for name in walk(root, enter=lambda name: name not in skipped):
        if name not in skipped:
            with suppress(FileNotFoundError):
                yield name, (root / name).lstat()


def real_path(path: Path) -> Path:
    """Like `Path.resolve`, which before Python 3.13 raises on a loop of links."""
    return Path(os.path.realpath(path))


def is_folder(path: Path) -> bool:
    return not path.is_symlink() and path.is_dir()


def content_of(root: Path, name: str, limit: int = -1) -> bytes | Path | None:
    """Return a file's bytes or a link's target. None if it is missing, or if a folder on the way is a link."""
    path = root / name
    if real_path(path.parent) != path.parent:
        return None
    if path.is_symlink():
        return path.readlink()
    if not path.is_file():
        return None
    with path.open("rb") as file:
        return file.read(limit)


def cleared(root: Path, name: str) -> Path:
    """Make `root / name` safe to write, and return it: whatever is there is removed, and its parents are real folders.

    Writing through a link that the team made could reach any file of the user's.
    """
    for parent in reversed(PurePosixPath(name).parents):
        if not is_folder(folder := root / parent):
            folder.unlink(missing_ok=True)
            folder.mkdir()
    remove(root / name)
    return root / name


def copy_path(name: str, source: Path, target: Path) -> None:
    """Copy a file, a link or a folder without its files, from under `source` to the same place under `target`.

    A file that is there stays until its replacement is whole. New folders are as private as their originals. As in
    `cleared`, nothing is written through a link.
    """
    place, is_file = PurePosixPath(name), not is_folder(source / name)
    for folder in [*reversed(place.parents), *([] if is_file else [place])]:
        if not is_folder(target / folder):
            (target / folder).unlink(missing_ok=True)
            (target / folder).mkdir(folder_mode((source / folder).stat()))
    if is_file:
        with atomic_draft(target / name) as draft:
            shutil.copy2(source / name, draft, follow_symlinks=False)
            if is_folder(target / name):
                shutil.rmtree(target / name)


def folder_mode(status: os.stat_result) -> int:
    """A folder's permissions, with all of its owner's added so that a copy can be filled and deleted."""
    return stat.S_IMODE(status.st_mode) | stat.S_IRWXU


@contextmanager
def atomic_draft(path: Path) -> Iterator[Path]:
    """Yield a temporary path beside `path`, and rename it over `path` if the block succeeds."""
    draft = path.parent / f".{secrets.token_hex(8)}.part"
    try:
        yield draft
        draft.replace(path)
    finally:
        with suppress(OSError):
            draft.unlink()


def write_whole(path: Path, content: bytes | str) -> None:
    """Write a file atomically, text as UTF-8. Missing folders are created, open to this user only."""
    for folder in [parent for parent in reversed(path.parents) if not parent.exists()]:
        folder.mkdir(mode=0o700, exist_ok=True)
    with atomic_draft(path) as draft:
        draft.write_bytes(content.encode() if isinstance(content, str) else content)


def remove(path: Path) -> None:
    """Delete a file, a link or a whole folder, if it is there."""
    if is_folder(path):
        shutil.rmtree(path)
    path.unlink(missing_ok=True)
