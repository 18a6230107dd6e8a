"""Tells the files that judge the work (tests, their settings, runners) from the files that are the work."""

import configparser
import itertools
import json
import posixpath
import re
import tomllib
from fnmatch import fnmatchcase
from pathlib import Path, PurePosixPath
from typing import Any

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
SHARED_FILES = ("pyproject.toml", "setup.cfg", "package.json")
_UNREADABLE = (ValueError, AttributeError, TypeError, RecursionError, configparser.Error)
_PACKAGE_KEYS = ("jest", "mocha", "ava")
_TEST_SCRIPT = re.compile(r"(pre|post)?(test|check|lint|verify)\b")
_HEADER = re.compile(r"^(?=[ \t]*\[\[?[\w.:\"' -]+\]\]?[ \t]*(?:[#;].*)?\r?$)", re.MULTILINE)
_TEST_HEADER = re.compile(r"\s*\[+\s*(tool[.:](pytest|tox)\b|tox:|testenv)")


def _words(command: str) -> list[str]:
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
    given = _words(command)
    named = {PurePosixPath(word) for flag, word in itertools.pairwise(given) if flag in ("-f", "--file")}
    uses_make = any(posixpath.basename(word) in ("make", "gmake") for word in given)
    return uses_make and (path.name in _MAKEFILES or path.suffix == ".mk" or path in named)


def named_judges(command: str) -> set[str]:
    """The names of the files that a command uses to judge, such as `check.sh` and `expected.txt`.

    Only the name tells `python check.py` from `python solution.py`, where the script is what the team has to fix.
    Restoring that would make the check impossible, so a name that says anything more (`spell_check.py`) is the work.
    """
    given = _words(command)
    modules = [f"{word.rpartition('.')[2]}.py" for flag, word in itertools.pairwise(given) if flag == "-m"]
    quoted = [single or double for single, double in re.findall(r"'([^']+)'|\"([^\"]+)\"", command)]
    return {name for name in map(posixpath.basename, [*given, *modules, *quoted]) if _is_judge_name(name)}


def _is_judge_name(name: str) -> bool:
    parts = [part for part in re.findall(r"[a-z]+", PurePosixPath(name).stem.lower()) if not _FILLER.fullmatch(part)]
    return bool(parts) and all(_JUDGING.fullmatch(part) for part in parts)


def replaces_runner(path: Path, command: str) -> bool:
    """Whether a file or folder could be loaded in place of the test runner, or into it."""
    if path.name in (".venv", "node_modules"):
        return True
    if path.suffix in (".dist-info", ".egg-info"):
        return (path / "entry_points.txt").exists()
    if path.name.partition(".")[0] not in _RUNNERS | (_TOOLS & set(_words(command))):
        return False
    is_module = path.suffix in (".py", ".pyc", ".so", ".pyd") or any(path.glob("__init__.*"))
    return is_module or path.is_symlink()


def with_original_settings(name: str, current: bytes | None, original: bytes | None) -> bytes | None:
    """Return a file such as `pyproject.toml` with its original test settings, keeping the team's other edits.

    If the two cannot be merged, the whole original is returned. None stands for a missing file.
    """
    if current == original:
        return current
    try:
        wanted = _settings(name, original)
        if _settings(name, current) == wanted:
            return current
        if current is None:
            return original
        merged = _merge_json(current, wanted) if name == "package.json" else _merge_sections(current, original or b"")
        return merged if _settings(name, merged) == wanted else original
    except _UNREADABLE:
        return current if original is not None and not _readable(name, original) else original


def _readable(name: str, content: bytes) -> bool:
    """Whether a file parses. If the original did not, mending it may well be the task."""
    try:
        _settings(name, content)
    except _UNREADABLE:
        return False
    return True


def _settings(name: str, content: bytes | None) -> dict[str, Any]:
    if not content:
        return {}
    if name == "pyproject.toml":
        tools = tomllib.loads(content.decode()).get("tool", {})
        return {tool: table for tool, table in tools.items() if tool in ("pytest", "tox")}
    if name == "setup.cfg":
        parser = configparser.RawConfigParser()
        parser.read_string(content.decode())
        return {section: dict(parser[section]) for section in parser.sections() if _TEST_HEADER.match(f"[{section}]")}
    package = json.loads(content)
    scripts = {key: value for key, value in package.get("scripts", {}).items() if _TEST_SCRIPT.match(key)}
    return {key: package[key] for key in _PACKAGE_KEYS if key in package} | ({"scripts": scripts} if scripts else {})


def _merge_sections(current: bytes, original: bytes) -> bytes:
    others = [section for section in _HEADER.split(current.decode()) if not _TEST_HEADER.match(section)]
    tests = [section for section in _HEADER.split(original.decode()) if _TEST_HEADER.match(section)]
    return "".join([*others, "\n", *tests]).encode()


def _merge_json(current: bytes, wanted: dict[str, Any]) -> bytes:
    package = {key: value for key, value in json.loads(current).items() if key not in _PACKAGE_KEYS}
    scripts = {key: value for key, value in package.get("scripts", {}).items() if not _TEST_SCRIPT.match(key)}
    return json.dumps(package | wanted | {"scripts": scripts | wanted.get("scripts", {})}, indent=2).encode()
