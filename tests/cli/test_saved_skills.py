"""`skills run` and `skills save` as a chore's data changes: unusual weeks, renamed columns and repairs."""

import io
import re
import shlex
from pathlib import Path

import pytest
from openpyxl import Workbook

from support.analyst import Analyst, Week
from support.command import command, needs_bubblewrap, spawn
from support.server import Says

pytestmark = needs_bubblewrap


TOTAL = "open('t.csv', 'w').write('total\\n' + str(sum(r[{column!r}] for r in read_table({name!r}))))"


def costs(name, *amounts, column="amount"):
    Path(name).write_text(f"customer,{column}\n" + "".join(f"Firm {name[0]}{n},{a}\n" for n, a in enumerate(amounts)))
    return name


def total():
    return Path("t.csv").read_text().split()[1]


@pytest.fixture
def totals(monkeypatch):
    """A skill that adds up a column is saved as `sum`. `model.program` is what the model writes next."""
    monkeypatch.setenv("EVOMAGENTIC_SANDBOX", "monty")
    with Analyst(lambda task, files: TOTAL.format(column="amount", name="a.csv")) as model:
        model.run(Week("Write the total to t.csv", [costs("a.csv", 12.5, 30, 21)], None), "--learn", "none")
        assert command("skills", "save", "last", "sum").code == 0
        Path("t.csv").unlink()
        yield model


def following(line):
    """Run a command that a message suggested."""
    return command(*shlex.split(line)[1:])


def test_an_unusual_week_is_kept_as_unchecked_until_it_is_accepted(totals):
    refused = command("skills", "run", "sum", "--file", costs("b.csv", 1250, 3000, 2150), "--json")
    assert (refused.code, refused.json["status"], Path("t.csv").exists()) == (1, "unchecked", False)
    assert refused.json["files"] == [str(Path("t.unchecked.csv").absolute())]
    assert "typically about 2,000" in refused.json["differences"][0]
    assert (following(refused.json["commands"][0]).code, total(), Path("t.unchecked.csv").exists()) == (
        0,
        "6400",
        False,
    )
    for amounts in ((1000, 2500, 1500), (10, 25, 15)):
        assert command("skills", "run", "sum", "--file", costs("c.csv", *amounts)).code == 0
    assert command("skills", "run", "nothing", "--json").json["status"] == "error"


@pytest.mark.parametrize(("column", "factor"), [("amount", 100), ("net", 1)], ids=["unchecked", "declined"])
def test_after_a_week_that_was_stopped_last_means_that_week_and_not_the_good_one_before(totals, column, factor):
    good = command("skills", "run", "sum", "--file", costs("b.csv", 5, 20), "--json").json["run_id"]
    stopped = command("skills", "run", "sum", "--file", costs("c.csv", 10 * factor, 30 * factor, column=column))
    assert (stopped.code, command("runs", "show", "last", "--json").json["status"]) == (1, "incomplete")
    assert command("resume", "last").err.startswith("Error: Run")  # No model was started first.
    command("runs", "undo", "last")
    assert (total(), command("skills", "save", "last", "sum").code) == ("25", 2)

    added = f"sum(row[{column!r}] for row in read_table('c.csv')) // {factor}"
    totals.program = lambda task, files: f"open('t.csv', 'w').write('total ' + str({added}))"
    assert command("feedback", "last", "--bad", "--note", "Give it in dollars.", "--redo", *totals.flags).code == 0
    assert (total(), "Give it in dollars." in totals.text_to("assistant")) == ("40", True)
    assert command("runs", "show", good, "--json").json["correct"] is None


def test_a_renamed_column_is_offered_and_remembered_through_an_edit(totals):
    refused = command("skills", "run", "sum", "--file", costs("b.csv", 5, 20, column="net amount"), "--json")
    assert (refused.code, following(refused.json["commands"][0]).code, total()) == (1, 0, "25")
    command("feedback", "last", "--good")
    path = Path(command("skills", "show", "sum", "--json").json["folder"], "skill.py")
    path.write_text(path.read_text().replace("total", "Sum"))
    outcome = command("skills", "run", "sum", "--file", costs("c.csv", 7, 20, column="net amount"))
    assert ("passed the gate" in outcome.err, Path("t.csv").read_text()) == (True, "Sum\n27")


def test_an_edit_that_knows_a_columns_new_name_widens_the_skill(totals):
    path = Path(command("skills", "show", "sum", "--json").json["folder"], "skill.py")
    path.write_text(path.read_text().replace("r['amount']", "r.get('amount', r.get('cost'))"))
    assert (command("skills", "run", "sum", "--file", costs("b.csv", 5, 20, column="cost")).code, total()) == (0, "25")


@pytest.mark.parametrize("later", [True, False])
def test_a_skill_that_was_marked_wrong_does_not_run(totals, later):
    words = ["skills", "run", "sum", "--file", costs("b.csv", 5, 20), "--json"]
    assert not later or command(*words).code == 0
    command("feedback", "last", "--bad")
    assert "sum is paused" in command("skills", "export", "sum", "--out", "shared").err
    refused = command(*words, "--anyway")
    assert (refused.code, refused.json["status"], "marked as wrong" in refused.json["reason"]) == (1, "paused", True)
    assert (following(refused.json["commands"][0]).code, command(*words).code) == (0, 0)


