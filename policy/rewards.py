"""The one stream of rewards that the policy and every bandit learn from: success, less cost, less steps."""

import secrets
from statistics import median

from sqlalchemy import Connection, delete, func, insert, select, update

from evomagentic.backends.storage.choices import Choices
from evomagentic.backends.storage.tables import choices, decisions, policies, rewards
from evomagentic.core.episode import Episode, LogEvent
from evomagentic.core.learner import Learner, Store
from evomagentic.policy.decisions import POLICY

ROUTING_TRIAL = "a routing trial"
"""Among a run's helpers, if the policy was exploring in it."""

_MEDIAN_COSTS, _STEP_COSTS = 0.1, 0.01
_MOST_OFF = 0.5
"""A right answer always earns more than a wrong one."""
_COSTS_SEEN = 200


def cost_weight(tokens: list[int]) -> float:
    """Lambda, from the costs of the latest runs. One that made no call says nothing of what calls cost."""
    paid = [count for count in tokens if count]
    return _MEDIAN_COSTS / median(paid) if paid else 0.0


def reward(good: bool, tokens: int, steps: int, weight: float) -> float:
    return good - min(weight * tokens + _STEP_COSTS * steps, _MOST_OFF)


class Rewards(Learner):
    """A run has one reward at most. If its outcome is overturned, the reward changes and keeps its place."""

    name = "rewards"

    def learn(self, event: LogEvent, store: Store) -> None:
        connection, namespace = store.connection, event.namespace
        for run_id in event.forgotten:
            _withdraw(connection, namespace, run_id)
            for table in (choices, decisions):
                connection.execute(delete(table).filter_by(run_id=run_id))
        if (episode := event.episode) is None:
            return
        outcome = event.outcome
        if outcome and outcome.confirmed and (outcome.good or not episode.disturbed):
            _put(connection, namespace, episode, outcome.good)
        else:
            _withdraw(connection, namespace, episode.run_id)


def _put(connection: Connection, namespace: str, episode: Episode, good: bool) -> None:
    run = {"run_id": episode.run_id}
    earned: dict[str, object] = {"good": good, "tokens": episode.usage.tokens, "steps": len(episode.transcript.turns)}
    made = Choices(connection, namespace).of_run(episode.run_id)
    routing = [choice for choice in made if choice.bandit == POLICY]
    earned |= {
        "routed": (routed := bool(routing)),
        "helpers": episode.helpers + [ROUTING_TRIAL] * any(c.trial for c in routing),
    }
    connection.execute(update(choices).filter_by(**run).values(confirmed=True))
    if old := connection.execute(select(rewards).filter_by(**run)).first():
        if any(getattr(old, name) != value for name, value in earned.items()):
            value = reward(good, episode.usage.tokens, len(episode.transcript.turns), old.cost_weight)
            connection.execute(update(rewards).filter_by(**run).values(**earned, reward=value))
            if routed:
                start_over(connection, namespace)
        return
    if not made:
        return
    latest = select(rewards.c.number, rewards.c.tokens).filter_by(namespace=namespace).order_by(rewards.c.number.desc())
    earlier = connection.execute(latest.limit(_COSTS_SEEN)).all()
    weight = cost_weight([episode.usage.tokens, *(row.tokens for row in earlier)])
    row = {"namespace": namespace, "number": earlier[0].number + 1 if earlier else 1, "type": episode.typing.id or ""}
    worth = {"cost_weight": weight, "reward": reward(good, episode.usage.tokens, len(episode.transcript.turns), weight)}
    connection.execute(insert(rewards).values(**run, **row, **earned, **worth))
    counted = update(policies).filter_by(namespace=namespace).values(updates=policies.c.updates + 1)
    if routed and not connection.execute(counted).rowcount:
        start_over(connection, namespace)


def _withdraw(connection: Connection, namespace: str, run_id: str) -> None:
    connection.execute(update(choices).filter_by(run_id=run_id, confirmed=True).values(confirmed=False))
    if connection.scalar(delete(rewards).filter_by(run_id=run_id).returning(rewards.c.routed)):
        start_over(connection, namespace)


def start_over(connection: Connection, namespace: str) -> None:
    """A gradient cannot be taken back. Weights of another generation are trained again from the rewards that stand."""
    updates = connection.scalar(select(func.count()).select_from(rewards).filter_by(namespace=namespace, routed=True))
    connection.execute(delete(policies).filter_by(namespace=namespace))
    connection.execute(insert(policies).values(namespace=namespace, generation=secrets.token_hex(8), updates=updates))
