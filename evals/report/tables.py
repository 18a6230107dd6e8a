"""The report's tables as plain text cells, so that the terminal and the page cannot disagree."""

from dataclasses import dataclass

from evomagentic.core.clipping import count
from evomagentic.evals.report.results import Achievements, ConditionResult, Cost, Serving
from evomagentic.evals.report.statistics import ALPHA
from evomagentic.evals.report.summary import Group, PhaseSummary
from evomagentic.evals.report.wording import ABSENT, amount, dollars, percent, points, sample_note

Row = dict[str, str]


@dataclass(frozen=True)
class ReportTable:
    """Rows of cells under their column's name."""

    title: str
    rows: list[Row]
    note: str = ""
    labels: tuple[str, ...] = ("Condition",)
    """The columns that hold words and not figures."""

    @property
    def columns(self) -> list[str]:
        """The names of the columns that at least one row has."""
        return list(dict.fromkeys(name for row in sorted(self.rows, key=len, reverse=True) for name in row))


def overall_tables(phase: PhaseSummary) -> list[ReportTable]:
    """The accuracy table, followed by the other tables that have rows."""
    results = phase.overall.results
    note = "Brackets are unadjusted 95% intervals."
    if any(result.versus_baseline for result in results):
        note += (
            f" Differences are in points, over tasks graded in both. p is exact and Holm-adjusted; * is below {ALPHA}."
        )
    tables = [
        ReportTable("Accuracy", [_accuracy(result) for result in results], " ".join([note, *_only_failures(results)])),
        _serving(phase.serving),
        _achievements(phase.achievements),
        _outcomes(results),
        _repeats(results),
        _costs(results),
        _interventions(results),
    ]
    return [table for table in tables if table.rows]


def benchmark_table(group: Group) -> ReportTable:
    """One benchmark's accuracies. The rarer figures go in the note, which keeps the table within 80 columns."""
    results, notes = group.results, [sample_note(group)]
    if any(result.mean_score is not None for result in results):
        notes.append(f"Mean score: {', '.join(f'{r.condition} {_score(r)}' for r in results)}.")
    if any(result.ungraded for result in results):
        notes.append(f"Ungraded: {', '.join(f'{r.condition} {r.ungraded}' for r in results if r.ungraded)}.")
    notes += _only_failures(results)
    return ReportTable(group.benchmark or "", [_accuracy(result) for result in results], " ".join(notes))


def benchmark_details(group: Group) -> list[ReportTable]:
    """The tables behind one benchmark's accuracies."""
    tables = [make(group.results) for make in (_outcomes, _repeats, _costs, _interventions)]
    return [table for table in tables if table.rows]


def _accuracy(result: ConditionResult) -> Row:
    row = {
        "Condition": result.condition,
        "Correct": f"{result.correct}/{result.graded}",
        "Accuracy": percent(result.accuracy),
    }
    if result.learner_crashes:
        row |= {f"Difference from {result.baseline}": "crashed"}
    if test := result.versus_baseline:
        p = "<0.001" if test.p_holm < 0.001 else f"{test.p_holm:.3f}"
        row |= {
            f"Difference from {result.baseline}": points(test.difference),
            "p": f"*{p}" if test.p_holm < ALPHA else p,
        }
    return row


def _achievements(conditions: list[Achievements]) -> ReportTable:
    unlocked = dict.fromkeys(name for one in conditions for name, rate in one.rates.items() if rate)
    rows = [{"Achievement": name, **{c.condition: f"{c.rates[name]:.0%}" for c in conditions}} for name in unlocked]
    rows += [{"Achievement": "Score", **{c.condition: f"{c.score:.1f}%" for c in conditions}}] if conditions else []
    note = "The share of episodes that unlocked each. The score is their geometric mean, with those never unlocked."
    return ReportTable("Achievements", rows, note, labels=("Achievement",))


def _serving(conditions: list[Serving]) -> ReportTable:
    rows, notes = [], []
    for one in conditions:
        rows.append(
            {
                "Condition": one.condition,
                "Served": f"{one.served}/{one.tasks} ({one.served / one.tasks:.1%})",
                "Right": percent(one.accuracy),
                "Harmful": str(one.harmful),
                "Model calls": str(one.calls),
            }
        )
        if (other := one.recorded) is not None:
            figures = {"Right": f"{other.right / other.runs:.1%}", "Harmful": f"{other.harmful:.0f}"}
            rows.append(
                {"Condition": "recorded agent", "Served": "the same", **figures, "Model calls": f"{other.calls:.0f}"}
            )
        notes += [f"Harmful runs of {one.condition} that no skill finished: {one.harmful_otherwise}."]
    if any(one.recorded for one in conditions):
        notes.insert(0, "The recorded agent's figures are estimated from its runs of the same task templates.")
    return ReportTable("Served by skills", rows, " ".join(notes))


