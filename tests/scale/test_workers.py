"""A web server's workers share a home, whether they are forked from a process that has served requests or spawned."""

import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from itertools import count

import pytest

from evomagentic import Settings
from evomagentic.backends.storage.home import Home
from support.engines import eventually
from support.workers import SETTINGS, WebServer, has_right_writes, teach


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["gunicorn", "uvicorn"])
def test_every_worker_has_the_rule_serves_the_skill_and_records_its_runs(either_database, kind, tmp_path, monkeypatch):
    for name, value in SETTINGS.items():
        monkeypatch.setenv(name, value)
    teach()
    server, answers, orders = WebServer(tmp_path, kind, workers=2), [], count(200)

    def both_have_served():
        answers.extend(pool.map(server.ask, [next(orders) for _ in range(10)]))
        assert len(answers) < 1000
        return len({answer["worker"] for answer in answers if answer["skill"]}) == 2

    try:
        with ThreadPoolExecutor(3) as pool:
            eventually(both_have_served)
        assert all(answer["had_the_rule"] and has_right_writes(answer) for answer in answers)
        runs = Home.of(Settings()).runs
        eventually(lambda: all(runs.has(answer["run_id"]) for answer in answers))
        assert "Traceback" not in server.log.read_text()
    finally:
        server.kill()


@pytest.mark.skipif(not hasattr(os, "fork"), reason="there is no fork here")
def test_monty_runs_in_the_fork_of_a_process_that_has_used_it(tmp_path):
    program = """
import os, pathlib
from evomagentic.backends.sandbox.functions import CodeError, evaluate
from evomagentic.backends.sandbox.monty import Limits, MontySandbox, Workspace

def outcomes():
    yield evaluate("double(n) + 1", {"n": 3}, {"double": lambda n: 2 * n})
    for code in ("1 / 0", "try:\\n    broken()\\nexcept Exception:\\n    pass"):
        try:
            evaluate(code, {}, {"broken": lambda: {}["key"]})
        except (CodeError, KeyError) as error:
            yield type(error).__name__
    yield MontySandbox().run_python("6 * 7", Workspace(root=pathlib.Path.cwd()), Limits(seconds=60)).output.strip()

print(*outcomes(), flush=True)
if os.fork():
    os.wait()
print(*outcomes(), flush=True)
"""
    done = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True, timeout=120, check=True)
    assert (done.stdout, done.stderr) == ("7 CodeError KeyError 42\n" * 3, "")
