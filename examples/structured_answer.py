"""Get the answer as a validated pydantic value."""

from pydantic import BaseModel

from evomagentic import build_graph


class Packing(BaseModel):
    full_boxes: int
    left_over: int


graph = build_graph(response_format=Packing)
result = graph.invoke({"messages": [("user", "Pack 45 jars into boxes of 6.")]})["result"]
print(repr(result.data) if result.status == "done" else result.reason)
