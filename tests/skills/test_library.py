"""The folders, importing and exporting, and the gate as a person meets it."""

import io
import json
import shutil
import tarfile
import zipfile
from pathlib import Path

import pytest
from skills_ref import validate

from evomagentic.skills import running
from evomagentic.skills.skill import Parameter
from support.command import command, needs_bubblewrap
from support.scripted import script, solved
from support.skill_tasks import (
    LISTS,
    NOTICES,
    ask,
    learned_sorting,
    learned_totals,
    skill_model,
    skills,
    sort,
    total,
    written,
)

pytestmark = pytest.mark.settings(team="always", single_user=True)

TESTS = [{"task": f"Double {n}.", "arguments": {"n": n}, "answer": 2 * n} for n in (17, 40)]
DOUBLE = "def solve(n):\n    return 2 * n\n"


def imported(server, path, *flags):
    return command("skills", "import", path, *server.flags, *flags)


def test_a_skill_is_a_folder_in_the_agent_skills_format():
    total(learned_totals(), 4)
    folder = Path(skills()[0]["folder"])
    names = {"manifest.json", "skill.py", "tests.json", "SKILL.md", "stats.json", "experience.jsonl"}
    assert ({path.name for path in folder.iterdir()}, validate(folder)) == (names, [])
    headings = [line[3:] for line in (folder / "SKILL.md").read_text().splitlines() if line.startswith("## ")]
    assert headings == [
        "Purpose",
        "When to use",
        "Inputs",
        "Workflow",
        "Tools",
        "Constraints",
        "Examples",
        "Output format",
    ]
    assert json.loads((folder / "stats.json").read_text())["right"] == 1
    assert json.loads((folder / "experience.jsonl").read_text())["kind"] == "answered"
    assert "sales.csv" in json.loads((folder / "manifest.json").read_text())["preconditions"]["file_names"]
    shutil.rmtree(folder)
    assert Path(skills()[0]["folder"], "skill.py").exists()


@pytest.mark.parametrize(("target", "flags"), [("out", []), ("out.zip", ["--with-data"])])
def test_an_exported_skill_answers_in_another_home_for_every_subject(server, target, flags, tmp_path):
    model = learned_totals()
    assert command("skills", "export", "--out", target, *flags).code == 0
    assert flags or {path.name for path in Path(target).glob("*/*")} == {"SKILL.md", "manifest.json", "skill.py"}
    assert "exists already" in command("skills", "export", "--out", target).err
    assert imported(server, target, "--home", tmp_path / "other").code == 0
    result = total(model, 8, "East", settings={"home": tmp_path / "other", "subject": "ann"})
    assert (bool(result.used.skill), result.correct, result.usage.calls) == (True, True, 1)


def test_an_edit_passes_the_gate_before_it_runs_and_a_bad_one_is_kept_but_not_used():
    model = learned_sorting(trusted=True)
    code = Path(skills()[0]["folder"], "skill.py")
    (code.parent / "notes.txt").write_text("mine")
    good = code.read_text()
    code.write_text(broken := good.replace("sorted(", "list("))
    for told in (True, False):
        assert sort(model, LISTS[3]).correct
        assert any("The edit to sort-words-alphabetically is not used" in notice for notice in NOTICES) is told
    assert (code.read_text(), skills()[0]["edit"]) == (broken, "rejected")
    code.write_bytes(b"\xef\xbb\xbf" + f"# Mine.\n{good}".replace("\n", "\r\n").encode())
    assert sort(model, LISTS[3]).correct
    assert [(s["version"], s["by_person"], s["trusted"], s["edit"]) for s in skills()] == [(2, True, False, None)]
    assert (code.parent / "notes.txt").read_text() == "mine"


def test_a_new_version_keeps_the_backups_that_a_person_put_in_the_folder(server):
    imported(server, written("double", DOUBLE, TESTS))
    folder = Path(skills()[0]["folder"])
    (folder / "backup").mkdir()
    for name in ("skill.py", "tests.json"):
        shutil.copy(folder / name, folder / "backup")

    (folder / "skill.py").write_text(DOUBLE.replace("2 * n", "n + n"))
    imported(server, folder)

    assert skills()[0]["version"] == 2
    assert {path.name for path in (folder / "backup").iterdir()} == {"skill.py", "tests.json"}
    assert (folder / "backup/skill.py").read_text() == DOUBLE


@pytest.mark.parametrize(
    ("code", "reason"),
    [
        ("def solve(n):\n    return 34", "fails a test"),
        ("def solve(n):\n    return {17: 34, 40: 80}[n]", "hard-coded"),
        ("def solve(n):\n    while True:\n        pass", "endless loop"),
        ("def solve(n):\n    while n:\n        n += 1\n    return n", "second"),
        ("import socket\ndef solve(n):\n    return 2 * n", "imports socket"),
        ("from urllib.request import urlopen\ndef solve(n):\n    return 2 * n", "imports urllib"),
        ("import pandas\ndef solve(n):\n    return pandas.read_csv('http://127.0.0.1/x')", "reaches outside"),
        ("def solve(n):\n    open('/etc/hostname')\n    return 2 * n", "reaches outside"),
        ("import os\ndef solve(n):\n    return 2 * n + len(os.environ) * 0", "os.environ"),
        ("def solve(n):\n    return eval(f'2 * {n}')", "uses eval"),
        ("from datetime import date\ndef solve(n):\n    date.today()\n    return 2 * n", "uses today"),
        ("def double(n):\n    return 2 * n", "has to define solve(n)"),
        ("def solve(n:", "not Python"),
    ],
)
def test_the_gate_rejects(server, monkeypatch, code, reason):
    monkeypatch.setattr(running, "_TEST_SECONDS", 1 if "while" in code else 15)
    outcome = imported(server, written("double", code, TESTS))
    assert (outcome.code, server.requests, skills()) == (1, [], [])
    assert reason in outcome.err


