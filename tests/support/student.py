"""A scripted model that can add up digits only after it has been shown how, and that is its own teacher."""

import json
import re

from evomagentic import Settings
from evomagentic.core.task import Task
from evomagentic.graph.builder import provide
from evomagentic.graph.durable import Runner
from support.command import command
from support.routing import Stubborn
from support.scripted import done, passed, program

DIGITS = "Add up the digits of the number {}, and give only the sum."
BACKWARDS = "Spell this word backwards, in lower case: {}"
STRATEGY = "Turn the input into text and go through its characters."
WORDS = ["planet", "window", "basket", "candle", "forest", "harbor", "jacket", "magnet", "needle", "pencil", "rocket"]


def code_for(text):
    task = text.rpartition("Task: ")[2]
    if number := re.search(r"number (\d+)", task):
        return f"print(sum(map(int, str({number[1]}))))"
    word = re.search(r"case: (\w+)", task)
    return f"print({word[1]!r}[::-1])" if word else "print('unknown')"


_MARKS = {
    "Write a short Python program that computes": "program",
    "Work the task through": "reasoning",
    "how is any task of this kind solved": "strategy",
    "Give up to three rules": "principles",
    "simpler abilities": "split",
    "Does the new solution do what": "follows",
    "Choose the agent to do": "plan",
    "Is the whole task complete": "progress",
    "Does the final answer state": "verdict",
    "Does the function really compute": "review",
    "You are the coder": "coder",
    "You are the researcher": "researcher",
}
TEACHING = {"program", "reasoning", "strategy", "principles", "split"}


class Student(Stubborn):
    """`says` replaces a role's reply, with text or a function of the request."""

    says: dict = {}  # noqa: RUF012
    roles: list = []  # noqa: RUF012

    def reply(self, text):
        role = next((role for mark, role in _MARKS.items() if mark in text), "other")
        self.roles.append(role)
        suggested = re.search(r"earlier ones, reply (\{.*\})", text)
        usual = {
            "program": lambda text: program(code_for(text)),
            "strategy": json.dumps({"strategy": STRATEGY}),
            "principles": json.dumps({"principles": ["Never guess what a program can compute."]}),
            "split": json.dumps(
                {"parts": [{"name": "Reading characters", "principle": "Take one character at a time."}]}
            ),
            "plan": suggested[1] if suggested else '{"one_agent": true, "agent": "researcher"}',
            "coder": lambda text: program(code_for(text) if "For its method only" in text else "print(-1)"),
            "researcher": "0",
            "progress": done(""),
            "verdict": passed(),
            "follows": passed(),
            "review": '{"review": "It computes it.", "score": 0.9}',
        }
        reply = (usual | self.says).get(role, "I cannot.")
        return reply(text) if callable(reply) else reply

    def asked(self, role):
        return [self.sent(number) for number, other in enumerate(self.roles) if other == role]


def ask(text, key=None, *, says=None, files=(), build=None, **settings):
    """Answer, apply the key and learn, as the command does. Gives the result and the model."""
    model = Student(says=says or {})
    services = provide(model, Settings(**{"learn": "graph", **settings}), **build or {})
    runner, notices = Runner(services), []
    result = runner.study(runner.graded(runner.start(Task(text=text, files=tuple(files)), {}), key), notices.append)
    assert not services.learning.faults, (list(services.learning.faults), notices)
    return result, model


def digits(number, **given):
    return ask(DIGITS.format(number), str(sum(map(int, str(number)))), **given)


def backwards(word, **given):
    return ask(BACKWARDS.format(word), word[::-1], **given)


def graph(*flags):
    return command("memory", "graph", "--json", *flags).json


def kinds(kind, *flags):
    return [node for node in graph(*flags)["nodes"] if node["kind"] == kind]
