"""Through the providers' own clients, to a server on loopback."""

import pytest
from langchain.agents import create_agent
from langchain.agents.middleware import ModelRetryMiddleware
from langchain_anthropic import ChatAnthropic
from langchain_anthropic.middleware import AnthropicPromptCachingMiddleware
from langchain_openai import ChatOpenAI

from evomagentic import remember
from support.order_desk import PROMPT, Shop, refund_request
from support.server import Says

LOOK_UP = Says(calls=[("get_order", {"order_id": 7})])


def agent_of(provider, server, *middleware):
    """With middleware after ours that looks at the model's class."""
    if provider == "anthropic":
        model = ChatAnthropic(model="claude-sonnet-4-5", base_url=server.url, api_key="made-up")
        later = AnthropicPromptCachingMiddleware(unsupported_model_behavior="raise")
    else:
        model, later = (
            ChatOpenAI(model="gpt-4o", base_url=f"{server.url}/v1", api_key="made-up"),
            ModelRetryMiddleware(),
        )
    return create_agent(model, Shop().tools, system_prompt=PROMPT, middleware=[*middleware, later])


@pytest.mark.parametrize("provider", ["openai", "anthropic"])
def test_with_nothing_learned_the_server_gets_the_same_requests_and_the_run_has_its_price(provider, server, learning):
    for middleware in ((), (learning,)):
        server.will(LOOK_UP, "It is shipped.")
        out = agent_of(provider, server, *middleware).invoke({"messages": [("user", "Where is order 7?")]})
    assert server.requests[:2] == server.requests[2:]
    assert (out["result"].usage.calls, out["result"].usage.cost_usd > 0) == (2, True)


@pytest.mark.parametrize("provider", ["openai", "anthropic"])
def test_the_model_can_follow_up_on_a_skills_calls_and_gets_a_rule_once(provider, server, skilled):
    agent = agent_of(provider, server, skilled)
    served = agent.invoke({"messages": [("user", refund_request(112))]})["messages"]
    assert server.requests == []
    remember("Sign as Sam.", always=True)
    server.will("You are welcome.")
    assert agent.invoke({"messages": [*served, ("user", "Thanks!")]})["result"].answer == "You are welcome."
    sent = str(*server.requests)
    assert (sent.count(served[1].tool_calls[0]["id"]), sent.count("Sign as Sam.")) == (2, 1)
