"""Fit a `Predictor` to conversations. Only a call that the agent made itself counts as wanted."""

import re
from bisect import bisect
from collections import Counter, defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from functools import cache
from itertools import accumulate
from statistics import fmean, median
from typing import Any

from evomagentic.core.context import is_named
from evomagentic.core.tool_spec import ToolSpec
from evomagentic.core.trace import BY_POLICY, BY_READ_AHEAD, BY_SKILL, Trace, TracedCall
from evomagentic.skills.read_ahead import values
from evomagentic.skills.read_ahead.candidates import Candidate, Copying, Moment, Reader, size_of, texts_of
from evomagentic.skills.read_ahead.linear import WORD, Example, digest, fit, is_common
from evomagentic.skills.read_ahead.predictor import Habits, Predictor, fits, schemas_of, types_of
from evomagentic.skills.read_ahead.replay import call_key, messages_of
from evomagentic.skills.read_ahead.values import Spelling, Text, arguments_of, as_json, as_text, bare, outcome_of

TURNS = 20
"""A conversation is split into pieces of this many turns, each of which counts as a conversation."""
_MANY = 3
"""A word or an affix that this many people have used is taken not to be private."""
_MOST_MESSAGES, _MOST_SIGNATURES, _RARE = 120, 4, 0.1
_Source = tuple[str, str, Spelling]
"""The origin of a text, the source of a mention in it, and how that is spelled as an argument."""


def is_the_agents(call: TracedCall) -> bool:
    return call.agent not in (BY_READ_AHEAD, BY_SKILL, BY_POLICY)


