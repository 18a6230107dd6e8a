"""Find the parts of each request that may be values: those that the run's calls used, and those that vary."""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from difflib import SequenceMatcher
from typing import Any

from evomagentic.skills.procedures.mentions import PATTERNS, Kind, mentions_in
from evomagentic.skills.procedures.results import as_moment, leaves, name_of
from evomagentic.skills.procedures.runs import ToolRun
from evomagentic.skills.procedures.sharing import is_public
from evomagentic.skills.procedures.vocabulary import FUNCTION_WORDS, QUALIFIERS, words_in

Argument = tuple[str, str]
"""A tool's name and one of its arguments'."""
Lexicon = dict[Argument, dict[str, Any]]
"""The value that each phrase stands for, where it is not spelled the same: "next day" may be `"express"`."""

_TOKEN = re.compile(r"\w+(?:[-.@]\w+)*|[^\w\s]")
_LONGEST_PHRASE, _LONGEST_FIELD, _MOST_CHOICES = 4, 80, 30


@dataclass(frozen=True)
class TextSpan:
    """A text in a request, with every place where it stands."""

    kind: Kind
    text: str
    places: tuple[tuple[int, int], ...]

    def outside(self, others: Sequence["TextSpan"]) -> tuple[tuple[int, int], ...]:
        """Its places, but for those within a longer span."""
        taken = [place for other in others if len(other.text) > len(self.text) for place in other.places]
        return tuple((start, end) for start, end in self.places if not any(a < end and start < b for a, b in taken))


def find_spans(runs: Sequence[ToolRun]) -> tuple[dict[ToolRun, list[TextSpan]], Lexicon]:
    """Each run's spans, and the phrases that stand for arguments in these runs."""
    spans = {run: _own_spans(run) for run in runs}
    phrases: dict[Argument, dict[str, list[tuple[ToolRun, Any]]]] = defaultdict(lambda: defaultdict(list))
    for variants in _varying_phrases(spans):
        if all(_in_results(run, phrase) for run, phrase in variants):
            for run, phrase in variants:
                spans[run] += [span for span in _spans("text", phrase, run.request.text) if span not in spans[run]]
            continue
        unexplained = [_unexplained(run, spans[run]) for run, _ in variants]
        for argument in set.intersection(*map(set, unexplained)):
            if len({found[argument] for found in unexplained}) > 1:
                for (run, phrase), found in zip(variants, unexplained, strict=True):
                    phrases[argument][phrase.casefold()].append((run, found[argument]))
    lexicon = {argument: table for argument, seen in phrases.items() if (table := _table(seen, runs))}
    for run in runs:
        tools = {call.tool for call in run.calls}
        known = {phrase for (tool, _), table in lexicon.items() if tool in tools for phrase in table}
        spans[run] += [span for phrase in sorted(known) for span in _spans("choice", phrase, run.request.text)]
    return spans, lexicon


def _table(seen: dict[str, list[tuple[ToolRun, Any]]], runs: Sequence[ToolRun]) -> dict[str, Any]:
    """A phrase must always have meant the same, and one of them must have been seen in two requests."""
    meanings = {phrase: {value for _, value in uses} for phrase, uses in seen.items()}
    repeated = any(len({run.request.text for run, _ in uses}) > 1 for uses in seen.values())
    if not repeated or len(seen) > _MOST_CHOICES or any(len(values) > 1 for values in meanings.values()):
        return {}
    table = {phrase: values.pop() for phrase, values in sorted(meanings.items())}
    if len({run.request.subject for run in runs}) == 1:
        return table
    # What "home" means to one customer is not for the others.
    return {phrase: value for phrase, value in table.items() if is_public(phrase, runs) and is_public(str(value), runs)}


def _own_spans(run: ToolRun) -> list[TextSpan]:
    text = run.request.text
    places: dict[tuple[Kind, str], list[tuple[int, int]]] = defaultdict(list)
    for kind, start, end in mentions_in(text):
        places[kind, text[start:end]].append((start, end))
    spans = [TextSpan(kind, value, tuple(found)) for (kind, value), found in places.items() if kind != "quoted"]
    texts = [value for kind, value in places if kind == "quoted"]
    for _, value in _arguments(run):
        if isinstance(value, str) and value.strip() and not as_moment(value):
            texts += [value] if _spans("text", value, text) else _shared_words(value, text)
    for value in dict.fromkeys(value.casefold() for value in texts):
        if not re.fullmatch(PATTERNS["number"], value) and set(words_in(value)) - FUNCTION_WORDS:
            spans += _spans("text", value, text)
    return spans


