"""What requests cost, and what skills served and saved: the figures of `evomagentic stats`."""

from collections import defaultdict, deque
from collections.abc import Iterable, Sequence
from datetime import date, timedelta
from statistics import fmean

from pydantic import BaseModel, computed_field

from evomagentic.backends.storage.home import Home
from evomagentic.core.clipping import one_line
from evomagentic.core.redaction import redact
from evomagentic.core.settings import Settings
from evomagentic.core.usage import Usage
from evomagentic.learning.hosted_runs import SHADOW
from evomagentic.learning.importers.report import is_served
from evomagentic.learning.request_kinds import PastRun, kinds_of, past_runs
from evomagentic.skills.kinds import Kind

BASELINE_RUNS = 20
"""A served request is taken to have spared the mean cost of so many of its kind's latest runs without a skill."""


class Cost(BaseModel, frozen=True):
    """Of model calls. `dollars` is of those with a known price, and None if there are none."""

    calls: float = 0
    tokens: float = 0
    dollars: float | None = None

    @classmethod
    def of(cls, usage: Usage) -> "Cost":
        return cls(calls=usage.calls, tokens=usage.tokens, dollars=usage.cost_usd)

    def __neg__(self) -> "Cost":
        return Cost(calls=-self.calls, tokens=-self.tokens, dollars=self.dollars and -self.dollars)


def added(costs: Iterable[Cost]) -> Cost:
    listed = list(costs)
    prices = [cost.dollars for cost in listed if cost.dollars is not None]
    calls, tokens = round(sum(cost.calls for cost in listed), 1), round(sum(cost.tokens for cost in listed))
    return Cost(calls=calls, tokens=tokens, dollars=round(sum(prices), 6) if prices else None)


class Totals(BaseModel, frozen=True, use_attribute_docstrings=True):
    """Of some requests."""

    requests: int
    spent: Cost
    served: int
    """By a skill."""
    saved: Cost
    """An estimate. A served request that is labelled as wrong saved nothing."""
    learning: Cost
    """What learning cost apart from the requests, such as for writing skills."""

    @computed_field  # type: ignore[prop-decorator]
    @property
    def net_saved(self) -> Cost:
        return added([self.saved, -self.learning])


class Week(Totals, frozen=True):
    monday: date


class KindTotals(Totals, frozen=True, use_attribute_docstrings=True):
    name: str
    example: str
    standing: str | None
    """That of its skill, if one is in service."""
    imported: int
    """Traces, which are not among `requests`."""
    imported_cost: Cost
    right: int
    """Served requests that are labelled as right."""
    wrong: int
    checks_matched: int
    """Spot checks in which the agent did what the skill would have."""
    checks_differed: int
    reason: str
    """Why it has no skill, or why its skill passes some requests on."""
    unlock: str


class Shadow(BaseModel, frozen=True, use_attribute_docstrings=True):
    """Of the requests under `LearningMiddleware(shadow=True)`."""

    requests: int
    would_serve: int
    matched: int
    """The skill would have made the same writes as the agent."""
    differed: int
    """The rest wanted a look-up that the agent did not make, so nobody knows."""
    would_save: Cost
    """What the agent spent on those that matched."""


class Stats(BaseModel, frozen=True, use_attribute_docstrings=True):
    namespace: str
    since: date | None
    total: Totals
    weeks: list[Week]
    kinds: list[KindTotals]
    """The dearest first."""
    shadow: Shadow | None
    unpriced: int
    """Requests that made model calls of no known price, and are missing from the dollars."""
    unestimated: int
    """Served requests whose kind has no earlier run with its tokens on record. They are missing from those savings."""
    savings_are: str = (
        f"Savings are estimates: each served request is compared with the mean of the latest {BASELINE_RUNS} "
        "earlier runs of its kind that had no skill."
    )

    @computed_field  # type: ignore[prop-decorator]
    @property
    def without_a_skill(self) -> list[str]:
        """The names of the kinds that recur and have no skill in service, the dearest first."""
        return [kind.name for kind in self.kinds if not kind.standing and kind.requests + kind.imported > 1]


