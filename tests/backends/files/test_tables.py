import csv
import io
import re
import sqlite3
from datetime import date, datetime, timedelta
from random import Random

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from openpyxl import Workbook, load_workbook

from evomagentic.backends.files.numbers import parse_number
from evomagentic.backends.files.table_api import TableApi
from evomagentic.backends.files.table_database import load_tables
from evomagentic.backends.files.table_notes import table_notes
from evomagentic.backends.files.tables import read_tables
from evomagentic.backends.files.workspace_files import WorkspaceFiles
from evomagentic.backends.sandbox.monty import MontySandbox
from evomagentic.backends.sandbox.protocol import Limits
from evomagentic.core.errors import InputError
from evomagentic.core.workspace import Workspace
from support.documents import workbook
from support.scripted import done, passed, plan, program, script, solve

pytestmark = pytest.mark.settings(team="always")

SAVED = {
    "clean": "region,amount,units\nSüd,1234.5,3\nNord,-20.25,4\n".encode(),
    "German Excel": "Umsatz 2024;;\r\n;;\r\nregion;amount;units\r\nSüd;1.234,50;3\r\nNord;-20,25;4\r\n;;\r\n".encode(
        "cp1252"
    ),
    "Unicode text": "region\tamount\tunits\r\nSüd\t1234.5\t3\r\nNord\t-20.25\t4\r\n".encode("utf-16"),
    "with a mark": 'region,amount,units\nSüd,"1,234.50",3\n\nNord,-20.25,4'.encode("utf-8-sig"),
    "stated": "sep=|\nregion|amount|units\nSüd|1234.5|3\nNord|-20.25|4\n".encode(),
    "fenced": "```csv\nregion,amount,units\nSüd,1234.5,3\nNord,-20.25,4\n```\n".encode(),
    "with units": "Sales\nregion,amount,units\n,EUR,(pcs)\nSüd,1234.5,3\nNord,-20.25,4\n".encode(),
    "two header rows": "Where,Figures,\nregion,amount,units\nSüd,1234.5,3\nNord,-20.25,4\n".encode(),
    "labelled": "Sales\nExported:,1 March 2024\nregion,amount,units\nSüd,1234.5,3\nNord,-20.25,4\n".encode(),
}
ROWS = [{"region": "Süd", "amount": 1234.5, "units": 3}, {"region": "Nord", "amount": -20.25, "units": 4}]


def api(folder):
    load_tables(connection := sqlite3.connect(":memory:"), Workspace(root=folder), "read_table(any_file)")
    return TableApi(connection)


def sql(folder, query):
    return api(folder).sql(query)


def told(folder):
    return table_notes(Workspace(root=folder), sql=False, attached_only=False)


def column(*cells, separator=","):
    text = io.StringIO()
    csv.writer(text, delimiter=separator).writerows([("id", "value"), *((f"r{n}", c) for n, c in enumerate(cells))])
    return read_tables(text.getvalue().encode(), "t.csv")[0].columns[1]


@pytest.mark.parametrize("form", SAVED)
def test_a_table_as_people_save_it_gives_the_same_rows_to_sql_and_read_table(form, tmp_path):
    (tmp_path / "sales.csv").write_bytes(SAVED[form])
    assert sql(tmp_path, "SELECT * FROM sales") == api(tmp_path).read_table("./sales.csv") == ROWS
    assert WorkspaceFiles(Workspace(root=tmp_path)).preview("sales.csv").splitlines()[1].startswith("region")


def test_the_coder_is_told_of_totals_units_and_guesses(tmp_path):
    (tmp_path / "a.csv").write_text("item;price;code\nnut;1.250 €;007\nbolt;2.500 €;008\nTotal;3.750 €;\n")
    assert 'read_table("a.csv"), in SQL a, 2 rows: "item" text, "price" integer, "code" text' in told(tmp_path)
    assert 'left out (1): "Total, 3.750 €"' in told(tmp_path)
    assert '"1.250 €" was read as 1250, which is a guess' in told(tmp_path)
    assert sql(tmp_path, "SELECT price, code FROM a LIMIT 1") == [{"price": 1250, "code": "007"}]


