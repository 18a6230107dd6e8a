"""Everything that a report says about an evaluation, as data."""

from collections import Counter
from statistics import fmean
from typing import get_args

from pydantic import BaseModel

from evomagentic.evals.records import BASELINE, Manifest, Phase, Record
from evomagentic.evals.report.outcomes import grouped
from evomagentic.evals.report.results import Achievements, ConditionResult, Serving, achievements, measure, serving
from evomagentic.evals.report.statistics import CHANCE_LOSS, detectable_difference, holm

SMALL = 100
"""A sample with fewer distinct tasks than this is called small."""


class Group(BaseModel):
    """The conditions on one benchmark, or on all of them."""

    benchmark: str | None
    tasks: int
    """Distinct tasks in the largest comparison with the baseline; without one, the most that a condition had graded."""
    small: bool
    detectable_difference: float | None
    """About the smallest gain that this many tasks would reliably show. None if they would show none."""
    results: list[ConditionResult]


class PhaseSummary(BaseModel):
    """The stream, or the held-out part."""

    phase: Phase
    overall: Group
    benchmarks: list[Group]
    """The figures for each benchmark of a mix. Empty if there is one benchmark."""
    serving: list[Serving] = []
    """For a benchmark with tools."""
    achievements: list[Achievements] = []
    """For a game."""


class Crash(BaseModel):
    """A run that ended in an error."""

    condition: str
    repeat: int
    phase: Phase
    position: int
    benchmark: str
    id: str
    reason: str


class Summary(BaseModel):
    """The figures of an evaluation."""

    benchmark: str
    model: str
    created: str
    conditions: list[str]
    baseline: str | None
    """The baseline condition's name, or None if it has no records."""
    repeats: int
    runs: int
    finished: bool
    missing: dict[str, int]
    """For each unfinished condition, the runs that the manifest lists and the records lack."""
    phases: list[PhaseSummary]
    crashes: list[Crash]
    broken: dict[str, str] = {}
    """The conditions whose figures mean nothing, and why: a learner crashed, or every run did."""


def summarize(manifest: Manifest, records: list[Record]) -> Summary:
    """Work out accuracies, differences from the baseline and costs."""
    records = sorted(records, key=lambda record: record.key)
    done = Counter(record.condition for record in records)
    conditions = list(dict.fromkeys([*manifest.conditions, *done]))
    planned = sum(len(sample.stream) + len(sample.held_out) for sample in manifest.samples)
    missing = {name: planned - done[name] for name in conditions if done[name] < planned}
    phases = grouped(records, lambda record: record.phase)
    return Summary(
        benchmark=manifest.benchmark,
        model=manifest.model,
        created=manifest.created,
        conditions=conditions,
        baseline=baseline if (baseline := _baseline(conditions)) in done else None,
        repeats=len(manifest.samples),
        runs=len(records),
        finished=not missing,
        missing=missing,
        phases=[_phase(phase, phases[phase], conditions, manifest) for phase in get_args(Phase) if phase in phases],
        crashes=[_crash(record) for record in records if record.failure == "crash"],
        broken={name: why for name, runs in grouped(records, lambda r: r.condition).items() if (why := _broken(runs))},
    )


def _baseline(conditions: list[str]) -> str:
    """The condition that the others are compared with: `c0`, or without it the first."""
    return BASELINE if BASELINE in conditions or not conditions else conditions[0]


def _broken(runs: list[Record]) -> str:
    if errors := [run.learner_crash for run in runs if run.learner_crash]:
        return f"its learner crashed on {len(errors)} of {len(runs)} tasks ({errors[0]})"
    return f"it crashed on every task ({runs[0].reason})" if all(run.failure == "crash" for run in runs) else ""


def _phase(phase: Phase, records: list[Record], conditions: list[str], manifest: Manifest) -> PhaseSummary:
    parts = grouped(records, lambda record: record.benchmark)
    overall = _group(None, records, conditions)
    benchmarks = [_group(name, parts[name], conditions) for name in sorted(parts)] if len(parts) > 1 else []
    _holm_adjust([overall])
    # A reader who scans the benchmarks for a win makes all their comparisons, so they are one family of tests.
    _holm_adjust(benchmarks)
    apart = [[run for run in records if run.condition == name] for name in conditions]
    return PhaseSummary(
        phase=phase,
        overall=overall,
        benchmarks=benchmarks,
        serving=[one for runs in apart if (one := serving(runs, manifest.recorded))],
        achievements=list(filter(None, map(achievements, apart))),
    )


def _group(benchmark: str | None, records: list[Record], conditions: list[str]) -> Group:
    runs, baseline = grouped(records, lambda record: record.condition), _baseline(conditions)
    results = [measure(runs[name], runs.get(baseline, []), baseline) for name in conditions if name in runs]
    tests = [result.versus_baseline for result in results if result.versus_baseline]
    tasks = max([test.tasks for test in tests] or [result.tasks for result in results])
    # Wins and losses that cancel are the noise that a real difference has to stand out from.
    noise = fmean(min(test.won, test.lost) / test.pairs for test in tests) if tests else 0.0
    return Group(
        benchmark=benchmark,
        tasks=tasks,
        small=tasks < SMALL,
        detectable_difference=detectable_difference(tasks, max(round(noise, 2), CHANCE_LOSS)),
        results=results,
    )


def _holm_adjust(family: list[Group]) -> None:
    tests = [result.versus_baseline for group in family for result in group.results if result.versus_baseline]
    for test, adjusted in zip(tests, holm([test.p for test in tests]), strict=True):
        test.p_holm = adjusted


def _crash(record: Record) -> Crash:
    place = record.model_dump(include={"condition", "repeat", "phase", "position", "benchmark", "id"})
    return Crash(**place, reason=record.reason or record.note)
