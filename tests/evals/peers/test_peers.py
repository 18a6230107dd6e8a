import json
import logging
import signal

import pytest

from evomagentic import Settings
from evomagentic.backends.models.client import Client
from evomagentic.core.errors import OutageError
from evomagentic.core.task import Task
from evomagentic.graph.builder import provide
from support.scripted import program, script

TASK = Task(text="What is 6 times 7?")
PLANNING = ["The factors are given.", "Multiply them."]


class Peer:
    def __init__(self, condition, terminal):
        self.condition = condition
        self.terminal = terminal

    def attempt(self, *replies, task=TASK, **settings):
        self.model = script(*replies)
        return self.condition(provide(self.model, Settings(**settings))).attempt(task)

    def coding(self, reply):
        """The replies with which a program is written and run."""
        return [ledger("Coder"), reply, *([ledger("ComputerTerminal")] if self.terminal else [])]


@pytest.fixture
def autogen():
    pytest.importorskip("autogen_agentchat")
    from evomagentic.evals.peers.autogen import AutoGen

    return Peer(AutoGen, terminal=True)


@pytest.fixture
def agent_framework():
    pytest.importorskip("agent_framework_orchestrations")
    from evomagentic.evals.peers.agent_framework import AgentFramework

    return Peer(AgentFramework, terminal=False)


@pytest.fixture(params=["autogen", "agent_framework"])
def peer(request):
    return request.getfixturevalue(request.param)


def ledger(speaker="Researcher", done=False, progressing=True):
    answers = {
        "is_request_satisfied": done,
        "is_in_loop": False,
        "is_progress_being_made": progressing,
        "next_speaker": speaker,
        "instruction_or_question": "Work it out.",
    }
    return json.dumps({name: {"reason": "So it seems.", "answer": answer} for name, answer in answers.items()})


def test_a_program_runs_in_the_sandbox_on_the_attached_file(peer, tmp_path):
    (tmp_path / "factor.txt").write_text("7001")
    task = Task(text="Multiply the attached number by 6.", files=(tmp_path / "factor.txt",))
    code = program("print(6 * int(open('factor.txt').read()))")

    attempt = peer.attempt(*PLANNING, *peer.coding(code), ledger(done=True), "It is 42006.", task=task, max_rounds=1)

    assert (attempt.answer, attempt.status, attempt.steps) == ("It is 42006.", "done", 1 + peer.terminal)
    assert "factor.txt" in peer.model.sent(0)
    assert "42006" in peer.model.sent(-1)
    titles = [title for title, _ in attempt.transcript]
    assert titles[:4] == ["Task ledger", "Task ledger", "Progress ledger", "Turn 1: Coder"]
    assert titles[-1] == "Final answer"


def test_a_shell_script_is_refused_by_a_sandbox_with_no_shell(peer):
    peer.attempt(
        *PLANNING,
        *peer.coding("```sh\nls\n```"),
        *["No."] * (not peer.terminal),
        ledger(done=True),
        "None.",
        sandbox="monty",
    )

    assert "There is no shell here" in peer.model.sent(-1)


def test_the_check_is_part_of_the_task(peer, tmp_path):
    peer.attempt(
        *PLANNING, ledger(done=True), "Done.", task=Task(text="Mend it.", workspace=tmp_path, check="make test")
    )

    assert "make test" in peer.model.sent(0)


def test_only_progress_ledgers_are_held_to_a_schema(peer, monkeypatch):
    calls, complete = [], Client.complete

    def watched(client, request, role, *rest):
        calls.append((role, request.schema))
        return complete(client, request, role, *rest)

    monkeypatch.setattr(Client, "complete", watched)
    peer.attempt(*PLANNING, ledger(), "42", ledger(done=True), "42")

    assert [bool(schema) for _, schema in calls] == [False, False, True, False, True, False]
    assert calls[3][0] == "researcher"
    assert "step by step" in peer.model.requests[3][0].text
    assert "Coder" in calls[2][1]["properties"]["next_speaker"]["properties"]["answer"]["enum"]


