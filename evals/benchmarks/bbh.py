"""BIG-Bench Hard: many small reasoning tasks, graded on exact match."""

import re
from collections.abc import Iterable
from pathlib import Path

from evomagentic.backends.sandbox.protocol import Sandbox
from evomagentic.core.task import Task
from evomagentic.evals.benchmarks.choices import ASK_FOR_LETTER, chosen_option, chosen_word, grade_choice
from evomagentic.evals.benchmarks.data_files import Hub, Row, read_rows
from evomagentic.evals.benchmarks.extraction import final_answer, matches_key
from evomagentic.evals.benchmarks.protocol import Dataset, Example, Grade

_VERDICTS = (("yes", "no"), ("true", "false"), ("valid", "invalid"))
_FORMS = {
    "word_sorting": "Answer with the sorted words, separated by spaces.",
    "dyck_languages": "Answer with the missing brackets, separated by spaces.",
}


class Bbh(Dataset):
    name = "bbh"
    has_subsets = True
    patterns = ("*.json", "test-*.parquet")
    hub = Hub("lukaemon/bbh", "*/test-*.parquet")

    def files(self) -> list[Path]:
        return self.of_subset({path: _task(path) for path in super().files()})

    def rows(self, path: Path) -> Iterable[Row]:
        for row in read_rows(path):
            yield from row.get("examples", [row])

    def example(self, row: Row, number: int, path: Path) -> Example:
        question, key = row["input"].strip(), row["target"].strip()
        options = dict(re.findall(r"^\(([A-Z])\) (.*)$", question, re.MULTILINE))
        words = next((pair for pair in _VERDICTS if key.lower() in pair), None)
        if options:
            form = ASK_FOR_LETTER
        elif words:
            form = f"Answer {words[0]} or {words[1]}."
        else:
            form = _FORMS.get(
                _task(path), "Give the answer as a number." if _is_number(key) else "Give just the answer."
            )
        details = {"options": options, "words": words}
        return Example(f"bbh:{_task(path)}", str(number), f"{question}\n\n{form}", key, _task(path), details)

    def grade(self, example: Example, answer: str, task: Task, sandbox: Sandbox) -> Grade:
        key, options = example.expected, example.details["options"]
        if options and re.fullmatch(r"\([A-Z]\)", key):
            return grade_choice(chosen_option(answer, options), key[1])
        if example.details["words"]:
            return grade_choice(chosen_word(answer, example.details["words"]), key)
        if _is_number(key):
            return Grade.of(matches_key(answer, key))
        return Grade.of(_sequence(final_answer(answer)) == _sequence(key))


def _task(path: Path) -> str:
    return path.parent.name if path.stem.startswith("test-") else path.stem


def _is_number(key: str) -> bool:
    return key.removeprefix("-").isdigit()


def _sequence(text: str) -> list[str]:
    """The words or brackets in order, however they are separated."""
    if not re.search(r"\w", text):
        return list("".join(text.split()))
    return [word for part in re.split(r"[\s,;]+", text.lower()) if (word := part.strip("[]'\"."))]
