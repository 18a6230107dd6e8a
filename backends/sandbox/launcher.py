"""The first program inside a sandbox: it sets the limits, then runs one Python program or shell command.

It is run by path, where evomagentic may not be importable, so it uses the standard library only.
"""

import ast
import contextlib
import json
import linecache
import os
import signal
import sys
import traceback
import types
from collections.abc import Sequence
from pathlib import Path

PROGRAM = "<program>"
"""The file name of a program in tracebacks."""
SHOWN_FRAMES = 4


def short_traceback(frames: Sequence[tuple[str, int, str, str]], error: str) -> str:
    """Format an error under the innermost of its frames, each a file, line number, function and source line."""
    lines = ["Traceback (most recent call last):"] if frames else []
    for file, number, function, source in frames[-SHOWN_FRAMES:]:
        lines += [f'  File "{file}", line {number}, in {function}', f"    {source.strip()}"]
    return "\n".join([*lines, error.rstrip()]) + "\n"


def _report(error: BaseException, folder: Path) -> str:
    """The traceback without the frames of libraries, which are long and hold the host's paths."""
    frames = []
    for frame in traceback.extract_tb(error.__traceback__):
        path = Path(frame.filename)
        if path.is_relative_to(folder) and "site-packages" not in path.parts and frame.filename != __file__:
            path = path.relative_to(folder)
        elif frame.filename != PROGRAM:
            continue
        frames.append((path.as_posix(), frame.lineno or 0, frame.name, frame.line or ""))
    return short_traceback(frames, "".join(traceback.format_exception_only(error)))


def _table_functions(stage: Path) -> dict[str, object]:
    """`read_table`, `sql` and `read_text`, if tables were staged for the program."""
    if not (stage / "tables.db").exists():
        return {}
    import runpy
    import sqlite3

    connection = sqlite3.connect(f"{(stage / 'tables.db').as_uri()}?immutable=1", uri=True, check_same_thread=False)
    api = runpy.run_path(str(stage / "table_api.py"))["TableApi"](connection)
    return {name: getattr(api, name) for name in api.FUNCTIONS}


def _run_python(code: str) -> int:
    folder = Path.cwd()
    if ("multiprocessing" in code or "concurrent" in code) and "set_start_method" not in code and os.name == "posix":
        import multiprocessing

        # The other start methods import the program's file again, and it has none.
        multiprocessing.set_start_method("fork")
    linecache.cache[PROGRAM] = (len(code), None, [line + "\n" for line in code.split("\n")], PROGRAM)
    module = sys.modules["__main__"] = types.ModuleType("__main__")
    module.__file__ = str(folder / "program.py")
    vars(module).update(_table_functions(Path(__file__).parent))
    sys.argv = ["program.py"]
    sys.path.insert(0, str(folder))
    try:
        tree = ast.parse(code, PROGRAM)
        last = tree.body.pop() if tree.body and isinstance(tree.body[-1], ast.Expr) else None
        exec(compile(tree, PROGRAM, "exec"), vars(module))
        if isinstance(last, ast.Expr):
            sys.displayhook(eval(compile(ast.Expression(last.value), PROGRAM, "eval"), vars(module)))
    except SystemExit:
        raise
    except BaseException as error:  # noqa: BLE001 - whatever the program raises is its result
        os.write(2, _report(error, folder).encode(errors="replace"))
        return 1
    return 0


def _prefer_workspace_environment() -> None:
    """Put the workspace's own `.venv` first on PATH, if its interpreter starts here."""
    scripts = Path(".venv", "Scripts" if sys.platform == "win32" else "bin").absolute()
    if not scripts.is_dir():
        return
    import subprocess

    with contextlib.suppress(OSError):  # An interpreter that is missing does not start either.
        if subprocess.run([scripts / "python", "-c", ""], capture_output=True).returncode == 0:
            os.environ["PATH"] = f"{scripts}{os.pathsep}{os.environ['PATH']}"
            os.environ["VIRTUAL_ENV"] = str(scripts.parent)


def _run_shell(command: str) -> int:
    if sys.platform == "win32":
        import subprocess

        return subprocess.call(command, shell=True)
    # Python ignores SIGPIPE, and pipelines such as `yes | head` rely on it.
    signal.signal(signal.SIGPIPE, signal.SIG_DFL)
    shell = Path("/bin/bash" if Path("/bin/bash").exists() else "/bin/sh")
    try:
        os.execv(shell, [shell.name, "-c", command])
    except (OSError, ValueError) as error:
        print(f"The command could not be started: {error}. Put long or binary text in a file.")
        return 126


if sys.platform != "win32":
    import resource
    import select

    def _set_limits(limits: dict[str, int]) -> None:
        for name, wanted in limits.items():
            kind = getattr(resource, name)
            ceiling = resource.getrlimit(kind)[1]
            value = wanted if ceiling == resource.RLIM_INFINITY else min(wanted, ceiling)
            resource.setrlimit(kind, (value, value))

    def _supervise() -> None:
        """Return in a child with its own process group, which is killed when it ends or the caller does."""
        import threading

        endings = {signal.SIGINT, signal.SIGTERM, signal.SIGHUP}
        signal.pthread_sigmask(signal.SIG_BLOCK, endings)
        if (child := os.fork()) == 0:
            os.setsid()
            signal.pthread_sigmask(signal.SIG_UNBLOCK, endings)
            return

        def kill_group() -> None:
            with contextlib.suppress(ProcessLookupError, PermissionError):  # macOS: only zombies are left.
                os.killpg(child, signal.SIGKILL)

        def end(number: int, frame: object) -> None:
            with contextlib.suppress(ProcessLookupError):
                os.kill(child, signal.SIGKILL)
            kill_group()
            signal.signal(number, signal.SIG_DFL)
            os.kill(os.getpid(), number)

        def await_caller() -> None:
            os.read(0, 1)
            os.kill(os.getpid(), signal.SIGTERM)

        threading.Thread(target=await_caller, daemon=True).start()
        for ending in endings:
            if ending == signal.SIGTERM or signal.getsignal(ending) != signal.SIG_IGN:
                signal.signal(ending, end)
        signal.pthread_sigmask(signal.SIG_UNBLOCK, endings)
        code = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
        kill_group()
        os._exit(code if code >= 0 else 128 - code)


def main() -> int:
    """Carry out the request in the file that the first argument names."""
    request = json.loads(Path(sys.argv[1]).read_bytes())
    if sys.platform != "win32":
        # Standard input is a pipe that the caller holds open and never writes to, so it ends when the caller does.
        if select.select([0], [], [], 0)[0]:
            return 1
        if request["supervise"]:
            _supervise()
        _set_limits(request["rlimits"])
    with Path(os.devnull).open("rb") as empty:
        os.dup2(empty.fileno(), 0)
    _prefer_workspace_environment()
    return _run_python(request["text"]) if request["language"] == "python" else _run_shell(request["text"])


if __name__ == "__main__":
    sys.exit(main())
