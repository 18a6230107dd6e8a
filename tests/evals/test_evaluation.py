"""`eval` and `report`, on a task file and a loopback model."""

import csv
import json
from pathlib import Path

import pytest

from evomagentic.evals.records import read_manifest, read_records
from support.command import QUICK_PYTEST, command, needs_bubblewrap
from support.scripted import done, passed, plan, program, solved
from support.server import Says, error

OUT = Path("out")
EXAMPLE = Path(__file__).parents[2] / "examples/own_condition.py"
LEARNERS = """
import json
from evomagentic.backends.models.prompt import Part, Prompt, Request
from evomagentic.core.concurrency import run_blocking
from evomagentic.evals.condition import Attempt, Condition

class Diary(Condition):
    def note(self, *entry):
        with (self.home / "diary").open("a") as file:
            print(json.dumps(entry), file=file)

    def attempt(self, task):
        self.note("attempt", task.text)
        return Attempt("2", interventions={"diary": 1})

    def learn(self, task, answer, feedback):
        self.note("learn", task.text, feedback and feedback.correct)

class Twin(Diary):
    pass

class Reflecting(Diary):
    def learn(self, task, answer, feedback):
        request = Request(Prompt(parts=(Part(task.text),)))
        run_blocking(self.services.models.main.complete(request, "learner", None, print))
        super().learn(task, answer, feedback)

class Brittle(Diary):
    def attempt(self, task):
        return Attempt(str(2 // ("Double 1" not in task.text)))

    def learn(self, task, answer, feedback):
        raise KeyError("lesson")
"""


@pytest.fixture(autouse=True)
def tasks():
    Path("tasks.csv").write_text("\n".join(["id,task,expected", *(f"t{n},Double {n}.,{2 * n}" for n in range(1, 9))]))
    Path("mine.py").write_text(LEARNERS)


def evaluate(server, conditions, *options, out=OUT):
    return command(
        "eval", "tasks.csv", "--conditions", conditions, "--out", out, "--retries", 0, *server.flags, *options
    )


def doubling(request):
    """Right in every role, from what the request holds."""
    text = request["messages"][-1]["content"]
    answer = str(2 * int(text.split("Double ")[1][0]))
    replies = {"task ledger": plan("researcher"), '"done"': done(answer), '"passed"': passed(), "```": program(answer)}
    return next((reply for mark, reply in replies.items() if mark in text), f"The answer is {answer}.")


def diaries(name):
    paths = sorted(OUT.glob(f"conditions/{name}-*/*/home/diary"))
    return [[json.loads(line) for line in path.read_text().splitlines()] for path in paths]


def test_conditions_get_the_same_tasks_in_order_and_are_reported(server):
    outcome = evaluate(server.will(*[doubling] * 18), "bare,program,c0", "-n", 3)
    records = read_records(OUT)
    assert outcome.code == 0
    assert [(r.condition, r.usage.calls, r.correct) for r in records] == [
        ("bare", 1, True),
        ("program", 1, True),
        ("c0", 4, True),
    ] * 3
    manifest = read_manifest(OUT)
    assert [f"tasks/{r.id}" for r in records] == [name for name in manifest.samples[0].stream for _ in range(3)]
    assert (manifest.model, manifest.settings["max_rounds"], "langgraph" in manifest.versions) == (
        "openai:any",
        10,
        True,
    )
    assert "Task ledger" in (OUT / "report.html").read_text()
    grades = (OUT / "grades.csv").read_text(encoding="utf-8-sig")
    assert sorted((row["condition"], row["calls"], row["correct"]) for row in csv.DictReader(grades.splitlines())) == (
        sorted((r.condition, str(r.usage.calls), "True") for r in records)
    )
    assert not any(record.task in grades for record in records)
    assert "program" in outcome.out
    assert command("report", OUT).out == outcome.out
    assert command("report", OUT, "--json").json["finished"] is True
    assert len(command("runs", "list", "--json", "--home", OUT / "conditions/c0/0/home").json) == 3


def test_the_key_reaches_no_request(server):
    Path("tasks.csv").write_text("task,expected\nName it.,marker-8")
    evaluate(server.will("x", program("print(1)"), *solved()), "bare,program,c0")
    assert len(server.requests) == 6
    assert not any("marker-8" in text for text in server.texts)


