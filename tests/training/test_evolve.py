import json
import re
import threading
from pathlib import Path

import pytest

from evomagentic.core.errors import OutageError
from evomagentic.graph.builder import provide
from support.command import command
from support.memory_tasks import memories
from support.scripted import program
from support.teaching_tasks import BACKWARDS, DIGITS, WORDS, backwards, code_for, digits, graph, kinds, teachable_model

pytestmark = pytest.mark.settings(team="always")

NUMBERS = [7919 * n + 1000 for n in range(1, 16)]
SUMS = [{"task": DIGITS.format(n), "expected": str(sum(map(int, str(n))))} for n in NUMBERS]
SPELLINGS = [{"task": BACKWARDS.format(word), "expected": word[::-1]} for word in WORDS[:10]]


@pytest.fixture
def evolve(monkeypatch):
    def run(rows, *flags, says=None, learn="graph"):
        Path("tasks.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
        model = teachable_model(**says or {})
        monkeypatch.setattr("evomagentic.cli.evolve.provide", lambda _, settings: provide(model, settings))
        return command("evolve", "tasks.jsonl", "--learn", learn, "--sandbox", "monty", *flags), model

    return run


@pytest.mark.slow
def test_it_raises_held_out_accuracy_and_learns_nothing_from_held_out_tasks(evolve):
    outcome, model = evolve(SUMS + SPELLINGS + SUMS[:2], "--batch", "4", "--iterations", "2", "--json")
    held = outcome.json["held_out"]
    assert (outcome.code, held["tasks"], held["before"], held["after"]) == (0, 5, 0, 5)
    assert [(one["practised"], one["kept"]) for one in outcome.json["iterations"]] == [(4, True)] * 2
    assert "Leaving out 2 tasks, as repeated" in outcome.err and "15 tasks of 2 types to practise" in outcome.err

    examined = [re.search("Task: (.*)", text)[1] for text in model.asked("plan")[:10]]
    learned = json.dumps([memories(), graph()]) + "".join(model.asked("program"))
    assert len(set(examined)) == 10 and not any(task in learned for task in examined)

    again, model = evolve(SUMS + SPELLINGS + SUMS[:2], "--batch", "4", "--iterations", "2")
    assert model.requests == [] and "Held out, after: 5 of 5 right (100%)" in again.out


@pytest.mark.slow
def test_with_workers_the_checks_run_side_by_side_and_come_out_the_same(evolve):
    together = threading.Barrier(3)

    def plan(text):
        if threading.current_thread() is not threading.main_thread():
            together.wait(60)
        return '{"one_agent": true, "agent": "coder"}'

    options = ("--batch", "3", "--iterations", "1", "--json")
    outcomes = [
        evolve(SUMS, *options, "--workers", workers, "--namespace", workers, says={"plan": plan})[0].json
        for workers in "13"
    ]
    assert outcomes[0]["held_out"] == outcomes[1]["held_out"]
    assert outcomes[0]["usage"]["calls"] == outcomes[1]["usage"]["calls"]


@pytest.mark.slow
def test_a_task_that_was_learned_from_is_never_held_out_later(evolve):
    evolve(SUMS, "--batch", "4", "--iterations", "1")
    outcome, _ = evolve(SUMS, "--iterations", "1", "--batch", "1", "--seed", "1")
    assert "Leaving out 4 tasks" in outcome.err


def test_an_iteration_that_makes_the_probe_worse_is_taken_back(evolve):
    def careless(text):
        return program("print(-1)" if "For its method only" in text else code_for(text))

    says = {"coder": careless, "plan": '{"one_agent": true, "agent": "coder"}'}
    outcome, _ = evolve(SUMS, "--batch", "3", "--iterations", "1", "--json", says=says)
    assert [(one["kept"], one["probe"]["lost"]) for one in outcome.json["iterations"]] == [(False, 3)]
    assert outcome.json["held_out"]["after"] == 3
    assert kinds("correction") and {node["status"] for node in graph()["nodes"]} <= {"retired", "withdrawn"}
    assert digits(12, frozen=True, says=says)[1].requests == digits(12, learn="none", says=says)[1].requests


@pytest.mark.slow
def test_a_skill_is_written_and_goes_again_if_the_probe_gets_worse(evolve, monkeypatch):
    says = {"coder": lambda text: program(code_for(text)), "plan": '{"one_agent": true, "agent": "coder"}'}
    options = ("--batch", "4", "--iterations", "1", "--json")
    held = evolve(SPELLINGS, *options, says=says, learn="auto")[0].json["held_out"]
    assert held["after"] == 2 and held["tokens_after"] <= held["tokens_before"] / 3 and kinds("skill")

    monkeypatch.setattr("evomagentic.skills.learner.perform", lambda *given: ("wrong", "", {}))
    outcome, _ = evolve(SPELLINGS, *options, "--namespace", "b", says=says, learn="auto")
    assert "Learned the skill" in outcome.err and not outcome.json["iterations"][0]["kept"]
    assert command("skills", "list", "--json", "--namespace", "b").json == []


def test_a_weak_type_gets_principles_and_then_prerequisites_whose_principles_it_shares(evolve):
    says = {"program": "No.", "coder": "No."}
    evolve(SUMS + SPELLINGS, "--batch", "4", "--iterations", "2", "--probe", "1", "--held-out", "1", says=says)
    (part,) = [node for node in kinds("capability") if node["text"] == "reading characters"]
    assert sum(edge["relation"] == "prerequisite_of" and edge["source"] == part["id"] for edge in graph()["edges"]) == 2
    for _, model in (digits(12, frozen=True), backwards("tulip", frozen=True)):
        assert "Never guess what a program" in model.sent(
            "researcher"
        ) and "Take one character at a time." in model.sent("researcher")


def test_an_outage_pauses_it_and_no_task_is_practised_twice(evolve):
    calls = []

    def failing(text):
        calls.append(text)
        if len(calls) == 2:
            raise OutageError("The provider is down.")
        return program(code_for(text))

    options = ("--batch", "4", "--iterations", "1", "--retries", "0", "--json")
    assert evolve(SUMS, *options, says={"coder": failing})[0].code == 3
    outcome, _ = evolve(SUMS, *options)
    assert outcome.json["held_out"]["after"] == 3
    assert sum(node["right"] + node["wrong"] for node in kinds("type")) == 4


def test_the_budget_stops_practice_but_not_the_checks(evolve):
    outcome, _ = evolve(SUMS, "--budget", "2650", "--json")
    assert [(one["practised"], one["probe"]["tasks"]) for one in outcome.json["iterations"]] == [(2, 3)]
    assert "--budget" in outcome.json["stopped"] and outcome.json["held_out"]["after"] == 3


def test_learning_a_second_set_of_types_leaves_the_first_as_it_was(evolve):
    evolve(SUMS[:10], "--batch", "3", "--iterations", "1")
    before = digits(4242, frozen=True)
    evolve(SPELLINGS, "--batch", "3", "--iterations", "1")
    assert before[0].correct and digits(4242, frozen=True)[1].requests == before[1].requests
    assert "Held out, now: 2 of 2 right" in evolve(SUMS[:10], "--recheck")[0].out


def test_a_recheck_shows_what_was_lost_since_and_learns_nothing(evolve):
    evolve(SUMS, "--batch", "3", "--iterations", "1")
    learned = graph()
    outcome, _ = evolve(SUMS, "--recheck", "--json", says={"coder": program("print(-1)")})
    assert [outcome.json[name] for name in ("tasks", "before", "after", "lost")] == [3, 3, 0, 3]
    assert graph() == learned


def test_a_recheck_leaves_out_tasks_that_were_learned_from_since(evolve):
    _, model = evolve(SUMS, "--batch", "3", "--iterations", "1")
    held_out = re.search(r"Task: .*?(\d+)", model.asked("plan")[0])[1]
    digits(int(held_out))
    assert evolve(SUMS, "--recheck", "--json")[0].json["tasks"] == 2


@pytest.mark.parametrize(
    ("rows", "flags", "cause"),
    [
        (SUMS[:4], (), "There are 4 different tasks"),
        ([*SUMS, {"task": "Say hello."}], (), "has no `expected` and no `check`"),
        (SUMS, ("--tool", "os:getcwd"), "with side effects"),
        (SUMS, ("--frozen",), "neither --frozen nor"),
        (SUMS, ("--recheck",), "No training has ended"),
    ],
)
def test_bad_input_is_refused_before_any_call(evolve, rows, flags, cause):
    outcome, model = evolve(rows, *flags)
    assert (outcome.code, model.requests) == (2, []) and cause in outcome.err
