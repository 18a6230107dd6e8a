"""The policy across two processes, on a scripted model: a chart of reward and baseline, and the time of a decision.

The scripted manager always picks the researcher, who is right one time in five. The coder is right five times in six.

    python benchmarks/policy_restart.py CHART.svg
"""

import json
import re
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from random import Random
from statistics import median
from typing import Any

from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessage, BaseMessage
from langchain_core.outputs import ChatGeneration, ChatResult
from sqlalchemy import select

from evomagentic import Settings
from evomagentic.backends.storage.tables import rewards
from evomagentic.core.task import Task
from evomagentic.graph.builder import provide
from evomagentic.graph.durable import Runner
from evomagentic.policy.learner import Policy

RUNS = 30
GOODS = "apples bolts candles drums easels forks gloves hammers".split()  # noqa: SIM905


class Coins(BaseChatModel):
    @property
    def _llm_type(self) -> str:
        return "scripted"

    def _generate(self, messages: list[BaseMessage], *given: Any, **more: Any) -> ChatResult:
        text = messages[-1].text
        role, number = re.findall(r"You are the (\w+)", text)[-1], int(re.findall(r"(\d+) boxes", text)[0])
        answer = 12 * number + (Random(f"{role}{number}").random() > (5 / 6 if role == "coder" else 1 / 5))
        manager = {"done": True, "answer": ""} if "complete?" in text else {"one_agent": True, "agent": "researcher"}
        replies = {
            "manager": json.dumps(manager),
            "researcher": str(answer),
            "coder": f"```python\nprint({answer})\n```",
        }
        usage = {"input_tokens": len(text) // 4, "output_tokens": 20, "total_tokens": len(text) // 4 + 20}
        reply = AIMessage(replies.get(role, '{"review": "", "passed": true}'), usage_metadata=usage)
        return ChatResult(generations=[ChatGeneration(message=reply)])


def one_process(home: Path, first: int) -> dict[str, Any]:
    services = provide(Coins(), Settings(home=home, learn="policy", team="always"))
    runner, policy = Runner(services), services.learning.learners[-1]
    assert isinstance(policy, Policy)
    reroute, times = policy.reroute, []

    def timed(*given: Any) -> Any:
        started, step = time.perf_counter(), reroute(*given)
        times.append(time.perf_counter() - started)
        return step

    def baseline() -> float:
        with policy.training.network("default") as network:
            return network.baseline if network else 0.0

    policy.reroute = timed
    baselines, earned = [baseline()], []
    for number in range(first, first + RUNS):
        task = Task(text=f"How many {GOODS[number % len(GOODS)]} are in {number} boxes of a dozen each?")
        result = runner.study(runner.graded(runner.start(task, {}), str(12 * number)), print)
        with services.home.engine.connect() as connection:
            earned.append(connection.scalar(select(rewards.c.reward).filter_by(run_id=result.run_id)))
        baselines.append(baseline())
    return {"rewards": earned, "baselines": baselines, "times": times[1:]}


def chart(processes: list[dict[str, Any]]) -> str:
    def x(update: float) -> float:
        return round(50 + 570 * update / (2 * RUNS), 1)

    def y(value: float) -> float:
        return round(200 - 165 * value, 1)

    parts = ['<rect width="640" height="280" fill="#fff"/>']
    parts += [
        f'<path d="M50 {y(v)}H620" stroke="#ddd"/><text x="22" y="{y(v) + 4}">{v:.1f}</text>' for v in (0, 0.5, 1)
    ]
    parts += [f'<text x="{x(n)}" y="245" text-anchor="middle">{n}</text>' for n in range(0, 2 * RUNS + 1, 10)]
    for place, (process, colour) in enumerate(zip(processes, ("#0969da", "#8250df"), strict=True)):
        start, baselines = place * RUNS, process["baselines"]
        dots = enumerate(process["rewards"], start + 1)
        parts += [f'<circle cx="{x(n)}" cy="{y(reward)}" r="3" fill="#8893a0"/>' for n, reward in dots]
        line = " ".join(f"{x(n)},{y(value)}" for n, value in enumerate(baselines, start))
        parts.append(f'<polyline points="{line}" fill="none" stroke="{colour}" stroke-width="2.5"/>')
        label = f"Process {place + 1}: baseline from {baselines[0]:.3f} to {baselines[-1]:.3f}"
        parts.append(f'<text x="{x(start) + 8}" y="22" fill="{colour}">{label}</text>')
    parts.append(f'<path d="M{x(RUNS)} 10V228" stroke="#444" stroke-dasharray="4"/>')
    parts.append('<text x="335" y="268" text-anchor="middle">Updates. Dots are rewards. Scripted model.</text>')
    head = '<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 640 280" font-family="sans-serif" font-size="13">'
    return "\n".join([head, *parts, "</svg>\n"])


def main() -> None:
    if len(sys.argv) == 3:
        return print(json.dumps(one_process(Path(sys.argv[1]), int(sys.argv[2]))))
    with tempfile.TemporaryDirectory() as home:
        commands = ([sys.executable, __file__, home, str(first)] for first in (10, 10 + RUNS))
        processes = [json.loads(subprocess.check_output(command, text=True).splitlines()[-1]) for command in commands]
    Path(sys.argv[1]).write_text(chart(processes))
    times = processes[1]["times"]
    return print(
        f"A decision in the second process: median {1000 * median(times):.0f} ms, slowest {1000 * max(times):.0f} ms"
    )


if __name__ == "__main__":
    main()
