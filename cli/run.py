"""`run` and `resume`, and the `Session` that `chat` and `feedback --redo` also run tasks with."""

import re
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

from evomagentic.backends.dry_runs import copy_for_a_dry_run
from evomagentic.backends.files.text import decode
from evomagentic.backends.run_files import PROTECTED, RunFiles
from evomagentic.backends.storage.runs import StoredRun
from evomagentic.cli.delivery import APPLIED, DRY_RUN, ORIGIN, check_out, out_of, warn_about_attachments, workspace_of
from evomagentic.cli.ending import INTERRUPTED, conclude_run, present
from evomagentic.cli.invocation import LAST, Invocation, command
from evomagentic.cli.live import LiveView
from evomagentic.cli.options import ALL, Continue, Files, More, Out, RunId, Workspace, path_exists, split_files
from evomagentic.cli.terminal import coloured_diff, note, read_message, warn, warn_if_unprotected
from evomagentic.cli.without_graph import answer_by_skill
from evomagentic.core.errors import InputError, StorageError
from evomagentic.core.events import Listener
from evomagentic.core.result import FINAL, Result
from evomagentic.core.settings import Settings
from evomagentic.core.task import LONGEST_TASK, Task, check_sizes

if TYPE_CHECKING:
    from langchain_core.tools import BaseTool

    from evomagentic.backends.cluster import Cluster
    from evomagentic.graph.durable import Runner


@command("run", *ALL)
def run_task(
    cli: Invocation,
    task: Annotated[str, Argument(help="The task in quotes, or - to read it from stdin.")],
    more: More = None,
    file: Files = None,
    out: Out = None,
    workspace: Workspace = None,
    follows: Continue = False,
    dry_run: Annotated[bool, Option("--dry-run", help="Show the tested changes, and apply none.")] = False,
    check: Annotated[str | None, Option(metavar="CMD", help="A command that must exit 0.")] = None,
    expect: Annotated[str | None, Option(metavar="ANSWER", help="An answer key, applied after the run.")] = None,
    task_type: Annotated[str | None, Option("--type", metavar="NAME", help="The kind of task.")] = None,
) -> int:
    session, words = Session(cli, out, workspace, expect, dry_run), [task, *(more or [])]
    after = session.follow_up(words, needed=1) if follows else None
    text, files = split_files(words, file, "task")
    if text == "-":
        text = decode(sys.stdin.buffer.read(4 * LONGEST_TASK + 8))
    # The graph checks these too, but only after a model may have been downloaded.
    if not text.strip():
        raise InputError("The task is empty.")
    check_sizes(text, task_type)
    session.check_options()
    given = Task(text=text, files=tuple(files), workspace=session.workspace, check=check, type=task_type)
    return session.start(given, after)


@command("resume", *ALL)
def resume_run(
    cli: Invocation,
    run_id: RunId,
    answer: Annotated[str | None, Option(metavar="TEXT", help="Your answer to a paused run's question.")] = None,
) -> int:
    run = cli.find_run(run_id)
    if run.status == "done":
        return present(cli, run.result)
    from evomagentic.graph.durable import require_checkpoint

    require_checkpoint(cli.home, run)  # Before a model may be downloaded.
    cli = cli.inheriting(run)
    options = cli.run_options(run.options.get("expect"))
    options |= {name: run.options[name] for name in ("out", DRY_RUN, ORIGIN) if name in run.options}
    return Session(cli).watch(lambda runner: runner.resume(run, options, answer))