def _spans(kind: Kind, value: str, text: str) -> list[TextSpan]:
    if value.casefold() not in text.casefold():
        return []
    found = list(re.finditer(rf"(?<![\w@])(?<!\w[.-]){re.escape(value)}(?![\w@]|[.-]\w)", text, re.IGNORECASE))
    return [TextSpan(kind, found[0][0], tuple(match.span() for match in found))] if found else []


def _shared_words(value: str, text: str) -> list[str]:
    """The longest run of words that an argument took from the request, such as the name in "Call with Ann Lee"."""
    ours, theirs = _TOKEN.findall(value[:500]), list(_TOKEN.finditer(text))
    block = SequenceMatcher(None, ours, [token[0] for token in theirs], autojunk=False).find_longest_match()
    shared = [token for token in theirs[block.b : block.b + block.size] if token[0][0].isalnum()]
    shared = [token for token in shared if token[0].casefold() not in FUNCTION_WORDS]
    return [text[shared[0].start() : shared[-1].end()]] if shared else []


def _arguments(run: ToolRun) -> Iterator[tuple[Argument, Any]]:
    for call in run.steps:
        for path, value in leaves(call.args, into_lists=True):
            yield (call.tool, name_of(path)), value


def _unexplained(run: ToolRun, spans: Sequence[TextSpan]) -> dict[Argument, Any]:
    """The arguments that were given one value, which is neither in the request nor in a result."""
    known = {span.text.casefold() for span in spans} | _result_values(run)
    values: dict[Argument, set[Any]] = defaultdict(set)
    for argument, value in _arguments(run):
        if isinstance(value, str | int | float) and not as_moment(value):
            values[argument].add(value)
    single = {argument: found.pop() for argument, found in values.items() if len(found) == 1}
    return {argument: value for argument, value in single.items() if str(value).casefold() not in known}


def _result_values(run: ToolRun) -> set[str]:
    results = [call.result for call in run.calls if not call.writes and not isinstance(call.result, str)]
    return {str(value).casefold() for _, value in leaves(results, into_lists=True)}


def _in_results(run: ToolRun, phrase: str) -> bool:
    return any(len(value) <= _LONGEST_FIELD and has_words(value, phrase) for value in _result_values(run))


def has_words(value: object, phrase: str) -> bool:
    """Whether the phrase stands in the value as whole words, in any case."""
    return bool(re.search(rf"(?<![^\W_]){re.escape(phrase)}(?![^\W_])", str(value), re.IGNORECASE))


def _varying_phrases(spans: dict[ToolRun, list[TextSpan]]) -> Iterator[list[tuple[ToolRun, str]]]:
    """Sets of requests that are alike but for their known spans and one phrase, each with its phrase."""
    frames: dict[tuple[str, str], list[tuple[ToolRun, str]]] = defaultdict(list)
    for run, found in spans.items():
        tokens = _masked_tokens(run.request.text, found)
        masked = [token for token, _, _ in tokens]
        for first in range(len(tokens) if len(tokens) < 80 else 0):
            for last in range(first, min(first + _LONGEST_PHRASE, len(tokens))):
                if not masked[last][0].isalnum() or masked[last] in QUALIFIERS:
                    break
                if masked[first] not in FUNCTION_WORDS and masked[last] not in FUNCTION_WORDS:
                    frame = " ".join(masked[:first]), " ".join(masked[last + 1 :])
                    frames[frame].append((run, run.request.text[tokens[first][1] : tokens[last][2]]))
    for (before, after), variants in frames.items():
        phrases = [phrase.casefold().split() for _, phrase in variants]
        if (before or after) and len({words[0] for words in phrases}) > 1 < len({words[-1] for words in phrases}):
            yield variants


def _masked_tokens(text: str, spans: Sequence[TextSpan]) -> list[tuple[str, int, int]]:
    """The text's tokens with their places. Each span is one token, `#`."""
    places = sorted({place for span in spans for place in span.outside(spans)})
    tokens = [("#", start, end) for start, end in places]
    for match in _TOKEN.finditer(text):
        if not any(start < match.end() and match.start() < end for start, end in places):
            tokens.append((match[0].casefold(), *match.span()))
    return sorted(tokens, key=lambda token: token[1])


def outline(run: ToolRun, spans: Sequence[TextSpan]) -> str:
    """The request without its spans. Requests with one outline are worded alike."""
    return " ".join(token for token, _, _ in _masked_tokens(run.request.text, spans))
