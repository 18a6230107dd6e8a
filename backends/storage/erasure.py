"""Erase runs from a home, and erase what later runs were shown of them."""

from collections.abc import Collection, Sequence

from sqlalchemy import String, cast, delete, select, update

from evomagentic.backends.storage.home import Home
from evomagentic.backends.storage.journal import ADVICE
from evomagentic.backends.storage.log import Log
from evomagentic.backends.storage.runs import StoredRun
from evomagentic.backends.storage.tables import (
    accounts,
    choices,
    decisions,
    experiences,
    facts,
    graph_entries,
    graph_nodes,
    journal,
    metadata,
    runs,
)
from evomagentic.backends.storage.traces import Traces
from evomagentic.core.clipping import quoted
from evomagentic.core.ledgers import RECALLER

_OF_A_SUBJECT = [table for table in metadata.tables.values() if {"run_id", "namespace", "subject"} <= {*table.c.keys()}]


def erase_runs(home: Home, namespace: str, run_ids: Collection[str]) -> None:
    """Delete the runs' records, journals, checkpoints and folders. A follow-up shares its first run's folder."""
    log = Log(home.engine, namespace)
    for run_id in run_ids:
        event = log.standing(run_id)
        for folder in {run_id, (event and event.episode and event.episode.folder) or run_id}:
            home.folders.remove(folder)
        with home.engine.begin() as connection:
            if thread := connection.scalar(select(runs.c.thread_id).filter_by(id=run_id)):
                home.database.erase_thread(thread)
            connection.execute(delete(journal).filter_by(run_id=run_id))
            connection.execute(delete(runs).filter_by(id=run_id))


def erase_choices(home: Home, run_id: str) -> None:
    """Delete the policy's choices in a run that was never logged. For a logged run, the learners do this."""
    with home.engine.begin() as connection:
        for table in (choices, decisions):
            connection.execute(delete(table).filter_by(run_id=run_id))


def learned_from(home: Home, namespace: str, subject: str) -> tuple[set[str], set[str]]:
    """Return the ids of the runs and the facts behind what was learned about a subject, imported ones included."""
    scope = {"namespace": namespace, "subject": subject}
    queries = [
        select(accounts.c.run_id).where(accounts.c.experience.in_(select(experiences.c.id).filter_by(**scope))),
        select(graph_entries.c.run_id).where(graph_entries.c.item.in_(select(graph_nodes.c.id).filter_by(**scope))),
        *(select(table.c.run_id).filter_by(**scope).where(table.c.run_id.is_not(None)) for table in _OF_A_SUBJECT),
    ]
    with home.engine.connect() as connection:
        stated = set(connection.scalars(select(facts.c.id).filter_by(**scope, run_id=None)))
        return {run_id for query in queries for run_id in connection.scalars(query)}, stated


def erase_recollections(home: Home, namespace: str, memory_ids: Collection[str]) -> list[str]:
    """Remove memories from the runs that were shown them, and return those runs' ids."""
    wanted = set(memory_ids)
    with home.engine.begin() as connection:
        recalled = ~cast(runs.c.result, String).contains('"memories": []')
        results = connection.execute(select(runs.c.id, runs.c.result).filter_by(namespace=namespace).where(recalled))
        shown = [row.id for row in results if wanted.intersection(row.result["used"]["memories"])]
        for run_id in shown:
            connection.execute(delete(journal).filter_by(run_id=run_id, key=ADVICE))
            run = StoredRun(**connection.execute(select(runs).filter_by(id=run_id)).mappings().one())
            if any(turn.agent == RECALLER for turn in run.transcript.turns):
                if run.thread_id:
                    home.database.erase_thread(run.thread_id)
                transcript = run.transcript.without_recollections().model_dump(mode="json")
                connection.execute(update(runs).filter_by(id=run_id).values(transcript=transcript))
    return shown


def erase_instructions(home: Home, namespace: str, run_ids: Sequence[str], memory_ids: Collection[str]) -> None:
    """Take facts, rules and notes out of the traces of the runs that were shown them."""
    with home.engine.begin() as connection:
        texts = connection.scalars(select(facts.c.text).where(facts.c.id.in_(memory_ids))).all()
        forms, store = [form for text in texts for form in (text, quoted(text))], Traces(connection, namespace)
        for trace in store.many(run_ids) if forms else ():
            kept = tuple(given for given in trace.instructions if not any(form in given for form in forms))
            store.put(trace.model_copy(update={"instructions": kept}))
