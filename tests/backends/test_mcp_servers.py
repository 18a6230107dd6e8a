"""Real MCP servers on loopback and on pipes, which are restarted between calls."""

import json
import os
import signal
import socket
import subprocess
import sys
import time
from pathlib import Path

import pytest

from evomagentic.backends import mcp_servers
from evomagentic.backends.mcp_servers import server_tools

SERVER = """
import os, sys
from mcp.server.fastmcp import FastMCP
from mcp.types import CallToolResult

server = FastMCP("shop", port=int(sys.argv[1]), log_level="CRITICAL")

@server.tool()
def pay() -> int:
    with open("paid", "a") as paid:
        paid.write("x")
    return os.getpid()

@server.tool()
def stock() -> CallToolResult:
    return CallToolResult(content=[], structuredContent={"größe": 7})

server.run(sys.argv[2])
"""


def tools_of(entry):
    Path("mcp.json").write_text(json.dumps({"mcpServers": {"shop": entry}}))
    return server_tools(Path("mcp.json"), (), 60)


def text_of(tool):
    return tool.invoke({"type": "tool_call", "name": tool.name, "args": {}, "id": "1"}).text


@pytest.mark.slow
def test_an_http_server_that_restarts_during_a_call_gets_the_call_once(monkeypatch):
    with socket.socket() as free:
        free.bind(("127.0.0.1", 0))
        port = free.getsockname()[1]
    command = [sys.executable, "-c", SERVER, str(port), "streamable-http"]
    process = subprocess.Popen(command)
    try:
        for _ in range(300):
            with socket.socket() as probe:
                if not probe.connect_ex(("127.0.0.1", port)):
                    break
            time.sleep(0.1)
        pay, _ = tools_of({"url": f"http://127.0.0.1:{port}/mcp"})
        assert text_of(pay) == str(process.pid)
        process.kill(), process.wait()
        process = subprocess.Popen(command)
        assert (text_of(pay), Path("paid").read_text()) == (str(process.pid), "xx")
    finally:
        process.kill(), process.wait()
    monkeypatch.setattr(mcp_servers, "_RESTART_SECONDS", 0)
    with pytest.raises(mcp_servers.ToolException, match="the call was not made"):
        text_of(pay)


@pytest.mark.slow
def test_a_program_that_died_is_started_again_and_structured_content_reaches_the_model():
    pay, stock = tools_of({"command": sys.executable, "args": ["-c", SERVER, "0", "stdio"]})
    os.kill(first := int(text_of(pay)), signal.SIGKILL)
    assert (int(text_of(pay)) != first, Path("paid").read_text()) == (True, "xx")
    assert json.loads(text_of(stock)) == {"größe": 7}
