import json
import re
import threading
import time
from pathlib import Path

import pytest

from evomagentic import Settings
from evomagentic.backends.storage.home import Home
from evomagentic.evals.records import read_records
from support.background import wait_for_learning
from support.command import command
from support.routing_tasks import shown
from support.scripted import done, passed, plan, script, solve, solved

pytestmark = pytest.mark.settings(team="always")


def doubling(request):
    text = request["messages"][-1]["content"]
    roles = {"Your agents:": plan("researcher"), "whole task complete": done(""), "You are the critic": passed()}
    return next(
        (reply for mark, reply in roles.items() if mark in text), str(2 * int(re.search(r"Double (\d+)", text)[1]))
    )


def tasks(count, **columns):
    rows = ({"id": str(n), "task": f"Double {n}.", "expected": str(2 * n), **columns} for n in range(count))
    Path("tasks.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))


def batch(server, *options):
    return command("batch", "tasks.jsonl", "--out", "out.jsonl", "--json", "--retries", "0", *server.flags, *options)


def meeting(count):
    """Replies that come only once so many requests are open together."""
    barrier = threading.Barrier(count, timeout=120)
    return [lambda request: (barrier.wait(), doubling(request))[1]] * count


@pytest.mark.slow
def test_workers_run_at_once_without_mixing_their_runs_or_losing_an_update(server):
    tasks(12)
    outcome = batch(server.will(*meeting(4), *[doubling] * 44), "--workers", "4", "--learn", "policy")
    assert (outcome.code, outcome.json["correct"], shown()["updates"]) == (0, 12, 12), outcome.err
    lines = [json.loads(line) for line in Path("out.jsonl").read_text().splitlines()]
    assert [line["answer"] for line in lines] == [str(2 * n) for n in range(12)] and "could not" not in outcome.err


def test_tasks_that_share_a_workspace_go_one_after_the_other(server, repository):
    tasks(3, workspace=str(repository))
    batch(server.will(*[doubling] * 12), "--workers", "3")
    assert [re.search(r"Double (\d)", text)[1] for text in server.texts] == list("000011112222")


def test_a_budget_stops_the_batch_and_it_goes_on_later(server):
    tasks(4)
    stopped = batch(server.will(*[doubling] * 16), "--budget", "800")
    assert (stopped.code, stopped.json["done"]) == (1, 2) and "at the budget of 800 tokens" in stopped.err
    assert (batch(server).json["done"], len(server.requests)) == (4, 16)


def test_the_rate_limit_is_shared_by_all_workers(server):
    tasks(3)
    outcome = batch(server.will(*[doubling] * 12), "--workers", "3", "--requests-per-minute", "0.1", "--timeout", "1")
    assert (outcome.json["incomplete"], len(server.requests)) == (3, 1)


def test_conditions_work_side_by_side_and_each_is_charged_its_own_calls(server):
    tasks(3)
    server.will(*meeting(2), *[doubling] * 13)
    options = ("eval", "tasks.jsonl", "--conditions", "bare,c0", "--workers", "2", "--out", "out", *server.flags)
    assert command(*options, "--budget", "1000").code == 1 and len(read_records(Path("out"))) == 4
    assert command(*options).code == 0
    charged = {(record.condition, record.correct, record.usage.calls) for record in read_records(Path("out"))}
    assert charged == {("bare", True, 1), ("c0", True, 4)}


def test_each_part_of_a_mix_can_be_evaluated_apart_after_an_estimate_and_within_one_budget(server):
    options = ("eval", "office:revenue,office:errors", "--each", "-n", "2", "--conditions", "bare", "--out", "out")
    options += (*server.will(*["1"] * 4).flags, "--prices", "1,10")
    low, high = command(*options, "--estimate", "--json").json.values()
    assert (low["calls"], server.requests, Path("out").exists()) == (4, [], False)
    assert 0 < low["cost_usd"] < high["cost_usd"]

    def done_so_far():
        return {path.name: len(read_records(path)) for path in Path("out").glob("office*")}

    assert command(*options, "--budget", "300").code == 1 and done_so_far() == {"office_revenue": 2, "office_errors": 1}
    assert "rough estimate" in command(*options).err and done_so_far() == {"office_revenue": 2, "office_errors": 2}


def test_old_finished_runs_are_pruned_and_keep_their_records(server, monkeypatch):
    home = Home(Settings().home)
    finished = command("run", "Double 2.", "--json", *server.will(*solved()).flags).json["run_id"]
    paused = command("run", "Double 3.", "--review", "--json", *server.will(*solved()).flags).json["run_id"]
    assert command("runs", "prune", "--json").json == {"pruned": 0}

    (own := home.path / "runs" / "experiment-1").mkdir()
    later = time.time() + 31 * 86400
    monkeypatch.setattr(time, "time", lambda: later)
    recent = solve(script(*solved())).run_id
    wait_for_learning()
    assert [home.folder(name).exists() for name in (finished, paused, recent)] == [False, True, True]
    assert own.exists()
    assert home.database.checkpointer.get({"configurable": {"thread_id": home.runs.find(finished).thread_id}}) is None
    assert command("runs", "show", finished, "--json").json["answer"] == "42"
    assert command("resume", paused, "--answer", "yes").code == 0
    assert command("runs", "prune", "--older-than", "0", "--json").json == {"pruned": 2}
