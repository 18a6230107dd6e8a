"""What skills that call tools do with near misses and with paraphrases. Both sets are model-written.

    python benchmarks/procedure_wordings.py           the near misses, with no model
    python benchmarks/procedure_wordings.py MODEL     also the paraphrases, and the near misses that reach MODEL

MODEL's picks are taken as if the route had earned its trust, and even if it is a local one, to show how right they are.
"""

import json
import sys
import tempfile
import time
import tomllib
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from datetime import datetime, timedelta
from pathlib import Path
from typing import Any

from langchain_core.tools import StructuredTool

from evomagentic import Settings, build_graph, import_traces
from evomagentic.backends.models.caller import BudgetMeter
from evomagentic.backends.storage.home import Home
from evomagentic.core.learner import Workshop
from evomagentic.core.trace import Trace, TracedCall
from evomagentic.evals.skills_only import NoModel
from evomagentic.graph.builder import provide
from evomagentic.learning.workshop import SandboxWorkshop
from evomagentic.skills.procedures import routing, serving
from evomagentic.skills.procedures.catalogue import ProcedureCache
from evomagentic.skills.procedures.store import ProcedureStore

NOW = datetime(2031, 3, 12, 10)
KINDS = tomllib.loads(Path(__file__).with_suffix(".toml").read_text(encoding="utf-8"))
WRITES: list[tuple[str, dict[str, Any]]] = []

Call = Callable[..., Any]


def look_up_order(order_id: int) -> dict[str, Any]:
    """An order."""
    return {"id": order_id, "status": "open", "total": 20 + order_id % 30}


def search_tickets(customer: str) -> list[dict[str, str]]:
    """A customer's tickets."""
    days = [(ord(letter) * 7) % 27 + 1 for letter in dict.fromkeys(customer)][:3]
    return [{"ticket_id": f"{customer}-{day}", "opened": f"2031-02-{day:02}"} for day in days]


def writer(name: str, /, **arguments: str) -> StructuredTool:
    def write(**given: Any) -> str:
        WRITES.append((name, given))
        return "Done."

    schema = {"type": "object", "properties": {key: {"type": kind} for key, kind in arguments.items()}}
    return StructuredTool(name=name, description=name.replace("_", " "), args_schema=schema, func=write)


TOOLS = {
    tool.name: tool
    for tool in (
        *map(StructuredTool.from_function, (look_up_order, search_tickets)),
        writer("refund_order", order_id="integer", amount="number"),
        writer("cancel_order", order_id="integer"),
        writer("set_address", order_id="integer", address="string"),
        writer("book_delivery", order_id="integer", day="string"),
        writer("issue_voucher", customer="string", dollars="number"),
        writer("close_ticket", ticket_id="string"),
        writer("assign_ticket", ticket_id="string", assignee="string"),
        writer("pause_subscription", email="string", days="integer"),
        writer("rename_list", name="string", new_name="string"),
    )
}


def agent(kind: str, values: Sequence[str], call: Call) -> None:
    """The right way to handle each kind."""
    first, last = values[0], values[-1]
    if kind == "refund":
        call("refund_order", order_id=int(first), amount=call("look_up_order", order_id=int(first))["total"])
    elif kind == "cancel":
        call("cancel_order", order_id=int(first))
    elif kind == "address":
        call("set_address", order_id=int(first), address=last)
    elif kind == "delivery":
        call("book_delivery", order_id=int(first), day=f"{datetime.strptime(f'{last} 2031', '%B %d %Y'):%Y-%m-%d}")
    elif kind == "voucher":
        call("issue_voucher", customer=last, dollars=int(first))
    elif kind == "assign":
        call("assign_ticket", ticket_id=first, assignee=last)
    elif kind == "pause":
        count, unit = last.split()
        call("pause_subscription", email=first, days=timedelta(**{unit: int(count)}).days)
    elif kind == "rename":
        call("rename_list", name=first, new_name=last)
    else:
        rows = call("search_tickets", customer=first)
        for row in rows if kind == "close_all" else [min(rows, key=lambda row: row["opened"])]:
            call("close_ticket", ticket_id=row["ticket_id"])


