"""Learners that stand in for the built-in ones, so that a host can be tested without learning anything first."""

from evomagentic import Learner
from evomagentic.core.learner import Action, PlannedCall


class Stepping(Learner):
    """`step` is given each situation. Like a built-in learner, it is asked before every model call."""

    __module__ = "evomagentic.stand_in"

    def __init__(self, step, name="stepping"):
        self.step, self._name, self.situations = step, name, []

    @property
    def name(self):
        return self._name

    def act(self, situation):
        self.situations.append(situation)
        return self.step(situation)


def calls(name, *arguments, **more):
    return Action(calls=tuple(PlannedCall(name=name, args=args) for args in arguments), **more)


def reading_ahead(name, *arguments):
    """Makes these look-ups side by side, once for each request."""

    def step(situation):
        if situation.trace.calls:
            return Action(reason="nothing is left to read")
        return calls(name, *arguments, together=True, by="read_ahead")

    return Stepping(step, "reading")


def always_cheap():
    return Stepping(lambda situation: Action(model="cheap", reason="it is good enough"), "choosing")
