"""A namespace's policy as the operator sees it."""

from collections import Counter

from pydantic import BaseModel, Field
from sqlalchemy import Connection, delete, func, select

from evomagentic.backends.storage.choices import Choices
from evomagentic.backends.storage.home import Home
from evomagentic.backends.storage.tables import choices, decisions, policies, rewards
from evomagentic.backends.storage.type_ids import current
from evomagentic.core.ledgers import BUILT_IN_AGENTS, TEAM
from evomagentic.core.settings import Rule, Settings
from evomagentic.policy import auto
from evomagentic.policy.decisions import POLICY
from evomagentic.policy.learner import Policy
from evomagentic.policy.observation import COUNTERS, FOLLOW
from evomagentic.policy.reinforce import parameter_count

_MINILM = 384


class ActionOverview(BaseModel):
    proposed: str
    chosen: str
    """The same agent, where the manager was followed."""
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


class Overview(BaseModel):
    rule: Rule
    parameters: int
    updates: int
    baseline: float
    cost_weight: float = Field(serialization_alias="lambda")
    types: list[TypeOverview]


def overview(home: Home, policy: Policy, settings: Settings) -> Overview:
    with policy.training.network(settings.namespace, save=not settings.frozen) as network:
        untrained = parameter_count(3 * _MINILM + COUNTERS, 1 + len(BUILT_IN_AGENTS))
        with home.engine.connect() as connection:
            types = _types(connection, settings.namespace, network.baselines if network else {})
        return Overview(
            rule=settings.policy_rule,
            parameters=sum(weight.size for weight in network.weights.values()) if network else untrained,
            updates=network.updates if network else 0,
            baseline=network.baseline if network else 0.0,
            cost_weight=network.cost_weight if network else 0.0,
            types=types,
        )


def _types(connection: Connection, namespace: str, baselines: dict[str, float]) -> list[TypeOverview]:
    """The busiest first."""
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
    """Back to following the manager, and `auto` back to its start. Gives the number of updates that are lost."""
    with (checkpoints := policy.training.checkpoints(namespace)).held():
        with home.engine.begin() as connection:
            updates = connection.scalar(delete(policies).filter_by(namespace=namespace).returning(policies.c.updates))
            connection.execute(delete(decisions).filter_by(namespace=namespace))
            connection.execute(
                delete(choices).filter_by(namespace=namespace).where(choices.c.bandit.in_([POLICY, auto.AUTO, TEAM]))
            )
            connection.execute(rewards.update().filter_by(namespace=namespace).values(routed=False))
        checkpoints.remove()
    return updates or 0
