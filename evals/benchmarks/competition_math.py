"""MATH: competition problems, graded on mathematical equivalence."""

import re
from collections.abc import Mapping, Sequence
from pathlib import Path

from evomagentic.backends.sandbox.protocol import Sandbox
from evomagentic.core.task import Task
from evomagentic.evals.benchmarks.data_files import Hub, Row, require
from evomagentic.evals.benchmarks.equivalence import equivalent
from evomagentic.evals.benchmarks.extraction import boxed, final_latex
from evomagentic.evals.benchmarks.protocol import Dataset, Example, Grade


class Math(Dataset):
    name = "math"
    patterns = ("test.jsonl*", "test/*/*.json", "test-*.parquet", "[0-9]*.json")
    hub = Hub("HuggingFaceH4/MATH-500", "test.jsonl")

    def load(self, wanted: int | None) -> list[Example]:
        # Fail now, not after the first task has been paid for.
        require("math_verify", "Grading MATH")
        return super().load(wanted)

    def example(self, row: Row, number: int, path: Path) -> Example:
        text = f"{row['problem'].strip()}\n\nGive the answer in its simplest exact form."
        key = str(row["answer"]) if "answer" in row else _key(row["solution"])
        subject = row.get("subject") or row["type"]
        level = str(row["level"]).removeprefix("Level ")
        difficulty = {"1": "easy", "2": "easy", "4": "hard", "5": "hard"}.get(level, "medium")
        place = path.stem if path.stem.isdigit() else number
        return Example(self.name, row.get("unique_id") or f"{subject}-{place}", text, key, f"{subject}/{difficulty}")

    def shares(self, examples: Sequence[Example]) -> Mapping[str, float]:
        subjects = {example.stratum.rpartition("/")[0] for example in examples}
        return {f"{subject}/{level}": share for subject in subjects for level, share in (("hard", 10), ("easy", 4))}

    def grade(self, example: Example, answer: str, task: Task, sandbox: Sandbox) -> Grade:
        return Grade.of(equivalent(final_latex(answer), example.expected))


def _key(solution: str) -> str:
    if (key := boxed(solution)) is not None:
        return key
    if unbraced := re.findall(r"\\boxed\s+([^$\s]+)", solution):
        return str(unbraced[-1])
    raise ValueError("its solution has no boxed answer")
