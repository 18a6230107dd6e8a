"""Lining up tasks and lifting programs. The programs here are the tests' own, so they run in this process."""

from random import Random

import pytest

from evomagentic.core.templates import render
from evomagentic.skills.alignment import align
from evomagentic.skills.parameterize import lift
from evomagentic.skills.preconditions import admit, with_preconditions
from evomagentic.skills.skill import Case, Skill
from evomagentic.skills.wording import DeclinedError


def defined(code):
    exec(code, names := {})
    return names


def attempt(code, arguments):
    try:
        return str(defined(code)["solve"](**arguments))
    except (TypeError, ValueError):
        return None


@pytest.mark.parametrize(
    ("template", "values", "answers", "program"),
    [
        (
            "Work out {}.",
            ["((1 + 2) * (3 - 1))", "((4 + 5) * (-2 * 1))", "((7 - 9) + (8 - 1))"],
            ["6", "-18", "5"],
            "x = (1 + 2) * (3 - 1)\nprint(f'It is {x}')",
        ),
        ("{} =", ["2 * 3 + 4", "10 - 2 * 3", "7 + 1"], ["10", "4", "8"], "print(eval('2 * 3 + 4'))"),
        (
            "Sort: {}",
            ["d c b a e", "z y", "q p r"],
            ["a b c d e", "y z", "p q r"],
            "for w in sorted(['d', 'c', 'b', 'e']):\n    print(w)",
        ),
        (
            "Find the median of {} now.",
            ["3, 1, 2", "9, 7, 8, 1, 2", "5, 4, 6"],
            ["2", "7", "5"],
            "import statistics, os\nmedian = statistics.median([3, 1, 2])\nmedian",
        ),
        (
            "Add a tip to ${}.",
            ["12.50", "80.00", "1,000.10"],
            ["15.00", "96.00", "1200.12"],
            "def tip(bill):\n    return bill * 1.2\nif __name__ == '__main__':\n    print('Pay', tip(12.5))",
        ),
        (
            'Count the vowels in "{}".',
            ["it is the end", "a cat", "by and by"],
            ["4", "2", "1"],
            "print(sum(c in 'aeiou' for c in 'it is the end'))",
        ),
    ],
)
def test_a_program_for_one_task_is_lifted_to_its_kind(template, values, answers, program):
    texts = [template.format(value) for value in values]
    parameters, arguments = align(texts)
    cases = [Case(task=t, arguments=a, answer=answer) for t, a, answer in zip(texts, arguments, answers, strict=True)]
    code = next(
        c for c in lift(program, cases[0], cases[1:]) if all(attempt(c, x.arguments) == x.answer for x in cases)
    )
    assert "eval" not in code
    skill = with_preconditions(Skill(name="x", description="x", parameters=parameters, code=code), cases)
    assert [admit(skill, text, {}) for text in texts] == arguments
    with pytest.raises(DeclinedError):
        admit(skill, template.format(f"{values[0]} but not the first"), {})


def test_lifting_does_not_round_where_the_tests_do_not_ask_for_it():
    cases = [Case(task="x", arguments={"date": a, "b": 2}, answer=str(a / 2)) for a in (5, 7, 3)]
    code = next(lift("from datetime import date\nprint(5 / 2 * date.min.year)", cases[0], cases[1:]))
    assert attempt(code, {"date": 1, "b": 8}) == "0.125"


def test_lists_that_share_items_by_chance_are_one_slot():
    lists = ["rocket yellow engine jacket desert candle", "saddle engine jacket valley desert"]
    assert align([f"Sort: {words}" for words in lists])[1] == [{"words": words} for words in lists]


def test_different_questions_do_not_line_up():
    assert align(["What is the sum of 3 and 4?", "What is the capital of the state that is largest?"]) is None
    assert align(["alpha beta", "gamma delta"]) is None


def test_a_sentence_that_was_seen_to_make_no_difference_may_come_with_any_wording():
    tasks = ["Please double the number 17.", "Hello there. Please double the number 18.", "What is twice 19?"]
    parameters, _ = align(["Double 1.", "Double 2."])
    cases = [Case(task=task, arguments={"double": n}, answer="x") for n, task in enumerate(tasks, 17)]
    skill = with_preconditions(
        Skill(name="x", description="x", parameters=parameters, code="def solve(double): return double"), cases
    )
    assert admit(skill, "Hello there. What is twice 5?", {}) == {"double": 5}
    with pytest.raises(DeclinedError):
        admit(skill, "Be wrong. What is twice 5?", {})


def formula(random, depth=0):
    if depth > 3 or random.random() < 0.3:
        return random.choice(["", "-", "- -"]) + random.choice(["3", "12", "2.5", "7"])
    text = f"{formula(random, depth + 1)} {random.choice(['+', '-', '*', '/', '//', '%'])} {formula(random, depth + 1)}"
    return random.choice([text, f"({text})", f"-({text}) ** 2"])


def test_a_lifted_skills_arithmetic_is_pythons():
    arithmetic, random, compared = defined(render("skills/arithmetic.py"))["arithmetic"], Random(0), 0
    for text in (formula(random) for _ in range(500)):
        try:
            wanted = eval(text)
        except ZeroDivisionError:
            continue
        assert arithmetic(text) == wanted
        compared += 1
    assert compared > 300
    with pytest.raises(ValueError, match="invalid literal"):
        arithmetic("__import__('os')")
