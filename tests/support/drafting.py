"""Record a scripted agent's runs, draft skills from them and serve requests, with no home and no model."""

import itertools
import json
from collections import defaultdict
from datetime import datetime
from typing import NamedTuple

from evomagentic.core.tool_spec import ToolSpec
from evomagentic.core.trace import BY_SKILL, Trace, TracedCall, TracedMessage
from evomagentic.skills.induction.inducing import induce
from evomagentic.skills.induction.replay import next_step
from evomagentic.skills.induction.runs import run_of
from evomagentic.skills.wording import read

NOW = datetime(2031, 3, 12, 10, 30)
"""A Wednesday."""


class Served(NamedTuple):
    writes: list
    reply: str | None = None
    reason: str | None = None
    """Why it declined. None if it finished."""
    steps: int = 0


class Bench:
    """`reads` gives each look-up's function, and `answers` what a write gives back if that is not "Done."."""

    def __init__(self, prompt="", schemas=None, answers=None, **reads):
        self.prompt, self.reads, self.answers, self.schemas = prompt, reads, answers or {}, schemas or {}
        self.runs, self._drafts, self._numbers = [], None, itertools.count()

    def trace(self, request, subject=None, now=NOW, prompt=None, earlier=()):
        """By default, each request is another customer's."""
        number, prompt = next(self._numbers), prompt or self.prompt
        tools = [ToolSpec(name=name, read_only=True) for name in self.reads]
        tools += [ToolSpec(name=name, parameters={"properties": schema}) for name, schema in self.schemas.items()]
        about = {"subject": subject or f"customer-{number}", "instructions": (prompt,) * bool(prompt), "tools": tools}
        history = [TracedMessage(role="user", text=text) for text in earlier]
        return Trace(run_id=str(number), request=request, time=now, history=history, **about)

    def call(self, name, args, **about):
        result = self.reads.get(name, self.answers.get(name, lambda **args: "Done."))(**args)
        text = result if isinstance(result, str) else json.dumps(result, ensure_ascii=False)
        return result, TracedCall(name=name, args=args, result=text, read_only=name in self.reads, **about)

    def record(self, request, agent, good=True, together=False, **about):
        """`agent` is given an object whose methods call the tools. If it returns a text, that is its reply."""
        calls, bench = [], self

        class Tools:
            def __getattr__(self, name):
                def call(**args):
                    joins = together and calls and calls[-1].read_only == (name in bench.reads)
                    result, traced = bench.call(name, args, step=calls[-1].step if joins else len(calls))
                    calls.append(traced)
                    return result

                return call

        reply = agent(Tools())
        reply = reply if isinstance(reply, str) and reply != "Done." else ""
        trace = self.trace(request, **about).model_copy(update={"calls": tuple(calls), "reply": reply})
        self.runs.append(run_of(trace, good))
        self._drafts = None
        return self.runs[-1]

    def teach(self, wording, agent, *cases, **about):
        """One run for each case, whose values fill the wording and are given to `agent` after the tools."""
        for case in (case if isinstance(case, tuple) else (case,) for case in cases):
            self.record(wording.format(*case), lambda do, case=case: agent(do, *case), **about)
        return self

    @property
    def drafts(self):
        if self._drafts is None:
            families = defaultdict(list)
            for run in self.runs:
                families[run.family].append(run)
            self._drafts = [one for runs in families.values() for one in induce(runs, lambda templates: self.runs)]
        return self._drafts

    @property
    def skill(self):
        (draft,) = self.drafts
        return draft.skill

    def ask(self, request, skill=None, steps_left=None, **about):
        """Any draft that is for everyone and that no run contradicts serves."""
        skills = [skill] if skill else [one.skill for one in self.drafts if one.shareable and one.merit[0]]
        skill = next((one for one in skills if read(one, request) is not None), None)
        if skill is None:
            return Served([], reason="no skill is worded like it")
        trace = self.trace(request, **about)
        for step in itertools.count():
            self.last = next_step(skill, read(skill, request), trace, steps_left and steps_left - step)
            if not self.last.calls:
                break
            made = [self.call(one.name, one.args, agent=BY_SKILL, step=step)[1] for one in self.last.calls]
            trace = trace.model_copy(update={"calls": (*trace.calls, *made)})
        writes = [(call.name, *call.args.values()) for call in trace.calls if not call.read_only]
        return Served(writes, self.last.reply, None if self.last.finished else self.last.reason or None, step)


def orders(**special):
    """A look-up of orders. Each keyword gives a field: a value, or a function of the id. `odd` holds order 9001's."""

    def get_order(order_id):
        fields = {name: one(order_id) if callable(one) else one for name, one in special.items()}
        usual = {"order_id": order_id, "total": 20.5 + order_id * 7 % 40, "status": "late"} | fields
        return usual | (get_order.odd if order_id == 9001 else {})

    get_order.odd = {}
    return get_order


def refund(do, order_id):
    total = do.get_order(order_id=order_id)["total"]
    do.refund(order_id=order_id, amount=total)
    return f"I have refunded ${total:.2f} for order {order_id}."


def refunds(prompt="", count=6, **fields):
    """Orders 1200 and on, whose totals lie between 20.50 and 55.50. Order 9001's is 27.50."""
    return Bench(prompt, get_order=orders(**fields)).teach("Refund order {}.", refund, *range(1200, 1200 + count))
