"""Match a request against the wordings that a skill knows, such as "Refund order {order_id}".

`read` gives the values for a skill that calls tools, and `bound` those for one that computes an answer. Both take the
wording's own words in any case and spacing, and every value exactly as the request has it.
"""

import itertools
import re
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from functools import lru_cache

from evomagentic.core.clipping import one_line
from evomagentic.skills.induction.mentions import LETTER, delimited_in, is_a, masked, places_of, values_in
from evomagentic.skills.skill import Arguments, Case, Parameter, Preconditions, Skill, Value, Wording

Values = dict[str, str]
"""Each parameter's text, as the request has it."""

TOKEN = re.compile(rf"{LETTER}+(?:[.,:/'&_-]{LETTER}+)*|\S")

QUALIFIERS = frozenset(
    """after apart backwards before besides but descending distinct except exclude excluding ignore ignoring include
    including instead least less minus most neither never no nor not omit omitting only reverse reversed skip skipping
    unique unless until versus without""".split()  # noqa: SIM905
)
"""Words that narrow or reverse a question."""

_NUMBER = r"[-\u2212]?(?:\d{1,3}(?:,\d{3})+|\d+)(?:\.\d+)?"
_SENTENCE_END = re.compile(r"(?<=[.?!])\s+|(?<=[。\uff01\uff1f])(?=.)|\n+")
_HOLE = re.compile(r"\{\{|\}\}|\{(\w+)\}")
_FULL_STOPS = ".!。\uff01 \n"
_MOST_TRIES, _LONGEST_TEXT = 20_000, 200
_FILLER = frozenset("""a an are can could give is me please s tell the what would you . , ? ! : ; ' " `""".split())  # noqa: SIM905
"""Words that can be added or dropped without changing what is asked."""


class DeclinedError(Exception):
    """A task is not one that the skill is known to get right. The message says why."""


def template_of(text: str, holes: Sequence[tuple[int, int, str]]) -> str:
    """The text with `{name}` for each (start, end, name)."""
    parts, position = [], 0
    for start, end, name in sorted(holes):
        parts += [_escaped(text[position:start]), f"{{{name}}}"]
        position = end
    return "".join([*parts, _escaped(text[position:])]).strip()


def _escaped(text: str) -> str:
    return text.replace("\0", " ").replace("{", "{{").replace("}", "}}")


def holes_in(template: str) -> list[str]:
    return [match[1] for match in _HOLE.finditer(template) if match[1]]


def fixed_text(template: str) -> str:
    """The template's own words, with a NUL for each hole."""
    return _HOLE.sub(lambda match: "\0" if match[1] else match[0][0], template)


def renamed(template: str, names: Mapping[str, str]) -> str:
    return _HOLE.sub(lambda match: f"{{{names[match[1]]}}}" if match[1] else match[0], template)


def wording_key(template: str) -> str:
    """A key that two wordings share if they differ only in case, spacing, a final full stop or parameter names."""
    return " ".join(fixed_text(template).lower().split()).rstrip(_FULL_STOPS)


@lru_cache(maxsize=8192)
def anchors(template: str) -> frozenset[str]:
    """The words, in lower case, that every request in this wording has. They are a quick filter before matching."""
    return frozenset(re.findall(r"\w+", fixed_text(template).lower()))


def outline(text: str) -> str:
    """A text with `#` for each date, time, number and code."""
    return " ".join(masked(text, (one[1:] for one in values_in(text))).split())


@lru_cache(maxsize=8192)
def _literals(template: str) -> list[re.Pattern[str]]:
    """A pattern for the words before each hole, and for those after the last."""
    parts = [r"\s+".join(map(re.escape, re.split(r"\s+", part))) for part in fixed_text(template).split("\0")]
    parts = [re.sub("['\u2018\u2019]", "['\u2018\u2019]", part) for part in parts]
    parts = [re.sub('["\u201c\u201d]', '["\u201c\u201d]', part) for part in parts]
    return [re.compile(part, re.IGNORECASE) for part in (*parts[:-1], parts[-1] + r"\Z")]


