"""Write `grades.csv`. It has no text of a task, an answer or a key, so that it can be published."""

from collections.abc import Iterable
from pathlib import Path

from evomagentic.backends.files.cells import write_rows
from evomagentic.evals.records import Record

_FIELDS = (
    "condition",
    "repeat",
    "phase",
    "position",
    "benchmark",
    "id",
    "correct",
    "score",
    "status",
    "failure",
    "steps",
)
_COSTS = ("calls", "tokens", "learning_calls", "learning_tokens", "seconds")


def write_grades(path: Path, records: Iterable[Record]) -> None:
    ordered = sorted(records, key=lambda record: record.key)
    write_rows(path, [[*_FIELDS, *_COSTS, "feedback_given", "interventions"], *map(_row, ordered)])


def _row(record: Record) -> list[object]:
    costs = [figure for usage in (record.usage, record.learning_usage) for figure in (usage.calls, usage.tokens)]
    acted = " ".join(f"{learner}:{times}" for learner, times in sorted(record.interventions.items()) if times)
    seconds = None if record.replayed_calls else record.seconds
    return [*(getattr(record, name) for name in _FIELDS), *costs, seconds, record.feedback_given, acted]
