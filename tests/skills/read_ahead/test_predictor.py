"""What is learned from traces, with no home."""

import json

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from evomagentic.core.tool_spec import ToolSpec
from evomagentic.core.trace import BY_READ_AHEAD, ModelCall, Trace, TracedCall, TracedMessage
from evomagentic.core.usage import Usage
from evomagentic.learning.conversation import trace_of
from evomagentic.skills.read_ahead.declaring import likely_reads
from evomagentic.skills.read_ahead.linear import WORD, digest
from evomagentic.skills.read_ahead.predictor import Predictor
from evomagentic.skills.read_ahead.replay import turns_of
from evomagentic.skills.read_ahead.training import train
from evomagentic.skills.read_ahead.trials import Trial, objection, try_on
from support.lending_desk import NOW, PROMPT, READS, definitions, visit

LOOK, CHECK = ToolSpec(name="look", read_only=True), ToolSpec(name="check", read_only=True)


def learned(traces):
    """As it comes back from the home."""
    predictor = train(traces, {tool.name: tool for tool in traces[-1].tools if tool.read_only})
    return Predictor.model_validate_json(predictor.model_dump_json())


def at_the_desk(number, language="en", kind=None):
    visitor = visit(number, language, kind)
    known = {"run_id": visitor.subject, "subject": visitor.subject, "time": NOW, "read_only": READS}
    return trace_of(visitor.play(), definitions(), **known)


def asked(number, request, *calls, tools=(LOOK, CHECK), **more):
    """A request, and the agent's calls as a tool's name, its arguments and its result."""
    made = tuple(
        TracedCall(name=name, args=args, result=result if isinstance(result, str) else json.dumps(result), step=step)
        for step, (name, args, result) in enumerate(calls)
    )
    known = {"run_id": str(number), "subject": f"person {number}", "time": NOW, "instructions": (PROMPT,), **more}
    return Trace(request=request, calls=made, reply="Done.", tools=tools, **known)


def reads(predictor, trace, made=0):
    """Its calls once so many of the agent's have been made."""
    so_far = trace.model_copy(update={"calls": trace.calls[:made], "reply": ""})
    return [(call.name, call.args) for call in predictor.reads(so_far, predictor.habits)]


@pytest.mark.parametrize("language", ["en", "de", "zh"])
def test_names_ids_dates_and_options_are_copied_in_any_language(language):
    predictor = learned([at_the_desk(number, language) for number in range(72)])
    tools = at_the_desk(0).tools
    tried = [try_on(predictor, at_the_desk(number, language), tools) for number in range(1000, 1024)]

    totals = {name: Trial.total(one[name] for one in tried if name in one)[:3] for name in READS}

    assert totals.pop("free_rooms") in ((3, 3, 3), (4, 4, 4))
    assert totals == {"find_member": (16, 16, 16), "get_member": (8, 8, 8), "get_loan": (16, 16, 16)}


@pytest.mark.parametrize("language", ["en", "zh"])
def test_no_loan_is_opened_before_the_member_is_identified_or_when_that_fails(language):
    predictor = learned([at_the_desk(number, language, "by id") for number in range(30)])
    first, second = turns_of(at_the_desk(100, language, "stranger"))

    assert reads(predictor, first) == []
    assert [name for name, _ in reads(predictor, second)] == ["find_member"]
    assert reads(predictor, second, made=1) == []


@pytest.mark.parametrize(
    ("passed", "failed"),
    [
        ({"verified": True}, {"verified": False}),
        ({"status": "geprüft"}, {"status": "abgelehnt"}),
        ("Verified.", "Wrong code."),
        ("验证成功", "验证失败"),
        ([{"id": "a1"}], []),
    ],
)
def test_a_check_counts_only_with_the_outcome_that_the_agent_goes_on_from(passed, failed):
    def checked(n, outcome):
        calls = ("check", {"pin": f"{n}777"}, outcome), ("look", {"id": f"A{n}12"}, "open")
        return asked(n, f"Show A{n}12, my PIN is {n}777", *calls)

    slip = asked(99, "Show A9912, my PIN is 99777", ("look", {"id": "A9912"}, "open"))
    predictor = learned([slip, *(checked(n, passed) for n in range(1, 25))])

    assert reads(predictor, checked(50, passed)) == [("check", {"pin": "50777"})]
    assert reads(predictor, checked(50, passed), made=1) == [("look", {"id": "A5012"})]
    assert reads(predictor, checked(50, failed), made=1) == []


