"""What `LearningMiddleware` adds to a request and what it saves: `python benchmarks/middleware_desk.py`.

The model is the tests' scripted support desk, with four characters to a token. The figures say what the middleware
does, and nothing of a real model. Learning is given time to catch up between requests, as a real model would give it.

The savings are of the last 50 of 200 unlabelled support requests, which end in the same writes each way.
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


def savings(home: str) -> None:
    print(f"The last {LAST} of {REQUESTS} unlabelled requests, each from another customer")
    arms = {"plain agent": None, "by default": False, "with trust_skills": True}
    writes = []
    for name, trust in arms.items():
        given = [] if trust is None else [learning_in(home, name, trust)]
        desk = Desk(*given)
        for number, (customer, text) in enumerate(requests(REQUESTS)):
            if number == REQUESTS - LAST:
                calls, tokens = len(desk.model.requests), desk.model.tokens
            desk.ask(text, customer)
            for middleware in given if number % 10 == 9 else ():
                middleware.wait()
        print(f"  {name}: {len(desk.model.requests) - calls} calls, {desk.model.tokens - tokens:,} tokens")
        writes.append(desk.shop.writes)
    print(f"  the same writes: {all(made == writes[0] for made in writes)}")


def learning_in(home: str, name: str, trust: bool) -> LearningMiddleware:
    return LearningMiddleware(Settings(home=Path(home, name), read_only=["get_order"], trust_skills=trust))


def added_time(
    middleware: LearningMiddleware, title: str, text: str, checkpoints: bool = False, turns: int = 0
) -> None:
    """The two agents take turns, so that both meet the same load. The thread's own CPU time leaves learning out."""
    desks = [Desk(*given, checkpointer=InMemorySaver() if checkpoints else None) for given in ((), (middleware,))]
    seconds: list[list[tuple[float, float]]] = [[], []]
    earlier: list[object] = []
    for number in range(turns):
        given = {"messages": [*earlier, ("user", f"Has order {number} left?")]}
        earlier = desks[1].agent.invoke(given, context={"subject": title})["messages"]
    for number in range(2000, 2100):
        for desk, taken in zip(desks, seconds, strict=True):
            given = {"messages": [*earlier, ("user", text.format(number, secrets.token_urlsafe(9)))]}
            config = {"configurable": {"thread_id": f"{title}{number}"}}
            started = time.perf_counter(), time.thread_time()
            out = desk.agent.invoke(given, config, context={"subject": title if turns else f"customer-{number}"})
            taken.append((time.perf_counter() - started[0], time.thread_time() - started[1]))
        assert not out["result"].used.skill, "A skill took the request."
        middleware.wait()
    plain, ours = ([1000 * statistics.median(column) for column in zip(*taken, strict=True)] for taken in seconds)
    print(f"  {title}: {ours[0] - plain[0]:.1f} ms on the clock, {ours[1] - plain[1]:.1f} ms of CPU, on {plain[1]:.1f}")


def main() -> None:
    with tempfile.TemporaryDirectory() as home:
        savings(home)
        print("Median time added to a request that no skill takes")
        middleware = learning_in(home, "by default", trust=False)
        added_time(middleware, "a reply", "Do you sell spare boxes?")
        added_time(middleware, "a look-up and a reply", "Has order {} left? {}")
        added_time(middleware, "the same with checkpoints", "Has order {} left? {}", checkpoints=True)
        added_time(middleware, "the same as turn 50", "Has order {} left? {}", turns=49)


if __name__ == "__main__":
    main()
