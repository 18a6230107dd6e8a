"""`import_traces`: read another agent's traces, store them as runs, and learn from them."""

import math
import os
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, get_args

from langchain_core.language_models import BaseChatModel
from langchain_core.tools import BaseTool
from pydantic import BaseModel
from sqlalchemy import func, select

from evomagentic.backends.models.pool import ModelPool
from evomagentic.backends.storage.home import Home
from evomagentic.backends.storage.log import Log
from evomagentic.backends.storage.tables import runs
from evomagentic.core.errors import InputError
from evomagentic.core.learner import TEACHER
from evomagentic.core.settings import Settings
from evomagentic.core.tool_spec import ToolSpec
from evomagentic.learning.forecast import Forecast, forecast_of
from evomagentic.learning.hosted_runs import hosted_learning
from evomagentic.learning.importers import langsmith_runs
from evomagentic.learning.importers.conversations import CONTENT_DIGITS, NO_RECORD, Recorded
from evomagentic.learning.importers.reading import MOST_TRACES, Format, check_count, read
from evomagentic.learning.importers.report import ImportReport, summaries
from evomagentic.learning.importers.sources import Progress, Record, chat_lines, files_in, records_in
from evomagentic.learning.importers.storing import LABEL, learn_from, options_of
from evomagentic.learning.outcomes import conclude, use_home
from evomagentic.learning.savings import Cost, added
from evomagentic.skills.kinds import kinds

PROJECT = "langsmith:"
"""The prefix of a source that names a LangSmith project."""


def import_traces(
    source: str | os.PathLike[str] | Iterable[Any],
    *,
    tools: Sequence[BaseTool | Callable[..., Any] | Mapping[str, Any]] = (),
    settings: Settings | None = None,
    model: str | BaseChatModel | None = None,
    format: Format = "auto",
    feedback_key: str | None = None,
    days: int = 30,
    forecast: bool = True,
    progress: Progress | None = None,
) -> ImportReport:
    """Learn from what an agent has already done. No tool is called, and a trace that is there already adds nothing.

    Args:
        source: A file of traces, a folder of them, `langsmith:PROJECT`, or the records themselves.
        tools: The agent's tools, or their definitions. They outrank the definitions in the traces.
        settings: Name the home and the namespace. By default, those of the environment.
        model: Writes the skills that code alone cannot work out. By default `settings.teacher`, and else none does.
        format: `openai`, `langchain`, `anthropic`, `langsmith`, `langfuse` or `otel`. By default, any of them.
        feedback_key: The feedback, evaluation or score whose 1 means right and 0 wrong.
        days: How far back to read a LangSmith project.
        forecast: Work out what would be saved, which takes some seconds.
        progress: Is called with the stage, how much of it is done, and how much there is.

    Returns:
        What was read and what was skipped, and what each rung would save on the next requests.

    Raises:
        InputError: The source cannot be read, or is over a limit. A bad record is only skipped.

    Example:
        >>> print(import_traces("last_month.jsonl", tools=[look_up_order, refund]))
    """
    settings, progress = settings or Settings(), progress or (lambda stage, done, total: None)
    if format not in get_args(Format):
        raise InputError(f"The format has to be one of {', '.join(get_args(Format))}, not {format!r}.")
    if settings.frozen or not settings.learning:
        raise InputError("Nothing would be learned, since learning is frozen or off. Use --learn auto.")
    specs = [_spec(given, settings) for given in tools]
    writer = model or settings.teacher
    models = ModelPool(writer, {TEACHER: settings.teacher or writer}, settings) if writer else None
    reading = read(_records(source, days, progress), format, settings, feedback_key, specs)
    if feedback_key in reading.unused_feedback:
        raise InputError(f"The feedback {feedback_key!r} has scores above 1. Name a key whose 1 is right and 0 wrong.")
    report = ImportReport(problems=reading.problems, notes=reading.notes, unused_feedback=dict(reading.unused_feedback))
    if not reading.recorded:
        return report
    home = Home.of(settings)
    use_home(home, settings)
    learning = hosted_learning(home, settings)
    with home.if_free(f"import/{settings.namespace}") as free:
        if not free:
            raise InputError(f"Another import into the namespace {settings.namespace} is running. Let it finish.")
        allowed = _not_forgotten(reading.recorded, Log(home.engine, settings.namespace))
        distinct, known = _distinct(allowed, earlier := _imported(home, settings.namespace))
        _relabel(home, known, earlier)
        new = [one for one in distinct if one.trace.run_id not in earlier]
        spent = learn_from(new, learning, settings, models, progress)
    expected = forecast_of(distinct, settings, progress, models if spent.calls else None) if forecast else Forecast()
    spent += expected.learning_usage
    if spent.calls:
        last = distinct[-1].trace.run_id
        home.runs.amend(last, lambda result: {"learning_usage": result.learning_usage + spent})
    with home.engine.connect() as connection:
        found = kinds(connection, settings.namespace, {one.trace.run_id for one in distinct}, settings.trust_skills)
    called = {call.name for one in distinct for call in one.trace.calls}
    return report.model_copy(
        update={
            "traces": len(new),
            "already_there": len(known),
            "forgotten": len(reading.recorded) - len(allowed),
            "labelled": sum(bool(one.outcome and one.outcome.confirmed) for one in distinct),
            "spent": added(Cost.of(one.usage) for one in distinct),
            "forecast": expected,
            "kinds": summaries(found, distinct),
            "unknown_tools": sorted(called - {tool.name for one in distinct for tool in one.trace.tools}),
            "faults": [f"{type(fault).__name__}: {fault}" for fault in learning.faults],
            "learning_usage": spent,
        }
    )


