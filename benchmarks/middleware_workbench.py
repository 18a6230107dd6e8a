"""WorkBench through the graph and through the middleware: `python benchmarks/middleware_workbench.py DATA`.

Both use the skills of one import of the recorded runs, with no model, as `eval workbench --conditions skills-only`
does. A task that no skill serves is left undone. It exits with 1 unless both make the same calls for every task.
"""

import argparse
import sys
import tempfile
from pathlib import Path
from typing import Any

from langchain.agents import create_agent

from evomagentic import LearningMiddleware, Settings, build_graph, import_traces
from evomagentic.evals.benchmarks.workbench.benchmark import WorkBench
from evomagentic.evals.skills_only import NoModel


class NoAgent(NoModel):
    """`create_agent` needs a model that takes tools."""

    def bind_tools(self, tools: Any, **options: Any) -> "NoAgent":
        return self


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="As for `eval workbench --data`.")
    benchmark = WorkBench(parser.parse_args().data, seed=0)
    office, examples = benchmark.environment(), benchmark.load(None)
    tools, done = office.tools(), {}
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as home:
        settings = Settings(home=Path(home), now=office.now, learn="skills", trust_skills=True)
        import_traces([run.line for run in benchmark.recorded()], tools=tools, settings=settings)
        frozen = settings.model_copy(update={"frozen": True})
        hosts = {
            "graph": build_graph(NoModel(), tools=tools, settings=frozen),
            "middleware": create_agent(NoAgent(), tools, middleware=[LearningMiddleware(settings=frozen)]),
        }
        for name, host in hosts.items():
            done[name], grades = [], []
            for example in examples:
                office.reset(example)
                out = host.invoke({"messages": [("user", example.text)]})
                calls = [call for message in out["messages"] for call in getattr(message, "tool_calls", ())]
                done[name].append((out["result"].used.skill, [(call["name"], call["args"]) for call in calls]))
                grades += [office.grade(example, done=True)] if out["result"].used.skill else []
            right, harmful = sum(bool(grade.correct) for grade in grades), sum(bool(grade.harmful) for grade in grades)
            print(f"{name}: served {len(grades)} of {len(examples)}, {right} right, {harmful} harmful")
    differing = sum(ours != theirs for ours, theirs in zip(*done.values(), strict=True))
    print(f"Tasks in which their calls differ: {differing}")
    return int(differing > 0)


if __name__ == "__main__":
    sys.exit(main())
