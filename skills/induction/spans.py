"""Find the parts of each request that may be values: those that the run's calls used, and those that vary."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from difflib import SequenceMatcher
from typing import Any

from evomagentic.skills.induction.builtins import has_words
from evomagentic.skills.induction.mentions import delimited_in, is_a, mentions_in, places_of, tokens
from evomagentic.skills.induction.results import as_moment, leaves, name_of
from evomagentic.skills.induction.runs import ToolRun
from evomagentic.skills.induction.selections import LONGEST_FIELD
from evomagentic.skills.wording import outline

Argument = tuple[str, str]
"""A tool's name and one of its arguments'."""
Lexicon = dict[Argument, dict[str, Any]]
"""The value that each phrase stands for, where it is not spelled the same: "next day" may be `"express"`."""

_LONGEST_PHRASE, _MOST_CHOICES, _MOST_TOKENS = 4, 30, 80


@dataclass(frozen=True)
class TextSpan:
    """A text in a request, with every place where it stands."""

    kind: str
    text: str
    places: tuple[tuple[int, int], ...]

    def outside(self, others: Sequence["TextSpan"]) -> tuple[tuple[int, int], ...]:
        """The places of this span that no longer span overlaps."""
        taken = [place for other in others if len(other.text) > len(self.text) for place in other.places]
        return tuple((start, end) for start, end in self.places if not any(a < end and start < b for a, b in taken))


def find_spans(runs: Sequence[ToolRun]) -> tuple[dict[ToolRun, list[TextSpan]], Lexicon]:
    """Each run's spans, and the phrases that stand for arguments in these runs."""
    forms = Counter(form for run in runs for form in {outline(str(value)) for _, value in _arguments(run)})
    usual = {form for form, count in forms.items() if "#" in form and count * 2 > len(runs)}
    spans, found_values = {run: _own_spans(run, usual) for run in runs}, {run: _result_values(run) for run in runs}
    phrases: dict[Argument, dict[str, list[tuple[ToolRun, Any]]]] = defaultdict(lambda: defaultdict(list))
    for variants in list(_varying_phrases(spans)):
        if all(has_words("\n".join(found_values[run]), phrase) for run, phrase in variants):
            for run, phrase in variants:
                spans[run] += [span for span in _spans("text", phrase, run.request.text) if span not in spans[run]]
            continue
        unexplained = [_unexplained(run, spans[run], found_values[run]) for run, _ in variants]
        for argument in set.intersection(*map(set, unexplained)):
            if len({found[argument] for found in unexplained}) > 1:
                for (run, phrase), found in zip(variants, unexplained, strict=True):
                    phrases[argument][phrase.lower()].append((run, found[argument]))
    lexicon = {argument: table for argument, seen in phrases.items() if (table := _table(seen))}
    for run in runs:
        tools = {call.tool for call in run.calls}
        known = {phrase for (tool, _), table in lexicon.items() if tool in tools for phrase in table}
        spans[run] += [span for phrase in sorted(known) for span in _spans("choice", phrase, run.request.text)]
    return spans, lexicon


def _table(seen: dict[str, list[tuple[ToolRun, Any]]]) -> dict[str, Any]:
    """Map phrases to their values. Empty unless each always had one value, and some phrase was in two requests."""
    meanings = {phrase: {value for _, value in uses} for phrase, uses in seen.items()}
    repeated = any(len({run.request.text for run, _ in uses}) > 1 for uses in seen.values())
    if not repeated or len(seen) > _MOST_CHOICES or any(len(values) > 1 for values in meanings.values()):
        return {}
    return {phrase: values.pop() for phrase, values in sorted(meanings.items())}


def _own_spans(run: ToolRun, usual: set[str]) -> list[TextSpan]:
    """The spans that one run shows: its mentions, and the texts that its arguments took from the request.

    An argument with a `usual` outline, such as "Receipt for order #", is composed by the agent and not copied.
    """
    text = run.request.text
    places: dict[tuple[str, str], list[tuple[int, int]]] = defaultdict(list)
    for kind, start, end in mentions_in(text):
        places[kind, text[start:end]].append((start, end))
    spans = [TextSpan(kind, value, tuple(found)) for (kind, value), found in places.items() if kind != "quoted"]
    texts = [value for kind, value in places if kind == "quoted"]
    reads = {call.tool for call in run.calls if not call.writes}
    for (tool, _), value in _arguments(run):
        if isinstance(value, str) and value.strip() and not as_moment(value):
            parts = [one for one in sorted(delimited_in(text)) if one in value]
            parts = parts or (_shared_words(value, text) if tool in reads else [])
            is_whole = _spans("text", value, text) and (value in parts or outline(value) not in usual)
            texts += [value] if is_whole else parts
    delimited = {value.lower(): value for value in delimited_in(text)}
    for value in dict.fromkeys(value.lower() for value in texts):
        if not is_a("number", value) and not is_a("code", value):
            found = _spans("text", value, text)
            spans += (
                [TextSpan("quoted", delimited[value], one.places) for one in found] if value in delimited else found
            )
    return spans