def _spec(given: Any, settings: Settings) -> ToolSpec:
    if not isinstance(given, BaseTool | Mapping) and not (callable(given) and given.__doc__):
        raise InputError(f"A tool is a LangChain tool, a definition or a function with a docstring, not {given!r}.")
    return ToolSpec.of(given, settings.read_only)


def _records(source: Any, days: int, progress: Progress) -> Iterator[Record]:
    if isinstance(source, str) and source.startswith(PROJECT):
        source = langsmith_runs.project_runs(source.removeprefix(PROJECT), days)
    if isinstance(source, str | os.PathLike):
        files = files_in(Path(source).expanduser())
        check_count(chat_lines(files, MOST_TRACES + 1))
        yield from records_in(files, progress)
        return
    for number, item in enumerate(source, 1):
        yield Record(f"record {number}", _plain(item))
        progress("Reading", number, None)


def _plain(item: Any) -> Any:
    """Convert a LangSmith run or a LangChain message that was given as an object to JSON values."""
    if isinstance(item, BaseModel):
        return item.model_dump(mode="json", exclude={"attachments"}, fallback=str)
    if isinstance(item, dict) and isinstance(item.get("messages"), list):
        return {**item, "messages": [list(one) if isinstance(one, tuple) else _plain(one) for one in item["messages"]]}
    return item


def _imported(home: Home, namespace: str) -> dict[str, Any]:
    """The ids of the runs that earlier imports stored, with the labels that they had."""
    query = select(runs.c.id, runs.c.options).filter_by(namespace=namespace)
    with home.engine.connect() as connection:
        rows = connection.execute(query.where(func.length(runs.c.id) == CONTENT_DIGITS + len(NO_RECORD)))
        return {row.id: row.options.get(LABEL) for row in rows}


def _not_forgotten(recorded: Sequence[Recorded], log: Log) -> list[Recorded]:
    """Drop the turns that `memory forget` has erased, by their run or by their subject, so that they stay erased."""
    erased, times = log.forgotten(), log.forgotten_at({one.trace.subject for one in recorded if one.trace.subject})
    contents = {run_id[:CONTENT_DIGITS] for run_id in erased}

    def is_erased(run_id: str) -> bool:
        """A turn has one id by its own record, and another as the history of a later one."""
        content = run_id[:CONTENT_DIGITS]
        return (
            content in contents if run_id.endswith(NO_RECORD) else not erased.isdisjoint([run_id, content + NO_RECORD])
        )

    return [
        one
        for one in recorded
        if not is_erased(one.trace.run_id)
        and one.trace.time.timestamp() > times.get(one.trace.subject or "", -math.inf)
    ]


def _distinct(recorded: Sequence[Recorded], earlier: dict[str, Any]) -> tuple[list[Recorded], list[Recorded]]:
    """Return each turn once, and also the subset that is already stored.

    A turn may occur both as a record of its own and in the history of later records.
    """
    ids = [*earlier, *(one.trace.run_id for one in recorded)]
    on_record = {run_id[:CONTENT_DIGITS] for run_id in ids if not run_id.endswith(NO_RECORD)}
    distinct: dict[str, Recorded] = {}
    for one in recorded:
        run_id = one.trace.run_id
        as_history = run_id[:CONTENT_DIGITS] + NO_RECORD
        if run_id not in earlier and as_history in earlier:
            one = replace(one, trace=one.trace.model_copy(update={"run_id": as_history}))
        elif run_id == as_history and run_id not in earlier and run_id[:CONTENT_DIGITS] in on_record:
            continue
        if one.outcome or one.trace.run_id not in distinct:
            distinct[one.trace.run_id] = one
    return list(distinct.values()), [one for run_id, one in distinct.items() if run_id in earlier]


def _relabel(home: Home, known: Sequence[Recorded], earlier: dict[str, Any]) -> None:
    """Log each label that has changed since the last import. An unchanged label does not override later feedback."""
    for one in known:
        if one.outcome and (options := options_of(one.outcome))[LABEL] != earlier[one.trace.run_id]:
            conclude(home, home.runs.find(one.trace.run_id), one.outcome)
            home.runs.save_options(one.trace.run_id, options)
