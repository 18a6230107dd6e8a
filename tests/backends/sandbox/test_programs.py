"""What every sandbox does with a program."""

import contextvars
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from evomagentic.backends.sandbox.protocol import Execution, Limits
from evomagentic.core.concurrency import StoppedError, stop_signal
from evomagentic.core.errors import InputError
from evomagentic.core.workspace import Workspace

with_shell = pytest.mark.parametrize("sandbox", ["bubblewrap", "none"], indirect=True)


@pytest.mark.parametrize(
    ("code", "output"),
    [
        ("x = 'é'; (x\n + '!')  # done", "'é!'\n"),
        ("print(1)", "1\n"),
        ("class P:\n    def __repr__(self):\n        return 'a point'\nP()", "a point\n"),
    ],
)
def test_a_final_expression_is_printed_unless_it_is_none(sandbox, workspace, code, output):
    assert sandbox.run_python(code, workspace, Limits()) == Execution(0, output)


def test_a_traceback_shows_the_source_of_the_programs_own_frames(sandbox, workspace, root):
    (root / "ratio.py").write_text("def of(x):\n    return 1 / x\n")
    result = sandbox.run_python("import ratio\nprint('before')\nratio.of(0)", workspace, Limits())
    assert result.exit_code == 1
    assert result.output.splitlines() == [
        "before",
        "Traceback (most recent call last):",
        '  File "<program>", line 3, in <module>',
        "    ratio.of(0)",
        '  File "ratio.py", line 2, in of',
        "    return 1 / x",
        "ZeroDivisionError: division by zero",
    ]
    assert [path.name for path in root.iterdir()] == ["ratio.py"]


def test_a_syntax_error_shows_its_line(sandbox, workspace):
    result = sandbox.run_python("x = 1\ny = = 2", workspace, Limits())
    assert not result.ok
    assert "y = = 2" in result.output
    assert "SyntaxError" in result.output


def test_programs_write_to_the_workspace_and_read_its_mounts(sandbox, root, tmp_path):
    (tmp_path / "outputs").mkdir()
    (tmp_path / "outputs/long.txt").write_text("kept")
    workspace = Workspace(root=root, mounts={"/outputs": tmp_path / "outputs"})
    source = sandbox.locate(workspace, "/outputs") + "/long.txt"
    code = f"with open('copy.txt', 'w') as file:\n    file.write(open({source!r}).read())"
    assert sandbox.run_python(code, workspace, Limits()) == Execution(0, "")
    assert (root / "copy.txt").read_text() == "kept"


def test_the_callers_variables_are_not_inherited(sandbox, workspace, monkeypatch):
    monkeypatch.setenv("SOME_TOKEN", "made-up")
    code = "import os\nos.getenv('SOME_TOKEN', 'unset'), 'SOME_TOKEN' in os.environ"
    assert sandbox.run_python(code, workspace, Limits()).output == "('unset', False)\n"


@pytest.mark.parametrize("code", ["while True: pass", "import time\ntime.sleep(60)"])
def test_the_time_limit_stops_a_program(sandbox, workspace, code):
    result = sandbox.run_python(code, workspace, Limits(seconds=0.3))
    assert result == Execution(124, "Stopped at the time limit of 0.3 seconds.\n")


def test_the_output_limit_stops_a_program(sandbox, workspace):
    result = sandbox.run_python("while True: print('1234')", workspace, Limits(output_bytes=10))
    assert result == Execution(137, "1234\n1234\nStopped at the output limit of 10 bytes.\n")


@pytest.mark.parametrize("sandbox", ["bubblewrap", "monty"], indirect=True)
def test_the_memory_limit_stops_a_program(sandbox, workspace):
    result = sandbox.run_python("text = 'a' * 200_000_000", workspace, Limits(memory_mb=64))
    assert not result.ok
    assert result.output.endswith("Stopped at the memory limit of 64 MB.\n")


def test_short_lived_threads_can_run_programs_at_once(sandbox, workspace):
    with ThreadPoolExecutor(2) as pool:
        results = list(pool.map(lambda code: sandbox.run_python(code, workspace, Limits()).output, ["1", "2"]))
    assert results == ["1\n", "2\n"]


def test_an_unusable_workspace_is_refused_with_the_way_out(sandbox, root):
    for workspace, message in [
        (Workspace(root=root / "missing"), "Create it"),
        (Workspace(root=root, read_only=("../beside",)), "relative to the root"),
        (Workspace(root=root, mounts={"outputs": root}), "absolute path"),
        (Workspace(root=root, mounts={"/outputs": root / "missing"}), "Create it"),
    ]:
        with pytest.raises(InputError, match=message):
            sandbox.run_python("1", workspace, Limits())


@with_shell
def test_a_program_is_a_script_with_empty_input_and_its_own_exit_code(sandbox, workspace, root):
    (root / "traceback.py").write_text("raise RuntimeError('the launcher imported a file of the workspace')")
    code = "import sys\nprint(__name__, repr(sys.stdin.read()), sys.flags.hash_randomization)\nsys.exit(3)"
    assert sandbox.run_python(code, workspace, Limits()) == Execution(3, "__main__ '' 0\n")


@with_shell
def test_a_program_can_use_numpy_and_a_process_pool(sandbox, workspace):
    pytest.importorskip("numpy")
    code = (
        "import multiprocessing, numpy\ndef total(n):\n    return int(numpy.arange(n).sum())\n"
        "with multiprocessing.Pool(2) as pool:\n    print(pool.map(total, [3, 4]))"
    )
    assert sandbox.run_python(code, workspace, Limits()) == Execution(0, "[3, 6]\n")


@with_shell
def test_a_shell_command_gives_both_streams_in_order(sandbox, workspace):
    result = sandbox.run_shell("yes | head -1; echo bad >&2; cat; python -c 'print(3)'; exit 4", workspace, Limits())
    assert result == Execution(4, "y\nbad\n3\n")


@pytest.mark.parametrize("sandbox", ["monty"], indirect=True)
def test_monty_says_how_to_get_a_shell(sandbox, workspace):
    assert not sandbox.has_shell
    with pytest.raises(InputError, match=r"Install bubblewrap.*--sandbox none"):
        sandbox.run_shell("ls", workspace, Limits())


@pytest.mark.parametrize("sandbox", ["monty"], indirect=True)
def test_monty_has_the_modules_that_it_names(sandbox, workspace):
    modules = sandbox.describe().partition(":")[2].partition(";")[0]
    assert sandbox.run_python(f"import {modules}", workspace, Limits()) == Execution(0, "")


def test_every_sandbox_hands_programs_the_same_table(sandbox, workspace, root):
    (root / "sales 1.csv").write_text("region; zip; amount\nNA; 02134; 1.234,50\nEU ; 10001; 7\nTotal;; 1.241,50\n")
    code = "name = 'sales' + ' 1.csv'\nprint(read_table(name)[0])\nsql('SELECT sum(amount) AS n FROM sales_1')"
    printed = "{'region': 'NA', 'zip': '02134', 'amount': 1234.5}\n[{'n': 1241.5}]\n"
    assert sandbox.run_python(code, workspace, Limits()) == Execution(0, printed)
    assert "other.csv was not a table" in sandbox.run_python("read_table('other.csv')", workspace, Limits()).output


def test_a_program_is_killed_when_its_run_is_cancelled(sandbox, workspace):
    context = contextvars.copy_context()
    context.run(stop_signal.set, signal := threading.Event())
    threading.Timer(0.2, signal.set).start()
    with pytest.raises(StoppedError):
        context.run(sandbox.run_python, "while True: pass", workspace, Limits())
