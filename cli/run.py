"""`run`, `resume`, and the session that carries a task from its start to its files and what was learned."""

import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass, replace
from functools import cached_property, partial
from pathlib import Path
from typing import TYPE_CHECKING

from evomagentic.backends.dry_runs import copy_for_a_dry_run
from evomagentic.backends.run_files import PROTECTED, RunFiles
from evomagentic.backends.storage.home import Home
from evomagentic.backends.storage.runs import StoredRun
from evomagentic.cli.arguments import check_attachments, command_line, find_run, inherited, with_more_files, without_run
from evomagentic.cli.delivery import check_out, warn_of_unseen_parts
from evomagentic.cli.ending import EXIT_CODES as EXIT_CODES
from evomagentic.cli.ending import checked_by as checked_by
from evomagentic.cli.ending import conclude_run, present, resuming
from evomagentic.cli.live import LiveView
from evomagentic.cli.options import Flags, for_resume, settings_from
from evomagentic.cli.review import APPLIED, DRY_RUN, ORIGIN
from evomagentic.cli.terminal import (
    coloured_diff,
    cost,
    note,
    warn_if_unprotected,
)
from evomagentic.core.errors import InputError, OutageError, StorageError
from evomagentic.core.events import Listener
from evomagentic.core.result import FINAL, Result
from evomagentic.core.settings import Settings
from evomagentic.core.task import LONGEST_TASK, Task, check_sizes

if TYPE_CHECKING:
    from langchain_core.tools import BaseTool

    from evomagentic.backends.cluster import Cluster
    from evomagentic.graph.durable import Runner

INTERRUPTED = 130


def broken_off(cause: KeyboardInterrupt | OutageError, rest: str = "") -> int:
    """Say how a command that keeps its progress goes on, and give its exit code."""
    onward = f"Run the same command again to go on{rest}."
    if isinstance(cause, OutageError):
        note(f"Paused: {cause}\n{onward}", "red")
        return EXIT_CODES["failed"]
    note(f"Interrupted. {onward}", "yellow")
    return INTERRUPTED


@contextmanager
def cluster_at(scheduler: str | None, settings: Settings) -> Iterator["Cluster | None"]:
    if scheduler is None:
        yield None
        return
    from evomagentic.backends.cluster import Cluster

    with closing(Cluster(scheduler, settings)) as cluster:
        yield cluster


def workers_for(asked: int | None, cluster: "Cluster | None") -> int:
    return asked or (cluster.threads if cluster else 1)


def open_runner(
    settings: Settings, listener: Listener, cluster: "Cluster | None" = None, tools: Sequence["BaseTool"] = ()
) -> "Runner":
    """Says something first, since the imports take seconds and a first download minutes."""
    note(f"Starting with {settings.model}", "dim")
    from evomagentic.graph.builder import provide
    from evomagentic.graph.durable import Runner

    services = provide(None, settings, tools=tools)
    services.listener = listener
    services.models.require_prices(settings.max_cost)
    services.sandbox  # noqa: B018 - one that cannot start is reported before any call
    warn_if_unprotected(settings)
    if cluster:
        from evomagentic.graph.remote import RemoteRunner

        return RemoteRunner(services, cluster)
    runner = Runner(services)
    services.models.prepare()
    return runner


@dataclass(frozen=True)
class Wishes:
    """What the command does round a run. The graph never sees them."""

    expect: str | None = None
    out: Path | None = None
    dry_run: bool = False


