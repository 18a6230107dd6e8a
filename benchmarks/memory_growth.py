"""Whether memory's work for one run stays flat as a home grows. No chat model is used.

    python benchmarks/memory_growth.py

Runs go into a real home as the graph logs them, and are typed, recalled for, learned and studied. A stand-in encoder
hashes words, since a real one costs the same for every text and would hide the rest. Times are CPU time.
"""

import argparse
import random
import secrets
import tempfile
import time
import zlib
from datetime import datetime
from pathlib import Path

import numpy as np

from evomagentic import Settings
from evomagentic.backends.index.search import Index
from evomagentic.backends.storage.home import Home
from evomagentic.core.episode import Episode, Outcome, TaskTypeMatch
from evomagentic.core.ledgers import Transcript, Turn
from evomagentic.core.trace import Trace
from evomagentic.learning.service import LearningRequest, LearningService
from evomagentic.memory.knowledge.learner import KnowledgeLearner
from evomagentic.memory.learner import Memory
from evomagentic.memory.task_types import TaskTypes

WINDOW = 100


class Hashed:
    name = "hashed"

    def embed(self, texts):
        vectors = np.zeros((len(texts), 384), np.float32)
        for row, text in enumerate(texts):
            for word in text.split():
                vectors[row, zlib.crc32(word.encode()) % 384] += 1
        return vectors / np.linalg.norm(vectors, axis=1, keepdims=True)


def costs(folder, runs, learn, recurring, labelled):
    """The seconds of recall and of learning, for each run."""
    chance, home = random.Random(0), Home(folder)
    index, settings = Index(home, Hashed()), Settings(home=folder, learn=learn, subject="ann")
    learners = [types := TaskTypes(index), memory := Memory(index, settings)]
    learners += [KnowledgeLearner(home, memory, settings, ["both"], False)] * ("graph" in settings.learning)
    service = LearningService(home, learners, types.find)

    def words(count):
        return " ".join("".join(chance.choices("abcdefghijklmnop", k=6)) for _ in range(count))

    kinds = [words(10) for _ in range(12)]
    for _ in range(runs):
        kind = chance.randrange(len(kinds))
        text, answer = (f"{kinds[kind]} {words(4)}", f"queue {kind}") if recurring else (words(14), words(2))
        trace = Trace(run_id=secrets.token_hex(6), request=text, time=datetime.now(), subject="ann", reply=answer)
        started = time.process_time()
        typing = service.classify(settings, text, TaskTypeMatch(), None)
        request = LearningRequest.of(trace, settings, task_type=typing, agents=lambda: {"assistant": ""})
        service.advise(request)
        recalled = time.process_time()
        turns = [Turn(number=1, plan=0, agent="assistant", instruction="", result=answer)]
        episode = Episode(
            run_id=trace.run_id, task=text, typing=typing, answer=answer, transcript=Transcript(turns=turns)
        )
        outcome = Outcome(good=chance.random() < 0.8, source="expected", answer=answer) if labelled else None
        service.record(settings, episode, trace, outcome)
        service.study(settings, request.workshop(""), None)
        assert not service.faults, service.faults[0]
        yield recalled - started, time.process_time() - recalled


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--runs", type=int, default=2000)
    parser.add_argument("--learn", default="memory", choices=["memory", "memory,graph"])
    options = parser.parse_args()
    runs = options.runs
    print(f"| Requests | Labelled | Recall at 200 | at {runs} | Learning at 200 | at {runs} |")
    print("|---|---|--:|--:|--:|--:|")
    for recurring, labelled in ((True, True), (False, True), (True, False), (False, False)):
        with tempfile.TemporaryDirectory() as folder:
            taken = np.array(list(costs(Path(folder), runs, options.learn, recurring, labelled))) * 1000
        early, late = taken[200 - WINDOW : 200].mean(axis=0), taken[-WINDOW:].mean(axis=0)
        figures = " | ".join(f"{value:.1f} ms" for value in (early[0], late[0], early[1], late[1]))
        print(f"| {'recur' if recurring else 'one-off'} | {'all' if labelled else 'none'} | {figures} |", flush=True)


if __name__ == "__main__":
    main()
