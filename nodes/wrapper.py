"""What surrounds every node's own job: its run, its costs, its record, and the faults that stop a run."""

import errno
from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import Any, cast

from langgraph.runtime import Runtime
from langgraph.utils.runnable import RunnableCallable

from evomagentic.backends.changes import LEFT
from evomagentic.backends.storage.runs import RUNNING
from evomagentic.core.concurrency import run_blocking, run_on_threads
from evomagentic.core.errors import InputError, LimitReachedError, OutageError, QuestionError, StorageError
from evomagentic.core.state import RunState, Stop, Update
from evomagentic.nodes.ownership import settings_for
from evomagentic.nodes.result import message_of, result_of, transcript_of
from evomagentic.runtime.run import Run
from evomagentic.runtime.services import Services

Node = Callable[[RunState, Run], Awaitable[Update]]

_WITHOUT_FILES = ("route", "rl_override", "learn")
"""No edge leads from them to an early end, so nothing in them may stop a run."""


def framed(name: str, node: Node, services: Services) -> Any:
    async def call(state: RunState, runtime: Runtime[Any]) -> Update:
        run = Run(services, settings_for(state, runtime, services), state, name, runtime.stream_writer)
        try:
            update = await (node(state, run) if name in _WITHOUT_FILES else _with_files(node, run))
        except LimitReachedError as error:
            update = {"stop": Stop(status="incomplete", reason=str(error))}
        except OutageError as error:
            update = {"stop": Stop(status="failed", reason=str(error))}
        except QuestionError as error:
            update = {"stop": Stop(status="paused", reason=str(error), key=error.key, node=name)}
        except BaseException:  # A tool's own question, Ctrl-C or a crash.
            _leave(run)
            raise
        if (stop := update.get("stop")) and stop.status == "paused":
            _leave(run)
        if name == "finish" and "result" not in update:
            return _unsaved(run, update["stop"].reason)
        return _recorded(run, update)

    def blocking(state: RunState, runtime: Runtime[Any]) -> Update:
        return run_blocking(call(state, runtime))

    async def awaitable(state: RunState, runtime: Runtime[Any]) -> Update:
        return await run_on_threads(call(state, runtime))

    return RunnableCallable(blocking, awaitable, name=name, trace=False)


async def _with_files(node: Node, run: Run) -> Update:
    try:
        _come_back(run)
        update = await node(run.state, run)
        run.files.send()
    except OSError as error:
        if error.errno not in (errno.ENOSPC, errno.EDQUOT, errno.EROFS):
            raise
        raise StorageError(f"A file cannot be written: {error}. Make room, or name another --home.") from error
    return update


def _come_back(run: Run) -> None:
    """The run may have been at work on another machine, or have left its workspace to others."""
    run.files.fetch()
    if run.node == "finish":
        return
    if run.task.workspace and run.services.home.shared and not run.changes.before.is_dir():
        raise InputError("This run's workspace was saved on another machine, or in another --home. Resume it there.")
    if (run.files.changes / LEFT).exists():
        run.changes.come_back()


def _unsaved(run: Run, reason: str) -> Update:
    """The caller gets the answer, but is not told that a run is finished which the home does not have."""
    result = result_of(run.state, run).model_copy(update={"status": "failed", "reason": reason})
    with suppress(StorageError):
        run.services.home.runs.save(result.status, result, transcript_of(run.state))
    return {"messages": [message_of(result)], "result": result, "stop": Stop(status="failed", reason=reason)}


def _leave(run: Run) -> None:
    if run.task.workspace:
        with suppress(OSError, InputError):  # The workspace is gone, and whatever stopped the node matters more.
            run.changes.leave()
    with suppress(OSError, StorageError):
        run.files.send()


def _recorded(run: Run, update: Update) -> Update:
    if not update and run.meter.usage == run.state["usage"]:
        return {}
    spent = {"usage": run.meter.usage, "elapsed": run.meter.elapsed}
    after = cast(RunState, {**run.state, **update, **spent})
    result = update.get("result") or result_of(after, run)
    if result.status == "paused":
        # The node runs again after the answer, and its journalled calls are counted then.
        update, spent = {**update, "result": result}, {"elapsed": run.meter.elapsed}
    try:
        run.services.home.runs.save(result.status if update.get("result") else RUNNING, result, transcript_of(after))
    except StorageError as error:
        # Until the end, the record is only for show: a run goes on from its checkpoint and its journal.
        if run.node == "finish":
            return _unsaved(run, str(error))
    return {**update, **spent}
