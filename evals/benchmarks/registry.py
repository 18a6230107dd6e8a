"""The benchmarks and streams by name. To add one, write a file like `gsm8k.py` and list it here."""

from difflib import get_close_matches
from pathlib import Path

from evomagentic.core.errors import InputError
from evomagentic.evals.benchmarks import (
    banking77,
    bbh,
    competition_math,
    drop,
    finqa,
    gaia,
    gpqa,
    gsm8k,
    hotpotqa,
    humaneval,
    medqa,
    mmlu,
    office,
    stbench,
    swebench,
    webquestions,
    wikitablequestions,
)
from evomagentic.evals.benchmarks.crafter.benchmark import Crafter
from evomagentic.evals.benchmarks.protocol import Benchmark
from evomagentic.evals.benchmarks.user_tasks import UserTasks
from evomagentic.evals.benchmarks.workbench.benchmark import WorkBench
from evomagentic.evals.replays import REPLAYS

BENCHMARKS: list[type[Benchmark]] = [
    gsm8k.Gsm8k,
    competition_math.Math,
    mmlu.Mmlu,
    gpqa.Gpqa,
    drop.Drop,
    gaia.Gaia,
    swebench.SweBench,
    bbh.Bbh,
    humaneval.HumanEval,
    wikitablequestions.WikiTableQuestions,
    hotpotqa.HotpotQa,
    finqa.FinQa,
    medqa.MedQa,
    webquestions.WebQuestions,
    stbench.StBench,
    banking77.Banking77,
    office.Office,
    WorkBench,
    Crafter,
]

MIXES = {
    "recurring": (
        "bbh:multistep_arithmetic_two",
        "bbh:word_sorting",
        "bbh:object_counting",
        "bbh:date_understanding",
        "stbench:direction_determination",
    ),
}


def names() -> list[str]:
    return [*(benchmark.name for benchmark in BENCHMARKS), *MIXES, *REPLAYS]


def resolve(spec: str, data: Path | None, seed: int) -> dict[str, Benchmark]:
    """The benchmarks that a name, a mix or a task file stands for, each under the name that messages use."""
    given = [spec] if _is_file(spec) else [part.strip() for part in spec.split(",")]
    parts = [name for part in given for name in MIXES.get(part.lower(), [part])]
    if len(set(parts)) < len(parts):
        raise InputError(f"{spec} names a part more than once. Name each part of a mix once.")
    return {part: _benchmark(part, data, seed) for part in parts}


def _benchmark(part: str, data: Path | None, seed: int) -> Benchmark:
    name, _, subset = part.partition(":")
    for benchmark in BENCHMARKS:
        if benchmark.name == name.lower().replace("-", ""):
            if subset and not benchmark.has_subsets:
                raise InputError(f"{name} has no named tasks. Leave out :{subset}.")
            return benchmark(data, seed, subset)
    if name.lower() in REPLAYS:
        raise InputError(f"{name} has no conditions to compare, and cannot be part of a mix. Evaluate it alone.")
    if _is_file(part):
        return UserTasks(Path(part).expanduser(), seed)
    close = get_close_matches(name, names(), n=1)
    way_out = f"Did you mean {close[0]}?" if close else f"Choose from: {', '.join(names())}."
    raise InputError(f"{part!r} is neither a benchmark nor a task file. {way_out}")


def _is_file(spec: str) -> bool:
    try:
        return Path(spec).expanduser().is_file()
    except (OSError, RuntimeError):
        # A long mix is too long for a file name.
        return False
