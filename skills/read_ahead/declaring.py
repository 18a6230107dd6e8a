"""Suggest which tools to declare read-only. It is only advice, since runs cannot show that a tool changes nothing."""

from collections import defaultdict
from collections.abc import Iterable
from statistics import fmean

from evomagentic.core.trace import Trace
from evomagentic.skills.induction.results import leaves, parse_result
from evomagentic.skills.read_ahead.replay import messages_of
from evomagentic.skills.read_ahead.values import as_text


def likely_reads(traces: Iterable[Trace]) -> list[str]:
    """Return the tools that behave like look-ups: their results vary, and are mostly new to the conversation.

    A write mostly repeats its arguments or a record that was read before, or always gives the same answer.
    """
    news: dict[str, list[bool]] = defaultdict(list)
    results: dict[str, set[int]] = defaultdict(set)
    gated: set[str] = set()
    for trace in traces:
        gated |= {tool.name for tool in trace.tools if tool.needs_approval}
        gated |= {call.name for call in trace.calls if call.approved is not None}
        if not any(len(news[call.name]) < 200 for call in trace.calls):
            continue
        known = "\n".join(call.result for message in trace.history for call in message.calls)
        for call in (call for message in messages_of(trace) for call in message.calls if call.status == "ok"):
            given = [as_text(value) for _, value in leaves(call.args, into_lists=True)]
            held = {as_text(value) for _, value in leaves(parse_result(call.result), into_lists=True)}
            new = {text for text in held if text not in known and not any(one in text for one in given if len(one) > 2)}
            repeats = any(call.name == one.name for message in trace.history for one in message.calls)
            news[call.name] += [] if repeats else [2 * len(new) >= len(held) > 0]
            results[call.name].add(hash(frozenset(new)))
            known += call.result
    return sorted(
        name
        for name, seen in news.items()
        if seen and fmean(seen) >= 0.5 and len(results[name]) > 2 and name not in gated
    )
