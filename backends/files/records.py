"""What every format of task file is reduced to: records with the known columns."""

import re
import unicodedata
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field

from evomagentic.core.errors import InputError

TASK_ALIASES = ("question", "prompt")
COLUMNS = ("task", "id", "expected", "check", "files", "type", "workspace", "subject")


@dataclass(frozen=True)
class TaskRecord:
    """One row of a task file, before its values are checked."""

    line: int
    values: dict[str, object] = field(default_factory=dict)
    problem: str | None = None


def column_name(heading: str) -> str:
    """A heading without its case, spacing and decoration."""
    return re.sub(r"[\s\ufeff\u200b*:]", "", unicodedata.normalize("NFKC", heading)).casefold()


def names_a_task(headings: Iterable[str]) -> bool:
    """Whether one of the headings can be the task column."""
    return any(column_name(heading) in ("task", *TASK_ALIASES) for heading in headings)


def known_columns(headings: Sequence[str]) -> dict[str, int]:
    """The position of each known column. Raises InputError when two headings compete for one."""
    names = [column_name(heading) for heading in headings]
    if "task" not in names:
        names = ["task" if name in TASK_ALIASES else name for name in names]
    for column in COLUMNS:
        rivals = [repr(heading) for heading, name in zip(headings, names, strict=True) if name == column]
        if len(rivals) > 1:
            raise InputError(f"{' and '.join(rivals)} could both be the {column} column. Rename or remove one.")
    return {name: position for position, name in enumerate(names) if name in COLUMNS}


def no_task_column(headings: Iterable[str]) -> InputError:
    """The error for a file in which no column holds the tasks."""
    found = ", ".join([repr(heading[:30]) for heading in headings if heading.strip()][:10]) or "nothing"
    return InputError(f"there is no task column (found {found}). Name the column that holds the tasks 'task'.")
