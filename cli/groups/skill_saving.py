"""`skills save`. It loads a model only if the run's program needs repair."""

import shlex
from functools import cached_property
from typing import TYPE_CHECKING

from pydantic import TypeAdapter, ValidationError

from evomagentic.backends.sandbox.workshop import SandboxWorkshop
from evomagentic.backends.storage.runs import StoredRun
from evomagentic.cli.ending import skill_store
from evomagentic.cli.groups.skill_runs import by_name, errors_as_json, settable_values, takes_today
from evomagentic.cli.invocation import Invocation, command
from evomagentic.cli.options import ALL, RunId, SkillName
from evomagentic.cli.terminal import cost, named, note, warn, warn_if_unprotected, write_json
from evomagentic.core.budget import BudgetMeter
from evomagentic.core.clipping import count, first_few
from evomagentic.core.episode import Outcome
from evomagentic.core.errors import EvomagenticError, InputError
from evomagentic.core.text import reading_as
from evomagentic.learning.outcomes import conclude
from evomagentic.skills.checkouts import Checkouts
from evomagentic.skills.chores import NotRepeatableError
from evomagentic.skills.library import Entry, Library
from evomagentic.skills.saving import skill_from
from evomagentic.skills.skill import Name

if TYPE_CHECKING:
    from evomagentic.runtime.services import Services


@command("skills save", *ALL)
def save_skill(cli: Invocation, run_id: RunId, name: SkillName) -> None:
    with errors_as_json(cli):
        entry = save(cli, cli.find_run(run_id), name)
    if cli.json:
        about = entry.skill.model_dump(mode="json", include={"name", "description", "parameters"})
        write_json({"id": entry.id, "version": entry.version, **about})


def save(cli: Invocation, run: StoredRun, name: str) -> Entry:
    """Make a skill from a run, or a new version if the name is taken, and mark the run as right."""
    home, settings = cli.home, cli.settings
    try:
        TypeAdapter(Name).validate_python(name)
    except ValidationError:
        raise InputError(f"A skill's name has lower-case letters, digits and hyphens, unlike {name!r}.") from None
    if run.status != "done" or run.result.correct is False:
        raise InputError(f"The run {named(run)} {'is not done' if run.status != 'done' else 'counts as wrong'}.")
    warn_if_unprotected(settings)
    encoding = settings.encoding or run.options.get("flags", {}).get("encoding")
    with skill_store(cli, run.namespace, run.subject) as store, reading_as(encoding):
        library = Library(store.connection, run.namespace)
        checkouts = Checkouts(home, library)
        if (namesake := by_name(library, run.subject, name)) and namesake.skill.tools:
            raise InputError(f"A skill that calls tools is named {name}. Choose another name.")
        old = next((entry for entry in library.own(run.subject) if entry.skill.name == name), None)
        if old and checkouts.edit(old):
            raise InputError(f"{checkouts.folder(old)} has edits that this would replace. Import or remove them.")
        workshop = _RepairingWorkshop(cli, run)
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
        warn(f"It no longer does {first_few(list(case.files), 3) or case.task} as it did: {fault}")
    if untested:
        warn("The last version came without its tests, so the new one may not take the files that it took.")
    if old and (lost or untested):
        restore = cli.suggest(f"skills pin {name} --version {old.version}")
        note(f"To keep both, save this run under another name, and restore the last version: {restore}")
    tops = dict.fromkeys(file.partition("/")[0] for file in cases[0].files)
    files = " --file " + " ".join(map(shlex.quote, tops)) if tops else ""
    values = "".join(f" --set {shlex.quote(f'{key}={value}')}" for key, value in settable_values(skill).items())
    note(f"Run it with: {cli.suggest(f'skills run {name}{files}{values}')}")
    if takes_today(skill):
        note(f"It depends on today's date. To run it as on another day, add --set today={cases[0].today}")
    return entry


class _RepairingWorkshop(SandboxWorkshop):
    """Asks the model that did the run. The model is loaded on the first call."""

    def __init__(self, cli: Invocation, run: StoredRun) -> None:
        super().__init__(BudgetMeter(cli.settings.model_copy(update={"timeout": None})), note)
        self._cli, self._run = cli, run

    @cached_property
    def _services(self) -> "Services":
        from evomagentic.graph.builder import provide

        return provide(None, self._cli.inheriting(self._run).settings)

    def ask(self, role: str, text: str) -> str | None:
        note("The run's program cannot be kept as it is, so the model is asked to repair it.", "dim")
        try:
            reply = self._services.workshop(meter := BudgetMeter(self._services.settings), note).ask(role, text)
        except EvomagenticError as error:
            warn(f"The model cannot be asked: {error}")
            return None
        note(f"The repair: {cost(meter.spent)}", "dim")
        return reply