@pytest.mark.parametrize(
    ("text", "note"),
    [
        ("region,n\nNorth,1\nnorth,2\n", '"north" beside "North"'),
        ("city,n\nNew York,1\nNew  york,2\n", "which may mean the same"),
        ("day,n\n04/03/2025,1\n09/03/2025,2\n", '"04/03/2025" was read as 2025-03-04, which is a guess'),
        ("id,n\na,1\nb,2\nc,4\nQ1,7\nd,5\ne,6\nQ2,11\n", '"Q2, 11" is kept, but it may be a total'),
        ("region,id,n\nNorth,a,1\n,b,2\nSouth,c,5\n,d,7\n", "may stand for the one above it"),
        ("id,n\nNorth,\na,1\nb,2\nSouth,\nc,5\n", "may head the rows below it"),
        ("date,n\n45720,1\n45721,2\n", "may be dates"),
        ("id,n\na,$5\nb,€7\n", "mixes units"),
        ("id,n\na,5\nb,7\nc,TBD\n", '"TBD" became None'),
        ("id,n\na,5\nb,7\nc,8 or 9\n", 'mostly numbers, but is text because of "8 or 9"'),
        ("firm,n\nShell,1\nBP,2\nTotal,5\n", "may be a total"),
        ("id,n\na,5\nb,1,200\nc,7\n", "more cells than the header"),
        ("day,n\n25/03/2025,1\n03/26/2025,2\n", "mostly dates, but is text"),
        ("Amounts in cents\n\nid,n\na,5\nb,6\n", 'above the header are left out: "Amounts in cents"'),
    ],
)
def test_what_is_ambiguous_is_told_and_not_settled_silently(text, note, tmp_path):
    (tmp_path / "t.csv").write_text(text)
    assert note in told(tmp_path)


def test_a_clean_table_has_no_notes(tmp_path):
    (tmp_path / "t.csv").write_text("day,region,zip,amount\n2025-03-04,NA,02134,1.5\n2025-03-05,EU,10001,2\n")
    assert told(tmp_path).endswith('2 rows: "day" date, "region" text, "zip" text, "amount" number')


@pytest.mark.parametrize(
    ("cells", "values"),
    [
        (["NA", "None", " US\xa0", ""], ["NA", "None", "US", None]),
        (["02134", "10001", '="00501"'], ["02134", "10001", "00501"]),
        (["1234567890123456789", "2"], ["1234567890123456789", "2"]),
        (["+4915112345678", "+15550142000"], ["+4915112345678", "+15550142000"]),
        (["1", "NA", "(3)", "4-"], [1, None, -3, -4]),
        (["25/3/2025", "4/3/25", "04-03-2025"], ["2025-03-25", "2025-03-04", "2025-03-04"]),
        (["3/25/2025", "3/4/2025"], ["2025-03-25", "2025-03-04"]),
        (["04.03.2025", "01.02.2025"], ["2025-03-04", "2025-02-01"]),
        (["4 Mar 2025", "March 4, 2025", "04-Mar-25", "Tue, 4th March 2025", "2025/3/4"], ["2025-03-04"] * 5),
        (["2025-03-04T00:00:00", "2025-03-05"], ["2025-03-04", "2025-03-05"]),
        (["3/25/2025 1:05 PM", "3/26/2025"], ["2025-03-25 13:05:00", "2025-03-26 00:00:00"]),
        (["1.2.10", "1.3.11"], ["1.2.10", "1.3.11"]),
    ],
)
def test_cells_keep_their_meaning(cells, values):
    assert column(*cells).values == values


def test_a_program_can_overrule_a_guess_at_the_order_of_day_and_month(tmp_path):
    (tmp_path / "t.csv").write_text("day,n\n04/03/2025,1\n09/03/2025,2\n2025-03-05,3\n")
    days = [row["day"] for row in api(tmp_path).read_table("t.csv", day_first=False)]
    assert days == ["2025-04-03", "2025-09-03", "2025-03-05"]


