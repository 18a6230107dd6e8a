"""A weekly chore: skills that make files, saved from one run or learned from three."""

import json
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from evomagentic import Settings, build_graph
from support.analyst import Analyst, Payroll, Revenue, Week, export
from support.command import command, needs_bubblewrap

pytestmark = needs_bubblewrap


@pytest.fixture
def payroll():
    """Week one is done and saved as `pay`."""
    with Analyst(Payroll().program) as model:
        model.run(Payroll().week(1))
        assert command("skills", "save", "last", "pay").code == 0
        yield model


@pytest.mark.slow
def test_one_saved_run_does_later_weeks_however_they_are_exported():
    with Analyst((chore := Revenue()).program) as model:
        first = model.run(chore.week(1))
    assert "0 of 3 confirmed runs" in first.err
    assert "skills run weekly --file week1.csv" in command("skills", "save", "last", "weekly").err
    for number in (4, 5, 6):  # A workbook; semicolons and a new column; empty cells in a column that is not read.
        week = chore.week(number)
        outcome = command("skills", "run", "weekly", "--file", *week.files, "--out", f"reports/{number}", "--json")
        assert (outcome.json["usage"]["calls"], outcome.json["verified_by"]) == (0, "skill")
        assert chore.found(f"reports/{number}") == week.wanted
        assert outcome.json["files"] == [str(Path(f"reports/{number}/summary.xlsx").absolute())]
    Path("week7.csv").write_text("order,region,type,amount\n1,North,sale,5.5\n2,North,chargeback,7.5\n")
    declined = command("skills", "run", "weekly", "--file", "week7.csv")
    assert (declined.code, 'the new value "chargeback"' in declined.err) == (1, True)
    Path("week7.csv").write_text("order,region,type,amount\n1,North,sale,5.5\n2,north,sale,7.5\n")
    assert "capitals in the column region" in command("skills", "run", "weekly", "--file", "week7.csv").err


@pytest.mark.slow
def test_three_confirmed_runs_make_a_skill_that_needs_no_model_from_week_five():
    calls, said = [], []
    with Analyst((chore := Payroll()).program) as model:
        assert "none is confirmed yet" in command("skills", "list").err
        for number in range(1, 7):
            week, before = chore.week(number), len(model.requests)
            assert model.run(week, "--out", number).code == 0
            assert chore.found(str(number)) == week.wanted
            calls.append(len(model.requests) - before)
            said.append(command("feedback", "last", "--good").err)
            if number == 2:
                assert "Start from it" in model.text_to("assistant")
                assert "with 2 of 3 confirmed runs" in command("skills", "list").err
    assert calls == [3, 3, 3, 2, 0, 0]
    assert "2 of 3 confirmed runs" in said[1]
    assert "is trusted" in said[3]


@pytest.mark.slow
def test_a_saved_skill_answers_its_request_without_importing_the_graph_or_a_model(payroll):
    week = Payroll().week(3, "Sales")
    script = "import sys, atexit; atexit.register(lambda: print(*sys.modules)); import evomagentic.__main__"
    words = ["run", week.task, "--file", *map(str, week.files), "--model", "anthropic:none"]
    loaded = subprocess.run([sys.executable, "-c", script, *words], capture_output=True, text=True, check=True).stdout
    assert Payroll().found(".") == week.wanted
    assert not {"langgraph", "langchain_core", "onnxruntime"} & set(loaded.split())
    payroll.says["assistant"] = "Three people."
    assert command("run", "--continue", "How many was that?", *payroll.flags).out == "Three people.\n"
    assert all(text in payroll.text_to("assistant") for text in (week.task, "Made pay.csv", "staff.xlsx"))


def test_a_value_is_set_by_name_and_held_to_the_files(payroll):
    week = Payroll().week(2, "Sales")
    assert command("skills", "run", "pay", "--file", *week.files, "--set", "team=Sales").code == 0
    assert Payroll().found(".") == week.wanted
    for value, code, cause in [
        ("team=Legal", 1, "is not in the column team"),
        ("output=../pay.csv", 1, "not a plain name"),
        ("crew=Sales", 2, "Its values are"),
    ]:
        refused = command("skills", "run", "pay", "--file", *week.files, "--set", value)
        assert (refused.code, cause in refused.err) == (code, True)
    assert "There are: pay" in command("skills", "run", "wages").err


