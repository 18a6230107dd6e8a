"""MMLU: exam questions, graded on accuracy. A sample draws from 18 of its 57 subjects."""

from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

from evomagentic.evals.benchmarks.choices import MultipleChoice
from evomagentic.evals.benchmarks.data_files import Hub, Row, read_cells, read_rows
from evomagentic.evals.benchmarks.protocol import Example

# Of 100 sampled questions, how many each subject gets.
SHARES = {
    "professional_law": 10,
    "medical_genetics": 8,
    "abstract_algebra": 7,
    "college_chemistry": 7,
    "college_mathematics": 7,
    "college_physics": 7,
    "formal_logic": 7,
    "econometrics": 6,
    "machine_learning": 6,
    "professional_accounting": 6,
    "professional_medicine": 6,
    "college_computer_science": 5,
    "high_school_biology": 3,
    "high_school_geography": 3,
    "high_school_psychology": 3,
    "marketing": 3,
    "nutrition": 3,
    "world_religions": 3,
}


class Mmlu(MultipleChoice):
    name = "mmlu"
    patterns = ("*_test.csv", "all/test-*.parquet", "test-*.parquet")
    hub = Hub("cais/mmlu", "all/test-*.parquet")

    def rows(self, path: Path) -> Iterable[Row]:
        if path.suffix != ".csv":
            yield from read_rows(path)
            return
        for cells in read_cells(path):
            if len(cells) != 6:
                raise ValueError(f"it has {len(cells)} cells, not a question, four options and a letter")
            subject = path.stem.rpartition("_")[0] or path.stem
            yield {"question": cells[0], "choices": cells[1:5], "answer": cells[5].strip(), "subject": subject}

    def example(self, row: Row, number: int, path: Path) -> Example:
        key = "ABCD"[row["answer"]] if isinstance(row["answer"], int) else row["answer"]
        return self.pose(f"{row['subject']}-{number}", row["question"], row["choices"], key, row["subject"])

    def shares(self, examples: Sequence[Example]) -> Mapping[str, float]:
        return SHARES
