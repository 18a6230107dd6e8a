"""The CPU time that each learner takes for a request as a home grows, with a scripted agent under the middleware.

    python benchmarks/learning_cost.py [--live 100] [SIZE ...]

The home is brought to each size by importing traces, and the live requests that follow are timed. `max_error` is set,
so that the policy trains too. `memory_growth.py` does the same for the learners that only the graph has.
"""

import argparse
import random
import sys
import tempfile
import time
from collections import Counter
from itertools import count, islice, product
from pathlib import Path

from evomagentic import Learner, LearningMiddleware, Settings, feedback, import_traces
from evomagentic.memory.learner import Memory
from evomagentic.policy.requests import RequestPolicy
from evomagentic.skills.learner import Skills
from evomagentic.skills.read_ahead.learner import ReadAhead

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
from support import order_desk

LEARNERS = (Skills, ReadAhead, Memory, RequestPolicy)
spent = Counter()


def timed(learner, name):
    hook = getattr(learner, name)

    def wrapper(*arguments):
        start = time.thread_time()
        try:
            return hook(*arguments)
        finally:
            spent[learner] += time.thread_time() - start

    setattr(learner, name, wrapper)


def one_off_requests():
    chance = random.Random(0)
    for number in count():
        yield f"customer-{number}", " ".join("".join(chance.choices("abcdefghijklmnop", k=6)) for _ in range(12))


def costs(home, requests, labelled, sizes, live):
    """At each size, the milliseconds that each learner took for a live request."""
    settings = Settings(home=home, read_only=["get_order"], max_error=0.05)
    desk, runs = order_desk.Desk(learning := LearningMiddleware(settings)), 0
    for size in sizes:
        earlier = [order_desk.chat(text, subject=subject) for subject, text in islice(requests, size - runs)]
        lines = [{**line, "good": labelled or None} for line in earlier]
        import_traces(lines, tools=desk.shop.tools, settings=settings, forecast=False)
        spent.clear()
        for subject, text in islice(requests, live):
            run_id = desk.ask(text, subject)["result"].run_id
            if labelled:
                feedback(run_id, True, settings=settings)
            learning.wait()
        runs = size + live
        yield {learner: 1000 * spent[learner] / live for learner in LEARNERS}


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("sizes", type=int, nargs="*", default=[200, 2000])
    parser.add_argument("--live", type=int, default=100)
    options = parser.parse_args()
    for learner, name in product(LEARNERS, ("recall", "act", "learn", "study")):
        if getattr(learner, name) is not getattr(Learner, name):
            timed(learner, name)
    print(f"Milliseconds for a request, after {' and '.join(map(str, options.sizes))} runs")
    for recurring, labelled in product((True, False), repeat=2):
        requests = order_desk.requests(max(options.sizes) + options.live) if recurring else one_off_requests()
        with tempfile.TemporaryDirectory() as home:
            found = list(costs(home, requests, labelled, options.sizes, options.live))
        figures = (f"{one.name} {', '.join(f'{at[one]:.1f}' for at in found)}" for one in LEARNERS)
        kind = f"{'Recurring' if recurring else 'One-off'}, {'labelled' if labelled else 'unlabelled'}"
        print(f"{kind}: {'; '.join(figures)}", flush=True)


if __name__ == "__main__":
    main()
