"""The figures of `evomagentic stats`: what requests cost, and what learning saved.

A rung is one way of saving: read-ahead, skills, trained decisions or the cheap model. `past_runs.py` has the estimate
for each run, and this module adds those up.
"""

import math
from collections import defaultdict
from collections.abc import Sequence
from datetime import date, timedelta

from pydantic import BaseModel, computed_field

from evomagentic.backends.storage.home import Home
from evomagentic.backends.storage.traces import Traces
from evomagentic.core.clipping import one_line
from evomagentic.core.episode import Outcome
from evomagentic.core.redaction import redact
from evomagentic.core.settings import Settings
from evomagentic.core.trace import Trace
from evomagentic.learning.forecast import CHEAP_MODEL, DECISIONS, MOST_TURNS, READ_AHEAD, SKILLS, Forecast, forecast_of
from evomagentic.learning.hosted_runs import SHADOW
from evomagentic.learning.importers.conversations import Recorded
from evomagentic.learning.importers.sources import Progress
from evomagentic.learning.past_runs import (
    PastRun,
    credit_computed_answers,
    kinds_of,
    past_runs,
    savings_by_rung,
    with_traces,
)
from evomagentic.learning.recording import store_queued
from evomagentic.learning.rules import waiting
from evomagentic.learning.savings import Cost, Rates, added
from evomagentic.skills.kinds import Kind
from evomagentic.skills.read_ahead.learner import ToolFigures, figures
from evomagentic.skills.review import summaries

_MOST_PRICED = 5000
"""With more requests than this, savings are estimated from an evenly spaced sample."""


class Totals(BaseModel, frozen=True, use_attribute_docstrings=True):
    """The cost and the savings of a group of requests."""

    requests: int
    spent: Cost
    served: int
    """How many of the requests a skill served."""
    saved: Cost
    """An estimate for all rungs, net of wasted look-ups. A served request that is labelled wrong saved nothing."""
    learning: Cost
    """What learning cost apart from the requests, such as for writing skills."""

    @computed_field  # type: ignore[prop-decorator]
    @property
    def net_saved(self) -> Cost:
        return added([self.saved, self.learning * -1])


class Week(Totals, frozen=True):
    monday: date


class RungTotals(BaseModel, frozen=True, use_attribute_docstrings=True):
    name: str
    requests: int
    """How many requests the rung had a part in."""
    saved: Cost
    right: int
    """How many of those requests are labelled as right."""
    wrong: int


class KindTotals(Totals, frozen=True, use_attribute_docstrings=True):
    name: str
    example: str
    standing: str | None
    """The state of its skill, if it has one."""
    imported: int
    """How many imported traces are of this kind. They are not counted in `requests`."""
    imported_cost: Cost
    right: int
    """Served requests that are labelled as right."""
    wrong: int
    checks_matched: int
    """How many runs, other than those its skill was made from, did what the skill would have done."""
    checks_differed: int
    reason: str
    """Why no skill serves it."""
    unlock: str


class Shadow(BaseModel, frozen=True, use_attribute_docstrings=True):
    """What skills would have done with the requests under `LearningMiddleware(shadow=True)`."""

    requests: int
    would_serve: int
    matched: int
    """The requests in which the skill would have made the same writes as the agent."""
    differed: int
    """The requests in which it would not. In the rest it needed a look-up that was not made, so nobody knows."""


class Stats(BaseModel, frozen=True, use_attribute_docstrings=True):
    namespace: str
    since: date | None
    total: Totals
    rungs: list[RungTotals] = []
    """The rungs that had a part in any request."""
    weeks: list[Week] = []
    kinds: list[KindTotals] = []
    """The kinds of request, the most expensive first."""
    look_ups: dict[str, ToolFigures] = {}
    """How reading ahead has done with each tool."""
    forecast: Forecast = Forecast()
    """What the rungs that are not in use would save."""
    shadow: Shadow | None = None
    rules_waiting: int = 0
    """Proposed rules that wait for `memory review`."""
    unpriced: int = 0
    """Requests that made model calls of no known price, and are missing from the dollars."""

    @computed_field  # type: ignore[prop-decorator]
    @property
    def without_a_skill(self) -> list[str]:
        """The names of the kinds that recur and that no skill serves, the most expensive first."""
        # A skill that is only `ready` serves too, in an app that sets `trust_skills`.
        lacking = (k for k in self.kinds if k.standing != "serving" and not (k.served and k.standing == "ready"))
        return [kind.name for kind in lacking if kind.requests + kind.imported > 1]


