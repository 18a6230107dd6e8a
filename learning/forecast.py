"""What each rung would save on the next requests, and what turns it on.

A throwaway home learns from the earlier conversations, and the later ones are replayed through `next_step`. So no
figure comes from a run that it was fitted to. Trained decisions are tested on later runs by the policy itself.
"""

import json
import math
import shlex
from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace
from functools import reduce
from itertools import accumulate
from operator import add
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple

from pydantic import BaseModel

from evomagentic.backends.models.pool import ModelPool
from evomagentic.backends.storage.home import Home
from evomagentic.core.clipping import count
from evomagentic.core.learner import Action
from evomagentic.core.result import Used
from evomagentic.core.settings import ON_THIS_MACHINE, Settings
from evomagentic.core.tool_spec import ToolSpec
from evomagentic.core.trace import BY_READ_AHEAD, Trace, TracedCall
from evomagentic.core.usage import Usage
from evomagentic.learning.hosted_runs import hosted_learning
from evomagentic.learning.importers.conversations import Recorded
from evomagentic.learning.importers.sources import Progress
from evomagentic.learning.importers.storing import learn_from
from evomagentic.learning.savings import Cost, Rates, Work, work_of
from evomagentic.learning.service import LearningRequest, LearningService
from evomagentic.learning.shares import Share, ratio
from evomagentic.learning.steps import Steps
from evomagentic.policy.overview import outlook
from evomagentic.skills.read_ahead.declaring import likely_reads
from evomagentic.skills.read_ahead.replay import replay
from evomagentic.skills.review import summaries

READ_AHEAD, SKILLS, DECISIONS, CHEAP_MODEL = "Read ahead", "Skills", "Trained decisions", "Cheap model"
MOST_TURNS = 2000
"""A forecast is made from so many of the latest requests."""
FEWEST_CONVERSATIONS = 10
_LATER_SHARE, _FEWEST_SUBJECTS = 0.3, 5

Conversations = Sequence[Sequence[Recorded]]


class Rung(BaseModel, frozen=True, use_attribute_docstrings=True):
    """One way of saving model calls. It has no shares if nothing could be measured."""

    name: str
    requests: Share | None = None
    """Of the requests, those that it would handle."""
    calls: Share | None = None
    """Of the agent's model calls, those that it would save."""
    input_tokens: Share | None = None
    """The same, net of the results that nobody wanted."""
    saved: Cost | None = None
    """On 1,000 requests, at cached prices."""
    detail: str = ""
    to_do: str = ""
    """The words that lead up to the command."""
    command: str = ""
    """The command or the declaration that turns it on. Empty if none would change anything."""

    @property
    def finding(self) -> str:
        taken = f"take {self.requests} of requests, and " if self.requests else ""
        figures = f"Would {taken}save {self.calls} of model calls and {self.input_tokens} of input tokens."
        return " ".join([*([figures, f"On 1,000 requests, that is {self.saved}."] if self.calls else []), self.detail])

    def __str__(self) -> str:
        return f"{self.name}: {self.finding.strip()}" + (f"\n    {self.to_do}: {self.command}" if self.command else "")


class Forecast(BaseModel, frozen=True, use_attribute_docstrings=True):
    rungs: list[Rung] = []
    learned_from: int = 0
    """The number of earlier conversations."""
    replayed: int = 0
    """The number of later ones."""
    method: str = ""
    """How the figures came about, in words."""
    learning_usage: Usage = Usage()