def _matches(template: str, text: str, accepts: Callable[[str, str], bool]) -> Iterator[Values]:
    """Yield each way to match the text to the template with values that `accepts` allows, shorter values first."""
    literals, names, tries = _literals(template), holes_in(template), itertools.count()

    def fill(number: int, start: int, values: Values) -> Iterator[Values]:
        if number == len(names):
            yield values
            return
        name, position = names[number], start + 1
        while position <= len(text) and (found := literals[number + 1].search(text, position)):
            if next(tries) > _MOST_TRIES:
                return
            value, position = text[start : found.start()], found.start() + 1
            if name in values and value.lower() == values[name].lower():
                yield from fill(number + 1, found.end(), values)
            elif name not in values and value == value.strip() and accepts(name, value):
                yield from fill(number + 1, found.end(), values | {name: value})

    if opening := literals[0].match(text):
        yield from fill(0, opening.end(), {})


def match(template: str, parameters: Sequence[Parameter], text: str) -> Values | None:
    """The values, if the text is in this wording and can be matched to it in only one way."""
    lowered, by_name = text.lower(), {parameter.name: parameter for parameter in parameters}
    if not all(word in lowered for word in anchors(template)) or not by_name.keys() >= set(holes_in(template)):
        return None
    text = whole = text.strip()

    def accepts(name: str, value: str) -> bool:
        kind = by_name[name].kind
        if kind == "text":
            return len(value) <= _LONGEST_TEXT and "\n" not in value
        if kind == "quoted":
            return value in delimited_in(whole)
        return value.lower() in by_name[name].choices if kind == "choice" else is_a(kind, value)

    # A final full stop may come and go, unless it is part of what the user wants written.
    if not (fixed_text(template).endswith("\0") and by_name[holes_in(template)[-1]].kind == "quoted"):
        template, text = template.rstrip(_FULL_STOPS), text.rstrip(_FULL_STOPS)
    found = list(itertools.islice(_matches(template, text, accepts), 2))
    return found[0] if len(found) == 1 else None


def read(skill: Skill, text: str) -> Values | None:
    """The values for a skill that calls tools, if the request is in one of its wordings and no two of them disagree."""
    for said in dict.fromkeys([text, _without_neutral_ends(skill.preconditions.neutral, text)]):
        found = [(t, values) for t in skill.templates if (values := match(t, skill.parameters, said)) is not None]
        quoted = [one.name for one in skill.parameters if one.kind == "quoted"]
        if found := [(t, values) for t, values in found if all(values[name] in delimited_in(text) for name in quoted)]:
            # A hole of a shorter wording could swallow what a longer one spells out.
            longest = max(len(wording_key(template)) for template, _ in found)
            first, *others = (values for template, values in found if len(wording_key(template)) == longest)
            return first if all(values == first for values in others) else None
    return None


def _without_neutral_ends(neutral: Sequence[str], text: str) -> str:
    """The text without any neutral sentences at its start and end."""
    for sentence in (*neutral, *neutral):
        text = re.sub(rf"\A{re.escape(sentence)}\s*|(?<=[^\w\s])\s*{re.escape(sentence)}\Z", "", text.strip())
    return text


def wordings_of(cases: Sequence[Case]) -> tuple[Wording, ...]:
    """Make a wording from each test.

    If a value occurs twice in a task, one occurrence may be a coincidence. Such a wording is kept only if a test with
    other values has it too.
    """
    found = [(_wording(case), case) for case in cases]
    values = Counter(template for template, _ in {(w.template, str(case.arguments)) for (w, _), case in found})
    kept = [wording for (wording, plain), _ in found if plain or values[wording.template] > 1]
    return tuple({wording.model_dump_json(): wording for wording in kept}.values())