def stats_of(settings: Settings, since: date | None = None, progress: Progress = lambda *told: None) -> Stats:
    """Work out the figures for a namespace, or for `settings.subject`. Runs before `since` are only a baseline."""
    home, namespace = Home.of(settings), settings.namespace
    if not home.database.exists:
        return Stats(namespace=namespace, since=since, total=_totals([]))
    store_queued(home)
    with home.engine.connect() as connection:
        past = past_runs(connection, settings)
        shown = {run.id: run for run in past if since is None or run.day >= since}
        live = [run for run in shown.values() if not run.imported]
        found, look_ups = kinds_of(connection, settings, past), figures(connection, namespace)
        skills = {skill.name: skill for skill in summaries(connection, namespace, settings.trust_skills)}
        traces, rules = Traces(connection, namespace), waiting(connection, namespace)
        latest = list(with_traces(traces, past[-MOST_TURNS:]))
        rates = Rates.of([trace for _, trace in latest], settings.prices)
        stride = math.ceil(len(live) / _MOST_PRICED) or 1
        for run, trace in with_traces(traces, live[::stride] if any(run.rungs for run in live) else []):
            run.saved.update(
                {name: cost * stride for name, cost in savings_by_rung(run, trace, rates, look_ups).items()}
            )
    by_id, weeks, kind_totals = {run.id: run for run in past}, defaultdict(list), []
    for kind in found:
        if not ((skill := skills.get(kind.name)) and skill.tools):
            credit_computed_answers([by_id[run_id] for run_id in kind.runs])
        if own := [shown[run_id] for run_id in kind.runs if run_id in shown]:
            kind_totals.append(_kind_totals(kind, own, (skill.matched, skill.differed) if skill else (0, 0)))
    for run in shown.values():
        if not run.imported or run.result.learning_usage.calls:
            weeks[run.day - timedelta(days=run.day.weekday())].append(run)
    rungs = [
        rung for name in (READ_AHEAD, SKILLS, DECISIONS, CHEAP_MODEL) if (rung := _rung_totals(name, live)).requests
    ]
    recorded = [_recorded(run, trace) for run, trace in latest if run.id in shown and not trace.gap]
    return Stats(
        namespace=namespace,
        since=since,
        total=_totals(list(shown.values())),
        rungs=rungs,
        weeks=[Week(monday=monday, **dict(_totals(own))) for monday, own in sorted(weeks.items())],
        kinds=sorted(kind_totals, key=_cost_order, reverse=True),
        look_ups=look_ups,
        forecast=forecast_of(recorded, settings, progress, on=[rung.name for rung in rungs]),
        shadow=_shadow([run for run in live if SHADOW in run.options]),
        rules_waiting=rules,
        unpriced=sum(run.result.usage.calls > 0 and run.result.usage.cost_usd is None for run in live),
    )


def _recorded(run: PastRun, trace: Trace) -> Recorded:
    correct = run.result.correct
    return Recorded(trace, None if correct is None else Outcome(good=correct, source="feedback"), run.result.usage)


def _totals(own: Sequence[PastRun]) -> Totals:
    live = [run for run in own if not run.imported]
    return Totals(
        requests=len(live),
        spent=added(Cost.of(run.result.usage) for run in live),
        served=sum(bool(run.result.used.skill) for run in live),
        saved=added(cost for run in live for cost in run.saved.values() if cost.tokens or cost.dollars or cost.calls),
        learning=added(Cost.of(run.result.learning_usage) for run in own),
    )


def _rung_totals(name: str, live: Sequence[PastRun]) -> RungTotals:
    labels = [run.result.correct for run in live if name in run.rungs]
    saved = added(run.saved[name] for run in live if name in run.saved)
    return RungTotals(name=name, requests=len(labels), saved=saved, right=labels.count(True), wrong=labels.count(False))


def _kind_totals(kind: Kind, own: Sequence[PastRun], checks: tuple[int, int]) -> KindTotals:
    labels = [run.result.correct for run in own if run.result.used.skill]
    return KindTotals(
        **dict(_totals(own)),
        name=kind.name,
        example=one_line(redact(own[-1].text), 100),
        standing=kind.standing,
        imported=sum(run.imported for run in own),
        imported_cost=added(Cost.of(run.result.usage) for run in own if run.imported),
        right=labels.count(True),
        wrong=labels.count(False),
        checks_matched=checks[0],
        checks_differed=checks[1],
        reason=kind.reason,
        unlock=kind.unlock,
    )


def _cost_order(kind: KindTotals) -> tuple[float, float, float]:
    cost = added([kind.spent, kind.imported_cost])
    return cost.dollars or 0, cost.tokens, cost.calls


def _shadow(own: Sequence[PastRun]) -> Shadow | None:
    taken = [run.options[SHADOW]["matched"] for run in own if run.options[SHADOW]]
    counts = {"would_serve": len(taken), "matched": taken.count(True), "differed": taken.count(False)}
    return Shadow(requests=len(own), **counts) if own else None
