"""Three weekly chores: their exports, saved as people save them, what their files have to hold, and a scripted model.

The model decides from the request alone. As a real one does, it writes a somewhat different program each week.
"""

import csv
import io
import re
from collections import Counter
from dataclasses import dataclass
from pathlib import Path
from random import Random

from openpyxl import Workbook, load_workbook

from support.command import command
from support.server import ModelServer, Says


def export(stem, rows, week, unused):
    """A list of dicts as a file. Each week of six has another habit, and `unused` is a column that no chore reads."""
    names, path = list(rows[0]), Path(f"{stem}.csv")
    if week % 6 == 2:
        names.reverse()
    if week % 6 == 5:
        names, rows = [*names, "exported by"], [{**row, "exported by": "admin"} for row in rows]
    if week % 6 == 0:
        rows = [{**row, unused: ""} if number % 3 == 0 else row for number, row in enumerate(rows)]
    cells = [names, *([row[name] for name in names] for row in rows)]
    if week % 6 == 4:
        workbook = Workbook()
        for row in [[f"Export, week {week}"], [], *cells]:
            workbook.active.append(row)
        workbook.save(path := path.with_suffix(".xlsx"))
        return path
    text, european = io.StringIO(), week % 6 == 5
    if european:
        cells = [
            [f"{cell:.2f}".replace(".", ",") if isinstance(cell, float) else cell for cell in row] for row in cells
        ]
    csv.writer(text, delimiter=";" if european else ",").writerows(cells)
    path.write_text(text.getvalue(), encoding="utf-8-sig" if week % 6 == 3 else "cp1252" if european else "utf-8")
    return path


@dataclass
class Week:
    task: str
    files: list
    wanted: object


class Revenue:
    """With pandas and openpyxl: a workbook with a chart."""

    made = "summary.xlsx"
    task = "summarise revenue by region net of refunds, and save it as summary.xlsx with a bar chart"

    def week(self, number, rows=24):
        random, regions = Random(number), ["North", "South", "East", "NA", *["Zürich"] * (number > 3)]
        orders = [
            {
                "order": f"A{number}{n:03}",
                "region": regions[n % len(regions)],
                "type": "refund" if n % 7 == 3 else "sale",
                "amount": round(random.uniform(20, 900), 2),
                "rep": random.choice(["ana", "bo", "cy"]),
            }
            for n in range(rows)
        ]
        net = Counter()
        for order in orders:
            net[order["region"]] += order["amount"] * (1 if order["type"] == "sale" else -1)
        wanted = {region: round(amount, 2) for region, amount in net.items()}
        return Week(self.task, [export(f"week{number}", orders, number, "rep")], wanted)

    def program(self, task, files):
        number = int(re.search(r"\d+", files[0])[0])
        reading = (
            f"pd.read_csv({files[0]!r}, keep_default_na=False)"
            if number == 1
            else f"pd.DataFrame(read_table({files[0]!r}))"
        )
        return f"""import pandas as pd
from openpyxl import Workbook
from openpyxl.chart import BarChart, Reference

df = {reading}
df["net"] = df["amount"].where(df["type"] != "refund", -df["amount"])
net = df.groupby("region")["net"].sum().round(2){".sort_values(ascending=False)" if number % 2 else ""}
wb = Workbook()
ws = wb.active
ws.title = {["Summary", "By region"][number % 2]!r}
ws.append(["Region", {["Net revenue", "Net"][number % 2]!r}])
for name, value in net.items():
    ws.append([name, value])
chart = BarChart()
chart.title = "Net revenue, week {number}"
chart.add_data(Reference(ws, min_col=2, min_row=1, max_row=len(net) + 1), titles_from_data=True)
chart.set_categories(Reference(ws, min_col=1, min_row=2, max_row=len(net) + 1))
ws.add_chart(chart, "D2")
wb.save("summary.xlsx")
print(f"Net revenue is {{net.sum():,.2f}}.")
"""

    def found(self, folder):
        sheet = load_workbook(Path(folder, self.made)).active
        assert len(sheet._charts) == 1
        return dict(sheet.iter_rows(min_row=2, values_only=True))


