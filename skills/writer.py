"""Draft a skill that computes answers: by parameterising a program that solved one task, or else by asking a model."""

import ast
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass

from pydantic import TypeAdapter

from evomagentic.backends.files.table_notes import describe
from evomagentic.backends.files.tables import SUFFIXES, Table, read_tables
from evomagentic.core.clipping import clip, one_line
from evomagentic.core.errors import InputError
from evomagentic.core.learner import TEACHER, Workshop
from evomagentic.core.programs import fenced, program_in
from evomagentic.core.schemas import TEXT, object_of
from evomagentic.core.templates import render
from evomagentic.core.text import text_of
from evomagentic.skills.alignment import align
from evomagentic.skills.examples import SolvedTask
from evomagentic.skills.inspection import NOT_PYTHON, fault_in
from evomagentic.skills.parameterize import lift
from evomagentic.skills.preconditions import fill
from evomagentic.skills.running import call_of, failure
from evomagentic.skills.skill import Case, Parameter, Skill, same_answer
from evomagentic.skills.wording import wordings_of

HELD_OUT = 2
FEWEST = HELD_OUT + 1
_MOST_SHOWN, _MOST_LIFTED, _PRACTICES, _REPAIRS = 3, 4, 2, 2
_FILLER = frozenset(
    """and answer are for from give how just please that the their them these this those was what which
    with""".split()  # noqa: SIM905
)
_PARAMETER = {"name": TEXT, "type": {"type": "string", "enum": ["string", "integer", "number"]}, "description": TEXT}
_PARAMETERS = {"type": "array", "items": object_of(_PARAMETER), "maxItems": 8}
_DECLARATION = object_of(name=TEXT, description=TEXT, parameters=_PARAMETERS)


@dataclass(frozen=True)
class Draft:
    skill: Skill
    cases: tuple[Case, ...]


class Writer:
    """Drafts a skill for tasks like the first of `examples`, which are the latest first.

    It uses the examples in the first one's wording if there are enough, and otherwise `open_cases`, which no skill
    takes.
    """

    def __init__(
        self, examples: Sequence[SolvedTask], open_cases: Sequence[Case], workshop: Workshop, has_teacher: bool
    ) -> None:
        self._open = open_cases
        self._workshop = workshop
        self._has_teacher = has_teacher
        self._programs = {example.case.run_id: example.program for example in examples if example.program}
        self._proven = {example.case.run_id: example.program for example in examples if example.proven}
        self._lined_up = _lined_up([example.case for example in examples])
        self.fault = ""

    @property
    def ready(self) -> bool:
        """Whether to try: there are enough examples, and they share a wording or have a program or a teacher."""
        cases = self._lined_up.cases if self._lined_up else self._open
        promising = self._lined_up or self._has_teacher or any(case.run_id in self._proven for case in cases)
        return bool(promising) and len(cases) >= FEWEST and len({case.answer for case in cases}) > 1

    def drafts(self) -> Iterator[Draft]:
        """Drafts that pass their own tests, the cheapest first."""
        if outline := self._lined_up:
            for case in [case for case in outline.cases if case.run_id in self._programs][:_MOST_LIFTED]:
                yield from self._lifted(outline, self._programs[case.run_id], case)
            for case in () if self._has_teacher else outline.cases[:_PRACTICES]:
                yield from self._lifted(outline, self._practise(case), case)
        if (self._proven or self._has_teacher) and (outline := outline or self._declared()):
            yield from self._written(outline)

    def _lifted(self, outline: Draft, program: str, source: Case) -> Iterator[Draft]:
        others = [case for case in outline.cases if case is not source]
        for code in lift(program, source, others):
            skill = outline.skill.model_copy(update={"code": code})
            if not fault_in(skill) and not any(failure(code, case, self._workshop) for case in [source, *others]):
                yield Draft(skill, (source, *(case.as_held_out() for case in others)))
                return

    def _practise(self, case: Case) -> str:
        """Ask for a program for one task, which even a small model can write. The model is not told the answer."""
        prompt = render("skills/prompts/practise", case=case, files=_previews(case), sandbox=self._workshop.sandbox)
        program = program_in(self._workshop.ask(TEACHER, prompt) or "") or ""
        ok, output = self._workshop.run_python(program, case.files) if program else (False, "")
        if ok and same_answer(output.strip(), case.answer):
            self._proven[case.run_id] = program
        return program

    def _shown(self, cases: Sequence[Case]) -> list[Case]:
        """The cases that the model may see, those with a proven program first. At least two are held out."""
        ordered = sorted(cases, key=lambda case: case.run_id not in self._proven)
        return ordered[: min(_MOST_SHOWN, len(cases) - HELD_OUT)]

    def _declared(self) -> Draft | None:
        """For tasks in different wordings: ask the model for the parameters, and then for each task's arguments."""
        cases = self._open[: _MOST_SHOWN + HELD_OUT]
        prompt = render("skills/prompts/declare", cases=self._shown(cases))
        if not (reply := self._workshop.ask_for(TEACHER, prompt, _DECLARATION)):
            return None
        try:
            parameters = TypeAdapter(tuple[Parameter, ...]).validate_python(reply["parameters"])
            skill = described(str(reply["name"]), one_line(str(reply["description"]), 1024), parameters)
        except ValueError:
            return None
        filled = []
        for case in cases:
            if (arguments := fill(skill, case.task, self._workshop)) is None:
                return None
            filled.append(case.with_arguments(arguments))
        return Draft(skill, tuple(filled))

    def _written(self, outline: Draft) -> Iterator[Draft]:
        """Ask the model for the function, and for repairs if it fails the tests that the model was shown."""
        shown, previous, fault = self._shown(outline.cases), "", None
        files = "files" if any(case.files for case in outline.cases) else ""
        names = [*(parameter.name for parameter in outline.skill.parameters), *[files] * bool(files)]
        signature = f"solve({', '.join(names)})"
        examples = [(one, call_of(f"def {signature}: pass", one.arguments, one.files), _previews(one)) for one in shown]
        program = next((fenced(self._proven[case.run_id]) for case in shown if case.run_id in self._proven), "")
        about = {"skill": outline.skill, "signature": signature, "examples": examples, "program": program}
        for _ in range(1 + _REPAIRS):
            last = {"previous": fenced(previous), "fault": fault}
            prompt = render("skills/prompts/write", **about, **last, files=files, sandbox=self._workshop.sandbox)
            code = _definitions(program_in(self._workshop.ask(TEACHER, prompt) or ""))
            if not code or code == previous:
                return
            skill, previous = outline.skill.model_copy(update={"code": code}), code
            failures = (failure(code, case, self._workshop) for case in shown)
            if not (fault := fault_in(skill) or next(filter(None, failures), None)):
                unseen = [case.as_held_out() for case in outline.cases if case not in shown]
                yield Draft(skill, (*shown, *unseen))
                return


