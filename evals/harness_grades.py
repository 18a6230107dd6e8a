"""Exchange files with SWE-bench's official harness: write its predictions, and import its grades."""

import json
from pathlib import Path

from evomagentic.backends.folders import write_whole
from evomagentic.core.errors import InputError
from evomagentic.evals.benchmarks.data_files import Row, read_rows
from evomagentic.evals.records import append_record, read_records

PREDICTIONS = "predictions.jsonl"


def write_prediction(folder: Path, instance: str, model: str, patch: str) -> None:
    """Add the instance's line to the folder's predictions, in place of any earlier one."""
    folder.mkdir(parents=True, exist_ok=True)
    path = folder / PREDICTIONS
    rows = {row["instance_id"]: row for row in (read_rows(path) if path.exists() else [])}
    rows[instance] = {"instance_id": instance, "model_name_or_path": model, "model_patch": patch}
    write_whole(path, "".join(json.dumps(row) + "\n" for row in rows.values()))


def read_harness_grades(path: Path) -> dict[str, bool]:
    """Whether each instance is resolved, from a run report, a `report.json`, or a folder of the latter.

    Instances that the harness did not grade are absent.
    """
    reports = sorted(path.rglob("report.json")) if path.is_dir() else [path]
    if not reports:
        raise InputError(f"{path} holds no report.json. Name the harness's run report, or its log folder for that run.")
    grades: dict[str, bool] = {}
    for file in reports:
        for report in read_rows(file):
            for instance, resolved in _grades(report, file).items():
                if grades.setdefault(instance, resolved) != resolved:
                    raise InputError(f"The reports in {path} disagree on {instance}. Name the folder of one run.")
    return grades


def _grades(report: Row, file: Path) -> dict[str, bool]:
    if isinstance(report.get("resolved_ids"), list):
        failed = [*report.get("unresolved_ids", []), *report.get("empty_patch_ids", [])]
        broken = report.get("infra_failure_ids", [])
        return {id: False for id in failed if id not in broken} | dict.fromkeys(report["resolved_ids"], True)
    if report and all(isinstance(entry, dict) and isinstance(entry.get("resolved"), bool) for entry in report.values()):
        return {id: entry["resolved"] for id, entry in report.items() if not entry.get("infra_failure")}
    raise InputError(f"{file} is not a report of the SWE-bench harness. Name its run report or a report.json.")


def import_grades(folder: Path, source: Path, condition: str | None, repeat: int) -> int:
    """Apply the harness's grades to one condition's records, and return how many records it covered."""
    grades = read_harness_grades(source)
    records = [record for record in read_records(folder) if record.id in grades and record.repeat == repeat]
    names = list(dict.fromkeys(record.condition for record in records))
    if not names:
        raise InputError(f"{source} grades no task of repeat {repeat} in {folder}. Check --grades and --repeat.")
    if (condition is None and len(names) > 1) or condition not in (None, *names):
        raise InputError(f"Say whose predictions were graded: --condition {' or '.join(names)}.")
    chosen = [record for record in records if record.condition == (condition or names[0])]
    for record in chosen:
        resolved = grades[record.id] and record.failure is None
        update = {"correct": resolved, "score": float(resolved), "note": "Graded by the official harness."}
        append_record(folder, record.model_copy(update=update))
    return len(chosen)
