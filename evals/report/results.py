"""The figures of one condition on one set of tasks."""

from collections import Counter
from statistics import fmean, stdev

from pydantic import BaseModel

from evomagentic.evals.records import BASELINE, Record
from evomagentic.evals.report.costs import Costs, mean_costs
from evomagentic.evals.report.outcomes import WINDOW, by_place, by_task, grade, graded, grouped, reward, success
from evomagentic.evals.report.statistics import Estimate, Trend, exact_p, paired_difference, proportion, trend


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


def measure(records: list[Record], baseline: list[Record]) -> ConditionResult:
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
        versus_baseline=None if first.condition == BASELINE or learner_crashes else _compare(scored, graded(baseline)),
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
