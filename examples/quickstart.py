"""Give the team a task and a file. EVOMAGENTIC_MODEL chooses the model, here and in the other examples."""

import tempfile
from pathlib import Path

from evomagentic import build_graph

graph = build_graph()

with tempfile.TemporaryDirectory() as folder:
    sales = Path(folder, "sales.csv")
    sales.write_text("region,units\nnorth,17\nsouth,25\n")
    output = graph.invoke({"messages": [("user", "How many units were sold in all?")], "files": [str(sales)]})

result = output["result"]
print(result.status, result.answer)
print(f"{result.usage.calls} calls, {result.usage.tokens} tokens")
