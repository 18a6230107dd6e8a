"""Conditions that work on a cluster. Each has a schema for its home, and the response cache has another."""

import hashlib
import secrets
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from evomagentic.agents.services import Services
from evomagentic.backends.cluster import Cluster, Orders, Parcel
from evomagentic.backends.storage.home import Home
from evomagentic.core.errors import InputError
from evomagentic.core.task import Task
from evomagentic.evals.cache import CachedClient, SharedReplies, Tally
from evomagentic.evals.condition import Attempt, Condition, Feedback
from evomagentic.evals.conditions import find_condition
from evomagentic.evals.records import read_records
from evomagentic.graph.remote import services_for

_MOST_OPEN = 4
_open: dict[str, tuple[Home, Home]] = {}
"""Keeps the connections of the latest conditions from one job to the next."""


def schema_of(folder: Path, on_cluster: bool) -> str | None:
    """How the names of an evaluation's schemas start. It cannot go on elsewhere than where its homes are."""
    mark = folder / "schemas.txt"
    if mark.exists() != on_cluster and read_records(folder):
        how = "with" if mark.exists() else "without"
        raise InputError(f"The evaluation in {folder} began {how} --scheduler, and has to go on so.")
    if not on_cluster:
        mark.unlink(missing_ok=True)
        return None
    if not mark.exists():
        mark.write_text(f"evomagentic_eval_{secrets.token_hex(4)}\n")
    return mark.read_text().strip()


@dataclass(frozen=True)
class Seat:
    """All that makes one condition of one repeat, on any machine."""

    name: str
    seed: int
    schemas: str
    cached: bool
    frozen: bool = False

    def condition(self, services: Services, tally: Tally, notify: Callable[[str], None]) -> Condition:
        own = hashlib.sha256(f"{self.name}/{self.seed}".encode()).hexdigest()[:10]
        update = {"database_schema": f"{self.schemas}_{own}", "allowed_folders": None, "seed": self.seed % 2**63}
        settings = services.settings.model_copy(update=update)
        shared = Home.of(settings.model_copy(update={"database_schema": f"{self.schemas}_cache"}))
        replies = SharedReplies(shared) if self.cached else None
        models = services.models.wrapped(lambda client: CachedClient(client, replies, self.seed, tally, notify))
        made = replace(services, settings=settings, home=Home.of(settings), models=models, listener=None)
        condition = find_condition(self.name)(made)
        condition.notify = notify
        if self.frozen:
            condition.freeze()
        _open[settings.database_schema] = made.home, shared
        while len(_open) > _MOST_OPEN:
            _open.pop(next(iter(_open)), None)
        return condition


class Remote(Condition):
    """Its calls are added to `tally`, as if they had been made here."""

    def __init__(self, services: Services, cluster: Cluster, seat: Seat, tally: Tally) -> None:
        super().__init__(services)
        self._cluster, self._seat, self._tally = cluster, seat, tally

    def attempt(self, task: Task) -> Attempt:
        return self._do("attempt", task)  # type: ignore[no-any-return]

    def learn(self, task: Task, answer: str, feedback: Feedback | None) -> None:
        self._do("learn", task, answer, feedback)

    def freeze(self) -> None:
        self._seat = replace(self._seat, frozen=True)

    def _do(self, method: str, task: Task, *more: Any) -> Any:
        if not Parcel.fits(task):
            return getattr(self._seat.condition(self.services, self._tally, self.notify), method)(task, *more)
        job = (self._cluster.orders, self._seat, method, Parcel.of(task), more)
        value, tally, said = self._cluster.do(_work, *job)
        self._tally.add(tally)
        for text in said:
            self.notify(text)
        if isinstance(value, Exception):
            raise value
        return value


def _work(
    orders: Orders, seat: Seat, method: str, parcel: Parcel, more: tuple[Any, ...]
) -> tuple[Any, Tally, list[str]]:
    tally, said = Tally(), list[str]()
    condition = seat.condition(services_for(orders), tally, said.append)
    with parcel.opened() as task:
        try:
            return getattr(condition, method)(task, *more), tally, said
        except Exception as error:  # noqa: BLE001 - raised again by the evaluation, once its calls are counted
            return error, tally, said
