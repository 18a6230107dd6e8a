"""Every format gives the same run, and however a record is damaged, no call is lost without a word."""

import copy
import json
import random

import pytest

from evomagentic import Settings
from evomagentic.learning.importers.reading import read
from evomagentic.learning.importers.sources import Record
from support import trace_formats as run

FORMATS = run.formats()
ROUNDS = 40


def reading_of(records):
    return read([Record(f"line {n}", one) for n, one in enumerate(records, 1)], "auto", Settings(), None)


def assert_whole(reading):
    assert reading.problems == []
    (one,) = reading.recorded
    trace = one.trace
    assert (trace.instructions, trace.request, trace.reply) == ((run.PROMPT,), run.REQUEST, run.REPLY)
    assert [(call.name, call.args, call.step) for call in trace.calls] == [
        (name, run.args(name), number) for number, step in enumerate(run.STEPS) for name in step
    ]
    assert all(run.result(call.name) in call.result for call in trace.calls)
    assert [(tool.name, tool.description, tool.parameters) for tool in trace.tools] == [
        (name, "A tool.", run.SCHEMA) for name in run.NAMES
    ]
    costs = [
        (call.model, call.usage.input_tokens, call.usage.cached_tokens, call.usage.output_tokens)
        for call in trace.model_calls
    ]
    assert costs == [(run.MODEL, run.READ, run.CACHED, run.WRITTEN)] * 3
    assert (one.usage.calls, one.usage.cost_usd) == (3, pytest.approx(3 * run.DOLLARS))


@pytest.mark.parametrize("name", FORMATS)
def test_a_run_is_read_whole_with_its_tools_and_its_costs(name):
    assert_whole(reading_of(FORMATS[name]))


@pytest.mark.parametrize("name", [name for name in FORMATS if "messages" not in name and "conversation" not in name])
def test_records_that_come_twice_and_in_any_order_read_the_same(name):
    records, chance = copy.deepcopy(FORMATS[name] * 2), random.Random(0)
    for _, items in lists_in(records):
        if items is records or any("traceId" in item for item in items if isinstance(item, dict)):
            chance.shuffle(items)
    reading = reading_of(records)
    reading.recorded = list({one.trace.run_id: one for one in reading.recorded}.values())
    assert_whole(reading)


def lists_in(value, path=()):
    """Every list within a value, with the way to it. JSON that is held as text is looked into."""
    if isinstance(value, str) and value.startswith(("[", "{")):
        yield from lists_in(json.loads(value), path)
    elif isinstance(value, dict | list):
        yield from [(path, value)] if isinstance(value, list) and value else ()
        for key, item in value.items() if isinstance(value, dict) else enumerate(value):
            yield from lists_in(item, (*path, key))


def changed(value, path, change):
    if isinstance(value, str):
        return json.dumps(changed(json.loads(value), path, change))
    value = copy.copy(value)
    if not path:
        change(value)
    else:
        value[path[0]] = changed(value[path[0]], path[1:], change)
    return value


def damaged(records, chance):
    """With one to three parts deleted, moved or duplicated: records, spans, attributes, messages or blocks."""

    def change(items):
        item, how = items[place := chance.randrange(len(items))], chance.choice(["delete", "move", "duplicate"])
        if how != "duplicate":
            del items[place]
        if how != "delete":
            items.insert(chance.randrange(len(items) + 1), item)

    for _ in range(chance.randint(1, 3)):
        telling = [path for path, items in lists_in(records) if any(word in str(items) for word in ("asked-", "gave-"))]
        records = changed(records, chance.choice(telling), change) if telling else records
    return records


