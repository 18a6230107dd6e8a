"""What the providers' own clients send after a read was made ahead, to a server on loopback."""

import json
import re
import runpy
from pathlib import Path

import pytest
from langchain.agents import create_agent
from langchain_anthropic import ChatAnthropic
from langchain_aws import ChatBedrockConverse
from langchain_google_genai import ChatGoogleGenerativeAI
from langchain_ollama import ChatOllama
from langchain_openai import ChatOpenAI

from evomagentic import LearningMiddleware, Settings
from support.lending_desk import NOW, PROMPT, READS, Desk, teach, visit
from support.server import Says

KEY = {"api_key": "made-up"}
AWS = {"aws_access_key_id": "made-up", "aws_secret_access_key": "made-up", "region_name": "us-east-1"}
MANUAL = {"thinking": {"type": "enabled", "budget_tokens": 1024}}
TAKE_IT = {
    "openai": lambda url: ChatOpenAI(model="gpt-5-mini", base_url=f"{url}/v1", **KEY),
    "responses": lambda url: ChatOpenAI(model="gpt-5-mini", base_url=f"{url}/v1", use_previous_response_id=True, **KEY),
    "claude": lambda url: ChatAnthropic(model="claude-sonnet-4-6", base_url=url, thinking={"type": "adaptive"}, **KEY),
    "gemini": lambda url: ChatGoogleGenerativeAI(model="gemini-3-flash-preview", base_url=url, **KEY),
    "bedrock": lambda url: ChatBedrockConverse(model="anthropic.claude-sonnet-4-6", base_url=url, **AWS),
    "ollama": lambda url: ChatOllama(model="any", base_url=url),
}
WOULD_NOT = {
    "manual thinking": lambda url: ChatAnthropic(model="claude-haiku-4-5", base_url=url, **MANUAL, **KEY),
    "deepseek": lambda url: ChatOpenAI(model="deepseek-v4-pro", base_url=f"{url}/v1", **KEY),
    "gemini as openai": lambda url: ChatOpenAI(model="gemini-3-flash-preview", base_url=f"{url}/v1", **KEY),
}


@pytest.mark.parametrize("provider", [*TAKE_IT, *WOULD_NOT])
def test_a_provider_gets_the_read_in_a_form_that_it_takes_or_not_at_all(provider, server):
    settings = Settings(learn="skills", read_only=READS, now=NOW)
    teach(settings, [visit(number, kind="room") for number in range(9)])
    desk, model = Desk(visit=visit(100, kind="room")), (TAKE_IT | WOULD_NOT)[provider](server.url)
    learning = LearningMiddleware(settings.model_copy(update={"frozen": True}))
    server.will("Room 2 is free.")

    agent = create_agent(model, desk.tools(), system_prompt=PROMPT, middleware=[learning])
    messages = agent.invoke({"messages": [("user", desk.visit.turns[0][0])]})["messages"]

    (sent,) = server.texts
    assert desk.called == ["free_rooms"] * (provider in TAKE_IT)
    assert ("rooms\\" in sent or '"rooms"' in sent) == (provider in TAKE_IT)
    assert ("skip_thought_signature_validator" in sent) == (provider == "gemini")
    assert "previous_response_id" not in sent and '"text": ""' not in sent
    assert all(re.fullmatch("[A-Za-z0-9]{9}", call["id"]) for call in messages[1].tool_calls)


@pytest.mark.slow
def test_the_example_of_a_plain_loop_halves_its_model_calls(server, monkeypatch, capsys):
    def model(request):
        last = request["messages"][-1]
        if last["role"] == "tool":
            return f"It is {json.loads(last['content'])['status']}."
        return Says(calls=[("get_order", {"order_id": int(re.search(r"\d+", last["content"])[0])})])

    server.will(*[model] * 24)
    settings = {"OPENAI_BASE_URL": f"{server.url}/v1", "OPENAI_API_KEY": "made-up", "EVOMAGENTIC_NOW": NOW.isoformat()}
    for name, value in {**settings, "EVOMAGENTIC_LEARN": "auto"}.items():
        monkeypatch.setenv(name, value)

    runpy.run_path(str(Path(__file__).parents[3] / "examples" / "openai_loop.py"))

    calls = [int(count) for count in capsys.readouterr().out.partition(":")[2].split()]
    assert calls[:4] == [2] * 4 and calls[6:].count(1) >= 5
    assert len(server.requests) == sum(calls)
