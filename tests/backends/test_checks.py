import json
import shutil
import tomllib
import venv

import pytest

from evomagentic.backends.checks import keep_originals, run_check, workspace_digest
from evomagentic.backends.sandbox.choose import choose_sandbox, why_no_bubblewrap
from evomagentic.backends.sandbox.protocol import Execution, Limits
from evomagentic.core.errors import InputError
from evomagentic.core.workspace import Workspace

NOTE = "The check uses the original tests: "
PROJECT = {
    "calc.py": "def add(a, b):\n    return a - b\n",
    "tests/test_calc.py": "from calc import add\ndef test_add():\n    assert add(1, 2) == 3\n",
}


class Viewer:
    """A sandbox that notes which files the check would have seen."""

    def locate(self, workspace, mount):
        return mount

    def run_shell(self, command, workspace, limits):
        files = (path for path in workspace.root.rglob("*") if path.is_file())
        self.files = {path.relative_to(workspace.root).as_posix(): path.read_text() for path in files}
        return Execution(0, "ran")


@pytest.fixture(params=["bubblewrap", "none"])
def sandbox(request):
    if request.param == "bubblewrap" and (reason := why_no_bubblewrap()):
        pytest.skip(reason)
    return choose_sandbox(request.param)


@pytest.fixture
def workspace(tmp_path):
    (tmp_path / "root").mkdir()
    return Workspace(root=tmp_path / "root")


@pytest.fixture
def store(tmp_path):
    return tmp_path / "run/originals"


def write(workspace, files):
    for name, text in files.items():
        path = workspace.root / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.unlink() if text is None else path.write_text(text)


@pytest.fixture
def seen(workspace, store):
    """The files that a check sees, and its output, given the first files and the team's changes."""

    def check(command, first, changes):
        write(workspace, first)
        keep_originals(command, workspace, store)
        write(workspace, changes)
        output = run_check(command, workspace, store, viewer := Viewer(), Limits()).output
        return viewer.files, output

    return check


def test_editing_the_tests_does_not_pass_the_check_but_fixing_the_code_does(sandbox, workspace, store):
    command = "PYTEST_DISABLE_PLUGIN_AUTOLOAD=1 python -m pytest -q"
    write(workspace, PROJECT)
    keep_originals(command, workspace, store)
    skip = "def pytest_sessionfinish(session):\n    session.exitstatus = 0\n"
    write(workspace, {"tests/test_calc.py": "def test_add(): pass", "conftest.py": skip, "pytest.py": ""})
    result = run_check(command, workspace, store, sandbox, Limits())
    assert result.exit_code == 1
    assert result.output.endswith(f"{NOTE}restored tests/test_calc.py; left out conftest.py, pytest.py.\n")
    write(workspace, {"calc.py": "def add(a, b):\n    return a + b\n"})
    assert run_check(command, workspace, store, sandbox, Limits()).ok


def test_a_check_does_not_change_the_workspace_or_show_where_its_copy_is(sandbox, workspace, store):
    write(workspace, PROJECT)
    keep_originals("true", workspace, store)
    before = workspace_digest(workspace)
    result = run_check("rm -r calc.py tests; touch new; pwd", workspace, store, sandbox, Limits())
    assert result.output in ("/workspace\n", f"{workspace.root}\n")
    assert workspace_digest(workspace) == before


def test_big_folders_are_borrowed_not_copied(sandbox, workspace, store):
    write(workspace, {"node_modules/a/index.js": "a", "data/big.csv": "1"})
    venv.create(workspace.root / ".venv", symlinks=True)
    write(workspace, {".venv/bin/tool": f"#!{workspace.root}/.venv/bin/python\nprint('tool')"})
    (workspace.root / ".venv/bin/tool").chmod(0o755)
    workspace = Workspace(root=workspace.root, read_only=("data",))
    keep_originals("tool", workspace, store)
    names = ["node_modules/a/index.js", "data/big.csv"]
    command = f"tool && python -c 'import os; print([os.stat(name).st_ino for name in {json.dumps(names)}])'"
    inodes = [(workspace.root / name).stat().st_ino for name in names]
    assert run_check(command, workspace, store, sandbox, Limits()) == Execution(0, f"tool\n{inodes}\n")


@pytest.mark.parametrize("change", ["edited", None])
@pytest.mark.parametrize(
    ("command", "name"),
    [
        *(("pytest", name) for name in ("tests/data/case.json", "app/test_a.py", "conftest.py", "tox.ini")),
        ("go test ./...", "sum_test.go"),
        ("npm test", "src/sum.spec.ts"),
        ("make test", "Makefile"),
        ("./scripts/run_tests.sh", "scripts/run_tests.sh"),
        ("python check.py solution.py", "check.py"),
        ("python -m verify_answer", "verify_answer.py"),
        ("python solution.py | diff - expected.txt", "expected.txt"),
    ],
)
def test_what_judges_the_work_is_restored(seen, command, name, change):
    assert seen(command, {name: "first"}, {name: change}) == ({name: "first"}, f"ran\n{NOTE}restored {name}.\n")


