"""Each benchmark, in each of its layouts, from file to grade."""

import csv
from concurrent.futures import ThreadPoolExecutor

import pytest

from evomagentic.core.errors import InputError
from evomagentic.evals.benchmarks.stream import load_stream

SUM = {"question": "How many?", "answer": "Add.\n#### 1,200"}
SPANS = {"number": "", "spans": ["Red Team", "Blue"], "date": {"day": "", "month": "", "year": ""}}
DATE = {"number": "", "spans": [], "date": {"day": "3", "month": "May", "year": "1901"}}
PAIR = {"question": "Who?", "query_id": "q", "answer": SPANS}
PAGE = {"id": "p", "pre_text": ["Sales rose ."], "post_text": ["."], "table": [["year", "sales"], ["2001", "8"]]}
HOP = {"question": "Where?", "answer": "the Old Mill"}
MED = {"question": "Which?", "options": {"A": "rest", "B": "water"}, "answer_idx": "B"}


def bbh(question, key):
    return {"examples": [{"input": question, "target": key}]}


LAYOUTS = [
    ("gsm8k", "test.jsonl", [SUM], ["1200", "It is $1,200.00."], ["120", "1200 or 5"]),
    ("gsm8k", "main/test-0.parquet", [SUM], ["1200"], ["-1200"]),
    ("mmlu", "test/law_test.csv", 'Which?,"w, x",None,y,z,B\n', ["B", "None"], ["A", "A B C D"]),
    ("mmlu", "all/test-0.parquet", [{"question": "?", "choices": [*"wxyz"], "answer": 2, "subject": "law"}], "C", "B"),
    ("medqa", "questions/US/test.jsonl", [MED], ["Answer: B"], ["A"]),
    (
        "drop",
        "drop_dataset_dev.json",
        {"p1": {"passage": "A game.", "qa_pairs": [PAIR | {"validated_answers": [DATE]}]}},
        ["Blue; the red team", "Red Team and Blue", "3 May 1901"],
        ["Blue", "4 May 1901"],
    ),
    (
        "drop",
        "drop_validation.parquet",
        [PAIR | {"passage": "A game.", "validated_answers": {field: [value] for field, value in DATE.items()}}],
        ["Blue, Red Team", "3 May 1901"],
        ["Blue; Red Team; Green"],
    ),
    (
        "drop",
        "drop_v0_dev.jsonl.gz",
        [{"context": "Passage: A game.\nQuestion: Who?\nAnswer:", "ref_text": "Red and Blue|1200"}],
        ["Blue; Red", "1,200", "1200.0"],
        ["Red", "12000"],
    ),
    ("gaia", "metadata.jsonl", [{"task_id": "t", "Question": "?", "Final answer": "1200"}], ["$1,200"], ["1200 kg"]),
    ("gaia", "metadata.jsonl", [{"task_id": "t", "Question": "?", "Final answer": "a, 2"}], ["A; 2.0"], ["2, a", "a"]),
    (
        "gaia",
        "metadata.parquet",
        [{"task_id": "t", "Question": "?", "Final answer": "Sea-gull"}],
        ["seagull"],
        ["gull"],
    ),
    ("bbh", "word_sorting.json", bbh("Sort: b a", "a b"), ["a, b", "['a', 'b']", "1. a\n2. b"], ["b a", "a b c"]),
    ("bbh", "dyck_languages.json", bbh("Close: ( [", "] )"), ["] )", "])"], [") ]"]),
    ("bbh", "dates.json", bbh("When?\nOptions:\n(A) 01/02/1990\n(B) 02/02/1990", "(B)"), ["B", "02/02/1990"], ["(A)"]),
    ("bbh", "navigate.json", bbh("Back at the start?", "No"), ["no.", "Answer: No"], ["Yes"]),
    ("bbh:sums", "sums/test-0.parquet", [{"input": "1 - 3 =", "target": "-2"}], ["1 - 3 = -2"], ["2"]),
    ("hotpotqa", "dev_distractor.json", [HOP | {"_id": "h", "context": [["T", ["S."]]]}], ["old mill"], ["mill"]),
    (
        "hotpotqa",
        "distractor/validation-0.parquet",
        [HOP | {"id": "h", "answer": "yes", "context": {"title": ["T"], "sentences": [["S."]]}}],
        ["Yes."],
        ["no"],
    ),
    ("finqa", "test.json", [PAGE | {"qa": {"question": "?", "exe_ans": 0.14286}}], ["0.142857", "14.286%"], ["0.14"]),
    ("finqa", "data/test-0.parquet", [PAGE | {"question": "?", "exe_ans": "yes"}], ["Yes"], ["no", "1"]),
    ("webquestions", "test.json", [{"qText": "?", "answers": ["Red", "Sky Blue"]}], ["sky blue, red"], ["Red"]),
    (
        "webquestions",
        "webquestions.examples.test.json",
        [{"utterance": "?", "targetValue": '(list (description "Sky Blue") (description Red))'}],
        ["Red and Sky Blue"],
        ["Red; Sky Blue; Green"],
    ),
    (
        "webquestions",
        "data/test-0.parquet",
        [{"question": "?", "answers": ["Oslo, Norway"]}],
        ["Oslo, Norway"],
        ["Oslo"],
    ),
    (
        "wikitablequestions",
        "data/test-0.parquet",
        [{"id": "n", "question": "?", "answers": ["Málaga", "1,200"], "table": {"header": ["a"], "rows": [["b"]]}}],
        ["1200; malaga (Spain)", "Malaga, 1,200"],
        ["Malaga", "Malaga; 1200; Oslo"],
    ),
    (
        "stbench:point_region",
        "basic/x/point_region_2regions.jsonl",
        [{"Question": "Question: Region 1: [] Region 2: [] Where? Answer: It is in Region ", "Answer": 2}],
        ["2", "The point falls in Region 2."],
        ["1", "Region 1 or Region 2"],
    ),
    ("stbench", "rush.jsonl", [{"Question": "Busy?\nAnswer: The answer is '", "Answer": "No"}], ["No"], ["Yes"]),
    ("stbench", "trajectory_classification.jsonl", [{"Question": "What is it?", "Answer": 2}], ["bike"], ["car"]),
]


