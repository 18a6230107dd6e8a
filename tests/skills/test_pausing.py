"""A serving skill stops when a run contradicts it or the model is told something new, and says why."""

import itertools
from datetime import timedelta

import pytest

from evomagentic import approve_skill, remember
from evomagentic.backends.storage.home import Home
from evomagentic.backends.storage.log import Log
from evomagentic.core.episode import Outcome
from evomagentic.core.errors import InputError
from evomagentic.skills import redrafting, serving
from evomagentic.skills.approval import paused_by_rule
from support.command import command
from support.shop import NOW, PROMPT, Desk, escalating, refusing

NAMES = ["Ada Moss", "Ben Okoro", "Cleo Ruiz", "Dev Rao", "Eli Fox", "Fay Lund"]


def approved(**options):
    desk = Desk(**options)
    desk.teach()
    approve_skill("refund", settings=desk.settings)
    return desk


@pytest.mark.slow
def test_a_bad_label_never_wears_off_and_taking_it_back_resumes_the_skill():
    desk = approved(trust_skills=True)
    wrong = desk.refund(1003, good=False)
    assert wrong.skill_wrote

    assert not any(desk.refund(number).skill_wrote for number in range(1100, 1135))
    assert (desk.skill.state, desk.skill.reason) == (
        "paused",
        f"it does what was marked as wrong in run {wrong.run_id}",
    )

    desk.label(wrong.run_id, True)
    assert desk.refund(1004).skill_wrote


def test_a_label_that_another_process_has_only_logged_stops_the_next_request():
    desk = approved()
    served = desk.refund(1003, subject="ann")
    Log(Home.of(desk.settings).engine, "default").add_outcome(
        "ann", served.run_id, Outcome(good=False, source="feedback")
    )

    turn = desk.refund(1004)
    assert not turn.skill_wrote
    assert served.run_id in desk.why(turn)


def test_an_end_users_rating_cannot_pause_it_or_hide_a_refusal():
    desk = approved()
    log = Log(Home.of(desk.settings).engine, "default")
    log.add_outcome("ann", desk.refund(1003, subject="ann").run_id, Outcome(good=False, source="rating"))
    assert desk.refund(1004).skill_wrote

    log.add_outcome(
        "bob", desk.refund(1005, subject="bob", agent=refusing, alone=True).run_id, Outcome(good=False, source="rating")
    )
    assert desk.skill.state == "paused"


@pytest.mark.parametrize("later", [False, True], ids=["first turn", "later turn"])
def test_one_run_in_which_the_agent_did_otherwise_pauses_it_until_a_person_overrules_that_run(later):
    desk = approved()
    after = desk.ask("Hello there.", "ann", agent=lambda text, call: "Hello.").messages if later else ()
    refusal = desk.refund(1003, subject="ann", after=after, agent=refusing, alone=True)

    assert f"the agent did otherwise in run {refusal.run_id}" in desk.why(desk.refund(1004))
    assert "which the agent did not call" in command("skills", "review", "--json").json[0]["against"][0]["reason"]
    with pytest.raises(InputError, match=f"--overrule {refusal.run_id}"):
        approve_skill("refund", settings=desk.settings)
    assert command("skills", "approve", "--all", "--json").json == []

    assert command("skills", "approve", "refund", "--overrule", refusal.run_id[:8]).code == 0
    assert desk.refund(1005).skill_wrote


def test_marking_the_agents_run_as_wrong_resumes_it():
    desk = approved()
    desk.refund(1003, agent=refusing, alone=True, good=False)
    assert desk.refund(1004).skill_wrote


@pytest.mark.parametrize("subject", ["ann", None])
def test_a_label_on_a_follow_up_counts_for_the_turn_that_the_skill_served(subject):
    desk = approved()
    served = desk.refund(1003, subject=subject)
    complaint = desk.ask("That was too little.", subject, served.messages, lambda text, call: "Sorry.", good=False)
    assert (desk.skill.state, served.run_id in desk.skill.reason) == ("paused", True)

    desk.label(complaint.run_id, True)
    assert desk.skill.state == "serving"


