"""Files of chat messages. Each provider's form is made by that provider's own client library."""

import gzip
import json
import random
from pathlib import Path

import pytest
from langchain_anthropic import ChatAnthropic
from langchain_core.load import dumpd
from langchain_core.messages import convert_to_messages, messages_to_dict
from langchain_openai import ChatOpenAI

from evomagentic import Settings, feedback, import_traces
from evomagentic.backends.storage.home import Home
from evomagentic.core.errors import InputError
from evomagentic.learning.importers.sources import records_in
from support.command import command
from support.order_desk import Shop, as_told, chat, confirmed_refunds, refund_request, refund_told, requests

FORMS = {
    "openai": lambda messages: ChatOpenAI(api_key="none")._get_request_payload(messages),
    "openai responses": lambda messages: ChatOpenAI(api_key="none", use_responses_api=True)._get_request_payload(
        messages
    ),
    "anthropic": lambda messages: ChatAnthropic(model="claude-sonnet-4-5", api_key="none")._get_request_payload(
        messages
    ),
    "langchain": lambda messages: {"messages": [message.model_dump() for message in messages]},
    "langchain dicts": lambda messages: {"messages": messages_to_dict(messages)},
    "langchain dumpd": lambda messages: {"messages": dumpd(messages)},
}


def conversation(*texts, **details):
    first, *later = (chat(text)["messages"] for text in texts)
    return {"messages": [*first, *(message for messages in later for message in messages[1:])], **details}


@pytest.mark.parametrize("form", FORMS)
def test_every_form_of_messages_reads_the_same(form, lines, stored):
    messages = convert_to_messages(chat(refund_request(7))["messages"])
    report = import_traces(lines(FORMS[form](messages)))
    assert (report.traces, report.problems) == (1, [])
    assert as_told(*stored()) == refund_told(7)


def test_a_logged_request_and_response_with_thinking_and_a_failed_call(lines, stored):
    asked = [{"type": "text", "text": "This one."}]
    thought = [{"type": "thinking", "thinking": "Hm."}, {"type": "tool_use", "id": "a", "name": "find", "input": {}}]
    failed = [
        {"type": "tool_result", "tool_use_id": "a", "is_error": True, "content": [{"type": "text", "text": "No."}]}
    ]
    messages = [
        {"role": role, "content": said} for role, said in (("user", asked), ("assistant", thought), ("user", failed))
    ]
    reply = {"role": "assistant", "content": [{"type": "text", "text": "Sorry."}], "usage": {"input_tokens": 9}}
    import_traces(lines({"request": {"messages": messages}, "response": reply}), settings=Settings(prices=(1e6, 0)))
    (trace,) = stored()
    assert (trace.request, trace.reply) == ("This one.", "Sorry.")
    assert [(call.name, call.result, call.status) for call in trace.calls] == [("find", "No.", "error")]
    assert [(call.usage.input_tokens, call.usage.cost_usd) for call in trace.model_calls] == [(0, None), (9, 9)]


def test_a_conversation_is_read_turn_by_turn(lines, stored):
    texts = "Where is order 7?", refund_request(7), "Thanks!"
    report = import_traces(lines(conversation(*texts, good=True, subject="ann", time="2025-03-01T09:00:00")))
    traces = stored()
    assert [(t.request, len(t.calls), len(t.history)) for t in traces] == list(
        zip(texts, (1, 3, 0), (0, 3, 8), strict=True)
    )
    assert {(trace.subject, trace.time.month) for trace in traces} == {("ann", 3)}
    assert [Home.of(Settings()).runs.find(trace.run_id).result.correct for trace in traces] == [None, True, True]
    assert (report.traces, report.labelled) == (3, 2)


def test_a_log_of_every_model_request_gives_each_turn_once(lines, stored):
    messages = conversation("Where is order 7?", refund_request(7))["messages"]
    ends = [end for end in range(3, len(messages) + 1) if not messages[end - 1].get("tool_calls")]
    report = import_traces(lines(*({"id": end, "messages": messages[:end]} for end in ends)))
    assert ([len(trace.calls) for trace in stored()], report.skipped) == ([1, 3], 0)


