"""The command's surface. Each command imports its work when it runs, which keeps `--help` quick."""

import io
import sys
from pathlib import Path
from typing import Annotated

import typer

from evomagentic.cli.options import ALL, OUTPUT, POLICY, STORE, Flags, with_flags
from evomagentic.core.errors import EvomagenticError, OutageError

app = typer.Typer(no_args_is_help=True, add_completion=False, rich_markup_mode=None, pretty_exceptions_enable=False)
runs_app = typer.Typer(no_args_is_help=True, rich_markup_mode=None, help="Look at earlier runs.")
app.add_typer(runs_app, name="runs")
memory_app = typer.Typer(no_args_is_help=True, rich_markup_mode=None, help="See and change what the team remembers.")
app.add_typer(memory_app, name="memory")
skills_app = typer.Typer(no_args_is_help=True, rich_markup_mode=None, help="See and change the skill library.")
app.add_typer(skills_app, name="skills")
policy_app = typer.Typer(no_args_is_help=True, rich_markup_mode=None, help="See and reset the routing policy.")
app.add_typer(policy_app, name="policy")

RunId = Annotated[str, typer.Argument(metavar="RUN_ID", help="A run's id, or the start of it.")]
SkillName = Annotated[str, typer.Argument(metavar="NAME", help="A skill's name.")]
Limit = Annotated[int, typer.Option(min=1, metavar="N", help="How many.")]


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
    """A team of agents under a Magentic manager.

    Exit codes: 0 done, 1 incomplete or paused, 2 bad usage or input, 3 failed.
    """


@app.command()
@with_flags(ALL)
def run(
    flags: Flags,
    task: Annotated[str, typer.Argument(help="The task, or - to read it from stdin.")],
    file: Annotated[list[Path] | None, typer.Option(metavar="PATH", help="Attach a file. It is never changed.")] = None,
    workspace: Annotated[Path | None, typer.Option(metavar="DIR", help="A folder that the team may change.")] = None,
    check: Annotated[str | None, typer.Option(metavar="CMD", help="A command that must exit 0.")] = None,
    expect: Annotated[str | None, typer.Option(metavar="ANSWER", help="An answer key, applied after the run.")] = None,
    task_type: Annotated[str | None, typer.Option("--type", metavar="NAME", help="The kind of task.")] = None,
) -> int:
    """Give the team one task."""
    from evomagentic.cli.run import run_task

    return run_task(flags, task, file or [], workspace, check, expect, task_type)


@app.command()
@with_flags(ALL)
def batch(
    flags: Flags,
    tasks: Annotated[Path, typer.Argument(help="JSON Lines, JSON, CSV, TSV or xlsx, with a task column.")],
    out: Annotated[Path, typer.Option(metavar="RESULTS.jsonl", help="Where the results go, one a line.")],
) -> int:
    """Run a file of tasks. Run again, it skips what is finished."""
    from evomagentic.cli.batch import run_batch

    return run_batch(flags, tasks, out)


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


@app.command()
@with_flags(STORE)
def feedback(
    flags: Flags,
    run_id: RunId,
    good: Annotated[bool, typer.Option("--good", help="Its answer was right.")] = False,
    bad: Annotated[bool, typer.Option("--bad", help="Its answer was wrong.")] = False,
    answer: Annotated[str | None, typer.Option(metavar="TEXT", help="The right answer.")] = None,
    note: Annotated[str, typer.Option(metavar="TEXT", help="What the team should know for related tasks.")] = "",
) -> int:
    """Confirm or overturn a run, and what was learned from it."""
    from evomagentic.cli.memory import give_feedback

    return give_feedback(flags, run_id, good, bad, answer, note)


@memory_app.command("list")
@with_flags(STORE)
def memory_list(flags: Flags, limit: Limit = 50) -> int:
    """List experiences, corrections and facts, the latest first."""
    from evomagentic.cli.memory import list_memories

    return list_memories(flags, limit)


@memory_app.command("show")
@with_flags(STORE)
def memory_show(flags: Flags, memory_id: Annotated[str, typer.Argument(metavar="ID", help="Or its start.")]) -> int:
    """Show a memory, and the runs that it came from."""
    from evomagentic.cli.memory import show_memory

    return show_memory(flags, memory_id)


@memory_app.command("search")
@with_flags(STORE)
def memory_search(flags: Flags, query: Annotated[str, typer.Argument(help="Any words.")], limit: Limit = 10) -> int:
    """Search by meaning, as the memory agent does."""
    from evomagentic.cli.memory import search_memories

    return search_memories(flags, query, limit)


@memory_app.command("add")
@with_flags(STORE)
def memory_add(
    flags: Flags,
    fact: Annotated[str, typer.Argument(help="Without --subject, it holds for the whole namespace.")],
    expires: Annotated[str | None, typer.Option(metavar="WHEN", help="A date, or a span such as 30d or 12h.")] = None,
) -> int:
    """State a fact for related tasks to use."""
    from evomagentic.cli.memory import add_memory

    return add_memory(flags, fact, expires)


