"""`skills run`. It loads no model, search index or graph."""

import shlex
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import date
from pathlib import Path
from typing import Annotated

from typer import Option

from evomagentic.backends.files.tables import cautions
from evomagentic.backends.sandbox.workshop import SandboxWorkshop
from evomagentic.cli.delivery import check_out, keep_unchecked, remove_unchecked
from evomagentic.cli.ending import conclude_run, skill_store
from evomagentic.cli.invocation import Invocation, command
from evomagentic.cli.options import STORE, Files, More, Out, SkillName, split_files
from evomagentic.cli.terminal import note, warn, warn_if_unprotected, write_json
from evomagentic.cli.without_graph import attachments_of, record_skill_run, record_stopped_run, today_of
from evomagentic.core.budget import BudgetMeter
from evomagentic.core.errors import EvomagenticError, InputError
from evomagentic.core.task import Task
from evomagentic.skills.checkouts import Checkouts
from evomagentic.skills.chore_profile import Profile
from evomagentic.skills.importing import Importer
from evomagentic.skills.inspection import TODAY, parameters_of
from evomagentic.skills.layouts import FileUse, MissingColumnsError
from evomagentic.skills.library import Entry, Library
from evomagentic.skills.preconditions import check_values, with_preconditions, with_profile
from evomagentic.skills.running import call_of, in_its_encoding, laid_out, measured
from evomagentic.skills.skill import Arguments, Skill
from evomagentic.skills.wording import DeclinedError

_MOST_LISTED = 8


@contextmanager
def errors_as_json(cli: Invocation) -> Iterator[None]:
    """Under --json, print an error as an object too, so that a calling program always gets one."""
    try:
        yield
    except (EvomagenticError, OSError) as error:
        if cli.json:
            write_json({"status": "error", "reason": str(error)})
        raise


def by_name(library: Library, subject: str | None, name: str) -> Entry | None:
    return next((entry for entry in library.open_to(subject) if name in (entry.skill.name, entry.id)), None)


def settable_values(skill: Skill) -> Arguments:
    """The saved values that a user may want to change with --set: not file names, and not those with one option."""
    known = skill.preconditions
    slots = {name: known.slots[name] for name in known.usual}
    return {
        n: known.usual[n]
        for n, slot in slots.items()
        if not (slot.in_names or slot.suffix or len(slot.only or ()) == 1)
    }


def takes_today(skill: Skill) -> bool:
    return TODAY in (parameters_of(skill.code) or ()) and all(one.name != TODAY for one in skill.parameters)


@command("skills run", "sandbox", "encoding", *STORE)
def run_skill(
    cli: Invocation,
    name: SkillName,
    more: More = None,
    file: Files = None,
    out: Out = None,
    values: Annotated[
        list[str] | None, Option("--set", metavar="NAME=VALUE", help="Another value, or today=YYYY-MM-DD.")
    ] = None,
    column: Annotated[
        list[str] | None, Option(metavar="OLD=NEW", help="A column's new name. It is remembered.")
    ] = None,
    accept: Annotated[bool, Option("--accept", help="Accept this unusual input, now and in later runs.")] = False,
    anyway: Annotated[bool, Option("--anyway", help="Deliver an unchecked result, this once.")] = False,
) -> int:
    """The exit code is 1 if the input or the result is unlike those tested, unless the user has vouched for it."""
    with errors_as_json(cli):
        name, paths = split_files([name, *(more or [])], file, "skill")
        check_out(out)
        warn_if_unprotected(cli.settings)
        return _run(_Request(cli, name, paths, out, values or [], column or []), accept, anyway)


