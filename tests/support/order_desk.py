"""A shop's support desk: its tools, its customers' requests, and a scripted model that deals with them as an agent."""

import json
import random
import re
from itertools import count

from langchain.agents import create_agent
from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessage
from langchain_core.outputs import ChatGeneration, ChatResult
from langchain_core.tools import tool
from langchain_core.utils.function_calling import convert_to_openai_tool
from pydantic import Field

PROMPT = "You are the support agent of a shop. Look an order up before you change it."
WORDINGS = {
    "refund": ["Order {order} arrived broken, please refund it.", "I want my money back for order {order}."],
    "status": ["Where is order {order}?"],
    "cancel": ["Please cancel order {order}."],
    "address": ["Send order {order} to {street} instead."],
    "other": ["My {pet} chewed the box of {secret}. Do you sell spare boxes?"],
}
WIDEST = (120, 137, 102)
"""Orders with the least total, the greatest, and one between."""
_STREETS = ["Elm Street", "Mill Road", "Harbour Lane", "Station Road", "Quarry Hill", "Orchard Way", "Park Avenue"]


class Shop:
    """`writes` has every change that its tools made. `before_write` is called with each one's name first."""

    def __init__(self, before_write=lambda name: None):
        self.writes = []

        def write(*change):
            before_write(change[0])
            self.writes.append(change)
            return json.dumps({"ok": True})

        @tool
        def get_order(order_id: int) -> str:
            """An order's total, status and customer."""
            return json.dumps(order(order_id))

        @tool
        def refund(order_id: int, amount: float) -> str:
            """Pay money back."""
            return write("refund", order_id, amount)

        @tool
        def send_receipt(email: str, order_id: int) -> str:
            """Mail the receipt of a refund."""
            return write("send_receipt", email, order_id)

        @tool
        def cancel_order(order_id: int) -> str:
            """Cancel an order."""
            return write("cancel_order", order_id)

        @tool
        def set_address(order_id: int, address: str) -> str:
            """Change where an order goes."""
            return write("set_address", order_id, address)

        self.tools = [get_order, refund, send_receipt, cancel_order, set_address]


def order(number):
    status = ("packed", "shipped")[number % 2]
    return {
        "order_id": number,
        "total": 20.5 + number * 7 % 60,
        "status": status,
        "email": f"buyer{number}@example.com",
    }


def refund_of(number):
    """The writes that a refund takes."""
    return [("refund", number, order(number)["total"]), ("send_receipt", order(number)["email"], number)]


def refund_request(number):
    return WORDINGS["refund"][0].format(order=number)


def requests(how_many, seed=0):
    """Each is another customer's, with an order of their own. One in twenty is of no recurring kind."""
    chance = random.Random(seed)
    for number in range(1000, 1000 + how_many):
        kind = chance.choices(list(WORDINGS), [7, 5, 4, 3, 1])[0]
        street = f"{chance.randint(1, 99)} {chance.choice(_STREETS)}"
        values = {"order": number, "street": street, "pet": chance.choice(["dog", "cat"]), "secret": f"gift{number}"}
        yield f"customer-{number}", chance.choice(WORDINGS[kind]).format(**values)


def _steps(text, results):
    """The calls for a request, and then its reply."""
    if not (found := re.search(r"[Oo]rder (\d+)", text)):
        return ["We do not sell boxes, sorry."]
    number = int(found[1])
    known = json.loads(results[0]) if results and results[0].startswith("{") else {}
    steps = [("get_order", {"order_id": number})]
    if "refund" in text or "money back" in text:
        steps += [("refund", {"order_id": number, "amount": known.get("total")})]
        steps += [("send_receipt", {"email": known.get("email"), "order_id": number})]
        return [*steps, f"I have refunded ${known.get('total')} for order {number}."]
    if "cancel" in text:
        return [*steps, ("cancel_order", {"order_id": number}), f"Order {number} is cancelled."]
    if address := re.search(r" to (.*) instead", text):
        change = ("set_address", {"order_id": number, "address": address[1]})
        return [*steps, change, f"Order {number} will go to {address[1]}."]
    return [*steps, f"Order {number} is {known.get('status')}."]


