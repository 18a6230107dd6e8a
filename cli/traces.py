"""`traces import`."""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from rich.progress import BarColumn, TaskProgressColumn, TextColumn, TimeElapsedColumn
from rich.progress import Progress as Bar

from evomagentic.agents import team
from evomagentic.cli.options import Flags, settings_from
from evomagentic.cli.terminal import err, note, out, plain, write_json
from evomagentic.core.importing import imported
from evomagentic.learning.importers.importing import import_traces
from evomagentic.learning.importers.sources import Progress

_SECONDS_BETWEEN_LINES = 5


def import_file(flags: Flags, source: str, tools: list[str], format: Any, feedback_key: str | None, days: int) -> int:
    """The model writes skills only if it is named here: the default one would first have to be downloaded."""
    settings = settings_from(flags)
    given = team.shared_tools(imported([*tools, *settings.tools]), settings)
    with _progress() as progress:
        options = {"format": format, "feedback_key": feedback_key, "days": days, "progress": progress}
        report = import_traces(source, tools=given, settings=settings, model=flags.get("model"), **options)
    if settings.json_output:
        write_json(report.model_dump(mode="json"))
    else:
        out.print(plain(str(report)), soft_wrap=True)
    return 3 if report.faults else 0 if report.traces + report.already_there + report.forgotten else 2


@contextmanager
def _progress() -> Iterator[Progress]:
    """A bar at a terminal, and elsewhere a line every few seconds."""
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
