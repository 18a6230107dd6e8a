"""`evolve`."""

import tempfile
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path

from evomagentic.backends.embeddings import SentenceEmbedder
from evomagentic.backends.models.prompt import digest
from evomagentic.cli.options import Flags, settings_from
from evomagentic.cli.progress import ProgressBar
from evomagentic.cli.run import broken_off
from evomagentic.cli.terminal import count, note, out, plain, spending, write_json
from evomagentic.core.errors import InputError, OutageError
from evomagentic.core.settings import UNATTENDED, Settings
from evomagentic.evals.benchmarks.protocol import Example
from evomagentic.evals.benchmarks.stream import load_stream
from evomagentic.graph.builder import provide
from evomagentic.learning.learners import catch_up
from evomagentic.training.loop import (
    BeforeAndAfter,
    Iteration,
    TrainingLimits,
    TrainingLoop,
    TrainingOutcome,
    journalled,
)
from evomagentic.training.split import partition, types_of
from evomagentic.training.task_runner import GradedRun
from evomagentic.training.task_selection import distinct, unseen
from evomagentic.training.trainable_team import TrainableTeam

_FEW = 30


@dataclass(frozen=True)
class TrainingOptions:
    """The options of `evolve` that say which tasks go where. With others, it is another training."""

    tasks: str
    data: Path | None
    n: int | None
    seed: int
    probe: int | None
    held_out: int | None


def run_evolve(
    flags: Flags, options: TrainingOptions, limits: TrainingLimits, cache: Path | None, workers: int, recheck: bool
) -> int:
    settings = settings_from(flags)
    if settings.frozen or (settings.learn == "none" and "learn" in flags):
        raise InputError("`evolve` is there to learn, so it takes neither --frozen nor --learn none.")
    learners = ("memory", "skills") if settings.learn in ("auto", "none") else settings.learning
    # The files are its own copies, so the operator's limits on paths do not concern them.
    own = {
        "learn": ",".join(sorted({*learners, "graph"})),
        "seed": options.seed,
        "allowed_folders": None,
        **UNATTENDED,
    }
    settings = settings.model_copy(update=own)
    note(f"Preparing {options.tasks} for {settings.model}", "dim")
    try:
        with _opened(settings, options, cache) as (training, still_unseen), ExitStack() as bars:
            _narrate(training, bars)
            training.workers = workers
            outcome = training.recheck(still_unseen()) if recheck else training.run(limits)
    except (KeyboardInterrupt, OutageError) as cause:
        return broken_off(cause, ", and to check what was learned")
    if settings.json_output:
        write_json(outcome.model_dump(mode="json"))
    else:
        lines = _compared(outcome, "then", "now") if isinstance(outcome, BeforeAndAfter) else _summed_up(outcome)
        out.print(plain("\n".join(lines)), soft_wrap=True)
    if "graph" not in settings_from(flags).learning:
        note("Runs use the teacher's lessons with --learn all, or with a --teacher.", "dim")
    return 0


@contextmanager
def _opened(
    settings: Settings, options: TrainingOptions, cache: Path | None
) -> Iterator[tuple[TrainingLoop, Callable[[], list[int]]]]:
    """The training, and a way to ask which of its tasks the namespace has not learned from."""
    stream = load_stream(options.tasks, options.data, options.n, options.seed)
    tasks, services = distinct(stream), provide(None, settings)
    if risky := sorted(services.team.keys() - services.harmless):
        raise InputError(
            f"`evolve` runs tasks many times, and the {risky[0]} can reach a tool or an agent with side effects. "
            "Leave that out, or declare it read-only."
        )
    services.models.require_prices(settings.max_cost)
    home, candidates = services.home, list(tasks.values())
    scope = settings.model_dump(include={"namespace", "subject", "model", "teacher", "learn"})
    keys = [one.example.expected for one in candidates]
    name = f"evolve-{digest([scope, list(tasks), keys, options.probe, options.held_out])}"
    with (
        tempfile.TemporaryDirectory(prefix="evomagentic-", ignore_cleanup_errors=True) as folder,
        home.if_free(f"evolve/{settings.namespace}") as free,
    ):
        if not free:
            raise InputError(f"Another process is evolving the namespace {settings.namespace}. Let it finish.")
        catch_up(home, settings, settings.namespace)
        journal, embedder = home.journal(name), SentenceEmbedder(settings.embeddings)
        used = [
            candidates[n] for n in journalled(journal, "unseen", list[int], lambda: unseen(candidates, home, settings))
        ]
        if repeats := len(stream.examples) - len(used):
            note(f"Leaving out {count(repeats, 'task')}, as repeated or learned from already.")
        partition([""] * len(used), options.probe, options.held_out)  # Refuses too few, before any work.
        texts, named = [one.example.text for one in used], [one.type for one in used]
        types = journalled(journal, "types", list[str], lambda: types_of(texts, named, embedder))
        parts = partition(types, options.probe, options.held_out)
        practice = f"{count(sum(map(len, parts.practice.values())), 'task')} of {count(len(parts.practice), 'type')}"
        note(f"{practice} to practise, {len(parts.probe)} to probe with, and {len(parts.held_out)} held out.")
        services.models.prepare()
        team = TrainableTeam(
            services, stream, Path(folder), cache or Path(folder, "replies"), lambda text: note(text, "magenta")
        )
        yield (
            TrainingLoop(team, [one.example for one in used], parts, journal, name),
            lambda: unseen(used, home, settings),
        )


def _narrate(training: TrainingLoop, bars: ExitStack) -> None:
    bar, stages = ProgressBar(), [""]

    def starting(stage: str, tasks: int) -> None:
        bars.close()
        bars.enter_context(bar.showing(tasks))
        bar.begin(stage)
        stages.append(stage)

    def graded(example: Example, result: GradedRun, fresh: bool) -> None:
        bar.advance()
        if fresh:
            spent = spending(result.usage.calls, result.usage.tokens, result.usage.cost_usd)
            note(f"{stages[-1]}: {example.benchmark}/{example.id} {'right' if result.correct else 'wrong'} ({spent})")

    training.starting, training.graded = starting, graded
    training.ended = lambda iteration: note(_described(iteration), "bold")


def _described(iteration: Iteration) -> str:
    probe = iteration.probe
    return (
        f"Iteration {iteration.number}: {iteration.right} of {iteration.practised} right in practice. The probe went "
        f"from {probe.before} to {probe.after} of {probe.tasks}, so it is {'kept' if iteration.kept else 'taken back'}."
    )


def _summed_up(outcome: TrainingOutcome) -> list[str]:
    kept, usage = sum(iteration.kept for iteration in outcome.iterations), outcome.usage
    return [
        f"Kept {kept} of {count(len(outcome.iterations), 'iteration')}. {outcome.stopped}",
        f"It used {spending(usage.calls, usage.tokens, usage.cost_usd)}.",
        *_compared(outcome.held_out, "before", "after"),
    ]


def _compared(held: BeforeAndAfter, earlier: str, later: str) -> list[str]:
    def score(right: int, tokens: int) -> str:
        return f"{right} of {held.tasks} right ({right / held.tasks:.0%}), {tokens // held.tasks:,} tokens a task"

    return [
        f"Held out, {earlier}: {score(held.before, held.tokens_before)}",
        f"Held out, {later}: {score(held.after, held.tokens_after)}",
        f"{held.won} won and {held.lost} lost."
        + (" With so few tasks, chance counts for much." if held.tasks < _FEW else ""),
    ]
