"""Store experiences. An experience groups similar runs with the same outcome, and counts how recalling it went."""

import hashlib
from collections import Counter
from collections.abc import Collection
from dataclasses import dataclass, field
from typing import Any

from pydantic import BaseModel
from sqlalchemy import ColumnElement, Connection, String, cast, delete, func, insert, select, update

from evomagentic.backends.index.passages import shelf_of, shelve, unshelve
from evomagentic.backends.storage.derivations import derive
from evomagentic.backends.storage.tables import accounts, experiences
from evomagentic.backends.storage.type_ids import aliases
from evomagentic.core.episode import LogEvent, Outcome
from evomagentic.core.similarity import wording
from evomagentic.memory.episode_summary import EpisodeSummary, shape

_NEAR_DUPLICATE = 0.8
_MOST_COMPARED = 50
_FEWEST_FAILURES = 5


class Experience(BaseModel, frozen=True):
    """A subject's similar runs with the same agents and outcome. `account` is the best summary among them."""

    id: str
    namespace: str
    subject: str | None
    type: str
    runs: int
    confirmed: int
    """How many of its runs have a confirmed outcome."""
    helped: int
    """Confirmed successes among the runs that recalled it."""
    hurt: int
    time: float
    account: EpisodeSummary


@dataclass
class TypeRecord:
    """Counts of one task type's runs, overall and by agent. Each key is `(good, confirmed)`."""

    runs: Counter[tuple[bool, bool]] = field(default_factory=Counter)
    agents: dict[str, Counter[tuple[bool, bool]]] = field(default_factory=dict)

    def retires(self, experience: Experience) -> bool:
        return does_harm(experience.helped, experience.hurt, self.runs[True, True], self.runs[False, True])


def does_harm(helped: int, hurt: int, right: int, wrong: int) -> bool:
    """Whether runs that recall a memory mostly fail, and fail more often than the type's other runs.

    `helped` and `hurt` count the runs that recalled it, and `right` and `wrong` all the runs of the type.
    """
    if hurt < _FEWEST_FAILURES or helped >= hurt:
        return False
    others = right + wrong - helped - hurt
    return others <= 0 or helped / (helped + hurt) < (right - helped) / others


def shelf(namespace: str, subject: str | None) -> str:
    return shelf_of("experiences", namespace, subject)


