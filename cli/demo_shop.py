"""The made-up shop of `demo`: its tools, and its customers' requests."""

from dataclasses import dataclass

from langchain_core.tools import BaseTool, StructuredTool

Changes = list[tuple[str | float, ...]]


@dataclass(frozen=True)
class CustomerRequest:
    summary: str
    text: str
    due: Changes
    """What a right run does."""


def _refund_request(order: int, amount: float) -> CustomerRequest:
    text = f"Order {order} arrived broken. Please refund ${amount:.2f}."
    return CustomerRequest(f"Refund {order}", text, [("refund", order, amount)])


_AMOUNTS = (24.5, 61.0, 18.25, 42.0, 35.75, 29.9, 54.2, 33.1)
REFUND_REQUESTS = [_refund_request(1201 + 7 * n, amount) for n, amount in enumerate(_AMOUNTS)]
NEAR_MISS = CustomerRequest(
    "Replace 1290",
    "Order 1290 arrived broken. Please send a replacement, and do not refund $47.60.",
    [("replacement", 1290)],
)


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
        """Their results are the replies, which spares a slow model a call."""
        return [StructuredTool.from_function(one, return_direct=True) for one in (self.refund, self.send_replacement)]