class Clerk(BaseChatModel):
    """Four characters are a token. It gives no useful reply to learning's own prompts, which come with no tools."""

    requests: list = Field(default_factory=list)
    """Each call's messages and tools."""
    tokens: int = 0
    ids: object = Field(default_factory=count)

    @property
    def _llm_type(self):
        return "clerk"

    def bind_tools(self, tools, **options):
        return self.bind(tools=[convert_to_openai_tool(one) for one in tools], **options)

    def _generate(self, messages, stop=None, run_manager=None, tools=(), **options):
        self.requests.append((messages, tools))
        message = self._next(messages, [one["function"]["name"] for one in tools]) if tools else AIMessage("Noted.")
        read = len(json.dumps([tools, *([m.content, getattr(m, "tool_calls", "")] for m in messages)])) // 4
        written = len(json.dumps([message.content, message.tool_calls])) // 4
        message.usage_metadata = {"input_tokens": read, "output_tokens": written, "total_tokens": read + written}
        self.tokens += read + written
        return ChatResult(generations=[ChatGeneration(message=message)])

    def _next(self, messages, offered):
        start = max(number for number, message in enumerate(messages) if message.type == "human")
        results = [message for message in messages[start:] if message.type == "tool"]
        if results and results[-1].status == "error":
            return AIMessage("I could not do that.")
        step = _steps(messages[start].text, [result.text for result in results])[: len(results) + 1][-1]
        if isinstance(step, str) and "Reply" in offered:
            step = ("Reply", {"text": step})
        if isinstance(step, str) or step[0] not in offered:
            return AIMessage(step if isinstance(step, str) else "I may not do that.")
        return AIMessage("", tool_calls=[{"name": step[0], "args": step[1], "id": f"call_{next(self.ids)}"}])


class Desk:
    """An agent at the shop."""

    def __init__(self, *middleware, shop=None, make=create_agent, **options):
        self.shop, self.model = shop or Shop(), Clerk()
        self.agent = make(self.model, self.shop.tools, middleware=middleware, **{"system_prompt": PROMPT, **options})

    def ask(self, text, subject=None, thread=None, **options):
        config = {"configurable": {"thread_id": thread}} if thread else None
        return self.agent.invoke({"messages": [("user", text)]}, config, context={"subject": subject}, **options)


def chat(text, **details):
    """A line of a file of traces, in OpenAI's messages."""
    messages, results = [{"role": "system", "content": PROMPT}, {"role": "user", "content": text}], []
    while not isinstance(step := _steps(text, results)[len(results)], str):
        name, args = step
        results.append(json.dumps(order(args["order_id"]) if name == "get_order" else {"ok": True}))
        call = {"id": f"c{len(results)}", "type": "function", "function": {"name": name, "arguments": json.dumps(args)}}
        messages += [
            {"role": "assistant", "content": None, "tool_calls": [call]},
            {"role": "tool", "tool_call_id": call["id"], "content": results[-1]},
        ]
    return {"messages": [*messages, {"role": "assistant", "content": step}], **details}


def confirmed_refunds():
    """Enough for a skill."""
    return [chat(refund_request(number), good=True, subject=f"buyer-{number}") for number in (101, 102, 108, 115)]


def widest_refunds():
    """The same, with the least and the greatest total, so that the skill takes any order."""
    return [chat(refund_request(number), good=True, subject=f"buyer-{number}") for number in WIDEST]


def as_told(trace):
    """What any format's record of a refund has to come to."""
    calls = [(call.name, call.args, json.loads(call.result), call.status) for call in trace.calls]
    return trace.instructions, trace.request, calls, trace.reply


def refund_told(number):
    (_, _, total), (_, email, _) = refund_of(number)
    calls = [
        ("get_order", {"order_id": number}, order(number), "ok"),
        ("refund", {"order_id": number, "amount": total}, {"ok": True}, "ok"),
        ("send_receipt", {"email": email, "order_id": number}, {"ok": True}, "ok"),
    ]
    return (PROMPT,), refund_request(number), calls, f"I have refunded ${total} for order {number}."
