"""Rules and notes are only ever appended to a conversation. The server checks thinking's signatures as Claude does."""

import json

import pytest
from langchain.agents import create_agent
from langchain_anthropic import ChatAnthropic
from langchain_anthropic.middleware import AnthropicPromptCachingMiddleware
from langchain_core.messages import AIMessage
from langgraph.checkpoint.memory import InMemorySaver

from evomagentic import Learner, LearningMiddleware, Settings, build_graph, remember
from evomagentic.core.learner import Advice
from evomagentic.learning.forgetting import Forgetting
from support.order_desk import PROMPT, Shop
from support.server import Says

THREAD = {"configurable": {"thread_id": "t"}}


class Noting(Learner):
    def recall(self, situation):
        return [Advice(text="Cards come in 10 and 25.")] if "cards" in situation.task.text else []


def claude(server):
    return ChatAnthropic(model="claude-sonnet-4-5", base_url=server.url, api_key="made-up", max_retries=0)


def agent_of(server, learning=None, saver=None):
    middleware = [learning or LearningMiddleware(learners=[Noting()]), AnthropicPromptCachingMiddleware()]
    return create_agent(claude(server), Shop().tools, system_prompt=PROMPT, middleware=middleware, checkpointer=saver)


def turn(server, agent, text, earlier=(), subject="ann"):
    number = len(server.requests)
    server.will(
        Says(calls=[("get_order", {"order_id": 7})], signature=f"s{number}"), Says("So.", signature=f"t{number}")
    )
    return agent.invoke({"messages": [*earlier, ("user", text)]}, THREAD, context={"subject": subject})["messages"]


def thinking_in(request):
    return json.dumps(request["messages"]).count('"type": "thinking"')


@pytest.mark.parametrize("keeps", ["a checkpointer", "the client"])
def test_a_thread_survives_new_rules_and_notes_on_any_worker_with_all_its_thinking(server, keeps):
    saver, shown = InMemorySaver() if keeps == "a checkpointer" else None, []
    first = remember("Sign as Sam.", always=True)
    for text in ("Do you sell cards?", "Where is 7?", "And now?", "Thanks."):
        if text == "And now?":
            remember("Sign as Alex.", replaces=first)
        shown = turn(server, agent_of(server, saver=saver), text, () if saver else shown)
    last = server.requests[-1]
    assert len({json.dumps(request["system"]) for request in server.requests}) == 1
    assert thinking_in(last) == 7
    sent = json.dumps(last)
    assert [sent.count(text) for text in ("Sign as Sam.", "Sign as Alex.", "Cards come in")] == [1, 1, 1]
    assert not any(text in str(shown) for text in ("Sign as", "Cards come in"))


def test_a_rule_for_a_thread_that_opened_with_none_leaves_the_system_prompt_alone(server):
    agent = agent_of(server, saver=InMemorySaver())
    turn(server, agent, "Hello")
    remember("Sign as Sam.", always=True)
    turn(server, agent, "Again")
    last = server.requests[-1]
    assert "Sam" not in str(last["system"]) and "Sign as Sam." in str(last["messages"][4])
    assert thinking_in(last) == 3


def test_a_forgotten_rule_leaves_an_open_thread_with_the_thinking_that_followed_it(server):
    rule, agent = remember("Sign as Sam.", always=True), agent_of(server, saver=InMemorySaver())
    turn(server, agent, "Hello")
    Forgetting(Settings()).named(rule)
    turn(server, agent, "Again")
    turn(server, agent, "Once more")
    assert "Sam" not in json.dumps(server.requests[2:])
    assert thinking_in(server.requests[-1]) == 3


def test_a_client_that_drops_the_messages_marks_is_not_refused(server):
    agent = agent_of(server)
    earlier = turn(server, agent, "Do you sell cards?")
    bare = [AIMessage(m.content, tool_calls=m.tool_calls) if m.type == "ai" else m for m in earlier]
    assert turn(server, agent, "Thanks.", bare)[-1].text == "So."


def test_naming_another_subjects_run_does_not_get_its_advice(server):
    agent = agent_of(server)
    turn(server, agent, "Thanks.", turn(server, agent, "Do you sell cards?"), subject="bob")
    assert "Cards come in" not in json.dumps(server.requests[-1])


def test_the_graph_appends_a_later_turns_advice_too(server):
    graph = build_graph(claude(server), tools=Shop().tools, learners=[Noting()], checkpointer=InMemorySaver())
    turn(server, graph, "Hello")
    remember("Sign as Sam.", always=True)
    for text in ("Do you sell cards?", "Thanks."):
        turn(server, graph, text)
    assert len({json.dumps(request["system"]) for request in server.requests}) == 1
    sent = json.dumps(server.requests[-1]["messages"])
    assert (sent.count("Sign as Sam."), sent.count("Cards come in")) == (1, 1)