def test_conversations_that_name_nobody_are_kept_apart(lines, stored):
    import_traces(lines(chat(refund_request(7)), chat(refund_request(8)), chat(refund_request(9), user_id=4)))
    subjects = [trace.subject for trace in stored()]
    assert (len(set(subjects) - {None}), subjects[-1]) == (3, "user_id=4")


@pytest.mark.slow
def test_importing_again_adds_nothing_but_a_changed_label(lines, stored, either_database):
    records = [chat(refund_request(number), id=number, good=True) for number in (101, 102, 108)]
    assert import_traces(lines(*records)).traces == 3
    first, second, _ = (trace.run_id for trace in stored())
    feedback(first, good=False)
    again = import_traces(lines(records[0], records[1] | {"good": False}, records[2]))
    assert (again.traces, again.already_there, len(stored())) == (0, 3, 3)
    assert [Home.of(Settings()).runs.find(run_id).result.correct for run_id in (first, second)] == [False, False]
    assert import_traces(lines(*records), settings=Settings(namespace="other")).traces == 3


def test_a_bad_line_is_named_and_the_rest_are_read(lines):
    unanswered = {"messages": chat(refund_request(9))["messages"][:3]}
    bad = ['{"messages": [', "not JSON", "7", {"text": "Hi"}, {"messages": [{"role": "robot"}]}, unanswered]
    report = import_traces(lines(chat("Hi"), *bad, chat("Hello", time="yesterday"), "[" * 100_000, chat("Bye")))
    assert (report.traces, [problem.split(":")[0] for problem in report.problems]) == (
        2,
        [f"line {n}" for n in range(2, 10)],
    )
    assert "line 7: the call of get_order has no result" in str(report)
    assert "line 8: time: " in str(report)


@pytest.mark.slow
def test_whatever_stands_in_place_of_a_value_is_read_or_skipped(lines):
    chance, records = random.Random(1), []
    for number in range(300):
        holder = record = chat(refund_request(number), id=number, good=True)
        while (
            isinstance(
                value := holder[key := chance.choice(list(holder) if isinstance(holder, dict) else range(len(holder)))],
                dict | list,
            )
            and chance.random() < 0.85
        ):
            holder = value
        holder[key] = chance.choice(
            [None, 7, 1e308, "", "\0\ud800", [], [[]], {}, {"type": 1}, [{"type": "text"}], True]
        )
        records.append(record)
    report = import_traces(lines(*records), forecast=False)
    assert (report.faults, report.traces + report.skipped >= 300) == ([], True)


SAVED = {
    "with a BOM and CRLF": lambda records, text: text.replace("\n", "\r\n\r\n").encode("utf-8-sig"),
    "as UTF-16": lambda records, text: text.encode("utf-16"),
    "as Windows-1252": lambda records, text: text.encode("cp1252"),
    "zipped": lambda records, text: gzip.compress(text.encode()),
    "as an array": lambda records, text: json.dumps(records).encode(),
    "as an indented array": lambda records, text: json.dumps(records, indent=2).encode(),
    "as an array of lines": lambda records, text: ("[\n" + text.strip().replace("\n", ",\n") + "\n]").encode(),
    "as an array of rows": lambda records, text: ("[" + text.strip().replace("\n", ",\n") + "]").encode(),
    "as an array with no indent": lambda records, text: json.dumps(records, indent=0).encode(),
    "on one line": lambda records, text: text.replace("\n", "").encode(),
    "under a key": lambda records, text: json.dumps({"data": records, "next": None}, indent=1).encode(),
    "as lists of messages": lambda records, text: json.dumps([one["messages"] for one in records], indent=2).encode(),
    "by jq": lambda records, text: "\n".join(json.dumps(record, indent=2) for record in records).encode(),
    "from a chat": lambda records, text: f"```json\n{text}```".encode(),
}


@pytest.mark.parametrize("how", SAVED)
def test_a_file_as_people_save_it_reads_the_same(how, stored):
    texts = ["Où est la crème brûlée que j'ai commandée?", "Ça coûte £5, déjà payé."]
    records = [chat(text) for text in texts]
    Path("saved").write_bytes(SAVED[how](records, "".join(json.dumps(r, ensure_ascii=False) + "\n" for r in records)))
    assert (import_traces("saved").problems, [trace.request for trace in stored()]) == ([], texts)


