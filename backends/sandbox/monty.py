"""The portable sandbox: pydantic-monty, an interpreter for a subset of Python that has no access of its own."""

import ast
import contextvars
import itertools
import os
import posixpath
import signal
import sqlite3
import sys
import threading
import time
import unicodedata
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import ExitStack, suppress
from pathlib import Path, PurePosixPath
from typing import cast

from pydantic_monty import (
    FunctionSnapshot,
    Monty,
    MontyComplete,
    MontyCrashedError,
    MontyError,
    MontyRuntimeError,
    MontySession,
    MontySyntaxError,
    MountDir,
    ResourceLimits,
    SyncSnapshot,
)

from evomagentic.backends.files.table_api import TableApi
from evomagentic.backends.files.table_database import FUNCTIONS, load_tables
from evomagentic.backends.folders import real_path
from evomagentic.backends.sandbox import unforked
from evomagentic.backends.sandbox.launcher import PROGRAM, short_traceback
from evomagentic.backends.sandbox.layout import checked_root, guarded_links, guarded_paths, mount_source
from evomagentic.backends.sandbox.process import POLL_SECONDS
from evomagentic.backends.sandbox.protocol import MEGABYTE, Execution, Limits, Output, ended, stopped, with_last_line
from evomagentic.core.concurrency import StoppedError, is_stopped
from evomagentic.core.errors import InputError, OutageError
from evomagentic.core.workspace import ROOT, Workspace

_VALUE = "_final_value"
_LONGEST_CELL = 1_000_000
_LARGEST_RESULT = (2_000_000, 100_000_000)
"""The limit on a query's cells and characters. Queries run in this process, outside the program's memory limit."""
_READS = {"exists", "is_file", "is_dir", "is_symlink", "read_text", "read_bytes"}
_READS |= {"iterdir", "scan", "stat", "resolve", "absolute"}
"""The path operations that only read. Any other counts as a write, so one added by a later Monty is refused."""


class MontySandbox:
    """Runs programs in a Monty worker, which reaches files only by asking this process."""

    name = "monty"
    has_shell = False

    def describe(self, libraries: bool = True) -> str:
        return "Basic Python: math, re, json, csv, datetime, collections, itertools; no yield or packages."

    def locate(self, workspace: Workspace, mount: str) -> str:
        source = mount_source(workspace, mount)
        place, folder = next(item for item in _folders(workspace).items() if source.is_relative_to(item[1]))
        return PurePosixPath(place, *source.relative_to(folder).parts).as_posix()

    def run_python(self, code: str, workspace: Workspace, limits: Limits) -> Execution:
        if unforked.is_needed():
            return cast(Execution, unforked.call(self.run_python, code, workspace, limits))
        checked_root(workspace)
        folders = _folders(workspace)
        with ExitStack() as stack:
            try:
                mounts = [stack.enter_context(_mount(place, folder, limits)) for place, folder in folders.items()]
                pool = stack.enter_context(Monty(max_processes=1))
                session = stack.enter_context(
                    pool.checkout(limits=_resources(limits), os_policy={"sleep": "call_host"})
                )
            except (OSError, RuntimeError, MontyError) as error:
                raise OutageError(f"Monty could not start: {error}. Reinstall pydantic-monty.") from error
            return _Program(code, workspace, limits, session, mounts).run()

    def run_shell(self, command: str, workspace: Workspace, limits: Limits) -> Execution:
        raise InputError(
            "The Monty sandbox cannot run shell commands. "
            "Install bubblewrap (Linux), use --sandbox docker, or run them unprotected with --sandbox none."
        )


def _folders(workspace: Workspace) -> dict[str, Path]:
    """The folders to mount. Monty refuses mounts that overlap, so one inside another is reached through that one."""
    root = workspace.root.resolve()
    folders = {ROOT: root}
    for source, place in sorted((source.resolve(), place) for place, source in workspace.mounts.items()):
        if source in root.parents:
            raise InputError(f"Monty cannot mount {source}, which holds the workspace. Mount a folder beside it.")
        if not any(source.is_relative_to(folder) for folder in folders.values()):
            folders[place] = source
    return folders


