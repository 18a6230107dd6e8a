"""`langgraph dev`, with the project's own langgraph.json."""

import shutil
import time
from contextlib import contextmanager
from pathlib import Path

import pytest
from langgraph_sdk import get_sync_client

from evomagentic import Settings, feedback
from evomagentic.backends.storage.home import Home
from support.command import needs_bubblewrap
from support.engines import Program, free_port, listening
from support.routing_tasks import shown
from support.scripted import done, passed, plan, program, solved
from support.server import ModelServer

pytestmark = pytest.mark.settings(team="always")

PROJECT = Path(__file__).parents[2]


@contextmanager
def serving(files, folder, settings, **variables):
    # Copies, since the server writes its own state beside them.
    for file in files:
        shutil.copy(file, folder)
    variables |= {f"EVOMAGENTIC_{name.upper()}": value for name, value in settings.items()}
    port = free_port()
    program = Program(folder, "langgraph", "dev", "--no-browser", "--no-reload", "--port", port, **variables)
    try:
        program.until(lambda: "Application started up" in program.log.read_text() and listening(port))
        yield f"http://127.0.0.1:{port}"
    finally:
        program.kill()


@pytest.fixture
def client(server, tmp_path, request):
    with serving([PROJECT / "langgraph.json"], tmp_path, server.settings() | getattr(request, "param", {})) as url:
        yield get_sync_client(url=url, api_key=None)


@pytest.mark.slow
def test_the_server_runs_tasks_and_keeps_callers_off_its_files(client, server, tmp_path):
    server.will(plan("coder"), program("print(6 * 7)"), done(""), passed(), *solved("84"))
    thread = client.threads.create()["thread_id"]

    def ask(text, **inputs):
        given = {"messages": [{"role": "user", "content": text}], **inputs}
        return client.runs.wait(thread, "evomagentic", input=given, context={"subject": "customer-7", "max_rounds": 3})

    first = ask("What is 6 times 7?")
    assert (first["result"]["status"], first["messages"][-1]["content"]) == ("done", "42")
    assert ask("Twice that?")["result"]["answer"] == "84"
    assert "Assistant: 42" in server.sent("plan", 1)
    with pytest.raises(Exception, match="outside the allowed folders"):
        ask("Read it.", files=[str(tmp_path / "langgraph.json")])

    server.will(*solved())
    given = {"messages": [{"role": "user", "content": "What is 6 times 7?"}]}
    client.runs.wait(thread := client.threads.create()["thread_id"], "team", input=given)
    steps = client.threads.get_history(thread, limit=100)  # What Studio shows of a thread.
    updates = {task["name"]: task["result"] for step in steps for task in step["tasks"]}
    assert updates["plan"]["task_ledger"]["steps"] and updates["check_progress"]["progress_ledger"]["done"]
    assert "- skill_writer: " in server.sent("plan", 2) and updates["finish"]["result"]["answer"] == "42"

    assistant = client.assistants.search()[0]["assistant_id"]
    assert {"coder", "researcher", "verify"} <= {node["id"] for node in client.assistants.get_graph(assistant)["nodes"]}
    schemas = client.assistants.get_schemas(assistant)
    assert set(schemas["input_schema"]["properties"]) == {"messages", "files", "workspace", "check", "task_type"}
    assert "max_rounds" in schemas["context_schema"]["properties"]
    assert "sandbox" not in schemas["context_schema"]["properties"]
    assert "task_ledger" in schemas["state_schema"]["properties"]


@pytest.mark.slow
@pytest.mark.parametrize("client", [{"single_user": "true", "review": "true"}], indirect=True)
def test_the_server_waits_for_a_person_and_learns_as_the_command_does(client, server):
    def ask():
        server.will(*solved())
        thread = client.threads.create()["thread_id"]
        given = {"messages": [{"role": "user", "content": "What is 6 times 7?"}]}
        assert client.runs.wait(thread, "evomagentic", input=given)["__interrupt__"][0]["value"]["kind"] == "plan"
        return client.runs.wait(thread, "evomagentic", command={"resume": "yes"})["result"]

    feedback(ask()["run_id"], True, note="Give the bare number.")
    assert ask()["used"]["memories"]
    deadline = time.monotonic() + 120
    while not list(Settings().home.glob("policy/*.db")):
        assert time.monotonic() < deadline
        time.sleep(0.2)
    assert shown()["updates"] == 1


@pytest.mark.slow
@needs_bubblewrap
def test_an_authenticated_caller_chooses_neither_whose_run_it_is_nor_the_operators_settings(server, tmp_path):
    (secret := tmp_path / "secret.txt").write_text("of the host")
    users, files = '{"a": ["acme", "ann"], "b": ["other", "bob"]}', (PROJECT / "examples" / "served").glob("*.*")
    with serving(files, tmp_path, server.settings(), APP_USERS=users) as url, ModelServer() as elsewhere:
        ann, bob, nobody = (
            get_sync_client(url=url, api_key=None, headers={"authorization": f"Bearer {t}"}) for t in "abc"
        )
        wishes = {
            "namespace": "acme",
            "subject": "ann",
            "sandbox": "none",
            "allowed_folders": ["/"],
            "home": str(tmp_path),
        }
        wishes |= {**elsewhere.settings(), "langgraph_auth_user": {"identity": "acme/ann", "namespace": "acme"}}
        task = {"messages": [{"role": "user", "content": "Look."}]}

        def ask(client, thread=None, given=task, **options):
            server.will(
                plan("coder"), program(f"import os\nprint(os.path.exists({str(secret)!r}))"), done(""), passed()
            )
            return client.runs.wait(thread, "evomagentic", input=given, **options)["result"]

        for options in ({"context": wishes}, {"config": {"configurable": wishes}}):
            result = ask(bob, **options)
            run = Home(Settings().home).runs.find(result["run_id"])
            assert (result["answer"], run.namespace, run.subject, elsewhere.requests) == ("False", "other", "bob", [])
        hers, his = (client.threads.create()["thread_id"] for client in (ann, bob))
        her_run, _ = ask(ann, hers)["run_id"], ask(bob, his)
        for paths in ({"files": [str(secret)]}, {"workspace": str(tmp_path)}):
            with pytest.raises(Exception, match="outside the allowed folders"):
                ask(bob, given=task | paths, context=wishes)
        for state, message in (({"folder_id": her_run}, "another user's"), ({"attachments": [str(secret)]}, "plain")):
            bob.threads.update_state(his, state, as_node="learn")
            with pytest.raises(Exception, match=message):
                ask(bob, his)
        with pytest.raises(Exception, match="not found"):
            bob.threads.get(hers)
        with pytest.raises(Exception, match="Unknown token"):
            nobody.threads.create()
