"""Take over the grades of SWE-bench's official harness."""

from pathlib import Path

from evomagentic.core.errors import InputError
from evomagentic.evals.benchmarks.swebench_harness import read_harness_grades
from evomagentic.evals.records import append_record, read_records


def import_grades(folder: Path, source: Path, condition: str | None, repeat: int) -> int:
    """Regrade one condition's records, and say how many. Those that the harness did not grade stay as they are."""
    grades = read_harness_grades(source)
    records = [record for record in read_records(folder) if record.id in grades and record.repeat == repeat]
    names = list(dict.fromkeys(record.condition for record in records))
    if not names:
        raise InputError(f"{source} grades no task of repeat {repeat} in {folder}.")
    if (condition is None and len(names) > 1) or condition not in (None, *names):
        raise InputError(f"Say whose predictions were graded: --condition {' or '.join(names)}.")
    chosen = [record for record in records if record.condition == (condition or names[0])]
    for record in chosen:
        resolved = grades[record.id] and record.failure is None
        update = {"correct": resolved, "score": float(resolved), "note": "Graded by the official harness."}
        append_record(folder, record.model_copy(update=update))
    return len(chosen)
