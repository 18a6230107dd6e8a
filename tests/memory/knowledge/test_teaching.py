import json

import pytest

from evomagentic import Agent, Learner, feedback
from evomagentic.core.ledgers import Step
from support.command import command
from support.memory_tasks import files_holding, memories, run
from support.scripted import done, onward, passed, plan, program
from support.teaching_tasks import DIGITS, STRATEGY, TEACHING, ask, backwards, digits, kinds

pytestmark = pytest.mark.settings(team="always", single_user=True)

REASONING = "The digits are 9, 8 and 7. Added one after another they give 17 and then 24.\nAnswer: 24"


def test_a_confirmed_failure_is_corrected_and_the_next_task_of_its_type_is_solved():
    failed, teacher = digits(987)
    assert (failed.correct, failed.learning_usage.calls) == (False, 2)
    assert "The right answer: 24" in teacher.asked("program")[0]
    result, model = digits(4561)
    assert result.correct and not TEACHING & set(model.roles)
    assert STRATEGY in model.asked("plan")[0]
    assert "sum(map(int, str(987)))" in model.asked("coder")[0]
    assert [entry["runs"] for entry in memories() if entry["kind"] == "lesson"] == [[failed.run_id]] * 2
    _, later = digits(777)
    assert "str(987)" in later.asked("coder")[0] and "str(4561)" in later.asked("coder")[0]


def test_a_task_of_another_type_is_told_nothing():
    digits(987)
    assert backwards("planet", frozen=True)[1].requests == backwards("planet", learn="none")[1].requests


@pytest.mark.parametrize(
    "says",
    [
        {"program": program("print(9 + 8)")},
        {"program": program("print(24)")},
        {"program": program("total = 24\nprint(total * 1)")},
        {"program": program("while True: pass")},
        {"program": "No.", "reasoning": REASONING.replace("Answer: 24", "Answer: 23")},
        {"program": "No.", "reasoning": "Answer: 24"},
    ],
    ids=["wrong", "printed", "written in", "endless", "wrong reasoning", "no reasoning"],
)
def test_a_correction_that_does_not_reach_the_answer_is_dropped(says):
    _, model = digits(987, says=says, program_seconds=1)
    assert "strategy" not in model.roles and memories()[0]["kind"] == "experience" and not kinds("correction")


def test_reasoning_is_kept_when_no_program_will_do():
    digits(987, says={"program": "No.", "reasoning": REASONING})
    assert REASONING in digits(123)[1].asked("researcher")[0]


def test_the_teacher_backs_off_where_it_keeps_failing():
    tried = ["program" in digits(n, says={"program": "No.", "coder": "No."})[1].roles for n in range(101, 109)]
    assert tried == [True, True, False, True, False, False, False, True]


def test_unconfirmed_failures_and_successes_cost_no_call():
    unconfirmed, _ = ask(DIGITS.format(55))
    feedback(unconfirmed.run_id, False, answer="10", source="rating")
    assert digits(1000, says={"coder": program("print(1)")})[0].learning_usage.calls == 0
    assert [node["right"] for node in kinds("trace") if node["status"] == "active"] == [1]


def test_under_auto_there_is_no_graph_without_a_teacher_and_with_one_a_type_has_to_come_back_first(server):
    assert not any(TEACHING & set(digits(n, learn="auto", subject="ann")[1].roles) for n in (987, 4561))
    server.will(program("print(sum(map(int, '4561')))"), json.dumps({"strategy": STRATEGY}))
    options = server.settings()
    for number, corrections in ((987, 0), (4561, 1)):
        digits(number, learn="auto", teacher=options["model"], **options)
        assert len(kinds("correction")) == corrections


def test_the_teacher_may_be_another_model(server):
    server.will(program("print(sum(map(int, '987')))"), json.dumps({"strategy": STRATEGY}))
    options = server.settings()
    _, model = digits(987, teacher=options["model"], **options)
    assert not TEACHING & set(model.roles) and len(kinds("correction")) == 1


