"""`doctor`: try each thing that a run needs, and say how to fix what fails."""

import platform
import tempfile
from collections.abc import Callable, Iterator
from functools import partial
from importlib.metadata import version
from pathlib import Path

from rich.text import Text

from evomagentic.backends.embeddings import is_downloaded
from evomagentic.backends.models.client import Client
from evomagentic.backends.models.local.weights import is_ready
from evomagentic.backends.models.prompt import Part, Prompt, Request
from evomagentic.backends.sandbox.choose import choose_sandbox, why_no_bubblewrap
from evomagentic.backends.sandbox.protocol import Limits
from evomagentic.backends.storage.home import Home
from evomagentic.cli.invocation import Invocation, command
from evomagentic.cli.options import ALL
from evomagentic.cli.terminal import note, plain, show, write_json
from evomagentic.core.concurrency import run_blocking
from evomagentic.core.errors import EvomagenticError, OutageError
from evomagentic.core.settings import Settings
from evomagentic.core.workspace import Workspace
from evomagentic.graph.builder import provide
from evomagentic.learning.integrity_checks import examine_database, examine_index

Finding = tuple[str, bool, str]


@command("doctor", *ALL)
def examine(cli: Invocation) -> int:
    settings = cli.settings.model_copy(update={"retries": 0, "request_timeout": 60})
    findings = []
    for name, ok, text in _findings(settings):
        findings.append({"name": name, "ok": ok, "detail": text})
        if not cli.json:
            mark = plain("ok    ", "green") if ok else plain("FAULT ", "bold red")
            show(Text.assemble(mark, plain(f" {name}: {text}")))
    if cli.json:
        write_json(findings)
    return 0 if all(finding["ok"] for finding in findings) else 1


def _findings(settings: Settings) -> Iterator[Finding]:
    yield "version", True, f"evomagentic {version('evomagentic')} on Python {platform.python_version()}"
    yield (home := _tried("home", lambda: examine_database(Home.of(settings), settings)))
    if home[1]:
        yield _tried("index", lambda: examine_index(Home.of(settings), settings))
    yield _tried("sandbox", partial(_sandbox, settings))
    if settings.learning:
        yield _tried("learning", partial(_learning, settings))
    try:
        services = provide(None, settings)
    except EvomagenticError as error:
        yield "team", False, str(error)
        return
    yield "team", True, ", ".join(services.team)
    for client in services.models.clients:
        yield _tried("model", partial(_model, client))


def _tried(name: str, trial: Callable[[], str]) -> Finding:
    try:
        return name, True, trial()
    except (EvomagenticError, OSError) as error:
        return name, False, str(error)


def _sandbox(settings: Settings) -> str:
    sandbox = choose_sandbox(settings.sandbox, settings.sandbox_image)
    with tempfile.TemporaryDirectory() as folder:
        execution = sandbox.run_python("print(6 * 7)", Workspace(root=Path(folder)), Limits())
    if execution.output.strip() != "42":
        raise OutageError(f"{sandbox.name} cannot run a program: {execution.output}")
    if sandbox.name == "none":
        return "none. The model's code runs unprotected."
    why = why_no_bubblewrap() if sandbox.name == "monty" else None
    return f"{sandbox.name}. {sandbox.describe()}" + (f" --check needs bubblewrap: {why}" if why else "")


def _learning(settings: Settings) -> str:
    name = settings.embeddings
    where = "is on this machine" if is_downloaded(name) else "is downloaded on first use. Offline, use --learn none"
    return f"{settings.learn}. {name} {where}."


def _model(client: Client) -> str:
    """Send the model a request of a few tokens, unless that would start a download."""
    model = client.model
    if model.provider == "local" and not is_ready(model.name):
        return f"{model.spec} is downloaded on first use."
    client.prepare()
    reply = run_blocking(
        client.complete(Request(Prompt(parts=(Part("Reply with the word ok.", keep=True),))), "doctor", None, note)
    )
    return f"{model.spec} answered in {reply.usage.seconds:.1f} s."
