"""Read a namespace's runs for `stats`: sort them into kinds of request, and estimate what learning saved on each."""

from collections import Counter, defaultdict, deque
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from datetime import date
from typing import Any

from sqlalchemy import Connection, select

from evomagentic.backends.storage.tables import events, runs, task_types
from evomagentic.backends.storage.traces import Traces
from evomagentic.core.result import Result
from evomagentic.core.settings import Settings
from evomagentic.core.trace import BY_POLICY, BY_READ_AHEAD, BY_SKILL, Trace, TracedCall
from evomagentic.learning.forecast import CHEAP_MODEL, DECISIONS, READ_AHEAD, SKILLS
from evomagentic.learning.hosted_runs import HOST, IMPORT
from evomagentic.learning.savings import Cost, Rates, added, work_of
from evomagentic.skills.kinds import Kind, kinds
from evomagentic.skills.read_ahead.learner import ToolFigures

BASELINE_RUNS = 20
"""A skill that computes an answer saves a whole run, priced at the mean of this many earlier runs of its kind."""


@dataclass(frozen=True)
class PastRun:
    id: str
    day: date
    text: str
    result: Result
    options: dict[str, Any]
    saved: dict[str, Cost] = field(default_factory=dict)
    """What each rung saved on this run, by the rung's name."""

    @property
    def imported(self) -> bool:
        return self.options.get(HOST) == IMPORT

    @property
    def rungs(self) -> list[str]:
        used = self.result.used
        parts = {READ_AHEAD: used.read_ahead, SKILLS: used.skill, DECISIONS: used.policy == "decision"}
        return [name for name, part in (parts | {CHEAP_MODEL: used.policy == "cheap"}).items() if part]


def past_runs(connection: Connection, settings: Settings) -> list[PastRun]:
    """Read the runs, oldest first. To save memory, answers are dropped and each task is cut to its start."""
    query = select(runs.c.id, runs.c.started, runs.c.task, runs.c.result, runs.c.options).order_by(runs.c.started)
    query = query.filter_by(namespace=settings.namespace, **({"subject": settings.subject} if settings.subject else {}))
    unread = {"answer": "", "diff": "", "data": None}
    return [
        PastRun(
            row.id, date.fromtimestamp(row.started), row.task["text"][:300], Result(**row.result | unread), row.options
        )
        for row in connection.execute(query)
    ]


def with_traces(traces: Traces, own: Sequence[PastRun]) -> Iterator[tuple[PastRun, Trace]]:
    for start in range(0, len(own), 200):
        batch = {run.id: run for run in own[start : start + 200]}
        yield from ((batch[trace.run_id], traces.whole(trace)) for trace in traces.many(list(batch)))


def savings_by_rung(run: PastRun, trace: Trace, rates: Rates, look_ups: Mapping[str, ToolFigures]) -> dict[str, Cost]:
    """Estimate each rung's saving on a run: what the model would have cost without the rung, less what it did cost.

    Nobody knows whether the model would have asked for a look-up that was made ahead, so it is weighted by how often
    the spot checks found its tool wanted. Before any spot check, each message of look-ups counts as one model call.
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
        steps |= {trace.reply_step} if trace.reply_by == maker else set()
        if steps and (maker == BY_POLICY or trace.calls):
            saved[name] = rates.cost(work_of(trace, asked + Counter(steps)) - actual)
    if (cheap := [call for call in trace.model_calls if call.cheap]) and rates.prices:
        taken = {call.step for call in cheap} - {call.step for call in trace.model_calls if not call.cheap}
        bills = [call.usage.cost_usd for call in cheap]
        instead = rates.cost(work_of(trace, dict.fromkeys(taken, 1))).dollars or 0
        saved[CHEAP_MODEL] = Cost(dollars=None if None in bills else instead - sum(filter(None, bills)))
    return saved


def credit_computed_answers(own: Sequence[PastRun]) -> None:
    """Credit each answer that a skill computed with the mean cost of the latest runs in which a model answered."""
    earlier: deque[Cost] = deque(maxlen=BASELINE_RUNS)
    for run in own:
        result = run.result
        if not result.used.skill and result.usage.calls and result.status == "done":
            earlier.append(Cost.of(result.usage))
        elif result.used.skill and result.correct is not False and earlier and SKILLS not in run.saved:
            run.saved[SKILLS] = added([added(earlier) * (1 / len(earlier)), Cost.of(result.usage) * -1])


def kinds_of(connection: Connection, settings: Settings, past: Sequence[PastRun]) -> list[Kind]:
    """Put each run in one kind: that of the skill that served it, else of the tools it used, else of its task type."""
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
        task_type = types.get(run.id) or run.result.used.skill
        if task_type and not kind.skill and kind.name in ("other work", "no tool calls"):
            by_type[task_type].append(run)
        else:
            kind.runs.append(run.id)
    others = [
        replace(kind, name=f"other {kind.name}") if kind.name in of_a_skill and not kind.skill else kind
        for kind in found
    ]
    return [kind for kind in (*others, *(_kind_for_type(name, own) for name, own in by_type.items())) if kind.runs]


def _kind_for_type(name: str, own: Sequence[PastRun]) -> Kind:
    kind = Kind(f"tasks of type {name}", [run.id for run in own])
    if served := [run for run in own if run.result.used.skill]:
        return replace(kind, name=str(served[-1].result.used.skill), standing="serving")
    if (confirmed := sum(run.result.correct is True for run in own)) < min(len(own), 3):
        unlock = "confirm a few more with `evomagentic feedback RUN --good`, a check or an answer key"
        return replace(kind, reason=f"only {confirmed} of its runs are confirmed as right", unlock=unlock)
    return replace(kind, reason="no function has passed its confirmed runs")
