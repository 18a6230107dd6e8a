import json
from pathlib import Path

import pytest

from support.command import command
from support.scripted import plan, solved
from support.server import error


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
