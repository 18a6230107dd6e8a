"""When a skill answers, when it declines, and how it gains and loses trust."""

import json
from pathlib import Path

import pytest

from evomagentic import Settings, feedback
from evomagentic.backends.storage.home import Home
from evomagentic.learning.outcomes import apply_key
from evomagentic.skills import audit
from support.command import command
from support.memory_tasks import memories
from support.scripted import call, done, native, passed, plan, program, rejected, script
from support.skill_tasks import (
    LISTS,
    NOTICES,
    SALES,
    SORT,
    ask,
    learned_sorting,
    learned_totals,
    sales,
    skill_model,
    skills,
    sort,
    total,
)

pytestmark = pytest.mark.settings(team="always", single_user=True)

ANY = {"plan": plan("researcher"), "researcher": '{"reply": "The team\'s."}', "progress": done("team")}
FROZEN = {"frozen": True}


@pytest.mark.slow
def test_a_changed_question_or_export_goes_to_the_team_and_says_why():
    learned_totals()
    file, _ = sales(9)
    clean = file.read_text()
    question = SALES.format("North")
    changes = [
        (SALES.format("North").replace("?", ", excluding returns?"), clean, "excluding returns"),
        (SALES.format("North excluding returns"), clean, '"excluding"'),
        (f"{question} Give it in thousands.", clean, "thousands"),
        (question.replace("total", "average"), clean, 'lacks "total"'),
        (SALES.format("Atlantis"), clean, "is not in the column region"),
        (SALES.format("Paid"), clean, "is not in the column region"),
        (question, clean + "Total,8712,paid\n", "a row of totals"),
        (question, clean + "North,8712,paid\n", "a row that may be a total"),
        (question, clean + "North,5,returned\n", 'the new value "returned"'),
        (question, clean + "North,,paid\n", "empty cells in the column amount"),
        (question, clean + 'North,"1,200",paid\n', "in the column amount"),
        (question, clean + "North ,5,paid\n", "stray spaces"),
        (question, clean.replace("amount", "net"), "has a column `net`, where the skill expects `amount`"),
        (question, clean.replace(",", ";"), "separated by ';'"),
        (question, "Sales report\n" + clean, "above its header"),
        (question, "\ufeff" + clean, "byte order mark"),
    ]
    for text, content, reason in changes:
        file.write_text(content)
        result = ask(skill_model(**ANY), text, files=[file], settings=FROZEN)
        assert (result.used.skill, result.answer) == (None, "team"), reason
        assert reason in NOTICES[0]
    file.write_bytes(clean.replace("\n", "\r\n").encode())
    assert ask(skill_model(), question.lower().replace("north", "North"), files=[file], settings=FROZEN).used.skill
    Path("returns.csv").write_text("region,amount\nNorth,3\n")
    result = ask(skill_model(**ANY), question, files=[file, Path("returns.csv")])
    assert "declined: it has 2 files, not 1" in command("runs", "show", result.run_id).out


def test_a_new_wording_is_picked_by_a_model_and_reviewed_until_it_is_confirmed():
    model, wording = learned_totals(), "Please tell me the total amount of sales in {} region"
    name = skills()[0]["name"]
    model.says["fill"] = json.dumps({"function": name, "values": {"sales": "North"}})
    assert total(model, 8, "South", wording, settings=FROZEN).used.skill is None  # That is not what it says.
    model.says["fill"] = json.dumps({"function": name, "values": {"sales": "South"}})
    result = total(model, 7, "South", wording)
    assert (result.used.skill, result.correct, result.verified_by) == (name, True, "critic")
    picks = len(model.asked("fill"))
    result = total(model, 9, "North", wording)
    assert (result.used.skill, result.correct, len(model.asked("fill"))) == (name, True, picks)


def test_a_task_with_a_workspace_is_left_to_the_team(tmp_path):
    learned_sorting()
    assert ask(skill_model(**ANY), SORT.format(LISTS[3]), workspace=tmp_path).used.skill is None


