"""Confirmed answers help the next request."""

import itertools
import random

import pytest
from langchain.agents import create_agent

from evomagentic import LearningMiddleware, Settings, build_graph, feedback, import_traces
from support.command import command
from support.help_desk import tools_saying
from support.memory_tasks import files_holding
from support.scripted import calls, native, text_of

TOPICS = {
    "lost_card": ["I lost my card", "My card has gone missing", "I cannot find my card", "My card is lost"],
    "exchange_rate": ["What is the euro rate", "Which exchange rate do you use", "Your currency rate looks off"],
    "close_account": ["Close my account", "I want to delete my account", "How do I shut my account down"],
}
ENDINGS = ["today", "please", "and thanks", "if you would"]
TEMPLATE = "File the customer's message under one of our queues, and reply with the queue alone.\n" * 12


def history(template="", subject=lambda number: f"c{number}", shuffled=False):
    asked = [(f"{text} {end}.", label) for label in TOPICS for text, end in itertools.product(TOPICS[label], ENDINGS)]
    chance = random.Random(0)
    chance.shuffle(asked)
    return [
        {
            "messages": [("user", template + text), ("assistant", chance.choice("ABCD") if shuffled else label)],
            "subject": subject(number),
            "good": True,
        }
        for number, (text, label) in enumerate(asked)
    ]


def ask(text, subject="new", host="middleware", reply="Noted.", tools=(), earlier=(), **settings):
    """The run's id, and what the model was first sent."""
    model, settings = native(otherwise=reply), Settings(**{"learn": "auto", "team": "auto", **settings})
    learning = LearningMiddleware(settings)
    agent = build_graph(model, settings=settings) if host == "graph" else None
    agent = agent or create_agent(model, list(tools), middleware=[learning])
    result = agent.invoke({"messages": [*earlier, ("user", text)]}, context={"subject": subject})["result"]
    learning.wait()
    return result.run_id, text_of(model.requests[0])


def imported(lines):
    import_traces(lines, settings=Settings(learn="auto"))


@pytest.mark.parametrize(("host", "template"), [("graph", TEMPLATE), ("middleware", "")])
def test_a_request_is_told_how_similar_ones_were_answered_and_none_of_their_words(host, template):
    imported(history(template))
    sent = ask(f"{template}I have mislaid my bank card.", host=host, frozen=True)[1]
    assert "confirmed answer: lost_card" in sent and not any(
        text in sent for text in ("missing", "cannot find", "exchange")
    )
    assert "confirmed answer" not in ask(f"{template}Who painted the Sistine Chapel?", host=host, frozen=True)[1]


@pytest.mark.slow
def test_a_correction_counts_with_its_right_answer_and_an_answer_of_one_customer_stays_with_them(either_database):
    imported(history())
    for text, answer in (("I have mislaid my bank card", "for_kowalski"), ("I mislaid my bank card.", "close_account")):
        feedback(ask(text, "ann")[0], False, answer=answer)
    sent = ask("I have mislaid my bank card.", "bob")[1]
    assert "answer: close_account" in sent and "kowalski" not in sent
    assert "for_kowalski" in ask("I have mislaid my bank card.", "ann")[1]
    command("memory", "forget", "--subject", "ann")
    assert "close_account" not in ask("I have mislaid my bank card!", "bob")[1] and files_holding("kowalski") == []


@pytest.mark.parametrize(
    "lines",
    [history(shuffled=True), history(subject=lambda number: "ann"), [{**one, "good": None} for one in history()]],
    ids=["the letters of a quiz", "one customer", "unconfirmed"],
)
def test_no_vote_is_given_where_it_says_nothing_or_is_one_customers(lines):
    imported(lines)
    assert "confirmed answer" not in ask("I have mislaid my bank card.")[1]


def test_a_later_turn_of_a_conversation_gets_no_vote():
    imported(history())
    earlier = [("user", "Hello."), ("ai", "Hello.")]
    assert "confirmed answer" not in ask("I have mislaid my bank card.", earlier=earlier)[1]


QUIZ = "{}\n\n{}\n\nAnswer from the text above, and be brief about it."
BRIDGE = QUIZ.format("The bridge took from 1921 to 1928 to build. " * 6, "How many years did it take?")
MATCH = QUIZ.format("Oslo beat Bergen by four goals to one in the rain. " * 6, "Who lost the match?")


@pytest.mark.parametrize("host", ["graph", "middleware"])
def test_an_answer_that_was_wrong_in_its_form_shows_its_own_subject_the_form(host):
    run_id, _ = ask(BRIDGE, "ann", host, "The bridge took 7 years to build, from start to finish.")
    feedback(run_id, False, answer="7")
    sent = ask(MATCH, "ann", host)[1]
    assert "confirmed answers:\n7\n" in sent and "1921" not in sent
    assert "confirmed answers" not in ask(MATCH, "bob", host)[1] + ask("Write a poem about the sea.", "ann", host)[1]
    assert "confirmed as right is: 7" in ask(BRIDGE, "ann", host)[1]


LOST = "Bergen lost it, by one goal to four."


@pytest.mark.parametrize(("second", "answer"), [("Bergen", "Bergen"), ("", LOST), ("7", LOST)])
def test_a_local_model_first_replies_in_its_own_way_and_is_then_asked_for_the_form(server, second, answer):
    feedback(
        ask(BRIDGE, "ann", "graph", "The bridge took 7 years to build, from start to finish.")[0], False, answer="7"
    )
    server.will(LOST, second, second)
    graph = build_graph(settings=Settings(learn="auto", team="auto", **server.settings("ollama")))
    assert graph.invoke({"messages": [("user", MATCH)]}, context={"subject": "ann"})["result"].answer == answer
    first, then = (request["messages"] for request in server.requests[:2])
    assert first[-1]["content"] == MATCH and "confirmed answers:\n7\n" in then[-1]["content"]


def test_bare_answers_are_not_shown_where_working_things_out_is_accepted():
    for request, good in ((BRIDGE, True), (BRIDGE + " ", True), (BRIDGE.replace("years", "full years"), False)):
        feedback(ask(request, "ann", reply="From 1921 to 1928 is 1928 - 1921 = 7 years.")[0], good, answer="7")
    assert "confirmed answers" not in ask(MATCH, "ann")[1]


def test_an_answer_that_came_from_a_tool_is_never_shown_again():
    def reply(messages):
        return "It is late." if messages[-1].type == "tool" else calls(("look_up_order", {"order_id": "7"}))

    feedback(ask("Where is order 7?", "ann", reply=reply, tools=tools_saying())[0], False, answer="In Leeds")
    assert "Leeds" not in ask("Where is order 7?", "ann", reply=reply, tools=tools_saying())[1]
