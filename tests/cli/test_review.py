"""Where a run's files land, following up on it, and reviewing and undoing its changes."""

import random
import subprocess
from pathlib import Path

import pytest

from evomagentic import Settings, build_graph
from support.analyst import Analyst
from support.command import command, needs_bubblewrap
from support.server import Says


@pytest.fixture(autouse=True)
def one_agent(isolated, monkeypatch):
    Path("in.txt").write_text("notes\n")


@pytest.fixture
def model():
    with Analyst() as running:
        yield running


def doing(model, *calls):
    """The assistant makes these calls, and then says so."""
    model.says["assistant"] = lambda sent: "Did it." if sent["messages"][-1]["role"] == "tool" else Says(calls=calls)
    return model.flags


def write(model, text, *flags, name="report.txt"):
    writing = doing(model, ("write_file", {"path": name, "content": text}))
    return command("run", "Write the report.", "--file", "in.txt", *writing, *flags)


def test_a_made_file_lands_here_and_what_it_replaces_is_kept_and_comes_back(model):
    Path("report.txt").write_text("mine\n")
    outcome = write(model, "new\n")
    assert (outcome.out, "is now report.old.txt" in outcome.err) == ("Did it.\n", True)
    assert "Did it." not in outcome.err
    assert (Path("report.txt").read_text(), Path("report.old.txt").read_text()) == ("new\n", "mine\n")
    assert "-mine\n+new\n" in command("runs", "diff", "last").out
    Path("report.txt").write_text("edited\n")
    refused = command("runs", "undo", "last")
    assert (refused.code, Path("report.txt").read_text()) == (2, "edited\n")
    Path("report.txt").write_text("new\n")
    assert command("runs", "undo", "last").code == 0
    assert (Path("report.txt").read_text(), Path("report.old.txt").exists()) == ("mine\n", False)
    assert "nothing to undo" in command("runs", "undo", "last").err
    command("runs", "apply", "last")
    assert Path("report.txt").read_text() == "new\n"


def test_a_file_that_replaces_a_private_one_is_private(model):
    Path("report.txt").touch(0o600)
    write(model, "new\n")
    assert (Path("report.txt").read_text(), Path("report.txt").stat().st_mode & 0o777) == ("new\n", 0o600)


def test_undo_still_restores_every_file_after_apply_has_put_one_back(model):
    Path("a.txt").write_text("mine\n")
    calls = [("write_file", {"path": name, "content": "new\n"}) for name in ("a.txt", "b.txt")]
    command("run", "Write both.", "--file", "in.txt", *doing(model, *calls))
    Path("b.txt").unlink()
    assert (command("runs", "apply", "last").code, Path("b.txt").exists()) == (0, True)
    assert command("runs", "undo", "last").code == 0
    assert (Path("a.txt").read_text(), Path("b.txt").exists()) == ("mine\n", False)


@pytest.mark.parametrize("name", ["evomagentic.toml", ".config/hook.sh", "linked/report.txt"])
def test_a_file_that_would_be_obeyed_or_go_through_a_link_stays_in_the_home(model, tmp_path, name):
    Path("linked").symlink_to(tmp_path)
    outcome = write(model, "x = 1\n", "--json", name=name)
    assert (Path(name).exists(), Path(outcome.json["files"][0]).read_text()) == (False, "x = 1\n")


def test_a_follow_up_has_the_conversation_its_files_its_flags_and_its_folder(model):
    first = write(model, "one\n", "--out", "out", "--json").json
    doing(model, ("edit_file", {"path": "report.txt", "old": "one", "new": "two"}))
    assert command("run", "--continue", first["run_id"][:6], "Make it two.").code == 0
    assert "Write the report." in model.text_to("assistant")
    assert [(path.name, path.read_text()) for path in Path("out").iterdir()] == [("report.txt", "two\n")]
    command("runs", "undo", "last")
    assert Path("out/report.txt").read_text() == "one\n"


def test_redo_runs_it_again_with_the_note(model):
    write(model, "one\n")
    assert command("feedback", "last", "--bad", "--redo").code == 2
    assert command("feedback", "last", "--bad", "--note", "Use French.", "--redo").out == "Did it.\n"
    assert all(text in model.text_to("assistant") for text in ("Use French.", "in.txt"))
    assert [run["correct"] for run in command("runs", "list", "--json").json] == [None, False]


@pytest.mark.parametrize(
    "words",
    [
        ["Read them.", "--file", "in.txt", "b.txt"],
        ["--file", "in.txt", "b.txt", "Read them."],
        ["--file", "in.txt", "--file", "b.txt", "Read them."],
    ],
)
def test_file_takes_several_paths(model, words):
    Path("b.txt").write_text("more\n")
    model.says["assistant"] = "Read."
    command("run", *words, *model.flags)
    shown = command("runs", "show", "last", "--json").json
    assert (shown["task"], [Path(path).name for path in shown["attachments"]]) == ("Read them.", ["in.txt", "b.txt"])


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        (["run", "Read", "them"], "in quotes"),
        (["run", "Read them.", "--file", "in.txt", "gone.csv"], "no file gone.csv"),
        (["run", "Read them.", "--out", "in.txt/x"], "--out has to be a folder"),
        (["chat", "--workspace", ".", "--out", "reports"], "Leave out --out"),
        (["run", "More.", "--continue"], "none is the last"),
        (["run", "Pay.", "--dry-run", "--tool", "pay.py:pay"], "cannot hold back"),
    ],
)
def test_a_slip_is_named_before_any_call(model, words, cause):
    outcome = command(*words, *model.flags)
    assert (outcome.code, cause in outcome.err, model.requests) == (2, True, [])


