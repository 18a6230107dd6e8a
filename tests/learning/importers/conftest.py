import json

import pytest
from sqlalchemy import select

from evomagentic import Settings
from evomagentic.backends.storage import tables
from evomagentic.backends.storage.home import Home
from evomagentic.core.trace import Trace


@pytest.fixture(autouse=True)
def defaults(isolated, monkeypatch):
    """The product's own defaults."""
    for name in ("LEARN", "SINGLE_USER"):
        monkeypatch.delenv(f"EVOMAGENTIC_{name}")


@pytest.fixture
def stored():
    """Gives the home's traces, in the order of the log."""

    def traces():
        query = select(tables.traces.c.body).join(tables.events, tables.events.c.about == tables.traces.c.run_id)
        with Home.of(Settings()).engine.connect() as connection:
            query = query.where(tables.events.c.kind == "episode").order_by(tables.events.c.number)
            return [Trace(**body) for body in connection.scalars(query)]

    return traces


@pytest.fixture
def lines(tmp_path):
    """Writes records as JSON Lines. Text is written as it is."""

    def write(*records, name="traces.jsonl"):
        texts = (record if isinstance(record, str) else json.dumps(record, default=str) for record in records)
        (path := tmp_path / name).write_text("".join(f"{text}\n" for text in texts), encoding="utf-8")
        return path

    return write
