"""A scripted model that answers by role, and the tasks that the tests of skills share."""

import json
import re
from pathlib import Path

from evomagentic import Settings
from evomagentic.core.task import Task
from evomagentic.graph.builder import provide
from evomagentic.graph.durable import Runner
from support.command import command
from support.scripted import done, on_text, passed, plan, program

SORT = "Sort these words alphabetically: {}"
LISTS = ["pear fig apple plum", "zinc tin lead gold iron", "oak elm ash yew fir beech", "red blue green pink"]
SALES = "What is the total amount of sales in the {} region?"
SUMMING = """import csv
rows = list(csv.DictReader(open({file!r})))
print("Total:", sum(int(row["amount"]) for row in rows if row["region"] == {region!r} and row["status"] != "void"))"""


def sorting(text):
    words = re.findall(r"alphabetically: (.*)", text)[-1].split()
    return program(f"words = {words!r}\nprint(' '.join(sorted(words)))")


def summing(text):
    region, file = (
        re.search(r"\b(North|South|East)\b", text.rpartition("Task:")[2])[1],
        re.findall(r"\w+\.csv", text)[-1],
    )
    return program(SUMMING.format(file=file, region=region))


def last_output(text):
    turns = re.split("\n\n(?:Left of the plan|You are the manager)", text)[0]
    return done(turns.splitlines()[-1].removeprefix("Total: "))


def skill_model(**says):
    usual = {"plan": plan("coder"), "coder": sorting, "progress": last_output, "verdict": passed()}
    usual |= {"review": '{"review": "It computes it.", "score": 0.9}', "practise": "I cannot.", "write": "I cannot."}
    usual |= {"fill": "{}", "declare": "{}", "reflect": "{}", "program": "I cannot.", "reasoning": "I cannot."}
    usual |= {"tester": "No check."}
    return on_text(**usual | says)


def ask(model, text, key=None, *, files=(), settings=None, context=None, build=None, **given):
    """Run a task as the command does: answer, apply the key, then learn. Gives the result with learning's cost."""
    # Monty starts ten times as fast as bubblewrap, which the tasks with files keep to.
    usual = {"learn": "skills", "sandbox": "auto" if files else "monty"}
    services = provide(model, Settings(**usual | (context or {}) | (settings or {})), **build or {})
    services.listener = lambda event: event["kind"] == "notice" and NOTICES.append(event["text"])
    runner = Runner(services)
    NOTICES.clear()
    result = runner.study(
        runner.graded(runner.start(Task(text=text, files=tuple(files), **given), {}), key), NOTICES.append
    )
    assert not services.learning.faults, list(services.learning.faults)
    return result


NOTICES = []
"""What the last task told the user."""


def sort(model, words, confirmed=True, **given):
    return ask(model, SORT.format(words), " ".join(sorted(words.split())) if confirmed else None, **given)


def learned_sorting(model=None, trusted=False, **given):
    model = model or skill_model()
    for words in LISTS[:3] + ["one two three four", "cat dog bee ant", "sun moon star sky"] * trusted:
        sort(model, words, **given)
    return model


def sales(seed, name="sales.csv", extra=""):
    """A file, and each region's total."""
    rows = [
        (region, seed * 100 + n * 17, status)
        for n, (region, status) in enumerate(
            [(r, s) for r in ("North", "South", "East") for s in ("paid", "void", "paid")]
        )
    ]
    Path(name).write_text("region,amount,status\n" + "".join(f"{r},{a},{s}\n" for r, a, s in rows) + extra)
    return Path(name).absolute(), {
        r: str(sum(a for other, a, s in rows if (other, s) == (r, "paid"))) for r, _, _ in rows
    }


def total(model, seed, region="North", wording=SALES, name="sales.csv", **given):
    file, totals = sales(seed, name)
    return ask(model, wording.format(region), totals[region], files=[file], **given)


def learned_totals(**says):
    model = skill_model(coder=summing, **says)
    for seed, region in enumerate(("North", "South", "North"), 1):
        total(model, seed, region)
    return model


def skills(*flags):
    return command("skills", "list", "--json", *flags).json


def written(folder, code, tests, parameters=("n",), name=None, description="Doubles a number."):
    """A skill's folder as a person would write it."""
    folder = Path(folder)
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "SKILL.md").write_text(f"---\nname: {name or folder.name}\ndescription: {description}\n---\nMine.\n")
    (folder / "skill.py").write_text(code)
    (folder / "manifest.json").write_text(
        json.dumps({"parameters": [{"name": p, "type": "integer"} for p in parameters]})
    )
    (folder / "tests.json").write_text(json.dumps(tests))
    return folder
