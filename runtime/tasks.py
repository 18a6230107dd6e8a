"""Run jobs side by side as LangGraph tasks, so that each has its own `interrupt()` answers, as a node would."""

import asyncio
import concurrent.futures
from collections.abc import Callable, Coroutine, Sequence
from typing import Any

from langgraph.func import task

from evomagentic.core.concurrency import run_blocking, run_on_threads, wait

Job = Callable[[], Coroutine[Any, Any, None]]


@task(name="tools")
def _blocking(job: Job) -> None:
    run_blocking(job())


@task(name="tools")
async def _awaitable(job: Job) -> None:
    await run_on_threads(job())


async def run_as_tasks(jobs: Sequence[Job]) -> None:
    """Wait for all of them, and then raise the first error.

    A task is known by its place in the node. So a node that runs again has to pass the finished jobs too.
    """

    def blocking() -> list[BaseException | None]:
        futures: list[Any] = [_blocking(job) for job in jobs]
        concurrent.futures.wait(futures)
        return [future.exception() for future in futures]

    async def awaitable() -> list[Any]:
        return await asyncio.gather(*(_awaitable(job) for job in jobs), return_exceptions=True)

    for outcome in await wait(blocking, awaitable) if jobs else ():
        if isinstance(outcome, BaseException):
            raise outcome