@dataclass(frozen=True)
class _Request:
    """What `skills run` was asked to do, from which the commands that it suggests are spelled out."""

    cli: Invocation
    name: str
    paths: list[Path]
    out: Path | None
    values: list[str]
    columns: list[str]

    def again(self, *more: str) -> str:
        """The same command, with more options."""
        options = [*(f"--set={one}" for one in self.values), *(f"--column={one}" for one in self.columns), *more]
        return self._with_files("skills", "run", self.name, *(word for one in options for word in one.split("=", 1)))

    def with_a_model(self, request: str, today: str) -> dict[str, str]:
        """The commands that have a model do the task, and then teach that to the skill, each under its purpose."""
        clock = f"EVOMAGENTIC_NOW={today}T12:00Z " if today else ""
        return {
            "To have a model do it": clock + self._with_files("run", request),
            "Then, to teach that to the skill": self.cli.suggest(f"skills save last {self.name}"),
        }

    def _with_files(self, *words: str) -> str:
        files = ["--file", *map(str, self.paths)] if self.paths else []
        out = ["--out", str(self.out)] if self.out else []
        encoding = ["--encoding", self.cli.flags["encoding"]] if "encoding" in self.cli.flags else []
        return self.cli.suggest(shlex.join([*words, *files, *out, *encoding]))

    def refuse(
        self,
        status: str,
        reason: str,
        commands: dict[str, str],
        differences: Sequence[str] = (),
        files: Sequence[Path] = (),
        answer: str = "",
    ) -> int:
        """Say why the skill gave no result that can be trusted, suggest `commands`, and return the exit code."""
        warn(reason)
        for difference in differences[:_MOST_LISTED]:
            warn(f"- {difference}")
        if len(differences) > _MOST_LISTED:
            warn(f"- and {len(differences) - _MOST_LISTED} more")
        if files or answer:
            note(f"Look at {', '.join(map(str, files))}" if files else f"Its unchecked answer: {answer}")
        for purpose, line in commands.items():
            note(f"{purpose}: {line}")
        if self.cli.json:
            about = {"reason": reason, "differences": differences, "files": list(map(str, files)), "answer": answer}
            write_json({"status": status, "skill": self.name, **about, "commands": [*commands.values()]})
        return 1


def _run(asked: _Request, accept: bool, anyway: bool) -> int:
    cli, name, home, settings = asked.cli, asked.name, asked.cli.home, asked.cli.settings
    workshop = SandboxWorkshop(BudgetMeter(settings), warn)
    with skill_store(cli, settings.namespace, settings.subject) as store:
        checkouts = Checkouts(home, library := Library(store.connection, store.namespace))
        entry = _runnable(library, settings.subject, name)
        if is_own := entry.subject == settings.subject and not settings.frozen:
            entry = Importer(home, library, entry.subject, workshop).take_edit(entry)
        elif accept or asked.columns:
            raise InputError(f"--accept and --column change {name}, which is frozen or belongs to another subject.")
        skill, standing = entry.skill, library.standing(entry)
        if not skill.preconditions.profile.complete and (cases := library.cases(entry)):
            skill = with_preconditions(skill, cases, workshop)  # It was saved by an earlier release.
        skill = with_profile(skill, profile := _with_columns(skill.preconditions.profile, asked.columns))
        arguments, stated, today = _arguments(skill, asked.values, today_of(settings))
        paths = tuple(path.expanduser().absolute() for path in asked.paths)
        task = Task(text=_task_text(skill, arguments, asked.paths), files=paths)
        by_model = asked.with_a_model(task.text, today if TODAY in stated else "")
        if standing.state != "serving":
            undo = f"skills deprecate {name} --undo" if entry.deprecated else f"skills approve {name}"
            undo = f"feedback {standing.against.run_id} --good" if standing.against else undo
            reason = f"The skill {name} is {standing.state}, and does not run: {standing.reason}."
            return asked.refuse(standing.state, reason, {"If it was right after all": cli.suggest(undo)} | by_model)
        folder = (asked.out or Path()).expanduser().absolute()
        options = cli.run_options() | {"out": str(folder)}
        with in_its_encoding(profile):
            try:
                files = attachments_of(cli, task)
                inputs = laid_out(skill, FileUse(skill.code, arguments.values()), files)
                if not anyway:
                    check_values(skill, arguments, inputs, arguments.keys() - stated)
            except DeclinedError as error:
                likely = error.likely if isinstance(error, MissingColumnsError) else {}
                renaming = asked.again(*(f"--column={old}={new}" for old, new in likely.items()))
                other = " Give another with --set." * any(str(error).startswith(f"its {key},") for key in arguments)
                reason = f"The skill {name} does not take this, since {error}.{other}"
                commands = {"If it has only been renamed": renaming} if likely else {}
                record_stopped_run(cli, entry, task, options, reason)
                return asked.refuse("declined", reason, commands | by_model)
            for line in (line for file, content in files.items() for line in cautions(file, content)):
                warn(line)
            usual = settable_values(skill) | ({TODAY: today} if takes_today(skill) else {})
            if usual := {key: value for key, value in usual.items() if key not in stated}:
                note(f"With {', '.join(f'{key}={value}' for key, value in usual.items())}. --set gives others.", "dim")
            called, measures = measured(skill, arguments, inputs, workshop, today)
        differences = profile.differences(measures)
        if called.answer is None:
            reason = f"The skill {name} failed: {called.fault}"
            record_stopped_run(cli, entry, task, options, reason)
            return asked.refuse("failed", reason, by_model, differences)
        if differences and not (accept or anyway):
            reason = f"The result of {name} is not checked, since this run is unlike those that it was tested on:"
            commands, kept = {"If it is right": asked.again("--accept")} | by_model, keep_unchecked(called.made, folder)
            record_stopped_run(cli, entry, task, options, f"{reason} {'; '.join(differences[:_MOST_LISTED])}")
            return asked.refuse("unchecked", reason, commands, differences, kept, called.answer)
        for difference in differences[:_MOST_LISTED]:
            warn(f"{'Accepted from now on' if accept else 'Not checked'}: {difference}.")
        skill = with_profile(skill, profile.accepting(measures)) if accept else skill
        if is_own and skill != entry.skill:
            library.amend(entry, skill)
            store.connection.commit()
            checkouts.write(entry.id)
        remove_unchecked(called.made, folder)
        work, trusted = call_of(skill.code, arguments, inputs.contents, today), standing.trusted and not anyway
        result = record_skill_run(cli, store, entry, task, options, called, work, trusted, today)
    return conclude_run(cli, result)


