"""The file operations behind the agents' tools."""

import difflib
import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from fnmatch import fnmatchcase
from itertools import islice

from evomagentic.backends.files import community, contents, documents, pages, tables, tree
from evomagentic.backends.files.editing import replace_once
from evomagentic.backends.files.paths import PathResolver, Place, numbered
from evomagentic.backends.files.search import search
from evomagentic.core.errors import InputError
from evomagentic.core.settings import TRANSCRIBER
from evomagentic.core.workspace import Workspace

PREVIEW_CHARACTERS = 300
_SAMPLED_ROWS = 250


class WorkspaceFiles:
    """A workspace for a language model: replies are short and free of host paths, and refusals are InputErrors."""

    def __init__(self, workspace: Workspace, transcriber: str = TRANSCRIBER) -> None:
        self.workspace = workspace
        self._places = PathResolver(workspace)
        self._reader = contents.Reader(transcriber, self._places.is_changeable)

    def list(self, path: str = ".") -> str:
        """The files under a folder, with their sizes."""
        with _as_input_error("list"):
            place = self._existing(self._places.locate(path))
            entries = list(islice(tree.walk(place), tree.MAX_LISTED + 1))
            lines = tree.listing(entries, "List a subfolder, or find files by name.")
            return "\n".join(lines) or f"{'The workspace' if place == self._places.root else place} has no files."

    def read(self, path: str, start: int = 1, lines: int = 200) -> str:
        """Some lines of a file, counted from 1."""
        if start < 0 or lines < 1:
            raise InputError("start and lines must be 1 or more. The first line is start=1.")
        with _as_input_error("read"):
            place = self._existing(self._places.locate(path))
            found = self._reader.load(place)
            if found.binary:
                return f"{tree.TreeEntry.at(place)} is {found.binary}, not text. Use a program to work with it."
        if not found.text:
            return f"{place} is empty."
        page = pages.page(found.text, max(start, 1), lines)
        cut = "Only the first part of this large file can be read here. Use a program for all of it." * found.cut
        notes = [f"[{note}]" for note in (cut, found.doubt) if note]
        return "\n".join([page.removesuffix("\n"), *notes]) if notes else page

    def search(self, pattern: str, path: str = ".") -> str:
        """The lines that hold a text or match a regular expression. A pattern in lower case ignores case."""
        if not pattern or "\n" in pattern.rstrip("\n"):
            raise InputError("The pattern must be one line of text. Give a word or a regular expression.")
        with _as_input_error("search"):
            return search(pattern.rstrip("\n"), self._existing(self._places.locate(path)), self._reader)

    def find(self, name_pattern: str, path: str = ".") -> str:
        """The files and folders whose names match a pattern such as `*.csv`, or contain a text. Case is ignored."""
        if not name_pattern.strip():
            raise InputError("The pattern is empty. Give part of a name, or a pattern such as *.csv.")
        with _as_input_error("search"):
            place = self._existing(self._places.locate(path))
            entries, notes = tree.survey(place)
            found = [entry for entry in entries if _name_matches(entry.place, name_pattern)]
            lines = tree.listing(found, "Narrow the pattern or the path.")
            return "\n".join([*(lines or [f"No names match in {place}."]), *notes])

    def write(self, path: str, content: str) -> str:
        """Create or replace a file, in UTF-8."""
        if path.endswith("/"):
            raise InputError("That path names a folder. Add a file name; folders are made as needed.")
        with _as_input_error("write"):
            place = self._places.changeable(path)
            existed = place.host.exists()
            contents.store(place, content.encode())
        return f"{'Replaced' if existed else 'Wrote'} {tree.TreeEntry.at(place)}."

    def edit(self, path: str, old: str, new: str) -> str:
        """Replace the one occurrence of `old`, keeping the file's encoding and line endings."""
        if not old:
            raise InputError("old is empty. Give the exact text to replace, or write the whole file.")
        if old == new:
            raise InputError("old and new are the same, so nothing would change. Put the changed text in new.")
        with _as_input_error("edit"):
            place = self._existing(self._places.changeable(path))
            data = contents.read_bytes(place, contents.MAX_BYTES + 1)
            if len(data) > contents.MAX_BYTES:
                raise InputError(f"{place} is too large to edit here. Change it with a program.")
            edited, line = replace_once(data, str(place), old, new)
            contents.store(place, edited)
        return f"Edited {place} at line {line}."

    def move(self, source: str, target: str) -> str:
        """Move or rename a file or folder, never over another. A target that is a folder receives it."""
        with _as_input_error("move"):
            origin = self._existing(self._places.changeable(source, follow=False))
            if target.endswith("/") or self._places.locate(target).host.is_dir():
                target = str(self._places.locate(target).path / origin.path.name)
            goal = self._places.changeable(target, follow=False)
            if os.path.lexists(goal.host):
                raise InputError(f"{goal} already exists. Delete it first, or choose another name.")
            if goal.host.is_relative_to(origin.host):
                raise InputError(f"{origin} cannot be moved into itself. Choose a target outside it.")
            goal.host.parent.mkdir(parents=True, exist_ok=True)
            # The community tools look through a link, and the link itself is meant.
            if origin.host.is_symlink():
                origin.host.rename(goal.host)
            else:
                community.move(origin, goal)
        return f"Moved {origin} to {goal}."

    def delete(self, path: str) -> str:
        """Delete a file, a link, or a folder with all that is in it."""
        if not path.strip():
            raise InputError("The path is empty. Name the file or folder to delete.")
        with _as_input_error("delete"):
            place = self._existing(self._places.changeable(path, follow=False))
            entry = tree.TreeEntry.at(place)
            if entry.is_folder:
                shutil.rmtree(place.host)
            elif entry.is_file:
                community.delete(place)
            else:
                place.host.unlink()
        return f"Deleted {place}{'/ and all that was in it' if entry.is_folder else ''}."

    def preview(self, path: str) -> str:
        """A file's name, size and first lines, or a folder's first entries, short enough for a planning prompt."""
        with _as_input_error("read"):
            entry = tree.TreeEntry.at(self._existing(self._places.locate(path)))
            if entry.is_folder:
                lines = [str(inner) for inner in islice(tree.walk(entry.place), 5)]
            else:
                lines = _opening(entry.place, self._reader).split("\n")
        filled = [line.rstrip() for line in lines if line.strip()]
        shown = [
            f"{entry}{_kind_of(entry)}",
            *(_shorten(line, 120) for line in filled[:4]),
            *(["…"] if len(filled) > 4 else []),
        ]
        return _shorten("\n".join(shown), PREVIEW_CHARACTERS)

    def picture(self, path: str, page: int = 1) -> tuple[str, bytes]:
        """A picture, or a page of a PDF, with its media type."""
        with _as_input_error("read"):
            place = self._existing(self._places.locate(path))
            return documents.picture(contents.read_bytes(place, documents.LARGEST_DOCUMENT + 1), str(place), page)

    def has_pictures(self) -> bool:
        tops = (top for top in self._places.tops if top.host.is_dir())
        suffixes = (entry.place.path.suffix.lower() for top in tops for entry in tree.survey(top)[0])
        return any(suffix in (".pdf", *documents.PICTURES) for suffix in suffixes)

    def receive(self, folder: str, name: str, data: bytes) -> str:
        """Save a download under a name that is not taken, and return its path."""
        with _as_input_error("write"):
            paths = (f"{folder}/{one}" for one in numbered(name))
            place = self._places.changeable(next(p for p in paths if not os.path.lexists(self._places.locate(p).host)))
            contents.store(place, data)
        return str(place)

    def is_empty(self) -> bool:
        """Whether the workspace's own folder holds no file that `list` would show."""
        with _as_input_error("list"):
            root = self._places.root
            return not root.host.exists() or all(entry.is_folder for entry in tree.walk(root))

    def _existing(self, place: Place) -> Place:
        if os.path.lexists(place.host):
            return place
        known = [entry.place for top in self._places.tops if top.host.is_dir() for entry in tree.survey(top)[0]]
        names = {other.path.name.casefold(): other for other in reversed(known)}
        close = difflib.get_close_matches(place.path.name.casefold(), names, n=1, cutoff=0.8)
        advice = f"Did you mean {names[close[0]]}?" if close else "List the folder to see what is there."
        raise InputError(f"{_shorten(str(place), 200)} does not exist. {advice}")


