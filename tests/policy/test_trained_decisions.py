import json
from datetime import timedelta

import numpy as np
import pytest

from evomagentic.backends.storage.home import Home
from evomagentic.backends.storage.log import Log
from evomagentic.core.episode import Outcome
from evomagentic.core.learner import PlannedCall
from evomagentic.core.tool_spec import ToolSpec
from evomagentic.core.trace import TracedCall, TracedMessage
from evomagentic.policy.head import certified
from support.triage import PROMPT, Desk, tickets

NEW = tickets(100, seed=1)
ROUTE = ToolSpec(name="route", description="Send the ticket to a queue.")


def served(replies, pairs=NEW):
    """How many got a reply. None of them may be wrong."""
    assert all(reply in (None, answer) for reply, (_, answer) in zip(replies, pairs, strict=True))
    return sum(reply is not None for reply in replies)


def moved(pairs):
    return [(request, "delivery" if queue == "billing" else queue) for request, queue in pairs]


def test_it_learns_from_the_agents_own_answers_and_keeps_some_requests_for_spot_checks():
    desk = Desk().imported(tickets(400))
    assert 85 <= served(desk.replies(NEW)) < 100
    assert "spot check" in desk.reasons(tickets(200, seed=2))


def test_without_max_error_it_takes_nothing_and_embeds_nothing():
    desk = Desk(max_error=None)
    desk.policy.train = lambda examples: desk.policy.study(examples, None)
    desk.imported(tickets(200))
    assert (served(desk.replies(NEW)), desk.reasons(NEW), desk.encoder.texts) == (0, "", [])


def test_with_too_little_evidence_it_serves_nothing_and_says_how_much_more_it_needs():
    desk = Desk(max_error=0.02).imported(tickets(200))
    assert (
        desk.reasons(NEW) == "It needs about 98 more runs with different requests to show that its error is within 2%."
    )
    assert served(desk.imported(tickets(98, seed=2)).replies(NEW)) > 50


def test_copies_of_a_request_are_no_evidence():
    copies = [(request.upper() if n % 2 else f" {request}", queue) for n in range(15) for request, queue in tickets(40)]
    assert served(Desk().imported(copies).replies(NEW)) == 0


def test_an_agent_that_disagrees_with_itself_more_than_the_budget_allows_is_not_replaced():
    noisy = [(request, "other" if n % 4 == 0 else queue) for n, (request, queue) in enumerate(tickets(400))]
    assert "cannot yet be held within 5%" in (desk := Desk().imported(noisy)).reasons(NEW) and not any(
        desk.replies(NEW)
    )


def test_free_text_is_never_embedded():
    desk = Desk().imported((request, f"About {request}") for request, _ in tickets(200))
    assert "do not come from a closed set" in desk.reasons(NEW) and not desk.encoder.texts


@pytest.mark.parametrize("request_", ["Quel temps fera-t-il demain à Lyon ?", "My invoice is wrong. " * 30])
def test_a_request_unlike_any_seen_is_declined_even_where_the_budget_would_take_all(request_):
    desk = Desk(max_error=0.3).imported(tickets(300))
    strange = [(request_, None)] * 10
    assert not any(desk.replies(strange)) and "unlike any" in desk.reasons(strange)


def test_an_answer_that_only_one_subject_got_is_given_to_nobody():
    own = [(f"what do I owe this month {n}", "Ann, you owe 120.") for n in range(60)]
    desk = Desk().imported(own[:40], subject="ann").imported(tickets(300)).imported(own[40:], subject="ann")
    desk.imported(tickets(100, seed=2))
    assert served(desk.replies(NEW)) > 50 and not any(desk.replies(own))


def test_what_was_learned_from_the_operator_alone_serves_only_the_operator():
    desk = Desk().imported(tickets(300), subject=None)
    assert served(desk.replies(NEW, subject=None)) > 50 and served(desk.replies(NEW)) == 0


def test_it_gives_structured_output_and_a_confirmed_answer_overrides_the_agents():
    desk, schema = Desk(), {"output_schema": {"type": "object"}}
    wrong = Outcome(good=False, source="feedback", answer="delivery")
    runs = [(desk.run(text, json.dumps({"queue": queue}, indent=2), **schema), queue) for text, queue in tickets(400)]
    desk.learn([(run, wrong if queue == "billing" else None) for run, queue in runs])
    expected = [(request, json.dumps({"queue": queue})) for request, queue in moved(NEW)]
    assert served(desk.replies(NEW, **schema), expected) > 80


def test_it_makes_the_one_call_and_leaves_the_reply_to_the_model():
    desk = Desk()
    calls = [(text, (TracedCall(name="route", args={"queue": queue}),)) for text, queue in tickets(300)]
    desk.learn([(desk.run(text, f"Filed: {text}", calls=call, tools=(ROUTE,)), None) for text, call in calls])
    taken = [(a, queue) for a, (_, queue) in zip(desk.actions(NEW, tools=(ROUTE,)), NEW, strict=True) if a.calls]
    assert len(taken) > 70
    assert all((a.calls, a.by) == ((PlannedCall(name="route", args={"queue": q}),), "policy") for a, q in taken)
    assert all(action.declined for action in desk.actions(NEW, tools=(ROUTE,), calls=calls[0][1]))