def test_a_skill_that_crashes_or_is_rejected_falls_back_and_is_noted():
    def dividing(text):
        return program(f"print(720 // {text.split('Share 720 among ')[-1].split()[0]})")

    model = skill_model(coder=dividing)
    for people in (3, 4, 5):
        ask(model, f"Share 720 among {people} people.", str(720 // people))
    assert ask(skill_model(**ANY), "Share 720 among 0 people.").answer == "team"
    assert "ZeroDivisionError" in NOTICES[0]
    assert ask(skill_model(**ANY, verdict=[rejected("No."), passed()]), "Share 720 among 6 people.").answer == "team"
    uses = command("skills", "show", skills()[0]["name"], "--json").json["uses"]
    assert [(use["kind"], use["rejected"]) for use in uses] == [("answered", True), ("failed", False)]


@pytest.mark.slow
def test_one_answer_that_was_marked_wrong_pauses_it_until_that_is_overturned_or_overruled():
    model = learned_sorting(trusted=True)
    first, second = (sort(model, words, confirmed=False).run_id for words in ("q w e r", "a s d f"))
    apply_key(Home(Settings().home), first, "something else")
    assert skills()[0]["state"] == "paused"
    assert not sort(model, LISTS[3], settings=FROZEN).used.skill
    feedback(first, True)
    assert (skills()[0]["state"], skills()[0]["trusted"]) == ("serving", True)

    apply_key(Home(Settings().home), second, "something else")
    assert f"--overrule {second}" in command("skills", "approve", skills()[0]["name"]).err
    command("skills", "approve", skills()[0]["name"], "--overrule", second)
    assert (skills()[0]["state"], skills()[0]["trusted"]) == ("serving", False)


@pytest.mark.parametrize(("team", "trusted"), [({}, True), (ANY | {"researcher": "Mine."}, False)])
def test_the_team_solves_a_sample_of_hits_again_and_disagreement_restores_probation(monkeypatch, team, trusted):
    learned_sorting(trusted=True)
    monkeypatch.setattr(audit, "ONE_IN", 2)
    result = sort(skill_model(**team), "q w e r", confirmed=False)
    assert (result.answer, result.usage.calls, result.learning_usage.calls) == ("e q r w", 0, 4)
    assert skills()[0]["trusted"] is trusted
    assert len(command("runs", "list", "--json").json) == 7


@pytest.mark.slow
def test_a_correction_pauses_the_types_skill_until_it_passes_the_gate_again():
    model = learned_sorting(trusted=True)
    feedback(
        ask(skill_model(**ANY | {"researcher": "Mine."}), SORT.format("Q w e r")).run_id,
        False,
        note="Mind the capitals.",
    )
    assert skills()[0]["state"] == "paused"
    assert sort(model, "z x c v").used.skill is None
    assert "paused" in NOTICES[0]
    assert sort(model, "m n b v").used.skill is None
    assert sort(model, "p o i u").used.skill
    assert [(skill["state"], skill["trusted"], skill["version"]) for skill in skills()] == [("serving", False, 2)]


def test_overturning_a_run_that_a_skill_was_tested_on_pauses_it():
    model = skill_model()
    first, *_ = (sort(model, words, confirmed=False) for words in LISTS[:3])
    feedback(first.run_id, False)
    assert skills()[0]["state"] == "paused"


@pytest.mark.slow
def test_an_answer_that_was_marked_wrong_keeps_the_same_code_from_coming_back():
    model = learned_sorting(trusted=True)
    feedback(sort(model, "q w e r", confirmed=False).run_id, False)
    assert not any(sort(model, words).used.skill for words in ("z x c v", "m n b v", "p o i u", "l k j h"))
    assert [(skill["state"], skill["version"]) for skill in skills()] == [("paused", 1)]


@pytest.mark.parametrize(
    "ending", ["in uppercase", "and drop duplicates", "from z to a", "descending", ", longest first"]
)
def test_an_instruction_after_a_list_is_not_taken_for_its_items(ending):
    learned_sorting()
    assert ask(skill_model(**ANY), SORT.format(f"cat dog ant bee {ending}"), settings=FROZEN).used.skill is None


@pytest.mark.slow
def test_after_a_correction_that_changes_the_answers_the_skill_is_written_anew():
    model = learned_sorting(trusted=True)
    feedback(sort(model, "q w e r", confirmed=False).run_id, False, answer="w r q e", note="We sort from z to a.")
    old = model.says["coder"]
    model.says["coder"] = lambda text: old(text).replace("sorted(words)", "sorted(words)[::-1]")
    results = [
        ask(model, SORT.format(w), " ".join(sorted(w.split())[::-1])) for w in ("z x c v k", "m n b l", "p o i u")
    ]
    assert [(bool(result.used.skill), result.correct) for result in results] == [
        (False, True),
        (False, True),
        (True, True),
    ]
    assert len(skills()) == 1


@pytest.mark.slow
def test_a_fact_that_the_skill_was_not_tested_under_sends_the_task_to_the_team():
    model = learned_sorting(trusted=True)
    command("memory", "add", "When you sort words alphabetically, short words come first.")
    assert sort(model, LISTS[3], settings={"learn": "all"}).used.skill is None
    assert "tested under other notes" in NOTICES[0]


@pytest.mark.slow
def test_nothing_automatic_rewrites_a_pinned_skill_but_a_wrong_answer_pauses_it():
    model = learned_sorting(trusted=True)
    command("skills", "pin", skills()[0]["name"])
    feedback(sort(model, "q w e r", confirmed=False).run_id, False, answer="no", note="Never.")
    assert not any(sort(model, words).used.skill for words in LISTS)
    assert [(skill["state"], skill["version"]) for skill in skills()] == [("paused", 1)]


@pytest.mark.slow
def test_a_skill_that_a_person_deprecated_is_neither_used_nor_learned_again():
    model = learned_sorting()
    command("skills", "deprecate", name := skills()[0]["name"])
    assert not any(sort(model, words).used.skill for words in [*LISTS, "Rome Oslo Bern Kyiv"])
    assert [skill["state"] for skill in skills()] == ["retired"]
    command("skills", "deprecate", name, "--undo")
    assert sort(model, LISTS[3]).used.skill


def test_an_agent_calls_a_skill_as_a_tool_within_a_larger_task():
    learned_sorting()
    tool = "skill_sort_words_alphabetically"
    calls = [call(tool, words="b a, c"), call(tool, words="pear fig lime kiwi")]
    model = native(plan("researcher: Sort these words alphabetically."), *calls, "fig", done("fig"), passed())
    result = ask(model, "Which of pear, fig, lime and kiwi comes first in a dictionary, and how long is it?")
    assert (result.answer, model.offered[0]) == ("fig", [tool])
    assert "does not take this" in model.sent("researcher", 1)
    assert "fig kiwi lime pear" in model.sent("researcher", 2)


def test_the_skill_writer_is_offered_a_near_skills_code_to_adapt():
    learned_sorting()
    model = script(plan("skill_writer"), program("print('c b a')"), done("c b a"), passed())
    assert ask(model, "Sort these words in reverse, alphabetically: a b c d").answer == "c b a"
    assert "- skill_writer: adapts" in model.sent("plan")
    assert "def solve(words)" in model.sent("skill_writer")


def test_a_skills_answer_is_no_credit_to_the_experiences_that_nobody_read():
    both = {"learn": "all"}
    model = learned_sorting(settings=both)
    before = memories()
    assert sort(model, LISTS[3], settings=both).used.skill
    assert memories() == before
