import pytest

from evomagentic.backends.sandbox.choose import choose_sandbox, why_no_bubblewrap
from evomagentic.core.workspace import Workspace


@pytest.fixture(params=["bubblewrap", "monty", "none"])
def sandbox(request):
    if request.param == "bubblewrap" and (reason := why_no_bubblewrap()):
        pytest.skip(reason)
    return choose_sandbox(request.param)


@pytest.fixture
def root(tmp_path):
    folder = tmp_path / "root"
    folder.mkdir()
    return folder


@pytest.fixture
def workspace(root):
    return Workspace(root=root)
