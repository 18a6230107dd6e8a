"""Procedures as a user meets them: imported or learned live, served by the graph, exported and forgotten."""

import json
import random
import re
import string
import threading
import zipfile

import pytest
from langchain_core.messages import AIMessage
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.types import Command

from evomagentic import Settings, build_graph, feedback, import_traces
from support.command import command
from support.scripted import call, native
from support.shop import Shop

REQUEST = "Order {} is late, please refund it."


@pytest.fixture(autouse=True)
def an_app_with_customers(monkeypatch):
    monkeypatch.setenv("EVOMAGENTIC_LEARN", "skills")
    monkeypatch.setenv("EVOMAGENTIC_TEAM", "auto")
    monkeypatch.delenv("EVOMAGENTIC_SINGLE_USER")
    yield
    studied()


def studied():
    for thread in threading.enumerate():
        if thread.name == "evomagentic-study":
            thread.join()


def line(order_id, request=REQUEST, reply="Refunded order {}.", **about):
    order = Shop().look_up_order(order_id) | about.pop("order", {})
    steps = [("look_up_order", {"order_id": order_id}, json.dumps(order))]
    steps.append(("refund", {"order_id": order_id, "amount": order["total"]}, f"Refunded {order['total']:.2f}."))
    messages = [{"role": "user", "content": request.format(order_id)}]
    for name, args, result in steps:
        made = {"id": name, "type": "function", "function": {"name": name, "arguments": json.dumps(args)}}
        messages += [
            {"role": "assistant", "tool_calls": [made]},
            {"role": "tool", "tool_call_id": name, "content": result},
        ]
    return {"messages": [*messages, {"role": "assistant", "content": reply.format(order_id)}], "good": True, **about}


def taught(shop):
    import_traces([line(order_id) for order_id in (1000, 1001, 1002)], tools=shop.functions())
    assert shop.writes == []


def ask(graph, text, config=None):
    return graph.invoke({"messages": [("user", text)]}, config)


def test_three_confirmed_live_runs_spare_the_fourth_every_model_call():
    shop, replies = Shop(), []
    for order_id in (1000, 1001, 1002):
        total = shop.look_up_order(order_id)["total"]
        replies += [call("look_up_order", order_id=order_id), call("refund", order_id=order_id, amount=total)]
        replies.append(f"Refunded order {order_id}.")
    graph = build_graph(native(assistant=replies), tools=shop.functions())
    for order_id in (1000, 1001, 1002):
        feedback(ask(graph, REQUEST.format(order_id))["result"].run_id, True)

    out = ask(graph, REQUEST.format(1700))

    result = out["result"]
    assert (result.answer, result.usage.calls, result.used.skill) == ("Refunded order 1700.", 0, "refund")
    assert shop.writes[3:] == [("refund", 1700, 20.5)]
    made = [one["name"] for message in out["messages"] if isinstance(message, AIMessage) for one in message.tool_calls]
    assert made == ["look_up_order", "refund"]


def test_a_skills_write_waits_for_approval_and_the_agent_goes_on_where_it_declines():
    taught(shop := Shop())
    model, thread = native("It was refunded already."), {"configurable": {"thread_id": "t"}}
    graph = build_graph(
        model, tools=shop.functions(), settings=Settings(approve=["refund"]), checkpointer=InMemorySaver()
    )

    assert "__interrupt__" in ask(graph, REQUEST.format(1700), thread)
    assert shop.writes == []
    assert graph.invoke(Command(resume="yes"), thread)["result"].used.skill == "refund"
    assert shop.writes == [("refund", 1700, 20.5)]

    shop.orders[7] = {"status": "refunded"}
    result = ask(graph, REQUEST.format(7), {"configurable": {"thread_id": "u"}})["result"]
    assert (result.answer, result.used.skill, len(shop.writes)) == ("It was refunded already.", None, 1)
    assert '"status": "refunded"' in model.sent(0)


def test_words_planted_in_customers_runs_reach_no_skill_no_other_customer_and_no_export(tmp_path):
    chance, shop = random.Random(0), Shop()

    def word():
        return "zq" + "".join(chance.choices(string.ascii_lowercase, k=8))

    lines = []
    for order_id in range(1000, 1008):
        request = f"My {word()} hurts so refund order {{}}" if order_id % 2 else f"I am {word().title()}. {REQUEST}"
        about = {"order": {"name": word(), "email": f"{word()}@mail.test"}, "subject": f"c{order_id}"}
        lines.append(line(order_id, request, f"Done, {word()}.", **about))
    import_traces(lines, tools=shop.functions())
    model = native("Your money is on its way.")

    result = ask(build_graph(model, tools=shop.functions()), REQUEST.format(1700))["result"]

    assert shop.writes == [("refund", 1700, 20.5)]
    command("export", tmp_path / "learned.zip")
    with zipfile.ZipFile(tmp_path / "learned.zip") as archive:
        exported = archive.read("learned.json").decode()
    (folder,) = [path.parent for path in Settings().home.rglob("skill.py")]
    seen = [
        model.sent(0),
        result.model_dump_json(),
        exported,
        *((folder / n).read_text() for n in ("skill.py", "SKILL.md")),
    ]
    assert [re.findall(r"zq[a-z]{8}", text.lower()) for text in seen] == [[]] * 5

    # In another home it serves without its runs, and a first run there does not cost it its standing.
    elsewhere = Settings(home=tmp_path / "other")
    assert command("import", tmp_path / "learned.zip", "--home", elsewhere.home).code == 0
    import_traces([line(2000)], tools=shop.functions(), settings=elsewhere)
    graph = build_graph(native("Done."), tools=shop.functions(), settings=elsewhere)
    assert ask(graph, REQUEST.format(1717))["result"].used.skill == "refund"


def test_forgetting_a_customer_takes_their_words_out_of_the_home_and_leaves_the_skill():
    taught(shop := Shop())
    import_traces([line(55, "My zqgout is bad so refund order {}", subject="ann")], tools=shop.functions())

    assert command("memory", "forget", "--subject", "ann").code == 0

    files = [path for path in Settings().home.rglob("*") if path.is_file()]
    assert [path for path in files if b"zqgout" in path.read_bytes()] == []
    assert ask(build_graph(native(), tools=shop.functions()), REQUEST.format(1700))["result"].used.skill == "refund"


def test_the_skills_commands_show_it_stop_it_and_carry_it_to_a_home_where_it_waits_for_proof(tmp_path):
    taught(shop := Shop())

    (listed,) = command("skills", "list", "--json").json
    assert (listed["name"], listed["kind"], listed["standing"], listed["confirmed"]) == ("refund", "tools", "right", 3)
    assert "Order {order_id} is late" in command("skills", "show", "refund").out

    command("skills", "export", "--out", tmp_path / "out")
    assert command("skills", "import", tmp_path / "out", "--home", tmp_path / "other").code == 0
    assert command("skills", "list", "--json", "--home", tmp_path / "other").json[0]["standing"] == "shadow"

    command("skills", "deprecate", "refund")
    assert ask(build_graph(native("No."), tools=shop.functions()), REQUEST.format(1700))["result"].used.skill is None