def test_it_returns_with_its_approval_once_an_edit_declines_the_run():
    desk = approved()
    desk.refund(1003, agent=refusing, alone=True)
    code = desk.folder / "skill.py"
    code.write_text(
        code.read_text().replace("    order =", '    require(order_id != "1003", "it is disputed")\n    order =', 1)
    )

    assert desk.skill.state == "serving"
    assert (desk.refund(1004).skill_wrote, desk.refund(1003, agent=refusing).writes) == (True, [])


def test_a_run_that_contradicted_it_still_does_after_it_is_forgotten():
    desk = approved()
    desk.refund(1003, subject="ann", agent=refusing, alone=True)
    assert command("memory", "forget", "--subject", "ann").code == 0
    assert not any(desk.refund(number, good=True).skill_wrote for number in range(1100, 1106))


def test_a_spot_check_finds_a_silent_change_of_policy_and_no_narrower_version_slips_past_it(monkeypatch):
    monkeypatch.setattr(serving, "SPOT_CHECK_ONE_IN", 2)
    monkeypatch.setattr("evomagentic.skills.tool_records.SPOT_CHECK_ONE_IN", 2)
    desk = approved(trust_skills=True)
    desk.agent = refusing

    turns = [desk.refund(number) for number in range(1100, 1130)]

    checked = next(place for place, turn in enumerate(turns) if not turn.writes)
    assert (checked >= 2, "spot check" in desk.why(turns[checked])) == (True, True)
    assert not any(turn.writes for turn in turns[checked:])


@pytest.mark.parametrize(
    ("change", "reason", "shown"),
    [
        (
            lambda desk: setattr(desk, "prompt", f"{PROMPT} Do not use emoji."),
            "Do not use emoji.",
            "+Do not use emoji.",
        ),
        (lambda desk: setattr(desk, "prompt", ""), "has been removed", f"-{PROMPT}"),
        (
            lambda desk: desk.descriptions.update(escalate="Use it first."),
            "schema of escalate",
            "+Tool escalate: Use it first.",
        ),
        (
            lambda desk: desk.descriptions.update(offer_credit="Try this first."),
            "offer_credit has been added",
            "+Tool offer_credit",
        ),
        (
            lambda desk: remember("Be brief.", always=True, settings=desk.settings),
            "instructions have changed",
            "Be brief.",
        ),
    ],
)
def test_a_change_in_what_the_model_is_told_pauses_it_and_one_command_resumes_it(change, reason, shown):
    desk = approved()
    change(desk)

    assert reason in desk.why(desk.refund(1003))
    assert (desk.skill.state, reason in desk.skill.reason) == ("paused", True)
    assert shown in command("skills", "review", "--json").json[0]["told"]

    command("skills", "approve", "--all")
    assert desk.refund(1004).skill_wrote


def test_a_forgotten_rule_is_quoted_in_no_stored_reason():
    desk = approved()
    remember("Ask for the zqpassphrase.", always=True, settings=desk.settings)
    assert "a rule or a note is new" in desk.why(desk.refund(1003))
    command("memory", "forget", command("memory", "list", "--json").json[0]["id"])

    assert not [path for path in desk.settings.home.rglob("*") if path.is_file() and b"zqpass" in path.read_bytes()]
    assert desk.refund(1004).skill_wrote


def test_only_the_names_and_the_clock_may_differ_in_a_prompt():
    names, plan = iter(NAMES), "Premium"

    def prompt(subject):
        return f"It is {desk.settings.now:%A, %d %B %Y, %H:%M}. The customer is {next(names)}, on the {plan} plan."

    desk = Desk(prompt=prompt)
    desk.teach()
    approve_skill("refund", settings=desk.settings)
    desk.restart(now=NOW + timedelta(days=40, minutes=77))
    assert desk.refund(1003).skill_wrote
    (review,) = command("skills", "review", "refund", "--json").json
    assert review["varying"] == ["It is {...}, {...}, {...}.", "The customer is {...} , on the Premium plan ."]

    plan = "Basic"
    assert "on the Basic plan" in desk.why(desk.refund(1004))
    assert desk.skill.state == "serving"


