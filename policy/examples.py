"""Store the runs that trained decisions and the cheap model's plan learn from, and the models trained on them."""

import json
import os
import secrets
from collections.abc import Callable, Sequence
from functools import lru_cache
from typing import Any, Generic, NamedTuple, TypeVar

import numpy as np
from pydantic import BaseModel
from sqlalchemy import ColumnElement, Connection, Engine, and_, bindparam, delete, insert, select, update

from evomagentic.backends.embeddings import Embedder, Vectors
from evomagentic.backends.storage.home import Home
from evomagentic.backends.storage.tables import policy_examples, policy_models, policy_weights
from evomagentic.core.clipping import clip, storable
from evomagentic.core.closed_set import Decision, decision_of
from evomagentic.core.episode import Episode, LogEvent, Outcome
from evomagentic.core.redaction import REDACTED, redact
from evomagentic.core.trace import BY_POLICY, BY_READ_AHEAD, BY_SKILL, Trace
from evomagentic.policy.jobs import Prompt, agent_of, digest

MAIN, CHEAP, BOTH, DECISION = "main", "cheap", "both", "decision"
"""Who took a request. With `BOTH`, the cheap model began and the main one had to take over."""
DESCRIBED = "?"
"""The `tool` of a confirmed answer that was given as plain text, where the agent answers with a call or with JSON."""

column = policy_examples.c
S = TypeVar("S", bound=BaseModel)
T = TypeVar("T")

MODELS = (
    select(*policy_models.c["name", "agent", "state"], policy_weights.c.id)
    .outerjoin(policy_weights, and_(*(policy_weights.c[key] == policy_models.c[key] for key in ("namespace", "name"))))
    .where(policy_models.c.namespace == bindparam("namespace"))
)
"""A namespace's models. A row named after its agent is a plan for the cheap model. Any other is a job's head."""

_INSERT = insert(policy_examples)
_UPDATE = update(policy_examples).where(column.run_id == bindparam("run"))
_DELETE = delete(policy_examples).where(column.run_id == bindparam("run"))
_LONGEST_REQUEST, _SHORTEST_TEMPLATE, _EMBEDDING_BATCH = 4000, 30, 256


class Example(NamedTuple):
    """A run, as a row of `policy_examples`."""

    run_id: str
    subject: str | None
    event: int
    job: str
    request: str
    digest: str
    """A hash of the request that ignores case and spacing, so that copies share it."""
    messages: int
    """How many messages came before the request."""
    draw: float
    taken_by: str
    answer: str | None
    """The confirmed `Decision`, or else the given one, as JSON. None if the answer cannot be in a closed set."""
    good: bool | None
    """None without a confirmed outcome."""
    fair: bool
    """Whether the run went to the model whatever it asked, which makes it an unbiased sample of the traffic."""
    guess: str | None
    """The answer that the trained decision would have given, if the run was a spot check."""
    encoder: str | None
    vector: bytes | None


def text_of(trace: Trace) -> str:
    return storable(clip(redact(clip(trace.request, 10 * _LONGEST_REQUEST)), _LONGEST_REQUEST))


def copy_key(text: str) -> str:
    return digest(text.casefold().split())


def draw_of(text: str, trace: Trace) -> float:
    """A pseudo-random number from 0 to 1 for a request, which is the same at each step and in each process."""
    return int(digest(text, trace.subject, len(trace.history), trace.time.date())[:8], 16) / 16**8


