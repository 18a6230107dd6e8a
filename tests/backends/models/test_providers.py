"""Each provider's real client against a loopback server, in a tool loop inside a graph.

Error bodies follow the providers' API references and what their users have reported.
"""

import asyncio
import json
from dataclasses import dataclass, field, replace
from typing import TypedDict

import pytest
from langchain_core.messages import HumanMessage, ToolMessage
from langgraph.graph import StateGraph

from evomagentic import Settings
from evomagentic.backends.models.pool import ModelPool
from evomagentic.backends.models.prompt import Prompt, Request
from evomagentic.backends.models.replies import Reply
from evomagentic.core.concurrency import run_blocking, run_on_threads
from evomagentic.core.errors import ModelRefusalError, OutageError, OutOfTimeError
from support import protocols
from support.server import HANG_UP, Raw, Says, error

SIGNATURE = "c2lnbmVkIGJ5IHRoZSBtb2RlbA=="
CITY = {"type": "object", "properties": {"city": {"type": "string"}}, "required": ["city"]}
TOOLS = ({"name": "weather", "description": "Today's weather.", "parameters": CITY},)
CALL = Says(calls=[("weather", {"city": "Zürich"})], signature=SIGNATURE)
ANSWER = "It is sunny today."
LIMITS = ("max_tokens", "max_completion_tokens", "max_output_tokens", "maxOutputTokens", "maxTokens", "num_predict")


def anthropic_error(status, kind, message, **headers):
    return Raw(status, {"type": "error", "error": {"type": kind, "message": message}}, headers)


def google_error(code, status, message, *details):
    return Raw(code, {"error": {"code": code, "status": status, "message": message, "details": list(details)}})


def google_quota(name):
    violation = {"@type": "type.googleapis.com/google.rpc.QuotaFailure", "violations": [{"quotaId": name}]}
    delay = {"@type": "type.googleapis.com/google.rpc.RetryInfo", "retryDelay": "0.01s"}
    return google_error(429, "RESOURCE_EXHAUSTED", "You exceeded your current quota.", violation, delay)


def aws_error(status, kind, message):
    return Raw(status, {"message": message}, {"x-amzn-ErrorType": kind})


@dataclass
class Provider:
    model: str
    path: str
    rate_limit: Raw
    outage: Raw
    overflow: Raw
    bad_key: Raw
    spent: Raw | None = None
    base: str = ""
    variables: dict = field(default_factory=dict)
    keeps_reasoning: bool = True
    refuses: bool = True


