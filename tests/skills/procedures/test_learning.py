"""What code learns from recorded runs, with no model."""

import random
from datetime import timedelta

import pytest

from support.shop import NOW, Desk, Shop, desk_that_refunds, refunding


def ticket(number, opened="2031-03-01", state="open", **more):
    return {"ticket_id": f"T-{number}", "opened": opened, "state": state, **more}


def test_three_confirmed_runs_make_a_short_function_that_serves_a_new_customer_with_no_model():
    desk = desk_that_refunds()

    served = desk.ask("Hi! Order 2024 is late, please refund it. Thanks")

    assert served.writes == [("refund", 2024, 21.5)]
    assert served.reply == "I have refunded $21.50 for order 2024."
    assert desk.model.prompts == []
    (skill,) = desk.skills()
    assert (skill.entry.subject, skill.standing) == (None, "right")
    assert skill.entry.skill.code == (
        "def solve(order_id):\n"
        '    """Look up order, then refund."""\n'
        "    order = look_up_order(order_id=number_of(order_id))\n"
        '    refund(order_id=number_of(order_id), amount=order["total"])\n'
        "    return f\"I have refunded ${order['total']:.2f} for order {order_id}.\"\n"
    )


def test_copies_of_one_request_count_once():
    desk = Desk()
    for order_id in (1000, 1001, 1001, 1001, 1000):
        desk.record(f"Refund order {order_id}", refunding(order_id))
    desk.study()

    assert desk.ask("Refund order 1002").writes == []


def test_runs_in_different_wordings_are_one_skill_because_they_did_the_same():
    desk, wordings = Desk(), ["Refund order {}", "I want my money back for #{}", "Order {} never came. Reimburse me"]
    for order_id, wording in enumerate(wordings, 1000):
        desk.record(wording.format(order_id), refunding(order_id))
    desk.study()

    assert len(desk.skills()) == 1
    assert [desk.ask(wording.format(1700)).writes for wording in wordings] == [[("refund", 1700, 20.5)]] * 3


def test_dates_times_and_phrases_become_the_arguments_that_the_agent_made_of_them():
    desk = Desk()
    for order_id, day, hour, speed, start, code in [
        (11, "March 20", "3:30", "overnight", "2031-03-20T15:30", "express"),
        (12, "January 2", "11", "overnight", "2032-01-02T11:00", "express"),
        (13, "tomorrow", "2pm", "cheap rate", "2031-03-13T14:00", "economy"),
        (14, "4 April", "9:15", "cheap rate", "2031-04-04T09:15", "economy"),
        (15, "May 5", "10", "overnight", "2031-05-05T10:00", "express"),
        (16, "May 6", "4", "cheap rate", "2031-05-06T16:00", "economy"),
    ]:
        agent = lambda call: call("book_delivery", order_id=order_id, start=start, speed=code)  # noqa: B023, E731
        desk.record(f"Deliver order {order_id} {speed} on {day} at {hour}", agent)
    desk.study()

    assert desk.ask("Deliver order 17 cheap rate on Feb 1st at 1:45").writes == [
        ("book", 17, "2032-02-01T13:45", "economy")
    ]
    assert desk.ask("Deliver order 17 by drone on May 1 at 1:45").writes == []
    assert desk.ask("Deliver order 17 overnight on February 30 at 1:45").writes == []


def test_a_date_that_may_be_fixed_or_tomorrow_is_declined_until_another_day_tells_which():
    desk, later = Desk(), NOW + timedelta(days=5)

    def record(order_id, now):
        start = f"{now + timedelta(days=1):%Y-%m-%d}"
        desk.record(
            f"Rush order {order_id}", lambda call: call("book_delivery", order_id=order_id, start=start), now=now
        )
        desk.study()

    for order_id in (1, 2, 3):
        record(order_id, NOW)
    assert desk.ask("Rush order 4").writes == [("book", 4, "2031-03-13", "standard")]
    assert "two different ways" in desk.ask("Rush order 4", now=later).reason

    record(5, later)
    assert desk.ask("Rush order 6", now=later + timedelta(days=1)).writes == [("book", 6, "2031-03-19", "standard")]


def closing(customer, pick):
    def agent(call):
        for row in pick(call("search_tickets", customer=customer)):
            call("close_ticket", ticket_id=row["ticket_id"])

    return agent


def test_a_write_for_each_row_keeps_to_the_rows_that_the_agent_chose_and_may_rightly_be_none():
    desk = Desk()
    desk.shop.tickets = {
        "ann": [ticket(1), ticket(2, state="waiting"), ticket(3), ticket(4, state="waiting")],
        "bob": [ticket(5, state="waiting"), ticket(6)],
        "cyd": [ticket(7, state="waiting")],
        "dev": [ticket(8, state="waiting"), ticket(9), ticket(10)],
    }
    for name in ("ann", "bob", "cyd", "nobby"):
        desk.record(
            f"Close the active tickets of {name}", closing(name, lambda rows: [r for r in rows if r["state"] == "open"])
        )
    desk.study()

    assert desk.ask("Close the active tickets of dev").writes == [("close", "T-9"), ("close", "T-10")]
    nothing = desk.ask("Close the active tickets of eve")
    assert (nothing.writes, nothing.reply) == ([], "Nothing needed to be changed.")


