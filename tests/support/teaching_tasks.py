"""A scripted model that can add up digits only after it has been shown how, and that is its own teacher."""

import json
import re

from evomagentic import Settings
from evomagentic.core.task import Task
from evomagentic.graph.builder import provide
from evomagentic.graph.durable import Runner
from support.command import command
from support.scripted import done, on_text, one_agent, passed, program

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


TEACHING = {"program", "reasoning", "strategy", "principles", "split"}


def _as_suggested(text):
    suggested = re.search(r"earlier ones, reply (\{.*\})", text)
    return suggested[1] if suggested else one_agent("researcher")


def teachable_model(**says):
    """A keyword replaces a role's reply, with text or a function of the request's text."""
    usual = {
        "program": lambda text: program(code_for(text)),
        "strategy": json.dumps({"strategy": STRATEGY}),
        "principles": json.dumps({"principles": ["Never guess what a program can compute."]}),
        "split": json.dumps({"parts": [{"name": "Reading characters", "principle": "Take one character at a time."}]}),
        "plan": _as_suggested,
        "coder": lambda text: program(code_for(text) if "For its method only" in text else "print(-1)"),
        "researcher": "0",
        "progress": done(""),
        "verdict": passed(),
        "follows": passed(),
        "review": '{"review": "It computes it.", "score": 0.9}',
    }
    return on_text(**usual | {"fill": "I cannot.", "otherwise": "I cannot."} | says)


def ask(text, key=None, *, says=None, files=(), build=None, **settings):
    """Answer, apply the key and learn, as the command does. Gives the result and the model."""
    model = teachable_model(**says or {})
    services = provide(model, Settings(**{"learn": "graph", "sandbox": "monty", **settings}), **build or {})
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
