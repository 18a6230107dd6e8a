"""`run`, `resume`, `runs` and `doctor`."""

import io
import os
import pty
import signal
import sqlite3
import subprocess
import sys
import threading
from pathlib import Path

import pytest

from support.command import command, spawn
from support.scripted import done, onward, passed, plan, program, solved
from support.server import Says, error

pytestmark = pytest.mark.settings(team="always")

TASK = "What is 6 times 7?"


def test_stdout_holds_only_the_answer_and_stderr_plain_lines(server):
    outcome = command("run", TASK, *server.will(*solved()).flags)
    assert (outcome.code, outcome.out) == (0, "42\n")
    assert all(text in outcome.err for text in ("Plan", "researcher: Step 1.", "critic: passed", "4 calls, 440 tokens"))
    assert "\x1b" not in outcome.err


@pytest.mark.parametrize(("key", "correct"), [("42.0", True), ("9137", False)])
def test_json_has_the_result_and_the_key_never_reaches_the_run(server, key, correct):
    outcome = command("run", TASK, "--expect", key, "--json", *server.will(*solved()).flags)
    result = outcome.json
    assert outcome.code == (0 if correct else 1)
    assert result.keys() >= {"run_id", "status", "answer", "reason", "rounds", "replans", "usage", "learning_usage"}
    assert (result["correct"], result["used"]) == (
        correct,
        {"memories": [], "skill": None, "overrides": 0, "read_ahead": 0, "policy": None},
    )
    assert not any(key in server.sent(n) for n in range(4))
    assert command("runs", "show", result["run_id"], "--json").json["correct"] is correct


def test_the_task_can_come_from_stdin(server, monkeypatch):
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO("Größe?\r\n".encode("utf-16"))))
    assert command("run", "-", *server.will(*solved()).flags).code == 0
    assert "Task: Größe?" in server.sent(0)


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["run", ""], "empty"),
        (["run", TASK, "--file", "missing.csv"], "missing.csv"),
        (["run", TASK, "--workspace", "missing"], "not a folder"),
        (["run", TASK, "--max-rounds", "0"], "max_rounds"),
        (["run", TASK, "--sandbox", "chroot"], "bubblewrap"),
        (["run", TASK, "--role-model", "critic"], "ROLE=MODEL"),
        (["run", TASK, "--max-cost", "1"], "--prices"),
        (["run", TASK, "--sandbox", "monty", "--check", "true"], "--sandbox none"),
        (["run", TASK, "--home", os.devnull], "--home"),
        (["run", TASK, "--colour"], "No such option"),
        (["resume", "abc"], "no run 'abc'"),
    ],
)
def test_bad_usage_exits_2_with_the_cause(server, arguments, cause):
    outcome = command(*arguments, *server.flags)
    assert (outcome.code, outcome.out, server.requests) == (2, "", [])
    assert cause in outcome.err


@pytest.mark.parametrize(
    ("words", "unwanted"),
    [
        ([], {"langchain_core", "langgraph", "pydantic", "sqlalchemy"}),
        (["skills"], {"langchain_core", "langgraph", "sqlalchemy"}),
        (["run"], {"langchain_core", "langgraph", "numpy"}),
    ],
)
def test_help_imports_nothing_heavy(words, unwanted):
    script = "import sys, atexit; atexit.register(lambda: print(*sys.modules)); import evomagentic.__main__"
    printed = subprocess.check_output([sys.executable, "-c", script, *words, "--help"], text=True).split()
    assert {"Usage:", "typer"} <= set(printed)
    assert not unwanted & set(printed)


def test_a_command_after_a_double_dash_still_runs():
    assert command("--", "runs", "--", "list", "--json").json == []


def test_after_an_outage_resume_goes_on_with_the_same_flags_and_repeats_no_call(server):
    server.will(plan("coder"), program("1/0"), error(503, "Down."))
    failed = command("run", TASK, "--json", "--expect", "42", "--retries", "0", *server.flags)
    assert (failed.code, failed.json["status"], failed.json["correct"]) == (3, "failed", None)
    server.will(program("print(42)"), done("42"), passed())
    resumed = command("resume", failed.json["run_id"][:6], "--json")
    assert (resumed.code, resumed.json["run_id"], resumed.json["correct"]) == (0, failed.json["run_id"], True)
    assert (resumed.json["usage"]["calls"], len(server.requests)) == (5, 6)
    assert command("resume", failed.json["run_id"]).out == "42\n"


def test_an_incomplete_run_goes_on_with_a_higher_limit(server):
    server.will(plan("researcher"), "About 40.", onward("researcher", "Be exact."), *solved()[1:])
    first = command("run", TASK, "--json", "--max-rounds", "1", *server.flags)
    assert (first.code, first.json["answer"]) == (1, "About 40.")
    assert (command("resume", first.json["run_id"]).code, len(server.requests)) == (1, 3)
    resumed = command("resume", first.json["run_id"], "--max-rounds", "2", "--json").json
    assert (resumed["status"], resumed["rounds"], resumed["usage"]["calls"]) == ("done", 2, 6)


