"""What code learns from recorded runs, with no model."""

import random
from datetime import timedelta

import pytest

from evomagentic.skills.induction import grouping, replay
from support.drafting import NOW, Bench, orders, refund, refunds


def test_three_runs_make_a_short_function_whose_preconditions_are_its_own_lines():
    bench = refunds(count=3)

    assert bench.skill.code == (
        "def solve(order_id):\n"
        '    """Get order, then refund."""\n'
        "    order = get_order(order_id=number_of(order_id))\n"
        '    require(set(order) <= {"order_id", "total", "status"}, '
        '"order is not a record with only the tested fields")\n'
        '    require(same(order["order_id"], order_id), "order.order_id is not the request\'s order_id")\n'
        '    require(19 <= order["total"] <= 37, "order.total is outside the tested range")\n'
        '    require(order["status"] == "late", "order.status is not as in every tested run")\n'
        '    answer = refund(order_id=number_of(order_id), amount=order["total"])\n'
        '    require(answer == "Done.", "refund\'s result is not as in every tested run")\n'
        "    return f\"I have refunded ${order['total']:.2f} for order {order_id}.\"\n"
    )
    assert bench.ask("refund  order 9001")[:2] == ([("refund", 9001, 27.5)], "I have refunded $27.50 for order 9001.")


def test_copies_of_one_request_make_no_skill():
    assert Bench(get_order=orders()).teach("Refund order {}", refund, 1200, 1200, 1200, subject="ann").drafts == []


def test_wordings_in_any_language_are_one_skill_because_their_runs_did_the_same():
    bench, wordings = Bench(get_order=orders()), ["Money back for #{}", "Erstatte Bestellung {}!", "请给订单{}退款。"]
    for order_id, wording in enumerate(wordings, 1200):
        bench.teach(wording, refund, order_id)

    assert len(bench.skill.templates) == 3
    assert [bench.ask(wording.format(9001)).writes for wording in wordings] == [[("refund", 9001, 27.5)]] * 3


def test_a_sentence_that_was_seen_to_make_no_difference_may_come_and_go():
    bench = Bench(get_order=orders()).teach("Refund order {}.", refund, 1200, 1201)
    bench.teach("Hallo! Refund order {}.", refund, 1202).teach("Refund order {}. Danke.", refund, 1203)

    assert bench.ask("Hallo! Refund order 9001. Danke.").writes
    assert not bench.ask("Hallo! Refund order 9001. Nicht.").writes


@pytest.mark.parametrize(
    ("wording", "cases", "asked"),
    [
        ("Deliver {} on {} at {}", [("March 20", "3:30"), ("2 May", "11"), ("tomorrow", "2pm")], ("Apr 1st", "1:45")),
        (
            "Liefere {} am {} um {} Uhr",
            [("20. März", "15:30"), ("02.05.2031", "11"), ("13. März", "14")],
            ("1. April", "13:45"),
        ),
        ("{}在{}{}送货", [("3月20日", "15:30"), ("2031年5月2日", "11:00"), ("明天", "14:00")], ("4月1日", "13:45")),
    ],
)
def test_dates_and_times_become_the_arguments_that_the_agent_made_of_them(wording, cases, asked):
    bench, starts = Bench(), ["2031-03-20T15:30", "2031-05-02T11:00", "2031-03-13T14:00"]
    for number, (case, start) in enumerate(zip(cases, starts, strict=True)):
        bench.record(wording.format(f"P-{number}", *case), lambda do: do.book(parcel=f"P-{number}", start=start))  # noqa: B023

    assert bench.ask(wording.format("P-77", *asked)).writes == [("book", "P-77", "2031-04-01T13:45")]


def test_a_phrase_stands_for_the_argument_that_it_always_went_with():
    speeds = {"overnight": "express", "cheap rate": "economy"}
    cases = [(1200 + number, phrase) for number, phrase in enumerate([*speeds] * 3)]
    bench = Bench(schemas={"ship": {"speed": {"enum": [*speeds.values()]}}})
    bench.teach("Send order {} {}", lambda do, order, phrase: do.ship(order=order, speed=speeds[phrase]), *cases)

    assert bench.ask("Send order 1700 cheap rate").writes == [("ship", 1700, "economy")]
    assert bench.ask("Send order 1700 by drone").writes == []


