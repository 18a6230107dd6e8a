"""The scripts in `benchmarks/` run at a tiny size, and report what they are meant to. No time is asserted."""

import re
import runpy
import subprocess
import sys
from pathlib import Path

import pytest

FOLDER = Path(__file__).parents[1] / "benchmarks"
RUN = {
    "chores weeks": r"\A(\w+, \w+: 3(, \d( stopped)?){4}, 0\n){6}\Z",
    "learning_cost 20 --live 2": r"One-off, unlabelled: skills [\d.]+; read_ahead",
    "memory_growth --runs 200": r"\| one-off \| none \| [\d.]+ ms",
    "middleware_desk": r"plain agent: 149 calls.*\n  by default: 10\d calls.*\n.*\n  the same writes: True",
    "overhead --runs 1": r"Five steps \| ours / cheaper peer \| 0\.",
    "plain_agent --repeats 1 --at-once 2": r"three parts: done, by the critic; manager: True",
    "policy_restart chart.svg": r"A decision in the second process: median \d+ ms",
    "policy_simulation --seeds 1 --first 40 --systems policy": r"\| policy \| (100|[89]0)\.0 ",
    "procedure_speed import 40": "40 traces",
    "procedure_wordings": "Near misses with a write: 0 of 200",
    "recall_speed 100": "50 of 50",
    "scaling growth 3": r"\| 2 \| \d+ \|",
    "start_up": r"--learn auto: [\d.]+ s",
    "study table": r"gsm8k bare: \d+ of \d+",
}


def output_of(script, *arguments):
    command = [sys.executable, FOLDER / f"{script}.py", *arguments]
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    assert "Traceback" not in done.stderr, done.stderr
    return done.stdout


@pytest.mark.slow
@pytest.mark.parametrize("command", RUN)
def test_a_benchmark_reports_its_figures(command):
    assert re.search(RUN[command], output_of(*command.split()))


@pytest.mark.slow
def test_generated_conversations_are_imported_and_get_a_forecast(tmp_path):
    output_of("read_ahead", "write", tmp_path)
    assert int(re.search(r"Read ahead: Would save (\d+)%", output_of("importing", tmp_path / "de"))[1]) > 20


@pytest.mark.parametrize("script", sorted(FOLDER.glob("*.py")), ids=lambda script: script.stem)
def test_a_benchmark_imports_and_says_how_to_run_it(script, monkeypatch):
    """This is all that is checked of those that need data, a model or minutes."""
    monkeypatch.setattr(sys, "path", list(sys.path))
    assert f"python benchmarks/{script.name}" in runpy.run_path(str(script))["__doc__"]