def forecast_of(
    recorded: Sequence[Recorded],
    settings: Settings,
    progress: Progress,
    models: ModelPool | None = None,
    on: Collection[str] = (),
) -> Forecast:
    """
    Args:
        recorded: The agent's runs, oldest first.
        settings: They name the home that has learned from those runs.
        progress: Is told the stage.
        models: The teacher, if it is to write skills.
        on: The rungs that are at work already, and need no forecast.
    """
    home, conversations = Home.of(settings), _latest(_conversations(recorded))
    traces = [one.trace for conversation in conversations for one in conversation]
    with home.engine.connect() as connection:
        skills = summaries(connection, settings.namespace, settings.trust_skills)
    waiting = [skill.name for skill in skills if skill.tools and skill.state == "ready"]
    has_skills = bool(waiting) or (SKILLS not in on and any(s.tools and s.state == "serving" for s in skills))
    declared = sorted({call.name for trace in traces for call in trace.calls if call.read_only})
    reads = [] if READ_AHEAD in on and not has_skills else declared or likely_reads(traces)
    rates, rungs, found = Rates.of(traces, settings.prices), list[Rung](), Forecast()
    skills_rung = Rung(
        name=SKILLS,
        detail=f"{count(len(waiting), 'skill')} ready for approval."
        if waiting
        else "Those that you approved are serving.",
    )
    if "skills" in settings.learning and (reads or has_skills) and len(conversations) >= FEWEST_CONVERSATIONS:
        split = len(conversations) - math.ceil(_LATER_SHARE * len(conversations))
        conversations = _declaring(conversations, reads)
        earlier, later = conversations[:split], conversations[split:]
        progress("Replaying the later conversations", 0, None)
        spent, plain, ahead, skilled = _trial(earlier, later, settings, models, has_skills)
        method = f"It learned from {count(split, 'earlier conversation')} and replayed {len(later):,} later ones."
        found = Forecast(learned_from=split, replayed=len(later), method=method, learning_usage=spent)
        rungs += [_read_ahead(plain, ahead, rates, reads, bool(declared))] if reads and READ_AHEAD not in on else []
        skills_rung = _skills(skills_rung, plain, ahead, skilled, rates) if has_skills else skills_rung
    elif (reads and READ_AHEAD not in on) or has_skills:
        found = Forecast(method=f"It takes {FEWEST_CONVERSATIONS} conversations to forecast a saving.")
    if has_skills:
        review = {"to_do": "Review and approve them", "command": command(settings, "skills review")}
        rungs.append(skills_rung.model_copy(update=review if waiting else {}))
    if "policy" in settings.learning and DECISIONS not in on:
        rungs += _decisions(home, settings, traces, rates, progress)
    notes = ["The ranges are 95% intervals."]
    notes += (
        [] if rates.measured else ["The traces have no token counts, so tokens are estimated from the text's length."]
    )
    notes += [] if rates.prices else ["For dollars, give the model's price with --prices IN,OUT."]
    method = " ".join([found.method, *(notes if any(rung.calls for rung in rungs) else [])]).strip()
    method = method or ("" if rungs else "No look-up, skill or decision in these traces could be taken over yet.")
    return found.model_copy(update={"rungs": rungs, "method": method})


def command(settings: Settings, words: str) -> str:
    return f"evomagentic {words}" + f" --namespace {shlex.quote(settings.namespace)}" * (
        settings.namespace != "default"
    )


def _conversations(recorded: Sequence[Recorded]) -> Conversations:
    """Group turns into conversations. A turn continues the turn of its subject that has the request before it."""
    found, latest = list[list[Recorded]](), dict[tuple[object, ...], list[Recorded]]()
    for one in recorded:
        trace = one.trace
        subject = None if (trace.subject or "").startswith("run=") else trace.subject  # That is new at each turn.
        asked = [message.text.strip() for message in trace.history if message.role == "user"]
        if (conversation := latest.pop((subject, len(asked), *asked[-1:]), None)) is None:
            found.append(conversation := [])
        conversation.append(one)
        latest[subject, len(asked) + 1, trace.request] = conversation
    return found


def _latest(conversations: Conversations) -> Conversations:
    fitting = sum(turns <= MOST_TURNS for turns in accumulate(map(len, reversed(conversations))))
    return conversations[-max(fitting, FEWEST_CONVERSATIONS) :]


