"""Benchmarks: their data, samples and official metrics. Start with `protocol.py`, and `gsm8k.py` as an example."""
