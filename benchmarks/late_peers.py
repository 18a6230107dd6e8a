"""The peers, as conditions that sit out a stream's first 60 tasks. They learn nothing, and take minutes for each.

evomagentic eval recurring -n 75 --out DIR \
    --conditions c0,auto,benchmarks/late_peers.py:AutoGen,benchmarks/late_peers.py:AgentFramework

The report counts the tasks sat out as wrong. Compare the rows of `grades.csv` from position 60 on.
"""

from evomagentic.core.task import Task
from evomagentic.evals.condition import Attempt, Condition
from evomagentic.evals.peers import agent_framework, autogen

SAT_OUT = 60


class _Late(Condition):
    def attempt(self, task: Task) -> Attempt:
        seen = self.home / "seen"
        seen.mkdir(parents=True, exist_ok=True)
        # By label, so that an attempt made again after a crash counts once.
        (seen / str(self.label).encode().hex()).touch()
        if len(list(seen.iterdir())) <= SAT_OUT:
            return Attempt("", status="skipped", steps=0)
        return super().attempt(task)


class AutoGen(_Late, autogen.AutoGen):
    pass


class AgentFramework(_Late, agent_framework.AgentFramework):
    pass
