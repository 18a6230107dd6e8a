"""Walk, read and copy within a folder that programs have used, without ever following their links."""

import os
import secrets
import shutil
from collections.abc import Callable, Iterator
from pathlib import Path, PurePosixPath

from evomagentic.backends.sandbox.layout import real_path

_CACHES = {"__pycache__", ".pytest_cache", ".mypy_cache", ".ruff_cache", ".hypothesis", ".tox", ".nox", ".DS_Store"}


def walk(root: Path, enter: Callable[[str], bool], prefix: str = "") -> Iterator[str]:
    """The relative paths under a folder, in order, without caches. `enter` is asked after a folder is yielded."""
    for path in sorted(root.iterdir()):
        if path.name not in _CACHES:
            yield (name := prefix + path.name)
            if is_folder(path) and os.access(path, os.R_OK | os.X_OK) and enter(name):
                yield from walk(path, enter, f"{name}/")


def is_folder(path: Path) -> bool:
    return not path.is_symlink() and path.is_dir()


def copy_file(source: Path, target: Path) -> None:
    shutil.copy2(source, target, follow_symlinks=False)


def content_of(root: Path, name: str, limit: int = -1) -> bytes | Path | None:
    """A file's bytes or a link's target, if it is reached through no link."""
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
    """A free path under real folders. Writing through a link that the team made could reach any file of the user's."""
    for parent in reversed(PurePosixPath(name).parents):
        if not is_folder(folder := root / parent):
            folder.unlink(missing_ok=True)
            folder.mkdir()
    remove(root / name)
    return root / name


def write_whole(path: Path, content: bytes) -> None:
    """Write a file in a private folder so that nobody ever reads a part of it."""
    for folder in [parent for parent in reversed(path.parents) if not parent.exists()]:
        folder.mkdir(mode=0o700, exist_ok=True)
    partial = path.with_name(f".{secrets.token_hex(6)}.part")
    try:
        partial.write_bytes(content)
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def remove(path: Path) -> None:
    """Delete a file, a link or a whole folder, if it is there."""
    if is_folder(path):
        shutil.rmtree(path)
    path.unlink(missing_ok=True)
