"""Figures and caveats in words, shared by the terminal and the page. All of it is ASCII, to survive any pipe."""

from evomagentic.core.clipping import count
from evomagentic.evals.report.statistics import Estimate
from evomagentic.evals.report.summary import Group, Summary

ABSENT = "-"
PHASES = {"stream": "Stream", "held_out": "Held-out"}


def percent(estimate: Estimate | None) -> str:
    if estimate is None:
        return "ungraded"
    return f"{estimate.value:.1%} [{estimate.low * 100:.1f}, {estimate.high * 100:.1f}]"


def points(estimate: Estimate | None, digits: int = 1) -> str:
    if estimate is None:
        return ABSENT
    value, low, high = (f"{share * 100:+z.{digits}f}" for share in (estimate.value, estimate.low, estimate.high))
    return f"{value} [{low}, {high}]"


def amount(value: float | None) -> str:
    if value is None:
        return ABSENT
    return f"{value:,.{0 if value >= 100 or value == 0 else 1 if value >= 1 else 2}f}"


def dollars(value: float | None) -> str:
    if value is None:
        return ABSENT
    return f"${value:,.{2 if value >= 1 or value == 0 else 4 if value >= 0.001 else 6}f}"


def headline(summary: Summary) -> str:
    sizes = count(len(summary.conditions), "condition"), count(summary.repeats, "repeat"), count(summary.runs, "run")
    return f"Model {summary.model}, {', '.join(sizes)}"


def warnings(summary: Summary) -> list[str]:
    """Caveats to show above the figures: broken conditions, unfinished runs, or a missing baseline."""
    found = [f"{name} was not measured: {why}." for name, why in summary.broken.items()]
    if not summary.finished:
        lacking = ", ".join(f"{name} lacks {number:,}" for name, number in summary.missing.items())
        planned = summary.runs + sum(summary.missing.values())
        found.append(
            f"Unfinished: {summary.runs:,} of {count(planned, 'run')} recorded ({lacking}). "
            "Accuracies may cover different tasks. Run the same eval command again to resume."
        )
    if not summary.runs:
        found.append("There are no records to report.")
    elif summary.baseline is None:
        found.append("There are no records of the baseline condition yet, so no paired differences are shown.")
    return found


def sample_note(group: Group) -> str:
    """A sentence on the size of the sample, and the smallest difference that it can detect."""
    if not group.tasks:
        return "No task was graded, so there is no accuracy."
    size = f"{'Small sample' if group.small else 'Sample'}: {count(group.tasks, 'distinct task')}"
    if group.detectable_difference is None:
        return f"{size}, too few to detect any difference reliably."
    return f"{size}. A difference under about {max(group.detectable_difference * 100, 1):.0f} points may be missed."
