"""Faults and scale, on a scripted server. The figures say nothing about a real model.

    python benchmarks/scaling.py kills|processes|workers|growth [N]

It drives the command with the tests' own workload and audit, in a temporary home. With EVOMAGENTIC_DATABASE set, that
is a new schema there.
"""

import os
import re
import secrets
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import psutil

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))

from support import workload


def kills(server: workload.WorkloadServer, count: int = 100) -> None:
    workload.audit(lines := workload.killed_again_and_again(server, count, seed=2), server)
    print(f"{count} kills, {len(lines)} results: nothing lost or doubled")


def processes(server: workload.WorkloadServer, count: int = 8, each: int = 25) -> None:
    for number in range(count):
        workload.write_tasks(each, first=each * number, path=f"{number}.jsonl")
    for process in [workload.forked(*workload.batch_of(server, f"{n}.jsonl", f"out-{n}.jsonl")) for n in range(count)]:
        process.join()
    workload.audit(lines := [line for n in range(count) for line in workload.results(f"out-{n}.jsonl")], server)
    faults = len(re.findall("could not", Path("output.log").read_text()))
    print(f"{count} processes, {len(lines)} of {count * each} results, no update lost, {faults} faults in learning")


def workers(server: workload.WorkloadServer, count: int = 16) -> None:
    """From the first request to the end, with tasks that never become a skill."""
    server.delay = 1
    for learn in ("none", "auto"):
        rates = [_rate(server, learn, number, tasks) for number, tasks in ((1, 8), (count, 8 * count))]
        print(
            f"--learn {learn}: {rates[0]:.2f} tasks/s, and {rates[1]:.2f} with {count}: {rates[1] / rates[0]:.1f} times"
        )


def _rate(server: workload.WorkloadServer, learn: str, number: int, tasks: int) -> float:
    name, asked = f"{learn}-{number}", list[float]()
    server.before = lambda text: asked.append(time.monotonic())
    workload.write_tasks(tasks, kinds=["double"])
    batch = workload.batch_of(server, out=f"{name}.jsonl", learn=learn)
    workload.forked(*batch, "--workers", number, "--namespace", name).join()
    assert [line["correct"] for line in workload.results(f"{name}.jsonl")] == [True] * tasks
    return tasks / (Path(f"{name}.jsonl").stat().st_mtime - (time.time() - time.monotonic()) - asked[0])


def growth(server: workload.WorkloadServer, count: int = 10_000) -> None:
    """One batch under `auto`. Each row's times are those of the last twentieth of the tasks."""
    workload.write_tasks(count, kinds=["sort"] * 3 + ["double"])
    child = workload.forked(*workload.batch_of(server, learn="auto"))
    process, peak, marks = psutil.Process(child.pid), 0, {}
    print("| Tasks | Wall, ms a task | CPU, ms a task | Peak memory, MB | Home, MB |\n|--:|--:|--:|--:|--:|")
    Path("output.log").touch()
    with Path("output.log").open() as log:
        while count not in marks:
            assert child.is_alive(), log.read()
            ended = [int(number) for number in re.findall(r"^\[(\d+)/", log.read(), re.MULTILINE)]
            peak = max(peak, process.memory_info().rss)
            for number in (number for number in ended if number % (step := max(count // 20, 1)) == 0):
                marks[number] = time.monotonic(), sum(process.cpu_times()[:4])
                if number % (2 * step) == 0:
                    wall, cpu = ((marks[number][n] - marks[number - step][n]) * 1000 / step for n in (0, 1))
                    print(
                        f"| {number:,} | {wall:.0f} | {cpu:.0f} | {peak / 1e6:.0f} | {_size() / 1e6:.0f} |", flush=True
                    )
            time.sleep(0.05)
    child.join()
    workload.audit(workload.results(), server)


def _size() -> int:
    found = (os.path.join(folder, name) for folder, _, names in os.walk("home") for name in names)  # noqa: PTH118
    return sum(os.path.getsize(path) for path in found if os.path.exists(path))  # noqa: PTH110, PTH202


def main() -> None:
    measures: dict[str, Callable[..., None]] = {one.__name__: one for one in (kills, processes, workers, growth)}
    if len(sys.argv) < 2 or sys.argv[1] not in measures:
        sys.exit(__doc__)
    with tempfile.TemporaryDirectory() as folder, workload.WorkloadServer() as server:
        os.chdir(folder)
        os.environ["EVOMAGENTIC_HOME"] = str(Path(folder, "home"))
        os.environ["EVOMAGENTIC_TEAM"] = "always"
        os.environ["EVOMAGENTIC_DATABASE_SCHEMA"] = f"scaling_{secrets.token_hex(4)}"
        measures[sys.argv[1]](server, *map(int, sys.argv[2:]))


if __name__ == "__main__":
    main()
