import pytest

from evomagentic import feedback
from support.remembering import SORT, coded, memories, run


@pytest.mark.parametrize(
    ("right", "last_line"), [("fig, pear", "print(', '.join(map(str, sorted(words))))"), ("pear fig", "")]
)
def test_a_program_with_the_right_items_in_the_wrong_form_becomes_a_mended_example(right, last_line):
    result, _ = run(coded("words = ['pear', 'fig']\nprint(sorted(words))", ""), SORT.format("pear fig"))
    feedback(result.run_id, False, answer=right)
    assert [entry["good"] for entry in memories()] == [bool(last_line)]
    _, model = run(coded("print('ash oak')", ""), SORT.format("oak ash"))
    assert last_line in model.sent(1) and "print(sorted(words))" not in model.sent(1)
