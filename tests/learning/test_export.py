import json
import zipfile
from pathlib import Path

import pytest

from evomagentic import Settings
from evomagentic.backends.storage.home import Home
from evomagentic.backends.storage.learned_rows import read_rows
from support.command import command
from support.memory_tasks import coded, everything_sent, memories, run
from support.routing_tasks import MisroutedTeam
from support.skill_tasks import learned_sorting, skill_model, skills, sort
from support.teaching_tasks import TEACHING, ask, digits, graph

pytestmark = pytest.mark.settings(team="always", single_user=True)


def learned(home):
    with Home(Path(home).absolute()).engine.connect() as connection:
        return read_rows(connection, "served")


def changed(change, name="learned.json"):
    with zipfile.ZipFile("learned.zip") as source, zipfile.ZipFile("changed.zip", "w") as target:
        for entry in source.namelist():
            if entry == name:
                change(value := json.loads(source.read(entry)))
            target.writestr(entry, json.dumps(value) if entry == name else source.read(entry))
    return command("import", "changed.zip", "--namespace", "served")


@pytest.mark.slow
@pytest.mark.parametrize("home", ["elsewhere", None], ids=["another home", "the same home"])
def test_an_imported_namespace_gives_the_same_requests_and_stays_as_it_is(home):
    command("memory", "add", "Our fiscal year starts in April.")
    digits(987, learn="all"), digits(4561, learn="all"), digits(333, learn="all", subject="customer")
    learned_sorting(trusted=True, settings={"learn": "all"})
    assert command("export", "learned.zip", "--all-subjects").code == 0
    there = {"home": Path(home).absolute() if home else Settings().home, "namespace": "served"}
    flags = ("--home", there["home"], "--namespace", "served")
    imported = command("import", "learned.zip", "--json", *flags)
    assert imported.json["counts"]["skills"] == 1 and imported.json["counts"]["policy_updates"] == 6

    before = learned(there["home"])
    for scope in ({}, {"subject": "customer"}):
        (_, here), (result, served) = (digits(55, learn="auto", frozen=True, **scope, **where) for where in ({}, there))
        assert served.requests == here.requests and result.correct and not TEACHING & set(served.roles)
    result = sort(skill_model(), "kiwi lime date", settings={"learn": "auto", "frozen": True, **there})
    assert (result.correct, result.usage.calls) == (True, 0)
    assert learned(there["home"]) == before
    assert MisroutedTeam(**there).weights() == MisroutedTeam().weights()
    assert len(graph(*flags)["edges"]) == len(graph()["edges"]) and skills(*flags)[0]["trusted"]

    (older,) = (entry["id"] for entry in memories(*flags) if entry["kind"] == "fact")
    newer = command("memory", "add", "Our fiscal year starts in July.", "--replaces", older, "--json", *flags).json
    assert [entry["superseded_by"] for entry in memories(*flags) if entry["kind"] == "fact"] == [None, newer["id"]]
    assert "has learned things of its own" in command("import", "learned.zip", *flags).err


def test_a_paused_skill_stays_paused_and_an_imported_subject_can_be_forgotten():
    model = learned_sorting(settings={"learn": "all"})
    command("feedback", sort(model, "kiwi lime date", confirmed=False, settings={"learn": "all"}).run_id, "--bad")
    ask("Add up the digits of the number 987, Quillfeather.", "24", learn="all", subject="customer")
    command("export", "learned.zip", "--all-subjects")
    flags = ("--home", Path("elsewhere").absolute())
    command("import", "learned.zip", *flags)
    assert skills(*flags)[0]["state"] == "paused"
    assert command("memory", "forget", "--subject", "customer", *flags).code == 0
    assert not any(b"Quillfeather" in path.read_bytes() for path in flags[1].rglob("*") if path.is_file())


def test_a_file_of_format_1_imports_whole_and_its_subjects_stay_out_of_the_next_export():
    assert command("import", Path(__file__).parents[1] / "homes" / "export_format_1.zip").code == 0
    assert sorted(memory["kind"] for memory in memories()) == ["correction", "experience", "experience", "fact"]
    assert "April" in everything_sent("When does our fiscal year end?")
    (sales := Path("sales_02.csv").absolute()).write_text("region,amount\nNorth,1250\n")
    assert "in cents" in everything_sent("What is the total amount?", files=[sales])
    sales.write_text("vendor,amount\nAcme,12.50\n")
    assert "in cents" not in everything_sent("What is the total amount?", files=[sales])
    asked = "Sort these words alphabetically: tin zinc"
    assert "quokka" in run(coded("print(1)", "1"), asked, context={"subject": "ann"}, frozen=True)[1].sent("coder")
    command("export", "again.zip")
    with zipfile.ZipFile("again.zip") as archive:
        assert b"quokka" not in archive.read("learned.json")


@pytest.mark.slow
def test_a_file_that_is_damaged_newer_or_hostile_is_refused_whole():
    learned_sorting(settings={"learn": "all"})
    command("export", "learned.zip")
    Path("cut.zip").write_bytes(Path("learned.zip").read_bytes()[:5000])
    own = skills()

    def networking(rows):
        rows["skill_versions"][0]["body"]["code"] += "\nimport socket"

    refusals = {
        "not a whole file": command("import", "cut.zip", "--namespace", "served"),
        "no such file": command("import", "missing.zip"),
        "from a newer evomagentic": changed(lambda about: about.update(format=99), "manifest.json"),
        "it lacks 'accounts'": changed(lambda rows: rows.pop("accounts")),
        "the gate rejects its skill": changed(networking),
        "which it does not hold": changed(lambda rows: rows["skills"].clear()),
        "is not of the type": changed(lambda rows: rows["rewards"][0].update(reward="much")),
        "its policy cannot be loaded": changed(lambda policy: policy.update(inputs=7), "policy.json"),
        "has learned nothing": command("export", "empty.zip", "--namespace", "served"),
    }
    assert [(cause, o.err) for cause, o in refusals.items() if o.code != 2 or cause not in o.err] == []
    assert skills() == own
