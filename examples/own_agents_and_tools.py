"""Add an agent and tools. The command takes them too: --agent examples/own_agents_and_tools.py:rates."""

from typing import Any

from langchain.tools import ToolRuntime, tool

from evomagentic import Agent, build_graph

STOCK = {"acme": {"jar": 4}}


@tool
def stock(item: str, runtime: ToolRuntime[Any]) -> int:
    """How many of an item are in stock."""
    # The context is the host app's. The model neither sees it nor can choose it.
    return STOCK[runtime.context.namespace].get(item, 0)


stock.metadata = {"read_only": True}


@tool
def order(item: str, units: int) -> str:
    """Order more of an item."""
    # Not declared read-only, so no retry, replan or resume makes the same call twice.
    print(f"Ordering {units} x {item}")
    return "ordered"


rates = Agent("rates", "knows the price of shipping", lambda brief: "Shipping costs $3 an order.")

if __name__ == "__main__":
    graph = build_graph(agents=[rates], tools=[stock, order])
    task = {"messages": [("user", "Order enough of the item 'jar' to have 10, and say what shipping costs.")]}
    print(graph.invoke(task, context={"namespace": "acme"})["result"].answer)
