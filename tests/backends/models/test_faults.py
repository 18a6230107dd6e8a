"""What servers really do, through the real clients."""

import json
from itertools import pairwise

import pytest
from langchain_ollama import ChatOllama
from langchain_openai import ChatOpenAI

from evomagentic import Settings, build_graph
from evomagentic.core.errors import InputError
from support.scripted import done, onward, passed, plan, solve, solved
from support.server import HANG_UP, ModelServer, Raw, Says, error

pytestmark = pytest.mark.settings(team="always")


def run(server, *replies, provider="openai", workspace=None, **settings):
    return solve(None, settings=server.will(*replies).settings(provider) | settings, workspace=workspace)


def minimax(code, status=200):
    if status == 200:
        return Raw(200, {"choices": None, "base_resp": {"status_code": code, "status_msg": "no"}})
    return error(status, f"no ({code})")


@pytest.mark.parametrize("provider", ["openai", "minimax"])
def test_a_run_waits_out_rate_limits_and_outages(server, provider):
    faults = [error(429, "Slow down."), error(500, "Oops."), Raw(503, "<html>"), error(529, "Busy."), HANG_UP]
    result = run(server, *faults, *solved(), provider=provider)
    assert (result.status, result.usage.calls, len(server.requests)) == ("done", 4, 9)


@pytest.mark.parametrize("provider", ["openai", "anthropic", "ollama"])
def test_a_server_that_times_out_ends_the_run_as_failed_with_the_best_answer(server, provider):
    slow = Says("Late.", delay=30)
    result = run(server, *solved()[:2], slow, provider=provider, request_timeout=2, retries=0)
    assert (result.status, result.answer) == ("failed", "It comes to 42.")
    assert "not answering" in result.reason


@pytest.mark.parametrize("provider", ["openai", "anthropic"])
def test_retry_after_is_honoured_and_shown(server, provider, monkeypatch):
    waits = []

    async def wait(seconds):
        waits.append(seconds)

    monkeypatch.setattr("evomagentic.backends.models.client.sleep", wait)
    server.will(error(429, "Slow down.", {"Retry-After": "17"}), *solved())
    graph = build_graph(settings=Settings(**server.settings(provider)))
    events = graph.stream({"messages": [("user", "Go.")]}, stream_mode="custom")
    (notice,) = [event["text"] for event in events if event["kind"] == "notice"]
    assert "Retry 1 of 5 in 17 s" in notice
    assert 17 in waits


def test_retries_end_and_an_hours_wait_is_not_sat_out(server):
    assert "attempts: 3" in run(server, *[error(502, "Down.")] * 3, retries=2).reason
    assert "3600 s" in run(server, error(429, "Later.", {"Retry-After": "3600"})).reason
    assert len(server.requests) == 4


@pytest.mark.parametrize(
    ("provider", "fault", "named"),
    [
        ("openai", error(401, "Bad key."), "OPENAI_API_KEY"),
        ("openai", error(429, "No.", code="insufficient_quota"), "quota"),
        ("anthropic", error(401, "Bad key."), "ANTHROPIC_API_KEY"),
        ("anthropic", error(400, "Your credit balance is too low."), "quota"),
        ("ollama", Raw(404, {"error": "model 'any' not found"}), "--model"),
        ("minimax", minimax(1004), "MINIMAX_API_KEY"),
        ("minimax", minimax(2049), "MINIMAX_API_KEY"),
        ("minimax", minimax(1027), "refused to answer"),
        ("openai", Says(refuses=True), "refused to answer (content_filter)"),
        ("anthropic", Says(refuses=True), "refused to answer"),
        ("minimax", minimax(1008, 500), "quota"),
        ("minimax", minimax(2056, 429), "quota"),
        ("minimax", error(400, "invalid params, unknown model (2013)"), "unknown model"),
        ("openai", error(400, "Unsupported value."), "Unsupported value."),
    ],
)
def test_a_fault_that_will_not_pass_stops_at_once_and_names_the_setting(server, provider, fault, named):
    result = run(server, fault, provider=provider)
    assert (result.status, len(server.requests)) == ("failed", 1)
    assert named in result.reason


