"""Read LangSmith's runs: from an export, or from a project through its client."""

import json
from collections.abc import Iterator, Mapping
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from typing import Annotated, Any

from pydantic import AliasChoices, BaseModel, BeforeValidator, Field

from evomagentic.core.clipping import one_line, storable
from evomagentic.core.concurrency import on_background_loop
from evomagentic.core.errors import InputError, OutageError
from evomagentic.core.usage import Usage
from evomagentic.learning.importers.messages import Message, ToolCall, arguments_of, messages_in, result_text
from evomagentic.learning.importers.spans import Score, Span

LONGEST_WINDOW = 400
"""Days. LangSmith answers no query that spans more."""

_OWNER = {
    "conversation_id": "thread_id",
    "session_id": "thread_id",
    "thread_id": "thread_id",
    "user_id": "user_id",
    "subject": "subject",
}
_FIELDS = "ID TRACE_ID PARENT_RUN_IDS NAME RUN_TYPE START_TIME ERROR INPUTS OUTPUTS EXTRA METADATA FEEDBACK_STATS"
_COSTS = "PROMPT_TOKENS COMPLETION_TOKENS TOTAL_COST"

# A bulk export has these as JSON text.
_Object = Annotated[dict[str, Any], BeforeValidator(lambda v: (json.loads(v) if v and isinstance(v, str) else v) or {})]


class _Run(BaseModel):
    id: str = Field(validation_alias=AliasChoices("id", "run_id"))
    run_type: str
    trace_id: str | None = None
    parent_run_id: str | None = None
    parent_run_ids: list[str] | None = None
    name: str = ""
    start_time: datetime | None = None
    error: str | None = None
    inputs: _Object = {}
    outputs: _Object = {}
    extra: _Object = {}
    metadata: _Object = {}
    feedback_stats: _Object = {}
    prompt_tokens: int | None = None
    completion_tokens: int | None = None
    total_cost: float | None = None
    child_runs: list[Any] | None = None


def is_run(record: Any) -> bool:
    return isinstance(record, Mapping) and "run_type" in record


def read_run(record: Any, parent: Span | None = None) -> Iterator[Span]:
    """A run as a span, and those of any runs that are nested in it."""
    run = _Run.model_validate(record)
    parent_id = run.parent_run_id or next(reversed(run.parent_run_ids or []), parent.id if parent else None)
    start = run.start_time or datetime.now(UTC)
    metadata = {**(run.extra.get("metadata") or {}), **run.metadata}
    span = Span(
        id=run.id,
        trace_id=run.trace_id or (parent.trace_id if parent else run.id),
        parent_id=parent_id,
        kind="model" if run.run_type.lower() == "llm" else "tool" if run.run_type.lower() == "tool" else "other",
        start=start if start.tzinfo else start.replace(tzinfo=UTC),
        error=one_line(storable(run.error or ""), 200),
        owner={name: str(metadata[key]) for key, name in _OWNER.items() if metadata.get(key) not in (None, "")},
        feedback={name: score for name, stats in run.feedback_stats.items() if (score := _score(stats)) is not None},
    )
    if span.kind == "model":
        span.inputs, span.outputs = messages_in(run.inputs), messages_in(run.outputs)
        tokens = {"input_tokens": run.prompt_tokens or 0, "output_tokens": run.completion_tokens or 0}
        span.usage = Usage.of(tokens, 0, run.total_cost)
    elif span.kind == "tool":
        _read_tool(run, span)
    elif parent_id is None:
        span.inputs = messages_in(run.inputs) or _plain("user", run.inputs, ("input", "question", "query"))
        span.outputs = messages_in(run.outputs) or _plain("assistant", run.outputs, ("output", "answer"))
    yield span
    for child in run.child_runs or ():
        yield from read_run(child, span)


def _plain(role: str, values: Mapping[str, Any], usual: tuple[str, ...]) -> list[Message]:
    """Of a traced function that takes and gives text."""
    texts = {name: value for name, value in values.items() if isinstance(value, str)}
    found = [texts[name] for name in usual if name in texts] or (list(texts.values()) if len(values) == 1 else [])
    return [Message(role, storable(text)) for text in found[:1]]


def _read_tool(run: _Run, span: Span) -> None:
    args = run.inputs
    if args.keys() == {"input"}:
        with suppress(ValueError):
            args = arguments_of(run.name, args["input"])
    output = run.outputs.get("output", run.outputs) if len(run.outputs) == 1 else run.outputs or None
    fields = output.get("kwargs", output) if isinstance(output, Mapping) else {}
    if "tool_call_id" in fields:
        status = "error" if fields.get("status") == "error" else "ok"
        span.outputs = [Message("tool", result_text(fields.get("content")), status=status)]
    elif output is not None:
        span.outputs = [Message("tool", result_text(output))]
    call_id = fields.get("tool_call_id") or run.extra.get("tool_call_id") or run.id
    span.call = ToolCall(str(call_id), storable(run.name), arguments_of(run.name, args))


def _score(stats: Any) -> Score | None:
    """The mean of one key's scores, or else its only value."""
    if isinstance(stats, str):
        stats = json.loads(stats)
    if stats.get("avg") is not None:
        return float(stats["avg"])
    values = list(stats.get("values") or ())
    return str(values[0]) if len(values) == 1 else None


def project_runs(project: str, days: int) -> Iterator[dict[str, Any]]:
    """The runs of a project's last `days`. The client finds its address and key in `LANGSMITH_*` variables."""
    import langsmith
    from langsmith.utils import LangSmithError, LangSmithNotFoundError

    if not 0 < days <= LONGEST_WINDOW:
        raise InputError(f"LangSmith gives the runs of 1 to {LONGEST_WINDOW} days at a time, not {days}.")
    client = langsmith.Client(auto_batch_tracing=False)
    selects: Any = f"{_FIELDS} {_COSTS}".split()
    since = datetime.now(UTC) - timedelta(days=days)

    async def first_page(project_id: str) -> Any:
        return await client.runs.query(project_ids=[project_id], min_start_time=since, selects=selects, page_size=500)

    try:
        page = on_background_loop(first_page(str(client.read_project(project_name=project).id))).result()
        while True:
            yield from (run.model_dump(mode="json", exclude_none=True) for run in page.items)
            if not page.has_next_page():
                return
            page = on_background_loop(page.get_next_page()).result()
    except LangSmithNotFoundError as error:
        raise InputError(f"LangSmith has no project {project!r}. Check its name, and the key's workspace.") from error
    except (LangSmithError, langsmith.APIError) as error:
        cause = one_line(str(error), 300)
        raise OutageError(f"Cannot read from LangSmith: {cause} Check LANGSMITH_API_KEY and _ENDPOINT.") from error
