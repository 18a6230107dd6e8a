"""The rewards that the policy and every bandit learn from: success, less penalties for tokens and steps."""

import secrets
from statistics import median

from sqlalchemy import Connection, delete, func, insert, select, update

from evomagentic.backends.storage.choices import Choices
from evomagentic.backends.storage.tables import choices, decisions, policies, rewards
from evomagentic.core.episode import Episode, LogEvent
from evomagentic.core.learner import Learner, Store
from evomagentic.policy.decisions import POLICY

ROUTING_TRIAL = "a routing trial"
"""Added to a run's `helpers` if the policy explored in that run."""

_MEDIAN_RUN_PENALTY, _STEP_PENALTY = 0.1, 0.01
_LARGEST_PENALTY = 0.5
"""Keeps the reward of a right answer above that of any wrong one."""
_RUNS_IN_MEDIAN = 200


def cost_weight(tokens: list[int]) -> float:
    """The penalty for each token (lambda), from the median of the latest runs that called a model."""
    paid = [count for count in tokens if count]
    return _MEDIAN_RUN_PENALTY / median(paid) if paid else 0.0


def reward(good: bool, tokens: int, steps: int, weight: float) -> float:
    return good - min(weight * tokens + _STEP_PENALTY * steps, _LARGEST_PENALTY)


class Rewards(Learner):
    """Stores one reward for each confirmed run. If the outcome changes, the reward is updated in place."""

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
    tokens, steps = episode.usage.tokens, len(episode.transcript.turns)
    made = Choices(connection, namespace).of_run(episode.run_id)
    routing = [choice for choice in made if choice.bandit == POLICY]
    routed, helpers = bool(routing), episode.helpers + [ROUTING_TRIAL] * any(choice.trial for choice in routing)
    earned = {"good": good, "tokens": tokens, "steps": steps, "routed": routed, "helpers": helpers}
    connection.execute(update(choices).filter_by(**run).values(confirmed=True))
    if old := connection.execute(select(rewards).filter_by(**run)).first():
        if any(getattr(old, name) != value for name, value in earned.items()):
            value = reward(good, tokens, steps, old.cost_weight)
            connection.execute(update(rewards).filter_by(**run).values(**earned, reward=value))
            if routed:
                _new_generation(connection, namespace)
        return
    if not made:
        return
    latest = select(rewards.c.number, rewards.c.tokens).filter_by(namespace=namespace).order_by(rewards.c.number.desc())
    earlier = connection.execute(latest.limit(_RUNS_IN_MEDIAN)).all()
    weight = cost_weight([tokens, *(row.tokens for row in earlier)])
    row = {"namespace": namespace, "number": earlier[0].number + 1 if earlier else 1, "type": episode.typing.id or ""}
    worth = {"cost_weight": weight, "reward": reward(good, tokens, steps, weight)}
    connection.execute(insert(rewards).values(**run, **row, **earned, **worth))
    counted = update(policies).filter_by(namespace=namespace).values(updates=policies.c.updates + 1)
    if routed and not connection.execute(counted).rowcount:
        _new_generation(connection, namespace)


def _withdraw(connection: Connection, namespace: str, run_id: str) -> None:
    connection.execute(update(choices).filter_by(run_id=run_id, confirmed=True).values(confirmed=False))
    if connection.scalar(delete(rewards).filter_by(run_id=run_id).returning(rewards.c.routed)):
        _new_generation(connection, namespace)


def _new_generation(connection: Connection, namespace: str) -> None:
    """Mark the weights as void, so that they are retrained on the current rewards. No gradient can be undone."""
    updates = connection.scalar(select(func.count()).select_from(rewards).filter_by(namespace=namespace, routed=True))
    connection.execute(delete(policies).filter_by(namespace=namespace))
    connection.execute(insert(policies).values(namespace=namespace, generation=secrets.token_hex(8), updates=updates))
