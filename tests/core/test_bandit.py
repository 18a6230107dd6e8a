from hypothesis import given, settings
from hypothesis import strategies as st

from evomagentic.core.bandit import Bandit, Pull, drawn

ARMS = ["usual", "other", "third"]


def pulls(arm, results):
    return [Pull(frozenset(arm.split()), 0.9 if mark == "+" else -0.1, mark == "+") for mark in results]


def test_nothing_else_is_tried_while_the_default_does_not_fail():
    assert Bandit(ARMS, pulls("usual", "+++-++")).odds("usual", 0.3) == {"usual": 1.0}


def test_it_explores_more_where_the_default_keeps_failing():
    failing, passing = (Bandit(ARMS, pulls("usual", marks)).odds("usual", 0.3) for marks in ("-+----", "+++-++++-+"))
    assert 1 - failing["usual"] > 0.25 and 1 - passing["usual"] < 0.03


def test_one_lucky_trial_is_not_relied_on_but_several_are():
    assert Bandit(ARMS, pulls("usual", "------") + pulls("other", "+")).leader() == "usual"
    assert Bandit(ARMS, pulls("usual", "------") + pulls("other", "++++")).leader() == "other"
    assert Bandit(ARMS, pulls("usual", "+-+-+-+") + pulls("other", "+-++")).leader() == "usual"


def test_a_streak_that_the_record_cannot_explain_voids_old_evidence():
    before = pulls("usual", "------") + pulls("third", "----") + pulls("other", "+" * 25)
    assert Bandit(ARMS, before + pulls("other", "-")).leader() == "other"
    after = Bandit(ARMS, before + pulls("other", "----"))
    assert (after.leader(), after.estimates["third"].pulls) == ("usual", 0)


def test_an_arm_that_has_always_come_to_the_same_run_gets_no_trial():
    assert set(Bandit(ARMS, pulls("usual other", "----")).odds("usual", 0.3)) == {"usual", "third"}


@settings(derandomize=True, deadline=None)
@given(st.lists(st.tuples(st.sampled_from(ARMS), st.sampled_from("+-"))), st.floats(0, 1))
def test_the_odds_add_up_and_keep_within_the_budget(history, budget):
    bandit = Bandit(ARMS, [pull for arm, mark in history for pull in pulls(arm, mark)])
    odds = bandit.odds(leader := bandit.leader(), budget)
    assert abs(sum(odds.values()) - 1) < 1e-9 and 1 - odds[leader] <= budget + 1e-9
    assert drawn(odds, 1, "a") == drawn(odds, 1, "a")
