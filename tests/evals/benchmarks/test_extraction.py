import pytest

from evomagentic.evals.benchmarks.choices import chosen_option, chosen_word
from evomagentic.evals.benchmarks.extraction import final_answer, final_number

METALS = {"A": "iron", "B": "copper", "C": "tin", "D": "Both A and B"}
ROADS = {"1": "road 3", "2": "road 5", "3": "road 6"}
COMPASS = {"1": "North", "2": "Northeast", "3": "East"}


@pytest.mark.parametrize(
    ("reply", "answer"),
    [
        ("Lisbon", "Lisbon"),
        ("Porto is smaller.\r\nThe answer is St. Louis.", "St. Louis"),
        ("Answer: Porto\nWait, that is wrong.\n**Final Answer:** Lisbon\n\nHope this helps!", "Lisbon"),
        ("### Final Answer\n\nLisbon", "Lisbon"),
        ("The final answer is:\n\\[\n\\boxed{\\text{Lisbon}}\n\\]", "Lisbon"),
        ("<think>The answer is Porto.</think>\nLisbon", "Lisbon"),
        ("The capital of Portugal is **Lisbon**.\n\nTERMINATE", "Lisbon"),
        ("rows read: 12\nLisbon\n", "Lisbon"),
        ("These cities qualify:\n- Lisbon\n- Porto", "Lisbon\nPorto"),
        ("Sorted list: ant bee", "ant bee"),
        ("```\nLisbon\n```", "Lisbon"),
        ("", ""),
    ],
)
def test_the_answer_is_found_in_any_kind_of_reply(reply, answer):
    assert final_answer(reply) == answer


@pytest.mark.parametrize(
    ("reply", "number"),
    [
        ("-18", -18),
        ("3 * 6 = 18, so she has $1,800.50.", 1800.5),
        ("The answer is 18 because 3 * 6 is not 20.", 18),
        ("The answer is 18. That took 2 steps.", 18),
        ("Answer: 18 (3 boxes of 6)", 18),
        ("Answer: 3 * 6 = 18", 18),
        ("So we get \\boxed{\\$1{,}800} after 2 days.", 1800),
        ("She earns **$18** in 2 days.", 18),
        ("**Step 2:** the total is 18", 18),
        ("2**3 + 5**1 + 5 = 18", 18),
        ("She has 18 left.\n\nLet me know if you need more.", 18),
        ("The answer is found by adding.\n9 + 9 = 18", 18),
        ("Answer:\n9 + 9 = 18\n\nThen she doubles it.\n\nSo she has 36.", 36),
        ("work\n#### 18", 18),
        ("I cannot tell.", None),
    ],
)
def test_the_number_is_the_last_of_the_answer(reply, number):
    assert final_number(reply) == number


@pytest.mark.parametrize(
    ("reply", "options", "label"),
    [
        ("B", METALS, "B"),
        ("b.", METALS, "B"),
        ("(B) copper", METALS, "B"),
        ("**B. copper**", METALS, "B"),
        ("Copper", METALS, "B"),
        ("D) Both A and B", METALS, "D"),
        ("Both A and B", METALS, "D"),
        ("(A) rusts and (C) is soft. The answer is (B).", METALS, "B"),
        ("The answer is B because option A rusts.", METALS, "B"),
        ("Answer: A good conductor is copper", METALS, "B"),
        ("B\n\nA. iron rusts\nC. tin is soft", METALS, "B"),
        ("A. iron rusts\nB. copper conducts\nC. tin is soft\nSo I choose B.", METALS, "B"),
        ("A. iron rusts quickly.\nSo the best one is (B).", METALS, None),
        ("It is option B, not option A.", METALS, "B"),
        ("A metal is needed here.", METALS, None),
        ("It is not (A).", METALS, None),
        ("A or B", METALS, None),
        ("The answer is A, B, C, D", METALS, None),
        ("A\nB\nC\nD", METALS, None),
        ("(A) iron\n(B) copper\n(C) tin\n(D) Both A and B", METALS, None),
        ("Answer: (A) iron\n(B) copper\n(C) tin\n(D) Both A and B", METALS, None),
        ("Answer: A) iron B) copper C) tin", METALS, None),
        ("A. iron, B. copper, C. tin", METALS, None),
        ("iron, copper, tin", METALS, None),
        ("", METALS, None),
        ("3", ROADS, "3"),
        ("road 3", ROADS, "1"),
        ("The answer is (3) road 6", ROADS, "3"),
        ("The distance is 2.5 km.", ROADS, None),
        ("B lies to the northeast of A.", COMPASS, "2"),
        ("1. Compare longitudes.\n2. Compare latitudes.\nAnswer: Option (3)", COMPASS, "3"),
    ],
)
def test_only_a_single_chosen_option_counts(reply, options, label):
    assert chosen_option(reply, options) == label


@pytest.mark.parametrize(
    ("reply", "word"),
    [
        ("Yes", "yes"),
        ("No, it is too slow.", "no"),
        ("No it is not", "no"),
        ("Yes, there is no doubt.", "yes"),
        ("No one was hurt, so the answer is yes.", "yes"),
        ("There is no way to tell.", None),
        ("yes or no", None),
        ("- Yes\n- No", None),
        ("Nobody knows.", None),
    ],
)
def test_only_a_single_verdict_counts(reply, word):
    assert chosen_word(reply, ("yes", "no")) == word


def test_a_verdict_is_not_found_inside_its_opposite():
    assert chosen_word("The argument is invalid.", ("valid", "invalid")) == "invalid"
    assert chosen_word("The argument is not valid.", ("valid", "invalid")) is None
