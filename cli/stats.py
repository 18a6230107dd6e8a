"""`stats`, in the terminal, as JSON and as a page."""

from datetime import date, timedelta
from typing import Annotated

from typer import Option

from evomagentic.cli.groups.traces import Examples, Html, progress_shown
from evomagentic.cli.invocation import Invocation, command
from evomagentic.cli.options import STORE
from evomagentic.cli.pages import Page, Section
from evomagentic.cli.terminal import note, write_json
from evomagentic.core.clipping import count
from evomagentic.learning.savings import Cost, added, dollars
from evomagentic.learning.stats import KindTotals, Stats, Totals, stats_of

_MOST_KINDS, _MOST_WITHOUT_A_SKILL = 25, 5
_SAVED = ["Calls saved", "Tokens saved", "Dollars saved"]
_FIGURES = ["Requests", "Calls", "Tokens", "Dollars", *_SAVED]
_ESTIMATES = (
    "Savings are estimates. A model call that was spared is priced by the prompt that it would have had, at the "
    "agent's own rates and cached prices. Look-ups that nobody wanted are subtracted."
)


@command("stats", "prices", *STORE)
def show_stats(
    cli: Invocation,
    days: Annotated[int | None, Option(min=1, max=36500, metavar="N", help="Only the last N days.")] = None,
    html: Html = None,
    examples: Examples = False,
) -> None:
    settings = cli.settings
    today = settings.now.date() if settings.now else date.today()
    with progress_shown() as progress:
        stats = stats_of(settings, today - timedelta(days=days - 1) if days else None, progress)
    if html:
        _page(stats).write(html, examples)
    if cli.json:
        write_json(stats)
    elif not stats.kinds:
        note(f"There are no runs in the namespace {settings.namespace}" + (f" since {stats.since}." if days else "."))
    elif not html:
        _page(stats).print()


def _page(stats: Stats) -> Page:
    total, net = stats.total, stats.total.net_saved
    unit = "tokens" if total.spent.tokens or total.saved.tokens else "calls"
    cards = {
        "Requests": f"{total.requests:,}",
        "Model calls saved": _share(round(total.saved.calls), total.spent.calls + total.saved.calls),
    }
    for name, cost in (("spent", total.spent), ("saved, net", net)):
        if total.spent.dollars is None and total.saved.dollars is None:
            cards[f"{unit.capitalize()} {name}"] = f"{getattr(cost, unit):,.0f}"
        else:
            cards[f"Dollars {name}"] = dollars(cost.dollars or 0)
    caveats = [_ESTIMATES] if stats.rungs else []
    if stats.unpriced:
        caveats.append(f"The dollars leave out {count(stats.unpriced, 'request')} of no known price. Set `prices`.")
    bars = [
        (str(week.monday), getattr(week.spent, unit), max(getattr(week.net_saved, unit), 0)) for week in stats.weeks
    ]
    title = "evomagentic stats" + (f", since {stats.since}" if stats.since else "")
    return Page(title, stats.namespace, cards, _headlines(stats), stats.forecast, _sections(stats), caveats, bars, unit)


def _headlines(stats: Stats) -> list[str]:
    total, imported = stats.total, sum(kind.imported for kind in stats.kinds)
    lines = [f"{count(total.requests, 'request')}: {total.spent}."]
    if stats.rungs:
        lines.append(f"Learning saved about {total.saved}.")
    if total.learning.calls:
        lines.append(f"Learning itself cost {total.learning}. Net saving: {total.net_saved}.")
    elif stats.rungs:
        lines.append("Learning itself made no model call.")
    if shadow := stats.shadow:
        unknown = shadow.would_serve - shadow.matched - shadow.differed
        lines.append(
            f"In shadow, skills would have served {_share(shadow.would_serve, shadow.requests)} of "
            f"{count(shadow.requests, 'request')}: {shadow.matched:,} matched the agent, {shadow.differed:,} differed"
            + (f", and {unknown:,} cannot be judged" if unknown else "")
            + ". Nothing is saved until you take `shadow=True` away."
        )
    if stats.rules_waiting:
        lines.append(f"{count(stats.rules_waiting, 'proposed rule')} to look at: evomagentic memory review")
    if imported:
        lines.append(f"{count(imported, 'imported trace')} {'is' if imported == 1 else 'are'} not counted as requests.")
    return lines


