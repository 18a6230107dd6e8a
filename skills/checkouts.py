"""Keep an editable folder in the home for each skill. The database is the truth, and an edit has to pass the gate.

A home that several machines share has no folders, since one machine's outdated copy would look like an edit.
"""

import hashlib
import json
import re
import secrets
import shutil
from contextlib import AbstractContextManager, suppress
from pathlib import Path

from sqlalchemy import select

from evomagentic.backends.storage.home import Home
from evomagentic.backends.storage.tables import runs, skill_uses
from evomagentic.skills.archives import read_folder, staged_folder
from evomagentic.skills.folders import EDITABLE, as_json, digest_of, files_of, without_private_wordings
from evomagentic.skills.library import CALLS_TOOLS, Entry, Library

_USES_LISTED, _LATELY = 200, 3


class Checkouts:
    def __init__(self, home: Home, library: Library) -> None:
        self._home = home
        self._library = library

    def folder(self, entry: Entry) -> Path:
        namespace = self._home.local / "skills" / _folder_name(entry.namespace)
        return (namespace / f"@{_folder_name(entry.subject)}" if entry.subject else namespace) / entry.skill.name

    def files(self, entry: Entry) -> dict[str, str]:
        return files_of(entry.skill, self._library.cases(entry), entry.version) | self._records(entry)

    def export(self, entry: Entry, with_data: bool = False) -> dict[str, str]:
        """The files to give to others. They hold the tests, uses and private wordings only if `with_data` is set."""
        if with_data:
            return self.files(entry)
        skill = entry.skill if entry.subject else without_private_wordings(entry.skill)
        # A document that a person has edited may still have the examples that were made from the tests.
        examples = re.compile(r"^## Examples\n.*?(?=^## Output format|\Z)", re.MULTILINE | re.DOTALL)
        document = examples.sub("", skill.document) if skill.code else skill.document
        return files_of(skill.model_copy(update={"document": document}), [], entry.version)

    def _records(self, entry: Entry) -> dict[str, str]:
        library = self._library
        standing = library.standing_by_its_runs(entry).model_dump(include={"state", "reason", "trusted"})
        stats = {**standing, "pinned": entry.pinned, **library.uses.counts(entry.id)}
        if entry.skill.tools:
            return {"stats.json": as_json(stats)}
        uses = library.uses.where(skill_uses.c.skill == entry.id, limit=_USES_LISTED)
        # The operator's skills are used by many subjects, and their folders may be exported.
        own = select(runs.c.id).where(runs.c.id.in_([use.run_id for use in uses]), runs.c.subject == entry.subject)
        shown = set() if entry.shared else set(library.connection.scalars(own))
        lines = []
        for use in reversed(uses):
            hidden = {"number", "skill", *(() if use.run_id in shown else ("text", "run_id"))}
            lines.append(json.dumps(use.model_dump(exclude=hidden), ensure_ascii=False) + "\n")
        return {"stats.json": as_json(stats), "experience.jsonl": "".join(lines)}

    def edit(self, entry: Entry) -> dict[str, bytes] | None:
        """The folder's files, if a person has changed them."""
        with suppress(FileNotFoundError):
            if self._edited_files(entry) is None:
                return None
        with self._locked():  # Another thread or process may have been writing the folder just then.
            return self._edited_files(self._library.get(entry.id) or entry)

    def _edited_files(self, entry: Entry) -> dict[str, bytes] | None:
        files = None if self._home.shared else read_folder(self.folder(entry))
        if not files or digest_of(files) == entry.checked_out:
            return None
        return None if digest_of(files) == _digest_of_texts(self.files(entry)) else files

    def stale(self, subject: str | None) -> list[Entry]:
        """The skills whose folders may be out of date: the last ones tried, and any that are new or changed."""
        uses = self._library.uses
        lately = {use.skill for use in uses.where(limit=_LATELY)}
        found = self._library.tried_by(subject, ~CALLS_TOOLS)
        return [e for e in found if e.id in lately or not e.checked_out or e.since_use >= uses.last_number()]

    def write(self, skill_id: str, accepted: str = "") -> None:
        """Bring a skill's folder up to date, keeping any other files that a person put in it.

        A folder with a person's edit is not overwritten, unless that edit has the digest `accepted`.
        """
        if self._home.shared:
            return
        with self._locked():
            if (entry := self._library.get(skill_id)) is None:
                return
            folder, files = self.folder(entry), self.files(entry)
            wanted = _digest_of_texts(files)
            present = digest_of(read_folder(folder))
            if folder.is_dir() and (present == wanted or (present != accepted and self._edited_files(entry))):
                for name in files.keys() - set(EDITABLE):
                    (draft := folder / f".{name}.tmp").write_bytes(files[name].encode())
                    draft.replace(folder / name)
                if present != wanted:
                    return
            else:
                _swap(folder, files)
            self._library.set(skill_id, checked_out=wanted, refused="")
            self._library.connection.commit()

    def rewrite(self, entry: Entry) -> None:
        """Replace the skill's own files in a folder that has no edit. Unlike `write`, this does not commit."""
        with self._locked():
            if (folder := self.folder(entry)).is_dir():
                _swap(folder, files := self.files(entry))
                self._library.set(entry.id, checked_out=_digest_of_texts(files))

    def rewrite_manifest(self, entry: Entry) -> None:
        """Bring the wordings in a folder up to date, and leave an edit to its code to be tested as usual."""
        (self.folder(entry) / "manifest.json").write_bytes(self.files(entry)["manifest.json"].encode())

    def remove(self, entry: Entry) -> None:
        with self._locked():
            folder = self.folder(entry)
            for path in [folder, *folder.parent.glob(".*.tmp")]:
                if path.exists():
                    shutil.rmtree(path)
            with suppress(OSError):
                folder.parent.rmdir()  # If it is empty, since its name may be a subject's.

    def _locked(self) -> AbstractContextManager[bool]:
        return self._home.database.lock("skills", -1)


def _digest_of_texts(files: dict[str, str]) -> str:
    return digest_of({name: text.encode() for name, text in files.items()})


def _swap(folder: Path, files: dict[str, str]) -> None:
    """Replace the skill's own files in a folder all at once, and keep whatever else is in it."""
    draft, old = staged_folder(folder.parent, files), folder.with_name(f".{secrets.token_hex(8)}.tmp")

    def replaced(directory: str, names: list[str]) -> list[str]:
        return [*files, *EDITABLE] if Path(directory) == folder else []

    if folder.is_dir():
        shutil.copytree(folder, draft, symlinks=True, dirs_exist_ok=True, ignore=replaced)
        folder.rename(old)
    draft.rename(folder)
    shutil.rmtree(old, ignore_errors=True)


def _folder_name(name: str) -> str:
    """A safe folder name for a namespace or a subject, distinct even where the file system ignores case."""
    if re.fullmatch(r"[a-z0-9][a-z0-9_-]{0,63}", name):
        return name
    readable = re.sub(r"[^a-z0-9]+", "-", name.lower())[:40]
    return f"{readable}.{hashlib.sha256(name.encode()).hexdigest()[:12]}".lstrip(".-")
