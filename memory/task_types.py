"""Find a task's type, by clustering tasks as they come. No model is called."""

from sqlalchemy import Connection, delete, insert, select, update

from evomagentic.backends.index.passages import shelf_of, shelve, unshelve
from evomagentic.backends.index.search import Index
from evomagentic.backends.storage.tables import task_types, type_examples
from evomagentic.backends.storage.type_ids import current
from evomagentic.core.episode import Episode, LogEvent, TaskTypeMatch
from evomagentic.core.learner import Learner, Store
from evomagentic.core.redaction import redact
from evomagentic.core.similarity import SAME_KIND, Signature, similarity, wording

_CANDIDATES = 24
_ONE_KIND = 0.58
"""Two types are merged if a task fits both this well. It is above `SAME_KIND`, since a merge cannot be undone."""
_FEWEST_EXAMPLES, _MOST_EXAMPLES = 3, 20
_NOTHING_NEW = 0.8


class TaskTypes(Learner):
    """A type is a few example tasks. Types are shared within a namespace, and their examples never reach a prompt."""

    name = "task types"

    def __init__(self, index: Index) -> None:
        self._index = index

    def find(self, store: Store, text: str, typing: TaskTypeMatch) -> TaskTypeMatch:
        """Find the type of the most similar example, or make up a new type. A type that the caller gave is kept."""
        signature = Signature.of(redact(text), typing.inputs)
        hits = {hit.key: hit for hit in self._index.nearest(shelf(store.namespace), signature.text, _CANDIDATES)}
        rows = store.connection.execute(select(type_examples).where(type_examples.c.run_id.in_(hits)))
        fits: dict[str, float] = {}
        for row in rows.all():
            fit = similarity(signature, Signature(**row.signature), hits[row.run_id].closeness)
            fits[row.type] = max(fit, fits.get(row.type, 0))
        ranked = sorted((name for name in fits if fits[name] >= SAME_KIND), key=lambda name: (-fits[name], name))
        found = typing.id or next(iter(ranked), signature.new_type)
        akin = tuple(name for name in ranked if name != found and fits[name] >= _ONE_KIND)
        return typing.model_copy(update={"id": current(store.connection, store.namespace, found), "akin": akin})

    def learn(self, event: LogEvent, store: Store) -> None:
        connection = store.connection
        for run_id in event.forgotten:
            connection.execute(delete(type_examples).filter_by(run_id=run_id, namespace=event.namespace))
            unshelve(connection, shelf(event.namespace), run_id)
        if event.episode is None:
            return
        typing, name = event.episode.typing, type_of(event.episode)
        if connection.scalar(select(task_types.c.id).filter_by(namespace=event.namespace, id=name)) is None:
            row = {"id": name, "stands_for": name, "named": typing.named, "event": event.number}
            connection.execute(insert(task_types).values(namespace=event.namespace, **row))
        for other in typing.akin:
            _merge(connection, event.namespace, name, other)
        _add_example(store, current(connection, event.namespace, name), event.episode)


def shelf(namespace: str) -> str:
    return shelf_of("types", namespace)


def type_of(episode: Episode) -> str:
    return episode.typing.id or Signature.of(episode.task, episode.typing.inputs).new_type


def _merge(connection: Connection, namespace: str, *names: str) -> None:
    """Merge types into the one that a user named, or else the oldest. Two types that users named stay apart."""
    standing = {current(connection, namespace, name) for name in names}
    query = select(task_types).filter_by(namespace=namespace).where(task_types.c.id.in_(standing))
    kept, *others = connection.execute(query.order_by(task_types.c.named.desc(), task_types.c.event)).all()
    for other in (other for other in others if not other.named):
        connection.execute(
            update(task_types).filter_by(namespace=namespace, stands_for=other.id).values(stands_for=kept.id)
        )
        connection.execute(update(type_examples).filter_by(namespace=namespace, type=other.id).values(type=kept.id))


def _add_example(store: Store, name: str, episode: Episode) -> None:
    """Keep a task as an example if its wording is new, or if the type has too few to survive a forgotten run."""
    connection, namespace = store.connection, store.namespace
    if connection.scalar(select(type_examples.c.type).filter_by(run_id=episode.run_id)):
        return
    signature = Signature.of(episode.task, episode.typing.inputs)
    query = select(type_examples.c.signature).filter_by(namespace=namespace, type=name)
    known = [Signature(**stored) for stored in connection.scalars(query)]
    new = all(wording(signature, other) < _NOTHING_NEW or signature.layout != other.layout for other in known)
    if len(known) < (_MOST_EXAMPLES if new else _FEWEST_EXAMPLES):
        row = {"run_id": episode.run_id, "namespace": namespace, "type": name, "signature": signature.model_dump()}
        connection.execute(insert(type_examples).values(**row, subject=store.subject))
        shelve(connection, shelf(namespace), episode.run_id, signature.text)
