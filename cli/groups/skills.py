"""The `skills` commands that list, show, export, import, pin and retire skills."""

from datetime import UTC, datetime
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

from evomagentic.backends.sandbox.workshop import SandboxWorkshop
from evomagentic.backends.storage.learner_store import LearnerStore
from evomagentic.backends.storage.tables import skill_uses
from evomagentic.cli.invocation import Invocation, command
from evomagentic.cli.options import ALL, STORE, SkillName
from evomagentic.cli.terminal import note, show, show_sections, warn, write_json
from evomagentic.core.budget import BudgetMeter
from evomagentic.core.clipping import count, one_line
from evomagentic.core.errors import InputError
from evomagentic.learning.approving import opened_library
from evomagentic.skills.approval import find, restore
from evomagentic.skills.archives import read_skills, write_skills
from evomagentic.skills.checkouts import Checkouts
from evomagentic.skills.folders import EDITABLE, digest_of
from evomagentic.skills.gate import RejectedError
from evomagentic.skills.importing import Importer
from evomagentic.skills.library import Entry, Library
from evomagentic.skills.progress import why_no_skills
from evomagentic.skills.review import summary_of


def visible_skills(cli: Invocation, library: Library) -> list[Entry]:
    """The skills that are open to the subject, or all of the namespace's if none is named."""
    return library.open_to(subject) if (subject := cli.settings.subject) else library.where()


def summarize(cli: Invocation, library: Library, entry: Entry, refresh: bool = True) -> dict[str, Any]:
    """Describe a skill as --json prints it. Its editable folder is written if it is missing, or with `refresh`."""
    checkouts = Checkouts(cli.home, library)
    if refresh or not checkouts.folder(entry).is_dir():
        checkouts.write(entry.id)
    edit = checkouts.edit(entry := library.get(entry.id) or entry)
    return {
        **summary_of(library, entry).model_dump(),
        **entry.model_dump(include={"pinned", "by_person", "approved"}),
        **entry.skill.model_dump(mode="json", include={"description", "types", "tags"}),
        "kind": "tools" if entry.skill.tools else "code" if entry.skill.code else "guidance",
        "trusted": library.standing_by_its_runs(entry).trusted,
        **library.uses.counts(entry.id),
        "folder": None if cli.settings.database else str(checkouts.folder(entry)),
        "edit": None if edit is None else "rejected" if digest_of(edit) == entry.refused else "waiting",
    }


def _state(summary: dict[str, Any]) -> str:
    pinned, edit = ", pinned" * summary["pinned"], f", edit {summary['edit']}" if summary["edit"] else ""
    return f"{summary['state']}{pinned}{edit}: {summary['reason']}"


@command("skills list", *STORE)
def list_skills(cli: Invocation) -> None:
    settings, subject = cli.settings, cli.settings.subject
    with opened_library(settings, note, to_change=False) as library:
        found = [summarize(cli, library, entry, cli.json) for entry in visible_skills(cli, library)]
        store = LearnerStore(library.connection, "skills", settings.namespace, subject)
        why = "" if found else why_no_skills(cli.home, store)
    if cli.json:
        write_json(found)
    elif not found:
        note(f"There are no skills in {cli.place}.")
        note(why if "skills" in settings.learning else f"None is learned under --learn {settings.learn}.")
        note(f"One good run is enough if you ask: {cli.suggest('skills save last NAME')}")
    else:
        names = [
            s["name"] + (f" ({one_line(s['subject'], 30)})" if s["subject"] and not subject else "") for s in found
        ]
        width = max(5, *map(len, names))
        show(f"{'Skill':{width}}  Version  Answered  Right  Wrong  State", "bold")
        for name, s in zip(names, found, strict=True):
            numbers = f"{s['version']:>7}  {s['answered']:>8}  {s['right']:>5}  {s['wrong']:>5}"
            show(f"{name:{width}}  {numbers}  {_state(s)}")
        if any(s["state"] in ("ready", "paused") for s in found):
            note(f"To decide on those that are ready or paused: {cli.suggest('skills review')}", "dim")


@command("skills show", *STORE)
def show_skill(cli: Invocation, name: SkillName) -> None:
    with opened_library(cli.settings, note, to_change=False) as library:
        entry = find(library, name, cli.settings.subject)
        summary, versions, skill = summarize(cli, library, entry), library.versions(entry), entry.skill
        runs = [case.run_id for case in library.cases(entry) if case.run_id]
        runs, wordings = runs or library.trials.supporting(entry.id, limit=20), skill.templates
        uses = library.uses.where(skill_uses.c.skill == entry.id, limit=10)
    if cli.json:
        more = skill.model_dump(mode="json", include={"parameters", "code", "preconditions"}) | {"wordings": wordings}
        write_json(summary | more | {"runs": runs, "versions": versions, "uses": uses})
        return
    marks = {None: "", True: ", right", False: ", wrong"}
    described = "\n".join(filter(None, (skill.description, summary["folder"])))
    sections = {
        f"Skill {skill.name}, version {entry.version}: {_state(summary)}": described,
        "Wordings": "\n".join(one_line(wording, 400) for wording in wordings),
        "Makes": ", ".join(skill.preconditions.makes),
        "Values, for --set": ", ".join(f"{key}={value}" for key, value in skill.preconditions.usual.items()),
        "Code" if skill.code else "Guidance": (skill.code or skill.document).strip(),
        "Tested on the runs": ", ".join(runs),
        "Versions": "\n".join(
            f"{v['version']}: {datetime.fromtimestamp(v['time'], UTC).astimezone():%Y-%m-%d %H:%M}, "
            f"{'by a person' if v['by_person'] else 'learned'}; {v['review']}"
            for v in versions
        ),
        "Latest uses": "\n".join(f"{u.run_id} {u.kind}{marks[u.good]}: {one_line(u.text, 160)}" for u in uses),
    }
    show_sections(sections.items())


