"""Read skills from a folder or an archive, and write them to one.

An archive is never unpacked. A skill's own files are read into memory, so no name in the archive is used as a path.
"""

import secrets
import tarfile
import zipfile
import zlib
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping
from functools import partial
from pathlib import Path, PurePosixPath
from typing import IO

from evomagentic.backends.folders import atomic_draft
from evomagentic.core.errors import InputError
from evomagentic.skills.folders import EDITABLE

_LARGEST = 200_000_000
_MOST_MEMBERS = 20_000

Member = tuple[str, Callable[[], IO[bytes] | None]]


def read_folder(folder: Path) -> dict[str, bytes]:
    """Read a skill's files. Symbolic links are skipped, since one could point at any file of the user's."""
    paths = (folder / name for name in EDITABLE)
    return {path.name: path.read_bytes() for path in paths if path.is_file() and not path.is_symlink()}


def read_skills(path: Path) -> dict[str, dict[str, bytes]]:
    """Read every skill in a folder or an archive. Return the files of each, by its location."""
    if not path.exists():
        raise InputError(f"There is no {path} to import.")
    if path.is_dir() or path.name in EDITABLE:
        top = path if path.is_dir() else path.parent
        folders = [top] if (top / "SKILL.md").exists() else sorted(found.parent for found in top.rglob("SKILL.md"))
        found = {str(top): _other_names(entry.name for entry in top.iterdir()) | read_folder(top) for top in folders}
    else:
        found = _read_archive(path)
    if not found:
        raise InputError(f"{path} holds no skill: it has no SKILL.md.")
    return found


def _other_names(names: Iterable[str]) -> dict[str, bytes]:
    """Empty entries for the other files in a skill's folder, so that the user can be told they are left out."""
    return {name: b"" for name in names if name not in (*EDITABLE, "stats.json", "experience.jsonl") and name[0] != "."}


def _read_archive(path: Path) -> dict[str, dict[str, bytes]]:
    found: dict[str, dict[str, bytes]] = defaultdict(dict)
    room, names = _LARGEST, list[PurePosixPath]()
    try:
        for number, (name, opened) in enumerate(_members(path)):
            names.append(inner := PurePosixPath(name.replace("\\", "/")))
            if inner.is_absolute() or ".." in inner.parts:
                raise InputError(f"{path} has an entry that points outside it, {name!r}. Nothing was imported.")
            if inner.name in EDITABLE and (file := opened()):
                found[f"{path}/{inner.parent}"][inner.name] = content = file.read(room + 1)
                room -= len(content)
            if room < 0 or number > _MOST_MEMBERS:
                raise InputError(f"{path} holds over {_LARGEST // 10**6} MB or {_MOST_MEMBERS:,} files. Split it up.")
    except (zipfile.BadZipFile, tarfile.TarError, zlib.error, EOFError, RuntimeError) as error:
        raise InputError(f"{path} is not a readable zip or tar archive.") from error
    for top in (name.parent for name in names if name.name == "SKILL.md"):
        found[f"{path}/{top}"] |= _other_names(name.relative_to(top).parts[0] for name in names if top in name.parents)
    return {where: files for where, files in found.items() if "SKILL.md" in files}


def _members(path: Path) -> Iterator[Member]:
    if zipfile.is_zipfile(path):
        with zipfile.ZipFile(path) as zipped:
            yield from ((member.filename, partial(zipped.open, member)) for member in zipped.infolist())
    else:
        with tarfile.open(path) as tar:
            yield from ((member.name, partial(tar.extractfile, member)) for member in tar if member.isfile())


def write_skills(skills: Mapping[str, Mapping[str, str]], target: Path) -> None:
    """Write skills to a zip file, or as folders under `target`. Raises InputError rather than overwrite."""
    zipped = target.suffix.lower() == ".zip"
    if taken := [path for path in ([target] if zipped else [target / name for name in skills]) if path.exists()]:
        raise InputError(f"{taken[0]} exists already. Remove it, or name another --out.")
    (target.parent if zipped else target).mkdir(parents=True, exist_ok=True)
    if not zipped:
        for name, files in skills.items():
            staged_folder(target, files).rename(target / name)
        return
    with atomic_draft(target) as draft, zipfile.ZipFile(draft, "x", zipfile.ZIP_DEFLATED) as archive:
        for name, file, text in ((name, *item) for name, files in skills.items() for item in files.items()):
            archive.writestr(f"{name}/{file}", text)


def staged_folder(parent: Path, files: Mapping[str, str]) -> Path:
    """Write the files to a new hidden folder, which the caller renames into place."""
    folder = parent / f".{secrets.token_hex(8)}.tmp"
    folder.mkdir(parents=True)
    for name, text in files.items():
        (folder / name).write_bytes(text.encode())
    return folder
