"""Call a skill in the sandbox."""

from collections.abc import Mapping
from typing import NamedTuple

from evomagentic.core.clipping import one_line
from evomagentic.core.learner import Workshop
from evomagentic.skills.inspection import parameters_of
from evomagentic.skills.skill import FILES, Arguments, Case, same_answer

_MARK = "\n--- the skill's answer ---\n"
_TEST_SECONDS = 15


class Called(NamedTuple):
    answer: str | None
    fault: str = ""


def call_of(code: str, arguments: Arguments, files: Mapping[str, bytes]) -> str:
    """The values go in as literals, so none of them can become code."""
    given = {**arguments, **({FILES: sorted(files)} if FILES in (parameters_of(code) or ()) else {})}
    return f"solve({', '.join(f'{name}={value!r}' for name, value in given.items())})"


def call(
    code: str, arguments: Arguments, files: Mapping[str, bytes], workshop: Workshop, seconds: float | None = None
) -> Called:
    """It runs on copies of the files, and whatever it writes is thrown away."""
    ending = f"print({_MARK!r} + ('' if _answer is None else str(_answer)) + {_MARK!r})"
    program = f"{code}\n\n_answer = {call_of(code, arguments, files)}\n{ending}\n"
    ok, output = workshop.run_python(program, files, seconds)
    parts = output.replace("\r\n", "\n").split(_MARK)
    if not ok or len(parts) < 3:
        return Called(None, one_line(next(reversed(output.strip().splitlines()), "it stopped without a word"), 300))
    return Called(parts[-2].strip()) if parts[-2].strip() else Called(None, "it gave no answer")


def failure(code: str, case: Case, workshop: Workshop) -> str | None:
    """How a test fails, if it does."""
    answer, fault = call(code, case.arguments, case.files, workshop, _TEST_SECONDS)
    if answer is not None and same_answer(answer, case.answer):
        return None
    outcome = fault if answer is None else f"it gave {one_line(answer, 200)!r}, not {one_line(case.answer, 200)!r}"
    return f"{one_line(call_of(code, case.arguments, case.files), 200)}: {outcome}"
