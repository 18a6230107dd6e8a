"""WikiTableQuestions: questions about an attached CSV table, graded on the set of values in the answer."""

import csv
import re
import unicodedata
from collections.abc import Iterable, Sequence
from contextlib import suppress
from datetime import datetime
from pathlib import Path

from evomagentic.backends.sandbox.protocol import Sandbox
from evomagentic.core.errors import InputError
from evomagentic.core.task import Task
from evomagentic.evals.benchmarks.data_files import Hub, Row, read_cells, read_rows, read_text
from evomagentic.evals.benchmarks.extraction import final_answer, readings
from evomagentic.evals.benchmarks.protocol import Dataset, Example, Grade

_ESCAPES = {"n": "\n", "p": "|", "\\": "\\"}

_PLAIN_MARKS = str.maketrans("\u2018\u2019`\u201c\u201d\u2010\u2011\u2012\u2013\u2014\u2212", "'''\"\"------")
_FOOTNOTE = re.compile(r"(?<=.)\[[^\]]*\]$|\[\d+\]$|[\u2022\u2666\u2020\u2021*#+]$|(?<=.) \([^)]*\)$", re.DOTALL)
_NUMBER = r"[$£€]?(-?(?:\d{1,3}(?:,\d{3})+|\d+)(?:\.\d+)?|-?\.\d+)(?:%|st|nd|rd|th)?"
_MONTHS = "january|february|march|april|may|june|july|august|september|october|november|december"
_UNIT = rf"(?: (?!(?:thousand|million|billion|{_MONTHS})$)[a-z]+)?"

Value = str | float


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
            question, keys = _unescape(row["utterance"]), _items(row["targetValue"])
            table = _table(path, row["context"])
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
        return Grade.of(any(_same_values(items, keys, canonical) for items in readings(final_answer(answer))))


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


def _same_values(given: Sequence[str], keys: Sequence[str], canonical: Sequence[str] | None = None) -> bool:
    """The official metric: whether an answer has the same set of strings, numbers and dates as the keys.

    `canonical` has the keys as plain numbers and ISO dates. Without it, those forms are inferred.
    """
    wanted = {_value(_normal(form), _UNIT): _normal(key) for key, form in zip(keys, canonical or keys, strict=True)}
    ours = {_value(_normal(item)): _normal(item) for item in given}
    return len(ours) == len(wanted) and all(value in ours or text in ours.values() for value, text in wanted.items())


def _value(text: str, unit: str = "") -> Value:
    if number := re.fullmatch(_NUMBER + unit, text):
        return round(float(number[1].replace(",", "")), 6)
    if year := re.fullmatch(r"(\d+)-xx-xx", text):
        return float(year[1])
    for layout in ("%B %d, %Y", "%d %B %Y", "%b %d, %Y", "%d %b %Y"):
        with suppress(ValueError):
            return datetime.strptime(text, layout).date().isoformat()
    return text


def _normal(text: str) -> str:
    """Remove accents, footnote marks, a trailing parenthesis, outer quotes, case and a final full stop."""
    text = "".join(char for char in unicodedata.normalize("NFKD", text) if unicodedata.category(char) != "Mn")
    text, before = text.translate(_PLAIN_MARKS).strip(), None
    while text != before:
        before = text
        text = re.sub(r'^"([^"]*)"$', r"\1", _FOOTNOTE.sub("", text).strip()).strip()
    return " ".join(text.removesuffix(".").lower().split())
