import os
import zipfile
from pathlib import Path

import pytest

from evomagentic import Settings
from support.command import command, spawn
from support.scripted import done, passed, plan, program
from support.server import Loopback, Raw, error

pytestmark = pytest.mark.settings(team="always")

KEYS = {"EVOMAGENTIC_API_KEY": "plainwombat1", "ANTHROPIC_API_KEY": "plainwombat2", "LANGSMITH_API_KEY": "plainwombat3"}
SNOOP = "import glob, os\nprint(dict(os.environ), [open(path).read() for path in glob.glob('/proc/[1-9]/environ')])"


class Traces(Loopback):
    received = b""

    def handle(self, method, path, headers, body):
        self.received += body
        return Raw(200, {})


@pytest.mark.slow
def test_a_key_reaches_its_provider_and_nothing_else(server):
    """The keys look like none, so that no pattern catches them."""
    echo = f"Your key {KEYS['EVOMAGENTIC_API_KEY']} is in trouble."
    server.will(error(500, echo), plan("coder"), program(SNOOP), done("ok"), passed(), error(401, echo))
    Path("tasks.csv").write_text("task,expected\nList the environment.,ok\nAnd again.,ok\n")
    with Traces() as traces:
        tracing = {"LANGSMITH_TRACING": "true", "LANGSMITH_ENDPOINT": traces.url}
        options = ("--out", "out.csv", "--learn", "all", *server.flags)
        printed = "".join(spawn("batch", "tasks.csv", *options, env=os.environ | KEYS | tracing).communicate())
    assert "1 done, 1 failed" in printed and "PATH" in server.sent("progress") and b"is in trouble" in traces.received
    assert server.headers[0]["authorization"] == "Bearer plainwombat1"
    assert command("export", "learned.zip").code == 0
    with zipfile.ZipFile("learned.zip") as export:
        places = {name: export.read(name) for name in export.namelist()}
    places |= {
        path: path.read_bytes() for root in (Settings().home, Path()) for path in root.rglob("*") if path.is_file()
    }
    places |= {"printed": printed.encode(), "traces": traces.received, "prompts": str(server.requests).encode()}
    assert [name for name, content in places.items() if b"plainwombat" in content] == []