def test_a_ledger_that_cannot_be_read_is_a_format_failure(peer, capfd, monkeypatch):
    monkeypatch.setattr(logging.root, "handlers", [])
    attempt = peer.attempt(*PLANNING, ledger(), "42", *["Let me think."] * 10, max_replans=0)

    assert (attempt.failure, attempt.status, attempt.answer, attempt.steps) == ("format", "incomplete", "", 1)
    assert ("Progress ledger", "Let me think.") in attempt.transcript
    assert capfd.readouterr().err == ""


@pytest.mark.parametrize("calls", [0, 3, 4, 5], ids=["planning", "turn", "ledger", "answer"])
def test_an_outage_comes_out_as_it_is(peer, calls, capfd, monkeypatch):
    monkeypatch.setattr(logging.root, "handlers", [])
    replies = [*PLANNING, ledger(), "42", ledger(done=True)][:calls]

    with pytest.raises(OutageError, match="The server is down"):
        peer.attempt(*replies, OutageError("The server is down."))

    assert len(peer.model.requests) == calls + 1
    assert capfd.readouterr().err == ""


def test_ctrl_c_ends_a_model_call_at_once(peer, request):
    # A shell's background job inherits an ignored SIGINT.
    inherited = signal.signal(signal.SIGINT, signal.default_int_handler)
    request.addfinalizer(lambda: signal.signal(signal.SIGINT, inherited))
    went_on = []

    def interrupted(messages):
        signal.raise_signal(signal.SIGINT)
        went_on.append(True)

    with pytest.raises(KeyboardInterrupt):
        peer.attempt(*PLANNING, ledger(), interrupted)

    assert not went_on


def test_at_the_round_limit_the_manager_still_gives_its_answer(peer):
    attempt = peer.attempt(*PLANNING, ledger(), "40?", ledger(), "41?", ledger(), "About 41.", max_rounds=2)

    assert (attempt.answer, attempt.status, attempt.steps) == ("About 41.", "incomplete", 2)
    assert "--max-rounds" in attempt.reason


def test_a_spent_budget_leaves_the_last_turn_as_the_answer(peer):
    attempt = peer.attempt(*PLANNING, ledger(), "It is 42.", max_tokens=440)

    assert (attempt.answer, attempt.status, attempt.failure) == ("It is 42.", "incomplete", None)
    assert "--max-tokens" in attempt.reason


def test_a_replan_comes_after_as_many_stalls_as_in_the_team(peer):
    stalled = ledger(progressing=False)
    replies = [*PLANNING, stalled, "40?", stalled, "New facts.", "New plan.", ledger(done=True), "42"]

    attempt = peer.attempt(*replies, max_stalls=1, max_replans=1)

    assert (attempt.answer, attempt.status, attempt.steps) == ("42", "done", 1)
    assert ("Task ledger", "New plan.") in attempt.transcript


def test_autogen_cannot_call_on_its_terminal_for_ever(autogen):
    attempt = autogen.attempt(*PLANNING, *[ledger("ComputerTerminal")] * 3, "No idea.", max_rounds=1, max_replans=0)

    assert (attempt.answer, attempt.status) == ("No idea.", "incomplete")


def test_agent_framework_stops_when_its_replans_are_spent(agent_framework):
    replies = [*PLANNING, ledger(), "41?", ledger(progressing=False), *PLANNING]

    attempt = agent_framework.attempt(*replies, max_stalls=0, max_replans=0)

    assert (attempt.answer, attempt.status, attempt.failure) == ("41?", "incomplete", None)
    assert "--max-replans" in attempt.reason


def test_agent_frameworks_coder_repairs_a_program_within_its_turn(agent_framework):
    replies = [*PLANNING, ledger("Coder"), program("print(six * 7)"), program("print(6 * 7)"), ledger(done=True), "42"]

    attempt = agent_framework.attempt(*replies)

    assert "NameError" in agent_framework.model.sent(4)
    assert dict(attempt.transcript)["Turn 1: Coder"].endswith("Output:\n42")
