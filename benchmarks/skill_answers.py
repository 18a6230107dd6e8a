"""What skills that compute an answer add to a model, on three kinds of task. Nobody approves them.

    python benchmarks/skill_answers.py --out DIR [--model SPEC]

Tasks of each kind are run with their answer keys until a skill is trusted. Six new tasks of each kind are then run
frozen, with the skills and with learn="none". Run again, it goes on.
"""

import argparse
import json
import math
import random
from datetime import date, timedelta
from pathlib import Path

from evomagentic import Settings
from evomagentic.core.task import Task
from evomagentic.graph.builder import provide
from evomagentic.graph.durable import Runner

MOST_LESSONS, TESTS = 9, 6
WORDS = "harbour lantern meadow quarry biscuit volcano saddle trumpet orchard glacier pepper ribbon falcon anchor"


def common_multiple(chance):
    factor = chance.randint(2, 9)
    a, b = (factor * one for one in chance.sample(range(5, 40), 2))
    return f"What is the least common multiple of {a} and {b}?", math.lcm(a, b)


def days_between(chance):
    start, days = date(2021, 1, 1) + timedelta(chance.randrange(900)), chance.randint(20, 400)
    return f"How many days are there from {start} to {start + timedelta(days)}?", days


def vowels(chance):
    words = " ".join(chance.sample(WORDS.split(), chance.randint(3, 5)))
    return f"Count the vowels a, e, i, o and u in these words: {words}", sum(letter in "aeiou" for letter in words)


KINDS = (common_multiple, days_between, vowels)


class Study:
    def __init__(self, out, model):
        self._settings = {"home": out / "home", "single_user": True, **({"model": model} if model else {})}
        self._file = out / "runs.jsonl"
        self.runs = [json.loads(line) for line in self._file.read_text().splitlines()] if self._file.exists() else []

    def run(self, stage, kind, number, **settings):
        name = [stage, kind.__name__, number]
        if not (done := [run for run in self.runs if run["name"] == name]):
            text, key = kind(random.Random(f"{stage == 'learning'}/{kind.__name__}/{number}"))
            runner = Runner(provide(None, Settings(**self._settings | settings)))
            result = runner.study(runner.graded(runner.start(Task(text=text), {}), str(key)), print)
            about = {"right": result.correct, "skill": result.used.skill, "tokens": result.usage.tokens}
            done = [{"name": name, **about, "learning": result.learning_usage.tokens}]
            self.runs += done
            with self._file.open("a") as file:
                print(json.dumps(done[0]), file=file)
            print(text, done[0], flush=True)
        return done[0]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--out", type=Path, required=True)
    parser.add_argument("--model")
    given = parser.parse_args()
    given.out.mkdir(parents=True, exist_ok=True)
    study = Study(given.out, given.model)
    for kind in KINDS:
        lessons = (study.run("learning", kind, number, learn="skills") for number in range(MOST_LESSONS))
        next((run for run in lessons if run["skill"] and not run["tokens"]), None)
    for stage, learn in (("with skills", "skills"), ("without", "none")):
        for number, kind in ((number, kind) for number in range(TESTS) for kind in KINDS):
            study.run(stage, kind, number, learn=learn, frozen=True)
    for stage in ("learning", "with skills", "without"):
        runs = [run for run in study.runs if run["name"][0] == stage]
        right, tokens = sum(bool(run["right"]) for run in runs), sum(run["tokens"] + run["learning"] for run in runs)
        print(f"{stage}: {right} of {len(runs)} right, {tokens:,} tokens")


if __name__ == "__main__":
    main()