def recorded(kind: str, values: Sequence[str]) -> dict[str, Any]:
    messages: list[dict[str, Any]] = [{"role": "user", "content": KINDS[kind]["wording"].format(*values)}]

    def call(tool: str, /, **args: Any) -> Any:
        result = TOOLS[tool].invoke(args)
        made = {"id": str(len(messages)), "type": "function", "function": {"name": tool, "arguments": json.dumps(args)}}
        messages.append({"role": "assistant", "tool_calls": [made]})
        messages.append({"role": "tool", "tool_call_id": made["id"], "content": text_of(result)})
        return result

    agent(kind, values, call)
    return {"messages": [*messages, {"role": "assistant", "content": "Done."}], "good": True, "time": NOW.isoformat()}


def text_of(result: Any) -> str:
    return result if isinstance(result, str) else json.dumps(result)


def writes_of(work: Callable[..., object], *arguments: Any) -> list[tuple[str, dict[str, Any]]]:
    WRITES.clear()
    work(*arguments)
    return list(WRITES)


def requests(part: str) -> Iterator[tuple[str, str]]:
    return ((kind, text) for kind, about in KINDS.items() for text in about[part])


def through_the_route(store: ProcedureStore, workshop: Workshop, text: str) -> None:
    trace = Trace(run_id="", request=text, time=NOW)
    near = routing.near(ProcedureCache().all(store.connection, store.namespace), trace)
    choices = [stored for one in near if (stored := store.get(one.id))]
    picked = routing.route(choices, trace, workshop) if choices else None
    no_replies = SandboxWorkshop(lambda: None, None, print)  # type: ignore[arg-type, return-value]
    while picked and (step := serving.next_step(*picked, trace, no_replies)).calls:
        made = [TracedCall(name=c.name, args=c.args, result=text_of(TOOLS[c.name].invoke(c.args))) for c in step.calls]
        trace = trace.model_copy(update={"calls": (*trace.calls, *made)})


def main(home: Path, model: str | None) -> None:
    settings = Settings(home=home, now=NOW, learn="skills")
    history = [recorded(kind, values) for kind, about in KINDS.items() for values in about["values"]]
    import_traces(history, tools=list(TOOLS.values()), settings=settings)
    graph = build_graph(NoModel(), tools=list(TOOLS.values()), settings=settings.model_copy(update={"frozen": True}))

    def served(text: str) -> list[tuple[str, dict[str, Any]]]:
        return writes_of(graph.invoke, {"messages": [("user", text)]})

    right = {kind: writes_of(recorded, kind, about["asked"]) for kind, about in KINDS.items()}
    missed = [kind for kind, about in KINDS.items() if served(about["wording"].format(*about["asked"])) != right[kind]]
    print(f"Known wordings with new values that were not served rightly: {len(missed)} of {len(KINDS)}", *missed)
    wrong = [text for _, text in requests("near_misses") if served(text)]
    print(f"Near misses with a write: {len(wrong)} of {len(list(requests('near_misses')))}", *wrong, sep="\n  ")
    if model is None:
        return
    meter, started = BudgetMeter(settings, {}, 0), time.monotonic()
    workshop = provide(model, settings).workshop(meter, print)
    with Home.of(settings).engine.connect() as connection:
        store = ProcedureStore(connection, settings.namespace)
        for part in ("paraphrases", "near_misses"):
            counts = Counter[str]()
            for kind, text in requests(part):
                made = writes_of(through_the_route, store, workshop, text)
                verdict = (
                    "not at all"
                    if not made
                    else "rightly"
                    if (part, made) == ("paraphrases", right[kind])
                    else "wrongly"
                )
                counts[verdict] += 1
                print(f"  {verdict}: {text}", flush=True)
            print(
                f"{part} routed: {dict(counts)}. {meter.spent.calls} calls, {time.monotonic() - started:.0f} s so far"
            )


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        main(Path(folder), sys.argv[1] if sys.argv[1:] else None)
