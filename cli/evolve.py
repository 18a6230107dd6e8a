"""`evolve`: split graded tasks into practice, probe and held-out sets, train on them, and report."""

import tempfile
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from evomagentic.backends.embeddings import SentenceEmbedder
from evomagentic.backends.models.prompt import digest
from evomagentic.cli.ending import stopped_early
from evomagentic.cli.invocation import Invocation, command
from evomagentic.cli.options import ALL, Data, TaskCount
from evomagentic.cli.terminal import ProgressBar, note, show, spent, write_json
from evomagentic.core.clipping import count
from evomagentic.core.errors import InputError, OutageError
from evomagentic.core.settings import UNATTENDED, Settings
from evomagentic.evals.benchmarks.protocol import Example
from evomagentic.evals.benchmarks.stream import Stream, load_stream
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


@command("evolve", *ALL)
def evolve(
    cli: Invocation,
    tasks: Annotated[str, Argument(help="A task file with expected answers or checks, or a benchmark.")],
    iterations: Annotated[int, Option(min=1, metavar="N", help="The most iterations.")] = 5,
    batch: Annotated[int, Option(min=1, metavar="N", help="Tasks to practise in an iteration.")] = 15,
    budget: Annotated[int | None, Option(min=1, metavar="TOKENS", help="No practice starts past this.")] = None,
    probe: Annotated[int | None, Option(min=1, metavar="N", help="Tasks that check for harm. Default: 20%.")] = None,
    held_out: Annotated[int | None, Option(min=1, metavar="N", help="Tasks for the final score. Default: 20%.")] = None,
    n: TaskCount = None,
    seed: Annotated[int, Option(min=0, max=2**63 - 1, metavar="S", help="Chooses which tasks go where.")] = 0,
    data: Data = None,
    cache: Annotated[Path | None, Option(metavar="DIR", help="Keep the response cache here.")] = None,
    workers: Annotated[int, Option(min=1, max=256, metavar="N", help="Probe or held-out tasks at once.")] = 1,
    recheck: Annotated[bool, Option("--recheck", help="Run a finished training's held-out tasks again.")] = False,
) -> int:
    settings = cli.settings
    if settings.frozen or (settings.learn == "none" and "learn" in cli.flags):
        raise InputError("`evolve` is there to learn, so it takes neither --frozen nor --learn none.")
    learners = ("memory", "skills") if settings.learn in ("auto", "none") else settings.learning
    own = {"learn": ",".join(sorted({*learners, "graph"})), "seed": seed, **UNATTENDED}
    # Training works on its own copies of the files, so `allowed_folders` does not apply.
    settings = settings.model_copy(update=own | {"allowed_folders": None})
    note(f"Preparing {tasks} for {settings.model}", "dim")
    try:
        stream = load_stream(tasks, data, n, seed)
        with _open_training(settings, stream, probe, held_out, cache) as (training, still_unseen), ExitStack() as bars:
            _narrate(training, bars)
            training.workers, limits = workers, TrainingLimits(iterations, batch, budget)
            outcome = training.recheck(still_unseen()) if recheck else training.run(limits)
    except (KeyboardInterrupt, OutageError) as cause:
        return stopped_early(cause, ", and to check what was learned")
    if cli.json:
        write_json(outcome)
    else:
        lines = _compared(outcome, "then", "now") if isinstance(outcome, BeforeAndAfter) else _summed_up(outcome)
        show("\n".join(lines))
    if "graph" not in cli.settings.learning:
        note("Runs use the teacher's lessons with --learn all, or with a --teacher.", "dim")
    return 0


@contextmanager
def _open_training(
    settings: Settings, stream: Stream, probe: int | None, held_out: int | None, cache: Path | None
) -> Iterator[tuple[TrainingLoop, Callable[[], list[int]]]]:
    """Yield the training, and a function that lists which of its tasks the namespace has not learned from."""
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
    name = f"evolve-{digest([scope, list(tasks), keys, probe, held_out])}"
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
        partition([""] * len(used), probe, held_out)  # Refuses too few, before any work.
        texts, named = [one.example.text for one in used], [one.type for one in used]
        types = journalled(journal, "types", list[str], lambda: types_of(texts, named, embedder))
        parts = partition(types, probe, held_out)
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
            grade = "right" if result.correct else "wrong"
            note(f"{stages[-1]}: {example.benchmark}/{example.id} {grade} ({spent(result.usage)})")

    training.starting, training.graded = starting, graded
    training.ended = lambda iteration: note(_described(iteration), "bold")


def _described(iteration: Iteration) -> str:
    probe = iteration.probe
    return (
        f"Iteration {iteration.number}: {iteration.right} of {iteration.practised} right in practice. The probe went "
        f"from {probe.before} to {probe.after} of {probe.tasks}, so it is {'kept' if iteration.kept else 'taken back'}."
    )


def _summed_up(outcome: TrainingOutcome) -> list[str]:
    kept = sum(iteration.kept for iteration in outcome.iterations)
    return [
        f"Kept {kept} of {count(len(outcome.iterations), 'iteration')}. {outcome.stopped}",
        f"It used {spent(outcome.usage)}.",
        *_compared(outcome.held_out, "before", "after"),
    ]


def _compared(held: BeforeAndAfter, earlier: str, later: str) -> list[str]:
    def score(right: int, tokens: int) -> str:
        return f"{right} of {held.tasks} right ({right / held.tasks:.0%}), {tokens // held.tasks:,} tokens a task"

    return [
        f"Held out, {earlier}: {score(held.before, held.tokens_before)}",
        f"Held out, {later}: {score(held.after, held.tokens_after)}",
        f"{held.won} won and {held.lost} lost."
        + (" With so few tasks, the difference may be chance." if held.tasks < _FEW else ""),
    ]
