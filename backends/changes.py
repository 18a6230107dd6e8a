"""Track what a run changes in its workspace, to list it, show it as a diff, undo it and apply it again.

The user may edit the workspace during a run. So only changes made inside `Changes.acting` count as the run's, and any
other change becomes part of the backup. Programs, which take long, run outside it: see `working_copy.py`.
"""

import difflib
import hashlib
import json
import os
import shutil
import stat
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from itertools import pairwise
from pathlib import Path
from typing import Any

from evomagentic.backends.folders import content_of, copy_path, is_folder, statuses, walk, write_whole
from evomagentic.backends.patches import LONGEST_COMPARED, file_diff, git_mode, is_short_text
from evomagentic.core.clipping import first_few
from evomagentic.core.concurrency import raise_if_stopped
from evomagentic.core.errors import InputError, OutageError
from evomagentic.core.workspace import Workspace

KEPT_BYTES = 500_000_000
"""How much of a workspace is copied at the start, the smallest files first."""

_RECORDED, _SHARED = "recorded.json", "shared.json"

Stamps = dict[str, list[int] | None]
"""Each path's size, mode and times, or None for a folder."""


class Changes:
    """Tracks one run's changes.

    In `store`, `before/` holds the files as the run found them, and `after/` the changed ones as it left them.
    """

    def __init__(self, workspace: Workspace, store: Path) -> None:
        self._root = workspace.root.resolve()
        self._read_only = set(workspace.read_only)
        self._store = store
        self.before, self.after, self.working_copy = store / "before", store / "after", store / "work"
        self._index, self._aside = store / "before.json", store / "after.json"
        self._left = store / "left.json"
        """Exists while the run is not acting, so that whatever changes then is somebody else's edit."""

    def _stamps(self) -> Stamps:
        return {
            name: None if stat.S_ISDIR(s.st_mode) else [s.st_size, s.st_mode, s.st_mtime_ns, s.st_ctime_ns]
            for name, s in statuses(self._root, self._read_only)
            if stat.S_ISDIR(s.st_mode) or stat.S_ISREG(s.st_mode) or stat.S_ISLNK(s.st_mode)
        }

    def begin(self, copy: bool) -> None:
        """Note the state of every file at the start of the run. With `copy`, back the files up too."""
        stamps, room = self._stamps(), KEPT_BYTES if copy else -1
        try:
            self.before.mkdir(parents=True, exist_ok=True)
            for size, name in sorted((stamp[0], name) for name, stamp in stamps.items() if stamp):
                raise_if_stopped()
                if (room := room - size) >= 0 and (
                    os.access(self._root / name, os.R_OK) or (self._root / name).is_symlink()
                ):
                    copy_path(name, self._root, self.before)
            _write(self._index, stamps)
            if copy:
                _write(self._left, {"stamps": stamps, "changed": []})
        except OSError as error:
            raise InputError(
                f"The workspace could not be saved before the run: {error}. Check that file and the disk."
            ) from error

    @contextmanager
    def acting(self) -> Iterator[None]:
        """Wrap each of the run's tool calls and programs that may change files."""
        if not self._left.exists():  # A scratch folder has no other user, and blocks may nest.
            yield
            return
        stamps = self._absorb_outside_edits()
        self._left.unlink()
        try:
            yield
        finally:
            self.leave(since=stamps)

    def changed(self) -> list[str]:
        """Return the files that the run added, changed or deleted."""
        if not self._index.exists():
            return []
        return self._changed(self._absorb_outside_edits() if self._left.exists() else self._stamps())

    def _changed(self, new: Stamps) -> list[str]:
        old = _read(self._index)
        suspects = (name for name in sorted({*old, *new}) if old.get(name) != new.get(name))
        return [name for name in suspects if not (old.get(name) and new.get(name) and self._is_unchanged(name))]

    def _is_unchanged(self, name: str) -> bool:
        return os.path.lexists(self.before / name) and _state(self.before, name) == _state(self._root, name)

    def present(self, names: list[str]) -> list[Path]:
        """Return the paths of those names that are regular files now."""
        return [self._root / name for name in _outside_git(names) if isinstance(content_of(self._root, name, 0), bytes)]

    def diff(self, names: list[str]) -> str:
        old = _read(self._index) if names else {}
        return "".join(
            file_diff(name, self.before, self._root, existed=bool(old.get(name))) for name in _outside_git(names)
        )

    def set_aside(self, names: list[str]) -> list[str]:
        """Move the run's changes out of the workspace into the store. Return the files with no backup to restore."""
        lost = self._without_backup(names)
        if not self.is_aside:
            names = [name for name in names if name not in lost]
            self._mirror(names, self._root, self.after)
            _write(self._aside, names)
        # The team's files are safe by now, so a crash from here on loses nothing.
        names = self.aside
        with self.acting():
            edited = self._edited_by_others(names)
            self._mirror([name for name in names if name not in edited], self.before, self._root)
            self._remove_new_folders(names)
            for folder in (self._root / name for name, stamp in _read(self._index).items() if stamp is None):
                if not os.path.lexists(folder) and folder.parent.resolve() == folder.parent and folder.parent.is_dir():
                    folder.mkdir()
        return lost

    def _without_backup(self, names: list[str]) -> list[str]:
        old = _read(self._index)
        return [name for name in names if old.get(name) and not os.path.lexists(self.before / name)]

    def _remove_new_folders(self, names: list[str]) -> None:
        old = _read(self._index)
        made = {folder.as_posix() for name in names for folder in Path(name).parents[:-1]}
        for folder in sorted((folder for folder in made if old.get(folder, 0) is not None), reverse=True):
            with suppress(OSError):  # It holds something else, or is a file again.
                (self._root / folder).rmdir()

    @property
    def is_aside(self) -> bool:
        return self._aside.exists()

    @property
    def aside(self) -> list[str]:
        """The files whose changes `set_aside` has taken out of the workspace."""
        return list(_read(self._aside)) if self.is_aside else []

    @property
    def shared(self) -> list[str]:
        """The files in which the user edited lines that the run had changed. They stay as the user saved them."""
        return list(_read(path)) if (path := self._store / _SHARED).exists() else []

    def leave(self, since: Stamps | None = None) -> None:
        """Note the workspace's state when the run stops acting, and copy the files that it changed to `after`."""
        if self._index.exists() and not self._left.exists():
            changed = self._changed(stamps := self._stamps())
            if not self.is_aside:
                self._mirror([n for n in changed if not since or since.get(n) != stamps.get(n)], self._root, self.after)
            _write(self._left, {"stamps": stamps, "changed": changed})

    def come_back(self) -> None:
        """Put back what was set aside, when a run is resumed."""
        if self.is_aside:
            if edited := self._edited_by_others(aside := self.aside):
                raise InputError(
                    f"{edited[0]} has been changed since the run stopped, so the team's changes cannot be put back. "
                    f"Start a new run. The team's files are in {self.after}."
                )
            with self.acting():
                self._mirror(aside, self.after, self._root)
                self._aside.unlink()

    def _absorb_outside_edits(self) -> Stamps:
        """Copy what others changed since the run last acted into `before`, and return the current stamps."""
        left, now = _read(self._left), self._stamps()
        if now == (then := left["stamps"]):
            return now
        edited = [name for name in sorted({*then, *now} - {*self.aside}) if then.get(name, 0) != now.get(name, 0)]
        both = [n for n in edited if n in left["changed"] and _state(self._root, n) != _state(self.after, n)]
        if clashing := [name for name in both if not self._merge_edit(name)]:
            _write(self._store / _SHARED, sorted({*self.shared, *clashing}))
        theirs = [name for name in edited if name not in left["changed"] or name in clashing]
        self._mirror(theirs, self._root, self.before)
        self._mirror(both, self._root, self.after)
        index = {name: stamp for name, stamp in _read(self._index).items() if name not in theirs}
        _write(self._index, index | {name: now[name] for name in theirs if name in now})
        _write(self._left, {"stamps": now, "changed": [n for n in left["changed"] if n not in clashing]})
        return now

    def _merge_edit(self, name: str) -> bool:
        """Merge the user's edit of a file that the run changed into its backup. False if both touched the same line."""
        sides = [content_of(root.resolve(), name, LONGEST_COMPARED) for root in (self.after, self.before, self._root)]
        texts = [side.splitlines(keepends=True) for side in sides if isinstance(side, bytes) and is_short_text(side)]
        if len(texts) < len(sides):
            return False
        lines, *others = texts
        edits = sorted(
            (start, end, other[first:last])
            for other in others
            for kind, start, end, first, last in difflib.SequenceMatcher(None, lines, other).get_opcodes()
            if kind != "equal"
        )
        if any(later[0] < earlier[1] or later[0] == earlier[0] for earlier, later in pairwise(edits)):
            return False
        for start, end, new in reversed(edits):
            lines[start:end] = new
        (self.before / name).write_bytes(b"".join(lines))
        return True

    def _edited_by_others(self, names: list[str]) -> list[str]:
        """Return the files that are neither as the run found them nor as it left them."""
        return [n for n in names if _state(self._root, n) not in (_state(self.before, n), _state(self.after, n))]

    def _mirror(self, names: list[str], source: Path, target: Path) -> None:
        """Make these files in `target` match `source`. Deletions come first, since a file may replace a folder."""
        try:
            target.mkdir(parents=True, exist_ok=True)
            for name in names:
                if _state(source, name) is None and _state(target, name) is not None:
                    (target / name).unlink()
            for name in (name for name in names if _state(source, name) is not None):
                copy_path(name, source, target)
        except OSError as error:
            raise OutageError(
                f"Files could not be copied to {target}: {error}. They are all in {self._store}."
            ) from error

    def record(self, names: list[str]) -> None:
        """Keep the files as the run leaves them, so that its changes can be taken back and made again."""
        if names and not self.is_aside:
            shutil.rmtree(self.after, ignore_errors=True)
            self._mirror(names, self._root, self.after)
            _write(self._store / _RECORDED, names)

    def undo(self) -> list[str]:
        """Restore every file that the run changed, and return their names. On a conflict, nothing is restored."""
        if lost := self._without_backup(names := self._recorded()):
            raise InputError(f"There is no copy of {lost[0]} from before the run, so nothing was undone.")
        moved = self._switch(names, self.after, self.before, "undone")
        self._remove_new_folders(moved)
        return moved

    def apply(self) -> list[str]:
        """Make the run's changes, after a dry run, a failed check or an undo. On a conflict, none is made."""
        return self._switch(self._recorded(), self.before, self.after, "applied")

    def _recorded(self) -> list[str]:
        for listing in (self._aside, self._store / _RECORDED):
            if listing.exists() and self._index.exists() and self.after.is_dir():
                return list(_read(listing))
        raise InputError("This machine has no copy of the files as the run left them. `runs diff` shows its patch.")

    def _switch(self, names: list[str], expected: Path, wanted: Path, verb: str) -> list[str]:
        differing = [name for name in names if _state(self._root, name) != _state(wanted, name)]
        edited = [name for name in differing if _state(self._root, name) != _state(expected, name)]
        edited += [name for name in differing if self._is_in_the_way(name, names)]
        if edited:
            raise InputError(f"Nothing was {verb}, because of files changed since the run: {first_few(edited)}.")
        self._mirror(differing, wanted, self._root)
        return differing

    def _is_in_the_way(self, name: str, names: list[str]) -> bool:
        """Whether writing a file would remove a folder of somebody's files, or a file where its folder was."""
        path = self._root / name
        inside = walk(path, lambda _: True, f"{name}/") if is_folder(path) else ()
        above = (folder.as_posix() for folder in Path(name).parents[:-1])
        others = (other for other in (*inside, *above) if other not in names)
        return any(os.path.lexists(self._root / other) and not is_folder(self._root / other) for other in others)

    def keep_only(self, names: list[str]) -> None:
        """Delete the backups of all other files, which a finished run no longer needs."""
        wanted = set(names)
        for name in sorted(walk(self.before, enter=lambda name: True), reverse=True) if self.before.is_dir() else []:
            path = self.before / name
            if path.is_symlink() or not path.is_dir():
                if name not in wanted:
                    path.unlink()
            elif not any(path.iterdir()):
                path.rmdir()


def _outside_git(names: list[str]) -> list[str]:
    """Leave out the history of nested repositories, which is saved and restored but never shown."""
    return [name for name in names if ".git" not in name.split("/")]


def _read(path: Path) -> Any:
    return json.loads(path.read_bytes())


def _write(path: Path, value: object) -> None:
    write_whole(path, json.dumps(value))


def _state(root: Path, name: str) -> object:
    """Return a file's hash and mode, or a link's target, or None if there is neither."""
    found = content_of(root.resolve(), name, 0)
    if not isinstance(found, bytes):
        return found
    with (root / name).open("rb") as file:
        return hashlib.file_digest(file, "sha256").digest(), git_mode(root / name)