@contextmanager
def _as_input_error(action: str) -> Iterator[None]:
    # The system's own messages quote host paths, so only their cause is passed on.
    try:
        yield
    except (NotADirectoryError, FileExistsError) as error:
        raise InputError(f"Cannot {action} that: part of the path is a file, not a folder. Use another.") from error
    except OSError as error:
        raise InputError(f"Cannot {action} that: {error.strerror or 'refused'}. Use another path.") from error
    except UnicodeEncodeError as error:
        character = ascii(error.object[error.start])
        raise InputError(
            f"The file's encoding cannot hold the character {character}. Leave it out, or write the file anew."
        ) from error


def _name_matches(place: Place, pattern: str) -> bool:
    pattern = pattern.strip().casefold().removeprefix("./").rstrip("/")
    subject = str(place.path if "/" in pattern else place.path.name).casefold()
    if not set(pattern) & set("*?"):
        return pattern in subject or fnmatchcase(subject, pattern)
    if "/" not in pattern:
        return fnmatchcase(subject, pattern)
    return any(fnmatchcase(subject, f"*/{form.lstrip('/')}") for form in (pattern, pattern.replace("**/", "")))


def _shorten(text: str, limit: int) -> str:
    return text if len(text) <= limit else text[: limit - 1] + "…"


def _kind_of(entry: tree.TreeEntry) -> str:
    """Name the format of a file whose preview is converted text, as in ", a PDF"."""
    suffix = entry.place.path.suffix.lower() if entry.is_file else ""
    kind = documents.DOCUMENTS.get(suffix) or {".zip": "an archive", ".xlsx": "an Excel workbook"}.get(suffix)
    return f", {kind}" if kind else ""


def _opening(place: Place, reader: contents.Reader) -> str:
    """Return the start of a file, or of a table from its header on. A damaged file gives its error as the text."""
    try:
        found = reader.load(place, preview=True)
        table = _first_table(place) if found.text else None
    except InputError as error:
        return str(error)
    if table and table.sheet:
        rows = [[column.name for column in table.columns], *table.rows[:2]]
        sheets = ", ".join(line.removeprefix("## ") for line in found.text.split("\n") if line.startswith("## Sheet "))
        return "\n".join([*(" | ".join("" if cell is None else str(cell) for cell in row) for row in rows), sheets])
    if table:
        return found.text.split("\n", table.header_row)[-1]
    return f"This is {found.binary}." if found.binary else found.text


def _first_table(place: Place) -> tables.Table | None:
    if place.path.suffix.lower() not in tables.SUFFIXES or place.host.stat().st_size > tables.LARGEST:
        return None
    return next(iter(tables.read_tables(contents.read_bytes(place, tables.LARGEST), str(place), _SAMPLED_ROWS)), None)
