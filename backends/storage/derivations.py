"""The ids of all that was ever learned from each run, so that forgetting it can find the runs that were shown them."""

from collections.abc import Iterable

from sqlalchemy import Connection, insert, select

from evomagentic.backends.storage.tables import derivations


def derive(connection: Connection, run_id: str, made: str) -> None:
    if made not in derived(connection, [run_id]):
        connection.execute(insert(derivations).values(run_id=run_id, made=made))


def derived(connection: Connection, run_ids: Iterable[str]) -> list[str]:
    queries = (select(derivations.c.made).filter_by(run_id=run_id) for run_id in run_ids)
    return list(dict.fromkeys(made for query in queries for made in connection.scalars(query)))
