"""`eval`, which compares conditions on a benchmark, and `report`, which shows the results."""

import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import groupby
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from filelock import FileLock, Timeout
from rich.table import Table
from typer import Argument, Option

from evomagentic.cli.ending import stopped_early
from evomagentic.cli.invocation import Invocation, command
from evomagentic.cli.options import ALL, Budget, Data, Flags, Scheduler, TaskCount, Workers, settings_from
from evomagentic.cli.run import open_workers
from evomagentic.cli.terminal import ProgressBar, note, out, plain, spent, warn, write_json
from evomagentic.core.errors import InputError, OutageError
from evomagentic.core.settings import UNATTENDED, Settings
from evomagentic.core.usage import Usage
from evomagentic.evals.benchmarks.stream import Stream, load_stream
from evomagentic.evals.condition import Condition
from evomagentic.evals.conditions import find_condition
from evomagentic.evals.estimate import estimate
from evomagentic.evals.evaluation import Evaluation
from evomagentic.evals.experiments import require_key, run_experiments
from evomagentic.evals.harness_grades import import_grades
from evomagentic.evals.manifest import begin, describe
from evomagentic.evals.records import MANIFEST, Manifest, Record, read_manifest, read_records
from evomagentic.evals.replays import FIGURES, Figure, read_figures, replay_named, run_replay
from evomagentic.evals.report.grades import write_grades
from evomagentic.evals.report.page import write_page
from evomagentic.evals.report.summary import summarize
from evomagentic.evals.report.terminal import render
from evomagentic.evals.skills_only import NoModel
from evomagentic.graph.builder import provide
from evomagentic.runtime.services import Services

if TYPE_CHECKING:
    from evomagentic.backends.cluster import Cluster

_WITHOUT_TOOLS = ("bare", "program", "autogen", "agent-framework")


@dataclass(frozen=True)
class Design:
    """The options of `eval`."""

    benchmark: str
    folder: Path
    data: Path | None
    conditions: str | None
    """Names with commas between them, or None for the benchmark's defaults."""
    n: int | None
    seed: int
    repeats: int
    held_out: int
    feedback_rate: float
    cache: Path | None
    langsmith: bool

    def apart(self) -> list["Design"]:
        """One design for each benchmark of a mix, each with its own subfolder."""
        if os.path.isfile(self.benchmark):  # noqa: PTH113 - Path.is_file raises on a long name
            return [self]
        names = dict.fromkeys(filter(None, map(str.strip, self.benchmark.split(","))))
        parts = [replace(self, benchmark=name, folder=self.folder / re.sub(r"[^\w-]", "_", name)) for name in names]
        return parts or [self]

    def condition_names(self) -> list[str]:
        if self.conditions is None:
            if self.has_tools:
                return ["skills-only"] if self.streams[self.seed].recorded else ["create-agent", "default"]
            return ["bare", "c0"]
        if not (names := list(dict.fromkeys(filter(None, map(str.strip, self.conditions.split(",")))))):
            raise InputError("--conditions is empty. Name some, as in bare,program,c0.")
        return names

    @cached_property
    def has_tools(self) -> bool:
        return self.streams[self.seed].environment() is not None

    @cached_property
    def streams(self) -> dict[int, Stream]:
        seeds = range(self.seed, self.seed + self.repeats)
        return {seed: load_stream(self.benchmark, self.data, self.n, seed, self.held_out) for seed in seeds}