class Experiences:
    """One namespace's experiences, and the summary of each run that they are made of."""

    def __init__(self, connection: Connection, namespace: str) -> None:
        self._connection = connection
        self._namespace = namespace

    def where(self, *conditions: ColumnElement[bool], limit: int | None = None) -> list[Experience]:
        """The experiences that meet the conditions, newest first."""
        query = select(experiences).where(*conditions).order_by(experiences.c.time.desc()).limit(limit)
        # `+ ""` keeps the database from choosing the namespace's index over that of the conditions.
        query = query.where(experiences.c.namespace + "" == self._namespace)
        return [Experience(**row) for row in self._connection.execute(query).mappings()]

    def named(self, ids: Collection[str]) -> list[Experience]:
        return self.where(experiences.c.id.in_(ids))

    def of_run(self, run_id: str) -> Experience | None:
        name = self._connection.scalar(select(accounts.c.experience).filter_by(run_id=run_id))
        return next(iter(self.named([name])), None) if name else None

    def run_ids(self, experience_id: str) -> list[str]:
        query = select(accounts.c.run_id).filter_by(experience=experience_id).order_by(accounts.c.event)
        return list(self._connection.scalars(query))

    def record(self, subject: str | None, task_type: str) -> TypeRecord:
        c, record = experiences.c, TypeRecord()
        query = select(c.good, c.worked, c.failed, func.sum(c.runs), func.sum(c.confirmed))
        query = query.where(*self._of_type(subject, task_type)).group_by(c.type, c.good, c.worked, c.failed)
        for good, worked, failed, runs, confirmed in self._connection.execute(query):
            tallies = [(record.runs, good)]
            for names, right in ((worked, True), (failed, False)):
                tallies += [(record.agents.setdefault(name, Counter()), right) for name in names.split()]
            for tally, right in tallies:
                tally.update({(right, True): confirmed, (right, False): runs - confirmed})
        return record

    def troubled(self, subject: str | None, task_type: str) -> bool:
        """Whether an agent has failed on a subject's tasks of a type."""
        failed = select(experiences.c.id).where(~experiences.c.good | (experiences.c.failed != "")).limit(1)
        return self._connection.scalar(failed.where(*self._of_type(subject, task_type))) is not None

    def account(self, run_id: str) -> EpisodeSummary | None:
        stored = self._connection.scalar(select(accounts.c.account).filter_by(run_id=run_id))
        return EpisodeSummary(**stored) if stored else None

    def best_of(self, subject: str | None, task_type: str) -> list[Experience]:
        """A type's successful experience and its failed one with the most confirmed runs."""
        c = experiences.c
        query = select(c.id).where(*self._of_type(subject, task_type)).order_by(c.confirmed.desc(), c.runs.desc())
        names = (self._connection.scalar(query.filter_by(good=good).limit(1)) for good in (True, False))
        return self.named([name for name in names if name])

    def _of_type(self, subject: str | None, task_type: str) -> list[ColumnElement[bool]]:
        names, c = aliases(self._connection, self._namespace, task_type), experiences.c
        return [c.namespace == self._namespace, c.subject == subject, c.type.in_(names)]

    def put(self, account: EpisodeSummary, task_type: str, event: LogEvent) -> None:
        """Add a run's summary to a matching experience or a new one, replacing any summary that the run had."""
        earlier = self.of_run(account.run_id)
        if earlier and _outcome_columns(earlier.account) == _outcome_columns(account):
            return self.revise(account)
        self.remove(account.run_id)
        name = self._duplicate(account, task_type, event.subject) or self._create(account, task_type, event)
        row = {"run_id": account.run_id, "experience": name, "event": event.number}
        self._connection.execute(insert(accounts).values(**row, **_columns(account)))
        derive(self._connection, account.run_id, name)
        self._connection.execute(update(experiences).filter_by(id=name).values(time=event.time))
        return self._refresh(name)

    def revise(self, account: EpisodeSummary) -> None:
        statement = update(accounts).filter_by(run_id=account.run_id).values(_columns(account))
        if name := self._connection.scalar(statement.returning(accounts.c.experience)):
            self._refresh(name)

    def remove(self, run_id: str) -> None:
        if self.of_run(run_id):
            statement = delete(accounts).filter_by(run_id=run_id).returning(accounts.c.experience)
            self._refresh(self._connection.execute(statement).scalar_one())

    def strip_those_shown(self, memory_id: str) -> None:
        """Remove the model's text from the summaries of runs that were shown a fact, since that text may repeat it."""
        query = select(accounts.c.account).where(cast(accounts.c.account, String).contains(f'"{memory_id}"'))
        for account in [EpisodeSummary(**stored) for stored in self._connection.scalars(query)]:
            if memory_id in account.relied_on:
                self.revise(account.bare())

    def credit(self, ids: Collection[str], outcome: Outcome | None, change: int) -> None:
        if ids and outcome and outcome.confirmed:
            column = experiences.c.helped if outcome.good else experiences.c.hurt
            statement = update(experiences).where(experiences.c.id.in_(ids), column + change >= 0)
            self._connection.execute(statement.values({column: column + change}))

    def _duplicate(self, account: EpisodeSummary, task_type: str, subject: str | None) -> str | None:
        query = select(experiences.c.id, experiences.c.account).where(*self._of_type(subject, task_type))
        query = query.filter_by(**_outcome_columns(account)).order_by(experiences.c.runs.desc()).limit(_MOST_COMPARED)
        for name, stored in self._connection.execute(query).all():
            other = EpisodeSummary(**stored)
            same_program = account.program and other.program and shape(account.program) == shape(other.program)
            same_task = wording(account.signature, other.signature) >= _NEAR_DUPLICATE
            if account.signature.layout == other.signature.layout and (same_program or same_task):
                return str(name)
        return None

    def _create(self, account: EpisodeSummary, task_type: str, event: LogEvent) -> str:
        name = f"e{hashlib.sha256(f'{account.run_id}/{event.number}'.encode()).hexdigest()[:11]}"
        scope = {"id": name, "namespace": self._namespace, "subject": event.subject, "type": task_type}
        counts = {"runs": 0, "confirmed": 0, "helped": 0, "hurt": 0, "time": event.time}
        self._connection.execute(insert(experiences).values(**scope, **counts, **_outcome_columns(account), account={}))
        return name

    def _refresh(self, name: str) -> None:
        """Recount an experience's runs and choose its best summary. Delete it if it has no runs left."""
        connection, c = self._connection, accounts.c
        row = connection.execute(select(experiences).filter_by(id=name)).one()
        place = shelf(row.namespace, row.subject)
        order = (c.confirmed.desc(), c.merit.desc(), c.event)
        best = connection.scalar(select(c.account).filter_by(experience=name).order_by(*order).limit(1))
        if best is None:
            connection.execute(delete(experiences).filter_by(id=name))
            return unshelve(connection, place, name)
        counts = select(func.count(), func.count().filter(c.confirmed)).select_from(accounts).filter_by(experience=name)
        runs, confirmed = connection.execute(counts).one()
        connection.execute(update(experiences).filter_by(id=name).values(runs=runs, confirmed=confirmed, account=best))
        if best["signature"]["text"] != row.account.get("signature", {}).get("text"):
            shelve(connection, place, name, best["signature"]["text"])
        return None


def _outcome_columns(account: EpisodeSummary) -> dict[str, Any]:
    return {"good": account.good, "worked": " ".join(account.worked), "failed": " ".join(account.failed)}


def _columns(account: EpisodeSummary) -> dict[str, Any]:
    return {"confirmed": account.confirmed, "merit": account.merit, "account": account.model_dump(mode="json")}
