"""DROP: reading comprehension with counting and arithmetic, graded on the official exact match and F1."""

import re
import string
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

from evomagentic.backends.sandbox.protocol import Sandbox
from evomagentic.core.task import Task
from evomagentic.evals.benchmarks.data_files import Hub, Row, read_rows
from evomagentic.evals.benchmarks.extraction import final_answer, readings
from evomagentic.evals.benchmarks.protocol import Dataset, Example, Grade

_ARITHMETIC = re.compile(
    r"\b(?:more|fewer|less|longer|shorter|larger|smaller|higher|lower|differen\w+|total|combined|sum|average"
    r"|between|after|before|not)\b|n't\b",
    re.IGNORECASE,
)
_LONG_PASSAGE = 300
"""A passage with more words than this counts as hard."""

_NO_PUNCTUATION = str.maketrans("", "", string.punctuation)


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
        results = [_official_metric(spans, key) for spans in given for key in keys]
        if example.details["joined"]:
            # This layout joins a key's spans with "and".
            results += [_official_metric(spans, key[0].split(" and ")) for spans in given for key in keys]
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


def _official_metric(given: Sequence[str], key: Sequence[str]) -> tuple[bool, float]:
    """Exact match, and the mean F1 under the best pairing of spans."""
    ours, theirs = [_tokens(span) for span in given], [_tokens(span) for span in key]
    exact = set(ours) == set(theirs) and len(ours) == len(theirs)
    shorter, longer = sorted((len(ours), len(theirs)))
    scores = [[_f1(set(span), set(wanted)) for wanted in theirs] for span in ours]
    if len(ours) == shorter:
        scores = [list(column) for column in zip(*scores, strict=True)]
    return exact, round(_best_pairing(scores) / longer, 2)


def _best_pairing(scores: list[list[float]]) -> float:
    """The greatest sum that takes at most one score from each row and column. Keys have few spans."""
    best = {0: 0.0}
    for row in scores:
        for used, total in list(best.items()):
            for column, score in enumerate(row):
                if score and not used >> column & 1:
                    best[used | 1 << column] = max(best.get(used | 1 << column, 0), total + score)
    return max(best.values())


def _f1(given: set[str], wanted: set[str]) -> float:
    numbers = {token for token in wanted if _number(token)}
    if numbers and not numbers & given:
        return 0.0
    return 2 * len(given & wanted) / (len(given) + len(wanted)) if given or wanted else 1.0


def _tokens(span: str) -> tuple[str, ...]:
    words = (_number(word) or word.translate(_NO_PUNCTUATION) for word in re.split(r"[\s-]", span.lower()))
    return tuple(_number(word) or word for word in words if word not in ("", "a", "an", "the"))


def _number(word: str) -> str | None:
    try:
        return str(float(word))
    except ValueError:
        return None