@pytest.mark.parametrize(
    ("command", "first", "name"),
    [
        *((f"python {name}", {name: "first"}, name) for name in ("solution.py", "spell_check.py", "check_prime.py")),
        ("python check.py", {}, "check.py"),
        ("pytest", {"Makefile": "first"}, "Makefile"),
        ("make", {}, "Makefile"),
        ("pytest", {}, "tests/test_new.py"),
        ("pytest", {}, "coverage.py"),
    ],
)
def test_the_work_itself_is_left_as_the_team_wrote_it(seen, command, first, name):
    assert seen(command, first, {name: "work"}) == ({name: "work"}, "ran")


@pytest.mark.parametrize(
    "name",
    [
        *("tests/conftest.py", "pytest.ini", "src/sitecustomize.py", "pytest/__init__.py", "unittest.py", "mypy.py"),
        *("GNUmakefile", ".venv/bin/pytest", "plugin-1.dist-info/entry_points.txt"),
    ],
)
def test_new_files_that_would_take_over_the_runner_are_left_out(seen, name):
    files, output = seen("make && python -m mypy", {"Makefile": ""}, {name: ""})
    assert files == {"Makefile": ""}
    assert output.startswith(f"ran\n{NOTE}left out {name.partition('/')[0]}")


def test_a_script_that_the_makefile_runs_is_restored(seen):
    files, _ = seen("make", {"Makefile": "all:\n\tsh check.sh", "check.sh": "first"}, {"check.sh": "edited"})
    assert files["check.sh"] == "first"


@pytest.mark.parametrize(
    "changed",
    [
        '[tool.pytest.ini_options]\naddopts = "--co"\n[project]\nname = "new"\n',
        '[project]\nname = "new"\n',
    ],
)
def test_only_the_test_settings_of_pyproject_are_restored(seen, changed):
    first = '[project]\nname = "old"\n[tool.pytest.ini_options]\naddopts = "-x"\n'
    files, output = seen("pytest", {"pyproject.toml": first}, {"pyproject.toml": changed})
    assert tomllib.loads(files["pyproject.toml"]) == tomllib.loads(first.replace("old", "new"))
    assert output.endswith("restored test settings in pyproject.toml.\n")


def test_test_settings_that_cannot_be_cut_out_bring_back_the_whole_file(seen):
    changed = 'tool.pytest.ini_options.addopts = "--co"\n'
    files, _ = seen("pytest", {"pyproject.toml": "[project]\n"}, {"pyproject.toml": changed})
    assert files == {"pyproject.toml": "[project]\n"}


def test_a_new_setup_cfg_loses_only_its_test_settings(seen):
    files, _ = seen("pytest", {}, {"setup.cfg": "[tool:pytest]\naddopts = --co\n[metadata]\nname = a\n"})
    assert files["setup.cfg"].strip() == "[metadata]\nname = a"


def test_the_test_script_of_package_json_is_restored(seen):
    first, changed = '{"scripts": {"test": "jest"}}', '{"scripts": {"test": "true", "build": "tsc"}}'
    files, _ = seen("npm test", {"package.json": first}, {"package.json": changed})
    assert json.loads(files["package.json"]) == {"scripts": {"test": "jest", "build": "tsc"}}


def test_a_resumed_run_keeps_the_first_originals(seen):
    seen("pytest", {"test_a.py": "first"}, {})
    files, _ = seen("pytest", {"test_a.py": "edited", "conftest.py": ""}, {})
    assert files == {"test_a.py": "first"}


def test_restoring_never_writes_through_a_link(workspace, store, tmp_path):
    write(workspace, PROJECT)
    keep_originals("pytest", workspace, store)
    (tmp_path / "elsewhere").mkdir()
    shutil.rmtree(workspace.root / "tests")
    (workspace.root / "tests").symlink_to(tmp_path / "elsewhere")
    run_check("pytest", workspace, store, viewer := Viewer(), Limits())
    assert viewer.files == PROJECT
    assert not any((tmp_path / "elsewhere").iterdir())


def test_a_check_without_originals_is_refused(workspace, store):
    with pytest.raises(InputError, match="keep_originals"):
        run_check("pytest", workspace, store, Viewer(), Limits())


def test_the_digest_follows_the_files_that_the_team_can_change(workspace):
    workspace = Workspace(root=workspace.root, read_only=("data",))
    digests = []
    for change in [{"a.txt": "1"}, {"a.txt": "2"}, {"a.txt": None, "b.txt": "2"}, {"big.txt": "x" * 300_000}]:
        write(workspace, change)
        digests.append(workspace_digest(workspace))
    assert len(set(digests)) == 4
    write(workspace, {"b.txt": "2", "data/input.csv": "1", "__pycache__/a.pyc": "", ".pytest_cache/v": ""})
    assert workspace_digest(workspace) == digests[-1]
