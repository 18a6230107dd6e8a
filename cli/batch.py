"""`batch`: a file of tasks, each a durable run."""

import hashlib
import threading
from collections import Counter
from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from evomagentic.backends.files.task_file import BadRow, TaskRow, read_tasks
from evomagentic.cli.options import Flags, for_resume, settings_from
from evomagentic.cli.progress import ProgressBar
from evomagentic.cli.results_file import Line, ResultsFile
from evomagentic.cli.run import EXIT_CODES, broken_off, checked_by, cluster_at, open_runner, workers_for
from evomagentic.cli.terminal import correctness, cost, count, note, spending, write_json
from evomagentic.core.clipping import one_line
from evomagentic.core.errors import InputError, NoSuchRunError, OutageError
from evomagentic.core.grading import matches
from evomagentic.core.result import FINAL, Result
from evomagentic.core.usage import Usage, total
from evomagentic.core.workers import side_by_side
from evomagentic.runtime.approval_rules import HELD, SIDE_EFFECTS

if TYPE_CHECKING:
    from evomagentic.graph.durable import Runner

Waiting = tuple[TaskRow, str]
"""A row, and the digest of its inputs."""

_OUTAGES_IN_A_ROW = 3


def run_batch(
    flags: Flags,
    tasks: Path,
    out: Path,
    workers: int | None,
    budget: int | None,
    scheduler: str | None,
    side_effects: bool = False,
) -> int:
    """Without `side_effects`, a run pauses before any call of the user's tools or agents that may have one."""
    rows = _with_subjects(read_tasks(tasks), settings_from(flags).subject)
    if out.exists() and out.samefile(tasks):
        raise InputError("--out names the task file. Name another file for the results.")
    batch = _Batch(flags, ResultsFile(out.resolve()), workers, budget, side_effects)
    try:
        batch.run(rows, scheduler)
    except KeyboardInterrupt as cause:
        return broken_off(cause)
    finally:
        batch.results.tidy(row.id for row in rows)
    return batch.conclude(len(rows))


class _Batch:
    def __init__(
        self, flags: Flags, results: ResultsFile, workers: int | None, budget: int | None, side_effects: bool
    ) -> None:
        self.workers = workers
        self.budget = budget
        self.flags = flags
        self.side_effects = side_effects
        self.settings = settings = settings_from(flags)
        if not side_effects:
            self.settings = settings.model_copy(update={"approve": (*settings.approve, SIDE_EFFECTS)})
        self.results = results
        self.bar = ProgressBar()
        self.lines: list[Line] = []
        self.skipped = 0
        self.bad = 0
        self._lock = threading.RLock()
        self._ended = self._outages = self._spent = 0
        self._stopped = ""

    def run(self, rows: list[TaskRow | BadRow], scheduler: str | None) -> None:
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
        # Rows that fail every time, as a provider's filter makes them, would otherwise stop each try at its start.
        waiting.sort(key=lambda one: self.results.lines.get(one[0].id, {}).get("status") == "failed")
        if waiting:
            with cluster_at(scheduler, self.settings) as cluster:
                self._work(open_runner(self.settings, self.bar, cluster), waiting, workers_for(self.workers, cluster))

    def _regraded(self, line: Line, row: TaskRow) -> Line:
        """A changed answer key needs no new run, and overturns what was learned under the old one."""
        if line.get("expected") == row.expected:
            return line
        from evomagentic.backends.storage.home import Home
        from evomagentic.learning.outcomes import apply_key

        checked = line["status"] == "done" if row.task.check else None
        correct = checked if row.expected is None else checked is not False and matches(line["answer"], row.expected)
        if row.expected is not None:
            with suppress(NoSuchRunError):  # The results may have come from another home.
                apply_key(Home.of(self.settings), line["run_id"], row.expected, line["answer"])
        return line | {"expected": row.expected, "correct": correct}

    def _work(self, runner: "Runner", waiting: list[Waiting], workers: int) -> None:
        own = threading.local()

        def work(lane: list[Waiting]) -> None:
            if not hasattr(own, "runner"):
                with self._lock:
                    own.runner = runner.twin()
            for row, inputs in lane:
                if not self._stopped:
                    self._do(own.runner, row, inputs, len(waiting))

        lanes = _lanes(waiting) if workers > 1 else [waiting]
        with self.bar.showing(len(waiting)):
            side_by_side((partial(work, lane) for lane in lanes), workers)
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
            learned = runner.study(result, lambda text: note(text, "yellow")).learning_usage
        except OutageError as error:
            note(f"{row.id}: Its learning waits for a later run. {error}", "yellow")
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
        from evomagentic.backends.storage.database import repeatable

        whose = (self.settings.namespace, self.settings.subject)
        label = hashlib.sha256(repr((self.results.path, *whose, row.id, inputs)).encode()).hexdigest()
        options = for_resume(
            self.flags | ({"subject": row.subject} if row.subject else {}), self.settings, row.expected
        )

        @repeatable
        def attempt() -> Result:
            result = runner.start_or_resume(row.task, options, label[:24])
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
            self.lines.append(line)  # A slip in the task file does not cost a finished result.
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
            note(
                f"{count(held, 'task')} stopped before a call that may have side effects. "
                "To make the calls, run this again with --side-effects. "
                'Give a tool that only looks things up the metadata {"read_only": True}.',
                "yellow",
            )
        if graded:
            note(f"Correct: {sum(graded)} of {len(graded)}")
        learning = total(Usage(**line.get("learning_usage", {})) for line in self.lines)
        if learning.calls:
            note(f"Learning, apart: {cost(learning)}")
        note(f"In all: {cost(usage)}. Results: {self.results.table or self.results.path}")
        if self.settings.json_output:
            counts = {"tasks": rows, **statuses, "bad": self.bad, "skipped": self.skipped}
            spent = {"usage": usage.model_dump(), "learning_usage": learning.model_dump()}
            write_json({**counts, "graded": len(graded), "correct": sum(graded), **spent})
        fell_short = rows > len(self.lines) or not all(graded)
        return max([2 if self.bad else int(fell_short), *(EXIT_CODES[status] for status in statuses)])