@pytest.mark.parametrize("label", ["Average", "Total", "All"])
def test_a_value_that_reads_like_a_totals_label_loses_no_row(label):
    for seed in range(30):
        draw = Random(seed)
        lines = [f"{n},{draw.choice([label, 'Good', 'Poor'])},{draw.randint(1, 5)}" for n in range(1, 31)]
        assert read_tables("\n".join(["id,rating,count", *lines]).encode(), "t.csv")[0].length == 30, seed


def test_a_quote_that_is_not_closed_swallows_no_rows():
    with pytest.raises(InputError, match="quote that is not closed"):
        read_tables(b'id,name,n\n1,"Ann,5\n2,Bob,6\n3,Cy,7\n', "t.csv")


def test_a_workbook_reads_as_its_csv_does_and_a_merged_amount_counts_once(tmp_path):
    rows = [["day", "region", "amount"], [datetime(2025, 3, 4), "North", 10], [datetime(2025, 3, 5), None, None]]
    book = load_workbook(path := workbook(tmp_path / "t.xlsx", Sales=rows))
    book.active.merge_cells("B2:B3")
    book.active.merge_cells("C2:C3")
    book.save(path)
    assert read_tables(path.read_bytes(), "t.xlsx")[0].rows == [
        ("2025-03-04", "North", 10),
        ("2025-03-05", "North", None),
    ]


@pytest.mark.parametrize("seed", range(60))
def test_any_mix_of_an_exports_habits_gives_the_same_rows(seed):
    draw = Random(seed)
    regions = sorted(draw.choices(["NA", "Süd", "West, upper"], k=12))
    rows = [
        (date(2025, 3, 20) + timedelta(3 * n), region, f"{draw.randrange(3000):05}", draw.randrange(-999, 10**6) / 100)
        for n, region in enumerate(regions)
    ]
    separator, marks = draw.choice([(",", ".,"), (";", ",."), ("\t", ", "), ("|", ".'")])
    form, pad = draw.choice(["%Y-%m-%d", "%d/%m/%Y", "%m/%d/%y", "%d %b %Y"]), draw.choice(["{}", " {}", "{} "])
    subtotals, repeats, title = (draw.random() < 0.5 for _ in range(3))

    def money(amounts):
        return f"{sum(amounts):,.2f}".translate(str.maketrans(".,", marks))

    header = [["Sales report"], []] * title + [["day", "region", "zip", "amount"]]
    lines = list(header)
    for region in sorted(set(regions)):
        group = [row for row in rows if row[1] == region]
        lines += [[day.strftime(form), pad.format(region), code, money([amount])] for day, _, code, amount in group]
        lines += [["", f"{region} total", "", money(row[3] for row in group)], []] * subtotals + header * repeats
    lines += [["Total", "", "", money(row[3] for row in rows)], [], ["Exported by the till"]][: draw.choice([0, 1, 3])]
    csv.writer(text := io.StringIO(), delimiter=separator).writerows(lines)
    [table] = read_tables(text.getvalue().encode(draw.choice(["utf-8", "utf-8-sig", "utf-16", "cp1252"])), "t.csv")
    assert table.rows == [(day.isoformat(), *rest) for day, *rest in rows]
    assert not any(note.doubt for part in (table, *table.columns) for note in part.notes)


