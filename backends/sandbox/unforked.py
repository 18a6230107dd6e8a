"""Use Monty in the fork of a process that has used it, such as a web server's worker.

Monty's threads do not survive a fork and cannot be started again, so such a process has a fresh one call it instead.
"""

import os
import pickle
import subprocess
import sys
from collections.abc import Callable, Mapping
from functools import partial
from typing import IO, Any

from evomagentic.core.errors import OutageError

_first_user: list[int] = []
_idle: dict[int, list["subprocess.Popen[bytes]"]] = {}
"""Idle helpers, by the id of the process that started them. Each exits when that process closes its input."""


class _AbortedError(Exception):
    """One of the caller's functions raised an error."""


def is_needed() -> bool:
    """Whether this process is a fork of one that has used Monty. Call it before each use, as it notes the first."""
    if not _first_user:
        _first_user.append(os.getpid())
    return _first_user[0] != os.getpid()


def call(work: Callable[..., Any], *given: Any, lent: Mapping[str, Callable[..., Any]] | None = None) -> Any:
    """`work(*given)` in a fresh process. Any `lent` functions are its last argument, and run in this process."""
    idle, failure = _idle.setdefault(os.getpid(), []), None
    try:
        helper = idle.pop()
    except IndexError:
        command = [sys.executable, "-c", f"import sys; sys.path = {sys.path!r}; import {__name__} as m; m.serve()"]
        helper = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE)
    assert helper.stdin and helper.stdout
    try:
        _send(helper.stdin, (work, given, None if lent is None else list(lent)))
        while (answer := pickle.load(helper.stdout))[0] == "call":
            _, name, arguments, named = answer
            try:
                outcome = "value", (lent or {})[name](*arguments, **named)
            except Exception as error:  # noqa: BLE001 - raised again below, once the work has ended
                outcome, failure = ("error", _AbortedError()), error
            _send(helper.stdin, outcome)
    except BaseException as error:
        helper.kill()
        helper.communicate()
        if isinstance(error, EOFError | OSError):
            raise OutageError("Monty's helper process exited unexpectedly. Try again to start a new one.") from error
        raise
    idle.append(helper)
    if failure:
        raise failure
    return _value_of(answer)


def serve() -> None:
    """Run in the helper process: answer requests from stdin until it closes."""
    incoming, outgoing = sys.stdin.buffer, sys.stdout.buffer
    sys.stdout = sys.stderr

    def ask(name: str, /, *arguments: Any, **named: Any) -> Any:
        _send(outgoing, ("call", name, arguments, named))
        return _value_of(pickle.load(incoming))

    while incoming.peek(1):  # type: ignore[union-attr]
        work, given, names = pickle.load(incoming)
        lent = [] if names is None else [{name: partial(ask, name) for name in names}]
        try:
            _send(outgoing, ("value", work(*given, *lent)))
        except Exception as error:  # noqa: BLE001 - raised again in the caller
            _send(outgoing, ("error", error))


def _send(pipe: IO[bytes], message: Any) -> None:
    pipe.write(pickle.dumps(message))
    pipe.flush()


def _value_of(answer: tuple[str, Any]) -> Any:
    if answer[0] == "error":
        raise answer[1]
    return answer[1]
