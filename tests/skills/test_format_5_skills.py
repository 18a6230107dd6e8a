"""The second release's skills that call tools become ready, and serve again after one command."""

import shutil
from pathlib import Path

import pytest

from evomagentic import LearningMiddleware, Settings
from support import order_desk
from support.command import command

SAMPLE = Path(__file__).parents[1] / "homes" / "format_5.zip"
DESK = ("--namespace", "desk")


@pytest.mark.parametrize(
    "bring",
    [None, ("import", "desk-all-subjects.zip"), ("import", "desk.zip"), ("skills", "import", "skills/desk")],
    ids=["home", "export with its runs", "export without", "folders"],
)
def test_they_wait_for_approval_and_then_serve(bring, monkeypatch):
    shutil.unpack_archive(SAMPLE)
    monkeypatch.setenv("EVOMAGENTIC_HOME", str(Path("another" if bring else "home").absolute()))
    assert not bring or command(*bring, *DESK).code == 0
    learning = LearningMiddleware(settings=Settings(namespace="desk", learn="skills", read_only=["get_order"]))
    desk = order_desk.Desk(learning)

    assert [skill["state"] for skill in command("skills", "list", "--json", *DESK).json] == ["ready", "ready"]
    assert len(command("skills", "approve", "--all", "--json", *DESK).json) == 2

    result = desk.ask(order_desk.refund_request(162), "buyer-162")["result"]
    learning.wait()
    assert (bool(result.used.skill), desk.shop.writes) == (True, order_desk.refund_of(162))
    # That release stored a wording without its "Please", which only the runs can give back.
    has_runs = bring in (None, ("import", "desk-all-subjects.zip"))
    assert desk.ask(f"{'Please cancel' if has_runs else 'Cancel'} order 230.", "buyer-230")["result"].used.skill
    learning.wait()
