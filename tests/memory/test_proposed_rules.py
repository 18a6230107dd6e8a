"""A note becomes a rule through a person, at a help desk that runs under the middleware."""

import json
import re

import pytest
from langchain.agents import create_agent

from evomagentic import LearningMiddleware, Settings, approve_skill, feedback, remember
from evomagentic.backends.storage.home import Home
from evomagentic.core.errors import InputError
from evomagentic.core.usage import Usage
from evomagentic.learning.rules import approve_rule, reject_rule, review_rules
from support import shop
from support.command import command
from support.help_desk import tools_saying
from support.memory_tasks import files_holding, memories
from support.scripted import calls, native, results_in, text_of

NOTE = "Never refund a gift card, as you did for kowalski."
RULE = "Do not refund gift cards. Offer store credit."


def drafted(rule=RULE, **more):
    return json.dumps({"analysis": "", "rule": rule, "steps": [3], "same_as": [], "contradicts": [], **more})


def clerk(messages):
    """Every sixth order is a gift card, which it refunds unless it sees a rule. A rule on everything stops it all."""
    order = int(re.search(r"order (\d+)", next(one.text for one in messages if one.type == "human"))[1])
    if not (results := results_in(messages)):
        return calls(("look_up_order", {"order_id": str(order)}))
    sent = text_of(messages)
    if len(results) == 1 and "Never refund anything" not in sent and not (order % 6 == 0 and "gift card" in sent):
        return calls(("refund", {"order_id": str(order)}))
    return "Done."


class Desk:
    """`learn="memory"` lifts the limit on learning's tokens."""

    def __init__(self, teacher=None, learn="memory"):
        def teaching(messages):
            return (teacher or drafted()) if "Propose one rule" in text_of(messages) else '{"reason":"","answer":true}'

        self.model = native(teacher=teaching, otherwise=clerk)
        self.settings = Settings(learn=learn, single_user=False)
        self.learning = LearningMiddleware(self.settings)
        self.agent = create_agent(self.model, tools_saying(), system_prompt="Help.", middleware=[self.learning])

    def ask(self, order, user=None, opening=""):
        """The run's id, and whether it refunded."""
        given = {"messages": [("user", f"{opening}Please refund order {order}.")]}
        output = self.agent.invoke(given, context={"user_id": user or f"u{order}"})
        self.learning.wait()
        return output["result"].run_id, any(message.name == "refund" for message in output["messages"])

    def label(self, *orders, note=NOTE, **given):
        """All are served before any is marked, so the app has not yet worked on the notes."""
        runs = {order: self.ask(order, **given)[0] for order in orders}
        for order, run_id in runs.items():
            feedback(run_id, order % 6 != 0, note="" if order % 6 else note, settings=self.settings)
        return runs

    def review(self, model=True):
        return review_rules(model=self.model if model else None, settings=self.settings)


@pytest.mark.slow
def test_after_one_note_and_one_approval_no_other_user_meets_the_mistake():
    desk = Desk(learn="auto")
    run_id, refunded = desk.ask(6, "ann")
    said = command("feedback", run_id, "--bad", "--note", "Never refund a gift card.").err
    assert refunded and "Only user_id=ann's later requests" in said
    assert desk.ask(12, "bob")[1]
    approving = re.search(r"evomagentic (memory approve \w+)", said)[1]
    assert "Every request now gets this rule: Never refund a gift card." in command(*approving.split()).err
    assert [order for order in range(13, 73) if not desk.ask(order)[1]] == list(range(18, 73, 6))
    assert desk.review(model=False).proposed == []


