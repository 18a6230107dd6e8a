import pytest

from support.engines import Chroma, Dask
from support.workload import WorkloadServer


@pytest.fixture
def workload_server(monkeypatch):
    monkeypatch.setattr("evomagentic.backends.models.client.FIRST_WAIT", 0.001)
    with WorkloadServer() as running:
        yield running


@pytest.fixture
def chroma(tmp_path, monkeypatch):
    running = Chroma(tmp_path / "chroma")
    monkeypatch.setenv("EVOMAGENTIC_CHROMA_URL", running.url)
    yield running
    running.kill()


@pytest.fixture
def dask(tmp_path):
    """Ask for it before `postgres` and `chroma`, so that the workers hear of those from the command alone."""
    running = Dask(tmp_path / "dask")
    yield running
    running.kill()
