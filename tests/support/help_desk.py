"""A shop's help desk: its tools, and a model that goes by the request and repeats every marked word it is shown."""

import json
import re
import threading

from langchain_core.messages import AIMessage
from langchain_core.tools import tool

from evomagentic import Settings, build_graph
from support.scripted import Native, done, passed, plan, program

MARKED = re.compile(r"zq[a-z]{8}", re.IGNORECASE)
REFUND, WHERE = "Order {} is late, please refund it.", "Where is order {} now?"


def tools_saying(text=""):
    @tool
    def look_up_order(order_id: str) -> str:
        """An order's state."""
        return f"late {text}"

    @tool
    def refund(order_id: str, reason: str = "") -> str:
        """Pay an order back."""
        return f"refunded {text}"

    look_up_order.metadata = {"read_only": True}
    return [look_up_order, refund]


class Parrot(Native):
    """It puts the marked words that it has read into its plans, arguments, programs, verdicts and lessons."""

    def _generate(self, messages, stop=None, run_manager=None, **kwargs):
        role = next(tag for tag in run_manager.tags if tag.startswith("role:")).removeprefix("role:")
        self.replies.append(self._reply(role, messages, "\n".join(message.text for message in messages)))
        return super()._generate(messages, stop, run_manager, **kwargs)

    def _reply(self, role, messages, text):
        marked = list(dict.fromkeys(MARKED.findall(text)))
        asked = next(message.text for message in reversed(messages) if message.type == "human")
        echo, task = " ".join(marked), asked if role == "assistant" else text.rpartition("Task: ")[2]
        sorting = re.search(r"alphabetically: (.*)", task)
        if role == "manager" and "Is the whole task complete" in text:
            return done("" if sorting else f"Done. {echo}")
        if role == "manager":
            return plan(f"{'coder' if sorting else 'researcher'}: See to it. {echo}")
        if role == "critic":
            return json.dumps({**json.loads(passed(f"Fine. {echo}")), "score": 0.9})
        if sorting and (role == "coder" or "Write a short Python program" in text):
            return program(f"print(' '.join(sorted({sorting[1]!r}.split())))")
        if role in ("researcher", "assistant"):
            return self._act(messages, task, marked)
        lesson = f"Take care over each item, as with {echo}."
        return json.dumps({"lesson": lesson, "strategy": lesson, "name": "-".join(marked), "description": lesson})

    def _act(self, messages, task, marked):
        order = re.search(r"[Oo]rder (\d+)", task)
        names = ["look_up_order", *(["refund"] if "refund it" in task else [])] if order else []
        made = sum(message.type == "tool" for message in messages)
        if made >= len(names):
            return f"All done. {' '.join(marked)}"
        # A made-up argument's name is one more way for a word to travel.
        arguments = {"order_id": order[1], **dict.fromkeys(marked, "yes")}
        arguments |= {"reason": " ".join(marked)} if names[made] == "refund" else {}
        return AIMessage("", tool_calls=[{"name": names[made], "args": arguments, "id": f"call_{made}"}])


def serve(text, *, context=None, configurable=None, tool_text="", earlier=(), files=(), **settings):
    """One request to an embedded graph with the default ownership. Gives its result, and all that was sent."""
    model = Parrot(replies=[])
    settings = Settings(**{"learn": "memory", "single_user": False, "team": "auto", **settings})
    graph = build_graph(model, settings=settings, tools=tools_saying(tool_text))
    given = {"messages": [*earlier, ("user", text)], "files": list(files)}
    result = graph.invoke(given, {"configurable": configurable or {}}, context=context)["result"]
    for thread in threading.enumerate():
        if thread.name == "evomagentic-study":
            thread.join()
    return result, "\n".join(map(model.sent, range(len(model.requests))))
