"""The compiled graph: LangGraph's own, except that it has no step limit and records a run that its caller stops."""

import asyncio
from collections.abc import AsyncGenerator, AsyncIterator, Generator, Iterator
from typing import Any, cast

from langchain_core.runnables import RunnableConfig
from langgraph.checkpoint.serde import _msgpack
from langgraph.errors import ParentCommand
from langgraph.graph.state import CompiledStateGraph

from evomagentic.core.context import Context
from evomagentic.core.state import STORED_TYPES, RunInput, RunOutput, RunState
from evomagentic.runtime.invocation import Invocation

_END: Any = object()
_MOST_STEPS = 10**6

# A checkpointer warns about every class that is not registered with it. We cannot configure a parent graph's or a
# server's, and LangGraph has no public way to register a class for all checkpointers.
_msgpack.SAFE_MSGPACK_TYPES |= STORED_TYPES


class Graph(CompiledStateGraph[RunState, Context, RunInput, RunOutput]):
    """Overrides only `stream` and `astream`, since `invoke`, `batch` and their async forms all call those."""

    def stream(self, input: Any, config: RunnableConfig | None = None, **options: Any) -> Iterator[Any]:
        invocation = Invocation()
        chunks = cast(Generator[Any, None, None], super().stream(input, self._unlimited(config), **options))
        try:
            while True:
                with invocation.active():
                    if (chunk := next(chunks, _END)) is _END:
                        return
                yield chunk
        except (GeneratorExit, KeyboardInterrupt, ParentCommand) as cause:
            invocation.stop.set()
            chunks.close()  # Blocks until the running node has seen the stop signal.
            invocation.record_stop("interrupted" if isinstance(cause, KeyboardInterrupt) else "stopped")
            raise

    async def astream(self, input: Any, config: RunnableConfig | None = None, **options: Any) -> AsyncIterator[Any]:
        invocation = Invocation()
        chunks = cast(AsyncGenerator[Any, None], super().astream(input, self._unlimited(config), **options))
        try:
            while True:
                with invocation.active():
                    if (chunk := await anext(chunks, _END)) is _END:
                        return
                yield chunk
        except (GeneratorExit, asyncio.CancelledError, ParentCommand):
            invocation.stop.set()
            await chunks.aclose()
            await asyncio.to_thread(invocation.record_stop, "stopped")
            raise

    def _unlimited(self, config: RunnableConfig | None) -> RunnableConfig:
        """Lift LangGraph's recursion limit, which raises an error. The run's own budgets end it with a result."""
        return {**(config or {}), "recursion_limit": _MOST_STEPS}
