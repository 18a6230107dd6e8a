"""What an agent gains from the middleware, and what stays as it was."""

import asyncio
import json
import logging
import re
from dataclasses import dataclass

import pytest
from langgraph.checkpoint.memory import InMemorySaver

from evomagentic import (
    Learner,
    LearningMiddleware,
    Settings,
    approve_skill,
    build_graph,
    feedback,
    import_traces,
    remember,
)
from evomagentic.backends.storage.home import Home
from evomagentic.core.errors import NoSuchRunError
from evomagentic.learning.forgetting import Forgetting
from support.background import wait_for_learning
from support.order_desk import PROMPT, WIDEST, Clerk, Desk, Shop, refund_of, refund_request, requests, widest_refunds


def sent(model):
    """All that a provider would get."""
    fields = {"type", "content", "tool_calls", "tool_call_id", "name", "additional_kwargs"}
    return json.dumps([[[m.model_dump(include=fields) for m in messages], tools] for messages, tools in model.requests])


def stored(run_id):
    return Home.of(Settings()).runs.find(run_id)


def test_with_nothing_learned_the_model_gets_the_same_bytes(learning):
    plain, ours = Desk(checkpointer=InMemorySaver()), Desk(learning, checkpointer=InMemorySaver())
    for desk in (plain, ours):
        desk.ask(refund_request(7), thread="t")
        out = desk.ask("Where is order 8?", thread="t")
    assert sent(ours.model) == sent(plain.model)
    assert set(out) == {"messages", "result"}
    result = out["result"]
    assert (result.status, result.answer, result.usage.calls) == ("done", "Order 8 is packed.", 2)
    assert stored(result.run_id).result.usage == result.usage


@pytest.mark.slow
def test_two_hundred_unlabelled_requests_halve_the_calls_and_keep_customers_apart(trusting):
    plain, ours, spent = Desk(), Desk(trusting), {}
    for desk in (plain, ours):
        for number, (customer, text) in enumerate(requests(200)):
            if number == 150:
                before = len(desk.model.requests), desk.model.tokens
            desk.ask(text, customer)
            if number % 25 == 24:  # Left to itself, trusting would be as far on as the machine's load allows.
                trusting.wait()
        spent[desk] = len(desk.model.requests) - before[0], desk.model.tokens - before[1]
    assert ours.shop.writes == plain.shop.writes
    assert spent[ours][0] <= spent[plain][0] / 2
    assert spent[ours][1] <= spent[plain][1] / 3
    for messages, _ in ours.model.requests:
        customers = set(re.findall(r"(?<![\d.])1[01]\d\d(?!\d)", " ".join(message.text for message in messages)))
        assert len(customers) == 1


def test_three_confirmed_runs_make_a_skill_and_a_wrong_one_takes_it_out(learning):
    desk = Desk(learning)
    for number in WIDEST:
        feedback(desk.ask(refund_request(number), f"buyer-{number}")["result"].run_id, good=True)
    learning.wait()
    assert desk.ask(refund_request(111), "first")["result"].used.skill is None
    approve_skill("refund")
    calls, result = len(desk.model.requests), desk.ask(refund_request(112), "another")["result"]
    assert (len(desk.model.requests), result.usage.calls, result.verified_by) == (calls, 0, "skill")
    assert result.answer == "I have refunded $24.5 for order 112."
    assert desk.shop.writes[-2:] == refund_of(112)
    feedback(result.run_id, good=False)
    assert desk.ask(refund_request(113), "a third")["result"].used.skill is None


def test_it_works_the_same_under_ainvoke(skilled):
    desk = Desk(skilled)

    async def both():
        texts = (refund_request(112), "Where is order 8?")
        return [(await desk.agent.ainvoke({"messages": [("user", text)]}))["result"] for text in texts]

    served, answered = asyncio.run(both())
    assert (served.usage.calls, answered.usage.calls, desk.shop.writes) == (0, 2, refund_of(112))


@pytest.mark.slow
def test_the_graph_uses_what_the_middleware_learned_and_the_reverse(trusting, tmp_path):
    def graph_run(graph, number):
        return graph.invoke({"messages": [("system", PROMPT), ("user", refund_request(number))]})["result"]

    desk, shop = Desk(trusting), Shop()
    for number in WIDEST:
        feedback(desk.ask(refund_request(number))["result"].run_id, good=True)
    trusting.wait()
    assert graph_run(build_graph(Clerk(), tools=shop.tools), 112).used.skill
    assert shop.writes == refund_of(112)

    other = Settings(home=tmp_path)
    graph = build_graph(Clerk(), tools=Shop().tools, settings=other)
    for number in WIDEST:
        feedback(graph_run(graph, number).run_id, good=True)
    wait_for_learning()
    desk = Desk(LearningMiddleware(settings=other))
    assert desk.ask(refund_request(112))["result"].used.skill
    assert desk.shop.writes == refund_of(112)


