from collections import Counter

import pytest

from evomagentic.core.errors import InputError
from evomagentic.evals.benchmarks.mmlu import SHARES
from evomagentic.evals.benchmarks.registry import MIXES, names
from evomagentic.evals.benchmarks.stream import load_stream


def sums(count, sentences):
    return [
        {"question": f"What is {n} + 1?", "answer": "A step.\n" * sentences + f"#### {n + 1}"} for n in range(count)
    ]


def strata(examples):
    return Counter(example.stratum for example in examples)


@pytest.fixture
def gsm8k(write):
    return write("gsm8k/test.jsonl", sums(30, 6) + sums(30, 2) + sums(30, 4))


def test_the_file_its_folder_and_the_parent_give_the_same_stream(gsm8k, data, write):
    write("gsm8k/train.jsonl", sums(5, 6))
    write("medqa/test.jsonl", [{"other": 1}])
    first, *others = (load_stream("gsm8k", path, 10, 0).examples for path in (gsm8k, gsm8k.parent, data))
    assert others == [first, first]


def test_a_seed_fixes_the_order_and_a_longer_stream_extends_it(gsm8k):
    ten = load_stream("gsm8k", gsm8k, 10, 1).examples
    assert load_stream("gsm8k", gsm8k, 20, 1, held_out=5).examples[:10] == ten
    assert load_stream("gsm8k", gsm8k, 10, 2).examples != ten


def test_stream_and_held_out_part_are_disjoint_and_both_keep_the_shares(gsm8k):
    stream = load_stream("gsm8k", gsm8k, 20, 0, held_out=10)
    assert strata(stream.examples) == {"hard": 14, "easy": 6}
    assert strata(stream.held_out) == {"hard": 7, "easy": 3}
    assert len({example.id for example in stream.examples + stream.held_out}) == 30


def test_other_tasks_stand_in_throughout_when_the_strata_run_out(gsm8k):
    stream = load_stream("gsm8k", gsm8k, None, 0, held_out=10)
    assert (len(stream.examples), len(stream.held_out)) == (80, 10)
    assert strata(stream.examples[:40])["medium"] > 5


def test_math_draws_ten_hard_and_four_easy_of_each_subject(write):
    pytest.importorskip("math_verify")
    rows = [{"problem": "?", "answer": "1", "subject": s, "level": n % 5 + 1} for s in "XY" for n in range(40)]
    stream = load_stream("math", write("test.jsonl", rows), 28, 0)
    assert strata(stream.examples) == {"X/hard": 10, "X/easy": 4, "Y/hard": 10, "Y/easy": 4}


def test_mmlu_draws_eighteen_weighted_subjects(write, data):
    for subject in [*SHARES, "anatomy"]:
        write(f"mmlu/test/{subject}_test.csv", "Which?,w,x,y,z,A\n" * 12)
    assert strata(load_stream("mmlu", data, 100, 0).examples) == SHARES
    assert len(SHARES) == 18


def test_gpqa_favours_each_subjects_long_questions_and_shuffles_the_options(write, data):
    header = "Question,Correct Answer,Incorrect Answer 1,Incorrect Answer 2,Incorrect Answer 3,High-level domain\n"
    rows = (f"{'Why ' * n}?,right,x,y,z,{subject}\n" for subject in ("Physics", "Biology") for n in range(20))
    write("gpqa/gpqa_diamond.csv", header + "".join(rows))
    examples = load_stream("gpqa", data, 20, 0).examples
    assert strata(examples) == {"Physics/hard": 7, "Physics/easy": 3, "Biology/hard": 7, "Biology/easy": 3}
    assert all((example.text.count("Why") >= 10) == example.stratum.endswith("hard") for example in examples)
    assert all(f"({example.expected}) right" in example.text for example in examples)
    assert len({example.expected for example in examples}) > 2


def test_drop_draws_hard_easy_and_span_questions(write):
    kinds = (("How many more?", "3"), ("How many goals?", "3"), ("Who won?", "the hosts"))
    rows = [{"context": f"Passage: A game.\nQuestion: {q}\nAnswer:", "ref_text": key} for q, key in kinds] * 10
    stream = load_stream("drop", write("drop_v0_dev.jsonl.gz", rows), 10, 0)
    assert strata(stream.examples) == {"hard": 5, "easy": 2, "spans": 3}


