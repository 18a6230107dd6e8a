"""The office stream: generated, recurring tasks over several attached files."""

import re
from pathlib import Path
from random import Random

from evomagentic.backends.sandbox.protocol import Sandbox
from evomagentic.core.errors import InputError
from evomagentic.core.task import Task
from evomagentic.evals.benchmarks.extraction import (
    final_answer,
    final_number,
)
from evomagentic.evals.benchmarks.office_kinds import KINDS
from evomagentic.evals.benchmarks.protocol import Benchmark, Example, Grade

_DEFAULT_LENGTH = 120


class Office(Benchmark):
    name = "office"
    has_subsets = True
    generated = True

    def load(self, wanted: int | None) -> list[Example]:
        """Every round has each kind once, in an order of its own."""
        if self.subset and self.subset not in KINDS:
            raise InputError(f"office has no task {self.subset}. Choose from: {', '.join(KINDS)}.")
        kinds = [self.subset] if self.subset else list(KINDS)
        examples = []
        for position in range(_DEFAULT_LENGTH if wanted is None else wanted):
            turn, place = divmod(position, len(kinds))
            kind = Random(f"{self.seed}/{turn}").sample(kinds, len(kinds))[place]
            job = KINDS[kind](Random(f"{self.seed}/{kind}/{turn}"))
            examples.append(Example(f"office:{kind}", f"{self.seed}-{turn}", job.text, job.answer, kind, job.files))
        return examples

    def prepare(self, example: Example, folder: Path) -> Task:
        for name, content in example.details.items():
            (folder / name).write_text(content, encoding="utf-8", newline="\n")
        return Task(text=example.text, files=tuple(folder / name for name in sorted(example.details)))

    def grade(self, example: Example, answer: str, task: Task, sandbox: Sandbox) -> Grade:
        if code := re.fullmatch(r"([A-Z]+)\d+", example.expected):
            return Grade.of(set(re.findall(rf"\b{code[1]}\d+\b", final_answer(answer).upper())) == {example.expected})
        given = final_number(answer)
        return Grade.of(given is not None and round(given, 2) == float(example.expected))
