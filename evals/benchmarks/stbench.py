"""STBench: spatio-temporal analysis, graded on accuracy. Its prediction tasks are left out."""

import re
from pathlib import Path

from evomagentic.backends.sandbox.protocol import Sandbox
from evomagentic.core.errors import InputError
from evomagentic.core.task import Task
from evomagentic.evals.benchmarks.choices import chosen_option, chosen_word, grade_choice
from evomagentic.evals.benchmarks.data_files import Hub, Row
from evomagentic.evals.benchmarks.protocol import Dataset, Example, Grade

_VERDICTS = (("Yes", "No"), ("Normal", "Anomalous"))
_PROMPTING_FOLDERS = ("icl", "cot", "sft")
_VEHICLES = {"1": "car", "2": "bike", "3": "pedestrian"}


class StBench(Dataset):
    name = "stbench"
    has_subsets = True
    patterns = ("basic/*/*.jsonl", "*.jsonl")
    hub = Hub("LwbXc/STBench", "*.jsonl")

    def files(self) -> list[Path]:
        files = {path: path.stem for path in super().files() if path.parent.name not in _PROMPTING_FOLDERS}
        graded = [path for path in self.of_subset(files) if not path.stem.endswith("_prediction")]
        if not graded:
            raise InputError("STBench's prediction tasks measure an error, not right or wrong. Choose another task.")
        return graded

    def example(self, row: Row, number: int, path: Path) -> Example:
        # The questions are written for text completion: they end in a cue such as "Answer: Option (".
        question = re.sub(r"\s*Answer:(?!.*Answer:).{0,200}\Z", "", row["Question"], flags=re.DOTALL)
        question = question.removeprefix("Question:").strip()
        key = str(row["Answer"]).strip()
        words = next((pair for pair in _VERDICTS if key in pair), None)
        options: dict[str, str] = {}
        if words:
            form = f"Answer {words[0]} or {words[1]}."
        elif not key.isdigit():
            raise ValueError(f"its key {key[:40]!r} is neither an option's number nor a verdict")
        elif path.stem == "trajectory_classification":
            options, form = _VEHICLES, "Answer car, bike or pedestrian."
        else:
            options, form = _options(question, key), "Answer with the number of your choice."
        details = {"options": options, "words": words}
        return Example(f"stbench:{path.stem}", str(number), f"{question}\n\n{form}", key, path.stem, details)

    def grade(self, example: Example, answer: str, task: Task, sandbox: Sandbox) -> Grade:
        words, options = example.details["words"], example.details["options"]
        return grade_choice(chosen_word(answer, words) if words else chosen_option(answer, options), example.expected)


def _options(question: str, key: str) -> dict[str, str]:
    numbered = dict(re.findall(r"\((\d+)\):?\s*(\[[^\]]*\]|[^,.;()\n]*)", question))
    regions = {number: f"Region {number}" for number in re.findall(r"Region (\d+):", question)}
    for options in (numbered, regions):
        if key in options:
            return options
    return dict.fromkeys(map(str, range(max(10, int(key) + 1))), "")
