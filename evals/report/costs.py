"""What a condition spent on a task, on average."""

from statistics import fmean

from pydantic import BaseModel

from evomagentic.core.usage import Usage, total
from evomagentic.evals.records import Record


class Cost(BaseModel, frozen=True):
    """Means for one task."""

    calls: float
    input_tokens: float
    output_tokens: float
    tokens: float
    seconds: float | None
    """Over the runs that the response cache had no part in. None when there are none."""
    usd: float | None
    """None unless every call had a known price."""


class Costs(BaseModel, frozen=True):
    """Means over all runs, crashed and ungraded ones included."""

    steps: float
    timed_runs: int
    """The runs behind `seconds`."""
    solving: Cost
    learning: Cost
    total: Cost


def mean_costs(records: list[Record]) -> Costs:
    timed = [record for record in records if record.replayed_calls == 0]
    solving, learning = total(r.usage for r in records), total(r.learning_usage for r in records)
    priced = (solving + learning).cost_usd is not None

    def mean(usage: Usage, seconds: list[float]) -> Cost:
        usd = 0.0 if priced and not usage.calls else usage.cost_usd
        return Cost(
            calls=usage.calls / len(records),
            input_tokens=usage.input_tokens / len(records),
            output_tokens=usage.output_tokens / len(records),
            tokens=usage.tokens / len(records),
            seconds=fmean(seconds) if seconds else None,
            usd=None if usd is None else usd / len(records),
        )

    return Costs(
        steps=fmean(record.steps for record in records),
        timed_runs=len(timed),
        solving=mean(solving, [record.seconds for record in timed]),
        learning=mean(learning, [record.learning_usage.seconds for record in timed]),
        total=mean(solving + learning, [record.seconds + record.learning_usage.seconds for record in timed]),
    )