def test_minimaxs_errors_are_judged_by_their_code(server):
    faults = [minimax(1000), minimax(1001, 400), minimax(1002), minimax(1024), minimax(1039)]
    assert run(server, *faults, *solved(), provider="minimax").status == "done"


def test_a_key_that_the_server_repeats_is_not_shown(server):
    result = run(server, error(401, "Bad key sk-marker."), api_key="sk-marker")
    assert server.headers[0]["authorization"] == "Bearer sk-marker"
    assert "sk-marker" not in result.reason
    assert "EVOMAGENTIC_API_KEY" in result.reason


@pytest.mark.parametrize(
    ("provider", "overflow"),
    [
        ("openai", error(400, "Too long.", code="context_length_exceeded")),
        ("openai", error(500, "the request exceeds the available context size")),
        ("anthropic", error(400, "prompt is too long: 9 tokens > 8 maximum")),
        ("minimax", error(400, "invalid params, context window exceeds limit (2013)")),
    ],
)
def test_a_context_that_is_too_long_is_shrunk_with_calls_kept_beside_their_results(
    server, provider, overflow, tmp_path
):
    (tmp_path / "log.txt").write_text("line of the log\n" * 200)
    start = [plan("researcher"), "Old work. " * 500, onward("researcher", "Read the log.")]
    reading = Says(calls=[("read_file", {"path": "log.txt"})])
    result = run(server, *start, reading, overflow, *solved()[1:], provider=provider, workspace=str(tmp_path))
    assert (result.status, result.usage.calls) == ("done", 7)
    before, after = server.requests[4]["messages"], server.requests[5]["messages"]
    assert len(str(after)) < 0.7 * len(str(before))
    assert [message["role"] for message in after] == [message["role"] for message in before]
    assert server.sent("researcher", 3).count('"c0"') == 2
    assert all(
        text in server.sent("researcher", 3) for text in ("What is 6 times 7?", "Read the log.", "characters left out")
    )


def test_a_task_that_cannot_fit_is_not_cut(server):
    result = run(server, error(400, "Too long.", code="context_length_exceeded"))
    assert result.status == "incomplete"
    assert "--context-size" in result.reason


def test_ollama_gets_a_context_size_and_a_schema_and_never_more_than_fits(server):
    result = run(
        server, plan("researcher"), "Long work. " * 600, done("42"), passed(), provider="ollama", context_size=1024
    )
    assert result.status == "done"
    assert {request["options"]["num_ctx"] for request in server.requests} == {1024}
    assert "anyOf" in server.to("plan")[0]["format"]
    assert "characters left out" in server.sent("progress")


def test_an_ollama_object_without_a_context_size_is_given_one(server):
    assert solve(ChatOllama(model="any", base_url=server.will(*solved()).url)).status == "done"
    assert server.to("plan")[0]["options"]["num_ctx"] == 16384


def test_an_openai_object_keeps_its_own_options(server):
    model = ChatOpenAI(model="any", base_url=server.will(*solved()).url, api_key="k", extra_body={"top_k": 3})
    assert solve(model).status == "done"
    assert server.to("critic")[0]["top_k"] == 3
    assert server.to("critic")[0]["response_format"]["json_schema"]["strict"] is True


def test_a_server_without_schemas_is_asked_without_them_from_then_on(server):
    assert run(server, error(400, "response_format is not supported"), *solved()).status == "done"
    assert ["response_format" in request for request in server.requests] == [True, False, False, False, False]


def test_a_model_without_tools_is_held_to_the_constrained_form(server, repository):
    refusal = Raw(400, {"error": "any does not support tools"})
    reading, report = '{"name": "read_file", "arguments": {"path": "stats.py"}}', '{"report": "It floors."}'
    replies = [plan("researcher"), refusal, reading, report, done(""), passed()]
    assert run(server, *replies, provider="ollama", workspace=str(repository)).answer == "It floors."
    assert not server.requests[2].get("tools")
    assert server.requests[2]["format"]["anyOf"][1]["properties"]["name"] == {"const": "read_file"}
    assert "sum(values)" in server.sent("researcher", 2)


