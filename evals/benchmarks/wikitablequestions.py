"""WikiTableQuestions: questions about a table, which is attached as a CSV file."""

import csv
import re
from collections.abc import Iterable
from pathlib import Path

from evomagentic.backends.sandbox.protocol import Sandbox
from evomagentic.core.errors import InputError
from evomagentic.core.task import Task
from evomagentic.evals.benchmarks.denotation import same_values
from evomagentic.evals.benchmarks.extraction import (
    final_answer,
    readings,
)
from evomagentic.evals.benchmarks.hub import Hub
from evomagentic.evals.benchmarks.protocol import Dataset, Example, Grade
from evomagentic.evals.benchmarks.rows import Row, read_cells, read_rows, read_text

_ESCAPES = {"n": "\n", "p": "|", "\\": "\\"}


class WikiTableQuestions(Dataset):
    name = "wikitablequestions"
    patterns = ("pristine-unseen-tables.tagged", "pristine-unseen-tables.tsv", "test-*.parquet")
    hub = Hub("lighteval/wikitablequestions", "*test*.parquet")

    def rows(self, path: Path) -> Iterable[Row]:
        if path.suffix not in (".tsv", ".tagged"):
            return read_rows(path)
        header, *lines = (line.split("\t") for line in read_text(path).split("\n"))
        return (dict(zip(header, line, strict=True)) for line in lines if line != [""])

    def example(self, row: Row, number: int, path: Path) -> Example:
        table: Path | list[list[str]]
        if "table" in row:
            question, keys, table = row["question"], row["answers"], [row["table"]["header"], *row["table"]["rows"]]
        else:
            question, keys, table = (
                _unescape(row["utterance"]),
                _items(row["targetValue"]),
                _table(path, row["context"]),
            )
        text = (
            f"Using the attached table.csv: {question.strip()}\n\n"
            "Answer with just the value, with semicolons between several."
        )
        canonical = _items(row["targetCanon"]) if "targetCanon" in row else None
        details = {"keys": keys, "canonical": canonical, "table": table}
        return Example(self.name, row["id"], text, "; ".join(keys), details=details)

    def prepare(self, example: Example, folder: Path) -> Task:
        table = example.details["table"]
        with (folder / "table.csv").open("w", encoding="utf-8", newline="") as file:
            csv.writer(file, lineterminator="\n").writerows(
                read_cells(table, "\\") if isinstance(table, Path) else table
            )
        return Task(text=example.text, files=(folder / "table.csv",))

    def grade(self, example: Example, answer: str, task: Task, sandbox: Sandbox) -> Grade:
        keys, canonical = example.details["keys"], example.details["canonical"]
        return Grade.of(any(same_values(items, keys, canonical) for items in readings(final_answer(answer))))


def _table(questions: Path, name: str) -> Path:
    for folder in questions.absolute().parents[:3]:
        if (folder / name).is_file():
            return folder / name
    raise InputError(
        f"The table {name} of {questions} is missing. Keep the download's csv folder beside its data folder."
    )


def _items(field: str) -> list[str]:
    return [_unescape(item) for item in field.split("|")]


def _unescape(text: str) -> str:
    return re.sub(r"\\([np\\])", lambda match: _ESCAPES[match[1]], text)