def _wording(case: Case) -> tuple[Wording, bool]:
    places = {name: _places(case.task, value) for name, value in case.arguments.items()}
    holes: list[tuple[int, int, str]] = []
    for start, end, name in sorted((start, -end, name) for name, spans in places.items() for start, end in spans):
        holes += [(start, -end, name)] if not holes or start >= holes[-1][1] else []
    used = [name for _, _, name in holes]
    plain = len(set(used)) == sum(map(len, places.values()))
    fixed = {name: value for name, value in case.arguments.items() if name not in used}
    return Wording(template=template_of(case.task, holes), fixed=fixed), plain


def _places(text: str, value: Value) -> list[tuple[int, int]]:
    if isinstance(value, str):
        return [(start, end) for start, end in places_of(value, text) if text[start:end] == value]
    numbers = re.finditer(rf"(?<![._])(?<!{LETTER}){_NUMBER}", text)
    return [m.span() for m in numbers if float(m[0].replace(",", "").replace("\N{MINUS SIGN}", "-")) == value]


def neutral_sentences(wordings: Sequence[Wording]) -> tuple[str, ...]:
    """The sentences without parameters that one wording has and another lacks, where the two are otherwise equal."""
    neutral: set[str] = set()
    for first, second in itertools.combinations(wordings, 2):
        if first.fixed != second.fixed:
            continue
        a, b = _SENTENCE_END.split(first.template), _SENTENCE_END.split(second.template)
        differing = set(a) ^ set(b)
        if max(a, key=len) == max(b, key=len) and not any(re.search("[{}]", sentence) for sentence in differing):
            neutral |= differing
    return tuple(sorted(neutral))


def _without_neutral(neutral: Sequence[str], text: str) -> str:
    for sentence in neutral:
        text = re.sub(rf"(?:\A|(?<=[.?!]\s)|(?<=\n))\s?{re.escape(sentence)}(?:\s|\Z)", "", text)
    return text.strip()


def bound(text: str, parameters: Sequence[Parameter], known: Preconditions) -> Arguments | None:
    """The arguments for a skill that computes an answer, if the text is in a known wording. They are not checked."""
    by_name, text = {parameter.name: parameter for parameter in parameters}, _without_neutral(known.neutral, text)

    def accepts(name: str, value: str) -> bool:
        return by_name[name].type == "string" or bool(re.fullmatch(_NUMBER, value))

    # The most specific first: a slot of a shorter wording could swallow what a longer one spells out.
    for wording in sorted(known.wordings, key=lambda wording: -len(wording.template)):
        with suppress(StopIteration, ValueError):
            values = next(_matches(_without_neutral(known.neutral, wording.template), text, accepts))
            return wording.fixed | {name: by_name[name].read(value) for name, value in values.items()}
    return None


def gist(text: str) -> list[str]:
    """The words of a text in lower case, without filler words."""
    return [word for word in TOKEN.findall(text.casefold()) if word not in _FILLER]


def fixed_words(wording: Wording, neutral: Sequence[str] = ()) -> list[str]:
    """The words of a wording, without its values, filler words and the `neutral` sentences."""
    return gist(fixed_text(_without_neutral(neutral, wording.template)).replace("\0", " "))


def unfamiliar(text: str, known: Preconditions) -> DeclinedError:
    """An error that names the words which the text adds to the nearest known wording, or lacks."""
    words = gist(_without_neutral(known.neutral, text))
    rests = (fixed_words(wording, known.neutral) for wording in known.wordings)
    rest = min(rests, key=lambda rest: len(set(rest) ^ set(words)), default=[])
    if lacks := [word for word in rest if word not in words]:
        return DeclinedError(f'its wording lacks "{one_line(" ".join(lacks), 80)}"')
    adds = " ".join(word for word in words if word not in rest)
    return DeclinedError(f'its wording is new in "{one_line(adds, 120)}"' if adds else "its wording is new")
