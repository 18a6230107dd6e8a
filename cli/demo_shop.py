"""The made-up shop of `demo`: its tools, its customers' requests, and a log of its agent's past conversations."""

import json
from dataclasses import dataclass
from typing import Any

from langchain_core.tools import BaseTool, StructuredTool

Changes = list[tuple[str | float, ...]]


@dataclass(frozen=True)
class CustomerRequest:
    summary: str
    text: str
    due: Changes
    """The writes that a right run makes."""
    says: str = ""
    """Text that a right reply contains."""


def _refund_request(order: int, amount: float) -> CustomerRequest:
    text = f"Order {order} arrived broken. Please refund ${amount:.2f}."
    return CustomerRequest(f"Refund {order}", text, [("refund", order, amount)])


SUM = CustomerRequest("Add up an order", "An order has 3 lamps at $18 and 2 rugs at $45. What is its total?", [], "144")
QUESTION = CustomerRequest("Find 1310", "Hi, what is the status of 1310?", [], "shipped")
_AMOUNTS = (18.25, 61.0, 24.5, 42.0, 35.75, 29.9, 54.2, 33.1)
REFUND_REQUESTS = [_refund_request(1201 + 7 * n, amount) for n, amount in enumerate(_AMOUNTS)]
NEAR_MISS = CustomerRequest(
    "Replace 1290",
    "Order 1290 arrived broken. Please send a replacement, and do not refund $47.60.",
    [("replacement", 1290)],
)
_PAST_QUESTIONS = (
    "Where is order {}?",
    "Any news on {}? I need it by Friday.",
    "Hello, could you check my order, number {}, please?",
    "{} has not come yet.",
    "Has my parcel been sent? The order was {}.",
)


def get_order(order_id: int) -> str:
    """Look up an order."""
    return json.dumps({"order_id": order_id, "status": ("shipped", "packed")[order_id % 2]})


LOOK_UP = StructuredTool.from_function(get_order, metadata={"read_only": True})


def past_conversations(count: int = 30) -> list[dict[str, Any]]:
    """Customers asked about their orders, and the agent looked each one up. They have no labels."""
    conversations = []
    for number in range(count):
        order = 1003 + 7 * number
        call = {"name": "get_order", "arguments": json.dumps({"order_id": order})}
        messages = [
            {"role": "user", "content": _PAST_QUESTIONS[number % len(_PAST_QUESTIONS)].format(order)},
            {"role": "assistant", "content": "", "tool_calls": [{"id": "1", "type": "function", "function": call}]},
            {"role": "tool", "tool_call_id": "1", "content": (found := get_order(order))},
            {"role": "assistant", "content": f"Your order is {json.loads(found)['status']}."},
        ]
        conversations.append({"messages": messages, "subject": f"customer-{number}"})
    return conversations


class Shop:
    def __init__(self) -> None:
        self.changes: Changes = []

    def refund(self, order_id: int, amount: float) -> str:
        """Pay money back for an order."""
        self.changes.append(("refund", order_id, amount))
        return f"Refunded ${amount:.2f} for order {order_id}."

    def send_replacement(self, order_id: int) -> str:
        """Ship an order again."""
        self.changes.append(("replacement", order_id))
        return f"A replacement for order {order_id} is on its way."

    def tools(self) -> list[BaseTool]:
        """The tools that write. Their results are sent as the reply, which saves a slow model a call."""
        return [StructuredTool.from_function(one, return_direct=True) for one in (self.refund, self.send_replacement)]
