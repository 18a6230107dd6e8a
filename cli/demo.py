"""`demo`: ordinary runs on two small tasks, graded against their keys."""

import tempfile
from pathlib import Path

from evomagentic.cli.live import View
from evomagentic.cli.options import Flags, for_resume, settings_from
from evomagentic.cli.run import INTERRUPTED, open_runner, present
from evomagentic.cli.terminal import note
from evomagentic.core.task import Task

_ORDERS = "item,units\nbolt,120\nwasher,340\nhinge,75\nbracket,58\nrivet,407\n"


def _tasks(folder: Path) -> list[tuple[Task, str]]:
    orders = folder / "orders.csv"
    orders.write_text(_ORDERS, encoding="utf-8")
    crates = "A depot has 14 crates with 25 jars in each. It ships 90 jars. How many jars are left?"
    units = "Write a program that adds up the units column of orders.csv. What is the total?"
    return [(Task(text=crates), "260"), (Task(text=units, files=(orders,)), "1000")]


def run_demo(flags: Flags) -> int:
    """A wrong answer is shown as wrong, and is no failure of the demo. An outage is."""
    settings, view = settings_from(flags), View()
    runner = open_runner(settings, view)
    with tempfile.TemporaryDirectory() as folder:
        for task, key in _tasks(Path(folder)):
            note(f"\nTask: {task.text}", "bold")
            try:
                with view.showing():
                    result = runner.start(task, for_resume(flags, settings, key))
            except KeyboardInterrupt:
                return INTERRUPTED
            code = present(runner.graded(result, key), settings, flags)
            if result.status == "failed":
                return code
    note(f'\nNext: evomagentic runs show {result.run_id}, or evomagentic run "your task"')
    return 0
