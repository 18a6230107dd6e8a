"""Serving by replay, trying a skill on a finished run, and rewriting its checks."""

import pytest

from evomagentic.core.trace import BY_READ_AHEAD
from evomagentic.skills.induction import review
from evomagentic.skills.induction.checks import with_checks
from evomagentic.skills.induction.function import only_declines_more, without_checks
from evomagentic.skills.induction.inducing import refreshed, worded_as
from evomagentic.skills.induction.replay import next_step, try_on
from evomagentic.skills.skill import Parameter, Skill
from support.drafting import Bench, orders, refund, refunds

ASKED, VALUES = "Refund order 9001.", {"order_id": "9001"}


def reminders(together):
    bench = Bench(guests=lambda event: [{"email": f"g{n}@mail.test"} for n in range(10 + event % 5)])

    def agent(do, event):
        for guest in do.guests(event=event):
            do.remind(to=guest["email"], event=event)

    return bench.teach("Remind the guests of {}", agent, 1201, 1202, 1203, together=together)


def test_calls_that_the_agent_sent_together_are_sent_together():
    served = reminders(together=True).ask("Remind the guests of 9002", steps_left=3)

    assert (len(served.writes), served.steps, served.reason) == (12, 2, None)


def test_look_ups_that_the_agent_sent_together_are_sent_together():
    bench = Bench(get_order=orders(), get_policy=lambda: "All late orders are refunded.")
    bench.teach("Refund order {}.", lambda do, n: do.get_policy() and refund(do, n), 1200, 1201, 1202, together=True)

    assert bench.ask(ASKED)[::3] == ([("refund", 9001, 27.5)], 2)


def test_a_skill_that_the_apps_limit_would_cut_short_makes_no_write():
    served = reminders(together=False).ask("Remind the guests of 9002", steps_left=8)

    assert served[:3] == ([], None, "it needs 12 more steps, and the app's limit allows 7")


def test_a_doubt_about_a_later_row_stops_the_first_write():
    bench = reminders(together=False)
    assert bench.drafts
    bench.reads["guests"] = lambda event: [{"email": "a@mail.test"}] * 11 + [{"email": "b@mail.test", "banned": True}]

    assert bench.ask("Remind the guests of 9002").writes == []


@pytest.mark.parametrize(("usual", "odd"), [("Done.", "Die Karte ist abgelaufen."), ({"rows": 1}, {"rows": 0})])
def test_a_write_with_a_new_kind_of_result_is_a_failure_and_ends_the_skill(usual, odd):
    bench = Bench(answers={"hold": lambda order: odd if order == 9001 else usual})
    bench.teach("Stop order {}", lambda do, n: (do.hold(order=n), do.notify(order=n)), 1201, 1202, 1203)

    assert bench.ask("Stop order 9002").writes == [("hold", 9002), ("notify", 9002)]
    assert bench.ask("Stop order 9001").writes == [("hold", 9001)]
    assert bench.last.reason.endswith("is not as in every tested run")


def test_a_writes_result_may_vary_in_its_ids_amounts_and_times():
    def answer(order):
        return {"ok": True, "id": f"R{order}x", "balance": order * 1.5, "at": f"2031-03-{order % 28 + 1:02}T10:00"}

    bench = Bench(answers={"hold": answer}).teach("Stop order {}", lambda do, n: do.hold(order=n), 1201, 1202, 1203)

    assert bench.ask("Stop order 9001")[:3] == ([("hold", 9001)], None, None)


def test_a_later_write_may_use_an_earlier_ones_result():
    bench = Bench(answers={"draft": lambda order: {"invoice": f"I-{order + 7}"}})
    bench.teach("Bill order {}", lambda do, n: do.send(invoice=do.draft(order=n)["invoice"]), 1201, 1202, 1203)

    assert bench.ask("Bill order 9001").writes == [("draft", 9001), ("send", "I-9008")]


def test_it_goes_on_from_look_ups_that_others_made_and_not_from_their_writes():
    bench = refunds()
    looked_up = bench.call("get_order", {"order_id": 9001}, agent=BY_READ_AHEAD)[1]
    written = bench.call("escalate", {"order_id": 9001}, agent="assistant")[1]

    def step(*calls):
        return next_step(bench.skill, VALUES, bench.trace(ASKED).model_copy(update={"calls": calls}))

    assert [call.name for call in step(looked_up).calls] == ["refund"]
    assert step(looked_up, written).declined
    assert step(looked_up.model_copy(update={"status": "error"})).reason == "the call of get_order failed"


@pytest.mark.parametrize(
    ("agent", "odd", "verdict"),
    [
        (lambda do: refund(do, 9001), {}, "same"),
        (lambda do: do.get_order(order_id=9001), {}, "different"),
        (lambda do: (do.get_order(order_id=9001), do.refund(order_id=9001, amount=1)), {}, "different"),
        (lambda do: (refund(do, 9001), do.refund(order_id=9001, amount=27.5)), {}, "different"),
        (lambda do: (refund(do, 9001), do.escalate(order_id=9001)), {}, "different"),
        (lambda do: "Refunds are paused.", {}, "different"),
        (lambda do: do.get_order(order_id=9001), {"status": "refunded"}, "declined"),
        (lambda do: do.refund(order_id=9001, amount=27.5), {}, "unknown"),
    ],
)
def test_a_trial_compares_its_effects_with_the_agents(agent, odd, verdict):
    bench = refunds()
    skill, bench.reads["get_order"].odd = bench.skill, odd

    assert try_on(skill, VALUES, bench.record(ASKED, agent)).verdict == verdict


