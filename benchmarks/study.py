"""The study's table on the default local model, in pieces of a seed each.

    python benchmarks/study.py run DATA OUT --seed 26 -n 10     one piece; run again, it goes on
    python benchmarks/study.py table                            all the pieces in docs/grades, pooled

A piece is several ordinary evaluations in one process, because the model writes several replies at once faster than in
turn. So their seconds mean nothing. Each starts from empty homes, and its grades are copied to docs/grades.
"""

import argparse
import csv
import shutil
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from statistics import fmean

from evomagentic.cli.evaluate import Design, run_evaluations
from evomagentic.evals.report.statistics import proportion

GRADES = Path(__file__).parents[1] / "docs" / "grades"
STUDY = "bare,default,c0,combined"


def run(data: Path, out: Path, seed: int, n: int) -> None:
    short, half = {"max_rounds": 2, "reply_tokens": 600}, max(n // 2, 1)
    evaluations = {
        "gsm8k": ("gsm8k", STUDY, n, {"max_rounds": 2}),
        "math": ("math", STUDY, half, short),  # Its replies are three times as long.
        **{name: (name, STUDY, n, short) for name in ("mmlu", "drop")},
        "no-options": ("gsm8k", "bare,default", 20, {}),
        "recurring": ("recurring", "default", 5 * (n // 3 or 1), short),
        "office": ("office", "default", half, short | {"max_tokens": 8000}),
    }

    def evaluate(name: str) -> None:
        stream, conditions, tasks, flags = evaluations[name]
        own_seed = seed + (name in ("no-options", "office"))  # Their tasks of seed 26 led to changes in prompts.
        design = Design(stream, out / name, data, conditions, tasks, own_seed, 1, 0, 1.0, out / "cache", False)
        if run_evaluations({**flags, "context_size": 16_384}, [design], None, None, None) == 0:
            shutil.copy(out / name / "grades.csv", GRADES / f"{name}-seed{own_seed}.csv")

    GRADES.mkdir(exist_ok=True)
    with ThreadPoolExecutor(len(evaluations)) as pool:
        list(pool.map(evaluate, evaluations))


def table() -> None:
    rows = defaultdict(list)
    for path in sorted(GRADES.glob("*-seed*.csv")):
        for row in csv.DictReader(path.read_text(encoding="utf-8-sig").splitlines()):
            rows[path.stem.rpartition("-")[0], row["condition"]].append(row)
    for (name, condition), own in rows.items():
        by_task = defaultdict(list)
        for row in own:
            by_task[row["benchmark"], row["id"]].append(int(row["correct"].lower() == "true"))
        share, right = proportion(list(by_task.values())), sum(map(sum, by_task.values()))
        tokens = fmean(int(row["tokens"]) + int(row["learning_tokens"]) for row in own)
        print(f"{name} {condition}: {right} of {len(own)} ({share.low:.0%} to {share.high:.0%}), {tokens:,.0f} tokens")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("action", choices=["run", "table"])
    parser.add_argument("folders", nargs="*", type=Path, metavar="DATA OUT")
    parser.add_argument("--seed", type=int, default=26)
    parser.add_argument("-n", type=int, default=10, help="Tasks of GSM8K, MMLU and DROP each.")
    given = parser.parse_args()
    if given.action == "run":
        run(*given.folders, given.seed, given.n)
    table()
