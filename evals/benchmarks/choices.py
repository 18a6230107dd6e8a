"""Pose a multiple-choice question, and find the one option that a reply chooses."""

import re
from collections.abc import Mapping, Sequence
from string import ascii_uppercase

from evomagentic.backends.sandbox.protocol import Sandbox
from evomagentic.core.task import Task
from evomagentic.evals.benchmarks.extraction import stated_answer, visible, without_explanation, without_latex
from evomagentic.evals.benchmarks.protocol import Dataset, Example, Grade

ASK_FOR_LETTER = "Answer with the letter of the correct option."
_DENIED_BEFORE = re.compile(r"(?:\bnot|n't|\bnor|\bneither|\bthan)\s+(?:(?:option|choice|be|the|an?|in)\s+)*\(?$", re.I)
_DENIED_AFTER = re.compile(r"\)?\s+(?:is|are)(?:n't|\s+(?:not|wrong|incorrect))\b", re.I)

_NO = r"no(?!\s+(?!(?:or|and|because|i|it|he|she|they|you|the|this|that|there)\b)\w)"
"""Matches "no" as an answer, and not in a phrase such as "no reason to doubt it"."""


class MultipleChoice(Dataset):
    """A benchmark of lettered options, graded on accuracy."""

    def pose(self, id: str, question: str, options: Sequence[str], key: str, stratum: str = "") -> Example:
        lettered = {letter: option.strip() for letter, option in zip(ascii_uppercase, options, strict=False)}
        if key not in lettered:
            raise ValueError(f"its key {key[:40]!r} is not the letter of an option")
        listing = "\n".join(f"({letter}) {option}" for letter, option in lettered.items())
        text = f"{question.strip()}\n\n{listing}\n\n{ASK_FOR_LETTER}"
        return Example(self.name, id, text, key, stratum, {"options": lettered})

    def grade(self, example: Example, answer: str, task: Task, sandbox: Sandbox) -> Grade:
        return grade_choice(chosen_option(answer, example.details["options"]), example.expected)


def grade_choice(chosen: str | None, key: str) -> Grade:
    if chosen is None:
        return Grade.of(False, "The answer chooses no single option.")
    return Grade.of(chosen.casefold() == key.casefold())


def chosen_option(reply: str, options: Mapping[str, str]) -> str | None:
    """The label (a letter or a number) of the option chosen. None if the reply chooses none, or several."""
    stated = stated_answer(reply)
    if stated is not None and (named := _named(_bare(stated), options) | _listed_after(reply, stated, options)):
        return _only(named)

    lines = [_bare(line) for line in visible(reply).split("\n") if _bare(line)]
    if not lines:
        return None
    alone = [line for line in lines if line.strip("()") in options]
    if len(set(alone)) == 1 and alone[0] in (lines[0], lines[-1]):
        return alone[0].strip("()")
    leading = [_leading(line, options) for line in lines]
    goes_through_options = len(set(filter(None, leading))) > 1
    if goes_through_options and leading[-1]:
        return None
    if leading[0] and not goes_through_options:
        repeats_option = lines[0].casefold().endswith(_bare(options[leading[0]]).casefold())
        return _only(_named(lines[0], options) | (set() if repeats_option else _named(lines[-1], options)))
    conclusion = re.split(r"(?<=[a-z)][.!?])\s+(?=[A-Z(])", lines[-1])[-1]
    return _only(_named(conclusion, options) or _named(lines[-1], options))


def chosen_word(reply: str, words: Sequence[str]) -> str | None:
    """Which of a few words, such as yes and no, the reply gives as its answer."""
    pattern = "|".join(_NO if word.lower() == "no" else word for word in words)
    text = visible(reply)
    lines = [_bare(line).lstrip("- ") for line in text.split("\n") if _bare(line)] or [""]
    if len({line.lower() for line in lines} & {word.lower() for word in words}) > 1 and stated_answer(reply) is None:
        return None
    opening = re.match(rf"(?:{pattern})\b[^.!\n]*", lines[0], re.IGNORECASE)
    for claim in (without_explanation(stated_answer(reply) or ""), opening[0] if opening else "", lines[-1]):
        claim = _bare(claim)
        found = {m[0].lower() for m in re.finditer(rf"\b(?:{pattern})\b", claim, re.I) if not _denied(claim, m)}
        if found:
            return _only(found)
    return None


