"""What a run made stays, and can be found, until the user asks for it to go."""

import time
from pathlib import Path

import pytest

from evomagentic import Settings
from support.command import command
from support.scripted import done, program
from support.skill_tasks import ask, skill_model

pytestmark = pytest.mark.settings(team="always")


def made_a_report():
    Path("notes.txt").write_text("Sales rose.")
    model = skill_model(coder=program("open('report.txt', 'w').write('Up.')\nprint('ok')"), progress=done("ok"))
    return ask(model, "Write a report.", files=[Path("notes.txt").absolute()], settings={"learn": "none"})


def test_a_made_file_outlives_pruning_until_the_user_asks(monkeypatch):
    [report] = map(Path, made_a_report().files)
    later = time.time() + 31 * 86400
    monkeypatch.setattr(time, "time", lambda: later)
    made_a_report()
    assert report.read_text() == "Up."
    assert [path.name for path in report.parents[1].rglob("*")] == ["workspace", "report.txt"]
    assert command("runs", "prune", "--json").json == {"pruned": 1}
    assert not report.exists()


def test_a_moved_home_names_its_files_where_they_now_are(tmp_path):
    run_id = made_a_report().run_id
    moved = Settings().home.rename(tmp_path / "moved")
    [report] = map(Path, command("runs", "show", run_id, "--home", str(moved), "--json").json["files"])
    assert report.is_relative_to(moved) and report.read_text() == "Up."
