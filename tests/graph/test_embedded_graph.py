"""`build_graph` in a program."""

import asyncio
import operator
from dataclasses import dataclass
from datetime import date
from typing import Annotated

import pytest
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.graph import START, MessagesState, StateGraph
from pydantic import BaseModel

from evomagentic import Result, Settings, build_graph
from evomagentic.backends.storage.home import Home
from evomagentic.core.errors import InputError
from support.scripted import done, native, onward, passed, plan, program, script, solve, solved

pytestmark = pytest.mark.settings(team="always")

TASK = {"messages": [("user", "What is 6 times 7?")]}
THREAD = {"configurable": {"thread_id": "1"}}


def test_the_output_is_the_messages_and_the_result():
    output = build_graph(script(*solved())).invoke(TASK)
    assert output.keys() == {"messages", "result"}
    assert [message.content for message in output["messages"]] == ["What is 6 times 7?", "42"]
    assert isinstance(output["result"], Result)


def test_the_drawn_graph_shows_the_team():
    drawn = build_graph(script()).get_graph()
    edges = {(edge.source, edge.target) for edge in drawn.edges}
    for agent in ("planner", "coder", "tester", "critic", "researcher", "file_manager", "memory", "skill_writer"):
        assert {("rl_override", agent), (agent, "check_progress")} <= edges
    assert {
        ("try_skill", "plan"),
        ("finish", "learn"),
        ("check_progress", "replan"),
        ("check_progress", "verify"),
        ("verify", "finish"),
    } <= edges
    assert ("plan", "verify") not in edges


def test_it_runs_under_asyncio_and_keeps_concurrent_runs_apart():
    def reply(messages):
        text = messages[-1].text
        number = text.split()[2]
        steps = {"one_agent": plan("researcher"), '"done"': done(number), '"passed"': passed()}
        return next((step for mark, step in steps.items() if mark in text), number)

    graph = build_graph(script(*[reply] * 24))
    outputs = asyncio.run(graph.abatch([{"messages": [("user", f"Repeat {n} please")]} for n in range(6)]))
    assert [output["result"].answer for output in outputs] == list("012345")


def test_streams_show_progress_before_the_first_call_and_only_the_answer_as_a_message():
    model = script(*solved())
    chunks = list(build_graph(model).stream(TASK, stream_mode=["custom", "messages", "updates"]))
    events = [chunk for mode, chunk in chunks if mode == "custom"]
    assert (events[0]["kind"], events[0]["calls"], events[-1]["tokens"]) == ("started", 0, 440)
    assert [chunk[0].content for mode, chunk in chunks if mode == "messages"] == ["42"]
    nodes = [next(iter(chunk)) for mode, chunk in chunks if mode == "updates"]
    assert nodes == [
        *("intake", "recall_memory", "try_skill", "plan", "route", "rl_override"),
        *("researcher", "check_progress", "verify", "finish", "learn"),
    ]


def test_a_follow_up_sees_the_conversation_and_the_files_but_starts_afresh(tmp_path):
    (tmp_path / "n.txt").write_text("21")
    model = script(*solved(), plan("coder"), program("print(open('n.txt').read())"), done(""), passed())
    graph = build_graph(model, checkpointer=InMemorySaver())
    first = graph.invoke({**TASK, "files": [str(tmp_path / "n.txt")]}, THREAD)["result"]
    (tmp_path / "n.txt").unlink()
    output = graph.invoke({"messages": [("user", "And half of it?")]}, THREAD)
    assert [message.content for message in output["messages"]] == ["What is 6 times 7?", "42", "And half of it?", "21"]
    assert (output["result"].rounds, output["result"].usage.calls) == (1, 4)
    assert output["result"].run_id != first.run_id
    assert "Assistant: 42" in model.sent("plan", 1)
    assert "It comes to" not in model.sent("plan", 1)


def test_as_a_subgraph_it_adds_one_message_and_takes_the_parents_context():
    class Parent(MessagesState):
        turns: Annotated[list, operator.add]
        result: Result

    @dataclass
    class Host:
        subject: str
        database: object

    model = script(*solved(), *solved("43"))
    parent = StateGraph(Parent, Host).add_node("greet", lambda state: {"turns": ["greeted"]})
    parent.add_node("team", build_graph(model)).add_edge(START, "greet").add_edge("greet", "team")
    graph = parent.compile(InMemorySaver())
    context = Host("customer-7", object())
    graph.invoke({"messages": [("system", "Answer in digits."), ("user", "One?")]}, THREAD, context=context)
    output = asyncio.run(
        graph.ainvoke({"messages": [("system", "Be brief."), ("user", "Two?")]}, THREAD, context=context)
    )
    assert [m.content for m in output["messages"] if m.type != "system"] == ["One?", "42", "Two?", "43"]
    assert output["turns"] == ["greeted", "greeted"]
    assert Home(Settings().home).runs.find(output["result"].run_id).subject == "customer-7"
    assert [message.type for message in model.to("critic")[-1]] == ["system", "human"]
    assert all(rule in model.to("critic")[-1][0].text for rule in ("Answer in digits.", "Be brief."))


