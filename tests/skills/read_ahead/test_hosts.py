"""Read-ahead as an app meets it: in the middleware, the graph and a loop of its own, under the shipped defaults."""

import json
import zipfile

import pytest
from langchain.agents import create_agent
from langchain.agents.middleware import HumanInTheLoopMiddleware, ModelCallLimitMiddleware, ToolCallLimitMiddleware
from langchain_core.messages import convert_to_openai_messages
from langgraph.checkpoint.memory import InMemorySaver
from sqlalchemy import select

from evomagentic import Learning, LearningMiddleware, Settings, build_graph, import_traces
from evomagentic.backends.storage.home import Home
from evomagentic.backends.storage.tables import learner_values
from evomagentic.backends.storage.traces import Traces
from evomagentic.learning.export import export_namespace, import_namespace
from evomagentic.learning.forgetting import Forgetting
from evomagentic.learning.messages import maker_of
from evomagentic.skills.read_ahead.learner import HELD_OUT, figures
from support.background import wait_for_learning
from support.lending_desk import NOW, PROMPT, READS, Desk, Visit, definitions, history, teach, visit


def taught():
    settings = Settings(learn="skills", read_only=READS, now=NOW)
    teach(settings, [*map(visit, range(18)), *(visit(number, kind="room") for number in range(20, 30))])
    return settings


def frozen(settings):
    return settings.model_copy(update={"frozen": True})


def talk(agent, desk, visitor, **config):
    desk.visit, desk.asked, desk.called, messages = visitor, 0, [], []
    for said, _, _ in visitor.turns:
        given = {"messages": [*messages, ("user", said)]}
        messages = agent.invoke(given, config or None, context={"subject": visitor.subject})["messages"]
    return convert_to_openai_messages(messages)


def ahead(messages):
    calls = (call for message in messages for call in message.get("tool_calls") or ())
    return [call["function"]["name"] for call in calls if maker_of(call["id"]) == "read_ahead"]


class Loop:
    """Plays visits through `Learning`, and keeps the reason that read-ahead gave in each turn."""

    def __init__(self, settings, tools=None):
        self.settings, self.learning, self.tools = settings, Learning(settings), tools or definitions()

    def __call__(self, visitor, prompt=PROMPT):
        runs, given = [], {"tools": self.tools, "subject": visitor.subject}
        messages = visitor.play(
            lambda messages: self.learning.next_step(messages, **given),
            lambda messages: runs.append(self.learning.record(messages, **given)),
            prompt,
        )
        self.learning.wait()
        with Home.of(self.settings).engine.connect() as connection:
            traces = Traces(connection, self.settings.namespace).many(runs)
        self.reasons = [trace.reasons.get("read_ahead") for trace in traces]
        return ahead(messages)

    def figures(self):
        with Home.of(self.settings).engine.connect() as connection:
            return figures(connection, self.settings.namespace)


def learned(settings):
    with Home.of(settings).engine.connect() as connection:
        query = select(learner_values.c.key, learner_values.c.value).filter_by(learner="read_ahead")
        return dict(connection.execute(query).all())


def test_the_middleware_makes_the_reads_and_the_model_still_decides_the_write(either_database):
    settings, desk = Settings(read_only=READS), Desk()
    import_traces(history(18), tools=definitions(), settings=settings)
    agent = create_agent(desk, desk.tools(), system_prompt=PROMPT, middleware=[LearningMiddleware(frozen(settings))])

    messages = talk(agent, desk, visit(100, kind="by title"))

    assert ahead(messages) == ["find_member", "get_member", "get_loan"]
    assert (desk.called, desk.asked) == (["find_member", "get_member", "get_loan", "renew"], 4)


@pytest.mark.slow
def test_the_graph_learns_from_its_own_runs():
    desk, settings = Desk(), Settings(learn="skills", read_only=READS, now=NOW)
    graph = build_graph(model=desk, tools=desk.tools(), settings=settings)
    for number in range(12):
        talk(graph, desk, visit(number, kind="room"))
        wait_for_learning()

    talk(build_graph(model=desk, tools=desk.tools(), settings=frozen(settings)), desk, visit(100, kind="room"))

    assert (desk.called, desk.asked) == (["free_rooms"], 1)


@pytest.mark.slow
def test_a_loop_learns_from_the_first_day_and_holds_some_conversations_out():
    loop, held = Loop(Settings(learn="skills", read_only=READS, now=NOW)), []
    made = []
    for number in range(30):
        made.append(loop(visit(number, kind="by id")))
        held += [number] if HELD_OUT in loop.reasons else []
        assert set(loop.reasons) == {HELD_OUT} or HELD_OUT not in loop.reasons or number < 8

    assert made[:3] == [[]] * 3
    assert 1 <= len(held) <= 6 and not any(made[number] for number in held)
    assert all(made[number] == ["find_member", "get_loan"] for number in range(15, 30) if number not in held)
    assert loop.figures()["get_loan"][:3] == (sum("get_loan" in one for one in made), 1, 1)


@pytest.mark.slow
def test_a_read_that_the_agent_no_longer_wants_is_stopped_though_serving_hides_that():
    loop = Loop(taught())
    for number in range(100, 400):
        visitor = visit(number, kind="room")
        loop(Visit(visitor.subject, "", {}, [(visitor.turns[0][0], [], "Rooms are booked online now.")]))
        if "free_rooms is left to the agent" in loop.reasons[0]:
            break

    assert loop.figures()["free_rooms"].wanted_share < 1 and loop.figures()["free_rooms"].stopped_reason
    assert 10 < loop.figures()["free_rooms"].served < 100
    assert "get_loan" in Loop(frozen(loop.settings))(visit(500, kind="by id"))


