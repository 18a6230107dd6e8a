"""What requests cost, and what each rung saved: the figures of `evomagentic stats`."""

import math
from collections import Counter, defaultdict, deque
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from datetime import date, timedelta
from typing import Any

from pydantic import BaseModel, computed_field
from sqlalchemy import Connection, select

from evomagentic.backends.storage.home import Home
from evomagentic.backends.storage.tables import events, runs, task_types
from evomagentic.backends.storage.traces import Traces
from evomagentic.core.clipping import one_line
from evomagentic.core.episode import Outcome
from evomagentic.core.redaction import redact
from evomagentic.core.result import Result
from evomagentic.core.settings import Settings
from evomagentic.core.trace import BY_POLICY, BY_READ_AHEAD, BY_SKILL, Trace, TracedCall
from evomagentic.learning.forecast import CHEAP_MODEL, DECISIONS, MOST_TURNS, READ_AHEAD, SKILLS, Forecast, forecast_of
from evomagentic.learning.hosted_runs import HOST, IMPORT, SHADOW
from evomagentic.learning.importers.conversations import Recorded
from evomagentic.learning.importers.sources import Progress
from evomagentic.learning.recording import store_queued
from evomagentic.learning.rules import waiting
from evomagentic.learning.savings import Cost, Rates, added, work_of
from evomagentic.skills.kinds import Kind, kinds
from evomagentic.skills.read_ahead.learner import ToolFigures, figures
from evomagentic.skills.review import summaries

BASELINE_RUNS = 20
"""A skill that computes an answer spares a whole run, at the mean cost of so many earlier runs of its kind."""
_MOST_PRICED = 5000
"""Of more requests than this, an even sample is priced."""


class Totals(BaseModel, frozen=True, use_attribute_docstrings=True):
    """Of some requests."""

    requests: int
    spent: Cost
    served: int
    """By a skill."""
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
    """Those in which it had a part."""
    saved: Cost
    right: int
    """Of those requests, how many are labelled as right."""
    wrong: int


class KindTotals(Totals, frozen=True, use_attribute_docstrings=True):
    name: str
    example: str
    standing: str | None
    """The state of its skill, if it has one."""
    imported: int
    """Traces, which are not among `requests`."""
    imported_cost: Cost
    right: int
    """Served requests that are labelled as right."""
    wrong: int
    checks_matched: int
    """Runs that its skill was not made from, in which the agent did what the skill would have."""
    checks_differed: int
    reason: str
    """Why no skill serves it."""
    unlock: str


class Shadow(BaseModel, frozen=True, use_attribute_docstrings=True):
    """Of the requests under `LearningMiddleware(shadow=True)`."""

    requests: int
    would_serve: int
    matched: int
    """The skill would have made the same writes as the agent."""
    differed: int
    """The rest wanted a look-up that the agent did not make, so nobody knows."""


class Stats(BaseModel, frozen=True, use_attribute_docstrings=True):
    namespace: str
    since: date | None
    total: Totals
    rungs: list[RungTotals] = []
    """Those that had a part in any request."""
    weeks: list[Week] = []
    kinds: list[KindTotals] = []
    """The dearest first."""
    look_ups: dict[str, ToolFigures] = {}
    """How reading ahead has done with each tool."""
    forecast: Forecast = Forecast()
    """Of the rungs that are not at work."""
    shadow: Shadow | None = None
    rules_waiting: int = 0
    """Proposed rules that wait for `memory review`."""
    unpriced: int = 0
    """Requests that made model calls of no known price, and are missing from the dollars."""

    @computed_field  # type: ignore[prop-decorator]
    @property
    def without_a_skill(self) -> list[str]:
        """The names of the kinds that recur and that no skill serves, the dearest first."""
        # One that is only ready may serve all the same, in an app that trusts skills.
        lacking = (k for k in self.kinds if k.standing != "serving" and not (k.served and k.standing == "ready"))
        return [kind.name for kind in lacking if kind.requests + kind.imported > 1]


@dataclass(frozen=True)
class _Run:
    id: str
    day: date
    text: str
    result: Result
    options: dict[str, Any]
    saved: dict[str, Cost] = field(default_factory=dict)
    """By each rung."""

    @property
    def imported(self) -> bool:
        return self.options.get(HOST) == IMPORT

    @property
    def rungs(self) -> list[str]:
        used = self.result.used
        parts = {READ_AHEAD: used.read_ahead, SKILLS: used.skill, DECISIONS: used.policy == "decision"}
        return [name for name, part in (parts | {CHEAP_MODEL: used.policy == "cheap"}).items() if part]