def test_three_roles_that_looked_like_names_are_told_from_names_once_they_repeat():
    roles = itertools.cycle(["Admin", "Owner", "Editor"])
    desk = Desk(prompt=lambda subject: f"The user's role is {next(roles)}.", trust_skills=True)
    desk.teach(12)
    assert desk.refund(1100).skill_wrote
    roles = iter(["Viewer"])
    assert not desk.refund(1101).skill_wrote


def test_a_limit_that_was_edited_twice_is_not_taken_for_a_value_that_varies():
    desk = Desk(trust_skills=True)
    for days in (30, 21, 14):
        desk.prompt = f"Refund only within {days} days."
        desk.teach(start=days * 100)
    desk.prompt = "Refund only within 2 days."
    assert not desk.refund(1003).skill_wrote


def test_one_customers_own_rule_takes_the_skill_from_nobody_else():
    desk = approved()
    with Home.of(desk.settings).engine.connect() as connection:
        assert paused_by_rule(connection, "default") == ["refund"]
    remember("Call this customer Ms Novak.", always=True, settings=desk.settings.model_copy(update={"subject": "ann"}))

    assert not any(desk.refund(number, subject="ann", good=True).skill_wrote for number in (1003, 1004, 1005))
    assert (desk.skill.state, desk.refund(1006).skill_wrote) == ("serving", True)


def test_after_a_change_of_policy_in_the_prompt_the_new_way_is_learned_under_a_name_of_its_own():
    desk = approved(trust_skills=True)
    desk.prompt, desk.agent = f"{PROMPT} A manager decides on refunds.", escalating
    desk.teach(4, start=1100)

    assert [(skill.name, skill.state) for skill in desk.skills()] == [("escalate", "serving"), ("refund", "paused")]
    turn = desk.refund(1003)
    assert (turn.writes, turn.skill_wrote) == ([("escalate", 1003)], True)


def test_it_follows_only_earlier_turns_like_those_that_it_was_tested_after():
    desk = Desk(trust_skills=True)
    greeting = [{"role": "user", "content": "Hi."}, {"role": "assistant", "content": "Hello."}]
    desk.teach(after=greeting)
    served = desk.refund(1003, after=greeting)
    assert served.skill_wrote

    credit = [{"role": "user", "content": "Use store credit."}, greeting[1]]
    assert "earlier turns" in desk.why(desk.refund(1004, after=credit))
    assert "made earlier" in desk.why(desk.refund(1003, after=served.messages))


def test_earlier_turns_that_it_was_tested_after_since_its_approval_wait_for_another():
    desk = approved()
    greeting = [{"role": "user", "content": "Hi."}, {"role": "assistant", "content": "Hello."}]
    assert not any(desk.refund(number, after=greeting).skill_wrote for number in range(1100, 1104))

    assert command("skills", "review", "--json").json[0]["also_under"] == ['After "Hi."']
    command("skills", "approve", "--all")
    assert desk.refund(1104, after=greeting).skill_wrote


@pytest.mark.slow
def test_drafting_reads_a_bounded_sample_and_stops_once_the_skill_explains_the_runs(monkeypatch):
    sizes, induce = [], redrafting.induce
    monkeypatch.setattr("evomagentic.skills.evidence.SAMPLE", 20)
    monkeypatch.setattr(redrafting, "induce", lambda runs, worded: sizes.append(len(runs)) or induce(runs, worded))
    desk = Desk()
    desk.teach(20, good=None)
    early = len(sizes)
    desk.teach(20, good=None, start=2000)
    assert len(sizes) == early

    for number in range(40):
        desk.ask(f"{'Oh ' * number}refund order {3000 + number}{'!' * (number % 7)}")
    assert max(sizes) == 20
    assert len(sizes) - early <= 20
