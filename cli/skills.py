"""The `skills` commands."""

from collections.abc import Iterator
from contextlib import contextmanager
from datetime import UTC, datetime
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

from rich.padding import Padding
from sqlalchemy import Connection, select

from evomagentic.backends.storage.home import Home
from evomagentic.backends.storage.learner_store import LearnerStore
from evomagentic.backends.storage.log import Log
from evomagentic.backends.storage.tables import procedures, skill_uses
from evomagentic.cli.arguments import command_line
from evomagentic.cli.feedback import skill_store
from evomagentic.cli.options import Flags, settings_from
from evomagentic.cli.terminal import cost, count, note, out, plain, write_json
from evomagentic.core.clipping import one_line
from evomagentic.core.errors import InputError
from evomagentic.core.settings import Settings
from evomagentic.skills.archives import read_skills, write_skills
from evomagentic.skills.checkouts import Checkouts
from evomagentic.skills.folders import digest_of
from evomagentic.skills.library import Entry, Library
from evomagentic.skills.progress import why_no_skills

if TYPE_CHECKING:
    from evomagentic.skills.procedures.editing import ProcedureFolders
    from evomagentic.skills.procedures.store import ProcedureStore, Stored


class _LibrarySession:
    """One namespace's and subject's skills."""

    def __init__(self, settings: Settings, home: Home, store: LearnerStore) -> None:
        self.settings, self.store, self.home = settings, store, home
        self.library = Library(store.connection, store.namespace, procedures=None)
        self.checkouts = Checkouts(home, Library(store.connection, store.namespace))
        self.has_procedures = _has_procedures(store.connection, store.namespace)

    @cached_property
    def procedures(self) -> "ProcedureStore":
        """Those of the library's skills that call tools. They are imported only where there are any."""
        from evomagentic.skills.procedures.store import ProcedureStore

        return ProcedureStore(self.store.connection, self.store.namespace)

    @cached_property
    def folders(self) -> "ProcedureFolders":
        from evomagentic.skills.procedures.editing import ProcedureFolders

        return ProcedureFolders(self.home, self.procedures)

    def find(self, name: str) -> Entry:
        for entry in self.library.own(self.settings.subject):
            if name in (entry.skill.name, entry.id):
                return entry
        raise InputError(
            f"There is no skill {name!r}. See `evomagentic skills list`, and check --namespace and --subject."
        )

    def summary(self, entry: Entry, refresh: bool = True) -> dict[str, Any]:
        """Without `refresh`, its folder is written only if it is missing."""
        stored = self.procedures.get(entry.id) if self.has_procedures else None
        checkouts = self.folders if stored else self.checkouts
        if refresh or not checkouts.folder(entry).is_dir():
            checkouts.write(entry.id)
        edit = checkouts.edit(entry := self.library.get(entry.id) or entry)
        return {
            **entry.model_dump(include={"id", "subject", "version", "pinned", "by_person"}),
            **entry.skill.model_dump(mode="json", include={"name", "description", "types", "tags"}),
            "kind": "code" if entry.skill.code else "guidance",
            **self.library.standing(entry).model_dump(),
            **self.library.uses.counts(entry.id),
            **(_of_a_procedure(stored) if stored else {}),
            "folder": None if self.settings.database else str(self.checkouts.folder(entry)),
            "edit": None if edit is None else "rejected" if digest_of(edit) == entry.refused else "waiting",
        }

    def report(self, entry: Entry, text: str) -> int:
        self.store.connection.commit()
        summary = self.summary(entry)
        if self.settings.json_output:
            write_json(summary)
        note(text)
        return 0


def _of_a_procedure(stored: "Stored") -> dict[str, Any]:
    status = "active" if stored.serves else stored.standing
    about = stored.procedure.model_dump(mode="json", include={"reason", "confirmed", "matched", "tools"})
    return {"kind": "tools", "status": status, "trusted": stored.serves, "standing": stored.standing, **about}


@contextmanager
def _opened(flags: Flags) -> Iterator[_LibrarySession]:
    settings = settings_from(flags)
    home = Home.of(settings)
    with skill_store(home, settings.namespace, settings.subject) as store:
        if _has_procedures(store.connection, store.namespace):
            from evomagentic.skills.procedures.learner import Procedures

            store.connection.rollback()
            Log(home.engine, settings.namespace).teach(Procedures(home), batch=200)
        yield _LibrarySession(settings, home, store)


def _has_procedures(connection: Connection, namespace: str) -> bool:
    return connection.scalar(select(procedures.c.skill).filter_by(namespace=namespace).limit(1)) is not None


def _state(summary: dict[str, Any]) -> str:
    trust = "guidance" if summary["kind"] == "guidance" else "trusted" if summary["trusted"] else "probation"
    trust = summary.get("standing", trust)
    marks = [trust if summary["status"] == "active" else summary["status"], *["pinned"] * summary["pinned"]]
    return ", ".join(marks + ([f"edit {summary['edit']}"] if summary["edit"] else []))


def list_skills(flags: Flags) -> int:
    with _opened(flags) as session:
        subject = session.settings.subject
        entries = session.library.open_to(subject) if subject else session.library.where()
        calling = session.procedures.where() if session.has_procedures else []
        shared = [one.entry for one in calling if one.entry.subject is None]
        found = [
            session.summary(entry, session.settings.json_output)
            for entry in entries + [one for one in shared if one not in entries]
        ]
        why = "" if found else why_no_skills(session.home, session.store)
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
        out.print(f"{'Skill':{width}}  Version  Answered  Right  Wrong  Status", style="bold", soft_wrap=True)
        for name, s in zip(names, found, strict=True):
            numbers = f"{s['version']:>7}  {s['answered']:>8}  {s['right']:>5}  {s['wrong']:>5}"
            out.print(plain(f"{name:{width}}  {numbers}  {_state(s)}"), soft_wrap=True)
    return 0