@command("eval", *ALL)
def evaluate(
    cli: Invocation,
    benchmark: Annotated[str, Argument(help="A benchmark, a mix such as gsm8k,bbh:word_sorting, or a task file.")],
    out: Annotated[Path, Option(metavar="DIR", help="Where the records, the homes and the report go.")],
    data: Data = None,
    conditions: Annotated[
        str | None,
        Option(
            metavar="LIST",
            help="Such as bare, default, c0, s1, auto, autogen or file.py:Class. "
            "Default: bare,c0. With tools, create-agent,default; with recorded runs, skills-only.",
        ),
    ] = None,
    n: TaskCount = None,
    seed: Annotated[int, Option(metavar="S", help="Chooses the tasks and their order.")] = 0,
    repeats: Annotated[int, Option(min=1, metavar="N", help="Repeat with the seeds that follow.")] = 1,
    held_out: Annotated[int, Option(min=0, metavar="N", help="Tasks that follow, with learning frozen.")] = 0,
    feedback_rate: Annotated[
        float, Option(min=0, max=1, metavar="SHARE", help="The share of grades that learners get.")
    ] = 1.0,
    cache: Annotated[Path | None, Option(metavar="DIR", help="The response cache. Default: in --out.")] = None,
    no_cache: Annotated[bool, Option("--no-cache", help="Send every request.")] = False,
    each: Annotated[bool, Option("--each", help="Evaluate each part of a mix by itself, within --out.")] = False,
    only_estimate: Annotated[bool, Option("--estimate", help="Say what it may cost, and stop.")] = False,
    langsmith: Annotated[bool, Option("--langsmith", help="Run it as experiments on LangSmith.")] = False,
    workers: Workers = None,
    budget: Budget = None,
    scheduler: Scheduler = None,
) -> int:
    replies = None if no_cache else cache or out / "cache"
    design = Design(benchmark, out, data, conditions, n, seed, repeats, held_out, feedback_rate, replies, langsmith)
    designs = design.apart() if each else [design]
    if not only_estimate:
        return run_evaluations(cli.flags, designs, workers, budget, scheduler)
    if replay_named(designs[0].benchmark):
        note(f"{designs[0].benchmark} replays recorded data. It has no estimate.")
        return 0
    low, high = _estimated(designs, provide(None, cli.settings))
    if cli.json:
        write_json({"low": low, "high": high})
    return 0


def _estimated(designs: list[Design], services: Services) -> tuple[Usage, Usage]:
    streams = [stream for design in designs for stream in design.streams.values()]
    ends = estimate(streams, designs[0].condition_names(), services.models.main)
    low, high = map(spent, ends)
    note(f"A rough estimate of the whole: from {low} to {high}. --budget and --max-cost set real limits.")
    return ends


def run_evaluations(
    flags: Flags, designs: list[Design], workers: int | None, budget: int | None, scheduler: str | None
) -> int:
    """Run the designs in turn under one budget, and return the exit code. Options are checked before any is begun."""
    if designs[0].langsmith and ((workers or 1) > 1 or budget or scheduler):
        raise InputError(
            "--langsmith runs whole experiments in order, and takes no --workers, --budget or --scheduler."
        )
    settings = settings_from(flags).model_copy(update=UNATTENDED)
    for design in [design for design in designs if replay_named(design.benchmark)]:
        _replay(design, settings)
    if not (designs := [design for design in designs if not replay_named(design.benchmark)]):
        return 0
    note(f"Preparing {', '.join(design.benchmark for design in designs)} for {settings.model}", "dim")
    services, conditions = _prepared(designs, settings)
    left, code = budget, 0
    with open_workers(workers, scheduler, settings) as (threads, cluster):
        for design in designs:
            with _opened(design, services, conditions, cluster) as (evaluation, manifest):
                try:
                    finished = _run(evaluation, manifest, design.langsmith, threads, left)
                except (KeyboardInterrupt, OutageError) as cause:
                    return stopped_early(cause)
            if not finished:
                warn(f"Stopped at the budget of {budget:,} tokens. Run the same command again to go on.")
            code |= _report(design.folder, settings)
            if not finished:
                return 1
            left = None if left is None else left - evaluation.paid
    return code


def _replay(design: Design, settings: Settings) -> None:
    if design.conditions or design.langsmith:
        raise InputError(f"{design.benchmark} replays recorded data, and takes no --conditions or --langsmith.")
    with _locked(folder := design.folder.resolve()):
        if (folder / MANIFEST).exists():
            raise InputError(f"{folder} holds an evaluation. Name a new --out for the replay.")
        seeds = range(design.seed, design.seed + design.repeats)
        figures = run_replay(design.benchmark, design.data, settings, folder, design.n, seeds, note)
    _show_figures(figures, folder, settings)


def _show_figures(figures: list[Figure], folder: Path, settings: Settings) -> None:
    if settings.json_output:
        write_json({"figures": figures})
        return
    for group, members in groupby(figures, lambda figure: figure.group):
        table = Table("", "Value", "95% interval", "Of", title=plain(group, "bold"), title_justify="left", box=None)
        for figure in members:
            table.add_row(*map(plain, figure.cells()))
        out.print(table, "")
    note(f"Results: {folder}")