@pytest.mark.slow
def test_the_app_words_and_tests_a_proposal_and_calls_no_tool(either_database):
    desk = Desk()
    desk.label(1, 2, 3, 6, 12)
    desk.ask(4)
    shown = command("memory", "review").out
    assert RULE in shown and "It fixes 2 of 2 failures, and changes 0 of 3 good runs." in shown
    asked = desk.model.sent("teacher")
    assert NOTE in asked and '[3] assistant:\n    calls refund({"order_id": "12"}) -> refunded' in asked
    replay = next(sent for sent in desk.model.requests if RULE in sent[0].text and sent[0].type == "system")
    assert [message.type for message in replay] == ["system", "human", "ai", "tool"]
    assert len(command("runs", "list", "--json").json) == 6
    assert desk.ask(18)[1]
    (proposal,) = desk.review(model=False).proposed
    approve_rule(proposal.id[:6], settings=desk.settings)
    assert not desk.ask(24)[1] and "kowalski" not in text_of(desk.model.requests[-1])


def test_a_rule_that_is_too_broad_is_shown_to_change_good_runs():
    desk = Desk(drafted("Never refund anything."))
    runs = desk.label(1, 2, 6)
    (proposal,) = desk.review().proposed
    assert (proposal.fixes, proposal.failures, proposal.good_runs) == (1, 1, 2)
    assert set(proposal.changes) == {runs[1], runs[2]}


@pytest.mark.parametrize("openings", [("", "It is a gift card. "), ("It is a gift card. ", "")])
def test_every_failure_counts_in_choosing_where_good_runs_are_replayed(openings):
    """One failure's third message is a refund, and the other's is a reply. So a good run is replayed at its reply."""
    desk = Desk(drafted(steps=[3, 3]))
    runs = [desk.ask(1)[0], desk.ask(6, opening=openings[0])[0], desk.ask(12, opening=openings[1])[0]]
    for run_id, note in zip(runs, ("", NOTE, NOTE), strict=True):
        feedback(run_id, not note, note=note, settings=desk.settings)
    desk.review()
    replays = [sent for sent in desk.model.requests if sent[0].type == "system" and RULE in sent[0].text]
    (of_the_good_run,) = [sent for sent in replays if "order 1." in sent[1].text]
    assert [message.type for message in of_the_good_run] == ["system", "human", "ai", "tool", "ai", "tool"]


def test_a_rule_that_the_model_ignores_fixes_nothing():
    desk = Desk(drafted("Be careful."))
    desk.label(1, 6)
    assert [(one.fixes, one.failures, one.changes) for one in desk.review().proposed] == [(0, 1, [])]


def test_with_no_model_like_notes_are_one_proposal_which_names_a_customers_words():
    desk = Desk()
    runs = {order: desk.ask(order, opening="I am kowalski. " * (order == 6))[0] for order in (1, 6, 12, 18, 24)}
    notes = {6: NOTE, 12: NOTE.upper(), 18: "Wait 30 days before a refund.", 24: "Wait 14 days before a refund."}
    for order, note in notes.items():
        feedback(runs[order], False, note=note)
    first, *others = desk.review(model=False).proposed
    assert (first.text, len(first.runs), first.tested, first.customers_words) == (NOTE, 2, False, ["kowalski"])
    assert len(others) == 2 and "Its test is not done" in command("memory", "review").out
    rule = approve_rule(runs[18], settings=desk.settings)
    assert [one.contradicts for one in desk.review(model=False).proposed] == [[], [rule]]


def test_what_is_approved_is_what_was_read():
    desk = Desk()
    desk.label(6)
    (unworded,) = desk.review(model=False).proposed
    desk.review()
    with pytest.raises(InputError, match="gets a new id when it is reworded"):
        approve_rule(unworded.id, settings=desk.settings)
    assert not any(memory["kind"] == "rule" for memory in memories())


def test_the_teacher_joins_notes_that_mean_the_same_and_names_the_rule_that_one_contradicts():
    rule = remember("Refund whatever is asked.", always=True)
    desk = Desk(drafted(contradicts=[1], same_as=[2]))
    runs = desk.label(6, 12, note="")
    feedback(runs[6], False, note=NOTE), feedback(runs[12], False, note="Vouchers cannot be paid back.")
    (proposal,) = desk.review().proposed
    assert (len(proposal.notes), proposal.fixes, proposal.contradicts) == (2, 2, [rule])
    made = approve_rule(proposal.id, settings=desk.settings)
    assert {one.id: one.flags for one in desk.review().in_force}[made] == [f"It contradicts the rule {rule}."]


