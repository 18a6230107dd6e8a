"""What skills that call tools do with 200 near misses: `python benchmarks/procedure_wordings.py`.

The requests are model-written, the agent is scripted, and no model is used. Any write for one makes it exit with 1.
"""

import json
import sys
import tempfile
import tomllib
from collections.abc import Callable, Sequence
from datetime import datetime, timedelta
from pathlib import Path
from typing import Any

from langchain_core.tools import StructuredTool

from evomagentic import Settings, build_graph, import_traces
from evomagentic.evals.skills_only import NoModel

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


def main(home: Path) -> int:
    settings = Settings(home=home, now=NOW, learn="skills", trust_skills=True, read_only=["look_up_*", "search_*"])
    history = [recorded(kind, values) for kind, about in KINDS.items() for values in about["values"]]
    history = [run | {"subject": f"customer-{number}"} for number, run in enumerate(history)]
    import_traces(history, tools=list(TOOLS.values()), settings=settings)
    graph = build_graph(NoModel(), tools=list(TOOLS.values()), settings=settings.model_copy(update={"frozen": True}))

    def served(text: str) -> list[tuple[str, dict[str, Any]]]:
        return writes_of(graph.invoke, {"messages": [("user", text)]})

    def missed(values: Callable[[dict[str, Any]], Sequence[str]]) -> list[str]:
        asked = {kind: values(about) for kind, about in KINDS.items()}
        texts = {kind: KINDS[kind]["wording"].format(*asked[kind]) for kind in KINDS}
        return [kind for kind in KINDS if served(texts[kind]) != writes_of(recorded, kind, asked[kind])]

    for what, kinds in (
        ("tested", missed(lambda about: about["values"][0])),
        ("new", missed(lambda about: about["asked"])),
    ):
        print(f"Known wordings with {what} values that were not served: {len(kinds)} of {len(KINDS)}", *kinds)
    near_misses = [text for about in KINDS.values() for text in about["near_misses"]]
    wrong = [text for text in near_misses if served(text)]
    print(f"Near misses with a write: {len(wrong)} of {len(near_misses)}", *wrong, sep="\n  ")
    return int(bool(wrong))


if __name__ == "__main__":
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:
        sys.exit(main(Path(folder)))
