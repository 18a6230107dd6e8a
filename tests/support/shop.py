"""A made-up shop whose agent is a plain function, in a loop of its own under `Learning`. No model is involved."""

import itertools
import json
import re
from datetime import UTC, datetime
from typing import NamedTuple

from evomagentic import Learning, Settings, feedback
from evomagentic.backends.storage.home import Home
from evomagentic.backends.storage.traces import Traces
from evomagentic.learning.approving import opened_library
from evomagentic.skills.review import summaries

NOW = datetime(2031, 3, 12, 10, 30, tzinfo=UTC)
PROMPT = "You are the support agent of a shop."
REFUND = "Order {} is late, please refund it."
_TOOLS = {
    "look_up_order": ("An order.", {"order_id": "integer"}),
    "refund": ("Pay money back.", {"order_id": "integer", "amount": "number"}),
    "escalate": ("Pass an order to a manager.", {"order_id": "integer"}),
    "send_note": ("Write to someone.", {"to": "string", "text": "string"}),
}


def number_in(text):
    return int(re.search(r"\d+", text)[0])


def refunding(text, call):
    order = call("look_up_order", order_id=number_in(text))
    call("refund", order_id=order["id"], amount=order["total"])
    return f"I have refunded order {order['id']}."


def refusing(text, call):
    call("look_up_order", order_id=number_in(text))
    return "I cannot refund that."


def escalating(text, call):
    call("escalate", order_id=call("look_up_order", order_id=number_in(text))["id"])
    return f"A manager will look at order {number_in(text)}."


class Turn(NamedTuple):
    run_id: str
    messages: list
    writes: list
    """Each as the tool's name and its arguments' values."""
    skill_calls: int
    """The messages with calls that did not come from the agent."""
    skill_wrote: bool
    skill_replied: bool

    @property
    def reply(self):
        return self.messages[-1]["content"]


class _Wanted(Exception):
    pass


class Desk:
    """`agent`, `prompt`, `descriptions` and `orders` may be changed. `prompt` may be a function of the subject."""

    def __init__(self, agent=refunding, prompt=PROMPT, **settings):
        self.agent, self.prompt, self.orders = agent, prompt, {}
        self.descriptions = {name: description for name, (description, _) in _TOOLS.items()}
        self._numbers = itertools.count()
        self.restart(**settings)

    def restart(self, **settings):
        """Stand for another process on the same home."""
        defaults = {"learn": "skills", "single_user": False, "read_only": ["look_up_order"], "now": NOW}
        self.settings = Settings(**defaults | settings)
        self.learning = Learning(self.settings)

    @property
    def tools(self):
        types = {
            name: {key: {"type": kind} for key, kind in arguments.items()} for name, (_, arguments) in _TOOLS.items()
        }
        schemas = {name: {"type": "object", "properties": types.get(name, {})} for name in self.descriptions}
        functions = (
            {"name": n, "description": text, "parameters": schemas[n]} for n, text in self.descriptions.items()
        )
        return [{"type": "function", "function": function} for function in functions]

    def _result(self, name, args):
        if name != "look_up_order":
            return {"ok": True}
        number = args["order_id"]
        return {"id": number, "status": "late", "total": 20.5 + number % 3 * 10} | self.orders.get(number, {})

    def _agents_step(self, agent, text, made):
        def call(name, **args):
            if (name, args) not in made:
                raise _Wanted(name, args)
            return self._result(name, args)

        try:
            return {"role": "assistant", "content": agent(text, call)}
        except _Wanted as wanted:
            function = {"name": wanted.args[0], "arguments": json.dumps(wanted.args[1])}
            wish = {"id": f"call_{next(self._numbers)}", "type": "function", "function": function}
            return {"role": "assistant", "content": None, "tool_calls": [wish]}

    def ask(self, text, subject="each", after=(), agent=None, good=None, alone=False):
        """By default each request is another customer's. With `alone`, the agent takes every step."""
        subject = f"customer-{next(self._numbers)}" if subject == "each" else subject
        prompt = self.prompt(subject) if callable(self.prompt) else self.prompt
        messages = [{"role": "system", "content": prompt}, *after, {"role": "user", "content": text}]
        made, by_learning = [], []
        while messages[-1]["role"] != "assistant":
            step = None if alone else self.learning.next_step(messages, self.tools, subject=subject)
            by_learning += [step] if step else []
            messages.append(step or self._agents_step(agent or self.agent, text, made))
            for call in messages[-1].get("tool_calls") or ():
                made.append((call["function"]["name"], json.loads(call["function"]["arguments"])))
                messages.append(
                    {"role": "tool", "tool_call_id": call["id"], "content": json.dumps(self._result(*made[-1]))}
                )
        run_id = self.learning.record(messages, self.tools, subject=subject)
        self.learning.wait()
        if good is not None:
            self.label(run_id, good)
        assert not self.learning._host.learning.faults, self.learning._host.learning.faults
        names = [call["function"]["name"] for step in by_learning for call in step.get("tool_calls") or ()]
        writes = [(name, *args.values()) for name, args in made if name != "look_up_order"]
        replied = any(not step.get("tool_calls") for step in by_learning)
        return Turn(run_id, messages[1:], writes, len(names), bool(set(names) - {"look_up_order"}), replied)

    def refund(self, order_id, **options):
        return self.ask(REFUND.format(order_id), **options)

    def teach(self, count=3, good=True, start=1000, **options):
        return [self.refund(number, good=good, alone=True, **options) for number in range(start, start + count)]

    def label(self, run_id, good):
        feedback(run_id, good, settings=self.settings)

    def why(self, turn):
        with Home.of(self.settings).engine.connect() as connection:
            return Traces(connection, self.settings.namespace).get(turn.run_id).reasons["skills"]

    def skills(self):
        with opened_library(self.settings, lambda text: None) as library:
            return summaries(library.connection, library.namespace, library.trust)

    @property
    def skill(self):
        (only,) = self.skills()
        return only

    @property
    def folder(self):
        (code,) = self.settings.home.rglob("skill.py")
        return code.parent
