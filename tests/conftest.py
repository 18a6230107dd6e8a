import gc
import os
import secrets
import sys
import tempfile
from pathlib import Path

import pytest

from support.engines import Postgres
from support.server import ModelServer

# Before NumPy is imported: with a test on every core, its threads would only spin.
os.environ["OPENBLAS_NUM_THREADS"] = "1"
# Where this is set, as in many containers, every process that a test starts would compile the package again.
os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
sys.dont_write_bytecode = False

PRIVATE_PREFIXES = ("EVOMAGENTIC_", "OPENAI_", "ANTHROPIC_", "MINIMAX_", "OLLAMA_", "LANGSMITH_", "LANGCHAIN_")
PRIVATE_PREFIXES += ("AZURE_", "AWS_", "GOOGLE_", "GEMINI_", "OPENROUTER_")

# The embedding model is read from the developer's cache, which the tests' own XDG_CACHE_HOME would hide.
_CACHE = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
_HUB = os.environ.get("HF_HUB_CACHE") or Path(os.environ.get("HF_HOME") or _CACHE / "huggingface") / "hub"


def pytest_collection_finish():
    """The imported modules are most of what the garbage collector would go through, again and again."""
    gc.freeze()
    gc.set_threshold(20_000)


@pytest.fixture(autouse=True)
def shortcuts(monkeypatch):
    from support.shortcuts import take_shortcuts

    take_shortcuts(monkeypatch)


@pytest.fixture(autouse=True)
def isolated(tmp_path_factory, monkeypatch, request):
    """A test has the shipped settings, but for those in its `settings` marks. It sees none of the developer's keys."""
    from evomagentic.learning.outcomes import homes_in_use
    from support.background import wait_for_learning, watch_learning

    for name in list(os.environ):
        if name.startswith(PRIVATE_PREFIXES):
            monkeypatch.delenv(name)
    folder = Path(tempfile.mkdtemp(prefix="user", dir=tmp_path_factory.getbasetemp()))
    monkeypatch.setenv("EVOMAGENTIC_HOME", str(folder / "home"))
    for mark in reversed(list(request.node.iter_markers("settings"))):
        for name, value in mark.kwargs.items():
            monkeypatch.setenv(f"EVOMAGENTIC_{name.upper()}", str(value))
    # An embedded graph matches words while the embedding model loads, which would make tests depend on timing.
    monkeypatch.setattr("evomagentic.backends.index.search.WAIT_SECONDS", 300, raising=False)
    # On a busy machine, a request would give up on a database that is only slow. The tests of outages undo this.
    monkeypatch.setattr("evomagentic.learning.host.MOST_WAIT", 60)
    homes_in_use.clear()  # Or `feedback` would look for a run in earlier tests' homes too.
    monkeypatch.setenv("XDG_CONFIG_HOME", str(folder / "config"))
    monkeypatch.setenv("XDG_CACHE_HOME", str(folder / "cache"))
    monkeypatch.setenv("SENTENCE_TRANSFORMERS_HOME", str(_HUB))
    monkeypatch.setenv("HF_HUB_CACHE", str(_HUB))
    monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "true")
    monkeypatch.setenv("LANGSMITH_TRACING", "false")
    monkeypatch.setenv("LANGGRAPH_NO_VERSION_CHECK", "true")
    monkeypatch.setenv("LANGGRAPH_CLI_NO_ANALYTICS", "1")
    monkeypatch.setenv("HF_HUB_DISABLE_TELEMETRY", "1")
    monkeypatch.setenv("ORT_DISABLE_TELEMETRY", "1")
    monkeypatch.chdir(tempfile.mkdtemp(prefix="cwd", dir=tmp_path_factory.getbasetemp()))
    watch_learning(monkeypatch)
    yield
    wait_for_learning()  # So that an exception on its thread fails this test, and not a later one.


@pytest.fixture
def server(monkeypatch):
    """A model's server on loopback. Waits between retries are cut short."""
    monkeypatch.setattr("evomagentic.backends.models.client.FIRST_WAIT", 0.001)
    with ModelServer() as running:
        yield running


@pytest.fixture(scope="session")
def postgres_server():
    running = Postgres()
    yield running
    running.remove()


@pytest.fixture
def postgres(postgres_server, isolated, monkeypatch):
    """The home is a new schema there."""
    monkeypatch.setenv("EVOMAGENTIC_DATABASE", postgres_server.url)
    monkeypatch.setenv("EVOMAGENTIC_DATABASE_SCHEMA", f"test_{secrets.token_hex(6)}")
    return postgres_server


@pytest.fixture(params=["sqlite", "postgres"])
def either_database(request):
    if request.param == "postgres":
        request.getfixturevalue("postgres")


@pytest.fixture
def repository(tmp_path):
    """A small project with one bug, and a test that shows it."""
    folder = tmp_path / "project"
    folder.mkdir()
    (folder / "stats.py").write_text("def mean(values):\n    return sum(values) // len(values)\n")
    (folder / "test_stats.py").write_text(
        "from stats import mean\n\n\ndef test_mean():\n    assert mean([1, 2]) == 1.5\n"
    )
    return folder
