"""The `skills` commands."""

from pathlib import Path
from typing import Annotated

import typer

from evomagentic.cli.options import ALL, STORE, Flags, with_flags

skills_app = typer.Typer(no_args_is_help=True, rich_markup_mode=None, help="See and change the skill library.")

SkillName = Annotated[str, typer.Argument(metavar="NAME", help="A skill's name.")]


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
