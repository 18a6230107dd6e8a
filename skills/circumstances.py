"""What the model was told in a skill's runs: the instructions, the tools' descriptions, and the earlier turns.

A skill stands in for the model only where the model would have been told the same. Two things may differ: the date and
time, and a name or an id that was seen to change from one user to the next. Only digests are stored, never the text.
"""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from contextlib import suppress
from datetime import datetime
from difflib import SequenceMatcher
from functools import lru_cache
from typing import NamedTuple

from pydantic import BaseModel

from evomagentic.core.clipping import one_line
from evomagentic.core.trace import Trace
from evomagentic.skills.induction.mentions import NUMERIC_DATE_READINGS, Mention, date_of, mentions_in, tokens
from evomagentic.skills.induction.runs import digest
from evomagentic.skills.wording import outline

FIRST_TURN = ""
_MOST_PROMPTS, _MOST_EARLIER, _SEVERAL = 20, 200, 3
Pattern = tuple[str | int, ...]
"""A sentence with gaps: the digest of each fixed word, and for each gap the most words that may fill it."""

_MOST_FORMS, _LONGEST_GAP = 3, 6
_FEW, _MANY, _MOSTLY = 3, 10, 0.8
_SENTENCE_END = re.compile(r"(?<=[.!?])\s+|(?<=[。\uff01\uff1f])|\n")
_NOW = "\N{CLOCK FACE ONE OCLOCK}"


class Form(NamedTuple):
    """A stored sentence: either its digests with and without the date and time, or a pattern with gaps."""

    keys: tuple[str, ...] = ()
    pattern: Pattern = ()

    @property
    def varies(self) -> bool:
        return bool(self.pattern) or len(self.keys) > 1


class Sentence(NamedTuple):
    text: str
    key: str
    """The digest of its text."""
    timeless: str
    """The text with a placeholder for the current date and time."""

    def form(self, patterns: Sequence[Pattern]) -> Form:
        varying = (Form(pattern=pattern) for pattern in patterns)
        return next(filter(self.fits, varying), Form(keys=tuple(sorted({self.key, _key(self.timeless)}))))

    def masked(self, form: Form) -> str:
        """The sentence with `{...}` for each part that the form lets differ."""
        words = (word if _key(word) in form.pattern else _NOW for word in _words(self.timeless))
        return re.sub(f"{_NOW}(?: {_NOW})*", "{...}", " ".join(words) if form.pattern else self.timeless)

    def fits(self, form: Form) -> bool:
        if form.keys:
            return self.key in form.keys or _key(self.timeless) in form.keys
        words, places = [*map(_key, _words(self.timeless))], {0}
        for part in form.pattern:
            if isinstance(part, int):
                places = {place + length for place in places for length in range(1, part + 1)}
            else:
                places = {place + 1 for place in places if words[place : place + 1] == [part]}
        return len(words) in places


def _sentences_of(trace: Trace) -> tuple[Sentence, ...]:
    return _sentences(trace.instructions, trace.time.replace(second=0, microsecond=0))


@lru_cache(maxsize=256)
def _sentences(instructions: tuple[str, ...], now: datetime) -> tuple[Sentence, ...]:
    return tuple(Sentence(text, _key(text), _timeless(text, now)) for part in instructions for text in _split(part))


@lru_cache(maxsize=256)
def _split(text: str) -> list[str]:
    return [sentence for part in _SENTENCE_END.split(text) if (sentence := " ".join(part.split()))]


@lru_cache(maxsize=8192)
def _key(text: str) -> str:
    return digest(text)


@lru_cache(maxsize=8192)
def _words(sentence: str) -> tuple[str, ...]:
    return tuple(sentence[start:end] for start, end in tokens(sentence))


@lru_cache(maxsize=8192)
def _clock_mentions(sentence: str) -> list[Mention]:
    """A sentence's dates, weekdays and times of day, the last first."""
    signs = {"date": r"\d", "weekday": "", "time": ":"}
    found = [one for one in mentions_in(sentence) if one.kind in signs]
    found = [one for one in found if re.search(signs[one.kind], sentence[one.start : one.end])]
    return sorted(found, key=lambda one: -one.start)