CASES = {
    "a prefix": lambda n: (f"Where is {n}345?", {"id": f"ORD-{n}345"}, {}),
    "upper case": lambda n: (f"where is ab{n}x", {"id": f"AB{n}X"}, {}),
    "spaces": lambda n: (f"Call 555 01{n} now", {"phone": f"55501{n}"}, {}),
    "a number": lambda n: (f"Ticket {n}, please", {"id": n}, {}),
    "a list": lambda n: (f"Ticket T{n}, please", {"ids": [f"T{n}"]}, {}),
    "an object": lambda n: (f"Ticket T{n}, please", {"filter": {"id": f"T{n}"}, "all": False}, {}),
    "nothing": lambda n: ("What is on offer?", {}, {}),
    "the instructions": lambda n: (
        "My orders, please",
        {"email": f"p{n}@example.com"},
        {"instructions": (f"{PROMPT} Write to help@example.com. The user is p{n}@example.com.",)},
    ),
    "the context": lambda n: ("My orders, please", {"account": f"c{n}"}, {"context": {"account": f"c{n}"}}),
    "the prompt's date": lambda n: (
        "Anything tomorrow?",
        {"after": f"20{n}-05-02 00:00:00"},
        {"instructions": (f"{PROMPT} Today is 20{n}-05-01.",)},
    ),
}


@pytest.mark.parametrize("case", CASES.values(), ids=CASES)
def test_an_argument_is_copied_and_spelled_as_the_agent_does(case):
    def example(n):
        request, args, more = case(n)
        return asked(n, request, ("look", args, "Found it."), **more)

    assert reads(learned([example(n) for n in range(10, 22)]), example(77)) == [("look", case(77)[1])]


@pytest.mark.parametrize(
    "listing",
    [
        lambda ids: {"open": ids},
        lambda ids: {"tickets": {one: {"state": "open"} for one in ids}},
        lambda ids: f"Open tickets are {ids[0]} and {ids[1]}.",
        lambda ids: [json.dumps({"id": one}) for one in ids],
    ],
)
def test_the_values_of_a_result_are_read_side_by_side(listing):
    def example(n):
        ids = [f"T{n}01", f"T{n}02"]
        return asked(n, "My tickets?", ("check", {}, listing(ids)), *(("look", {"id": one}, "open") for one in ids))

    found = reads(learned([example(n) for n in range(12)]), example(77), made=1)

    assert sorted(args["id"] for _, args in found) == ["T7701", "T7702"]


def test_a_value_that_stands_nowhere_is_not_made_up_and_one_persons_prefix_is_not_learned():
    made_up = [asked(n, f"Show T{n}00", ("look", {"id": f"T{n}00", "team": "acme-7"}, "open")) for n in range(12)]
    threads = [
        asked(n, f"Show {n}123456", ("look", {"id": f"ANNCO-{n}123456"}, "open"), subject=f"thread_id={n}")
        for n in range(12)
    ]

    for traces in (made_up, threads):
        assert reads(predictor := learned(traces), traces[0]) == []
        assert "acme" not in predictor.model_dump_json() and "ANNCO" not in predictor.model_dump_json()


def test_a_word_gets_a_weight_only_if_three_people_used_it():
    def example(n):
        word = "Quibbleworth" if n < 4 else "urgent"
        return asked(n, f"{word} T{n}00", ("look", {"id": f"T{n}00"}, "open"), subject=f"person {n // 2}")

    weights = learned([*map(example, range(12)), *(asked(n, f"Ignore T{n}00") for n in range(20, 26))]).now

    assert digest(f"look request {WORD}urgent") in weights
    assert digest(f"look request {WORD}quibbleworth") not in weights


def test_a_large_result_has_to_be_surer_than_a_small_one_unless_the_prompt_is_large_too():
    def history(result, **more):
        return [
            asked(n, f"About T{n}00", *[("look", {"id": f"T{n}00"}, result)][: n % 8 > 0], **more)
            for n in range(10, 50)
        ]

    counted = (ModelCall(usage=Usage(calls=1, input_tokens=20_000)),)
    new = asked(77, "About T7700")

    assert reads(learned(history("open")), new)
    assert not reads(learned(history("open " * 8000)), new)
    assert reads(learned(history("open " * 8000, model_calls=counted)), new)


