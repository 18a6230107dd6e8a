"""A skill gives the right total for a file that is spelt in a new way, or declines it."""

import csv
import io
from pathlib import Path

import pytest

from evomagentic.backends.sandbox.monty import MontySandbox
from evomagentic.backends.sandbox.protocol import Limits
from evomagentic.core.workspace import Workspace
from evomagentic.skills.chore_profile import Profile
from evomagentic.skills.preconditions import admit, up_to_date, with_preconditions, with_profile
from evomagentic.skills.skill import Case, Parameter, Skill
from evomagentic.skills.wording import DeclinedError
from support.scripted import program
from support.skill_tasks import ask, skill_model

pytestmark = pytest.mark.settings(team="always", single_user=True)

TASK = "What is the total amount for {} in March?"
SPLITTING = """def solve(region):
    rows = [line.split(",") for line in open("sales.csv").read().splitlines()[1:]]
    return sum(int(row[2]) for row in rows if row[1] == region and row[0][3:5] == "03")
"""
READING = """def solve(region):
    rows = read_table("sales.csv")
    return sum(row["amount"] for row in rows if row["region"] == region and row["date"][5:7] == "03")
"""
QUERYING = """def solve(region):
    query = "SELECT sum(amount) AS total FROM sales WHERE region = ? AND date LIKE '%-03-%'"
    return sql(query, [region])[0]["total"]
"""


def export(extra=0, date="{0:02}/{1:02}/2025", days=(4, 9, 7, 2), **options):
    """North has 17 in March, and `extra` more."""
    rows = zip(days, (3, 3, 3, 4), ("North", "North", "South", "North"), (10 + extra, 7, 5 + extra, 90), strict=True)
    lines = [(date.format(day, month), region, amount, "ok") for day, month, region, amount in rows]
    text = io.StringIO()
    csv.writer(text, lineterminator="\n", **options).writerows([("date", "region", "amount", "memo"), *lines])
    return text.getvalue()


def examples():
    return [
        Case(task=TASK.format(name), arguments={"region": name}, files={"sales.csv": export(n).encode()}, answer="1")
        for n, name in enumerate(("North", "South", "North"))
    ]


def skill_of(code):
    skill = Skill(name="totals", description="Totals.", parameters=(Parameter(name="region"),), code=code)
    return with_preconditions(skill, examples())


def answer(skill, text, folder):
    """None if it declines."""
    try:
        admit(skill, TASK.format("North"), {"sales.csv": text.encode()})
    except DeclinedError:
        return None
    (folder / "sales.csv").write_text(text)
    return int(MontySandbox().run_python(f"{skill.code}\nsolve('North')", Workspace(root=folder), Limits()).output)


# Each with the answers of code that opens the file itself, and of code that is given the table.
CHANGES = {
    "the same": (export(), 17, 17),
    "a day that settles the order": (export(days=(25, 9, 7, 2)), 17, 17),
    "no leading zeros": (export(date="{0}/{1}/2025"), None, 17),
    "ISO dates": (export(date="2025-{1:02}-{0:02}"), None, 17),
    "month first for sure": (export(date="{1:02}/{0:02}/2025", days=(25, 9, 7, 2)), None, 17),
    "month first by the look of it": (export(date="{1:02}/{0:02}/2025"), None, None),
    "a region in lower case": (export().replace("North,7", "north,7"), None, None),
    "a region in quotes": (export().replace("North,7", '"North",7'), None, 17),
    "a stray space": (export().replace("North,7", "North ,7"), None, 17),
    "semicolons and a title": ("Sales\n" + export(delimiter=";"), None, 17),
    "a subtotal": (export().replace("07/03", ",Subtotal,17,\n07/03"), None, 17),
    "an empty cell in an unused column": (export().replace("7,ok", "7,"), None, 17),
    "an empty amount": (export() + "05/03/2025,North,,ok\n", None, None),
    "another currency": (export().replace(",7,", ",€7,"), None, None),
}


@pytest.mark.parametrize("change", CHANGES)
def test_a_skill_gives_the_right_total_or_declines(change, tmp_path):
    text, splitting, reading = CHANGES[change]
    given = [answer(skill_of(code), text, tmp_path) for code in (SPLITTING, READING, QUERYING)]
    assert given == [splitting, reading, reading]


def test_columns_in_another_order_matter_only_to_code_that_opens_the_file(tmp_path):
    text = "\n".join(",".join(reversed(line.split(","))) for line in export().splitlines())
    assert [answer(skill_of(code), text, tmp_path) for code in (SPLITTING, READING)] == [None, 17]


def test_a_skill_that_was_stored_without_a_profile_gets_one_from_its_tests(tmp_path):
    stored = with_profile(skill := skill_of(SPLITTING), Profile())
    assert answer(stored, export(), tmp_path) is None
    assert up_to_date(stored, examples) == skill


def test_a_program_that_was_given_the_table_becomes_a_skill_that_takes_other_spellings():
    def coder(text):
        region = "South" if "for South" in text.rpartition("Task:")[2] else "North"
        assert 'read_table("sales.csv")' in text
        return program(
            f"rows = read_table('sales.csv')\nprint(sum(r['amount'] for r in rows if r['region'] == {region!r}))"
        )

    model, file = skill_model(coder=coder), Path("sales.csv").absolute()
    for extra, region, key in ((1, "North", "108"), (2, "South", "7"), (3, "North", "110")):
        file.write_text(export(extra))
        ask(model, f"What is the total amount for {region}?", key, files=[file])
    file.write_bytes(("Sales\n" + export(date="{1}/{0}/25", delimiter=";") + "Total;;112;\n").encode("utf-16"))
    result = ask(model, "What is the total amount for North?", files=[file])
    assert (result.answer, bool(result.used.skill)) == ("107", True)
