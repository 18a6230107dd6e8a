"""A trace as evidence for a skill: its request, its look-ups, its writes, and whether it was right."""

import hashlib
import itertools
import json
from contextlib import suppress
from dataclasses import dataclass, field, replace
from datetime import date, datetime, time
from functools import cached_property, lru_cache
from typing import Any, NamedTuple

from evomagentic.core.tool_spec import ToolSpec
from evomagentic.core.trace import BY_SKILL, Trace, TracedCall
from evomagentic.skills.induction.mentions import NUMERIC_DATE_READINGS, date_of, time_of, values_in
from evomagentic.skills.induction.results import parse_result, rows_of

LONGEST_REQUEST, MOST_CALLS = 2000, 200


class Paging(NamedTuple):
    """How a look-up's next page is asked for."""

    argument: str
    cursor: str = ""
    """The result's field that holds the next page's cursor. If none, the argument goes up from `second` by `step`."""
    second: int = 0
    step: int = 0
    page_size: int = 0


@dataclass(frozen=True, eq=False)
class Call:
    tool: str
    args: dict[str, Any]
    result: Any = None
    writes: bool = False
    step: int | None = None
    """Calls with the same step were sent in one message."""
    paging: Paging | None = None
    """Set if this stands for several calls, whose rows are joined in `result`."""


@dataclass(frozen=True, eq=False)
class UserRequest:
    """All that a skill knows before its first call."""

    text: str
    now: datetime
    """The date and time in the prompt, if it gives the user's own. Otherwise the server's."""
    subject: str | None = None
    instructions: tuple[str, ...] = ()

    @classmethod
    def of(cls, trace: Trace) -> "UserRequest":
        now = trace.time
        # No time zone is more than a day from the server's. A date further off is about something else.
        near = [told for told in dates_told(trace.instructions) if abs((told[0] - now.date()).days) <= 1]
        if len({day for day, _ in near}) == 1:
            now = datetime.combine(near[0][0], near[0][1] or now.time(), now.tzinfo)
        return cls(trace.request.strip(), now, trace.subject, trace.instructions)


@lru_cache(maxsize=64)
def dates_told(instructions: tuple[str, ...]) -> tuple[tuple[date, time | None], ...]:
    """Each date with a year in the instructions, and the time of day that follows it in its sentence, if any."""
    found = []
    for line in (line for text in instructions for line in text.splitlines() if "20" in line):
        values = values_in(line)
        for one, following in zip(values, [*values[1:], None], strict=False):
            clock, written = None, line[one.start : one.end]
            if following and following.kind == "time" and ". " not in line[one.end : following.start]:
                with suppress(ValueError):
                    clock = time_of(line[following.start : following.end][:8], "24-hour")
            for reading in NUMERIC_DATE_READINGS if one.kind == "date" else ():
                with suppress(ValueError):
                    found.append((date_of(written, reading, date.min), clock))
    return tuple(dict.fromkeys(found))


@dataclass(frozen=True, eq=False)
class ToolRun:
    id: str
    trace: Trace
    request: UserRequest
    calls: tuple[Call, ...]
    """The calls that succeeded. One that raised an error changed nothing, and is left out."""
    refused: tuple[Call, ...] = ()
    """The writes that a person did not allow."""
    reply: str = ""
    good: bool | None = None
    """The run's confirmed label, or None."""
    served: bool = False
    """Whether a skill made the run's writes or, if there were none, its reply."""
    tools: dict[str, ToolSpec] = field(default_factory=dict)

    @cached_property
    def earlier(self) -> list[TracedCall]:
        """The look-ups of earlier turns since their last write, the latest first."""
        made = [call for message in self.trace.history for call in message.calls if call.status == "ok"]
        return list(itertools.takewhile(lambda call: call.read_only and not call.reference, reversed(made)))

    @cached_property
    def writes(self) -> tuple[Call, ...]:
        return tuple(call for call in self.calls if call.writes)

    @property
    def teaches(self) -> bool:
        """Whether the run is an example to follow: it is confirmed, or the agent made it and nobody objected."""
        return bool(self.good) or (self.good is None and not self.served and not self.refused)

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
        """All of the run's text in lower case, for finding out which subjects have used a word."""
        calls = [[call.args, call.result] for call in self.calls]
        return json.dumps([self.request.text, self.request.instructions, calls, self.reply], ensure_ascii=False).lower()

    @cached_property
    def family(self) -> str:
        """A key for runs that did the same kind of work: the tools that wrote, or else those that read."""
        if self.writes:
            return ",".join(sorted({call.tool for call in self.writes}))
        return "reads:" + ",".join(sorted({call.tool for call in self.calls}))


