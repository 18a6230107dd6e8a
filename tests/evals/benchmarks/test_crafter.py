"""Crafter, on the real game and a scripted player."""

import json
import re

import pytest

from evomagentic.evals.benchmarks.stream import load_stream
from evomagentic.evals.records import Record, read_records
from evomagentic.evals.report.results import achievements
from support.command import command
from support.server import Says

MAKERS = {"wood": "collect_wood", "table": "place_table"}


def player(request):
    """It goes for the goal, and backs up to what that lacks."""
    messages = request["messages"]
    goal = re.search(r"until you ([\w ]+)", json.dumps(messages).rpartition("Play Crafter")[2])[1].replace(" ", "_")
    called = [message["tool_calls"][0]["function"]["name"] for message in messages if message.get("tool_calls")]
    last = messages[-1]["content"]
    if called[-1:] == [goal] and last.startswith("Done"):
        return "I have it."
    name = MAKERS[lacking[1]] if (lacking := re.match(r"That needs \w+ (\w+)", last)) else goal
    return Says(calls=[(name, {"count": 3} if name == "collect_wood" else {})])


def test_each_episode_is_a_new_world_and_the_report_scores_its_achievements(server, tmp_path):
    options = ("-n", 2, "--out", tmp_path, "--no-cache", "--json", *server.will(otherwise=player).flags)
    outcome = command("eval", "crafter:make_wood_pickaxe", *options)
    runs = {(record.condition, record.position): record for record in read_records(tmp_path)}
    assert outcome.code == 0 and all(record.correct for record in runs.values())
    calls = {name: [runs[name, episode].usage.calls for episode in (0, 1)] for name in ("create-agent", "default")}
    assert calls == {"create-agent": [6, 6], "default": [6, 6]}
    scores = [round(one["score"], 2) for one in outcome.json["phases"][0]["achievements"]]
    assert scores == [round(101 ** (3 / 22) - 1, 2)] * 2
    assert "place_table" in command("report", tmp_path).out


def test_the_tools_go_down_to_stone_by_the_games_own_rules():
    stream = load_stream("crafter:make_stone_pickaxe", None, 1, seed=0)
    game, (example,) = stream.environment(), stream.examples
    tools = {tool.name: tool for tool in game.tools()}
    game.reset(example)
    assert tools["collect_stone"].invoke({}).startswith("That needs 1 wood_pickaxe.")
    assert tools["collect_wood"].invoke({"count": 0}) == "The count is from 1 to 9."
    assert not game.grade(example, done=True).correct
    assert tools["collect_wood"].invoke({"count": 4}).startswith("Done. You have: 4 wood.")
    for name in ("place_table", "make_wood_pickaxe", "collect_stone", "make_stone_pickaxe"):
        assert tools[name].invoke({}).startswith("Done"), name
    grade = game.grade(example, done=False)
    assert grade.correct and grade.achievements.keys() == tools.keys()


def test_goals_take_turns_in_worlds_that_the_seed_chooses():
    first, again, other = (load_stream("crafter", None, 23, seed).examples for seed in (0, 0, 1))
    assert first == again != other
    assert len({example.expected for example in first}) == 22 and first[22].expected == first[0].expected
    with pytest.raises(ValueError, match="no achievement fly"):
        load_stream("crafter:fly", None, 1, 0)


def test_the_score_is_the_geometric_mean_of_the_rates():
    unlocked = [{"a": True, "b": True, "c": False}, {"a": True, "b": False, "c": False}]
    records = [Record(condition="x", position=0, benchmark="b", id="1", task="", achievements=one) for one in unlocked]
    assert achievements(records).score == pytest.approx((101 * 51 * 1) ** (1 / 3) - 1)


def test_the_estimate_allows_for_an_episode_of_many_calls(server, tmp_path):
    options = ("-n", 1, "--conditions", "default", "--out", tmp_path, "--estimate", "--json", *server.flags)
    low, high = command("eval", "crafter:collect_diamond", *options).json.values()
    assert low["calls"] > 1 and high["calls"] > 20
