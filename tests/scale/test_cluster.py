"""A Dask scheduler and two worker processes, which share PostgreSQL and a Chroma server and no disk."""

import json
import threading
from pathlib import Path

import pytest

from evomagentic.backends.storage import tables
from evomagentic.evals.records import read_records
from support.command import command
from support.engines import PASSWORD, free_port
from support.scripted import done, onward, plan, program
from support.workload import audit, batch_of, results, rows, write_tasks

pytestmark = pytest.mark.settings(team="always")


def runs_on(home):
    return {path.name for path in home.glob("copies/*/runs/*") if path.is_dir()}


@pytest.mark.slow
def test_workers_share_what_they_learn_and_evaluations_run_on_them(workload_server, dask, postgres, chroma):
    write_tasks(20)
    outcome = command(*batch_of(workload_server), "--scheduler", dask.address)
    assert outcome.code == 0 and "could not" not in outcome.err, outcome.err
    audit(results(), workload_server)
    assert all(runs_on(home) and not list(home.glob("copies/*/index")) for home in dask.homes)

    # One skill was written, by one worker. These go to both at once, and neither needs the team.
    write_tasks(6, first=100, kinds=["sort"])
    assert command(*batch_of(workload_server, out="later.jsonl"), "--scheduler", dask.address).code == 0
    by_skill = {line["run_id"] for line in results("later.jsonl") if line["used"]["skill"]}
    assert len(by_skill) == 6 and all(runs_on(home) & by_skill for home in dask.homes)

    asked = []
    workload_server.before = asked.append
    options = ("eval", "tasks.jsonl", "--conditions", "c0,s2", "--out", "eval", *workload_server.flags)
    outcome = command(*options, "--scheduler", dask.address)
    records = {(record.condition, record.position): record for record in read_records(Path("eval"))}
    assert outcome.code == 0 and [record.correct for record in records.values()] == [True] * 12, outcome.err
    assert (records["c0", 5].usage.calls, records["s2", 5].interventions) == (4, {"skill": 1})
    assert not records["s2", 0].interventions, "its home is its own, and starts empty"
    assert sum("Your agents:" in text for text in asked) == 6, "the conditions share their replies"
    assert "began with --scheduler" in command(*options).err
    assert not any(PASSWORD in program.log.read_text() for program in (dask.scheduler, *dask.workers))


@pytest.mark.slow
def test_a_dead_workers_run_goes_on_elsewhere_with_its_files_and_is_learned_from_once(workload_server, dask, postgres):
    Path("numbers.txt").write_text("20 22")
    Path("tasks.jsonl").write_text(json.dumps({"task": "Add them.", "files": ["numbers.txt"], "expected": "42"}))
    first = "open('sum.txt', 'w').write(str(sum(map(int, open('numbers.txt').read().split()))))\nprint('Saved.')"
    script = [plan("coder", "coder"), program(first), onward("coder", "Show it."), "dies"]
    script += [program("print(open('sum.txt').read() * (len(open('numbers.txt').read()) == 5))"), done("42")]
    asked, lock = [], threading.Lock()

    def before(text):
        with lock:
            asked.append(text)
            if (said := script.pop(0) if script else None) == "dies":
                next(worker for worker, home in zip(dask.workers, dask.homes, strict=True) if runs_on(home)).kill()
            return "print('fine')" if "You are the tester" in text else said

    workload_server.before = before
    outcome = command(*batch_of(workload_server), "--sandbox", "auto", "--scheduler", dask.address)
    (line,) = results()
    assert (outcome.code, line["rounds"], line["correct"]) == (0, 2, True), outcome.err
    assert asked[3] == asked[4] and sum("Your agents:" in text for text in asked) == 1
    assert all(runs_on(home) == {line["run_id"]} for home in dask.homes)
    assert [Path(path).read_text() for path in line["files"]] == ["42"]
    assert rows(tables.runs)[0].transcript["turns"][1]["result"] == "42"
    audit([line], workload_server)


@pytest.mark.slow
def test_an_evaluation_outlives_a_worker_and_records_each_task_once(workload_server, dask, postgres):
    write_tasks(3, kinds=["sort"])
    killed = []

    def before(text):
        if not killed and (busy := [w for w, home in zip(dask.workers, dask.homes, strict=True) if runs_on(home)]):
            killed.append(busy[0])
            busy[0].kill()

    workload_server.before = before
    options = ("eval", "tasks.jsonl", "--conditions", "s1", "--out", "eval", *workload_server.flags)
    outcome = command(*options, "--scheduler", dask.address)
    assert outcome.code == 0 and killed, outcome.err
    records = read_records(Path("eval"))
    assert [(record.position, record.correct, record.learned) for record in records] == [
        (n, True, True) for n in range(3)
    ]


def test_a_scheduler_needs_a_database(workload_server):
    write_tasks(1)
    outcome = command(*batch_of(workload_server), "--scheduler", f"tcp://127.0.0.1:{free_port()}")
    assert outcome.code == 2 and "--database" in outcome.err
