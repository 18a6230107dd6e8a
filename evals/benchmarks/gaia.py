"""GAIA: questions for a general assistant, some with an attachment, graded on accuracy."""

import re
import shutil
import string
from pathlib import Path

from evomagentic.backends.sandbox.protocol import Sandbox
from evomagentic.core.errors import InputError
from evomagentic.core.task import Task
from evomagentic.evals.benchmarks.data_files import Hub, Row
from evomagentic.evals.benchmarks.extraction import final_answer
from evomagentic.evals.benchmarks.protocol import Dataset, Example, Grade


class Gaia(Dataset):
    name = "gaia"
    patterns = ("validation/metadata.parquet", "validation/metadata.jsonl", "metadata.parquet", "metadata.jsonl")
    hub = Hub("gaia-benchmark/GAIA", "2023/validation/metadata.*", beside="2023/validation/*")

    def files(self) -> list[Path]:
        """One file: the hub may hold the same tasks in two formats, and again by level."""
        files = super().files()
        return [next((path for path in files if path.stem == "metadata"), files[0])]

    def example(self, row: Row, number: int, path: Path) -> Example:
        text = (
            f"{row['Question'].strip()}\n\n"
            "Answer with just a number without units, a few words, or a comma-separated list."
        )
        attachment = path.parent / Path(row["file_name"]).name if row.get("file_name") else None
        if attachment and not attachment.is_file():
            raise InputError(
                f"The attachment {attachment} is missing. Download GAIA's whole folder, not just {path.name}."
            )
        return Example(self.name, row["task_id"], text, str(row["Final answer"]), details={"attachment": attachment})

    def prepare(self, example: Example, folder: Path) -> Task:
        # A copy, because the keys lie beside the original.
        attachment = example.details["attachment"]
        files = (shutil.copyfile(attachment, folder / attachment.name),) if attachment else ()
        return Task(text=example.text, files=files)

    def grade(self, example: Example, answer: str, task: Task, sandbox: Sandbox) -> Grade:
        key, given = example.expected, final_answer(answer)
        if key == "?":
            return Grade.ungraded("The keys of GAIA's test split are not public.")
        if _number(key) is None and re.search("[,;]", key):
            wanted, items = re.split("[,;]", key), re.split("[,;\n]", given)
            return Grade.of(len(items) == len(wanted) and all(map(_same, items, wanted)))
        return Grade.of(_same(given, key, ignored=string.punctuation))


def _same(given: str, key: str, ignored: str = "") -> bool:
    if (number := _number(key)) is not None:
        return _number(re.sub("[$%,]", "", given)) == number
    table = str.maketrans("", "", ignored)
    return "".join(given.lower().split()).translate(table) == "".join(key.lower().split()).translate(table)


def _number(text: str) -> float | None:
    try:
        return float(text)
    except ValueError:
        return None
