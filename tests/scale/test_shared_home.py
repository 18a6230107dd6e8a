"""Machines that share PostgreSQL, each stood for by a folder, and the move there from SQLite."""

import os
import threading
from pathlib import Path

import pytest
from sqlalchemy import insert

from evomagentic import Settings
from evomagentic.backends.storage import tables
from evomagentic.backends.storage.home import Home
from evomagentic.backends.storage.log import Log
from evomagentic.core.episode import Fact
from support.command import command
from support.engines import eventually
from support.memory_tasks import files_holding
from support.routing_tasks import shown
from support.scripted import done, passed, plan, program, solved
from support.skill_tasks import learned_totals, skill_model, summing, total
from support.workload import audit, batch_of, results, rows, write_tasks

pytestmark = pytest.mark.settings(team="always", single_user=True)


@pytest.mark.slow
def test_a_skill_is_made_from_files_that_other_machines_were_given(postgres, tmp_path):
    model = skill_model(coder=summing)
    for seed, region in enumerate(("North", "South", "North", "East")):
        result = total(model, seed + 1, region, settings={"home": tmp_path / str(seed)})
    assert result.used.skill and result.correct and not list(tmp_path.glob("*/**/skill.py"))


def test_a_folder_reaches_another_machine_as_it_is(postgres, tmp_path, monkeypatch):
    monkeypatch.setattr("evomagentic.backends.storage.run_folders._PART", 1000)
    one, other = (Home.of(Settings(home=tmp_path / name)).folders for name in ("one", "other"))
    (tmp_path / "private").write_text("of the host")
    here, there = one.path("abc"), other.path("abc")
    (here / "empty").mkdir(parents=True)
    (here / (odd := os.fsdecode(b"caf\xe9 100%"))).write_bytes(content := os.urandom(3500))
    (here / "link").symlink_to(tmp_path / "private")
    (here / "changes").write_text("first")
    one.send("abc")
    other.fetch("abc")
    assert (there / odd).read_bytes() == content and (there / "empty").is_dir() and (there / "link").is_symlink()
    assert not any(b"of the host" in row.content for row in rows(tables.run_files))

    (there / odd).unlink()
    (there / "link").unlink()
    (there / "link").write_text("now a file")
    other.send("abc")
    one.fetch("abc")
    assert sorted(path.name for path in here.iterdir()) == ["changes", "empty", "link"]
    assert ((here / "link").read_text(), (tmp_path / "private").read_text()) == ("now a file", "of the host")


def test_forgetting_reaches_the_database_and_then_the_other_machines(server, postgres, tmp_path):
    Path("words.txt").write_text("quokka")
    server.will(plan("coder"), program("print(open('words.txt').read())"), done(""), passed(), *solved())
    run_id = command("run", "Read it.", "--file", "words.txt", "--learn", "all", "--json", *server.flags).json["run_id"]
    assert files_holding("quokka") and command("memory", "forget", run_id, "--home", tmp_path / "other").code == 0
    with Home.of(Settings()).engine.connect() as connection:
        names = [*tables.metadata.tables, "checkpoints", "checkpoint_blobs", "checkpoint_writes"]
        assert "quokka" not in str([connection.exec_driver_sql(f"SELECT * FROM {name}").all() for name in names])
    command("run", "What is 6 times 7?", *server.flags)
    assert files_holding("quokka") == []


def test_an_event_never_becomes_visible_after_a_later_one(either_database):
    engine = Home.of(Settings()).engine
    later = threading.Thread(target=Log(engine, "default").add_fact, args=(None, Fact(id="f1", text="Later.")))
    with engine.begin() as connection:
        connection.execute(insert(tables.events).values(key="k", namespace="default", kind="fact", time=0, body={}))
        later.start()
        later.join(0.5)
        assert rows(tables.events) == []
    later.join()
    assert len(rows(tables.events)) == 2


def test_a_lock_keeps_out_threads_and_is_let_go(either_database):
    one, other, found = Home.of(Settings()), Home.of(Settings()), []
    with one.holding("a"):
        (thread := threading.Thread(target=lambda: found.extend([other.is_held("a"), other.is_held("b")]))).start()
        thread.join()
    assert (found, other.is_held("a")) == ([True, False], False)


def test_a_lock_is_taken_again_after_a_restart(postgres):
    def held():
        with home.engine.connect() as connection:
            return connection.exec_driver_sql("SELECT count(*) FROM pg_locks WHERE locktype = 'advisory'").scalar()

    with (home := Home.of(Settings())).holding("a"):
        postgres.crash()
        postgres.start()
        assert eventually(held) == 1
    assert held() == 0


@pytest.mark.slow
def test_a_move_brings_runs_files_checkpoints_and_learning(workload_server, postgres, monkeypatch, tmp_path):
    monkeypatch.delenv("EVOMAGENTIC_DATABASE")
    write_tasks(8)
    command(*batch_of(workload_server))
    Path("notes.txt").write_text("mine")
    paused = command("run", "Double 21.", "--file", "notes.txt", "--review", "--json", *workload_server.flags).json[
        "run_id"
    ]
    listings = [("runs", "list"), ("memory", "list"), ("policy", "show")]
    before = [command(*listing, "--json").json for listing in listings]
    moved = command("move", "--database", postgres.url, "--json")
    assert (moved.code, moved.json["runs"], moved.json["skills"]) == (0, 9, 1), moved.err
    assert "already" in command("move", "--database", postgres.url).err

    monkeypatch.setenv("EVOMAGENTIC_DATABASE", postgres.url)
    monkeypatch.setenv("EVOMAGENTIC_HOME", str(tmp_path / "elsewhere"))
    assert [command(*listing, "--json").json for listing in listings] == before
    assert command("resume", paused, "--answer", "yes").out.strip() == "42"
    assert [path.read_text() for path in tmp_path.glob("elsewhere/**/notes.txt")] == ["mine"]
    command("memory", "forget", paused)
    write_tasks(10)
    assert command(*batch_of(workload_server)).code == 0 and results()[8]["used"]["skill"]
    assert shown()["updates"] == before[2]["updates"] + 1
    audit(results(), workload_server)


def test_a_move_leaves_no_edit_of_a_skill_behind(postgres, monkeypatch):
    monkeypatch.delenv("EVOMAGENTIC_DATABASE")
    learned_totals()
    (code,) = Settings().home.glob("skills/*/*/skill.py")
    code.write_text(code.read_text() + "# Mine.\n")
    assert "has edits" in command("move", "--database", postgres.url).err


@pytest.mark.parametrize(
    "address", ["mysql://team:hunter2@", "postgresql://a:hunter2@/x?odd", "postgresql://a:b/hunter2@/x"]
)
def test_a_bad_address_is_refused_without_its_password(address):
    outcome = command("runs", "list", "--database", address)
    assert outcome.code == 2 and "database" in outcome.err and "hunter2" not in outcome.err
