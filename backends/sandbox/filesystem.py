"""Builds the bubblewrap arguments that decide which files a program sees."""

import os
import shlex
import site
import sys
import sysconfig
from collections.abc import Iterator
from pathlib import Path

from evomagentic.backends.folders import real_path
from evomagentic.backends.sandbox.layout import WorkspaceCopy, held_paths
from evomagentic.core.workspace import ROOT, Workspace

STAGE = Path("/sandbox")
"""Where programs find the launcher."""
_MOVED = Path("/python")
_SYSTEM = [
    *(Path("/", name) for name in ("bin", "sbin", "lib", "lib32", "lib64", "nix/store")),
    *(Path("/usr", name) for name in ("bin", "sbin", "lib", "lib32", "lib64", "libexec", "include", "share")),
    *(Path("/usr/local", name) for name in ("bin", "lib", "lib64", "libexec", "include", "share", "go")),
    *(Path("/etc", name) for name in ("alternatives", "ld.so.cache", "fonts")),
]
_PREFIX_PARTS = ("bin", "lib", "lib64", "include", "pyvenv.cfg")
"""The parts of a Python prefix to mount. The whole prefix could be a project's own folder, or `~/.local`."""


class FileSystem:
    """One program's view: the system, Python, the workspace and its mounts."""

    def __init__(self, workspace: Workspace, stage: Path) -> None:
        self._workspace = workspace
        self._stage = stage
        self._root = workspace.root.resolve()
        self._origin = workspace.origin if isinstance(workspace, WorkspaceCopy) else self._root
        self._python_parts = [*_installation(Path(sys.executable)), *_own_prefixes(), *self._workspace_python()]

    def inside(self, path: Path) -> Path:
        """Map a host path of Python's into the sandbox. It stays the same, as scripts expect, unless that is taken."""
        if path.is_relative_to(self._origin):
            return ROOT / path.relative_to(self._origin)
        return _MOVED / path.relative_to(ROOT) if path.is_relative_to(ROOT) else path

    def environment(self) -> dict[str, str]:
        """The variables that lead to this interpreter and its packages."""
        scripts = self.inside(Path(sysconfig.get_path("scripts")))
        variables = {"PATH": f"{STAGE}/bin:{scripts}:/usr/local/bin:/usr/bin:/bin"}
        if site.ENABLE_USER_SITE:
            variables["PYTHONUSERBASE"] = site.getuserbase()
        return variables

    def arguments(self) -> list[str]:
        """Return the mount arguments in order, and write the files that they need into the staging folder."""
        self._write_scripts()
        steps = [*self._system(), *self._python(), *self._files(), ("--ro-bind", self._stage, STAGE)]
        return [str(word) for step in steps for word in step]

    def _system(self) -> Iterator[tuple[object, ...]]:
        for path in _SYSTEM:
            yield ("--symlink", path.readlink(), path) if path.is_symlink() else ("--ro-bind-try", path, path)
        for name, text in {
            "passwd": f"sandbox:x:{os.getuid()}:{os.getgid()}::/tmp:/bin/sh\n",
            "group": f"sandbox:x:{os.getgid()}:\n",
            "hosts": "127.0.0.1 localhost sandbox\n::1 localhost\n",
        }.items():
            (self._stage / name).write_text(text)
            yield "--ro-bind", self._stage / name, f"/etc/{name}"

    def _python(self) -> Iterator[tuple[object, ...]]:
        bound = list(_SYSTEM)
        for part in sorted(set(self._python_parts)):
            if part.exists() and not part.is_relative_to(self._origin) and not _under(part, bound):
                bound.append(part)
                if part.is_symlink() and part.is_file():
                    yield "--symlink", self.inside(real_path(part)), self.inside(part)
                else:
                    yield "--ro-bind", part, self.inside(part)
        if self._links_origin():
            yield "--symlink", ROOT, self._origin

    def _links_origin(self) -> bool:
        """Whether the root's host path leads to the workspace too, as a virtual environment in it expects."""
        needed = (self._origin / ".venv").is_dir() or Path(sys.prefix).is_relative_to(self._origin)
        taken = [Path(ROOT), STAGE, *_SYSTEM, *map(Path, self._workspace.mounts)]
        holds_taken = any(path.is_relative_to(self._origin) for path in [*taken, Path("/tmp")])
        return needed and not holds_taken and not _under(self._origin, taken)

    def _files(self) -> Iterator[tuple[object, ...]]:
        root = self._root
        yield "--bind", root, ROOT
        # A program that could write to the interpreter running us would be outside the sandbox at our next import.
        # That holds in a copy too, whose changes are carried over.
        parts = map(real_path, self._python_parts)
        python = [root / part.relative_to(self._origin) for part in parts if part.is_relative_to(self._origin)]
        for path, guarded in held_paths(self._workspace, python):
            yield "--ro-bind" if guarded else "--bind", path, ROOT / path.relative_to(root)
        for place, source in sorted(self._workspace.mounts.items()):
            yield "--ro-bind", source.resolve(), place

    def _workspace_python(self) -> list[Path]:
        """The installation behind the workspace's `.venv`, unless a program could have pointed it anywhere."""
        if ".venv" not in self._workspace.read_only:
            return []
        parts = _installation(self._origin / ".venv/bin/python")
        return [part for part in parts if not real_path(part.parent).is_relative_to(self._origin)]

    def _write_scripts(self) -> None:
        """Stand in for commands that would be missing: `python`, and scripts whose first line names a moved path."""
        python, scripts = Path(sys.executable), Path(sysconfig.get_path("scripts"))
        commands = {} if (scripts / "python").exists() else {"python": [python]}
        if self.inside(scripts) != scripts and not (scripts.is_relative_to(self._origin) and self._links_origin()):
            commands |= {path.name: [python, path] for path in scripts.iterdir() if _is_python_script(path)}
        (self._stage / "bin").mkdir()
        for name, words in commands.items():
            script = self._stage / "bin" / name
            script.write_text(f'#!/bin/sh\nexec {shlex.join(str(self.inside(word)) for word in words)} "$@"\n')
            script.chmod(0o755)


def _own_prefixes() -> list[Path]:
    prefixes = {sys.prefix, sys.exec_prefix, sys.base_prefix, sys.base_exec_prefix}
    user = [Path(site.getusersitepackages())] if site.ENABLE_USER_SITE else []
    return [*(Path(prefix, part) for prefix in prefixes for part in _PREFIX_PARTS), *user]


def _installation(python: Path) -> list[Path]:
    """The links that lead to an interpreter, and the parts of each Python installation on the way."""
    if not python.is_file():
        return []
    hops = [python]
    while hops[-1].is_symlink():
        hops.append(Path(os.path.normpath(real_path(hops[-1].parent) / hops[-1].readlink())))
    prefixes = {hop.parent.parent for hop in [*hops, real_path(python)]}
    installed = [prefix for prefix in prefixes if any(prefix.glob("lib*/python3*/os.py"))]
    if real_path(python).parent.parent not in installed:
        return []
    return [*hops, *(prefix / part for prefix in installed for part in _PREFIX_PARTS)]


def _is_python_script(path: Path) -> bool:
    if not path.is_file():
        return False
    with path.open("rb") as file:
        start = file.read(512)
    return start.startswith(b"#!") and os.fsencode(Path(sys.executable).parent / "python") in start


def _under(path: Path, folders: list[Path]) -> bool:
    return any(path.is_relative_to(folder) for folder in folders)