OPENAI = {
    "rate_limit": error(429, "Rate limit reached on tokens per min.", {"retry-after": "0"}, code="rate_limit_exceeded"),
    "outage": error(503, "The engine is currently overloaded.", type="server_error"),
    "overflow": error(400, "Your input exceeds the context window of this model.", code="context_length_exceeded"),
    "bad_key": error(401, "Incorrect API key provided.", code="invalid_api_key"),
    "spent": error(429, "You exceeded your current quota.", code="insufficient_quota"),
}
TOO_LARGE = error(429, "Request too large on tokens per min: Limit 30000, Requested 41000.", code="rate_limit_exceeded")
PROVIDERS = {
    "chat completions": Provider("openai:any", "/v1/chat/completions", **OPENAI, base="/v1"),
    "responses": Provider("openai:gpt-6-sol", "/v1/responses", **OPENAI | {"overflow": TOO_LARGE}, base="/v1"),
    "azure": Provider(
        "azure_openai:mine",
        "/openai/deployments/mine/chat/completions",
        **OPENAI,
        variables={"OPENAI_API_VERSION": "2025-04-01-preview"},
        keeps_reasoning=False,
    ),
    "anthropic": Provider(
        "anthropic:claude-sonnet-5-5",
        "/v1/messages",
        rate_limit=anthropic_error(429, "rate_limit_error", "This request would exceed your rate limit."),
        outage=anthropic_error(529, "overloaded_error", "Overloaded"),
        overflow=anthropic_error(400, "invalid_request_error", "prompt is too long: 9 tokens > 8 maximum"),
        bad_key=anthropic_error(401, "authentication_error", "invalid x-api-key"),
        spent=anthropic_error(400, "invalid_request_error", "Your credit balance is too low."),
    ),
    "gemini": Provider(
        "google_genai:gemini-3.8-flash",
        "/v1beta/models/gemini-3.8-flash",
        rate_limit=google_quota("GenerateContentInputTokensPerModelPerMinute-FreeTier"),
        outage=google_error(503, "UNAVAILABLE", "The model is overloaded."),
        overflow=google_error(400, "INVALID_ARGUMENT", "The input exceeds the maximum number of tokens allowed (8)."),
        bad_key=google_error(400, "INVALID_ARGUMENT", "API key not valid.", {"reason": "API_KEY_INVALID"}),
        spent=google_quota("GenerateRequestsPerDayPerProjectPerModel-FreeTier"),
    ),
    "bedrock": Provider(
        "bedrock:us.anthropic.claude-sonnet-5-5",
        "/model/us.anthropic.claude-sonnet-5-5/converse",
        rate_limit=aws_error(429, "ThrottlingException", "Too many tokens, please wait before trying again."),
        outage=aws_error(503, "ServiceUnavailableException", "Bedrock is unable to process your request."),
        overflow=aws_error(400, "ValidationException", "Input is too long for requested model."),
        bad_key=aws_error(403, "UnrecognizedClientException", "The security token is invalid."),
        variables={"AWS_REGION": "us-east-1", "AWS_ACCESS_KEY_ID": "made-up", "AWS_SECRET_ACCESS_KEY": "made-up"},
    ),
    "ollama": Provider(
        "ollama:qwen3",
        "/api/chat",
        rate_limit=Raw(429, {"error": "too many requests"}),
        outage=Raw(503, {"error": "server busy, please try again"}),
        overflow=Raw(400, {"error": "the input length exceeds the context length"}),
        bad_key=Raw(401, {"error": "unauthorized"}),
        keeps_reasoning=False,
        refuses=False,
    ),
    "openrouter": Provider(
        "openrouter:anthropic/claude-sonnet-5",
        "/api/v1/chat/completions",
        rate_limit=error(429, "Rate limit exceeded.", code=429),
        outage=error(502, "Provider returned error", code=502),
        overflow=error(400, "This endpoint's maximum context length is 8 tokens.", code=400),
        bad_key=error(401, "User not found.", code=401),
        spent=error(402, "Insufficient credits.", code=402),
        base="/api/v1",
    ),
}


class State(TypedDict):
    reply: Reply


class Conversation:
    """Asks about the weather, and answers the model's calls until it replies."""

    def __init__(self, provider, server, **settings):
        self.provider, self.server, self.notices = provider, server, []
        key = {} if "AWS_REGION" in provider.variables else {"api_key": "made-up"}
        settings = Settings(model=provider.model, base_url=server.url + provider.base, **key, **settings)
        self.client = ModelPool(settings.model, {}, settings).main

    async def _loop(self, stream=False, deadline=None):
        prompt = Prompt("Be brief.", exchange=(HumanMessage("How is the weather?"),))
        while True:
            request = Request(prompt, tools=TOOLS, stream=stream)
            reply = await self.client.complete(request, "assistant", deadline, self.notices.append)
            reply = Reply.load(json.loads(json.dumps(reply.dump())))  # As the journal gives it to a resumed run.
            if not reply.message.tool_calls:
                return reply
            calls = reply.message.tool_calls
            results = [ToolMessage("Sunny. " * 200, tool_call_id=call["id"], name=call["name"]) for call in calls]
            prompt = prompt.then(reply.message, *results)

    def run(self, *replies, deadline=None):
        self.server.will(*replies)
        return run_blocking(self._loop(deadline=deadline))

    def stream(self, *replies):
        """The reply and the streamed texts, under asyncio."""
        self.server.will(*replies)

        async def ask(state):
            return {"reply": await run_on_threads(self._loop(stream=True))}

        async def events():
            graph = StateGraph(State).add_node(ask).set_entry_point("ask").compile()
            return [event async for event in graph.astream({}, stream_mode=["messages", "values"])]

        *earlier, (_, state) = asyncio.run(events())
        return state["reply"], [event[0].text for mode, event in earlier if mode == "messages" and event[0].text]


