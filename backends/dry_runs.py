"""A dry run works on a copy of the workspace in the home, so that not even a crash touches the user's."""

import os
import secrets
import shutil
import time
from collections.abc import Collection
from pathlib import Path

from evomagentic.core.errors import InputError

_FOLDER, _ORIGIN = "dry-runs", "origin"


def copy_for_a_dry_run(workspace: Path, home: Path, read_only: Collection[str]) -> Path:
    """Copy a workspace and return the copy. Files under `read_only`, such as a large `.venv`, are hard-linked."""
    origin, holder = workspace.expanduser().resolve(), home.resolve() / _FOLDER / secrets.token_hex(6)
    if holder.is_relative_to(origin):
        raise InputError(f"The workspace {workspace} holds the home, {home}. Name a --home outside it.")

    def copy(source: str, target: str) -> None:
        if not (path := Path(source)).is_file():
            return  # A pipe or a socket.
        if path.relative_to(origin).parts[0] in read_only and path.stat().st_dev == holder.stat().st_dev:
            os.link(source, target)
        else:
            shutil.copy2(source, target)

    try:
        home.mkdir(mode=0o700, parents=True, exist_ok=True)
        holder.mkdir(parents=True)
        (holder / _ORIGIN).write_bytes(os.fsencode(origin))
        shutil.copytree(origin, holder / "workspace", symlinks=True, copy_function=copy)
    except OSError as error:
        shutil.rmtree(holder, ignore_errors=True)
        raise InputError(f"The workspace could not be copied for the dry run: {error}") from error
    return holder / "workspace"


def origin_of(workspace: Path, home: Path) -> Path | None:
    """Return the folder that a dry run's workspace was copied from, or None if this is not a dry run's."""
    marker = workspace.parent / _ORIGIN
    is_copy = workspace.parent.parent == home.resolve() / _FOLDER and marker.is_file()
    return Path(os.fsdecode(marker.read_bytes())) if is_copy else None


def discard(workspace: Path, home: Path) -> None:
    if origin_of(workspace, home):
        shutil.rmtree(workspace.parent, ignore_errors=True)


def discard_older(home: Path, seconds: float) -> None:
    """Delete the copies left by unfinished dry runs. Those under a day old are kept, since they may be in use."""
    for marker in home.resolve().glob(f"{_FOLDER}/*/{_ORIGIN}"):
        if marker.stat().st_mtime < time.time() - max(seconds, 86400):
            discard(marker.with_name("workspace"), home)
