"""Put the files that a run made where the user is. Whatever they replace is kept, and it can be taken back."""

import filecmp
import hashlib
import os
import shutil
from collections.abc import Iterable, Mapping
from pathlib import Path, PurePosixPath

from pydantic import BaseModel

from evomagentic.backends.files.paths import numbered
from evomagentic.backends.files.tables import cautions
from evomagentic.backends.files.writing import replacing
from evomagentic.backends.folders import is_folder
from evomagentic.backends.storage.home import Home
from evomagentic.backends.storage.run_folders import MADE
from evomagentic.backends.storage.runs import StoredRun
from evomagentic.cli.terminal import note
from evomagentic.core.errors import InputError
from evomagentic.skills.made_files import contents_of

SAVED = "saved"
"""The key in a run's options for its `SavedFile`s."""
_LARGEST_LOOKED_AT = 20_000_000
_OBEYED = ("evomagentic.toml",)
"""The command reads it from the working folder, as shells and git do their hidden files."""


class SavedFile(BaseModel):
    """One file that was put into the user's folder."""

    name: str
    path: Path
    digest: str
    kept: Path | None = None
    """Where the file that it replaced is now."""


def check_out(folder: Path | None) -> None:
    """Before the run, so that no work is done for a place that cannot take it."""
    if folder is None:
        return
    folder = folder.expanduser().absolute()
    nearest = next(path for path in (folder, *folder.parents) if os.path.lexists(path))
    if not nearest.is_dir() or not os.access(nearest, os.W_OK):
        raise InputError(f"--out has to be a folder that can be written to, and {nearest} is not.")


def warn_of_unseen_parts(paths: Iterable[Path]) -> None:
    """Tell the user what they would not see in their attachments: hidden rows, and an encoding that is a guess."""
    for path in (path.expanduser() for path in paths):
        for file in (file for file in (path.iterdir() if path.is_dir() else [path]) if file.is_file()):
            readable = file.stat().st_size <= _LARGEST_LOOKED_AT and os.access(file, os.R_OK)
            for line in cautions(file.name, file.read_bytes()) if readable else ():
                note(line, "yellow")


def keep_unchecked(files: Mapping[str, bytes], folder: Path) -> list[Path]:
    """Put files that may be wrong into a folder, under names that nothing which expects the real ones will pick up."""
    remove_unchecked(files, folder)
    kept = []
    for name in (name for name in files if not _why_not(folder, name)):
        (wanted := _unchecked(folder / name)).parent.mkdir(parents=True, exist_ok=True)
        kept.append(next(path for path in map(wanted.with_name, numbered(wanted.name)) if not os.path.lexists(path)))
        with replacing(kept[-1]) as partial:
            partial.write_bytes(files[name])
    return kept


def remove_unchecked(files: Mapping[str, bytes], folder: Path) -> None:
    """Remove what an earlier try left, where it holds the same as these files."""
    for name, content in files.items():
        path = _unchecked(folder / name)
        if path.is_file() and contents_of(name, path.read_bytes()) == contents_of(name, content):
            path.unlink()


def _unchecked(path: Path) -> Path:
    return path.with_stem(f"{path.stem}.unchecked")


def saved_files(run: StoredRun) -> list[SavedFile]:
    return [SavedFile(**one) for one in run.options.get(SAVED, [])]


def made_files(home: Home, run: StoredRun) -> dict[str, Path]:
    """By their names in the run's scratch folder. A copy comes first, since a follow-up may change the others."""
    found = {}
    for path in map(Path, run.result.files):
        name = PurePosixPath(*path.relative_to(home.folders.root).parts[2:]).as_posix()
        home.folders.fetch(path.relative_to(home.folders.root).parts[0])
        copy = home.folder(run.id) / MADE / name
        found[name] = copy if copy.is_file() else path
    return found


def deliver(home: Home, run: StoredRun, folder: Path) -> list[str]:
    """Copy a finished run's files into a folder, and say so. Gives where each is, in the home if it had to stay."""
    saved, places = list[SavedFile](), []
    drafts = {one.path: one.digest for earlier in home.runs.conversation(run)[:-1] for one in saved_files(earlier)}
    try:
        for name, source in made_files(home, run).items():
            target = folder / name
            if not source.is_file() or source.is_symlink():
                raise InputError(f"The home no longer has {name}. It may have been pruned.")
            if reason := _why_not(folder, name):
                note(f"{name} is not put into {_shown(folder)}, since {reason}. It is at {source}", "yellow")
                target = source
            elif target.is_file() and filecmp.cmp(source, target, shallow=False):
                note(f"{_shown(target)} is up to date.")
            else:
                is_draft = target.is_file() and drafts.get(target) == digest_of(target)
                saved.append(_save(name, source, target, home.folder(run.id) / "replaced" if is_draft else None))
            places.append(str(target))
    except (OSError, InputError) as error:
        raise OSError(f"{error} The run's files are in the home: see `evomagentic runs show {run.id}`.") from error
    finally:
        if saved:
            home.runs.save_options(run.id, {**run.options, SAVED: [one.model_dump(mode="json") for one in saved]})
    return places


def _why_not(folder: Path, name: str) -> str | None:
    parts = PurePosixPath(name).parts
    if any(part.startswith(".") for part in parts) or name.lower() in _OBEYED:
        return "programs take their settings from such a file"
    for above in (folder.joinpath(*parts[:length]) for length in range(1, len(parts))):
        if os.path.lexists(above) and not is_folder(above):
            return f"{above.name} there is no plain folder"
    return "a folder there has that name" if (folder / name).is_dir() else None


def _save(name: str, source: Path, target: Path, drafts: Path | None) -> SavedFile:
    """An earlier draft from the same conversation goes into `drafts`. Any other file stays beside the new one."""
    target.parent.mkdir(parents=True, exist_ok=True)
    kept = None
    with replacing(target) as partial:
        shutil.copyfile(source, partial)
        if os.path.lexists(target):
            names = map(target.with_name, numbered(f"{target.stem}.old{target.suffix}"))
            kept = drafts / name if drafts else next(path for path in names if not os.path.lexists(path))
            kept.parent.mkdir(parents=True, exist_ok=True)
            shutil.move(target, kept)
    about = (
        "" if not kept else ", in place of the last draft" if drafts else f". The one that was there is now {kept.name}"
    )
    note(f"Saved {_shown(target)}{about}", "yellow" if kept and not drafts else "")
    return SavedFile(name=name, path=target, digest=digest_of(target), kept=kept)


def take_back(home: Home, run: StoredRun) -> list[str]:
    """Remove the files that were delivered, and put back what they replaced. It is all of them or none."""
    saved = saved_files(run)
    for one in saved:
        if os.path.lexists(one.path) and not (one.path.is_file() and digest_of(one.path) == one.digest):
            raise InputError(f"Nothing was undone, since this has been changed since the run: {_shown(one.path)}.")
        if one.kept and not os.path.lexists(one.kept):
            raise InputError(f"Nothing was undone, since the earlier {one.name} is no longer at {_shown(one.kept)}.")
    for one in saved:
        one.path.unlink(missing_ok=True)
        if one.kept:
            shutil.move(one.kept, one.path)
    home.runs.save_options(run.id, {**run.options, SAVED: []})
    return [_shown(one.path) for one in saved]


def digest_of(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def _shown(path: Path) -> str:
    here = Path.cwd()
    return str(path.relative_to(here)) if here in path.parents else str(path)
