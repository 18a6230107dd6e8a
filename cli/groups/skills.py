"""The `skills` commands."""

from pathlib import Path
from typing import Annotated

import typer

from evomagentic.cli.options import ALL, STORE, Flags, with_flags

skills_app = typer.Typer(no_args_is_help=True, rich_markup_mode=None, help="See and change the skill library.")

TEACHER = {name: ALL[name] for name in ("teacher", "model", "base_url")}

SkillName = Annotated[str, typer.Argument(metavar="NAME", help="A skill's name.")]


@skills_app.command("list")
@with_flags(STORE)
def skills_list(flags: Flags) -> int:
    """List skills, with the state of each and the reason for it."""
    from evomagentic.cli.skills import list_skills

    return list_skills(flags)


@skills_app.command("show")
@with_flags(STORE)
def skills_show(flags: Flags, name: SkillName) -> int:
    """Show a skill's code, versions and latest uses."""
    from evomagentic.cli.skills import show_skill

    return show_skill(flags, name)


@skills_app.command("review")
@with_flags(STORE | TEACHER)
def skills_review(
    flags: Flags, name: Annotated[str | None, typer.Argument(help="Default: all that wait for a decision.")] = None
) -> int:
    """Show what you need to decide on a skill: its code, its record and what it does not check."""
    from evomagentic.cli.skill_reviews import review_skills

    return review_skills(flags, name)


@skills_app.command("approve")
@with_flags(STORE)
def skills_approve(
    flags: Flags,
    name: Annotated[str | None, typer.Argument(help="A skill's name.")] = None,
    everything: Annotated[
        bool, typer.Option("--all", help="Every skill that waits, unless a run contradicts it.")
    ] = False,
    version: Annotated[
        int | None, typer.Option(min=1, metavar="N", help="Only if it is still at this version.")
    ] = None,
    overrule: Annotated[
        list[str] | None, typer.Option(metavar="RUN", help="The skill is right, and this run is not.")
    ] = None,
) -> int:
    """Let a skill that calls your tools serve, or resume one that is paused."""
    from evomagentic.cli.skill_reviews import approve_skills

    return approve_skills(flags, name, everything, version, overrule or [])


@skills_app.command("export")
@with_flags(STORE)
def skills_export(
    flags: Flags,
    out: Annotated[Path, typer.Option(metavar="PATH", help="A folder, or a .zip file.")],
    names: Annotated[list[str] | None, typer.Argument(help="Default: all that are not retired.")] = None,
    with_data: Annotated[bool, typer.Option("--with-data", help="Add the tests, with their tasks and files.")] = False,
) -> int:
    """Write skills out, a folder each."""
    from evomagentic.cli.skills import export_skills

    return export_skills(flags, names or [], out, with_data)


@skills_app.command("import")
@with_flags(ALL)
def skills_import(
    flags: Flags, path: Annotated[Path, typer.Argument(help="A skill's folder, a folder of them, or an archive.")]
) -> int:
    """Take in skills. Their code has to pass its tests."""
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
    """Retire a skill, so that no skill takes its requests."""
    from evomagentic.cli.skills import deprecate_skill

    return deprecate_skill(flags, name, undo)
