from datetime import UTC, datetime

from evomagentic.core.closed_set import Decision, closed_set, decision_of
from evomagentic.core.trace import Trace, TracedCall


def trace(**fields):
    return Trace(run_id="r", request="Where is my card?", time=datetime.now(UTC), **fields)


def test_a_decision_is_a_reply_a_structured_output_or_one_call():
    call = TracedCall(name="route", args={"queue": "cards", "level": 1})
    assert decision_of(trace(reply=" cards\n")) == Decision("cards")
    assert decision_of(trace(reply='{"b":1,\n"a":"é"}', output_schema={})) == Decision('{"a": "é", "b": 1}')
    assert decision_of(trace(calls=(call,), reply="Done.")) == Decision('{"level": 1, "queue": "cards"}', "route")


def test_two_calls_a_failed_call_and_an_empty_reply_decide_nothing():
    call = TracedCall(name="route")
    assert decision_of(trace(calls=(call, call))) is None
    assert decision_of(trace(calls=(call.model_copy(update={"status": "refused"}),))) is None
    assert decision_of(trace(reply=" ")) is None


def test_an_answer_that_one_subject_got_is_never_in_the_set():
    runs = [(label, f"user{n}", f"{label} {n}") for label in ("cards", "loans") for n in range(10)]
    found = closed_set([*runs, *(("Ann, you owe 12.", "ann", f"balance {n}") for n in range(10))])
    assert found.answers == {"cards", "loans"} and found.closed and found.share == 2 / 3


def test_copies_of_a_request_count_once_and_threads_are_not_people():
    assert not closed_set(("cards", f"user{n}", "same") for n in range(9)).answers
    assert not closed_set(("cards", f"thread_id={n}", n) for n in range(4)).answers
    assert closed_set(("cards", f"thread_id={n}", n) for n in range(5)).answers == {"cards"}


def test_the_operator_counts_as_several_only_while_alone():
    own = [("cards", None, n) for n in range(5)]
    assert closed_set(own).answers == {"cards"}
    assert not closed_set([*own, ("loans", "ann", "other")]).answers


def test_free_text_with_a_few_stock_replies_is_not_closed():
    stock = [(label, f"user{n}", f"{label} {n}") for label in ("Hello!", "Bye!") for n in range(3)]
    assert not closed_set([*stock, *((f"reply {n}", f"user{n}", n) for n in range(20))]).closed