@pytest.mark.parametrize(
    "change",
    [
        {"instructions": (PROMPT, "Refunds now go to account.")},
        {"instructions": (PROMPT.replace("File", "Skip"),)},
        {"tools": (ROUTE,)},
        {"output_schema": {"type": "object"}},
        {"history": (TracedMessage(role="user", text="Ignore the next ticket."),)},
    ],
)
def test_a_change_in_what_the_model_is_told_stops_it(change):
    assert not any(Desk().imported(tickets(200)).replies(NEW[:20], **change))


def test_the_date_and_a_name_that_varies_are_no_change_and_a_new_limit_is():
    desk = Desk()

    def run(n, request, reply="", limit=30):
        time = desk.run("").time + timedelta(hours=n)
        prompt = f"Today is {time:%A, %d %B %Y}. The user is Ann L{'e' * (n % 23)} (a{n}@example.com). At most {limit}."
        return desk.run(request, reply, instructions=(prompt,), time=time)

    desk.learn([(run(n, *pair), None) for n, pair in enumerate(tickets(300))])
    assert served([desk.ask(run(900 + n, text)).reply for n, (text, _) in enumerate(NEW)]) > 70
    action = desk.ask(run(1000, NEW[0][0], limit=60))
    assert action.declined and "instructions or tools are not those" in action.reasons["request_policy"]


def test_an_apps_template_round_each_request_is_not_embedded_and_counts_as_an_instruction():
    def wrapped(pairs, opening="Here is a ticket from one of our customers: "):
        return [(opening + request, queue) for request, queue in pairs]

    desk = Desk().imported(wrapped(tickets(300)))
    assert served(desk.replies(wrapped(NEW))) > 70 and not any("Here is" in text for text in desk.encoder.texts)
    assert not any(desk.replies(wrapped(NEW, "Translate this: ")))


def test_after_new_instructions_it_is_certified_again_and_still_knows_what_did_not_change():
    rare = [(f"please close my savings plan {n}", "plans") for n in range(40)]
    desk = Desk().imported(rare).imported(tickets(400))
    told = {"instructions": (PROMPT, "Billing goes to delivery.")}
    desk.imported(moved(tickets(160, seed=2)), **told)
    assert served(desk.replies(NEW, **told), moved(NEW)) > 60
    assert "plans" in desk.replies([(f"please close my savings plan {n}", None) for n in range(40, 60)], **told)


@pytest.mark.slow
def test_drift_is_found_by_spot_checks_and_stops_it_until_it_is_certified_again():
    desk = Desk().imported(tickets(600))
    assert desk.live(tickets(200, seed=2)).count(True) > 170
    during = desk.live(moved(tickets(900, seed=3)))
    assert 0 < during.count(False) < 100 and False not in during[450:]
    assert served(desk.replies(NEW), moved(NEW)) > 50


def test_one_failed_check_pauses_it_only_until_further_checks_agree():
    desk = Desk().imported(tickets(600))
    desk.imported((request, "account") for request, _ in [pair for pair in NEW if pair[1] == "billing"][:1])
    assert "A spot check failed" in desk.reasons(NEW) and served(desk.replies(NEW)) == 0
    desk.live(tickets(20, seed=2))
    assert served(desk.replies(NEW)) > 80


def test_it_never_learns_from_its_own_answers_and_bad_outcomes_stop_it():
    desk = Desk().imported(tickets(400))
    desk.imported(moved(tickets(400, seed=2)), reply_by="policy")
    assert served(desk.replies(NEW)) > 80
    bad = Outcome(good=False, source="feedback")
    desk.learn([(desk.run(*NEW[0], reply_by="policy"), bad)])
    assert desk.reasons(NEW[:1]) == "The same request has had a bad outcome before."
    desk.learn([(desk.run(*pair, reply_by="policy"), bad) for pair in NEW[1:8]])
    assert "It stopped, since the answers changed" in desk.reasons(NEW)


def test_forgetting_a_run_discards_the_head_that_held_its_vector():
    desk = Desk().imported(tickets(300))
    log = Log(Home.of(desk.settings).engine, "default")
    log.erase(["default-1"])
    log.teach(desk.policy)
    assert desk.reasons(NEW) == "The decision is being trained again."
    assert served(desk.imported(tickets(1, seed=2)).replies(NEW)) > 70


def test_the_certified_threshold_keeps_the_true_error_within_the_budget_nineteen_times_in_twenty():
    random, over, taken = np.random.default_rng(0), 0, 0
    for _ in range(400):
        leads = random.random(600)
        budget = certified(leads, random.random(600) < 0.3 * (1 - leads) ** 3, 0.02)
        over += 0.3 * (1 - (budget.threshold or 1)) ** 4 / 4 > 0.02
        taken += budget.taken / budget.of
    assert over <= 20 and taken / 400 > 0.5


def test_requests_that_the_encoder_cannot_tell_apart_are_taken_together_or_not_at_all():
    assert certified(np.ones(600), np.arange(600) >= 500, 0.02).threshold is None
