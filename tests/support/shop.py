"""A made-up shop with tools, and a small host of the learning service that records runs and serves requests."""

import itertools
import json
from datetime import datetime
from typing import NamedTuple

from langchain_core.tools import StructuredTool

from evomagentic import Settings
from evomagentic.backends.storage.home import Home
from evomagentic.backends.storage.log import Log
from evomagentic.core.episode import Episode, Outcome
from evomagentic.core.result import Used
from evomagentic.core.task import Task
from evomagentic.core.tool_spec import ToolSpec
from evomagentic.core.trace import Trace, TracedCall, TracedMessage
from evomagentic.learning.service import LearningRequest, LearningService
from evomagentic.skills.procedures.learner import Procedures
from evomagentic.skills.procedures.store import ProcedureStore

NOW = datetime(2031, 3, 12, 10, 30)


class Shop:
    """No tool is marked as read-only. An order that was not set up is late."""

    def __init__(self):
        self.orders, self.tickets, self.page = {}, {}, 100
        self.writes = []

    def look_up_order(self, order_id: int):
        """An order."""
        usual = {"id": order_id, "status": "late", "total": 20.5 + order_id % 17, "email": f"c{order_id}@mail.test"}
        return usual | self.orders.get(order_id, {})

    def search_tickets(self, customer: str):
        """A customer's tickets."""
        return self.tickets.get(customer, [])[: self.page]

    def list_tickets(self, customer: str, cursor: str = ""):
        """A customer's tickets, two at a time."""
        rows, start = self.tickets.get(customer, []), int(cursor.removeprefix("p") or 0)
        return {"tickets": rows[start : start + 2], "next": f"p{start + 2}" if rows[start + 2 :] else None}

    def refund(self, order_id: int, amount: float):
        """Pay money back."""
        self.writes.append(("refund", order_id, amount))
        return f"Refunded {amount:.2f}."

    def escalate(self, order_id: int):
        """Pass an order to a manager."""
        self.writes.append(("escalate", order_id))
        return "Escalated."

    def close_ticket(self, ticket_id: str):
        """Close a ticket."""
        self.writes.append(("close", ticket_id))
        return {"ok": True}

    def send_note(self, to: str, text: str):
        """Write to someone."""
        self.writes.append(("note", to, text))
        return "Sent."

    def book_delivery(self, order_id: int, start: str, speed: str = "standard"):
        """Arrange a delivery."""
        self.writes.append(("book", order_id, start, speed))
        return "Booked."

    def functions(self):
        return [getattr(self, name) for name in vars(Shop) if not name.startswith("_") and name != "functions"]


class Served(NamedTuple):
    run_id: str
    reply: str | None
    reason: str | None
    """None if no skill had anything to say."""
    writes: list


class Model:
    """A workshop whose model is a function of the role and the prompt. By default there is none."""

    def __init__(self):
        self.answer, self.prompts, self.said = lambda role, text: None, [], []
        self.local = False

    def say(self, text):
        self.said.append(text)

    def ask(self, role, text):
        self.prompts.append((role, text))
        return self.answer(role, text)

    def ask_for(self, role, text, schema):
        return self.ask(role, text)

    def is_local(self, role):
        return self.local


class Desk:
    def __init__(self, shop=None):
        self.shop, self.model, self.settings = shop or Shop(), Model(), Settings()
        self.home = Home.of(self.settings)
        self.service = LearningService(self.home, [Procedures(self.home)])
        self.specs = [ToolSpec.of(StructuredTool.from_function(one)) for one in self.shop.functions()]
        self._numbers = itertools.count()

    def _trace(self, request, subject="each", now=NOW, instructions=(), history=()):
        """By default, each request is another customer's."""
        number = next(self._numbers)
        return Trace(
            run_id=f"{number:012x}",
            request=request,
            time=now,
            subject=f"customer-{number}" if subject == "each" else subject,
            instructions=instructions,
            history=tuple(TracedMessage(role="user", text=text) for text in history),
        )

    def _call(self, name, args, **about):
        result = getattr(self.shop, name)(**args)
        text = result if isinstance(result, str) else json.dumps(result)
        return result, TracedCall(name=name, args=args, result=text, **about)

    def _finish(self, trace, calls, reply, good, skill=None):
        tools = tuple(spec for spec in self.specs if any(call.name == spec.name for call in calls))
        trace = trace.model_copy(update={"calls": tuple(calls), "reply": reply, "tools": tools})
        episode = Episode(run_id=trace.run_id, task=trace.request, answer=reply, used=Used(skill=skill))
        outcome = None if good is None else Outcome(good=good, source="feedback")
        self.service.record(self.settings, episode, trace, outcome)

    def record(self, request, agent, good=True, approved=None, **about):
        """`agent` is given a function that calls a tool, and returns its reply."""
        trace, calls = self._trace(request, **about), []

        def call(name, **args):
            verdict = None if name.startswith(("look", "search", "list")) else approved
            result, traced = self._call(name, args, approved=verdict, status="refused" if verdict is False else "ok")
            calls.append(traced)
            return result

        reply = agent(call)
        self._finish(trace, calls, reply if isinstance(reply, str) else "", good)
        return trace.run_id

    def judge(self, run_id, good):
        log = Log(self.home.engine, self.settings.namespace)
        log.add_outcome(log.standing(run_id).subject, run_id, Outcome(good=good, source="feedback"))
        self.service.catch_up(self.settings.namespace, None)

    def study(self):
        self.service.study(self.settings, self.model, None)
        assert not self.service.faults, self.service.faults

    def ask(self, request, **about):
        """A request that no skill finishes is not recorded."""
        trace, calls, action = self._trace(request, **about), [], None
        settings = self.settings.model_copy(update={"subject": trace.subject})
        asked = LearningRequest(trace.run_id, Task(text=request), settings, lambda name: self.model)
        self.shop.writes = []
        while action := self.service.act(asked, trace.model_copy(update={"calls": tuple(calls)}), self.specs, action):
            if not action.calls:
                break
            calls += [self._call(call.name, call.args, agent="skill")[1] for call in action.calls]
        assert not self.service.faults, self.service.faults
        if action and action.reply:
            self._finish(trace, calls, action.reply, None, action.source)
        return Served(trace.run_id, action and action.reply, action and action.reason, self.shop.writes)

    def skills(self):
        with self.home.engine.connect() as connection:
            return ProcedureStore(connection, self.settings.namespace).where()


def refunding(order_id):
    """The agent's usual way with a late order."""

    def agent(call):
        total = call("look_up_order", order_id=order_id)["total"]
        call("refund", order_id=order_id, amount=total)
        return f"I have refunded ${total:.2f} for order {order_id}."

    return agent


def desk_that_refunds(count=3, **about):
    desk = Desk()
    for order_id in range(1000, 1000 + count):
        desk.record(f"Order {order_id} is late, please refund it.", refunding(order_id), **about)
    desk.study()
    return desk
