import pytest

from evomagentic import feedback
from support.memory_tasks import SORT, coded, memories, run


@pytest.mark.parametrize(
    ("right", "last_line"), [("fig, pear", "print(', '.join(map(str, sorted(words))))"), ("pear fig", "")]
)
def test_a_program_with_the_right_items_in_the_wrong_form_becomes_a_mended_example(right, last_line):
    result, _ = run(coded("words = ['pear', 'fig']\nprint(sorted(words))", ""), SORT.format("pear fig"))
    feedback(result.run_id, False, answer=right)
    assert [entry["good"] for entry in memories()] == [bool(last_line)]
    _, model = run(coded("print('ash oak')", ""), SORT.format("oak ash"))
    assert last_line in model.sent("coder") and "print(sorted(words))" not in model.sent("coder")


@pytest.mark.parametrize(
    ("typed", "shown"),
    [
        ("['pear', 'fig', 'apple']", "'pear fig apple'.split(' ')"),
        ("['fig', 'pear', 'apple']", "['fig', 'pear', 'apple']"),
    ],
)
def test_a_list_that_was_retyped_from_a_row_of_the_task_is_shown_as_that_row(typed, shown):
    result, _ = run(coded(f"print(*sorted({typed}))", "apple fig pear"), SORT.format("pear fig apple"))
    feedback(result.run_id, True)
    _, model = run(coded("print('ash oak')", "ash oak"), SORT.format("oak ash"))
    assert f"print(*sorted({shown}))" in model.sent("coder")
