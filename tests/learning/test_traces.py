"""A run's trace is stored whole, without secrets, and goes when it should."""

import json
from datetime import UTC, datetime
from pathlib import Path

import pytest
from langchain.agents import create_agent
from sqlalchemy import select

from evomagentic import LearningMiddleware, Settings, build_graph, import_traces
from evomagentic.backends.storage import tables
from evomagentic.backends.storage.home import Home
from evomagentic.backends.storage.log import Log
from evomagentic.backends.storage.tables import metadata
from evomagentic.backends.storage.traces import Traces
from evomagentic.core.episode import Episode
from evomagentic.core.trace import Trace, TracedCall, TracedMessage
from support.command import command
from support.scripted import call, native, solve

TEXTS = (tables.traces, tables.trace_parts, tables.large_results)
ANN = [f"{b'ann'.hex()}{number:06}" for number in range(3)]
KEY = "sk-" + "A1b2" * 8
ROWS = json.dumps([{"order": number, "status": "late"} for number in range(1000)])


def export_orders(note: str) -> str:
    """Give every order."""
    return ROWS


def run_it():
    model = native(call("export_orders", note=f"{'long ' * 200}{KEY}"), "There are 1,000.")
    return solve(model, "Count the orders.", settings={"team": "auto"}, build={"tools": [export_orders]}).run_id


def import_it():
    asked = {"id": "1", "type": "function", "function": {"name": "export_orders", "arguments": "{}"}}
    messages = [
        {"role": "user", "content": "Count the orders."},
        {"role": "assistant", "content": "", "tool_calls": [asked]},
        {"role": "tool", "tool_call_id": "1", "content": ROWS},
        {"role": "assistant", "content": "There are 1,000."},
    ]
    Path("runs.jsonl").write_text(json.dumps({"messages": messages}))
    import_traces("runs.jsonl", tools=[export_orders], settings=Settings(learn="skills"))
    return Home.of(Settings()).runs.latest("default", None, 1)[0].id


def stored(run_id):
    with Home.of(Settings()).engine.connect() as connection:
        traces = Traces(connection, "default")
        return (trace := traces.get(run_id)) and traces.whole(trace)


def test_arguments_and_results_are_whole_and_secrets_are_redacted():
    trace = stored(run_it())
    assert (trace.request, trace.reply) == ("Count the orders.", "There are 1,000.")
    assert (trace.calls[0].args, trace.calls[0].result) == ({"note": f"{'long ' * 200}[redacted]"}, ROWS)


@pytest.mark.parametrize("record", [run_it, import_it])
def test_pruning_drops_large_results_and_forgetting_drops_the_trace(record):
    run_id = record()
    assert command("runs", "prune", "--older-than", 1).code == 0 and stored(run_id).calls[0].result == ROWS
    assert command("runs", "prune", "--older-than", 0).code == 0
    (pruned,) = stored(run_id).calls
    assert (pruned.name, pruned.result, bool(pruned.reference)) == ("export_orders", "", True)
    assert command("memory", "forget", run_id).code == 0 and stored(run_id) is None


def conversation(turns, subject="ann", rows=ROWS):
    """Store each turn's trace, as a host does, and give the last."""
    history = ()
    for number in range(turns):
        calls = (
            TracedCall(name="export_orders", result=f"{number} {rows}", step=0),
            TracedCall(name="get_note", args={"user": "u7"}, result=f"Note {number} of {subject}. " * 20, step=0),
        )
        trace = Trace(
            run_id=f"{subject.encode().hex()}{number:06}",
            request=f"Question {number} of {subject}",
            time=datetime(2026, 1, 1, second=number, tzinfo=UTC),
            subject=subject,
            instructions=("Be brief. " * 500,),
            context={"user": "u7", "session": "unused"},
            history=history,
            calls=calls,
            reply=f"Answer {number}",
        )
        episode = Episode(run_id=trace.run_id, task=trace.request, answer=trace.reply)
        Log(Home.of(Settings()).engine, "default").add_episode(subject, episode, None, trace)
        history += (
            TracedMessage(role="user", text=trace.request),
            TracedMessage(role="assistant", text="", calls=calls),
            TracedMessage(role="assistant", text=trace.reply),
        )
    return trace


def copies_of(text):
    with Home.of(Settings()).engine.connect() as connection:
        return sum(
            str(value).count(text) for table in TEXTS for row in connection.execute(select(table)) for value in row
        )


def test_a_conversation_reads_back_whole_and_holds_each_result_once(either_database):
    last = conversation(8)
    assert stored(last.run_id) == last.model_copy(update={"context": {"user": "u7"}})
    with Home.of(Settings()).engine.connect() as connection:
        assert [len(trace.history) for trace in Traces(connection, "default").many(ANN)] == [0, 3, 6]
    assert [copies_of(text) for text in (f"2 {ROWS}", "Note 2 of ann. " * 20, "Be brief. " * 500)] == [1, 1, 1]


def test_a_forgotten_turn_goes_from_later_turns_and_others_keep_what_they_share(either_database):
    conversation(3), conversation(3, "bob")
    assert command("memory", "forget", ANN[1]).code == 0
    assert (copies_of("1 of ann"), [message.text for message in stored(ANN[2]).history]) == (
        0,
        ["Question 0 of ann", "", "Answer 0"],
    )
    assert command("memory", "forget", "--subject", "bob").code == 0
    assert (copies_of("bob"), copies_of(f"1 {ROWS}"), stored(ANN[2]).calls[0].result) == (0, 0, f"2 {ROWS}")


def test_pruning_spares_the_results_that_a_skills_tests_need():
    conversation(3)
    with Home.of(Settings()).engine.begin() as connection:
        Traces(connection, "default").keep([ANN[0]])
    assert command("runs", "prune", "--older-than", 0).code == 0
    assert [copies_of(f"{number} {ROWS}") for number in range(3)] == [1, 0, 0]


@pytest.mark.parametrize("host", ["import", "middleware", "graph"])
def test_a_secret_from_an_earlier_turn_goes_from_a_later_one_that_repeats_it_without_its_label(host):
    said = [("user", "My password is Tr0ub4dor&3"), ("assistant", "Noted."), ("user", "Was it Tr0ub4dor&3?")]
    model, learning = native(otherwise="It was Tr0ub4dor&3."), LearningMiddleware()
    if host == "import":
        import_traces([{"messages": [*said, ("assistant", "It was Tr0ub4dor&3.")]}])
    else:
        agent = build_graph(model) if host == "graph" else create_agent(model, middleware=[learning])
        assert agent.invoke({"messages": said})["result"].answer == "It was Tr0ub4dor&3."
        learning.wait()
    with Home.of(Settings()).engine.connect() as connection:
        rows = {name: str(connection.execute(table.select()).all()) for name, table in metadata.tables.items()}
    # A graph resumes from its journal, which therefore holds the model's reply until it is pruned.
    assert "[redacted]" in rows["runs"] and {name for name in rows if "Tr0ub4dor" in rows[name]} <= {"journal"}