@pytest.mark.parametrize("indent", [None, 0, 2])
def test_an_array_is_read_a_piece_at_a_time(indent, monkeypatch):
    monkeypatch.setattr("evomagentic.learning.importers.sources._SAMPLE", 64)
    records = [chat(refund_request(number), id=-1.5e-7 * number, good=False) for number in range(20)]
    Path("array.json").write_text(json.dumps(records, indent=indent))
    assert [record.value for record in records_in([Path("array.json")], lambda *told: None)] == records


@pytest.mark.parametrize("depth", [300, 100_000])
@pytest.mark.parametrize("as_text", [True, False])
def test_a_record_that_is_nested_too_deeply_loses_no_other(depth, as_text, lines):
    records, deep = (
        [chat(refund_request(number)) for number in range(3)],
        '{"order_id":' + "[" * depth + "]" * depth + "}",
    )
    records[1]["messages"][2]["tool_calls"][0]["function"]["arguments"] = deep if as_text else "DEEP"
    report = import_traces(lines(json.dumps(records).replace('"DEEP"', deep)))
    assert (report.traces, [problem.split(":")[0] for problem in report.problems]) == (2, ["line 1, item 2"])


def test_input_past_a_limit_is_refused_and_nothing_is_stored(lines, monkeypatch):
    with Path("huge.jsonl").open("wb") as file:
        file.truncate(2 * 10**9 + 1)
    Path("book.xlsx").write_bytes(b"PK\x03\x04" + bytes(range(256)))
    monkeypatch.setattr("evomagentic.learning.importers.reading.MOST_TRACES", 2)
    causes = {"huge.jsonl": "limit of 2 GB", lines(*confirmed_refunds()): "limit of 2 traces", "gone": "No such file"}
    for source, cause in (causes | {"book.xlsx": "zip archive"}).items():
        with pytest.raises(InputError, match=cause):
            import_traces(source)
    assert not Home.of(Settings()).database.exists


def test_the_command_ends_with_what_a_buyer_wants_to_know(lines):
    Path("shop.py").write_text(
        "from support.order_desk import Shop\nshop = Shop(lambda name: 1 / 0)\ntools = shop.tools"
    )
    cancellations = [chat(f"Please cancel order {number}.") for number in range(201, 206)]
    path = lines(*confirmed_refunds(), *cancellations, chat("Hello \x1b[2J"), "{")
    outcome = command("traces", "import", path, "--tools", "shop.py:tools")
    assert outcome.code == 0
    for said in (
        "line 11: it is not valid JSON",
        "Imported 10 traces. 4 of them had a label.",
        "(ready): 4 traces, such as: Order 101 arrived broken",
        ": 5 traces, such as: Please cancel order 201.",
        "Review and approve them: evomagentic skills review",
    ):
        assert said in outcome.out
    again = command("traces", "import", path, "--json").json
    assert (again["traces"], again["skipped"], again["skills"]) == (0, 1, 1)
    assert command("traces", "import", lines("{")).code == 2


def test_unlabelled_traces_with_no_tools_given_become_skills_that_await_approval(lines):
    stages = []
    path = lines(*(chat(text, subject=customer) for customer, text in requests(60)))
    report = import_traces(
        path, forecast=False, progress=lambda stage, done, total: stages.append((stage, done == total))
    )
    assert report.skills >= 3 and "serving" not in {kind.standing for kind in report.kinds}
    assert report.unknown_tools == sorted(tool.name for tool in Shop().tools)
    assert {("Reading", True), ("Storing", True)} <= set(stages)


def test_what_was_forgotten_is_not_imported_again(lines, stored):
    def line(order, subject, **more):
        return {**chat(refund_request(order)), "subject": subject, **more}

    first = [line(1, "ann"), line(2, "bob"), line(3, "eve")]
    import_traces(lines(*first))
    assert command("memory", "forget", "--subject", "ann").code == 0
    assert command("memory", "forget", stored()[0].run_id).code == 0

    report = import_traces(lines(*first, line(4, "ann", time="2020-01-01T09:00:00"), line(5, "ann"), line(6, "bob")))
    assert (report.traces, report.already_there, report.forgotten) == (2, 1, 3)
    assert [trace.request for trace in stored()] == [refund_request(order) for order in (3, 5, 6)]
    assert "Left out 3 traces" in str(report)
