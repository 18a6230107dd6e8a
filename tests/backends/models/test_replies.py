"""What models really reply, through the real clients."""

import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from evomagentic import Agent
from evomagentic.backends.models.replies import json_values
from support.scripted import done, onward, passed, plan, solve, solved
from support.server import Says

pytestmark = pytest.mark.settings(team="always")

PROVIDERS = ["openai", "anthropic", "ollama", "minimax"]
START = [plan("researcher: Add.", "coder: Halve."), "It is 84."]
FINISH = ["```python\nprint(42)\n```", done("42"), passed()]


def run(server, *replies, provider="openai", **options):
    return solve(None, settings=server.will(*replies).settings(provider) | options.pop("settings", {}), **options)


@pytest.mark.parametrize("provider", PROVIDERS)
def test_each_provider_solves_a_task_with_one_system_message(server, provider):
    result = run(server, *solved(), provider=provider)
    assert (result.status, result.answer, result.usage.calls, result.usage.tokens) == ("done", "42", 4, 440)
    roles = [[message["role"] for message in request["messages"]] for request in server.requests]
    assert roles == [["user"] if provider == "anthropic" else ["system", "user"]] * 4


@pytest.mark.parametrize("provider", PROVIDERS)
def test_each_provider_calls_tools_natively(server, provider, repository):
    reading = Says(calls=[("read_file", {"path": "stats.py"}), ("list_files", {})])
    result = run(server, plan("researcher"), reading, *solved()[1:], provider=provider, workspace=str(repository))
    assert result.status == "done"
    assert len(server.to("researcher")[0]["tools"]) == 3
    assert "sum(values)" in server.sent("researcher", 1)


@pytest.mark.parametrize(
    "reply",
    [
        f"```json\n{done('42')}\n```",
        f"Sure! {{as asked}} Here it is: {done('42')} Anything else?",
        f"{onward('coder', 'A draft.')}\nNo, on reflection:\n{done('42')}",
        f'{done("42")}\n{{"note": "extra"}}',
        done("42")[:-1],
        done("42")[1:],
        f"<think>Perhaps {done('7')}</think>{done('42')}",
        f"Perhaps {done('7')}</think>\n{done('42')}",
        "{'done': True, 'answer': 42,}",
        '{done: "Yes", answer: "42"}',
        json.dumps({"ledger": {"done": {"reason": "All there.", "answer": True}, "answer": "42"}}),
    ],
)
def test_the_real_json_is_found_and_repaired(server, reply):
    result = run(server, *START, reply, passed())
    assert (result.answer, result.usage.calls) == ("42", 4)


@pytest.mark.parametrize(
    "no", ["false", "No", "No, not yet.", "Not yet", 0, {"answer": False}, {"reason": "x", "answer": "no"}]
)
def test_a_flag_that_means_false_is_false(server, no):
    going = json.dumps({**json.loads(onward("coder", "Halve it.")), "done": no, "in_loop": no, "answer": "84"})
    result = run(server, *START, going, *FINISH, settings={"max_stalls": 0})
    assert (result.answer, result.rounds, result.replans, result.usage.calls) == ("42", 2, 0, 6)


def test_a_missing_field_is_named_twice_and_then_the_plan_goes_on(server):
    partial = json.dumps({"done": False, "progressing": True, "in_loop": False, "next_agent": "researcher"})
    assert run(server, *START, partial, partial, partial, *FINISH).answer == "42"
    assert "instruction is missing" in server.to("progress")[1]["messages"][-1]["content"]
    assert "You are the coder. Halve." in server.sent("coder")


@pytest.mark.parametrize("name", ["Web Surfer", "WebSurfer", "the web-surfer agent", "web_surfr"])
def test_an_agents_name_is_matched_loosely(server, name):
    surfer = Agent("web_surfer", "browses", lambda brief: "From the web.")
    result = run(server, *START, onward(name, "Look."), done(""), passed(), build={"agents": [surfer]})
    assert result.answer == "From the web."


