"""A plain OpenAI SDK loop that learns to make its look-ups before the model is asked. It needs OPENAI_API_KEY."""

import json
import os

from openai import OpenAI

from evomagentic import Learning, Settings

MODEL = os.environ.get("OPENAI_MODEL", "gpt-6-luna")
PROMPT = "You are the support agent of a shop. Look an order up before you answer a question about it."
SCHEMA = {"type": "object", "properties": {"order_id": {"type": "integer"}}, "required": ["order_id"]}
TOOLS = [{"type": "function", "function": {"name": "get_order", "description": "Get an order.", "parameters": SCHEMA}}]
QUESTIONS = ("Where is order {}?", "Has {} shipped yet?", "I'm still waiting for {}, any news?")


def get_order(order_id):
    return {"order_id": order_id, "status": "shipped" if order_id % 2 else "packing"}


client, learning = OpenAI(), Learning(Settings(read_only=["get_order"]))


def handle(customer, question):
    """Answer one question, and return how many model calls that took."""
    messages, asked = [{"role": "system", "content": PROMPT}, {"role": "user", "content": question}], 0
    while messages[-1]["role"] != "assistant":
        message = learning.next_step(messages, TOOLS, subject=customer, model=MODEL)
        if message is None:
            reply = client.chat.completions.create(model=MODEL, messages=messages, tools=TOOLS)
            message, asked = reply.choices[0].message.model_dump(exclude_none=True), asked + 1
        messages.append(message)
        for call in message.get("tool_calls", ()):
            result = get_order(**json.loads(call["function"]["arguments"]))
            messages.append({"role": "tool", "tool_call_id": call["id"], "content": json.dumps(result)})
    learning.record(messages, TOOLS, subject=customer)
    return asked


calls = []
for number in range(12):
    calls.append(handle(f"customer-{number}", QUESTIONS[number % 3].format(1001 + 37 * number)))
    learning.wait()  # An app would not wait: learning goes on in the background.
print("Model calls for each question:", *calls)