def _timeless(sentence: str, now: datetime) -> str:
    """Mask the current date, weekday and time in a sentence. Next to the current date, any time is masked."""
    mentions = _clock_mentions(sentence)
    present = [one for one in mentions if _is_now(one.kind, sentence[one.start : one.end], now)]
    is_dated = any(one.kind == "date" for one in present)
    for one in (one for one in mentions if one in present or (is_dated and one.kind != "date")):
        sentence = sentence[: one.start] + _NOW + re.sub(r"^\.\d+", "", sentence[one.end :])
    return sentence


def _is_now(kind: str, text: str, now: datetime) -> bool:
    """Whether a date, weekday or time is the present in some time zone. Zones differ in steps of half an hour."""
    if kind == "time":
        return (now.minute - int(text.split(":")[1][:2])) % 30 <= 1
    for reading in ("next week",) if kind == "weekday" else (*NUMERIC_DATE_READINGS, "this year"):
        with suppress(ValueError):
            days = (date_of(text, reading, now.date()) - now.date()).days
            if days == 7 if kind == "weekday" else abs(days) <= 1:
                return True
    return False


def _patterns_in(traces: Sequence[Trace]) -> list[Pattern]:
    """Find the sentences that differ from user to user, by comparing those at one place in prompts of one length."""
    users: dict[tuple[int, int], dict[str, set[str]]] = defaultdict(lambda: defaultdict(set))
    for trace in traces:
        for place, one in enumerate(told := _sentences_of(trace)):
            users[len(told), place][one.timeless].add(trace.subject or trace.run_id)
    patterns = (
        pattern
        for seen in users.values()
        if len(seen) >= _FEW
        for common, members in _forms(list(seen))
        for pattern in _with_gaps(common, members, len(set().union(*(seen[text] for text in members))))
    )
    return list(dict.fromkeys(patterns))


def _forms(sentences: Sequence[str]) -> list[tuple[tuple[str, ...], list[str]]]:
    """Group sentences that share a third of their words, each group with those words. Free text gives no groups."""
    forms: list[tuple[tuple[str, ...], list[str]]] = []
    for sentence in sentences:
        words = _words(sentence)
        for number, (common, members) in enumerate(forms):
            blocks = SequenceMatcher(None, common, words, autojunk=False).get_matching_blocks()
            shared = tuple(word for block in blocks for word in common[block.a : block.a + block.size])
            if any(map(str.isalnum, shared)) and len(shared) * 3 >= len(words):
                forms[number] = shared, [*members, sentence]
                break
        else:
            forms.append((words, [sentence]))
        if len(forms) > _MOST_FORMS:
            return []
    return forms


def _with_gaps(common: Sequence[str], members: Sequence[str], users: int) -> list[Pattern]:
    """Make patterns with a gap where nearly every user had a short value of their own, such as a name.

    A value that repeats among users, such as a role or a plan, stays fixed.
    """
    fillings = [_fillings(common, _words(sentence)) for sentence in members]
    gaps = {}
    for place, values in enumerate(map(set, zip(*fillings, strict=True))):
        names = sum(len(value) == 1 or not any(map(_is_prose, value)) for value in values)
        varies = len(values) >= _MANY or len(values) >= max(_FEW, _MOSTLY * users)
        if varies and names >= _MOSTLY * len(values) and (longest := max(map(len, values))) <= _LONGEST_GAP:
            gaps[place] = longest
    patterns = []
    for filling in fillings if gaps else ():
        parts: list[str | int] = []
        for place, value in enumerate(filling):
            parts += [gaps[place]] if place in gaps and value else map(_key, value)
            parts += map(_key, common[place : place + 1])
        patterns.append(tuple(parts))
    return patterns