def _is_held(line: Line) -> bool:
    return bool(line["status"] == "paused" and line["reason"].startswith(HELD))


def _with_subjects(rows: list[TaskRow | BadRow], default: str | None) -> list[TaskRow | BadRow]:
    """Among customers' rows, one that names nobody is not the operator's. It belongs to itself alone."""
    if default or not any(isinstance(row, TaskRow) and row.subject for row in rows):
        return rows
    return [
        replace(row, subject=f"run={_digest_of(row.id, row.task.text).hexdigest()[:16]}")
        if isinstance(row, TaskRow) and not row.subject
        else row
        for row in rows
    ]


def _lanes(waiting: list[Waiting]) -> list[list[Waiting]]:
    """Tasks that work in one folder, or in one within another, go one after the other."""
    folders = {row.task.workspace.resolve() for row, _ in waiting if row.task.workspace}
    lanes: dict[object, list[Waiting]] = {}
    for number, (row, inputs) in enumerate(waiting):
        own = row.task.workspace and row.task.workspace.resolve()
        outermost = own and next(folder for folder in [*reversed(own.parents), own] if folder in folders)
        lanes.setdefault(outermost or number, []).append((row, inputs))
    return list(lanes.values())


def _outcome(result: Result) -> str:
    spent = spending(result.usage.calls, result.usage.tokens, result.usage.cost_usd)
    shown = one_line(result.answer, 60) if result.status in FINAL else result.reason
    return f"{result.status}{checked_by(result)}{correctness(result.correct)} ({spent}): {shown}"


def _digest_of(*values: object) -> "hashlib._Hash":
    return hashlib.sha256(repr(values).encode())


def _digest(row: TaskRow) -> str:
    """Files count by name and content. A workspace counts by its path, since the run itself changes what is in it."""
    task = row.task
    workspace = task.workspace and str(task.workspace.resolve())
    digest = _digest_of(task.text, task.check, task.type, workspace, *filter(None, [row.subject]))
    for given in task.files:
        for path in sorted(given.rglob("*")) if given.is_dir() else [given]:
            if path.is_file():
                with path.open("rb") as file:
                    digest.update(ascii(path.relative_to(given.parent).as_posix()).encode())
                    digest.update(hashlib.file_digest(file, "sha256").digest())
    return digest.hexdigest()[:24]
