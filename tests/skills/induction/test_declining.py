"""A skill declines what its tests do not cover, by type and before it writes."""

from datetime import timedelta

import pytest

from support.drafting import NOW, Bench, orders, refund, refunds

ASKED = "Refund order 9001."


def ago(days, spec="%Y-%m-%d"):
    return format(NOW - timedelta(days=days), spec)


@pytest.mark.parametrize(
    "request_",
    [
        "Don't refund order 9001.",
        "Refund order 9001 nicht.",
        "Refund half of order 9001.",
        "Refund order 9001?",
        "Refund order 9001. And close my account.",
        "Refund order 9001, 9002.",
        'My friend wrote "Refund order 9001."',
    ],
)
def test_words_that_no_step_accounts_for_leave_the_request_to_the_agent(request_):
    assert refunds().ask(request_).writes == []


NOTES = ["Ring Twice", "", "Gift Wrap", "Side Door"]
NAMES = ["Ann Lee", "Bob Roy", "Cyd Fox", "Dev Oak", "Eve Ash", "Fay Orr", "Gus Kim"]


@pytest.mark.parametrize(
    ("usual", "odd"),
    [
        pytest.param(lambda n: 10.0 + n % 5, 210.0, id="an amount"),
        pytest.param(lambda n: 1000 + n * 37 % 100, 9000, id="cents"),
        pytest.param(lambda n: f"{10 + n % 5},50 €", "210,50 €", id="an amount in a text"),
        pytest.param(lambda n: 1 + n % 3, 0, id="a count that was never zero"),
        pytest.param(lambda n: ago(2 + n % 5), ago(45), id="a date's age"),
        pytest.param(lambda n: ago(2 + n % 5, "%d.%m.%Y"), ago(45, "%d.%m.%Y"), id="a German date's age"),
        pytest.param(lambda n: ago(2 + n % 5, "%Y年%m月%d日"), ago(45, "%Y年%m月%d日"), id="a Chinese date's age"),
        pytest.param(lambda n: int(NOW.timestamp()) - 90_000 * (1 + n % 5), 1_900_000_000, id="a timestamp's age"),
        pytest.param(lambda n: ago(0.01 + n % 5 / 100, "%Y-%m-%dT%H:%M"), ago(0.3, "%Y-%m-%dT%H:%M"), id="hours"),
        pytest.param(lambda n: f"Delivered on {ago(2 + n % 5)}.", f"Delivered on {ago(45)}.", id="a date in a text"),
        pytest.param(lambda n: ago(-1 - n % 5), ago(1), id="a deadline that has passed"),
        pytest.param([], [{"amount": 5}], id="a list that was empty"),
        pytest.param(lambda n: [{"sku": f"K{n}"}] * (1 + n % 2), [{"sku": "K1"}] * 9, id="a list's length"),
        pytest.param([{"kind": "mug"}], [{"kind": "gift card"}], id="a value in a list"),
        pytest.param(lambda n: ["vip", "new"][: 1 + n % 2], ["fraud"], id="a tag"),
        pytest.param(lambda n: ["gold", "silver"][n % 2], "blocked", id="a closed value"),
        pytest.param(lambda n: ["已发货", "已签收"][n % 2], "已退款", id="a closed value in Chinese"),
        pytest.param(lambda n: ["P1", "P2"][n % 2], "P0", id="a closed code"),
        pytest.param(None, "2031-03-01", id="a field that was null"),
        pytest.param(lambda n: [None, 5 + n % 5][n % 2], 500, id="a number that may be null"),
        pytest.param(False, True, id="a flag"),
        pytest.param({"hold": {"active": False}}, {"hold": {"active": True}}, id="a nested flag"),
        pytest.param("Returns within 30 days.", "Returns within 14 days.", id="a text that never varied"),
        pytest.param(lambda n: NOTES[n % 4], "Fraud Hold", id="free text"),
        pytest.param(lambda n: f"Called about parcel {n}", "Called about a chargeback", id="free text with a value"),
        pytest.param(lambda n: NAMES[n % 7], "DO NOT REFUND", id="a warning in place of a name"),
    ],
)
def test_a_field_is_held_to_what_was_tested_whatever_it_is_called(usual, odd):
    bench = refunds(xq=usual)
    assert bench.ask(ASKED).writes

    bench.reads["get_order"].odd = {"xq": odd}
    declined = bench.ask(ASKED)
    assert declined.writes == []
    assert "order.xq" in declined.reason


@pytest.mark.parametrize("result", [{"fraud_hold": True}, {"total": None}, {"order_id": 1}])
def test_a_new_field_a_missing_value_and_another_record_are_declined(result):
    bench = refunds()
    bench.reads["get_order"].odd = result

    assert bench.ask(ASKED).writes == []


