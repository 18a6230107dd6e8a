"""One implementation of a run serves both `invoke` and `ainvoke`.

Code on the way to a model or a tool is written as a coroutine, and does its waiting through `wait`. `run_blocking`
drives it on the calling thread. `run_on_threads` drives it for an event loop: the code between two waits runs on a
worker thread, so it may block, and each wait is awaited on the loop, where it holds no thread.
"""

import asyncio
import concurrent.futures
import contextvars
import itertools
import os
import threading
import time
from collections.abc import Awaitable, Callable, Coroutine, Generator
from concurrent.futures import Future
from dataclasses import dataclass
from functools import cache, partial
from typing import Any, Generic, Protocol, TypeVar
from weakref import WeakValueDictionary

from evomagentic.core.errors import OutOfTimeError

T = TypeVar("T")

stop_signal: contextvars.ContextVar[threading.Event | None] = contextvars.ContextVar("stop_signal", default=None)
"""An event that is set once the caller has cancelled the run or closed its stream."""
deadline: contextvars.ContextVar[float | None] = contextvars.ContextVar("deadline", default=None)
"""When the current run is out of time, on the `time.monotonic` clock."""

_starting = threading.Lock()
_owners: "WeakValueDictionary[int, Forkable]" = WeakValueDictionary()
_numbers = itertools.count()


class StoppedError(BaseException):
    """The run was cancelled. Like `CancelledError`, it is not an `Exception`, so `except Exception` lets it through."""


def is_stopped() -> bool:
    return (signal := stop_signal.get()) is not None and signal.is_set()


def seconds_left() -> float | None:
    """The time left until the run's deadline, or None if it has none."""
    return None if (end := deadline.get()) is None else max(end - time.monotonic(), 0)


def raise_if_stopped() -> None:
    """Long work calls this now and then, so that it ends when the run is cancelled or out of time."""
    _raise_if_cancelled()
    if seconds_left() == 0:
        raise OutOfTimeError


def _raise_if_cancelled() -> None:
    if is_stopped():
        raise StoppedError


@dataclass(frozen=True)
class _Wait(Generic[T]):
    blocking: Callable[[], T]
    awaitable: Callable[[], Awaitable[T]]

    def __await__(self) -> Generator["_Wait[T]", T, T]:
        return (yield self)


async def wait(blocking: Callable[[], T], awaitable: Callable[[], Awaitable[T]]) -> T:
    """Do one slow operation, in its blocking or its async form, whichever the driver needs. Raises if stopped."""
    raise_if_stopped()
    result: T = await _Wait(blocking, awaitable)
    return result


async def wait_until(end: float | None, blocking: Callable[[], T], awaitable: Callable[[], Awaitable[T]]) -> T:
    """As `wait`, but give up at a time on the `time.monotonic` clock. A blocking call is left to end on its own."""
    if end is None:
        return await wait(blocking, awaitable)

    def blocking_until() -> T:
        future = on_a_thread(partial(contextvars.copy_context().run, blocking))
        if not concurrent.futures.wait([future], max(end - time.monotonic(), 0)).done:
            raise OutOfTimeError
        return future.result()

    async def awaitable_until() -> T:
        try:
            async with asyncio.timeout(end - time.monotonic()) as limit:
                return await awaitable()
        except TimeoutError as error:
            raise OutOfTimeError if limit.expired() else error from None

    return await wait(blocking_until, awaitable_until)


def on_a_thread(work: Callable[[], T]) -> "Future[T]":
    """Start work that the caller may give up on. It does not keep the program from ending."""
    future: Future[T] = Future()

    def run() -> None:
        try:
            future.set_result(work())
        except BaseException as error:  # noqa: BLE001 - raised again by result()
            future.set_exception(error)

    threading.Thread(target=run, daemon=True).start()
    return future


async def sleep(seconds: float) -> None:
    def blocking() -> None:
        signal.wait(seconds) if (signal := stop_signal.get()) else time.sleep(seconds)

    await wait(blocking, lambda: asyncio.sleep(seconds))


def on_background_loop(work: Coroutine[Any, Any, T]) -> "Future[T]":
    """Run an ordinary asyncio coroutine for a caller that has no event loop.

    One loop serves the whole process, since an async client belongs to the loop on which it was first used.
    """
    with _starting:
        return asyncio.run_coroutine_threadsafe(work, _background_loop())


@cache
def _background_loop() -> asyncio.AbstractEventLoop:
    loop = asyncio.new_event_loop()
    threading.Thread(target=loop.run_forever, name="evomagentic-async", daemon=True).start()
    return loop


def after_fork(reset: Callable[[], object]) -> None:
    """Register a function to call in each forked child, such as a web server's worker, which has no threads yet."""
    if hasattr(os, "register_at_fork"):
        os.register_at_fork(after_in_child=reset)


class Forkable(Protocol):
    def before_fork(self) -> None: ...

    def after_fork(self) -> None:
        """Reset the object in the child, which must share no connection or lock with its parent."""


def survive_forks(owner: Forkable) -> None:
    """Call an object's hooks around every fork, for as long as it lives. The newest has `before_fork` called first."""
    _owners[next(_numbers)] = owner


def _before_fork() -> None:
    for owner in reversed(list(_owners.values())):
        owner.before_fork()


def _reset_in_child() -> None:
    _background_loop.cache_clear()
    for owner in list(_owners.values()):
        owner.after_fork()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_before_fork, after_in_child=_reset_in_child)


def run_blocking(work: Coroutine[Any, Any, T]) -> T:
    """Run a coroutine that waits only through `wait`, with no event loop."""
    resume: Callable[[Any], Any] = work.send
    value: Any = None
    while isinstance(step := _advance(resume, value), _Wait):
        try:
            resume, value = work.send, step.blocking()
        except BaseException as error:  # noqa: BLE001 - raised again where the coroutine waits
            resume, value = work.throw, error
    return step.value  # type: ignore[no-any-return]


async def run_on_threads(work: Coroutine[Any, Any, T]) -> T:
    """Run such a coroutine for an event loop. When this is cancelled, the coroutine is stopped and may clean up."""
    loop, context = asyncio.get_running_loop(), contextvars.copy_context()
    context.run(stop_signal.set, signal := stop_signal.get() or threading.Event())
    resume: Callable[[Any], Any] = work.send
    value: Any = None
    try:
        while True:
            advancing = loop.run_in_executor(None, context.run, _advance, resume, value)
            while not advancing.done():
                try:
                    await asyncio.wait([advancing])
                except asyncio.CancelledError:
                    signal.set()
            if not isinstance(step := advancing.result(), _Wait):
                context.run(_raise_if_cancelled)
                return step.value  # type: ignore[no-any-return]
            try:
                context.run(_raise_if_cancelled)
                resume, value = work.send, await loop.create_task(_awaited(step), context=context.copy())
            except asyncio.CancelledError:
                signal.set()
                resume, value = work.throw, StoppedError()
            except BaseException as error:  # noqa: BLE001 - raised again where the coroutine waits
                resume, value = work.throw, error
    except StoppedError:
        raise asyncio.CancelledError from None


def _advance(resume: Callable[[Any], Any], value: Any) -> _Wait[Any] | StopIteration:
    try:
        step = resume(value)
    except StopIteration as end:
        return end
    assert isinstance(step, _Wait), "Await asyncio's own objects inside `wait`."
    return step


async def _awaited(step: _Wait[T]) -> T:
    return await step.awaitable()
