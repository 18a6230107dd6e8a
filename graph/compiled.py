"""The compiled graph. It differs from LangGraph's own only in how a run ends."""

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

# A checkpointer warns of every class that it is not told of. It may be a parent graph's or a server's, which is out of
# our reach, and LangGraph has no public way to register a class for all of them.
_msgpack.SAFE_MSGPACK_TYPES |= STORED_TYPES


class Graph(CompiledStateGraph[RunState, Context, RunInput, RunOutput]):
    """`invoke`, `batch` and the rest all come through `stream` or `astream`."""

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
            chunks.close()  # It waits for the node at work, which the signal ends.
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
        """Budgets end a run, with a result. LangGraph's count of steps, often 25, would end it with an exception."""
        return {**(config or {}), "recursion_limit": _MOST_STEPS}
