"""Run jobs side by side as LangGraph tasks, so that each has its own `interrupt()` answers, as a node would."""

import asyncio
import concurrent.futures
from collections.abc import Callable, Coroutine, Sequence
from typing import Any

from langgraph.errors import GraphInterrupt
from langgraph.func import task
from langgraph.runtime import get_runtime

from evomagentic.core.concurrency import run_blocking, run_on_threads, wait
from evomagentic.runtime.run import Run

Job = Callable[[], Coroutine[Any, Any, None]]


def _run_blocking(job: Job) -> None:
    run_blocking(job())


async def _run_on_threads(job: Job) -> None:
    await run_on_threads(job())


_as_task: Any = task(name="tools")
_blocking, _awaitable = _as_task(_run_blocking), _as_task(_run_on_threads)


class ReenterError(Exception):
    """The node has to start again from a new checkpoint. What it has done so far comes from the journal."""


async def run_as_tasks(run: Run, jobs: Sequence[Job]) -> None:
    """Run the jobs and wait for all. Then raise the first error, or else all their interrupts as one.

    LangGraph identifies a task by its position in the node, so a node that runs again must pass finished jobs too.
    """
    if not jobs:
        return
    # LangGraph keeps a resume's value with the checkpoint, where a later `interrupt()` could take it for its answer.
    run.batches += 1
    marker = f"interrupted/{task_id()}"
    if (earlier := run.journal.get(marker)) and earlier["batch"] < run.batches:
        raise ReenterError

    def blocking() -> list[BaseException | None]:
        futures: list[Any] = [_blocking(job) for job in jobs]
        concurrent.futures.wait(futures)
        return [future.exception() for future in futures]

    async def awaitable() -> list[Any]:
        return await asyncio.gather(*(_awaitable(job) for job in jobs), return_exceptions=True)

    errors = [outcome for outcome in await wait(blocking, awaitable) if isinstance(outcome, BaseException)]
    if asking := [error for error in errors if isinstance(error, GraphInterrupt)]:
        run.journal.put(marker, {"batch": run.batches})
    if others := [error for error in errors if error not in asking]:
        raise others[0]
    if asking:
        raise GraphInterrupt([asked for error in asking for asked in error.args[0]])


def task_id() -> str:
    """Return LangGraph's id of the running node, which stays the same on a resume from the same checkpoint."""
    return info.task_id if (info := get_runtime().execution_info) else ""