def _named(text: str, options: Mapping[str, str]) -> set[str]:
    """The options that a short text puts forward, by label or else by their wording."""
    if text.strip("()[]").upper() in options:
        return {text.strip("()[]").upper()}
    if same := {label for label, option in options.items() if _bare(option).casefold() == text.casefold()}:
        return same
    for label, option in options.items():
        # An option's own wording may hold labels, as "Both A and B" does.
        if _bare(option):
            text = re.sub(rf"(?<!\w)\(?{label}[.):]+\s*{re.escape(_bare(option))}(?!\w)", f"({label})", text)
    text = without_explanation(text)
    label = rf"(?<![\w.])(?:{'|'.join(options)})(?![\w']|[.,]\d)"
    forms = (
        rf"(?<!\w)\(({label})\)",
        rf"\b(?i:option|choice|letter):?\s+\(?({label})",
        rf"^({label})(?=[.):,]|\s+(?:[-(]|(?:is|or|and)\b)|$)",
        rf"\b(?:is|be|choose|pick|select|with):?\s+({label})(?=[.):,]|\s+(?:or|and)\b|$)",
    )
    hedge = rf"\(?{label}\)?(?:(?:\s*[,/]\s*|,?\s+(?:or|and)\s+|\s+)\(?{label}\)?)+"
    found = {m[1] for form in forms for m in re.finditer(form, text) if not _denied(text, m)}
    for listing in re.finditer(hedge, text):
        if not _denied(text, listing):
            found |= set(re.findall(label, listing[0]))
    return found or _quoted(text, options)


def _quoted(text: str, options: Mapping[str, str]) -> set[str]:
    """The options whose wording is in the text. A short wording, such as a number, counts only at the end."""
    found = {
        label: match
        for label, option in options.items()
        if _bare(option)
        and (match := re.search(rf"(?<![\w./-]){re.escape(_bare(option))}(?![\w/-]|[.,]\d)", text, re.IGNORECASE))
        and not _denied(text, match)
    }
    whole = {
        label: match
        for label, match in found.items()
        if not any(o.start() <= match.start() and match.end() <= o.end() and o[0] != match[0] for o in found.values())
    }
    telling = any(match.end() == len(text) or re.search(r"[^\W\d]{4}", match[0]) for match in whole.values())
    return set(whole) if telling else set()


def _listed_after(reply: str, stated: str, options: Mapping[str, str]) -> set[str]:
    """The options that follow "Answer:", if the reply just repeats the list of options there."""
    lines = [_bare(line) for line in visible(reply).rpartition(stated.split("\n")[0])[2].split("\n")[1:]]
    repeated = {label for label, option in options.items() for line in lines if line == _bare(f"({label}) {option}")}
    return repeated if len(repeated) >= len(options) - 1 else set()


def _leading(line: str, options: Mapping[str, str]) -> str | None:
    match = re.match(r"(?:- )?(?:Option )?\(?(\w+)(?:[.):](?!\d)|$)", line)
    return match[1] if match and match[1] in options else None


def _denied(text: str, match: re.Match[str]) -> bool:
    return bool(_DENIED_BEFORE.search(text[: match.start()]) or _DENIED_AFTER.match(text, match.end()))


def _bare(text: str) -> str:
    return " ".join(re.sub(r"[*`$\"#]", "", without_latex(text)).split()).rstrip(".").strip("'")


def _only(found: set[str]) -> str | None:
    return next(iter(found)) if len(found) == 1 else None
