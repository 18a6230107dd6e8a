"""Tells the files that judge the work from the files that are the work."""

import itertools
import posixpath
import re
from fnmatch import fnmatchcase
from pathlib import Path, PurePosixPath

_TEST_FOLDERS = {"test", "tests", "__tests__", "spec", "testdata", "__snapshots__"}
_TEST_FILES = ("test_*.py", "test.py", "tests.py", "*_test.*", "*_spec.rb", "*.test.*", "*.spec.*")
_CONFIGURATION = (
    *("conftest.py", "pytest.ini", ".pytest.ini", "pytest.toml", ".pytest.toml", "tox.ini", "tox.toml", "noxfile.py"),
    *("jest.config.*", "vitest.config.*", ".mocharc.*"),
)
_MAKEFILES = ("GNUmakefile", "makefile", "Makefile")
_RUNNERS = {"pytest", "_pytest", "pluggy", "iniconfig", "unittest", "doctest", "sitecustomize", "usercustomize"}
_TOOLS = {"mypy", "ruff", "flake8", "pylint", "black", "coverage", "tox", "nox", "nose2", "py_compile", "compileall"}
_JUDGING = re.compile(
    r"(run)?(tests?|check(s|er)?)|verif(y|ier)|validat(e|or)|grader?|judge|lint|ci|smoke|acceptance|expected|golden"
)
_FILLER = re.compile(r"run|all|my|the|it|unit|answers?|solution|outputs?|results?|work|task|stdout")


def words(command: str) -> list[str]:
    """The words of a command, including those inside quotes, as in `sh -c "make test"`."""
    return re.findall(r"[^\s;&|()<>=`\"']+", command)


def is_test(path: PurePosixPath) -> bool:
    """Whether a file is a test, or lies among tests."""
    return not _TEST_FOLDERS.isdisjoint(path.parts[:-1]) or any(fnmatchcase(path.name, name) for name in _TEST_FILES)


def is_configuration(path: PurePosixPath) -> bool:
    """Whether a test runner would read a file without being told to."""
    return any(fnmatchcase(path.name, name) for name in _CONFIGURATION)


def is_makefile(path: PurePosixPath, command: str) -> bool:
    """Whether a file is a makefile of a command that uses make."""
    given = words(command)
    named = {PurePosixPath(word) for flag, word in itertools.pairwise(given) if flag in ("-f", "--file")}
    uses_make = any(posixpath.basename(word) in ("make", "gmake") for word in given)
    return uses_make and (path.name in _MAKEFILES or path.suffix == ".mk" or path in named)


def named_judges(command: str) -> set[str]:
    """The names of the files that a command uses to judge, such as `check.sh` and `expected.txt`.

    Only the name tells `python check.py` from `python solution.py`, where the script is what the team has to fix.
    Restoring that would make the check impossible, so a name that says anything more (`spell_check.py`) is the work.
    """
    given = words(command)
    modules = [f"{word.rpartition('.')[2]}.py" for flag, word in itertools.pairwise(given) if flag == "-m"]
    quoted = [single or double for single, double in re.findall(r"'([^']+)'|\"([^\"]+)\"", command)]
    return {name for name in map(posixpath.basename, [*given, *modules, *quoted]) if _judges(name)}


def _judges(name: str) -> bool:
    parts = [part for part in re.findall(r"[a-z]+", PurePosixPath(name).stem.lower()) if not _FILLER.fullmatch(part)]
    return bool(parts) and all(_JUDGING.fullmatch(part) for part in parts)


def replaces_runner(path: Path, command: str) -> bool:
    """Whether a file or folder could be loaded in place of the test runner, or into it."""
    if path.name in (".venv", "node_modules"):
        return True
    if path.suffix in (".dist-info", ".egg-info"):
        return (path / "entry_points.txt").exists()
    if path.name.partition(".")[0] not in _RUNNERS | (_TOOLS & set(words(command))):
        return False
    is_module = path.suffix in (".py", ".pyc", ".so", ".pyd") or any(path.glob("__init__.*"))
    return is_module or path.is_symlink()