def run_task(
    flags: Flags,
    words: list[str],
    files: list[Path],
    workspace: Path | None,
    check: str | None,
    task_type: str | None,
    follows: bool,
    wishes: Wishes,
) -> int:
    settings, after = settings_from(flags), None
    if follows:
        name, words = without_run(words, keep=1)
        after = find_run(Home.of(settings), settings, flags, name)
        check_applied(after, flags)
        flags, settings = inherited(flags, after)
        workspace = workspace or workspace_of(after)
        if not (wishes.out or workspace) and "out" in after.options:
            wishes = replace(wishes, out=Path(after.options["out"]))
    text, files = with_more_files(words, files, "task")
    text = _piped() if text == "-" else text
    # Checked here as well as in the graph, so that a slip does not wait for a model to download.
    if not text.strip():
        raise InputError("The task is empty.")
    check_sizes(text, task_type)
    check_attachments(files)
    check_workspace(workspace)
    check_out(wishes.out)
    if workspace and wishes.out:
        raise InputError("With --workspace, files are made in the workspace. Leave out --out.")
    if wishes.dry_run and _reaches_out(settings):
        raise InputError("--dry-run cannot hold back what your own tools and agents do. Use --approve for them.")
    task = Task(text=text, files=tuple(files), workspace=workspace, check=check, type=task_type)
    return Session(settings, flags).start(task, wishes, after)


def check_workspace(workspace: Path | None) -> None:
    if workspace and not workspace.expanduser().is_dir():
        raise InputError(f"The workspace {workspace} is not a folder.")


def workspace_of(run: StoredRun) -> Path | None:
    """The user's own folder, of which a dry run had a copy."""
    return Path(run.options[ORIGIN]) if ORIGIN in run.options else run.task.workspace


def check_applied(run: StoredRun, flags: Flags) -> None:
    """A follow-up takes the earlier changes for made, so it cannot go on from a dry run's that are not."""
    if ORIGIN in run.options and run.result.diff and not run.options.get(APPLIED):
        apply = command_line(f"runs apply {run.id}", flags)
        raise InputError(f"That was a dry run. To go on from its changes, first: {apply}")


def _reaches_out(settings: Settings) -> bool:
    return bool(settings.tools or settings.agents or settings.mcp)


def _piped() -> str:
    from evomagentic.backends.files.text import decode

    return decode(sys.stdin.buffer.read(4 * LONGEST_TASK + 8))


def resume_run(flags: Flags, run_id: str, answer: str | None) -> int:
    settings = settings_from(flags)
    run = find_run(Home.of(settings), settings, flags, run_id)
    if run.status == "done":
        return present(run.result, settings, flags)
    merged, settings = inherited(flags, run)
    kept = {name: run.options[name] for name in ("out", DRY_RUN, ORIGIN) if name in run.options}
    options = {**for_resume(merged, settings, run.options.get("expect")), **kept}
    return Session(settings, flags).watch(lambda runner: runner.resume(run, options, answer))


def redo_run(flags: Flags, run: StoredRun, correction: str) -> int:
    flags, settings = inherited(flags, run)
    task, after = redo_task(Home.of(settings), settings, run, correction)
    out = Path(run.options["out"]) if "out" in run.options else None
    return Session(settings, flags).start(task, Wishes(run.options.get("expect"), out, DRY_RUN in run.options), after)


def redo_task(home: Home, settings: Settings, run: StoredRun, correction: str) -> tuple[Task, StoredRun | None]:
    """The task again, and the run that it follows up on, if starting afresh would repeat or lose anything."""
    task = run.task.model_copy(update={"workspace": workspace_of(run)})
    if (task.workspace and ORIGIN not in run.options) or _reaches_out(settings) or len(home.runs.conversation(run)) > 1:
        text = f"That was wrong: {correction}\nPut it right. The task was: {task.text}"
        return task.model_copy(update={"text": text, "files": ()}), run
    # A note is recalled by itself, and the request then stays in the wording that a skill will be asked in.
    is_recalled = {"memory", "graph"} & set(settings.learning) and not (settings.frozen or task.workspace)
    copies = home.attachments(run.id, [path.name for path in task.files])
    files = tuple(path if path.expanduser().exists() else copy for path, copy in zip(task.files, copies, strict=True))
    text = task.text if is_recalled else f"{task.text}\n\n{correction}"
    return task.model_copy(update={"text": text, "files": files}), None