def _fillings(common: Sequence[str], words: tuple[str, ...]) -> list[tuple[str, ...]]:
    """The words before each of the common ones, and after the last."""
    found, start = [], 0
    for word in common:
        found.append(words[start : (end := words.index(word, start))])
        start = end + 1
    return [*found, words[start:]]


def _is_prose(word: str) -> bool:
    return word.isalpha() and word.islower()


class Prompt(BaseModel, frozen=True):
    """One set of instructions and tools."""

    sentences: tuple[Form, ...] = ()
    tools: dict[str, str] = {}
    complete: bool = True
    """False if it comes from imported traces, which may not list every tool. The first live run adds them."""
    any_instructions: bool = False
    """The skill was approved before any run was recorded, so the first live run supplies the instructions."""
    run_id: str = ""
    """A run that had this prompt, from which a review reads the text."""

    @classmethod
    def of(cls, trace: Trace, patterns: Sequence[Pattern] = ()) -> "Prompt":
        sentences = tuple(one.form(patterns) for one in _sentences_of(trace))
        return cls(sentences=sentences, tools=_tools_of(trace), complete=_shows_all_tools(trace), run_id=trace.run_id)

    def covers(self, trace: Trace) -> bool:
        # Imported traces may have instructions that a live host does not pass on. That is no change.
        unchanged = self.has_the_instructions_of(trace) or not (trace.instructions or self.complete)
        return unchanged and not self.changed_tools(trace)

    def has_the_instructions_of(self, trace: Trace) -> bool:
        told = _sentences_of(trace)
        same = len(told) == len(self.sentences) and all(map(Sentence.fits, told, self.sentences))
        return same or self.any_instructions

    def changed_tools(self, trace: Trace) -> list[str]:
        tools = _tools_of(trace)
        knows_all = self.complete and _shows_all_tools(trace)
        names = self.tools.keys() | tools.keys() if knows_all else self.tools.keys() & tools.keys()
        return sorted(name for name in names if tools.get(name) != self.tools.get(name))

    def new_sentences(self, trace: Trace) -> list[str]:
        return [one.text for one in _sentences_of(trace) if not any(map(one.fits, self.sentences))]

    def unmasked(self, trace: Trace) -> list[str]:
        """A run's sentences, except those in which the user's name or the clock may differ."""
        varying = [form for form in self.sentences if form.varies]
        return [one.text for one in _sentences_of(trace) if not any(map(one.fits, varying))]

    def varying(self, trace: Trace) -> list[str]:
        """A run's sentences in which something may differ, with `{...}` for each such part."""
        pairs = zip(_sentences_of(trace), self.sentences, strict=False)
        return [one.masked(form) for one, form in pairs if form.varies]

    def differs_only_by_user(self, trace: Trace) -> bool:
        """Whether the only sentences that differ are those that describe the user."""
        told, forms = _sentences_of(trace), self.sentences
        if len(told) != len(forms) or self.changed_tools(trace):
            return False
        return all(form.pattern or one.fits(form) for one, form in zip(told, forms, strict=True))


