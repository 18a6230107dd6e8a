"""`demo`, on a scripted model."""

import re

import pytest

from support.command import command
from support.scripted import done, passed, plan
from support.server import Says

pytestmark = pytest.mark.settings(team="always")

TEAM = {"plan": plan("researcher"), "researcher": "It is $144.", "progress": done("$144"), "critic": passed()}


def shop_clerk(request):
    last = request["messages"][-1]
    if last["role"] == "tool":
        return f"The record says {last['content']}."
    order, amount = re.findall(r"\d[\d.]*\d", last["content"])
    if "replacement" in last["content"]:
        return Says(calls=[("send_replacement", {"order_id": int(order)})])
    return Says(calls=[("refund", {"order_id": int(order), "amount": float(amount)})])


def demo(server, clerk):
    outcome = command("demo", "--team", "auto", *server.will(otherwise=clerk, **TEAM).flags)
    assert outcome.code == 0, outcome.err
    return outcome, re.findall(r"  (\w[\w -]+?)  +(right|wrong) +(\d)", outcome.err)


@pytest.mark.slow
def test_it_shows_both_ledgers_a_read_ahead_and_a_skill_that_is_reviewed_approved_and_served(server):
    outcome, rows = demo(server, shop_clerk)
    model, skill = ("the model", "right", "1"), ("the skill", "right", "0")
    assert rows == [
        ("the team", "right", "4"),
        ("read-ahead and the model", "right", "1"),
        *[model] * 3,
        skill,
        skill,
        model,
    ]
    assert all(text in outcome.err for text in ("Task ledger", "Progress ledger", "skills approve refund"))
    assert "def solve" in outcome.out and "served 2 requests with 0 model calls, saving 220 tokens" in outcome.err
    assert "skill" in command(*outcome.err.split("one: evomagentic ")[1].split()).out


@pytest.mark.slow
def test_it_shows_wrong_runs_as_wrong_and_claims_no_saving(server):
    wrong = Says(calls=[("refund", {"order_id": 1, "amount": 5})])
    outcome, rows = demo(server, lambda request: "Lost." if request["messages"][-1]["role"] == "tool" else wrong)
    assert {grade for _, grade, _ in rows[1:]} == {"wrong"}
    assert "No skill was learned" in outcome.err and "saving" not in outcome.err


@pytest.mark.slow
def test_a_read_that_was_made_ahead_counts_when_the_team_takes_over(server):
    def handing_over(request):
        return Says(calls=[("hand_over", {})]) if request["messages"][-1]["role"] == "tool" else shop_clerk(request)

    assert demo(server, handing_over)[1][1][0] == "read-ahead and the team"
