"""Have the teacher model write proposed rules, and test each by replaying recorded steps with the agent's model.

No tool is called. Each result is committed as it comes, so work that is interrupted resumes where it stopped.
"""

import json
from collections import defaultdict
from collections.abc import Sequence
from typing import Any

from sqlalchemy import Connection, Row, exists, select

from evomagentic.backends.storage.tables import confirmed_runs, proposal_sources, proposals
from evomagentic.backends.storage.traces import Traces
from evomagentic.core.clipping import clip, one_line
from evomagentic.core.learner import TEACHER, Workshop
from evomagentic.core.redaction import redact
from evomagentic.core.schemas import FLAG, TEXT, object_of
from evomagentic.core.trace import Trace, TracedCall, TracedMessage
from evomagentic.memory.advice import say
from evomagentic.memory.confirmed import ConfirmedRuns
from evomagentic.memory.facts import KnownFact
from evomagentic.memory.proposals import Proposal, Proposals, new_id
from evomagentic.memory.rules import standing_rules

FAILURES_TRIED, GOOD_RUNS_TRIED = 10, 20

_FEWEST_FAILURES, _FAILURES_SHOWN, _RUNS_LOOKED_AT, _RULES_SHOWN, _LONGEST_RULE = 3, 4, 500, 40, 500
_LONGEST_TRANSCRIPT = 36_000
_NUMBERS = {"type": "array", "items": {"type": "integer"}}
_DRAFT = object_of(analysis=TEXT, rule=TEXT, steps=_NUMBERS, same_as=_NUMBERS, contradicts=_NUMBERS)
_VERDICT = object_of(reason=TEXT, answer=FLAG)
_c = confirmed_runs.c


def lock_of(namespace: str) -> str:
    return f"rules/{namespace}"


