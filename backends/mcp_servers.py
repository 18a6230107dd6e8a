"""The tools of MCP servers. A session is kept between calls, and opened again if its server has restarted."""

import asyncio
import atexit
import fnmatch
import json
import os
import re
import time
from collections.abc import Callable, Collection, Coroutine
from concurrent.futures import Future, wait
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from langchain_core.tools import BaseTool, ToolException

from evomagentic.backends.files.text import decode
from evomagentic.core.clipping import one_line
from evomagentic.core.concurrency import on_background_loop
from evomagentic.core.errors import InputError, OutageError, missing_extra

_START_SECONDS = 120
_RESTART_SECONDS = 20
"""How long a call waits for a server that has gone away to come back."""
_TRANSPORTS = {"stdio": "stdio", "sse": "sse", "http": "streamable_http", "streamablehttp": "streamable_http"}


def server_tools(path: Path, taken: Collection[str], seconds: float | None) -> list[BaseTool]:
    """Start the servers in a config file and return their tools, each with a timeout of `seconds` per call.

    A tool whose name is in `taken` is prefixed with its server's name.
    """
    if find_spec("langchain_mcp_adapters") is None:
        raise missing_extra("--mcp", "mcp")
    entries = _entries(path)
    connections = {name: _connection(name, entry) for name, entry in entries.items()}
    servers = {name: _Server(name, connection, seconds) for name, connection in connections.items()}
    tools: dict[str, BaseTool] = {}
    for name, server in servers.items():
        for tool in _chosen(name, entries[name], server.tools()):
            forms = (re.sub(r"[^a-zA-Z0-9_-]", "_", form)[:64] for form in (tool.name, f"{name}_{tool.name}"))
            if (free := next((form for form in forms if form not in {*taken, *tools}), None)) is None:
                raise InputError(f"Two tools would be named {name}_{tool.name}. Rename the server in {path}.")
            reads = isinstance(listed := entries[name].get("readOnly"), list) and tool.name in listed
            tools[free] = tool.model_copy(
                update={"name": free, "metadata": {**(tool.metadata or {}), "read_only": reads}}
            )
    return list(tools.values())


def _chosen(server: str, entry: dict[str, Any], tools: list[BaseTool]) -> list[BaseTool]:
    """All of a server's tools, or those that its entry lists under `tools`, by name or pattern."""
    patterns = entry.get("tools", ["*"])
    if not isinstance(patterns, list) or not all(isinstance(pattern, str) for pattern in patterns):
        raise InputError(f'The MCP server {server} has "tools" that are not a list of names.')
    names = [tool.name for tool in tools]
    if unknown := [pattern for pattern in entry.get("tools", ()) if not fnmatch.filter(names, pattern)]:
        raise InputError(f"The MCP server {server} has no tool {unknown[0]}. It has: {', '.join(names)}.")
    return [tool for tool in tools if any(fnmatch.fnmatchcase(tool.name, pattern) for pattern in patterns)]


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


class McpTool(BaseTool):
    """A server's tool. It passes on every argument, even one whose name LangChain reserves, such as `config`."""

    start: Callable[[dict[str, Any]], Future[Any]]
    seconds: float | None

    def _run(self, /, **arguments: Any) -> Any:
        future = self.start(arguments)
        try:
            return _for_the_model(*future.result(self.seconds))
        finally:
            future.cancel()

    async def _arun(self, /, **arguments: Any) -> Any:
        return _for_the_model(*await asyncio.wait_for(asyncio.wrap_future(self.start(arguments)), self.seconds))


def _for_the_model(blocks: list[dict[str, Any]], artifact: Any) -> tuple[list[dict[str, Any]], Any]:
    """Separate a result's text blocks with newlines, since some clients join them with nothing between."""
    if artifact and not blocks:  # The model is not shown the artifact, which here is the whole result.
        blocks = [{"type": "text", "text": json.dumps(artifact["structured_content"], ensure_ascii=False)}]
    texts = [block for block in blocks if block["type"] == "text"]
    for block in texts:
        block.pop("id", None)
        block["text"] += "" if block is texts[-1] else "\n"
    return blocks, artifact


async def _unpacked(request: Any, handler: Any) -> Any:
    """Unwrap the arguments, which are sent as one value because the adapter would intercept one named `runtime`."""
    from mcp import McpError
    from mcp.types import INVALID_PARAMS, METHOD_NOT_FOUND

    try:
        return await handler(request.override(args=request.args["arguments"]))
    except McpError as error:
        if error.error.code in (INVALID_PARAMS, METHOD_NOT_FOUND):  # The server refused, so nothing happened.
            raise ToolException(error.error.message) from error
        raise


