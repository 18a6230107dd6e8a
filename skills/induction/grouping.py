"""Group runs by what they did: the runs that one plan fits are one group, however they were worded."""

import itertools
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cache

from evomagentic.skills.induction.explaining import Approach, Explainer, useful_calls
from evomagentic.skills.induction.expressions import Origin
from evomagentic.skills.induction.plans import Plan, fit
from evomagentic.skills.induction.results import rows_of
from evomagentic.skills.induction.runs import ToolRun
from evomagentic.skills.induction.spans import Lexicon, TextSpan, find_spans, without_spans
from evomagentic.skills.wording import template_of

_SEEDS = 4
"""How many runs are tried as the first of a group. The one whose plan fits most runs wins."""
_MOST_EFFORT = 600_000
"""A budget for all the plans of one call of `group_runs`. Each costs the length of its run's results."""
_PER_WORDING, _OTHER_WORDINGS, _TRIES_PER_WORDING, _ASSIGNMENTS, _FRUITLESS_ROUNDS = 24, 40, 4, 200, 10


@dataclass(frozen=True)
class Member:
    run: ToolRun
    spans: dict[str, TextSpan]
    """The part of the request that fills each slot."""

    @property
    def values(self) -> dict[str, str]:
        return {slot: span.text for slot, span in self.spans.items()}

    def template(self, slots: frozenset[str]) -> str | None:
        """The request's wording with holes for these slots. None if it lacks one, or if two overlap."""
        if not slots <= self.spans.keys():
            return None
        spans = [self.spans[slot] for slot in slots]
        holes = sorted((*place, slot) for slot in slots for place in self.spans[slot].outside(spans))
        overlapping = any(before[1] > after[0] for before, after in itertools.pairwise(holes))
        whole = not overlapping and {hole[2] for hole in holes} == slots
        return template_of(self.run.request.text, holes) if whole else None


@dataclass(frozen=True)
class RunGroup:
    plan: Plan
    members: tuple[Member, ...]


def group_runs(runs: Sequence[ToolRun]) -> tuple[list[RunGroup], Lexicon]:
    """Group runs of one family, given oldest first. Also returns the phrases that stand for arguments."""
    spans, lexicon = find_spans(runs)
    wordings: dict[str, list[ToolRun]] = defaultdict(list)
    for run in runs:
        wordings[without_spans(run, spans[run])].append(run)
    latest = {wording: alike[-_PER_WORDING:] for wording, alike in wordings.items()}
    return list(_Grouper(latest, spans, lexicon).groups()), lexicon


