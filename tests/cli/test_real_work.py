"""Whole pieces of work through the command, replaying what a capable model once answered to each request."""

import json
import subprocess
import sys
from pathlib import Path

import pytest

from support import real_work
from support.command import command, needs_bubblewrap
from support.server import Says
from support.site import Shop, needs_chromium

REPLIES = (Path(__file__).parents[1] / "support" / "real_work_replies.json").read_text()

pytestmark = [needs_bubblewrap, pytest.mark.settings(team="always")]


def replayed(server, job, arguments, url=""):
    for reply in json.loads(REPLIES.replace("SHOP", url))[job]:
        calls = [(call["name"], call["arguments"]) for call in reply.get("tool_calls", [])]
        server.will(Says(reply.get("content", ""), calls))
    return command("run", *arguments, "--json", *server.flags).json


@pytest.mark.slow
def test_a_question_over_a_pdf_and_a_spreadsheet_gives_a_chart(server):
    result = replayed(server, "budget", real_work.budget())
    assert "Department | Purpose | Cost" in server.sent("coder")
    assert "Training trips are not charged" in server.sent("coder", 2)
    assert "8350.25    7500  850.25" in server.sent("coder", 3)
    assert (result["status"], [Path(path).read_bytes()[:4] for path in result["files"]]) == ("done", [b"\x89PNG"])


@pytest.mark.slow
@needs_chromium
def test_a_web_task_over_several_pages_waits_for_approval_of_its_form(server):
    with Shop() as shop:
        paused = replayed(server, "order", real_work.order(shop.url), shop.url)
        assert (paused["status"], shop.sent) == ("paused", []) and "Damson | $47 | In stock" in server.sent(4)
        result = command("resume", paused["run_id"], "--answer", "yes", "--json").json
    assert [(order["lamp"], order["quantity"]) for order in shop.sent] == [("Damson", "2")]
    assert (result["status"], len(result["sources"]), server.script.replies) == (
        "done",
        3,
        [],
    ) and "L-4411" in server.sent(6)


@pytest.mark.slow
def test_a_change_across_several_files_passes_its_check(server):
    result = replayed(server, "invoices", real_work.invoices())
    assert (result["correct"], result["diff"].count("diff --git")) == (True, 3)
    assert subprocess.run([sys.executable, "-m", "pytest", "-q"], cwd="shop", capture_output=True).returncode == 0


def test_a_run_that_stalls_plans_again_and_succeeds(server):
    result = replayed(server, "stock", real_work.stock())
    assert (result["status"], result["replans"]) == ("done", 1)
    assert "The team is stuck" in server.sent(4) and "Output:\\n57" in server.sent(6)
