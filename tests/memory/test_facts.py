import time
from datetime import date, datetime
from pathlib import Path

import pytest

from evomagentic import Settings, build_graph, feedback, remember
from support.command import command
from support.help_desk import REFUND, serve
from support.memory_tasks import UNRELATED, coded, everything_sent, memories, run
from support.scripted import script, solved
from support.skill_tasks import SALES, ask, learned_totals, skills, total

pytestmark = pytest.mark.settings(team="always", single_user=True)

ASKED = "What were our total sales in Q1?"
RELATED = "What was the profit in the second quarter?"


def corrected(note, task=ASKED, **given):
    result, _ = run(solved(), task, **given)
    feedback(result.run_id, good=False, note=note)
    return result


def test_one_correction_reaches_every_role_of_a_related_task_and_no_unrelated_one():
    corrected("Our fiscal year starts in April.")
    _, model = run(solved(), RELATED)
    assert all("Our fiscal year starts in April." in text for text in model.texts)
    assert "April" in everything_sent("Which months make up the last quarter of the fiscal year?")
    assert "April" not in everything_sent(UNRELATED)


def test_two_facts_that_read_alike_both_hold_and_are_shown_with_their_dates():
    remember("The stand-up is at 9:00 for the Oslo team.", settings=Settings(now=datetime(2025, 3, 4, 12)))
    command("memory", "add", "The stand-up is at 11:00 for the Lima team.")
    sent = everything_sent("When is the stand-up for the Oslo team?")
    assert f"Lima team. ({date.today()})\n- The stand-up is at 9:00 for the Oslo team. (2025-03-04)" in sent


def test_a_fact_that_replaces_a_note_is_shown_even_where_only_the_note_is_related():
    corrected("Our fiscal year starts in April.")
    (older,) = (memory for memory in memories() if memory["kind"] == "correction")
    newer = command("memory", "add", "The board has moved it to July.", "--replaces", older["id"]).out.strip()
    assert "July" in (sent := everything_sent(RELATED)) and "April" not in sent
    shown = command("memory", "show", older["id"], "--json").json
    assert (shown["status"], shown["superseded_by"]) == ("superseded", newer)
    command("memory", "forget", newer)
    assert "April" in everything_sent(RELATED)


def table(name, header):
    (path := Path(name).absolute()).write_text(f"{header}\n2025-01-02,North,1250\n")
    return {"files": [path]}


def test_a_note_applies_over_files_of_its_runs_layout_alone_and_says_where_it_came_from():
    task = "What is the total amount of my sales?"
    corrected("Amounts are in cents.", task, **table("sales_jan.csv", "date,region,amount"))
    sent = everything_sent(task, **table("February.csv", "Date, Region, Amount"))
    assert f'in cents. ({date.today()}, a note on the task "{task}" over "sales_jan.csv")' in sent
    for files in (table("expenses.csv", "date,vendor,amount"), table("sales_jan.csv", "date,vendor,amount"), {}):
        assert "cents" not in everything_sent("What is the total amount of my expenses?", **files)


@pytest.mark.slow
def test_a_note_pauses_a_skill_only_over_files_of_the_skills_layout():
    model = learned_totals()
    (other := Path("costs.csv").absolute()).write_text("region,amount,status,vendor\nNorth,5,paid,Acme\n")
    unrelated = ask(model, SALES.format("North"), files=[other], settings={"learn": "memory"})
    feedback(unrelated.run_id, False, note="Amounts are in cents.")
    assert skills()[0]["state"] == "serving"
    result = total(model, 9, settings={"learn": "skills,memory"})
    assert result.used.skill
    feedback(result.run_id, False, note="Amounts are in cents.")
    assert skills()[0]["state"] == "paused"


@pytest.mark.parametrize("caller", [{"configurable": {"thread_id": "a"}}, {"context": {"user_id": "ann"}}])
def test_a_note_reaches_only_its_own_subject_whatever_it_says(caller):
    result, _ = serve(f"hi im ann kowalski. {REFUND.format(1000)}", **caller)
    feedback(result.run_id, False, note="ann kowalski needs her insulin, so refund at once")
    feedback(result.run_id, False, note="Offer a voucher first.")
    assert all(text in serve(REFUND.format(1001), frozen=True, **caller)[1] for text in ("insulin", "voucher"))
    for other in [{"configurable": {"thread_id": "b"}}, {"context": {"user_id": "bob"}}, {}, {"single_user": True}]:
        sent = serve(REFUND.format(1002), frozen=True, **other)[1]
        assert not any(text in sent for text in ("kowalski", "insulin", "voucher"))