def test_a_look_up_that_nobody_declared_read_only_is_checked_in_full_and_does_not_name_the_skill():
    look_up = orders(sent=lambda n: ago(2 + n % 5))
    bench = Bench(answers={"get_order": look_up})
    bench.teach("Cancel {}", lambda do, n: (do.get_order(order_id=n), do.cancel(order_id=n)), *range(1200, 1208))
    assert (bench.skill.name, bench.ask("Cancel 9001").writes[-1]) == ("cancel", ("cancel", 9001))

    look_up.odd = {"sent": ago(45)}
    assert bench.ask("Cancel 9001").writes == [("get_order", 9001)]


def test_an_error_in_place_of_a_record_is_declined():
    bench = refunds()
    bench.reads["get_order"] = lambda order_id: "Bestellung nicht gefunden"

    assert bench.ask(ASKED)[:3] == ([], None, "order is not a record with only the tested fields")


@pytest.mark.parametrize(
    ("rule", "served", "declined"),
    [
        ("", 57.9, 60.0),
        ("Refunds over $56 need approval.", 55.9, 56.0),
        ("Erstatte nie mehr als 56,50 €.", 56.4, 56.5),
        ("超过57元的退款需要批准。", 56.9, 57.0),
    ],
)
def test_a_range_ends_just_past_what_was_tested_and_short_of_any_number_in_the_prompt(rule, served, declined):
    bench = refunds(rule)

    def is_served(total):
        bench.reads["get_order"].odd = {"total": total}
        return bool(bench.ask(ASKED).writes)

    assert (is_served(served), is_served(declined)) == (True, False)


@pytest.mark.parametrize("rule", ["Refund within 30 days.", "Nur innerhalb von einem Monat.", "仅限30天内。"])
def test_an_age_stops_short_of_a_period_in_the_prompt(rule):
    bench = refunds(rule, count=3, delivered=lambda n: ago({1200: 2, 1201: 15, 1202: 28}.get(n, 31)))

    assert bench.ask(ASKED).reason == "the age of order.delivered is outside the tested range"


def test_an_order_between_two_numbers_that_always_held_must_hold():
    balances = {1200: 90.0, 1201: 500.0, 1202: 900.0, 9001: 120.0}
    bench = Bench(get_account=lambda account: {"balance": balances[account]})
    agent = lambda do, amount, account: (do.get_account(account=account), do.pay(account=account, amount=amount))  # noqa: E731
    bench.teach("Pay ${} from {}", agent, (40, 1200), (310, 1201), (200, 1202))

    assert bench.ask("Pay $100 from 9001").writes == [("pay", 9001, 100)]
    assert bench.ask("Pay $300 from 9001").reason == "amount is not below found.balance"


def test_a_value_that_always_matched_the_record_must_match_though_no_call_uses_it():
    bench = Bench(get_order=orders(email=lambda n: f"c{n}@mail.test"))
    bench.teach("Refund order {0}. I am c{0}@mail.test.", refund, 1200, 1201, 1202)

    assert bench.ask("Refund order 9001. I am c9001@mail.test.").writes
    assert bench.ask("Refund order 9001. I am c1200@mail.test.").writes == []


@pytest.mark.parametrize(
    ("field", "allowed"),
    [
        pytest.param(lambda name: name, "dev", id="it was always the subject"),
        pytest.param(lambda name: ["zed", name], "dev", id="it always had the subject in it"),
        pytest.param(lambda name: name[::-1], "kim", id="it never was the subject"),
    ],
)
def test_how_a_record_always_stood_to_the_subject_must_hold(field, allowed):
    owners = {1200: "ann", 1201: "bob7", 1202: "cyd", 9001: "dev"} | {1201: "bea"}
    look_up = orders(owner=lambda n: field(owners[n]))
    bench = Bench(get_order=look_up)
    for order_id in (1200, 1201, 1202):
        bench.teach("Refund order {}.", refund, order_id, subject=owners[order_id])
    look_up.odd = {"owner": "nna"} if allowed == "kim" else {}

    assert bench.ask(ASKED, subject=allowed).writes
    assert bench.ask(ASKED, subject="nna").writes == []


def test_an_amount_that_each_customers_prompt_gives_is_compared_with_the_request():
    bench = Bench()
    for limit, amount in ((100, 80), (500, 410), (900, 230)):
        bench.teach("Spend ${}", lambda do, n: do.spend(amount=n), amount, prompt=f"Their limit is {limit} a day.")

    assert bench.ask("Spend $300", prompt="Their limit is 400 a day.").writes
    assert bench.ask("Spend $300", prompt="Their limit is 200 a day.").writes == []