@pytest.mark.parametrize(("spec", "name", "content", "right", "wrong"), LAYOUTS, ids=[row[1] for row in LAYOUTS])
def test_right_answers_pass_and_wrong_ones_fail(write, only, spec, name, content, right, wrong):
    write(name, content)
    example, task, grade = only(spec)
    assert task.text == example.text
    assert "Answer:" not in task.text
    for answer in [example.expected, *right]:
        assert (grade(answer).correct, grade(answer).score) == (True, 1), answer
    for answer in ["", "banana", *wrong]:
        assert grade(answer).correct is False, answer


def test_partial_answers_get_the_official_f1(write, only):
    write("drop/drop_dataset_dev.json", {"p": {"passage": "A game.", "qa_pairs": [PAIR]}})
    write("hotpotqa/dev_distractor.json", [HOP | {"_id": "h", "context": []}])
    write("webquestions/test.json", [{"qText": "?", "answers": ["Red", "Blue", "Green"]}])
    assert only("drop")[2]("Blue; Red").score == 0.83
    assert only("hotpotqa")[2]("a mill").score == pytest.approx(2 / 3)
    assert only("webquestions")[2]("Red; Pink").score == pytest.approx(0.4)


def test_drop_gives_nothing_for_the_right_words_with_the_wrong_number(write, only):
    write("drop_v0_dev.jsonl", [{"context": "Passage: A game.\nQuestion: Which?\nAnswer:", "ref_text": "20-yard pass"}])
    assert only("drop")[2]("30 yard pass").score == 0


