"""How well memory finds the right experience and the right task type. No chat model is used.

    python benchmarks/retrieval.py --data DIR

Tasks go into a real home as solved episodes, through the same log, typing and recall as a run's.
"""

import argparse
import secrets
import tempfile
from collections import Counter, defaultdict
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from evomagentic import Settings
from evomagentic.backends.storage.home import Home
from evomagentic.backends.storage.learner_store import LearnerStore
from evomagentic.backends.storage.log import Log
from evomagentic.backends.storage.type_ids import current
from evomagentic.core.episode import Episode, Outcome, TaskTypeMatch
from evomagentic.core.ledgers import Transcript, Turn
from evomagentic.core.similarity import Signature, wording
from evomagentic.evals.benchmarks.stream import load_stream
from evomagentic.learning.learners import catch_up, index_of
from evomagentic.memory.recall import Query, Recall
from evomagentic.memory.task_types import TaskTypes

# Of the BBH tasks that differ only in their number of objects, one is taken.
BBH = """causal_judgement date_understanding disambiguation_qa formal_fallacies geometric_shapes
logical_deduction_three_objects movie_recommendation multistep_arithmetic_two object_counting penguins_in_a_table
reasoning_about_colored_objects ruin_names salient_translation_error_detection snarks sports_understanding
temporal_sequences tracking_shuffled_objects_three_objects word_sorting""".split()  # noqa: SIM905
STORED, ASKED = 3, 15

# Model-written. Each is asked over the files of its kind, and needs another method.
NEAR_MISSES = {
    "revenue": ("How many orders were cancelled in the final Q2 export?", "Which product has the highest list price?"),
    "unpaid": ("How many payments bounced?", "Which account was invoiced the most in 2023, whatever it has paid?"),
    "reorder": ("How many units are reserved in the latest stock count?", "Which SKU has the highest minimum level?"),
    "expenses": ("How many claims were entered twice?", "In which currency were most of the rejected claims made?"),
    "late_deliveries": ("What is the mean delivery time of express shipments?", "Which carrier took more shipments?"),
    "errors": ("Which host runs the billing service?", "At what time was the first warning in any of the logs?"),
}


@dataclass(frozen=True)
class Item:
    kind: str
    text: str
    inputs: tuple[str, ...] = ()


class Bench:
    def __init__(self, folder):
        self.settings, self.home = Settings(home=folder), Home(folder)
        self.index = index_of(self.home, self.settings)
        self.kinds = {}

    @contextmanager
    def store(self):
        with self.home.engine.connect() as connection:
            yield LearnerStore(connection, "memory", "default", None)

    def typing(self, item):
        with self.store() as store:
            return TaskTypes(self.index).find(store, item.text, TaskTypeMatch(inputs=item.inputs))

    def add(self, item):
        turn = Turn(number=1, plan=0, agent="researcher", instruction="", result="")
        episode = Episode(
            run_id=secrets.token_hex(6),
            task=item.text,
            typing=self.typing(item),
            answer="",
            transcript=Transcript(turns=[turn]),
            learners=("task types", "memory"),
        )
        self.kinds[episode.run_id] = item.kind
        Log(self.home.engine, "default").add_episode(None, episode, Outcome(good=True, source="expected"))
        catch_up(self.home, self.settings, "default")
        return episode.typing.id

    def recalled(self, item):
        """The kind of the first experience that passes the gate, if one does."""
        query = Query(item.text, item.inputs, self.typing(item).id)
        with self.store() as store:
            found = Recall(self.index, store, query).experiences()
        return self.kinds[found[0].account.run_id] if found else None


@contextmanager
def bench(items=()):
    with tempfile.TemporaryDirectory() as folder:
        made = Bench(Path(folder))
        for item in items:
            made.add(item)
        yield made


def items_of(spec, data, count, seed):
    def inputs(example):
        files = sorted(example.details.items()) if spec == "office" else []
        return tuple(f"{name}: {content.splitlines()[0]}" for name, content in files)

    examples = load_stream(spec, data, count, seed).examples
    return [Item(e.benchmark.partition(":")[2] or e.benchmark, e.text, inputs(e)) for e in examples]


def row(name, hits, of):
    print(f"| {name} | {hits} of {of} | {hits / of:.3f} |", flush=True)


def precision(name, memory, items):
    found = [memory.recalled(item) for item in items]
    row(
        f"{name}: the first experience is of the task's kind",
        sum(f == i.kind for f, i in zip(found, items, strict=True)),
        len(items),
    )
    row(
        f"{name}: it is of another kind",
        sum(f not in (None, i.kind) for f, i in zip(found, items, strict=True)),
        len(items),
    )


def bbh(data, seed):
    items = items_of(",".join(f"bbh:{name}" for name in BBH), data, len(BBH) * (STORED + ASKED), seed)
    stored, asked = items[: len(BBH) * STORED], items[len(BBH) * STORED :]
    with bench(stored) as memory:
        precision(f"BBH, {STORED} stored of each of {len(BBH)} kinds", memory, asked)
    recalls = 0
    for unseen in (BBH[0::3], BBH[1::3], BBH[2::3]):
        with bench(item for item in items[: len(BBH) * 8] if item.kind not in unseen) as memory:
            recalls += sum(memory.recalled(item) is not None for item in asked if item.kind in unseen)
    row("BBH, a kind that is not stored: anything is recalled", recalls, len(asked))
    with bench() as memory:
        given = [memory.add(item) for item in items]
        with memory.store() as store:
            types = [current(store.connection, "default", name) for name in given]
    by_type, by_kind = defaultdict(Counter), defaultdict(Counter)
    for item, name in zip(items, types, strict=True):
        by_type[name][item.kind] += 1
        by_kind[item.kind][name] += 1
    row(
        f"BBH as one stream, {len(by_type)} types found: in its kind's main type",
        sum(max(c.values()) for c in by_kind.values()),
        len(items),
    )
    row(
        "BBH as one stream: in a type that is mostly of its kind",
        sum(max(c.values()) for c in by_type.values()),
        len(items),
    )


def office(seed):
    items = items_of("office", None, 120, seed)
    first = {item.kind: item for item in items[: len(NEAR_MISSES)]}
    reworded = [i for i in items if wording(Signature.of(i.text), Signature.of(first[i.kind].text)) < 0.5]
    last = {item.kind: item for item in items}
    misses = [Item(f"near {kind}", text, last[kind].inputs) for kind, texts in NEAR_MISSES.items() for text in texts]
    with bench(first.values()) as memory:
        precision("Office, 1 stored of each kind, reworded", memory, reworded)
        row(
            "Office, a near miss: anything is recalled",
            sum(memory.recalled(i) is not None for i in misses),
            len(misses),
        )
        for item in misses:
            memory.add(item)
        precision("Office, with the near misses stored too", memory, reworded)


def little_repeats(data, seed):
    for spec in ("gsm8k", "mmlu"):
        with bench() as memory:
            recalls = 0
            for item in items_of(spec, data, 60, seed):
                recalls += memory.recalled(item) is not None
                memory.add(item)
        row(f"{spec} as a stream: anything is recalled", recalls, 60)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--data", type=Path, help="The benchmarks' files. Default: the hub.")
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    print("| Case | Tasks | Share |\n|---|--:|--:|")
    bbh(options.data, options.seed)
    office(options.seed)
    little_repeats(options.data, options.seed)


if __name__ == "__main__":
    main()
