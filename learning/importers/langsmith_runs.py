"""Read LangSmith's runs: from an export, or from a project through its client."""

import json
from collections.abc import Iterator, Mapping
from datetime import UTC, datetime, timedelta
from typing import Annotated, Any

from pydantic import AliasChoices, BaseModel, BeforeValidator, Field

from evomagentic.core.clipping import one_line, storable
from evomagentic.core.concurrency import on_background_loop
from evomagentic.core.errors import InputError, OutageError
from evomagentic.learning.importers.labels import Score
from evomagentic.learning.importers.spans import Span, moment
from evomagentic.learning.importers.tokens import usage_in

LONGEST_WINDOW = 400
"""The most days that one query to LangSmith may span."""

LABELS_LEFT_OUT = (
    "LangSmith's bulk export leaves out feedback that is a number or a boolean, so labels are missing. "
    "Import langsmith:PROJECT to have them."
)

_OWNER = {
    "conversation_id": "thread_id",
    "session_id": "thread_id",
    "thread_id": "thread_id",
    "user_id": "user_id",
    "subject": "subject",
}
_FIELDS = (
    "ID TRACE_ID PARENT_RUN_IDS NAME RUN_TYPE START_TIME END_TIME ERROR INPUTS OUTPUTS EXTRA METADATA FEEDBACK_STATS"
)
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
    end_time: datetime | None = None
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


def is_bulk_export(record: Mapping[str, Any]) -> bool:
    return any(isinstance(record.get(name), str) for name in ("inputs", "extra", "feedback_stats"))


def read_run(record: Any, parent: Span | None = None) -> Iterator[Span]:
    """Yield a run as a span, and then the runs that are nested in it."""
    run = _Run.model_validate(record)
    start, metadata = moment(run.start_time), {**(run.extra.get("metadata") or {}), **run.metadata}
    span = Span(
        id=run.id,
        trace_id=run.trace_id or (parent.trace_id if parent else run.id),
        parent_id=run.parent_run_id or next(reversed(run.parent_run_ids or []), parent.id if parent else None),
        start=start,
        seconds=(moment(run.end_time) - start).total_seconds() if run.end_time else 0,
        convention="LangSmith",
        error=one_line(storable(run.error or ""), 200),
        owner={name: str(metadata[key]) for key, name in _OWNER.items() if metadata.get(key) not in (None, "")},
        feedback={name: score for name, stats in run.feedback_stats.items() if (score := _score(stats)) is not None},
    )
    if run.run_type.lower() == "llm":
        span.kind, span.model = "model", str(metadata.get("ls_model_name") or "")
        if metadata.get("ls_method") == "traceable" and metadata.get("ls_provider") == "google":
            span.convention = "LangSmith's wrap_gemini"  # It leaves calls and results out of the prompt.
        span.read({**(run.extra.get("invocation_params") or {}), **run.inputs}, run.outputs)
        totals = {"usage": run.model_dump(include={"prompt_tokens", "completion_tokens"})}
        span.usage = span.usage or usage_in(metadata, span.model) or usage_in(totals, span.model)
        if span.usage and run.total_cost:
            span.usage = span.usage.model_copy(update={"cost_usd": run.total_cost})
    elif run.run_type.lower() == "tool":
        is_wrapped = run.inputs.keys() == {"input"} and str(run.inputs["input"]).startswith("{")
        output = run.outputs.get("output", run.outputs) if len(run.outputs) == 1 else run.outputs or None
        span.read_tool(
            run.name, run.inputs["input"] if is_wrapped else run.inputs, output, run.extra.get("tool_call_id")
        )
    elif span.parent_id is None:
        span.read_agent(run.inputs, run.outputs)
    yield span
    for child in run.child_runs or ():
        yield from read_run(child, span)


def _score(stats: Any) -> Score | None:
    """The mean of one key's scores, or else its only value."""
    stats = (json.loads(stats) if isinstance(stats, str) else stats) or {}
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