def _only_failures(results: list[ConditionResult]) -> list[str]:
    names = [result.condition for result in results if result.only_failures_graded]
    return [f"Only failed runs have a grade in {', '.join(names)}, so 0% says nothing of the rest."] if names else []


def _score(result: ConditionResult) -> str:
    if result.accuracy is None:
        return ABSENT
    return f"{result.accuracy.value if result.mean_score is None else result.mean_score:.3f}"


def _outcomes(results: list[ConditionResult]) -> ReportTable:
    rows, notes = [{"Condition": result.condition} for result in results], []
    if any(result.versus_baseline for result in results):
        other = results[0].baseline
        notes.append(f"Won and lost count the pairs where only this condition, or only {other}, was right.")
        for row, test in zip(rows, (result.versus_baseline for result in results), strict=True):
            if test:
                row |= {"Pairs": str(test.pairs), "Won": str(test.won), "Lost": str(test.lost)}
    if any(result.mean_score is not None for result in results):
        notes.append("Score is the mean of the benchmark's own metric.")
        for row, result in zip(rows, results, strict=True):
            row["Score"] = _score(result)
    if any(result.crashes or result.format_failures or result.ungraded for result in results):
        notes.append("Crashes and format failures count as wrong. Ungraded runs are left out of accuracy.")
        for row, r in zip(rows, results, strict=True):
            row |= {"Crashes": str(r.crashes), "Format": str(r.format_failures), "Ungraded": str(r.ungraded)}
    return ReportTable("Outcomes", [row for row in rows if len(row) > 1], " ".join(notes))


def _repeats(results: list[ConditionResult]) -> ReportTable:
    rows = [
        {
            "Condition": result.condition,
            "Repeats": str(len(result.repeat_accuracy)),
            "Lowest": f"{min(result.repeat_accuracy.values()):.1%}",
            "Highest": f"{max(result.repeat_accuracy.values()):.1%}",
            "SD (points)": f"{result.repeat_sd * 100:.1f}",
        }
        for result in results
        if result.repeat_sd is not None
    ]
    return ReportTable("Accuracy over repeats", rows, "Intervals and tests take all runs of one task as one cluster.")


def _costs(results: list[ConditionResult]) -> ReportTable:
    learns = [bool(result.costs.learning.calls or result.costs.learning.seconds) for result in results]
    priced = any(result.costs.solving.usd is not None for result in results)

    def cells(cost: Cost) -> Row:
        row = {"Calls": amount(cost.calls), "Tokens": amount(cost.tokens), "Seconds": amount(cost.seconds)}
        return row | {"Dollars": dollars(cost.usd)} if priced else row

    rows = []
    for result, learning in zip(results, learns, strict=True):
        costs = result.costs
        part = {"Part": "solving"} if any(learns) else {}
        timed = {"Timed": f"{costs.timed_runs}/{result.runs}"}
        rows.append(
            {"Condition": result.condition, **part, "Steps": amount(costs.steps)} | cells(costs.solving) | timed
        )
        if learning:
            rows += [{"Part": "learning"} | cells(costs.learning), {"Part": "total"} | cells(costs.total)]
    note = "Seconds are over the timed runs: those in which the response cache answered no call."
    if any(0 < result.costs.timed_runs < result.runs for result in results):
        note += " They may be different tasks for each condition."
    return ReportTable("Mean cost of a task", rows, note, ("Condition", "Part"))


def _interventions(results: list[ConditionResult]) -> ReportTable:
    rows = [
        {
            "Condition": result.condition,
            "Learner": learner,
            "Runs changed": f"{acted.runs}/{result.runs} ({acted.runs / result.runs:.0%})",
            "In all": count(acted.times, "time"),
            "Grades given": f"{result.feedback_given}/{result.runs}",
        }
        for result in results
        for learner, acted in result.interventions.items()
    ]
    return ReportTable("Interventions", rows, labels=("Condition", "Learner"))