def test_a_date_that_may_be_fixed_or_counted_from_today_is_declined_until_other_days_tell_which():
    bench, later = Bench(), NOW + timedelta(days=5)

    def rush(order_id, now):
        day = f"{now + timedelta(days=1):%Y-%m-%d}"
        bench.record(f"Rush order {order_id}", lambda do: do.book(order_id=order_id, day=day), now=now)

    for order_id in (1201, 1202, 1203):
        rush(order_id, NOW)
    assert bench.ask("Rush order 1204").writes == [("book", 1204, "2031-03-13")]
    assert "two different ways" in bench.ask("Rush order 1204", now=later).reason

    rush(1205, later)
    assert bench.ask("Rush order 1206", now=later + timedelta(days=1)).writes == [("book", 1206, "2031-03-19")]


@pytest.mark.parametrize("prompt", ["Today is {:%Y-%m-%d}.", "Heute ist der {:%d.%m.%Y}.", "今天是{:%Y年%m月%d日}。"])
def test_the_prompts_date_outranks_the_servers(prompt):
    bench = Bench(prompt.format(NOW))
    bench.teach("Collect {} tomorrow", lambda do, parcel: do.book(parcel=parcel, day="2031-03-13"), 1201, 1202, 1203)

    served = bench.ask("Collect 1204 tomorrow", now=NOW + timedelta(hours=15))
    assert served.writes == [("book", 1204, "2031-03-13")]


def test_a_prompts_date_far_from_the_servers_is_learned_as_the_one_to_count_from():
    bench = Bench()
    for day in (3, 4, 9):
        agent = lambda do: do.book(parcel=1200 + day, day=f"2024-05-{day + 1:02}")  # noqa: B023, E731
        bench.record(f"Collect {1200 + day} tomorrow", agent, prompt=f"It is 2024-05-{day:02}.")

    assert bench.ask("Collect 1300 tomorrow", prompt="It is 2024-06-30.").writes == [("book", 1300, "2024-07-01")]


def ticket(number, opened="2031-03-01", state="open", **more):
    return {"ticket_id": f"T-{number}", "opened": opened, "state": state, **more}


def desk(page=100, **tickets):
    def search(customer):
        return [row | {"customer": customer} for row in tickets.get(customer, [])][:page] or "Nothing matches."

    return Bench(search=search)


def closing(pick):
    def agent(do, customer):
        rows = do.search(customer=customer)
        for row in pick(rows) if isinstance(rows, list) else ():
            do.close(ticket_id=row["ticket_id"])

    return agent


def test_a_write_for_each_row_keeps_to_the_rows_that_the_agent_chose_and_may_rightly_be_none():
    waiting = [ticket(number, state="waiting") for number in range(4)]
    bench = desk(
        ann=[ticket(11), waiting[0], ticket(12), waiting[1]],
        bob=[waiting[2], ticket(13)],
        cyd=[waiting[3]],
        dev=[waiting[0], ticket(14), ticket(15)],
    )
    agent = closing(lambda rows: [row for row in rows if row["state"] == "open"])
    bench.teach("Close the active tickets of {}", agent, "ann", "bob", "cyd", "nobby")

    assert bench.ask("Close the active tickets of dev").writes == [("close", "T-14"), ("close", "T-15")]
    assert bench.ask("Close the active tickets of eve")[:3] == ([], None, None)


def dated(*days):
    return [ticket(day, f"2031-02-{day:02}") for day in days]


def test_a_row_is_chosen_only_where_all_rules_that_fit_the_runs_agree():
    bench = desk(ann=dated(1, 2), bob=dated(3, 5, 6), cyd=dated(7, 9), dev=dated(4, 8), eve=dated(8, 4))
    bench.teach("Close the oldest ticket of {}", closing(lambda rows: rows[:1]), "ann", "bob", "cyd")

    assert bench.ask("Close the oldest ticket of dev").writes == [("close", "T-4")]
    assert "two different ways" in bench.ask("Close the oldest ticket of eve").reason


def test_a_wording_whose_runs_had_one_row_does_not_take_on_anothers_way_to_choose():
    bench = desk(ann=dated(1, 2), bob=dated(3, 5), cyd=dated(7, 9), dev=dated(4), eve=dated(4, 8), fay=dated(6))
    bench.teach("Close the oldest ticket of {}", closing(lambda rows: rows[:1]), "ann", "bob", "cyd")
    bench.teach("Close the newest ticket of {}", closing(lambda rows: rows[-1:]), "dev")

    assert bench.ask("Close the newest ticket of fay").writes == [("close", "T-6")]
    assert bench.ask("Close the newest ticket of eve").reason == "this wording has not been tested with several rows"