def test_last_is_never_another_subjects_run(model):
    model.says["assistant"] = "Hello."
    command("run", "Mine.", *model.flags)
    command("run", "Theirs.", "--subject", "customer-7", *model.flags)
    assert command("runs", "show", "last", "--json").json["task"] == "Mine."
    assert command("resume", "last").out == "Hello.\n"
    assert command("memory", "forget", "last", "--subject", "customer-7").code == 0
    assert [run["task"] for run in command("runs", "list", "--json").json] == ["Mine."]


FIX = ("edit_file", {"path": "stats.py", "old": "//", "new": "/"})
ADD = ("write_file", {"path": "docs/new.md", "content": "Mean.\n"})


def state(folder):
    return {str(path.relative_to(folder)): path.is_file() and path.read_text() for path in folder.rglob("*")}


def test_undo_takes_back_all_of_a_workspaces_changes_or_none(model, repository):
    before = state(repository)
    command(
        "run", "Fix it.", "--workspace", repository, *doing(model, FIX, ADD, ("delete_file", {"path": "test_stats.py"}))
    )
    after = state(repository)
    (repository / "stats.py").write_text("mine\n")
    refused = command("runs", "undo", "last")
    assert (refused.code, "stats.py" in refused.err, state(repository)) == (2, True, after | {"stats.py": "mine\n"})
    (repository / "stats.py").write_text(after["stats.py"])
    assert command("runs", "undo", "last").code == 0
    assert state(repository) == before
    command("runs", "apply", "last")
    assert state(repository) == after


@needs_bubblewrap
def test_a_dry_run_gives_a_tested_patch_and_never_touches_the_workspace(model, repository):
    stamps = {path: path.stat().st_mtime_ns for path in [repository, *repository.iterdir()]}
    check = "python -c 'import test_stats; test_stats.test_mean()'"
    outcome = command("run", "Fix it.", "--workspace", repository, "--check", check, "--dry-run", *doing(model, FIX))
    assert (outcome.code, "passed the check" in outcome.err) == (0, True)
    assert {path: path.stat().st_mtime_ns for path in [repository, *repository.iterdir()]} == stamps
    subprocess.run(["git", "apply", "--check"], input=outcome.out, text=True, cwd=repository, check=True)
    assert command("runs", "diff", "last").out == outcome.out
    assert "runs apply" in command("run", "--continue", "Add a test.").err
    assert command("runs", "apply", "last").code == 0
    assert "sum(values) / len" in (repository / "stats.py").read_text()


def test_an_approval_shows_the_edit_as_a_diff(model, repository):
    paused = command("run", "Fix it.", "--workspace", repository, "--approve", "edit_file", *doing(model, FIX))
    assert "-    return sum(values) // len(values)\n+    return sum(values) / len(values)" in paused.err
    assert command("resume", "last", "--answer", "yes").out == "Did it.\n"


def test_help_puts_a_handful_of_options_first_and_groups_the_rest():
    first = command("run", "--help").out.split("Everyday options:")[1].split("\n\n")[0]
    options = [line.split()[0] for line in first.splitlines() if line.startswith("  --")]
    assert len(options) <= 8
    assert {"--file", "--out", "--model"} <= set(options)


def test_last_is_a_programs_run_where_the_command_has_made_none(model):
    model.says["assistant"] = "Hello."
    graph = build_graph(settings=Settings(**model.settings(), single_user=False))
    graph.invoke({"messages": [("user", "Anonymous.")]})
    graph.invoke({"messages": [("user", "A customer's.")]}, context={"user_id": "7"})
    assert command("runs", "show", "last", "--json").json["task"] == "Anonymous."


@pytest.mark.parametrize("seed", [0, *(pytest.param(seed, marks=pytest.mark.slow) for seed in range(1, 8))])
def test_no_order_of_runs_undos_and_edits_loses_what_the_user_wrote(model, seed):
    chance, mine = random.Random(seed), set()
    runs = [write(model, "first", "--json").json["run_id"]]
    for number in range(12):
        step = chance.choice(["run", "follow up", "edit", "edit", "undo", "undo", "apply"])
        path = Path(chance.choice(["report.txt", "report.txt", "report.old.txt"]))
        if step == "edit":
            mine.discard(path.exists() and path.read_text())
            path.write_text(f"mine {number}")
            mine.add(path.read_text())
        elif step in ("undo", "apply"):
            assert command("runs", step, chance.choice(runs)).code in (0, 2)
        else:
            writing = doing(model, ("write_file", {"path": path.name, "content": f"made {number}"}))
            follows = ["--continue"] * (step == "follow up")
            runs.append(command("run", "Again.", "--json", *follows, *writing).json["run_id"])
        assert mine <= {path.read_text() for path in Path().glob("*.txt")}
