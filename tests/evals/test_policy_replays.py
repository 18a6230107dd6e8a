import csv
import json

import pytest

from support.command import command
from support.triage import BagOfWords, tickets


@pytest.fixture(autouse=True)
def quick_encoder(monkeypatch):
    monkeypatch.setattr("evomagentic.evals.policy_replays.SentenceEmbedder", lambda name: BagOfWords())


def write_csv(path, header, rows):
    with path.open("w", newline="") as file:
        csv.writer(file).writerows([header, *rows])


def test_decisions_are_measured_on_the_test_part_of_the_official_files_and_reported_again(tmp_path):
    write_csv(tmp_path / "train.csv", ["text", "category"], tickets(200))
    write_csv(tmp_path / "test.csv", ["text", "category"], [(text, "other") for text, _ in tickets(20, seed=1)])
    options = ("--data", tmp_path, "--out", tmp_path / "out", "--max-error", 0.05, "--json")
    figures = {one["name"]: one for one in command("eval", "banking77-decisions", *options).json["figures"]}
    assert figures["Taken"]["low"] > 0.4 and figures["Wrong, of those taken"]["value"] == 1
    assert "Wrong, of those taken" in command("report", tmp_path / "out").out


@pytest.mark.slow
def test_routing_is_measured_over_seeds_and_plotted(tmp_path):
    lines = [{"task": text, "cheap": False, "strong": True} for text, _ in tickets(80)]
    (tmp_path / "mmlu.jsonl").write_text("\n".join(map(json.dumps, lines)))
    done = command("eval", "routellm", "--data", tmp_path, "--out", tmp_path / "out", "--repeats", 2, "--json")
    share, loss = done.json["figures"][:2]
    assert share["of"] == 2 and share["value"] == pytest.approx(loss["value"]) and share["value"] < 0.1
    assert "REINFORCE" in (tmp_path / "out" / "routing.svg").read_text()


def test_a_replay_is_no_part_of_a_mix(tmp_path):
    assert "Evaluate it alone" in command("eval", "gsm8k,routellm", "--out", tmp_path).err
