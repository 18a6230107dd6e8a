"""The learning conditions, on a loopback model that sorts rightly only as the coder."""

import json
import re
from pathlib import Path

import pytest

from evomagentic.core.ledgers import BUILT_IN_AGENTS
from evomagentic.evals.records import read_records
from support.command import command
from support.memory_tasks import SORT, UNRELATED, memories
from support.scripted import done, passed, plan, program

WORDS = ["pear fig", "zinc tin", "oak elm", "red blue", "sun moon"]
EXAMPLE = Path(__file__).parents[2] / "examples/own_learner.py"


def simulated(request):
    text = request["messages"][-1]["content"]
    task = re.findall(r"^Task: .*?([^:\n]*)$", text, re.MULTILINE)[-1].strip()
    if "Write the task ledger" in text:
        return plan("coder" if "the coder did well" in text else "researcher")
    if "You are the coder" in text:
        return program(f"print(*sorted({task!r}.split()))")
    if "Is the whole task complete" in text:
        return done(re.split("\n\n(?:Left of the plan|You are the manager)", text)[0].splitlines()[-1])
    return passed() if "You are the critic" in text else '{"lesson": "Look again."}' if "lesson" in text else task


@pytest.fixture
def evaluate(server):
    rows = [{"id": n, "task": SORT.format(w), "expected": " ".join(sorted(w.split()))} for n, w in enumerate(WORDS)]
    server.will(*[simulated] * 200)

    def evaluate(conditions, *options, more=(), code=0):
        Path("tasks.jsonl").write_text("\n".join(map(json.dumps, [*rows, *more])))
        outcome = command("eval", "tasks.jsonl", "--conditions", conditions, "--out", "out", *server.flags, *options)
        assert outcome.code == code, outcome.err
        evaluate.printed = " ".join(outcome.out.split())
        records = read_records(Path("out"))
        return {name: [r for r in records if r.condition == name] for name in conditions.split(",")}

    return evaluate


@pytest.mark.slow
def test_s1_learns_from_the_grades_and_c0_does_not_whatever_the_settings_say(evaluate):
    records = evaluate("c0,s1", "--learn", "memory")
    assert [record.correct for record in records["c0"]] == [False] * 5
    assert [record.correct for record in records["s1"]] == [False, True, True, True, True]
    assert [record.interventions for record in records["s1"]] == [{}] + [{"memory": 1}] * 4
    assert records["s1"][0].replayed_calls == 4
    assert "Recalled for manager" in [section.title for section in records["s1"][2].transcript]


def test_without_grades_it_has_only_the_critics_word(evaluate):
    assert not any(record.correct for record in evaluate("s1", "--feedback-rate", 0)["s1"])
    assert not any(memory["confirmed"] for memory in memories("--home", "out/conditions/s1/0/home"))


@pytest.mark.slow
def test_held_out_tasks_recall_and_never_enter_memory(evaluate):
    records = evaluate("s1", "-n", 3, "--held-out", 2)["s1"]
    assert all(record.correct for record in records[3:])
    learned = {run for memory in memories("--home", "out/conditions/s1/0/home") for run in memory["runs"]}
    assert learned == {record.run_id for record in records[:3]}


@pytest.mark.slow
def test_each_ablation_changes_its_one_part(evaluate):
    records = evaluate("s1,s1-random,s1-ungated,s1-raw", more=[{"id": "odd", "task": UNRELATED, "expected": "x"}])
    odd = {name: next(r for r in kept if r.id == "odd") for name, kept in records.items()}
    assert odd["s1"].position > 0
    assert [name for name, record in odd.items() if record.interventions] == ["s1-random", "s1-ungated"]
    recalled = {
        name: " ".join(s.text for r in kept for s in r.transcript if "Recalled" in s.title)
        for name, kept in records.items()
    }
    assert [name for name, text in recalled.items() if "Progress ledger" in text] == ["s1-raw"]


def test_a_learner_is_a_condition_by_its_import_path(evaluate):
    (records,) = evaluate(f"{EXAMPLE}:SecondChoice").values()
    assert [(r.correct, r.interventions) for r in records] == [(False, {})] + [(True, {"SecondChoice": 1})] * 4


@pytest.mark.slow
def test_a_learner_that_is_down_pauses_the_evaluation(evaluate, tmp_path, monkeypatch):
    monkeypatch.setenv("EVOMAGENTIC_EMBEDDINGS", str(tmp_path / "missing"))
    with pytest.raises(AssertionError, match="Paused: Cannot load the embedding model"):
        evaluate("s1")
    assert len(read_records(Path("out"))) == 1


def test_the_studys_manager_is_offered_all_eight_agents_and_fills_both_ledgers(evaluate, server):
    (record,) = evaluate("c0", "-n", 1)["c0"]
    planning = server.to("plan")[0]["messages"][-1]["content"]
    assert re.findall(r"^- (\w+): ", planning, re.MULTILINE) == list(BUILT_IN_AGENTS) and "one_agent" not in planning
    assert sum("Is the whole task complete" in text for text in server.texts) == 1
    assert {"Task ledger", "Progress ledger"} <= {section.title for section in record.transcript}


LEARNER = """
from evomagentic import Learner
from evomagentic.core.learner import Advice
import hint

class Hint(Learner):
    def recall(self, situation):
        return [Advice(text=hint.TEXT)]
"""


def test_a_learner_that_crashes_is_reported_so_and_runs_again_once_it_is_mended(evaluate, monkeypatch):
    Path("mine.py").write_text(LEARNER)
    Path("hint.py").write_text("TETX = 'Mind the order.'")
    evaluate("c0,mine.py:Hint", "-n", 2, code=1)
    assert "mine.py:Hint was not measured: its learner crashed on 2 of 2 tasks (AttributeError" in evaluate.printed
    assert "+0.0" not in evaluate.printed

    Path("hint.py").write_text("TEXT = 'Mind the order.'")
    monkeypatch.setattr("hint.TEXT", "Mind the order.", raising=False)  # As a new process would read it.
    before = [record.run_id for record in read_records(Path("out")) if record.condition == "c0"]
    records = evaluate("c0,mine.py:Hint", "-n", 2)
    assert [record.run_id for record in records["c0"]] == before
    assert all("Mind the order." in record.transcript[0].text for record in records["mine.py:Hint"])
    assert len(read_records(next(Path("out/superseded").iterdir()))) == 2
