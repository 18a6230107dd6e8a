"""The code around every node: build its `Run`, count its costs, save the run's record, and turn errors into stops."""

import contextvars
import errno
from collections.abc import Awaitable, Callable, Coroutine, Iterator
from contextlib import contextmanager, nullcontext, suppress
from typing import Any, cast

from langgraph.runtime import Runtime
from langgraph.utils.runnable import RunnableCallable  # type: ignore[attr-defined]

from evomagentic.backends.storage.database import Patience
from evomagentic.backends.storage.runs import RUNNING
from evomagentic.core.concurrency import deadline, run_blocking, run_on_threads
from evomagentic.core.errors import InputError, LimitReachedError, OutageError, QuestionError, StorageError
from evomagentic.core.state import RunState, Stop, Update
from evomagentic.core.text import reading_as
from evomagentic.nodes.ownership import settings_for
from evomagentic.nodes.result import message_of, result_of, transcript_of
from evomagentic.runtime.invocation import note_at_work
from evomagentic.runtime.run import Run
from evomagentic.runtime.services import Services
from evomagentic.runtime.tasks import ReenterError

Node = Callable[[RunState, Run], Awaitable[Update]]

_WITHOUT_FILES = ("route", "rl_override", "learn")
"""These nodes have no edge to `finish`, so they skip the file handling, which could stop the run."""
_SAVED = {"result", "turns", "task_ledger", "used"}
"""The run's record is saved again when one of these state keys changes."""
_LAST_WAIT = 1
"""Seconds that a run waits to record its failure, once it has waited for the database in vain."""


def as_runnable(name: str, call: Callable[[RunState, Runtime[Any]], Coroutine[Any, Any, Update]]) -> Any:
    """Make a coroutine into a node that works under both `invoke` and `ainvoke`."""

    def blocking(state: RunState, runtime: Runtime[Any]) -> Update:
        return contextvars.copy_context().run(run_blocking, call(state, runtime))

    async def awaitable(state: RunState, runtime: Runtime[Any]) -> Update:
        return await run_on_threads(call(state, runtime))

    return RunnableCallable(blocking, awaitable, name=name, trace=False)


def wrapped(name: str, node: Node, services: Services) -> Any:
    """Make a node for the graph. A limit, an outage or a question in it becomes the state's `stop`."""

    async def call(state: RunState, runtime: Runtime[Any]) -> Update:
        with Patience(_LAST_WAIT) if state["stop"] and state["stop"].by_storage else nullcontext():
            return await attempt(state, runtime)

    async def attempt(state: RunState, runtime: Runtime[Any]) -> Update:
        run = Run(services, settings_for(state, runtime, services), state, name, runtime.stream_writer)
        note_at_work(services.home, state["run_id"])
        try:
            update = await (node(state, run) if name in _WITHOUT_FILES else _with_files(node, run))
        except QuestionError as error:
            _upload_files(run)
            return _recorded(run, {"stop": Stop(status="paused", reason=str(error), key=error.key, node=name)})
        except ReenterError:
            return {"stop": Stop(status="paused", reason="", node=name), "elapsed": run.meter.elapsed}
        except (LimitReachedError, OutageError) as error:
            update = {"stop": stop_for(error)}
        except BaseException:  # A tool's own question, a cancellation, Ctrl-C or a crash.
            _upload_files(run)
            raise
        if name == "finish" and "result" not in update:
            return _failed_to_save(run, update["stop"].reason)
        return _recorded(run, {**update, "messages": run.messages} if run.messages else update)

    return as_runnable(name, call)


def stop_for(error: LimitReachedError | OutageError) -> Stop:
    if isinstance(error, LimitReachedError):
        return Stop(status="incomplete", reason=str(error))
    return Stop(status="failed", reason=str(error), by_storage=isinstance(error, StorageError))


@contextmanager
def full_disk_as_outage() -> Iterator[None]:
    """Raise StorageError for a full or read-only disk, even if the OSError was wrapped in an InputError."""
    try:
        yield
    except (OSError, InputError) as error:
        cause = error if isinstance(error, OSError) else error.__cause__
        if getattr(cause, "errno", None) not in (errno.ENOSPC, errno.EDQUOT, errno.EROFS):
            raise
        raise StorageError(f"A file cannot be written: {cause}. Make room, or name another --home.") from error


async def _with_files(node: Node, run: Run) -> Update:
    with full_disk_as_outage(), reading_as(run.settings.encoding):
        if run.node != "finish":
            deadline.set(run.meter.deadline)
        _restore_files(run)
        update = await node(run.state, run)
        run.files.send()
    return update


def _restore_files(run: Run) -> None:
    """Fetch the files that the run made on another machine, and put back changes that a failed check set aside."""
    run.files.fetch()
    if run.node == "finish":
        return
    if run.task.workspace and run.services.home.shared and not run.changes.before.is_dir():
        raise InputError("This run's workspace was saved on another machine, or in another --home. Resume it there.")
    if run.task.workspace:
        run.changes.leave()  # A crash may have ended one of its actions.
        run.changes.come_back()


def _failed_to_save(run: Run, reason: str) -> Update:
    """Return the answer with the status `failed`, since the home has no record that the run finished."""
    result = result_of(run.state, run).model_copy(update={"status": "failed", "reason": reason})
    with suppress(StorageError), Patience(_LAST_WAIT):
        run.services.home.runs.save(result.status, result, transcript_of(run.state), run.secrets)
    message = message_of(result, message_id=run.state.get("reply_id"))
    return {"messages": [message], "result": result, "stop": Stop(status="failed", reason=reason)}


def _upload_files(run: Run) -> None:
    with suppress(OSError, StorageError):
        run.files.send()


def _recorded(run: Run, update: Update) -> Update:
    """Add the node's costs to its update, and save the run's record if anything in it has changed."""
    if not update and run.meter.usage == run.state["usage"]:
        return {}
    spent = {"usage": run.meter.usage, "elapsed": run.meter.elapsed}
    paused = bool(update.get("stop")) and update["stop"].status == "paused"
    if not paused and _SAVED.isdisjoint(update) and run.meter.usage == run.state["usage"]:
        return {**update, **spent}
    after = cast(RunState, {**run.state, **update, **spent})
    result = update.get("result") or result_of(after, run)
    if paused:
        # The node runs again after the answer, and its journalled calls are counted then.
        update, spent = {**update, "result": result}, {"elapsed": run.meter.elapsed}
    try:
        run.services.home.runs.save(
            result.status if update.get("result") else RUNNING, result, transcript_of(after), run.secrets
        )
    except StorageError as error:
        # Until the end, the record is only for listings: a run resumes from its checkpoint and its journal.
        if run.node == "finish":
            return _failed_to_save(run, str(error))
    return {**update, **spent}