def _mount(place: str, folder: Path, limits: Limits) -> MountDir:
    return MountDir(
        host_path=folder,
        virtual_path=place,
        mode="read-write" if place == ROOT else "read-only",
        memory_usage_limit=limits.memory_mb * MEGABYTE,
    )


def _resources(limits: Limits) -> ResourceLimits:
    return {
        "max_memory": limits.memory_mb * MEGABYTE,
        # The caller keeps the time. This ends a worker whose caller was killed.
        "max_feed_duration_secs": limits.seconds + 1,
        # Every write to a file is a suspension, and the default allows only a thousand.
        "max_suspensions": 2**31 - 1,
    }


class _Program:
    """One program's run. A thread serves the worker, so that the caller stays free to stop it."""

    def __init__(
        self, code: str, workspace: Workspace, limits: Limits, session: MontySession, mounts: list[MountDir]
    ) -> None:
        self._code = code.encode(errors="replace").decode().replace("\r\n", "\n").replace("\r", "\n")
        self._root = workspace.root.resolve()
        self._guarded = [*guarded_paths(workspace), *guarded_links(workspace)]
        self._workspace = workspace
        self._database: sqlite3.Connection | None = None
        self._tables: TableApi | None = None
        self._deadline = time.monotonic() + limits.seconds
        self._limits = limits
        self._session = session
        self._mounts = mounts
        self._output = Output(limits.output_bytes)
        self._worker = session.worker_pid
        self._killed = threading.Event()

    def run(self) -> Execution:
        with ThreadPoolExecutor(1) as executor:
            future = executor.submit(contextvars.copy_context().run, self._serve)
            try:
                while not (in_time := bool(wait([future], POLL_SECONDS).done)) and time.monotonic() < self._deadline:
                    if is_stopped():
                        raise StoppedError
            finally:
                if not future.done():
                    self._kill()
        error, output = future.result(), self._output.text()
        if self._output.overflowed or not in_time:
            return stopped("output" if self._output.overflowed else "time", output, self._limits)
        # Ctrl-C reaches the worker even when the caller is not the main thread, and is no fault of the program.
        if isinstance(error, MontyCrashedError) and "SIGINT" in str(error):
            raise KeyboardInterrupt
        if error is None:
            return Execution(0, output)
        return ended(1, with_last_line(output, self._report(error).rstrip()), self._limits)

    def _kill(self) -> None:
        if self._worker is not None and not self._killed.is_set():
            self._killed.set()
            with suppress(ProcessLookupError):
                os.kill(self._worker, getattr(signal, "SIGKILL", signal.SIGTERM))

    def _serve(self) -> MontyError | None:
        try:
            named = _name_final_value(self._code)
            value = self._feed(named or self._code)
            if named:
                self._feed(f"if {_VALUE} is not None: print(repr({_VALUE}))")
            elif value is not None:
                self._print("stdout", f"{value!r}\n")
        except MontyError as error:
            return error
        finally:
            if self._database:
                self._database.close()
        return None

    def _feed(self, code: str) -> object:
        step = self._session.feed_start(code, print_callback=self._print, mount=self._mounts, cwd=ROOT)
        while not isinstance(step, MontyComplete):
            step = self._answer(step) if isinstance(step, FunctionSnapshot) else step.resume_auto()
        return step.output

    def _print(self, stream: str, text: str) -> None:
        self._output.add(text.encode(errors="replace"))
        if self._output.overflowed:
            self._kill()

    def _answer(self, call: FunctionSnapshot) -> SyncSnapshot:
        match call.function_name if call.is_os_function else None:
            case None if call.function_name in FUNCTIONS:
                return self._query(call)
            case None:
                return call.resume_auto()
            case "os.environ":
                return call.resume({"return_value": {}})
            case "os.getenv":
                return call.resume({"return_value": call.args[1] if len(call.args) > 1 else None})
            case "time.sleep" | "asyncio.sleep":
                self._killed.wait(min(call.args[0], self._limits.seconds + 1))
                return call.resume({"return_value": None})
        if path := self._forbidden(call):
            return call.resume({"exception": PermissionError(f"[Errno 30] Read-only file system: '{path}'")})
        return call.resume_auto()

    def _query(self, call: FunctionSnapshot) -> SyncSnapshot:
        self._tables = self._tables or self._load_tables()
        function = getattr(self._tables, call.function_name)
        try:
            return call.resume({"return_value": function(*call.args, **call.kwargs)})
        except ValueError as error:
            return call.resume({"exception": ValueError(str(error))})
        except (TypeError, AttributeError):
            usage = "Call read_table(path, sheet=None), read_text(path) or sql(query, values_for_its_question_marks)"
            return call.resume({"exception": TypeError(usage)})

    def _load_tables(self) -> TableApi:
        """Load the tables on first use, into a temporary SQLite file that is capped at the program's memory limit."""
        self._database = database = sqlite3.connect("")
        database.execute(f"PRAGMA max_page_count={self._limits.memory_mb * 256}")
        database.setlimit(sqlite3.SQLITE_LIMIT_LENGTH, _LONGEST_CELL)
        load_tables(database, self._workspace, self._code)
        database.set_progress_handler(self._killed.is_set, 1000)
        return TableApi(database, _LARGEST_RESULT)

    def _forbidden(self, call: FunctionSnapshot) -> PurePosixPath | None:
        """The read-only path that a call would change. Monty itself keeps calls, and links, inside the mounts."""
        action = call.function_name.removeprefix("Path.")
        if action in _READS or (action == "open" and set(call.args[1]) <= set("rbt")):
            return None
        for path in call.args:
            if not isinstance(path, PurePosixPath):
                continue
            virtual = PurePosixPath(posixpath.normpath("/" + str(path).lstrip("/")))
            if not virtual.is_relative_to(ROOT) or "\0" in str(virtual):
                continue
            host = self._root.joinpath(*virtual.relative_to(ROOT).parts)
            if action == "mkdir" and host.is_dir():
                continue
            touched = (_folded(real_path(host)), _folded(real_path(host.parent) / host.name))
            for one, guarded in itertools.product(touched, map(_folded, self._guarded)):
                if one.is_relative_to(guarded) or (action == "rename" and guarded.is_relative_to(one)):
                    return path
        return None

    def _report(self, error: MontyError) -> str:
        if isinstance(error, MontyCrashedError):
            return f"The Monty interpreter crashed: {error}"
        if not isinstance(error, MontyRuntimeError | MontySyntaxError):
            return str(error)
        lines, frames = self._code.split("\n"), []
        for frame in error.traceback():
            file, source = frame.filename.removeprefix(f"{ROOT}/"), frame.source_line or ""
            if file == "<python-input-0>":
                file, source = PROGRAM, lines[min(frame.line, len(lines)) - 1]
            if not file.startswith("<python-input-"):
                frames.append((file, frame.line, frame.function_name or "<module>", source))
        return short_traceback(frames, error.display("type-msg"))


def _folded(path: Path) -> Path:
    """A path as macOS and Windows compare it."""
    return path if sys.platform == "linux" else Path(unicodedata.normalize("NFD", str(path)).casefold())


def _name_final_value(code: str) -> str | None:
    """The program with its final bare expression assigned, so that its `repr` is taken inside the sandbox."""
    try:
        body = ast.parse(code).body
    except (SyntaxError, ValueError, RecursionError, MemoryError):  # Monty says what is wrong with it.
        return None
    if not body or not isinstance(last := body[-1], ast.Expr):
        return None
    lines = code.encode().split(b"\n")
    line = lines[last.lineno - 1]
    lines[last.lineno - 1] = line[: last.col_offset] + f"{_VALUE} = ".encode() + line[last.col_offset :]
    return b"\n".join(lines).decode()