def run_of(trace: Trace, good: bool | None = None) -> ToolRun:
    """Read a trace as a run. If it has no label and a person approved each write, it counts as confirmed."""
    tools = {tool.name: tool for tool in trace.tools}
    made = [(traced, call_of(traced, tools.get(traced.name))) for traced in trace.calls]
    refused = [call for traced, call in made if traced.status == "refused" or traced.approved is False]
    made = [(traced, call) for traced, call in made if traced.status == "ok" and call not in refused]
    writes = [traced for traced, call in made if call.writes]
    return ToolRun(
        id=trace.run_id,
        trace=trace,
        request=UserRequest.of(trace),
        calls=tuple(call for _, call in made),
        refused=tuple(refused),
        reply=trace.reply.strip(),
        good=True if good is None and writes and not refused and all(one.approved for one in writes) else good,
        served=all(one.agent == BY_SKILL for one in writes) if writes else trace.reply_by == BY_SKILL,
        tools=tools,
    )


def is_learnable(trace: Trace) -> bool:
    """Whether a function of the request and the user's tools could have done all that the run did."""
    if trace.programs or trace.files or trace.gap or len(trace.request) > LONGEST_REQUEST:
        return False
    return len(trace.calls) <= MOST_CALLS and not any(call.built_in or call.reference for call in trace.calls)


def call_of(traced: TracedCall, tool: ToolSpec | None) -> Call:
    """Parse a traced call. It counts as a write unless its tool is declared read-only."""
    reads = traced.read_only or bool(tool and tool.read_only)
    return Call(traced.name, given_arguments(traced.args, tool), parse_result(traced.result), not reads, traced.step)


def declared_arguments(tool: ToolSpec | None) -> dict[str, dict[str, Any]]:
    declared = tool.parameters.get("properties", {}) if tool else {}
    return {name: about for name, about in declared.items() if isinstance(about, dict)}


def given_arguments(args: dict[str, Any], tool: ToolSpec | None) -> dict[str, Any]:
    """A call's arguments, without those that are None or equal their default."""
    defaults = {name: about.get("default") for name, about in declared_arguments(tool).items()}
    return {name: value for name, value in args.items() if value is not None and value != defaults.get(name)}


def digest(value: Any) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True, default=str).encode()).hexdigest()[:12]


def _paging(previous: Call, call: Call) -> Paging | None:
    """Detect a call for the next page: the same look-up with one argument set to a cursor or to the next number."""
    changed = [name for name in {*previous.args, *call.args} if previous.args.get(name) != call.args.get(name)]
    if call.writes or call.tool != previous.tool or len(changed) != 1 or not (rows := rows_of(previous.result)):
        return None
    name, value = changed[0], call.args.get(changed[0])
    fields = previous.result.items() if isinstance(previous.result, dict) and value else ()
    if cursor := next((key for key, item in fields if item == value), None):
        return Paging(name, cursor)
    before = previous.args.get(name, 1 if value == 2 else 0)
    if isinstance(value, int) and isinstance(before, int) and before < MOST_CALLS and value - before in (1, len(rows)):
        return Paging(name, second=value, step=value - before, page_size=len(rows))
    return None
