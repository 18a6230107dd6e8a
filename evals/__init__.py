"""Benchmarks, conditions, statistics and reports."""
