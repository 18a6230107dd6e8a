"""`run` and `resume`."""

import os
import shlex
import sys
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager, suppress
from pathlib import Path
from typing import TYPE_CHECKING

from evomagentic.cli.live import View
from evomagentic.cli.options import SAFEGUARDS, Flags, for_resume, settings_from
from evomagentic.cli.terminal import correctness, cost, count, note, write, write_json
from evomagentic.core.config_files import OPERATOR_ONLY, working_folder_config
from evomagentic.core.errors import InputError, OutageError, StorageError
from evomagentic.core.events import Listener
from evomagentic.core.result import Result
from evomagentic.core.settings import Settings
from evomagentic.core.task import LONGEST_TASK, Task, check_sizes

if TYPE_CHECKING:
    from evomagentic.backends.cluster import Cluster
    from evomagentic.graph.durable import Runner

EXIT_CODES = {"done": 0, "incomplete": 1, "paused": 1, "failed": 3}
INTERRUPTED = 130

_MOST_LISTED = 20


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


def open_runner(settings: Settings, listener: Listener, cluster: "Cluster | None" = None) -> "Runner":
    """Says something first, since the imports take seconds and a first download minutes."""
    note(f"Starting the team on {settings.model}", "dim")
    from evomagentic.graph.builder import provide
    from evomagentic.graph.durable import Runner

    services = provide(None, settings)
    services.listener = listener
    services.models.require_prices(settings.max_cost)
    if services.sandbox.name == "none":
        note("The sandbox is off: the model's code runs with your rights.", "yellow")
    if cluster:
        from evomagentic.graph.remote import RemoteRunner

        return RemoteRunner(services, cluster)
    runner = Runner(services)
    services.models.prepare()
    return runner


def run_task(
    flags: Flags,
    text: str,
    files: list[Path],
    workspace: Path | None,
    check: str | None,
    expect: str | None,
    task_type: str | None,
) -> int:
    settings = settings_from(flags)
    text = _piped() if text == "-" else text
    # Checked here as well as in the graph, so that a slip does not wait for a model to download.
    if not text.strip():
        raise InputError("The task is empty.")
    check_sizes(text, task_type)
    if missing := [path for path in files if not path.expanduser().exists()]:
        raise InputError(f"There is no file {missing[0]} to attach.")
    if workspace and not workspace.expanduser().is_dir():
        raise InputError(f"The workspace {workspace} is not a folder.")
    task = Task(text=text, files=tuple(files), workspace=workspace, check=check, type=task_type)
    options = for_resume(flags, settings, expect)
    return _watch(settings, flags, expect, lambda runner: runner.start(task, options))


def _piped() -> str:
    from evomagentic.backends.files.text import decode

    return decode(sys.stdin.buffer.read(4 * LONGEST_TASK + 8))


def resume_run(flags: Flags, run_id: str, answer: str | None) -> int:
    from evomagentic.backends.storage.home import Home

    settings = settings_from(flags)
    run = Home.of(settings).runs.find(run_id, flags.get("namespace"))
    if run.status == "done":
        return present(run.result, settings, flags)
    earlier = run.options.get("flags", {})
    if "model" in flags and flags["model"].partition(":")[0] != earlier.get("model", "").partition(":")[0]:
        earlier.pop("base_url", None)
    named = "home" in flags or os.environ.get("EVOMAGENTIC_HOME")
    if not named and "home" in working_folder_config(Settings.model_fields):
        # That home came with the working folder, so its runs are trusted no more than its config file.
        earlier = {name: value for name, value in earlier.items() if name not in OPERATOR_ONLY - set(SAFEGUARDS)}
    merged = {**earlier, **flags, "namespace": run.namespace, "subject": run.subject}
    for name in {"approve", "web_deny"} & earlier.keys():
        merged[name] = list(dict.fromkeys([*earlier[name], *getattr(settings, name)]))
    settings, expect = settings_from(merged), run.options.get("expect")
    if run.options.get("own_server") and not settings.base_url and "model" not in flags:
        raise InputError(f"Run {run.id} used a server whose address was not stored. Give --base-url again.")
    options = for_resume(merged, settings, expect)
    return _watch(settings, flags, expect, lambda runner: runner.resume(run, options, answer))


