"""Run a program in a copy of the user's workspace, and then make its changes in the workspace itself.

The user may save a file while a program runs. The two write to different folders, so every change has a known author,
and taking back a run's changes never takes back the user's. The copy is kept from one program to the next, and only
the files that differ are copied again.
"""

import os
import stat
from collections.abc import Callable, Iterable
from pathlib import Path, PurePosixPath
from typing import NamedTuple

from evomagentic.backends.changes import KEPT_BYTES, Changes
from evomagentic.backends.folders import copy_path, folder_mode, is_folder, real_path, remove, statuses
from evomagentic.backends.sandbox.layout import WorkspaceCopy, borrowing, checked_root, guarded_paths
from evomagentic.backends.sandbox.protocol import Execution, Sandbox, with_last_line
from evomagentic.core.clipping import first_few
from evomagentic.core.errors import OutageError
from evomagentic.core.workspace import Workspace


class _Stamp(NamedTuple):
    """What tells whether a path has changed. A folder has only its mode."""

    mode: int
    size: int = 0
    modified: int = 0
    changed: int = 0


def run_in_working_copy(
    workspace: Workspace, changes: Changes, sandbox: Sandbox, run: Callable[[Workspace], Execution]
) -> Execution:
    """Call `run` with a copy of the workspace. Where both changed a file, the user's version stays.

    The program runs in the workspace itself if that is a dry run's copy already, if it is too large to copy, or if
    there is no sandbox to keep the program out of it.
    """
    root, copy = checked_root(workspace), changes.working_copy.resolve()
    read_only = {*workspace.read_only, *(path.relative_to(root).as_posix() for path in guarded_paths(workspace))}
    borrowed = {name for name in read_only if is_folder(root / name)}
    may_copy = not isinstance(workspace, WorkspaceCopy) and sandbox.name != "none"
    found = _stamps(root, borrowed) if may_copy else {}
    if not may_copy or sum(stamp.size for stamp in found.values()) > KEPT_BYTES:
        with changes.acting():
            return run(workspace)

    copy.mkdir(parents=True, exist_ok=True)
    _transfer(_differing(_without_ctime(found), _without_ctime(_stamps(copy, borrowed))), root, copy)
    given = borrowing(workspace.model_copy(update={"read_only": tuple(sorted(read_only))}), copy, borrowed, sandbox)
    before = _stamps(copy, borrowed)
    result = run(given)
    after = _stamps(copy, borrowed)
    if not (made := _differing(before, after) - read_only):
        return result

    with changes.acting():
        now = _stamps(root, borrowed)
        edited = _differing(found, now) & _differing(now, after)  # A folder that both have made is no conflict.
        clashing = sorted(name for name in made if any(_overlap(name, other) for other in edited))
        refused = _transfer(made.difference(clashing), copy, root)
    output = result.output
    for names, why in ((clashing, "the user changed them while it ran"), (refused, "permission was denied")):
        if names:
            output = with_last_line(output, f"Its changes to these were not kept, since {why}: {first_few(names)}")
    return Execution(result.exit_code, output)


def _stamps(root: Path, skipped: set[str]) -> dict[str, _Stamp]:
    return {
        name: _Stamp(stat.S_IFDIR | folder_mode(s))
        if stat.S_ISDIR(s.st_mode)
        else _Stamp(s.st_mode, s.st_size, s.st_mtime_ns, s.st_ctime_ns)
        for name, s in statuses(root, skipped)
        if stat.S_ISDIR(s.st_mode) or stat.S_ISREG(s.st_mode) or stat.S_ISLNK(s.st_mode)
    }


def _differing(old: dict[str, _Stamp], new: dict[str, _Stamp]) -> set[str]:
    return {name for name in old.keys() | new.keys() if old.get(name) != new.get(name)}


def _without_ctime(stamps: dict[str, _Stamp]) -> dict[str, _Stamp]:
    """Keep the parts of each stamp that a copy shares with its original."""
    return {name: stamp._replace(changed=0) for name, stamp in stamps.items()}


def _overlap(name: str, other: str) -> bool:
    return PurePosixPath(name).is_relative_to(other) or PurePosixPath(other).is_relative_to(name)


def _transfer(names: Iterable[str], source: Path, target: Path) -> list[str]:
    """Make these paths in `target` as they are in `source`, a folder before its files. Return those not permitted."""
    refused = []
    for name in sorted(names):
        path = source / name
        try:
            if real_path(path.parent) != path.parent or not path.parent.is_dir():
                continue  # Its folder has gone, or is now a link that may lead anywhere.
            if is_folder(path):
                copy_path(name, source, target)
                (target / name).chmod(folder_mode(path.stat()))
            elif not (path.is_symlink() or path.is_file()):
                remove(target / name)
            elif path.is_symlink() or os.access(path, os.R_OK):
                copy_path(name, source, target)
            else:
                refused.append(name)
        except PermissionError:
            refused.append(name)
        except FileNotFoundError:  # An editor's swap file has come and gone.
            continue
        except OSError as error:
            raise OutageError(f"{name} could not be copied to {target}: {error.strerror}.") from error
    return refused
