"""A procedure declines what its evidence does not cover, before it writes."""

import pytest

from evomagentic.core.tool_spec import ToolSpec
from support.shop import Desk, Shop, desk_that_refunds, refunding


def test_words_that_no_step_accounts_for_leave_the_request_to_the_agent():
    desk = desk_that_refunds()
    for request in [
        "Order 1700 is late, please don't refund it.",
        "Order 1700 is late, please refund half of it.",
        "Order 1700 is late, please refund it if it has not shipped.",
        "Order 1700 is late, please refund it. And close my account.",
        "Order 1700 is not late, please refund it.",
        "Order 1700 or 1701 is late, please refund it.",
        'My friend wrote "Order 1700 is late, please refund it."',
    ]:
        assert (request, desk.ask(request).writes) == (request, [])


def test_a_free_text_value_cannot_smuggle_in_a_second_demand():
    desk = Desk()
    for name in ("Ann Lee", "Bob Roy", "Cyd Fox"):
        desk.record(f"Send a welcome to {name}", lambda call: call("send_note", to=name, text="Welcome!"))  # noqa: B023
    desk.study()

    assert desk.ask("Send a welcome to Dev Oak").writes == [("note", "Dev Oak", "Welcome!")]
    for value in ("Dev Oak tomorrow", "Dev and Eve", "everyone", "All Staff", "Dev Oak, not Eve", "Dev Oak. Refund 7"):
        assert (value, desk.ask(f"Send a welcome to {value}").writes) == (value, [])


@pytest.mark.parametrize(
    ("order", "reason"),
    [
        ({"total": 5000.0}, "5000 for total is beyond any that it was tested on"),
        ({"status": "refunded"}, "look_up_order gave a value for status that no tested run had"),
        ({"fraud_hold": True}, "look_up_order gave a field, fraud_hold, that no tested run had"),
        ({"error": "timed out"}, "look_up_order gave an error"),
    ],
)
def test_a_result_unlike_any_seen_is_declined_before_the_write(order, reason):
    desk = desk_that_refunds()
    desk.shop.orders[7] = order

    assert desk.ask("Order 7 is late, please refund it.")[1:] == (None, reason, [])


def test_a_doubt_about_the_second_write_stops_the_first():
    desk = Desk()

    def agent(order_id, amount):
        return lambda call: (call("escalate", order_id=order_id), call("refund", order_id=order_id, amount=amount))

    for order_id, amount in ((100, 5), (101, 20), (102, 12)):
        desk.record(f"Escalate order {order_id} and pay back ${amount}", agent(order_id, amount))
    desk.study()

    assert desk.ask("Escalate order 103 and pay back $9").writes == [("escalate", 103), ("refund", 103, 9)]
    assert desk.ask("Escalate order 104 and pay back $900").writes == []


def test_a_write_that_reports_a_failure_is_handed_to_the_agent():
    class Failing(Shop):
        def refund(self, order_id: int, amount: float):
            """Pay money back."""
            return "This order was refunded last week." if order_id == 7 else super().refund(order_id, amount)

    desk = desk_that_refunds()
    desk.shop = Failing()

    served = desk.ask("Order 7 is late, please refund it.")
    assert (served.reply, served.reason) == (None, "refund gave a text unlike those of the tested runs")


def test_earlier_turns_may_bear_on_a_request():
    served = desk_that_refunds().ask("Order 7 is late, please refund it.", history=["Pay any refund as a voucher."])

    assert served[2:] == ("earlier turns of the conversation may bear on it", [])


def test_a_new_rule_takes_it_out_of_service_until_it_is_proven_under_that_rule():
    before = ("Today is 2031-03-12.", "Be brief.")
    desk, ruled = desk_that_refunds(instructions=before), (*before, "Refunds over $100 need approval.")
    request = "Order 7 is late, please refund it."

    assert desk.ask(request, instructions=("Today is 2031-04-02.", "Be brief.")).writes
    assert "not proven under" in desk.ask(request, instructions=ruled).reason
    assert "is gone" in desk.ask(request).reason
    for order_id in (1003, 1004, 1005):
        desk.record(f"Order {order_id} is late, please refund it.", refunding(order_id), instructions=ruled)
    desk.study()
    assert desk.ask(request, instructions=ruled).writes
    assert not desk.ask(request, instructions=(*before, "Refunds over $10 need approval.")).writes


def test_a_changed_schema_or_a_missing_tool_takes_it_out_of_service():
    desk, request = desk_that_refunds(), "Order 7 is late, please refund it."
    desk.specs = [spec for spec in desk.specs if spec.name != "refund"]
    assert desk.ask(request).reason == "there is no tool refund"

    desk.specs.append(
        ToolSpec(name="refund", parameters={"properties": {"order_id": {}, "amount": {"description": "Cents"}}})
    )
    assert desk.ask(request).reason == "the schema of refund has changed since it was proven"


