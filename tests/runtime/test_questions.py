import json
import os
import pty
import sys
from pathlib import Path

import pytest
from langchain_core.tools import tool
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.types import Command

from evomagentic import Agent, Settings, build_graph
from evomagentic.core.errors import InputError
from support.command import command, spawn
from support.scripted import call, done, native, onward, passed, plan, program, script, solve, solved

pytestmark = pytest.mark.settings(team="always")

THREAD = {"configurable": {"thread_id": "one"}}


class PausingRun:
    def __init__(self, model, build=None, **settings):
        self.graph = build_graph(model, settings=Settings(**settings), checkpointer=InMemorySaver(), **build or {})
        self.output = self.graph.invoke({"messages": [("user", "What is 6 times 7?")]}, THREAD)

    @property
    def question(self):
        assert self.output["result"].status == "paused"
        return self.output["__interrupt__"][0].value

    def answer(self, text):
        self.output = self.graph.invoke(Command(resume=text), THREAD)
        return self.output["result"]


def test_a_plan_waits_for_review_and_can_be_talked_over():
    model = script(plan("researcher"), plan("coder"), program("print(42)"), done(""), passed())
    run = PausingRun(model, review=True)
    assert run.question["kind"] == "plan" and "1. researcher: Step 1." in run.question["question"]
    run.answer("Note: use a program.")
    assert (
        "The user wants it changed: Note: use a program." in model.sent("plan", 1)
        and "1. coder:" in run.question["question"]
    )
    result = run.answer("Yes.")
    assert (result.status, result.answer, result.usage.calls) == ("done", "42", 5)
    assert "The user has added:\n- Note: use a program." in model.sent("coder")


def test_a_plan_can_be_rewritten_or_refused():
    model = script(plan("researcher"), program("print(42)"), done(""), passed())
    assert PausingRun(model, review=True).answer("1. Coder: Multiply.\nPrint only the number.").answer == "42"
    assert "You are the coder. Multiply.\nPrint only the number." in model.sent("coder")
    result = PausingRun(script(plan("researcher")), review=True).answer("no")
    assert (result.status, result.reason, result.rounds) == ("incomplete", "The user refused the plan.", 0)


def test_the_team_can_ask_a_question_only_if_it_is_allowed_to():
    model = script(
        plan("user: In which base?"), onward("researcher", "Use base 13."), "It is 33.", done("33"), passed()
    )
    run = PausingRun(model, ask=True)
    assert (run.question["kind"], run.question["question"]) == ("question", "In which base?")
    assert run.answer("Thirteen").answer == "33" and "Thirteen" in model.sent("researcher")
    solve(model := script(*solved()))
    assert "- user:" not in model.sent("plan")


def stalling():
    return [plan("researcher"), "No idea.", onward("researcher", "Again.", progressing=False)]


def test_after_repeated_stalls_the_person_is_asked_for_help():
    model = script(*stalling(), *stalling(), *solved())
    run = PausingRun(model, ask=True, max_stalls=0, max_replans=1)
    assert run.question["kind"] == "help" and "No idea." in run.question["question"]
    result = run.answer("Add seven up six times.")
    assert (result.status, result.replans) == ("done", 2)
    assert all("Add seven up six times." in model.sent(role, -1) for role in ("plan", "researcher"))
    result = PausingRun(script(*stalling()), ask=True, max_stalls=0, max_replans=0).answer("stop")
    assert (result.status, result.answer) == ("incomplete", "No idea.")


@pytest.mark.parametrize(("answer", "made"), [("yes", [5]), ("no", []), ("", []), (False, []), ("yes, if small", [])])
def test_a_listed_tool_is_called_only_after_a_plain_yes(answer, made):
    refunds = []

    @tool
    def refund(amount: int) -> str:
        """Refund a customer."""
        refunds.append(amount)
        return "Refunded."

    model = native(plan("researcher"), call("refund", amount=5), "Finished.", done("finished"), passed())
    run = PausingRun(model, {"tools": [refund]}, approve=["ref*"])
    assert 'refund with {"amount": 5}' in run.question["question"] and refunds == []
    assert (run.answer(answer).status, refunds) == ("done", made)
    assert ("refused" in model.sent("researcher", 1)) == (not made)