@pytest.mark.parametrize(
    ("text", "query", "value"),
    [
        ("id, region, amount\n1, North, 10\n2, South, 5\n3, North, 7\n", "sum(amount * (region = 'North'))", 17),
        ('id, region, amount\n1, "North", 10\n2, North, 7\n', "sum(amount * (region = 'North'))", 17),
        ("country,amount\nUS,50\nUS ,25\n", "sum(amount * (country = 'US'))", 75),
        ("id,amount\na,1\nb,2\nc,3\nd,4\nSubtotal,10\ne,50\nf,5\n", "sum(amount)", 65),
        ("id,amount\na,1\nb,2\nc,3\nd,4\nid,amount\ne,50\n", "sum(amount)", 60),
        ("id,amount\na,1\nb,2\namount,id\n50,e\n", "sum(amount)", 53),
        ("id,amount\na,1\nb,2\n,3\nc,5\nd,2\n,7\n", "sum(amount)", 10),
        ("id,amount\na,1\n,2\nTotal Gym,4\nb,9\nTotal,16\n", "sum(amount)", 16),
        ("id,amount\n\na,NA\nb,5\n", "count(*) + sum(amount)", 7),
        ("| id | amount |\n|---|---|\n| #1 | 1 |\n| #2 | |\n", "count(*)", 2),
        ("id,amount\nTotal,6\na,1\nb,2\nc,3\n", "sum(amount)", 6),
        ("id,amount\na,1\nb,2\n,3\n", "sum(amount)", 3),
        ("id,amount\na,1\nb,3\nTotal,4\nAverage,2\n", "sum(amount)", 4),
        ("gym,amount\nIron,5\nTotal Fitness,5\nFlex,1\n", "sum(amount)", 11),
        ("id,amount\na,1\nb,2\nWest,\n", "count(*)", 3),
        ("Report,Sales\n\nid,amount\na,1\nb,2\n", "sum(amount)", 3),
        (",amount\na,1\nb,2\n", "sum(amount)", 3),
        ("Account,12345,,\nCurrency,EUR,,\n\ndate,text,debit,credit\n1 May,rent,5,\n2 May,pay,,9\n", "sum(debit)", 5),
        ("id,amount\na,\uff11\uff12\nb,2\nTotal,14\n", "sum(amount)", 14),
        ("firm,amount\nShell,1\nTotal,5\n", "sum(amount)", 6),
        ("amount\n12,5\n13,75\n", "sum(amount)", 26.25),
        ('id,amount\na,900\nb,1000\nc,TBD\nd,"1,200"\n', "sum(amount)", 3100),
        ("id,amount\na,$-\nb,$(50.00)\nc,$10.00\n", "sum(amount) / 16", -2.5),
        ("Mass [kg],Size [m]\n2,3\n", '"Mass [kg]" * "Size [m]"', 6),
        ("region,2023,2024\nNorth,1,2\nSouth,n/a,n/a\n", 'sum("2024")', 2),
    ],
)
def test_awkward_tables_give_the_right_numbers(text, query, value, tmp_path):
    (tmp_path / "t.csv").write_text(text)
    assert sql(tmp_path, f"SELECT {query} AS value FROM t") == [{"value": value}]


@pytest.mark.slow
@settings(derandomize=True, deadline=None)
@given(
    st.integers(-(10**11), 10**11), st.sampled_from([".,", ",.", ", ", ".'"]), st.sampled_from(["{}", "${}", "{} €"])
)
def test_a_number_reads_the_same_however_it_is_spelt(cents, marks, unit):
    spelt = f"{cents / 100:,.2f}".translate(str.maketrans(".,", marks))
    assert parse_number(unit.format(spelt), marks[0]).value == cents / 100


@pytest.mark.parametrize(
    ("query", "cause"),
    [
        ("DELETE FROM sales", "Only SELECT"),
        ("ATTACH 'other.db' AS other", "Only SELECT"),
        ("PRAGMA temp_store_directory='.'", "Only SELECT"),
        ('SELECT "amont" FROM sales', "no such column: amont"),
        ("SELECT zeroblob(2000000000)", "too big"),
        ("WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n) SELECT count(*) FROM n", "time limit"),
    ],
)
def test_sql_only_reads_and_within_bounds(query, cause, tmp_path):
    (tmp_path / "sales.csv").write_bytes(SAVED["clean"])
    limits = Limits(seconds=0.5 if cause == "time limit" else 30)
    ended = MontySandbox().run_python(f"sql({query!r})", Workspace(root=tmp_path), limits)
    assert not ended.ok and cause in ended.output
    assert [path.name for path in tmp_path.iterdir()] == ["sales.csv"]