def test_the_recurring_stream_takes_turns_among_five_tasks(write, data):
    for part in MIXES["recurring"][:4]:
        write(f"bbh/{part[4:]}.json", {"examples": [{"input": "1 + 1 =", "target": "2"}] * 4})
    write("stbench/x/direction_determination.jsonl", [{"Question": "(1) Up, (2) Down.", "Answer": 1}] * 3)
    stream = load_stream("recurring", data, 7, 0, held_out=3)
    assert [example.benchmark for example in stream.examples + stream.held_out] == [*MIXES["recurring"]] * 2
    assert len(load_stream("recurring", data, None, 0).examples) == 15
    with pytest.raises(InputError, match="direction_determination has 3 tasks, but 4 are needed"):
        load_stream("recurring", data, 20, 0)


def test_each_part_of_a_mix_is_graded_by_its_own_benchmark(gsm8k, data, tmp_path):
    stream = load_stream("gsm8k, office:errors", data, 4, 0)
    assert [example.benchmark for example in stream.examples] == ["gsm8k", "office:errors"] * 2
    for number, example in enumerate(stream.examples):
        task = stream.prepare(example, tmp_path / str(number))
        assert task.type is None
        assert stream.grade(example, example.expected, task, None).correct
        stream.save(example, task, "answer", tmp_path / "saved", "model")
    assert not (tmp_path / "saved").exists()


@pytest.mark.parametrize(
    ("spec", "n", "held_out", "message"),
    [
        ("gsm8k", 85, 10, "has 90 tasks, but 95 are needed"),
        ("gsm8k", None, 90, "too few to hold out"),
        ("gsm8k", 0, 0, "at least 1"),
        ("gsm9k", 1, 0, "Did you mean gsm8k"),
        ("missing.csv", 1, 0, "neither a benchmark nor a task file"),
        ("gsm8k:hard", 1, 0, "no named tasks"),
        ("gsm8k,gsm8k", 1, 0, "more than once"),
        ("office,office:errors", 40, 0, "more than once"),
        ("office:lunch", 1, 0, "Choose from: revenue"),
        ("gaia", 1, 0, "holds no gaia data"),
    ],
)
def test_a_request_that_cannot_be_met_says_why(gsm8k, data, spec, n, held_out, message):
    with pytest.raises(InputError, match=message):
        load_stream(spec, data, n, 0, held_out)


def test_the_names_include_both_streams():
    assert {"gsm8k", "swebench", "recurring", "office"} <= set(names())


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
@pytest.mark.parametrize("spec", ["gsm8k", "mmlu"])
def test_a_file_saved_on_windows_reads_the_same(gsm8k, write, spec, encoding):
    path = gsm8k if spec == "gsm8k" else write("law_test.csv", '"Two\nlines?",w,x,y,z,A\nCafé?,w,x,y,z,B\n')
    before = load_stream(spec, path, None, 0).examples
    path.write_bytes(path.read_text(encoding="utf-8").replace("\n", "\r\n").encode(encoding))
    assert load_stream(spec, path, None, 0).examples == before


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"", "holds no gsm8k tasks"),
        (b'{"problem": "?"}', "Record 1 .* no field 'answer'"),
        (b'{"question": "?", "answer": "#### 1"}\n{"question": "?", "answer": "1"}', "Record 2 .* no ####"),
        (b'{"question": "?", "answer": "#### 1"}\n{"question": ', "Line 2 .* not JSON"),
        (b"<html>", "Line 1 .* not JSON"),
        (b"[1, 2]", "does not hold JSON objects"),
        (b"PK\x03\x04\xff\xff", "not UTF-8"),
        (b"\x1f\x8b\x08", "cannot be read"),
        (b"version https://git-lfs.github.com/spec/v1", "Git LFS pointer"),
    ],
)
def test_a_wrong_file_is_refused_with_the_cause(data, content, message):
    (data / "test.jsonl").write_bytes(content)
    with pytest.raises(InputError, match=message):
        load_stream("gsm8k", data, 1, 0)