class _Grouper:
    def __init__(self, left: dict[str, list[ToolRun]], spans: dict[ToolRun, list[TextSpan]], lexicon: Lexicon) -> None:
        self.left, self.spans, self.lexicon = left, spans, lexicon
        self.starts, self.effort = cache(lambda run: list(self._starts(run))), 0
        self.words = {wording: set(wording.split()) for wording in left}

    def groups(self) -> Iterator[RunGroup]:
        fruitless = 0
        while self.left and fruitless < _FRUITLESS_ROUNDS and self.effort < _MOST_EFFORT:
            seeds = self._seeds()
            tried = [self._grown(start, wording) for wording, run in seeds for start in self.starts(run)]
            best = max(tried, key=_merit, default=None)
            if best and len(best.members) > 1:
                yield best
                self._remove({member.run for member in best.members})
            else:
                yield from {group.members[0].run: group for group in reversed(tried)}.values()
                self._remove({run for _, run in seeds})
                fruitless += 1

    def _remove(self, done: set[ToolRun]) -> None:
        left = {wording: [run for run in runs if run not in done] for wording, runs in self.left.items()}
        self.left = {wording: runs for wording, runs in left.items() if runs}

    def _seeds(self) -> list[tuple[str, ToolRun]]:
        """A run of each of the commonest ways of working, in the commonest wording and in those most like it."""
        commonest = max(self.left, key=lambda wording: len(self.left[wording]))
        ways: dict[object, list[tuple[str, ToolRun]]] = defaultdict(list)
        for wording in self._nearest(commonest)[:_SEEDS]:
            for run in self.left[wording]:
                calls = tuple(dict.fromkeys((call.tool, *sorted(call.args)) for call in run.steps))
                ways[wording, calls, len(run.writes) > 1, len(self.spans[run])].append((wording, run))
        ranked = sorted(ways.values(), key=lambda runs: (runs[0][0] != commonest, -len(runs)))
        return [runs[0] for runs in ranked[: _SEEDS + 2]] + ranked[0][1:2]

    def _nearest(self, wording: str) -> list[str]:
        own = self.words[wording]
        return sorted(self.left, key=lambda other: -len(own & self.words[other]) / len(own | self.words[other] | {""}))

    def _starts(self, run: ToolRun) -> Iterator[RunGroup]:
        seen = []
        for approach in _approaches(run):
            if (member := self._slots_used(run, approach)) is None or not (plan := self._plan(member, approach)):
                continue
            if plan.steps and plan.steps not in seen:
                seen.append(plan.steps)
                yield RunGroup(plan, (member,))

    def _plan(self, member: Member, approach: Approach) -> Plan | None:
        if self.effort >= _MOST_EFFORT:
            return None
        self.effort += sum(len(call.result) + 100 for call in member.run.trace.calls)
        kinds = {slot: span.kind for slot, span in member.spans.items()}
        return Explainer(member.run, kinds, member.values, self.lexicon, approach).plan()

    def _slots_used(self, run: ToolRun, approach: Approach) -> Member | None:
        """The run with the spans that its plan uses. Of overlapping ones, such as "30 minutes" and "30", the longer."""
        everything = Member(run, {f"slot_{number}": span for number, span in enumerate(self.spans[run])})
        if (plan := self._plan(everything, approach)) is None:
            return None
        used = [span for slot, span in everything.spans.items() if slot in plan.variables]
        kept: list[TextSpan] = []
        for span in sorted(used, key=lambda span: span.kind in ("text", "number", "code")):
            if span.outside(used) and all(span.places != other.places for other in kept):
                kept.append(span)
        in_order = sorted(kept, key=lambda span: span.places)
        return Member(run, {f"slot_{number}": span for number, span in enumerate(in_order)})

    def _grown(self, group: RunGroup, wording: str) -> RunGroup:
        first = group.members[0].run
        for other in self._nearest(wording)[:_OTHER_WORDINGS]:
            misses = 0
            for run in (run for run in self.left[other] if run is not first):
                if larger := self._with(group, run):
                    group, misses = larger, -_PER_WORDING
                elif (misses := misses + 1) >= _TRIES_PER_WORDING and other != wording:
                    break
        return group

    def _with(self, group: RunGroup, run: ToolRun) -> RunGroup | None:
        """Add a run to a group, if some assignment of its spans to the slots fits the plan.

        A slot whose argument may be a constant can stay unassigned.
        """
        plan = group.plan
        if not {step.tool for step in plan.steps} <= {call.tool for call in run.calls}:
            return None
        slots = [slot for slot in plan.slots if slot in plan.variables]
        offers = [
            [*(s for s in self._in_order(run) if s.kind == plan.slots[slot]), *[None] * _dispensable(plan, slot)]
            for slot in slots
        ]
        best: tuple[Plan, Member] | None = None
        for spans in itertools.islice(itertools.product(*offers), _ASSIGNMENTS):
            member = Member(run, {slot: span for slot, span in zip(slots, spans, strict=True) if span})
            if len(set(member.spans.values())) < len(member.spans) or not (narrowed := fit(plan, run, member.values)):
                continue
            if best is None or len(narrowed.variables) > len(best[0].variables):
                best = narrowed, member
            if narrowed.variables == plan.variables:
                break
        return best and replace(group, plan=best[0], members=(*group.members, best[1]))

    def _in_order(self, run: ToolRun) -> list[TextSpan]:
        return sorted(self.spans[run], key=lambda span: span.places)


def _approaches(run: ToolRun) -> Iterator[Approach]:
    """The ways to interpret a run, leaving out those that would make no difference to it."""
    reads = [call for call in run.steps if not call.writes]
    has_rows = any(rows_of(call.result) for call in reads)
    for loops in (False, True) if has_rows else (False,):
        yield Approach(loops, "all")
        yield from [Approach(loops, "last")] * (len({call.tool for call in reads}) < len(reads))
        yield from [Approach(loops, "none")] * bool(reads)
    yield from [Approach(prefers_constants=True)] * has_rows


def _dispensable(plan: Plan, slot: str) -> bool:
    using = [
        found for step in plan.steps for found in step.arguments.values() if any(slot in o.variables for o in found)
    ]
    return bool(using) and all(any(one.origin is Origin.CONSTANT for one in found) for found in using)


def _merit(group: RunGroup) -> tuple[bool, bool, int, bool]:
    """Rank a group. A plan that omits a look-up which most of its runs made ranks lower: that may have been a check."""
    planned = Counter(step.tool for step in group.plan.steps)
    made = (Counter(call.tool for call in useful_calls(one.run) if not call.writes) for one in group.members)
    complete = sum(not calls <= planned for calls in made) * 2 <= len(group.members)
    loops = any(step.each for step in group.plan.steps)
    return len(group.members) > 1, complete, len(group.members), not loops