class _Conversation:
    """The last `TURNS` or fewer turns of a conversation, with what came before them."""

    def __init__(self, trace: Trace, tools: Mapping[str, ToolSpec], owner: int) -> None:
        messages = [*trace.history, *messages_of(trace)]
        self.starts = [place for place, message in enumerate(messages) if message.role == "user"]
        self.start = self.starts[(len(self.starts) - 1) // TURNS * TURNS]
        self.trace, self.owner, self.messages = trace, owner, messages[: self.start + _MOST_MESSAGES]
        # An example of a tool that had other arguments says nothing of it now.
        offered = {tool.name for tool in trace.tools if types_of(tool) == types_of(tools.get(tool.name, tool))}
        self.offered = tools.keys() & (offered if trace.tools else tools.keys())
        self.calls = [(place, call) for place, message in enumerate(self.messages) for call in message.calls]
        own = ((place, call) for place, call in self.calls if place > self.start and is_the_agents(call))
        self.reads = [(place, call) for place, call in own if call.name in self.offered and call.status != "refused"]
        self.texts = list(texts_of(trace, self.messages, range(_MOST_MESSAGES, self.start)))


def train(traces: Sequence[Trace], tools: Mapping[str, ToolSpec]) -> Predictor:
    """Learn how the agent uses these read-only tools. `traces` has the last turn of each conversation."""
    people = {trace.subject or trace.run_id for trace in traces}
    # Only the context's values that a call used are stored, though the others were there to be copied too.
    context = {name: "0" for trace in traces for name in trace.context}
    conversations = [
        _Conversation(
            trace.model_copy(update={"context": {**context, **trace.context}}),
            tools,
            digest((len(people) >= _MANY and trace.subject) or trace.run_id),
        )
        for trace in traces
    ]
    common = _common_words(conversations)
    habits = {name: found for name, tool in tools.items() if (found := _habits(tool, conversations, common))}
    reader = Reader(_copying(conversations, {name: tools[name] for name in habits}))
    mentions = [example for one in conversations for example in _mention_examples(one, reader)]
    reader = Reader(reader.copying.model_copy(update={"weights": fit(mentions, 0, common, penalty=0.3)}))
    calls = [found for one in conversations for found in _call_examples(one, reader, habits, tools)]
    for name, known in habits.items():
        kinds = {call.kind for call, example in calls if call.tool == name and example.labels[0]}
        known.kinds.extend(set(kind) for kind in kinds if not any(other < kind for other in kinds))
    now, ever = (fit([example for _, example in calls], label, common, penalty=1) for label in (0, 1))
    return Predictor(copying=reader.copying, habits=habits, overhead=_overhead(traces), now=now, ever=ever)


def _overhead(traces: Sequence[Trace]) -> float:
    counted = [
        call.usage.input_tokens
        - (sum(map(len, (*trace.instructions, trace.request))) + sum(map(size_of, trace.history))) / 4
        for trace in traces
        for call in trace.model_calls
        if call.step == 0 and call.usage.calls == 1 and call.usage.input_tokens
    ]
    return max(0, median(counted or [0]))


def _common_words(conversations: Sequence[_Conversation]) -> set[str]:
    """Return the words that `_MANY` people used. Unnamed threads may be one person's, so skip their arguments."""
    people: dict[str, set[str]] = defaultdict(set)
    for one in conversations:
        texts = (*one.trace.instructions, *(part for m in one.messages for part in (m.text, m.text[-200:])))
        words = {word for text in texts for word in values.words_of(text)}
        words |= {mark.partition(WORD)[2] for _, call in one.calls for mark in outcome_of(call)}
        if not is_named(one.trace.subject):
            given = (as_text(value) for _, call in one.calls for _, value in arguments_of(call.args))
            words -= {word for text in given for word in values.words_of(text)}
        for word in words:
            people[word].add(one.trace.subject or one.trace.run_id)
    return {word for word, users in people.items() if len(users) >= _MANY}


def _habits(tool: ToolSpec, conversations: Sequence[_Conversation], common: set[str]) -> Habits | None:
    uses = [(one, place, call) for one in conversations for place, call in one.reads if call.name == tool.name]
    if len({one.owner for one, _, _ in uses}) < 2:
        return None
    ways: dict[frozenset[str], list[set[str]]] = defaultdict(list)
    for one, first in {one: place for one, place, _ in reversed(uses)}.items():
        before = [call for place, call in one.calls if place < first]
        marks = {mark for call in before for mark in outcome_of(call) if is_common(mark, common)}
        ways[frozenset(call.name for call in before)].append(marks)
    signatures = Counter(tuple(dict(arguments_of(call.args))) for _, _, call in uses if fits(call.args, tool))
    results = Counter(outcome_of(call)[0] for _, _, call in uses if call.status == "ok")
    counts = sorted(Counter((one, bisect(one.starts, place)) for one, place, _ in uses).values())
    return Habits(
        most=counts[int(0.95 * len(counts))],
        signatures=[list(names) for names, _ in signatures.most_common(_MOST_SIGNATURES)],
        # A rare short cut, where the agent nearly always does more first, is a slip and is not copied.
        after=[
            set(map(digest, set.intersection(*seen)))
            for names, seen in ways.items()
            if len(seen) >= _RARE * sum(len(others) for more, others in ways.items() if more >= names)
        ],
        results={digest(kind) for kind, count in results.items() if count >= 2 * _RARE * len(uses)},
        tokens=fmean(len(call.result) + len(str(call.args)) for _, _, call in uses) / 4,
        later_prompts=fmean(sum(m.role == "assistant" for m in one.messages[place + 1 :]) for one, place, _ in uses),
        share=fmean(1 / len(one.messages[place].calls) for one, place, _ in uses),
    )


def _copying(conversations: Sequence[_Conversation], tools: Mapping[str, ToolSpec]) -> Copying:
    seen: dict[tuple[str, str, _Source], list[tuple[str, _Conversation]]] = defaultdict(list)
    options: dict[str, dict[str, list[str]]] = defaultdict(lambda: defaultdict(list))
    for one in conversations:
        bared = cache(bare)
        for place, call in (found for found in one.reads if found[1].name in tools):
            for name, value in arguments_of(call.args):
                sources = _explained(value, [(text, bared(text.text)) for at, text in one.texts if at < place])
                for source in sources:
                    seen[call.name, name, source].append((as_json(value), one))
                if _is_an_option(value, name, tools[call.name], bool(sources)):
                    options[call.name][name] = sorted({*options[call.name][name], as_json(value)})
    known: dict[int, list[tuple[str, str, Spelling]]] = {}
    origins: dict[int, int] = {}
    for (tool, name, (origin, where, spelling)), uses in sorted(seen.items(), key=lambda item: item[0]):
        recurs = origin == values.USER or len({one.owner for _, one in uses}) > 1
        if recurs and _is_a_convention(spelling, dict(uses), tools[tool]):
            for start in accumulate(where.split(" "), "{} {}".format):
                known.setdefault(digest(start), [])
            known[digest(where)].append((tool, name, spelling))
            origins[digest(origin)] = max(origins.get(digest(origin), 0), where.count(" "))
    return Copying(sources=known, origins=origins, options=options)


def _explained(argument: Any, texts: Sequence[tuple[Text, str]]) -> set[_Source]:
    """Return the sources that an argument could have been copied from. Each text comes with its `bare` form.

    A mention must cover half of the argument. The longest in each user's message counts, and elsewhere only the longest
    of all.
    """
    wanted = bare(as_text(argument))
    half, is_a_date = (len(wanted) + 1) // 2, values.ISO_DATE.match(as_text(argument))
    halves = {wanted[start : start + half] for start in range(len(wanted) - half + 1)}
    found: list[tuple[int, Text, str, Spelling]] = []
    for text, letters in texts if 0 < len(wanted) <= 200 else ():
        if is_a_date if text.origin in values.CLOCKS else any(part in letters for part in halves):
            for mention in values.mentions(text, lambda span, _: bare(span) in wanted):
                if (length := len(bare(mention.text))) >= half and (how := Spelling.between(mention.text, argument)):
                    found.append((length, text, mention.source, how))
    longest = {text: length for length, text, _, _ in sorted(found)}
    return {
        (text.origin, source, spelling)
        for length, text, source, spelling in found
        if length == (longest[text] if text.origin == values.USER else max(longest.values()))
    }


def _is_an_option(value: Any, name: str, tool: ToolSpec, explained: bool) -> bool:
    """Whether the schema lists the value, or its descriptions give it and the conversation does not."""
    schema = tool.parameters
    for part in name.split("\t"):
        schema = schemas_of(schema).get(part, {})
    ways = (one for one in (schema, *schema.get("anyOf", ())) if isinstance(one, dict))
    listed = [option for one in ways for option in one.get("enum", ())]
    if isinstance(value, bool) or value in ("", [], {}, schema.get("default"), schema.get("const"), *listed):
        return True
    whole = rf"(?<![A-Za-z\d_]){re.escape(as_text(value))}(?![A-Za-z\d_])"
    return not explained and bool(re.search(whole, f"{tool.description} {schema.get('description', '')}"))


def _is_a_convention(spelling: Spelling, users: Mapping[str, _Conversation], tool: ToolSpec) -> bool:
    """Whether a spelling's prefix and suffix are a general format, such as `#`, and not part of someone's data.

    `users` maps each argument that was spelled so to its conversation.
    """
    if not (added := bare(spelling.prefix + spelling.suffix)):
        return True
    documented = all(part in tool.model_dump_json() for part in (spelling.prefix, spelling.suffix))
    is_a_time = not spelling.prefix and all(values.ISO_DATE.match(value, 1) for value in users)
    if documented or is_a_time or (len(added) <= 3 and added.isalpha()):
        return len(users) >= _MANY
    return len({one.trace.subject for one in users.values() if is_named(one.trace.subject)}) >= _MANY


def _mention_examples(one: _Conversation, reader: Reader) -> Iterator[Example]:
    """Yield an example for each mention that could fill a called tool's argument, labelled by whether it did."""
    used = {
        (call.name, name, as_json(value)): is_the_agents(call)
        for _, call in sorted(one.calls, key=lambda found: is_the_agents(found[1]))
        for name, value in arguments_of(call.args)
    }
    called, nothing = {call.name for _, call in one.reads}, dict[str, float]()
    for text in (text for _, text in one.texts if called and digest(text.origin) in reader.copying.origins):
        for filling, features in reader.fillings(text):
            if filling.tool in called and used.get(filling[:3]) is not False:
                yield Example(features, nothing, (filling[:3] in used,), one.owner)


def _call_examples(
    one: _Conversation, reader: Reader, habits: Mapping[str, Habits], reads: Collection[str]
) -> Iterator[tuple[Candidate, Example]]:
    """Yield an example for each candidate call before each model call.

    Its labels say whether the agent made the call before its next write: in that turn, and in any turn. A call that a
    learner made is skipped, since nothing shows whether the agent wanted it.
    """
    for place, message in list(enumerate(one.messages))[one.start :]:
        if message.role != "assistant" or not all(map(is_the_agents, message.calls)):
            continue
        end = min((start for start in one.starts if start > place), default=len(one.messages))
        due: dict[str, tuple[bool, bool] | None] = {}
        for at, call in (found for found in one.calls if found[0] >= place):
            if not (call.read_only or call.name in reads):
                break
            due.setdefault(call_key(call.name, call.args), (at < end, True) if is_the_agents(call) else None)
        moment = Moment(one.trace, one.messages[:place], reads, reader)
        for tool in sorted(one.offered & habits.keys()):
            calls = list(moment.candidates(tool, habits[tool].signatures))
            shared = moment.features(tool) if calls else {}
            for candidate in calls:
                if labels := due.get(candidate.key, (False, False)):
                    yield candidate, Example(candidate.features, shared, labels, one.owner)
