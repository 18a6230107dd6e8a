"""A run's files in the home: copies of its attachments, its scratch workspace, and outputs too long for a prompt."""

import hashlib
import re
import shutil
from collections.abc import Iterable, Mapping
from pathlib import Path, PurePosixPath

from evomagentic.backends.dry_runs import origin_of
from evomagentic.backends.files import archives
from evomagentic.backends.files.paths import numbered
from evomagentic.backends.files.stopping import copy_contents, copy_with_mode
from evomagentic.backends.folders import remove
from evomagentic.backends.sandbox.layout import WorkspaceCopy
from evomagentic.backends.storage.home import Home
from evomagentic.core.clipping import storable
from evomagentic.core.errors import InputError
from evomagentic.core.redaction import redact
from evomagentic.core.settings import Settings
from evomagentic.core.workspace import Workspace

OUTPUTS = "/outputs"
ATTACHMENTS = "/attachments"
LARGEST_ATTACHMENT = 2_000_000_000

# Read-only in a workspace: code in these folders later runs on the host, and no task should need to change them.
PROTECTED = (".git", ".hg", ".venv", "venv", "node_modules")
_CLIPPED = re.compile(rf"\n\[[\d,]+ characters left out; all of it is in {OUTPUTS}/([0-9a-f]+\.txt)\]\n")


class RunFiles:
    """One run's view of its folders. The runs of a thread share the folder of the first, which is `folder_id`."""

    def __init__(self, home: Home, settings: Settings, run_id: str, folder_id: str) -> None:
        self._home = home
        self._allowed = settings.allowed_folders
        self._names = {run_id, folder_id}
        self._shared = home.folder(folder_id)
        self.originals = home.folder(run_id) / "originals"
        """Where the tests are kept as they were when the run began."""
        self.changes = home.folder(run_id) / "changes"

    def fetch(self) -> None:
        """In a home that several machines share, download the files that another machine stored for this run."""
        for name in self._names:
            self._home.folders.fetch(name)

    def send(self) -> None:
        for name in self._names:
            self._home.folders.send(name)

    def permitted(self, path: Path) -> Path:
        """The real path of a file or folder that a caller named, if the operator allows it."""
        try:
            real = path.expanduser().resolve()
        except (OSError, RuntimeError, ValueError) as error:
            raise InputError(f"{str(path)!r} is not a path: {error}") from error
        folders, own = self._allowed, origin_of(real, self._home.path) or real
        if folders is not None and not any(own.is_relative_to(folder.expanduser().resolve()) for folder in folders):
            raise InputError(f"{path} is outside the allowed folders. The operator sets EVOMAGENTIC_ALLOWED_FOLDERS.")
        return real

    def attach(self, paths: Iterable[Path], scratch: bool) -> list[str]:
        """Copy files in, so that the originals cannot change, and unpack archives. An earlier run's are replaced."""
        self.admit(paths := list(paths))
        folder = self._shared / ("workspace" if scratch else "attachments")
        names = copy_in(paths, folder)
        for name in [name for name in names if name.lower().endswith(".zip") and (folder / name).is_file()]:
            names.append(next(free for free in numbered(name[:-4].strip(".") or "archive") if free not in names))
            remove(folder / names[-1])
            archives.unpack(folder / name, folder / names[-1])
        return names

    def admit(self, paths: Iterable[Path]) -> None:
        for path in paths:
            self._admit(path)

    def _admit(self, path: Path) -> None:
        real = self.permitted(path)
        if not real.is_file() and not real.is_dir():
            raise InputError(f"There is no file {path} to attach.")
        if real.is_file() and real.stat().st_size > LARGEST_ATTACHMENT:
            raise InputError(f"{path} is over the limit of {LARGEST_ATTACHMENT // 10**9} GB. Put it in a --workspace.")
        if self._home.path.resolve().is_relative_to(real):
            raise InputError(f"{path} holds the home, so it cannot be attached. Attach less, or use --workspace.")

    def workspace(self, given: Path | None, attachments: list[str]) -> Workspace:
        """Return the run's workspace. `given` is checked every time, since a server's callers can edit the state."""
        mounts = {OUTPUTS: self._shared / "outputs"}
        mounts[OUTPUTS].mkdir(parents=True, exist_ok=True)
        if (self._shared / "attachments").is_dir():
            mounts[ATTACHMENTS] = self._shared / "attachments"
        if given is None:
            root = self._shared / "workspace"
            root.mkdir(exist_ok=True)
            present = {path.name for path in root.iterdir()}
            return Workspace(root=root, read_only=tuple(name for name in attachments if name in present), mounts=mounts)
        root, home = self.permitted(given), self._home.path.resolve()
        if not root.is_dir():
            raise InputError(f"The workspace {given} is not a folder.")
        if home.is_relative_to(root):
            raise InputError(f"The workspace {given} holds the home, {home}. Name a --home outside it.")
        read_only = tuple(name for name in PROTECTED if (root / name).exists())
        if origin := origin_of(root, home):
            return WorkspaceCopy(root=root, origin=origin, read_only=read_only, mounts=mounts)
        return Workspace(root=root, read_only=read_only, mounts=mounts)

    def keep(self, text: str) -> str:
        """Save a long output, and return its file's name."""
        name = f"{hashlib.sha256(text.encode()).hexdigest()[:12]}.txt"
        (self._shared / "outputs").mkdir(parents=True, exist_ok=True)
        (self._shared / "outputs" / name).write_bytes(text.encode())
        return name

    def whole(self, text: str) -> str:
        """Return the full text behind one that `clip` shortened, or else the text itself."""
        match = _CLIPPED.search(text)
        if match and (path := self._shared / "outputs" / match[1]).is_file():
            kept = path.read_bytes().decode()
            if kept.startswith(text[: match.start()]) and kept.endswith(text[match.end() :]):
                return kept
        return text


