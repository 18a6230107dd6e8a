"""For a benchmark with tools: what skills served, how right that was, and how the recorded agent did on the same."""

from collections.abc import Mapping, Sequence

from pydantic import BaseModel

from evomagentic.evals.records import Record, RecordedFigures
from evomagentic.evals.report.statistics import Estimate, proportion


class Serving(BaseModel):
    """One condition's tasks that a skill handled."""

    condition: str
    tasks: int
    served: int
    right: int
    accuracy: Estimate | None
    """Of those served. The interval takes distinct tasks as independent, which those of one template are not quite."""
    harmful: int
    """Served runs that changed something and were wrong."""
    harmful_otherwise: int
    """The same among the rest, which may include writes that a skill made before it declined."""
    calls: int
    """Model calls for the served tasks, which only word replies and route new wordings."""
    recorded: RecordedFigures | None
    """What the recorded agent would be expected to do on the served tasks, by its runs in their strata."""


def serving(records: Sequence[Record], recorded: Mapping[str, RecordedFigures]) -> Serving | None:
    """Of one condition's records. None unless their benchmark has tools."""
    if not records or records[0].harmful is None:
        return None
    served = [record for record in records if record.interventions.get("skill")]
    by_task: dict[str, list[int]] = {}
    for record in served:
        by_task.setdefault(record.id, []).append(int(bool(record.correct)))
    return Serving(
        condition=records[0].condition,
        tasks=len(records),
        served=len(served),
        right=sum(bool(record.correct) for record in served),
        accuracy=proportion(list(by_task.values())) if served else None,
        harmful=(harmful := sum(bool(record.harmful) for record in served)),
        harmful_otherwise=sum(bool(record.harmful) for record in records) - harmful,
        calls=sum(record.usage.calls for record in served),
        recorded=_expected([recorded[record.stratum] for record in served if record.stratum in recorded]),
    )


def _expected(strata: Sequence[RecordedFigures]) -> RecordedFigures | None:
    totals = {name: sum(getattr(one, name) / one.runs for one in strata) for name in ("right", "harmful", "calls")}
    return RecordedFigures(runs=len(strata), **totals) if strata else None
