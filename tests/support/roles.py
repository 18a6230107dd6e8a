"""Picks a scripted reply by the role of the request, for the scripted model and the loopback server alike.

    Script(plan("coder"), program("print(42)"), done("42"), passed())
    Script(plan=one_agent("coder"), coder=[program("1/0"), program("print(42)")], critic=passed())

A role is an agent's name, `manager`, `critic`, `teacher`, or one of the finer roles in `_MARKS`.
"""

import re

_MARKS = {
    "plan": "You are the manager. Your agents:",
    "progress": "Is the whole task complete",
    "shape": "Give this answer as one JSON object",
    "verdict": "Does the final answer state",
    "review": "Does the function really compute",
    "follows": "Does the new solution do what",
    "program": "Write a short Python program that computes",
    "reasoning": "Work the task through",
    "strategy": "how is any task of this kind solved",
    "principles": "Give up to three rules",
    "split": "simpler abilities",
    "practise": "Write a short Python program that prints",
    "write": "Write one Python function",
    "declare": "Name the function, say what it does",
    "fill": "Do not solve the task",
    "reflect": "What should be done differently",
}
"""One role makes several kinds of call. These words of its prompts tell them apart."""


def roles_of(text, stated=None):
    """The finest role of a request, and then the broad one. A server is not told that, so it reads the prompt."""
    named = re.findall(r"You are the (file manager|\w+)\.", text)
    broad = stated or (named[-1].replace(" ", "_") if named else "agent")
    return next((role for role, mark in _MARKS.items() if mark in text), broad), broad


class ReplyFor(str):
    """Text that only one role would give. No other role is handed it."""

    def __new__(cls, role, text):
        reply = super().__new__(cls, text)
        reply.role = role
        return reply

    def __getnewargs__(self):
        return self.role, str(self)


class ScriptEndedError(BaseException):
    """Not an Exception, which a run would take for an outage."""


class Script:
    """The replies to give, and the roles that have asked so far.

    A keyword gives a role its replies: a list to take them from in turn, or one reply for every time.
    Any other role gets the first of `replies` that is not meant for another, or else the one given as `otherwise`.
    What nobody asks for is left over.
    """

    def __init__(self, /, *replies, **says):
        self.replies, self.says, self.asked = list(replies), says, []

    def reply_to(self, roles):
        self.asked.append(roles)
        for role in roles:
            reply = self.says.get(role, [])
            if reply != []:
                return reply.pop(0) if isinstance(reply, list) else reply
        for place, reply in enumerate(self.replies):
            if not isinstance(reply, ReplyFor) or reply.role in roles:
                return self.replies.pop(place)
        if "otherwise" in self.says:
            return self.says["otherwise"]
        raise ScriptEndedError(f"No reply is left for the role {roles[0]}.")

    def places(self, role):
        """Where the role's requests are among all."""
        return [place for place, roles in enumerate(self.asked) if role in roles]