def _declaring(conversations: Conversations, reads: Collection[str]) -> Conversations:
    """As they would be with these tools declared read-only. A tool with no definition gets one from its calls."""
    traces = [one.trace for conversation in conversations for one in conversation]
    arguments = defaultdict[str, dict[str, object]](dict)
    for call in (call for trace in traces for call in trace.calls):
        arguments[call.name] |= {name: {} for name in call.args}
    known = {name: ToolSpec(name=name, parameters={"properties": own}) for name, own in arguments.items()}
    known |= {tool.name: tool for trace in traces for tool in trace.tools}

    def marked(calls: Sequence[TracedCall]) -> tuple[TracedCall, ...]:
        return tuple(call.model_copy(update={"read_only": True}) if call.name in reads else call for call in calls)

    def declared(trace: Trace) -> Trace:
        history = tuple(
            one.model_copy(update={"calls": marked(one.calls)}) if one.calls else one for one in trace.history
        )
        tools = tuple(ToolSpec.of(tool, reads) for tool in trace.tools or known.values())
        return trace.model_copy(update={"tools": tools, "history": history, "calls": marked(trace.calls)})

    return [[replace(one, trace=declared(one.trace)) for one in conversation] for conversation in conversations]


class _Tally(NamedTuple):
    """What became of one conversation, or of all those of one subject."""

    work: Work
    requests: int
    served: int = 0
    wrong: int = 0
    reads: int = 0
    wasted: int = 0


def _trial(
    earlier: Conversations, later: Conversations, settings: Settings, models: ModelPool | None, with_skills: bool
) -> tuple[Usage, list[_Tally], list[_Tally], list[_Tally]]:
    """What learning cost, and the later conversations: as recorded, with read-ahead, and with skills as well."""
    with TemporaryDirectory(prefix="evomagentic-forecast-") as folder:
        own = {"home": Path(folder), "learn": "skills", "frozen": False, "trust_skills": False, "subject": None}
        settings = settings.model_copy(update=own | ON_THIS_MACHINE)
        home, turns = Home.of(settings), [one for conversation in earlier for one in conversation]
        learning = hosted_learning(home, settings)
        # Drafting is slow, and of no use here if the real home has no skill to offer.
        learning = replace(
            learning, learners=[one for one in learning.learners if with_skills or one.name == BY_READ_AHEAD]
        )
        spent = learn_from(turns, learning, settings, models, lambda *told: None)
        samples = {call.name: call.result for one in turns for call in one.trace.calls if call.status == "ok"}

        def played(trust: bool) -> list[_Tally]:
            frozen = settings.model_copy(update={"frozen": True, "trust_skills": trust})
            learning = hosted_learning(home, frozen)
            return [_replayed([one.trace for one in turns], learning, frozen, samples) for turns in later]

        ahead, skilled = played(False), played(True) if with_skills else []
        home.engine.dispose()
    plain = [_Tally(sum((work_of(one.trace) for one in turns), Work()), len(turns)) for turns in later]
    return spent, _by_subject(plain, later), _by_subject(ahead, later), _by_subject(skilled, later)


def _by_subject(tallies: Sequence[_Tally], conversations: Conversations) -> list[_Tally]:
    """One customer's conversations are alike, so they count as one sample, unless the customers are too few."""
    groups = defaultdict[str | None, list[_Tally]](list)
    for tally, turns in zip(tallies, conversations, strict=False):
        groups[turns[0].trace.subject].append(tally)
    if len(groups) < _FEWEST_SUBJECTS:
        return list(tallies)
    return [_Tally(*(reduce(add, column) for column in zip(*own, strict=True))) for own in groups.values()]


def _replayed(turns: Sequence[Trace], learning: LearningService, settings: Settings, samples: dict[str, str]) -> _Tally:
    steps = defaultdict[str, Steps](Steps)

    def next_step(trace: Trace) -> Action:
        steps[trace.run_id].note(action := learning.next_step(LearningRequest.of(trace, settings), trace))
        return action

    played = replay(turns, next_step, samples)
    used = [steps[one.trace.run_id].used(one.trace, Used()) for one in played]
    # A request that went wrong saved nothing.
    work = sum((work_of(turn if one.wrong else one.trace) for turn, one in zip(turns, played, strict=True)), Work())
    served = sum(bool(own.skill) or one.wrong for own, one in zip(used, played, strict=True))
    wrong, wasted = sum(one.wrong for one in played), sum(len(one.wasted) for one in played)
    return _Tally(work, len(turns), served, wrong, sum(own.read_ahead for own in used), wasted)