@needs_bubblewrap
def test_code_that_hides_a_path_from_the_inspection_does_not_find_the_file(server, tmp_path):
    (private := tmp_path / "factor").write_text("2")
    code = f"def solve(n):\n    return n * int(open({str(private)[::-1]!r}[::-1]).read())\n"
    assert "FileNotFoundError" in imported(server, written("double", code, TESTS)).err


def test_the_gate_rejects_a_duplicate_and_a_single_test(server):
    assert imported(server, written("double", DOUBLE, TESTS)).code == 0
    assert "a duplicate of double" in imported(server, written("twice", DOUBLE.replace("2 * n", "n + n"), TESTS)).err
    assert "two tests with different answers" in imported(server, written("once", DOUBLE, TESTS[:1])).err
    assert ask(skill_model(), "Double -21.").answer == "-42"


def test_a_new_version_has_to_pass_the_old_ones_tests(server):
    imported(server, written("double", DOUBLE, TESTS))
    tests = [{"task": f"Double {n}.", "arguments": {"n": n}, "answer": 2 * n} for n in (1, 3)]
    outcome = imported(server, written("double", "def solve(n):\n    return (n + n) % 10\n", tests))
    assert "a test that the last version did" in outcome.err


def test_a_skill_without_code_is_guidance_for_the_agents_of_related_tasks(server):
    Path("notes").mkdir()
    front = "---\nname: release-notes\ndescription: How to write release notes for a new version.\n---\n"
    Path("notes/SKILL.md").write_bytes(
        b"\xef\xbb\xbf" + f"{front}Lead with what breaks.\n".replace("\n", "\r\n").encode()
    )
    assert (imported(server, "notes").code, server.requests) == (0, [])
    for task, related in (("Write the release notes for version 2.", True), ("What is 6 times 7?", False)):
        model = script(*solved())
        ask(model, task)
        assert ("Lead with what breaks." in model.sent("researcher")) is related


def archive(kind, entries):
    if kind == "zip":
        with zipfile.ZipFile("in.zip", "w") as zipped:
            for name, text in entries.items():
                zipped.writestr(name, text)
        return "in.zip"
    with tarfile.open("in.tar.gz", "w:gz") as tar:
        for name, text in entries.items():
            member = tarfile.TarInfo(name)
            member.size = len(text)
            tar.addfile(member, io.BytesIO(text.encode()))
    return "in.tar.gz"


@pytest.mark.parametrize("kind", ["zip", "tar"])
@pytest.mark.parametrize(
    ("entries", "message"),
    [
        ({"../escaped/SKILL.md": "---\nname: x\ndescription: y\n---\n"}, "points outside"),
        ({"a/SKILL.md": "---\nname: ../../escaped\ndescription: y\n---\n"}, "a skill's name is"),
        ({"a/SKILL.md": "No front matter."}, "has to start with front matter"),
        ({"a/SKILL.md": "---\nname: x\n---\n"}, "description is missing"),
        ({"a/SKILL.md": "---\nname: x\ndescription: y\n---\n", "a/skill.py": DOUBLE}, "has no tests.json"),
        (
            {
                "a/SKILL.md": "---\nname: x\ndescription: y\n---\n",
                "a/skill.py": DOUBLE,
                "a/tests.json": '[{"task": "t", "answer": "a", "files": {"../escaped": "x"}}]',
            },
            "not a plain file name",
        ),
        ({"readme.txt": "x"}, "holds no skill"),
    ],
)
def test_a_bad_archive_is_named_and_writes_nothing(server, tmp_path_factory, kind, entries, message):
    outcome = imported(server, archive(kind, entries))
    assert (outcome.code, skills()) == (2, [])
    assert message in outcome.err
    assert not list(Path.cwd().parent.glob("escaped*"))


def test_a_slip_in_a_command_is_named(server):
    assert "There is no skill 'x'" in command("skills", "show", "x").err
    assert "no skills to export" in command("skills", "export", "--out", "out").err
    Path("x.zip").write_text("not an archive")
    assert "not a readable zip or tar" in imported(server, "x.zip").err
    imported(server, written("double", DOUBLE, TESTS))
    assert "has no version 3" in command("skills", "pin", "double", "--version", 3).err
    assert "return 2 * n" in command("skills", "show", "double").out
    assert "probation" in command("skills", "list").out


def test_a_comma_in_a_number_only_separates_thousands():
    amount = Parameter(name="amount", type="number")
    assert [amount.read(text) for text in ("1,234.50", "-12,345,678", "1,00,000")] == [1234.5, -12345678, 100000]
    for text in ("4,50", "1.234,50", "0,125"):
        with pytest.raises(ValueError, match="comma"):
            amount.read(text)
