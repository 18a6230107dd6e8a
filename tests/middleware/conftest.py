import logging

import pytest

from evomagentic import LearningMiddleware, import_traces
from support.order_desk import Shop, confirmed_refunds


@pytest.fixture(autouse=True)
def defaults(isolated, monkeypatch):
    """The product's own defaults."""
    for name in ("LEARN", "SINGLE_USER", "TEAM"):
        monkeypatch.delenv(f"EVOMAGENTIC_{name}")


@pytest.fixture
def learning(defaults, caplog):
    """A middleware that has learned nothing. Since it would hide a fault from the test, none may be logged."""
    middleware = LearningMiddleware()
    yield middleware
    middleware.wait()
    assert not [record.message for record in caplog.get_records("call") if record.levelno >= logging.WARNING]


@pytest.fixture
def skilled(learning):
    """The same, with a skill for refunds."""
    assert import_traces(confirmed_refunds(), tools=Shop().tools).skills == 1
    return learning