def test_a_spreadsheet_question_works_under_monty(tmp_path):
    book = workbook(
        tmp_path / "2024 orders.xlsx",
        North=[["Orders"], [], ["Order id", "Net amount"], [1, 10.5], [2, 4]],
        Notes=[["Who", "What"], ["Finance", "Checked"]],
    )

    def coder(messages):
        table = re.search(r'in SQL (\w+), 2 rows: "Order id" integer, "Net amount" number', messages[-1].text, re.M)[1]
        return program(f"rows = sql('SELECT sum(\"Net amount\") AS total FROM {table}')\nprint(rows[0]['total'])")

    model = script(
        plan("coder"), program("sql('DROP TABLE x')"), lambda messages: coder(messages[:2]), done(""), passed()
    )
    assert solve(model, "What is the total?", files=[book], settings={"sandbox": "monty"}).answer == "14.5"
    assert "Order id | Net amount" in model.sent("plan") and "Sheet Notes" in model.sent("plan")
    assert "ValueError: " in model.sent("coder", 1)


def formatted(path, *cells, hidden=()):
    """A workbook with a title, and a row for each pair of an amount and its number format."""
    sheet = (book := Workbook()).active
    for row in [["Trips"], [], ["trip", "amount"]]:
        sheet.append(row)
    for number, (amount, style) in enumerate(cells):
        sheet.append([f"t{number}", amount])
        sheet.cell(number + 4, 2).number_format = style
        sheet.row_dimensions[number + 4].hidden = number in hidden
    book.save(path)
    return read_tables(path.read_bytes(), path.name)[0]


@pytest.mark.parametrize(
    ("first", "second", "topics"),
    [
        ('"$"#,##0.00', "[$¥-411]#,##0", ["mixed units"]),
        ('#,##0.00 "zł"', r"#,##0.00\ [$€-407]", ["mixed units"]),
        ('_("$"* #,##0.00_);[Red]("$"#,##0.00)', "[$$-409]#,##0", ["numbers in $"]),
        ("[$-409]#,##0_);(#,##0)", "General", []),
    ],
)
def test_the_currency_in_a_cells_format_is_its_unit(first, second, topics, tmp_path):
    amounts = formatted(tmp_path / "t.xlsx", (90, first), (48000, second)).columns[1]
    assert (list(amounts.values), [note.topic for note in amounts.notes]) == ([90, 48000], topics)


def test_hidden_rows_are_counted_and_mentioned_and_a_program_can_leave_them_out(tmp_path):
    formatted(tmp_path / "t.xlsx", (100, "General"), (5000, "General"), (200, "General"), hidden=[1])
    assert 'hidden or filtered rows (1), such as "t1, 5000"' in told(tmp_path)
    totals = [sum(row["amount"] for row in api(tmp_path).read_table("t.xlsx", hidden=h)) for h in (True, False)]
    assert totals == [5300, 300]


def test_a_quote_that_the_next_quoted_cell_would_close_is_refused():
    with pytest.raises(InputError, match="not closed, in line 3"):
        read_tables(b'a,b\nx,1\n"open,2\n"y",3\n"also open,4\n', "t.csv")


def test_a_table_of_the_same_name_in_another_folder_is_not_given_for_a_missing_one(tmp_path):
    (tmp_path / "2024").mkdir()
    (tmp_path / "2024/sales.csv").write_text("region,amount\nNorth,1\n")
    for path in ("2024/sales.csv", "/workspace/2024/sales.csv", "sales.csv"):
        assert api(tmp_path).read_table(path) == [{"region": "North", "amount": 1}]
    with pytest.raises(ValueError, match=r"2025/sales\.csv was not a table"):
        api(tmp_path).read_table("2025/sales.csv")


def test_a_program_in_monty_reads_a_text_that_is_longer_than_a_cell_may_be(tmp_path):
    (tmp_path / "log.txt").write_text("語" * 1_200_000 + "end", encoding="utf-8")
    code = "text = read_text('log.txt')\nprint(len(text), text[-3:])"
    assert MontySandbox().run_python(code, Workspace(root=tmp_path), Limits()).output == "1200003 end\n"
