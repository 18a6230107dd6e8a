"""`batch`: run a file of tasks. Each is a checkpointed run, so the batch can be stopped and started again."""

import hashlib
import threading
from collections import Counter
from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

from evomagentic.backends.files.task_file import BadRow, TaskRow, read_tasks
from evomagentic.backends.storage.database import repeatable
from evomagentic.cli.ending import EXIT_CODES, checked_by, correctness, stopped_early
from evomagentic.cli.invocation import Invocation, command
from evomagentic.cli.options import ALL, Budget, Scheduler, Workers
from evomagentic.cli.results_file import Line, ResultsFile
from evomagentic.cli.run import open_runner, open_workers
from evomagentic.cli.terminal import ProgressBar, cost, note, spent, warn, write_json
from evomagentic.core.clipping import count, one_line
from evomagentic.core.errors import InputError, NoSuchRunError, OutageError
from evomagentic.core.grading import matches
from evomagentic.core.result import FINAL, Result
from evomagentic.core.usage import Usage, total
from evomagentic.core.workers import side_by_side
from evomagentic.learning.outcomes import apply_key
from evomagentic.runtime.approval_rules import HELD, SIDE_EFFECTS

if TYPE_CHECKING:
    from evomagentic.graph.durable import Runner

Waiting = tuple[TaskRow, str]
"""A row, and the digest of its inputs."""

_OUTAGES_IN_A_ROW = 3


@command("batch", *ALL)
def run_batch(
    cli: Invocation,
    tasks: Annotated[Path, Argument(help="JSON Lines, JSON, CSV, TSV or xlsx, with a task column.")],
    out: Annotated[Path, Option(metavar="RESULTS.jsonl", help="Where the results go: JSON Lines, .csv or .tsv.")],
    workers: Workers = None,
    budget: Budget = None,
    scheduler: Scheduler = None,
    side_effects: Annotated[
        bool, Option("--side-effects", help="Let your tools and agents change things. Otherwise a run pauses.")
    ] = False,
) -> int:
    rows = _with_subjects(read_tasks(tasks), cli.settings.subject)
    if out.exists() and out.samefile(tasks):
        raise InputError("--out names the task file. Name another file for the results.")
    if not side_effects:
        cli = Invocation.of(cli.flags | {"approve": [*cli.settings.approve, SIDE_EFFECTS]})
    batch = _Batch(cli, ResultsFile(out.resolve()), budget, side_effects)
    try:
        if waiting := batch.unfinished(rows):
            with open_workers(workers, scheduler, cli.settings) as (threads, cluster):
                batch.work(open_runner(cli.settings, batch.bar, cluster), waiting, threads)
    except KeyboardInterrupt as cause:
        return stopped_early(cause)
    finally:
        batch.results.tidy(row.id for row in rows)
    return batch.conclude(len(rows))


