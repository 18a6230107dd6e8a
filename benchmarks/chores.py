"""Six weeks of three chores with a scripted model, how often the profile stops a week, and a cold command's CPU time.

python benchmarks/chores.py [weeks|alarms|speed]        (speed needs Linux)
"""

import ctypes
import os
import resource
import subprocess
import sys
import tempfile
from collections import Counter
from collections.abc import Iterator
from contextlib import chdir, contextmanager, suppress
from itertools import product
from pathlib import Path
from random import Random
from statistics import median
from typing import Any

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))

from evomagentic import Settings
from evomagentic.backends.sandbox.workshop import SandboxWorkshop
from evomagentic.core.budget import BudgetMeter
from evomagentic.skills.chores import draft_of
from evomagentic.skills.made_files import contents_of
from evomagentic.skills.preconditions import with_preconditions
from evomagentic.skills.running import perform
from evomagentic.skills.skill import Case
from support.analyst import Analyst, Payroll, Revenue, Tickets
from support.command import command

_REPEATS, _CHILD_SUBREAPER = 3, 36


@contextmanager
def fresh(chore: Any) -> Iterator[Analyst]:
    with tempfile.TemporaryDirectory() as folder, chdir(folder), Analyst(chore.program) as model:
        os.environ["EVOMAGENTIC_HOME"] = str(Path(folder, "home"))
        yield model


def six_weeks(chore: Any, saved: bool) -> str:
    """Each week's model calls, learning's included, with a mark on any week that was stopped or is wrong."""
    weeks = []
    with fresh(chore) as model:
        for number in range(1, 7):
            week, before = chore.week(number), len(model.requests)
            if saved and number > 1:
                team = (
                    ["--set", f"team={week.task.split(' team')[0].split()[-1]}"] if isinstance(chore, Payroll) else []
                )
                outcome = command("skills", "run", "weekly", "--file", *week.files, "--out", number, *team)
            else:
                outcome = model.run(week, "--out", number)
            said = command(
                *(["skills", "save", "last", "weekly"] if saved and number == 1 else ["feedback", "last", "--good"])
            )
            if os.environ.get("VERBOSE"):
                print(outcome.err, outcome.out, said.err)
            mark = " stopped" if outcome.code else "" if chore.found(str(number)) == week.wanted else " WRONG"
            weeks.append(f"{len(model.requests) - before}{mark}")
    return ", ".join(weeks)


def cpu_seconds(*arguments: object) -> float:
    """Of a new process and all that it starts."""
    ctypes.CDLL(None).prctl(_CHILD_SUBREAPER, 1, 0, 0, 0)  # bubblewrap does not wait for its sandbox's first process.
    before = resource.getrusage(resource.RUSAGE_CHILDREN)
    subprocess.run([sys.executable, *map(str, arguments)], check=True, capture_output=True)
    with suppress(ChildProcessError):
        while True:
            os.wait()
    after = resource.getrusage(resource.RUSAGE_CHILDREN)
    return after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime


def speed(chore: Any) -> None:
    with fresh(chore) as model:
        model.run(week := chore.week(1))
        assert command("skills", "save", "last", "weekly").code == 0
        program = chore.program(week.task, [str(path) for path in week.files])
        Path("script.py").write_text(f"import csv\nread_table = lambda name: csv.DictReader(open(name))\n{program}")
        # An installed package has its bytecode, whatever this shell says.
        os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
        ours = ["-m", "evomagentic"]
        commands = {
            "the script alone": ["script.py"],
            "skills run": [*ours, "skills", "run", "weekly", "--file", *week.files],
            "run, by a trusted skill": [*ours, "run", week.task, "--file", *week.files, *model.flags],
            "feedback": [*ours, "feedback", "last", "--good"],
            "skills list": [*ours, "skills", "list"],
            "runs list": [*ours, "runs", "list"],
        }
        before = len(model.requests)
        rounds = [{name: cpu_seconds(*words) for name, words in commands.items()} for _ in range(1 + _REPEATS)][1:]
        assert len(model.requests) == before
        for name in commands:
            ratio = median(one[name] / one["the script alone"] for one in rounds)
            print(f"  {name}: {median(one[name] for one in rounds):.2f} s, {ratio:.2f} times the script")


_UNPAID = r"""import re
paid = {m.group(1): r['amount'] for r in read_table('bank.csv') if (m := re.search(r'INV-(\d+)', r['text']))}
rows = [f"{r['no']},{r['total']}" for r in read_table('due.csv') if paid.get(r['no'][1:]) != r['total']]
open('open.csv', 'w').write('\n'.join(['no,total', *rows]))"""


def ledger(seed: int, changed: float = 0, scale: int = 1) -> dict[str, bytes]:
    """10 to 200 invoices with skewed amounts, 5 to 25% of them unpaid. A share of the references may have `changed`."""
    random = Random(seed)
    totals, unpaid = (
        [round(random.lognormvariate(6, 1), 2) for _ in range(random.randint(10, 200))],
        random.uniform(0.05, 0.25),
    )
    paid = [(n, total) for n, total in enumerate(totals, 100) if random.random() > unpaid]
    bank = [f"{'RE ' if random.random() < changed else 'INV-'}{n},{round(total * scale, 2)}" for n, total in paid]
    due = [f"N{n},{total}" for n, total in enumerate(totals, 100)]
    return {
        "bank.csv": "\n".join(["text,amount", *bank, "FEE,-12.5"]).encode(),
        "due.csv": "\n".join(["no,total", *due]).encode(),
    }


def alarms(skills: int = 10, weeks: int = 10) -> None:
    """How often a skill that was saved from one week gives no checked result for another."""
    workshop, stopped = SandboxWorkshop(BudgetMeter(Settings(sandbox="monty")), print), Counter[str]()
    kinds: dict[str, dict[str, Any]] = {"ordinary": {}, "in cents": {"scale": 100}}
    kinds |= {f"{s:.0%} of references changed": {"changed": s} for s in (1, 0.5, 0.2)}
    for first in range(skills):
        made = {name: contents_of(name, data) for name, data in workshop.make_files(_UNPAID, ledger(first))[2].items()}
        draft, _ = draft_of(Case(task="Reconcile", files=ledger(first), answer="-", made=made), [_UNPAID], workshop)
        skill = with_preconditions(draft.skill, draft.cases, workshop)
        for seed, kind in product(range(100 + first * weeks, 100 + (first + 1) * weeks), kinds):
            stopped[kind] += perform(skill, {}, ledger(seed, **kinds[kind]), workshop).answer is None
    for kind in kinds:
        print(f"{kind}: {stopped[kind]} of {skills * weeks} weeks unchecked")


def main() -> None:
    parts = sys.argv[1:] or ["weeks", "alarms", "speed"]
    if "alarms" in parts:
        alarms()
    for chore in (Revenue(), Payroll(), Tickets()) if "weeks" in parts else ():
        for saved in (True, False):
            print(f"{type(chore).__name__}, {'saved' if saved else 'learned'}: {six_weeks(chore, saved)}", flush=True)
    for chore in (Revenue(), Tickets()) if "speed" in parts else ():
        print(type(chore).__name__)
        speed(chore)


if __name__ == "__main__":
    main()