def test_a_rule_follows_the_system_prompt_and_stops_skills_that_never_saw_it(skilled):
    remember("Refunds over $100 need approval.", always=True)
    desk = Desk(skilled, checkpointer=InMemorySaver())
    assert desk.ask(refund_request(112), thread="t")["result"].used.skill is None
    for messages, _ in desk.model.requests:
        assert [message.type for message in messages].count("system") == 1
        assert messages[0].text.startswith(f"{PROMPT}\n\n")
        assert messages[0].text.count("Refunds over $100 need approval.") == 1
    history = str(list(desk.agent.get_state_history({"configurable": {"thread_id": "t"}})))
    assert "need approval" not in history
    assert PROMPT not in history


def test_a_note_reaches_its_own_customer_only(learning):
    desk = Desk(learning)
    feedback(desk.ask("Where is order 7?", "ann")["result"].run_id, good=False, note="Her parcels go to her neighbour.")
    for customer, shown in (("ann", True), ("bob", False)):
        desk.ask("Where is order 9?", customer)
        assert ("her neighbour" in desk.model.requests[-1][0][1].text) is shown


@dataclass
class AppContext:
    user_id: int
    timeout: str = "the app's own"


@pytest.mark.parametrize(
    ("context", "configurable", "subject"),
    [
        ({"subject": 7}, {"thread_id": "t"}, "7"),
        (AppContext(user_id=7), {"thread_id": "t"}, "user_id=7"),
        (None, {"thread_id": "t"}, "thread_id=t"),
    ],
)
def test_the_subject_is_found_as_the_graph_finds_it(learning, context, configurable, subject):
    given = {"messages": [("user", "Where is order 7?")]}
    result = Desk(learning).agent.invoke(given, {"configurable": configurable}, context=context)["result"]
    assert stored(result.run_id).subject == subject


def test_forgetting_a_customer_erases_their_runs(learning):
    run_id = Desk(learning).ask(refund_request(7), "ann")["result"].run_id
    learning.wait()
    assert Forgetting(Settings()).subject("ann").runs == [run_id]
    with pytest.raises(NoSuchRunError):
        stored(run_id)


class Broken(Learner):
    def recall(self, situation):
        raise RuntimeError("recall broke")

    def act(self, situation):
        raise RuntimeError("act broke")

    def learn(self, event, store):
        raise RuntimeError("learn broke")


@pytest.mark.parametrize("fault", ["learner", "home", "context"])
def test_a_fault_in_learning_is_logged_and_costs_no_request(fault, tmp_path, caplog):
    (tmp_path / "a file").touch()
    options = {"learner": {"learners": [Broken()]}, "home": {"settings": Settings(home=tmp_path / "a file")}}
    middleware = LearningMiddleware(**options.get(fault, {}))
    desk = Desk(middleware)
    out = desk.ask(refund_request(7), "x" * 999 if fault == "context" else "ann")
    middleware.wait()
    assert out["messages"][-1].text == out["result"].answer == "I have refunded $69.5 for order 7."
    assert desk.shop.writes == refund_of(7)
    assert any(record.levelno == logging.WARNING for record in caplog.records)


def test_no_skill_serves_while_the_rules_cannot_be_read(monkeypatch):
    import_traces(widest_refunds(), tools=Shop().tools)
    approve_skill("refund")
    monkeypatch.setattr("evomagentic.learning.known_rules.StandingRules.refreshed", lambda *given: 1 / 0)
    assert Desk(LearningMiddleware(settings=Settings(frozen=True))).ask(refund_request(112))["result"].usage.calls == 4


def test_a_skill_is_approved_in_the_home_of_the_latest_middleware(tmp_path):
    import_traces(widest_refunds(), tools=Shop().tools)
    LearningMiddleware(Settings(home=tmp_path))
    LearningMiddleware()
    assert approve_skill("refund").state == "serving"


def test_an_error_of_the_agent_itself_is_raised_as_it_was(skilled):
    def fail(name):
        raise ConnectionError("The bank is down.")

    with pytest.raises(ConnectionError, match="bank"):
        Desk(skilled, shop=Shop(fail)).ask(refund_request(112))


def test_shadow_changes_nothing_and_notes_what_would_have_matched():
    import_traces(widest_refunds(), tools=Shop().tools)
    shadow = LearningMiddleware(shadow=True)
    plain, ours = Desk(), Desk(shadow)
    for desk in (plain, ours):
        results = [desk.ask(text).get("result") for text in (refund_request(112), "Where is order 8?")]
    shadow.wait()
    assert sent(ours.model) == sent(plain.model)
    matched, untaken = (stored(result.run_id).options["shadow"] for result in results)
    assert (matched["matched"], untaken) == (True, None)

    timid = Desk(shadow)
    timid.model.__dict__["_next"] = lambda messages, offered: Clerk._next(timid.model, messages, ["get_order"])
    assert stored(timid.ask(refund_request(113))["result"].run_id).options["shadow"]["matched"] is False
