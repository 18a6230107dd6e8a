"""What a file or program tool is about to do, as a person who has to approve it would want to read it."""

import difflib
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from evomagentic.backends.files import contents
from evomagentic.backends.files.editing import replace_once
from evomagentic.backends.files.paths import PathResolver
from evomagentic.core.errors import InputError
from evomagentic.core.text import text_of
from evomagentic.core.workspace import Workspace


def proposal(workspace: Workspace, tool: str, arguments: Mapping[str, Any]) -> str | None:
    """An edit as a diff, and a program as its lines. None for any other call."""
    match tool, arguments:
        case "run_python", {"code": str(code)}:
            return f"The team wants to call run_python with this program:\n{code.rstrip()}"
        case "run_shell", {"command": str(command)}:
            return f"The team wants to call run_shell with this command:\n{command}"
        case "write_file", {"path": str(path), "content": str(new)}:
            before, after = _present(workspace, path), new.encode(errors="replace")
        case "edit_file", {"path": str(path), "old": str(old), "new": str(new)}:
            before = _present(workspace, path)
            try:
                after = replace_once(before or b"", path, old, new)[0]
            except (InputError, UnicodeError):  # It may follow another edit that is not yet made.
                before, after = old.encode(errors="replace"), new.encode(errors="replace")
        case _:
            return None
    was, now = ((text_of(side) or "(not text)" if side else "").splitlines() for side in (before, after))
    lines = difflib.unified_diff(was, now, "/dev/null" if before is None else f"a/{path}", f"b/{path}", lineterm="")
    return f"The team wants to call {tool} on {path}:\n" + ("\n".join(lines) or "No line changes.")


def _present(workspace: Workspace, path: str) -> bytes | None:
    with suppress(InputError, OSError):
        return contents.read_bytes(PathResolver(workspace).locate(path), contents.MAX_BYTES)
    return None