@pytest.mark.parametrize("name", ["user", "", None, "Web Surfer"])
def test_naming_nobody_is_never_done(server, name):
    result = run(server, *START, *[onward(name, "Tell them.")] * 3, *FINISH)
    assert (result.answer, result.rounds) == ("42", 2)
    assert "choose from researcher, coder" in server.sent("progress", 1)


def test_with_no_usable_plan_one_agent_takes_the_whole_task(server):
    assert run(server, "I would rather not.", plan(), "[]", *solved()[1:]).status == "done"
    assert "Do the whole task." in server.sent("researcher")


@pytest.mark.parametrize(
    ("provider", "empty"),
    [
        *((provider, "") for provider in PROVIDERS),
        ("minimax", "<think>Hm.</think>"),
        ("ollama", "<think>Hm, and"),
        ("anthropic", Says("It is 4", cut_off=True)),
    ],
)
def test_an_empty_turn_is_asked_for_once_more_and_then_the_run_goes_on(server, provider, empty):
    result = run(server, plan("researcher"), empty, empty, onward("coder", "Compute."), *FINISH, provider=provider)
    assert (result.answer, result.rounds, result.usage.calls) == ("42", 2, 7)
    assert "Your last reply was" in server.sent("researcher", 1)
    assert "It is 4" not in server.sent("progress")


def test_a_ledger_that_was_cut_off_is_not_repaired_into_half_an_answer(server):
    assert run(server, *START, Says('{"done": true, "answer": "4', cut_off=True), done("42"), passed()).answer == "42"


def test_damaged_arguments_of_a_native_call_are_repaired(server, repository):
    reading = Says(calls=[("read_file", '{"path": "stats.py"')])
    run(server, plan("researcher"), reading, *solved()[1:], workspace=str(repository))
    assert "sum(values)" in server.to("researcher")[1]["messages"][-1]["content"]


def test_minimaxs_leaked_xml_is_a_call_and_its_reasoning_goes_back_only_to_itself(server, repository):
    leaked = (
        '<think>I should read it.</think>\n<minimax:tool_call>\n<invoke name="read_file">\n'
        '<parameter name="path">stats.py</parameter>\n<parameter name="start">2</parameter>\n'
        "</invoke>\n</minimax:tool_call>"
    )
    replies = [plan("researcher"), leaked, "<think>Private.</think>It floors.", done("It floors."), passed()]
    result = run(server, *replies, provider="minimax", workspace=str(repository), settings={"temperature": 0})
    assert result.status == "done"
    *_, asked, answered = server.to("researcher")[1]["messages"]
    assert asked["content"] == "<think>I should read it.</think>"
    assert json.loads(asked["tool_calls"][0]["function"]["arguments"]) == {"path": "stats.py", "start": 2}
    assert answered["tool_call_id"] == asked["tool_calls"][0]["id"]
    assert "Private." not in server.sent("progress")
    for request in server.requests:
        assert request["temperature"] == 0.01
        assert not request.keys() & {"response_format", "tool_choice", "stop", "max_tokens", "max_completion_tokens"}


def test_text_that_no_database_can_hold_does_not_crash_a_run(server):
    assert (
        run(server, plan("researcher"), "4\ud8002\0", '{"done": true, "answer": "4\\ud8002"}', passed()).answer == "4?2"
    )


_JSON = st.recursive(st.none() | st.booleans() | st.integers() | st.text(), st.lists, max_leaves=5)


@settings(derandomize=True)
@given(st.dictionaries(st.text(), _JSON), st.text().filter(lambda text: not set(text) & set('{"')), st.text())
def test_whole_json_is_read_unchanged_from_any_prose(value, before, after):
    assert json_values(before + json.dumps(value) + after)[0] == value


def test_a_number_keeps_its_digits(server):
    assert run(server, *START, '{"done": true, "answer": 3.10}', passed()).answer == "3.10"


def test_a_leaked_call_without_a_name_goes_back_in_a_form_that_providers_take(server, repository):
    run(server, plan("researcher"), '<tool_call>{"tool": "x"}</tool_call>', *solved()[1:], workspace=str(repository))
    assert server.to("researcher")[1]["messages"][-2]["tool_calls"][0]["function"]["name"] == "unnamed"
    assert "there is no tool" in server.to("researcher")[1]["messages"][-1]["content"]
