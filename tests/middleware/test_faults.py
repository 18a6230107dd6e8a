"""Many requests at once, a cancelled one and a killed process lose nothing and double nothing."""

import asyncio
from concurrent.futures import ThreadPoolExecutor

import pytest
from langgraph.checkpoint.memory import InMemorySaver
from sqlalchemy import select

from evomagentic import Settings
from evomagentic.backends.storage import tables
from evomagentic.backends.storage.home import Home
from support.killed_desk import killed_and_resumed
from support.order_desk import Desk, refund_of, refund_request

THREAD = {"configurable": {"thread_id": "t"}}
ASKED = {"messages": [("user", refund_request(112))]}


def live(table):
    """The ids of the runs that a table has, without the imported ones."""
    column = table.c.about if table is tables.events else table.c.get("run_id", table.c.get("id"))
    with Home.of(Settings()).engine.connect() as connection:
        return sorted(run_id for run_id in connection.scalars(select(column)) if len(run_id) == 12)


def assert_recorded_once(*results):
    ids = sorted(result.run_id for result in results)
    assert (live(tables.runs), live(tables.events), live(tables.traces), live(tables.journal)) == (ids, ids, ids, [])


@pytest.mark.slow
def test_fifty_requests_at_once(either_database, skilled):
    desk, numbers = Desk(skilled, checkpointer=InMemorySaver()), range(200, 250)

    def given(number):
        text = refund_request(number) if number % 5 else f"Where is order {number}?"
        return {"messages": [("user", text)]}, {"configurable": {"thread_id": number}}

    async def half_on_threads(pool):
        loop = asyncio.get_running_loop()
        started = [
            loop.run_in_executor(pool, desk.agent.invoke, *given(n)) if n % 2 else desk.agent.ainvoke(*given(n))
            for n in numbers
        ]
        return [out["result"] for out in await asyncio.gather(*started)]

    with ThreadPoolExecutor(25) as pool:
        results = asyncio.run(half_on_threads(pool))
    assert sorted(desk.shop.writes) == sorted(write for n in numbers if n % 5 for write in refund_of(n))
    assert all(str(number) in result.answer for number, result in zip(numbers, results, strict=True))
    assert sum(result.verified_by == "skill" for result in results) >= 25
    assert_recorded_once(*results)


def test_a_cancelled_request_makes_no_further_write_and_can_be_resumed(either_database, skilled):
    desk = Desk(skilled, checkpointer=InMemorySaver())

    async def cancel_after_the_first_write():
        async def work():
            async for _ in desk.agent.astream(ASKED, THREAD):
                if desk.shop.writes:
                    task.cancel()

        with pytest.raises(asyncio.CancelledError):
            await (task := asyncio.create_task(work()))
        assert desk.shop.writes == refund_of(112)[:1]
        return await desk.agent.ainvoke(None, THREAD)

    result = asyncio.run(cancel_after_the_first_write())["result"]
    assert (desk.shop.writes, result.usage.calls) == (refund_of(112), 0)
    assert_recorded_once(result)


@pytest.mark.slow
@pytest.mark.parametrize("saved_steps", [99, 3, 0], ids=["all saved", "the write's result lost", "every step lost"])
def test_kill_9_between_a_skills_two_writes(either_database, skilled, saved_steps):
    result, model, writes = killed_and_resumed("after refund", saved_steps)
    assert (writes, result.verified_by, model.requests) == (refund_of(112), "skill", [])
    assert_recorded_once(result)


def test_a_write_that_may_have_happened_is_not_made_again_and_the_model_is_told(skilled):
    result, model, writes = killed_and_resumed("within refund", 99)
    assert (writes, result.used.skill) == (refund_of(112)[:1], None)
    assert "may or may not have taken effect" in model.requests[0][0][-1].text