def _saving(
    plain: Sequence[_Tally], before: Sequence[_Tally], after: Sequence[_Tally], rates: Rates
) -> dict[str, object]:
    saved = [one.work - other.work for one, other in zip(before, after, strict=True)]
    return {
        "calls": ratio([work.calls for work in saved], [one.work.calls for one in plain]),
        "input_tokens": ratio([work.read for work in saved], [one.work.read for one in plain]),
        "saved": rates.cost(sum(saved, Work())) * (1000 / sum(one.requests for one in plain)),
    }


def _read_ahead(
    plain: Sequence[_Tally], ahead: Sequence[_Tally], rates: Rates, reads: list[str], declared: bool
) -> Rung:
    made, wasted = sum(one.reads for one in ahead), sum(one.wasted for one in ahead)
    if made == wasted:
        return Rung(name=READ_AHEAD, detail="Would save nothing yet: it could not predict the agent's look-ups.")
    guessed = "These tools look as if they only read. Check that each changes nothing, and declare them"
    return Rung(
        name=READ_AHEAD,
        detail=f"{wasted / made:.0%} of its look-ups would be wasted.",
        to_do="It is on wherever your app declares these tools read-only" if declared else guessed,
        command=f"Settings(read_only={json.dumps(reads, ensure_ascii=False)})",
    ).model_copy(update=_saving(plain, plain, ahead, rates))


def _skills(
    rung: Rung, plain: Sequence[_Tally], ahead: Sequence[_Tally], skilled: Sequence[_Tally], rates: Rates
) -> Rung:
    served, wrong = sum(one.served for one in skilled), sum(one.wrong for one in skilled)
    if not served:
        return rung.model_copy(
            update={"detail": f"Those from the earlier conversations took none of the later requests. {rung.detail}"}
        )
    on_top = "That is on top of reading ahead. " if any(one.reads for one in ahead) else ""
    detail = (
        f"{on_top}They differed from the agent on {wrong:,} of the {served:,} requests that they took. {rung.detail}"
    )
    requests = ratio([one.served for one in skilled], [one.requests for one in plain])
    return rung.model_copy(update={"requests": requests, "detail": detail, **_saving(plain, ahead, skilled, rates)})


def _decisions(
    home: Home, settings: Settings, traces: Sequence[Trace], rates: Rates, progress: Progress
) -> Iterator[Rung]:
    """A decision stands for the first model call of its request."""
    found = outlook(home, settings, lambda text: progress("Training decisions", 0, None))
    if found is None or not (own := [trace for trace in traces if trace.run_id in found.run_ids]):
        return
    whole = sum((work_of(trace, None if trace.model_calls else {0: 1}) for trace in traces), Work())
    first = sum((work_of(trace, {0: 1}) for trace in own), Work())
    for budget in (budget for budget in found.budgets if budget.taken):
        taken = ratio([1] * budget.taken + [0] * (budget.of - budget.taken), [1] * budget.of)
        parts = (len(own) / len(traces), first.calls / whole.calls, first.read / whole.read)
        requests, calls, tokens = (Share(**{name: value * part for name, value in taken}) for part in parts)
        yield Rung(
            name=f"{DECISIONS}, within {budget.max_error:.0%} of error",
            requests=requests,
            calls=calls,
            input_tokens=tokens,
            saved=rates.cost(first) * (taken.value * 1000 / len(traces)),
            detail=f"They differed from the agent on {budget.wrong:,} of {count(budget.of, 'later request')}.",
            to_do="To accept that",
            command=f"Settings(max_error={budget.max_error})",
        )
    if not any(budget.taken for budget in found.budgets):
        why = found.reason or "too few of them can be told apart within 5% of error"
        yield Rung(name=DECISIONS, detail=f"The answers come from a closed set, but none would be given yet: {why}.")