def loss_in(records, reading):
    """What the records still hold, and the reading neither has nor speaks of."""
    text = json.dumps(records)
    recorded = {name for name in run.NAMES if run.args(name)["key"] in text or run.result(name) in text}
    for trace in (one.trace for one in reading.recorded):
        for call in trace.calls:
            if run.args(call.name)["key"] in text and call.args != run.args(call.name):
                return f"the arguments of {call.name}"
            if run.result(call.name) in text and run.result(call.name) not in call.result:
                return f"the result of {call.name}"
        if (
            trace.reply
            and not trace.history
            and len(reading.recorded) == 1
            and (lost := recorded - {call.name for call in trace.calls})
        ):
            return lost
    traces = [one.trace for one in reading.recorded]
    kept = {call.name for trace in traces for holder in (trace, *trace.history) for call in holder.calls}
    return None if reading.problems or reading.notes else recorded - kept


@pytest.mark.parametrize("name", FORMATS)
def test_a_damaged_trace_keeps_every_call_that_it_still_records_or_is_refused(name):
    chance, outcomes = random.Random(name), set()
    for _ in range(ROUNDS):
        reading = reading_of(records := damaged(FORMATS[name], chance))
        assert not loss_in(records, reading), json.dumps(records)
        outcomes.add(bool(reading.recorded))
    assert outcomes == {True, False}


def test_whatever_stands_in_place_of_a_value_ends_no_import():
    chance, odd = (
        random.Random(0),
        [None, 7, 1e308, "", "\0\ud800", [], [[]], {}, {"type": 1}, [{"type": "text"}], True],
    )
    for records in list(FORMATS.values()) * 20:
        holder = records = copy.deepcopy([*records, *LABELS.values()])
        while True:
            key = chance.choice(list(holder) if isinstance(holder, dict) else range(len(holder)))
            if not (holder[key] and isinstance(holder[key], dict | list)) or chance.random() < 0.1:
                break
            holder = holder[key]
        holder[key] = chance.choice(odd)
        other = {"messages": [["user", "Hello"], ["assistant", "Good day."]]}
        assert "Hello" in [one.trace.request for one in reading_of([*records, other]).recorded]


def with_reply(*blocks):
    return {"messages": [run.OPENAI.user, *blocks]}


def anthropic_reply(kind):
    ran = [{"type": kind, "id": "m", "name": "renew_loan", "input": {}}, {"type": "text", "text": run.REPLY}]
    return with_reply({"role": "assistant", "content": ran})


def without_results(number):
    request, response = run.chat_exchange(number)
    return {**request, "messages": [run.SYSTEM, run.OPENAI.user, *[{"role": "user", "content": ""}] * number]}, response


REFUSED = {
    "Anthropic's API ran a tool of its own (mcp_tool_use)": [anthropic_reply("mcp_tool_use")],
    "Anthropic's API ran a tool of its own (server_tool_use)": [anthropic_reply("server_tool_use")],
    "a block that may be a tool call (something_new)": [anthropic_reply("something_new")],
    "Responses API ran a tool of its own (web_search_call)": [
        with_reply({"type": "web_search_call"}, *run.OPENAI.said([]))
    ],
    "a picture": [{"messages": [{"role": "user", "content": [{"type": "image_url"}]}, *run.OPENAI.said([])]}],
    "continues the response r1, which is not among the traces": FORMATS["chained Responses calls"][2:],
    "from LangSmith: only its outermost span is there": FORMATS["LangSmith runs of chained calls"][:1],
    "from LangSmith: the result of find_loan was not recorded": [
        one for one in run.langsmith({}, without_results) if one["run_type"] != "tool"
    ],
    "Jaeger trace. Export the same spans as OTLP JSON": [{"traceID": "1", "spans": []}],
    "Weave call": [{"op_name": "agent", "inputs": {}}],
    "ShareGPT": [{"conversations": [{"from": "human", "value": "Hi"}]}],
    "MLflow's convention": run.otlp([("root", None, 0, {"mlflow.spanType": "AGENT"})]),
    "No span has a model call in a convention that is read": run.otlp([("root", None, 0, {"our.prompt": "Hi"})]),
}


@pytest.mark.parametrize("reason", REFUSED)
def test_what_cannot_be_read_whole_is_refused_by_name(reason):
    reading = reading_of(REFUSED[reason])
    (said,) = reading.problems + reading.notes
    assert (reading.recorded, reason in said) == ([], True), said


