"""What `policy show` and the forecast report about a namespace's policy, and `policy reset`."""

import json
import logging
from collections import Counter
from collections.abc import Callable, Sequence

from pydantic import BaseModel, Field
from sqlalchemy import ColumnElement, Connection, delete, func, select

from evomagentic.backends.embeddings import SentenceEmbedder
from evomagentic.backends.storage.choices import Choices
from evomagentic.backends.storage.home import Home
from evomagentic.backends.storage.tables import (
    choices,
    decisions,
    policies,
    policy_examples,
    policy_models,
    policy_prompts,
    policy_weights,
    rewards,
)
from evomagentic.backends.storage.type_ids import current
from evomagentic.core.closed_set import Decision
from evomagentic.core.errors import OutageError
from evomagentic.core.ledgers import BUILT_IN_AGENTS, TEAM
from evomagentic.core.settings import Rule, Settings
from evomagentic.policy import auto
from evomagentic.policy.cheap_model import CheapState
from evomagentic.policy.decisions import POLICY
from evomagentic.policy.examples import BOTH, CHEAP, DECISION, MAIN, Examples, column
from evomagentic.policy.head import Budget, Head
from evomagentic.policy.learner import Policy
from evomagentic.policy.observation import COUNTERS, FOLLOW
from evomagentic.policy.reinforce import parameter_count
from evomagentic.policy.requests import RequestPolicy
from evomagentic.policy.trained_decisions import FEWEST_RUNS, FORECASTS, JobState

Say = Callable[[str], None] | None

_MINILM_DIMENSIONS = 384


class ActionOverview(BaseModel):
    proposed: str
    chosen: str
    """Equal to `proposed` where the manager was followed."""
    decisions: int = 0
    trials: int = 0
    confirmed: int = 0
    right: int = 0


class TypeOverview(BaseModel):
    type: str
    decisions: int
    overrides: int
    baseline: float | None
    actions: list[ActionOverview]
    learners: str | None
    """What `auto` relies on, if it has chosen for this type."""


class Saving(BaseModel):
    """What was saved, against the mean of the agent's runs on the main model. None where usage was not recorded."""

    requests: int = 0
    tokens: int | None = None
    cost_usd: float | None = None


class DecisionOverview(BaseModel):
    """One job whose answers come from a closed set."""

    job: str
    runs: int
    answers: int
    commonest: list[str]
    max_error: float | None
    obstacle: str
    """Why it serves nothing. Empty if it serves, or would with `max_error` set."""
    budgets: list[Budget]
    checks: int
    """Spot checks since the last training: runs that the model answered, and that the head would have taken."""
    failed_checks: int
    served: Saving


class CheapOverview(CheapState):
    served: Saving
    taken_over: int
    """Requests that the main model had to finish."""


class Outlook(BaseModel):
    """What trained decisions would take, at each of a few values of `max_error`."""

    runs: int
    reason: str
    budgets: list[Budget]
    run_ids: frozenset[str]


class Overview(BaseModel):
    decisions: list[DecisionOverview]
    cheap_model: list[CheapOverview]
    rule: Rule
    parameters: int
    updates: int
    baseline: float
    cost_weight: float = Field(serialization_alias="lambda")
    types: list[TypeOverview]


def overview(home: Home, policy: Policy, settings: Settings, say: Say = None) -> Overview:
    decided, cheap = _served(home, settings, say)
    with policy.training.network(settings.namespace, save=not settings.frozen) as network:
        untrained = parameter_count(3 * _MINILM_DIMENSIONS + COUNTERS, 1 + len(BUILT_IN_AGENTS))
        with home.engine.connect() as connection:
            types = _types(connection, settings.namespace, network.baselines if network else {})
        return Overview(
            decisions=decided,
            cheap_model=cheap,
            rule=settings.policy_rule,
            parameters=sum(weight.size for weight in network.weights.values()) if network else untrained,
            updates=network.updates if network else 0,
            baseline=network.baseline if network else 0.0,
            cost_weight=network.cost_weight if network else 0.0,
            types=types,
        )


def outlook(home: Home, settings: Settings, say: Say = None) -> Outlook | None:
    """None if no job's answers come from a closed set. It trains the heads that are missing or out of date."""
    if not (jobs := _served(home, settings, say)[0]):
        return None
    budgets = []
    for max_error in FORECASTS:
        each = [budget for job in jobs for budget in job.budgets if budget.max_error == max_error]
        sums = {name: sum(getattr(budget, name) for budget in each) for name in ("taken", "of", "wrong")}
        budgets.append(Budget(max_error=max_error, needs=min((budget.needs for budget in each), default=0), **sums))
    query = select(column.run_id).filter_by(namespace=settings.namespace).where(column.job.in_([j.job for j in jobs]))
    with home.engine.connect() as connection:
        run_ids = frozenset(connection.scalars(query))
    reason = jobs[0].obstacle if all(job.obstacle for job in jobs) else ""
    return Outlook(runs=len(run_ids), reason=reason, budgets=budgets, run_ids=run_ids)


