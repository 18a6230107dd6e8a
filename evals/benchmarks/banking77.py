"""Banking77: a bank's customers' messages, each to be filed under one of 77 intents, graded on accuracy."""

from collections.abc import Sequence
from pathlib import Path
from typing import Literal

from evomagentic.backends.sandbox.protocol import Sandbox
from evomagentic.core.task import Task
from evomagentic.core.words import words
from evomagentic.evals.benchmarks.data_files import Hub, Row, download, find_files
from evomagentic.evals.benchmarks.extraction import final_answer
from evomagentic.evals.benchmarks.protocol import Dataset, Example, Grade


class Banking77(Dataset):
    """`banking77` is the test part, and `banking77:train` the training part."""

    name = "banking77"
    has_subsets = True

    def files(self) -> list[Path]:
        part = self.subset or "test"
        if self.data is None:
            return download(self.name, Hub("mteb/banking77", f"{part}.jsonl"))
        return find_files(self.name, self.data, (f"{part}.jsonl*", f"{part}.csv", f"{part}-*.parquet"))

    def example(self, row: Row, number: int, path: Path) -> Example:
        intent = row.get("intent") or row.get("label_text") or row["category"]
        return Example(self.name, str(number), row["text"], intent)

    def load(self, wanted: int | None) -> list[Example]:
        examples = super().load(wanted)
        self._instructions = instructions([example.expected for example in examples])
        return examples

    def prepare(self, example: Example, folder: Path) -> Task:
        return Task(text=f"{self._instructions}\n\n{example.text}")

    def grade(self, example: Example, answer: str, task: Task, sandbox: Sandbox) -> Grade:
        return Grade.of(words(final_answer(answer)) == words(example.expected))


def messages(data: Path | None, part: Literal["train", "test"]) -> list[Example]:
    """One part, in the file's order. Each `text` is the customer's message, and `expected` its intent."""
    return Banking77(data, 0, part).load(None)


def instructions(intents: Sequence[str]) -> str:
    listed = ", ".join(sorted(set(intents)))
    return f"File the customer's message under one of these intents. Reply with the intent alone.\n{listed}"