def test_runs_that_found_one_row_or_none_say_nothing_about_several():
    bench = desk(ann=dated(1), bob=dated(3), cyd=dated(9), dev=dated(4), eve=dated(4, 8))
    bench.teach("Close the ticket of {}", closing(list), "ann", "bob", "cyd", "nobby", "nemo")

    assert bench.ask("Close the ticket of dev").writes == [("close", "T-4")]
    assert bench.ask("Close the ticket of eve").writes == []


def test_a_full_page_is_declined_since_there_may_be_more():
    bench = desk(page=4, ann=dated(1, 2), bob=dated(3, 4, 5), cyd=dated(9), dev=dated(*range(1, 7)))
    bench.teach("Close all tickets of {}", closing(list), "ann", "bob", "cyd")

    assert bench.ask("Close all tickets of dev")[:3] == ([], None, "found may be only the first page")
    assert len(bench.ask("Close all tickets of bob").writes) == 3


def test_pages_are_followed_to_the_end():
    counts = {"ann": 1, "bob": 3, "cyd": 7, "dev": 5}

    def list_tickets(customer, weiter="p0"):
        rows, start = [ticket(f"{n}", customer=customer) for n in range(counts[customer])], int(weiter[1:])
        return {"tickets": rows[start : start + 2], "danach": f"p{start + 2}" if rows[start + 2 :] else None}

    def agent(do, customer):
        page = do.list_tickets(customer=customer)
        rows = page["tickets"]
        while page["danach"]:
            page = do.list_tickets(customer=customer, weiter=page["danach"])
            rows = rows + page["tickets"]
        for row in rows:
            do.close(ticket_id=row["ticket_id"])

    bench = Bench(list_tickets=list_tickets).teach("Close all tickets of {}", agent, "ann", "bob", "cyd")
    assert bench.ask("Close all tickets of dev").writes == [("close", f"T-{number}") for number in range(5)]


def by_the_book(do, order_id):
    order = do.get_order(order_id=order_id)
    if order["status"] != "late":
        return f"Order {order_id} arrived on time."
    if order["total"] > 100:
        do.escalate(order_id=order_id)
        return "A manager will be in touch."
    do.refund(order_id=order_id, amount=order["total"])
    return "Refunded."


def test_conditions_are_learned_and_the_gap_between_what_was_seen_is_declined():
    totals = dict(enumerate([12.5, 30.0, 61.0, 150.0, 240.0, 400.0, 20.0, 55.0, 300.0], 1200))
    look_up = orders(total=lambda n: totals.get(n), status=lambda n: "delivered" if n in range(1206, 1209) else "late")
    bench = Bench(get_order=look_up).teach("Refund order {} if it is overdue", by_the_book, *totals)

    def asked(**order):
        look_up.odd = order
        return bench.ask("Refund order 9001 if it is overdue")

    assert asked(total=45.0).writes == [("refund", 9001, 45.0)]
    assert asked(total=310.0).writes == [("escalate", 9001)]
    assert asked(total=45.0, status="delivered")[:2] == ([], "Order 9001 arrived on time.")
    assert asked(total=100.0)[:2] == asked(total=45.0, status="returned")[:2] == ([], None)


def test_a_look_up_is_answered_from_a_template_whether_or_not_it_is_worded_as_a_question():
    states = ["late", "shipped", "packed"]
    bench = Bench(get_order=orders(status=lambda n: states[n % 3]))
    agent = lambda do, n: f"订单{n}: {do.get_order(order_id=n)['status']}"  # noqa: E731
    bench.teach("订单{}的状态", agent, *range(1200, 1204))

    assert bench.ask("订单9001的状态").reply == "订单9001: shipped"


def test_replies_that_differ_are_left_to_the_model():
    bench = Bench(get_order=orders())
    cases = [(1200, "Done, Ann."), (1201, "Sorry, Bob!"), (1202, "On its way, Cyd.")]
    bench.teach("Refund order {}", lambda do, n, reply: refund(do, n) and reply, *cases)

    assert bench.ask("Refund order 9001")[:3] == ([("refund", 9001, 27.5)], None, None)


