import json
import shutil
import subprocess

import pytest

from evomagentic.backends.sandbox.choose import choose_sandbox
from evomagentic.core.errors import InputError, OutageError
from evomagentic.evals.benchmarks import swebench_git
from evomagentic.evals.benchmarks.stream import load_stream
from evomagentic.evals.harness_grades import read_harness_grades

BROKEN = "def double(n):\n    return n * n\n"
FIXED = "def double(n):\n    return n + n  # the cure\n"
OLD_TESTS = "import pytest\nfrom calc import double\n\ndef test_two():\n    assert double(2) == 4\n"
NEW_TEST = "\n@pytest.mark.parametrize('name', ['a b'])\ndef test_three(name):\n    assert double(3) == 6\n"


def git(folder, *arguments):
    command = ["git", "-c", "user.name=Test", "-c", "user.email=test@example.org", "-c", "commit.gpgsign=false"]
    return subprocess.run([*command, *arguments], cwd=folder, check=True, capture_output=True, text=True).stdout


@pytest.fixture
def instance(write):
    """A repository whose history goes on to the fix, and the task that was cut from it."""
    clone = write("repos/acme__calc/calc.py", BROKEN).parent
    # Loading every installed plugin would take most of each test run's time.
    write("repos/acme__calc/pytest.ini", "[pytest]\naddopts = --disable-plugin-autoload\n")
    write("repos/acme__calc/test_calc.py", OLD_TESTS)
    git(clone, "init")
    git(clone, "add", ".")
    git(clone, "commit", "-m", "Start")
    base = git(clone, "rev-parse", "HEAD").strip()
    write("repos/acme__calc/calc.py", FIXED)
    write("repos/acme__calc/test_calc.py", OLD_TESTS + NEW_TEST)
    row = {
        "repo": "acme/calc",
        "instance_id": "acme__calc-1",
        "base_commit": base,
        "problem_statement": "double(3) gives 9.",
        "patch": git(clone, "diff", "calc.py"),
        "test_patch": git(clone, "diff", "test_calc.py"),
        "FAIL_TO_PASS": '["test_calc.py::test_three[a"]',
        "PASS_TO_PASS": '["test_calc.py::test_two"]',
    }
    git(clone, "commit", "-am", "Fix")
    git(clone, "tag", "v2")
    write("swebench.jsonl", [row])
    return row


@pytest.fixture
def shell(sandbox):
    if not sandbox.has_shell:
        pytest.skip("No sandbox with a shell works here.")
    return sandbox


def test_the_team_sees_neither_the_fix_nor_the_tests_nor_later_history(instance, only, data):
    _, task, _ = only("swebench")
    assert (task.workspace / "calc.py").read_text() == BROKEN
    assert git(task.workspace, "rev-list", "--all").split() == [instance["base_commit"]]
    objects = subprocess.check_output(["git", "cat-file", "--batch-all-objects", "--batch"], cwd=task.workspace)
    files = b"".join(path.read_bytes() for path in task.workspace.rglob("*") if path.is_file())
    for secret in ("the cure", "test_three", str(data)):
        assert secret.encode() not in objects + files + task.model_dump_json().encode()


@pytest.mark.slow
def test_only_a_patch_that_passes_every_test_resolves_the_instance(instance, only, shell):
    _, task, grade = only("swebench", shell)
    assert grade("Nothing to do.").correct is False
    assert grade(f"```diff\n{instance['patch']}```").correct is True
    assert "does not apply" in grade(instance["patch"].replace("n * n", "n ** n")).note

    (task.workspace / "calc.py").write_text("def double(n):\n    return 6\n")
    (task.workspace / "test_calc.py").write_text("def test_two():\n    pass\n")
    assert grade("Done.").note == "1 of 2 tests do not pass, such as test_calc.py::test_two."
    (task.workspace / "calc.py").write_text("def double(n):\n    return 2 * n\n")
    assert grade("Done.").correct is True