def test_a_note_alone_is_enough_and_its_correction_holds_only_as_long_as_the_note():
    first, _ = ask(DIGITS.format(987))
    feedback(first.run_id, False, note="Every digit counts, the marker Quillfeather too.")
    _, teacher = backwards("planet", says={"researcher": "tenalp"})
    assert "The user says: Every digit counts" in teacher.asked("program")[0] and "follows" in teacher.roles
    assert "str(987)" in "".join(digits(123, frozen=True)[1].asked("coder"))
    note = next(entry for entry in memories() if entry["kind"] == "correction")
    assert command("memory", "forget", note["id"]).code == 0
    assert (kinds("correction"), files_holding("Quillfeather")) == ([], [])


def test_a_correction_over_a_file_is_a_program_and_holds_no_result(tmp_path):
    (file := tmp_path / "sales.csv").write_text("region,amount\nNorth,4100\nSouth,317\n")
    code = "import csv\n# It comes to 4417.\nprint(sum(int(r['amount']) for r in csv.DictReader(open('sales.csv'))))"
    _, model = ask("Total the amounts.", "4417", files=[file], says={"program": program(code)})
    assert "North,4100" in model.asked("program")[0]
    assert "DictReader" in kinds("correction")[0]["text"] and "4417" not in kinds("correction")[0]["text"]

    file.write_text("region,net,tax\nNorth,1,2\n")
    _, model = ask("Total the amounts.", files=[file], frozen=True)
    assert (
        'The columns of "sales.csv" have changed. In earlier tasks it began "region,amount"' in model.asked("coder")[0]
    )


def test_lessons_reach_the_model_on_every_path():
    class ToTheAnalyst(Learner):
        def reroute(self, situation, proposal):
            return Step(agent="analyst", instruction="Go.") if proposal.agent == "coder" else None

    digits(987)
    briefs = []
    agents = [Agent("analyst", "Analyses.", instructions="Analyse."), Agent("clerk", "Files.", briefs.append)]
    replies = [
        plan("researcher"),
        "Perhaps 5.",
        onward("coder", "Check."),
        "Perhaps 6.",
        onward("clerk", "File it."),
        onward("memory", "How are digits added up?"),
        onward("planner", "Think.", progressing=False),
        "Use a program.",
        onward("researcher", "Again.", progressing=False),
        plan("researcher", setback="Stuck."),
        "It is 6.",
        done("6"),
        passed(),
    ]
    build = {"agents": agents, "learners": [ToTheAnalyst()]}
    result, model = run(
        replies, DIGITS.format(123), learn="graph", frozen=True, build=build, settings={"max_stalls": 1}
    )
    assert (result.status, result.replans) == ("done", 1)
    paths = {"plan": 0, "agent": 1, "override": 3, "search": 6, "planner": 7, "replan": 9, "after it": 10}
    assert [path for path, number in paths.items() if STRATEGY not in model.sent(number)] == []
    assert STRATEGY in briefs[0]


def test_a_lesson_that_keeps_hurting_is_retired_by_a_later_entry():
    digits(987)
    for n in range(101, 106):
        digits(n, says={"coder": program("print(-1)"), "program": "No."})
    assert [(node["status"], node["hurt"]) for node in kinds("correction")] == [("retired", 5)]
    assert STRATEGY not in digits(55, frozen=True)[1].asked("plan")[0]


def test_overturning_a_failure_withdraws_its_correction():
    failed, _ = digits(987)
    feedback(failed.run_id, True)
    assert [(node["status"], node["runs"]) for node in kinds("correction")] == [("withdrawn", [failed.run_id])]
    assert STRATEGY not in digits(55, frozen=True)[1].asked("plan")[0]


def test_subjects_and_namespaces_keep_their_lessons_to_themselves():
    digits(987, subject="first")
    for scope in ({"subject": "second"}, {}, {"namespace": "other", "subject": "first"}):
        model = digits(55, frozen=True, **scope)[1]
        assert "987" not in "".join(map(model.sent, range(len(model.requests))))
    assert command("memory", "forget", "--subject", "first").code == 0
    assert (kinds("type"), files_holding("str(987)"), files_holding(STRATEGY)) == ([], [], [])


def test_a_lesson_can_be_forgotten_by_itself():
    failed, _ = digits(987)
    digits(4561)
    assert command("memory", "forget", kinds("strategy")[0]["id"]).code == 0
    assert (files_holding(STRATEGY), len(kinds("correction"))) == ([], 1)
    assert command("runs", "show", failed.run_id).code == 0
