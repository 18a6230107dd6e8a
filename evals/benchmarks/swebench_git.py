"""Check out one commit of a repository, and read and apply patches."""

import os
import shutil
import subprocess
import tempfile
from collections.abc import Sequence
from pathlib import Path

from filelock import FileLock
from platformdirs import user_cache_path

from evomagentic.core.errors import EvomagenticError, InputError, OutageError

REMOTE = "https://github.com/{repository}.git"
_NOT_WORK = (".git", "__pycache__", ".pytest_cache")
_LOCATIONS = ("GIT_DIR", "GIT_WORK_TREE", "GIT_INDEX_FILE", "GIT_OBJECT_DIRECTORY")


class GitError(EvomagenticError):
    """A git command failed."""


def find_clone(repository: str, commit: str, clones: Path | None) -> Path:
    """A local repository that has the commit: the user's clone, or else a cache that is filled from GitHub."""
    name = repository.replace("/", "__")
    if clones and (clones / name).is_dir():
        return (clones / name).resolve()
    cache = user_cache_path("evomagentic") / "repos" / name
    cache.mkdir(parents=True, exist_ok=True)
    with FileLock(cache.parent / f"{name}.lock"):
        _git(cache, "init", "--bare")
        if not _git(cache, "for-each-ref", f"refs/bases/{commit}"):
            try:
                _fetch(cache, REMOTE.format(repository=repository), f"{commit}:refs/bases/{commit}")
            except GitError as error:
                raise OutageError(
                    f"{repository} cannot be fetched: {error}\nTry again later, or clone it as repos/{name} "
                    "beside the data file."
                ) from error
    return cache


def check_out(clone: Path, commit: str, target: Path) -> None:
    """Make a repository that holds this one commit, and no trace of where it came from."""
    _start(clone, commit, target)
    _git(target, "checkout", "-B", "main", commit)


def changes(clone: Path, commit: str, workspace: Path) -> str:
    """The workspace's difference from the commit.

    Its own `.git` is never used: the team can write there, and its hooks and settings would run on the host.
    """
    with tempfile.TemporaryDirectory() as name:
        copy = Path(name)
        shutil.copytree(workspace, copy, symlinks=True, ignore=_not_work, dirs_exist_ok=True)
        _start(clone, commit, copy)
        _git(copy, "read-tree", commit)
        _git(copy, "add", "--all")
        return _git(copy, "diff", "--cached", "--binary", "--no-renames", commit)


def apply_patch(checkout: Path, patch: str, except_for: Sequence[str] = ()) -> None:
    if patch.strip():
        excluded = (f"--exclude={path}" for path in except_for)
        _git(checkout, "apply", "--whitespace=nowarn", *excluded, stdin=patch if patch.endswith("\n") else patch + "\n")


def patched_paths(checkout: Path, patch: str) -> list[str]:
    entries = _git(checkout, "apply", "--numstat", "-z", stdin=patch).split("\0")
    return [entry.split("\t")[-1] for entry in entries if entry]


def _start(clone: Path, commit: str, target: Path) -> None:
    target.mkdir(parents=True, exist_ok=True)
    _git(target, "init", "--template=")
    try:
        _fetch(target, str(clone), commit)
    except GitError as error:
        raise InputError(f"{clone} does not give commit {commit}: {error}\nFetch its full history.") from error


def _fetch(target: Path, source: str, what: str) -> None:
    # The user's settings apply here alone: they may name a proxy or a mirror.
    _git(target, "fetch", "--depth=1", "--no-tags", "--no-write-fetch-head", source, what, user_settings=True)


def _not_work(parent: str, names: list[str]) -> list[str]:
    paths = (Path(parent, name) for name in names)
    return [p.name for p in paths if p.name.lower() in _NOT_WORK or not (p.is_symlink() or p.is_file() or p.is_dir())]


def _git(folder: Path, *arguments: str, stdin: str = "", user_settings: bool = False) -> str:
    environment = {name: value for name, value in os.environ.items() if name not in _LOCATIONS}
    environment["GIT_TERMINAL_PROMPT"] = "0"
    if not user_settings:
        environment |= {"GIT_CONFIG_GLOBAL": os.devnull, "GIT_CONFIG_NOSYSTEM": "1"}
    if shutil.which("git") is None:
        raise InputError("SWE-bench needs git. Install it and put it on the PATH.")
    done = subprocess.run(
        ["git", "-c", f"core.excludesFile={os.devnull}", "-c", "gc.auto=0", *arguments],
        cwd=folder,
        env=environment,
        input=stdin.encode(errors="surrogateescape"),
        capture_output=True,
    )
    if done.returncode:
        raise GitError(f"git {arguments[0]} failed: {done.stderr.decode(errors='replace').strip()}")
    return done.stdout.decode(errors="surrogateescape")
