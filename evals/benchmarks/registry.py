"""The benchmarks by name."""

from difflib import get_close_matches
from pathlib import Path

from evomagentic.core.errors import InputError
from evomagentic.evals.benchmarks import gsm8k
from evomagentic.evals.benchmarks.protocol import Benchmark

BENCHMARKS: list[type[Benchmark]] = [
    gsm8k.Gsm8k,
]


def names() -> list[str]:
    return [benchmark.name for benchmark in BENCHMARKS]


def resolve(spec: str, data: Path | None, seed: int) -> dict[str, Benchmark]:
    """The parts of a stream, by the name that messages call them."""
    known = {benchmark.name: benchmark for benchmark in BENCHMARKS}
    if spec not in known:
        close = get_close_matches(spec, names())
        raise InputError(f"There is no benchmark {spec}. Choose from: {', '.join(close or names())}.")
    return {spec: known[spec](data, seed)}