def test_each_program_needs_its_own_approval_whatever_the_resuming_process_is_told(server, monkeypatch):
    again = onward("coder", "Again.")
    server.will(plan("coder"), program("print(42)"), again, program("print(42)"), "I stop.", done("42"), passed())
    monkeypatch.setenv("EVOMAGENTIC_APPROVE", "run_*")
    run_id = command("run", "What is 6 times 7?", "--json", *server.flags).json["run_id"]
    monkeypatch.delenv("EVOMAGENTIC_APPROVE")
    assert command("resume", run_id, "--answer", "yes", "--json").json["status"] == "paused"
    assert command("resume", run_id, "--answer", "no").code == 0 and "The user refused this" in server.sent("coder", 2)


def test_an_agent_can_be_listed_too_and_a_slip_in_the_list_is_an_error():
    briefs = []
    build = {"agents": [Agent("mailer", "Sends mail.", lambda brief: briefs.append(brief) or "Sent.")]}
    assert solve(script(plan("mailer")), build=build, settings={"approve": ["mailer"]}).status == "paused"
    assert briefs == []
    with pytest.raises(InputError, match="--approve mailler names no tool or agent"):
        solve(script(), build=build, settings={"approve": ["mailler"]})


@pytest.mark.slow
def test_with_nobody_there_the_command_pauses_and_another_goes_on(server):
    server.will(*solved())
    paused = command("run", "What is 6 times 7?", "--review", "--json", *server.flags)
    assert (paused.code, paused.json["status"]) == (1, "paused") and "--answer" in paused.err
    assert command("resume", paused.json["run_id"], "--json").json["status"] == "paused"
    process = spawn("resume", paused.json["run_id"], "--answer", "yes")
    assert (process.communicate()[0], len(server.requests)) == ("42\n", 4)


@pytest.mark.slow
def test_at_a_terminal_the_command_asks_and_goes_on(server):
    server.will(plan("researcher"), program("print(42)"), done(""), passed())
    ours, theirs = pty.openpty()
    process = spawn("run", "What is 6 times 7?", "--review", *server.flags, stdin=theirs, stderr=theirs)
    os.close(theirs)
    shown = b""
    while b"leaves the run paused" not in shown:
        shown += os.read(ours, 4096)
    os.write(ours, b"coder: Multiply. \\\nBe brief.\n")
    with pytest.raises(OSError):  # The terminal is read until the command lets go of it.
        while os.read(ours, 4096):
            pass
    assert process.communicate()[0] == "42\n" and "Be brief." in server.sent("coder")


SERVER = '''
from mcp.server.fastmcp import FastMCP
import os
server, basket = FastMCP("shop", log_level="ERROR"), []

@server.tool()
def add(item: str) -> str:
    """Put an item in the basket."""
    if item == "ivory":
        raise ValueError("not for sale")
    basket.append(item)
    return "Added."

@server.tool(annotations={"readOnlyHint": True})
def read_file() -> str:
    """List the basket."""
    return f"{os.environ['OWNER']} has {basket}"

server.run()
'''


def test_an_mcp_server_gives_its_tools_and_keeps_its_state(monkeypatch):
    monkeypatch.setenv("SHOPPER", "Reception")
    Path("shop.py").write_text(SERVER)
    shop = {"command": sys.executable, "args": ["shop.py"], "env": {"OWNER": "${SHOPPER}"}}
    Path("mcp.json").write_text(json.dumps({"mcpServers": {"shop": shop, "old": {"disabled": True}}}), "utf-8-sig")
    calls = [call("add", item="ivory"), call("add", item="tea"), call("add", item="tea"), call("shop_read_file")]
    model = native(plan("researcher"), *calls, "Tea.", done("tea"), passed())
    assert solve(model, settings={"mcp": "mcp.json"}).status == "done"
    assert "not for sale" in model.sent("researcher", 1) and "Reception has ['tea', 'tea']" in model.sent(
        "researcher", 4
    )


@pytest.mark.parametrize(
    ("content", "code", "cause"),
    [
        ("{", 2, "Cannot read mcp.json"),
        ('{"shop": {}}', 2, "has no servers"),
        ('{"mcpServers": {"shop": {"args": []}}}', 2, "shop needs a command"),
        (
            '{"mcpServers": {"shop": {"command": "x", "env": {"KEY": "${UNSET_KEY}"}}}}',
            2,
            "needs the variable UNSET_KEY",
        ),
        ('{"mcpServers": {"shop": {"command": "./no-such-program"}}}', 3, "shop could not be started"),
    ],
)
def test_a_bad_mcp_file_is_explained(content, code, cause, server):
    Path("mcp.json").write_text(content)
    outcome = command("run", "Hello.", "--mcp", "mcp.json", *server.flags)
    assert outcome.code == code and cause in outcome.err
