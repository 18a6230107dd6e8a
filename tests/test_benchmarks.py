"""The scripts in `benchmarks/` take minutes to run, so this only checks that what they name still exists."""

import runpy
import sys
from pathlib import Path

import pytest

pytestmark = pytest.mark.settings(learn="none")

SCRIPTS = sorted((Path(__file__).parents[1] / "benchmarks").glob("*.py"))


@pytest.mark.parametrize("script", SCRIPTS, ids=lambda script: script.stem)
def test_a_benchmark_loads_and_says_how_to_run_it(script, monkeypatch):
    monkeypatch.setattr(sys, "path", list(sys.path))
    if "llama_cpp" in script.read_text():
        pytest.importorskip("llama_cpp")
    assert f"python benchmarks/{script.name}" in runpy.run_path(str(script))["__doc__"]
