import sys

import pytest

from evomagentic.backends.sandbox import process
from evomagentic.backends.sandbox.choose import choose_sandbox, why_no_bubblewrap
from evomagentic.core.errors import InputError, OutageError

on_linux = pytest.mark.skipif(sys.platform != "linux", reason="bubblewrap needs Linux.")


@pytest.fixture
def path(tmp_path, monkeypatch):
    """An empty folder as the whole of PATH."""
    monkeypatch.setenv("PATH", str(tmp_path))
    why_no_bubblewrap.cache_clear()
    yield tmp_path
    why_no_bubblewrap.cache_clear()


@pytest.mark.parametrize("sandbox", ["bubblewrap"], indirect=True)
def test_auto_is_bubblewrap_where_it_works(sandbox):
    assert choose_sandbox("auto") is sandbox


@on_linux
def test_without_bubblewrap_auto_is_monty_and_naming_it_is_an_error(path):
    assert choose_sandbox("auto").name == "monty"
    with pytest.raises(OutageError, match=r"not installed.*--sandbox monty"):
        choose_sandbox("bubblewrap")


@on_linux
def test_a_bubblewrap_that_cannot_start_is_not_chosen_and_its_reason_is_given(path):
    (path / "bwrap").write_text("#!/bin/sh\necho 'bwrap: setting up uid map: Permission denied' >&2\nexit 1\n")
    (path / "bwrap").chmod(0o755)
    assert choose_sandbox("auto").name == "monty"
    with pytest.raises(OutageError, match=r"uid map: Permission denied.*--sandbox monty"):
        choose_sandbox("bubblewrap")


def test_an_unknown_kind_is_refused():
    with pytest.raises(InputError, match="auto, bubblewrap, docker, podman, monty or none"):
        choose_sandbox("jail")


@pytest.mark.parametrize("sandbox", ["bubblewrap"], indirect=True)
def test_the_description_names_only_libraries_that_import_in_the_sandbox(sandbox, tmp_path, monkeypatch):
    (tmp_path / "only_outside.py").touch()
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(process, "NOTABLE", ("pluggy", "only_outside"))
    assert type(sandbox)().describe() == f"Python 3.{sys.version_info.minor} with pluggy; no network."
