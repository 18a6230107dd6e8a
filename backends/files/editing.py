"""Replace one passage of a text file, and leave every other byte as it was."""

import codecs
import re
from collections import Counter

from evomagentic.backends.files.text import binary_kind
from evomagentic.core.errors import InputError
from evomagentic.core.text import encoding_of, normalise_newlines

_NEWLINE = re.compile(r"\r\n|\r(?!\n)|(?<!\r)\n")
_MOST_LINES_NAMED = 5


def replace_once(data: bytes, name: str, old: str, new: str) -> tuple[bytes, int]:
    """Replace `old`, whatever its line endings. Return the file's new bytes, and the line where `old` began.

    Raises InputError unless `old` occurs exactly once, and UnicodeEncodeError if the encoding cannot hold `new`.
    """
    encoding = "utf-16-be" if data.startswith(codecs.BOM_UTF16_BE) else encoding_of(data)
    if encoding is None:
        raise InputError(f"{name} is {binary_kind(data)}, not text. Change it with a program.")
    text = data.decode(encoding, "replace")
    if text.encode(encoding, "replace") != data:
        raise InputError(f"{name} would not survive being saved again as {encoding}. Change it with a program.")
    start, end = _only_span(text, name, old)
    endings = _NEWLINE.findall(text, start, end) or _NEWLINE.findall(text) or ["\n"]
    new = normalise_newlines(new).replace("\n", Counter(endings).most_common(1)[0][0])
    return (text[:start] + new + text[end:]).encode(encoding), _line_at(text, start)


def _only_span(text: str, name: str, old: str) -> tuple[int, int]:
    pattern = f"(?:{_NEWLINE.pattern})".join(map(re.escape, normalise_newlines(old).split("\n")))
    spans = [match.span(1) for match in re.finditer(f"(?=({pattern}))", text)]
    if len(spans) == 1:
        return spans[0]
    if spans:
        lines = ", ".join(str(_line_at(text, start)) for start, _ in spans[:_MOST_LINES_NAMED])
        lines += ", …" if len(spans) > _MOST_LINES_NAMED else ""
        raise InputError(f"old occurs {len(spans)} times in {name} (lines {lines}). Add nearby text to make it unique.")
    advice = "Read the file and copy the text exactly."
    if old.strip() and "".join(old.split()) in "".join(text.split()):
        advice = f"It is there with other spacing or indentation. {advice}"
    raise InputError(f"old does not occur in {name}. {advice}")


def _line_at(text: str, offset: int) -> int:
    return len(_NEWLINE.findall(text, 0, offset)) + 1