def test_identical_requests_are_free_but_counted_and_another_repeat_or_setting_is_not_identical(server):
    learner = f"{EXAMPLE}:LastSuccess"
    evaluate(server.will(*[doubling] * 40), f"c0,{learner}", "-n", 2)
    assert [
        (r.usage.tokens, r.replayed_calls, r.interventions) for r in read_records(OUT) if r.condition == learner
    ] == [
        (440, 4, {}),
        (440, 0, {"example": 1}),
    ]
    Path("tasks.csv").write_text("task,expected\nDouble 9.,18")
    sent = []
    for n, options in enumerate([[], [], ["--repeats", 2], ["--temperature", 0.5], ["--no-cache"]]):
        server.requests.clear()
        evaluate(server, "bare", "--cache", "shared", *options, out=f"out{n}")
        sent.append(len(server.requests))
    assert sent == [1, 0, 1, 1, 1]


def test_a_cached_reply_costs_what_the_evaluation_that_uses_it_would_pay(server):
    server.will(doubling)
    costs = []
    for n, prices in enumerate([["--prices", "1,1"], ["--prices", "10,10"], []]):
        evaluate(server, "bare", "-n", 1, "--cache", "shared", *prices, out=f"out{n}")
        costs += [record.usage.cost_usd for record in read_records(Path(f"out{n}"))]
    assert costs == [pytest.approx(110e-6), pytest.approx(1100e-6), None]


def test_an_evaluation_and_a_replay_do_not_share_a_folder(server):
    evaluate(server.will(doubling), "bare", "-n", 1)
    assert "holds an evaluation" in command("eval", "routellm", "--out", OUT).err
    Path("replayed").mkdir()
    Path("replayed/figures.json").write_text("[]")
    assert "figures.json of a replay" in evaluate(server, "bare", "-n", 1, out="replayed").err


def test_an_outage_pauses_and_the_same_command_goes_on(server):
    paused = evaluate(server.will(*[doubling] * 6, error(503, "Down.")), "c0", "-n", 2)
    assert (paused.code, len(read_records(OUT))) == (3, 1)
    with (OUT / "records.jsonl").open("a") as file:
        file.write('{"condition": "c0", "posi')
    assert evaluate(server.will(*[doubling] * 2), "c0", "-n", 2).code == 0
    assert [(r.correct, r.usage.calls, r.replayed_calls) for r in read_records(OUT)] == [(True, 4, 0), (True, 4, 2)]


def test_a_condition_can_be_added_later_but_the_design_cannot_change(server):
    evaluate(server.will(*[doubling] * 4), "bare", "-n", 2)
    assert evaluate(server, "program", "-n", 2).code == 0
    assert (read_manifest(OUT).conditions, len(read_records(OUT))) == (["bare", "program"], 4)
    assert "other tasks" in evaluate(server, "bare", "-n", 3).err
    assert "max_rounds was 10" in evaluate(server, "bare", "-n", 2, "--max-rounds", 2).err


def test_a_task_is_graded_then_learned_from_and_held_out_tasks_teach_nothing(server):
    evaluate(server, "mine.py:Diary", "-n", 3, "--held-out", 2, "--repeats", 2)
    first, second = diaries("Diary")
    assert [entry[0] for entry in first] == ["attempt", "learn"] * 3 + ["attempt"] * 2
    assert all(entry[2] is (entry[1] == "Double 1.") for entry in first + second if entry[0] == "learn")
    assert first != second
    evaluate(server, "mine.py:Diary", "-n", 3, "--held-out", 2, "--repeats", 2)
    assert diaries("Diary") == [first, second]


def test_the_same_grades_are_withheld_from_every_condition(server):
    evaluate(server, "mine.py:Diary,mine.py:Twin", "--feedback-rate", 0.5)
    given = [entry[2] is not None for entry in diaries("Diary")[0] if entry[0] == "learn"]
    assert 0 < sum(given) < 8
    assert diaries("Diary") == diaries("Twin")
    assert [record.feedback_given for record in read_records(OUT)][::2] == given


