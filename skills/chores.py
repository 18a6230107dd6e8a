"""Make a skill from runs that made files, or from one run that a person asks to keep. No model is called.

`chore_values.py` finds the request's values, `chore_code.py` writes the function, and `made_files.py` compares files.
"""

from collections.abc import Iterator, Sequence

from evomagentic.core.clipping import one_line
from evomagentic.core.learner import Workshop
from evomagentic.skills import wording
from evomagentic.skills.chore_code import functions_from, programs_that_count
from evomagentic.skills.chore_values import RequestValue, arguments_for, has_equal_numbers, request_values
from evomagentic.skills.examples import SolvedTask
from evomagentic.skills.inspection import NOT_PYTHON, fault_in, pasted_result
from evomagentic.skills.made_files import PICTURE
from evomagentic.skills.running import failure, tested
from evomagentic.skills.skill import Case
from evomagentic.skills.writer import FEWEST, Draft, described

_MOST_SOURCES, _MOST_TESTS = 4, 6


class NotRepeatableError(Exception):
    """A run's programs do not make a function that does the run again. The message says why."""


def draft_of(case: Case, programs: Sequence[str], workshop: Workshop) -> tuple[Draft, list[RequestValue]]:
    """Draft a skill whose one test is the run itself. Also returns the request's values that became parameters."""
    faults = []
    for program in programs_that_count(programs, bool(case.made)):
        for values in _choices_of_values(case, program):
            source = case.with_arguments({one.name: one.value for one in values})
            if not (wordings := wording.wordings_of([source])):
                continue
            template = one_line(wordings[0].template, 900)
            words = " ".join(wording.fixed_words(wordings[0]))
            outline = described(words, f"Does this: {template}", tuple(one.parameter for one in values))
            for code in functions_from(program, source, values):
                skill = outline.model_copy(update={"code": code})
                fault = fault_in(skill) or pasted_result(code, source) or failure(code, source, workshop)
                if not fault:
                    return Draft(skill, (_with_plotted_values(source, code, workshop),)), values
                faults.append(fault)
    wrote = f"wrote {' and '.join(case.made)}" if case.made else "worked out its answer"
    raise NotRepeatableError(f"its program cannot be used again: {faults[0]}" if faults else f"no program {wrote}")


def _choices_of_values(case: Case, program: str) -> Iterator[list[RequestValue]]:
    try:
        values = request_values(case, program)
    except NOT_PYTHON:
        return
    yield values
    if (names := [one for one in values if one.kind in ("input", "output")]) != values:
        yield names
    if names:
        yield []


def _with_plotted_values(case: Case, code: str, workshop: Workshop) -> Case:
    """Add to a test the values that its pictures plot, which only running the program reveals."""
    again = tested(code, case, workshop).made
    made = {name: again.get(name, one) if one.digest else one for name, one in case.made.items()}
    return case.model_copy(update={"made": made})


class ChoreWriter:
    """Drafts a skill from the latest of `examples` that made files, and tests it on the others."""

    def __init__(self, examples: Sequence[SolvedTask], workshop: Workshop) -> None:
        self._workshop = workshop
        qualifiers = wording.QUALIFIERS.intersection(wording.gist(examples[0].case.task))
        # A condition may happen to change nothing in one week's data, so only requests with the same ones go together.
        alike = [one for one in examples if wording.QUALIFIERS.intersection(wording.gist(one.case.task)) == qualifiers]
        self._examples = list({one.case.outcome: one for one in reversed(alike)}.values())[::-1][:_MOST_TESTS]
        self.fault = ""
        """Why there was no draft, for the user."""

    @property
    def ready(self) -> bool:
        return len(self._examples) >= FEWEST and any(one.programs for one in self._examples)

    def drafts(self) -> Iterator[Draft]:
        # In "the top 3 of week 3" there is no telling which 3 is which, so such a run is the last to be tried.
        for source in sorted(self._examples[:_MOST_SOURCES], key=lambda one: has_equal_numbers(one.case.task)):
            try:
                draft, values = draft_of(source.case, source.programs, self._workshop)
            except NotRepeatableError as error:
                self.fault = self.fault or str(error)
                continue
            passed = []
            for other in (one for one in self._examples if one is not source):
                case = self._with_plots(other).with_arguments(arguments_for(values, other.case)).as_held_out()
                if fault := failure(draft.skill.code, case, self._workshop):
                    self.fault = self.fault or f"one run's program does not give another's files: {fault}"
                else:
                    passed.append(case)
            if len(passed) >= FEWEST - 1:
                yield Draft(draft.skill, (*draft.cases, *passed))

    def _with_plots(self, example: SolvedTask) -> Case:
        """An example's test, with the values that its own program plotted."""
        if any(one.digest and PICTURE in one.charts for one in example.case.made.values()):
            for program in programs_that_count(example.programs, makes_files=True):
                for code in functions_from(program, example.case, []):
                    if not failure(code, example.case, self._workshop):
                        return _with_plotted_values(example.case, code, self._workshop)
        return example.case
