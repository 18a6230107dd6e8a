"""Correct the team once, and see the correction used on a related task."""

from evomagentic import Settings, build_graph, feedback

graph = build_graph(settings=Settings(learn="memory"))
context = {"subject": "customer-7"}

first = graph.invoke({"messages": [("user", "Which month does Q1 start in?")]}, context=context)["result"]
feedback(first.run_id, good=False, note="Our fiscal year starts in April.")

second = graph.invoke({"messages": [("user", "Which month does Q3 start in?")]}, context=context)["result"]
print(f"{second.answer}, after recalling {len(second.used.memories)} memories")
