"""How a procedure earns its place, loses it, and is shared."""

import json

from evomagentic.backends.storage.log import Log
from evomagentic.skills.procedures.kinds import kinds
from support.shop import Desk, desk_that_refunds, refunding

REQUEST = "Order {} is late, please refund it."


def folder_of(desk):
    (folder,) = [path.parent for path in desk.home.local.rglob("SKILL.md")]
    return folder


def test_with_no_labels_it_serves_after_ten_matches_and_says_only_that_it_matches(either_database):
    desk = desk_that_refunds(9, good=None)
    assert (desk.skills()[0].standing, desk.ask(REQUEST.format(7)).writes) == ("shadow", [])

    desk.record(REQUEST.format(1009), refunding(1009), good=None)
    desk.study()

    assert (desk.skills()[0].standing, desk.ask(REQUEST.format(7)).writes) == (
        "matches your agent",
        [("refund", 7, 27.5)],
    )


def test_one_miss_keeps_an_unlabelled_procedure_in_shadow():
    desk = desk_that_refunds(8, good=None)
    desk.record(REQUEST.format(900), lambda call: (call("look_up_order", order_id=900), "No."), good=None)
    for order_id in range(2000, 2006):
        desk.record(REQUEST.format(order_id), refunding(order_id), good=None)
    desk.study()

    assert "it differs from the agent in run" in desk.skills()[0].procedure.reason
    assert desk.ask(REQUEST.format(7)).writes == []


def test_feedback_counts_for_the_very_next_request():
    desk = Desk()
    for run_id in [desk.record(REQUEST.format(n), refunding(n), good=None) for n in (1000, 1001, 1002)]:
        desk.judge(run_id, True)

    assert desk.ask(REQUEST.format(7)).writes == [("refund", 7, 27.5)]


def test_approvals_confirm_and_a_rejection_suspends():
    desk = desk_that_refunds(good=None, approved=True)
    assert desk.skills()[0].standing == "right"

    desk.record(REQUEST.format(1003), refunding(1003), good=None, approved=False)
    desk.study()

    assert "makes a call that was refused" in desk.ask(REQUEST.format(7)).reason


def test_a_wrong_write_suspends_it_at_once_and_taking_the_verdict_back_restores_it():
    desk = desk_that_refunds()
    served = desk.ask(REQUEST.format(7))

    desk.judge(served.run_id, False)
    assert desk.skills()[0].standing == "suspended"
    assert desk.ask(REQUEST.format(8)).writes == []

    desk.judge(served.run_id, True)
    assert desk.ask(REQUEST.format(8)).writes == [("refund", 8, 28.5)]


def test_every_twentieth_request_is_a_spot_check_and_drift_suspends_it():
    desk = desk_that_refunds(10, good=None)
    served = [desk.ask(REQUEST.format(order_id)) for order_id in range(100, 121)]
    assert [number for number, one in enumerate(served) if not one.writes] == [19]
    assert served[19].reason.startswith("spot check")

    desk.record(REQUEST.format(119), lambda call: call("escalate", order_id=119), good=None)
    desk.study()

    assert desk.ask(REQUEST.format(7)).writes == []


def test_one_customers_address_never_becomes_a_constant_for_others():
    desk = Desk()
    for order_id in (100, 101, 102):
        agent = lambda call: call("send_note", to="ann@private.test", text=f"Receipt {order_id}")  # noqa: B023, E731
        desk.record(f"Send me receipt {order_id}", agent, subject="ann")
    desk.study()

    assert desk.ask("Send me receipt 103", subject="ann").writes == [("note", "ann@private.test", "Receipt 103")]
    assert desk.ask("Send me receipt 103", subject="bob")[1:] == (None, None, [])


def test_one_customer_alone_cannot_teach_the_others_without_labels():
    desk = desk_that_refunds(12, good=None, subject="mallory")

    assert desk.ask(REQUEST.format(7), subject="mallory").writes
    assert not desk.ask(REQUEST.format(7), subject="bob").writes


def test_forgetting_a_run_removes_its_wording_and_the_skill_is_learned_again_from_the_rest():
    desk = desk_that_refunds()
    private = desk.record("My gout is bad and order 55 is late so refund it", refunding(55))
    desk.study()
    assert "gout" in (folder_of(desk) / "manifest.json").read_text()
    assert "gout" not in (folder_of(desk) / "SKILL.md").read_text()

    Log(desk.home.engine, desk.settings.namespace).erase([private])
    desk.study()

    assert not any("gout" in path.read_text() for path in folder_of(desk).iterdir())
    assert "gout" not in desk.skills()[0].procedure.model_dump_json()
    assert desk.ask(REQUEST.format(7)).writes


def test_an_edit_is_used_if_it_still_reproduces_the_runs():
    desk = desk_that_refunds()
    code = folder_of(desk) / "skill.py"

    code.write_text(code.read_text().replace("I have refunded", "Good news: we refunded"))
    assert desk.ask(REQUEST.format(7)).reply == "Good news: we refunded $27.50 for order 7."

    code.write_text(code.read_text().replace('amount=order["total"]', 'amount=order["total"] / 2'))
    assert desk.ask(REQUEST.format(8)).writes == [("refund", 8, 28.5)]
    assert "is not used, and version 2 stands" in desk.model.said[-1]


def test_edited_code_cannot_reach_files():
    desk = desk_that_refunds()
    code = folder_of(desk) / "skill.py"
    code.write_text(
        code.read_text().replace("    order =", f"    open({str(code.parent / 'made')!r}, 'w')\n    order =")
    )

    assert desk.ask(REQUEST.format(7)).writes == [("refund", 7, 27.5)]
    assert not (code.parent / "made").exists()
    assert json.loads((code.parent / "stats.json").read_text())["standing"] == "right"


def test_the_report_says_what_would_be_served_and_what_the_rest_lack():
    desk = desk_that_refunds(4)
    desk.record("Escalate order 5", lambda call: call("escalate", order_id=5))
    desk.study()

    with desk.home.engine.connect() as connection:
        refunds, rest = kinds(connection, desk.settings.namespace)
    assert (refunds.name, len(refunds.served), refunds.standing) == ("refund", 4, "right")
    assert (rest.name, rest.skill, rest.unlock) == ("escalate", None, "3 confirmed runs, or 10 that agree")