def _runnable(library: Library, subject: str | None, name: str) -> Entry:
    if entry := by_name(library, subject, name):
        if not entry.skill.code:
            raise InputError(f"{name} is guidance for the agents, and has no code to run.")
        if entry.skill.tools:
            raise InputError(f"{name} calls your tools, so it runs only on a request: evomagentic run TASK --tool ...")
        return entry
    known = ", ".join(entry.skill.name for entry in library.open_to(subject)[:10])
    raise InputError(
        f"There is no skill {name!r}. " + (f"There are: {known}." if known else "`skills save` makes one.")
    )


def _with_columns(profile: Profile, columns: list[str]) -> Profile:
    for old, _, new in (one.partition("=") for one in columns):
        if old not in profile.columns or not new:
            raise InputError(f"--column is OLD=NEW, where OLD is one of: {', '.join(profile.columns) or 'none'}.")
        profile = profile.naming({old: new})
    return profile


def _arguments(skill: Skill, values: list[str], today: str) -> tuple[Arguments, set[str], str]:
    """Apply --set. Return the skill's arguments, the names that were set, and the date to run as."""
    parameters, given = {one.name: one for one in skill.parameters}, Arguments()
    names = [*parameters, *[TODAY] * takes_today(skill)]
    for name, equals, value in (one.partition("=") for one in values):
        if not equals or name not in names:
            takes = f"Its values are {', '.join(names)}." if names else "It has no values."
            raise InputError(f"--set is NAME=VALUE, and {skill.name} has no {name!r}. {takes}")
        try:
            if name in parameters:
                given[name] = parameters[name].read(value)
            else:
                today = date.fromisoformat(value).isoformat()
        except ValueError as error:
            cause = error if name in parameters else "write the date as YYYY-MM-DD"
            raise InputError(f"--set {name}={value}: {cause}.") from error
    return skill.preconditions.usual | given, {one.partition("=")[0] for one in values}, today


def _task_text(skill: Skill, arguments: Arguments, paths: list[Path]) -> str:
    """Word the task as the user would have, for the run's record and for a model if the skill declines."""
    known = skill.preconditions
    values = dict(arguments)
    for name in (name for name in arguments if known.slots[name].in_names):
        is_name = name.startswith("attachment") or "." in str(arguments[name])
        values[name] = " and ".join(path.name for path in paths) if is_name else "(as attached)"
    return known.wordings[0].template.format(**values) if known.wordings else skill.description
