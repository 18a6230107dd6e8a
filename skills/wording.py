"""Read a task's text against the wordings that a skill knows."""

import itertools
import re
from collections import Counter
from collections.abc import Mapping, Sequence
from string import Formatter

import regex

from evomagentic.core.clipping import one_line
from evomagentic.skills.skill import Arguments, Case, Parameter, Preconditions, Value, Wording

TOKEN = re.compile(r"\w+(?:[.,:/'&-]\w+)*|[^\w\s]")

QUALIFIERS = frozenset(
    """after apart backwards before besides but descending distinct except exclude excluding ignore ignoring include
    including instead least less minus most neither never no nor not omit omitting only reverse reversed skip skipping
    unique unless until versus without""".split()  # noqa: SIM905
)
"""Words that narrow or turn a question."""

_NUMBER = r"[-\u2212]?(?:\d{1,3}(?:,\d{3})+|\d+)(?:\.\d+)?"
_SENTENCE_END = re.compile(r"(?<=[.?!])\s+|\n+")
_SECONDS = 1
_IDLE = frozenset("""a an are can could give is me please s tell the what would you . , ? ! : ; ' " `""".split())  # noqa: SIM905
"""Words whose coming or going does not change what is asked."""


class DeclinedError(Exception):
    """A task is not one that the skill is known to get right. The message says why."""


def wordings_of(cases: Sequence[Case]) -> tuple[Wording, ...]:
    """Where a value stands twice in a task, one may be a coincidence. That counts only if other values repeat it."""
    found = [(_wording(case), case) for case in cases]
    values = Counter(template for template, _ in {(w.template, str(case.arguments)) for (w, _), case in found})
    kept = [wording for (wording, plain), _ in found if plain or values[wording.template] > 1]
    return tuple({wording.model_dump_json(): wording for wording in kept}.values())


def _wording(case: Case) -> tuple[Wording, bool]:
    places = {name: _places(case.task, value) for name, value in case.arguments.items()}
    template, position, plain = "", 0, all(len(spans) < 2 for spans in places.values())
    ordered = sorted((start, -end, name) for name, spans in places.items() for start, end in spans)
    for start, end, name in ordered:
        plain &= start >= position
        if start >= position:
            template, position = f"{template}{_escaped(case.task[position:start])}{{{name}}}", -end
    template += _escaped(case.task[position:])
    fixed = {name: value for name, value in case.arguments.items() if name not in _names(template)}
    return Wording(template=template.strip(), fixed=fixed), plain


def _escaped(text: str) -> str:
    return text.replace("{", "{{").replace("}", "}}")


def _names(template: str) -> list[str]:
    return [name for _, name, _, _ in Formatter().parse(template) if name]


def _places(text: str, value: Value) -> list[tuple[int, int]]:
    if isinstance(value, str):
        edges = [r"(?<!\w)" * value[:1].isalnum(), r"(?!\w)" * value[-1:].isalnum()]
        return [match.span() for match in re.finditer(re.escape(value).join(edges), text)] if value else []
    numbers = re.finditer(rf"(?<![\w.]){_NUMBER}", text)
    return [m.span() for m in numbers if float(m[0].replace(",", "").replace("\N{MINUS SIGN}", "-")) == value]


def neutral_sentences(wordings: Sequence[Wording]) -> tuple[str, ...]:
    """Those without a slot that one wording has and another lacks, where the two are otherwise the same."""
    neutral: set[str] = set()
    for first, second in itertools.combinations(wordings, 2):
        if first.fixed != second.fixed:
            continue
        a, b = _SENTENCE_END.split(first.template), _SENTENCE_END.split(second.template)
        differing = set(a) ^ set(b)
        if max(a, key=len) == max(b, key=len) and not any(re.search("[{}]", sentence) for sentence in differing):
            neutral |= differing
    return tuple(sorted(neutral))


