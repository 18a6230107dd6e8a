"""From solved tasks to a skill."""

import json
import re
from pathlib import Path

import pytest

from evomagentic import feedback
from evomagentic.evals.records import read_records
from support.command import command
from support.memory_tasks import files_holding
from support.scripted import done, plan, program
from support.skill_tasks import (
    LISTS,
    NOTICES,
    SALES,
    SORT,
    ask,
    learned_sorting,
    learned_totals,
    skill_model,
    skills,
    sort,
    sorting,
    summing,
    total,
)

pytestmark = pytest.mark.settings(team="always", single_user=True)

BY_HEART = {"plan": plan("researcher"), "researcher": "I think it is this.", "progress": done("wrong")}


@pytest.mark.slow
@pytest.mark.parametrize("sandbox", ["auto", "monty"])
def test_three_solved_tasks_become_a_skill_for_one_call_and_three_confirmed_answers_make_it_free(sandbox):
    imports = "import textwrap\n" if sandbox == "auto" else ""
    model = skill_model(coder=lambda text: sorting(text).replace("words =", f"{imports}words ="))
    results = [
        sort(model, words, settings={"sandbox": sandbox}) for words in [*LISTS, "b c d e", "q z y x w", "k j i h"]
    ]
    assert all(result.correct for result in results)
    assert [result.usage.calls for result in results] == [4, 4, 4, 1, 1, 1, 0]
    assert [result.learning_usage.calls for result in results] == [0, 0, 1, 0, 0, 0, 0]
    (skill,) = skills()
    assert [result.used.skill for result in results] == [None] * 3 + [skill["name"]] * 4
    assert (skill["name"], skill["state"], skill["trusted"], skill["right"]) == (
        "sort-words-alphabetically",
        "serving",
        True,
        4,
    )
    assert results[-1].reason == "The skill sort-words-alphabetically is trusted."


def test_where_the_team_was_wrong_the_writer_practises_and_is_not_told_the_answer():
    model = learned_sorting(skill_model(**BY_HEART, practise=sorting))
    (practice,) = model.asked("practise")
    assert "apple fig" not in practice
    assert sort(model, LISTS[3]).correct


def test_unconfirmed_answers_make_a_skill_that_stays_on_probation():
    model = skill_model()
    results = [sort(model, words, confirmed=False) for words in [*LISTS, *LISTS]]
    assert [result.usage.calls for result in results] == [4] * 3 + [1] * 5
    assert not skills()[0]["trusted"]


def test_what_does_not_recur_costs_nothing_and_gets_the_baselines_requests():
    texts = ["Who wrote Emma?", "What is 17 squared?", "Name the longest river in Africa.", "Is a whale a fish?"]
    learned_sorting()
    sent = {}
    for learn in ("none", "skills"):
        model = skill_model(**BY_HEART)
        assert all(not ask(model, text, "x", settings={"learn": learn}).learning_usage.calls for text in texts)
        sent[learn] = model.texts
    assert sent["none"] == sent["skills"]


def test_the_librarian_backs_off_after_failed_attempts():
    model = skill_model(**BY_HEART)
    spent = [sort(model, f"a{n} b c{n} d{n} e{n}").learning_usage.calls for n in range(10)]
    assert [number for number, calls in enumerate(spent) if calls] == [2, 4, 8]
    assert skills() == []


GENERAL = "def solve(words):\n    return ' '.join(sorted(words.split()))\n\nprint(solve('b a'))"


def test_a_teacher_writes_the_skill_repairs_it_and_never_sees_the_held_out_tasks(server):
    server.will(program("def solve(words):\n    return words"), program(GENERAL))
    settings = {"teacher": "openai:wise", "base_url": server.url, "api_key": "none", "model": "openai:unused"}
    model = learned_sorting(skill_model(**BY_HEART), settings=settings)
    first, second = (json.dumps(request) for request in server.requests)
    assert [words in first + second for words in LISTS[:3]] == [False, False, True]
    assert "It failed" in second
    assert "print" not in command("skills", "show", skills()[0]["name"], "--json").json["code"]
    assert sort(model, LISTS[3]).used.skill


def test_a_function_that_hard_codes_the_answer_it_was_shown_is_rejected():
    def spelling_it_out(text):
        words = sorted(text.split("alphabetically: ")[1].splitlines()[0].split())
        return program(f"print(*{'/'.join(words)!r}.split('/'))")

    def copying(text):
        return program(f"def solve(words):\n    return {text.split('has to return: ')[1].splitlines()[0]!r}")

    model = skill_model(coder=spelling_it_out, write=copying)
    learned_sorting(model)
    assert skills() == []
    assert "it fails a test that its author was not shown" in NOTICES[0]


def test_a_low_score_from_the_critic_keeps_a_skill_out():
    learned_sorting(skill_model(review='{"review": "Doubtful.", "score": 0.79}'))
    assert skills() == []
    assert "the critic scored it 0.79" in NOTICES[0]


def test_a_skill_over_files_gives_the_new_files_answer_under_any_name():
    model = skill_model(coder=summing)
    results = [
        total(model, n, region, name=f"export_{n}.csv")
        for n, region in enumerate(("North", "South", "North", "East"), 1)
    ]
    assert results[-1].used.skill
    assert results[-1].correct


@pytest.mark.slow
def test_a_new_wording_is_learned_from_two_confirmed_tasks_with_no_new_code():
    model = learned_totals(fill=lambda text: json.dumps({"sales": text.split(" region.")[0].split()[-1]}))
    other = "Add up the total amount of sales for the {} region."
    first, second, third = (
        total(model, seed, region, other) for seed, region in enumerate(("South", "North", "East"), 4)
    )
    assert (first.used.skill, first.learning_usage.calls, second.used.skill) == (None, 0, None)
    assert (bool(third.used.skill), third.correct) == (True, True)
    assert [skill["version"] for skill in skills()] == [2]


