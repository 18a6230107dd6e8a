"""FinQA: arithmetic over a financial report, graded on the number. We also accept a percentage as a fraction."""

import re
from pathlib import Path

from evomagentic.backends.sandbox.protocol import Sandbox
from evomagentic.core.task import Task
from evomagentic.evals.benchmarks.choices import chosen_word, grade_choice
from evomagentic.evals.benchmarks.data_files import Hub, Row
from evomagentic.evals.benchmarks.extraction import final_number, numeric_answer
from evomagentic.evals.benchmarks.protocol import Dataset, Example, Grade


class FinQa(Dataset):
    name = "finqa"
    patterns = ("test.json", "test-*.parquet")
    hub = Hub("bevaya/FinQA", "data/test-*.parquet")

    def example(self, row: Row, number: int, path: Path) -> Example:
        qa = row.get("qa", row)
        key = str(qa["exe_ans"])
        table = "\n".join(" | ".join(cells) for cells in row["table"])
        before, after = (" ".join(line for line in row[part] if line != ".") for part in ("pre_text", "post_text"))
        form = "Give a number to five decimal places, with a percentage as a fraction of 1, or answer yes or no."
        text = "\n\n".join(filter(None, (before, table, after, qa["question"].strip(), form)))
        details = {"number": None if key in ("yes", "no") else float(key)}
        return Example(self.name, row["id"], text, key, details=details)

    def grade(self, example: Example, answer: str, task: Task, sandbox: Sandbox) -> Grade:
        key = example.details["number"]
        if key is None:
            return grade_choice(chosen_word(answer, ("yes", "no")), example.expected)
        given = final_number(answer)
        if given is None:
            return Grade.of(False, "The answer holds no number.")
        # Most keys give a percentage as a fraction and some do not, so an explicit one is read both ways.
        percentage = re.search(r"\d\s*(?:%|percent)\D*$", numeric_answer(answer))
        values = (given, given / 100) if percentage else (given,)
        return Grade.of(any(round(value, 5) == round(key, 5) for value in values))
