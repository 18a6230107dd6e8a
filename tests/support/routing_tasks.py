"""A scripted team whose manager always picks the researcher, though only the coder can multiply."""

import re

from evomagentic import Settings
from evomagentic.core.task import Task
from evomagentic.graph.builder import provide
from evomagentic.graph.durable import Runner
from support.command import command
from support.scripted import done, on_text, one_agent, passed, program

PRODUCT = "Multiply these two numbers, and give only the product: {} x {}"
CAPITAL = "Name the capital city of the country whose dialling code is {}."


def answer_to(text, can_multiply, knows_capitals):
    if factors := re.findall(r"product: (\d+) x (\d+)", text):
        return str(int(factors[-1][0]) * int(factors[-1][1]) + (not can_multiply))
    return "Lima" if knows_capitals else "Quito"


def poor_manager(**says):
    usual = {
        "plan": one_agent("researcher"),
        "progress": done(""),
        "researcher": lambda text: answer_to(text, can_multiply=False, knows_capitals=True),
        "coder": lambda text: program(f"print({answer_to(text, can_multiply=True, knows_capitals=False)!r})"),
        "critic": passed(),
    }
    return on_text(**usual | {"fill": "I cannot.", "otherwise": "I cannot."} | says)


class MisroutedTeam:
    """Gives that team tasks, as `batch` does."""

    def __init__(self, learn="policy", build=None, says=None, **settings):
        self.model = poor_manager(**says or {})
        self.services = provide(self.model, Settings(**{"learn": learn, "sandbox": "monty", **settings}), **build or {})
        self.runner = Runner(self.services)
        self.notices = []

    def do(self, text, key=None):
        result = self.runner.graded(self.runner.start(Task(text=text), {}), key)
        result = self.runner.study(result, self.notices.append)
        assert not self.services.learning.faults, self.notices
        return result

    def product(self, n, graded=True):
        return self.do(PRODUCT.format(n + 11, 7), str((n + 11) * 7) if graded else None)

    def capital(self, n):
        return self.do(CAPITAL.format(n), "Lima")

    def weights(self):
        policy = next(learner for learner in self.services.learning.learners if learner.name == "policy")
        with policy.training.network(self.services.settings.namespace) as network:
            return network.state()


def shown(*flags):
    return command("policy", "show", "--json", *flags).json
