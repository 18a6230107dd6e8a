"""The tools of MCP servers. Each server is started once and kept, so that it holds its state between calls."""

import asyncio
import atexit
import json
import os
import re
import threading
from collections.abc import Collection
from concurrent.futures import Future, wait
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from langchain_core.tools import BaseTool, StructuredTool

from evomagentic.backends.files.text import decode
from evomagentic.core.clipping import one_line
from evomagentic.core.errors import InputError, OutageError, missing_extra

_START_SECONDS = 120
_TRANSPORTS = {"stdio": "stdio", "sse": "sse", "http": "streamable_http", "streamablehttp": "streamable_http"}


def server_tools(path: Path, taken: Collection[str], seconds: float) -> list[BaseTool]:
    """A tool whose name is taken gets its server's name before it. A call may take `seconds`."""
    if find_spec("langchain_mcp_adapters") is None:
        raise missing_extra("--mcp", "mcp")
    entries = _entries(path)
    connections = {name: _connection(name, entry) for name, entry in entries.items()}
    servers = {name: _Server(name, connection, seconds) for name, connection in connections.items()}
    tools: dict[str, BaseTool] = {}
    for name, server in servers.items():
        for tool in server.tools():
            forms = (re.sub(r"[^a-zA-Z0-9_-]", "_", form)[:64] for form in (tool.name, f"{name}_{tool.name}"))
            if (free := next((form for form in forms if form not in {*taken, *tools}), None)) is None:
                raise InputError(f"Two tools would be named {name}_{tool.name}. Rename the server in {path}.")
            reads = isinstance(listed := entries[name].get("readOnly"), list) and tool.name in listed
            tools[free] = tool.model_copy(
                update={"name": free, "metadata": {**(tool.metadata or {}), "read_only": reads}}
            )
    return list(tools.values())


def _entries(path: Path) -> dict[str, dict[str, Any]]:
    try:
        content = json.loads(decode(path.expanduser().read_bytes()))
    except (OSError, ValueError) as error:
        raise InputError(f"Cannot read {path}: {getattr(error, 'strerror', None) or error}") from error
    servers = content.get("mcpServers", content.get("servers")) if isinstance(content, dict) else None
    if not isinstance(servers, dict) or not all(isinstance(server, dict) for server in servers.values()):
        raise InputError(
            f'{path} has no servers. Write {{"mcpServers": {{"name": {{"command": ..., "args": [...]}}}}}}.'
        )
    return {name: server for name, server in servers.items() if not server.get("disabled")}


def _connection(name: str, server: dict[str, Any]) -> dict[str, Any]:
    stated = str(server.get("type") or server.get("transport") or ("http" if "url" in server else "stdio"))
    if (transport := _TRANSPORTS.get(re.sub(r"[-_]", "", stated.lower()))) is None:
        raise InputError(f"The MCP server {name} has the type {stated!r}. Use stdio, http or sse.")
    needed, *others = ("command", "args", "env", "cwd") if transport == "stdio" else ("url", "headers")
    if not isinstance(server.get(needed), str):
        raise InputError(f"The MCP server {name} needs a {needed}.")
    given = {key: _expanded(server[key], name) for key in (needed, *others) if key in server}
    return {"transport": transport, **({"args": []} if transport == "stdio" else {}), **given}


def _expanded(value: Any, server: str) -> Any:
    """`${NAME}` and `${NAME:-default}` are read from the environment, so that no key has to be in the file."""

    def variable(match: re.Match[str]) -> str:
        if (found := os.environ.get(match[1], match[2])) is None:
            raise InputError(f"The MCP server {server} needs the variable {match[1]}, which is not set.")
        return found

    if isinstance(value, dict):
        return {key: _expanded(item, server) for key, item in value.items()}
    if isinstance(value, list):
        return [_expanded(item, server) for item in value]
    return re.sub(r"\$\{(\w+)(?::-([^}]*))?\}", variable, str(value))


class _Server:
    """Its session lives on a thread of its own, until the process ends."""

    def __init__(self, name: str, connection: Any, seconds: float) -> None:
        self._name = name
        self._seconds = seconds
        self._ready: Future[list[BaseTool]] = Future()
        self._loop = asyncio.new_event_loop()
        self._task = self._loop.create_task(self._serve(connection))
        self._thread = threading.Thread(target=self._loop.run_until_complete, args=(self._task,), daemon=True)
        self._thread.start()
        atexit.register(self._stop)

    async def _serve(self, connection: Any) -> None:
        from langchain_mcp_adapters.sessions import create_session
        from langchain_mcp_adapters.tools import load_mcp_tools

        try:
            async with create_session(connection) as session:
                await session.initialize()
                self._ready.set_result(await load_mcp_tools(session))
                await asyncio.Event().wait()
        except (Exception, asyncio.CancelledError) as error:  # noqa: BLE001 - reported by `tools`, or by the next call
            if not self._ready.done():
                self._ready.set_exception(error)

    def _stop(self) -> None:
        self._loop.call_soon_threadsafe(self._task.cancel)
        self._thread.join(5)

    def tools(self) -> list[BaseTool]:
        if not wait([self._ready], _START_SECONDS).done:
            self._stop()
            raise OutageError(f"The MCP server {self._name} did not answer within {_START_SECONDS} seconds.")
        if error := self._ready.exception():
            while isinstance(error, BaseExceptionGroup):
                error = error.exceptions[0]
            cause = one_line(re.sub(r"https?://\S+", "its address", str(error)), 300) or type(error).__name__
            raise OutageError(f"The MCP server {self._name} could not be started: {cause}. Check its entry.")
        return [self._on_its_thread(tool) for tool in self._ready.result()]

    def _on_its_thread(self, tool: BaseTool) -> BaseTool:
        assert isinstance(tool, StructuredTool)
        coroutine: Any = tool.coroutine

        def call(**arguments: Any) -> Any:
            if self._task.done():
                raise ConnectionError(f"the MCP server {self._name} has stopped")
            future = asyncio.run_coroutine_threadsafe(coroutine(**arguments), self._loop)
            try:
                return future.result(self._seconds)
            finally:
                future.cancel()

        return tool.model_copy(update={"func": call, "coroutine": None})
