"""A chore gives the right file for a later week, or says how that week differs from its tests."""

import io
from datetime import date, timedelta
from random import Random

import pytest
from openpyxl import Workbook

from evomagentic import Settings
from evomagentic.backends.sandbox.workshop import SandboxWorkshop
from evomagentic.core.budget import BudgetMeter
from evomagentic.skills.chores import draft_of
from evomagentic.skills.made_files import contents_of
from evomagentic.skills.preconditions import with_preconditions, with_profile
from evomagentic.skills.running import perform
from evomagentic.skills.skill import Case

WORKSHOP = SandboxWorkshop(BudgetMeter(Settings(sandbox="monty")), print)


def chore(program, files, today="2027-03-10"):
    """The skill that is saved from a run of this program, which writes out.csv."""
    ok, output, made = WORKSHOP.make_files(program, files)
    assert ok, output
    made = {name: contents_of(name, data) for name, data in made.items()}
    draft, _ = draft_of(Case(task="Do it", files=files, answer="-", made=made, today=today), [program], WORKSHOP)
    return with_preconditions(draft.skill, draft.cases, WORKSHOP)


def run(skill, files, today="2027-03-10"):
    """The lines of out.csv, or why there is none."""
    result = perform(skill, {}, files, WORKSHOP, today)
    return result.made["out.csv"].decode().split() if result.answer else result.fault


def table(*rows):
    return "".join(",".join(map(str, row)) + "\n" for row in rows).encode()


def workbook(**sheets):
    book = Workbook()
    for name, rows in sheets.items():
        sheet = book.create_sheet(name)
        for row in rows:
            sheet.append(row)
    book.save(saved := io.BytesIO())
    return saved.getvalue()


TOTAL = "open('out.csv', 'w').write('total\\n' + str(sum(r['amount'] for r in read_table('a.csv'))))"
COSTS = [("id", "amount"), ("a", 12.5), ("b", 30), ("c", 21), ("d", 18)]


@pytest.fixture(scope="module")
def total():
    return chore(TOTAL, {"a.csv": table(*COSTS)})


@pytest.mark.parametrize(
    "content",
    [
        table(*(("by", *row[::-1]) if row[0] == "id" else ("jo", *row[::-1]) for row in COSTS)),
        table(("AMOUNT",), (40,), (41.5,)),
        workbook(Info=[("Report", "Weekly"), ("Owner", "Finance")], Data=COSTS),
    ],
    ids=["added and turned", "unread one gone", "added sheet"],
)
def test_columns_and_sheets_that_the_code_does_not_read_change_nothing(total, content):
    assert run(total, {"b.xlsx" if content.startswith(b"PK") else "b.csv": content}) == ["total", "81.5"]


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (table(("id", "amount"), ("a", 1250), ("b", 3000), ("c", 2150)), "amount in b.csv is typically about 2,000"),
        (table(*COSTS, ("e", 4800)), "the largest amount in b.csv is 4,800"),
        (table(("id", "net_amount"), ("a", 12)), "has a column `net_amount`, where the skill expects `amount`"),
        (table(("id", "amount"), *((name, -amount) for name, amount in COSTS[1:])), "4 of the 4 values in the column"),
        (table(("id", "amount")), "has 0 rows"),
        (workbook(May=COSTS, June=COSTS), "the sheets May and June of b.csv have the same columns"),
    ],
    ids=["cents", "one in cents", "renamed", "signs", "empty", "two sheets"],
)
def test_a_week_that_would_give_a_wrong_total_gives_none(total, content, cause):
    assert cause in run(total, {"b.csv": content})


def test_a_remembered_column_name_is_read_beside_the_tested_one(total):
    renamed = with_profile(total, total.preconditions.profile.naming({"amount": "net"}))
    assert [run(renamed, {"b.csv": table(("id", name), ("a", 20))})[1] for name in ("net", "amount")] == ["20", "20"]


def test_a_new_column_that_the_code_would_add_up_is_not_dropped():
    program = "open('out.csv', 'w').write('n\\n' + str(sum(sum(list(r.values())[1:]) for r in read_table('a.csv'))))"
    skill = chore(program, {"a.csv": table(("id", "jan", "feb"), ("a", 1, 2), ("b", 4, 4))})
    assert "new column mar changes the result" in run(
        skill, {"a.csv": table(("id", "jan", "feb", "mar"), ("a", 1, 2, 3))}
    )


MATCHING = r"""import re
paid = {m.group(1) for r in read_table('bank.csv') if (m := re.search(r'INV-(\d+)', r['text']))}
unpaid = [r['no'] for r in read_table('due.csv') if r['no'][1:] not in paid]
open('out.csv', 'w').write('\n'.join(['unpaid', *unpaid]))"""