def stats_of(settings: Settings, since: date | None = None, progress: Progress = lambda *told: None) -> Stats:
    """Of a namespace, or of `settings.subject` in it. Runs before `since` count only as a baseline."""
    home, namespace = Home.of(settings), settings.namespace
    if not home.database.exists:
        return Stats(namespace=namespace, since=since, total=_totals([]))
    store_queued(home)
    with home.engine.connect() as connection:
        past = _past_runs(connection, settings)
        shown = {run.id: run for run in past if since is None or run.day >= since}
        live = [run for run in shown.values() if not run.imported]
        found, look_ups = _kinds(connection, settings, past), figures(connection, namespace)
        skills = {skill.name: skill for skill in summaries(connection, namespace, settings.trust_skills)}
        traces, rules = Traces(connection, namespace), waiting(connection, namespace)
        latest = list(_traced(traces, past[-MOST_TURNS:]))
        rates = Rates.of([trace for _, trace in latest], settings.prices)
        stride = math.ceil(len(live) / _MOST_PRICED) or 1
        for run, trace in _traced(traces, live[::stride] if any(run.rungs for run in live) else []):
            run.saved.update({name: cost * stride for name, cost in _saved(run, trace, rates, look_ups).items()})
    by_id, weeks, kind_totals = {run.id: run for run in past}, defaultdict(list), []
    for kind in found:
        _credit_answers(
            [by_id[run_id] for run_id in kind.runs], has_tools=bool((skill := skills.get(kind.name)) and skill.tools)
        )
        if own := [shown[run_id] for run_id in kind.runs if run_id in shown]:
            kind_totals.append(_of_a_kind(kind, own, (skill.matched, skill.differed) if skill else (0, 0)))
    for run in shown.values():
        if not run.imported or run.result.learning_usage.calls:
            weeks[run.day - timedelta(days=run.day.weekday())].append(run)
    rungs = [rung for name in (READ_AHEAD, SKILLS, DECISIONS, CHEAP_MODEL) if (rung := _of_a_rung(name, live)).requests]
    recorded = [_recorded(run, trace) for run, trace in latest if run.id in shown and not trace.gap]
    return Stats(
        namespace=namespace,
        since=since,
        total=_totals(list(shown.values())),
        rungs=rungs,
        weeks=[Week(monday=monday, **dict(_totals(own))) for monday, own in sorted(weeks.items())],
        kinds=sorted(kind_totals, key=_dearness, reverse=True),
        look_ups=look_ups,
        forecast=forecast_of(recorded, settings, progress, on=[rung.name for rung in rungs]),
        shadow=_shadow([run for run in live if SHADOW in run.options]),
        rules_waiting=rules,
        unpriced=sum(run.result.usage.calls > 0 and run.result.usage.cost_usd is None for run in live),
    )


def _past_runs(connection: Connection, settings: Settings) -> list[_Run]:
    """The oldest first. The answers are left behind, and all but the start of each task."""
    query = select(runs.c.id, runs.c.started, runs.c.task, runs.c.result, runs.c.options).order_by(runs.c.started)
    query = query.filter_by(namespace=settings.namespace, **({"subject": settings.subject} if settings.subject else {}))
    unread = {"answer": "", "diff": "", "data": None}
    return [
        _Run(
            row.id, date.fromtimestamp(row.started), row.task["text"][:300], Result(**row.result | unread), row.options
        )
        for row in connection.execute(query)
    ]


def _traced(traces: Traces, own: Sequence[_Run]) -> Iterator[tuple[_Run, Trace]]:
    for start in range(0, len(own), 200):
        batch = {run.id: run for run in own[start : start + 200]}
        yield from ((batch[trace.run_id], traces.whole(trace)) for trace in traces.many(list(batch)))


def _recorded(run: _Run, trace: Trace) -> Recorded:
    correct = run.result.correct
    return Recorded(trace, None if correct is None else Outcome(good=correct, source="feedback"), run.result.usage)


def _saved(run: _Run, trace: Trace, rates: Rates, look_ups: Mapping[str, ToolFigures]) -> dict[str, Cost]:
    """What the model's work would have been without each rung, less what it was.

    Nobody sees whether a look-up that was made ahead was wanted, so it counts as its tool's did in the spot checks.
    Before there are any, each message of look-ups counts as one model call.
    """

    def wanted(call: TracedCall) -> float:
        share = look_ups[call.name].wanted_share if call.agent == BY_READ_AHEAD and call.name in look_ups else None
        return 1 if share is None else share

    asked, saved = Counter[int](call.step for call in trace.model_calls), {}
    actual, spared = work_of(trace), defaultdict[int, float](float, asked)
    ahead = Counter(call.step for call in trace.calls if call.agent == BY_READ_AHEAD)
    for call in (call for call in trace.calls if call.agent == BY_READ_AHEAD):
        calls = look_ups[call.name].calls_saved_per_read if call.name in look_ups else None
        spared[call.step or 0] += 1 / ahead[call.step] if calls is None else calls
    saved[READ_AHEAD] = rates.cost(work_of(trace, spared, wanted) - actual)
    if run.result.correct is False:
        return saved
    for name, maker in ((SKILLS, BY_SKILL), (DECISIONS, BY_POLICY)):
        steps = {call.step or 0 for call in trace.calls if call.agent == maker}
        steps |= {max((call.step or 0 for call in trace.calls), default=-1) + 1} if trace.reply_by == maker else set()
        if steps and (maker == BY_POLICY or trace.calls):
            saved[name] = rates.cost(work_of(trace, asked + Counter(steps)) - actual)
    if (cheap := [call for call in trace.model_calls if call.cheap]) and rates.prices:
        taken = {call.step for call in cheap} - {call.step for call in trace.model_calls if not call.cheap}
        bills = [call.usage.cost_usd for call in cheap]
        instead = rates.cost(work_of(trace, dict.fromkeys(taken, 1))).dollars or 0
        saved[CHEAP_MODEL] = Cost(dollars=None if None in bills else instead - sum(filter(None, bills)))
    return saved


