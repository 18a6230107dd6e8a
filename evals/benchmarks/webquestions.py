"""WebQuestions: questions of fact, graded on the F1 of answer sets. We ignore case and punctuation."""

import re
from collections.abc import Iterable
from pathlib import Path

from evomagentic.backends.sandbox.protocol import Sandbox
from evomagentic.core.task import Task
from evomagentic.evals.benchmarks.data_files import Hub, Row
from evomagentic.evals.benchmarks.extraction import final_answer, readings
from evomagentic.evals.benchmarks.protocol import Dataset, Example, Grade


class WebQuestions(Dataset):
    name = "webquestions"
    patterns = ("main/test.json", "test.json", "webquestions.examples.test.json", "test-*.parquet")
    hub = Hub("stanfordnlp/web_questions", "data/test-*.parquet")

    def example(self, row: Row, number: int, path: Path) -> Example:
        if "targetValue" in row:
            described = re.findall(r'\(description (?:"((?:[^"\\]|\\.)*)"|([^)]*))\)', row["targetValue"])
            question, keys = row["utterance"], [re.sub(r"\\(.)", r"\1", quoted) or bare for quoted, bare in described]
        else:
            question, keys = row.get("question") or row["qText"], row["answers"]
        text = f"{question.strip()}\n\nAnswer with just the name or value, with semicolons between several."
        return Example(self.name, row.get("qId") or str(number), text, "; ".join(keys))

    def grade(self, example: Example, answer: str, task: Task, sandbox: Sandbox) -> Grade:
        keys = _names(example.expected.split(";"))
        answers = [_names(items) for items in readings(final_answer(answer))]
        f1 = max(2 * len(given & keys) / (len(given) + len(keys) or 1) for given in answers)
        return Grade(f1 == 1, f1)


def _names(items: Iterable[str]) -> set[str]:
    """The official script compares database entries. Free text needs case and punctuation set aside."""
    return {name for item in items if (name := " ".join(re.findall(r"\w+", item.casefold())))}
