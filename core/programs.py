"""Find the program in a reply or a turn."""

import re
import textwrap

_FENCED = re.compile(
    r"^[ \t]*(`{3,})[ \t]*([\w+-]*)[^\n`]*\n(.*?)(?:^[ \t]*\1[ \t]*$|\1\s*\Z|\Z)", re.DOTALL | re.MULTILINE
)


def program_in(text: str) -> str | None:
    """Join a text's Python blocks, since models often split a program. With none, take the first plain block."""
    blocks = [(language.lower(), textwrap.dedent(code).strip()) for _, language, code in _FENCED.findall(text)]
    python = [code for language, code in blocks if language in ("python", "python3", "py") and code]
    plain = [code for language, code in blocks if not language and code]
    return "\n\n".join(python or plain[:1]) or None


def fenced(code: str, language: str = "python") -> str:
    fence = "`" * max(3, 1 + max(map(len, re.findall("`+", code)), default=0))
    return f"{fence}{language}\n{code}\n{fence}"
