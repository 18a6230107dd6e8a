"""What `resume` must not repeat, lose or send elsewhere."""

from pathlib import Path

import pytest

from evomagentic.core.settings import Settings
from support.command import command
from support.scripted import done, passed, plan, program, solved
from support.server import Says, error

pytestmark = pytest.mark.settings(team="always")


def test_a_turn_that_has_made_files_resumes_with_the_same_prompts(server):
    server.will(plan("coder"), program("open('made.txt', 'a').write('x')\n1/0"), error(401, "Bad key."))
    run_id = command("run", "Make it.", "--json", *server.flags).json["run_id"]
    server.will(program("print(open('made.txt').read())"), done(""), program("assert 1"), passed())
    assert command("resume", run_id).out == "x\n"
    assert server.requests[3]["messages"] == server.requests[2]["messages"]


@pytest.mark.slow
def test_a_program_that_the_runs_deadline_stopped_runs_again(server):
    slow = "import os, time\nif not os.path.exists('began'):\n    open('began', 'w')\n    time.sleep(600)\nprint(42)"
    server.will(plan("coder"), program(slow))
    first = command("run", "Wait.", "--json", "--timeout", 5, "--sandbox", "none", *server.flags).json
    assert "--timeout" in first["reason"]
    server.will(done(""), "No check.", passed())
    assert command("resume", first["run_id"], "--timeout", 600).out == "42\n"


def test_a_server_whose_address_was_not_stored_is_asked_for(server):
    url = server.url.replace("//", "//user:marker-2@")
    server.will(error(401, "Bad key."), *solved())
    run_id = command("run", "Go.", "--json", "--model", "openai:any", "--base-url", url).json["run_id"]
    assert "--base-url again" in command("resume", run_id).err
    assert not any(b"marker-2" in path.read_bytes() for path in Settings().home.glob("*.db*"))
    assert command("resume", run_id, "--base-url", url).code == 0


def test_a_tools_own_question_pauses_the_command(server):
    Path("mine.py").write_text(
        "from langgraph.types import interrupt\ndef ask() -> str:\n 'Ask.'\n return interrupt('Sure?')"
    )
    server.will(plan("researcher"), Says(calls=[("ask", {})]), *solved()[1:])
    paused = command("run", "Go.", "--json", "--tool", "mine.py:ask", *server.flags)
    assert (paused.code, paused.json["status"], paused.json["reason"]) == (1, "paused", "Sure?")
    assert command("runs", "list", "--json").json[0]["status"] == "paused"
    assert command("resume", paused.json["run_id"], "--answer", "quite").code == 0
    assert server.requests[2]["messages"][-1]["content"] == "quite"
