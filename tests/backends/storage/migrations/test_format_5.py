"""A home and export files that the second release wrote. `tests/homes/make_format_5.py` says what is in them."""

import json
import shutil
from pathlib import Path

import pytest

from evomagentic import Settings
from evomagentic.backends.storage.home import Home
from evomagentic.backends.storage.traces import Traces
from support import order_desk
from support.command import command

SAMPLE = Path(__file__).parents[3] / "homes" / "format_5.zip"


@pytest.fixture
def then(monkeypatch):
    """Opens the sample. Gives what the release's commands showed of it."""
    shutil.unpack_archive(SAMPLE)
    monkeypatch.setenv("EVOMAGENTIC_HOME", str(Path("home").absolute()))
    monkeypatch.setenv("EVOMAGENTIC_KEEP_DAYS", "0")
    return json.loads(Path("listed.json").read_text())


def shown(*arguments):
    outcome = command(*arguments, "--json")
    assert outcome.code == 0, outcome.err
    return outcome.json


def fields(rows, *names):
    return sorted(json.dumps([row.get(name) for name in names]) for row in rows)


def assert_it_has_learned(listed, *flags):
    for listing, names in (("memory", ("id", "kind", "text", "subject")), ("skills", ("id", "name", "version"))):
        assert fields(shown(listing, "list", *flags), *names) == fields(listed[listing], *names)


@pytest.mark.parametrize("namespace", ["default", "desk"])
def test_its_runs_memories_and_skills_are_all_there(then, namespace):
    listed, flags = then.get(namespace, then), ("--namespace", namespace)
    names = "run_id", "task", "answer", "status", "correct", "subject", "verified_by"
    now = shown("runs", "list", "--limit", len(listed["runs"]), *flags)
    assert fields(now, *names) == fields(listed["runs"], *names)
    assert_it_has_learned(listed, *flags)
    assert command("stats", *flags).code == command("runs", "why", now[0]["run_id"], *flags).code == 0


def test_its_traces_read_whole_and_can_be_forgotten(then):
    with Home.of(Settings()).engine.connect() as connection:
        confirmed, follow_up = Traces(connection, "desk").many(
            [then["examples"][n] for n in ("confirmed", "follow-up")]
        )
    assert order_desk.as_told(confirmed) == order_desk.refund_told(115)
    assert any(message.text.endswith("Scanned at depot 599.") for message in follow_up.history)
    shown("memory", "forget", "--subject", "dana", "--namespace", "desk")
    assert not any(b"Scanned at depot" in path.read_bytes() for path in Path("home").rglob("*") if path.is_file())


@pytest.mark.slow
def test_its_exports_import_whole(then, monkeypatch):
    monkeypatch.setenv("EVOMAGENTIC_HOME", str(Path("another").absolute()))
    shown("import", "desk-all-subjects.zip", "--namespace", "desk")
    assert_it_has_learned(then["desk"], "--namespace", "desk")
    shown("import", "learned.zip")
    assert_it_has_learned({**then, "memory": [entry for entry in then["memory"] if not entry["subject"]]})
    assert shown("import", "desk.zip", "--namespace", "public")["counts"]["skills"] == 2
