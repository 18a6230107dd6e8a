"""GSM8K: grade-school word problems, graded on the final number."""

from collections.abc import Mapping, Sequence
from pathlib import Path

from evomagentic.backends.sandbox.protocol import Sandbox
from evomagentic.core.task import Task
from evomagentic.evals.benchmarks.data_files import Hub, Row
from evomagentic.evals.benchmarks.extraction import matches_key
from evomagentic.evals.benchmarks.protocol import Dataset, Example, Grade


class Gsm8k(Dataset):
    name = "gsm8k"
    patterns = ("main/test-*.parquet", "test.jsonl*", "test-*.parquet")
    hub = Hub("openai/gsm8k", "main/test-*.parquet")

    def example(self, row: Row, number: int, path: Path) -> Example:
        solution, mark, key = row["answer"].rpartition("####")
        if not mark:
            raise ValueError("its answer has no ####")
        # The solutions have one sentence a line.
        sentences = len(solution.strip().splitlines())
        stratum = "hard" if sentences >= 6 else "easy" if sentences <= 3 else "medium"
        text = f"{row['question'].strip()}\n\nGive the answer as a number."
        return Example(self.name, str(number), text, key.strip().replace(",", ""), stratum)

    def shares(self, examples: Sequence[Example]) -> Mapping[str, float]:
        return {"hard": 70, "easy": 30}

    def grade(self, example: Example, answer: str, task: Task, sandbox: Sandbox) -> Grade:
        return Grade.of(matches_key(answer, example.expected))
