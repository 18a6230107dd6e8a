"""`langgraph dev`, with the project's own langgraph.json."""

import os
import shutil
import signal
import socket
import subprocess
import sys
import time
from pathlib import Path

import pytest
from langgraph_sdk import get_sync_client

from evomagentic import Settings, feedback
from support.routing import shown
from support.scripted import done, passed, plan, program, solved


@pytest.fixture
def client(server, tmp_path, request):
    # A copy, since the server writes its own state beside the file.
    shutil.copy(Path(__file__).parents[2] / "langgraph.json", tmp_path)
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    settings = server.settings() | getattr(request, "param", {})
    variables = {f"EVOMAGENTIC_{name.upper()}": value for name, value in settings.items()}
    log = tmp_path.with_suffix(".log")
    with log.open("w") as output:
        process = subprocess.Popen(
            [Path(sys.executable).with_name("langgraph"), "dev", "--no-browser", "--port", str(port)],
            cwd=tmp_path,
            env=os.environ | variables,
            stdout=output,
            stderr=output,
            start_new_session=True,
        )
    client = get_sync_client(url=f"http://127.0.0.1:{port}", api_key=None)
    try:
        deadline = time.monotonic() + 240
        while "Application started up" not in log.read_text() or not _listening(port):
            assert process.poll() is None and time.monotonic() < deadline, log.read_text()
            time.sleep(0.3)
        yield client
    finally:
        os.killpg(process.pid, signal.SIGKILL)
        process.wait()


def _listening(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


def test_the_server_runs_tasks_and_keeps_callers_off_its_files(client, server, tmp_path):
    server.will(plan("coder"), program("print(6 * 7)"), done(""), passed(), *solved("84"))
    thread = client.threads.create()["thread_id"]

    def ask(text, **inputs):
        given = {"messages": [{"role": "user", "content": text}], **inputs}
        return client.runs.wait(thread, "evomagentic", input=given, context={"subject": "customer-7", "max_rounds": 3})

    first = ask("What is 6 times 7?")
    assert (first["result"]["status"], first["messages"][-1]["content"]) == ("done", "42")
    assert ask("Twice that?")["result"]["answer"] == "84"
    assert "Assistant: 42" in server.sent(4)
    with pytest.raises(Exception, match="outside the allowed folders"):
        ask("Read it.", files=[str(tmp_path / "langgraph.json")])

    assistant = client.assistants.search()[0]["assistant_id"]
    assert {"coder", "researcher", "verify"} <= {node["id"] for node in client.assistants.get_graph(assistant)["nodes"]}
    schemas = client.assistants.get_schemas(assistant)
    assert set(schemas["input_schema"]["properties"]) == {"messages", "files", "workspace", "check", "task_type"}
    assert "max_rounds" in schemas["context_schema"]["properties"]
    assert "sandbox" not in schemas["context_schema"]["properties"]
    assert "task_ledger" in schemas["state_schema"]["properties"]


@pytest.mark.parametrize("client", [{"learn": "auto", "review": "true"}], indirect=True)
def test_the_server_waits_for_a_person_and_learns_as_the_command_does(client, server):
    def ask():
        server.will(*solved())
        thread = client.threads.create()["thread_id"]
        given = {"messages": [{"role": "user", "content": "What is 6 times 7?"}]}
        assert client.runs.wait(thread, "evomagentic", input=given)["__interrupt__"][0]["value"]["kind"] == "plan"
        return client.runs.wait(thread, "evomagentic", command={"resume": "yes"})["result"]

    feedback(ask()["run_id"], True)
    assert ask()["used"]["memories"]
    deadline = time.monotonic() + 120
    while not list(Settings().home.glob("policy/*.db")):
        assert time.monotonic() < deadline
        time.sleep(0.2)
    assert shown()["updates"] == 1
