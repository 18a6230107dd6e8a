"""Import a made-up history, and serve new requests with what it taught. It needs no key and downloads nothing."""

import json
import tempfile
from pathlib import Path

from langchain.agents import create_agent
from langchain_core.language_models import FakeMessagesListChatModel
from langchain_core.messages import AIMessage
from langchain_core.tools import tool

from evomagentic import LearningMiddleware, Settings, approve_skill, import_traces

PROMPT = "You are the support agent of a shop."
TOTALS = {1001: 24.5, 1002: 61.0, 1003: 18.25, 1004: 42.0, 1005: 35.75, 1006: 29.0, 1007: 5400.0}


@tool
def get_order(order_id: int) -> str:
    """Look an order up."""
    return json.dumps({"order_id": order_id, "total": TOTALS[order_id], "status": "delivered"})


@tool
def refund(order_id: int, amount: float) -> str:
    """Pay money back."""
    return json.dumps({"refunded": amount})


@tool
def send_invoice(order_id: int) -> str:
    """Mail an order's invoice."""
    return json.dumps({"sent": True})


def recorded(request, calls, reply, **details):
    """A line of a file of traces, as an app would have logged it."""
    messages = [{"role": "system", "content": PROMPT}, {"role": "user", "content": request}]
    for number, (function, args) in enumerate(calls):
        call = {"id": f"call_{number}", "function": {"name": function.name, "arguments": json.dumps(args)}}
        messages.append({"role": "assistant", "tool_calls": [call]})
        messages.append({"role": "tool", "tool_call_id": call["id"], "content": function.invoke(args)})
    return json.dumps({"messages": [*messages, {"role": "assistant", "content": reply}], **details}) + "\n"


def history():
    """Four refunds that somebody confirmed, and two invoices that nobody looked at."""
    for order in (1001, 1002, 1003, 1004):
        calls = [(get_order, {"order_id": order}), (refund, {"order_id": order, "amount": TOTALS[order]})]
        reply = f"I have refunded ${TOTALS[order]:.2f} for order {order}."
        yield recorded(f"Order {order} arrived broken, please refund it.", calls, reply, good=True)
    for order in (1001, 1002):
        yield recorded(f"Send me the invoice for order {order}.", [(send_invoice, {"order_id": order})], "It is sent.")


class StandIn(FakeMessagesListChatModel):
    """Put your own chat model in its place."""

    def bind_tools(self, tools, **options):
        return self


with tempfile.TemporaryDirectory() as folder:
    settings, tools = Settings(home=Path(folder, "home"), read_only=["get_order"]), [get_order, refund, send_invoice]
    (traces := Path(folder, "last_month.jsonl")).write_text("".join(history()))
    print(import_traces(traces, tools=tools, settings=settings), end="\n\n")
    approve_skill("refund", settings=settings)  # In your own app, read `evomagentic skills review refund` first.

    learning = LearningMiddleware(settings)
    model = StandIn(responses=[AIMessage("(Your model would take it from here.)")])
    agent = create_agent(model, tools, system_prompt=PROMPT, middleware=[learning])
    for customer, request in (
        ("ann", "Order 1005 arrived broken, please refund it."),
        ("bob", "Order 1006 arrived broken, please refund half of it."),
        ("eve", "Order 1007 arrived broken, please refund it."),  # Far more than any refund that it has seen.
    ):
        result = agent.invoke({"messages": [("user", request)]}, context={"subject": customer})["result"]
        print(f"{request}\n  {result.answer}\n  Model calls: {result.usage.calls}. {result.reason}")
    learning.wait()
