"""How a run ends at the terminal: its status, its answer, its files and what was learned."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from evomagentic.backends.dry_runs import discard
from evomagentic.backends.storage.home import Home
from evomagentic.backends.storage.learner_store import LearnerStore
from evomagentic.backends.storage.log import Log
from evomagentic.backends.storage.runs import StoredRun
from evomagentic.cli.arguments import command_line
from evomagentic.cli.delivery import deliver
from evomagentic.cli.options import Flags
from evomagentic.cli.review import DRY_RUN, patch_of, write_patch
from evomagentic.cli.terminal import correctness, cost, count, note, write, write_json
from evomagentic.core.errors import EvomagenticError
from evomagentic.core.result import FINAL, Result
from evomagentic.core.settings import Settings
from evomagentic.skills.progress import progress
from evomagentic.skills.records import SkillRecords

EXIT_CODES = {"done": 0, "incomplete": 1, "paused": 1, "failed": 3}

_MOST_LISTED = 20


def conclude_run(
    home: Home,
    result: Result,
    settings: Settings,
    flags: Flags,
    study: Callable[[Result], tuple[Result, bool]] = lambda result: (result, False),
    streamed: str = "",
    hints: tuple[str, str] = ("", ""),
) -> int:
    """Deliver a run's files, give its answer, learn from it, and say how far learning has got."""
    if result.status not in FINAL or not home.runs.has(result.run_id):
        return present(result, settings, flags, streamed)
    run, said = home.runs.find(result.run_id), False
    if is_dry := DRY_RUN in run.options:
        result = _end_dry_run(home, run, result)
    delivers = result.status == "done" and "out" in run.options and not is_dry
    if settings.json_output:
        # The one object that is printed has the files' places and learning's cost in it.
        files = deliver(home, run, Path(run.options["out"])) if delivers else result.files
        result, said = study(result.model_copy(update={"files": files}))
    shown = result.model_copy(
        update={"answer": "" if is_dry and result.diff and not settings.json_output else result.answer}
    )
    code = present(shown, settings, flags, streamed, lists_files=not delivers)
    if not settings.json_output:
        if delivers:
            deliver(home, run, Path(run.options["out"]))
        if is_dry and result.diff:
            if result.answer.split() != streamed.split():
                note(result.answer)
            write_patch(patch_of(home, run))
        result, said = study(result)
    if is_dry and (result.diff or result.files):
        note(f"Nothing was changed. To apply it: {command_line(f'runs apply {run.id}', flags)}", "yellow")
    if not said:
        confirm, save = command_line("feedback last --good", flags), command_line("skills save last NAME", flags)
        with suppress(KeyboardInterrupt, EvomagenticError):  # The answer is out, and this line is only a hint.
            say_progress(home, settings, run, hints[0] or confirm, hints[1] or save)
    return code


@contextmanager
def skill_store(home: Home, namespace: str, subject: str | None) -> Iterator[LearnerStore]:
    """The skills' store, up to date with the log. The other learners catch up when they are next asked."""
    Log(home.engine, namespace).teach(SkillRecords(home), batch=200)
    with home.engine.connect() as connection:
        yield LearnerStore(connection, SkillRecords.name, namespace, subject)


def say_progress(home: Home, settings: Settings, run: StoredRun, confirm: str, save: str) -> None:
    if "skills" not in settings.learning or settings.frozen:
        return
    with skill_store(home, run.namespace, run.subject) as store:
        if line := progress(home, store, run, confirm, save):
            note(line, "dim")


def _end_dry_run(home: Home, run: StoredRun, result: Result) -> Result:
    """The copy of the workspace goes once the run is done. Its changes stay in the run's folder."""
    if not run.task.workspace or result.status != "done":
        return result
    discard(run.task.workspace, home.path)
    home.runs.amend(run.id, lambda stored: {"files": []})
    return result.model_copy(update={"files": []})


def present(result: Result, settings: Settings, flags: Flags, streamed: str = "", lists_files: bool = True) -> int:
    """Say how a run ended, and give its answer, unless that is the text that was `streamed`."""
    style = {"done": "green", "failed": "red"}.get(result.status, "yellow")
    outcome = f"{result.status.capitalize()}{checked_by(result)}{correctness(result.correct)}"
    note(f"{outcome}: {count(result.rounds, 'round')}, {cost(result.usage)}", f"bold {style}")
    if result.status != "done":
        note(result.reason, style)
        more = {"paused": " --answer TEXT", "incomplete": " (and a higher limit)"}.get(result.status, "")
        note(f"Go on with: {resuming(result.run_id, flags)}{more}", "dim")
    for label, items in (("File", result.files if lists_files else []), ("Source", result.sources)):
        for item in items[:_MOST_LISTED]:
            note(f"{label}: {item}")
    if result.diff and result.files:
        note(
            f"See the diff with: {command_line(f'runs diff {result.run_id}', flags)}. `runs undo` takes it back.", "dim"
        )
    if settings.json_output:
        write_json(result.model_dump(mode="json"))
    elif result.answer and result.answer.split() != streamed.split():
        write(result.answer)
    # A run that is done is still no success if its answer is known to be wrong.
    return max(EXIT_CODES[result.status], int(result.correct is False))


def checked_by(result: Result) -> str:
    """What passed an answer, as a clause for a line that starts with its status."""
    if result.status != "done":
        return ""
    return {
        None: f", by the skill {result.used.skill}" * bool(result.used.skill)
        + ", not checked" * (result.correct is None),
        "check": ", passed the check",
        "tester": ", passed the tester",
        "critic": ", passed the critic",
        "skill": f", by the trusted skill {result.used.skill}",
    }[result.verified_by]


def resuming(run_id: str, flags: Flags) -> str:
    return command_line(f"resume {run_id}", {name: flags[name] for name in ("home", "database") if name in flags})