def _watch(settings: Settings, flags: Flags, expect: str | None, work: Callable[["Runner"], Result]) -> int:
    view = View()
    runner = open_runner(settings, view)
    try:
        with view.showing():
            result = work(runner)
        while result.status == "paused" and (answer := _asked(result.reason)):
            run = runner.home.runs.find(result.run_id)
            with view.showing():
                result = runner.resume(run, run.options, answer)
    except KeyboardInterrupt:
        note("Interrupted." + (f" Go on with: {_resuming(runner.run_id, flags)}" if runner.run_id else ""), "yellow")
        return INTERRUPTED
    except StorageError as error:
        onward = f" Go on with: {_resuming(runner.run_id, flags)}" if runner.run_id else ""
        raise StorageError(f"{error}{onward}") from error
    result = runner.graded(result, expect)
    if settings.json_output:
        # The one object that is printed has learning's cost in it.
        return present(_studied(runner, result), settings, flags)
    code = present(result, settings, flags)
    _studied(runner, result)
    return code


def _asked(question: str) -> str:
    """Nothing if nobody is at the terminal, or if they leave it for later."""
    if not (sys.stdin and sys.stdin.isatty() and sys.stderr.isatty()):
        return ""
    note(question, "bold yellow")
    note("A \\ at the end goes on to another line. An empty answer leaves the run paused.", "dim")
    lines = ["\\"]
    while lines[-1].endswith("\\"):
        print("> ", end="", file=sys.stderr, flush=True)
        lines.append(sys.stdin.readline().rstrip())
    return "\n".join(line.removesuffix("\\") for line in lines).strip()


def _studied(runner: "Runner", result: Result) -> Result:
    """What Ctrl-C cuts short stays queued for the next run."""
    with suppress(KeyboardInterrupt):
        result = runner.study(result, lambda text: note(text, "yellow"))
    if result.learning_usage.calls:
        note(f"Learning: {cost(result.learning_usage)}", "dim")
    return result


def present(result: Result, settings: Settings, flags: Flags) -> int:
    style = {"done": "green", "failed": "red"}.get(result.status, "yellow")
    outcome = f"{result.status.capitalize()}{checked_by(result)}{correctness(result.correct)}"
    note(f"{outcome}: {count(result.rounds, 'round')}, {cost(result.usage)}", f"bold {style}")
    if result.status != "done":
        note(result.reason, style)
        more = {"paused": " --answer TEXT", "incomplete": " (and a higher limit)"}.get(result.status, "")
        note(f"Go on with: {_resuming(result.run_id, flags)}{more}", "dim")
    for label, items in (("File", result.files), ("Source", result.sources)):
        for item in items[:_MOST_LISTED]:
            note(f"{label}: {item}")
    if result.diff:
        note(f"See the diff with: {_resuming(result.run_id, flags).replace('resume', 'runs show', 1)}", "dim")
    if settings.json_output:
        write_json(result.model_dump(mode="json"))
    elif result.answer:
        write(result.answer)
    # A run that is done is still no success if its answer is known to be wrong.
    return max(EXIT_CODES[result.status], int(result.correct is False))


def checked_by(result: Result) -> str:
    """What passed an answer, as a clause for a line that starts with its status."""
    if result.status != "done":
        return ""
    return {
        None: ", not checked" if result.correct is None else "",
        "check": ", passed the check",
        "tester": ", passed the tester",
        "critic": ", passed the critic",
        "skill": ", by a trusted skill",
    }[result.verified_by]


def _resuming(run_id: str, flags: Flags) -> str:
    home = f" --home {shlex.quote(str(flags['home']))}" if "home" in flags else ""
    return f"evomagentic resume {run_id}{home}" + " --database URL" * ("database" in flags)
