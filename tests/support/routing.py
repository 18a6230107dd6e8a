"""A scripted team whose manager always picks the researcher, though only the coder can multiply."""

import re

from langchain_core.messages import AIMessage
from langchain_core.outputs import ChatGeneration, ChatResult

from evomagentic import Settings
from evomagentic.core.task import Task
from evomagentic.graph.builder import provide
from evomagentic.graph.durable import Runner
from support.command import command
from support.scripted import Scripted, done, passed, program

PRODUCT = "Multiply these two numbers, and give only the product: {} x {}"
CAPITAL = "Name the capital city of the country whose dialling code is {}."


class Stubborn(Scripted):
    replies: list = []  # noqa: RUF012
    good_at_products: str = "coder"

    def _generate(self, messages, stop=None, run_manager=None, **kwargs):
        self.requests.append(messages)
        usage = {"input_tokens": 100, "output_tokens": 10, "total_tokens": 110}
        message = AIMessage(self.reply(messages[-1].text), usage_metadata=usage)
        return ChatResult(generations=[ChatGeneration(message=message)])

    def reply(self, text):
        factors = re.findall(r"product: (\d+) x (\d+)", text)
        role = ["teacher", *re.findall(r"You are the (\w+)", text)][-1]
        if factors:
            answer = int(factors[-1][0]) * int(factors[-1][1]) + (role != self.good_at_products)
        else:
            answer = "Lima" if role == "researcher" else "Quito"
        if role == "teacher":
            return "I cannot."
        if role == "manager":
            return done("") if "Is the whole task complete?" in text else '{"one_agent": true, "agent": "researcher"}'
        return {"researcher": str(answer), "coder": program(f"print({str(answer)!r})")}.get(role, passed())


class Office:
    """Gives that team tasks, as `batch` does."""

    def __init__(self, learn="policy", build=None, **settings):
        self.model = Stubborn()
        self.services = provide(self.model, Settings(learn=learn, **settings), **build or {})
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
