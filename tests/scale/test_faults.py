"""After each fault, all that was acknowledged is there exactly once."""

import errno
import itertools
import json
import os
import random
import shutil
import subprocess
import sys
import threading
from pathlib import Path

import pytest

from evomagentic import Settings
from evomagentic.backends.storage import tables
from evomagentic.backends.storage.log import Log
from evomagentic.backends.storage.runs import Runs
from evomagentic.core.errors import StorageError
from evomagentic.evals.records import read_records
from support.command import command, needs_bubblewrap
from support.engines import PASSWORD, eventually, free_port
from support.scripted import script, solve, solved
from support.server import HANG_UP, error
from support.workload import audit, batch_of, forked, killed_again_and_again, results, rows, write_tasks

pytestmark = pytest.mark.settings(team="always")


@pytest.mark.slow
def test_kill_9_at_random_moments_loses_and_doubles_nothing(workload_server, either_database):
    audit(killed_again_and_again(workload_server, kills=5, seed=1), workload_server)


@pytest.mark.slow
def test_processes_that_share_a_home_lose_no_update(workload_server, either_database):
    for number in range(3):
        write_tasks(6, first=6 * number, path=f"{number}.jsonl")
    for process in [forked(*batch_of(workload_server, f"{n}.jsonl", f"out-{n}.jsonl")) for n in range(3)]:
        process.join()
        assert process.exitcode == 0, Path("output.log").read_text()
    assert "could not" not in Path("output.log").read_text()
    audit(lines := [line for n in range(3) for line in results(f"out-{n}.jsonl")], workload_server)
    assert len(lines) == 18


def test_a_run_that_died_before_its_first_checkpoint_leaves_no_second_record(workload_server, monkeypatch):
    write_tasks(1)
    with monkeypatch.context() as patch:
        patch.setattr("evomagentic.nodes.intake._classify", lambda *given: (_ for _ in ()).throw(KeyboardInterrupt))
        assert command(*batch_of(workload_server)).code == 130
    assert len(rows(tables.runs)) == 1 and command(*batch_of(workload_server)).code == 0
    audit(results(), workload_server)


@pytest.mark.parametrize("cut", ["evomagentic.nodes.finish.result_of", "evomagentic.evals.evaluation.append_record"])
def test_an_evaluation_that_is_cut_short_runs_and_learns_a_task_once(workload_server, monkeypatch, cut):
    write_tasks(1)
    options, asked = (
        ("eval", "tasks.jsonl", "--conditions", "s1", "--no-cache", "--out", "out", *workload_server.flags),
        [],
    )
    workload_server.before = asked.append
    with monkeypatch.context() as patch:
        patch.setattr(cut, lambda *given: (_ for _ in ()).throw(KeyboardInterrupt))
        assert command(*options).code == 130
    assert command(*options).code == 0
    monkeypatch.setenv("EVOMAGENTIC_HOME", "out/conditions/s1/0/home")
    (record,) = read_records(Path("out"))
    assert (record.usage.calls, len(asked), [e.kind for e in rows(tables.events)]) == (4, 4, ["episode", "outcome"])


def test_a_provider_that_fails_one_call_in_five_costs_nothing(workload_server):
    faults = itertools.cycle([error(500, "Oops."), error(429, "Slow down."), HANG_UP, error(503, "Busy.")])
    draw, failed = random.Random(3), []
    workload_server.before = lambda text: (failed.append(1) or next(faults)) if draw.random() < 0.2 else None
    write_tasks(12)
    assert command(*batch_of(workload_server), "--workers", "2").code == 0 and len(failed) > 3
    workload_server.before = lambda text: None
    audit(results(), workload_server)


def restarting(stop, start, *after):
    """In the background, once so many results are in."""

    def restart():
        for count in after:
            eventually(lambda count=count: len(results()) >= count)
            stop()
            start()

    (thread := threading.Thread(target=restart)).start()
    return thread


@pytest.mark.slow
def test_a_batch_rides_out_crashes_of_postgresql(workload_server, postgres):
    write_tasks(16)
    thread = restarting(postgres.crash, postgres.start, 2, 8)
    outcome = command(*batch_of(workload_server, learn="all"), "--workers", "3")
    thread.join()
    assert (outcome.code, len(results())) == (0, 16), outcome.err
    audit(results(), workload_server, outages=True)


