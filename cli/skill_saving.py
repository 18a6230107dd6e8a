"""`skills save`. It loads a model only if the run's program needs repair."""

import shlex
from collections.abc import Callable, Sequence
from functools import cache
from typing import TYPE_CHECKING

from pydantic import TypeAdapter, ValidationError

from evomagentic.backends.storage.home import Home
from evomagentic.backends.storage.runs import StoredRun
from evomagentic.cli.arguments import command_line, find_run, inherited, named
from evomagentic.cli.ending import skill_store
from evomagentic.cli.options import Flags, settings_from
from evomagentic.cli.skill_runs import by_name, choices, errors_as_json, takes_today
from evomagentic.cli.terminal import cost, count, note, warn_if_unprotected, write_json
from evomagentic.core.episode import Outcome
from evomagentic.core.errors import EvomagenticError, InputError
from evomagentic.core.settings import Settings
from evomagentic.core.text import reading_as
from evomagentic.learning.outcomes import conclude
from evomagentic.skills.checkouts import Checkouts
from evomagentic.skills.chores import NotRepeatableError
from evomagentic.skills.library import Entry, Library
from evomagentic.skills.offline import OfflineWorkshop
from evomagentic.skills.saving import skill_from
from evomagentic.skills.skill import Name

if TYPE_CHECKING:
    from evomagentic.runtime.services import Services


def save_skill(flags: Flags, run_id: str, name: str) -> int:
    with errors_as_json(settings := settings_from(flags)):
        home = Home.of(settings)
        entry = save(home, settings, find_run(home, settings, flags, run_id), name, flags)
    if settings.json_output:
        about = entry.skill.model_dump(mode="json", include={"name", "description", "parameters"})
        write_json({"id": entry.id, "version": entry.version, **about})
    return 0


def save(home: Home, settings: Settings, run: StoredRun, name: str, flags: Flags) -> Entry:
    """Saving a run says that it was right. Under a name that is taken, it is that skill's next version."""
    try:
        TypeAdapter(Name).validate_python(name)
    except ValidationError:
        raise InputError(f"A skill's name has lower-case letters, digits and hyphens, unlike {name!r}.") from None
    if run.status != "done" or run.result.correct is False:
        raise InputError(f"The run {named(run)} {'is not done' if run.status != 'done' else 'counts as wrong'}.")
    warn_if_unprotected(settings)
    encoding = settings.encoding or run.options.get("flags", {}).get("encoding")
    with skill_store(home, run.namespace, run.subject) as store, reading_as(encoding):
        library = Library(store.connection, run.namespace)
        checkouts = Checkouts(home, library)
        if (namesake := by_name(library, run.subject, name)) and namesake.skill.tools:
            raise InputError(f"A skill that calls tools is named {name}. Choose another name.")
        old = next((entry for entry in library.own(run.subject) if entry.skill.name == name), None)
        if old and checkouts.edit(old):
            raise InputError(f"{checkouts.folder(old)} has edits that this would replace. Import or remove them.")
        workshop = OfflineWorkshop(settings, note, _repairer(flags, run))
        try:
            skill, cases, lost = skill_from(home, library, run, name, old, workshop)
        except NotRepeatableError as error:
            raise InputError(f"The run {named(run)} cannot become a skill, since {error}.") from error
        untested = bool(old and old.skill.code and not library.cases(old))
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
    for case, fault in lost:
        note(f"It no longer does {_listed(list(case.files)) or case.task} as it did: {fault}", "yellow")
    if untested:
        note("The last version came without its tests, so the new one may not take the files that it took.", "yellow")
    if old and (lost or untested):
        restore = command_line(f"skills pin {name} --version {old.version}", flags)
        note(f"To keep both, save this run under another name, and restore the last version: {restore}")
    tops = dict.fromkeys(file.partition("/")[0] for file in cases[0].files)
    files = " --file " + " ".join(map(shlex.quote, tops)) if tops else ""
    values = "".join(f" --set {shlex.quote(f'{key}={value}')}" for key, value in choices(skill).items())
    note(f"Run it with: {command_line(f'skills run {name}{files}{values}', flags)}")
    if takes_today(skill):
        note(f"It counts from the day on which it runs. --set today={cases[0].today} does another day's run.")
    return entry


def _repairer(flags: Flags, run: StoredRun) -> Callable[[str, str], str | None]:
    """Asks the model that did the run, which is loaded only if it is needed."""

    @cache
    def services() -> "Services":
        from evomagentic.graph.builder import provide

        return provide(None, inherited(flags, run)[1])

    def ask(role: str, text: str) -> str | None:
        from evomagentic.backends.models.caller import BudgetMeter

        note("The run's program cannot be kept as it is, so the model is asked to repair it.", "dim")
        try:
            reply = services().workshop(meter := BudgetMeter(services().settings, {}, 0), note).ask(role, text)
        except EvomagenticError as error:
            note(f"The model cannot be asked: {error}", "yellow")
            return None
        note(f"The repair: {cost(meter.spent)}", "dim")
        return reply

    return ask


def _listed(items: Sequence[str]) -> str:
    return ", ".join(items[:3]) + f" and {len(items) - 3} more" * (len(items) > 3)
