"""Everything that was ever made from a run, though it may be gone since: later runs may have been shown it."""

from collections.abc import Iterable

from sqlalchemy import Connection, insert, select

from evomagentic.backends.storage.tables import derivations


def derive(connection: Connection, run_id: str, made: str) -> None:
    if made not in derived(connection, [run_id]):
        connection.execute(insert(derivations).values(run_id=run_id, made=made))


def derived(connection: Connection, run_ids: Iterable[str]) -> list[str]:
    queries = (select(derivations.c.made).filter_by(run_id=run_id) for run_id in run_ids)
    return list(dict.fromkeys(made for query in queries for made in connection.scalars(query)))
