import threading

import pytest

from evomagentic import Settings, feedback, remember
from evomagentic.backends import embeddings
from support.memory_tasks import UNRELATED, everything_sent, run
from support.scripted import solved

pytestmark = pytest.mark.settings(team="always", single_user=True)


def test_no_request_waits_for_the_embedding_model_and_nothing_that_the_user_said_is_missed(monkeypatch):
    remember("Staff may expense up to 40 euros for a meal.", settings=Settings())
    may_load, load = threading.Event(), embeddings._with_onnx
    monkeypatch.setattr(embeddings, "_with_onnx", lambda *given: may_load.wait(120) and load(*given))
    monkeypatch.setattr(embeddings, "_processes", [embeddings._Models()])
    monkeypatch.setattr("evomagentic.backends.index.search.WAIT_SECONDS", 0)
    monkeypatch.setattr("evomagentic.backends.index.search.is_downloaded", lambda name: False)
    try:
        result, _ = run(solved(), "Which month does Q1 start in?")
        feedback(result.run_id, False, note="Our fiscal year starts in April.")
        assert "April" in everything_sent("Which month does Q3 start in?")
        assert "40 euros" in (sent := everything_sent("What is the dinner allowance?")) and "April" not in sent
        loading = next(thread for thread in threading.enumerate() if thread.name == "evomagentic-embeddings")
    finally:
        may_load.set()
    loading.join()
    assert "40 euros" not in everything_sent(UNRELATED)