class _Batch:
    def __init__(self, cli: Invocation, results: ResultsFile, budget: int | None, side_effects: bool) -> None:
        self.cli = cli
        self.budget = budget
        self.side_effects = side_effects
        self.results = results
        self.bar = ProgressBar()
        self.lines: list[Line] = []
        self.skipped = 0
        self.bad = 0
        self._lock = threading.RLock()
        self._ended = self._outages = self._spent = 0
        self._stopped = ""

    def unfinished(self, rows: list[TaskRow | BadRow]) -> list[Waiting]:
        """Report the bad rows, keep the results of the finished ones, and return the rest."""
        waiting = []
        for row in rows:
            if isinstance(row, BadRow):
                self._refuse(row, row.problem)
                continue
            try:
                inputs = _digest(row)
            except OSError as error:
                self._refuse(row, f"Cannot read {error.filename}: {error.strerror}.")
                continue
            earlier = self.results.lines.get(row.id, {})
            if earlier.get("status") in FINAL and earlier.get("inputs") == inputs:
                self.skipped += 1
                self._add(self._regraded(earlier, row))
            else:
                waiting.append((row, inputs))
        # Rows that failed go last. If they fail every time, they would otherwise stop each attempt at its start.
        return sorted(waiting, key=lambda one: self.results.lines.get(one[0].id, {}).get("status") == "failed")

    def _regraded(self, line: Line, row: TaskRow) -> Line:
        """Grade a finished row again if its answer key has changed. That also corrects what was learned from it."""
        if line.get("expected") == row.expected:
            return line
        checked = line["status"] == "done" if row.task.check else None
        correct = checked if row.expected is None else checked is not False and matches(line["answer"], row.expected)
        if row.expected is not None:
            with suppress(NoSuchRunError):  # The results may have come from another home.
                apply_key(self.cli.home, line["run_id"], row.expected, line["answer"])
        return line | {"expected": row.expected, "correct": correct}

    def work(self, runner: "Runner", waiting: list[Waiting], workers: int) -> None:
        own = threading.local()

        def work_through(lane: list[Waiting]) -> None:
            if not hasattr(own, "runner"):
                with self._lock:
                    own.runner = runner.twin()
            for row, inputs in lane:
                if not self._stopped:
                    self._do(own.runner, row, inputs, len(waiting))

        lanes = _lanes(waiting) if workers > 1 else [waiting]
        with self.bar.showing(len(waiting)):
            side_by_side((partial(work_through, lane) for lane in lanes), workers)
        if self._ended < len(waiting):
            note(f"Stopping {self._stopped}. Run the same command again to go on.", "red")

    def _do(self, runner: "Runner", row: TaskRow, inputs: str, waiting: int) -> None:
        self.bar.begin(row.id)
        earlier = self.results.lines.get(row.id, {})
        result = self._attempt(runner, row, inputs)
        with self._lock:
            self.bar.advance()
            self._ended = number = self._ended + 1
        if result is None:
            return
        line = {"id": row.id, **result.model_dump(mode="json"), "expected": row.expected, "inputs": inputs}
        line |= {"subject": row.subject} if row.subject else {}
        self.results.add(line)
        note(f"[{number}/{waiting}] {row.id}: {_outcome(result)}")
        learned = result.learning_usage
        try:
            runner.delivered(result)
            learned = runner.study(result, warn).learning_usage
        except OutageError as error:
            warn(f"{row.id}: Its learning waits for a later run. {error}")
        self._add(line | {"learning_usage": learned.model_dump()})
        with self._lock:
            before = Usage(**earlier["usage"]) if earlier.get("run_id") == result.run_id else Usage()
            self._spent += result.usage.tokens - before.tokens + learned.tokens
            if self.budget is not None and self._spent >= self.budget:
                self._stopped = f"at the budget of {self.budget:,} tokens"
        self._count_outage(result.status == "failed")

    def _count_outage(self, happened: bool) -> None:
        with self._lock:
            self._outages = self._outages + 1 if happened else 0
            if self._outages == _OUTAGES_IN_A_ROW:
                self._stopped = f"after {self._outages} outages in a row"

    def _attempt(self, runner: "Runner", row: TaskRow, inputs: str) -> Result | None:
        settings, flags = self.cli.settings, self.cli.flags | ({"subject": row.subject} if row.subject else {})
        label = _hash(self.results.path, settings.namespace, settings.subject, row.id, inputs).hexdigest()[:24]
        options = Invocation(flags, settings).run_options(row.expected)

        @repeatable
        def attempt() -> Result:
            result = runner.start_or_resume(row.task, options, label)
            if self.side_effects and _is_held(result.model_dump(include={"status", "reason"})):
                result = runner.resume(runner.home.runs.find(result.run_id), options, "yes")
            return runner.graded(result, row.expected)

        try:
            return attempt()
        except InputError as error:
            self._refuse(row, str(error))
        except OutageError as error:
            self._refuse(row, str(error), bad=False)
            self._count_outage(True)
        except Exception as error:  # noqa: BLE001 - one task's crash is reported, and must not cost the others
            self._refuse(row, f"The run crashed: {type(error).__name__}: {error}", bad=False)
        return None

    def _refuse(self, row: TaskRow | BadRow, problem: str, bad: bool = True) -> None:
        reason = f"Line {row.line}: {problem}"
        note(f"{row.id}: {reason}", "red")
        with self._lock:
            self.bad += bad
        line = {"id": row.id, **Result(run_id="", status="failed", answer="", reason=reason).model_dump(mode="json")}
        if self.results.lines.get(row.id, {}).get("status") in FINAL:
            self.lines.append(line)  # A mistake in the task file does not replace a finished result.
        else:
            self._add(line | {"run_id": None})

    def _add(self, line: Line) -> None:
        self.results.add(line)
        self.lines.append(line)

    def conclude(self, rows: int) -> int:
        statuses = Counter(line["status"] for line in self.lines) - Counter(failed=self.bad)
        graded = [line["correct"] for line in self.lines if line.get("correct") is not None]
        usage = total(Usage(**line.get("usage", {})) for line in self.lines)
        tally = {**statuses, "bad": self.bad, "not run": rows - len(self.lines)}
        parts = ", ".join(f"{number} {name}" for name, number in tally.items() if number)
        note(
            f"{count(rows, 'task')}: {parts}" + (f" ({self.skipped} finished earlier)" if self.skipped else ""), "bold"
        )
        if held := sum(map(_is_held, self.lines)):
            warn(
                f"{count(held, 'task')} stopped before a call that may have side effects. To make the calls, "
                "run this again with --side-effects. Name a tool that only looks things up with --read-only."
            )
        if graded:
            note(f"Correct: {sum(graded)} of {len(graded)}")
        learning = total(Usage(**line.get("learning_usage", {})) for line in self.lines)
        if learning.calls:
            note(f"Learning, apart: {cost(learning)}")
        note(f"In all: {cost(usage)}. Results: {self.results.table or self.results.path}")
        if self.cli.json:
            counts = {"tasks": rows, **statuses, "bad": self.bad, "skipped": self.skipped}
            usages = {"usage": usage, "learning_usage": learning}
            write_json({**counts, "graded": len(graded), "correct": sum(graded), **usages})
        fell_short = rows > len(self.lines) or not all(graded)
        return max([2 if self.bad else int(fell_short), *(EXIT_CODES[status] for status in statuses)])


