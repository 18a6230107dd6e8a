"""Time the import of made-up traces, and a request that a skill serves from a library of 500.

python benchmarks/procedure_speed.py import 1000
python benchmarks/procedure_speed.py import 10000
python benchmarks/procedure_speed.py serve
"""

import json
import random
import resource
import statistics
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from langchain_core.tools import BaseTool, StructuredTool

from evomagentic import Settings, build_graph, import_traces
from evomagentic.evals.skills_only import NoModel

WRITERS = [f"apply_change_{letter}" for letter in "abcdefghijklmnopqrst"]
WORDINGS = ("{0} order {2} by the {1} scheme", "Order {2} needs the {1} treatment, so {0} it")


def word(number: int) -> str:
    chance = random.Random(number)
    return "".join(chance.choice("bdfgklmnprtv") + chance.choice("aeiou") for _ in range(4))


def look_up_order(order_id: int) -> dict[str, Any]:
    """An order."""
    return {"id": order_id, "status": "open", "total": 25, "email": f"c{order_id}@mail.test"}


def tools() -> list[BaseTool]:
    def change(order_id: int, amount: float, code: str) -> str:
        """Change an order."""
        return "Changed."

    return [
        StructuredTool.from_function(look_up_order, metadata={"read_only": True}),
        *(StructuredTool.from_function(change, name=n) for n in WRITERS),
    ]


def request(kind: int, order_id: int, wording: int = 0) -> str:
    return WORDINGS[wording].format(word(kind), word(-kind - 1000), order_id)


def traces(count: int, kinds: int, one_off: float, labelled: float) -> Iterator[dict[str, Any]]:
    """Each is another customer's. A share of them are one-off requests, with an argument that nothing explains."""
    chance = random.Random(0)
    for number in range(count):
        kind, order_id = number % kinds, 1000 + number
        text, code = request(kind, order_id, number // kinds % 2), f"C{kind}"
        if chance.random() < one_off:
            text = f"{' '.join(word(chance.randrange(3000)) for _ in range(12))} order {order_id}"
            code = word(chance.randrange(10**6))
        order = look_up_order(order_id)
        write = {"order_id": order_id, "amount": order["total"], "code": code}
        messages: list[dict[str, Any]] = [{"role": "user", "content": text}]
        for name, args, result in (
            ("look_up_order", {"order_id": order_id}, json.dumps(order)),
            (WRITERS[kind % len(WRITERS)], write, "Changed."),
        ):
            call = {"id": name, "type": "function", "function": {"name": name, "arguments": json.dumps(args)}}
            messages += [
                {"role": "assistant", "tool_calls": [call]},
                {"role": "tool", "tool_call_id": name, "content": result},
            ]
        messages.append({"role": "assistant", "content": f"Order {order_id} has been changed."})
        yield {"messages": messages, "subject": f"c{number}"} | ({"good": True} if chance.random() < labelled else {})


def time_import(count: int, home: Path) -> None:
    path = home / "traces.jsonl"
    path.write_text("".join(json.dumps(line) + "\n" for line in traces(count, kinds=40, one_off=0.25, labelled=0.1)))
    wall, cpu = time.perf_counter(), time.process_time()
    report = import_traces(path, tools=tools(), settings=Settings(home=home / "home"))
    memory = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
    took = f"{time.perf_counter() - wall:.1f} s ({time.process_time() - cpu:.1f} s of CPU)"
    print(f"{report.traces} traces, {report.skills} skills: {took}, at most {memory:.0f} MB")


def time_serving(home: Path, skills: int = 500, requests: int = 100) -> None:
    settings = Settings(home=home / "home", trust_skills=True)
    report = import_traces(traces(4 * skills, skills, one_off=0, labelled=1), tools=tools(), settings=settings)
    graph, walls, cpus = build_graph(NoModel(), tools=tools(), settings=settings), [], []
    for number in range(-20, requests):
        time.sleep(0.5 if number < 0 else 0.05)  # The embedding model loads, and learning ends, in the background.
        wall, cpu = time.perf_counter(), time.process_time()
        result = graph.invoke({"messages": [("user", request(number % skills, 5000 + number))]})["result"]
        walls.append(time.perf_counter() - wall)
        cpus.append(time.process_time() - cpu)
        if not result.used.skill or result.usage.calls:
            raise SystemExit(f"Request {number} was not served by a skill alone.")
    wall, cpu = (1000 * statistics.median(times[-requests:]) for times in (walls, cpus))
    print(f"{report.skills} skills: a served request with two tool calls takes {wall:.0f} ms ({cpu:.0f} ms of CPU)")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:
        time_serving(Path(folder)) if sys.argv[1] == "serve" else time_import(int(sys.argv[2]), Path(folder))
