"""The runs' folders. In a home that machines share, each is a copy of rows in the database."""

import json
import os
import re
import secrets
import shutil
import stat
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path, PurePosixPath
from urllib.parse import quote, unquote

from filelock import FileLock
from sqlalchemy import Connection, Engine, delete, func, insert, select

from evomagentic.backends.folders import cleared, content_of, walk, write_whole
from evomagentic.backends.storage.database import batches, repeatable
from evomagentic.backends.storage.tables import events, run_files
from evomagentic.core.errors import InputError

MADE = "made"
"""The subfolder with copies of the files that a run made, since a follow-up may change the originals."""
_PART = 8_000_000
STAY = {"changes/before", "changes/after", "changes/work"}
"""Copies of a user's workspace. They are never uploaded, since the workspace is on one machine."""
_c = run_files.c

Known = dict[str, tuple[str, list[int]]]
"""For each file, its revision in the database and its local stamp as of the last fetch or send."""


class Folders:
    """The runs' folders of a SQLite home, which exist on this machine only."""

    def __init__(self, root: Path) -> None:
        self.root = root

    def path(self, name: str) -> Path:
        if not re.fullmatch("[0-9a-f]+", name):
            raise InputError(f"{name!r} is not a run's id.")
        return self.root / name

    def names(self) -> Iterator[str]:
        """Return the ids of the runs that have a folder, ignoring anything else that the user keeps there."""
        return (path.name for path in self.root.glob("[0-9a-f]" * 12))

    def remove(self, name: str) -> None:
        if self.path(name).exists():
            shutil.rmtree(self.path(name))

    def fetch(self, name: str) -> None:
        """Bring this machine's copy up to date."""

    def send(self, name: str) -> None:
        """Store what has changed in this machine's copy."""

    def sweep(self, only_after_forgetting: bool = False) -> None:
        """Remove this machine's copies of folders that another machine has removed."""


class SharedFolders(Folders):
    def __init__(self, root: Path, engine: Engine) -> None:
        super().__init__(root)
        self._engine = engine

    def names(self) -> Iterator[str]:
        with self._engine.connect() as connection:
            return iter({*connection.scalars(select(_c.folder).distinct()), *super().names()})

    def remove(self, name: str) -> None:
        with self._engine.begin() as connection:
            connection.execute(delete(run_files).filter_by(folder=name))
        self._drop(name)

    def _drop(self, name: str) -> None:
        super().remove(name)
        for suffix in (".json", ".lock"):
            self.path(name).with_suffix(suffix).unlink(missing_ok=True)

    @repeatable
    def fetch(self, name: str) -> None:
        root, listing = self.path(name), select(_c.name, _c.revision, _c.mode).filter_by(folder=name, part=0)
        with FileLock(root.with_suffix(".lock")), self._engine.connect() as connection:
            connection.execution_options(isolation_level="REPEATABLE READ")
            known = self._known(name)
            stored = {unquote(row.name, errors="surrogateescape"): row for row in connection.execute(listing)}
            if {path: row.revision for path, row in stored.items()} == {path: was[0] for path, was in known.items()}:
                return
            root.mkdir(exist_ok=True)
            for path in sorted(known.keys() - stored.keys(), reverse=True):
                if (root / path).parent.is_dir():
                    cleared(root, path)
                del known[path]
            for path, row in sorted(stored.items()):
                if known.get(path, ("",))[0] != row.revision:
                    query = select(_c.content).filter_by(folder=name, revision=row.revision).order_by(_c.part)
                    with connection.scalars(query.execution_options(yield_per=1)) as parts:
                        _restore(root, path, row.mode, iter(parts))
                    known[path] = row.revision, _stamp(root / path)
            write_whole(root.with_suffix(".json"), json.dumps(known))

    @repeatable
    def send(self, name: str) -> None:
        if not (root := self.path(name)).is_dir():
            return
        with FileLock(root.with_suffix(".lock")):
            known, present = self._known(name), _present(root)
            changed = [path for path in {*known, *present} if known.get(path, ("", None))[1] != present.get(path)]
            if not changed:
                return
            with self._engine.begin() as connection:
                stored = _store(connection, root, changed, present)
            kept = {path: was for path, was in known.items() if path in present}
            write_whole(root.with_suffix(".json"), json.dumps(kept | stored))

    def sweep(self, only_after_forgetting: bool = False) -> None:
        mark, copies = self.root / "forgotten", self.root.glob("*.json")
        with self._engine.connect() as connection:
            latest = str(connection.scalar(select(func.max(events.c.number)).where(events.c.about.is_(None))))
            if only_after_forgetting and mark.exists() and mark.read_text() == latest:
                return
            for name in [copy.stem for copy in copies]:
                if connection.scalar(select(_c.part).filter_by(folder=name).limit(1)) is None:
                    self._drop(name)
        self.root.mkdir(parents=True, exist_ok=True)
        mark.write_text(latest)

    def _known(self, name: str) -> Known:
        """Return the state of the last sync. It is empty if the local copy is gone, so that all is fetched again."""
        with suppress(FileNotFoundError, ValueError):
            if self.path(name).is_dir():
                return dict(json.loads(self.path(name).with_suffix(".json").read_text()))
        return {}