def ledger(seed, reference="INV-"):
    random = Random(seed)
    numbers = range(100, 100 + random.randint(10, 40))
    bank = [(f"CREDIT {reference}{n}", 1) for n in numbers if random.random() > 0.15] + [("FEE", 1)]
    return {"bank.csv": table(("text", "n"), *bank), "due.csv": table(("no", "to"), *((f"N{n}", "x") for n in numbers))}


def test_ordinary_weeks_pass_and_a_changed_reference_does_not():
    skill = chore(MATCHING, ledger(0))
    assert sum(isinstance(run(skill, ledger(seed)), list) for seed in range(1, 21)) >= 19
    assert "0 of the" in run(skill, ledger(1, reference="RE "))


def test_rows_that_find_no_partner_in_the_other_table_are_not_dropped_unsaid():
    program = """rates = {r['name']: r['rate'] for r in read_table('staff.csv')}
open('out.csv', 'w').write('pay\\n' + str(sum(r['h'] * rates.get(r['name'], 0) for r in read_table('hours.csv'))))"""
    staff = table(("name", "rate"), ("ada", 20), ("ben", 30))
    hours = [("name", "h"), *(("ada" if n % 2 else "ben", n + 1) for n in range(6))]
    skill = chore(program, {"staff.csv": staff, "hours.csv": table(*hours)})
    assert "6 of the 7 rows of h.csv have their name in s.csv" in run(
        skill, {"s.csv": staff, "h.csv": table(*hours, ("cy", 3))}
    )


def test_a_table_is_not_taken_for_the_other_one_because_the_code_names_its_columns():
    files = ledger(0)
    renamed = files | {"bank.csv": files["bank.csv"].replace(b"text", b"texts")}
    assert "bank.csv has a column `texts`, where the skill expects `text`" in run(chore(MATCHING, files), renamed)


def invoices(*amounts, folder="in/"):
    return {f"{folder}{n}.txt": f"Invoice {n}\nTotal due: {amount}\n".encode() for n, amount in enumerate(amounts)}


@pytest.mark.parametrize("folder", ["in", "."])
def test_any_number_of_documents_is_taken_and_one_that_is_worded_differently_is_named(folder):
    program = rf"""import os, re
found = [re.search(r'Total due: (\d+)', read_text('{folder}/' + name)) for name in os.listdir('{folder}')]
open('out.csv', 'w').write('sum\n' + str(sum(int(m.group(1)) for m in found if m)))"""
    skill = chore(program, invoices(10, 20, folder="in/" * (folder == "in")))
    for given in ("week9/", ""):
        assert run(skill, invoices(30, 40, 50, folder=given) if given else invoices(120, folder="")) == ["sum", "120"]
    assert "9.txt lacks what the code looks for" in run(skill, invoices(30) | {"in/9.txt": b"Amount payable 60"})
    assert "1.txt has amounts with a decimal comma" in run(skill, invoices(30, "1.200,50"))
    assert "1.txt has amounts in USD" in run(skill, invoices(30, "40 USD"))
    assert "the same content as another file" in run(skill, invoices(30) | {"in/copy.txt": invoices(30)["in/0.txt"]})


def test_a_blank_in_the_result_is_noticed_however_the_code_came_by_it():
    program = """import os
rows = [n + ',' + ''.join(read_text(n).split()[4:]) for n in sorted(os.listdir('.'))]
open('out.csv', 'w').write('file,total\\n' + '\\n'.join(rows))"""
    skill = chore(program, invoices(10, 20, folder=""))
    assert "empty cells in the column total" in run(skill, invoices(30, folder="") | {"9.txt": b"Payable 60"})


@pytest.mark.parametrize("today", ["date.fromisoformat('2027-03-10')", "date(2027, 3, 10)"])
def test_last_week_is_counted_from_the_day_of_the_run_and_an_old_export_is_noticed(today):
    program = f"""from datetime import date, timedelta
today = {today}
start = today - timedelta(days=today.weekday() + 7)
days = [str(start + timedelta(days=n)) for n in range(7)]
open('out.csv', 'w').write('n\\n' + str(sum(r['n'] for r in read_table('a.csv') if r['day'] in days)))"""

    def export(last):
        days = [date(2027, 3, last) - timedelta(n) for n in range(21)]
        return {"a.csv": table(("day", "n"), *((day, day.day) for day in days))}

    skill = chore(program, export(9))
    assert run(skill, export(16), "2027-03-17") == ["n", str(sum(range(8, 15)))]
    assert "ends on 2027-03-09" in run(skill, export(9), "2027-03-17")