def test_results_that_a_model_span_lacks_come_from_the_tools_spans():
    assert_whole(reading_of(run.langsmith({}, without_results)))


def test_a_result_that_later_prompts_cleared_is_read_as_the_model_first_saw_it():
    def cleared(number):
        request, response = run.chat_exchange(number)
        text = json.dumps(request)
        return json.loads(text.replace(run.result("find_loan"), "[cleared]") if number == 2 else text), response

    assert_whole(reading_of([one for one in run.langsmith({}, cleared) if one["run_type"] != "tool"]))


def test_a_chain_gives_a_later_turn_its_history_and_the_same_thread():
    thanks = {"model": run.MODEL, "input": "Thanks!", "previous_response_id": "r2"}
    answer = {"id": "r3", "object": "response", "output": run.RESPONSES.said([])}
    reading = reading_of([*FORMATS["chained Responses calls"], {"request": thanks, "response": answer}])
    first, *_, last = (one.trace for one in reading.recorded)
    assert (reading.problems, last.request, last.subject) == ([], "Thanks!", first.subject)
    assert [call.name for message in last.history for call in message.calls] == run.NAMES


@pytest.mark.parametrize("forced", [False, True])
def test_a_structured_reply_has_its_schema(forced):
    wanted = {"response_format": {"type": "json_schema", "json_schema": {"name": "Loan", "schema": run.SCHEMA}}}
    reply = {"role": "assistant", "content": json.dumps(run.args("find_loan"))}
    if forced:
        wanted = {"tools": run.OPENAI_TOOLS[:1], "tool_choice": {"type": "function", "function": {"name": "find_loan"}}}
        (reply,) = run.OPENAI.said(["find_loan"])
    (one,) = reading_of([{"request": {"messages": [run.OPENAI.user], **wanted}, "response": reply}]).recorded
    assert (json.loads(one.trace.reply), one.trace.output_schema, one.trace.calls) == (
        run.args("find_loan"),
        run.SCHEMA,
        (),
    )


EVALUATION = {"gen_ai.evaluation.name": "correct", "gen_ai.evaluation.score.value": 0, "gen_ai.response.id": "r2"}
LABELS = {
    "GenAI spans": {"body": None, "attributes": EVALUATION, "event_name": "gen_ai.evaluation.result"},
    "Langfuse observations": {"id": "s", "traceId": "t1", "name": "correct", "value": 0, "dataType": "BOOLEAN"},
}


@pytest.mark.parametrize("name", LABELS)
def test_an_evaluation_in_a_record_of_its_own_labels_the_run(name):
    assert_whole(reading := reading_of([LABELS[name], *FORMATS[name]]))
    assert (reading.recorded[0].outcome.good, reading.recorded[0].outcome.confirmed) == (False, True)


def test_labels_that_a_bulk_export_leaves_out_are_said_to_be_missing():
    runs = [{**one, "inputs": json.dumps(one["inputs"])} for one in FORMATS["LangSmith runs of a graph"]]
    assert_whole(reading := reading_of(runs))
    assert "labels are missing" in reading.notes[0]


def test_a_call_is_priced_at_its_tier_and_by_its_caches_lifetime():
    request, response = run.chat_exchange(2)
    (flex,) = reading_of(
        [{"request": request, "response": {**response, "model": "gpt-5", "service_tier": "flex"}}]
    ).recorded
    assert flex.trace.model_calls[-1].usage.cost_usd == pytest.approx((200 * 1.25 + 800 * 0.125 + 20 * 10) / 2e6)
    request, response = run.anthropic_exchange(2)
    written = {"cache_creation_input_tokens": 1000, "cache_creation": {"ephemeral_1h_input_tokens": 1000}}
    response |= {"model": "claude-haiku-4-5", "usage": {"input_tokens": 0, "output_tokens": 0, **written}}
    (hour,) = reading_of([{"request": request, "response": response}]).recorded
    assert hour.trace.model_calls[-1].usage.cost_usd == pytest.approx(0.002)
