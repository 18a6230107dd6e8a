import pytest

from evomagentic.core.errors import InputError
from evomagentic.evals.benchmarks.stream import load_stream


@pytest.mark.parametrize(
    ("key", "right", "wrong"),
    [
        ("Oslo", "Let me see.\nThe answer is oslo.", "Not Oslo"),
        ("12.5", "It costs $12.50.", "The answer is 3. Not 12.5"),
    ],
)
def test_an_answer_is_matched_with_the_users_key(write, only, key, right, wrong):
    example, task, grade = only(str(write("my,tasks.csv", f"id,task,expected,type\nq1,Which?,{key},lookup\n")))
    assert (example.benchmark, example.id, task.text, task.type) == ("my,tasks", "q1", "Which?", "lookup")
    assert (grade(right).correct, grade(wrong).correct) == (True, False)


def test_a_task_without_a_key_is_ungraded_and_keeps_its_check(write, only):
    _, task, grade = only(str(write("tasks.jsonl", [{"task": "Fix it", "check": "make test"}])))
    assert task.check == "make test"
    assert grade("Done").correct is None


def test_a_run_gets_a_copy_of_the_workspace_without_any_keys(write, data):
    write("notes.txt", "original")
    write("earlier/manifest.json", "{}")
    write("earlier/records.jsonl", "")
    path = write("tasks.jsonl", [{"task": "Edit", "workspace": ".", "files": ["notes.txt"], "expected": "7"}])
    stream = load_stream(str(path), None, 1, 0)
    task = stream.prepare(stream.examples[0], data / "run")
    assert list(task.workspace.iterdir()) == list(task.files) == [data / "run" / "workspace" / "notes.txt"]


@pytest.mark.parametrize(("files", "message"), [("gone.txt", r"Line 3 .*gone\.txt"), ("tasks.csv", "Line 3 .*keys")])
def test_a_bad_row_is_an_error_that_names_its_line(write, files, message):
    path = write("tasks.csv", f"task,files\nFirst,\nSecond,{files}\n")
    with pytest.raises(InputError, match=message):
        load_stream(str(path), None, 1, 0)
