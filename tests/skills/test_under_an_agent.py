"""Skills that call tools under LangChain's own agent: rejections, failures midway, and the teacher's part."""

import json

import pytest
from langchain.agents.middleware import HumanInTheLoopMiddleware
from langchain_core.tools import ToolException
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.types import Command

from evomagentic import LearningMiddleware, Settings, approve_skill, import_traces
from support import order_desk, shop
from support.command import command


@pytest.fixture
def learning():
    settings = Settings(learn="skills", single_user=False, read_only=["get_order"])
    import_traces(order_desk.confirmed_refunds(), tools=order_desk.Shop().tools, settings=settings)
    approve_skill("refund", settings=settings)
    yield (middleware := LearningMiddleware(settings=settings))
    middleware.wait()


def state_after(learning):
    learning.wait()
    (skill,) = command("skills", "list", "--json").json
    return f"{skill['state']}: {skill['reason']}"


def test_a_person_who_rejects_its_call_pauses_it(learning):
    desk = order_desk.Desk(learning, HumanInTheLoopMiddleware({"refund": True}), checkpointer=InMemorySaver())
    assert "__interrupt__" in desk.ask(order_desk.refund_request(162), "ann", "t")
    rejection = Command(resume={"decisions": [{"type": "reject"}]})
    desk.agent.invoke(rejection, {"configurable": {"thread_id": "t"}}, context={"subject": "ann"})

    assert state_after(learning).startswith("paused: it makes a call that a person refused")
    assert desk.shop.writes == []


@pytest.mark.parametrize(("failing", "state"), [("refund", "serving"), ("send_receipt", "paused")])
def test_an_outage_before_its_first_write_is_no_fault_of_its_own_but_stopping_halfway_is(learning, failing, state):
    def before_write(name):
        if name == failing:
            raise ToolException("The service is down.")

    desk = order_desk.Desk(learning, shop=(store := order_desk.Shop(before_write)))
    for tool in store.tools:
        tool.handle_tool_error = True

    assert desk.ask(order_desk.refund_request(162), "ann")["result"].used.skill is None
    assert state_after(learning).startswith(state)


def test_the_review_has_the_teacher_write_the_prompts_rules_as_checks_and_says_which_have_fired(server):
    limit, tone = "Refund no more than 35 dollars on Mondays", "Refund only polite customers"
    desk = shop.Desk(prompt=f"{limit}. {tone}.")
    desk.teach()
    approve_skill("refund", settings=desk.settings)
    rules = [
        {"rule": limit, "condition": 'today.weekday() != 0 or order["total"] <= 35'},
        {"rule": tone, "condition": None},
    ]
    flags = server.will(f"```json\n{json.dumps({'rules': rules})}\n```").flags

    (review,) = command("skills", "review", "refund", "--json", *flags).json
    assert (review["rules"], review["unchecked_rules"], review["approved"]) == (
        {limit: False},
        [tone],
        review["version"],
    )

    desk.restart(now=shop.NOW.replace(day=10))
    assert limit in desk.why(desk.refund(1004, agent=shop.refusing))
    shown = command("skills", "review", "refund", *flags).out
    assert f'"{limit}": checked, and seen to stop a request' in shown
    assert (f'"{tone}": NOT CHECKED' in shown, len(server.requests)) == (True, 1)


def test_a_function_that_the_teacher_wrote_waits_for_approval_like_any_other(server):
    def halving(text, call):
        order = call("look_up_order", order_id=shop.number_in(text))
        call("refund", order_id=order["id"], amount=round(order["total"] * 0.37 + 1, 2))
        return "Done."

    about = {
        "name": "part-refund",
        "description": "Refund part of an order.",
        "parameters": [{"name": "order_id", "kind": "number"}],
        "wordings": [shop.REFUND.format("{order_id}")],
    }
    code = """def solve(order_id):
    order = look_up_order(order_id=number_of(order_id))
    refund(order_id=order["id"], amount=round(order["total"] * 0.37 + 1, 2))"""
    server.will(f"```json\n{json.dumps(about)}\n```\n```python\n{code}\n```", '```json\n{"rules": []}\n```')
    desk = shop.Desk(halving, model="openai:any", teacher="openai:any", base_url=server.flags[-1])
    desk.teach(4)

    assert (desk.skill.name, desk.skill.state, desk.refund(1010).skill_wrote) == ("part-refund", "ready", False)
    approve_skill("part-refund", settings=desk.settings)
    turn = desk.refund(1011)
    assert (turn.writes, turn.skill_wrote, turn.skill_replied) == (
        [("refund", 1011, round(20.5 * 0.37 + 1, 2))],
        True,
        False,
    )
