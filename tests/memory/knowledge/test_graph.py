import json
import re
import sqlite3
import time
from pathlib import Path

import networkx
import pytest
from langchain_core.tools import tool

from evomagentic import Settings, feedback
from evomagentic.memory.knowledge.items import SUBGRAPHS, mastery
from support.command import command
from support.memory_tasks import run
from support.scripted import done, passed, plan
from support.skill_tasks import learned_sorting, skill_model
from support.teaching_tasks import DIGITS, ask, digits, graph, kinds

pytestmark = pytest.mark.settings(team="always", single_user=True)


@tool
def fetch(url: str) -> str:
    """Read a page."""
    return "1.08"


REPORT = json.dumps({"report": "1.08"})
RATE = "What is the exchange rate of the euro today?"


def looked_up():
    call = json.dumps({"name": "fetch", "arguments": {"url": "https://user:pw@rates.example/eur"}})
    result, _ = run(
        [plan("researcher"), call, REPORT, done("1.08"), passed()], RATE, learn="graph", build={"tools": [fetch]}
    )
    feedback(result.run_id, True)


def rows():
    with sqlite3.connect(Settings().home / "evomagentic.db") as connection:
        tables = ("graph_nodes", "graph_edges", "graph_entries")
        return {row for table in tables for row in connection.execute(f"SELECT * FROM {table}")}


def test_all_four_subgraphs_are_written_and_everything_names_its_runs():
    learned_sorting(skill_model(), settings={"learn": "skills,graph"})
    digits(987), digits(4561), looked_up()
    found, runs = graph(), {entry["run_id"] for entry in command("runs", "list", "--json").json}
    assert {node["subgraph"] for node in found["nodes"]} == set(SUBGRAPHS)
    assert {edge["relation"] for edge in found["edges"]} == {"needs", "uses", "experience_of", "skill_of"}
    assert all(item["runs"] and set(item["runs"]) <= runs for item in found["nodes"] + found["edges"])
    assert sorted((node["right"], node["wrong"]) for node in kinds("type")) == [(1, 0), (1, 1), (3, 0)]


def test_learning_only_appends():
    first, _ = digits(987)
    before = rows()
    digits(4561)
    feedback(first.run_id, True)
    assert before < rows()


def test_the_sites_that_worked_are_recalled_until_they_expire(monkeypatch):
    def told():
        return run(
            [plan("researcher"), REPORT, done("1.08"), passed()],
            RATE,
            learn="graph",
            frozen=True,
            build={"tools": [fetch]},
        )[1].sent(1)

    looked_up()
    assert "from the sites rates.example." in told()
    later = time.time() + 31 * 86400
    monkeypatch.setattr(time, "time", lambda: later)
    assert "rates.example" not in told() and kinds("site")[0]["status"] == "expired"


def test_mastery_falls_as_fast_as_it_rises():
    assert mastery([]) is None and mastery([True]) < 0.8 < mastery([True] * 3)
    assert abs(mastery([False] * 9 + [True] * 3) + mastery([True] * 9 + [False] * 3) - 1) < 1e-9


def test_the_page_and_the_graphml_hold_any_text_as_text():
    hostile = '</script><img src=x onerror="alert(1)"> <!-- \x07 & ]]>'
    ask(f"{DIGITS.format(987)} {hostile}", "24")
    assert command("memory", "graph", "--out", "audit.html").code == 0
    page = Path("audit.html").read_text()
    assert "<img" not in page and page.count("</script>") == 2 and "http" not in page.replace("http-equiv", "")
    data = json.loads(re.search(r'id="data">(.*?)</script>', page, re.S)[1])
    assert any(hostile in node["text"] for node in data["nodes"])
    read = networkx.read_graphml("audit.graphml")
    assert (len(read), read.size()) == (len(data["nodes"]), len(data["edges"]))
    assert any('onerror="alert(1)"' in text for _, text in read.nodes(data="text"))


def test_a_page_that_cannot_be_written_is_named():
    outcome = command("memory", "graph", "--out", "missing/audit.html")
    assert outcome.code == 2 and "Cannot write missing/audit.html" in outcome.err
