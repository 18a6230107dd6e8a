import itertools
import random

import pytest

from evomagentic.evals.report.statistics import (
    detectable_difference,
    effective_size,
    exact_p,
    holm,
    paired_difference,
    proportion,
    trend,
)

TRIALS = 400


def pairs(won, lost, tied):
    return [[1]] * won + [[-1]] * lost + [[0]] * tied


def draw(rng, tasks, repeats, sticky, won, lost):
    """Each run keeps its task's own outcome with chance `sticky`, and is otherwise drawn afresh."""

    def outcome():
        return rng.choices((1, -1, 0), (won, lost, 1 - won - lost))[0]

    own = [outcome() for _ in range(tasks)]
    return [[usual if rng.random() < sticky else outcome() for _ in range(repeats)] for usual in own]


@pytest.mark.parametrize(
    ("right", "size", "low", "high"),
    [(81, 263, 0.255289, 0.366210), (0, 20, 0, 0.161125), (1, 29, 0.006113, 0.171755), (5, 5, 0.565518, 1)],
)
def test_wilson_interval_matches_statsmodels(right, size, low, high):
    rate = proportion([[1]] * right + [[0]] * (size - right))
    assert (rate.value, rate.low, rate.high) == pytest.approx((right / size, low, high), abs=1e-6)


def test_tango_interval_matches_the_r_package_contingencytables():
    change = paired_difference(pairs(6, 16, 139))
    assert (change.value, change.low, change.high) == pytest.approx((-0.0621, -0.1240, -0.0054), abs=5e-5)


def test_full_agreement_and_full_disagreement_leave_room_for_doubt():
    agreed, swept = paired_difference(pairs(0, 0, 20)), paired_difference(pairs(5, 0, 0))
    assert (agreed.low, agreed.high) == pytest.approx((-0.161125, 0.161125), abs=1e-6)
    assert (swept.low, swept.high) == pytest.approx((2 * 0.565518 - 1, 1), abs=1e-5)


@pytest.mark.parametrize(("won", "lost", "p"), [(6, 16, 0.05247879), (6, 0, 2 / 64), (3, 3, 1), (0, 0, 1)])
def test_single_runs_get_the_exact_mcnemar_p(won, lost, p):
    assert exact_p(pairs(won, lost, 10)) == pytest.approx(p)


def test_clustered_p_equals_an_enumeration_of_all_sign_flips():
    clusters = [[1, 1, 1], [1, 0, 1], [-1, 0], [1, -1], [1], [1, 1], [0, 0, 1], [-1, -1, 0]]
    nets = [sum(cluster) for cluster in clusters]
    totals = [abs(sum(flip)) for flip in itertools.product(*((net, -net) for net in nets))]
    assert exact_p(clusters) == pytest.approx(sum(total >= abs(sum(nets)) for total in totals) / len(totals))


def test_holm_matches_statsmodels():
    assert holm([0.01, 0.04, 0.03, 0.005, 0.7]) == pytest.approx([0.04, 0.09, 0.09, 0.025, 0.7])


def test_trend_matches_the_robust_regression_of_statsmodels():
    line = trend([[(place / 14, int(grade))] for place, grade in enumerate("100000101111110")])
    assert (line.start, line.value, line.low, line.high) == pytest.approx((0.20833, 0.65, -0.39683, 1.69683), abs=1e-5)


def test_a_flawless_stream_has_no_certain_trend():
    line = trend([[(place / 19, 1)] for place in range(20)])
    assert line.low < -0.1 and line.high > 0.1


def test_repeats_count_only_as_far_as_they_differ():
    assert effective_size([[1] * 5] * 12 + [[0] * 5] * 8) == pytest.approx(20)
    assert effective_size([[1] * 5] * 20) == pytest.approx(20)
    assert effective_size([[1, 0]] * 20) == 40


@pytest.mark.parametrize(
    ("tasks", "repeats", "sticky"), [(10, 1, 1), (40, 1, 1), (20, 3, 1), (20, 5, 0.7), (30, 3, 0.3)]
)
def test_intervals_cover_the_truth(tasks, repeats, sticky):
    rng, accuracies, differences = random.Random(1), 0, 0
    for _ in range(TRIALS):
        won, lost = rng.uniform(0.1, 0.7), rng.uniform(0, 0.25)
        clusters = draw(rng, tasks, repeats, sticky, won, lost)
        rate = proportion([[int(change == 1) for change in cluster] for cluster in clusters])
        difference = paired_difference(clusters)
        accuracies += rate.low <= won <= rate.high
        differences += difference.low <= won - lost <= difference.high
    assert 0.93 <= accuracies / TRIALS <= 0.99
    assert 0.93 <= differences / TRIALS <= 0.99


@pytest.mark.parametrize(("tasks", "repeats", "slope"), [(15, 1, 0), (50, 1, 0.4), (30, 3, 0.3)])
def test_trend_intervals_cover_the_truth(tasks, repeats, slope):
    rng, covered = random.Random(2), 0
    for _ in range(TRIALS):
        places = [place / (tasks - 1) for place in range(tasks)]
        line = trend([[(place, int(rng.random() < 0.4 + slope * place))] * repeats for place in places])
        covered += line.low <= slope <= line.high
    assert 0.93 <= covered / TRIALS <= 0.99


def test_repeats_do_not_make_false_findings():
    rng = random.Random(3)
    assert sum(exact_p(draw(rng, 30, 5, 0.9, 0.2, 0.2)) < 0.05 for _ in range(TRIALS)) / TRIALS <= 0.06


def test_the_detectable_difference_is_found_four_times_in_five():
    rng, gain = random.Random(4), detectable_difference(50, 0.1)
    found = sum(exact_p(draw(rng, 50, 1, 1, 0.1 + gain, 0.1)) < 0.05 for _ in range(TRIALS))
    assert found / TRIALS == pytest.approx(0.8, abs=0.05)
    assert detectable_difference(5) is None
