"""Show the change to a file as a patch in git's format."""

import difflib
import os
import stat
from pathlib import Path

from evomagentic.backends.folders import content_of
from evomagentic.core.text import encoding_of

LONGEST_COMPARED = 2_000_000


def is_short_text(data: bytes) -> bool:
    return len(data) < LONGEST_COMPARED and b"\0" not in data and encoding_of(data) is not None


def git_mode(path: Path) -> str:
    return "120000" if path.is_symlink() else "100755" if path.stat().st_mode & stat.S_IXUSR else "100644"


def file_diff(name: str, before: Path, after: Path, existed: bool) -> str:
    """Return one file's diff in the form that `git apply` takes."""
    old, new = (content_of(root.resolve(), name, LONGEST_COMPARED) for root in (before, after))
    head = f"diff --git a/{name} b/{name}\n"
    if not existed:
        head += f"new file mode {git_mode(after / name)}\n"
    elif new is None and old is not None:
        head += f"deleted file mode {git_mode(before / name)}\n"
    elif old is not None and git_mode(before / name) != git_mode(after / name):
        head += f"old mode {git_mode(before / name)}\nnew mode {git_mode(after / name)}\n"
    labels = (f"a/{name}" if existed else "/dev/null", "/dev/null" if new is None else f"b/{name}")
    sides = [os.fsencode(side) if isinstance(side, Path) else side or b"" for side in (old, new)]
    if (existed and old is None) or not all(map(is_short_text, sides)):
        return f"{head}Binary files {labels[0]} and {labels[1]} differ\n"
    texts = ([line + "\n" for line in side.decode(errors="surrogateescape").split("\n")] for side in sides)
    lines = [
        [*text[:-1], *([f"{text[-1]}\\ No newline at end of file\n"] if text[-1] != "\n" else [])] for text in texts
    ]
    old_label, new_label = (label + "\t" * (" " in label) for label in labels)
    return head + "".join(difflib.unified_diff(lines[0], lines[1], old_label, new_label))
