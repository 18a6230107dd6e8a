"""`demo`: ordinary runs on one kind of task, from which the team learns a skill."""

import secrets
import time
from collections.abc import Iterator
from contextlib import nullcontext
from dataclasses import dataclass
from random import Random

from rich.table import Table

from evomagentic.cli.ending import present
from evomagentic.cli.live import LiveView
from evomagentic.cli.options import Flags, for_resume, settings_from
from evomagentic.cli.run import INTERRUPTED, open_runner
from evomagentic.cli.terminal import err, note, plain
from evomagentic.core.result import Result
from evomagentic.core.task import Task

_WORDS = """anchor basket candle desert engine forest garden harbor island jacket kettle ladder magnet needle orange
pencil quartz rocket saddle tunnel valley window yellow zipper""".split()  # noqa: SIM905
_MOST_TASKS, _HITS_SHOWN = 14, 6


@dataclass(frozen=True)
class _Row:
    result: Result
    seconds: float


def _tasks() -> Iterator[tuple[Task, str]]:
    random = Random(0)
    for _ in range(_MOST_TASKS):
        words = random.sample(_WORDS, random.randint(5, 8))
        text = f"Put these words in alphabetical order, with spaces between them: {' '.join(words)}"
        yield Task(text=text), " ".join(sorted(words))


def run_demo(flags: Flags) -> int:
    """It starts from nothing, in a namespace of its own. A wrong answer is shown as wrong; only an outage fails it."""
    flags = {"learn": "memory,skills", "team": "always", "namespace": f"demo-{secrets.token_hex(3)}", **flags}
    settings, view, rows = settings_from(flags), LiveView(), list[_Row]()
    runner = open_runner(settings, view)
    try:
        for task, key in _tasks():
            note(f"\nTask {len(rows) + 1}: {task.text}", "bold")
            started = time.monotonic()
            with view.showing():
                result = runner.start(task, for_resume(flags, settings, key))
            seconds, result = time.monotonic() - started, runner.graded(result, key)
            code = present(result, settings, flags)
            if result.status == "failed":
                return code
            with err.status("Learning") if err.is_terminal else nullcontext():
                rows.append(_Row(runner.study(result, lambda text: note(text, "bold magenta")), seconds))
            if sum(bool(row.result.used.skill) for row in rows) == _HITS_SHOWN:
                break
    except KeyboardInterrupt:
        return INTERRUPTED
    err.print("", _costs(rows), "")
    if skill := rows[-1].result.used.skill:
        note(f"See what it learned: evomagentic skills show {skill} --namespace {settings.namespace}")
    else:
        note("No skill was learned this time. Try a stronger --model, or a --teacher.")
    return 0


def _costs(rows: list[_Row]) -> Table:
    table = Table("Task", "Answered by", "Answer", box=None, pad_edge=False)
    for column in ("Calls", "Tokens", "Seconds", "Learning's tokens"):
        table.add_column(column, justify="right")
    for number, row in enumerate(rows, 1):
        usage, who = row.result.usage, "the skill" if row.result.used.skill else "the team"
        grade = plain("right", "green") if row.result.correct else plain("wrong", "red")
        spent = (str(usage.calls), f"{usage.tokens:,}", f"{row.seconds:.1f}", f"{row.result.learning_usage.tokens:,}")
        table.add_row(str(number), who, grade, *spent)
    return table
