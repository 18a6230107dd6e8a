"""The command's surface. Each command imports its work when it runs, which keeps `--help` quick."""

import atexit
import copy
import gc
import io
import os
import sys
from pathlib import Path
from typing import Annotated

import typer

from evomagentic.cli import everyday
from evomagentic.cli.everyday import RunId
from evomagentic.cli.groups.memory import memory_app
from evomagentic.cli.groups.policy import policy_app
from evomagentic.cli.groups.skills import skills_app
from evomagentic.cli.groups.traces import stats, traces_app
from evomagentic.cli.help import GroupedCommands, group_options
from evomagentic.cli.options import (
    ALL,
    HOME,
    NAMESPACE,
    OUTPUT,
    STORE,
    Budget,
    Flags,
    Limit,
    Scheduler,
    Workers,
    with_flags,
)
from evomagentic.core.errors import EvomagenticError, OutageError

app = typer.Typer(
    cls=GroupedCommands,
    no_args_is_help=True,
    add_completion=False,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
)
runs_app = typer.Typer(
    no_args_is_help=True, rich_markup_mode=None, help="Look at earlier runs, and undo their changes."
)
app.add_typer(runs_app, name="runs")
for name, group in (("memory", memory_app), ("skills", skills_app), ("policy", policy_app), ("traces", traces_app)):
    app.add_typer(group, name=name)
app.command()(stats)


def _version(asked: bool) -> None:
    if asked:
        from importlib.metadata import version

        print(f"evomagentic {version('evomagentic')}")
        raise typer.Exit


@app.callback()
def _root(
    version: Annotated[
        bool, typer.Option("--version", callback=_version, is_eager=True, help="Show the version.")
    ] = False,
) -> None:
    """Agents that do your tasks, and learn the ones that recur.

    Exit codes: 0 done, 1 incomplete or paused, 2 bad usage or input, 3 failed.
    """


for command in (everyday.run, everyday.chat, everyday.feedback):
    app.command()(command)
for name, command in {"diff": everyday.runs_diff, "undo": everyday.runs_undo, "apply": everyday.runs_apply}.items():
    runs_app.command(name)(command)
for name, command in {"save": everyday.skills_save, "run": everyday.skills_run}.items():
    skills_app.command(name)(command)


@app.command()
@with_flags(ALL)
def batch(
    flags: Flags,
    tasks: Annotated[Path, typer.Argument(help="JSON Lines, JSON, CSV, TSV or xlsx, with a task column.")],
    out: Annotated[Path, typer.Option(metavar="RESULTS.jsonl", help="Where the results go: JSON Lines, .csv or .tsv.")],
    workers: Workers = None,
    budget: Budget = None,
    scheduler: Scheduler = None,
    side_effects: Annotated[
        bool, typer.Option("--side-effects", help="Let your tools and agents change things. Otherwise a run pauses.")
    ] = False,
) -> int:
    """Run a file of tasks. Run again, it skips what is finished."""
    from evomagentic.cli.batch import run_batch

    return run_batch(flags, tasks, out, workers, budget, scheduler, side_effects)


@app.command()
@with_flags(ALL)
def resume(
    flags: Flags,
    run_id: RunId,
    answer: Annotated[str | None, typer.Option(metavar="TEXT", help="Your answer to a paused run's question.")] = None,
) -> int:
    """Go on with a run that was cut short, paused or out of budget.

    Its flags apply again, unless you give others.
    """
    from evomagentic.cli.run import resume_run

    return resume_run(flags, run_id, answer)


@runs_app.command("list")
@with_flags(STORE)
def list_runs(flags: Flags, limit: Limit = 50) -> int:
    """List runs, the latest first."""
    from evomagentic.cli.runs import list_latest

    return list_latest(flags, limit)


@runs_app.command()
@with_flags(STORE)
def show(flags: Flags, run_id: RunId) -> int:
    """Show a run's ledgers, turns and cost."""
    from evomagentic.cli.runs import show_run

    return show_run(flags, run_id)


@runs_app.command()
@with_flags(STORE)
def why(flags: Flags, run_id: RunId) -> int:
    """Say who took each step of a run, and why each learner did or did not."""
    from evomagentic.cli.runs import explain_run

    return explain_run(flags, run_id)