def test_a_read_that_keeps_failing_is_left_to_the_agent_until_that_has_used_it(monkeypatch):
    loop = Loop(taught())
    with monkeypatch.context() as outage:
        outage.setattr(Visit, "result", lambda self, tool, args: "Upstream timed out.")
        made = [loop(visit(number, kind="room")) for number in (101, 102, 103)]
    assert made == [["free_rooms"]] * 3

    assert loop(visit(104, kind="room")) == []
    assert "last 3 reads failed" in loop.reasons[0]
    assert loop(visit(105, kind="room")) == ["free_rooms"]


def test_the_reason_of_a_run_names_the_look_ups_that_were_made_ahead():
    loop = Loop(frozen(taught()))

    assert loop(visit(101, kind="room")) == ["free_rooms"]
    assert loop.reasons[0].startswith("it called free_rooms before the model asked. After that, no look-up is likely")


def test_a_large_result_is_no_failure(monkeypatch):
    loop = Loop(taught())
    monkeypatch.setattr(Visit, "result", lambda self, tool, args: json.dumps({**args, "rooms": list(range(3000))}))

    assert [loop(visit(number, kind="room")) for number in (101, 102, 103, 104)] == [["free_rooms"]] * 4


def test_the_graph_reads_ahead_in_a_later_turn_and_keeps_the_turns_as_one_conversation():
    settings, desk = taught(), Desk(visit=visit(101, kind="by id"))
    graph = build_graph(model=desk, tools=desk.tools(), settings=settings, checkpointer=InMemorySaver())

    for said, _, _ in desk.visit.turns[:2]:
        given = {"messages": [("user", said)]}
        result = graph.invoke(given, {"configurable": {"thread_id": "t"}}, context={"subject": "ann"})["result"]
    wait_for_learning()

    assert (result.used.read_ahead, desk.asked) == (2, 2)
    assert len(learned(settings)["records"]["conversations"]) == 28 + 1


def test_a_new_prompt_resets_nothing_but_a_changed_tool_waits_for_the_agent():
    settings, tools = taught(), definitions()
    tools[2]["function"]["description"] += " Loans of children need a guardian's consent."
    loop = Loop(settings, tools)

    assert loop(visit(101, kind="by id"), "Do not use emoji. " + PROMPT) == ["find_member"]
    assert "get_loan is left to the agent: its description or schema has changed" in loop.reasons[1]
    assert loop(visit(102, kind="by id")) == ["find_member", "get_loan"]


def test_only_declared_tools_that_are_offered_are_called():
    settings = frozen(taught())

    assert Loop(settings, definitions()[:2])(visit(101, kind="by id")) == ["find_member"]
    assert Loop(settings.model_copy(update={"read_only": ["find_member"]}))(visit(101, kind="by id")) == ["find_member"]
    assert Loop(settings.model_copy(update={"read_only": []}))(visit(101, kind="by id")) == []


@pytest.mark.parametrize("tools", [[], definitions()])
def test_tools_may_be_declared_after_the_import(tools):
    import_traces(history(9), tools=tools, settings=Settings(learn="skills"))
    loop = Loop(Settings(learn="skills", read_only=READS, now=NOW))

    loop(visit(100, kind="other"))

    assert loop(visit(101, kind="by id")) == ["find_member", "get_loan"]


@pytest.mark.parametrize(
    ("other", "expected"),
    [
        (lambda: HumanInTheLoopMiddleware({"free_rooms": True}), []),
        (lambda: ToolCallLimitMiddleware(run_limit=1), []),
        (lambda: ModelCallLimitMiddleware(run_limit=2), []),
        (lambda: ToolCallLimitMiddleware(run_limit=4), ["free_rooms"]),
    ],
)
@pytest.mark.parametrize("order", [1, -1])
def test_the_apps_approvals_and_limits_are_respected(other, expected, order):
    middleware, desk = [LearningMiddleware(frozen(taught())), other()][::order], Desk()
    agent = create_agent(desk, desk.tools(), system_prompt=PROMPT, middleware=middleware, checkpointer=InMemorySaver())

    assert ahead(talk(agent, desk, visit(101, kind="room"), configurable={"thread_id": "t"})) == expected


@pytest.mark.slow
def test_what_is_learned_holds_no_customers_values_and_is_made_again_without_one_who_is_forgotten(either_database):
    settings = taught()
    before, text = learned(settings), json.dumps(learned(settings), ensure_ascii=False)
    for visitor in map(visit, range(18)):
        assert not [
            one for one in (visitor.subject, visitor.name, *visitor.loans, *visitor.loans.values()) if one in text
        ]

    Forgetting(settings).subject(visit(0).subject)

    after = learned(settings)
    assert after["predictor"] != before["predictor"]
    assert len(after["records"]["conversations"]) == 27
    assert Loop(frozen(settings))(visit(101, kind="by id")) == ["find_member", "get_loan"]


def test_an_export_reads_ahead_in_another_home_and_a_few_runs_there_do_not_replace_it(tmp_path):
    export_namespace(taught(), tmp_path / "learned.zip")
    assert visit(0).name.encode() not in zipfile.ZipFile(tmp_path / "learned.zip").read("learned.json")
    elsewhere = Settings(home=tmp_path / "other", learn="skills", read_only=READS, now=NOW)
    import_namespace(elsewhere, tmp_path / "learned.zip", None)
    loop = Loop(elsewhere)

    for number in range(100, 110):
        loop(visit(number, kind="other"))

    assert Loop(frozen(elsewhere))(visit(101, kind="by title")) == ["find_member", "get_member", "get_loan"]
