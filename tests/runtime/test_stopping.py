"""Stop means stop, and whatever else ends a run gives a result."""

import asyncio
import errno
import logging
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import aclosing, closing
from pathlib import Path

import pytest
from langchain.agents import create_agent
from langchain_core.outputs import ChatGeneration, ChatResult
from langchain_core.tools import tool
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.checkpoint.serde import jsonplus

from evomagentic import Agent, Settings, build_graph
from evomagentic.backends.storage import sqlite
from evomagentic.backends.storage.database import Patience
from evomagentic.backends.storage.home import Home
from evomagentic.core.concurrency import is_stopped
from support.roles import Script
from support.scripted import Native, call, done, native, one_agent, onward, passed, plan, results_in

pytestmark = pytest.mark.settings(team="always")

TASK = {"messages": [("user", "Refund orders 0 to 9.")]}


def refunding(who, after_the_first, **settings):
    """A graph that would make ten refunds."""
    made = []

    @tool
    def refund(order: int) -> str:
        """Pay an order back."""
        made.append(order)
        after_the_first()
        return "refunded"

    def next_one(sent):
        return call("refund", order=len(results_in(sent))) if len(results_in(sent)) < 10 else "Done."

    model = native(assistant=next_one, agent=next_one, researcher=next_one, manager=[one_agent(who)])
    own = (
        {"agents": [Agent(who, "refunds", create_agent(model, [refund]))]} if who == "support" else {"tools": [refund]}
    )
    settings = Settings(team="auto" if who == "assistant" else "always", **settings)
    return build_graph(model, settings=settings, **own), model, made


def until_stopped():
    for _ in range(2000):
        if is_stopped():
            return
        time.sleep(0.01)


def record():
    (run,) = Home.of(Settings()).runs.latest("default", None, 2)
    return run


WORKERS = pytest.mark.parametrize("who", ["assistant", "researcher", "support"])


@WORKERS
def test_nothing_starts_after_a_cancel(who):
    began = threading.Event()
    graph, model, made = refunding(who, lambda: began.set() or until_stopped())

    async def main():
        running = asyncio.ensure_future(graph.ainvoke(TASK))
        await asyncio.to_thread(began.wait, 30)
        running.cancel()
        with pytest.raises(asyncio.CancelledError):
            await running

    asyncio.run(main())  # It waits for every thread of the loop's.
    assert (made, model.order.count("agent" if who == "support" else who)) == ([0], 1)
    assert (record().status, record().result.status) == ("stopped", "incomplete")


@WORKERS
@pytest.mark.parametrize("asynchronous", [False, True], ids=["sync", "async"])
def test_nothing_starts_after_a_stream_is_closed(who, asynchronous):
    graph, model, made = refunding(who, until_stopped)

    async def main():
        async with aclosing(graph.astream(TASK, stream_mode="custom")) as events:
            async for event in events:
                if event["kind"] == "tool":
                    break

    if asynchronous:
        asyncio.run(main())
    else:
        with closing(graph.stream(TASK, stream_mode="custom")) as events:
            next(event for event in events if event["kind"] == "tool")
    assert made in ([], [0]) and model.order.count("agent" if who == "support" else who) == 1
    assert record().status == "stopped"


def test_a_stream_that_is_closed_between_two_nodes_is_recorded_as_stopped():
    graph, model, _ = refunding("assistant", until_stopped)
    with closing(graph.stream(TASK, stream_mode="updates")) as updates:
        assert "intake" in next(updates)
    assert (record().status, model.requests) == ("stopped", [])


@WORKERS
def test_nothing_starts_after_the_timeout(who, monkeypatch):
    real, skipped = time.monotonic, []
    monkeypatch.setattr(time, "monotonic", lambda: real() + sum(skipped))
    graph, _, made = refunding(who, lambda: skipped.append(1000), timeout=500)
    result = graph.invoke(TASK)["result"]
    assert (result.status, made) == ("incomplete", [0]) and "--timeout" in result.reason


def test_waiting_runs_hold_no_thread():
    """Twenty runs are all in the model at once, on a loop with two threads."""

    class Gathering(Native):
        async def _agenerate(self, messages, stop=None, run_manager=None, role=None, **kwargs):
            await asyncio.wait_for(everyone.wait(), 60)
            return ChatResult(generations=[ChatGeneration(message=self._message(messages, role))])

    everyone = asyncio.Barrier(20)
    graph = build_graph(Gathering(script=Script(assistant="Hello.")), settings=Settings(team="auto"))

    async def main():
        asyncio.get_running_loop().set_default_executor(ThreadPoolExecutor(2))
        return await asyncio.gather(*(graph.ainvoke(TASK) for _ in range(20)))

    assert [output["result"].answer for output in asyncio.run(main())] == ["Hello."] * 20


def test_a_callers_recursion_limit_does_not_cut_a_run_short():
    manager = [plan("researcher", "coder"), *(onward("researcher", f"Part {n}.") for n in range(4)), done("42")]
    model = native(manager=manager, researcher=[f"Part {n} is ready." for n in range(5)], critic=[passed()])
    assert build_graph(model).invoke(TASK, {"recursion_limit": 5})["result"].answer == "42"


@pytest.mark.parametrize("failing", ["pathlib.Path.mkdir", "shutil.copyfile", "filelock.FileLock.acquire"])
def test_a_disk_that_is_full_from_the_start_gives_a_failed_result(failing, monkeypatch):
    def full(*given, **named):
        raise OSError(errno.ENOSPC, "No space left on device")

    Path("orders.txt").write_text("7")
    graph = build_graph(native())
    monkeypatch.setattr(failing, full)
    if "copyfile" in failing:
        monkeypatch.setattr("shutil.copyfileobj", full)
        monkeypatch.setattr("evomagentic.backends.run_files._replace", full)
    result = graph.invoke({**TASK, "files": ["orders.txt"]})["result"]
    assert result.status == "failed" and "No space left" in result.reason


def test_a_run_waits_in_full_for_a_locked_database_only_once(monkeypatch):
    monkeypatch.setattr("evomagentic.backends.storage.sqlite._WAIT", 0.2)
    monkeypatch.setattr("evomagentic.nodes.wrapper._LAST_WAIT", 0)
    engine, waits = Home.of(Settings()).engine, []
    monkeypatch.setattr(sqlite, "_count_a_lock", lambda error: waits.append(Patience.current() is None))
    with engine.connect() as other:
        other.exec_driver_sql("BEGIN IMMEDIATE")
        result = build_graph(native()).invoke(TASK)["result"]
    assert (result.status, sum(waits)) == ("failed", 1) and "locked" in result.reason


def test_a_checkpointer_logs_no_warning_about_the_states_types(caplog, monkeypatch):
    monkeypatch.setattr(jsonplus, "_warned_unregistered_types", set())
    model = native(manager=[one_agent("researcher")] * 2, researcher=["Yes."] * 2, critic=[passed()] * 2)
    graph, thread = build_graph(model, checkpointer=InMemorySaver()), {"configurable": {"thread_id": "1"}}
    with caplog.at_level(logging.WARNING):
        graph.invoke(TASK, thread)
        assert graph.invoke(TASK, thread)["result"].status == "done" and list(graph.get_state_history(thread))
    assert not caplog.records