@command("skills export", *STORE)
def export_skills(
    cli: Invocation,
    target: Annotated[Path, Option("--out", metavar="PATH", help="A folder, or a .zip file.")],
    names: Annotated[list[str] | None, Argument(help="Default: all that are not retired.")] = None,
    with_data: Annotated[bool, Option("--with-data", help="Add the tests, with their tasks and files.")] = False,
) -> None:
    with opened_library(cli.settings, note, to_change=False) as library:
        subject, checkouts = cli.settings.subject, Checkouts(cli.home, library)
        entries = [find(library, name, subject) for name in names or ()]
        if not (entries := entries or [entry for entry in library.own(subject) if not entry.deprecated]):
            raise InputError(f"There are no skills to export in the namespace {cli.settings.namespace}.")
        write_skills({entry.skill.name: checkouts.export(entry, with_data) for entry in entries}, target.expanduser())
        for entry in entries:
            if (standing := library.standing(entry)).state == "paused":
                warn(f"{entry.skill.name} is paused: {standing.reason}. Whoever imports it is not told.")
    if cli.json:
        write_json([entry.skill.name for entry in entries])
    data = "Tests hold the tasks and files that they came from." if with_data else "--with-data adds their tests."
    note(f"Exported {count(len(entries), 'skill')} to {target}. {data}")


@command("skills import", *ALL)
def import_skills(
    cli: Invocation, path: Annotated[Path, Argument(help="A skill's folder, a folder of them, or an archive.")]
) -> int:
    """Import each skill by itself. The exit code is 1 if any failed its tests, and 2 if any could not be read."""
    found, results, code = read_skills(path.expanduser()), [], 0
    with opened_library(cli.settings, note) as library:
        importer = Importer(cli.home, library, cli.settings.subject, SandboxWorkshop(BudgetMeter(cli.settings), note))
        for where, files in found.items():
            try:
                entry = importer.take(files, where)
            except (InputError, RejectedError) as error:
                note(f"The gate rejected {where}: {error}" if isinstance(error, RejectedError) else str(error), "red")
                results.append({"source": where, "imported": False, "reason": str(error)})
                code = max(code, 1 if isinstance(error, RejectedError) else 2)
                continue
            name, summary = entry.skill.name, summarize(cli, library, entry)
            note(f"Imported {name} as version {entry.version}: {entry.review}")
            if left_out := sorted(files.keys() - {*EDITABLE}):
                warn(f"{', '.join(left_out)} stayed behind. A skill has only {', '.join(EDITABLE)}.")
            if summary["state"] == "ready":
                note(f"It serves once you approve it: {cli.suggest(f'skills review {name}')}")
            results.append({**summary, "source": where, "imported": True, "reason": entry.review})
    if cli.json:
        write_json(results)
    return code


@command("skills pin", *STORE)
def pin_skill(
    cli: Invocation,
    name: SkillName,
    version: Annotated[int | None, Option(min=1, metavar="N", help="Restore this version.")] = None,
    undo: Annotated[bool, Option("--undo", help="Let it change again.")] = False,
) -> None:
    with opened_library(cli.settings, note) as library:
        entry = find(library, name, cli.settings.subject)
        if version not in (None, *(known := [row["version"] for row in library.versions(entry)])):
            raise InputError(f"{name} has no version {version}. It has {', '.join(map(str, known))}.")
        if version and version != entry.version:
            entry = restore(library, entry, version)
        library.set(entry.id, pinned=not undo, deprecated=entry.deprecated and undo)
        library.connection.commit()
        summary = summarize(cli, library, entry)
    if cli.json:
        write_json(summary)
    note(f"{name} is {'no longer pinned, ' if undo else 'pinned '}at version {entry.version}.")


@command("skills deprecate", *STORE)
def deprecate_skill(
    cli: Invocation, name: SkillName, undo: Annotated[bool, Option("--undo", help="Use it again.")] = False
) -> None:
    with opened_library(cli.settings, note) as library:
        entry = find(library, name, cli.settings.subject)
        library.set(entry.id, deprecated=not undo)
        library.connection.commit()
        summary = summarize(cli, library, entry)
    if cli.json:
        write_json(summary)
    retired = "retired. No skill takes its requests, and it is not learned again"
    note(f"{name} is {_state(summary) if undo else retired}.")
