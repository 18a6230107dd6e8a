"""Decide with math-verify whether two mathematical answers are the same."""

import json
import re
import subprocess
import sys
import threading

from evomagentic.core.errors import EvomagenticError
from evomagentic.evals.benchmarks.data_files import require

_SECONDS = 120
_DELIMITED = re.compile(r"(?<!\\)\$.+\$|\\\(.+\\\)")
_ONE_NUMBER_IN_WORDS = re.compile(r"(?=.*[A-Za-z]{3})(?:[A-Za-z',]+ )*\$?(-?[\d,./]*\d)%?(?: (?!pi\b)[A-Za-z']{2,})*")


def equivalent(answer: str, key: str) -> bool:
    if answer.split() == key.split():
        return True
    if threading.current_thread() is threading.main_thread():
        return _verify(answer, key)
    # math-verify stops runaway comparisons with a signal, and only a process's main thread can receive one.
    try:
        child = subprocess.run(
            [sys.executable, "-P", "-m", __name__],
            input=json.dumps([answer, key]),
            capture_output=True,
            text=True,
            timeout=_SECONDS,
        )
    except subprocess.TimeoutExpired:
        return False
    if child.returncode:
        raise EvomagenticError(f"math-verify failed. Reinstall evomagentic[eval]. It said: {child.stderr[-500:]}")
    return child.stdout.split()[-1] == "True"


def _verify(answer: str, key: str) -> bool:
    math_verify = require("math_verify", "Grading MATH")
    given = math_verify.parse(answer) if _DELIMITED.search(answer) else []
    given = given or math_verify.parse(rf"$\boxed{{{_as_latex(answer)}}}$")
    return bool(math_verify.verify(math_verify.parse(rf"$\boxed{{{key}}}$"), given))


def _as_latex(answer: str) -> str:
    """Plain text writes "the side is 2*sqrt(3)". Left as prose, math-verify would take any one number from it."""
    answer = re.sub(r"^[A-Za-z].*\b(?:is|are|equals|get)\s+", "", answer)
    if number := _ONE_NUMBER_IN_WORDS.fullmatch(answer):
        return number[1]
    answer = re.sub(r",?\s+(?:or|and)\s+|\n", ", ", answer) if "\\" not in answer else answer
    answer = re.sub(r"(?<![\\A-Za-z])sqrt\(([^()]*)\)", r"\\sqrt{\1}", answer)
    answer = re.sub(r"\N{SQUARE ROOT}(\d+)", r"\\sqrt{\1}", answer)
    return re.sub(r"(?<![\\A-Za-z])pi\b|\N{GREEK SMALL LETTER PI}", r"\\pi ", answer).replace("**", "^")


if __name__ == "__main__":
    print(_verify(*json.load(sys.stdin)))
