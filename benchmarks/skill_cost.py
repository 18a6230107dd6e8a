"""The CPU time that skills take for each request as a home grows, with a scripted agent under the middleware.

    python benchmarks/skill_cost.py [--trust] [SIZE ...]

The home is brought to each size by importing traces. Then 100 live requests are timed, one in ten of them confirmed.
"""

import sys
import tempfile
import time
from collections import Counter
from itertools import islice
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))

from evomagentic import LearningMiddleware, Settings, feedback, import_traces
from evomagentic.skills.learner import Skills
from support import order_desk

LIVE = 100
spent = Counter()


def timed(name):
    hook = getattr(Skills, name)

    def wrapper(*arguments):
        start = time.thread_time()
        try:
            return hook(*arguments)
        finally:
            spent[name] += time.thread_time() - start

    setattr(Skills, name, wrapper)


def main(arguments):
    sizes = [int(one) for one in arguments if one.isdigit()] or [200, 2000]
    for name in ("act", "learn", "study"):
        timed(name)
    with tempfile.TemporaryDirectory() as home:
        settings = Settings(home=home, learn="skills", read_only=["get_order"], trust_skills="--trust" in arguments)
        desk = order_desk.Desk(learning := LearningMiddleware(settings=settings))
        requests, runs = order_desk.requests(max(sizes) + LIVE), 0
        for size in sizes:
            spent.clear()
            lines = [order_desk.chat(text, subject=subject) for subject, text in islice(requests, size - runs)]
            import_traces(lines, tools=desk.shop.tools, settings=settings)
            print(f"Importing {len(lines):,} runs: {1000 * (spent['learn'] + spent['study']) / len(lines):.1f} ms each")
            spent.clear()
            served, runs = 0, size + LIVE
            for number, (subject, text) in enumerate(islice(requests, LIVE)):
                result = desk.ask(text, subject)["result"]
                served += bool(result.used.skill)
                if number % 10 == 0:
                    feedback(result.run_id, True, settings=settings)
                learning.wait()
            times = ", ".join(f"{name} {1000 * seconds / LIVE:.1f} ms" for name, seconds in sorted(spent.items()))
            print(f"After {size:,} runs, for each request: {times}. Skills served {served} of {LIVE}.", flush=True)


if __name__ == "__main__":
    main(sys.argv[1:])
