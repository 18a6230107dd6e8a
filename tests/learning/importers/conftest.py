import json

import pytest
from sqlalchemy import select

from evomagentic import Settings
from evomagentic.backends.storage import tables
from evomagentic.backends.storage.home import Home
from evomagentic.backends.storage.traces import Traces


@pytest.fixture
def stored():
    """Gives the home's traces, in the order of the log."""

    def traces():
        query = select(tables.traces.c.run_id).join(tables.events, tables.events.c.about == tables.traces.c.run_id)
        with Home.of(Settings()).engine.connect() as connection:
            query = query.where(tables.events.c.kind == "episode").order_by(tables.events.c.number)
            return Traces(connection, "default").many(connection.scalars(query).all())

    return traces


@pytest.fixture
def lines(tmp_path):
    """Writes records as JSON Lines. Text is written as it is."""

    def write(*records, name="traces.jsonl"):
        texts = (record if isinstance(record, str) else json.dumps(record, default=str) for record in records)
        (path := tmp_path / name).write_text("".join(f"{text}\n" for text in texts), encoding="utf-8")
        return path

    return write
