"""Copy a run's output files into the user's folder, compare them with what they replace, and undo that."""

import difflib
import filecmp
import hashlib
import os
import shutil
import sys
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
from evomagentic.cli.invocation import Invocation
from evomagentic.cli.terminal import coloured_diff, note, show, warn
from evomagentic.core.errors import InputError
from evomagentic.core.text import text_of
from evomagentic.skills.made_files import contents_of, in_words

# Keys in a stored run's options.
SAVED = "saved"
"""The `SavedFile`s that were delivered."""
DRY_RUN, ORIGIN, APPLIED = "dry_run", "origin", "applied"
"""Whether it was a dry run, the workspace that it worked on a copy of, and whether its changes are in place."""

_LARGEST_INSPECTED, _MOST_ROWS_COMPARED = 20_000_000, 5000


class SavedFile(BaseModel):
    """One file that was put into the user's folder."""

    name: str
    path: Path
    digest: str
    kept: Path | None = None
    """Where the file that it replaced is now."""


def out_of(run: StoredRun) -> Path | None:
    """The folder for a run's output files. A run with a workspace has none."""
    return Path(run.options["out"]) if "out" in run.options else None


def workspace_of(run: StoredRun) -> Path | None:
    """The user's own workspace, even if the run was a dry run on a copy."""
    return Path(run.options[ORIGIN]) if ORIGIN in run.options else run.task.workspace


def check_out(folder: Path | None) -> None:
    """Refuse an `--out` that cannot be written to, before any work is done."""
    if folder is None:
        return
    folder = folder.expanduser().absolute()
    nearest = next(path for path in (folder, *folder.parents) if os.path.lexists(path))
    if not nearest.is_dir() or not os.access(nearest, os.W_OK):
        raise InputError(f"--out has to be a folder that can be written to, and {nearest} is not.")


def warn_about_attachments(paths: Iterable[Path]) -> None:
    """Warn about hidden rows in the attached files, and about encodings that had to be guessed."""
    for path in (path.expanduser() for path in paths):
        for file in (file for file in (path.iterdir() if path.is_dir() else [path]) if file.is_file()):
            readable = file.stat().st_size <= _LARGEST_INSPECTED and os.access(file, os.R_OK)
            for line in cautions(file.name, file.read_bytes()) if readable else ():
                warn(line)


def keep_unchecked(files: Mapping[str, bytes], folder: Path) -> list[Path]:
    """Write files that may be wrong under names such as `report.unchecked.csv`, and return their paths."""
    remove_unchecked(files, folder)
    kept = []
    for name in (name for name in files if not _obstacle(folder, name)):
        (wanted := _unchecked(folder / name)).parent.mkdir(parents=True, exist_ok=True)
        kept.append(next(path for path in map(wanted.with_name, numbered(wanted.name)) if not os.path.lexists(path)))
        with replacing(kept[-1]) as partial:
            partial.write_bytes(files[name])
    return kept


def remove_unchecked(files: Mapping[str, bytes], folder: Path) -> None:
    """Remove the `.unchecked` copies of these files that an earlier attempt left, unless their contents differ."""
    for name, content in files.items():
        path = _unchecked(folder / name)
        if path.is_file() and contents_of(name, path.read_bytes()) == contents_of(name, content):
            path.unlink()


def _unchecked(path: Path) -> Path:
    return path.with_stem(f"{path.stem}.unchecked")


def saved_files(run: StoredRun) -> list[SavedFile]:
    return [SavedFile(**one) for one in run.options.get(SAVED, [])]


def made_files(home: Home, run: StoredRun) -> dict[str, Path]:
    """Find a run's output files, by name. Its own copies are preferred, since a follow-up may change the originals."""
    found = {}
    for path in map(Path, run.result.files):
        name = PurePosixPath(*path.relative_to(home.folders.root).parts[2:]).as_posix()
        home.folders.fetch(path.relative_to(home.folders.root).parts[0])
        copy = home.folder(run.id) / MADE / name
        found[name] = copy if copy.is_file() else path
    return found