def record(event: LogEvent, connection: Connection) -> None:
    """Add, change or remove the example that an event of the log is about."""
    if sum(connection.execute(delete(policy_examples).filter_by(run_id=run)).rowcount for run in event.forgotten):
        # Any model may hold the run's vector. They are trained again, and the new version voids a training under way.
        connection.execute(delete(policy_weights).filter_by(namespace=event.namespace))
        models = update(policy_models).filter_by(namespace=event.namespace)
        connection.execute(models.values(version=policy_models.c.version + 1))
    trace, episode = event.trace, event.episode
    if not trace or not episode or trace.gap or BY_SKILL in (trace.reply_by, *(call.agent for call in trace.calls)):
        return
    outcome = event.outcome if event.outcome and event.outcome.confirmed else None
    learned = _outcome_columns(trace, episode, None if episode.excuses(outcome) else outcome) | {"studied": False}
    run = {"run": episode.run_id}
    if (event.kind == "outcome" or event.previous) and connection.execute(_UPDATE, learned | run).rowcount:
        return
    row: dict[str, Any] = {"run_id": episode.run_id, "event": event.number}
    row |= {"namespace": event.namespace, "subject": event.subject}
    row |= {"agent": agent_of(trace), "job": Prompt(trace).note(connection, event.namespace), "fair": True}
    row |= {"request": (text := text_of(trace)), "digest": copy_key(text), "draw": draw_of(text, trace)}
    connection.execute(_DELETE, run)
    connection.execute(_INSERT, {**row, **learned, "messages": len(trace.history)})


def _outcome_columns(trace: Trace, episode: Episode, outcome: Outcome | None) -> dict[str, Any]:
    makers, cheap = {call.agent for call in trace.calls}, [call.cheap for call in trace.model_calls]
    taken_by = MAIN if not any(cheap) else CHEAP if all(cheap) else BOTH
    taken_by = DECISION if BY_POLICY in (trace.reply_by, *makers) else taken_by
    good = outcome and outcome.good
    if taken_by == DECISION and any(call.approved is False for call in trace.calls):
        good = False
    # An answer that depended on look-ups or files cannot be predicted from the request alone.
    aided = BY_READ_AHEAD in makers or episode.typing.inputs or episode.attachments or trace.files
    answer = None if aided or episode.status != "done" else decision_of(trace)
    if good is False:
        answer = _confirmed_answer(outcome.answer, trace) if outcome and outcome.answer and not aided else None
    usable = answer and REDACTED not in answer.text
    spent = {"tokens": episode.usage.tokens, "cost": episode.usage.cost_usd if episode.usage.calls else 0}
    return {"taken_by": taken_by, "good": good, "answer": json.dumps(answer) if usable else None, **spent}


def _confirmed_answer(text: str, trace: Trace) -> Decision:
    answer = Decision.of_reply(text, trace.output_schema is not None)
    fits = not trace.calls and (trace.output_schema is None or answer.text.startswith("{"))
    return answer if fits else Decision(answer.text, DESCRIBED)


class Template(NamedTuple):
    """The fixed text that an app puts before and after every request. Only the text in between is embedded."""

    opening: str = ""
    ending: str = ""

    @classmethod
    def of(cls, examples: Sequence[Example]) -> "Template":
        latest = list({example.request: None for example in reversed(examples)})[:100]
        if len(latest) < 20:
            return cls()
        return cls(_shared_start(latest), _shared_start([text[::-1] for text in latest])[::-1])

    def fits(self, text: str) -> bool:
        return text.startswith(self.opening) and text.endswith(self.ending)

    def filling(self, text: str) -> str:
        return text.removeprefix(self.opening).removesuffix(self.ending)


def _shared_start(texts: list[str]) -> str:
    """The whole words that nine in ten of the texts start with. Empty if that is under 30 characters."""
    odd = len(texts) // 20
    shared = os.path.commonprefix(sorted(texts)[odd : len(texts) - odd])  # noqa: RUF071 - these are not paths
    shared = shared[: max(shared.rfind(" "), shared.rfind("\n")) + 1]
    return shared if len(shared) >= _SHORTEST_TEMPLATE else ""


@lru_cache(maxsize=16)
def _weights(engine: Engine, namespace: str, name: str, weights_id: str | None, load: Callable[[bytes], Any]) -> Any:
    """Load a model's weights. They never change under one id, so they are cached."""
    with engine.connect() as connection:
        query = select(policy_weights.c.weights).filter_by(namespace=namespace, name=name, id=weights_id)
        weights = connection.scalar(query)
    return None if weights is None else load(weights)


