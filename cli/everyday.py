"""The surface of the commands for a person's own work. As in `app`, each imports its work when it runs."""

from pathlib import Path
from typing import Annotated

import typer

from evomagentic.cli.groups.skills import SkillName
from evomagentic.cli.options import ALL, SANDBOX, STORE, Flags, with_flags

RunId = Annotated[str, typer.Argument(metavar="RUN", help="`last`, a run's id, or the start of it.")]
Files = Annotated[list[Path] | None, typer.Option(metavar="PATH...", help="Attach files. They are never changed.")]
More = Annotated[list[str] | None, typer.Argument(hidden=True)]
"""The later paths after `--file`, and the run after `--continue`."""
Out = Annotated[Path | None, typer.Option(metavar="DIR", help="Where the files that it makes go. Default: here.")]
Workspace = Annotated[Path | None, typer.Option(metavar="DIR", help="A folder that it may change.")]
Continue = Annotated[
    bool, typer.Option("--continue", help="Follow up on the last run, or on the one whose id comes next.")
]


@with_flags(ALL)
def run(
    flags: Flags,
    task: Annotated[str, typer.Argument(help="The task in quotes, or - to read it from stdin.")],
    more: More = None,
    file: Files = None,
    out: Out = None,
    workspace: Workspace = None,
    follows: Continue = False,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Show the tested changes, and apply none.")] = False,
    check: Annotated[str | None, typer.Option(metavar="CMD", help="A command that must exit 0.")] = None,
    expect: Annotated[str | None, typer.Option(metavar="ANSWER", help="An answer key, applied after the run.")] = None,
    task_type: Annotated[str | None, typer.Option("--type", metavar="NAME", help="The kind of task.")] = None,
) -> int:
    """Do one task."""
    from evomagentic.cli.run import Wishes, run_task

    return run_task(
        flags, [task, *(more or [])], file or [], workspace, check, task_type, follows, Wishes(expect, out, dry_run)
    )


@with_flags(ALL)
def chat(
    flags: Flags,
    more: More = None,
    file: Files = None,
    out: Out = None,
    workspace: Workspace = None,
    follows: Continue = False,
) -> int:
    """Talk, with files and follow-ups. Type /help there."""
    from evomagentic.cli.chat import start_chat

    return start_chat(flags, more or [], file or [], out, workspace, follows)


@with_flags(ALL)
def feedback(
    flags: Flags,
    run_id: RunId,
    good: Annotated[bool, typer.Option("--good", help="Its answer was right.")] = False,
    bad: Annotated[bool, typer.Option("--bad", help="Its answer was wrong.")] = False,
    note: Annotated[str, typer.Option(metavar="TEXT", help="What it should know for related tasks.")] = "",
    answer: Annotated[str | None, typer.Option(metavar="TEXT", help="The right answer.")] = None,
    redo: Annotated[bool, typer.Option("--redo", help="With --bad and --note: run it again with the note.")] = False,
) -> int:
    """Say whether a run was right. It learns from that."""
    from evomagentic.cli.feedback import give_feedback

    return give_feedback(flags, run_id, good, bad, answer, note, redo)


@with_flags(STORE)
def runs_diff(flags: Flags, run_id: RunId) -> int:
    """Show what a run changed in your workspace or your files."""
    from evomagentic.cli.review import show_diff

    return show_diff(flags, run_id)


@with_flags(STORE)
def runs_undo(flags: Flags, run_id: RunId) -> int:
    """Take a run's changes back, unless you have edited those files since."""
    from evomagentic.cli.review import undo_run

    return undo_run(flags, run_id)


@with_flags(STORE)
def runs_apply(flags: Flags, run_id: RunId) -> int:
    """Make the changes of a dry run, or of one that was undone."""
    from evomagentic.cli.review import apply_run

    return apply_run(flags, run_id)


@with_flags(ALL)
def skills_save(flags: Flags, run_id: RunId, name: SkillName) -> int:
    """Keep a good run as a skill, for next week's files. A model is asked only if its program needs repair."""
    from evomagentic.cli.skill_saving import save_skill

    return save_skill(flags, run_id, name)


@with_flags(SANDBOX | {"encoding": ALL["encoding"]} | STORE)
def skills_run(
    flags: Flags,
    name: SkillName,
    more: More = None,
    file: Files = None,
    out: Out = None,
    values: Annotated[
        list[str] | None, typer.Option("--set", metavar="NAME=VALUE", help="Another value, or today=YYYY-MM-DD.")
    ] = None,
    column: Annotated[
        list[str] | None, typer.Option(metavar="OLD=NEW", help="A column's new name. It is remembered.")
    ] = None,
    accept: Annotated[bool, typer.Option("--accept", help="Take this run as right, and later ones like it.")] = False,
    anyway: Annotated[bool, typer.Option("--anyway", help="Deliver an unchecked result, this once.")] = False,
) -> int:
    """Run a skill by its name. It needs no model."""
    from evomagentic.cli.skill_runs import run_skill

    return run_skill(flags, [name, *(more or [])], file or [], out, values or [], column or [], accept, anyway)
