"""Exchange files with SWE-bench's official harness: predictions go out, grades come back."""

import json
from pathlib import Path

from evomagentic.core.errors import InputError
from evomagentic.evals.benchmarks.rows import Row, read_rows

PREDICTIONS = "predictions.jsonl"


def write_prediction(folder: Path, instance: str, model: str, patch: str) -> None:
    """Add the instance's line to the folder's predictions, in place of any earlier one."""
    folder.mkdir(parents=True, exist_ok=True)
    path = folder / PREDICTIONS
    rows = {row["instance_id"]: row for row in (read_rows(path) if path.exists() else [])}
    rows[instance] = {"instance_id": instance, "model_name_or_path": model, "model_patch": patch}
    partial = folder / f"{PREDICTIONS}.part"
    partial.write_text("".join(json.dumps(row) + "\n" for row in rows.values()), encoding="utf-8")
    partial.replace(path)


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
