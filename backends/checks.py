"""Runs the user's check against the tests as they were at the start, so that editing them cannot pass it."""

import hashlib
import json
import os
import stat
import tempfile
from collections.abc import Callable
from pathlib import Path, PurePosixPath

from pydantic import BaseModel

from evomagentic.backends import check_files
from evomagentic.backends.folders import (
    cleared,
    content_of,
    copy_path,
    is_folder,
    real_path,
    statuses,
    walk,
    write_whole,
)
from evomagentic.backends.sandbox.layout import borrowing, checked_root
from evomagentic.backends.sandbox.protocol import Execution, Limits, Sandbox, with_last_line
from evomagentic.core.clipping import first_few
from evomagentic.core.errors import InputError, OutageError
from evomagentic.core.workspace import Workspace

_ENVIRONMENT_MARKS = ("pyvenv.cfg", "conda-meta")
_NAMES_SHOWN = 8
_HASHED_FILE_BYTES = 256 * 1024
_HASHED_BYTES = 32 * 1024 * 1024


class _Originals(BaseModel):
    """What the workspace held at the start, as paths relative to its root."""

    kept: set[str] = set()
    """Files to restore whole."""
    shared: set[str] = set()
    """Files of which only the test settings are restored."""
    bulky: set[str] = set()
    """Large folders, such as `node_modules`, which a check mounts ("borrows") instead of copying."""
    allowed: set[str] = set()
    """Paths that could replace the test runner, but were there before the run and so are trusted."""


def keep_originals(command: str, workspace: Workspace, store: Path) -> None:
    """Save the workspace's tests and their configuration in `store`, unless an earlier call has."""
    if (store / "originals.json").exists():
        return
    root = checked_root(workspace)
    try:
        originals = _survey(command, root, store.resolve())
        store.mkdir(parents=True, exist_ok=True)
        for name in originals.kept | originals.shared:
            copy_path(name, root, store / "files")
        # Written last and in one step, so that a call that was interrupted counts for nothing.
        write_whole(store / "originals.json", json.dumps(originals.model_dump(), default=sorted))
    except OSError as error:
        raise InputError(f"The workspace's tests could not be saved: {error}. Check that file and the disk.") from error


def run_check(command: str, workspace: Workspace, store: Path, sandbox: Sandbox, limits: Limits) -> Execution:
    """Run the command in a throwaway copy of the workspace that has the original tests and no new test hooks."""
    return _in_a_copy(command, workspace, store, sandbox, lambda copy: sandbox.run_shell(command, copy, limits))


def run_on_a_copy(code: str, workspace: Workspace, sandbox: Sandbox, limits: Limits) -> Execution:
    """Run a program in a throwaway copy of the workspace as it is now."""
    with tempfile.TemporaryDirectory(prefix="evomagentic-") as folder:
        keep_originals("", workspace, store := Path(folder, "originals"))
        return _in_a_copy("", workspace, store, sandbox, lambda copy: sandbox.run_python(code, copy, limits))


def _in_a_copy(
    command: str, workspace: Workspace, store: Path, sandbox: Sandbox, run: Callable[[Workspace], Execution]
) -> Execution:
    root = checked_root(workspace)
    if not (store / "originals.json").exists():
        raise InputError(f"No original tests are saved in {store}. Call keep_originals first, or start a new run.")
    originals = _Originals.model_validate(json.loads((store / "originals.json").read_text()))
    with tempfile.TemporaryDirectory(prefix="evomagentic-", ignore_cleanup_errors=True) as folder:
        copy = _Copy(command, workspace, originals, store.resolve(), Path(folder).resolve() / (root.name or "root"))
        try:
            copy.fill()
            copy.restore()
            prepared = borrowing(workspace, copy.root, copy.borrowed, sandbox)
        except OSError as error:
            raise OutageError(
                f"The workspace could not be copied for the check: {error}. Make room in {Path(folder).parent}, "
                "or set TMPDIR."
            ) from error
        result = run(prepared)
    note = copy.note()
    return Execution(result.exit_code, with_last_line(result.output, note)) if note else result


def workspace_digest(workspace: Workspace) -> str:
    """Return a digest of the workspace's files, apart from read-only paths and caches.

    Small files count by content, so writing the same text again is no change. The rest count by size and time.
    """
    root, digest, budget = workspace.root, hashlib.sha256(), _HASHED_BYTES
    for name, status in statuses(root, _read_only(workspace)):
        path = root / name
        state: object = None
        if stat.S_ISLNK(status.st_mode):
            state = str(path.readlink())
        elif stat.S_ISREG(status.st_mode):
            state = (status.st_size, status.st_mtime_ns, status.st_ctime_ns)
            if status.st_size <= min(_HASHED_FILE_BYTES, budget) and os.access(path, os.R_OK):
                state = hashlib.sha256(path.read_bytes()).hexdigest()
                budget -= max(status.st_size, 4096)
        digest.update(ascii((name, stat.S_IFMT(status.st_mode), status.st_mode & stat.S_IXUSR, state)).encode())
    return digest.hexdigest()[:16]


