"""A task as a file or a benchmark states it."""

from pathlib import Path

from pydantic import BaseModel

from evomagentic.core.errors import InputError

LONGEST_TASK = 1_000_000
_LONGEST_TYPE = 200


class Task(BaseModel, frozen=True):
    """All that a run is given. An answer key is never part of it."""

    text: str
    files: tuple[Path, ...] = ()
    workspace: Path | None = None
    check: str | None = None
    type: str | None = None


def check_sizes(text: str, task_type: str | None) -> None:
    if len(text) > LONGEST_TASK:
        raise InputError(f"The task is over the limit of {LONGEST_TASK:,} characters. Attach its data as a file.")
    if len(task_type or "") > _LONGEST_TYPE:
        raise InputError(f"The type is over the limit of {_LONGEST_TYPE} characters. Give it a shorter name.")
