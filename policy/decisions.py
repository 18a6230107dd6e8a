"""Store the policy's choice of an agent for each step in SQL, and read the choices back as training examples."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from sqlalchemy import Connection, Row, delete, insert, select, update

from evomagentic.backends.embeddings import Embedder, Vectors
from evomagentic.backends.storage.choices import Choice, Choices
from evomagentic.backends.storage.tables import choices, decisions, policies, rewards
from evomagentic.policy.observation import Observation
from evomagentic.policy.reinforce import Decision, TrainingExample

POLICY = "policy"


class Version(NamedTuple):
    """Identifies a network's weights: they were trained on the first `updates` rewards of a `generation`."""

    generation: str = ""
    updates: int = 0


class Decisions:
    def __init__(self, connection: Connection, namespace: str, embedder: Embedder) -> None:
        self._connection = connection
        self.namespace = namespace
        self._embedder = embedder

    def version(self) -> Version:
        """The version that the weights have once they are trained on every reward."""
        query = select(policies.c.generation, policies.c.updates).filter_by(namespace=self.namespace)
        return Version(*(self._connection.execute(query).first() or ()))

    def note(
        self,
        choice: Choice,
        subject: str | None,
        proposed: str,
        mask: Sequence[str],
        view: Observation,
        features: Vectors | None,
    ) -> None:
        """Store a choice. If `features` is None, they are computed later, and only if the run is confirmed."""
        key = {"run_id": choice.run_id, "turn": choice.turn}
        row = {"namespace": self.namespace, "proposed": proposed, "mask": list(mask), "view": view.model_dump()}
        known = {} if features is None else self._columns(features)
        version = self.version().updates
        Choices(self._connection, self.namespace).note(choice)
        self._connection.execute(delete(decisions).filter_by(**key))
        self._connection.execute(insert(decisions).values(**key, **row, **known, subject=subject, version=version))
        self._connection.commit()

    def latest_examples(self, count: int) -> tuple[Version, list[TrainingExample]]:
        """The version that they lead to, and the latest examples, oldest first. One query reads both, so they agree."""
        query = select(rewards, policies.c.generation, policies.c.updates).filter_by(routed=True)
        query = query.join(policies, policies.c.namespace == rewards.c.namespace)
        query = query.where(rewards.c.namespace == self.namespace).order_by(rewards.c.number.desc()).limit(count)
        runs = self._connection.execute(query).all()
        d, c = decisions.c, choices.c
        made = select(decisions, c.arm, c.probability).where(d.run_id.in_([run.run_id for run in runs]))
        made = made.join(choices, (c.run_id == d.run_id) & (c.turn == d.turn) & (c.bandit + "" == POLICY))
        taken: dict[str, list[Decision]] = {}
        for row in self._connection.execute(made.order_by(d.turn)).all():
            decision = Decision(self._features(row), tuple(row.mask), row.arm, row.probability)
            taken.setdefault(row.run_id, []).append(decision)
        if len(taken) < len(runs):
            return self.latest_examples(count)  # A run was forgotten in between.
        examples = [
            TrainingExample(run.type, run.reward, run.cost_weight, tuple(taken[run.run_id])) for run in reversed(runs)
        ]
        return (Version(runs[0].generation, runs[0].updates) if runs else self.version()), examples

    def _features(self, row: Row[Any]) -> Vectors:
        if row.model == self._embedder.name:
            return np.frombuffer(row.features, dtype="<f4").astype(np.float32)
        features = Observation(**row.view).features(self._embedder)
        statement = update(decisions).filter_by(run_id=row.run_id, turn=row.turn)
        self._connection.execute(statement.values(self._columns(features)))
        self._connection.commit()
        return features

    def _columns(self, features: Vectors) -> dict[str, Any]:
        return {"model": self._embedder.name, "features": features.astype("<f4").tobytes()}
