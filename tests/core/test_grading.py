import pytest

from evomagentic.core.grading import matches


@pytest.mark.parametrize(
    ("answer", "key", "right"),
    [
        ("$1,250.00", "1250", True),
        ("3 boxes of 6 make 18.", "18", True),
        ("18 is wrong; it is 19", "18", False),
        ("\N{MINUS SIGN}4", "-4", True),
        ("4", "-4", False),
        ("10-4", "-4", False),
        ("0.30000000000000004", ".3", True),
        ("2432902008176640001", "2432902008176640000", False),
        ("25", "25%", True),
        (' "Paris". ', "paris", True),
        ("Not Paris", "Paris", False),
        ("", "0", False),
    ],
)
def test_an_answer_is_compared_with_its_key(answer, key, right):
    assert matches(answer, key) is right