def _survey(command: str, root: Path, store: Path) -> _Originals:
    originals, files = _Originals(), []
    judges = check_files.named_judges(command)
    for name in walk(root, enter=lambda name: name not in originals.bulky and root / name != store):
        path, relative = root / name, PurePosixPath(name)
        if check_files.replaces_runner(path, command):
            originals.allowed.add(name)
        if is_folder(path):
            if path.name in (".git", "node_modules") or any(
                os.path.lexists(path / mark) for mark in _ENVIRONMENT_MARKS
            ):
                originals.bulky.add(name)
        elif path.is_symlink() or path.is_file():
            files.append(relative)
            if check_files.is_makefile(relative, command) and not path.is_symlink():
                originals.kept.add(name)
                judges |= check_files.named_judges(path.read_text(errors="replace"))
    for file in files:
        hook = file.name in ("sitecustomize.py", "usercustomize.py")
        if hook or file.name in judges or check_files.is_test(file) or check_files.is_configuration(file):
            originals.kept.add(str(file))
        elif file.name in check_files.SHARED_FILES:
            (originals.kept if (root / file).is_symlink() else originals.shared).add(str(file))
    # A test that is a link is only as safe as what it points to.
    targets = [real_path(root / name) for name in originals.kept if (root / name).is_symlink()]
    inside = [target.relative_to(root).as_posix() for target in targets if target.is_relative_to(root)]
    originals.kept |= {str(file) for file in files if any(map(file.is_relative_to, inside))} - originals.shared
    return originals


class _Copy:
    """The copy that one check runs in."""

    def __init__(self, command: str, workspace: Workspace, originals: _Originals, store: Path, root: Path) -> None:
        self._command = command
        self._workspace = workspace
        self._source = workspace.root.resolve()
        self._originals = originals
        self._store = store
        self.root = root
        self._had_makefile = any(check_files.is_makefile(PurePosixPath(name), command) for name in originals.kept)
        self._shared = set(originals.shared)
        self.borrowed: list[str] = []
        self._restored: list[str] = []
        self._left_out: list[str] = []

    def fill(self) -> None:
        """Copy the workspace, except for what is borrowed or left out."""
        self.root.mkdir()
        borrowable = self._originals.bulky | _read_only(self._workspace)
        for name in walk(self._source, enter=lambda name: is_folder(self.root / name)):
            path = self._source / name
            if path in (self._store, self.root.parent):
                continue
            if name in borrowable and is_folder(path):
                self.borrowed.append(name)
            elif not (path.is_symlink() or os.access(path, os.R_OK)) or self._could_subvert_check(name):
                self._left_out.append(name)
            elif is_folder(path):
                (self.root / name).mkdir()
            elif path.is_symlink() or path.is_file():
                copy_path(name, self._source, self.root)
                if path.name in check_files.SHARED_FILES and name not in self._originals.kept:
                    self._shared.add(name)

    def _could_subvert_check(self, name: str) -> bool:
        if name in self._originals.kept or name in self._originals.allowed:
            return False
        relative = PurePosixPath(name)
        # With no makefile at the start, writing one is the task.
        overrides_make = self._had_makefile and check_files.is_makefile(relative, self._command)
        return (
            (overrides_make and relative.suffix != ".mk")
            or check_files.is_configuration(relative)
            or check_files.replaces_runner(self._source / name, self._command)
        )

    def restore(self) -> None:
        """Put back the tests and test settings that differ from the originals."""
        for name in sorted(self._originals.kept | self._shared):
            if any(PurePosixPath(name).is_relative_to(folder) for folder in self.borrowed):
                continue
            current = content_of(self.root, name)
            original = content_of(self._store / "files", name)
            if name in self._originals.kept:
                if current != original:
                    copy_path(name, self._store / "files", self.root)
                    self._restored.append(name)
                continue
            text = current if isinstance(current, bytes) else None
            earlier = original if isinstance(original, bytes) else None
            wanted = check_files.with_original_settings(PurePosixPath(name).name, text, earlier)
            if wanted != current:
                target = cleared(self.root, name)
                if wanted is None:
                    self._left_out.append(name)
                else:
                    target.write_bytes(wanted)
                    self._restored.append(f"test settings in {name}")

    def note(self) -> str:
        """One line that tells the team which of its changes the check ignored, or nothing."""
        ignored = {"restored": self._restored, "left out": self._left_out}
        parts = [f"{verb} {first_few(names, _NAMES_SHOWN)}" for verb, names in ignored.items() if names]
        return " ".join(f"The check uses the original tests: {'; '.join(parts)}.".split()) if parts else ""


def _read_only(workspace: Workspace) -> set[str]:
    return {PurePosixPath(name).as_posix() for name in workspace.read_only}
