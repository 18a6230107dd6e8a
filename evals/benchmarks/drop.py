"""DROP: reading comprehension with counting and arithmetic."""

import re
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

from evomagentic.backends.sandbox.protocol import Sandbox
from evomagentic.core.task import Task
from evomagentic.evals.benchmarks.drop_metric import compare
from evomagentic.evals.benchmarks.extraction import (
    final_answer,
    readings,
)
from evomagentic.evals.benchmarks.hub import Hub
from evomagentic.evals.benchmarks.protocol import Dataset, Example, Grade
from evomagentic.evals.benchmarks.rows import Row, read_rows

_ARITHMETIC = re.compile(
    r"\b(?:more|fewer|less|longer|shorter|larger|smaller|higher|lower|differen\w+|total|combined|sum|average"
    r"|between|after|before|not)\b|n't\b",
    re.IGNORECASE,
)
_LONG_PASSAGE = 300
"""In words."""


class Drop(Dataset):
    name = "drop"
    patterns = ("drop_dataset_dev.json", "drop_v0_dev.jsonl*", "drop_validation.parquet")
    hub = Hub("EleutherAI/drop", "drop_validation.parquet")

    def rows(self, path: Path) -> Iterable[Row]:
        for row in read_rows(path):
            if row and all(isinstance(section, dict) for section in row.values()):
                for section in row.values():
                    yield from ({"passage": section["passage"], **pair} for pair in section["qa_pairs"])
            else:
                yield row

    def example(self, row: Row, number: int, path: Path) -> Example:
        if "ref_text" in row:
            passage, _, question = row["context"].removeprefix("Passage:").rpartition("\nQuestion:")
            question = question.rstrip().removesuffix("Answer:")
            keys = [[key.strip()] for key in row["ref_text"].split("|")]
        else:
            passage, question = row["passage"], row["question"]
            keys = [_spans(answer) for answer in (row["answer"], *_validated(row))]
        keys = [key for key in keys if key[0]] or [[""]]
        text = (
            f"{passage.strip()}\n\n{question.strip()}\n\n"
            "Answer with just a number, a date or a few words from the passage, with semicolons between several."
        )
        # The official file repeats a few query ids.
        id = f"{number}-{row['query_id']}" if "query_id" in row else str(number)
        details = {"keys": keys, "joined": "ref_text" in row}
        return Example(self.name, id, text, "; ".join(keys[0]), _stratum(passage, question, keys[0]), details)

    def shares(self, examples: Sequence[Example]) -> Mapping[str, float]:
        return {"hard": 50, "easy": 20, "spans": 30}

    def grade(self, example: Example, answer: str, task: Task, sandbox: Sandbox) -> Grade:
        given = readings(final_answer(answer))
        keys = example.details["keys"]
        results = [compare(spans, key) for spans in given for key in keys]
        if example.details["joined"]:
            # This layout joins a key's spans with "and".
            results += [compare(spans, key[0].split(" and ")) for spans in given for key in keys]
        return Grade(any(exact for exact, _ in results), max(f1 for _, f1 in results))


def _validated(row: Row) -> list[Row]:
    answers = row.get("validated_answers") or []
    if isinstance(answers, dict):
        # Parquet stores them by column.
        return [dict(zip(answers, values, strict=True)) for values in zip(*answers.values(), strict=True)]
    return list(answers)


def _spans(answer: Row) -> list[str]:
    if answer.get("number") not in (None, ""):
        return [str(answer["number"])]
    date = answer.get("date") or {}
    return answer.get("spans") or [" ".join(filter(None, (date.get(part) for part in ("day", "month", "year"))))]


def _stratum(passage: str, question: str, key: list[str]) -> str:
    if len(key) > 1 or not re.fullmatch(r"-?[\d,]*\.?\d+", key[0]):
        return "spans"
    return "hard" if _ARITHMETIC.search(question) or len(passage.split()) > _LONG_PASSAGE else "easy"