def _served(home: Home, settings: Settings, say: Say) -> tuple[list[DecisionOverview], list[CheapOverview]]:
    policy = RequestPolicy(home, SentenceEmbedder(settings.embeddings), settings)
    examples = policy.examples(settings.namespace, say)
    if not settings.frozen:
        query = select(column.job, column.agent).filter_by(namespace=settings.namespace)
        with home.engine.connect() as connection:
            large = connection.execute(query.group_by(column.job, column.agent).having(func.count() >= FEWEST_RUNS))
            jobs = [(row.job, row.agent) for row in large]
        try:
            policy.train(examples, jobs)
        except OutageError as error:
            (say or logging.getLogger("evomagentic").warning)(f"The policy cannot be trained. {error}")
    decided, cheap = [], []
    for row in examples.models():
        if row.name == row.agent:
            saved, both = (_saving(examples, column.agent == row.agent, by) for by in ([CHEAP, BOTH], [BOTH]))
            cheap.append(CheapOverview(**row.state, served=saved, taken_over=both.requests))
        elif (state := JobState.model_validate(row.state)).answers or state.since is not None:
            head, job = examples.weights(row.name, row.id, Head.loaded), column.job == row.name
            checks = examples.values(
                ["guess", "answer"], 10**6, job, column.event > state.trained_at, ~column.guess.is_(None)
            )
            decided.append(
                DecisionOverview(
                    job=row.name,
                    commonest=[str(Decision(*json.loads(answer))) for answer in (head.answers[:5] if head else ())],
                    obstacle=state.obstacle(state.max_error or FORECASTS[-1]),
                    checks=len(checks),
                    failed_checks=sum(check.guess != check.answer for check in checks),
                    served=_saving(examples, job, [DECISION]),
                    **state.model_dump(include={"runs", "answers", "max_error", "budgets"}),
                )
            )
    return sorted(decided, key=lambda one: -one.runs), cheap


def _saving(examples: Examples, scope: ColumnElement[bool], taken_by: Sequence[str]) -> Saving:
    query = select(func.count(), func.avg(column.tokens), func.avg(column.cost)).filter_by(namespace=examples.namespace)
    with examples.engine.connect() as connection:
        count, *ours = connection.execute(query.where(scope, column.taken_by.in_(taken_by))).one()
        _, *main = connection.execute(query.where(scope, column.taken_by == MAIN, column.tokens > 0)).one()
    tokens, cost = (None if None in pair else count * float(pair[0] - pair[1]) for pair in zip(main, ours, strict=True))
    return Saving(requests=count, tokens=None if tokens is None else round(tokens), cost_usd=cost)


def _types(connection: Connection, namespace: str, baselines: dict[str, float]) -> list[TypeOverview]:
    """The routing figures of each task type, busiest first."""
    c, d, good = choices.c, decisions.c, rewards.c.good
    counts = (func.count(), func.count().filter(c.trial), func.count(good), func.count().filter(good))
    query = select(c.type, d.proposed, c.arm, *counts).where(c.namespace == namespace, c.bandit == POLICY)
    query = query.join(decisions, (d.run_id == c.run_id) & (d.turn == c.turn))
    query = query.outerjoin(rewards, rewards.c.run_id == c.run_id).group_by(c.type, d.proposed, c.arm)
    tallies: dict[str, dict[tuple[str, str], Counter[str]]] = {}
    for name, proposed, arm, *numbers in connection.execute(query).all():
        ways = tallies.setdefault(current(connection, namespace, name), {})
        tally = ways.setdefault((proposed, proposed if arm == FOLLOW else arm), Counter())
        tally.update(dict(zip(("decisions", "trials", "confirmed", "right"), numbers, strict=True)))
    chosen_for = connection.scalars(select(c.type).filter_by(namespace=namespace, bandit=auto.AUTO).distinct()).all()
    automatic = {current(connection, namespace, name) for name in chosen_for}
    found = []
    for name in sorted({*tallies, *automatic}):
        actions = [
            ActionOverview(proposed=p, chosen=a, **tally) for (p, a), tally in sorted(tallies.get(name, {}).items())
        ]
        found.append(
            TypeOverview(
                type=name,
                decisions=sum(action.decisions for action in actions),
                overrides=sum(action.decisions for action in actions if action.chosen != action.proposed),
                baseline=baselines.get(name),
                actions=actions,
                learners=auto.relied_on(Choices(connection, namespace), name) if name in automatic else None,
            )
        )
    return sorted(found, key=lambda one: -one.decisions)


def reset(home: Home, policy: Policy, namespace: str) -> int:
    """Delete all that the policy and `auto` have learned in a namespace. Return the number of updates lost."""
    with (checkpoints := policy.training.checkpoints(namespace)).held():
        with home.engine.begin() as connection:
            updates = connection.scalar(delete(policies).filter_by(namespace=namespace).returning(policies.c.updates))
            for table in (decisions, policy_examples, policy_prompts, policy_models, policy_weights):
                connection.execute(delete(table).filter_by(namespace=namespace))
            connection.execute(
                delete(choices).filter_by(namespace=namespace).where(choices.c.bandit.in_([POLICY, auto.AUTO, TEAM]))
            )
            connection.execute(rewards.update().filter_by(namespace=namespace).values(routed=False))
        checkpoints.remove()
    return updates or 0
