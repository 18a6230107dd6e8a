"""A run's trace is stored whole, without secrets, and goes when it should."""

import json
from pathlib import Path

import pytest

from evomagentic import Settings, import_traces
from evomagentic.backends.storage.home import Home
from evomagentic.backends.storage.traces import Traces
from support.command import command
from support.scripted import call, native, solve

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
