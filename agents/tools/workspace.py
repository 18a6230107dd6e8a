"""The built-in tools. They touch only the workspace, through `WorkspaceFiles` or the sandbox."""

import difflib
import re
from collections.abc import Callable, Mapping
from contextlib import suppress
from typing import Any

from langchain_core.tools import BaseTool, StructuredTool

from evomagentic.backends.files import contents
from evomagentic.backends.files.editing import replace_once
from evomagentic.backends.files.paths import PathResolver
from evomagentic.backends.sandbox.protocol import Execution
from evomagentic.core.errors import InputError
from evomagentic.core.text import text_of
from evomagentic.core.workspace import Workspace
from evomagentic.runtime.run import Run

BUILT_IN = "evomagentic_built_in"
FAILED = re.compile(r"\(exit code -?\d+\)\Z")
"""How the output of a program that failed ends."""
EDITING = frozenset({"write_file", "edit_file", "move_file", "delete_file"})
WORKING = EDITING | {"run_python", "run_shell"}
NAMES = WORKING | {"list_files", "read_file", "search_files", "find_files", "view_image"}
WEB_NAMES = frozenset(
    {"web_search", "read_page", "download"}
    | {f"browser_{action}" for action in ("open", "click", "type", "select", "scroll", "back", "screenshot")}
)

_schemas: dict[tuple[str, object], Any] = {}


def built_in(name: str, function: Callable[..., str], description: str) -> BaseTool:
    """Make a built-in tool. Schemas are cached, since each takes milliseconds and every turn makes its tools anew."""
    key = (name, function.__code__)
    about: dict[str, Any] = {"name": name, "description": description, "metadata": {BUILT_IN: True}}
    tool = StructuredTool.from_function(function, args_schema=_schemas.get(key), **about)
    _schemas[key] = tool.args_schema
    return tool


def reading(run: Run) -> list[BaseTool]:
    return [
        built_in("list_files", run.workspace_files.list, "List the files under a folder."),
        built_in(
            "read_file",
            run.workspace_files.read,
            "Read lines of a file, counted from 1. Documents and recordings come as text.",
        ),
        built_in(
            "search_files", run.workspace_files.search, "Find the lines that hold a text or match a regular expression."
        ),
    ]


def writing(run: Run) -> list[BaseTool]:
    return [
        built_in("write_file", run.workspace_files.write, "Create or replace a file."),
        built_in("edit_file", run.workspace_files.edit, "Replace the one exact occurrence of `old` in a file."),
    ]


def organising(run: Run) -> list[BaseTool]:
    return [
        built_in("find_files", run.workspace_files.find, "Find files by name, as in *.csv."),
        built_in("move_file", run.workspace_files.move, "Move or rename a file or folder."),
        built_in("delete_file", run.workspace_files.delete, "Delete a file or folder."),
    ]


def running(run: Run) -> list[BaseTool]:
    def run_python(code: str) -> str:
        return described(run.execute(run.sandbox.run_python, code))

    def run_shell(command: str) -> str:
        if not command.strip():
            raise InputError("The command is empty.")
        return described(run.execute(run.sandbox.run_shell, command))

    tools = [built_in("run_python", run_python, "Run a whole Python program, and see what it prints.")]
    shell = built_in("run_shell", run_shell, "Run a shell command in the workspace, without a network.")
    return [*tools, shell] if run.sandbox.has_shell else tools


def described(execution: Execution) -> str:
    output = execution.output.rstrip()
    return (output or "(no output)") if execution.ok else f"{output}\n(exit code {execution.exit_code})".lstrip()


def proposal(workspace: Workspace, tool: str, arguments: Mapping[str, Any]) -> str | None:
    """Describe a call for the person who approves it: an edit as a diff, a program as its code. Otherwise None."""
    match tool, arguments:
        case "run_python", {"code": str(code)}:
            return f"The team wants to call run_python with this program:\n{code.rstrip()}"
        case "run_shell", {"command": str(command)}:
            return f"The team wants to call run_shell with this command:\n{command}"
        case "write_file", {"path": str(path), "content": str(new)}:
            before, after = _current_bytes(workspace, path), new.encode(errors="replace")
        case "edit_file", {"path": str(path), "old": str(old), "new": str(new)}:
            before = _current_bytes(workspace, path)
            try:
                after = replace_once(before or b"", path, old, new)[0]
            except (InputError, UnicodeError):  # It may follow another edit that is not yet made.
                before, after = old.encode(errors="replace"), new.encode(errors="replace")
        case _:
            return None
    was, now = ((text_of(side) or "(not text)" if side else "").splitlines() for side in (before, after))
    lines = difflib.unified_diff(was, now, "/dev/null" if before is None else f"a/{path}", f"b/{path}", lineterm="")
    return f"The team wants to call {tool} on {path}:\n" + ("\n".join(lines) or "No line changes.")


def _current_bytes(workspace: Workspace, path: str) -> bytes | None:
    with suppress(InputError, OSError):
        return contents.read_bytes(PathResolver(workspace).locate(path), contents.MAX_BYTES)
    return None