@dataclass
class Session:
    """Runs tasks for a person at the terminal, with a live view, their answers to questions, and delivery of files."""

    cli: Invocation
    out: Path | None = None
    workspace: Path | None = None
    expect: str | None = None
    dry_run: bool = False
    in_chat: bool = False

    @cached_property
    def _view(self) -> LiveView:
        return LiveView(streams=sys.stdout.isatty() and not self.cli.json)

    @cached_property
    def runner(self) -> "Runner":
        runner = open_runner(self.cli.settings, self._view)
        runner.streams = self._view.streams
        return runner

    def follow_up(self, words: list[str], needed: int) -> StoredRun:
        """Find the run that `--continue` means, and take over its flags and folders.

        If there are more `words` than the command has `needed`, the one that looks like a run's id is removed.
        """
        ids = [word for word in words if re.fullmatch(f"{LAST}|[0-9a-f]{{3,20}}", word) and not path_exists(word)]
        run = self.cli.find_run(words.pop(words.index(ids[0])) if ids and len(words) > needed else LAST)
        if ORIGIN in run.options and run.result.diff and not run.options.get(APPLIED):
            apply = self.cli.suggest(f"runs apply {run.id}")
            raise InputError(f"That was a dry run. To go on from its changes, first: {apply}")
        self.cli = self.cli.inheriting(run)
        self.workspace = self.workspace or workspace_of(run)
        self.out = self.out or (None if self.workspace else out_of(run))
        return run

    def check_options(self) -> None:
        if self.workspace and not self.workspace.expanduser().is_dir():
            raise InputError(f"The workspace {self.workspace} is not a folder.")
        check_out(self.out)
        if self.workspace and self.out:
            raise InputError("With --workspace, files are made in the workspace. Leave out --out.")
        if self.dry_run and _may_have_side_effects(self.cli.settings):
            raise InputError("--dry-run cannot hold back what your own tools and agents do. Use --approve for them.")

    def start(self, task: Task, after: StoredRun | None = None) -> int:
        """Do a task, as a follow-up if `after` is given, and return the exit code."""
        cli = self.cli
        options = cli.run_options(self.expect) | ({DRY_RUN: True} if self.dry_run else {})
        if not task.workspace:
            options["out"] = str((self.out or Path()).expanduser().absolute())
        elif self.dry_run:
            options[ORIGIN] = str(RunFiles(cli.home, cli.settings, "0", "0").permitted(task.workspace))
            self.runner  # noqa: B018 - a mistake in the settings is reported before the copy is made
            task = task.model_copy(update={"workspace": copy_for_a_dry_run(task.workspace, cli.home.path, PROTECTED)})
        warn_about_attachments(task.files)
        may_skip_graph = not self.in_chat and after is None and self.expect is None
        if may_skip_graph and (result := answer_by_skill(cli, task, options)):
            return conclude_run(cli, result)
        return self.watch(lambda runner: runner.start(task, options, after=after))

    def corrected(self, run: StoredRun, correction: str) -> tuple[Task, StoredRun | None]:
        """Return a run's task with a correction, and the run to follow if a fresh start would repeat or lose work."""
        home, settings = self.cli.home, self.cli.settings
        task = run.task.model_copy(update={"workspace": workspace_of(run)})
        changed_workspace = task.workspace and ORIGIN not in run.options
        if changed_workspace or _may_have_side_effects(settings) or len(home.runs.conversation(run)) > 1:
            text = f"That was wrong: {correction}\nPut it right. The task was: {task.text}"
            return task.model_copy(update={"text": text, "files": ()}), run
        # If memory will recall the correction, the request keeps the wording that a skill will later be asked in.
        is_recalled = recalls_memories(settings) and not (settings.frozen or task.workspace)
        copies = home.attachments(run.id, [path.name for path in task.files])
        files = tuple(path if path_exists(path) else copy for path, copy in zip(task.files, copies, strict=True))
        text = task.text if is_recalled else f"{task.text}\n\n{correction}"
        return task.model_copy(update={"text": text, "files": files}), None

    def watch(self, work: Callable[["Runner"], Result]) -> int:
        """Show a run as it works, put its questions to the user, and return the exit code."""
        runner, view, runs = self.runner, self._view, self.runner.home.runs
        try:
            with view.showing():
                result = work(runner)
            while result.status == "paused" and (answer := _ask(result.reason)):
                run = runs.find(result.run_id)
                with view.showing():
                    result = runner.resume(run, run.options, answer)
        except KeyboardInterrupt:
            warn(f"Interrupted.{'' if self.in_chat else self._how_to_resume()}")
            return INTERRUPTED
        except StorageError as error:
            raise StorageError(f"{error}{self._how_to_resume()}") from error
        if result.status in FINAL and runs.has(result.run_id):
            result = runner.graded(result, runs.find(result.run_id).options.get("expect"))
        return conclude_run(self.cli, result, runner, view.streamed, self.in_chat)

    def _how_to_resume(self) -> str:
        return f" Go on with: {self.cli.suggest(f'resume {self.runner.run_id}')}" if self.runner.run_id else ""


def _ask(question: str) -> str:
    """Put a paused run's question to the user. The answer is empty if nobody is at the terminal."""
    if sys.stdin and sys.stdin.isatty() and sys.stderr.isatty():
        note(coloured_diff(question, "bold yellow" if "\n" not in question else "yellow"))
        note("End a line with \\ to add another. An empty answer leaves the run paused.", "dim")
        with suppress(EOFError):
            return read_message()
    return ""


def _may_have_side_effects(settings: Settings) -> bool:
    return bool(settings.tools or settings.agents or settings.mcp)


def recalls_memories(settings: Settings) -> bool:
    return bool({"memory", "graph"} & set(settings.learning))


def open_runner(
    settings: Settings, listener: Listener, cluster: "Cluster | None" = None, tools: Sequence["BaseTool"] = ()
) -> "Runner":
    """Import the graph and prepare the models. That takes seconds, or minutes if a model has to be downloaded."""
    note(f"Starting with {settings.model}", "dim")
    from evomagentic.graph.builder import provide
    from evomagentic.graph.durable import Runner

    services = provide(None, settings, tools=tools)
    services.listener = listener
    services.models.require_prices(settings.max_cost)
    services.sandbox  # noqa: B018 - a sandbox that cannot start is reported before any model call
    warn_if_unprotected(settings)
    if cluster:
        from evomagentic.graph.remote import RemoteRunner

        return RemoteRunner(services, cluster)
    runner = Runner(services)
    services.models.prepare()
    return runner


@contextmanager
def open_workers(
    workers: int | None, scheduler: str | None, settings: Settings
) -> Iterator[tuple[int, "Cluster | None"]]:
    """Yield how many tasks to run at once, and the cluster at `scheduler` if one is named."""
    if scheduler is None:
        yield workers or 1, None
        return
    from evomagentic.backends.cluster import Cluster

    with closing(Cluster(scheduler, settings)) as cluster:
        yield workers or cluster.threads, cluster
