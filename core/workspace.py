"""What the team can see of the file system."""

from pathlib import Path

from pydantic import BaseModel

ROOT = "/workspace"
"""Where sandboxed programs find the workspace, so that no host path reaches a prompt."""


class Workspace(BaseModel, frozen=True):
    """One writable folder, and read-only folders beside it."""

    root: Path
    """The folder on the host. Programs start in it."""
    read_only: tuple[str, ...] = ()
    """Files and folders under the root, as relative POSIX paths, that must not be changed, moved or deleted."""
    mounts: dict[str, Path] = {}
    """Further folders, read-only: the absolute path that the team uses (such as `/outputs`) to the host's path."""
