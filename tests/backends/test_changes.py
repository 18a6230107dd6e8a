import shutil
import subprocess
from pathlib import Path

import pytest

from evomagentic import Settings
from evomagentic.backends import folders
from evomagentic.backends.storage.home import Home
from evomagentic.backends.storage.log import Log
from support.command import command, needs_bubblewrap
from support.scripted import call, done, native, passed, plan, program, script, solve
from support.server import Says

pytestmark = pytest.mark.settings(team="always")

MEDDLING = """
import os, shutil
open("stats.py", "a").write("# half done")
os.remove("notes.txt")
shutil.rmtree("old"); open("old", "w").write("now a file\\n")
os.makedirs("new/deep"); open("new/deep/a b.txt", "w").write("x\\r\\n")
os.chmod("run.sh", 0o755); os.symlink("/etc", "link")
print("changed")
"""


def tree(folder):
    return {
        str(p.relative_to(folder)): (
            p.lstat().st_mode,
            p.readlink() if p.is_symlink() else p.is_file() and p.read_bytes(),
        )
        for p in folder.rglob("*")
    }


@pytest.fixture
def project(repository):
    (repository / "notes.txt").write_text("Uncommitted thoughts.\n")
    (repository / "run.sh").write_text("true\n")
    (repository / "old").mkdir()
    (repository / "old" / "kept.txt").write_text("Kept.")
    return repository


@needs_bubblewrap
def test_the_diff_applies_with_git_and_what_was_overwritten_is_kept(project, tmp_path):
    shutil.copytree(project, copy := tmp_path / "copy")
    result = solve(script(plan("coder"), program(MEDDLING), done("")), workspace=project, check="true")
    assert result.status == "done" and str(project / "stats.py") in result.files
    subprocess.run(["git", "apply"], input=result.diff.encode(), cwd=copy, check=True)
    assert tree(copy) == tree(project)
    before = Settings().home / "runs" / result.run_id / "changes" / "before"
    assert sorted(tree(before)) == ["notes.txt", "old", "old/kept.txt", "run.sh", "stats.py"]


@needs_bubblewrap
def test_a_failed_check_leaves_the_tree_as_it_was_and_a_resume_puts_the_work_back(project, server):
    before = tree(project)
    server.will(plan("coder"), program(MEDDLING), done(""))
    options = ("--workspace", project, "--check", "test -f finished", "--max-rounds", "1", "--json", *server.flags)
    result = command("run", "Finish it.", *options).json
    assert (result["status"], result["files"], tree(project)) == ("incomplete", [], before)
    assert "the workspace is as it was" in result["reason"] and "+# half done" in result["diff"]
    assert "Taken back: link, new/deep/a b.txt, notes.txt" in result["reason"]

    (project / "stats.py").write_text("My own edit.")
    refused = command("resume", result["run_id"], "--max-rounds", "3")
    assert refused.code == 2 and "stats.py has been changed since" in refused.err
    assert tree(project) == before | {"stats.py": (before["stats.py"][0], b"My own edit.")}

    (project / "stats.py").write_bytes(before["stats.py"][1])
    server.will(Says(calls=[("write_file", {"path": "finished", "content": ""})]), "Written.", done("finished"))
    result = command("resume", result["run_id"], "--max-rounds", "3", "--json").json
    assert result["status"] == "done" and (project / "stats.py").read_text().endswith("# half done")
    assert "+# half done" in result["diff"] and "b/finished" in result["diff"]


@needs_bubblewrap
def test_what_the_user_changes_during_a_pause_is_not_undone(project, server):
    (project / "lib" / ".git" / "refs").mkdir(parents=True)
    (project / "lib" / ".git" / "HEAD").write_text("unpushed")
    server.will(plan("coder"), program(f"{MEDDLING}shutil.rmtree('lib')"), done(""))
    options = ("--workspace", project, "--check", "false", "--max-rounds", "1", "--review", "--json", *server.flags)
    run_id = command("run", "Finish it.", *options).json["run_id"]
    (project / "notes.txt").write_text("Second thoughts.")
    (project / "mine.md").write_text("New.")
    before = tree(project)
    assert command("resume", run_id, "--answer", "yes", "--json").json["status"] == "incomplete"
    assert tree(project) == before