def _is_held(line: Line) -> bool:
    return bool(line["status"] == "paused" and line["reason"].startswith(HELD))


def _with_subjects(rows: list[TaskRow | BadRow], default: str | None) -> list[TaskRow | BadRow]:
    """If any row names a subject, give each row without one its own, so that it does not count as the operator's."""
    if default or not any(isinstance(row, TaskRow) and row.subject for row in rows):
        return rows
    return [
        replace(row, subject=f"run={_hash(row.id, row.task.text).hexdigest()[:16]}")
        if isinstance(row, TaskRow) and not row.subject
        else row
        for row in rows
    ]


def _lanes(waiting: list[Waiting]) -> list[list[Waiting]]:
    """Group the tasks that have to run in sequence: those whose workspaces are the same, or nested."""
    folders = {row.task.workspace.resolve() for row, _ in waiting if row.task.workspace}
    lanes: dict[object, list[Waiting]] = {}
    for number, (row, inputs) in enumerate(waiting):
        own = row.task.workspace and row.task.workspace.resolve()
        outermost = own and next(folder for folder in [*reversed(own.parents), own] if folder in folders)
        lanes.setdefault(outermost or number, []).append((row, inputs))
    return list(lanes.values())


def _outcome(result: Result) -> str:
    shown = one_line(result.answer, 60) if result.status in FINAL else result.reason
    return f"{result.status}{checked_by(result)}{correctness(result)} ({spent(result.usage)}): {shown}"


def _hash(*values: object) -> "hashlib._Hash":
    return hashlib.sha256(repr(values).encode())


def _digest(row: TaskRow) -> str:
    """Hash a row's inputs: files by name and content, and a workspace only by its path, since the run changes it."""
    task = row.task
    workspace = task.workspace and str(task.workspace.resolve())
    digest = _hash(task.text, task.check, task.type, workspace, *filter(None, [row.subject]))
    for given in task.files:
        for path in sorted(given.rglob("*")) if given.is_dir() else [given]:
            if path.is_file():
                with path.open("rb") as file:
                    digest.update(ascii(path.relative_to(given.parent).as_posix()).encode())
                    digest.update(hashlib.file_digest(file, "sha256").digest())
    return digest.hexdigest()[:24]
