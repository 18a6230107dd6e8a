"""Moves and deletes files with langchain-community's tools, once `PathResolver` has checked the paths.

Its tools for reading, writing and listing are not used: they assume UTF-8, write in place, and have no limits.
"""

import warnings
from functools import cache
from types import ModuleType

from evomagentic.backends.files.paths import Place
from evomagentic.core.errors import InputError


def move(source: Place, target: Place) -> None:
    reply = _tools().MoveFileTool().run({"source_path": str(source.host), "destination_path": str(target.host)})
    _check(reply, f"move {source}")


def delete(file: Place) -> None:
    _check(_tools().DeleteFileTool().run({"file_path": str(file.host)}), f"delete {file}")


@cache
def _tools() -> ModuleType:
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", message=".*langchain-community.*", category=DeprecationWarning)
        from langchain_community.tools import file_management
    return file_management


def _check(reply: str, action: str) -> None:
    # The tools report failure in their reply, as "Error: [Errno 13] Permission denied: '<host path>'".
    if reply.startswith("Error: "):
        cause = reply.split(": ")[1].partition("] ")[2] or "the file system refused"
        raise InputError(f"Cannot {action}: {cause}. Leave it where it is, or use another path.")