def _credit_answers(own: Sequence[_Run], has_tools: bool) -> None:
    earlier: deque[Cost] = deque(maxlen=BASELINE_RUNS)
    for run in () if has_tools else own:
        result = run.result
        if not result.used.skill and result.usage.calls and result.status == "done":
            earlier.append(Cost.of(result.usage))
        elif result.used.skill and result.correct is not False and earlier and SKILLS not in run.saved:
            run.saved[SKILLS] = added([added(earlier) * (1 / len(earlier)), Cost.of(result.usage) * -1])


def _kinds(connection: Connection, settings: Settings, past: Sequence[_Run]) -> list[Kind]:
    """Each run is in one: that of the skill that served it, or of the tools that it used, or of its task type."""
    found = kinds(connection, settings.namespace, {run.id for run in past}, settings.trust_skills)
    of_a_skill = {kind.name: kind for kind in found if kind.skill}
    of_a_run, by_type = {run_id: kind for kind in found for run_id in kind.runs}, defaultdict(list)
    merged = select(task_types.c.id, task_types.c.stands_for).filter_by(namespace=settings.namespace)
    current = {row.id: row.stands_for for row in connection.execute(merged)}
    query = select(events.c.about, events.c.body["episode"]["typing"]["id"].as_string())
    rows = connection.execute(query.filter_by(namespace=settings.namespace, kind="episode"))
    types = {run_id: current.get(name, name) for run_id, name in rows if name}
    for kind in found:
        kind.runs = []
    for run in past:
        kind = of_a_skill.get(run.result.used.skill or "") or of_a_run[run.id]
        if (
            not kind.skill
            and kind.name in ("other work", "no tool calls")
            and (run.id in types or run.result.used.skill)
        ):
            by_type[types.get(run.id) or run.result.used.skill].append(run)
        else:
            kind.runs.append(run.id)
    others = [
        replace(kind, name=f"other {kind.name}") if kind.name in of_a_skill and not kind.skill else kind
        for kind in found
    ]
    return [kind for kind in (*others, *(_of_a_type(str(name), own) for name, own in by_type.items())) if kind.runs]


def _of_a_type(name: str, own: Sequence[_Run]) -> Kind:
    kind = Kind(f"tasks of type {name}", [run.id for run in own])
    if served := [run for run in own if run.result.used.skill]:
        return replace(kind, name=str(served[-1].result.used.skill), standing="serving")
    if (confirmed := sum(run.result.correct is True for run in own)) < min(len(own), 3):
        unlock = "confirm a few more with `evomagentic feedback RUN --good`, a check or an answer key"
        return replace(kind, reason=f"only {confirmed} of its runs are confirmed as right", unlock=unlock)
    return replace(kind, reason="no function has passed its confirmed runs")


def _totals(own: Sequence[_Run]) -> Totals:
    live = [run for run in own if not run.imported]
    return Totals(
        requests=len(live),
        spent=added(Cost.of(run.result.usage) for run in live),
        served=sum(bool(run.result.used.skill) for run in live),
        saved=added(cost for run in live for cost in run.saved.values() if cost.tokens or cost.dollars or cost.calls),
        learning=added(Cost.of(run.result.learning_usage) for run in own),
    )


def _of_a_rung(name: str, live: Sequence[_Run]) -> RungTotals:
    labels = [run.result.correct for run in live if name in run.rungs]
    saved = added(run.saved[name] for run in live if name in run.saved)
    return RungTotals(name=name, requests=len(labels), saved=saved, right=labels.count(True), wrong=labels.count(False))


def _of_a_kind(kind: Kind, own: Sequence[_Run], checks: tuple[int, int]) -> KindTotals:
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


def _dearness(kind: KindTotals) -> tuple[float, float, float]:
    cost = added([kind.spent, kind.imported_cost])
    return cost.dollars or 0, cost.tokens, cost.calls


def _shadow(own: Sequence[_Run]) -> Shadow | None:
    taken = [run.options[SHADOW]["matched"] for run in own if run.options[SHADOW]]
    counts = {"would_serve": len(taken), "matched": taken.count(True), "differed": taken.count(False)}
    return Shadow(requests=len(own), **counts) if own else None