@needs_bubblewrap
def test_saving_a_file_that_the_team_has_changed_does_not_cost_its_original(project, server, monkeypatch):
    before, asking = tree(project), Says(calls=[("run_shell", {"command": "true"})])
    server.will(plan("coder"), Says(calls=[("write_file", {"path": "notes.txt", "content": "Broken."})]), asking)
    options = ("--workspace", project, "--check", "false", "--max-rounds", "1", "--approve", "run_shell", "--json")
    monkeypatch.setenv("EVOMAGENTIC_SUBJECT", "customer")
    run_id = command("run", "Finish it.", *options, *server.will("Changed.", done("")).flags).json["run_id"]
    monkeypatch.delenv("EVOMAGENTIC_SUBJECT")
    (project / "notes.txt").write_text("Broken.")
    assert "+Broken." in command("resume", run_id, "--answer", "yes", "--json").json["diff"]
    assert tree(project) == before
    assert Log(Home(Settings().home).engine, "default").standing(run_id).subject == "customer"


@needs_bubblewrap
@pytest.mark.parametrize("check", ["false", "true"])
def test_what_the_user_edits_while_a_run_works_survives_a_failed_check_and_an_undo(project, server, check):
    (project / "list.txt").write_text("one\ntwo\nthree\n")
    (project / "title.txt").write_text("Draft\n")
    edits = [("list.txt", "one", "ONE"), ("title.txt", "Draft", "Team")]

    def meanwhile(request):
        (project / "notes.txt").write_text("Second thoughts.")
        (project / "mine.md").write_text("New.")
        (project / "list.txt").write_text("ONE\ntwo\nthree, mine\n")
        (project / "title.txt").write_text("Team and me\n")
        return "Changed."

    editing = Says(calls=[("edit_file", {"path": path, "old": old, "new": new}) for path, old, new in edits])
    server.will(plan("coder"), editing, meanwhile, done(""))
    options = ("--workspace", project, "--check", check, "--max-rounds", "1", "--json", *server.flags)
    result = command("run", "Finish it.", *options).json
    assert ("+ONE" in result["diff"], "mine.md" in result["diff"], "title.txt" in result["reason"]) == (
        True,
        False,
        True,
    )
    assert command("runs", "undo", "last").code == 0
    texts = [(project / name).read_text() for name in ("notes.txt", "mine.md", "list.txt", "title.txt")]
    assert texts == ["Second thoughts.", "New.", "one\ntwo\nthree, mine\n", "Team and me\n"]


def test_an_editors_swap_file_that_disappears_while_the_workspace_is_listed_does_not_end_the_run(project, monkeypatch):
    def walk_while_saving(root, enter, prefix=""):
        (swap := project / ".notes.txt.swp").touch()
        for name in walk(root, enter, prefix):
            swap.unlink(missing_ok=True)
            yield name

    walk = folders.walk
    monkeypatch.setattr(folders, "walk", walk_while_saving)
    result = solve(script(plan("researcher"), "Nothing to do.", done("Nothing to do."), passed()), workspace=project)
    assert (result.status, result.diff) == ("done", "")


def test_files_that_the_team_makes_are_kept_and_listed(tmp_path):
    (tmp_path / "in.txt").write_text("a")
    writing = call("write_file", path="out/report.md", content="# Report")
    model = native(plan("file_manager"), writing, "Written.", done("report.md"), "No check is needed.", passed())
    result = solve(model, files=[tmp_path / "in.txt"])
    assert ([Path(path).read_text() for path in result.files], result.diff) == (["# Report"], "")
