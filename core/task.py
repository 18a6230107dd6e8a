"""A task as a file or a benchmark states it."""

from pathlib import Path

from pydantic import BaseModel


class Task(BaseModel, frozen=True):
    """All that a run is given. An answer key is never part of it."""

    text: str
    files: tuple[Path, ...] = ()
    workspace: Path | None = None
    check: str | None = None
    type: str | None = None
