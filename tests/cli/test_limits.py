"""Input past a limit is refused by name, in a process that may not use much memory."""

import csv
import json
import resource
import zipfile
from pathlib import Path

import openpyxl
import pytest

from evomagentic.backends.files.task_file import read_tasks
from support.command import command, spawn
from support.scripted import done, passed, plan

CAP = 1_500_000_000


def capped(*arguments, **options):
    process = spawn(*arguments, preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_DATA, (CAP, CAP)), **options)
    return process.communicate()[1], process.returncode


def sparse(path):
    with path.open("wb") as file:
        file.truncate(20_000_000_000)


def bomb(path):
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive, archive.open("a", "w") as entry:
        for _ in range(31):
            entry.write(bytes(10_000_000))


PAST_THE_LIMIT = {
    "huge.csv": (sparse, "limit of 200 MB"),
    "bomb.xlsx": (bomb, "unpacks to over 300 MB"),
    "many.csv": (lambda path: path.write_text("task\n" + "a\n" * 20_000_000), "2,000,000 lines"),
    "many.json": (lambda path: path.write_text("[" + '{"task":"a"},' * 3_000_000 + "]"), "2,000,000 lines"),
    "long.csv": (lambda path: path.write_text("task\n" + "word " * 300_000), "Line 2: The task is over the limit"),
    "deep.jsonl": (lambda path: path.write_text('{"task": ' + "[" * 200_000), "Nested too deeply"),
}


@pytest.mark.slow
@pytest.mark.parametrize("name", PAST_THE_LIMIT)
def test_a_task_file_past_a_limit_is_refused(name):
    write, message = PAST_THE_LIMIT[name]
    write(Path(name))
    said, code = capped("batch", name, "--out", "out.jsonl")
    Path(name).unlink()
    assert code == 2 and message in said, said


def test_an_endless_task_on_stdin_is_refused():
    sparse(path := Path("endless"))
    with path.open("r+b") as file:
        file.write(b"word " * 1_000_000)
        file.seek(0)
        said, code = capped("run", "-", stdin=file)
    path.unlink()
    assert code == 2 and "limit of 1,000,000 characters" in said


@pytest.mark.parametrize(
    ("text", "message"),
    [("a = " + "[" * 5000, "too deeply"), ("#" * 2_000_000, "limit of 1 MB")],
    ids=["deep", "large"],
)
def test_a_config_file_past_a_limit_is_refused(text, message):
    Path("evomagentic.toml").write_text(text)
    outcome = command("runs", "list")
    assert outcome.code == 2 and message in outcome.err


def test_a_stray_cell_in_the_far_corner_of_a_sheet_costs_nothing():
    sheet = (book := openpyxl.Workbook()).active
    sheet["A1"], sheet["A2"], sheet["XFD100000"].number_format = "Task", "Add 1 and 2.", "0.00"
    book.save("tasks.xlsx")
    assert [row.task.text for row in read_tasks(Path("tasks.xlsx"))] == ["Add 1 and 2."]


def test_results_as_csv_hold_no_formula_and_the_batch_goes_on_from_them(server):
    answers = {
        "=1+1": "'=1+1",
        "@SUM(A1)": "'@SUM(A1)",
        "-2+3": "'-2+3",
        "-2.5": "-2.5",
        "a;=B1": "a;'=B1",
        "é, ü": "é, ü",
    }
    Path("tasks.jsonl").write_text("".join(json.dumps({"id": f"+{n}", "task": "Say it."}) + "\n" for n in range(6)))
    server.will(*(reply for answer in answers for reply in (plan("researcher"), answer, done(answer), passed())))
    for _ in range(2):
        assert command("batch", "tasks.jsonl", "--out", "out.csv", *server.flags).code == 0
        with Path("out.csv").open(encoding="utf-8-sig", newline="") as file:
            found = [(row["id"], row["answer"]) for row in csv.DictReader(file)]
        assert found == [(f"'+{n}", inert) for n, inert in enumerate(answers.values())]
    assert json.loads(Path("out.csv.jsonl").read_text().split("\n")[0])["answer"] == "=1+1"
    Path("mine.csv").write_text("precious")
    assert "would be lost" in command("batch", "tasks.jsonl", "--out", "mine.csv").err