def test_when_it_declines_the_agent_starts_from_its_code_and_saving_again_widens_it(payroll):
    week = Payroll().week(7)
    week.files[0].write_text(week.files[0].read_text() + "Zed,,alpha\n")
    outcome = payroll.run(week)
    assert "empty cells in the column hours" in outcome.err
    assert "skills save last pay" in outcome.err
    assert all(text in payroll.text_to("assistant") for text in ("def solve(", "empty cells in the column hours"))
    assert "as version 2, with 2 tests" in command("skills", "save", "last", "pay").err
    assert command("skills", "run", "pay", "--file", *week.files).code == 0


def test_an_edit_has_to_give_the_same_figures_and_may_restyle_the_file(payroll):
    week, path = Payroll().week(3), Path(command("skills", "show", "pay", "--json").json["folder"], "skill.py")
    code = path.read_text()
    path.write_text(code.replace("row['hours'] *", "2 * row['hours'] *"))
    assert "pay.csv lacks the row Ben" in command("skills", "run", "pay", "--file", *week.files).err
    assert Payroll().found(".") == week.wanted
    path.write_text(code.replace("['name', 'pay']", "['Employee', 'Pay']"))
    assert "passed the gate" in command("skills", "run", "pay", "--file", *week.files).err
    assert Path("pay.csv").read_text().startswith("Employee,Pay")


def test_a_correction_is_not_answered_by_the_skill_that_was_wrong(payroll):
    assert "by the trusted skill pay" in payroll.run(Payroll().week(3)).err
    redone = command("feedback", "last", "--bad", "--note", "Pay is in cents.", "--redo", "--json", *payroll.flags)
    assert redone.json["used"]["skill"] is None
    assert "Pay is in cents." in payroll.text_to("assistant")


def test_an_embedded_graph_gives_a_skills_files_and_leaves_the_working_folder_alone(payroll):
    week = Payroll().week(3)
    Path("pay.csv").unlink()
    graph = build_graph(settings=Settings(**payroll.settings(), frozen=True, single_user=True))
    result = graph.invoke({"messages": [("user", week.task)], "files": list(map(str, week.files))})["result"]
    assert (result.usage.calls, Path("pay.csv").exists()) == (0, False)
    assert Payroll().found(Path(result.files[0]).parent) == week.wanted


@pytest.mark.parametrize(
    ("program", "reason"),
    [
        ("open('t.csv', 'w').write('total\\n1234.5\\n')", "does not read the attached files"),
        ("read_table('a.csv')\nopen('t.csv', 'w').write('total\\n1234.5\\n')", "the result 1234.5 written into it"),
        ("n = len(read_table('a.csv'))\nopen('t.csv', 'w').write(f'2025-03-03\\n{n}')", "the date 2025-03-03"),
        ("open('t.csv', 'w').write(str([r for r in read_table('a.csv') if r.get('week') == 1]))", "takes the week 1"),
        ("import time\nopen('t.csv', 'w').write(str(time.time()) + 'a.csv')", "imports time"),
    ],
)
def test_a_run_that_would_give_the_same_every_week_is_not_saved(program, reason):
    with Analyst(lambda task, files: program) as model:
        file = export("a", [{"item": "x", "amount": 1234.5}], 1, "item")
        model.run(Week("Write the total to t.csv", [file], None), "--learn", "none")
        refused = command("skills", "save", "last", "total")
    assert (refused.code, reason in refused.err) == (2, True)
    assert command("skills", "list", "--json").json == []


def test_a_run_with_only_an_answer_can_be_saved_too():
    program = "print(sum(row['amount'] for row in read_table('a.csv')))"
    with Analyst(lambda task, files: program) as model:
        model.run(Week("What is the total?", [export("a", [{"item": "x", "amount": 12}], 1, "item")], None))
    assert command("skills", "save", "last", "total").code == 0
    Path("b.csv").write_text("amount;item\n5;x\n6;y\n")
    assert command("skills", "run", "total", "--file", "b.csv").out == "11\n"


BEST = """totals = {}
for row in read_table('s.csv'):
    totals[row['region']] = totals.get(row['region'], 0) + row['amount']
print(max(totals, key=totals.get))"""
SOUTH_LEADS = ("North", 5), ("South", 9)


def asking(model, text, *rows):
    """The result, and the roles that were called."""
    Path("s.csv").write_text("region,amount\n" + "".join(f"{region},{amount}\n" for region, amount in rows))
    before = len(model.roles)
    return model.run(Week(text, ["s.csv"], None), "--json").json, model.roles[before:]


