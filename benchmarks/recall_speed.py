"""How long typing a task and recalling for it take in a warm process. Over 20,000 experiences, that is in Chroma.

    python benchmarks/recall_speed.py 10000 100000

The home is synthetic: as many experiences as asked for, 50 to a type, and one example task for every five experiences.
Their vectors are scattered round their type's instead of embedded, which would take long. The tasks that are timed are
new, and are really embedded.
"""

import argparse
import statistics
import tempfile
import time
from pathlib import Path
from random import Random

import numpy as np
from sqlalchemy import insert

from evomagentic import Settings
from evomagentic.backends.storage import tables
from evomagentic.backends.storage.home import Home
from evomagentic.backends.storage.learner_store import LearnerStore
from evomagentic.core.episode import TaskTypeMatch
from evomagentic.core.learner import Situation
from evomagentic.core.similarity import Signature
from evomagentic.core.task import Task
from evomagentic.learning.learners import index_of
from evomagentic.memory import experiences, task_types
from evomagentic.memory.episode_summary import EpisodeSummary
from evomagentic.memory.learner import Memory

WORDS = """account amount audit balance budget carrier claim column contract count customer date delivery discount
export figure forecast invoice ledger margin month order payment price product quarter rate refund region report revenue
salary shipment stock supplier table tax total warehouse year""".split()  # noqa: SIM905
A_TYPE, TIMED = 50, 50


def task(kind, random):
    return " ".join([*Random(kind).choices(WORDS, k=20), *random.choices(WORDS, k=5)])


def fill(home, index, size):
    random, noise = Random(0), np.random.default_rng(0)
    centres = index.embedder.embed([task(kind, random) for kind in range(size // A_TYPE)])
    rows = {tables.experiences: [], tables.type_examples: [], tables.task_types: [], tables.passages: []}
    for number in range(size):
        kind, name = number // A_TYPE, f"e{number}"
        text, scope = task(kind, random), {"namespace": "default", "type": f"t{kind}"}
        signature, vector = Signature.of(text), centres[kind] + noise.normal(0, 0.015, centres.shape[1])
        way = {"worked": ("coder",), "author": "coder", "program": "print(sum(range(10)))\n" * 20}
        account = EpisodeSummary(run_id=name, task=text, signature=signature, good=True, confirmed=True, **way)
        counts = {"runs": 1, "confirmed": 1, "helped": 0, "hurt": 0, "time": number}
        about = {"id": name, "good": True, "worked": "coder", "failed": "", "account": account.model_dump()}
        rows[tables.experiences].append(scope | counts | about)
        shelves = [experiences.shelf("default", None)]
        if number % 5 == 0:
            shelves.append(task_types.shelf("default"))
            rows[tables.type_examples].append({**scope, "run_id": name, "signature": signature.model_dump()})
        if number % A_TYPE == 0:
            rows[tables.task_types].append(
                {"namespace": "default", "id": f"t{kind}", "stands_for": f"t{kind}", "named": False, "event": number}
            )
        stored = {"model": index.embedder.name, "vector": (vector / np.linalg.norm(vector)).astype("<f4").tobytes()}
        rows[tables.passages] += [
            {"id": f"{s}{name}", "shelf": s, "key": name, "text": text, **stored} for s in shelves
        ]
    with home.engine.begin() as connection:
        for table, values in rows.items():
            connection.execute(insert(table), values)


def measure(size):
    with tempfile.TemporaryDirectory() as folder:
        settings, home, random = Settings(home=folder, learn="memory"), Home(Path(folder)), Random(1)
        index, seconds, recalled = index_of(home, settings), [], 0
        fill(home, index, size)
        for _ in range(1 + TIMED):
            text, started = task(random.randrange(size // A_TYPE), random), time.perf_counter()
            with home.engine.connect() as connection:
                store = LearnerStore(connection, "memory", "default", None)
                kind = task_types.TaskTypes(index).find(store, text, TaskTypeMatch()).id
                situation = Situation("", Task(text=text), kind, (), {}, True, (), {"coder": ""}, (), True, store, None)
                advice = Memory(index, settings).recall(situation)
            seconds.append(time.perf_counter() - started)
            recalled += bool(advice) and len(seconds) > 1
    rebuild, *warm = seconds
    median, slowest = statistics.median(warm) * 1000, max(warm) * 1000
    print(f"| {size:,} | {median:.0f} | {slowest:.0f} | {recalled} of {TIMED} | {rebuild:.0f} |", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("sizes", type=int, nargs="*", default=[10_000])
    print(
        "| Experiences | Median, ms | Slowest, ms | Recalled something | Building the index, s |\n|--:|--:|--:|--:|--:|"
    )
    for size in parser.parse_args().sizes:
        measure(size)


if __name__ == "__main__":
    main()