def show_skill(flags: Flags, name: str) -> int:
    with _opened(flags) as session:
        entry = session.find(name)
        summary, versions, skill = session.summary(entry), session.library.versions(entry), entry.skill
        runs = [case.run_id for case in session.library.cases(entry) if case.run_id]
        wordings = [wording.template for wording in skill.preconditions.wordings]
        if stored := session.procedures.get(entry.id):
            runs, wordings = list(stored.procedure.runs), [wording.template for wording in stored.procedure.wordings]
        uses = session.library.uses.where(skill_uses.c.skill == entry.id, limit=10)
    if session.settings.json_output:
        more = skill.model_dump(mode="json", include={"parameters", "code", "preconditions"}) | {"wordings": wordings}
        write_json(summary | more | {"runs": runs, "versions": versions, "uses": [use.model_dump() for use in uses]})
        return 0
    marks = {None: "", True: ", right", False: ", wrong"}
    described = "\n".join(filter(None, (skill.description, summary.get("reason"), summary["folder"])))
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
    for title, text in sections.items():
        if text:
            out.print(plain(title, "bold cyan"))
            out.print(Padding(plain(text), (0, 0, 1, 2), expand=False))
    return 0


def export_skills(flags: Flags, names: list[str], target: Path) -> int:
    with _opened(flags) as session:
        own = session.library.own(session.settings.subject)
        entries = [*map(session.find, names)] or [e for e in own if session.library.standing(e).status != "deprecated"]
        if not entries:
            raise InputError(f"There are no skills to export in the namespace {session.settings.namespace}.")
        files = {e.skill.name: session.folders.files(e, for_export=True) or session.checkouts.files(e) for e in entries}
        write_skills(files, target.expanduser())
    if session.settings.json_output:
        write_json([entry.skill.name for entry in entries])
    note(f"Exported {count(len(entries), 'skill')} to {target}. Tests hold the tasks and files that they came from.")
    return 0


def import_skills(flags: Flags, path: Path) -> int:
    """Each skill is judged by itself. The exit code is 1 if the gate rejected any, and 2 if any could not be read."""
    from evomagentic.backends.models.caller import BudgetMeter
    from evomagentic.graph.builder import provide
    from evomagentic.learning.learners import catch_up, skills_of
    from evomagentic.skills.gate import RejectedError
    from evomagentic.skills.procedures.editing import is_procedure

    found, results, code = read_skills(path.expanduser()), [], 0
    catch_up(Home.of(settings := settings_from(flags)), settings, settings.namespace)
    with _opened(flags) as session:
        meter = BudgetMeter(session.settings, {}, 0)
        if not all(map(is_procedure, found.values())):  # Those that call tools need no model.
            workshop = provide(None, settings).workshop(meter, note)
            importer = skills_of(session.home, settings).importer(session.store, workshop)
        for where, files in found.items():
            try:
                if is_procedure(files):
                    entry = session.folders.take(files, where, session.settings.subject).entry
                else:
                    entry = importer.take(files, where)
            except (InputError, RejectedError) as error:
                note(f"The gate rejected {where}: {error}" if isinstance(error, RejectedError) else str(error), "red")
                results.append({"source": where, "imported": False, "reason": str(error)})
                code = max(code, 1 if isinstance(error, RejectedError) else 2)
            else:
                note(f"Imported {entry.skill.name} as version {entry.version}: {entry.review}")
                results.append({"source": where, "imported": True, "reason": entry.review, **session.summary(entry)})
    if meter.spent.calls:
        note(f"The gate: {cost(meter.spent)}", "dim")
    if session.settings.json_output:
        write_json(results)
    return code


def pin_skill(flags: Flags, name: str, version: int | None, undo: bool) -> int:
    with _opened(flags) as session:
        entry = session.find(name)
        if version not in (None, *(known := [row["version"] for row in session.library.versions(entry)])):
            raise InputError(f"{name} has no version {version}. It has {', '.join(map(str, known))}.")
        if stored := session.procedures.get(entry.id):
            if version and version != entry.version:
                session.procedures.use_version(stored, version)
                entry = session.find(entry.id)
        elif version not in (None, entry.version) or (entry.deprecated and not undo):
            entry = session.library.use_version(entry.id, version or entry.version)
        session.library.set(entry.id, pinned=not undo, deprecated=entry.deprecated and undo)
        return session.report(
            entry, f"{name} is {'no longer pinned, ' if undo else 'pinned '}at version {entry.version}."
        )


def deprecate_skill(flags: Flags, name: str, undo: bool) -> int:
    with _opened(flags) as session:
        entry = session.find(name)
        if undo:
            session.library.set(entry.id, deprecated=False)
            if session.procedures.get(entry.id):
                return session.report(entry, f"{name} is no longer deprecated.")
            return session.report(
                session.library.use_version(entry.id, entry.version), f"{name} is active, on probation."
            )
        session.library.set(entry.id, deprecated=True)
        return session.report(entry, f"{name} is deprecated. It answers nothing, and is not learned again.")
