"""What the two protecting sandboxes keep from a program."""

import socket

import pytest

from evomagentic.backends.sandbox.protocol import Execution, Limits
from evomagentic.core.workspace import Workspace

pytestmark = pytest.mark.parametrize("sandbox", ["bubblewrap", "monty"], indirect=True)


def allowed(sandbox, workspace, attempts):
    """The attempts that the sandbox let through."""
    tries = [f"try:\n    {line}\n    print({line!r})\nexcept OSError:\n    pass" for line in attempts]
    result = sandbox.run_python("\n".join(["import os", "from pathlib import Path", *tries]), workspace, Limits())
    assert result.ok, result.output
    return result.output.splitlines()


def test_files_outside_the_workspace_are_out_of_reach(sandbox, workspace, root, tmp_path):
    private = tmp_path / "private.txt"
    private.write_text("mine")
    (root / "absolute").symlink_to(private)
    (root / "relative").symlink_to("../private.txt")
    paths = [str(private), "../private.txt", "absolute", "relative", __file__]
    assert allowed(sandbox, workspace, [f"open({path!r}, {mode!r})" for path in paths[:-1] for mode in "ra"]) == []
    assert allowed(sandbox, workspace, [f"open({paths[-1]!r})"]) == []


def test_read_only_paths_cannot_be_changed_moved_or_deleted(sandbox, root):
    (root / "data/raw").mkdir(parents=True)
    (root / "data/raw/a.txt").write_text("a")
    (root / "input.txt").write_text("input")
    (root / "alias").symlink_to("input.txt")
    workspace = Workspace(root=root, read_only=("data/raw", "input.txt"))
    permitted = [
        "open('input.txt').read()",
        "os.makedirs('data/raw', exist_ok=True)",
        "Path('data/new.txt').write_text('x')",
    ]
    refused = [
        "open('input.txt', 'w')",
        "open('data/../input.txt', 'a')",
        "Path('alias').write_text('x')",
        "Path('input.txt').unlink()",
        "Path('input.txt').rename('moved')",
        "Path('data/new.txt').rename('input.txt')",
        "Path('data/raw/b.txt').write_bytes(b'x')",
        "Path('data/raw/more').mkdir()",
        "Path('data/raw').rename('data/moved')",
        "Path('data').rename('moved')",
    ]
    assert allowed(sandbox, workspace, permitted + refused) == permitted
    assert (root / "input.txt").read_text() == "input"
    assert [path.name for path in (root / "data/raw").iterdir()] == ["a.txt"]


def test_a_read_only_link_stays_and_does_not_open_up_its_target(sandbox, root, tmp_path):
    (tmp_path / "private.txt").write_text("mine")
    (root / "link").symlink_to(tmp_path / "private.txt")
    attempts = ["open('link').read()", "Path('link').unlink(); Path('link').mkdir()"]
    assert attempts[0] not in allowed(sandbox, Workspace(root=root, read_only=("link",)), attempts)
    assert (root / "link").readlink() == tmp_path / "private.txt"


@pytest.mark.parametrize("folder", ["beside", "root/inside"])
def test_mounts_are_read_only(sandbox, root, tmp_path, folder):
    (tmp_path / folder).mkdir()
    (tmp_path / folder / "a.txt").write_text("a")
    workspace = Workspace(root=root, mounts={"/outputs": tmp_path / folder})
    path = sandbox.locate(workspace, "/outputs") + "/a.txt"
    attempts = [f"open({path!r}).read()", f"open({path!r}, 'w')", f"os.remove({path!r})", "open('inside/a.txt', 'w')"]
    assert allowed(sandbox, workspace, attempts) == attempts[:1]


def test_a_server_on_the_host_cannot_be_reached(sandbox, workspace):
    with socket.create_server(("127.0.0.1", 0)) as server:
        code = f"import socket\nsocket.create_connection({server.getsockname()!r}, timeout=2)"
        result = sandbox.run_python(code, workspace, Limits())
    assert result.output.splitlines()[-1].startswith(("ConnectionRefusedError", "ModuleNotFoundError"))


def test_programs_start_in_the_same_place_on_every_host(sandbox, workspace):
    assert sandbox.run_python("import os\nos.getcwd()", workspace, Limits()) == Execution(0, "'/workspace'\n")
