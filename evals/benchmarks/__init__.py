"""Benchmarks: their data, their samples and their official metrics."""
