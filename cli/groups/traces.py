"""`traces import`, with the progress bar and the page options that `stats` uses too."""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated, Any, cast

from rich.progress import BarColumn, TaskProgressColumn, TextColumn, TimeElapsedColumn
from rich.progress import Progress as Bar
from typer import Argument, Option

from evomagentic.agents import team
from evomagentic.cli.invocation import Invocation, command
from evomagentic.cli.options import STORE
from evomagentic.cli.pages import Page, Section
from evomagentic.cli.terminal import err, note, out, plain, write_json
from evomagentic.core.importing import imported
from evomagentic.learning.importers.importing import import_traces
from evomagentic.learning.importers.reading import Format
from evomagentic.learning.importers.report import ImportReport
from evomagentic.learning.importers.sources import Progress
from evomagentic.learning.savings import dollars

_SECONDS_BETWEEN_LINES, _MOST_KINDS = 5, 25
Html = Annotated[Path | None, Option(metavar="FILE", help="Write it as a page, with no customer's words.")]
Examples = Annotated[bool, Option("--examples", help="Let the page quote a request of each kind.")]


@command(
    "traces import", "read_only", "base_url", "prices", "teacher", "max_tokens", "max_cost", "learn", "mcp", *STORE
)
def import_file(
    cli: Invocation,
    source: Annotated[str, Argument(metavar="FILE", help="A file of traces, a folder, or langsmith:PROJECT.")],
    tools: Annotated[
        list[str] | None,
        Option("--tools", "--tool", metavar="FILE.py:NAME", help="The agent's tools. None of them is called."),
    ] = None,
    format: Annotated[
        str, Option(metavar="NAME", help="openai, langchain, anthropic, langsmith, langfuse or otel.")
    ] = "auto",
    feedback_key: Annotated[
        str | None, Option(metavar="KEY", help="The feedback whose 1 means right and 0 wrong.")
    ] = None,
    days: Annotated[int, Option(min=1, metavar="N", help="How far back to read a LangSmith project.")] = 30,
    html: Html = None,
    examples: Examples = False,
    model: Annotated[
        str | None, Option(metavar="SPEC", help="Writes the skills that code cannot work out. Default: none.")
    ] = None,
) -> int:
    # A model writes skills only if it is named here, since the default one would first have to be downloaded.
    settings = Invocation.of(cli.flags | {"model": model}).settings if model else cli.settings
    given = team.shared_tools(imported([*(tools or ()), *settings.tools]), settings)
    with progress_shown() as progress:
        report = import_traces(
            source,
            tools=given,
            settings=settings,
            model=model,
            format=cast(Format, format),
            feedback_key=feedback_key,
            days=days,
            progress=progress,
        )
    if cli.json:
        write_json(report)
    else:
        out.print(plain(str(report)), soft_wrap=True)
    if html:
        _page(report, settings.namespace).write(html, examples)
    return 3 if report.faults else 0 if report.traces + report.already_there + report.forgotten else 2


def _page(report: ImportReport, namespace: str) -> Page:
    cards = {"Requests": f"{report.traces + report.already_there:,}", "Model calls": f"{report.spent.calls:,.0f}"}
    cards |= {} if report.spent.dollars is None else {"Dollars spent": dollars(report.spent.dollars)}
    cards |= {"Records skipped": f"{report.skipped:,}"}
    kinds = [kind for kind in report.kinds if kind.traces > 1][:_MOST_KINDS]
    rows = [
        [kind.name, f"{kind.traces:,}", kind.standing or "-", kind.unlock or "-", kind.reason or "-"] for kind in kinds
    ]
    columns, examples = ["Kind", "Traces", "Its skill", "To unlock", "Why none serves"], [k.example for k in kinds]
    sections = [
        Section("Requests that recur", columns, rows, "", (0, 2, 3, 4), examples, quoting=(4,)),
        Section("Skipped", ["Record"], [[problem] for problem in report.problems[:_MOST_KINDS]], quoting=(0,)),
    ]
    return Page("evomagentic traces import", namespace, cards, report.summary, report.forecast, sections)


@contextmanager
def progress_shown() -> Iterator[Progress]:
    """Give a progress callback, which draws a bar at a terminal and elsewhere prints a line every few seconds."""
    columns = TextColumn("{task.description}"), BarColumn(), TaskProgressColumn(), TimeElapsedColumn()
    bar = Bar(*columns, console=err, transient=True, redirect_stdout=False, disable=not err.is_terminal)
    tasks: dict[str, Any] = {}
    started = said = time.monotonic()

    def show(stage: str, done: int, total: int | None) -> None:
        nonlocal said
        if is_new := stage not in tasks:
            tasks[stage] = bar.add_task(stage, total=total)
        bar.update(tasks[stage], completed=done)
        if not err.is_terminal and time.monotonic() - (started if is_new else said) >= _SECONDS_BETWEEN_LINES:
            said = time.monotonic()
            note(f"{stage}: {done / total:.0%}" if total else f"{stage}: {done:,}" if done else f"{stage}...")

    with bar:
        yield show