def test_a_colleague_with_no_model_runs_an_export_that_holds_no_data(totals):
    assert command("skills", "run", "sum", "--file", costs("b.csv", 17.25, 20)).code == 0
    command("skills", "export", "sum", "--out", "shared")
    assert not re.search(
        r"Firm|12\.5|17\.25|63\.5|37\.25", "".join(p.read_text() for p in Path("shared/sum").iterdir())
    )
    Path("shared/sum/scripts").mkdir()
    assert (
        "scripts stayed behind"
        in command("skills", "import", "shared", "--home", "theirs", "--model", "openai:none").err
    )
    theirs = ["skills", "run", "sum", "--home", "theirs", "--file"]
    assert (command(*theirs, costs("c.csv", 9, 20)).code, total()) == (0, "29")
    assert command(*theirs, costs("d.csv", 900, 2000, 3100)).code == 1


def test_saving_again_keeps_the_old_layout_or_says_that_it_is_lost(totals):
    totals.program = lambda task, files: TOTAL.format(column="net", name="b.csv")
    totals.run(Week("Write the total to t.csv", [costs("b.csv", 5, 20, column="net")], None), "--learn", "none")
    assert "version 2, with 2 tests" in command("skills", "save", "last", "sum").err
    assert (command("skills", "run", "sum", "--file", costs("c.csv", 8, 20)).code, total()) == (0, "28")
    totals.program = lambda task, files: TOTAL.format(column="net", name="d.csv").replace("sum(", "2 * sum(")
    totals.run(Week("Write the total to t.csv", [costs("d.csv", 6, 20, column="net")], None), "--learn", "none")
    said = command("skills", "save", "last", "sum").err
    assert all(text in said for text in ("no longer does b.csv as it did", "skills pin sum --version 2"))


def test_a_program_that_cannot_be_kept_is_repaired_against_the_confirmed_result(monkeypatch):
    monkeypatch.setenv("EVOMAGENTIC_SANDBOX", "monty")
    right = TOTAL.format(column="amount", name="a.csv")
    replies = iter(f"```python\n{code}\n```" for code in (right.replace("sum(", "max("), right))
    pasted = "read_table('a.csv')\nopen('t.csv', 'w').write('total\\n63.5')"
    with Analyst(lambda task, files: pasted, other=lambda request: next(replies)) as model:
        model.run(Week("Write the total to t.csv", [costs("a.csv", 12.5, 30, 21)], None), "--learn", "none")
        assert command("skills", "save", "last", "sum").code == 0
    assert "the result 63.5 written into it" in model.sent(len(model.roles) - 2)
    assert "lacks the row 63.5" in model.text_to("other")
    assert (command("skills", "run", "sum", "--file", costs("b.csv", 5, 20)).code, total()) == (0, "25")


def test_hidden_rows_are_mentioned_on_every_run(totals):
    sheet = (book := Workbook()).active
    for row in [("customer", "amount"), ("a", 10), ("b", 50), ("c", 20)]:
        sheet.append(row)
    sheet.row_dimensions[3].hidden = True
    book.save("b.xlsx")
    outcomes = [command("skills", "run", "sum", "--file", "b.xlsx", *more) for more in ([], ["--accept"], [])]
    assert [(one.code, "hidden or filtered rows (1)" in one.err) for one in outcomes] == [
        (1, True),
        (0, True),
        (0, True),
    ]


def test_the_file_is_delivered_when_nobody_reads_the_output(totals):
    process = spawn("skills", "run", "sum", "--file", costs("b.csv", 5, 20))
    process.stdout.close()
    process.stderr.close()
    assert (process.wait(), total()) == (0, "25")


def test_a_skill_that_is_saved_from_a_chat_has_the_real_request_as_its_task(monkeypatch):
    def assistant(request):
        last = request["messages"][-1]
        if last["role"] == "tool" or not re.search("Here it is|That was wrong", last["content"]):
            return "It is written." if last["role"] == "tool" else "Which file?"
        code = TOTAL.format(column="amount", name="a.csv")
        return Says(
            calls=[("run_python", {"code": code.replace("total", "Sum") if "wrong" in last["content"] else code})]
        )

    lines = [
        "Write the total amount to t.csv",
        f"Here it is @{costs('a.csv', 12.5, 30)}",
        "bad: head it Sum",
        "/save sum",
    ]
    monkeypatch.setattr("sys.stdin", io.StringIO("\n".join(lines) + "\n"))
    with Analyst(assistant=assistant) as model:
        command("chat", "--sandbox", "monty", "--learn", "none", *model.flags)
    wordings = command("skills", "show", "sum", "--json").json["wordings"]
    assert wordings == ["Write the total amount to {output}\nhead it Sum"]
