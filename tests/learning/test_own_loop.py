"""`Learning`, in a loop over plain messages."""

import json

import pytest
from langchain_core.messages import AIMessage, HumanMessage

from evomagentic import Learning, Settings, feedback, remember
from evomagentic.backends.storage.home import Home
from evomagentic.backends.storage.traces import Traces
from evomagentic.core.learner import Action
from support.stepping import Stepping, reading_ahead

SCHEMA = {"type": "object", "properties": {"order": {"type": "integer"}}}
TOOLS = [{"type": "function", "function": {"name": "get_order", "parameters": SCHEMA}}]
ASKED = [{"role": "system", "content": "Be brief."}, {"role": "user", "content": "Where are 7 and 8?"}]


def handled(learning, recorder=None):
    messages = list(ASKED)
    while True:
        message = learning.next_step(messages, TOOLS, subject="ann") or {"role": "assistant", "content": "Late."}
        messages.append(message)
        if not message.get("tool_calls"):
            break
        messages += [{"role": "tool", "tool_call_id": call["id"], "content": "late"} for call in message["tool_calls"]]
    run_id = (recorder or learning).record(messages, TOOLS, subject="ann")
    (recorder or learning).wait()
    with Home.of(Settings()).engine.connect() as connection:
        return messages, Traces(connection, "default").get(run_id)


def test_a_learners_calls_come_in_openais_form_and_are_recorded_as_its_own():
    reader = reading_ahead("get_order", {"order": 7}, {"order": 8})
    messages, trace = handled(Learning(Settings(read_only=["get_order"]), learners=[reader]))
    sent = messages[2]["tool_calls"]
    assert [json.loads(call["function"]["arguments"]) for call in sent] == [{"order": 7}, {"order": 8}]
    assert [len(call["id"]) for call in sent] == [9, 9] and sent[0]["id"] != sent[1]["id"]
    assert [(call.agent, call.step, call.read_only) for call in trace.calls] == [("read_ahead", 0, True)] * 2
    assert (trace.subject, trace.reply, len(trace.model_calls)) == ("ann", "Late.", 1)
    assert trace.reasons["reading"] == "nothing is left to read"
    assert {situation.run_id for situation in reader.situations} == {trace.run_id}
    feedback(trace.run_id, good=True)


@pytest.mark.parametrize("elsewhere", [False, True])
def test_a_learners_reply_is_never_recorded_as_the_models(elsewhere):
    deciding = [Stepping(lambda situation: Action(reply="shipping", by="policy"))]
    _, trace = handled(Learning(learners=deciding), Learning(learners=deciding) if elsewhere else None)
    assert (trace.reply, trace.reply_by, trace.model_calls) == ("shipping", "policy", ())


def test_the_same_request_twice_is_two_runs():
    learning = Learning()
    assert handled(learning)[1].run_id != handled(learning)[1].run_id


def test_a_step_comes_in_the_form_of_the_callers_messages():
    learning = Learning(learners=[reading_ahead("get_order", {"order": 7})])
    assert isinstance(learning.next_step([HumanMessage("7?")], TOOLS), AIMessage)
    (block,) = learning.next_step(ASKED[1:], [{"name": "get_order", "input_schema": SCHEMA}])["content"]
    assert (block["type"], block["input"]) == ("tool_use", {"order": 7})
    assert learning.next_step(ASKED, TOOLS, model="deepseek-reasoner") is None


def test_rules_are_given_as_text_and_count_as_instructions():
    remember("Sign as Sam.", always=True)
    learning = Learning()
    assert "Sign as Sam." in learning.advice(ASKED, subject="ann")
    assert "Sign as Sam." in handled(learning)[1].instructions[1]


def test_a_message_in_no_known_form_is_refused_by_name():
    with pytest.raises(ValueError, match="role 'robot'"):
        Learning().next_step([{"role": "robot", "content": "Hi"}])
