import errno
import os
import random
import shutil
import sys
from pathlib import Path

import pytest

from evomagentic.backends import working_copy
from evomagentic.backends.changes import Changes
from evomagentic.backends.sandbox.choose import choose_sandbox
from evomagentic.backends.sandbox.protocol import Limits
from evomagentic.core.errors import OutageError
from evomagentic.core.workspace import Workspace
from support.command import needs_bubblewrap

SANDBOXES = ["monty", pytest.param("bubblewrap", marks=needs_bubblewrap)]


class Project:
    def __init__(self, folder, sandbox):
        self.root, self.sandbox = folder / "project", choose_sandbox(sandbox, "")
        for name in ("code.py", "notes.txt", "docs/a.txt", "docs/b.txt", ".git/HEAD"):
            (self.root / name).parent.mkdir(parents=True, exist_ok=True)
            (self.root / name).write_text(f"old {name}")
        self.workspace = Workspace(root=self.root, read_only=(".git",))
        self.changes = Changes(self.workspace, folder / "changes")

    def run(self, code, meanwhile=lambda: None):
        """`meanwhile` is what the user does after the program has started, and before it ends."""
        if not self.changes.before.exists():
            self.changes.begin(copy=True)

        def program(workspace):
            meanwhile()
            return self.sandbox.run_python(code, workspace, Limits())

        return working_copy.run_in_working_copy(self.workspace, self.changes, self.sandbox, program)

    def saves(self, name, text="mine"):
        return lambda: (self.root / name).write_text(text)

    def texts(self):
        files = (path for path in self.root.rglob("*") if path.is_file() and ".git" not in path.parts)
        return {path.relative_to(self.root).as_posix(): path.read_text() for path in files}


def writes(name):
    return f"with open({name!r}, 'w') as file:\n    file.write('theirs')\n"


@pytest.mark.parametrize("sandbox", SANDBOXES)
def test_an_edit_saved_while_a_program_runs_is_not_taken_back_with_the_programs(tmp_path, sandbox):
    project = Project(tmp_path, sandbox)
    before = project.texts()
    assert project.run(writes("code.py") + writes("docs/new.txt"), project.saves("notes.txt")).ok
    assert project.texts() == before | {"code.py": "theirs", "docs/new.txt": "theirs", "notes.txt": "mine"}
    assert project.changes.changed() == ["code.py", "docs/new.txt"]
    project.changes.set_aside(project.changes.changed())
    assert project.texts() == before | {"notes.txt": "mine"}


@pytest.mark.parametrize("sandbox", SANDBOXES)
def test_where_both_change_a_file_the_users_stays_and_the_next_program_sees_it(tmp_path, sandbox):
    project = Project(tmp_path, sandbox)
    first = project.run(writes("code.py"), project.saves("code.py"))
    assert "not kept, since the user changed them while it ran: code.py" in first.output
    assert project.changes.changed() == []
    (project.root / "notes.txt").unlink()
    seen = project.run("import os\nprint(open('code.py').read(), open('.git/HEAD').read(), sorted(os.listdir('.')))")
    assert seen.output == "mine old .git/HEAD ['.git', 'code.py', 'docs']\n"


@needs_bubblewrap
def test_a_folder_that_a_program_turns_into_a_link_leads_nowhere_outside(tmp_path):
    project, outside = Project(tmp_path, "bubblewrap"), tmp_path / "outside"
    outside.mkdir()
    (outside / "b.txt").write_text("secret")
    code = f"import os, shutil; shutil.rmtree('docs'); os.symlink({str(outside)!r}, 'docs')"
    assert project.run(code, project.saves("docs/a.txt")).ok
    assert (project.texts()["docs/a.txt"], project.texts()["docs/b.txt"]) == ("mine", "old docs/b.txt")
    assert project.run(code).ok
    assert ((project.root / "docs").readlink(), os.listdir(outside)) == (outside, ["b.txt"])  # noqa: PTH208


@needs_bubblewrap
def test_what_is_read_only_behind_a_link_or_runs_us_stays_so_in_the_copy(tmp_path, monkeypatch):
    project = Project(tmp_path, "bubblewrap")
    for folder in ("envs/one", "python/lib"):
        (project.root / folder).mkdir(parents=True)
    (project.root / "venv").symlink_to(project.root / "envs/one")
    project.workspace = Workspace(root=project.root, read_only=(".git", "venv"))
    monkeypatch.setattr(sys, "exec_prefix", str(project.root / "python"))
    for name in (".git/hook", "envs/one/site.py", "python/lib/site.py"):
        assert "Read-only file system" in project.run(writes(name)).output
        assert not Path(project.root, name).exists()


def test_a_workspace_too_large_to_copy_is_changed_in_place(tmp_path, monkeypatch):
    monkeypatch.setattr(working_copy, "KEPT_BYTES", 10)
    project = Project(tmp_path, "monty")
    assert project.run(writes("code.py")).ok
    assert (project.changes.changed(), project.changes.working_copy.exists()) == (["code.py"], False)


NAMES = ["code.py", "notes.txt", "docs", "docs/a.txt", "docs/new", "new", "new/deep"]
STEPS = [
    *("echo {n} > {a}", "echo {n} >> {a}", "rm -r {a}", "mv -T {a} {b}"),
    "test -d {a} || cp -aT {a} {b}",  # What a copy of a folder into itself leaves depends on the order of inodes.
    *("mkdir {a}", "mkdir -m 700 {a}", "ln -sT {b} {a}", "chmod 750 {a}"),
]


def tree(root):
    def content(path):
        return path.readlink() if path.is_symlink() else path.is_dir() or path.read_text()

    return {path.relative_to(root): (path.lstat().st_mode, content(path)) for path in root.rglob("*")}


@needs_bubblewrap
@pytest.mark.parametrize("seed", [0, 1, *(pytest.param(seed, marks=pytest.mark.slow) for seed in range(2, 40))])
def test_programs_leave_the_workspace_as_they_would_have_in_place(tmp_path, seed):
    chance = random.Random(seed)
    project, in_place = Project(tmp_path / "one", "bubblewrap"), Project(tmp_path / "other", "bubblewrap")
    for _ in range(3):
        steps = (chance.choice(STEPS) for _ in range(8))
        script = "\n".join(s.format(n=chance.random(), a=chance.choice(NAMES), b=chance.choice(NAMES)) for s in steps)
        code = f"import os; os.system({script!r})"
        project.run(code)
        in_place.sandbox.run_python(code, in_place.workspace, Limits())
        assert tree(project.root) == tree(in_place.root), script


def test_a_full_disk_is_an_outage_and_the_users_file_stays_whole(tmp_path, monkeypatch):
    def copy_part(source, target, **_):
        Path(target).write_text("the")
        raise OSError(errno.ENOSPC, "No space left on device")

    project = Project(tmp_path, "monty")
    before = project.texts()
    with pytest.raises(OutageError, match="No space left"):
        project.run(writes("code.py"), lambda: monkeypatch.setattr(shutil, "copy2", copy_part))
    assert project.texts() == before


@needs_bubblewrap
def test_a_private_folder_that_a_program_deleted_is_private_when_it_is_put_back(tmp_path):
    project = Project(tmp_path, "bubblewrap")
    (project.root / "docs").chmod(0o700)
    before = tree(project.root)
    assert project.run("import shutil; shutil.rmtree('docs')").ok
    project.changes.set_aside(project.changes.changed())
    assert tree(project.root) == before
