import itertools
import sqlite3

import pytest

from evomagentic import Settings, feedback
from support.command import command
from support.memory_tasks import SORT, coded, everything_sent, files_holding, memories, run, sorted_by_program
from support.scripted import done, onward, passed, plan, solved

pytestmark = pytest.mark.settings(team="always", single_user=True)

SCOPES = [("acme", "ann"), ("acme", "bob"), ("acme", None), ("other", "ann"), ("acme/../other", "ann")]


def test_a_marker_never_leaves_its_namespace_and_subject():
    for number, (namespace, subject) in enumerate(SCOPES):
        context = {"namespace": namespace, "subject": subject}
        result, _ = sorted_by_program(f"pear quokka{'x' * number}z", context=context, task_type="sorting")
        feedback(result.run_id, True, note=f"When you sort, quokka{'x' * number}z is a word.")
    for own, (namespace, subject) in enumerate(SCOPES):
        replies = [plan("coder"), "no", onward("memory", "Sort words like quokka."), done("a"), passed()]
        context = {"namespace": namespace, "subject": subject}
        _, model = run(replies, SORT.format("tin zinc"), frozen=True, context=context, task_type="sorting")
        sent = "\n".join(map(model.sent, range(5)))
        assert [number for number in range(len(SCOPES)) if f"quokka{'x' * number}z" in sent] == [own]


def test_secrets_reach_neither_the_log_nor_the_memories_nor_a_later_prompt():
    key, password = "sk-" + "a1B2" * 8, "hunter2-Zebra"
    task = SORT.format(f"pear fig. My key is {key} and the password is {password}.")
    result, _ = run(coded(f"login = {password!r}\nprint('fig pear')", "fig pear"), task)
    feedback(result.run_id, True, note=f"Sort with the key {key}.")
    command("memory", "add", f"The sorting service's password is {password}.")
    _, model = sorted_by_program("pear fig. My key is lost and the password is unknown.")
    assert "[redacted]" in model.sent("coder")
    with sqlite3.connect(Settings().home / "evomagentic.db") as connection:
        learned = [
            line
            for line in connection.iterdump()
            if not line.startswith(('INSERT INTO "runs"', 'INSERT INTO "journal"'))
        ]
    for secret, text in itertools.product(
        (key, password), ("\n".join(learned), model.sent("plan"), model.sent("coder"))
    ):
        assert secret not in text


@pytest.fixture
def marked(server, tmp_path):
    """A run of the command whose task, file, program and note hold a marker, and a later run that searched memory."""
    (attached := tmp_path / "words.txt").write_text("quokka\n")
    flags = [*server.flags, "--learn", "memory", "--subject", "ann", "--json"]
    server.will(*coded("print(open('words.txt').read(), 'quokka')", "fig"))
    first = command("run", SORT.format("fig quokka"), "--file", attached, *flags).json["run_id"]
    command("feedback", first, "--good", "--note", "When you sort words, wombat goes last.")
    (attached := tmp_path / "words.txt").write_text("other\n")
    server.will(plan("researcher"), '{"reply": "a"}', onward("memory", "How are words sorted?"), done("a"), passed())
    second = command("run", SORT.format("fig lime"), "--file", attached, *flags).json["run_id"]
    assert "quokka" in command("runs", "show", second).out
    assert {path.parts[0].split("-")[0] for path in files_holding("quokka")} == {
        "evomagentic.db",
        "checkpoints.db",
        "runs",
    }
    return first, second


@pytest.mark.parametrize("what", ["run", "experience", "subject"])
def test_forgetting_leaves_no_byte_of_the_text_in_the_home(marked, what):
    first, second = marked
    kept, _ = sorted_by_program("zinc tin", context={"subject": "bob"})
    experience = next(m["id"] for m in memories() if m["kind"] == "experience" and first in m["runs"])
    named = {"run": [first[:8]], "experience": [experience], "subject": ["--subject", "ann"]}[what]
    gone = command("memory", "forget", *named, "--json").json
    assert files_holding("quokka") == files_holding("wombat") == []
    assert (set(gone["runs"]), gone["shown_to"]) == (
        ({first, second}, []) if what == "subject" else ({first}, [second])
    )
    assert command("runs", "show", first).code == 2
    assert command("runs", "show", kept.run_id).code == 0
    assert "zinc tin" in sorted_by_program("gold lead", context={"subject": "bob"})[1].sent("coder")


def test_forgetting_a_correction_keeps_its_run_and_the_verdict(marked):
    first, _ = marked
    command("memory", "forget", next(m["id"] for m in memories() if m["kind"] == "correction"))
    assert files_holding("wombat") == []
    assert command("runs", "show", first, "--json").json["outcome"] == {
        "good": True,
        "source": "feedback",
        "answer": None,
        "note": "",
    }


def test_forgetting_a_fact_takes_it_out_of_the_experiences_that_repeated_it():
    fact = command("memory", "add", "When you sort words, wombat goes last.", "--json").json["id"]
    result, _ = run(coded("last = 'wombat'\nprint('a b')", "a b"), SORT.format("b a"))
    assert command("memory", "forget", fact, "--json").json["shown_to"] == [result.run_id]
    feedback(result.run_id, True)
    assert "wombat" not in str(memories())


@pytest.mark.slow
def test_forgetting_a_run_reaches_what_was_recalled_of_it_before_it_was_overturned():
    first, _ = sorted_by_program("pear quokka")
    second, _ = run(solved(), SORT.format("zinc tin"))
    feedback(first.run_id, False)
    assert command("memory", "forget", first.run_id, "--json").json["shown_to"] == [second.run_id]
    assert files_holding("quokka") == []


def test_a_run_that_is_forgotten_while_it_works_leaves_nothing_learned():
    def forgetting(messages):
        assert command("memory", "forget", "--subject", "ann").code == 0
        return "quokka"

    result, _ = run(
        [plan("researcher"), forgetting, done("quokka"), passed()], "Name an animal.", context={"subject": "ann"}
    )
    assert (result.answer, memories(), command("runs", "list", "--json").json) == ("quokka", [], [])


def test_forgetting_one_run_of_an_experience_leaves_the_others():
    first, _ = sorted_by_program("pear quokka")
    second, _ = sorted_by_program("zinc tin")
    command("memory", "forget", first.run_id)
    (memory,) = memories()
    assert memory["runs"] == [second.run_id]
    assert "zinc tin" in memory["text"]
    assert files_holding("quokka") == []


def test_forgetting_reaches_no_other_namespace_or_subject(monkeypatch):
    result, _ = run(solved(), SORT.format("b a"), context={"namespace": "acme", "subject": "ann"})
    (memory,) = memories("--namespace", "acme")
    for name in (result.run_id, memory["id"]):
        assert command("memory", "forget", name).code == 2
        assert command("memory", "forget", name, "--namespace", "acme", "--subject", "bob").code == 2
    monkeypatch.setenv("EVOMAGENTIC_SUBJECT", "ann")
    assert "Name a memory or a run" in command("memory", "forget", "--namespace", "acme").err
    assert "researcher: right" in everything_sent(SORT.format("d c"), context={"namespace": "acme"})
