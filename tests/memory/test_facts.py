import time

import pytest

from evomagentic import Settings, build_graph, feedback
from evomagentic.backends.embeddings import SentenceEmbedder
from evomagentic.memory.supersession import clash
from support.command import command
from support.remembering import UNRELATED, coded, everything_sent, memories, run
from support.scripted import script, solved

ASKED = "What were our total sales in Q1?"
RELATED = "What was the profit in the second quarter?"


def corrected(note, task=ASKED, **given):
    result, _ = run(solved(), task, **given)
    feedback(result.run_id, good=False, note=note)
    return result


def test_one_correction_reaches_every_role_of_a_related_task_and_no_unrelated_one():
    corrected("Our fiscal year starts in April.")
    _, model = run(solved(), RELATED)
    assert all("Our fiscal year starts in April." in model.sent(number) for number in range(4))
    assert "April" in everything_sent("Which months make up the last quarter of the fiscal year?")
    assert "April" not in everything_sent(UNRELATED)


def test_a_newer_correction_supersedes_an_older_even_where_only_the_older_is_related():
    corrected("Our fiscal year starts in April.")
    corrected("Correction: our fiscal year now begins in July.", "Draft the calendar for the board's meetings.")
    sent = everything_sent(RELATED)
    assert "July" in sent
    assert "April" not in sent
    newer, older = (memory for memory in memories() if memory["kind"] == "correction")
    assert (older["status"], older["superseded_by"], newer["status"]) == ("superseded", newer["id"], "active")
    command("memory", "forget", newer["id"])
    assert "April" in everything_sent(RELATED)


@pytest.mark.parametrize(
    ("older", "newer", "supersedes"),
    [
        ("Our fiscal year starts in April.", "Our fiscal year starts in July.", True),
        ("our fiscal year starts in april", "Actually the fiscal year starts on 1 October, not April.", True),
        ("Our fiscal year starts in April.", "We moved the start of our fiscal year to July.", True),
        ("The VAT rate is 19%.", "The VAT rate is now 21%.", True),
        ("Give distances in miles.", "Always give distances in kilometres.", True),
        ("The currency is the dollar.", "Our currency is the euro.", True),
        ("Refunds count as sales.", "Refunds do not count as sales.", True),
        ("Round to 2 decimal places.", "Round to 3 decimal places.", True),
        ("Our fiscal year starts in April.", "Our fiscal year ends in March.", False),
        ("Our fiscal year starts in April.", "The German subsidiary's fiscal year starts in January.", False),
        ("The VAT rate for books is 7%.", "The VAT rate for food is 9%.", False),
        ("The VAT rate in 2023 is 19%", "The VAT rate in 2024 is 21%", False),
        ("Exclude account 4010 from revenue", "Exclude account 4020 from revenue", False),
        ("Amounts are in euros", "Amounts are in thousands", False),
        ("The office is closed on Monday", "The office is closed on Friday", False),
        ("The owner is a manager", "The owner is allergic", False),
        ("Shipping to the US is 5 dollars", "Shipping is 9 dollars", False),
        ("We have an office in Paris.", "We have an office in Rome.", False),
        ("North includes Scotland.", "South includes Wales.", False),
        ("The manager of the North region is on leave.", "The manager of the South region is on leave.", False),
        ("Revenue excludes VAT.", "Revenue excludes refunds.", False),
        ("The 2024 budget is 5 million.", "The 2025 budget is 6 million.", False),
        ("The budget for 2024 is 5 million.", "The budget for 2025 is 6 million.", False),
        ("Our fiscal year starts in April. Revenue excludes VAT.", "Our fiscal year starts in July.", False),
    ],
)
def test_facts_clash_only_when_they_give_a_value_to_the_same_thing(older, newer, supersedes):
    assert clash(older, newer, SentenceEmbedder(Settings().embeddings)) is supersedes


def test_a_method_that_was_worked_out_under_a_superseded_fact_is_not_shown():
    command("memory", "add", "Our fiscal year starts in April.")
    task = "Which month opens the third quarter of our fiscal year?"
    result, _ = run(coded("first_month = 4\nprint(first_month + 6)", "10"), task)
    feedback(result.run_id, True)
    assert "first_month = 4" in run(coded("print(1)", "1"), task, frozen=True)[1].sent(1)
    command("memory", "add", "Our fiscal year starts in July.")
    assert "first_month = 4" not in run(coded("print(1)", "1"), task, frozen=True)[1].sent(1)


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
    command("memory", "add", "Our fiscal year starts in April.")
    command("memory", "add", "Our fiscal year starts in July.", "--subject", "ann")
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
