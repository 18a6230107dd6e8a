"""Each guide's commands and code, pasted in order. The model is scripted, behind its real client."""

import contextlib
import io
import json
import re
import shlex
import subprocess
from code import InteractiveConsole
from pathlib import Path

import pytest
from openpyxl import load_workbook

from evomagentic.evals.records import read_records
from support.analyst import Analyst, Revenue
from support.command import command, needs_bubblewrap
from support.scripted import one_agent, passed
from support.server import Says

GUIDES = Path(__file__).parents[1] / "docs" / "guides"


class Console(InteractiveConsole):
    """Python's prompt, which is stricter than a script about blank lines. It raises its errors."""

    def showtraceback(self, *args, **options):
        raise

    showsyntaxerror = showtraceback


def choose(server, monkeypatch):
    """In place of the guide's first block, which installs and names a provider."""
    for setting, value in server.settings().items():
        monkeypatch.setenv(f"EVOMAGENTIC_{setting.upper()}", value)


def paste(guide):
    """Gives all that was printed."""
    (_, set_up), *blocks = re.findall(r"```(sh|python)\n(.*?)```", (GUIDES / guide).read_text(), re.DOTALL)
    assert set_up.startswith("pip install")
    printed, console = io.StringIO(), Console()
    for language, block in blocks:
        if language == "python":
            with contextlib.redirect_stdout(printed):
                for line in block.split("\n"):
                    console.push(line)
            continue
        for step in re.findall(r"^(?:cat > .*?\nEOF$|[^\n]+)", block, re.DOTALL | re.MULTILINE):
            if step.startswith("evomagentic "):
                outcome = command(*shlex.split(step, comments=True)[1:])
                assert outcome.code == step.endswith("# exits with 1"), f"{step}\n{outcome.err}"
                printed.write(f"$ {step}\n{outcome.err}{outcome.out}")
            else:
                subprocess.run(step, shell=True, check=True)
    return printed.getvalue()


def support_agent(request):
    """In Anthropic's form of messages."""
    text, *later = (message["content"] for message in request["messages"])
    if not request.get("tools"):
        return "{}"
    order = int(re.search(r"\d+", text)[0])
    if not later:
        return Says(calls=[("get_order", {"order_id": order})])
    amount = json.loads(later[1][0]["content"])["total"] / (2 if "half" in text else 1)
    if len(later) == 2:
        return Says(calls=[("refund", {"order_id": order, "amount": amount})])
    return f"I have refunded ${amount:.2f} for order {order}."


def test_the_guide_for_an_agent(server, monkeypatch):
    monkeypatch.setenv("ANTHROPIC_API_KEY", "none")
    monkeypatch.setenv("ANTHROPIC_BASE_URL", server.will(otherwise=support_agent).url)
    printed = paste("agent.md")
    served = re.findall(r"^(\d) model calls, skill: (\w+)", printed, re.MULTILINE)
    assert served == [("3", "None")] * 3 + [("0", "refund"), ("3", "None")]
    assert all(
        text in printed for text in ("$29.50 for order 1249", "def solve", "asked for by the model", "Imported 1")
    )


@pytest.mark.slow
@needs_bubblewrap
def test_the_guide_for_a_chore(monkeypatch):
    def program(task, files):
        """The follow-up goes on from the workbook, and the third week has a new type of row."""
        code = Revenue().program(task, [name for name in files if name.endswith(".csv")])
        if task.startswith("Put the largest"):
            draft = 'net = pd.DataFrame(read_table("summary.xlsx")).set_index("Region")["Net"].sort_values()[::-1]\n'
            return code[: code.index("df = ")] + draft + code[code.index("wb = ") :]
        return code.replace('!= "refund"', '== "sale"') if "week3.csv" in files else code

    monkeypatch.setenv("EVOMAGENTIC_RETRIES", "0")
    with Analyst(program) as analyst:
        choose(analyst, monkeypatch)
        printed = paste("chore.md")
    assert 'the new value "chargeback"' in printed
    assert "is paused" not in printed.rpartition("$ evomagentic")[2]
    rows = load_workbook("reports/summary.xlsx").active.iter_rows(min_row=2, values_only=True)
    assert list(rows) == [("West", 300), ("North", 99.9)]


@pytest.mark.slow
@needs_bubblewrap
def test_the_guide_for_a_researcher(server, monkeypatch):
    choose(server.will(plan=one_agent("researcher"), verdict=passed(), otherwise="Answer: 7"), monkeypatch)
    printed = paste("research.md")
    assert all(text in printed for text in ("Difference from c0", "Achievements"))
    assert any("An earlier task of this type had the answer" in text for text in server.texts)
    assert {"LastAnswer": 1} in [record.interventions for record in read_records(Path("mine"))]
    assert Path("results/report.html").is_file() and Path("learned.zip").is_file()