def test_results_in_plain_text_give_values_and_are_checked_too():
    state = {9001: "storniert"}
    bench = Bench(get_order=lambda n: f"Bestellung {n} ist {state.get(n, 'verspätet')}. Sie kostete {n % 50},50 Euro.")
    agent = lambda do, n: (do.get_order(n=n), do.refund(order=n, amount=n % 50 + 0.5))  # noqa: E731
    bench.teach("Erstatte {}", agent, 1210, 1220, 1233)

    assert bench.ask("Erstatte 1715").writes == [("refund", 1715, 15.5)]
    assert bench.ask("Erstatte 1749").writes == bench.ask("Erstatte 9001").writes == []


@pytest.mark.parametrize("prompt", ["Be brief. Their address: {1}", "The signed-in user is {0} ({1})"])
def test_a_value_in_each_customers_instructions_is_read_from_there(prompt):
    bench = Bench()
    for number, name in enumerate(("Ann Lee", "Bob Roy", "Cyd Fox"), 1200):
        address = f"{name[:3].lower()}@mail.test"
        agent = lambda do: do.send(to=address, text=f"Receipt for order {number}")  # noqa: B023, E731
        bench.record(f"Send me the receipt for order {number}", agent, prompt=prompt.format(name, address))

    served = bench.ask("Send me the receipt for order 1777", prompt=prompt.format("Dev Oak", "dev@mail.test"))
    assert served.writes == [("send", "dev@mail.test", "Receipt for order 1777")]


def test_a_time_in_a_result_is_moved_by_the_length_that_the_request_gives():
    bench = Bench(find=lambda van: [{"van": van, "slot": f"2031-04-0{van[-1]}T09:00:00"}])

    def agent(do, van, length, start):
        do.move(van=van, slot=do.find(van=van)[0]["slot"][:11] + start)

    cases = [("V1", "2 hours", "11:00:00"), ("V5", "30 minutes", "09:30:00"), ("V7", "1,5 Stunden", "10:30:00")]
    bench.teach("Delay van {} by {}", agent, *cases)
    assert bench.ask("Delay van V3 by 1 hour").writes == [("move", "V3", "2031-04-03T10:00:00")]


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(2))
def test_whatever_it_serves_is_what_the_agent_would_have_done(seed):
    chance, book, served = random.Random(seed), {}, 0
    bench = Bench("Refunds over $100 go to a manager.", get_order=lambda order_id: book[order_id])
    for order_id in range(1200, 1260):
        status = chance.choice(["late"] * 6 + ["delivered"] * 3 + ["returned"])
        book[order_id] = {"status": status, "total": round(chance.uniform(5, 200), 2)}
        request = chance.choice(["Refund order {}", "Order {} has not come and I want a refund"]).format(order_id)
        drafts = bench._drafts
        ours = bench.ask(request) if drafts is not None else None
        run = bench.record(request, lambda do, n=order_id: by_the_book(do, n))
        bench._drafts = drafts if order_id % 10 else bench.drafts
        if ours and ours.reason is None:
            served += 1
            assert ours.writes == [(call.tool, *call.args.values()) for call in run.writes]
    assert served >= 20


def test_the_work_of_drafting_stops_growing_with_the_runs(monkeypatch):
    counted = []
    for module, name in ((grouping, "fit"), (replay, "replay")):
        original = getattr(module, name)
        monkeypatch.setattr(module, name, lambda *given, original=original: counted.append(1) or original(*given))
    monkeypatch.setattr(replay, "_MOST_TRIALS", 30)

    def work(count):
        counted.clear()
        assert refunds(count=count).drafts
        return len(counted)

    assert work(100) == work(400)


def test_one_off_requests_with_large_results_use_up_a_fixed_effort_after_the_commonest_kind(monkeypatch):
    bench, plans, explainer = refunds(), [], grouping.Explainer
    bench.reads["history"] = lambda: "x" * 200_000
    for number in range(20):
        bench.record(f"Odd {'very ' * number}job", lambda do, n=number: (do.history(), do.refund(why=f"w{n}")))
    monkeypatch.setattr(grouping, "Explainer", lambda run, *rest: plans.append(run) or explainer(run, *rest))

    assert bench.ask("Refund order 9001.").writes == [("refund", 9001, 27.5)]
    assert sum(run.calls[0].tool == "history" for run in plans) == 3