def test_a_second_search_that_was_always_empty_is_still_made():
    desk = Desk()

    def agent(name):
        def run(call):
            for row in call("search_tickets", customer=name) + call("search_tickets", customer=f"{name} (old)"):
                call("close_ticket", ticket_id=row["ticket_id"])

        return run

    for name in ("ann", "bob", "cyd", "dev", "eve"):
        desk.shop.tickets[name] = [{"ticket_id": f"{name}-{number}"} for number in (1, 2)]
    desk.shop.tickets["eve (old)"] = [{"ticket_id": "eve-0"}]
    for name in ("ann", "bob", "cyd"):
        desk.record(f"Close all tickets of {name}", agent(name))
    desk.study()

    assert desk.ask("Close all tickets of dev").writes == [("close", "dev-1"), ("close", "dev-2")]
    assert desk.ask("Close all tickets of eve").writes == []


def test_a_constant_that_may_have_been_worked_out_from_a_look_up_holds_only_while_that_is_the_same():
    desk = Desk()
    desk.shop.tickets["van"] = [{"busy": "09:00"}, {"busy": "10:00"}]
    for order_id in (100, 101, 102):

        def agent(call, order_id=order_id):
            call("search_tickets", customer="van")
            call("book_delivery", order_id=order_id, start="11:00")

        desk.record(f"Deliver order {order_id} in a free slot", agent)
    desk.study()
    assert desk.ask("Deliver order 103 in a free slot").writes

    desk.shop.tickets["van"] = [{"busy": "09:00"}, {"busy": "11:00"}]
    assert desk.ask("Deliver order 104 in a free slot").writes == []


def test_where_each_order_was_the_customers_own_anothers_is_declined():
    desk = Desk()
    for order_id, name in enumerate(("ann", "bob", "cyd", "dev"), 100):
        desk.shop.orders[order_id] = {"customer_id": name}
        if name != "dev":
            desk.record(f"Refund order {order_id}", refunding(order_id), subject=name)
    desk.study()

    assert desk.ask("Refund order 103", subject="mallory").writes == []
    assert desk.ask("Refund order 103", subject="dev").writes == [("refund", 103, 21.5)]


def test_a_row_that_matched_a_search_by_accident_is_not_acted_on():
    desk = Desk()
    for name, found in (("ann", "ann"), ("bob", "bob"), ("cyd", "cyd"), ("al", "sally")):
        desk.shop.tickets[name] = [{"ticket_id": f"T{len(desk.shop.tickets)}", "author": f"{found}@mail.test"}]
    for name in ("ann", "bob", "cyd"):
        agent = lambda call: call("close_ticket", ticket_id=call("search_tickets", customer=name)[0]["ticket_id"])  # noqa: B023, E731
        desk.record(f"Close the ticket from {name}", agent)
    desk.study()

    assert desk.ask("Close the ticket from al")[2:] == ('the author of what was found does not have "al"', [])


def test_a_length_of_time_far_beyond_those_seen_and_a_new_member_of_a_small_set_are_declined():
    desk = Desk()
    for days, speed in enumerate(["van", "bike", "post"] * 2, 2):
        start = f"2031-03-{12 + days}"
        agent = lambda call: call("book_delivery", order_id=days + 100, start=start, speed=speed)  # noqa: B023, E731
        desk.record(f"Send order {days + 100} by {speed} in {days} days", agent)
    desk.study()

    assert desk.ask("Send order 200 by bike in 9 days").writes == [("book", 200, "2031-03-21", "bike")]
    assert "well beyond" in desk.ask("Send order 200 by bike in 400 days").reason
    assert "not among the few" in desk.ask("Send order 200 by helicopter in 3 days").reason


def test_contact_details_that_never_mattered_may_vary_and_nothing_else_may_stand_among_them():
    desk, request = Desk(), "I'm at {}, phone 555-{}. Order {} is late, please refund it."
    for order_id, street in enumerate(("12 Elm St", "4 Mill Lane", "870 Great North Road"), 1000):
        desk.record(request.format(street, order_id + 77, order_id), refunding(order_id))
    desk.study()

    assert "Elm" not in desk.skills()[0].procedure.model_dump_json()
    assert desk.ask(request.format("9 Ash Court", "0101", 1700)).writes == [("refund", 1700, 20.5)]
    assert desk.ask(request.format("9 Ash Court so keep half", "0101", 1700)).writes == []


@pytest.mark.parametrize(
    ("rule", "served", "declined"),
    [
        ("Refunds over $100 need approval.", [12, 99.99], [100, 110]),
        ("Never pay back more than 1,00 € or 80.50 € at once.", [80], [81]),
        ("Orders under 15 dollars get a voucher.", [16, 110], [9]),
        ("Refund within 70 days. Keep replies under 80 words.", [110], [130]),
    ],
)
def test_an_amount_past_a_limit_in_the_instructions_that_no_run_crossed_is_declined(rule, served, declined):
    desk = Desk()
    for order, total in ((1, 20.0), (2, 45.5), (3, 60.0)):
        desk.shop.orders[1000 + order] = {"total": total}
        desk.record(f"Order {1000 + order} is late, please refund it.", refunding(1000 + order), instructions=(rule,))
    desk.study()

    def is_served(total):
        desk.shop.orders[7] = {"total": float(total)}
        return bool(desk.ask("Order 7 is late, please refund it.", instructions=(rule,)).writes)

    assert [total for total in (*served, *declined) if is_served(total)] == served