def _without(neutral: Sequence[str], text: str) -> str:
    for sentence in neutral:
        text = re.sub(rf"(?:\A|(?<=[.?!]\s)|(?<=\n))\s?{re.escape(sentence)}(?:\s|\Z)", "", text)
    return text.strip()


def bound(text: str, parameters: Sequence[Parameter], known: Preconditions) -> Arguments | None:
    """The arguments, if the text has a known wording round them. Their values are not yet judged."""
    by_name, text = {parameter.name: parameter for parameter in parameters}, _without(known.neutral, text)
    # The most specific first: a slot of a shorter wording could swallow what a longer one spells out.
    for wording in sorted(known.wordings, key=lambda wording: -len(wording.template)):
        try:
            pattern = _pattern(_without(known.neutral, wording.template), by_name)
            if match := regex.fullmatch(pattern, text, regex.IGNORECASE | regex.DOTALL, timeout=_SECONDS):
                return wording.fixed | {name: by_name[name].read(value) for name, value in match.groupdict().items()}
        except (TimeoutError, ValueError):
            continue
    return None


def _pattern(template: str, parameters: Mapping[str, Parameter]) -> str:
    pieces, seen = [], set()
    for literal, name, _, _ in Formatter().parse(template):
        pieces.append(r"\s+".join(map(regex.escape, re.split(r"\s+", literal))))
        if name:
            value = r"\S(?:.*?\S)??" if parameters[name].type == "string" else _NUMBER
            pieces.append(f"(?P={name})" if name in seen else f"(?P<{name}>{value})")
            seen.add(name)
    return "".join(pieces)


def gist(text: str) -> list[str]:
    return [word for word in TOKEN.findall(text.casefold()) if word not in _IDLE]


def _rest(wording: Wording, neutral: Sequence[str]) -> list[str]:
    return gist(" ".join(literal for literal, *_ in Formatter().parse(_without(neutral, wording.template))))


def fixed_words(wording: Wording) -> list[str]:
    """Those round its values."""
    return _rest(wording, ())


def may_fit(text: str, known: Preconditions) -> bool:
    """Whether a text could be a known wording with its values moved or its idle words changed. It costs no call."""
    words = Counter(gist(_without(known.neutral, text)))
    room = sum(slot.most_words or len(words) for slot in known.slots.values())
    turning = QUALIFIERS.difference(*(slot.qualifiers for slot in known.slots.values()))
    for wording in known.wordings:
        rest = Counter(_rest(wording, known.neutral))
        more = words - rest
        if (rest - words).total() <= len(wording.fixed) and more.total() <= room and turning.isdisjoint(more):
            return True
    return False


def fits(text: str, arguments: Arguments, known: Preconditions) -> bool:
    """Whether all that a text says beside these arguments is a known wording's, with words and slots in order.

    An argument that is only implied, as a month's number is by its name, may change one word if it changes too.
    """
    given, _ = _wording(Case(task=text, arguments=arguments, answer="?"))
    words = _rest(given, known.neutral)
    for wording in known.wordings:
        rest = _rest(wording, known.neutral)
        if len(rest) == len(words) and _names(wording.template) == _names(given.template):
            changed = sum(wording.fixed[name] != value for name, value in given.fixed.items())
            if sum(a != b for a, b in zip(rest, words, strict=True)) == changed:
                return True
    return False


def unfamiliar(text: str, known: Preconditions) -> DeclinedError:
    """Name what the text adds to the nearest known wording, or lacks of it."""
    words = gist(_without(known.neutral, text))
    rests = (_rest(wording, known.neutral) for wording in known.wordings)
    rest = min(rests, key=lambda rest: len(set(rest) ^ set(words)), default=[])
    if lacks := [word for word in rest if word not in words]:
        return DeclinedError(f'its wording lacks "{one_line(" ".join(lacks), 80)}"')
    adds = " ".join(word for word in words if word not in rest)
    return DeclinedError(f'its wording is new in "{one_line(adds, 120)}"' if adds else "its wording is new")
