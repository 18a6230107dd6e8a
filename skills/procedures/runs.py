"""A trace as a procedure's evidence: its look-ups, its writes, and whether it was right."""

import hashlib
import json
import re
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from datetime import datetime
from functools import cached_property
from typing import Any, NamedTuple

from evomagentic.core.tool_spec import ToolSpec
from evomagentic.core.trace import Trace, TracedCall
from evomagentic.skills.procedures.results import parse_result, reports_failure, rows_of
from evomagentic.skills.procedures.vocabulary import without_courtesy

SKILL, IMPORTED = "skill", "imported"
"""The `agent` of a call that a skill made, and of one that came from a file of traces."""
LONGEST_REQUEST, MOST_CALLS = 2000, 200

_READING = "get|search|find|list|look|lookup|fetch|query|read|count|show|describe|retrieve|view"
_CHANGING = (
    "create|add|set|update|delete|remove|send|cancel|replace|mark|and|or|reset|clear|lock|claim|pop|save|write"
    "|book|pay|post|submit|issue|new|next|increment|run|exec|execute|archive|close|rename|start|stop|move|assign"
)


class Paging(NamedTuple):
    """How a look-up's next page is asked for."""

    argument: str
    cursor: str = ""
    """The result's field that holds the next value. Without one, the argument counts up."""
    second: int = 0
    step: int = 0
    page_size: int = 0


@dataclass(frozen=True, eq=False)
class Call:
    tool: str
    args: dict[str, Any]
    result: Any = None
    writes: bool = False
    paging: Paging | None = None
    """Set if this stands for several calls, whose rows are joined in `result`."""


@dataclass(frozen=True, eq=False)
class UserRequest:
    """All that a procedure knows before its first call."""

    text: str
    """Without its courtesies."""
    now: datetime
    subject: str | None = None
    instructions: tuple[str, ...] = ()

    @classmethod
    def of(cls, trace: Trace) -> "UserRequest":
        return cls(without_courtesy(trace.request), trace.time, trace.subject, trace.instructions)


@dataclass(frozen=True, eq=False)
class ToolRun:
    id: str
    request: UserRequest
    calls: tuple[Call, ...]
    """Without the writes that failed, which changed nothing."""
    refused: tuple[Call, ...] = ()
    """The writes that a person did not allow."""
    reply: str = ""
    good: bool | None = None
    """None unless it was confirmed either way."""
    imported: bool = False
    served: bool = False
    """A skill made its calls and its reply."""
    tools: dict[str, ToolSpec] = field(default_factory=dict)

    @cached_property
    def writes(self) -> tuple[Call, ...]:
        return tuple(call for call in self.calls if call.writes)

    @cached_property
    def steps(self) -> tuple[Call, ...]:
        """The calls, with the pages of one look-up joined."""
        steps: list[Call] = []
        for previous, call in zip((None, *self.calls), self.calls, strict=False):
            if previous and (paging := _paging(previous, call)):
                rows = [*(rows_of(steps[-1].result) or []), *(rows_of(call.result) or [])]
                steps[-1] = replace(steps[-1], result=rows, paging=steps[-1].paging or paging)
            else:
                steps.append(call)
        return tuple(steps)

    @cached_property
    def all_text(self) -> str:
        """In lower case, for telling whose words are whose."""
        calls = [[call.args, call.result] for call in self.calls]
        return json.dumps(
            [self.request.text, self.request.instructions, calls, self.reply], ensure_ascii=False
        ).casefold()

    @cached_property
    def family(self) -> str:
        """What it did, in outline: the tools that it wrote with, or else those that it read with."""
        if self.writes:
            return ",".join(sorted({call.tool for call in self.writes}))
        return "reads:" + ",".join(sorted({call.tool for call in self.calls}))


def run_of(trace: Trace, good: bool | None = None) -> ToolRun:
    """With no verdict given, a person's approval of every write confirms the run."""
    tools = {tool.name: tool for tool in trace.tools}
    calls, refused, approvals = [], [], []
    for traced in trace.calls:
        call = call_of(traced, tools.get(traced.name))
        if traced.status == "refused" or traced.approved is False:
            refused.append(call)
        elif traced.status == "ok" and not (call.writes and reports_failure(call.result)):
            calls.append(call)
            approvals += [traced.approved] if call.writes else []
    return ToolRun(
        id=trace.run_id,
        request=UserRequest.of(trace),
        calls=tuple(calls),
        refused=tuple(refused),
        reply=trace.reply.strip(),
        good=True if good is None and approvals and all(approvals) else good,
        imported=any(call.agent == IMPORTED for call in trace.calls),
        served=bool(trace.calls) and all(call.agent == SKILL for call in trace.calls),
        tools=tools,
    )


def is_learnable(trace: Trace) -> bool:
    """Whether a function of the request and the user's tools could have done all that the run did."""
    if trace.programs or trace.files or len(trace.request) > LONGEST_REQUEST or len(trace.calls) > MOST_CALLS:
        return False
    return not any(call.built_in or call.reference for call in trace.calls)


def call_of(traced: TracedCall, tool: ToolSpec | None) -> Call:
    reads = traced.read_only or is_look_up(tool or ToolSpec(name=traced.name))
    return Call(traced.name, given_arguments(traced.args, tool), parse_result(traced.result), writes=not reads)


def given_arguments(args: dict[str, Any], tool: ToolSpec | None) -> dict[str, Any]:
    """Without those that only repeat a default."""
    declared = tool.parameters.get("properties", {}) if tool else {}
    defaults = {name: about.get("default") for name, about in declared.items() if isinstance(about, dict)}
    return {name: value for name, value in args.items() if value is not None and value != defaults.get(name)}


def is_look_up(tool: ToolSpec) -> bool:
    """A tool that is not marked as read-only counts as a look-up if its name says so, as in `get_order`."""
    words = "|".join(words_of(tool.name))
    reads, changes = (re.search(rf"(?:^|\|)(?:{verbs})(?:\||$)", words) for verbs in (_READING, _CHANGING))
    # "mailing_list_subscribe" has "list" as a noun, so that verb counts only where a verb would stand.
    return tool.read_only or bool(reads and not changes and (reads.start() == 0 or "list" not in reads[0]))


def words_of(name: str) -> list[str]:
    """Of a tool's or a field's name."""
    return re.findall(r"[a-z0-9]+", re.sub(r"(?<=[a-z])(?=[A-Z])", "_", name).lower())


def digest(value: Any) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True, default=str).encode()).hexdigest()[:16]


def _paging(previous: Call, call: Call) -> Paging | None:
    changed = [name for name in {*previous.args, *call.args} if previous.args.get(name) != call.args.get(name)]
    if call.writes or call.tool != previous.tool or len(changed) != 1 or not (rows := rows_of(previous.result)):
        return None
    name, value = changed[0], call.args.get(changed[0])
    if not re.search(r"page|offset|cursor|token|after|start|skip|next|marker", name, re.IGNORECASE):
        return None
    fields: Sequence[tuple[str, Any]] = list(previous.result.items()) if isinstance(previous.result, dict) else []
    if cursor := next((key for key, item in fields if item == value and re.search("next|cursor|token", key)), None):
        return Paging(name, cursor)
    if isinstance(value, int) and isinstance(before := previous.args.get(name, 0), int):
        step = 1 if "page" in name.lower() else len(rows)
        if value - before == step or (name not in previous.args and value == 2):
            return Paging(name, second=value, step=step, page_size=len(rows))
    return None
