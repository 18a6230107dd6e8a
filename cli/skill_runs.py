"""`skills save` and `skills run`. Neither loads a model, the search index or the graph."""

import shlex
from pathlib import Path

from pydantic import TypeAdapter, ValidationError

from evomagentic.backends.storage.home import Home
from evomagentic.backends.storage.runs import StoredRun
from evomagentic.backends.storage.tables import skill_uses
from evomagentic.cli.arguments import check_attachments, command_line, find_run, named, with_more_files
from evomagentic.cli.delivery import check_out
from evomagentic.cli.ending import conclude_run
from evomagentic.cli.feedback import skill_store
from evomagentic.cli.options import Flags, for_resume, settings_from
from evomagentic.cli.terminal import count, note, warn_if_unprotected, write_json
from evomagentic.cli.without_graph import attachments_of, record_skill_run
from evomagentic.core.episode import Outcome
from evomagentic.core.errors import InputError
from evomagentic.core.settings import Settings
from evomagentic.core.task import Task
from evomagentic.learning.outcomes import conclude
from evomagentic.skills.checkouts import Checkouts
from evomagentic.skills.importing import Importer
from evomagentic.skills.library import Entry, Library
from evomagentic.skills.offline import OfflineWorkshop
from evomagentic.skills.preconditions import check_inputs
from evomagentic.skills.running import call_of, perform
from evomagentic.skills.skill import Arguments, Name, Skill
from evomagentic.skills.wording import DeclinedError


def save_skill(flags: Flags, run_id: str, name: str) -> int:
    home = Home.of(settings := settings_from(flags))
    entry = save(home, settings, find_run(home, settings, flags, run_id), name, flags)
    if settings.json_output:
        about = entry.skill.model_dump(mode="json", include={"name", "description", "parameters"})
        write_json({"id": entry.id, "version": entry.version, **about})
    return 0


def save(home: Home, settings: Settings, run: StoredRun, name: str, flags: Flags) -> Entry:
    """Saving a run says that it was right. Under a name that is taken, it is that skill's next version."""
    from evomagentic.skills.chores import NotRepeatableError
    from evomagentic.skills.saving import skill_from

    try:
        TypeAdapter(Name).validate_python(name)
    except ValidationError:
        raise InputError(f"A skill's name has lower-case letters, digits and hyphens, unlike {name!r}.") from None
    if run.status != "done" or run.result.correct is False:
        raise InputError(f"The run {named(run)} {'is not done' if run.status != 'done' else 'counts as wrong'}.")
    warn_if_unprotected(settings)
    with skill_store(home, run.namespace, run.subject) as store:
        library = Library(store.connection, run.namespace)
        checkouts = Checkouts(home, library)
        if (namesake := _by_name(library, run.subject, name)) and namesake.skill.tools:
            raise InputError(f"A skill that calls tools is named {name}. Choose another name.")
        old = next((entry for entry in library.own(run.subject) if entry.skill.name == name), None)
        if old and checkouts.edit(old):
            raise InputError(f"{checkouts.folder(old)} has edits that this would replace. Import or remove them.")
        try:
            skill, cases = skill_from(home, library, run, name, old, OfflineWorkshop(settings, note))
        except NotRepeatableError as error:
            again = command_line('run --continue "Do it again with one program that works everything out."', flags)
            advice = f"\nTry: {again}" if "program" in str(error) and "a program cannot" not in str(error) else ""
            raise InputError(f"The run {named(run)} cannot become a skill, since {error}.{advice}") from error
        store.connection.rollback()
        conclude(home, run, Outcome(good=True, source="feedback"))
        review = "saved from a run, whose result it gives again"
        entry = (
            library.refine(old.id, skill, cases, review, True)
            if old
            else library.add(run.subject, skill, cases, review, True)
        )
        library.set(entry.id, deprecated=False)
        store.connection.commit()
        checkouts.write(entry.id)
    makes = f" It makes {', '.join(skill.preconditions.makes)}." if skill.preconditions.makes else ""
    version = f" as version {entry.version}" if old else ""
    note(f"Saved the skill {name}{version}, with {count(len(cases), 'test')}.{makes}")
    files = " --file " + " ".join(map(shlex.quote, cases[0].files)) if cases[0].files else ""
    values = "".join(f" --set {shlex.quote(f'{key}={value}')}" for key, value in _choices(skill).items())
    note(f"Run it with: {command_line(f'skills run {name}{files}{values}', flags)}")
    return entry


def _by_name(library: Library, subject: str | None, name: str) -> Entry | None:
    return next((entry for entry in library.open_to(subject) if name in (entry.skill.name, entry.id)), None)


def _choices(skill: Skill) -> Arguments:
    """The saved values that make a difference, but for the names of the files to make."""
    known = skill.preconditions
    slots = {name: known.slots[name] for name in known.usual}
    return {
        n: known.usual[n]
        for n, slot in slots.items()
        if not (slot.in_names or slot.suffix or len(slot.only or ()) == 1)
    }