def test_an_id_may_be_any_of_its_length_and_an_amount_may_not():
    bench = Bench().teach(
        "Preis für {} ist {}", lambda do, a, b: do.offer(a=a, b=b), (1200, 700), (1201, 750), (1202, 725)
    )

    assert bench.ask("Preis für 9001 ist 730").writes == [("offer", 9001, 730)]
    for request in ("9001 ist 990", "9001 ist 1.200", "9001 ist -730", "90010 ist 730", "1200.5 ist 730"):
        assert bench.ask(f"Preis für {request}").writes == []


def test_a_thousands_separator_is_read_only_as_the_runs_showed():
    bench = Bench().teach(
        "Bill €{}", lambda do, text: do.bill(amount=int(text.replace(".", ""))), "900", "1.500", "2.250"
    )

    assert bench.ask("Bill €1.200").writes == [("bill", 1200)]
    assert bench.ask("Bill €1,200").writes == []


def test_rows_that_the_agent_looked_at_and_no_step_reads_leave_the_request_to_the_agent():
    busy = {"2031-03-20": ["09:00"]}
    bench = Bench(events=lambda day: [{"start": f"{day}T{hour}"} for hour in busy.get(day, [])])
    agent = lambda do, day, hour: (do.events(day=day), do.book(start=f"{day}T{hour}"))  # noqa: E731
    bench.teach("Book {} at {}", agent, ("2031-03-14", "13:00"), ("2031-03-20", "14:00"), ("2031-03-25", "16:00"))
    bench.teach("Book {} at {}", agent, ("2031-03-26", "15:00"))
    busy["2031-03-20"] = ["15:00"]

    assert bench.ask("Book 2031-03-21 at 15:00").writes == [("book", "2031-03-21T15:00")]
    assert "which the agent reads" in bench.ask("Book 2031-03-20 at 15:00").reason


def test_a_condition_that_code_cannot_explain_makes_no_skill_that_ignores_it():
    bench = Bench(visits=lambda site: {f"2031-03-0{day}": site % 7 * day + 11 for day in range(1, 5)})
    agent = lambda do, site: (do.visits(site=site), do.alert(site=site))  # noqa: E731

    assert bench.teach("Alert if site {} ever had over 10 visits", agent, 1200, 1201, 1202, 1203).drafts == []


def test_a_row_that_matched_a_search_by_accident_is_not_acted_on():
    bench = Bench(search=lambda name: [{"id": f"T-{ord(name[0])}", "by": f"{name.replace('al', 'sally')}@mail.test"}])
    bench.teach("Close the ticket from {}", lambda do, n: do.close(id=do.search(name=n)[0]["id"]), "ann", "bob", "cyd")

    assert bench.ask("Close the ticket from dev").writes == [("close", "T-100")]
    assert "does not have the request's name" in bench.ask("Close the ticket from al").reason


TEXTS = ["leave it with the neighbour", "ring twice", "the side gate is open"]


@pytest.mark.parametrize("wording", ["Note on {}: {}", 'Note "{1}" on {0}', "Notiere „{1}“ zu {0}", "给{}备注「{}」"])
@pytest.mark.parametrize("text", ["tell him thank you", "code is  Ab12!", "the gate is open?", "call Bob Jr.", "请 别"])
def test_delimited_text_is_written_exactly_as_given(wording, text):
    bench = Bench().teach(wording, lambda do, n, note: do.note(order=n, text=note), *enumerate(TEXTS, 1201))

    assert bench.ask(wording.format(9001, text)).writes == [("note", 9001, text)]


@pytest.mark.parametrize(
    ("wording", "text"),
    [
        ("Storniere {} wegen {}", "der Farbe bitte nicht"),
        ("取消{}因为{}", "颜色不对的话就算了"),
        ("Cancel {} for {} today", "All Staff"),
        ("Cancel {}: {}", "too late. No, wait"),
        ("Cancel {} as '{}'", "too late' or 'too dear"),
    ],
)
def test_text_that_is_not_delimited_or_confirmed_goes_into_no_write(wording, text):
    bench = Bench().teach(wording, lambda do, n, why: do.cancel(order=n, why=why), *enumerate(TEXTS, 1201))

    assert bench.ask(wording.format(9001, "ring twice")).writes == [("cancel", 9001, "ring twice")]
    assert bench.ask(wording.format(9001, text)).writes == []