@pytest.mark.slow
@pytest.mark.parametrize(("how", "code"), [(signal.SIGKILL, -9), (signal.SIGINT, 130)])
def test_a_run_that_is_killed_in_the_middle_of_a_turn_resumes(server, how, code):
    reached, listed = threading.Event(), threading.Event()
    server.will(plan("coder"), program("1/0"), lambda request: reached.set() or (listed.wait(60) and Says(delay=60)))
    process = spawn("run", TASK, *server.flags, preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL))
    assert reached.wait(120)
    (running,) = command("runs", "list", "--json").json
    assert running["status"] == "running"
    assert "Another process" in command("resume", running["run_id"]).err
    listed.set()
    process.send_signal(how)
    _, err = process.communicate(timeout=50)
    assert process.returncode == code
    assert (f"evomagentic resume {running['run_id']}" in err) == (how == signal.SIGINT)
    assert command("runs", "list", "--json").json[0]["status"] == "interrupted"
    server.will(program("print(42)"), done("42"), passed())
    resumed = command("resume", running["run_id"], "--json").json
    assert (resumed["status"], resumed["usage"]["calls"], len(server.requests)) == ("done", 5, 6)


@pytest.mark.slow
def test_a_question_is_answered_from_a_new_process(server):
    Path("mine.py").write_text(
        "import os\n\n\ndef pay(amount: int) -> str:\n    'Pay.'\n"
        "    print(amount, file=open('paid.txt', 'a'), flush=True)\n    os._exit(9)\n"
    )
    server.will(plan("researcher: Pay five.", "coder", guesses=["it is owed"]), Says(calls=[("pay", {"amount": 5})]))
    assert spawn("run", "Pay.", "--tool", "mine.py:pay", *server.flags).wait(120) == 9
    run_id = command("runs", "list", "--json").json[0]["run_id"]
    for _ in range(2):
        paused = command("resume", run_id, "--json")
        assert (paused.code, paused.json["status"]) == (1, "paused")
        assert "pay(amount=5)" in paused.json["reason"]
    server.will("Paid.", done("Paid."), passed())
    assert command("resume", run_id, "--answer", "done").out == "Paid.\n"
    assert Path("paid.txt").read_text() == "5\n"
    assert "it is owed" in server.sent(-1)


def test_runs_shows_ledgers_turns_and_cost_as_text(server):
    server.will(plan("researcher: [bold]Add.", given=["six sevens"]), "\x1b[2JIt is [/red] 42.", done("42"), passed())
    run_id = command("run", "[/x] Sum?", "--json", "--namespace", "acme", *server.flags).json["run_id"]
    assert command("runs", "list", "--json").json == []
    assert "[/x] Sum?" in command("runs", "list", "--namespace", "acme").out
    assert command("runs", "show", run_id, "--namespace", "other").code == 2
    shown = command("runs", "show", run_id).out
    wanted = ("Task ledger", "six sevens", "[bold]Add.", "It is [/red] 42.", "Progress ledger", "manager", "400")
    assert all(text in shown for text in wanted)
    assert "\x1b" not in shown


@pytest.mark.slow
def test_a_terminal_gets_the_live_view(server):
    leader, follower = pty.openpty()
    server.will(plan("researcher"), Says("It is 42.", delay=1), done("42"), passed())
    process = spawn("run", TASK, *server.flags, stderr=follower, env={**os.environ, "TERM": "xterm", "COLUMNS": "100"})
    os.close(follower)
    shown = b""
    with pytest.raises(OSError, match="Input/output"):
        while True:
            shown += os.read(leader, 4096)
    assert process.communicate()[0] == "42\n"
    assert b"researcher: working" in shown
    assert b"1 call, 110 tokens" in shown


def test_settings_come_from_flags_then_variables_then_the_file(server, monkeypatch):
    Path("evomagentic.toml").write_text("\ufeffmodel = 'openai:from-file'\r\njson = true\r\nmax-rounds = 3\r\n")
    url = ["--base-url", server.will(*solved() * 3).url]
    assert command("run", TASK, *url).json["answer"] == "42"
    monkeypatch.setenv("EVOMAGENTIC_MODEL", "openai:from-variable")
    command("run", TASK, *url)
    command("run", TASK, *url, "--model", "from-flag")
    assert [request["model"] for request in server.requests[::4]] == ["from-file", "from-variable", "from-flag"]


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("sandbox = 'none'", "may not"),
        ("base_url = 'http://127.0.0.1:1'", "may not"),
        ("tools = ['x.py:y']", "may not"),
        ("max_round = 3", "max_rounds"),
        ("model = ", "Cannot read"),
    ],
)
def test_a_working_folders_config_cannot_take_over(line, cause):
    Path("evomagentic.toml").write_text(line)
    outcome = command("run", TASK)
    assert outcome.code == 2
    assert cause in outcome.err


def test_a_home_of_a_newer_format_is_refused_untouched():
    assert command("runs", "list").code == 0
    path = Path(os.environ["EVOMAGENTIC_HOME"], "evomagentic.db")
    with sqlite3.connect(path) as connection:
        connection.execute("UPDATE alembic_version SET version_num = '99'")
    assert "newer evomagentic" in command("runs", "list").err
    assert connection.execute("SELECT * FROM alembic_version").fetchall() == [("99",)]


def test_doctor_tries_each_part(server):
    healthy = command("doctor", "--json", *server.will("ok", error(401, "Bad key.")).flags)
    assert healthy.code == 0
    assert [finding["name"] for finding in healthy.json] == [
        "version",
        "home",
        "index",
        "sandbox",
        "learning",
        "team",
        "model",
    ]
    sick = command("doctor", *server.flags)
    assert sick.code == 1
    assert "FAULT" in sick.out
    assert "OPENAI_API_KEY" in sick.out
