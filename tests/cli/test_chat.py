"""`chat`, through a real pseudo-terminal."""

import fcntl
import io
import json
import os
import pty
import re
import select
import signal
import termios
import threading
import time
from contextlib import suppress
from pathlib import Path

import pytest

from support.analyst import Analyst
from support.command import command, spawn
from support.server import Says


class Terminal:
    def __init__(self, *arguments):
        self._leader, follower = pty.openpty()

        def take_terminal():
            signal.signal(signal.SIGINT, signal.SIG_DFL)
            fcntl.ioctl(0, termios.TIOCSCTTY, 0)

        ends = dict.fromkeys(("stdin", "stdout", "stderr"), follower)
        environment = {**os.environ, "TERM": "xterm", "COLUMNS": "120"}
        self.process = spawn(*arguments, **ends, env=environment, start_new_session=True, preexec_fn=take_terminal)
        os.close(follower)
        self.shown, self._seen = "", 0

    def type(self, text):
        os.write(self._leader, text.encode())

    def expect(self, *texts):
        for text in texts:
            deadline = time.monotonic() + 90
            while (place := self.shown.find(text, self._seen)) < 0:
                assert time.monotonic() < deadline, f"No {text!r} in:\n{self.shown}"
                if select.select([self._leader], [], [], 1)[0]:
                    more = os.read(self._leader, 65536).decode(errors="replace")
                    self.shown += re.sub(r"\x1b\[[\d;?]*[a-zA-Z]", "", more)
            self._seen = place + len(text)

    def close(self):
        with suppress(ProcessLookupError):
            self.process.kill()
        self.process.wait()
        os.close(self._leader)


@pytest.mark.slow
def test_a_conversation_with_a_file_an_approval_a_correction_and_ctrl_c(monkeypatch):
    monkeypatch.setenv("EVOMAGENTIC_TEAM", "auto")
    Path("notes.txt").write_text("alpha\n")
    asked, released = threading.Event(), threading.Event()

    def assistant(request):
        last = request["messages"][-1]
        if last["role"] == "tool":
            return "The memo is written."
        if last["content"].startswith("Make a memo"):
            return Says(calls=[("write_file", {"path": "memo.txt", "content": "Dear all\n"})])
        if "slowly" in last["content"]:
            asked.set()
            released.wait(90)
        return "Bonjour." if "French" in last["content"] else "Hello to you."

    with Analyst(assistant=assistant) as model:
        terminal = Terminal("chat", "--approve", "write_file", *model.flags)
        try:
            terminal.expect("/help", "> ")
            terminal.type("Make a memo of @notes.txt.\n")
            terminal.expect("+Dear all", "> ")
            terminal.type("yes\n")
            terminal.expect("The memo is written.", "Done", "Saved memo.txt", "> ")
            terminal.type("good\n")
            terminal.expect("now counts as right", "> ")
            terminal.type("Think slowly\n")
            assert asked.wait(90)
            terminal.type("\x03")
            terminal.expect("Interrupted.", "> ")
            released.set()
            terminal.type("Greet me\n")
            terminal.expect("Hello to you.", "Done", "> ")
            terminal.type("bad: say it in French\n")
            terminal.expect("now counts as wrong", "Bonjour.", "Done", "> ")
            terminal.type("/undo\n")
            terminal.expect("nothing to undo", "> ")
            terminal.type("half a line")
            terminal.expect("half a line")
            time.sleep(0.5)  # Python's readline misses a signal that comes while it is echoing a key.
            terminal.type("\x03")
            terminal.expect("Ctrl-C again", "> ")
            terminal.type("\x04")
            assert terminal.process.wait(60) == 0
        finally:
            released.set()
            terminal.close()
    assert [terminal.shown.count(text) for text in ("The memo is written.", "Hello to you.", "Bonjour.")] == [1, 1, 1]
    last = json.loads(model.text_to("assistant"))
    assert last["stream"]
    assert "Make a memo of notes.txt." in json.dumps(last["messages"])
    assert Path("memo.txt").read_text() == "Dear all\n"
    runs = command("runs", "list", "--json").json[::-1]
    assert [(run["status"], run["correct"]) for run in runs] == [
        ("done", True),
        ("interrupted", None),
        ("done", False),
        ("done", None),
    ]
    assert "has gone on" in command("resume", runs[1]["run_id"]).err


def chatting(monkeypatch, model, *lines, flags=()):
    monkeypatch.setenv("EVOMAGENTIC_TEAM", "auto")
    monkeypatch.setattr("sys.stdin", io.StringIO("\n".join(lines) + "\n"))
    return command("chat", *flags, *model.flags)


def test_a_name_with_spaces_is_attached_or_said_to_be_missing(monkeypatch):
    Path("a b.csv").write_text("item,amount\nnut,7\n")
    with Analyst(assistant="Seven.") as model:
        outcome = chatting(monkeypatch, model, 'Add up @"a b.csv".', "/new", r"Add up @a\ b.csv", "And @'c d.csv'?")
    assert all("Add up a b.csv" in model.sent(n) and "nut,7" in model.sent(n) for n in (0, 1))
    assert "There is no file c d.csv" in outcome.err


def test_the_command_that_is_suggested_after_a_note_finds_the_chats_home(monkeypatch):
    with Analyst(assistant="Hello.") as model:
        said = chatting(monkeypatch, model, "Greet me", "bad: say it in French", flags=["--home", "elsewhere"]).err
    suggested = re.search(r"evomagentic (memory approve .*)", said)[1]
    assert command(*suggested.split()).code == 0