class Payroll:
    """With the standard library: two tables joined, for a team that the request names, in wordings that vary."""

    made = "pay.csv"
    wordings = (
        "Work out the pay for the {} team and write it to pay.csv",
        "Write pay.csv with the pay for the {} team",
    )

    def week(self, number, team=None):
        random, team = Random(number), team or ["Sales", "Support"][number % 2]
        people = [
            {"name": name, "team": ["Sales", "Support"][n % 2], "rate": 20.5 + n, "desk": f"D{n}"}
            for n, name in enumerate(["Ada", "Ben", "Cleo", "Dev", "Eli", "Fay"])
        ]
        hours = [
            {"name": person["name"], "hours": random.randint(2, 9), "project": random.choice(["alpha", "beta"])}
            for person in people * 3
        ]
        wanted = {
            one["name"]: round(one["rate"] * sum(row["hours"] for row in hours if row["name"] == one["name"]), 2)
            for one in people
            if one["team"] == team
        }
        stem = f"{'timesheet' if number % 2 else 'hours'} {number}"
        files = [export(stem, hours, number, "project"), export("staff", people, number + 1, "desk")]
        return Week(self.wordings[number == 2].format(team), files, wanted)

    def program(self, task, files):
        staff = next(name for name in files if "staff" in name)
        hours = next(name for name in files if name != staff)
        team = re.search("Sales|Support", task)[0]
        return f"""import csv
rates = {{row["name"]: row["rate"] for row in read_table({staff!r}) if row["team"] == {team!r}}}
pay = dict.fromkeys(rates, 0)
for row in read_table({hours!r}):
    if row["name"] in rates:
        pay[row["name"]] += row["hours"] * rates[row["name"]]
with open("pay.csv", "w", newline="") as out:
    writer = csv.writer(out)
    writer.writerow(["name", "pay"])
    writer.writerows((name, f"{{amount:.2f}}") for name, amount in pay.items())
print(len(pay), "people")
"""

    def found(self, folder):
        return {
            row["name"]: float(row["pay"]) for row in csv.DictReader(Path(folder, self.made).read_text().splitlines())
        }


class Tickets:
    """With matplotlib: a picture and a note, for a week that the request and the file's name both give."""

    made = "tickets.md"

    def week(self, number):
        random, topics = Random(number), ["login", "billing", "export", "search", "mobile"]
        counts = dict(zip(topics, random.sample(range(2, 14), 5), strict=True))
        rows = [
            {"ticket": f"T{topic[0]}{n}", "topic": topic, "agent": random.choice(["kim", "lee"])}
            for topic in topics
            for n in range(counts[topic])
        ]
        task = f"Chart the tickets of week {number} by topic as tickets.png, and list the top 3 in tickets.md"
        return Week(
            task, [export(f"tickets_week_{number}", rows, number, "agent")], (number, Counter(counts).most_common(3))
        )

    def program(self, task, files):
        number = int(re.search(r"week (\d+)", task)[1])
        return f"""from collections import Counter
import matplotlib.pyplot as plt
counts = Counter(row["topic"] for row in read_table({files[0]!r}))
plt.{["barh", "bar"][number % 2]}(list(counts), list(counts.values()), color={["teal", "grey"][number % 2]!r})
plt.title("Tickets, week {number}")
plt.savefig("tickets.png", dpi=40)
with open("tickets.md", "w") as out:
    out.write("# Week {number}\\n")
    for topic, count in counts.most_common(3):
        out.write(f"- {{topic}}: {{count}}\\n")
"""

    def found(self, folder):
        assert Path(folder, "tickets.png").read_bytes().startswith(b"\x89PNG")
        text = Path(folder, self.made).read_text()
        return int(re.search(r"Week (\d+)", text)[1]), [(a, int(b)) for a, b in re.findall(r"- (\w+): (\d+)", text)]


class Analyst(ModelServer):
    """Plays every role. `program` is given the request and the attachments' names, and `says` overrules a role."""

    _ROLES = (
        ("You are the tester", "tester"),
        ("Does the function really compute", "review"),
        ("Does the final answer state", "critic"),
        ("Pick the function", "route"),
        ("What should be done differently", "reflect"),
    )

    def __init__(self, program=None, **says):
        super().__init__()
        self.program, self.roles = program, []
        self.says = {
            "tester": "I have nothing to check.",
            "review": '{"review": "It computes it.", "score": 0.9}',
            "critic": '{"review": "It fits.", "passed": true}',
            "route": '{"function": "none", "values": {}}',
            "assistant": self._assist,
        } | says

    def handle(self, method, path, headers, body):
        self.will(self._reply)
        return super().handle(method, path, headers, body)

    def _reply(self, request):
        text = "\n".join(str(message.get("content")) for message in request["messages"])
        role = next(
            (role for mark, role in self._ROLES if mark in text), "assistant" if request.get("tools") else "other"
        )
        self.roles.append(role)
        reply = self.says.get(role, "{}")
        return reply(request) if callable(reply) else reply

    def _assist(self, request):
        last = request["messages"][-1]
        if last["role"] == "tool":
            return "It is done." if "(no output)" in last["content"] else last["content"]
        files = re.findall(r"^(.+?\.(?:csv|xlsx)) \(", last["content"], re.MULTILINE)
        code = self.program(last["content"].split("\n\nAttached")[0], list(dict.fromkeys(files)))
        return Says(calls=[("run_python", {"code": code})])

    def text_to(self, role):
        """The last request that a role got."""
        return self.sent(len(self.roles) - 1 - self.roles[::-1].index(role))

    def run(self, week, *flags):
        return command("run", week.task, "--file", *week.files, *self.flags, *flags)