@pytest.mark.slow
def test_the_route_serves_unchecked_only_while_its_picks_have_been_right(monkeypatch, either_database):
    monkeypatch.setattr("evomagentic.skills.routing.TRUSTED_AFTER", 1)
    with Analyst(lambda task, files: BEST, route=json.dumps({"function": "best", "values": {}})) as model:
        asking(model, "which region sold most?", *SOUTH_LEADS)
        command("skills", "save", "last", "best")
        assert asking(model, "what was our top region?", *SOUTH_LEADS)[1] == ["route", "critic"]
        command("feedback", "last", "--good")
        result, roles = asking(model, "name the best selling region", *SOUTH_LEADS)
        assert (result["verified_by"], "critic" in roles) == ("skill", False)
        command("feedback", "last", "--bad")
        assert command("skills", "approve", "best", "--overrule", result["run_id"]).code == 0
        assert "critic" in asking(model, "which region led on sales?", *SOUTH_LEADS)[1]
        model.says["route"] = json.dumps({"function": "none", "values": {}})
        calls = [asking(model, "which region grew most?", *SOUTH_LEADS)[1].count("route") for _ in range(2)]
        assert calls == [1, 0]


@pytest.mark.slow
def test_a_new_wording_reaches_a_skill_checked_and_is_known_once_it_is_confirmed(monkeypatch):
    monkeypatch.setenv(
        "EVOMAGENTIC_LEARN", "skills"
    )  # Under auto, learning's call waits until the runs have cost more.

    def asked(text, *rows):
        return asking(model, text, *rows)

    with Analyst(lambda task, files: BEST, route=json.dumps({"function": "best", "values": {}})) as model:
        asked("which region sold most?", ("North", 5), ("South", 2))
        command("skills", "save", "last", "best")
        result, roles = asked("what was our top region?", ("North", 5), ("South", 9))
        assert (result["answer"], result["used"]["skill"], roles) == ("South", "best", ["route", "critic"])
        command("feedback", "last", "--good")
        # Code rules these out, whatever the model would pick.
        for other in ("what were total sales?", "which region sold least?", "top region, excluding North?"):
            result, roles = asked(other, ("North", 5), ("South", 9))
            assert (result["used"]["skill"], "route" in roles[:1]) == (None, False)
        assert asked("what was our top region in 2024?", ("North", 5), ("South", 9))[0]["used"]["skill"] is None
        result, roles = asked("what was our top region?", ("East", 5), ("South", 1))
        assert (result["answer"], result["verified_by"], roles) == ("East", "skill", [])
    assert command("skills", "show", "best", "--json").json["wordings"] == [
        "which region sold most?",
        "what was our top region?",
    ]


@pytest.mark.parametrize("test", ["row['day'].startswith('2025-03')", "date.fromisoformat(row['day']).month == 3"])
def test_the_month_that_a_program_picked_is_a_value_and_has_to_agree_with_the_files_name(test):
    program = f"""from datetime import date
total = sum(row['n'] for row in read_table('march.csv') if {test})
open('t.txt', 'w').write(f'March: {{total}}')"""
    for name in ("march", "april"):
        Path(f"{name}.csv").write_text("day,n\n2025-03-30,5\n2025-04-20,7\n")
    with Analyst(lambda task, files: program) as model:
        model.run(Week("Write the total for March 2025 to t.txt", ["march.csv"], None), "--learn", "none")
    assert "--set month=March" in command("skills", "save", "last", "monthly").err
    assert "Give another with --set" in command("skills", "run", "monthly", "--file", "april.csv").err
    assert command("skills", "run", "monthly", "--file", "april.csv", "--set", "month=April").code == 0
    assert Path("t.txt").read_text() == "April: 7"


def test_a_saved_skill_travels_in_an_export_and_goes_with_its_run(payroll):
    week = Payroll().week(3)
    assert (command("export", "all.zip").code, command("import", "all.zip", "--home", "other").code) == (0, 0)
    assert command("skills", "run", "pay", "--file", *week.files, "--home", "other", "--out", "there").code == 0
    assert Payroll().found("there") == week.wanted
    command("skills", "deprecate", "pay")
    assert command("memory", "forget", "last").code == 0
    assert command("skills", "list", "--json").json == []


def test_a_chore_that_an_earlier_release_saved_runs_and_gets_a_profile():
    shutil.unpack_archive(Path(__file__).parents[1] / "homes" / "format_5.zip", "old")
    week = Payroll().week(3)
    assert command("skills", "run", "pay", "--file", *week.files, "--home", "old/home").code == 0
    assert Payroll().found(".") == week.wanted
    assert command("skills", "show", "pay", "--json", "--home", "old/home").json["preconditions"]["profile"]["complete"]
    week.files[0].write_text(week.files[0].read_text() + "Zed,4,alpha\n")
    assert "18 of the 19 rows" in command("skills", "run", "pay", "--file", *week.files, "--home", "old/home").err
