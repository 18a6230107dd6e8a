"""Find the answer in a model's reply, in the same way for every condition."""

import re

from evomagentic.core.grading import last_number, matches

_THINKING = re.compile(r"\A.*</think>", re.DOTALL)
_MARKER = re.compile(
    r"\b(?:answer|correct (?:option|choice))(?: to (?:the|this|your) (?:question|problem))?[*_ ]*"
    r"(?:(?:is|would be|should be)\b[*_ ]*:?|:)|^#* *\**(?:final )?answer\**$|^####(?= *[-$]?[\d,.]+ *$)",
    re.IGNORECASE | re.MULTILINE,
)
_BOLD = re.compile(r"(?<![\w)*])\*\*(?=\S)([^*\n]*[^*\s:])\*\*(?![\w:(])")
_BULLET = re.compile(r"^\s*(?:[-*\N{BULLET}]|\d+[.)])\s+(?=\S)")
_FENCE = re.compile(r"^\s*(?:```\w*|\\\[|\\\]|\$\$)\s*$\n?", re.MULTILINE)
_EXPLANATION = re.compile(r"(?<=[\w)%*])[.!]\s+(?=[A-Z])|,?\s+(?:because|since|which)\s")
_LATEX_TEXT = re.compile(r"\\(?:text|textbf|mathrm|mathbf)\{([^{}]*)\}")
_LABEL = re.compile(r"^[\w ,*]*\b(?:result|output|list|words|order|is|are)\**:\**\s+", re.IGNORECASE)
_LONGEST_ITEM = 5
"""The most words in a list item that has no bullet. A longer line is prose."""


def final_answer(reply: str) -> str:
    """What the reply states as its answer; otherwise its closing list or line. A list has one item a line."""
    return _unwrap(without_latex(final_latex(reply)))


def final_latex(reply: str) -> str:
    """The final answer with its LaTeX left in."""
    stated = stated_answer(reply)
    return _closing(visible(reply)) if stated is None else stated


def stated_answer(reply: str) -> str | None:
    """What is in the last box, or follows the last "Answer:" or "the answer is", whichever comes later."""
    text = visible(reply)
    for marker in reversed(list(_MARKER.finditer(text))):
        rest = re.sub(r"\A[*_]+(?=\s)", "", text[marker.end() :])
        if (box := boxed(rest)) is not None:
            return _unwrap(box)
        line, _, below = rest.partition("\n")
        if _unwrap(line) and not line.rstrip("* ").endswith(":"):
            return _unwrap(line)
        if below.strip():
            first = re.split(r"\n\s*\n", below.strip())[0]
            # Some replies put all their working under the heading "Answer".
            return _closing(below.strip() if re.search("=|:$", first) else first)
    box = boxed(text)
    return None if box is None else _unwrap(box)


def final_number(reply: str) -> float | None:
    """The last number of the answer, or of the whole reply when the answer has none."""
    return last_number(numeric_answer(reply))


def numeric_answer(reply: str) -> str:
    """The part of the reply whose last number is the answer."""
    answer = final_answer(reply)
    claim = without_explanation(answer) if stated_answer(reply) is not None else answer
    for text in (re.sub(r"\s\([^()]*\)$", "", claim), answer):
        if last_number(text) is not None:
            return text
    return without_latex(visible(reply))


def matches_key(reply: str, key: str) -> bool:
    """Compare the reply's answer with a plain key, as `core.grading.matches` does."""
    if re.fullmatch(r"[-+\N{MINUS SIGN}]?[$€£]?[\d,.]+(?:[eE][-+]?\d+)? ?%?", key.strip()):
        return matches(numeric_answer(reply), key)
    return matches(final_answer(reply), key) or matches(visible(reply), key)


def without_explanation(answer: str) -> str:
    return _EXPLANATION.split(answer)[0]


def readings(answer: str) -> list[list[str]]:
    """The ways to read an answer as a list: whole, and split. A comma may be part of an item or lie between two."""
    if listed := re.fullmatch(r"\[(.*)\]", answer, re.DOTALL):
        answer = listed[1]
    separators = (r"[\n;]", r"[\n;|]|,\s", r"[\n;|]|,?\s+and\s|,\s")
    splits = ([_unwrap(item) for item in re.split(separator, answer) if _unwrap(item)] for separator in separators)
    return [[answer], *filter(None, splits)]


def boxed(text: str) -> str | None:
    """The content of the last `\\boxed{...}`."""
    for opening in reversed(list(re.finditer(r"\\(?:boxed|fbox)\s*\{", text))):
        depth = 1
        for token in re.finditer(r"\\.|[{}]", text[opening.end() :]):
            depth += {"{": 1, "}": -1}.get(token[0], 0)
            if depth == 0:
                return text[opening.end() : opening.end() + token.start()]
    return None


def visible(reply: str) -> str:
    """The reply without a model's thinking, a peer's stop word and the lines that only fence a block."""
    return _FENCE.sub("", without_thinking(reply)).strip()


def without_thinking(reply: str) -> str:
    return _THINKING.sub("", reply.replace("\r\n", "\n")).rstrip().removesuffix("TERMINATE")


def _closing(text: str) -> str:
    lines = [line for line in re.split(r"\n\s*\n", text)[-1].split("\n") if line.strip()]
    items: list[str] = []
    for line in reversed(lines):
        item = _BULLET.sub("", line).strip()
        if not _BULLET.match(line) and (len(item.split()) > _LONGEST_ITEM or re.search(r"[:=]|[.?!]$", item)):
            break
        items.insert(0, _unwrap(item))
    if len(items) > 1:
        return "\n".join(items)
    last = _LABEL.sub("", lines[-1]) if lines else ""
    bold = _BOLD.findall(last)
    return _unwrap(bold[0] if len(bold) == 1 else re.sub(r"^\s*[*\N{BULLET}]\s+|^\s*-\s+(?=[^\W\d])", "", last))


def without_latex(text: str) -> str:
    text = _LATEX_TEXT.sub(r"\1", text).replace("{,}", ",").replace(",\\!", ",")
    return re.sub(r"\\([$%])", r"\1", re.sub(r"\\[()]", "", text))


def _unwrap(text: str) -> str:
    text = text.strip().strip("*`").strip().removesuffix(".").strip("*` ")
    if len(text) > 1 and text[0] == text[-1] and text[0] in "\"'$" and text[0] not in text[1:-1]:
        return text[1:-1].strip()
    return text
