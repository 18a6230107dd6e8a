"""HotpotQA: questions that join two of ten passages, graded on exact match and F1."""

import re
import string
from collections import Counter
from pathlib import Path

from evomagentic.backends.sandbox.protocol import Sandbox
from evomagentic.core.task import Task
from evomagentic.evals.benchmarks.choices import chosen_word, grade_choice
from evomagentic.evals.benchmarks.data_files import Hub, Row
from evomagentic.evals.benchmarks.extraction import final_answer
from evomagentic.evals.benchmarks.protocol import Dataset, Example, Grade


class HotpotQa(Dataset):
    name = "hotpotqa"
    patterns = ("*dev_distractor*.json", "distractor/validation-*.parquet", "validation-*.parquet")
    hub = Hub("hotpotqa/hotpot_qa", "distractor/validation-*.parquet")

    def example(self, row: Row, number: int, path: Path) -> Example:
        context = row["context"]
        if isinstance(context, dict):
            context = zip(context["title"], context["sentences"], strict=True)
        passages = "\n\n".join(f"{title}: {''.join(sentences).strip()}" for title, sentences in context)
        text = (
            f"{passages}\n\n{row['question'].strip()}\n\nAnswer with just a few words from the passages, or yes or no."
        )
        return Example(self.name, row.get("_id") or row["id"], text, row["answer"])

    def grade(self, example: Example, answer: str, task: Task, sandbox: Sandbox) -> Grade:
        stated = final_answer(answer)
        given, key = _words(stated), _words(example.expected)
        if key in (["yes"], ["no"]):
            return grade_choice(chosen_word(answer, ("yes", "no")), key[0])
        if given == key:
            return Grade.of(bool(stated))
        if given in (["yes"], ["no"], ["noanswer"]):
            return Grade.of(False)
        shared = (Counter(given) & Counter(key)).total()
        return Grade(False, 2 * shared / (len(given) + len(key)))


def _words(text: str) -> list[str]:
    return re.sub(r"\b(?:a|an|the)\b", " ", text.lower().translate(str.maketrans("", "", string.punctuation))).split()