def test_learning_is_counted_apart_and_an_outage_in_it_does_not_repeat_the_task(server):
    assert evaluate(server.will(error(503, "Down.")), "mine.py:Reflecting", "-n", 1).code == 3
    assert evaluate(server.will("Noted."), "mine.py:Reflecting", "-n", 1).code == 0
    (record,) = read_records(OUT)
    assert (record.usage.calls, record.learning_usage.tokens) == (0, 110)
    assert [entry[0] for entry in diaries("Reflecting")[0]] == ["attempt", "learn"]


def test_a_crash_counts_as_wrong_and_is_listed(server):
    outcome = evaluate(server, "mine.py:Brittle")
    (crashed,) = [record for record in read_records(OUT) if record.failure]
    assert (outcome.code, len(read_records(OUT)), crashed.id, crashed.correct) == (1, 8, "t1", False)
    assert "ZeroDivisionError" in outcome.out
    assert "Learning crashed: KeyError" in outcome.err


def test_the_controls_see_attachments_and_a_reply_without_a_program_is_a_format_failure(server):
    Path("n.txt").write_text("marker-4")
    Path("tasks.csv").write_text("task,expected,files\nRead it.,marker-4,n.txt\nAgain.,x,n.txt")
    reading = program("print(open('n.txt').read())")
    evaluate(server.will("marker-4", reading, Says("x", cut_off=True), "No code."), "bare,program")
    assert "marker-4" in server.sent("agent")
    assert [(r.answer, r.status, r.failure) for r in read_records(OUT)] == [
        ("marker-4", "done", None),
        ("marker-4", "done", None),
        ("x", "incomplete", None),
        ("", "incomplete", "format"),
    ]


@needs_bubblewrap
def test_a_check_grades_every_condition_in_its_own_copy(server, repository):
    Path("tasks.csv").write_text(f"task,check,workspace\nFix mean.,{QUICK_PYTEST},{repository}")
    fixing = program("open('stats.py', 'w').write('from statistics import mean')")
    evaluate(server.will(fixing, "It is fixed."), "program,bare")
    assert [record.correct for record in read_records(OUT)] == [True, False]
    assert "//" in (repository / "stats.py").read_text()


def test_the_harnesss_grades_replace_a_conditions_own(server):
    evaluate(server, "mine.py:Diary,mine.py:Twin")
    Path("run.json").write_text(json.dumps({"resolved_ids": ["t2"], "unresolved_ids": ["t1"], "error_ids": ["t3"]}))
    assert "--condition" in command("report", OUT, "--grades", "run.json").err
    assert "2 grades" in command("report", OUT, "--grades", "run.json", "--condition", "mine.py:Twin").err
    assert {(r.condition, r.id) for r in read_records(OUT) if r.correct} == {
        ("mine.py:Diary", "t1"),
        ("mine.py:Twin", "t2"),
    }


@pytest.mark.parametrize(
    ("conditions", "options", "cause"),
    [
        ("s9", [], "Choose from bare"),
        ("mine.py:json", [], "not a subclass"),
        ("bare", ["-n", 99], "Ask for fewer"),
        ("bare", ["--feedback-rate", 2], "--feedback-rate"),
        ("bare", ["--langsmith"], "LANGSMITH_API_KEY"),
    ],
)
def test_a_bad_design_is_refused_before_anything_is_written(server, conditions, options, cause):
    outcome = evaluate(server, conditions, *options)
    assert (outcome.code, OUT.exists()) == (2, False)
    assert cause in outcome.err


def test_a_request_that_is_refused_for_its_content_does_not_block_the_rest(server):
    assert evaluate(server.will(error(400, "Filtered."), *[doubling] * 4), "c0", "-n", 2).code == 0
    assert [(record.failure, record.correct) for record in read_records(OUT)] == [("crash", False), (None, True)]


@needs_bubblewrap
def test_a_check_finds_the_tasks_files(server, repository):
    Path("tasks.csv").write_text(
        f"task,check,files\nWrite mean.,{QUICK_PYTEST} test_stats.py,{repository / 'test_stats.py'}"
    )
    evaluate(server.will(program("open('stats.py', 'w').write('from statistics import mean')")), "program")
    assert read_records(OUT)[0].correct is True


def test_a_condition_that_calls_no_model_adds_nothing_to_the_estimate(server):
    alone = evaluate(server, "bare", "--estimate", "--json").json
    assert alone["low"]["calls"] == 8
    assert evaluate(server, "bare,skills-only", "--estimate", "--json").json == alone
