"""`stats` as sentences and tables of text, which the terminal and the page both show."""

from dataclasses import dataclass, field

from evomagentic.cli.terminal import count
from evomagentic.learning.stats import Cost, KindTotals, Stats, Totals, added

_MOST_KINDS, _MOST_WITHOUT_A_SKILL = 25, 10
_FIGURES = ["Requests", "Calls", "Tokens", "Dollars", "Served", "Tokens saved", "Dollars saved"]


@dataclass(frozen=True)
class Section:
    """A table. Its first column names the row."""

    title: str
    columns: list[str]
    rows: list[list[str]]
    note: str = ""
    text_columns: tuple[int, ...] = (0,)
    examples: list[str] = field(default_factory=list)
    """A request for each row."""
    is_prose: bool = False
    """Its cells are too long for a terminal's table."""


def dollars(amount: float | None) -> str:
    if amount is None:
        return "-"
    return f"{'-' * (amount < 0)}${abs(amount):,.{2 if abs(amount) >= 1 or not amount else 4}f}"


def in_words(cost: Cost) -> str:
    price = "" if cost.dollars is None else f", {dollars(cost.dollars)}"
    return f"{count(round(cost.calls), 'call')}, {count(round(cost.tokens), 'token')}{price}"


def share(part: int, whole: int) -> str:
    return f"{part:,} ({part / whole:.0%})" if whole else "0"


def headlines(stats: Stats) -> list[str]:
    total, imported = stats.total, sum(kind.imported for kind in stats.kinds)
    lines = [f"{count(total.requests, 'request')}: {in_words(total.spent)}."]
    if total.served or not stats.shadow:
        lines.append(f"Skills served {share(total.served, total.requests)}, and saved about {in_words(total.saved)}.")
    if total.learning.calls:
        lines.append(f"Learning itself cost {in_words(total.learning)}. Net saving: {in_words(total.net_saved)}.")
    elif total.served:
        lines.append("Learning itself made no model call.")
    if shadow := stats.shadow:
        unknown = shadow.would_serve - shadow.matched - shadow.differed
        lines.append(
            f"In shadow, skills would have served {share(shadow.would_serve, shadow.requests)} of "
            f"{count(shadow.requests, 'request')}: {shadow.matched:,} matched the agent, {shadow.differed:,} differed"
            + (f", and {unknown:,} cannot be judged" if unknown else "")
            + f". The matches cost the agent {in_words(shadow.would_save)}."
        )
    return [*lines, *([f"{count(imported, 'imported trace')} are not counted as requests."] if imported else [])]


def caveats(stats: Stats) -> list[str]:
    lines = [stats.savings_are] if stats.total.served else []
    if stats.unestimated:
        lines.append(f"For {count(stats.unestimated, 'served request')}, no earlier run has its tokens on record.")
    if stats.unpriced:
        lines.append(f"The dollars leave out {count(stats.unpriced, 'request')} of no known price. Set `prices`.")
    return lines


def sections(stats: Stats) -> list[Section]:
    live = [kind for kind in stats.kinds if kind.requests]
    served = sorted((kind for kind in stats.kinds if kind.served), key=lambda kind: -kind.served)
    lacking = [kind for kind in stats.kinds if kind.name in stats.without_a_skill][:_MOST_WITHOUT_A_SKILL]
    more = f"{count(len(live) - _MOST_KINDS, 'cheaper kind')} more are in --json." if len(live) > _MOST_KINDS else ""
    found = [
        Section(
            "By week",
            ["Week of", *_FIGURES],
            [[str(w.monday), *_figures(w)] for w in stats.weeks],
            "Savings are net of learning's own cost.",
        ),
        Section(
            "By kind",
            ["Kind", *_FIGURES],
            [[kind.name, *_figures(kind, net=False)] for kind in live[:_MOST_KINDS]],
            more,
            examples=[kind.example for kind in live[:_MOST_KINDS]],
        ),
        Section(
            "How the skills did",
            ["Skill", "Standing", "Served", "Labelled right", "Labelled wrong", "Spot checks matched"],
            [_record(kind) for kind in served],
            "A spot check gives a request that a skill would take to the agent, and compares the two.",
            (0, 1),
        ),
        Section(
            "The dearest kinds with no skill yet",
            ["Kind", "Runs", "Cost", "Why not", "To unlock"],
            [_lack(kind) for kind in lacking],
            "Imported traces count here." if any(kind.imported for kind in lacking) else "",
            (0, 2, 3, 4),
            [kind.example for kind in lacking],
            is_prose=True,
        ),
    ]
    return [section for section in found if section.rows]


def _figures(totals: Totals, net: bool = True) -> list[str]:
    spent, saved = totals.spent, totals.net_saved if net else totals.saved
    costs = [f"{spent.calls:,.0f}", f"{spent.tokens:,.0f}", dollars(spent.dollars)]
    savings = [f"{saved.tokens:,.0f}", dollars(saved.dollars)]
    return [f"{totals.requests:,}", *costs, share(totals.served, totals.requests), *savings]


def _record(kind: KindTotals) -> list[str]:
    checks = kind.checks_matched + kind.checks_differed
    counts = [f"{number:,}" for number in (kind.served, kind.right, kind.wrong)]
    return [
        kind.name,
        kind.standing or "out of service",
        *counts,
        f"{kind.checks_matched} of {checks}" if checks else "-",
    ]


def _lack(kind: KindTotals) -> list[str]:
    cost = in_words(added([kind.spent, kind.imported_cost]))
    return [kind.name, f"{kind.requests + kind.imported:,}", cost, kind.reason, kind.unlock or "-"]