@memory_app.command("forget")
@with_flags(STORE)
def memory_forget(
    flags: Flags, name: Annotated[str | None, typer.Argument(metavar="[ID]", help="A memory's or a run's.")] = None
) -> int:
    """Erase a memory, a run or, with only --subject, a whole subject.

    An experience takes the runs that it came from with it, their files too. This cannot be undone.
    """
    from evomagentic.cli.memory import forget

    return forget(flags, name)


@skills_app.command("list")
@with_flags(STORE)
def skills_list(flags: Flags) -> int:
    """List skills, with their standing."""
    from evomagentic.cli.skills import list_skills

    return list_skills(flags)


@skills_app.command("show")
@with_flags(STORE)
def skills_show(flags: Flags, name: SkillName) -> int:
    """Show a skill's code, versions and latest uses."""
    from evomagentic.cli.skills import show_skill

    return show_skill(flags, name)


@skills_app.command("export")
@with_flags(STORE)
def skills_export(
    flags: Flags,
    out: Annotated[Path, typer.Option(metavar="PATH", help="A folder, or a .zip file.")],
    names: Annotated[list[str] | None, typer.Argument(help="Default: all that are not deprecated.")] = None,
) -> int:
    """Write skills out, a folder each."""
    from evomagentic.cli.skills import export_skills

    return export_skills(flags, names or [], out)


@skills_app.command("import")
@with_flags(ALL)
def skills_import(
    flags: Flags, path: Annotated[Path, typer.Argument(help="A skill's folder, a folder of them, or an archive.")]
) -> int:
    """Take in skills. Code has to pass the gate, which asks the critic."""
    from evomagentic.cli.skills import import_skills

    return import_skills(flags, path)


@skills_app.command("pin")
@with_flags(STORE)
def skills_pin(
    flags: Flags,
    name: SkillName,
    version: Annotated[int | None, typer.Option(min=1, metavar="N", help="Restore this version.")] = None,
    undo: Annotated[bool, typer.Option("--undo", help="Let it change again.")] = False,
) -> int:
    """Keep anything automatic from changing a skill."""
    from evomagentic.cli.skills import pin_skill

    return pin_skill(flags, name, version, undo)


@skills_app.command("deprecate")
@with_flags(STORE)
def skills_deprecate(
    flags: Flags, name: SkillName, undo: Annotated[bool, typer.Option("--undo", help="Use it again.")] = False
) -> int:
    """Stop using a skill."""
    from evomagentic.cli.skills import deprecate_skill

    return deprecate_skill(flags, name, undo)


@policy_app.command("show")
@with_flags(POLICY)
def policy_show(flags: Flags) -> int:
    """Show for each task type how often it overrides the manager, and how that went."""
    from evomagentic.cli.policy import show_policy

    return show_policy(flags)


@policy_app.command("reset")
@with_flags(STORE)
def policy_reset(flags: Flags) -> int:
    """Erase what the policy and auto have learned. This cannot be undone."""
    from evomagentic.cli.policy import reset_policy

    return reset_policy(flags)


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
        str, typer.Option(metavar="LIST", help="Such as bare, program, c0, s1, s2, s3, auto, autogen or file.py:Class.")
    ] = "bare,c0",
    n: Annotated[int | None, typer.Option("-n", min=1, metavar="N", help="How many tasks. Default: all.")] = None,
    seed: Annotated[int, typer.Option(metavar="S", help="Chooses the tasks and their order.")] = 0,
    repeats: Annotated[int, typer.Option(min=1, metavar="N", help="Repeat with the seeds that follow.")] = 1,
    held_out: Annotated[int, typer.Option(min=0, metavar="N", help="Tasks that follow, with learning frozen.")] = 0,
    feedback_rate: Annotated[
        float, typer.Option(min=0, max=1, metavar="SHARE", help="The share of grades that learners get.")
    ] = 1.0,
    cache: Annotated[Path | None, typer.Option(metavar="DIR", help="The response cache. Default: in --out.")] = None,
    no_cache: Annotated[bool, typer.Option("--no-cache", help="Send every request.")] = False,
    langsmith: Annotated[bool, typer.Option("--langsmith", help="Run it as experiments on LangSmith.")] = False,
) -> int:
    """Compare conditions on a stream of tasks. Run again, it goes on."""
    from evomagentic.cli.evaluate import Design, run_evaluation

    replies = None if no_cache else cache or out / "cache"
    design = Design(benchmark, out, data, conditions, n, seed, repeats, held_out, feedback_rate, replies, langsmith)
    return run_evaluation(flags, design)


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
    """Watch the team learn a skill."""
    from evomagentic.cli.demo import run_demo

    return run_demo(flags)


@app.command()
@with_flags(ALL)
def doctor(flags: Flags) -> int:
    """Check the settings, the home, the sandbox and the models."""
    from evomagentic.cli.doctor import examine

    return examine(flags)


def main() -> None:
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="backslashreplace")
    try:
        app(prog_name="evomagentic")
    except (EvomagenticError, OSError) as error:
        from evomagentic.cli.terminal import note

        note(f"Error: {error}", "red")
        sys.exit(3 if isinstance(error, OutageError | OSError) else 2)
