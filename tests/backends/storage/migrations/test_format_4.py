"""A home and an export file that the first release wrote. `tests/homes/make_format_4.py` says what is in them."""

import json
import shutil
from pathlib import Path

import pytest

from evomagentic import Settings
from support import refund_tools
from support.command import command
from support.scripted import done, one_agent, passed, rejected
from support.server import Says

SAMPLE = Path(__file__).parents[3] / "homes" / "format_4.zip"


@pytest.fixture
def then(monkeypatch):
    """Opens the sample under today's defaults. Gives what the release's commands showed of it."""
    shutil.unpack_archive(SAMPLE)
    monkeypatch.setenv("EVOMAGENTIC_HOME", str(Path("home").absolute()))
    monkeypatch.setenv("EVOMAGENTIC_KEEP_DAYS", "0")
    monkeypatch.setattr(refund_tools, "MADE", [])
    return json.loads(Path("listed.json").read_text())


def shown(*arguments):
    outcome = command(*arguments, "--json")
    assert outcome.code == 0, outcome.err
    return outcome.json


def like(earlier, now, but=()):
    """Both, with only the fields that the release had."""
    fields = [name for name in earlier[0] if name not in but]
    return [[{name: row[name] for name in fields} for row in rows] for rows in (earlier, now)]


def confirmed_types(policy):
    """An export leaves out the decisions of runs that had no outcome."""
    confirmed = [kind for kind in policy["types"] if any(action["confirmed"] for action in kind["actions"])]
    return sorted(confirmed, key=lambda kind: kind["type"])


def assert_it_has_learned_the_same(then, server):
    for listing in ("memory", "skills"):
        earlier, now = like(then[listing], shown(listing, "list"), but=["folder", "status"])
        assert now == earlier
    assert [skill["state"] for skill in shown("skills", "list")] == ["serving"]
    policy = shown("policy", "show")
    assert (policy["updates"], policy["baseline"]) == (7, pytest.approx(then["policy"]["baseline"]))
    earlier, now = like(confirmed_types(then["policy"]), confirmed_types(policy))
    assert now == earlier

    sorted_words = shown("run", "Sort these words alphabetically: b c a d", *server.flags)
    assert (sorted_words["answer"], sorted_words["verified_by"], server.requests) == ("a b c d", "skill", [])
    server.will(agent="Noted.", plan=one_agent("researcher"), researcher="Noted.", critic=passed(), otherwise="No.")
    recalled = {
        "When does our fiscal year end?": "starts in April",
        "Which unit do we weigh letters in?": "in kilograms",
        "Add up the digits of the number 4561.": "go through its characters",
    }
    for task, text in recalled.items():
        before = len(server.requests)
        shown("run", task, "--frozen", *server.flags)
        assert text in server.texts[before]
    for flags, is_told in (["--subject", "ann"], True), (["--subject", "bob"], False):
        before = len(server.requests)
        shown("run", "Where do Ann's invoices go?", "--frozen", *flags, *server.flags)
        assert ("Leeds" in "".join(server.texts[before:])) is is_told


def test_its_runs_read_as_they_did_and_say_what_passed_them(then):
    listed = shown("runs", "list", "--limit", 100)
    earlier, now = like(then["runs"], listed, but=["usage", "usage_by_role", "learning_usage", "used"])
    assert now == earlier
    earlier, now = like(*([run["used"] for run in runs] for runs in (then["runs"], listed)))
    assert now == earlier
    assert [run["usage"]["calls"] for run in listed] == [run["usage"]["calls"] for run in then["runs"]]
    verifiers = {run["run_id"]: run["verified_by"] for run in listed}
    expected = {"critic": "critic", "check": "check", "skill": "skill", "rejected": None, "paused": None}
    assert {name: verifiers[then["examples"][name]] for name in expected} == expected
    assert all(command("runs", "show", run["run_id"]).code == 0 for run in listed)

    assert command("feedback", then["examples"]["critic"], "--bad").code == 0
    assert shown("runs", "show", then["examples"]["critic"])["correct"] is False


@pytest.mark.slow
def test_what_it_learned_is_there_and_is_used(then, server):
    assert_it_has_learned_the_same(then, server)
    assert command("doctor", *server.flags).code == 0


@pytest.mark.slow
def test_its_export_file_imports_whole(then, server, monkeypatch):
    monkeypatch.setenv("EVOMAGENTIC_HOME", str(Path("another").absolute()))
    shown("import", "learned.zip")
    assert_it_has_learned_the_same(then, server)


@pytest.mark.parametrize(("example", "order"), [("paused", 7), ("paused in one message", 8)])
def test_a_run_that_waited_for_approval_goes_on_and_repeats_no_side_effect(then, server, example, order):
    server.will(researcher="Refunded, and the customer is told.", critic=passed(), otherwise="No.")
    result = shown("resume", then["examples"][example], "--answer", "yes", *server.flags)
    assert (result["status"], result["answer"]) == ("done", "Refunded, and the customer is told.")
    assert refund_tools.MADE == [("send_mail", "It is refunded.")]
    assert f"receipt R-{order}" in server.sent("researcher") and "Sent." in server.sent("researcher")


def test_its_side_effect_is_not_repeated_when_the_answer_is_rejected_and_the_step_is_done_again(then, server):
    again = Says(calls=[("refund", {"order": 7})])
    server.will(researcher=["Told.", again, "Refunded."], critic=[rejected("No refund."), passed()], progress=done(""))
    assert shown("resume", then["examples"]["paused"], "--answer", "yes", *server.flags)["answer"] == "Refunded."
    assert refund_tools.MADE == [("send_mail", "It is refunded.")]


def test_a_run_that_an_outage_stopped_goes_on_with_its_file(then, server):
    reading = Says(calls=[("read_file", {"path": "numbers.txt"})])
    server.will(researcher=[reading, "7"], progress=done("7"), critic=passed(), otherwise="No.")
    assert shown("resume", then["examples"]["outage"], *server.flags)["answer"] == "7"
    assert "3 4" in server.to("researcher")[1]["messages"][-1]["content"] and not server.asked("plan")


def test_a_subject_can_be_forgotten(then):
    shown("memory", "forget", "--subject", "ann")
    assert not any(b"Leeds" in path.read_bytes() for path in Settings().home.rglob("*") if path.is_file())