@pytest.fixture
def start(server, monkeypatch):
    def start(name, **settings):
        for variable, value in PROVIDERS[name].variables.items():
            monkeypatch.setenv(variable, value)
        return Conversation(PROVIDERS[name], server, **settings)

    return start


every_provider = pytest.mark.parametrize("name", PROVIDERS)


@every_provider
def test_a_tool_loop_keeps_its_reasoning_whole_and_streamed(start, server, name):
    talk = start(name)
    whole, (streamed, tokens) = talk.run(CALL, ANSWER), talk.stream(CALL, ANSWER)
    assert whole.text == streamed.text == ANSWER
    assert tokens == ["It ", "is ", "sunny ", "today."]
    assert whole.usage.tokens == streamed.usage.tokens == 110
    assert all(path.startswith(talk.provider.path) for path in server.paths)
    for after_the_call in (server.sent(1), server.sent(3)):
        assert "Sunny." in after_the_call and "rich" in after_the_call
        assert (SIGNATURE in after_the_call) == talk.provider.keeps_reasoning
    assert talk.notices == []


@every_provider
def test_only_what_the_user_set_is_sent(start, server, name):
    start(name).run(Says(ANSWER, delay=0.7 if name == "openrouter" else 0))
    start(name, reply_tokens=777, temperature=0.25).run(ANSWER)
    limits = [limit for limit in LIMITS if f'"{limit}"' in server.sent(0)]
    assert "temperature" not in server.sent(0)
    assert (limits, server.requests[0].get("max_tokens")) in [([], None), (["max_tokens"], 128_000)]
    assert any(f'"{limit}": 777' in server.sent(1) for limit in LIMITS)
    takes_none = name in ("anthropic", "bedrock", "openrouter", "gemini")  # As these models' profiles or clients say.
    assert ('"temperature": 0.25' in server.sent(1)) != takes_none


@every_provider
def test_a_rate_limit_an_outage_and_a_lost_connection_are_waited_out(start, server, name):
    talk = start(name, retries=3)
    assert talk.run(talk.provider.rate_limit, talk.provider.outage, HANG_UP, ANSWER).text == ANSWER
    assert len(talk.notices) == 3 and "Retry 3 of 3" in talk.notices[-1]
    assert server.requests == server.requests[:1] * 4
    with pytest.raises(OutageError, match=r"not answering \(attempts: 4\)"):
        talk.stream(*[talk.provider.rate_limit, talk.provider.outage] * 2)
    assert len(server.requests) == 8


@every_provider
def test_an_overflow_is_sent_again_shorter_and_without_the_thinking_that_it_voids(start, server, name):
    talk = start(name)
    assert talk.run(CALL, talk.provider.overflow, ANSWER).text == ANSWER
    assert server.sent(2).count("Sunny.") < 0.6 * server.sent(1).count("Sunny.")
    assert "How is the weather?" in server.sent(2) and "rich" in server.sent(2)
    assert "claude-sonnet-5-5" not in talk.provider.model or SIGNATURE not in server.sent(2)


@every_provider
def test_a_cut_off_reply_and_a_refusal_are_told_from_an_answer(start, server, name):
    talk, half = start(name), Says("It is", cut_off=True)
    assert talk.run(half).cut_off and talk.stream(half)[0].cut_off
    for send in (talk.run, talk.stream) if talk.provider.refuses else ():
        server.requests.clear()
        with pytest.raises(ModelRefusalError, match="refused to answer"):
            send(Says(refuses=True))
        assert len(server.requests) == 1


