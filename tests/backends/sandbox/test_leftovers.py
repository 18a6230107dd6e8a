"""No process outlives its program or its caller."""

import os
import signal
import subprocess
import sys
import time
import uuid
from contextlib import suppress
from pathlib import Path

import pytest

from evomagentic.backends.sandbox.protocol import Limits

pytestmark = [
    pytest.mark.skipif(sys.platform != "linux", reason="Finds processes through /proc."),
]

CALLER = """
import sys
from concurrent.futures import ThreadPoolExecutor
from evomagentic.backends.sandbox.choose import Limits, Workspace, choose_sandbox
kind, root, where = sys.argv[1:]
def run():
    code = "open('started', 'w').close()\\nwhile True: pass"
    print(choose_sandbox(kind).run_python(code, Workspace(root=root), Limits(seconds=60)), flush=True)
if where == "main":
    run()
else:
    with ThreadPoolExecutor() as pool:
        pool.submit(run).result()
"""


def soon(condition):
    deadline = time.monotonic() + 30
    while not condition() and time.monotonic() < deadline:
        time.sleep(0.02)
    return condition()


def read(process, name):
    with suppress(OSError):
        return Path(f"/proc/{process}/{name}").read_bytes()
    return b""


def descendants(process):
    tasks = Path(f"/proc/{process}/task").iterdir()
    children = [int(child) for task in tasks for child in read(process, f"task/{task.name}/children").split()]
    return [*children, *(further for child in children for further in descendants(child))]


@pytest.mark.parametrize("sandbox", ["bubblewrap", "none"], indirect=True)
def test_background_processes_end_with_the_command(sandbox, workspace):
    name = uuid.uuid4().hex
    command = f"sh -c 'touch started; while sleep 1; do :; done' {name} & until [ -e started ]; do sleep 0.01; done"
    assert sandbox.run_shell(command, workspace, Limits()).ok
    assert soon(lambda: not any(name.encode() in read(path.name, "cmdline") for path in Path("/proc").glob("[0-9]*")))


@pytest.mark.parametrize(
    ("sandbox", "where", "ending"),
    [
        *((kind, where, signal.SIGINT) for kind in ("bubblewrap", "monty", "none") for where in ("main", "thread")),
        *((kind, "thread", signal.SIGTERM) for kind in ("bubblewrap", "none")),
    ],
    indirect=["sandbox"],
)
def test_a_program_ends_with_its_caller(sandbox, root, where, ending, request):
    caller = subprocess.Popen(
        [sys.executable, "-c", CALLER, sandbox.name, root, where],
        stdout=subprocess.PIPE,
        stderr=subprocess.DEVNULL,
        start_new_session=True,
        # A test run that was started in the background ignores Ctrl-C, and would pass that on.
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    )
    request.addfinalizer(caller.kill)
    assert soon((root / "started").exists)
    started = descendants(caller.pid)
    # A terminal sends Ctrl-C to the whole group, while `kill` reaches only the caller.
    (os.killpg if (where, ending) == ("thread", signal.SIGINT) else os.kill)(caller.pid, ending)
    assert caller.communicate(timeout=30)[0] == b"", "An interrupted program has no result."
    assert caller.returncode == -ending
    assert started
    assert soon(lambda: not any(read(process, "cmdline") for process in started))