@pytest.mark.slow
def test_a_condition_that_happened_to_change_nothing_is_not_learned_as_a_wording():
    model = learned_totals(fill='{"sales": "North"}')
    narrowed = SALES.replace("?", ", excluding returns?")
    assert total(model, 4, "North", narrowed).correct
    assert total(model, 5, "North", narrowed).correct
    assert total(model, 6, "North", narrowed).used.skill is None


def test_the_same_skill_proposed_again_refines_the_old_one_which_can_be_restored():
    def scaled(text):
        a, b = (word.strip(".") for word in text.split("Multiply ")[-1].split()[:3:2])
        return program(f"print({a} * {b})")

    model = skill_model(coder=scaled, fill='{"multiply": 0}')
    for a, b in ((11, 7), (12, 7), (13, 7), (14, 9)):
        assert not ask(model, f"Multiply {a} by {b}.", str(a * b)).used.skill
    (skill,) = skills()
    assert skill["version"] == 2
    assert ask(model, "Multiply 15 by 4.", "60").used.skill
    command("skills", "pin", skill["name"], "--version", 1)
    assert not ask(model, "Multiply 15 by 5.", "75").used.skill
    assert ask(model, "Multiply 15 by 7.", "105").used.skill


def test_a_run_that_wrote_a_file_never_becomes_a_skill():
    model = skill_model(coder=lambda text: sorting(text).replace("words =", "open('out.txt', 'w').write('x')\nwords ="))
    learned_sorting(model)
    assert skills() == []


def test_a_learned_skill_stays_with_its_namespace_and_subject_and_goes_when_a_run_is_forgotten():
    model, ann = skill_model(), {"subject": "Ann/../x"}
    first = sort(model, "pear quokka fig plum", context=ann)
    learned_sorting(model, context=ann)
    assert sort(model, LISTS[3], context=ann).used.skill
    for other in ({}, {"subject": "bob"}, {"namespace": "other", **ann}):
        assert not sort(model, LISTS[3], context=other).used.skill
    assert any(path.name == "tests.json" for path in files_holding("quokka"))
    command("skills", "pin", name := skills()[0]["name"], "--subject", ann["subject"])
    assert "is pinned or edited" in command("memory", "forget", first.run_id).err
    command("skills", "deprecate", name, "--subject", ann["subject"])
    command("memory", "forget", first.run_id)
    assert (files_holding("quokka"), skills()) == ([], [])
    sort(model, "up down left right", context=ann)
    assert len(skills()) == 1
    command("memory", "forget", "--subject", ann["subject"])
    assert (files_holding("up down"), skills()) == ([], [])


@pytest.mark.slow
def test_an_overturned_answer_is_no_example():
    model = skill_model()
    first = sort(model, LISTS[0])
    feedback(first.run_id, False)
    sort(model, LISTS[1])
    sort(model, LISTS[2])
    assert skills() == []


def test_a_frozen_run_uses_a_skill_and_notes_nothing():
    model = learned_sorting()
    before = skills()
    assert ask(model, SORT.format(LISTS[3]), settings={"frozen": True}).used.skill
    assert skills() == before


TOTALS = """import csv

def solve(region, files):
    rows = csv.DictReader(open(files[0]))
    return sum(int(r["amount"]) for r in rows if (r["region"], r["status"]) == (region, "paid"))"""


@pytest.mark.slow
def test_tasks_in_different_words_get_declared_parameters_and_the_same_code_again_is_one_skill():
    declared = {"name": "Regional sales", "description": "Totals sales.", "parameters": [{"name": "region"}]}
    model = skill_model(coder=summing, declare=json.dumps(declared), write=program(TOTALS))
    model.says["fill"] = lambda text: json.dumps({"region": re.search("North|South|East", text)[0]})
    wordings = [
        SALES,
        "For {}, what is the total amount of sales?",
        "Tell me how much the total amount of sales is in {}.",
    ]
    for seed, (region, wording) in enumerate(zip(("North", "South", "East"), wordings, strict=True), 1):
        total(model, seed, region, wording, type="sales")
    assert [total(model, 4, "East", wording).used.skill for wording in wordings] == ["regional-sales"] * 3
    narrowed = [wording.replace("total amount of", "total amount of not voided") for wording in wordings]
    for seed, (region, wording) in enumerate(zip(("North", "South", "East"), narrowed, strict=True), 5):
        assert not total(model, seed, region, wording, type="sales").used.skill
    assert [(skill["name"], skill["version"]) for skill in skills()] == [("regional-sales", 2)]
    assert all(total(model, 9, "South", wording).usage.calls == 1 for wording in (narrowed[0], wordings[0]))


@pytest.mark.slow
@pytest.mark.parametrize("condition", ["s2", "combined"])
def test_an_evaluation_counts_a_skills_answer_for_the_skill_alone(server, condition):
    model = skill_model()
    server.will(*[lambda request: model.invoke([m["content"] for m in request["messages"]]).text] * 14)
    rows = ({"task": SORT.format(words), "expected": " ".join(sorted(words.split()))} for words in LISTS)
    Path("tasks.jsonl").write_text("\n".join(map(json.dumps, rows)))
    assert command("eval", "tasks.jsonl", "--conditions", condition, "--out", "out", *server.flags).code == 0
    records = read_records(Path("out"))
    assert [(r.correct, r.learning_usage.calls) for r in records[2:]] == [(True, 1), (True, 0)]
    assert "skill" not in records[2].interventions and records[3].interventions == {"skill": 1}
