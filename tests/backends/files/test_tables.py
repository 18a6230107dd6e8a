import re

import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from evomagentic.backends.files.figures import figure
from evomagentic.backends.files.table_notes import table_notes
from evomagentic.backends.files.table_queries import Queries
from evomagentic.backends.files.workspace_files import WorkspaceFiles
from evomagentic.core.errors import InputError
from evomagentic.core.workspace import Workspace
from support.documents import workbook
from support.scripted import done, passed, plan, program, script, solve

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
    "labelled": "Sales\nExported:,1 March 2024\nregion,amount,units\nSüd,1234.5,3\nNord,-20.25,4\n".encode(),
}
ROWS = [{"region": "Süd", "amount": 1234.5, "units": 3}, {"region": "Nord", "amount": -20.25, "units": 4}]


def sql(folder, query, seconds=30):
    return Queries(Workspace(root=folder), seconds, 256).sql(query)


@pytest.mark.parametrize("form", SAVED)
def test_a_table_as_people_save_it_gives_the_same_facts_in_sql_and_in_pandas(form, tmp_path, monkeypatch):
    (tmp_path / "sales.csv").write_bytes(SAVED[form])
    monkeypatch.chdir(tmp_path)
    assert sql(tmp_path, "SELECT * FROM sales") == ROWS
    told = table_notes(Workspace(root=tmp_path), sql=False, attached_only=False).splitlines()[1]
    assert eval(told.partition(" A row")[0], {"pd": pd}).dropna(how="all").to_dict("records") == ROWS
    assert WorkspaceFiles(Workspace(root=tmp_path)).preview("sales.csv").splitlines()[1].startswith("region")


def test_the_coder_is_warned_of_totals_units_and_guesses(tmp_path):
    (tmp_path / "a.csv").write_text("item;price;code\nnut;1.250 €;007\nbolt;2.500 €;008\nTotal;3.750 €;\n")
    told = table_notes(Workspace(root=tmp_path), sql=False, attached_only=False)
    assert "last row is a total" in told and "which is a guess" in told and 'such as "1.250 €"' in told
    assert sql(tmp_path, "SELECT price, code FROM a LIMIT 1") == [{"price": 1250, "code": "007"}]


@pytest.mark.parametrize(
    ("text", "query", "value"),
    [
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


@settings(derandomize=True, deadline=None)
@given(
    st.integers(-(10**11), 10**11), st.sampled_from([".,", ",.", ", ", ".'"]), st.sampled_from(["{}", "${}", "{} €"])
)
def test_a_number_reads_the_same_however_it_is_spelt(cents, marks, unit):
    spelt = f"{cents / 100:,.2f}".translate(str.maketrans(".,", marks))
    assert figure(unit.format(spelt), marks[0]).value == cents / 100


@pytest.mark.parametrize(
    ("query", "cause"),
    [
        ("DELETE FROM sales", "Only SELECT"),
        ("ATTACH 'other.db' AS other", "Only SELECT"),
        ("PRAGMA temp_store_directory='.'", "Only SELECT"),
        ('SELECT "amont" FROM sales', "no such column: amont"),
        ("SELECT zeroblob(2000000000)", "too big"),
        ("WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n) SELECT count(*) FROM n", "interrupted"),
    ],
)
def test_sql_only_reads_and_within_bounds(query, cause, tmp_path):
    (tmp_path / "sales.csv").write_bytes(SAVED["clean"])
    with pytest.raises(InputError, match=cause):
        sql(tmp_path, query, seconds=0.5)
    assert [path.name for path in tmp_path.iterdir()] == ["sales.csv"]


def test_a_spreadsheet_question_works_under_monty(tmp_path):
    book = workbook(
        tmp_path / "2024 orders.xlsx",
        North=[["Orders"], [], ["Order id", "Net amount"], [1, 10.5], [2, 4]],
        Notes=[["Who", "What"], ["Finance", "Checked"]],
    )

    def coder(messages):
        table = re.search(r'^(\w+)\("Order id" INTEGER, "Net amount" REAL\)', messages[-1].text, re.M)[1]
        return program(f"rows = sql('SELECT sum(\"Net amount\") AS total FROM {table}')\nprint(rows[0]['total'])")

    model = script(
        plan("coder"), program("sql('DROP TABLE x')"), lambda messages: coder(messages[:2]), done(""), passed()
    )
    assert solve(model, "What is the total?", files=[book], settings={"sandbox": "monty"}).answer == "14.5"
    assert "Order id | Net amount" in model.sent(0) and "Sheet Notes" in model.sent(0)
    assert "ValueError: " in model.sent(2)