@runs_app.command()
@with_flags(HOME)
def prune(
    flags: Flags,
    older_than: Annotated[float | None, typer.Option(min=0, metavar="DAYS", help="Default: keep_days, 30.")] = None,
) -> int:
    """Delete old runs' checkpoints and the files that they made, in every namespace. Records and learning stay."""
    from evomagentic.cli.runs import prune_runs

    return prune_runs(flags, older_than)


@app.command()
@with_flags(ALL)
def evolve(
    flags: Flags,
    tasks: Annotated[str, typer.Argument(help="A task file with expected answers or checks, or a benchmark.")],
    iterations: Annotated[int, typer.Option(min=1, metavar="N", help="The most iterations.")] = 5,
    batch: Annotated[int, typer.Option(min=1, metavar="N", help="Tasks to practise in an iteration.")] = 15,
    budget: Annotated[int | None, typer.Option(min=1, metavar="TOKENS", help="No practice starts past this.")] = None,
    probe: Annotated[
        int | None, typer.Option(min=1, metavar="N", help="Tasks that check for harm. Default: 20%.")
    ] = None,
    held_out: Annotated[int | None, typer.Option(min=1, metavar="N", help="For the final score. Default: 20%.")] = None,
    n: Annotated[int | None, typer.Option("-n", min=1, metavar="N", help="How many tasks. Default: all.")] = None,
    seed: Annotated[int, typer.Option(min=0, max=2**63 - 1, metavar="S", help="Chooses which tasks go where.")] = 0,
    data: Annotated[Path | None, typer.Option(metavar="PATH", help="A benchmark's files. Default: the hub.")] = None,
    cache: Annotated[Path | None, typer.Option(metavar="DIR", help="Keep the response cache here.")] = None,
    workers: Annotated[int, typer.Option(min=1, max=256, metavar="N", help="Probe or held-out tasks at once.")] = 1,
    recheck: Annotated[bool, typer.Option("--recheck", help="Run an ended training's held-out tasks again.")] = False,
) -> int:
    """Train on graded tasks, and keep what does no harm. Run again, it goes on."""
    from evomagentic.cli.evolve import TrainingOptions, run_evolve
    from evomagentic.training.loop import TrainingLimits

    training_options = TrainingOptions(tasks, data, n, seed, probe, held_out)
    return run_evolve(flags, training_options, TrainingLimits(iterations, batch, budget), cache, workers, recheck)


@app.command()
@with_flags(NAMESPACE)
def export(
    flags: Flags,
    file: Annotated[Path, typer.Argument(help="Such as learned.zip.")],
    all_subjects: Annotated[bool, typer.Option("--all-subjects", help="Include subjects' text and files.")] = False,
) -> int:
    """Write what a namespace has learned to one file. Its subjects' text and files are left out."""
    from evomagentic.cli.export import export_learned

    return export_learned(flags, file, all_subjects)


@app.command("import")
@with_flags(NAMESPACE)
def import_(flags: Flags, file: Annotated[Path, typer.Argument(help="A file from `export`.")]) -> int:
    """Import a file made by `export` into an empty namespace."""
    from evomagentic.cli.export import import_learned

    return import_learned(flags, file)


@app.command()
@with_flags(HOME)
def move(flags: Flags) -> int:
    """Copy the SQLite home into the PostgreSQL of --database. That is every namespace's runs, files and learning."""
    from evomagentic.cli.export import move_home

    return move_home(flags)


