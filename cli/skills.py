"""The `skills` commands."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path
from textwrap import indent
from typing import Any

from evomagentic.backends.storage.home import Home
from evomagentic.backends.storage.learner_store import LearnerStore
from evomagentic.backends.storage.tables import skill_uses
from evomagentic.cli.arguments import command_line
from evomagentic.cli.options import Flags, settings_from
from evomagentic.cli.terminal import coloured_diff, count, note, out, plain, write_json
from evomagentic.core.clipping import one_line
from evomagentic.core.errors import InputError
from evomagentic.core.settings import Settings
from evomagentic.learning.approving import opened_library
from evomagentic.skills.approval import find, restore
from evomagentic.skills.archives import read_skills, write_skills
from evomagentic.skills.checkouts import Checkouts
from evomagentic.skills.folders import EDITABLE, digest_of
from evomagentic.skills.gate import RejectedError
from evomagentic.skills.importing import Importer
from evomagentic.skills.library import Entry, Library
from evomagentic.skills.offline import OfflineWorkshop
from evomagentic.skills.progress import why_no_skills
from evomagentic.skills.review import summary_of


@dataclass(frozen=True)
class Session:
    """One namespace's and subject's skills, as a command sees them."""

    settings: Settings
    home: Home
    library: Library

    @property
    def checkouts(self) -> Checkouts:
        return Checkouts(self.home, self.library)

    def find(self, name: str) -> Entry:
        return find(self.library, name, self.settings.subject)

    def entries(self) -> list[Entry]:
        return self.library.open_to(subject) if (subject := self.settings.subject) else self.library.where()

    def summary(self, entry: Entry, refresh: bool = True) -> dict[str, Any]:
        """Without `refresh`, its folder is written only if it is missing."""
        if refresh or not self.checkouts.folder(entry).is_dir():
            self.checkouts.write(entry.id)
        edit = self.checkouts.edit(entry := self.library.get(entry.id) or entry)
        return {
            **summary_of(self.library, entry).model_dump(),
            **entry.model_dump(include={"pinned", "by_person", "approved"}),
            **entry.skill.model_dump(mode="json", include={"description", "types", "tags"}),
            "kind": "tools" if entry.skill.tools else "code" if entry.skill.code else "guidance",
            "trusted": self.library.standing_by_its_runs(entry).trusted,
            **self.library.uses.counts(entry.id),
            "folder": None if self.settings.database else str(self.checkouts.folder(entry)),
            "edit": None if edit is None else "rejected" if digest_of(edit) == entry.refused else "waiting",
        }

    def report(self, entry: Entry, text: str) -> int:
        self.library.connection.commit()
        summary = self.summary(entry)
        if self.settings.json_output:
            write_json(summary)
        note(text)
        return 0


@contextmanager
def opened(flags: Flags, to_change: bool = True) -> Iterator[Session]:
    settings = settings_from(flags)
    with opened_library(settings, note, to_change) as library:
        yield Session(settings, Home.of(settings), library)


def print_sections(sections: dict[str, str]) -> None:
    """Print each text that is not empty under its title. Lines are not broken, so code and commands can be copied."""
    for title, text in sections.items():
        if text:
            out.print(plain(title, "bold cyan"), soft_wrap=True)
            out.print(
                coloured_diff(text) if text.startswith("@@") else plain(indent(text, "  ")),
                "",
                sep="\n",
                soft_wrap=True,
            )


def _state(summary: dict[str, Any]) -> str:
    marks = [
        summary["state"],
        *["pinned"] * summary["pinned"],
        *([f"edit {summary['edit']}"] if summary["edit"] else []),
    ]
    return f"{', '.join(marks)}: {summary['reason']}"


def list_skills(flags: Flags) -> int:
    with opened(flags, to_change=False) as session:
        subject = session.settings.subject
        found = [session.summary(entry, session.settings.json_output) for entry in session.entries()]
        store = LearnerStore(session.library.connection, "skills", session.settings.namespace, subject)
        why = "" if found else why_no_skills(session.home, store)
    if session.settings.json_output:
        write_json(found)
    elif not found:
        home = Home.of(session.settings).database.name
        note(f"There are no skills in the namespace {session.settings.namespace} of {home}.")
        note(
            why if "skills" in session.settings.learning else f"None is learned under --learn {session.settings.learn}."
        )
        note(f"One good run is enough if you ask: {command_line('skills save last NAME', flags)}")
    else:
        names = [
            s["name"] + (f" ({one_line(s['subject'], 30)})" if s["subject"] and not subject else "") for s in found
        ]
        width = max(5, *map(len, names))
        out.print(f"{'Skill':{width}}  Version  Answered  Right  Wrong  State", style="bold", soft_wrap=True)
        for name, s in zip(names, found, strict=True):
            numbers = f"{s['version']:>7}  {s['answered']:>8}  {s['right']:>5}  {s['wrong']:>5}"
            out.print(plain(f"{name:{width}}  {numbers}  {_state(s)}"), soft_wrap=True)
        if any(s["state"] in ("ready", "paused") for s in found):
            note(f"To decide on those that are ready or paused: {command_line('skills review', flags)}", "dim")
    return 0


def show_skill(flags: Flags, name: str) -> int:
    with opened(flags, to_change=False) as session:
        entry = session.find(name)
        summary, versions, skill = session.summary(entry), session.library.versions(entry), entry.skill
        runs = [case.run_id for case in session.library.cases(entry) if case.run_id]
        runs, wordings = runs or session.library.trials.supporting(entry.id, limit=20), skill.templates
        uses = session.library.uses.where(skill_uses.c.skill == entry.id, limit=10)
    if session.settings.json_output:
        more = skill.model_dump(mode="json", include={"parameters", "code", "preconditions"}) | {"wordings": wordings}
        write_json(summary | more | {"runs": runs, "versions": versions, "uses": [use.model_dump() for use in uses]})
        return 0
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
    print_sections(sections)
    return 0


def export_skills(flags: Flags, names: list[str], target: Path, with_data: bool) -> int:
    with opened(flags, to_change=False) as session:
        own = session.library.own(session.settings.subject)
        if not (entries := [*map(session.find, names)] or [entry for entry in own if not entry.deprecated]):
            raise InputError(f"There are no skills to export in the namespace {session.settings.namespace}.")
        write_skills({e.skill.name: session.checkouts.export(e, with_data) for e in entries}, target.expanduser())
    if session.settings.json_output:
        write_json([entry.skill.name for entry in entries])
    data = "Tests hold the tasks and files that they came from." if with_data else "--with-data adds their tests."
    note(f"Exported {count(len(entries), 'skill')} to {target}. {data}")
    return 0


def import_skills(flags: Flags, path: Path) -> int:
    """Each skill is judged by itself. The exit code is 1 if the gate rejected any, and 2 if any could not be read."""
    found, results, code = read_skills(path.expanduser()), [], 0
    with opened(flags) as session:
        settings = session.settings
        importer = Importer(session.home, session.library, settings.subject, OfflineWorkshop(settings, note))
        for where, files in found.items():
            try:
                entry = importer.take(files, where)
            except (InputError, RejectedError) as error:
                note(f"The gate rejected {where}: {error}" if isinstance(error, RejectedError) else str(error), "red")
                results.append({"source": where, "imported": False, "reason": str(error)})
                code = max(code, 1 if isinstance(error, RejectedError) else 2)
                continue
            name, summary = entry.skill.name, session.summary(entry)
            note(f"Imported {name} as version {entry.version}: {entry.review}")
            if left_out := sorted(files.keys() - {*EDITABLE}):
                note(f"{', '.join(left_out)} stayed behind. A skill has only {', '.join(EDITABLE)}.", "yellow")
            if summary["state"] == "ready":
                note(f"It serves once you approve it: {command_line(f'skills review {name}', flags)}")
            results.append({**summary, "source": where, "imported": True, "reason": entry.review})
    if session.settings.json_output:
        write_json(results)
    return code


def pin_skill(flags: Flags, name: str, version: int | None, undo: bool) -> int:
    with opened(flags) as session:
        entry = session.find(name)
        if version not in (None, *(known := [row["version"] for row in session.library.versions(entry)])):
            raise InputError(f"{name} has no version {version}. It has {', '.join(map(str, known))}.")
        if version and version != entry.version:
            entry = restore(session.library, entry, version)
        session.library.set(entry.id, pinned=not undo, deprecated=entry.deprecated and undo)
        return session.report(
            entry, f"{name} is {'no longer pinned, ' if undo else 'pinned '}at version {entry.version}."
        )


def deprecate_skill(flags: Flags, name: str, undo: bool) -> int:
    with opened(flags) as session:
        session.library.set((entry := session.find(name)).id, deprecated=not undo)
        if not undo:
            return session.report(
                entry, f"{name} is retired. No skill takes its requests, and it is not learned again."
            )
        standing = session.library.standing(session.find(entry.id))
        return session.report(entry, f"{name} is {standing.state}: {standing.reason}.")
