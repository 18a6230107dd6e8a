"""The study's table on the default local model, in pieces of a seed each.

    python benchmarks/study.py run DATA OUT --seed 28 -n 10     one piece; run again, it goes on
    python benchmarks/study.py table                            all the pieces in docs/grades, pooled

A piece is four ordinary evaluations that share a cache of replies, so their seconds mean nothing. Each starts from
empty homes, and its grades are copied to docs/grades.
"""

import argparse
import csv
import shutil
from collections import defaultdict
from pathlib import Path
from statistics import fmean

from evomagentic.cli.evaluate import Design, run_evaluations
from evomagentic.evals.report.statistics import proportion

GRADES = Path(__file__).parents[1] / "docs" / "grades"
STUDY = "bare,default,c0,s1,s2,s3,combined"


def run(data: Path, out: Path, seed: int, n: int, conditions: str, names: list[str]) -> None:
    flags = {"max_rounds": 2, "reply_tokens": 600, "context_size": 16_384}
    sizes = {"gsm8k": n, "math": max(n // 2, 1), "mmlu": n, "drop": n}  # MATH's replies are three times as long.

    GRADES.mkdir(exist_ok=True)
    for name in names:
        design = Design(name, out / name, data, conditions, sizes[name], seed, 1, 0, 1.0, out / "cache", False)
        if run_evaluations(flags, [design], None, None, None) == 0:
            shutil.copy(out / name / "grades.csv", GRADES / f"{name}-seed{seed}.csv")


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
    parser.add_argument("--seed", type=int, default=28)
    parser.add_argument("--conditions", default=STUDY)
    parser.add_argument("--benchmarks", default="gsm8k,mmlu,drop,math")
    parser.add_argument("-n", type=int, default=10, help="Tasks of GSM8K, MMLU and DROP each.")
    given = parser.parse_args()
    if given.action == "run":
        run(*given.folders, given.seed, given.n, given.conditions, given.benchmarks.split(","))
    table()
