import logging

import pytest

from evomagentic import LearningMiddleware, approve_skill, import_traces
from support.order_desk import Shop, widest_refunds


@pytest.fixture(autouse=True)
def defaults(isolated, monkeypatch):
    """The product's own defaults."""
    monkeypatch.setenv("EVOMAGENTIC_READ_ONLY", "get_order")


@pytest.fixture
def learning(defaults, caplog):
    """A middleware that has learned nothing. Since it would hide a fault from the test, none may be logged."""
    middleware = LearningMiddleware()
    yield middleware
    middleware.wait()
    assert not [record.message for record in caplog.get_records("call") if record.levelno >= logging.WARNING]


@pytest.fixture
def trusting(defaults, monkeypatch, request):
    """The same, where a skill serves as soon as it is ready."""
    monkeypatch.setenv("EVOMAGENTIC_TRUST_SKILLS", "true")
    return request.getfixturevalue("learning")


@pytest.fixture
def skilled(learning):
    """The same, with an approved skill for refunds."""
    import_traces(widest_refunds(), tools=Shop().tools)
    assert approve_skill("refund").state == "serving"
    return learning
