import pytest

from evomagentic.backends.sandbox.choose import choose_sandbox

PROBLEM = {
    "task_id": "Own/0",
    "prompt": 'import math\n\n\ndef half(n):\n    """Half of n, rounded down."""\n',
    "entry_point": "half",
    "canonical_solution": "    return n // 2\n",
    "test": "def check(candidate):\n    assert candidate(5) == 2\n",
}


@pytest.fixture(autouse=True)
def problem(write):
    write("HumanEval.jsonl.gz", [PROBLEM])


@pytest.mark.parametrize(
    "answer",
    [
        "def half(n):\n    return math.floor(n / 2)",
        "Here:\n```python\ndef half(n):\n    return n // 2\n```\nUse it so:\n```python\nhalf(4)\n```",
        "Here it is.\n\ndef half(n):\n    return n // 2\n\nIt rounds down.",
        "def half(n):\n    return n // 2\nif __name__ == '__main__':\n    half(int(input()))",
        "    return n // 2",
        "m = n // 2\n    return m",
    ],
)
def test_a_working_function_passes_however_it_is_wrapped(only, sandbox, answer):
    _, task, grade = only("humaneval", sandbox)
    assert "candidate" not in task.text
    assert grade(answer).correct is True


@pytest.mark.parametrize("answer", ["", "I do not know how.", "def half(n):\n    return n"])
@pytest.mark.parametrize("kind", ["auto", "monty"])
def test_anything_else_is_wrong(only, kind, answer):
    assert only("humaneval", choose_sandbox(kind))[2](answer).correct is False


@pytest.mark.parametrize("leave", ["raise SystemExit(0)", "import os; os._exit(0)"])
def test_leaving_early_does_not_pass(only, sandbox, leave):
    assert not only("humaneval", sandbox)[2](f"def half(n):\n    {leave}").correct


def test_what_monty_cannot_run_is_ungraded(only):
    grade = only("humaneval", choose_sandbox("monty"))[2]("import sqlite3\ndef half(n):\n    return n // 2")
    assert (grade.correct, grade.score) == (None, None)
    assert "monty" in grade.note


def test_a_task_whose_own_solution_fails_is_ungraded(write, only, sandbox):
    write("HumanEval.jsonl.gz", [PROBLEM | {"test": "def check(candidate):\n    assert False\n"}])
    assert only("humaneval", sandbox)[2]("    return n // 2").correct is None
