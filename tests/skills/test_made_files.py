"""The gate compares what files hold, and a run's programs become a function of next week's files."""

import io
from random import Random

import pytest
from openpyxl import Workbook
from openpyxl.chart import BarChart, LineChart, Reference

from evomagentic import Settings
from evomagentic.backends.sandbox.workshop import SandboxWorkshop
from evomagentic.core.budget import BudgetMeter
from evomagentic.skills.chore_code import functions_from
from evomagentic.skills.chore_values import arguments_for, request_values
from evomagentic.skills.made_files import contents_of, difference
from evomagentic.skills.running import call, failure
from evomagentic.skills.running import tested as result_of
from evomagentic.skills.skill import Case, Contents
from support.command import needs_bubblewrap

ROWS = [["Region", "Net"], ["North", 10.5], ["South", 7.25]]


def workbook(rows, chart=BarChart, title="Sheet"):
    book = Workbook()
    book.active.title = title
    for row in rows:
        book.active.append(row)
    if chart:
        (drawn := chart()).add_data(Reference(book.active, min_col=2, min_row=1, max_row=3))
        book.active.add_chart(drawn)
    book.save(saved := io.BytesIO())
    return {"s.xlsx": contents_of("s.xlsx", saved.getvalue())}


@pytest.mark.parametrize(
    ("made", "fault"),
    [
        (workbook([["Report"], [], ["Area", "Revenue"], ["South", 7.25], ["North", 10.5]], title="Other"), None),
        (
            workbook([["Region", "Gross", "Net"], ["North", 12, 10.5001], ["South", 9, 7.25], ["Total", 21, 17.75]]),
            None,
        ),
        (workbook([*ROWS[:2], ["South", 7.26]]), "lacks the row South | 7.25"),
        (workbook([ROWS[0], ["North", 7.25], ["South", 10.5]]), "lacks the row North | 10.5"),
        (workbook([*ROWS, ["East", 1]]), "has 3 rows of data, not 2"),
        (workbook(ROWS, chart=None), "lacks a bar chart"),
        (workbook(ROWS, chart=LineChart), "lacks a bar chart"),
        ({"other.xlsx": workbook(ROWS)["s.xlsx"]}, "does not make s.xlsx"),
        ({"s.xlsx": contents_of("s.xlsx", b"not a workbook")}, "lacks a bar chart"),
    ],
)
def test_style_does_not_count_and_data_does(made, fault):
    found = difference("Save it as s.xlsx", made, workbook(ROWS))
    assert found is None if fault is None else fault in found


def test_a_ranking_keeps_its_order_in_any_language():
    ranked, task = [ROWS[0], ["West", 12], *ROWS[1:]], "按金额从大到小列出"
    by_name = workbook([ranked[0], *sorted(ranked[1:])])
    assert difference(task, by_name, workbook(ranked)) == "s.xlsx has its rows in another order"
    assert difference(task, workbook(ranked), by_name) is None


def test_order_counts_only_where_the_task_asks_for_one():
    turned = workbook([ROWS[0], ROWS[2], ROWS[1]])
    assert difference("Save it, largest first", turned, workbook(ROWS))


@pytest.mark.parametrize("seed", range(20))
def test_any_one_changed_figure_is_found_among_shuffled_rows(seed):
    random = Random(seed)
    rows = [[f"item {n}", random.randint(0, 9), random.randint(100, 999) / 100] for n in range(8)]

    def saved(rows):
        text = "name,count,price\n" + "".join(",".join(map(str, row)) + "\n" for row in rows)
        return {"t.csv": contents_of("t.csv", text.encode())}

    verified, shuffled = saved(rows), random.sample(rows, len(rows))
    assert difference("", saved(shuffled), verified) is None
    shuffled[0][random.choice([1, 2])] += 10
    assert difference("", saved(shuffled), verified)


def lifted(task, program, files):
    case = Case(task=task, files=files, answer="-", made={"o.txt": Contents()})
    values = request_values(case, program)
    return next(functions_from(program, case, values)), values


def test_a_number_of_the_request_is_not_put_where_the_program_had_its_own():
    code, _ = lifted(
        "Report week 2", "x = round(len(read_table('a.csv')), 2)\nprint('Week 2', x)", {"a.csv": b"a\n1\n"}
    )
    assert ", 2)" in code
    assert "Week {week}" in code


@needs_bubblewrap
@pytest.mark.parametrize(
    "reading",
    [
        "import csv\nwith open('/workspace/w1.csv') as f:\n    rows = list(csv.DictReader(f))",
        "rows = sql('SELECT * FROM w1')",
        "path = './w1.csv'\nrows = read_table(path)",
    ],
)
def test_however_the_program_read_its_table_the_function_takes_another_spelling(reading):
    program = f"{reading}\nprint(sum(int(r['n']) for r in rows if r['town'] == 'Oslo' and int(r['n']) > 150))"
    code, values = lifted("Add up those over 150 for Oslo", program, {"w1.csv": b"town,n\nOslo,200\nRome,3\n"})
    files = {"2nd export.csv": "n;town\r\n400;Köln\r\n250;Köln\r\n900;Oslo\r\n".encode("utf-16")}
    arguments = arguments_for(values, Case(task="For Köln, add up those over 300", files=files, answer="-"))
    assert call(code, arguments, files, SandboxWorkshop(BudgetMeter(Settings()), print)).answer == "400"


def test_files_of_one_layout_are_told_apart_by_the_numbers_in_their_names():
    program = "print(read_table('w2.csv')[0]['n'] - read_table('w1.csv')[0]['n'])"
    code, _ = lifted("What changed?", program, {"w1.csv": b"n,m\n1,1\n", "w2.csv": b"n,m\n3,1\n"})
    workshop = SandboxWorkshop(BudgetMeter(Settings()), print)
    assert call(code, {}, {"w10.csv": b"n,m\n9,1\n", "w9.csv": b"n,m\n4,1\n"}, workshop).answer == "5"
    assert "by their names" in call(code, {}, {"may.csv": b"n,m\n9,1\n", "june.csv": b"n,m\n4,1\n"}, workshop).fault


@pytest.mark.slow
@needs_bubblewrap
def test_a_picture_counts_by_what_it_plots():
    pytest.importorskip("matplotlib")
    code = """from matplotlib.figure import Figure
def solve():
    (figure := Figure()).gca().{}
    figure.savefig('c.png', dpi=20)
    return 'Done.'"""
    workshop, case = (
        SandboxWorkshop(BudgetMeter(Settings()), print),
        Case(task="Chart it", answer="-", made={"c.png": Contents()}),
    )
    case = case.model_copy(update={"made": result_of(code.format("bar(['a', 'b'], [3, 5])"), case, workshop).made})
    assert failure(code.format("barh(['b', 'a'], [5, 3], color='red')"), case, workshop) is None
    assert "lacks the row 5" in failure(code.format("bar(['a', 'b'], [3, 6])"), case, workshop)