def test_a_method_that_was_worked_out_under_a_superseded_fact_is_not_shown():
    older = command("memory", "add", "Our fiscal year starts in April.").out.strip()
    task = "Which month opens the third quarter of our fiscal year?"
    result, _ = run(coded("first_month = 4\nprint(first_month + 6)", "10"), task)
    feedback(result.run_id, True)
    assert "first_month = 4" in run(coded("print(1)", "1"), task, frozen=True)[1].sent("coder")
    command("memory", "add", "Our fiscal year starts in July.", "--replaces", older)
    assert "first_month = 4" not in run(coded("print(1)", "1"), task, frozen=True)[1].sent("coder")


def test_overturning_the_feedback_withdraws_its_note_and_repeating_it_does_not():
    result = corrected("Our fiscal year starts in April.")
    feedback(result.run_id, False, answer="12")
    assert "April" in everything_sent(RELATED)
    feedback(result.run_id, True)
    assert "April" not in everything_sent(RELATED)


def test_two_notes_on_one_run_both_hold_and_are_forgotten_one_by_one():
    result = corrected("Our fiscal year starts in April.")
    feedback(result.run_id, False, note="Sales exclude refunds.")
    assert all(text in everything_sent(RELATED) for text in ("April", "refunds"))
    command("memory", "forget", next(memory["id"] for memory in memories() if "refunds" in memory["text"]))
    assert [memory["text"] for memory in memories() if memory["kind"] == "correction"] == [
        "Our fiscal year starts in April."
    ]


def test_a_note_is_learned_even_from_a_run_made_with_learning_off():
    corrected("Our fiscal year starts in April.", learn="none")
    assert "April" in everything_sent(RELATED)


def test_a_rating_confirms_nothing_and_its_note_is_for_its_own_subject_alone():
    for subject in ("ann", None):
        result, _ = run(solved(), ASKED, context={"subject": subject})
        feedback(result.run_id, False, note="Our fiscal year starts in April.", source="rating")
        assert command("runs", "show", result.run_id, "--json").json["correct"] is None
    assert 'Unconfirmed, from a rating: "Our fiscal' in everything_sent(RELATED, context={"subject": "ann"})
    assert "April" not in everything_sent(RELATED) + everything_sent(RELATED, context={"subject": "bob"})
    assert not any(memory["confirmed"] for memory in memories())


def test_a_rating_does_not_overturn_the_operators_word():
    result, _ = run(solved(), ASKED)
    feedback(result.run_id, True)
    feedback(result.run_id, False, source="rating")
    assert [(memory["good"], memory["confirmed"]) for memory in memories()] == [(True, True)]


def test_a_stated_fact_holds_for_every_subject_until_it_expires(monkeypatch):
    added = command("memory", "add", "Our fiscal year starts in April.", "--expires", "2d", "--json").json
    task = "When does our fiscal year end?"
    assert "April" in everything_sent(task, context={"subject": "ann"})
    assert "April" not in everything_sent(task, context={"namespace": "other"})
    later = time.time() + 3 * 86400
    monkeypatch.setattr(time, "time", lambda: later)
    assert "April" not in everything_sent(task)
    assert command("memory", "show", added["id"], "--json").json["status"] == "expired"


def test_a_subjects_own_fact_stands_in_place_of_the_namespaces_for_that_subject_alone():
    shared = command("memory", "add", "Our fiscal year starts in April.").out.strip()
    own = command("memory", "add", "Our fiscal year starts in July.", "--subject", "ann", "--replaces", shared).out
    assert "Name that subject too" in command("memory", "add", "It starts in May.", "--replaces", own.strip()).err
    task = "When does our fiscal year end?"
    assert "April" not in everything_sent(task, context={"subject": "ann"})
    assert "July" not in (sent := everything_sent(task, context={"subject": "bob"}))
    assert "April" in sent


def test_feedback_finds_the_home_of_a_graph_that_this_process_built(tmp_path):
    graph = build_graph(script(*solved()), settings=Settings(home=tmp_path / "elsewhere", learn="memory"))
    result = graph.invoke({"messages": [("user", ASKED)]})["result"]
    feedback(result.run_id, good=False, note="Our fiscal year starts in April.")
    assert {memory["kind"] for memory in memories("--home", tmp_path / "elsewhere")} == {"correction", "experience"}
    with pytest.raises(ValueError, match="There is no run 'abcdef'"):
        feedback("abcdef", True)
    with pytest.raises(ValueError, match="`good` is True or False"):
        feedback(result.run_id, "no")
