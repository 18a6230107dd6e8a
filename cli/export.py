"""`export`, `import` and `move`."""

from pathlib import Path
from typing import Annotated

from sqlalchemy import select
from typer import Argument, Option

from evomagentic.backends.sandbox.workshop import SandboxWorkshop
from evomagentic.backends.storage.home import Home
from evomagentic.backends.storage.moving import move
from evomagentic.backends.storage.tables import skills
from evomagentic.cli.invocation import Invocation, command
from evomagentic.cli.options import HOME, NAMESPACE
from evomagentic.cli.terminal import note, warn, write_json
from evomagentic.core.budget import BudgetMeter
from evomagentic.core.clipping import count
from evomagentic.core.errors import InputError
from evomagentic.learning.export import ExportManifest, export_namespace, import_namespace
from evomagentic.skills.checkouts import Checkouts
from evomagentic.skills.folders import digest_of
from evomagentic.skills.library import Library


@command("export", *NAMESPACE)
def export_learned(
    cli: Invocation,
    file: Annotated[Path, Argument(help="Such as learned.zip.")],
    all_subjects: Annotated[bool, Option("--all-subjects", help="Include subjects' text and files.")] = False,
) -> None:
    _report(cli, export_namespace(cli.settings, file.expanduser(), all_subjects), f"Wrote {file}")
    if not all_subjects:
        note("Subjects' own text and files are left out. --all-subjects puts them in.", "dim")


@command("import", *NAMESPACE)
def import_learned(cli: Invocation, file: Annotated[Path, Argument(help="A file from `export`.")]) -> None:
    settings = cli.settings
    if settings.frozen:
        raise InputError("Nothing can be imported while `frozen` is set. Import first, and then serve with it.")
    manifest = import_namespace(settings, file.expanduser(), SandboxWorkshop(BudgetMeter(settings), note))
    for name in ("embeddings", "policy_rule"):
        if (theirs := getattr(manifest, name)) != getattr(settings, name):
            warn(f"It was made with {name} = {theirs}. Use the same to get the same runs.")
    _report(cli, manifest, f"Imported into the namespace {settings.namespace}")


@command("move", *HOME)
def move_home(cli: Invocation) -> None:
    if not cli.settings.database:
        raise InputError("Say where the home is to go, with --database postgresql://...")
    source, target = Home(cli.settings.home), cli.home
    if source.database.exists:
        _refuse_edits(source)
    rows = move(source, target)
    if cli.json:
        write_json(rows)
    held = f"{count(rows['runs'], 'run')}, {count(rows['experiences'], 'experience')}, {count(rows['skills'], 'skill')}"
    note(f"Copied into {target.database.name}: {held}. Give --database from now on. {source.path} is as it was.")


def _refuse_edits(home: Home) -> None:
    """Refuse to move a home in which a skill's folder has an edit that is not yet in the database."""
    with home.engine.connect() as connection:
        for namespace in connection.scalars(select(skills.c.namespace).distinct()).all():
            checkouts = Checkouts(home, library := Library(connection, namespace))
            for entry in library.where():
                if (edit := checkouts.edit(entry)) and digest_of(edit) != entry.refused:
                    folder = checkouts.folder(entry)
                    raise InputError(f"{folder} has edits that would stay behind. Take them in with `skills import`.")


def _report(cli: Invocation, manifest: ExportManifest, what: str) -> None:
    if cli.json:
        write_json(manifest)
    counts = (count(number, name.replace("_", " ").removesuffix("s")) for name, number in manifest.counts.items())
    note(f"{what}: {', '.join(counts)}.")