@app.command("eval")
@with_flags(ALL)
def evaluate(
    flags: Flags,
    benchmark: Annotated[
        str, typer.Argument(help="A benchmark, a mix such as gsm8k,bbh:word_sorting, or a task file.")
    ],
    out: Annotated[Path, typer.Option(metavar="DIR", help="Where the records, the homes and the report go.")],
    data: Annotated[Path | None, typer.Option(metavar="PATH", help="The benchmark's files. Default: the hub.")] = None,
    conditions: Annotated[
        str | None,
        typer.Option(
            metavar="LIST",
            help="Such as bare, default, c0, s1, auto, autogen or file.py:Class. "
            "Default: bare,c0. With tools, create-agent,default; with recorded runs, skills-only.",
        ),
    ] = None,
    n: Annotated[int | None, typer.Option("-n", min=1, metavar="N", help="How many tasks. Default: all.")] = None,
    seed: Annotated[int, typer.Option(metavar="S", help="Chooses the tasks and their order.")] = 0,
    repeats: Annotated[int, typer.Option(min=1, metavar="N", help="Repeat with the seeds that follow.")] = 1,
    held_out: Annotated[int, typer.Option(min=0, metavar="N", help="Tasks that follow, with learning frozen.")] = 0,
    feedback_rate: Annotated[
        float, typer.Option(min=0, max=1, metavar="SHARE", help="The share of grades that learners get.")
    ] = 1.0,
    cache: Annotated[Path | None, typer.Option(metavar="DIR", help="The response cache. Default: in --out.")] = None,
    no_cache: Annotated[bool, typer.Option("--no-cache", help="Send every request.")] = False,
    each: Annotated[bool, typer.Option("--each", help="Evaluate each part of a mix by itself, within --out.")] = False,
    estimate: Annotated[bool, typer.Option("--estimate", help="Say what it may cost, and stop.")] = False,
    langsmith: Annotated[bool, typer.Option("--langsmith", help="Run it as experiments on LangSmith.")] = False,
    workers: Workers = None,
    budget: Budget = None,
    scheduler: Scheduler = None,
) -> int:
    """Compare conditions on a stream of tasks. Run again, it goes on."""
    from evomagentic.cli.evaluate import Design, run_evaluations, show_estimate

    replies = None if no_cache else cache or out / "cache"
    design = Design(benchmark, out, data, conditions, n, seed, repeats, held_out, feedback_rate, replies, langsmith)
    designs = design.apart() if each else [design]
    return show_estimate(flags, designs) if estimate else run_evaluations(flags, designs, workers, budget, scheduler)


@app.command()
@with_flags(OUTPUT)
def report(
    flags: Flags,
    folder: Annotated[Path, typer.Argument(metavar="DIR", help="The folder given to eval --out.")],
    grades: Annotated[Path | None, typer.Option(metavar="PATH", help="Take over SWE-bench's harness's grades.")] = None,
    condition: Annotated[str | None, typer.Option(metavar="NAME", help="The condition that they grade.")] = None,
    repeat: Annotated[int, typer.Option(min=0, metavar="N", help="The repeat that they grade, from 0.")] = 0,
) -> int:
    """Show what differed in an evaluation, and write its page."""
    from evomagentic.cli.evaluate import show_report

    return show_report(flags, folder, grades, condition, repeat)


@app.command()
@with_flags(ALL)
def demo(flags: Flags) -> int:
    """Watch the manager, read-ahead and a learned skill at work in a made-up shop."""
    from evomagentic.cli.demo import run_demo

    return run_demo(flags)


@app.command()
@with_flags(ALL)
def doctor(flags: Flags) -> int:
    """Check the settings, the home, the sandbox and the models. It also mends the index."""
    from evomagentic.cli.doctor import examine

    return examine(flags)


group_options(app)


def _narrowed(words: list[str]) -> typer.Typer:
    """The app with only the command that is asked for, since Typer builds the options of all that it has."""
    narrow, first = copy.copy(app), "".join(words[:1])
    named = ((one.name or getattr(one.callback, "__name__", ""), one) for one in app.registered_commands)
    narrow.registered_commands = [one for name, one in named if name == first]
    narrow.registered_groups = [one for one in app.registered_groups if one.name == first]
    return narrow if narrow.registered_commands or narrow.registered_groups else app


def main() -> None:
    gc.set_threshold(50_000)  # At Python's 700, collecting takes a seventh of the time that the imports do.
    atexit.register(gc.freeze)  # Nor is it worth going through them all once more at the end.
    os.environ.setdefault("PYDANTIC_DISABLE_PLUGINS", "1")  # Looking for them reads every installed package's metadata.
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="backslashreplace")
    try:
        _narrowed(sys.argv[1:])(prog_name="evomagentic")
    except (EvomagenticError, OSError) as error:
        from evomagentic.cli.terminal import note

        note(f"Error: {error}", "red")
        sys.exit(3 if isinstance(error, OutageError | OSError) else 2)