class Circumstances(BaseModel, frozen=True):
    """The prompts and the earlier turns under which a skill was tested, or under which it is approved."""

    prompts: tuple[Prompt, ...] = ()
    earlier: tuple[str, ...] = ()
    """Digests of the user's messages that may come before a request, and `FIRST_TURN` if none has to."""

    @classmethod
    def of(cls, prompts: Iterable[Prompt], traces: Sequence[Trace]) -> "Circumstances":
        """Combine prompts with the earlier messages, such as a greeting, that came before three or more runs."""
        counts = Counter(key for trace in traces for key in set(_earlier(trace)))
        earlier = (key for key, count in counts.most_common(_MOST_EARLIER) if count >= _SEVERAL or key == FIRST_TURN)
        return cls(prompts=tuple(prompts)[:_MOST_PROMPTS], earlier=tuple(sorted(earlier)))

    def __or__(self, other: "Circumstances") -> "Circumstances":
        """The union. Of two prompts with the same instructions, the one that lists all the tools is kept."""
        both = sorted([*self.prompts, *other.prompts], key=lambda prompt: not prompt.complete)
        kept: list[Prompt] = []
        for prompt in both:
            twins = (one for one in kept if one.sentences == prompt.sentences)
            kept += [] if any(one.tools == prompt.tools or not prompt.complete for one in twins) else [prompt]
        earlier = sorted({*self.earlier, *other.earlier})[:_MOST_EARLIER]
        return Circumstances(prompts=tuple(kept[-_MOST_PROMPTS:]), earlier=tuple(earlier))

    @property
    def patterns(self) -> list[Pattern]:
        return [form.pattern for prompt in self.prompts for form in prompt.sentences if form.pattern]

    def covers(self, trace: Trace) -> bool:
        return any(prompt.covers(trace) for prompt in self.prompts)

    def completed_by(self, trace: Trace) -> "Circumstances":
        """Replace each incomplete prompt that matches a live run by that run's instructions and tools."""

        def is_completed(prompt: Prompt) -> bool:
            is_partial = not prompt.complete and _shows_all_tools(trace)
            return is_partial and prompt.has_the_instructions_of(trace) and prompt.covers(trace)

        prompts = (Prompt.of(trace, self.patterns) if is_completed(p) else p for p in self.prompts)
        return self.model_copy(update={"prompts": tuple(prompts)})

    def nearest(self, trace: Trace) -> Prompt:
        return min(self.prompts, key=lambda one: len(one.new_sentences(trace)) + len(one.changed_tools(trace)))

    def change_in(self, trace: Trace, quoting: bool = True) -> str | None:
        """Say what is new in a run's instructions or tools, or return None if nothing is."""
        if self.covers(trace):
            return None
        if not self.prompts:
            return "it has not been tested under these instructions"
        prompt = self.nearest(trace)
        if new := prompt.new_sentences(trace):
            quote = f', and now say "{one_line(new[0], 160)}"' if quoting else ", or a rule or a note is new"
            return f"the instructions have changed{quote}"
        if not (names := prompt.changed_tools(trace)):
            return "part of the instructions has been removed or moved"
        if names[0] not in prompt.tools:
            return f"the tool {names[0]} has been added"
        removed = all(tool.name != names[0] for tool in trace.tools)
        return f"the tool {names[0]} is gone" if removed else f"the description or schema of {names[0]} has changed"

    def objection_to_history(self, trace: Trace) -> str | None:
        """Say why the conversation's earlier turns rule the skill out, or return None."""
        said = [message.text.strip() for message in trace.history if message.role == "user"]
        if trace.request.strip() in said:
            return "the same request was made earlier in the conversation"
        if set(_earlier(trace)) <= set(self.earlier or [FIRST_TURN]):
            return None
        if said:
            return "earlier turns of the conversation may bear on it, and no tested or approved run had such turns"
        return "it has been tested only on requests that follow other turns"


def prompts_of(traces: Sequence[Trace], known: Sequence[Pattern] = ()) -> list[Prompt]:
    """Return each trace's prompt. Traces that differ only in the clock, a name or an id get the same object."""
    patterns = [*_patterns_in(traces), *known]
    distinct: list[Prompt] = []
    found = []
    for trace in reversed(traces):
        if (prompt := next((one for one in distinct if one.covers(trace)), None)) is None:
            distinct.append(prompt := Prompt.of(trace, patterns))
        found.append(prompt)
    return found[::-1]


def _tools_of(trace: Trace) -> dict[str, str]:
    return {tool.name: digest([tool.description, tool.parameters]) for tool in trace.tools}


def _shows_all_tools(trace: Trace) -> bool:
    """Whether a trace lists every tool that the model was offered. An imported or a format 5 one may not."""
    return bool(trace.tools) and not any(call.agent == "imported" or call.step is None for call in trace.calls)


def _earlier(trace: Trace) -> list[str]:
    return [digest(outline(message.text)) for message in trace.history if message.role == "user"] or [FIRST_TURN]