@pytest.mark.slow
def test_a_batch_rides_out_a_crash_of_chroma_and_doctor_refills_an_empty_one(workload_server, chroma):
    write_tasks(12)
    thread = restarting(chroma.kill, chroma.start, 4)
    outcome = command(*batch_of(workload_server))
    thread.join()
    assert outcome.code == 0 and not (Settings().home / "index").exists(), outcome.err
    audit(results(), workload_server, outages=True)

    chroma.kill()
    down = command("run", "Double 7.", "--learn", "memory", "--frozen", *workload_server.flags)
    assert (down.code, down.out.strip()) == (0, "14") and "Cannot reach the Chroma server" in down.err
    shutil.rmtree(chroma.data)
    chroma.start()
    assert "copied again" in index_finding(workload_server) and index_finding(workload_server) == "whole"
    assert command("memory", "search", "Double 9.", "--json").json


def index_finding(server):
    return next(one["detail"] for one in command("doctor", "--json", *server.flags).json if one["name"] == "index")


def test_doctor_repairs_a_damaged_index(workload_server, monkeypatch):
    monkeypatch.setattr("evomagentic.backends.index.search.SMALL_SHELF", 0)  # Or Chroma is not used.
    write_tasks(4)
    command(*batch_of(workload_server))
    assert index_finding(workload_server) == "whole"
    for path in Settings().home.glob("index/*/chroma.sqlite3"):
        path.write_bytes(random.Random(0).randbytes(5000))
    assert "copied again" in index_finding(workload_server) and index_finding(workload_server) == "whole"
    audit(results(), workload_server)


def test_a_server_that_is_down_is_named_without_its_password():
    outcome = command("runs", "list", "--database", f"postgresql://team:{PASSWORD}@127.0.0.1:{free_port()}/db")
    assert outcome.code == 3 and "Cannot reach" in outcome.err and PASSWORD not in outcome.err


@pytest.mark.parametrize(("place", "method"), [(Log, "add_episode"), (Runs, "save")])
def test_an_answer_that_cannot_be_stored_is_given_but_not_called_done(monkeypatch, place, method):
    def fail(*given):
        raise StorageError(os.strerror(errno.ENOSPC))

    monkeypatch.setattr(place, method, fail)
    result = solve(script(*solved()))
    assert (result.status, result.answer, result.reason) == ("failed", "42", "No space left on device")


def in_bubblewrap(mounts, *arguments):
    tests = {"PYTHONPATH": os.pathsep.join([str(Path(__file__).parents[1]), *sys.path])}
    command = ["bwrap", "--dev-bind", "/", "/", *mounts, sys.executable, *arguments]
    return subprocess.run(list(map(str, command)), capture_output=True, text=True, env=os.environ | tests)


FILLING = """
import shutil
from pathlib import Path
from support.command import command
from support.workload import WorkloadServer, audit, batch_of, results, write_tasks

with WorkloadServer() as server:
    ballast, failures = Path("disk/ballast"), []
    for step, room in enumerate((0, 30_000, 300_000)):
        write_tasks(2 + 6 * step)
        assert command(*batch_of(server)).code == 0
        write_tasks(6 + 6 * step)
        ballast.write_bytes(bytes(shutil.disk_usage("disk").free - room))
        failures.append(command(*batch_of(server)))
        ballast.unlink()
    assert any(outcome.code for outcome in failures) and "crashed" not in str(failures), failures
    assert all("space" in outcome.err.lower() or "disk" in outcome.err for outcome in failures if outcome.code)
    assert command(*batch_of(server)).code == 0
    audit(results(), server, outages=True)
    print(len(results()))
"""


@pytest.mark.slow
@needs_bubblewrap
def test_a_full_disk_is_named_and_the_batch_goes_on_once_there_is_room(monkeypatch):
    (disk := Path("disk").absolute()).mkdir()
    monkeypatch.setenv("EVOMAGENTIC_HOME", str(disk / "home"))
    ended = in_bubblewrap(["--size", 100_000_000, "--tmpfs", disk], "-c", FILLING)
    assert ended.stdout.strip() == "18", ended.stderr[-5000:]


@pytest.mark.slow
@needs_bubblewrap
def test_a_read_only_home_is_named_before_any_call(workload_server):
    write_tasks(1)
    command(*batch_of(workload_server))
    home, asked = Settings().home, []
    workload_server.before = asked.append
    ended = in_bubblewrap(["--ro-bind", home, home], "-m", "evomagentic", "run", "Double 2.", *workload_server.flags)
    assert (ended.returncode, asked) == (2, []) and "Read-only file system" in ended.stderr
    assert "Traceback" not in ended.stderr and json.loads(Path("out.jsonl").read_text())["correct"]
    audit(results(), workload_server)