def deliver(cli: Invocation, run: StoredRun, folder: Path) -> list[str]:
    """Copy a finished run's files into a folder, and return their paths. An unsafe file stays in the home."""
    home, places = cli.home, []
    saved = {one.path: one for one in saved_files(run)}
    drafts = {one.path: one.digest for earlier in home.runs.conversation(run)[:-1] for one in saved_files(earlier)}
    try:
        for name, source in made_files(home, run).items():
            target = folder / name
            if not source.is_file() or source.is_symlink():
                raise InputError(f"The home no longer has {name}. It may have been pruned.")
            if reason := _obstacle(folder, name):
                warn(f"{name} is not put into {_shown(folder)}, since {reason}. It is at {source}")
                target = source
            elif target.is_file() and filecmp.cmp(source, target, shallow=False):
                note(f"{_shown(target)} is up to date.")
            else:
                is_draft = target.is_file() and drafts.get(target) == _digest_of(target)
                saved[target] = _save(name, source, target, home.folder(run.id) / "replaced" if is_draft else None)
            places.append(str(target))
    except (OSError, InputError) as error:
        raise OSError(f"{error} The run's files are in the home: {cli.suggest(f'runs show {run.id}')}") from error
    finally:
        if saved:
            records = [one.model_dump(mode="json") for one in saved.values()]
            home.runs.save_options(run.id, {**run.options, SAVED: records})
    return places


def _obstacle(folder: Path, name: str) -> str | None:
    """Say why a file must not be written into the folder, if it must not."""
    parts = PurePosixPath(name).parts
    if any(part.startswith(".") for part in parts) or name.lower() == "evomagentic.toml":
        return "programs take their settings from such a file"
    for above in (folder.joinpath(*parts[:length]) for length in range(1, len(parts))):
        if os.path.lexists(above) and not is_folder(above):
            return f"{above.name} there is a link or a file, and not a folder"
    return "a folder there has that name" if (folder / name).is_dir() else None


def _save(name: str, source: Path, target: Path, drafts: Path | None) -> SavedFile:
    """Copy a file to `target`. A file that is there moves into `drafts` if given, or else is renamed `NAME.old`."""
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
    return SavedFile(name=name, path=target, digest=_digest_of(target), kept=kept)


def undo_delivery(home: Home, run: StoredRun) -> list[str]:
    """Remove the delivered files and restore what they replaced: all of them, or none if any has changed since."""
    saved = saved_files(run)
    for one in saved:
        if os.path.lexists(one.path) and not (one.path.is_file() and _digest_of(one.path) == one.digest):
            raise InputError(f"Nothing was undone, since this has been changed since the run: {_shown(one.path)}.")
        if one.kept and not os.path.lexists(one.kept):
            raise InputError(f"Nothing was undone, since the earlier {one.name} is no longer at {_shown(one.kept)}.")
    for one in saved:
        one.path.unlink(missing_ok=True)
        if one.kept:
            shutil.move(one.kept, one.path)
    home.runs.save_options(run.id, {**run.options, SAVED: []})
    return [_shown(one.path) for one in saved]


def patch_of(home: Home, run: StoredRun) -> bytes:
    """Return a run's changes as a patch. Output files that are not text, such as workbooks, are compared by content."""
    home.folders.fetch(run.id)
    if run.task.workspace:
        patch = home.folder(run.id) / "changes" / "changes.patch"
        return patch.read_bytes() if patch.exists() else run.result.diff.encode()
    replaced = {one.name: one.kept for one in saved_files(run)}
    lines: list[str] = []
    for name, path in made_files(home, run).items():
        before = replaced.get(name) if name in replaced or "out" not in run.options else Path(run.options["out"], name)
        label = f"a/{name}" if before and before.is_file() else "/dev/null"
        lines += difflib.unified_diff(_lines(name, before), _lines(name, path), label, f"b/{name}", lineterm="")
    return "".join(f"{line}\n" for line in lines).encode(errors="replace")


def _lines(name: str, path: Path | None) -> list[str]:
    if path is None or not path.is_file():
        return []
    if (text := text_of(data := path.read_bytes())) is not None:
        return text.splitlines()
    contents = contents_of(name, data)
    return [
        *in_words(name, contents, _MOST_ROWS_COMPARED).splitlines(),
        *[f"  {len(data):,} bytes"] * bool(contents.digest),
    ]


def write_patch(patch: bytes) -> None:
    """Print a patch. A pipe gets its exact bytes, since the files may be in any encoding."""
    if sys.stdout.isatty():
        show(coloured_diff(patch.decode(errors="replace").removesuffix("\n")))
    elif buffer := getattr(sys.stdout, "buffer", None):
        sys.stdout.flush()
        buffer.write(patch)
    else:
        sys.stdout.write(patch.decode(errors="replace"))


def _digest_of(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def _shown(path: Path) -> str:
    here = Path.cwd()
    return str(path.relative_to(here)) if here in path.parents else str(path)
