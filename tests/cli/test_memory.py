"""`feedback`, the `memory` commands, and learning in `run` and `batch`."""

import json
from pathlib import Path

import pytest

from support.command import command
from support.memory_tasks import SORT, coded, memories
from support.scripted import solved

pytestmark = pytest.mark.settings(team="always", single_user=True)

LESSON = '{"lesson": "Compare the first letters."}'


def ran(server, replies, task, *flags):
    return command("run", task, "--learn", "memory", *server.will(*replies).flags, *flags)


def test_a_run_shows_what_it_recalled_and_each_memory_shows_its_runs(server):
    first = ran(server, coded("print('a b')", "a b"), SORT.format("b a"), "--expect", "a b", "--json").json
    (memory,) = memories()
    assert (memory["kind"], memory["confirmed"], memory["runs"]) == ("experience", True, [first["run_id"]])
    second = ran(server, solved("c d"), SORT.format("d c"), "--json")
    assert second.json["used"]["memories"] == [memory["id"]]
    assert f"memory: recalled {memory['id']}" in second.err
    assert f"Recalled: {memory['id']}" in command("runs", "show", second.json["run_id"]).out
    assert all(text in command("memory", "show", memory["id"][:6]).out for text in (first["run_id"], "print('a b')"))
    assert "success" in command("memory", "list").out
    assert memory["id"] in command("memory", "search", "put words in alphabetical order").out
    assert command("memory", "search", "volcanoes of Iceland", "--json").json == []


def test_feedback_changes_the_runs_record(server):
    run_id = ran(server, solved(), "When does Q1 start?", "--json").json["run_id"]
    given = command("feedback", run_id[:6], "--bad", "--answer", "April", "--note", "The year starts in [red]April.")
    assert (given.code, "now counts as wrong" in given.err) == (0, True)
    assert command("runs", "list", "--json").json[0]["correct"] is False
    shown = command("runs", "show", run_id).out
    assert all(text in shown for text in ("Bad, confirmed (source: feedback)", "Right answer: April", "[red]April"))
    assert "[red]April" in command("memory", "list").out


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["feedback", "abc"], "either --good or --bad"),
        (["feedback", "abc", "--good", "--bad"], "either --good or --bad"),
        (["feedback", "abc", "--good"], "There is no run 'abc'"),
        (["memory", "show", "%"], "There is no memory '%'"),
        (["memory", "forget", "%"], "There is no memory or run '%'"),
        (["memory", "forget", ""], "There is no memory or run ''"),
        (["memory", "forget", "--subject", "nobody"], "holds nothing of the subject"),
        (["memory", "add", " "], "The fact is empty"),
        (["memory", "add", "x" * 2001], "the limit is 2,000"),
        (["memory", "add", "x", "--expires", "soon"], "a date such as"),
        (["memory", "add", "x", "--expires", "99999999999999d"], "a date such as"),
        (["memory", "add", "x", "--expires", "2001-01-01"], "in the past"),
        (["memory", "search", ""], "The query is empty"),
    ],
)
def test_a_slip_is_named_and_costs_nothing(arguments, message):
    command("memory", "add", "The shop shuts at six.", "--expires", "2999-01-31")
    outcome = command(*arguments)
    assert (outcome.code, message in outcome.err) == (2, True)
    assert len(memories()) == 1


REFLECTING = """
from evomagentic import Learner

class Reflecting(Learner):
    def study(self, store, workshop):
        store.put("runs", runs := store.get("runs", 0) + 1)
        if runs == 2:
            workshop.ask("teacher", "What should be done differently?")
"""


@pytest.fixture
def reflecting(monkeypatch):
    """A learner that makes one model call, after the second run."""
    Path("reflecting.py").write_text(REFLECTING)
    monkeypatch.setenv("EVOMAGENTIC_LEARNERS", "reflecting.py:Reflecting")


def test_slow_learning_follows_the_answer_and_is_counted_apart(server, reflecting):
    ran(server, solved("b a"), SORT.format("b a"), "--expect", "a b")
    result = ran(server, [*solved("b a"), LESSON], SORT.format("b a"), "--expect", "a b", "--json").json
    assert (result["usage"]["calls"], result["learning_usage"]["calls"]) == (4, 1)


def test_a_batch_learns_between_tasks_and_a_changed_key_overturns_what_was_learned(server, reflecting):
    def batch(key):
        Path("tasks.jsonl").write_text(
            "\n".join(json.dumps({"id": n, "task": SORT.format("b a"), "expected": key}) for n in "xyz")
        )
        return command("batch", "tasks.jsonl", "--out", "out.jsonl", "--learn", "memory", *server.flags)

    server.will(*solved("b a"), *solved("b a"), LESSON, *solved("b a"))
    assert "Learning, apart: 1 call" in batch("a b").err
    lines = [json.loads(line) for line in Path("out.jsonl").read_text().splitlines()]
    assert [(len(line["used"]["memories"]), line["learning_usage"]["calls"]) for line in lines] == [
        (0, 0),
        (1, 1),
        (1, 0),
    ]
    assert not any("a b" in text for text in server.texts)  # The same task is graded by the same key.
    assert [(memory["good"], memory["count"]) for memory in memories()] == [(False, 3)]
    batch("b a")
    assert [(memory["good"], memory["count"]) for memory in memories()] == [(True, 3)]


def test_a_working_folders_config_cannot_load_a_learner():
    Path("evomagentic.toml").write_text('learners = ["mine.py:Mine"]')
    assert "sets learners, which a file in the working folder may not" in command("run", "x").err
