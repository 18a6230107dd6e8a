"""Run a program in a copy of the user's workspace, and then make its changes in the workspace itself.

The user may save a file while a program runs. The two write to different folders, so every change has a known author,
and taking back a run's changes never takes back the user's. The copy is kept from one program to the next, and only
the files that differ are copied again.
"""

import os
from collections.abc import Callable, Iterable
from pathlib import Path, PurePosixPath

from evomagentic.backends.changes import KEPT_BYTES, Changes, Stamps, stamps_of
from evomagentic.backends.folders import cleared, copy_file, is_folder, real_path, remove
from evomagentic.backends.sandbox.layout import WorkspaceCopy, borrowing, checked_root, guarded_paths
from evomagentic.backends.sandbox.protocol import Execution, Sandbox, with_last_line
from evomagentic.core.clipping import first_few
from evomagentic.core.workspace import Workspace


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
    found = stamps_of(root, borrowed)
    size = sum(stamp[0] for stamp in found.values() if stamp)
    if isinstance(workspace, WorkspaceCopy) or size > KEPT_BYTES or sandbox.name == "none":
        with changes.acting():
            return run(workspace)

    copy.mkdir(parents=True, exist_ok=True)
    _transfer(_differing(_without_ctime(found), _without_ctime(stamps_of(copy, borrowed))), root, copy)
    given = borrowing(workspace.model_copy(update={"read_only": tuple(sorted(read_only))}), copy, borrowed, sandbox)
    before = stamps_of(copy, borrowed)
    result = run(given)
    after = stamps_of(copy, borrowed)
    if not (made := _differing(before, after) - read_only):
        return result

    with changes.acting():
        now = stamps_of(root, borrowed)
        # A folder that both have made is no conflict.
        edited = [name for name in _differing(found, now) if (now.get(name, 0), after.get(name, 0)) != (None, None)]
        clashing = sorted(name for name in made if any(_overlap(name, other) for other in edited))
        refused = _transfer(made.difference(clashing), copy, root)
    output = result.output
    for names, why in ((clashing, "the user changed them while it ran"), (refused, "permission was denied")):
        if names:
            output = with_last_line(output, f"Its changes to these were not kept, since {why}: {first_few(names)}")
    return Execution(result.exit_code, output)


def _differing(old: Stamps, new: Stamps) -> set[str]:
    return {name for name in old.keys() | new.keys() if old.get(name, 0) != new.get(name, 0)}


def _without_ctime(stamps: Stamps) -> Stamps:
    """Keep the parts of each stamp that a copy shares with its original."""
    return {name: stamp and stamp[:-1] for name, stamp in stamps.items()}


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
                if not is_folder(target / name):
                    cleared(target, name).mkdir()
            elif not (path.is_symlink() or path.is_file()):
                remove(target / name)
            elif path.is_symlink() or os.access(path, os.R_OK):
                copy_file(path, cleared(target, name))
            else:
                refused.append(name)
        except PermissionError:
            refused.append(name)
        except FileNotFoundError:  # An editor's swap file has come and gone.
            continue
    return refused
