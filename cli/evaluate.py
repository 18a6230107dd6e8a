"""`eval` and `report`."""

import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import cached_property
from importlib.util import find_spec
from itertools import groupby
from pathlib import Path
from typing import TYPE_CHECKING

from filelock import FileLock, Timeout
from rich.table import Table

from evomagentic.cli.options import Flags, settings_from
from evomagentic.cli.progress import ProgressBar
from evomagentic.cli.run import broken_off, cluster_at, workers_for
from evomagentic.cli.terminal import note, out, plain, spending, write_json
from evomagentic.core.errors import InputError, OutageError, missing_extra
from evomagentic.core.settings import UNATTENDED, Settings
from evomagentic.core.usage import Usage
from evomagentic.evals.records import Manifest, Record, read_manifest, read_records
from evomagentic.evals.replays import Figure, read_figures, replay_named, run_replay

if TYPE_CHECKING:
    from evomagentic.backends.cluster import Cluster
    from evomagentic.evals.benchmarks.stream import Stream
    from evomagentic.evals.condition import Condition
    from evomagentic.evals.evaluation import Evaluation
    from evomagentic.runtime.services import Services


_WITHOUT_TOOLS = ("bare", "program", "autogen", "agent-framework")


@dataclass(frozen=True)
class Design:
    """The options of `eval`."""

    benchmark: str
    folder: Path
    data: Path | None
    conditions: str | None
    """None is the benchmark's usual ones."""
    n: int | None
    seed: int
    repeats: int
    held_out: int
    feedback_rate: float
    cache: Path | None
    langsmith: bool

    def apart(self) -> list["Design"]:
        if os.path.isfile(self.benchmark):  # noqa: PTH113 - Path's raises on a long name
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
    def streams(self) -> dict[int, "Stream"]:
        from evomagentic.evals.benchmarks.stream import load_stream

        seeds = range(self.seed, self.seed + self.repeats)
        return {seed: load_stream(self.benchmark, self.data, self.n, seed, self.held_out) for seed in seeds}


def show_estimate(flags: Flags, designs: list[Design]) -> int:
    from evomagentic.graph.builder import provide

    settings = settings_from(flags)
    if replay_named(designs[0].benchmark):
        note(f"{designs[0].benchmark} replays recorded data. It has no estimate.")
        return 0
    low, high = _estimated(designs, provide(None, settings))
    if settings.json_output:
        write_json({"low": low.model_dump(), "high": high.model_dump()})
    return 0


def _estimated(designs: list[Design], services: "Services") -> tuple[Usage, Usage]:
    from evomagentic.evals.estimate import estimate

    streams = [stream for design in designs for stream in design.streams.values()]
    ends = estimate(streams, designs[0].condition_names(), services.models.main)
    low, high = (spending(end.calls, end.tokens, end.cost_usd) for end in ends)
    note(f"A rough estimate of the whole: from {low} to {high}. --budget and --max-cost set real limits.")
    return ends


def run_evaluations(
    flags: Flags, designs: list[Design], workers: int | None, budget: int | None, scheduler: str | None
) -> int:
    """All that can be wrong with the options is found before a folder is touched."""
    if designs[0].langsmith and ((workers or 1) > 1 or budget or scheduler):
        raise InputError(
            "--langsmith runs whole experiments in order, and takes no --workers, --budget or --scheduler."
        )
    settings = settings_from(flags).model_copy(update=UNATTENDED)
    _require_extra()
    for design in [design for design in designs if replay_named(design.benchmark)]:
        _replay(design, settings)
    if not (designs := [design for design in designs if not replay_named(design.benchmark)]):
        return 0
    note(f"Preparing {', '.join(design.benchmark for design in designs)} for {settings.model}", "dim")
    services, conditions = _prepared(designs, settings)
    left, code = budget, 0
    with cluster_at(scheduler, settings) as cluster:
        for design in designs:
            with _opened(design, services, conditions, cluster) as (evaluation, manifest):
                try:
                    whole = _run(evaluation, manifest, design.langsmith, workers_for(workers, cluster), left)
                except (KeyboardInterrupt, OutageError) as cause:
                    return broken_off(cause)
            if not whole:
                note(f"Stopped at the budget of {budget:,} tokens. Run the same command again to go on.", "yellow")
            code |= _report(design.folder, settings)
            if not whole:
                return 1
            left = None if left is None else left - evaluation.paid
    return code


def _replay(design: Design, settings: Settings) -> None:
    if design.conditions or design.langsmith:
        raise InputError(f"{design.benchmark} replays recorded data, and takes no --conditions or --langsmith.")
    with _holding(folder := design.folder.resolve()):
        seeds = range(design.seed, design.seed + design.repeats)
        figures = run_replay(design.benchmark, design.data, settings, folder, design.n, seeds, note)
    _show_figures(figures, folder, settings)