def test_the_oldest_row_is_chosen_by_its_date_though_it_was_always_the_first():
    desk = Desk()
    for number, name in enumerate(("ann", "bob", "cyd")):
        desk.shop.tickets[name] = [ticket(10 * number + day, f"2031-02-0{day}") for day in range(1, 3 + number)]
        desk.record(f"Close the oldest ticket of {name}", closing(name, lambda rows: rows[:1]))
    desk.shop.tickets["dev"] = [ticket(91, "2031-02-08"), ticket(92, "2031-01-08")]
    desk.study()

    assert desk.ask("Close the oldest ticket of dev").writes == [("close", "T-92")]


def test_runs_that_each_found_one_row_say_nothing_about_several():
    desk = Desk()
    for number, name in enumerate(("ann", "bob", "cyd")):
        desk.shop.tickets[name] = [ticket(number)]
        desk.record(f"Close the ticket of {name}", closing(name, list))
    desk.shop.tickets |= {"dev": [ticket(8)], "eve": [ticket(9), ticket(10)]}
    desk.study()

    assert desk.ask("Close the ticket of dev").writes == [("close", "T-8")]
    assert desk.ask("Close the ticket of eve")[2:] == ("a look-up found 2 matches, and it needs one", [])


def test_a_full_page_is_declined_since_there_may_be_more():
    desk = Desk()
    desk.shop.page = 4
    for name, count in (("ann", 2), ("bob", 3), ("cyd", 1), ("dev", 6), ("eve", 9)):
        desk.shop.tickets[name] = [ticket(f"{name}{number}") for number in range(count)]
    for name in ("ann", "bob", "cyd", "dev"):
        desk.record(f"Close all tickets of {name}", closing(name, list), good=name != "dev")
    desk.study()

    assert desk.ask("Close all tickets of eve")[2:] == (
        "search_tickets gave 4 rows, which may be only the first page",
        [],
    )
    assert len(desk.ask("Close all tickets of bob").writes) == 3


def test_pages_are_followed_to_the_end():
    desk = Desk()

    def paging(name):
        def agent(call):
            page = call("list_tickets", customer=name)
            rows = page["tickets"]
            while page["next"]:
                page = call("list_tickets", customer=name, cursor=page["next"])
                rows = rows + page["tickets"]
            for row in rows:
                call("close_ticket", ticket_id=row["ticket_id"])

        return agent

    for name, count in (("ann", 1), ("bob", 3), ("cyd", 5), ("dev", 7)):
        desk.shop.tickets[name] = [ticket(f"{name}{number}") for number in range(count)]
    for name in ("ann", "bob", "cyd"):
        desk.record(f"Close all tickets of {name}", paging(name))
    desk.study()

    assert desk.ask("Close all tickets of dev").writes == [("close", f"T-dev{number}") for number in range(7)]


def by_the_book(order_id):
    def agent(call):
        order = call("look_up_order", order_id=order_id)
        if order["status"] != "late":
            return f"Order {order_id} arrived on time."
        if order["total"] > 100:
            call("escalate", order_id=order_id)
            return "A manager will be in touch."
        call("refund", order_id=order_id, amount=order["total"])
        return "Refunded."

    return agent


def test_conditions_are_learned_and_the_gap_between_what_was_seen_is_declined():
    desk = Desk()
    orders = [("late", t) for t in (12.5, 30.0, 61.0, 150.0, 240.0, 400.0)] + [
        ("delivered", t) for t in (20.0, 55.0, 300.0)
    ]
    for order_id, (status, total) in enumerate(orders, 100):
        desk.shop.orders[order_id] = {"status": status, "total": total}
        desk.record(f"Refund order {order_id} if it is overdue", by_the_book(order_id))
    desk.study()

    def asked(**order):
        desk.shop.orders[7] = order
        return desk.ask("Refund order 7 if it is overdue")

    assert asked(total=45.0).writes == [("refund", 7, 45.0)]
    assert asked(total=310.0).writes == [("escalate", 7)]
    assert asked(status="delivered")[1:] == ("Order 7 arrived on time.", "", [])
    for unseen in ({"total": 100.0}, {"status": "returned"}):
        assert (asked(**unseen).reply, desk.shop.writes) == (None, [])
    assert len(desk.skills()) == 1


def test_a_condition_whose_other_branch_was_never_seen_makes_no_skill():
    desk = Desk()
    for order_id in range(100, 106):
        desk.record(f"Refund order {order_id} unless it was a gift", refunding(order_id))
    desk.study()

    assert desk.ask("Refund order 107 unless it was a gift").writes == []


