"""GPQA Diamond: graduate-level science questions, graded on accuracy."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from random import Random

from evomagentic.evals.benchmarks.choices import MultipleChoice
from evomagentic.evals.benchmarks.data_files import Hub, Row
from evomagentic.evals.benchmarks.protocol import Example


class Gpqa(MultipleChoice):
    name = "gpqa"
    patterns = ("gpqa_diamond.csv",)
    hub = Hub("Idavidrein/gpqa", "gpqa_diamond.csv")

    def load(self, wanted: int | None) -> list[Example]:
        """The longer half of each subject's questions counts as hard."""
        examples = super().load(wanted)
        rated = []
        for subject in sorted({example.stratum for example in examples}):
            by_length = sorted((e for e in examples if e.stratum == subject), key=lambda e: len(e.text))
            for place, example in enumerate(by_length):
                rated.append(replace(example, stratum=f"{subject}/{'easy' if place < len(by_length) // 2 else 'hard'}"))
        return rated

    def example(self, row: Row, number: int, path: Path) -> Example:
        options = [row["Correct Answer"], *(row[f"Incorrect Answer {place}"] for place in (1, 2, 3))]
        order = Random(f"{self.seed}/{number}").sample(range(4), 4)
        shuffled = [options[place] for place in order]
        key = "ABCD"[order.index(0)]
        return self.pose(row.get("Record ID") or str(number), row["Question"], shuffled, key, row["High-level domain"])

    def shares(self, examples: Sequence[Example]) -> Mapping[str, float]:
        sizes = Counter(example.stratum.rpartition("/")[0] for example in examples)
        levels = {"hard": 70, "easy": 30}
        return {
            f"{subject}/{level}": size * share for subject, size in sizes.items() for level, share in levels.items()
        }
