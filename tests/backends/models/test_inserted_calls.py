import pytest
from langchain_anthropic import ChatAnthropic
from langchain_core.messages import AIMessage, HumanMessage, ToolMessage
from langchain_google_genai import ChatGoogleGenerativeAI
from langchain_ollama import ChatOllama
from langchain_openai import ChatOpenAI

from evomagentic.backends.models.inserted_calls import call_extras, refusal

ASKED = [HumanMessage("Where is order 7?")]
MANUAL = {"type": "enabled", "budget_tokens": 1024}


def claude(**options):
    return ChatAnthropic(model="claude-haiku-4-5", api_key="made-up", **options)


def compatible(name, **options):
    return ChatOpenAI(model=name, api_key="made-up", **options)


@pytest.mark.parametrize(
    "model",
    [
        lambda: None,
        lambda: "gpt-5-mini",
        lambda: "gemini-3-flash",
        lambda: compatible("gpt-5-mini"),
        lambda: compatible("gemini-2.5-flash"),
        lambda: compatible("deepseek-v4-flash", extra_body={"thinking": {"type": "disabled"}}),
        claude,
        lambda: claude(thinking={"type": "adaptive"}),
        lambda: ChatGoogleGenerativeAI(model="gemini-3-flash", api_key="made-up"),
        lambda: ChatOllama(model="deepseek-r1"),
    ],
)
def test_most_models_take_an_inserted_call(model):
    assert refusal(model(), ASKED) is None


@pytest.mark.parametrize(
    ("model", "why"),
    [
        (lambda: claude(thinking=MANUAL), "switch its thinking off"),
        (lambda: claude().bind(thinking=MANUAL), "switch its thinking off"),
        (lambda: compatible("gemini-3-flash"), "no signature"),
        (lambda: compatible("deepseek-v4-pro"), "its own reasoning"),
        (lambda: "kimi-k2.5", "its own reasoning"),
    ],
)
def test_the_others_are_named_with_the_way_out(model, why):
    assert why in refusal(model(), ASKED)


def test_manual_thinking_stays_on_once_the_model_has_opened_the_turn():
    thought = AIMessage([{"type": "thinking", "thinking": "", "signature": "s"}])
    opened = [*ASKED, thought, ToolMessage("Shipped.", tool_call_id="1")]

    assert refusal(claude(), opened, {"thinking": MANUAL}) is None
    assert refusal(claude(), [*opened, *ASKED], {"thinking": MANUAL})


def test_a_loop_that_names_no_model_is_known_by_its_messages():
    signed = {"role": "assistant", "tool_calls": [{"extra_content": {"google": {"thought_signature": "c2ln"}}}]}

    assert refusal(None, [{"role": "assistant", "content": "Hello.", "reasoning_content": "A greeting."}])
    assert call_extras(None, [signed]) == call_extras("gemini-3-flash", []) != {}
    assert call_extras("mistral-large", ASKED) == {}
