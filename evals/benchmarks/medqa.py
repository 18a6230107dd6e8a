"""MedQA: medical licensing questions, graded on accuracy. The hub's copy has four options, not five."""

from pathlib import Path

from evomagentic.evals.benchmarks.choices import MultipleChoice
from evomagentic.evals.benchmarks.data_files import Hub, Row
from evomagentic.evals.benchmarks.protocol import Example


class MedQa(MultipleChoice):
    name = "medqa"
    patterns = ("US/test.jsonl", "test.jsonl", "phrases_no_exclude_test.jsonl")
    hub = Hub("GBaker/MedQA-USMLE-4-options", "phrases_no_exclude_test.jsonl")

    def example(self, row: Row, number: int, path: Path) -> Example:
        options = [option for _, option in sorted(row["options"].items())]
        return self.pose(str(number), row["question"], options, row["answer_idx"])