def test_an_instance_whose_tests_cannot_run_is_ungraded(instance, write, only, shell):
    needy = instance["test_patch"].replace("+\n", "+import a_package_that_is_missing\n", 1)
    write("swebench.jsonl", [instance | {"test_patch": needy}])
    grade = only("swebench", shell)[2]("Done.")
    assert grade.correct is None
    assert "No module named 'a_package_that_is_missing'" in grade.note

    write("swebench.jsonl", [instance | {"FAIL_TO_PASS": ["test_three (calc.Tests)"]}])
    assert "runner of its own" in only("swebench", shell)[2]("Done.").note


def test_without_a_shell_it_is_ungraded(instance, only):
    assert only("swebench", choose_sandbox("monty"))[2]("Done.").correct is None


def test_predictions_hold_the_latest_patch_of_each_instance(instance, write, data, tmp_path):
    write("swebench.jsonl", [instance, instance | {"instance_id": "acme__calc-2"}])
    stream = load_stream("swebench", data, None, 0)
    first, second = stream.examples
    task = stream.prepare(first, tmp_path / "run")
    for example in (first, second):
        stream.save(example, task, "", tmp_path / "out", "a-model")

    (task.workspace / "calc.py").write_text(FIXED)
    git(task.workspace, "commit", "-am", "The team may commit")
    (task.workspace / "new.py").write_text("x = 1\n")
    (task.workspace / "__pycache__").mkdir()
    (task.workspace / "__pycache__" / "calc.pyc").write_text("cached")
    git(task.workspace, "config", "diff.noprefix", "true")
    stream.save(first, task, "", tmp_path / "out", "a-model")

    latest, other = map(json.loads, (tmp_path / "out" / "predictions.jsonl").read_text().splitlines())
    assert other == {"instance_id": second.id, "model_name_or_path": "a-model", "model_patch": ""}
    assert latest["model_patch"].startswith(instance["patch"])
    assert "b/new.py" in latest["model_patch"]
    assert "pyc" not in latest["model_patch"]


def test_a_fetched_commit_is_cached(instance, only, data, tmp_path, monkeypatch):
    monkeypatch.setattr(swebench_git, "REMOTE", f"{tmp_path}/remote/{{repository}}")
    monkeypatch.setattr(swebench_git, "user_cache_path", lambda name: tmp_path / "cache")
    shutil.move(data / "repos" / "acme__calc", tmp_path / "away")
    with pytest.raises(OutageError, match="clone it as repos/acme__calc"):
        only("swebench")
    shutil.copytree(tmp_path / "away", tmp_path / "remote" / "acme" / "calc")
    only("swebench")
    shutil.move(tmp_path / "remote", tmp_path / "gone")
    assert (only("swebench")[1].workspace / "calc.py").read_text() == BROKEN


def test_a_clone_without_the_commit_is_named(instance, write, only):
    write("swebench.jsonl", [instance | {"base_commit": "1" * 40}])
    with pytest.raises(InputError, match="acme__calc does not give commit"):
        only("swebench")


def test_grades_come_from_a_run_report(write):
    report = {"resolved_ids": ["a"], "unresolved_ids": ["b"], "empty_patch_ids": ["c"], "error_ids": ["d"]}
    assert read_harness_grades(write("model.run.json", report)) == {"a": True, "b": False, "c": False}


def test_grades_come_from_the_reports_of_instances(write, data):
    write("run/a/report.json", {"a": {"resolved": True}})
    write("run/b/report.json", {"b": {"resolved": False}})
    write("run/c/report.json", {"c": {"resolved": False, "infra_failure": True}})
    assert read_harness_grades(data) == {"a": True, "b": False}
    write("rerun/a/report.json", {"a": {"resolved": False}})
    with pytest.raises(InputError, match="disagree on a"):
        read_harness_grades(data)


def test_anything_else_is_not_taken_for_a_report(write, data):
    with pytest.raises(InputError, match=r"no report\.json"):
        read_harness_grades(data)
    with pytest.raises(InputError, match="not a report"):
        read_harness_grades(write("predictions.jsonl", [{"instance_id": "a"}]))