class RuleTeacher:
    """Writes and tests one namespace's proposed rules. The caller has to hold the lock named by `lock_of`."""

    def __init__(self, connection: Connection, namespace: str, workshop: Workshop) -> None:
        self._connection, self._namespace, self._workshop = connection, namespace, workshop
        self._proposals, self._runs = Proposals(connection, namespace), ConfirmedRuns(connection, namespace)

    def work(self, trying: bool = True) -> None:
        """Write the waiting proposals, and with `trying` test them, while the workshop has a model and tokens."""
        self._proposals.gather_notes()
        self._connection.commit()
        failures = self._unexplained()
        if not (failures or any(not one.tested for one in self._waiting())) or not self._workshop.can_ask():
            return
        if failures and all(one.text for one in self._waiting()):
            self._proposals.add(Proposal(id=new_id(), text=""), {run_id: run_id for run_id in failures})
            self._connection.commit()
        for proposal in (one for one in self._waiting() if not (one.drafted or one.changed or one.tested)):
            self._draft(proposal)
            self._connection.commit()
        for proposal in (one for one in self._waiting() if trying and not one.tested):
            self._test(proposal)

    def _waiting(self) -> list[Proposal]:
        return self._proposals.where(proposals.c.state == "waiting", limit=_RULES_SHOWN)[::-1]

    def _unexplained(self) -> list[str]:
        """Find several callers' failed runs of one kind that no proposal covers, if that kind has good runs too."""
        by_kind: dict[str, list[str]] = defaultdict(list)
        query = select(confirmed_runs).filter_by(namespace=self._namespace).order_by(_c.event.desc())
        run = query.limit(_RUNS_LOOKED_AT).subquery().c
        free = ~exists().where(proposal_sources.c.run_id == run.run_id)
        callers = select(run.run_id, run.kind).where(~run.good, run.kind.is_not(None), run.subject.is_not(None), free)
        for row in self._connection.execute(callers):
            by_kind[row.kind].append(row.run_id)
        for kind, run_ids in by_kind.items():
            if len(run_ids) >= _FEWEST_FAILURES and self._good_runs(kind, 1):
                return run_ids[:_FAILURES_SHOWN]
        return []

    def _good_runs(self, kind: str | None, count: int) -> list[str]:
        return [row.run_id for row in self._runs.latest(count, _c.good.is_(True), _c.kind == (kind or ""))]

    def _trace(self, run_id: str) -> Trace | None:
        """Load a run's trace, or give None if it lacks some of what the model was sent and so cannot be replayed."""
        traces = Traces(self._connection, self._namespace)
        trace = (found := traces.get(run_id)) and traces.whole(found)
        calls = [call for message in conversation(trace) for call in message.calls] if trace else []
        return None if not trace or trace.gap or any(call.reference or call.built_in for call in calls) else trace

    def _draft(self, proposal: Proposal) -> None:
        sources = self._proposals.sources(proposal)
        failed = _failures(sources)[:_FAILURES_SHOWN]
        traces = [trace for trace in map(self._trace, failed) if trace]
        good = [trace for trace in map(self._trace, self._good_runs(sources[0].kind, 1)) if trace] if sources else []
        others: list[KnownFact | Proposal] = [*standing_rules(self._connection, self._namespace, None)[-_RULES_SHOWN:]]
        others += [one for one in self._waiting() if one.drafted]
        answers = {source.run_id: source.answer for source in sources}
        asked = say(
            "propose",
            instructions=clip("\n\n".join(traces[0].instructions), 12_000) if traces else "",
            notes=list(dict.fromkeys(source.note for source in sources if source.note))[:_RULES_SHOWN],
            tools={tool.name: one_line(tool.description, 200) for trace in traces[:1] for tool in trace.tools},
            failures=[(_transcript(conversation(trace)), answers.get(trace.run_id)) for trace in traces],
            good=[_transcript(conversation(trace), room=_LONGEST_TRANSCRIPT // 3) for trace in good],
            others=others,
        )
        self._connection.commit()  # No transaction stays open while a model writes.
        reply = self._workshop.ask_for(TEACHER, asked, _DRAFT) or {}
        text = one_line(redact(reply["rule"]), _LONGEST_RULE) if isinstance(reply.get("rule"), str) else ""
        if not self._proposals.save(proposal):
            return None
        if not text:  # A person wrote the note, and still decides on it.
            self._proposals.save(proposal.model_copy(update={} if proposal.text else {"state": "rejected"}))
            return None
        steps = {
            trace.run_id: place - 1
            for trace, place in zip(traces, _numbers(reply["steps"]), strict=False)
            if any(message.role == "assistant" for message in conversation(trace)[max(place - 1, 0) : max(place, 0)])
        }
        self._proposals.release(proposal, [run_id for run_id in failed if steps and run_id not in steps])
        same, against = (
            [others[number - 1] for number in _numbers(reply[key]) if 0 < number <= len(others)]
            for key in ("same_as", "contradicts")
        )
        if same and isinstance(same[0], Proposal):
            self._proposals.save(same[0].model_copy(update={"steps": same[0].steps | steps, "tested": False}))
            return self._proposals.merge(proposal, same[0].id)
        if same and (approved := [one for one in self._proposals.where() if one.rule == same[0].id]):
            return self._proposals.merge(proposal, approved[0].id)
        contradicts = tuple(one.id for one in against if isinstance(one, KnownFact))
        read = tuple(trace.run_id for trace in [*traces, *good])
        worded = Proposal(id=new_id(), text=text, drafted=True, read=read, steps=steps, contradicts=contradicts)
        return self._proposals.merge(proposal, self._proposals.add(worded, {}))

    def _test(self, proposal: Proposal) -> None:
        sources = self._proposals.sources(proposal)
        failed = _failures(sources)[:FAILURES_TRIED]
        good = self._good_runs(sources[0].kind, GOOD_RUNS_TRIED) if sources else []
        others = self._runs.latest(GOOD_RUNS_TRIED, _c.good.is_(True), _c.kind.is_not(None))
        good += [row.run_id for row in others if row.run_id not in good]
        good = good[: max(GOOD_RUNS_TRIED - len(proposal.changed.keys() - {*failed, *good}), 0)]
        tools = self._tools_at_fault(proposal)
        for run_id in (one for one in [*failed, *good] if one not in proposal.changed):
            trace, changed = self._trace(run_id), None
            self._connection.commit()
            if trace and (place := proposal.steps.get(run_id) or _step_with(conversation(trace), tools)):
                changed = self._changes(proposal, trace, place, run_id in failed)
            proposal = proposal.model_copy(update={"changed": proposal.changed | {run_id: changed}})
            if not self._proposals.save(proposal):
                return self._connection.commit()
            self._connection.commit()
        self._proposals.save(proposal.model_copy(update={"tested": True}))
        return self._connection.commit()

    def _tools_at_fault(self, proposal: Proposal) -> set[str]:
        """The tools that were called at the steps that the teacher named. An empty name stands for a reply."""
        traces = [(place, trace) for run_id, place in proposal.steps.items() if (trace := self._trace(run_id))]
        steps = [message for place, trace in traces for message in conversation(trace)[place : place + 1]]
        return {name for message in steps for name in [call.name for call in message.calls] or [""]}

    def _changes(self, proposal: Proposal, trace: Trace, place: int, failed: bool) -> bool | None:
        """Whether the rule fixes this step of a failed run, or changes this step of a good one."""
        messages, rules = conversation(trace), say("rules", rules=[proposal])
        before = trace.model_copy(update={"history": tuple(messages[:place]), "request": "", "calls": (), "reply": ""})
        again = self._workshop.next_message(before.model_copy(update={"instructions": (*trace.instructions, rules)}))
        if again is None:
            return None
        was, reads = messages[place], {tool.name for tool in trace.tools if tool.read_only}
        reads |= {call.name for message in messages for call in message.calls if call.read_only}
        did, does = _writes(was, reads), _writes(again, reads)
        if did == does and (did or (was.text, _writes(was, set())) == (again.text, _writes(again, set()))):
            return False
        if failed or [name for name, _ in did] == [name for name, _ in does]:
            # Two replies or summaries are never worded alike, and another mistake is no fix.
            values = {"rule": proposal.text, "before": _transcript(messages[:place]), "failed": failed}
            asked = say("compare", was=_transcript([was], False), again=_transcript([again], False), **values)
            verdict = self._workshop.ask_for(TEACHER, asked, _VERDICT)
            return verdict["answer"] is True if verdict else (did != does or None)
        # A model's choices vary. A good run counts as changed only if it goes as recorded without the rule.
        control = self._workshop.next_message(before)
        return (control and [name for name, _ in _writes(control, reads)] == [name for name, _ in did]) or None


def conversation(trace: Trace) -> list[TracedMessage]:
    """Every message of a trace, to its reply."""
    steps: dict[int, list[TracedCall]] = defaultdict(list)
    for place, call in enumerate(trace.calls):
        steps[place if call.step is None else call.step].append(call)
    said = {call.step: call.text for call in trace.model_calls}
    return [
        *(message for message in trace.history if message.role != "tool"),
        *([TracedMessage(role="user", text=trace.request)] if trace.request else []),
        *(TracedMessage(role="assistant", text=said.get(step, ""), calls=tuple(made)) for step, made in steps.items()),
        *([TracedMessage(role="assistant", text=trace.reply)] if trace.reply else []),
    ]


def _failures(sources: Sequence[Row[Any]]) -> list[str]:
    """The failed runs among a proposal's sources, with each conversation once."""
    failed = [source for source in sources if not source.good]
    return list(dict.fromkeys(one.run_id for one in [one for one in failed if one.kind is not None] or failed))


def _step_with(messages: Sequence[TracedMessage], tools: set[str]) -> int:
    """Choose the message to replay: the last that calls one of `tools`, else the last write, else the last, else 0."""
    own = [(place, message) for place, message in enumerate(messages) if message.role == "assistant"]
    named = [place for place, message in own if tools & ({call.name for call in message.calls} or {""})]
    writing = [place for place, message in own if not all(call.read_only for call in message.calls)]
    return (named or writing or [place for place, _ in own] or [0])[-1]


def _writes(message: TracedMessage, reads: set[str]) -> list[tuple[str, str]]:
    return sorted((c.name, json.dumps(c.args, sort_keys=True)) for c in message.calls if c.name not in reads)


def _transcript(messages: Sequence[TracedMessage], recorded: bool = True, room: int = _LONGEST_TRANSCRIPT) -> str:
    """Write messages out for the teacher. Beyond `room` characters, the longest texts and results are truncated.

    With `recorded`, the messages are numbered and have their calls' results.
    """
    lengths = [len(text) for one in messages for text in (one.text, *(call.result for call in one.calls))]
    limit = max(lengths, default=0)
    while limit > 100 and sum(min(length, limit) for length in lengths) > room:
        limit = limit * 9 // 10
    lines = []
    for number, message in enumerate(messages, 1):
        lines.append(f"{f'[{number}] ' * recorded}{message.role}: {one_line(message.text, limit)}".rstrip())
        for call in message.calls:
            result = f" -> {one_line(call.result, limit)}" * recorded
            lines.append(f"    calls {call.name}({json.dumps(call.args, ensure_ascii=False)}){result}")
    return "\n".join(lines)


def _numbers(value: Any) -> list[int]:
    """Read a list of integers leniently, since a model may give a single number, or numbers as text."""
    items = value if isinstance(value, list) else [value]
    return [int(str(item)) if str(item).isdecimal() else 0 for item in items]