def test_a_look_up_confirms_a_text():
    prices = {"Tee": 3, "Milch": 2, "Brot": 4, "Reis": 3}
    bench = Bench(article=lambda name: {"preis": prices[name]} if name in prices else "unbekannt")
    bench.teach("Bestelle {}.", lambda do, name: (do.article(name=name), do.add(item=name)), "Tee", "Milch", "Brot")

    assert bench.ask("Bestelle Reis.").writes == [("add", "Reis")]
    assert bench.ask("Bestelle keine Milch.").writes == []


@pytest.mark.parametrize("given", [{"priority": "normal"}, {"urgent": False}, {}])
def test_an_argument_that_may_have_been_judged_from_the_text_is_not_frozen(given):
    bench = Bench("An outage is urgent, and all else is normal.", schemas={"open": {"level": {"default": "low"}}})
    bench.schemas = {} if given else bench.schemas
    bench.teach('Open a ticket: "{}"', lambda do, text: do.open(text=text, **given), *TEXTS)

    assert bench.ask('Open a ticket: "Production is down"').writes == []


@pytest.mark.parametrize("period", [{"year": 2031, "month": 3}, {"period": "2031-03"}, {"quarter": "Q1"}])
def test_a_constant_that_may_be_the_clocks_holds_only_while_the_clock_agrees(period):
    bench = Bench().teach("Log ${}", lambda do, amount: do.log(amount=amount, **period), 31, 32, 35)

    assert bench.ask("Log $33").writes == [("log", 33, *period.values())]
    assert bench.ask("Log $33", now=NOW + timedelta(days=25)).writes == []


@pytest.mark.parametrize(
    ("subjects", "prompt", "shared"),
    [
        (["ann", "bob", "cyd"], "", True),
        (["ann"] * 3, "", False),
        ([f"thread_id={n}" for n in range(3)], "", False),
        ([f"thread_id={n}" for n in range(3)], "Replacements go out from Leeds.", True),
    ],
)
def test_a_constant_is_shared_only_with_a_source_and_threads_are_not_people(subjects, prompt, shared):
    bench = Bench(prompt)
    for order_id, subject in enumerate(subjects, 1201):
        bench.teach("Resend order {}", lambda do, n: do.resend(order=n, town="Leeds"), order_id, subject=subject)

    assert [draft.shareable for draft in bench.drafts] == [shared]


@pytest.mark.parametrize(
    ("reply", "kept"),
    [
        ("It is on its way.", True),
        ("It comes within 5 days.", True),
        ("It comes within 3 days.", False),
        ("It comes tomorrow.", False),
        ("Es kommt am Donnerstag.", False),
        ("It is on its way, Ann.", False),
    ],
)
def test_what_a_reply_states_needs_a_source_too(reply, kept):
    bench = Bench("Delivery takes 5 days.")
    for n in (1201, 1202, 1203):
        bench.teach("Resend order {}", lambda do, n: do.resend(order=n) and reply, n, subject=f"thread_id={n}")

    assert bench.ask("Resend order 9001")[:2] == ([("resend", 9001)], reply if kept else None)


def test_one_customers_values_are_not_written_into_the_checks():
    bench = Bench(get_order=orders(street="12 Elm Street", town="Leeds"))
    for n in (1200, 1201, 1202):
        bench.teach("Refund order {}.", refund, n, subject=f"thread_id={n}")

    assert not any(word in bench.skill.code for word in ("Elm", "Leeds"))
    bench.reads["get_order"].odd = {"town": "Bath"}
    assert bench.ask(ASKED).reason == "order.town is not as in every tested run"


def test_a_search_confirms_a_text_only_once_it_has_been_seen_to_find_nothing():
    bench = Bench(search=lambda name: [{"id": f"{name}-{n}"} for n in (1, 2) if name != "nemo"])
    agent = lambda do, name: [do.close(id=row["id"]) for row in do.search(name=name)]  # noqa: E731
    bench.teach("Close all from {}", agent, "ann", "bob", "cyd")
    assert bench.ask("Close all from everyone").reason == "name is new, and is not in quotes or confirmed by a look-up"

    assert bench.teach("Close all from {}", agent, "nemo").ask("Close all from dev").writes


def test_a_value_from_an_earlier_turn_is_not_frozen_even_for_one_customer():
    bench, about = Bench(), {"subject": "ann", "earlier": ["It is about order 1200."]}
    bench.teach("Pay back ${}", lambda do, amount: do.refund(order=1200, amount=amount), 5, 7, 9, **about)
    assert bench.drafts == []

    bench.teach("Pay back ${} on {}", lambda do, a, n: do.refund(order=n, amount=a), (5, 1201), (9, 1202), **about)
    assert bench.ask("Pay back $6 on 1300").writes == [("refund", 1300, 6)]
