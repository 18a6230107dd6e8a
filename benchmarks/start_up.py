"""Seconds from the command's start to its first request, on a scripted server, and for a task that a skill answers.

python benchmarks/start_up.py
"""

import os
import sys
import tempfile
import time
from pathlib import Path
from statistics import median

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))

from evomagentic import Settings, build_graph
from support import workload
from support.command import command, spawn


def first_request(server: workload.WorkloadServer, learn: str) -> float:
    asked = list[float]()
    server.before = lambda text: asked.append(time.monotonic())
    started = time.monotonic()
    spawn("run", "Double 77.", "--learn", learn, *server.flags).communicate()
    return asked[0] - started


def by_skill(server: workload.WorkloadServer) -> list[float]:
    graph, seconds = build_graph(settings=Settings(**server.settings(), single_user=True)), []
    for number in range(15):
        words, started = " ".join(workload.WORDS[number : number + 5]), time.monotonic()
        result = graph.invoke({"messages": [("user", f"Sort these words alphabetically: {words}")]})["result"]
        seconds.append(time.monotonic() - started)
        assert result.used.skill and not result.usage.calls
        time.sleep(0.2)  # Learning goes on in the background.
    return seconds


def main() -> None:
    with tempfile.TemporaryDirectory() as folder, workload.WorkloadServer() as server:
        os.chdir(folder)
        os.environ["EVOMAGENTIC_HOME"] = str(Path(folder, "home"))
        os.environ["EVOMAGENTIC_TEAM"] = "always"  # The scripted server plays the team.
        workload.write_tasks(60)
        assert command(*workload.batch_of(server, learn="auto")).code == 0
        print(f"A trusted skill, in a warm process: {median(by_skill(server)):.2f} s")
        for learn in ("none", "auto"):
            print(f"--learn {learn}: {median(first_request(server, learn) for _ in range(3)):.1f} s")


if __name__ == "__main__":
    main()