def describe_inputs(previews: Mapping[str, str]) -> tuple[str, ...]:
    """Each attachment's name and first line, by which learners tell one layout of files from another."""
    lines = (f"{PurePosixPath(path).name}: {''.join(text.split(chr(10))[1:2])}" for path, text in previews.items())
    return tuple(redact(storable(line)) for line in lines)


def copy_in(paths: Iterable[Path], folder: Path) -> list[str]:
    """Copy files and folders under their own names, numbered where two are the same."""
    sources = {path.expanduser().resolve(): path.expanduser().absolute().name for path in paths}
    names: list[str] = []
    for source, given in sources.items():
        given = source.name if given in ("", "..") else given
        names.append(next(name for name in numbered(given) if name not in names))
        try:
            folder.mkdir(parents=True, exist_ok=True)
            _replace(source, folder / names[-1])
        except OSError as error:
            raise InputError(f"Cannot attach {source}: {error.strerror or error}") from error
    return names


def _replace(source: Path, target: Path) -> None:
    if source.is_relative_to(target.parent.resolve() / target.name):
        if source.name != target.name or source.parent != target.parent.resolve():
            raise InputError(f"{source} lies in the folder that its copy would replace. Attach a copy of it.")
        return  # An earlier run of the thread made it, and it is in its place already.
    remove(target)  # A program may have left a link under this name, and a copy would write through it.
    _copy_tree(source, target) if source.is_dir() else copy_contents(source, target)


def _copy_tree(source: Path, target: Path) -> None:
    """Copy a folder without following links, and without `PROTECTED` folders, pipes and sockets."""

    def left_out(folder: str, names: list[str]) -> list[str]:
        paths = (Path(folder, name) for name in names)
        return [p.name for p in paths if p.name in PROTECTED or not (p.is_symlink() or p.is_file() or p.is_dir())]

    shutil.copytree(source, target, symlinks=True, ignore=left_out, copy_function=copy_with_mode)