@every_provider
def test_a_bad_key_a_spent_quota_and_a_passed_deadline_stop_at_once(start, server, name):
    talk = start(name)
    with pytest.raises(OutOfTimeError):
        talk.run(deadline=1)
    with pytest.raises(OutageError, match=r"refused the key\. Check .*_(API|ACCESS)_KEY"):
        talk.run(talk.provider.bad_key)
    if talk.provider.spent:
        with pytest.raises(OutageError, match=r"quota .* is spent"):
            talk.run(talk.provider.spent)
    assert len(server.requests) == 1 + bool(talk.provider.spent)


def test_thinking_that_the_provider_no_longer_accepts_is_left_out(start, server):
    rejected = anthropic_error(400, "invalid_request_error", "messages.1.content.0: Invalid `signature` in `thinking`")
    assert start("anthropic").run(CALL, rejected, ANSWER).text == ANSWER
    assert SIGNATURE in server.sent(1) and SIGNATURE not in server.sent(2)


def test_bedrocks_redacted_reasoning_survives_the_journal(start, server):
    body = protocols.bedrock({}, replace(CALL, signature=""), streamed=False)
    body["output"]["message"]["content"].insert(0, {"reasoningContent": {"redactedContent": SIGNATURE}})
    assert start("bedrock").run(Raw(200, body), ANSWER).text == ANSWER
    assert SIGNATURE in server.sent(1)


def test_an_outage_in_the_middle_of_a_stream_is_retried(start):
    event = json.dumps(PROVIDERS["anthropic"].outage.body)
    broken = Raw(200, f"event: error\ndata: {event}\n\n", {"content-type": "text/event-stream"})
    assert start("anthropic").stream(broken, ANSWER)[0].text == ANSWER


def test_a_tool_call_that_ollama_cannot_parse_is_the_models_mistake_and_no_outage(start, server):
    reply = start("ollama").run(Raw(500, {"error": "error parsing tool call: raw='{', err=unexpected end of JSON"}))
    assert (reply.usable, len(server.requests)) == (False, 1)


def test_a_compatible_server_gets_its_reasoning_fields_back(start, server):
    start("chat completions").stream(CALL, ANSWER)
    called = server.requests[1]["messages"][-2]
    assert called["reasoning_content"] == "Hm."
    assert called["tool_calls"][0]["extra_content"] == {"google": {"thought_signature": SIGNATURE}}


def test_openai_itself_is_asked_through_responses_and_stores_nothing(server, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "made-up")
    client = ModelPool("openai:gpt-5.6-terra", {}, Settings()).main
    client.model.chat.root_client.base_url = server.will("{}").url
    closed = {**CITY, "additionalProperties": False}
    run_blocking(client.complete(Request(Prompt(exchange=(HumanMessage("Hi"),)), closed), "critic", None, print))
    (request,) = server.requests
    assert (server.paths, request["store"], request["include"]) == (
        ["/responses"],
        False,
        ["reasoning.encrypted_content"],
    )
    assert (request["text"]["format"]["schema"], request["text"]["format"]["strict"]) == (closed, True)


def test_behind_a_proxy_a_model_that_needs_responses_for_tools_keeps_them(server):
    proxy = Provider("openai:gpt-5.6-terra", "", **OPENAI, base="/v1")
    talk = Conversation(proxy, server, reply_tokens=777)
    no_tools = error(400, "Function tools with reasoning_effort are not supported in /v1/chat/completions.")
    assert talk.run(no_tools, CALL, ANSWER).text == ANSWER
    assert server.paths == ["/v1/chat/completions", "/v1/responses", "/v1/responses"]
    assert server.requests[0]["max_completion_tokens"] == 777
    assert server.requests[2]["tools"] and not talk.notices
