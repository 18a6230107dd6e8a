"""What `LearningMiddleware` adds to a request and what it saves: `python benchmarks/middleware_desk.py`.

The model is the tests' scripted support desk, with four characters to a token. The figures say what the middleware
does, and nothing of a real model. Requests follow one another with no pause, so learning has no idle time to use.
"""

import secrets
import statistics
import sys
import tempfile
import time
from pathlib import Path

from langgraph.checkpoint.memory import InMemorySaver

from evomagentic import LearningMiddleware, Settings

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
from support.order_desk import Desk, requests

REQUESTS, LAST = 200, 50


def savings(middleware: LearningMiddleware) -> None:
    desks = {"plain agent": Desk(), "middleware": Desk(middleware)}
    print(f"The last {LAST} of {REQUESTS} unlabelled requests, each from another customer")
    for name, desk in desks.items():
        for number, (customer, text) in enumerate(requests(REQUESTS)):
            if number == REQUESTS - LAST:
                calls, tokens = len(desk.model.requests), desk.model.tokens
            desk.ask(text, customer)
        middleware.wait()
        print(f"  {name}: {len(desk.model.requests) - calls} calls, {desk.model.tokens - tokens:,} tokens")
    print(f"  the same writes: {desks['plain agent'].shop.writes == desks['middleware'].shop.writes}")


def added_time(middleware: LearningMiddleware, title: str, text: str, checkpoints: bool) -> None:
    """The two agents take turns, so that both meet the same load. The thread's own CPU time leaves learning out."""
    desks = [Desk(*given, checkpointer=InMemorySaver() if checkpoints else None) for given in ((), (middleware,))]
    seconds: list[list[tuple[float, float]]] = [[], []]
    for number in range(2000, 2100):
        for desk, taken in zip(desks, seconds, strict=True):
            started = time.perf_counter(), time.thread_time()
            desk.ask(
                text.format(number, secrets.token_urlsafe(9)),
                f"customer-{number}",
                f"{title}{number}" if checkpoints else None,
            )
            taken.append((time.perf_counter() - started[0], time.thread_time() - started[1]))
        middleware.wait()
    assert len(desks[1].model.requests) >= len(desks[0].model.requests), "A skill took some of the requests."
    plain, ours = ([1000 * statistics.median(column) for column in zip(*taken, strict=True)] for taken in seconds)
    print(f"  {title}: {ours[0] - plain[0]:.1f} ms on the clock, {ours[1] - plain[1]:.1f} ms of CPU, on {plain[1]:.1f}")


def main() -> None:
    with tempfile.TemporaryDirectory() as home:
        savings(LearningMiddleware(settings=Settings(home=Path(home))))
        print("Median time added to a request that none of those skills takes")
        middleware = LearningMiddleware(settings=Settings(home=Path(home)))
        added_time(middleware, "1 model call", "Do you sell box no. {}?", checkpoints=False)
        added_time(middleware, "2 model calls and a tool", "Has order {} left? {}", checkpoints=False)
        added_time(middleware, "the same with checkpoints", "Has order {} left? {}", checkpoints=True)


if __name__ == "__main__":
    main()
