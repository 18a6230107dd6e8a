"""Run code in Monty with nothing but the functions that the caller lends it: no files, no clock and no network.

The workers stay warm, so a run takes about a millisecond.
"""

import atexit
import ctypes
import os
import threading
from collections.abc import Callable, Mapping
from typing import Any

from pydantic_monty import (
    FunctionSnapshot,
    Monty,
    MontyComplete,
    MontyError,
    MontyRuntimeError,
    MontySyntaxError,
    NameLookupSnapshot,
    OSPolicy,
    ResourceLimits,
    SyncSnapshot,
)

from evomagentic.backends.sandbox import unforked
from evomagentic.core.concurrency import after_fork
from evomagentic.core.errors import OutageError

_LIMITS: ResourceLimits = {"max_memory": 256_000_000, "max_feed_duration_secs": 2, "max_suspensions": 20_000}
_NO_SURROUNDINGS: OSPolicy = {"datetime": "call_host", "sleep": "call_host", "random_start": "call_host"}
_WORKERS = 4

_pools: dict[int, Monty] = {}
"""Worker pools by process id, so that a forked child never uses its parent's."""
_starting = threading.Lock()


class CodeError(Exception):
    """The code raised an error, or went past a limit."""


def evaluate(code: str, inputs: Mapping[str, Any], functions: Mapping[str, Callable[..., Any]]) -> Any:
    """The value of the code's last expression.

    An error in one of `functions` ends the run and reaches the caller. The code cannot catch it.
    """
    if unforked.is_needed():
        return unforked.call(evaluate, code, dict(inputs), lent=functions)
    try:
        with _pool().checkout(limits=_LIMITS, os_policy=_NO_SURROUNDINGS) as session:
            step = session.feed_start(code, inputs=dict(inputs), print_callback=lambda stream, text: None)
            while not isinstance(step, MontyComplete):
                step = _answer(step, functions)
            return step.output
    except (MontyRuntimeError, MontySyntaxError) as error:
        raise CodeError(error.display("type-msg")) from error
    except MontyError as error:
        raise CodeError(str(error)) from error


def _answer(step: SyncSnapshot, functions: Mapping[str, Callable[..., Any]]) -> SyncSnapshot:
    if isinstance(step, NameLookupSnapshot):
        name = step.variable_name
        return step.resume(value=_named(name)) if name in functions else step.resume()
    if not isinstance(step, FunctionSnapshot):
        raise CodeError("it may not wait for anything")
    if step.is_os_function or step.function_name not in functions:
        raise CodeError(f"it calls {step.function_name}, which it has not been given")
    return step.resume({"return_value": functions[step.function_name](*step.args, **step.kwargs)})


def _named(name: str) -> Callable[[], None]:
    """Make a placeholder for a lent function that the code uses as a value. Monty calls it back by its name."""

    def function() -> None: ...

    function.__name__ = name
    return function


def _pool() -> Monty:
    with _starting:
        if (pool := _pools.get(os.getpid())) is None:
            try:
                pool = _pools[os.getpid()] = Monty(max_processes=_WORKERS).__enter__()
            except (OSError, RuntimeError, MontyError) as error:
                raise OutageError(f"Monty could not start: {error}. Reinstall pydantic-monty.") from error
            atexit.register(_close)
        return pool


def _close() -> None:
    if pool := _pools.get(os.getpid()):
        pool.__exit__(None, None, None)


def _leave_to_the_parent() -> None:
    """Keep a forked child from freeing its copy of the pool on exit, which would stop the parent's workers."""
    for pool in _pools.values():
        ctypes.pythonapi.Py_IncRef(ctypes.py_object(pool))


after_fork(_leave_to_the_parent)