class Examples:
    """One namespace's examples and models. Each method commits what it does."""

    def __init__(
        self, home: Home, namespace: str, embedder: Embedder, say: Callable[[str], None] | None = None
    ) -> None:
        self._say = say
        self.engine = home.engine
        self.namespace = namespace
        self.embedder = embedder

    def latest(self, most: int, *conditions: ColumnElement[bool]) -> list[Example]:
        """The latest examples that meet the conditions, oldest first."""
        return [Example(*row) for row in self.values(Example._fields, most, *conditions)]

    def values(self, names: Sequence[str], most: int, *conditions: ColumnElement[bool]) -> Sequence[Any]:
        """Some columns of the latest examples, oldest first."""
        query = select(*(column[name] for name in names)).where(column.namespace == self.namespace, *conditions)
        with self.engine.connect() as connection:
            return connection.execute(query.order_by(column.event.desc()).limit(most)).all()[::-1]

    def models(self) -> Sequence[Any]:
        with self.engine.connect() as connection:
            return connection.execute(MODELS, {"namespace": self.namespace}).all()

    def weights(self, name: str, weights_id: str | None, load: Callable[[bytes], T]) -> T | None:
        return _weights(self.engine, self.namespace, name, weights_id, load)  # type: ignore[no-any-return]

    def take_new(self) -> Sequence[Any]:
        """The examples that were added or given an outcome since the last call."""
        statement = update(policy_examples).filter_by(namespace=self.namespace, studied=False).values(studied=True)
        with self.engine.begin() as connection:
            about = (column.job, column.agent, column.event, column.taken_by, column.good)
            return connection.execute(statement.returning(*about)).all()

    def change(self, rows: Sequence[dict[str, Any]]) -> None:
        """Update examples. Each row has the run's id under `run`, and the columns to set."""
        if rows:
            with self.engine.begin() as connection:
                connection.execute(_UPDATE, list(rows))

    def vectors(self, examples: Sequence[Example], template: Template) -> Vectors:
        """The requests' embeddings. Each is computed once, and stored at half precision."""
        encoder = digest(self.embedder.name, template)
        found = {one.run_id: one.vector for one in examples if one.vector and one.encoder == encoder}
        missing = sorted((one for one in examples if one.run_id not in found), key=lambda one: len(one.request))
        if self._say and len(missing) > _EMBEDDING_BATCH:
            self._say(f"Embedding {len(missing):,} requests for the policy. This is done only once.")
        for batch in (missing[start : start + _EMBEDDING_BATCH] for start in range(0, len(missing), _EMBEDDING_BATCH)):
            vectors = self.embedder.embed([template.filling(one.request) for one in batch]).astype("<f2")
            found |= {one.run_id: vector.tobytes() for one, vector in zip(batch, vectors, strict=True)}
            self.change([{"run": one.run_id, "encoder": encoder, "vector": found[one.run_id]} for one in batch])
        return np.array([np.frombuffer(found[one.run_id], dtype="<f2") for one in examples], dtype=np.float32)


class Model(Generic[S]):
    """One stored model, whose `state` is changed and then saved. Opening it creates its row."""

    def __init__(self, examples: Examples, name: str, agent: str, kind: type[S]) -> None:
        self._engine, self._key = examples.engine, {"namespace": examples.namespace, "name": name}
        with self._engine.begin() as connection:
            row = connection.execute(select(policy_models).filter_by(**self._key)).first()
            if row is None:
                connection.execute(insert(policy_models).values(**self._key, agent=agent, version=0, state={}))
            self.weights_id: str | None = connection.scalar(select(policy_weights.c.id).filter_by(**self._key))
        self.state = kind.model_validate(row.state if row else {})
        self._version = row.version if row else 0

    def save(self, weights: bytes | None = None) -> None:
        """Save the state and any new weights, unless a run was forgotten meanwhile: the weights might encode it."""
        mine = update(policy_models).filter_by(**self._key, version=self._version)
        with self._engine.begin() as connection:
            if connection.execute(mine.values(state=self.state.model_dump(mode="json"))).rowcount and weights:
                connection.execute(delete(policy_weights).filter_by(**self._key))
                connection.execute(insert(policy_weights).values(**self._key, id=secrets.token_hex(8), weights=weights))