@pytest.mark.parametrize(("provider", "name"), [("openai", "gpt-4o-2024-08-06"), ("anthropic", "claude-sonnet-4-5")])
def test_cached_tokens_are_counted_apart_and_cost_less(server, provider, name, monkeypatch):
    monkeypatch.setenv(f"{provider.upper()}_API_KEY", "k")
    monkeypatch.setenv(f"{provider.upper()}_BASE_URL", server.settings(provider)["base_url"])
    server.will(*solved(), *(Says(reply, cached=80) for reply in solved()))
    full, cached = (solve(f"{provider}:{name}").usage for _ in range(2))
    assert (cached.input_tokens, cached.cached_tokens) == (400, 320)
    assert full.cost_usd == pytest.approx(
        {"openai": 400 * 2.5 + 40 * 10, "anthropic": 400 * 3 + 40 * 15}[provider] / 1e6
    )
    assert 0 < cached.cost_usd < full.cost_usd


def test_another_servers_price_is_unknown_until_it_is_given(server):
    assert run(server, *solved(), model="openai:gpt-4o").usage.cost_usd is None
    assert run(server, *solved(), prices="1,10").usage.cost_usd == pytest.approx(800 / 1e6)


def test_the_main_models_endpoint_and_key_do_not_go_to_another_provider(server, monkeypatch):
    with ModelServer() as other:
        monkeypatch.setenv("ANTHROPIC_BASE_URL", other.will(passed()).url)
        monkeypatch.setenv("ANTHROPIC_API_KEY", "its-own")
        assert run(server, *solved()[:3], api_key="main-key", role_models="critic=anthropic:any").status == "done"
    assert "its-own" in str(other.headers[0]), str(other.headers[0])
    assert "main-key" not in str(other.headers[0])


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"model": "gpt-5"}, "provider:model"),
        ({"model": "openai:"}, "no model"),
        ({"model": "openai:gpt-5"}, "OPENAI_API_KEY"),
        ({"model": "minimax:MiniMax-M2"}, "MINIMAX_API_KEY"),
        ({"model": "cohere:any"}, "langchain-cohere"),
        ({"base_url": "http://127.0.0.1:1/v1"}, "--model"),
        ({"model": "openai:any", "base_url": "127.0.0.1:1"}, "http"),
    ],
)
def test_a_model_that_cannot_work_is_refused_with_the_way_out(settings, cause):
    with pytest.raises(InputError, match=cause):
        build_graph(settings=Settings(**settings))


@pytest.mark.parametrize(
    ("model", "extra"),
    [
        ("local", "local"),
        ("ollama:any", "ollama"),
        ("anthropic:any", "anthropic"),
        ("google_genai:any", "gemini"),
        ("bedrock:any", "bedrock"),
        ("openrouter:any", "openrouter"),
    ],
)
def test_a_missing_extra_is_named_with_its_command(monkeypatch, model, extra):
    monkeypatch.setattr("evomagentic.backends.models.providers.find_spec", lambda name: None)
    with pytest.raises(InputError, match=rf'pip install "\.\[{extra}\]"'):
        build_graph(model)


@pytest.mark.parametrize("team", ["auto", "always"])
def test_after_an_empty_or_cut_off_reply_the_history_only_grows(server, repository, team):
    """Claude's thinking is signed over all that came before it."""
    reading = Says(calls=[("read_file", {"path": "stats.py"})], signature="signed")
    turn = [reading, "", reading, Says("It fl", cut_off=True), "It floors."]
    replies = [plan("researcher"), *turn, done("It floors."), passed()] if team == "always" else turn
    result = run(server, *replies, provider="anthropic", workspace=str(repository), team=team)
    assert (result.status, result.answer) == ("done", "It floors.")
    sent = [request for request in server.requests if request.get("tools")][:5]
    assert json.dumps(sent[-1]).count('"signed"') == 2
    for earlier, later in pairwise(sent):
        assert (earlier["system"], earlier["tools"]) == (later["system"], later["tools"])
        before, after = blocks(earlier), blocks(later)
        assert after[: len(before)] == before


def blocks(request):
    contents = [message["content"] for message in request["messages"]]
    return [block for content in contents for block in ([content] if isinstance(content, str) else content)]
