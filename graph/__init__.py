"""The LangGraph graph. Start with `builder.py`, which has `build_graph`, and `wiring.py`, which has the edges.

`durable.py` runs it with checkpoints for the command, and `served.py` is what `langgraph.json` serves.
"""
