import subprocess
import sys
import venv

import pytest

from evomagentic.backends.sandbox.protocol import Execution, Limits
from evomagentic.core.workspace import Workspace

pytestmark = [
    pytest.mark.parametrize("sandbox", ["bubblewrap"], indirect=True),
]


def test_programs_have_no_capabilities_and_little_of_the_system(sandbox, workspace):
    code = """
import os, sys
print([line.split()[1] for line in open("/proc/self/status") if line.startswith("CapEff")])
print(set(os.listdir("/etc")) - {"alternatives", "fonts", "group", "hosts", "ld.so.cache", "passwd"})
paths = ["/", "/dev", "/proc/sys", "/usr/lib", sys.prefix + "/lib", "/sandbox", "/tmp", "/workspace"]
print([path for path in paths if not os.statvfs(path).f_flag & os.ST_RDONLY])
"""
    lines = sandbox.run_python(code, workspace, Limits()).output.splitlines()
    assert lines == ["['0000000000000000']", "set()", "['/tmp', '/workspace']"]


@pytest.mark.parametrize(
    "command",
    [
        "for n in $(seq 12); do (setsid sleep 20 &); done; sleep 20",
        "python -c 'import threading as t, time; [t.Timer(20, print).start() for _ in range(12)]'",
    ],
)
def test_the_process_limit_counts_detached_processes_and_threads(sandbox, workspace, command):
    result = sandbox.run_shell(command, workspace, Limits(processes=8))
    assert result == Execution(137, "Stopped at the limit of 8 processes and threads.\n")


def test_the_memory_limit_holds_for_all_processes_together(sandbox, workspace):
    code = "import os, time\nos.fork(); os.fork()\ntext = 'a' * 30_000_000\ntime.sleep(20)"
    result = sandbox.run_python(code, workspace, Limits(memory_mb=64))
    assert result == Execution(137, "Stopped at the memory limit of 64 MB.\n")


def test_memory_that_forks_share_counts_once(sandbox, workspace):
    code = "import os, time\ntext = 'a' * 60_000_000\nos.fork(); os.fork()\ntime.sleep(0.2)\nos._exit(0)"
    assert sandbox.run_python(code, workspace, Limits(memory_mb=128)) == Execution(0, "")


def test_tmp_is_bounded_and_new_for_each_program(sandbox, workspace):
    filled = sandbox.run_shell("head -c 100M /dev/zero > /tmp/big && sleep 20", workspace, Limits(memory_mb=64))
    assert "No space left" in filled.output or "memory limit" in filled.output
    assert sandbox.run_shell("test ! -e /tmp/big", workspace, Limits()).ok


def test_the_workspaces_own_environment_comes_first(sandbox, root):
    venv.create(root / ".venv", symlinks=True)
    tool = root / ".venv/bin/tool"
    tool.write_text(f"#!{root}/.venv/bin/python\nprint('tool')")
    tool.chmod(0o755)
    result = sandbox.run_shell("command -v python; tool", Workspace(root=root, read_only=(".venv",)), Limits())
    assert result == Execution(0, "/workspace/.venv/bin/python\ntool\n")


def test_a_broken_environment_is_passed_over_and_opens_up_nothing(sandbox, root, tmp_path):
    (tmp_path / "private.txt").write_text("mine")
    (root / ".venv/bin").mkdir(parents=True)
    (root / ".venv/bin/python").symlink_to(tmp_path / "private.txt")
    command = f"python -c 'print(1)'; test ! -e {tmp_path}/private.txt"
    assert sandbox.run_shell(command, Workspace(root=root, read_only=(".venv",)), Limits()) == Execution(0, "1\n")


def test_the_callers_own_environment_is_read_only_inside_the_workspace(sandbox, root):
    venv.create(root / "env", symlinks=True)
    caller = f"""
import site
for folder in {[path for path in sys.path if path.endswith("-packages")]!r}:
    site.addsitedir(folder)
from evomagentic.backends.sandbox.bubblewrap import BubblewrapSandbox, Limits, Workspace
command = "command -v python; touch env/lib/new 2>/dev/null || echo refused"
print(BubblewrapSandbox().run_shell(command, Workspace(root={str(root)!r}), Limits()).output, end="")
"""
    result = subprocess.run([root / "env/bin/python", "-c", caller], capture_output=True, text=True)
    assert result.stdout == "/workspace/env/bin/python\nrefused\n", result.stderr
