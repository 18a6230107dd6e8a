import json
from pathlib import Path

import pytest

from evomagentic import Settings, remember
from evomagentic.backends.storage.home import Home
from evomagentic.core.importing import import_path
from support.command import command
from support.scripted import plan, solved
from support.server import Says, error

pytestmark = pytest.mark.settings(team="always")


def batch(server, *options):
    return command("batch", "tasks.csv", "--out", "out/results.jsonl", "--retries", "0", *server.flags, *options)


def results():
    lines = [json.loads(line) for line in Path("out/results.jsonl").read_text().splitlines()]
    assert len(lines) == len({line["id"] for line in lines})
    return {line["id"]: line for line in lines}


def tasks(*rows):
    Path("tasks.csv").write_text("\n".join(["id,task,expected,files", *rows]))


def test_a_bad_row_is_reported_and_the_rest_go_on(server):
    tasks("a,Six sevens?,42,", "b,,1,", "c,Read it.,,gone.txt", "d,Seven sevens?,49,")
    outcome = batch(server.will(*solved(), *solved("48")), "--json")
    assert outcome.code == 2
    assert [(name, line["status"], line["correct"]) for name, line in results().items()] == [
        ("a", "done", True),
        ("b", "failed", None),
        ("c", "failed", None),
        ("d", "done", False),
    ]
    assert "gone.txt" in results()["c"]["reason"]
    assert "b: Line 3" in outcome.err
    assert (outcome.json["done"], outcome.json["bad"], outcome.json["correct"]) == (2, 2, 1)
    assert not any("49" in server.sent(n) for n in range(8))


def test_run_again_it_does_only_what_is_new_or_changed(server):
    Path("n.txt").write_text("1")
    tasks("a,One?,1,", "b,Read it.,,n.txt", "c,Three?,,", "gone,Four?,,")
    assert batch(server.will(*solved() * 4)).code == 1  # The answer to a is known to be wrong.
    before = results()
    assert (batch(server).code, results()) == (1, before)
    Path("n.txt").write_text("2")
    tasks("new,Five?,,", "a,One?,42,", "b,Read it.,,n.txt", "c,Three and a half?,,")
    assert batch(server.will(*solved() * 3)).code == 0
    after = results()
    assert list(after) == ["new", "a", "b", "c", "gone"]
    assert [name for name in before if before[name]["run_id"] == after[name]["run_id"]] == ["a", "gone"]
    assert (before["a"]["correct"], after["a"]["correct"]) == (False, True)


def test_a_row_that_met_an_outage_goes_on_where_it_was(server):
    tasks("a,One?,,", "b,Two?,,")
    assert batch(server.will(*solved()[:2], error(500, "Down."), *solved())).code == 3
    failed = results()["a"]
    assert batch(server.will(*solved()[2:])).code == 0
    assert (results()["a"]["run_id"], results()["a"]["usage"]["calls"]) == (failed["run_id"], 4)


def test_a_row_that_was_resumed_by_itself_is_not_run_again(server):
    tasks("a,One?,42,")
    batch(server.will(plan("researcher"), error(500, "Down.")))
    server.will(*solved()[1:])
    assert command("resume", results()["a"]["run_id"]).code == 0
    assert (batch(server).code, results()["a"]["correct"]) == (0, True)


def test_a_provider_that_stays_down_stops_the_batch(server):
    tasks(*(f"{n},Task {n}?,," for n in range(6)))
    outcome = batch(server.will(*[error(401, "Bad key.")] * 6))
    assert (outcome.code, len(server.requests)) == (3, 3)
    assert "3 not run" in outcome.err


def test_a_slip_in_the_task_file_and_a_torn_line_lose_no_result(server):
    tasks("a,One?,,")
    batch(server.will(*solved()))
    before = results()
    with Path("out/results.jsonl").open("a") as file:
        file.write('{"id": "b", "run_')
    tasks("a,One?,,typo.txt")
    assert (batch(server).code, results()) == (2, before)


@pytest.mark.parametrize(
    ("out", "cause"), [("tasks.csv", "task file"), ("notes.txt", "would be lost"), ("r.xlsx", "JSON Lines")]
)
def test_a_file_that_is_not_results_is_never_overwritten(server, out, cause):
    tasks("a,One?,,")
    Path("notes.txt").write_text("Keep me.")
    outcome = command("batch", "tasks.csv", "--out", out, *server.flags)
    assert outcome.code == 2
    assert cause in outcome.err
    assert Path("notes.txt").read_text() == "Keep me."


def test_a_finished_run_whose_line_was_never_written_is_taken_up_once(server):
    tasks("a,One?,42,")
    batch(server.will(plan("researcher"), error(500, "Down.")))
    run_id = results()["a"]["run_id"]
    server.will(*solved()[1:])
    command("resume", run_id)
    for again in (False, True):
        Path("out/results.jsonl").unlink()
        assert batch(server.will(*solved() * again)).code == 0
        assert (results()["a"]["run_id"] != run_id) == again


SHOP = """
from support.order_desk import Shop

shop = Shop()
shop.tools[0].metadata = {"read_only": True}
tools = shop.tools
"""


def test_no_side_effect_is_made_without_the_flag_and_none_twice_with_it(server):
    Path("shop.py").write_text(SHOP)
    tasks("a,Refund order 7.,,", "b,Cancel order 8.,,", "c,Where is order 9?,,")
    shop, options = import_path("shop.py:shop"), ("--team", "auto", "--tool", "shop.py:tools", "--approve", "cancel_*")
    calls = [
        ("refund", {"order_id": 7, "amount": 5}),
        ("cancel_order", {"order_id": 8}),
        ("get_order", {"order_id": 9}),
    ]
    outcome = batch(server.will(*(Says(calls=[call]) for call in calls), "It is shipped."), *options)
    assert (outcome.code, shop.writes) == (1, [])
    assert [line["status"] for line in results().values()] == ["paused", "paused", "done"]
    assert 'refund with {"amount": 5, "order_id": 7}' in results()["a"]["reason"]
    assert "1 task stopped before a call that may have side effects" in outcome.err
    batch(server.will("Refunded."), *options, "--side-effects")
    batch(server, *options, "--side-effects")
    assert shop.writes == [("refund", 7, 5)]
    assert [line["status"] for line in results().values()] == ["done", "paused", "done"]


def test_an_agent_of_the_users_own_is_held_too(server):
    Path("own.py").write_text("from evomagentic import Agent\nagent = Agent('bank', 'pays', lambda brief: 1 / 0)")
    tasks("a,Pay Ann.,,")
    batch(server.will(plan("bank")), "--agent", "own.py:agent")
    assert (results()["a"]["status"], len(server.requests)) == ("paused", 1)


def test_each_row_is_its_own_subjects(server):
    remember("Her parcels go to her neighbour.", always=True, settings=Settings(subject="ann"))
    Path("tasks.csv").write_text("task,subject\nWhere is it?,ann\nWhere is it?,bob\nWhere is it?,\nAnd mine?,")
    assert batch(server.will(*["Here."] * 4), "--team", "auto").code == 0
    assert ["her neighbour" in server.sent(number) for number in range(4)] == [True, False, False, False]
    subjects = [Home.of(Settings()).runs.find(line["run_id"]).subject for line in results().values()]
    assert (subjects[:2], len(set(subjects) - {None})) == (["ann", "bob"], 4)
