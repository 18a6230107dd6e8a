import os
from pathlib import Path

import pytest

from evomagentic.backends.files.workspace_files import WorkspaceFiles
from evomagentic.core.errors import InputError
from evomagentic.core.workspace import Workspace

CHANGES = {
    "write": lambda files, path: files.write(path, "changed"),
    "edit": lambda files, path: files.edit(path, "kept", "changed"),
    "move from": lambda files, path: files.move(path, "elsewhere"),
    "move to": lambda files, path: files.move("free.txt", path),
    "delete": lambda files, path: files.delete(path),
}
LOOKS = {
    "read": WorkspaceFiles.read,
    "list": WorkspaceFiles.list,
    "preview": WorkspaceFiles.preview,
    "search": lambda files, path: files.search("kept", path),
    "find": lambda files, path: files.find("*", path),
}


@pytest.fixture
def files(tmp_path):
    for name in ("root/free.txt", "root/tests/unit/a.py", "outputs/1.txt", "outside/private.txt"):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text("kept")
    root = tmp_path / "root"
    (root / "out").symlink_to(tmp_path / "outside")
    (root / "up").symlink_to("../outside")
    (root / "alias").symlink_to("/workspace/tests")
    (root / "loop").symlink_to("loop")
    os.mkfifo(root / "pipe")
    return WorkspaceFiles(Workspace(root=root, read_only=("tests/unit",), mounts={"/outputs": tmp_path / "outputs"}))


@pytest.mark.parametrize("action", [*LOOKS, *CHANGES])
def test_nothing_outside_is_reachable(files, tmp_path, action):
    private = tmp_path / "outside/private.txt"
    for path in (str(private), "../outside/private.txt", "/outputs/../outside", "out/private.txt", "up/x", "loop/x"):
        with pytest.raises(InputError, match="outside the workspace") as refusal:
            (LOOKS | CHANGES)[action](files, path)
        assert str(tmp_path) not in str(refusal.value)
    assert private.read_text() == "kept"


@pytest.mark.parametrize("action", CHANGES)
def test_read_only_files_can_be_read_but_not_changed(files, action):
    for path in ("tests/unit/a.py", "alias/unit/a.py", "x/../tests/unit/a.py", "/outputs/1.txt"):
        with pytest.raises(InputError, match="read-only"):
            CHANGES[action](files, path)
        assert files.read(path) == "kept"


@pytest.mark.parametrize("action", ["move from", "delete"])
@pytest.mark.parametrize("path", ["tests", ".", "/workspace", "/outputs"])
def test_a_parent_of_read_only_files_stays(files, action, path):
    with pytest.raises(InputError, match=r"read-only|workspace itself"):
        CHANGES[action](files, path)


def test_a_neighbour_of_read_only_files_can_be_written(files):
    assert files.write("tests/unit2.py", "") == "Wrote tests/unit2.py (0 B)."


def test_a_mount_is_shown_by_its_own_path(files):
    assert files.list("/outputs") == "/outputs/1.txt (4 B)"


def test_a_mount_kept_inside_the_root_is_read_only_there_too(tmp_path):
    files = WorkspaceFiles(Workspace(root=tmp_path, mounts={"/outputs": tmp_path / "outputs"}))
    with pytest.raises(InputError, match="read-only"):
        files.write("outputs/1.txt", "")


def test_walking_follows_no_link_and_opens_no_pipe(files):
    assert files.search("kept") == "free.txt:1: kept\ntests/unit/a.py:1: kept"
    assert "private" not in files.list() + files.find("*")


@pytest.mark.parametrize("action", ["read", "write", "edit"])
def test_a_pipe_is_refused(files, action):
    with pytest.raises(InputError, match="not a regular file"):
        (LOOKS | CHANGES)[action](files, "pipe")


def test_moving_and_deleting_a_link_leaves_its_target(files, tmp_path):
    files.move("out", "renamed")
    assert files.delete("renamed") == "Deleted renamed."
    assert (tmp_path / "outside/private.txt").read_text() == "kept"


@pytest.mark.parametrize("path", ["free.txt/x", "n" * 300, "a\0b", "tests/"])
def test_an_impossible_path_is_refused_without_a_host_path(files, tmp_path, path):
    with pytest.raises(InputError) as refusal:
        files.write(path, "")
    assert str(tmp_path) not in str(refusal.value)


def test_a_refusal_by_the_system_is_passed_on_without_a_host_path(files, monkeypatch):
    def refuse(path):
        raise PermissionError(13, "Permission denied", str(Path(path)))

    monkeypatch.setattr(os, "remove", refuse)
    with pytest.raises(InputError, match=r"^Cannot delete free\.txt: Permission denied\. [^/]*$"):
        files.delete("free.txt")
