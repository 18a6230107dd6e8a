from random import Random

import numpy as np
import pytest

from evomagentic.core.episode import Outcome
from evomagentic.core.trace import ModelCall, TracedCall
from evomagentic.policy.cheap_model import Bands
from support.triage import Desk, queue_of, tickets

NEW = tickets(150, seed=9)
CHEAP, MAIN = ModelCall(cheap=True), ModelCall()


def stream(desk, count, cheap_can, seed=0, told=lambda good: True):
    """The main model is always right. For each request, whether the cheap one got it and whether it went well."""
    results, pairs = [], tickets(count, seed)
    for start in range(0, count, 50):
        runs = []
        for request, queue in pairs[start : start + 50]:
            cheap = desk.ask(desk.run(request)).model == "cheap"
            results.append((cheap, good := not cheap or cheap_can(queue)))
            run = desk.run(request, f"About {request}", model_calls=(ModelCall(cheap=cheap),))
            runs.append((run, Outcome(good=good, source="check") if told(good) else None))
        desk.learn(runs)
    return np.array(results).T


def sent(desk, pairs=NEW):
    return [request for (request, _), action in zip(pairs, desk.actions(pairs), strict=True) if action.model == "cheap"]


@pytest.fixture
def desk():
    return Desk(cheap_model="small")


def test_with_no_outcomes_it_sends_nothing(desk):
    cheap, _ = stream(desk, 150, bool, told=lambda good: False)
    assert not cheap.any() and "once 20 runs of the main one are confirmed" in desk.reasons(NEW)


@pytest.mark.slow
def test_it_finds_what_the_cheap_model_can_take_within_the_budget_and_backs_off_when_that_changes(desk):
    _, good = stream(desk, 700, lambda queue: queue == "delivery")
    queues = [queue_of(request) for request in sent(desk)]
    assert 1 - good.mean() <= 0.05 and queues.count("delivery") > 30 and len(queues) - queues.count("delivery") < 15
    _, good = stream(desk, 400, lambda queue: False, seed=1)
    assert 1 - good[200:].mean() <= 0.07


def test_where_only_successes_are_reported_a_failing_model_is_not_taken_for_perfect(desk):
    random = Random(0)
    _, good = stream(desk, 600, lambda queue: random.random() < 0.3, told=lambda good: good)
    assert 1 - good.mean() <= 0.07


@pytest.mark.slow
def test_it_stops_when_outcomes_stop_or_the_cheap_model_is_another(desk):
    stream(desk, 300, bool)
    assert len(sent(desk)) > 75
    other = Desk(cheap_model="other")
    assert not sent(other)
    other._count = 10_000
    stream(other, 1, bool, seed=1)
    assert len(sent(other)) < 25
    stream(other, 500, bool, seed=2, told=lambda good: False)
    assert not sent(other) and "has a confirmed outcome" in other.reasons(NEW)


def test_the_cheap_model_keeps_a_request_until_a_call_fails_or_repeats_and_the_main_one_keeps_it_for_good(desk):
    def model(calls, model_calls):
        return desk.ask(desk.run("Where is it?", calls=calls, model_calls=model_calls)).model

    call = TracedCall(name="look")
    assert model((call,), (CHEAP,)) == "cheap"
    assert model((call, call), (CHEAP, CHEAP)) == "main"
    assert model((call.model_copy(update={"status": "error"}),), (CHEAP,)) == "main"
    assert model((call,), (CHEAP, MAIN)) == "main"


def test_a_job_that_a_decision_serves_leaves_the_cheap_model_no_budget(desk):
    desk.learn([(desk.run(*pair), Outcome(good=True, source="check")) for pair in tickets(300)])
    assert any(desk.replies(NEW)) and not sent(desk, [(f"Wie spät ist es {n}?", None) for n in range(200)])


def test_mostly_complaints_do_not_hide_the_gap():
    cheap, number = np.arange(4000) % 2 == 0, np.arange(4000) // 2
    good = number % 100 < np.where(cheap, 2, 5)
    bands = Bands.of(np.zeros(4000), cheap, good, np.zeros(10))
    assert bands.sizes @ bands.chances(0.03) < 0.1