def run_skill(
    flags: Flags, words: list[str], paths: list[Path], out: Path | None, values: list[str], anyway: bool
) -> int:
    name, paths = with_more_files(words, paths, "skill")
    check_attachments(paths)
    check_out(out)
    home = Home.of(settings := settings_from(flags))
    workshop = OfflineWorkshop(settings, lambda text: note(text, "yellow"))
    warn_if_unprotected(settings)
    with skill_store(home, settings.namespace, settings.subject) as store:
        library = Library(store.connection, store.namespace)
        entry = _runnable(library, settings.subject, name)
        if entry.subject == settings.subject and not settings.frozen:
            entry = Importer(home, library, entry.subject, workshop).take_edit(entry)
        skill, standing = entry.skill, library.standing(entry)
        arguments, stated = _arguments(
            skill, values, library.cases(entry)[0].arguments if not entry.skill.preconditions.usual else {}
        )
        task = Task(text=_request(skill, arguments, paths), files=tuple(path.expanduser().absolute() for path in paths))
        try:
            files = attachments_of(home, settings, task)
            if standing.state != "serving" and not anyway:
                raise DeclinedError(f"it is {standing.state}: {standing.reason}")
            if not anyway:
                check_inputs(skill, arguments, files, arguments.keys() - stated)
        except DeclinedError as error:
            other = (
                " Give another with --set." if any(str(error).startswith(f"its {key},") for key in arguments) else ""
            )
            return _passed_on(
                f"The skill {name} does not take this, since {error}.{other}", task, flags, anyway=not anyway
            )
        if usual := {key: value for key, value in _choices(skill).items() if key not in stated}:
            note(f"With {', '.join(f'{key}={value}' for key, value in usual.items())}. --set gives others.", "dim")
        if not standing.trusted and library.uses.where(
            skill_uses.c.skill == entry.id, skill_uses.c.good.is_(False), limit=1
        ):
            note(f"An answer of {name}'s was marked as wrong, so look at this one.", "yellow")
        if (called := perform(skill, arguments, files, workshop)).answer is None:
            return _passed_on(f"The skill {name} failed: {called.fault}", task, flags, anyway=False)
        options = for_resume(flags, settings, None) | {"out": str((out or Path()).expanduser().absolute())}
        work = call_of(skill.code, arguments, files)
        result = record_skill_run(
            home, settings, store, entry, task, options, called, work, standing.trusted and not anyway
        )
    return conclude_run(home, result, settings, flags)


def _runnable(library: Library, subject: str | None, name: str) -> Entry:
    if entry := _by_name(library, subject, name):
        if not entry.skill.code:
            raise InputError(f"{name} is guidance for the agents, and has no code to run.")
        if entry.skill.tools:
            raise InputError(f"{name} calls your tools, so it runs only on a request: evomagentic run TASK --tool ...")
        return entry
    known = ", ".join(entry.skill.name for entry in library.open_to(subject)[:10])
    raise InputError(
        f"There is no skill {name!r}. " + (f"There are: {known}." if known else "`skills save` makes one.")
    )


def _arguments(skill: Skill, values: list[str], usual: Arguments) -> tuple[Arguments, set[str]]:
    """With the names of those that were given. `usual` are for a skill that was stored without any."""
    parameters, given = {one.name: one for one in skill.parameters}, Arguments()
    for name, equals, value in (one.partition("=") for one in values):
        if not equals or name not in parameters:
            takes = f"Its values are {', '.join(parameters)}." if parameters else "It has no values."
            raise InputError(f"--set is NAME=VALUE, and {skill.name} has no {name!r}. {takes}")
        try:
            given[name] = parameters[name].read(value)
        except ValueError as error:
            raise InputError(f"--set {name}={value}: {error}.") from error
    return {**usual, **skill.preconditions.usual, **given}, set(given)


def _request(skill: Skill, arguments: Arguments, paths: list[Path]) -> str:
    """What the user would have typed, for the run's record and for the agent if the skill declines."""
    known = skill.preconditions
    values = dict(arguments)
    for name in (name for name in arguments if known.slots[name].in_names):
        values[name] = " and ".join(path.name for path in paths) if "." in str(arguments[name]) else "(as attached)"
    return known.wordings[0].template.format(**values) if known.wordings else skill.description


def _passed_on(reason: str, task: Task, flags: Flags, anyway: bool) -> int:
    files = " --file " + " ".join(shlex.quote(str(path)) for path in task.files) if task.files else ""
    note(reason, "yellow")
    note(f"To have a model start from its code: {command_line(f'run {shlex.quote(task.text)}{files}', flags)}")
    if anyway:
        note("To run it as it is, add --anyway, and look at the result.")
    return 1