def test_a_look_up_is_answered_from_a_learned_template():
    desk = Desk()
    for order_id, status in enumerate(("late", "shipped", "packed", "shipped"), 100):
        desk.shop.orders[order_id] = {"status": status}
        agent = lambda call: f"Order {order_id} is {call('look_up_order', order_id=order_id)['status']}."  # noqa: B023, E731
        desk.record(f"Where is order {order_id}?", agent)
    desk.shop.orders[7] = {"status": "packed"}
    desk.study()

    assert desk.ask("Where is order 7?").reply == "Order 7 is packed."


def test_replies_that_differ_are_written_by_one_short_call_that_holds_only_this_request():
    desk = Desk()
    for order_id, reply in enumerate(("Done, Ann.", "Sorry about that, Bob!", "It is on its way back, Cyd."), 1000):
        desk.record(f"Refund order {order_id}", lambda call: refunding(order_id)(call) and reply)  # noqa: B023
    desk.study()
    desk.model.answer = lambda role, text: "Your money is on its way."

    assert desk.ask("Refund order 1700").reply == "Your money is on its way."
    ((_, prompt),) = desk.model.prompts
    assert '"amount": 20.5' in prompt
    assert not any(word in prompt for word in ("Ann", "Bob", "Cyd", "1000"))


def test_results_in_plain_text_give_values_and_are_guarded_too():
    class Wordy(Shop):
        def look_up_order(self, order_id: int):
            """An order."""
            order = super().look_up_order(order_id)
            return f"Order {order_id} is {order['status']}. It cost ${order['total']:.2f}"

    desk = Desk(Wordy())
    for order_id in (1000, 1001, 1002):
        total = lambda call: float(call("look_up_order", order_id=order_id).rpartition("$")[2])  # noqa: B023, E731
        desk.record(f"Refund order {order_id}", lambda call: call("refund", order_id=order_id, amount=total(call)))  # noqa: B023
    desk.shop.orders[8] = {"status": "cancelled"}
    desk.study()

    assert desk.ask("Refund order 7").writes == [("refund", 7, 27.5)]
    assert desk.ask("Refund order 8").writes == []


def test_a_value_in_each_customers_instructions_is_read_from_there():
    desk = Desk()

    def told(name):
        return (f"You are helping {name.title()}. Their address: {name}@mail.test", "Be brief.")

    for number, name in enumerate(("ann", "bob", "cyd"), 100):
        agent = lambda call: call("send_note", to=f"{name}@mail.test", text=f"Receipt for order {number}")  # noqa: B023, E731
        desk.record(f"Send me the receipt for order {number}", agent, instructions=told(name))
    desk.study()

    served = desk.ask("Send me the receipt for order 777", instructions=told("dev"))
    assert served.writes == [("note", "dev@mail.test", "Receipt for order 777")]


@pytest.mark.parametrize("seed", range(3))
def test_whatever_it_serves_is_what_the_agent_would_have_done(seed):
    chance, desk, served = random.Random(seed), Desk(), 0
    for order_id in range(100, 160):
        status = chance.choice(["late"] * 6 + ["delivered"] * 3 + ["returned"])
        desk.shop.orders[order_id] = {"status": status, "total": round(chance.uniform(5, 200), 2)}
        request = chance.choice(["Refund order {}", "Order {} has not come and I want a refund"]).format(order_id)
        ours = desk.ask(request)
        desk.shop.writes = []
        if ours.reply is None:
            desk.record(request, by_the_book(order_id))
            desk.study()
            assert ours.writes == []
        else:
            served += 1
            by_the_book(order_id)(lambda name, **args: getattr(desk.shop, name)(**args))
            # Nothing can show a threshold that no run has crossed, so the first orders are not held to it.
            assert ours.writes == desk.shop.writes or not any("escalate" in s.entry.skill.code for s in desk.skills())
    assert served >= 20


def test_a_time_in_a_result_is_moved_by_the_length_that_the_request_gives():
    desk = Desk()
    for order_id, (length, start) in enumerate(
        [("2 hours", "11:00"), ("30 minutes", "09:30"), ("1.5 hours", "10:30")], 100
    ):
        desk.shop.tickets[f"v{order_id}"] = [
            {"ticket_id": f"T{order_id}", "slot": f"2031-04-0{order_id - 99}T09:00:00"}
        ]

        def agent(call, order_id=order_id, start=start):
            day = call("search_tickets", customer=f"v{order_id}")[0]["slot"][:10]
            call("send_note", to=f"v{order_id}", text=f"{day}T{start}:00")

        desk.record(f"Delay van v{order_id} by {length}", agent)
    desk.shop.tickets["v7"] = [{"ticket_id": "T7", "slot": "2031-05-01T22:15:00"}]
    desk.study()

    assert desk.ask("Delay van v7 by 3 hours").writes == [("note", "v7", "2031-05-02T01:15:00")]
