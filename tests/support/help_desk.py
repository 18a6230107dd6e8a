"""A shop's help desk: its tools, and a model that goes by the request and repeats every marked word it is shown."""

import json
import re

from langchain_core.tools import tool

from evomagentic import Settings, build_graph
from support.background import wait_for_learning
from support.scripted import calls, done, native, plan, program, results_in, text_of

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


def _marked(messages):
    return list(dict.fromkeys(MARKED.findall(text_of(messages))))


def _echo(messages):
    return " ".join(_marked(messages))


def _task(messages):
    return text_of(messages).rpartition("Task: ")[2]


def _to_sort(messages):
    found = re.search(r"alphabetically: (.*)", _task(messages))
    return found and found[1]


def _lesson(messages):
    lesson = f"Take care over each item, as with {_echo(messages)}."
    return json.dumps(
        {"strategy": lesson, "name": "-".join(_marked(messages)), "description": lesson, "analysis": "", "rule": lesson}
        | {"steps": [], "same_as": [], "contradicts": [], "reason": "", "answer": True}
    )


def _code(messages):
    words = _to_sort(messages)
    return program(f"print(' '.join(sorted({words!r}.split())))") if words else _lesson(messages)


def _act(messages, task):
    marked, order = _marked(messages), re.search(r"[Oo]rder (\d+)", task)
    names = ["look_up_order", *(["refund"] if "refund it" in task else [])] if order else []
    made = len(results_in(messages))
    if made >= len(names):
        return f"All done. {_echo(messages)}"
    # A made-up argument's name is one more way for a word to travel.
    arguments = {"order_id": order[1], **dict.fromkeys(marked, "yes")}
    arguments |= {"reason": _echo(messages)} if names[made] == "refund" else {}
    return calls((names[made], arguments))


def parrot():
    """It puts the marked words that it has read into its plans, arguments, programs, verdicts and lessons."""
    return native(
        plan=lambda sent: plan(f"{'coder' if _to_sort(sent) else 'researcher'}: See to it. {_echo(sent)}"),
        progress=lambda sent: done("" if _to_sort(sent) else f"Done. {_echo(sent)}"),
        critic=lambda sent: json.dumps({"review": f"Fine. {_echo(sent)}", "passed": True, "score": 0.9}),
        researcher=lambda sent: _act(sent, _task(sent)),
        assistant=lambda sent: _act(sent, next(one.text for one in reversed(sent) if one.type == "human")),
        **dict.fromkeys(("coder", "program", "practise"), _code),
        otherwise=_lesson,
    )


def serve(text, *, context=None, configurable=None, tool_text="", earlier=(), files=(), **settings):
    """One request to an embedded graph with the default ownership. Gives its result, and all that was sent."""
    model = parrot()
    settings = Settings(**{"learn": "memory", "single_user": False, "team": "auto", **settings})
    graph = build_graph(model, settings=settings, tools=tools_saying(tool_text))
    given = {"messages": [*earlier, ("user", text)], "files": list(files)}
    result = graph.invoke(given, {"configurable": configurable or {}}, context=context)["result"]
    wait_for_learning()
    # What the teacher reads to propose a rule, and the replays that test it, reach only the operator's review.
    ends = next((place for place, text in enumerate(model.texts) if "Propose one rule" in text), None)
    return result, "\n".join(model.texts[:ends])