def _spans(kind: str, value: str, text: str) -> list[TextSpan]:
    """The span of a value in a text, if it occurs as whole tokens. The name in an email address does not."""
    found = places_of(value, text)
    starts, ends = zip(*tokens(text), strict=True) if found else ((), ())
    found = [(start, end) for start, end in found if start in starts and end in ends]
    return [TextSpan(kind, text[slice(*found[0])], tuple(found))] if found else []


def _shared_words(value: str, text: str) -> list[str]:
    """The longest run of words that a look-up took from the request, such as the name in "from:Ann Lee"."""
    ours, theirs = [value[a:b] for a, b in tokens(value[:500])], tokens(text)
    block = SequenceMatcher(None, ours, [text[a:b] for a, b in theirs], autojunk=False).find_longest_match()
    shared = [(a, b) for a, b in theirs[block.b : block.b + block.size] if text[a].isalnum()]
    return [text[shared[0][0] : shared[-1][1]]] if shared else []


def _arguments(run: ToolRun) -> Iterator[tuple[Argument, Any]]:
    for call in run.steps:
        for path, value in leaves(call.args, into_lists=True):
            yield (call.tool, name_of(path)), value


def _unexplained(run: ToolRun, spans: Sequence[TextSpan], looked_up: set[str]) -> dict[Argument, Any]:
    """The arguments that had a single value in the run, and one that is in neither the request nor a result."""
    known = {span.text.lower() for span in spans} | looked_up
    values: dict[Argument, set[Any]] = defaultdict(set)
    for argument, value in _arguments(run):
        if isinstance(value, str | int | float) and not as_moment(value):
            values[argument].add(value)
    single = {argument: found.pop() for argument, found in values.items() if len(found) == 1}
    return {argument: value for argument, value in single.items() if str(value).lower() not in known}


def _result_values(run: ToolRun) -> set[str]:
    results = [call.result for call in run.calls if not call.writes and not isinstance(call.result, str)]
    return {str(value).lower() for _, value in leaves(results, into_lists=True) if len(str(value)) <= LONGEST_FIELD}


def _varying_phrases(spans: dict[ToolRun, list[TextSpan]]) -> Iterator[list[tuple[ToolRun, str]]]:
    """Sets of requests that are alike but for their known spans and one phrase, each with its phrase."""
    frames: dict[tuple[str, str], list[tuple[ToolRun, str]]] = defaultdict(list)
    for run, found in spans.items():
        masked = _masked_tokens(run.request.text, found)
        words = [word for word, _, _ in masked]
        for first in range(len(words) if len(words) < _MOST_TOKENS else 0):
            for last in range(first, min(first + _LONGEST_PHRASE, len(words))):
                if not words[last][0].isalnum():
                    break
                frame = " ".join(words[:first]), " ".join(words[last + 1 :])
                frames[frame].append((run, run.request.text[masked[first][1] : masked[last][2]]))
    for (before, after), variants in frames.items():
        ends = ({phrase[slice(*tokens(phrase)[end])].lower() for _, phrase in variants[:20]} for end in (0, -1))
        if (before or after) and len(variants) > 1 and all(len(words) > 1 for words in ends):
            yield variants


def _masked_tokens(text: str, spans: Sequence[TextSpan]) -> list[tuple[str, int, int]]:
    """The text's tokens with their places. Each span is one token, `#`."""
    places = sorted({place for span in spans for place in span.outside(spans)})
    free = [(a, b) for a, b in tokens(text) if not any(start < b and a < end for start, end in places)]
    masked = [("#", a, b) for a, b in places] + [(text[a:b].lower(), a, b) for a, b in free]
    return sorted(masked, key=lambda token: token[1])


def without_spans(run: ToolRun, spans: Sequence[TextSpan]) -> str:
    """The request with `#` for each span, which is the same for requests in one wording."""
    return " ".join(token for token, _, _ in _masked_tokens(run.request.text, spans))