def _prepared(designs: list[Design], settings: Settings) -> tuple[Services, dict[str, type[Condition]]]:
    if designs[0].langsmith:
        require_key()
    conditions = {name: find_condition(name) for name in designs[0].condition_names()}
    without = [name for name in conditions if name in _WITHOUT_TOOLS]
    if without and (design := next((design for design in designs if design.has_tools), None)):
        raise InputError(
            f"{design.benchmark} needs tools, and {without[0]} calls none. Try --conditions create-agent,default."
        )
    if not any(condition.needs_model for condition in conditions.values()):
        return provide(NoModel(), settings), conditions
    services = provide(None, settings)
    services.models.require_prices(settings.max_cost)
    _estimated(designs, services)
    return services, conditions


@contextmanager
def _opened(
    design: Design, services: Services, conditions: dict[str, type[Condition]], cluster: "Cluster | None"
) -> Iterator[tuple[Evaluation, Manifest]]:
    streams, rate, sandbox = design.streams, design.feedback_rate, services.sandbox.name
    wanted = describe(design.benchmark, list(conditions), streams, services.settings, sandbox, rate)
    with _locked(folder := design.folder.resolve()):
        if (folder / FIGURES).exists():
            raise InputError(f"{folder} holds the {FIGURES} of a replay. Remove that, or name a new --out.")
        begun = begin(folder, wanted, note)
        if cluster and design.has_tools:
            raise InputError(f"{design.benchmark} keeps its tools' state in this process, and takes no --scheduler.")
        if cluster is None and any(condition.needs_model for condition in conditions.values()):
            services.models.prepare()
        services = replace(services, settings=services.settings.model_copy(update={"now": begun.now}))
        yield Evaluation(folder, services, conditions, streams, rate, design.cache, cluster), begun


@contextmanager
def _locked(folder: Path) -> Iterator[None]:
    lock = FileLock(folder / ".lock")
    try:
        folder.mkdir(parents=True, exist_ok=True)
        lock.acquire(blocking=False)
    except Timeout:
        raise InputError(f"Another process is working in {folder}. Let it finish, or name a new --out.") from None
    except OSError as error:
        raise InputError(f"Cannot use {folder} for the results: {error.strerror}.") from error
    try:
        yield
    finally:
        lock.release()


def _run(evaluation: Evaluation, manifest: Manifest, langsmith: bool, workers: int, budget: int | None) -> bool:
    bar, trials = ProgressBar(), list(evaluation.trials())
    waiting = sum(trial.key not in evaluation.records for trial in trials)
    if waiting < len(trials):
        note(f"Going on: {len(trials) - waiting} of {len(trials)} are done.")

    def finished(record: Record) -> None:
        bar.advance()
        grade = record.failure or {None: "ungraded", True: "right", False: "wrong"}[record.correct]
        remark = (
            record.reason if record.failure else record.learner_crash and f"Learning crashed: {record.learner_crash}"
        )
        note(f"{record.condition} {record.benchmark}/{record.id}: {grade} ({spent(record.usage)}) {remark}".rstrip())

    evaluation.starting = lambda trial: bar.begin(f"{trial.condition} {trial.example.id}")
    evaluation.finished = finished
    evaluation.notify = warn
    os.environ.setdefault("TQDM_DISABLE", "1")  # LangSmith would draw a second bar.
    with bar.showing(waiting):
        if not langsmith:
            return evaluation.run(workers, budget)
        run_experiments(evaluation, manifest)
    return True


@command("report", "json_output")
def show_report(
    cli: Invocation,
    folder: Annotated[Path, Argument(metavar="DIR", help="The folder given to eval --out.")],
    grades: Annotated[Path | None, Option(metavar="PATH", help="Import grades from SWE-bench's harness.")] = None,
    condition: Annotated[str | None, Option(metavar="NAME", help="The condition that they grade.")] = None,
    repeat: Annotated[int, Option(min=0, metavar="N", help="The repeat that they grade, from 0.")] = 0,
) -> int:
    if (figures := read_figures(folder)) is not None:
        _show_figures(figures, folder, cli.settings)
        return 0
    read_manifest(folder)
    if grades:
        with _locked(folder):
            note(f"Took over {import_grades(folder, grades, condition, repeat)} grades from {grades}.")
    return _report(folder, cli.settings)


def _report(folder: Path, settings: Settings) -> int:
    manifest, records = read_manifest(folder), read_records(folder)
    summary = summarize(manifest, records)
    if settings.json_output:
        write_json(summary)
    else:
        out.print(render(summary))
    write_grades(folder / "grades.csv", records)
    write_page(folder / "report.html", manifest, records, summary)
    note(f"Report: {folder / 'report.html'}")
    return int(bool(summary.broken))