def test_checks_widen_with_a_matching_run_and_narrow_with_one_that_is_against():
    bench = refunds()
    first, look_up = bench.skill, bench.reads["get_order"]
    assert with_checks(first, bench.runs) == first

    look_up.odd = {"total": 57.0}
    bench.record(ASKED, lambda do: do.get_order(order_id=9001) and "No.")
    narrower = with_checks(first, bench.runs)
    assert (bool(bench.ask(ASKED, first).writes), bool(bench.ask(ASKED, narrower).writes)) == (True, False)

    look_up.odd = {"total": 5.0, "status": "lost"}
    bench.record(ASKED, lambda do: refund(do, 9001))
    wider = with_checks(narrower, bench.runs)
    assert bench.ask(ASKED, wider).writes == [("refund", 9001, 5.0)]

    assert only_declines_more(narrower, first) and only_declines_more(narrower, wider)
    assert not only_declines_more(first, narrower) and not only_declines_more(wider, first)
    assert without_checks(wider.code) == without_checks(first.code)


@pytest.mark.parametrize(
    ("old", "new", "covered"),
    [
        ("19 <= ", "25 <= ", True),
        ("    answer =", '    rule(order["total"] < 30, "Small ones only")\n    answer =', True),
        ("19 <= ", "5 <= ", False),
        ('== "late"', 'in ("late", "lost")', False),
        ('amount=order["total"]', "amount=1", False),
        ('require(order["status"]', 'print(order["status"]', False),
        ("    answer =", '    require(refund(order_id=1, amount=1), "A write in a check")\n    answer =', False),
        ("    answer =", '    require(order.update(total=1) or True, "A change in a check")\n    answer =', False),
    ],
)
def test_an_edit_is_covered_by_an_approval_only_if_it_can_only_decline_more(old, new, covered):
    skill = refunds().skill
    assert old in skill.code

    assert only_declines_more(skill.model_copy(update={"code": skill.code.replace(old, new)}), skill) is covered


def test_runs_that_the_skill_served_itself_do_not_widen_it():
    bench = refunds()
    skill, bench.reads["get_order"].odd = bench.skill, {"total": 57.5}
    run = bench.record(ASKED, lambda do: refund(do, 9001), good=None)
    object.__setattr__(run, "served", True)

    assert with_checks(skill, bench.runs) == skill


def test_a_skill_of_format_5_gets_its_checks_and_its_wordings_back():
    bench = Bench(get_order=orders())

    def agent(do, n, note):
        do.refund(order_id=n, amount=do.get_order(order_id=n)["total"], note=note)

    bench.teach("Hi, please refund {} as '{}'. Thanks!", agent, (1200, "late"), (1201, "lost"), (1202, "so slow"))
    code = (
        "def solve(order_id, note):\n"
        "    order = get_order(order_id=number_of(order_id))\n"
        '    if order["total"]: refund(order_id=number_of(order_id), amount=order["total"], note=note)\n'
    )
    parameters = (Parameter(name="order_id", kind="number"), Parameter(name="note"))
    old = Skill(name="refund", description="Refund.", code=code, parameters=parameters)
    old = worded_as(
        old.model_copy(update={"tools": {"get_order": False, "refund": True}}), ["refund {order_id} as '{note}'"]
    )

    skill = refreshed(old, bench.runs)
    assert bench.ask("Hi, please refund 9001 as 'wet'. Thanks!", skill).writes == [("refund", 9001, 27.5, "wet")]
    bench.reads["get_order"].odd = {"total": 700.0}
    assert bench.ask("Hi, please refund 9001 as 'wet'. Thanks!", skill).writes == []


def test_a_review_lists_each_constant_with_its_source_and_the_fields_that_nothing_reads():
    def rows(name):
        return [{"id": f"T-{ord(name[0])}{n}", "by": name, "title": f"{name[::-1]} {'so ' * n}sad"} for n in (1, 2)]

    bench = Bench("Use archives.", search=rows)

    def agent(do, name):
        for row in do.search(name=name):
            do.move(id=row["id"], state="closed", queue="Archives", why="tidying")

    bench.teach("Mark all from {} closed", agent, "ann", "bob", "cyd")

    assert [(one.value, one.source) for one in review.constants(bench.skill, bench.runs)] == [
        ("closed", "the request's wording"),
        ("Archives", "the instructions"),
        ("tidying", "the same for 3 or more people"),
    ]
    assert review.unread_fields(bench.skill, bench.runs) == ["search.title"]


def test_rows_are_checked_in_a_function_that_gives_them_no_name():
    bench = Bench(search=lambda n: [{"id": f"T-{n}", "locked": n == 9001}])
    bench.teach("Close {}", lambda do, n: do.close(id=do.search(n=n)[0]["id"]), 1201, 1202, 1203)
    code = 'def solve(n):\n    found = search(n=number_of(n))\n    close(id=found[0]["id"])\n'
    skill = with_checks(bench.skill.model_copy(update={"code": code}), bench.runs)

    assert bench.ask("Close 9002", skill).writes == [("close", "T-9002")]
    assert bench.ask("Close 9001", skill).reason == "found.locked is not as in every tested run"