def _show_figures(figures: list[Figure], folder: Path, settings: Settings) -> None:
    if settings.json_output:
        write_json({"figures": [figure.model_dump() for figure in figures]})
        return
    for group, members in groupby(figures, lambda figure: figure.group):
        table = Table("", "Value", "95% interval", "Of", title=plain(group, "bold"), title_justify="left", box=None)
        for figure in members:
            table.add_row(*map(plain, figure.cells()))
        out.print(table, "")
    note(f"Results: {folder}")


def _require_extra() -> None:
    if find_spec("scipy") is None:
        raise missing_extra("An evaluation", "eval")


def _prepared(designs: list[Design], settings: Settings) -> tuple["Services", dict[str, type["Condition"]]]:
    from evomagentic.evals import experiments
    from evomagentic.evals.conditions import find_condition
    from evomagentic.evals.skills_only import NoModel
    from evomagentic.graph.builder import provide

    if designs[0].langsmith:
        experiments.require_key()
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
    design: Design, services: "Services", conditions: dict[str, type["Condition"]], cluster: "Cluster | None"
) -> Iterator[tuple["Evaluation", Manifest]]:
    from evomagentic.evals import manifest
    from evomagentic.evals.evaluation import Evaluation

    streams, rate, sandbox = design.streams, design.feedback_rate, services.sandbox.name
    wanted = manifest.describe(design.benchmark, list(conditions), streams, services.settings, sandbox, rate)
    with _holding(folder := design.folder.resolve()):
        begun = manifest.begin(folder, wanted, note)
        if cluster and design.has_tools:
            raise InputError(f"{design.benchmark} keeps its tools' state in this process, and takes no --scheduler.")
        if cluster is None and any(condition.needs_model for condition in conditions.values()):
            services.models.prepare()
        services = replace(services, settings=services.settings.model_copy(update={"now": begun.now}))
        yield Evaluation(folder, services, conditions, streams, rate, design.cache, cluster), begun


@contextmanager
def _holding(folder: Path) -> Iterator[None]:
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


def _run(evaluation: "Evaluation", manifest: Manifest, langsmith: bool, workers: int, budget: int | None) -> bool:
    from evomagentic.evals.experiments import run_experiments

    bar, trials = ProgressBar(), list(evaluation.trials())
    waiting = sum(trial.key not in evaluation.records for trial in trials)
    if waiting < len(trials):
        note(f"Going on: {len(trials) - waiting} of {len(trials)} are done.")

    def finished(record: Record) -> None:
        bar.advance()
        grade = record.failure or {None: "ungraded", True: "right", False: "wrong"}[record.correct]
        spent = spending(record.usage.calls, record.usage.tokens, record.usage.cost_usd)
        remark = (
            record.reason if record.failure else record.learner_crash and f"Learning crashed: {record.learner_crash}"
        )
        note(f"{record.condition} {record.benchmark}/{record.id}: {grade} ({spent}) {remark}".rstrip())

    evaluation.starting = lambda trial: bar.begin(f"{trial.condition} {trial.example.id}")
    evaluation.finished = finished
    evaluation.notify = lambda text: note(text, "yellow")
    os.environ.setdefault("TQDM_DISABLE", "1")  # LangSmith would draw a second bar.
    with bar.showing(waiting):
        if not langsmith:
            return evaluation.run(workers, budget)
        run_experiments(evaluation, manifest)
    return True


def show_report(flags: Flags, folder: Path, grades: Path | None, condition: str | None, repeat: int) -> int:
    settings = settings_from(flags)
    _require_extra()
    if (figures := read_figures(folder)) is not None:
        _show_figures(figures, folder, settings)
        return 0
    read_manifest(folder)
    if grades:
        from evomagentic.evals.harness_grades import import_grades

        with _holding(folder):
            note(f"Took over {import_grades(folder, grades, condition, repeat)} grades from {grades}.")
    return _report(folder, settings)


def _report(folder: Path, settings: Settings) -> int:
    from evomagentic.evals.report.grades import write_grades
    from evomagentic.evals.report.page import write_page
    from evomagentic.evals.report.summary import summarize
    from evomagentic.evals.report.terminal import render

    manifest, records = read_manifest(folder), read_records(folder)
    summary = summarize(manifest, records)
    if settings.json_output:
        write_json(summary.model_dump(mode="json"))
    else:
        out.print(render(summary))
    write_grades(folder / "grades.csv", records)
    write_page(folder / "report.html", manifest, records, summary)
    note(f"Report: {folder / 'report.html'}")
    return int(bool(summary.broken))
