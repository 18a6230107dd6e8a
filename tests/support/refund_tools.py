"""Two tools with side effects. Runs in the sample homes name this module, so it cannot be renamed."""

from langchain_core.tools import tool

MADE = []


@tool
def refund(order: int) -> str:
    """Pay an order back."""
    MADE.append(("refund", order))
    return f"Refunded, with receipt R-{order}."


@tool
def send_mail(text: str) -> str:
    """Write to the customer."""
    MADE.append(("send_mail", text))
    return "Sent."