class _Session:
    """One connection to a server. It lives on the process's background loop until it breaks or is closed."""

    def __init__(self, connection: Any) -> None:
        self.process = os.getpid()
        self.tools: Future[dict[str, Any]] = Future()
        self._ended: Future[None] = Future()
        self._serving = on_background_loop(self._serve(connection))

    async def _serve(self, connection: Any) -> None:
        from langchain_mcp_adapters.sessions import create_session
        from langchain_mcp_adapters.tools import load_mcp_tools

        try:
            async with create_session(connection) as self._client:
                await self._client.initialize()
                tools = await load_mcp_tools(self._client, tool_interceptors=[_unpacked])
                self.tools.set_result({tool.name: tool for tool in tools})
                await asyncio.Event().wait()
        except (Exception, asyncio.CancelledError) as error:  # noqa: BLE001 - reported through `tools`, or by a call
            if not self.tools.done():
                self.tools.set_exception(error)
        finally:
            self._ended.set_result(None)

    def close(self, seconds: float = 0) -> None:
        if self.process == os.getpid():  # After a fork, it is the parent's.
            self._serving.cancel()
            wait([self._ended], seconds)

    async def answers(self) -> bool:
        """Whether the server answers a ping. Checking first keeps a call from being lost to a restart or sent twice."""
        from mcp import McpError
        from mcp.types import METHOD_NOT_FOUND

        if self.process != os.getpid():
            return False
        try:
            await asyncio.shield(asyncio.wrap_future(self.tools))
            await self.until_it_ends(self._client.send_ping())
        except Exception as error:  # noqa: BLE001 - each transport fails in its own way
            return isinstance(error, McpError) and error.error.code == METHOD_NOT_FOUND
        return True

    async def until_it_ends(self, request: Coroutine[Any, Any, Any]) -> Any:
        """Await a request, and raise ConnectionError if the session ends first. The client would wait for ever."""
        task, ended = asyncio.ensure_future(request), asyncio.wrap_future(self._ended)
        try:
            await asyncio.wait([task, ended], return_when=asyncio.FIRST_COMPLETED)
            if not task.done():
                raise ConnectionError("the connection to the MCP server broke")
            return task.result()
        finally:
            task.cancel()


class _Server:
    def __init__(self, name: str, connection: Any, seconds: float | None) -> None:
        self._name = name
        self._connection = connection
        self._seconds = seconds
        self._session = _Session(connection)
        atexit.register(lambda: self._session.close(5))

    def tools(self) -> list[BaseTool]:
        ready = self._session.tools
        if not wait([ready], _START_SECONDS).done:
            self._session.close(5)
            raise OutageError(f"The MCP server {self._name} did not answer within {_START_SECONDS} seconds.")
        if error := ready.exception():
            while isinstance(error, BaseExceptionGroup):
                error = error.exceptions[0]
            cause = one_line(re.sub(r"https?://\S+", "its address", str(error)), 300) or type(error).__name__
            raise OutageError(f"The MCP server {self._name} could not be started: {cause}. Check its entry.")
        return [self._for_any_thread(tool) for tool in ready.result().values()]

    def _for_any_thread(self, tool: Any) -> BaseTool:
        def start(arguments: dict[str, Any]) -> Future[Any]:
            return on_background_loop(self._call(tool.name, arguments))

        kept = ("name", "description", "args_schema", "response_format", "metadata", "handle_tool_error")
        return McpTool(start=start, seconds=self._seconds, **{name: getattr(tool, name) for name in kept})

    async def _call(self, name: str, arguments: dict[str, Any]) -> Any:
        """Call a tool, reconnecting if needed. A `ToolException` tells the model and the journal that nothing ran."""
        deadline, pause = time.monotonic() + _RESTART_SECONDS, 0.0
        while not await (session := self._session).answers():
            if time.monotonic() > deadline:
                raise ToolException(f"The MCP server {self._name} is not answering, so the call was not made.")
            await asyncio.sleep(pause)
            if session is self._session:  # Or another call has opened a new one meanwhile.
                session.close()
                self._session = _Session(self._connection)
            pause = min(2 * pause + 0.1, 2)
        if (tool := session.tools.result().get(name)) is None:
            raise ToolException(f"The MCP server {self._name} no longer has the tool {name}.")
        return await session.until_it_ends(tool.coroutine(arguments=arguments))