def _lined_up(cases: Sequence[Case]) -> Draft | None:
    """The tasks that have the first one's wording, with their arguments, if there are enough."""
    group = [cases[0]]
    for case in cases[1:]:
        new = (case.task, case.files) not in [(other.task, other.files) for other in group]
        if new and bool(case.files) == bool(group[0].files) and align([other.task for other in [*group, case]]):
            group.append(case)
    if len(group) < FEWEST or not (found := align([case.task for case in group])):
        return None
    filled = tuple(case.with_arguments(a) for case, a in zip(group, found[1], strict=True))
    if not (wordings := wordings_of(filled)):
        return None
    template = one_line(wordings[0].template, 900)
    words = re.sub(r"(?<=.)\{\w+\}", " ", template).replace("_", " ")
    return Draft(described(words, f"Answers tasks of the form: {template}", found[0]), filled)


def described(words: str, description: str, parameters: tuple[Parameter, ...]) -> Skill:
    """A skill without code, named and tagged from these words."""
    tags = tuple(dict.fromkeys(word for word in re.findall("[a-z]{3,15}", words.lower()) if word not in _FILLER))
    name = "-".join(tags[:4])[:56].strip("-") or "skill"
    return Skill(name=name, description=description, tags=tags[:8], parameters=parameters)


def _previews(case: Case) -> dict[str, str]:
    return {name: _preview(name, content) for name, content in case.files.items()}


def _preview(name: str, content: bytes) -> str:
    """A table as `read_table` gives it, and any other file's first lines."""
    with suppress(InputError):
        if name.lower().endswith(SUFFIXES) and (tables := read_tables(content, name)):
            return "\n".join(line for table in tables[:_MOST_SHOWN] for line in _table_preview(name, table, tables))
    text = text_of(content)
    return "(not text)" if text is None else clip("\n".join(text.split("\n")[:4]), 500)


def _table_preview(name: str, table: Table, tables: Sequence[Table]) -> list[str]:
    first = {column.name: column.values[0] for column in table.columns if column.values}
    how = "Get it with read_table, which needs no import and gives a list of dicts, cleaned and typed:"
    return [how, *describe(table, name, several=len(tables) > 1), clip(f"Its first row: {first}", 500)]


def _definitions(code: str | None) -> str:
    """The code without the example calls of `solve` that models append."""
    try:
        body = ast.parse(code or "").body
    except NOT_PYTHON:
        return code or ""
    ends = [node.end_lineno for node in body if isinstance(node, ast.FunctionDef | ast.ClassDef)]
    shows = [node.lineno for node in body if ends and node.lineno > (ends[-1] or 0) and "solve(" in ast.unparse(node)]
    return "\n".join((code or "").split("\n")[: shows[0] - 1 if shows else None]).rstrip() + "\n" if body else ""