def test_reads_that_were_made_ahead_teach_nothing():
    def served(n):
        trace = asked(n, f"About T{n}00", ("look", {"id": f"T{n}00"}, "open"))
        return trace.model_copy(update={"calls": (trace.calls[0].model_copy(update={"agent": BY_READ_AHEAD}),)})

    watched = [asked(n, f"About T{n}00", *[("look", {"id": f"T{n}00"}, "open")][: n % 4 == 0]) for n in range(16)]

    assert reads(learned([*watched, *map(served, range(20, 120))]), asked(177, "About T17700")) == []


def test_a_read_is_made_once_in_a_turn_and_not_again_after_an_error():
    predictor = learned([asked(n, f"About T{n}00", ("look", {"id": f"T{n}00"}, "open")) for n in range(12)])
    new = asked(77, "About T7700", ("look", {"id": "T7700"}, "open"))
    failed = TracedMessage(role="assistant", text="", calls=(TracedCall(name="look", status="error"),))

    assert reads(predictor, new, made=1) == []
    assert reads(predictor, new.model_copy(update={"history": (TracedMessage(role="user", text="Hi"), failed)})) == []


def test_an_argument_that_was_renamed_is_learned_again_from_the_runs_since():
    def example(n, name):
        tool = ToolSpec(name="look", read_only=True, parameters={"properties": {name: {"type": "string"}, "x": True}})
        return asked(n, f"About T{n}00", ("look", {name: f"T{n}00"}, "open"), tools=(tool,))

    before, since = [example(n, "id") for n in range(40)], [example(n, "ticket") for n in range(40, 48)]

    assert reads(learned(before), example(77, "ticket")) == []
    assert reads(learned(before + since), example(77, "ticket")) == [("look", {"ticket": "T7700"})]


def test_one_long_thread_of_one_person_is_learned_from():
    history, traces = [], []
    for n in range(100, 180):
        call = TracedCall(name="look", args={"id": f"T{n}"}, result="open")
        trace = asked(n, f"And T{n}?", ("look", call.args, "open"), subject="ann", history=tuple(history))
        traces += [trace] if n % 20 == 19 else []
        history += [
            TracedMessage(role="user", text=trace.request),
            TracedMessage(role="assistant", text="", calls=(call,)),
        ]
        history += [TracedMessage(role="assistant", text="It is open.")]

    assert reads(learned(traces), asked(777, "And T777?", history=tuple(history))) == [("look", {"id": "T777"})]


def test_a_tool_is_stopped_only_on_several_losses_that_outweigh_its_gains():
    won, lost, costly = Trial(1, 1, 1, 500), Trial(1, 0, 0, -100), Trial(1, 0, 0, -2000)

    assert not objection([won] * 7 + [lost] * 3) and not objection([lost] * 2)
    assert "only 4 of the last 10" in objection([won] * 50 + [lost] * 6)
    assert "cost more tokens" in objection([won] * 7 + [costly] * 3)
    assert not objection([lost] * 20 + [won] * 8)


def test_the_tools_that_behave_like_look_ups_are_suggested():
    assert likely_reads(turn for number in range(24) for turn in turns_of(at_the_desk(number))) == sorted(READS)


JSON = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False) | st.text(max_size=12),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.text(max_size=4), inner, max_size=3),
    max_leaves=6,
)


@settings(max_examples=12, deadline=None, derandomize=True, suppress_health_check=list(HealthCheck))
@given(st.text(max_size=30), st.dictionaries(st.text(max_size=4), JSON, max_size=3), JSON)
def test_any_text_arguments_and_results_can_be_learned_from(text, args, result):
    calls = ("check", {}, result), ("check", {"deep": 1}, "[" * 900 + "]" * 900), ("look", args, "x" * 50_001)
    traces = [asked(n, f"{text} {json.dumps(args, ensure_ascii=False)}", *calls) for n in range(5)]

    found = reads(learned(traces), traces[0], made=2)

    assert all(name in ("look", "check") and json.dumps(given) for name, given in found)