def test_failures_of_one_kind_beside_good_runs_propose_a_rule_with_no_note():
    desk = Desk(drafted(steps=[3, 3, 3]))
    desk.label(6, 12, note="")
    assert desk.review().proposed == []
    desk.label(1, 18, note="")
    assert [(one.text, one.fixes, one.notes) for one in desk.review().proposed] == [(RULE, 3, [])]


@pytest.mark.parametrize("reply", [drafted(""), "I cannot help.", drafted(rule=None, steps="x", same_as=99)])
def test_a_teacher_that_gives_no_rule_leaves_the_note_as_the_proposal(reply):
    desk = Desk(reply)
    desk.label(6)
    assert [(one.text, one.by_teacher, one.fixes) for one in desk.review().proposed] == [(NOTE, False, 1)]
    calls_made = len(desk.model.requests)
    desk.review()
    assert len(desk.model.requests) == calls_made


def test_a_rejected_note_is_not_proposed_again():
    desk = Desk()
    reject_rule(desk.label(6)[6], settings=desk.settings)
    desk.label(12)
    assert desk.review().proposed == []


def test_a_rule_counts_its_runs_and_is_flagged_when_the_mistake_comes_back():
    desk = Desk()
    rule = approve_rule(desk.label(1, 6)[6], text="Be careful.", settings=desk.settings)
    desk.label(2, 12)
    assert [(one.id, one.good, one.bad, one.flags) for one in desk.review(False).in_force] == [(rule, 1, 1, [])]
    desk.label(18, 24, 30, 36)
    flags = " ".join(desk.review(model=False).in_force[0].flags)
    assert "made 5 times under it" in flags and "5 of the last 6 confirmed runs under it went badly" in flags
    assert [(memory["helped"], memory["hurt"]) for memory in memories() if memory["kind"] == "rule"] == [(1, 5)]


def test_a_proposal_goes_with_a_forgotten_customer_or_an_overturned_verdict():
    desk = Desk(drafted("Do not refund kowalski's gift card."))
    desk.label(1, opening="I am kowalski. ")
    failed = desk.label(12, note="Ask a manager first.")[12]
    assert "kowalski" in desk.review().proposed[0].text
    assert command("memory", "forget", "--subject", "user_id=u1").code == 0 and files_holding("kowalski") == []
    assert [one.text for one in desk.review(model=False).proposed] == ["Ask a manager first."]
    feedback(failed, True)
    assert desk.review(model=False).proposed == []


@pytest.mark.slow
def test_by_default_learning_spends_under_a_quarter_of_the_tokens_and_the_rest_waits(either_database):
    desk = Desk(learn="auto")
    desk.label(1, 6)
    desk.ask(2)
    assert desk.model.asked("teacher") == []
    home, long_run = Home.of(desk.settings), Usage(calls=1, input_tokens=4000)
    for order in (3, 4, 5):
        home.runs.amend(desk.ask(order)[0], lambda result: {"usage": long_run})
    desk.ask(7)
    results = [run.result for run in home.runs.latest("default", None, 20)]
    assert 0 < sum(one.learning_usage.tokens for one in results) < sum(one.usage.tokens for one in results) / 4
    assert [(one.text, one.tested) for one in desk.review(model=False).proposed] == [(RULE, True)]


def test_the_review_names_the_skills_that_approval_would_pause():
    desk = shop.Desk()
    desk.teach()
    approve_skill("refund", settings=desk.settings)
    feedback(desk.ask("Where is parcel 1009?", agent=shop.refusing).run_id, True, note=NOTE, settings=desk.settings)
    (proposal,) = review_rules(settings=desk.settings).proposed
    assert proposal.pauses == ["refund"] and desk.skill.state == "serving"
    assert "It pauses refund" in command("memory", "approve", proposal.id).err
    assert not desk.refund(1003).skill_wrote