@pytest.mark.parametrize(
    ("key", "right", "wrong"),
    [
        (r"\frac{1}{2}", ["0.5", r"So we get $\boxed{\dfrac12}$ in 3 steps.", "The answer is 1/2."], ["2"]),
        (r"3\sqrt{2}", ["3*sqrt(2)", r"The side is $\sqrt{18}$.", "So it is 3*sqrt(2)"], ["3", ""]),
        (r"10,\!080", ["10080", "10,080"], ["80"]),
        ("2", ["x = 2", "She has 2 apples left."], ["1 or 2", "3*pi + 2", "2 pi"]),
    ],
)
def test_math_accepts_equivalent_forms(write, only, key, right, wrong):
    pytest.importorskip("math_verify")
    row = {
        "problem": "?",
        "solution": rf"Not \boxed{{0}} but $\boxed{{{key}}}$.",
        "type": "Algebra",
        "level": "Level 5",
    }
    write("MATH/test/algebra/7.json", row)
    example, _, grade = only("math")
    assert (example.id, example.expected, example.stratum) == ("Algebra-7", key, "Algebra/hard")
    assert [answer for answer in right + wrong if grade(answer).correct] == right


def test_math_is_graded_off_the_main_thread_too(write, only):
    pytest.importorskip("math_verify")
    write("test.jsonl", [{"problem": "?", "answer": r"\frac{1}{2}", "subject": "Algebra", "level": 1}])
    with ThreadPoolExecutor(1) as pool:
        assert pool.submit(only("math")[2], "0.5").result().correct


def test_a_table_is_attached_as_ordinary_csv(write, only):
    write(
        "data/pristine-unseen-tables.tsv", 'id\tutterance\tcontext\ttargetValue\nn\t"how" long?\tcsv/1.csv\t17 years\n'
    )
    with pytest.raises(InputError, match=r"csv/1\.csv .* is missing"):
        only("wikitablequestions")
    write("csv/1.csv", '"Height","Note"\n"6\'4\\"","a\\\\b\nc"\n')
    _, task, grade = only("wikitablequestions")
    with task.files[0].open(newline="") as file:
        assert list(csv.reader(file)) == [["Height", "Note"], ["6'4\"", "a\\b\nc"]]
    assert [grade(answer).correct for answer in ("17", "17 years", "17 days")] == [True, True, False]


def test_the_tagged_file_gives_the_official_canonical_values(write, only):
    header = "id\tutterance\tcontext\ttargetValue\ttargetCanon\n"
    write("tagged/data/pristine-unseen-tables.tagged", header + "n\t?\tcsv/1.csv\t2 million|a\\pb\t2000000.0|a\\pb\n")
    write("csv/1.csv", '"a"\n')
    assert only("wikitablequestions")[2]("2000000; a|b").correct


def test_a_gaia_attachment_is_copied_away_from_the_keys(write, only):
    write("2023/test/metadata.jsonl", [{"task_id": "u", "Question": "?", "Final answer": "?"}])
    write(
        "2023/validation/metadata.jsonl", [{"task_id": "t", "Question": "?", "Final answer": "7", "file_name": "t.txt"}]
    )
    with pytest.raises(InputError, match=r"attachment .*t\.txt is missing"):
        only("gaia")
    write("2023/validation/t.txt", "notes")
    [file] = only("gaia")[1].files
    assert file.read_text() == "notes"
    assert list(file.parent.iterdir()) == [file]


def test_gaias_private_split_is_ungraded(write, only):
    write("metadata.jsonl", [{"task_id": "u", "Question": "?", "Final answer": "?"}])
    assert only("gaia")[2]("?").correct is None


@pytest.mark.parametrize(("spec", "message"), [("stbench:inflow_prediction", "an error"), ("stbench:x", "Choose from")])
def test_an_stbench_task_without_accuracy_or_data_is_refused(write, data, spec, message):
    write("inflow_prediction.jsonl", [{"Question": "?", "Answer": [1, 2]}])
    with pytest.raises(InputError, match=message):
        load_stream(spec, data, 1, 0)