def store_whole(connection: Connection, root: Path) -> None:
    _store(connection, root, list(present := _present(root)), present)


def _store(connection: Connection, root: Path, paths: list[str], present: dict[str, list[int]]) -> Known:
    names = {path: quote(path, errors="surrogateescape") for path in paths}
    for stale in batches(names.values(), 5000):
        connection.execute(delete(run_files).filter_by(folder=root.name).where(_c.name.in_(stale)))
    stored = {path: (secrets.token_hex(8), present[path]) for path in paths if path in present}
    for path, (revision, (mode, *_)) in stored.items():
        row = {"folder": root.name, "revision": revision, "name": names[path], "mode": mode}
        for part, content in enumerate(_parts(root, path)):
            connection.execute(insert(run_files).values(**row, part=part, content=content))
    return stored


def _present(root: Path) -> dict[str, list[int]]:
    stamps = {path: _stamp(root / path) for path in walk(root, enter=lambda path: path not in STAY) if path not in STAY}
    kinds = (stat.S_IFREG, stat.S_IFDIR, stat.S_IFLNK)
    readable = (path for path in stamps if (root / path).is_symlink() or os.access(root / path, os.R_OK))
    return {path: stamps[path] for path in readable if stat.S_IFMT(stamps[path][0]) in kinds}


def _stamp(path: Path) -> list[int]:
    status = path.lstat()
    return [status.st_mode] + ([] if stat.S_ISDIR(status.st_mode) else [status.st_size, status.st_ctime_ns])


def _parts(root: Path, path: str) -> Iterator[bytes]:
    """Yield a file's content in chunks, and at least one. For a link that is its target, which is never followed."""
    if not isinstance(found := content_of(root.resolve(), path, 0), bytes):
        yield os.fsencode(found or "")
        return
    with (root / path).open("rb") as file:
        yield file.read(_PART)
        yield from iter(lambda: file.read(_PART), b"")


def _restore(root: Path, path: str, mode: int, parts: Iterator[bytes]) -> None:
    if not path or PurePosixPath(path).is_absolute() or ".." in PurePosixPath(path).parts:
        raise InputError(f"The stored file {path!r} of run {root.name} lies outside its folder.")
    if stat.S_ISDIR(mode):
        if (root / path).is_symlink() or not (root / path).is_dir():
            cleared(root, path).mkdir()
    elif stat.S_ISLNK(mode):
        cleared(root, path).symlink_to(os.fsdecode(next(parts)))
    else:
        with (target := cleared(root, path)).open("wb") as file:
            file.writelines(parts)
        target.chmod(mode & 0o777)