class Session:
    """Runs tasks for a person at the terminal. `confirm` and `save` are what they type there to do those things."""

    def __init__(self, settings: Settings, flags: Flags, confirm: str = "", save: str = "") -> None:
        self.settings, self.flags = settings, flags
        self._hints = confirm, save
        self._view = LiveView(streams=sys.stdout.isatty() and not settings.json_output)

    @cached_property
    def runner(self) -> "Runner":
        runner = open_runner(self.settings, self._view)
        runner.streams = self._view.streams
        return runner

    def start(self, task: Task, wishes: Wishes, after: StoredRun | None = None) -> int:
        """Do a task, as a follow-up if `after` is given. Gives the exit code."""
        from evomagentic.cli.without_graph import answer_by_skill

        settings, home = self.settings, Home.of(self.settings)
        options = for_resume(self.flags, settings, wishes.expect) | ({DRY_RUN: True} if wishes.dry_run else {})
        if not task.workspace:
            options["out"] = str((wishes.out or Path()).expanduser().absolute())
        elif wishes.dry_run:
            options[ORIGIN] = str(RunFiles(home, settings, "0", "0").permitted(task.workspace))
            self.runner  # noqa: B018 - a slip in the settings is reported before the copy is made
            task = task.model_copy(update={"workspace": copy_for_a_dry_run(task.workspace, home.path, PROTECTED)})
        warn_of_unseen_parts(task.files)
        is_cold = "runner" not in vars(self) and after is None and wishes.expect is None
        if is_cold and (result := answer_by_skill(home, settings, task, options)):
            return conclude_run(home, result, settings, self.flags)
        return self.watch(lambda runner: runner.start(task, options, after=after))

    def watch(self, work: Callable[["Runner"], Result]) -> int:
        runner, view, flags = self.runner, self._view, self.flags
        try:
            with view.showing():
                result = work(runner)
            while result.status == "paused" and (answer := _asked(result.reason)):
                run = runner.home.runs.find(result.run_id)
                with view.showing():
                    result = runner.resume(run, run.options, answer)
        except KeyboardInterrupt:
            onward = f" Go on with: {resuming(runner.run_id, flags)}" if runner.run_id and not self._hints[0] else ""
            note(f"Interrupted.{onward}", "yellow")
            return INTERRUPTED
        except StorageError as error:
            onward = f" Go on with: {resuming(runner.run_id, flags)}" if runner.run_id else ""
            raise StorageError(f"{error}{onward}") from error
        if result.status in FINAL and runner.home.runs.has(result.run_id):
            result = runner.graded(result, runner.home.runs.find(result.run_id).options.get("expect"))
        study = partial(_studied, runner)
        return conclude_run(runner.home, result, self.settings, flags, study, view.streamed, self._hints)


def _asked(question: str) -> str:
    """Nothing if nobody is at the terminal, or if they leave it for later."""
    if not (sys.stdin and sys.stdin.isatty() and sys.stderr.isatty()):
        return ""
    note(coloured_diff(question, "bold yellow" if "\n" not in question else "yellow"))
    note("A \\ at the end goes on to another line. An empty answer leaves the run paused.", "dim")
    lines = ["\\"]
    while lines[-1].endswith("\\"):
        print("> ", end="", file=sys.stderr, flush=True)
        lines.append(sys.stdin.readline().rstrip())
    return "\n".join(line.removesuffix("\\") for line in lines).strip()


def _studied(runner: "Runner", result: Result) -> tuple[Result, bool]:
    """With whether the learners had something to say. What Ctrl-C cuts short stays queued for the next run."""
    said = []

    def say(text: str) -> None:
        said.append(text)
        note(text, "yellow")

    with suppress(KeyboardInterrupt):
        result = runner.study(result, say)
    if result.learning_usage.calls:
        note(f"Learning: {cost(result.learning_usage)}", "dim")
    return result, bool(said)
