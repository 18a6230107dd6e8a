"""Every kind of office task is solved here from its text and files alone, as a team would have to."""

import csv
import json
import re
from calendar import month_name
from collections import Counter
from datetime import date

import pytest

from evomagentic.evals.benchmarks.stream import load_stream


def rows(path):
    return list(csv.DictReader(path.read_text().splitlines()))


def find(pattern, text):
    return re.search(pattern, text)[0]


def revenue(text, folder):
    quarter, region = find(r"Q\d", text), find("North|South|East|West", text)
    [name] = [r["file"] for r in rows(folder / "index.csv") if (r["quarter"], r["state"]) == (quarter, "final")]
    prices = {r["product"]: float(r["unit_price"]) for r in rows(folder / "prices.csv")}
    orders = [r for r in rows(folder / name) if r["region"] == region and r["status"] != "cancelled"]
    return sum(prices[r["product"]] * int(r["units"]) for r in orders)


def unpaid(text, folder):
    cleared = [r for r in rows(folder / "payments.csv") if r["status"] == "cleared"]
    owed = Counter()
    for r in rows(folder / f"invoices_{find('20..', text)}.csv"):
        owed[r["account"]] += float(r["amount"]) - sum(
            float(p["paid"]) for p in cleared if p["invoice"] == r["invoice"]
        )
    return max(owed, key=owed.get)


def reorder(text, folder):
    minimum = json.loads((folder / "minimum_levels.json").read_text())
    latest = max(folder.glob(f"stock_{find('WH...', text)}_*"))
    return sum(max(0, minimum[r["sku"]] - int(r["on_hand"]) + int(r["reserved"])) for r in rows(latest))


def expenses(text, folder):
    month, centre = find("|".join(month_name[1:]), text), find("CC...", text)
    rates = {r["currency"]: float(r["euros_per_unit"]) for r in rows(folder / "euro_rates.csv") if r["month"] == month}
    claims = {r["claim"]: r for r in rows(folder / f"claims_{month.lower()}.csv")}.values()
    wanted = [r for r in claims if (r["cost_centre"], r["status"]) == (centre, "approved")]
    return sum(int(r["amount"]) * rates[r["currency"]] for r in wanted)


def late_deliveries(text, folder):
    [terms] = [terms for path in folder.glob("terms*") if find("20..", text) in (terms := path.read_text().lower())]
    allowed = dict(re.findall(r"(\w+) service: at most (\d+)", terms))
    return sum(
        (date.fromisoformat(r["delivered"]) - date.fromisoformat(r["sent"])).days > int(allowed[r["service"]])
        for r in rows(folder / "shipments.csv")
        if r["carrier"] in text
    )


def errors(text, folder):
    [host] = [host for service, host in json.loads((folder / "services.json").read_text()).items() if service in text]
    return Counter(re.findall(r"ERROR code=(\w+)", (folder / f"{host}.log").read_text())).most_common(1)[0][0]


@pytest.mark.parametrize("solve", [revenue, unpaid, reorder, expenses, late_deliveries, errors])
def test_the_key_follows_from_the_text_and_the_files(solve, tmp_path):
    stream = load_stream(f"office:{solve.__name__}", None, 20, 3)
    for example in stream.examples:
        task = stream.prepare(example, tmp_path / example.id)
        assert len(task.files) >= 3
        assert stream.grade(example, str(solve(task.text, tmp_path / example.id)), task, None).correct, task.text
        assert not stream.grade(example, f"{example.expected} or E1 or AC1 or -1", task, None).correct
    assert len({re.sub(r"[A-Z]\w+|\d", "", example.text) for example in stream.examples}) > 5
    assert len({example.expected for example in stream.examples}) > 5


def test_the_stream_is_seeded_and_every_kind_recurs():
    stream = load_stream("office", None, 12, 0, held_out=6)
    assert set(Counter(example.benchmark for example in stream.examples).values()) == {2}
    assert not set(stream.examples) & set(stream.held_out)
    assert load_stream("office", None, 5, 0).examples == stream.examples[:5]
    assert [e.expected for e in load_stream("office", None, 12, 1).examples] != [e.expected for e in stream.examples]