class Delivery(BaseModel):
    crates: int
    due: date


@pytest.mark.parametrize(
    ("replies", "calls"),
    [
        ([done({"crates": 3, "due": "2027-01-04"})], 4),
        ([done("3 crates on 4 January 2027"), '{"crates": "some"}', '{"crates": 3, "due": "2027-01-04"}'], 6),
    ],
)
def test_response_format_gives_a_validated_value(replies, calls):
    model = script(plan("researcher"), "Three, due on the 4th.", *replies, passed())
    result = solve(model, build={"response_format": Delivery})
    assert (result.data, result.usage.calls) == (Delivery(crates=3, due=date(2027, 1, 4)), calls)
    assert '"crates"' in model.sent("researcher")


def test_an_answer_that_will_not_fit_the_format_is_not_done():
    result = solve(
        script(*solved()[:3], "{}", "{}", "{}"), build={"response_format": Delivery}, settings={"max_rounds": 1}
    )
    assert (result.status, result.answer, result.data) == ("incomplete", "42", None)


@pytest.mark.parametrize(("operator_allows", "caller_asks"), [(1, 9), (9, 1)])
def test_a_caller_can_only_lower_a_ceiling(operator_allows, caller_asks):
    model = script(plan("researcher"), "Some.", onward("researcher", "More."))
    assert solve(model, settings={"max_rounds": operator_allows}, context={"max_rounds": caller_asks}).rounds == 1


def test_a_caller_cannot_choose_the_operators_settings(tmp_path):
    (tmp_path / "secret.txt").write_text("marker-5")
    model = script(plan("coder"), program(f"print(open({str(tmp_path / 'secret.txt')!r}).read())"), "No.", "", "")
    solve(model, settings={"max_rounds": 1}, context={"sandbox": "none", "home": str(tmp_path / "other")})
    assert "Error" in model.sent("coder", 1)
    assert "marker-5" not in model.sent("progress")
    assert not (tmp_path / "other").exists()


def test_paths_outside_the_allowed_folders_are_refused_even_through_a_link(tmp_path):
    (tmp_path / "open").mkdir()
    (tmp_path / "secret.txt").write_text("x")
    (tmp_path / "open/link.txt").symlink_to(tmp_path / "secret.txt")
    for inputs in ({"files": [str(tmp_path / "open/link.txt")]}, {"workspace": str(tmp_path / "open/..")}):
        with pytest.raises(InputError, match="outside the allowed folders"):
            solve(script(), settings={"allowed_folders": (tmp_path / "open",)}, **inputs)


def test_each_role_can_have_its_own_model():
    main, critic = script(*solved()[:3]), script(passed())
    assert solve({"default": main, "critic": critic}).status == "done"
    assert (len(main.requests), len(critic.requests)) == (3, 1)


def test_a_long_run_is_not_ended_by_the_recursion_limit():
    turns = [reply for n in range(14) for reply in (f"Part {n}.", onward("researcher", f"Part {n + 1}."))]
    assert solve(script(plan("researcher"), *turns, *solved()[1:]), settings={"max_rounds": 15}).status == "done"


def test_building_touches_no_disk(tmp_path):
    graph = build_graph(script(), settings=Settings(home=tmp_path / "home"))
    assert graph.checkpointer is None
    assert not (tmp_path / "home").exists()


def test_a_secret_in_a_task_reaches_the_model_and_the_caller_but_not_the_runs_record():
    model, settings = native(assistant=["Logged in with hunter-2-X9."]), Settings(team="auto")
    asked = {"messages": [("user", "Log in. My password is hunter-2-X9")]}
    result = build_graph(model, settings=settings).invoke(asked)["result"]
    assert "hunter-2-X9" in model.sent("assistant") and "hunter-2-X9" in result.answer
    assert "hunter" not in Home.of(settings).runs.find(result.run_id).model_dump_json()
