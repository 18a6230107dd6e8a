"""End a run at the terminal: print its status and answer, deliver its files, and learn from it."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import TYPE_CHECKING

from evomagentic.backends.dry_runs import discard
from evomagentic.backends.storage.learner_store import LearnerStore
from evomagentic.backends.storage.log import Log
from evomagentic.backends.storage.runs import StoredRun
from evomagentic.cli.delivery import DRY_RUN, deliver, out_of, patch_of, write_patch
from evomagentic.cli.invocation import LAST, Invocation
from evomagentic.cli.terminal import cost, note, warn, write, write_json
from evomagentic.core.clipping import count
from evomagentic.core.errors import EvomagenticError, OutageError
from evomagentic.core.result import FINAL, Result
from evomagentic.skills.progress import progress
from evomagentic.skills.records import SkillRecords

if TYPE_CHECKING:
    from evomagentic.graph.durable import Runner

EXIT_CODES = {"done": 0, "incomplete": 1, "paused": 1, "failed": 3}
INTERRUPTED = 130

_MOST_LISTED = 20


def conclude_run(
    cli: Invocation, result: Result, runner: "Runner | None" = None, streamed: str = "", in_chat: bool = False
) -> int:
    """Present a result, deliver its files, let `runner` learn from it, and return the exit code."""
    home = cli.home
    if result.status not in FINAL or not home.runs.has(result.run_id):
        return present(cli, result, streamed)
    run = home.runs.find(result.run_id)
    is_done, is_dry = result.status == "done", DRY_RUN in run.options
    if is_done and is_dry and run.task.workspace:
        discard(run.task.workspace, home.path)  # It is a copy. The changes stay in the run's folder.
        home.runs.amend(run.id, lambda stored: {"files": []})
        result = result.model_copy(update={"files": []})
    out = out_of(run) if is_done and not is_dry else None
    if cli.json:
        # The result is printed last, since it includes where the files went and what learning cost.
        files = deliver(cli, run, out) if out else result.files
        result, learners_spoke = _study(runner, result.model_copy(update={"files": files}))
        code = present(cli, result, lists_files=not out)
    else:
        prints_patch = is_dry and bool(result.diff)
        code = present(cli, result, streamed, lists_files=not out, answer_to_stderr=prints_patch)
        if out:
            deliver(cli, run, out)
        if prints_patch:
            write_patch(patch_of(home, run))
        result, learners_spoke = _study(runner, result)
    if is_dry and (result.diff or result.files):
        warn(f"Nothing was changed. To apply it: {cli.suggest(f'runs apply {run.id}')}")
    if not learners_spoke:
        with suppress(KeyboardInterrupt, EvomagenticError):  # The answer is out, and this line is only a hint.
            say_progress(cli, run, in_chat)
    return code


def _study(runner: "Runner | None", result: Result) -> tuple[Result, bool]:
    """Do the slow learning after a run. Return the result with its cost, and whether the learners printed anything."""
    said = []

    def say(text: str) -> None:
        said.append(text)
        warn(text)

    with suppress(KeyboardInterrupt):  # The rest stays queued for the next run.
        result = runner.study(result, say) if runner else result
    if result.learning_usage.calls:
        note(f"Learning: {cost(result.learning_usage)}", "dim")
    return result, bool(said)


@contextmanager
def skill_store(cli: Invocation, namespace: str, subject: str | None) -> Iterator[LearnerStore]:
    """Open the skills' store, up to date with the log. The other learners, which are slow to import, catch up later."""
    Log(cli.home.engine, namespace).teach(SkillRecords(cli.home, cli.settings.trust_skills), batch=200)
    with cli.home.engine.connect() as connection:
        yield LearnerStore(connection, SkillRecords.name, namespace, subject)


def say_progress(cli: Invocation, run: StoredRun, in_chat: bool = False, run_name: str = LAST) -> None:
    """Say how close the run's request is to having a skill, and what the user can type to get there."""
    if "skills" not in cli.settings.learning or cli.settings.frozen:
        return
    confirm = "type good" if in_chat else cli.suggest(f"feedback {run_name} --good")
    save = "/save NAME" if in_chat else cli.suggest(f"skills save {run_name} NAME")
    with skill_store(cli, run.namespace, run.subject) as store:
        if line := progress(cli.home, store, run, confirm, save, cli.settings.trust_skills):
            note(line, "dim")


def present(
    cli: Invocation, result: Result, streamed: str = "", lists_files: bool = True, answer_to_stderr: bool = False
) -> int:
    """Print how a run ended, and its answer unless that was already `streamed`. Return the exit code."""
    style = {"done": "green", "failed": "red"}.get(result.status, "yellow")
    outcome = f"{result.status.capitalize()}{checked_by(result)}{correctness(result)}"
    note(f"{outcome}: {count(result.rounds, 'round')}, {cost(result.usage)}", f"bold {style}")
    if result.status != "done":
        note(result.reason, style)
        more = {"paused": " --answer TEXT", "incomplete": " (and a higher limit)"}.get(result.status, "")
        note(f"Go on with: {cli.suggest(f'resume {result.run_id}')}{more}", "dim")
    for label, items in (("File", result.files if lists_files else []), ("Source", result.sources)):
        for item in items[:_MOST_LISTED]:
            note(f"{label}: {item}")
    if result.diff and result.files:
        note(f"See the diff with: {cli.suggest(f'runs diff {result.run_id}')}. `runs undo` reverts it.", "dim")
    if cli.json:
        write_json(result)
    elif result.answer and result.answer.split() != streamed.split():
        (note if answer_to_stderr else write)(result.answer)
    # A run that is done is still no success if its answer is known to be wrong.
    return max(EXIT_CODES[result.status], int(result.correct is False))


def checked_by(result: Result) -> str:
    """Say what verified an answer, as a clause to follow its status: ", passed the tester"."""
    if result.status != "done":
        return ""
    if result.verified_by == "skill":
        return f", by the trusted skill {result.used.skill}"
    if result.verified_by:
        return f", passed the {result.verified_by}"
    return f", by the skill {result.used.skill}" * bool(result.used.skill) + ", not checked" * (result.correct is None)


def correctness(result: Result) -> str:
    return {None: "", True: ", correct", False: ", not correct"}[result.correct]


def stopped_early(cause: KeyboardInterrupt | OutageError, rest: str = "") -> int:
    """Say how to resume a `batch`, `eval` or `evolve` that was cut short, and return the exit code."""
    onward = f"Run the same command again to go on{rest}."
    if isinstance(cause, OutageError):
        note(f"Paused: {cause}\n{onward}", "red")
        return EXIT_CODES["failed"]
    warn(f"Interrupted. {onward}")
    return INTERRUPTED
