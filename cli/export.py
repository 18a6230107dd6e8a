"""`export`, `import` and `move`."""

from pathlib import Path

from sqlalchemy import select

from evomagentic.backends.models.caller import BudgetMeter
from evomagentic.backends.sandbox.choose import choose_sandbox
from evomagentic.backends.storage.home import Home
from evomagentic.backends.storage.moving import move
from evomagentic.backends.storage.tables import skills
from evomagentic.cli.options import Flags, settings_from
from evomagentic.cli.terminal import count, note, write_json
from evomagentic.core.errors import InputError
from evomagentic.core.settings import Settings
from evomagentic.learning.export import ExportManifest, export_namespace, import_namespace
from evomagentic.learning.workshop import SandboxWorkshop
from evomagentic.skills.checkouts import Checkouts
from evomagentic.skills.folders import digest_of
from evomagentic.skills.library import Library


def export_learned(flags: Flags, path: Path, all_subjects: bool = False) -> int:
    settings = settings_from(flags)
    _done(export_namespace(settings, path.expanduser(), all_subjects), settings, f"Wrote {path}")
    if not all_subjects:
        note("Subjects' own text and files are left out. --all-subjects puts them in.", "dim")
    return 0


def import_learned(flags: Flags, path: Path) -> int:
    settings = settings_from(flags)
    if settings.frozen:
        raise InputError("Nothing can be imported while `frozen` is set. Import first, and then serve with it.")
    workshop = SandboxWorkshop(
        lambda: choose_sandbox(settings.sandbox, settings.sandbox_image), BudgetMeter(settings, {}, 0), note
    )
    manifest = import_namespace(settings, path.expanduser(), workshop)
    for name in ("embeddings", "policy_rule"):
        if (theirs := getattr(manifest, name)) != getattr(settings, name):
            note(f"It was made with {name} = {theirs}. Use the same to get the same runs.", "yellow")
    return _done(manifest, settings, f"Imported into the namespace {settings.namespace}")


def move_home(flags: Flags) -> int:
    settings = settings_from(flags)
    if not settings.database:
        raise InputError("Say where the home is to go, with --database postgresql://...")
    source, target = Home(settings.home), Home.of(settings)
    if source.database.exists:
        _refuse_edits(source)
    rows = move(source, target)
    if settings.json_output:
        write_json(rows)
    held = f"{count(rows['runs'], 'run')}, {count(rows['experiences'], 'experience')}, {count(rows['skills'], 'skill')}"
    note(f"Copied into {target.database.name}: {held}. Give --database from now on. {source.path} is as it was.")
    return 0


def _refuse_edits(home: Home) -> None:
    with home.engine.connect() as connection:
        for namespace in connection.scalars(select(skills.c.namespace).distinct()).all():
            checkouts = Checkouts(home, library := Library(connection, namespace))
            for entry in library.where():
                if (edit := checkouts.edit(entry)) and digest_of(edit) != entry.refused:
                    folder = checkouts.folder(entry)
                    raise InputError(f"{folder} has edits that would stay behind. Take them in with `skills import`.")


def _done(manifest: ExportManifest, settings: Settings, what: str) -> int:
    if settings.json_output:
        write_json(manifest.model_dump())
    counts = (count(number, name.replace("_", " ").removesuffix("s")) for name, number in manifest.counts.items())
    note(f"{what}: {', '.join(counts)}.")
    return 0
