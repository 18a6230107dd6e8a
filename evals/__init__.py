"""`evomagentic eval`: run benchmarks under several conditions, and report. Start with `evaluation.py`."""