def _sections(stats: Stats) -> list[Section]:
    live = [kind for kind in stats.kinds if kind.requests]
    served = sorted((kind for kind in stats.kinds if kind.served), key=lambda kind: -kind.served)
    lacking = [kind for kind in stats.kinds if kind.name in stats.without_a_skill][:_MOST_WITHOUT_A_SKILL]
    return [
        Section(
            "By way of saving",
            ["Way", "Requests", *_SAVED, "Seconds saved", "Labelled right", "Labelled wrong"],
            [
                [rung.name, _share(rung.requests, stats.total.requests), *_amounts(rung.saved)]
                + [f"{number:,.0f}" for number in (rung.saved.seconds, rung.right, rung.wrong)]
                for rung in stats.rungs
            ],
        ),
        Section(
            "By week",
            ["Week of", *_FIGURES],
            [[str(week.monday), *_figures(week, week.net_saved)] for week in stats.weeks],
            "Savings are net of learning's own cost.",
        ),
        Section(
            "By kind",
            ["Kind", *_FIGURES],
            [[kind.name, *_figures(kind, kind.saved)] for kind in live[:_MOST_KINDS]],
            f"{count(len(live) - _MOST_KINDS, 'cheaper kind')} more are in --json." if len(live) > _MOST_KINDS else "",
            examples=[kind.example for kind in live[:_MOST_KINDS]],
        ),
        Section(
            "Look-ups made ahead",
            ["Tool", "Made ahead", "Wanted", "Left to the agent because"],
            [
                [
                    name,
                    f"{tool.served:,}",
                    "-" if tool.wanted_share is None else f"{tool.wanted_share:.0%}",
                    tool.stopped_reason or "-",
                ]
                for name, tool in stats.look_ups.items()
                if tool.served
            ],
            "These are of all time. A few conversations are left to the agent, to see which look-ups it wants.",
            (0, 3),
        ),
        Section(
            "How the skills did",
            ["Skill", "State", "Served", "Labelled right", "Labelled wrong", "Matched the agent"],
            [_record(kind) for kind in served],
            "A skill is compared with the agent on runs that it was not made from.",
            (0, 1),
        ),
        Section(
            "The most expensive kinds that no skill serves",
            ["Kind", "Runs", "Cost", "To unlock", "Why not"],
            [
                [
                    k.name,
                    f"{k.requests + k.imported:,}",
                    str(added([k.spent, k.imported_cost])),
                    k.unlock or "-",
                    k.reason,
                ]
                for k in lacking
            ],
            "Imported traces count here." if any(kind.imported for kind in lacking) else "",
            (0, 2, 3, 4),
            [kind.example for kind in lacking],
            quoting=(4,),
        ),
    ]


def _share(part: int, whole: float) -> str:
    return f"{part:,} ({part / whole:.0%})" if whole else "0"


def _amounts(cost: Cost) -> list[str]:
    return [f"{cost.calls:,.0f}", f"{cost.tokens:,.0f}", dollars(cost.dollars)]


def _figures(totals: Totals, saved: Cost) -> list[str]:
    return [f"{totals.requests:,}", *_amounts(totals.spent), *_amounts(saved)]


def _record(kind: KindTotals) -> list[str]:
    checks = kind.checks_matched + kind.checks_differed
    counts = [f"{number:,}" for number in (kind.served, kind.right, kind.wrong)]
    return [kind.name, kind.standing or "-", *counts, f"{kind.checks_matched} of {checks}" if checks else "-"]