def stats_of(settings: Settings, since: date | None = None) -> Stats:
    """Of a namespace, or of `settings.subject` in it. Runs before `since` count only as a baseline."""
    home, past, found = Home.of(settings), list[PastRun](), list[Kind]()
    if home.database.exists:
        with home.engine.connect() as connection:
            past = past_runs(connection, settings.namespace, settings.subject)
            found = kinds_of(connection, settings.namespace, past)
    by_id = {run.id: run for run in past}
    savings = {run_id: saved for kind in found for run_id, saved in _savings([by_id[i] for i in kind.runs]).items()}
    shown = {run.id: run for run in past if since is None or date.fromtimestamp(run.started) >= since}
    live, weeks = [run for run in shown.values() if not run.imported], defaultdict(list)
    for run in shown.values():
        if not run.imported or run.result.learning_usage.calls:
            day = date.fromtimestamp(run.started)
            weeks[day - timedelta(days=day.weekday())].append(run)
    of_kinds = [(kind, [shown[run_id] for run_id in kind.runs if run_id in shown]) for kind in found]
    return Stats(
        namespace=settings.namespace,
        since=since,
        total=_totals(list(shown.values()), savings),
        weeks=[Week(monday=monday, **dict(_totals(own, savings))) for monday, own in sorted(weeks.items())],
        kinds=sorted((_of_a_kind(kind, own, savings) for kind, own in of_kinds if own), key=_dearness, reverse=True),
        shadow=_shadow([run for run in live if SHADOW in run.options]),
        unpriced=sum(run.result.usage.calls > 0 and run.result.usage.cost_usd is None for run in live),
        unestimated=sum(_has_saved(run) and not savings.get(run.id, Cost()).tokens for run in live),
    )


def _has_saved(run: PastRun) -> bool:
    return bool(run.result.used.skill) and run.result.correct is not False


def _savings(own: Sequence[PastRun]) -> dict[str, Cost]:
    """Of one kind's served runs. A measure that the earlier runs lack, such as a price, is left out."""
    earlier: deque[Usage] = deque(maxlen=BASELINE_RUNS)
    savings = {}
    for run in own:
        usage = run.result.usage
        if not run.result.used.skill and usage.calls and run.result.status == "done":
            earlier.append(usage)
        elif _has_saved(run) and earlier:
            tokens = [one.tokens for one in earlier if one.tokens]
            prices = [one.cost_usd for one in earlier if one.cost_usd is not None]
            savings[run.id] = Cost(
                calls=fmean(one.calls for one in earlier) - usage.calls,
                tokens=fmean(tokens) - usage.tokens if tokens else 0,
                dollars=fmean(prices) - (usage.cost_usd or 0) if prices else None,
            )
    return savings


def _totals(own: Sequence[PastRun], savings: dict[str, Cost]) -> Totals:
    live = [run for run in own if not run.imported]
    return Totals(
        requests=len(live),
        spent=added(Cost.of(run.result.usage) for run in live),
        served=sum(bool(run.result.used.skill) for run in live),
        saved=added(savings[run.id] for run in live if run.id in savings),
        learning=added(Cost.of(run.result.learning_usage) for run in own),
    )


def _of_a_kind(kind: Kind, own: Sequence[PastRun], savings: dict[str, Cost]) -> KindTotals:
    labels = [run.result.correct for run in own if run.result.used.skill]
    return KindTotals(
        **dict(_totals(own, savings)),
        name=kind.name,
        example=one_line(redact(own[-1].text), 100),
        standing=kind.standing if is_served(kind) else None,
        imported=sum(run.imported for run in own),
        imported_cost=added(Cost.of(run.result.usage) for run in own if run.imported),
        right=labels.count(True),
        wrong=labels.count(False),
        checks_matched=0,
        checks_differed=0,
        reason=kind.reason,
        unlock=kind.unlock,
    )


def _dearness(kind: KindTotals) -> tuple[float, float, float]:
    cost = added([kind.spent, kind.imported_cost])
    return cost.dollars or 0, cost.tokens, cost.calls


def _shadow(own: Sequence[PastRun]) -> Shadow | None:
    taken = [(run, run.options[SHADOW]["matched"]) for run in own if run.options[SHADOW]]
    shadow = Shadow(
        requests=len(own),
        would_serve=len(taken),
        matched=sum(matched is True for _, matched in taken),
        differed=sum(matched is False for _, matched in taken),
        would_save=added(Cost.of(run.result.usage) for run, matched in taken if matched),
    )
    return shadow if own else None
