"""One condition's figures on one set of tasks: accuracy, the difference from the baseline, and costs."""

import math
from collections import Counter
from collections.abc import Mapping, Sequence
from statistics import fmean, stdev

from pydantic import BaseModel

from evomagentic.core.usage import Usage, total
from evomagentic.evals.records import Record, RecordedFigures
from evomagentic.evals.report.outcomes import WINDOW, by_place, by_task, grade, graded, grouped, reward, success
from evomagentic.evals.report.statistics import Estimate, Trend, exact_p, paired_difference, proportion, trend


class Cost(BaseModel, frozen=True):
    """The mean cost of one task."""

    calls: float
    input_tokens: float
    output_tokens: float
    tokens: float
    seconds: float | None
    """The mean over runs with no cached reply. None if there are no such runs."""
    usd: float | None
    """None unless every call had a known price."""


class Costs(BaseModel, frozen=True):
    """Means over all runs, crashed and ungraded ones included."""

    steps: float
    timed_runs: int
    """How many runs `seconds` is the mean of."""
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


class Comparison(BaseModel):
    """A condition against the baseline, over the runs that were graded in both."""

    pairs: int
    tasks: int
    """Distinct tasks among the pairs."""
    won: int
    lost: int
    difference: Estimate
    p: float
    p_holm: float


class Intervention(BaseModel, frozen=True):
    """How often one learner acted."""

    runs: int
    times: int


class ConditionResult(BaseModel):
    """One condition's figures. Rates run from 0 to 1, and are None when nothing was graded."""

    condition: str
    runs: int
    graded: int
    tasks: int
    """Distinct tasks among the graded runs."""
    correct: int
    crashes: int
    learner_crashes: int
    """Runs in or after which a learner crashed."""
    format_failures: int
    ungraded: int
    accuracy: Estimate | None
    mean_score: float | None
    """None too when every score equals its grade."""
    baseline: str
    versus_baseline: Comparison | None
    repeat_accuracy: dict[int, float]
    repeat_sd: float | None
    trend: Trend | None
    costs: Costs
    interventions: dict[str, Intervention]
    feedback_given: int

    @property
    def only_failures_graded(self) -> bool:
        """Whether the accuracy is 0 merely because every answer still awaits a grade."""
        return self.ungraded > 0 and 0 < self.graded == self.crashes + self.format_failures


def measure(records: list[Record], baseline: list[Record], baseline_name: str) -> ConditionResult:
    """Sum up the records of one condition in one phase. `p_holm` is left for the caller, who knows the other tests."""
    first, scored, grades = records[0], graded(records), Counter(map(grade, records))
    tasks = [[success(record) for record in task] for task in by_task(scored)]
    repeats = {n: fmean(map(success, runs)) for n, runs in sorted(grouped(scored, lambda r: r.repeat).items())}
    return ConditionResult(
        condition=first.condition,
        runs=len(records),
        graded=len(scored),
        tasks=len(tasks),
        correct=grades["correct"],
        crashes=grades["crash"],
        learner_crashes=(learner_crashes := sum(bool(record.learner_crash) for record in records)),
        format_failures=grades["format"],
        ungraded=grades["ungraded"],
        accuracy=proportion(tasks) if tasks else None,
        mean_score=fmean(map(reward, scored)) if any(reward(r) != success(r) for r in scored) else None,
        baseline=baseline_name,
        versus_baseline=None if records is baseline or learner_crashes else _compare(scored, graded(baseline)),
        repeat_accuracy=repeats,
        repeat_sd=stdev(repeats.values()) if len(repeats) > 1 else None,
        trend=_trend(records) if first.phase == "stream" else None,
        costs=mean_costs(records),
        interventions=_interventions(records),
        feedback_given=sum(record.feedback_given for record in records),
    )


def _compare(records: list[Record], baseline: list[Record]) -> Comparison | None:
    before = {(record.repeat, record.position): success(record) for record in baseline}
    paired = [record for record in records if (record.repeat, record.position) in before]
    if not paired:
        return None
    tasks = [[success(record) - before[record.repeat, record.position] for record in task] for task in by_task(paired)]
    p = exact_p(tasks)
    return Comparison(
        pairs=len(paired),
        tasks=len(tasks),
        won=sum(task.count(1) for task in tasks),
        lost=sum(task.count(-1) for task in tasks),
        difference=paired_difference(tasks),
        p=p,
        p_holm=p,
    )


def _trend(records: list[Record]) -> Trend | None:
    places = by_place(records)
    if sum(bool(graded(runs)) for runs in places) < WINDOW:
        return None
    along = {record.key: place / (len(places) - 1) for place, runs in enumerate(places) for record in runs}
    return trend([[(along[record.key], success(record)) for record in task] for task in by_task(graded(records))])


def _interventions(records: list[Record]) -> dict[str, Intervention]:
    learners = sorted({learner for record in records for learner in record.interventions})
    counts = {learner: [record.interventions.get(learner, 0) for record in records] for learner in learners}
    return {learner: Intervention(runs=sum(map(bool, times)), times=sum(times)) for learner, times in counts.items()}


class Serving(BaseModel):
    """One condition's tasks that a skill handled."""

    condition: str
    tasks: int
    served: int
    right: int
    accuracy: Estimate | None
    """Among served tasks. The interval treats tasks as independent, though those of one template are related."""
    harmful: int
    """Served runs that changed something and were wrong."""
    harmful_otherwise: int
    """Harmful runs that no skill finished. They may include writes that a skill made before it declined."""
    calls: int
    """Model calls for the served tasks, which only word replies and route new wordings."""
    recorded: RecordedFigures | None
    """What the recorded agent would be expected to do on the served tasks, going by its runs in the same strata."""


def serving(records: Sequence[Record], recorded: Mapping[str, RecordedFigures]) -> Serving | None:
    """Sum up one condition's records. None unless their benchmark has tools."""
    if not records or records[0].harmful is None:
        return None
    served = [record for record in records if record.interventions.get("skill")]
    return Serving(
        condition=records[0].condition,
        tasks=len(records),
        served=len(served),
        right=sum(bool(record.correct) for record in served),
        accuracy=proportion([[bool(run.correct) for run in task] for task in by_task(served)]) if served else None,
        harmful=(harmful := sum(bool(record.harmful) for record in served)),
        harmful_otherwise=sum(bool(record.harmful) for record in records) - harmful,
        calls=sum(record.usage.calls for record in served),
        recorded=_expected([recorded[record.stratum] for record in served if record.stratum in recorded]),
    )


def _expected(strata: Sequence[RecordedFigures]) -> RecordedFigures | None:
    totals = {name: sum(getattr(one, name) / one.runs for one in strata) for name in ("right", "harmful", "calls")}
    return RecordedFigures(runs=len(strata), **totals) if strata else None


class Achievements(BaseModel):
    """How often one condition unlocked each of a game's achievements."""

    condition: str
    episodes: int
    rates: dict[str, float]
    """The share of episodes in which each achievement was unlocked."""
    score: float
    """Crafter's score, from 0 to 100: `exp(mean(log(1 + percent))) - 1`. Rare achievements count most."""


def achievements(records: Sequence[Record]) -> Achievements | None:
    """Sum up one condition's records. None unless their benchmark has achievements."""
    if not (records and records[0].achievements):
        return None
    rates = {name: fmean(record.achievements[name] for record in records) for name in records[0].achievements}
    score = math.expm1(fmean(math.log1p(100 * rate) for rate in rates.values()))
    return Achievements(condition=records[0].condition, episodes=len(records), rates=rates, score=score)
