import pytest

from evomagentic.core.usage import Usage
from evomagentic.evals.report.charts import curve
from evomagentic.evals.report.summary import Summary, summarize


@pytest.fixture
def results(manifest_for):
    def make(records):
        return {r.condition: r for r in summarize(manifest_for(records), records).phases[0].overall.results}

    return make


def test_failures_are_wrong_and_ungraded_tasks_are_left_out(runs, manifest_for):
    records = runs("c0", "110!FF??")
    summary = summarize(manifest_for(records), records)
    [result] = summary.phases[0].overall.results
    assert (result.correct, result.graded, result.crashes, result.format_failures, result.ungraded) == (2, 6, 1, 2, 2)
    assert result.accuracy.value == pytest.approx(1 / 3)
    assert [(crash.id, crash.reason) for crash in summary.crashes] == [("t3", "KeyError: 'speaker'")]
    assert Summary.model_validate_json(summary.model_dump_json()) == summary


def test_a_crash_earns_nothing_even_with_a_right_answer(runs, results):
    result = results(runs("c0", "!", correct=True, score=1.0))["c0"]
    assert (result.correct, result.mean_score) == (0, None)


def test_the_mean_score_appears_only_with_partial_credit(runs, results):
    found = results(runs("c0", "11", score=1.0) + runs("s1", "1") + runs("s1", "0", start=1, score=0.5))
    assert (found["c0"].mean_score, found["s1"].mean_score) == (None, 0.75)


def test_differences_use_only_tasks_graded_in_both(runs, results):
    found = results((runs("c0", "0?01110") + runs("s1", "11?!11"))[::-1])
    test = found["s1"].versus_baseline
    assert (test.pairs, test.won, test.lost, test.difference.value) == (4, 1, 1, 0)
    assert found["c0"].versus_baseline is None


def test_p_is_adjusted_over_conditions_and_over_benchmarks(runs, manifest_for):
    records = [
        record
        for condition, grade in (("c0", "0"), ("s1", "1"), ("s2", "0"))
        for record in runs(condition, grade * 6) + runs(condition, grade * 6, start=6, benchmark="drop")
    ]
    [phase] = summarize(manifest_for(records), records).phases
    assert phase.overall.results[1].versus_baseline.p_holm == pytest.approx(2 * 2 / 2**12)
    assert [group.benchmark for group in phase.benchmarks] == ["drop", "gsm8k"]
    assert phase.benchmarks[0].results[1].versus_baseline.p_holm == pytest.approx(4 * 2 / 2**6)


def test_the_same_tasks_in_another_order_add_no_evidence(runs, results):
    once = runs("c0", "0000011111") + runs("s1", "1111011111")
    again = [record.model_copy(update={"repeat": 1, "position": 9 - record.position}) for record in once]
    single, double = results(once)["s1"], results(once + again)["s1"]
    assert (double.graded, double.tasks) == (20, 10)
    assert double.accuracy.low == pytest.approx(single.accuracy.low)
    assert double.versus_baseline.difference.low == pytest.approx(single.versus_baseline.difference.low)
    assert double.versus_baseline.p == pytest.approx(single.versus_baseline.p)


def test_one_id_in_two_benchmarks_is_two_tasks_and_repeats_show_their_spread(runs, results):
    result = results(runs("c0", "1100") + runs("c0", "1111", repeat=1, benchmark="drop"))["c0"]
    assert (result.tasks, result.repeat_accuracy) == (8, {0: 0.5, 1: 1.0})
    assert result.repeat_sd == pytest.approx(0.5 / 2**0.5)


def test_phases_are_kept_apart(runs, manifest_for):
    records = runs("c0", "0" * 10, phase="held_out") + runs("c0", "1" * 10)
    stream, held_out = (phase.overall.results[0] for phase in summarize(manifest_for(records), records).phases)
    assert (stream.correct, held_out.correct) == (10, 0)
    assert stream.trend is not None and held_out.trend is None


def test_learning_is_costed_apart_and_in_the_total(runs, results):
    usage = Usage(calls=2, input_tokens=90, output_tokens=10, cost_usd=0.02)
    learning = Usage(calls=1, input_tokens=40, seconds=2, cost_usd=0.01)
    records = runs("s1", "1", usage=usage, seconds=3, steps=1, learning_usage=learning, interventions={"memory": 3})
    result = results(records + runs("s1", "?", start=1, usage=usage, seconds=5, steps=2))["s1"]
    parts = result.costs.solving, result.costs.learning, result.costs.total
    assert [(c.calls, c.tokens, c.seconds, c.usd) for c in parts] == [
        (2, 100, 4, 0.02),
        (0.5, 20, 1, 0.005),
        (2.5, 120, 5, 0.025),
    ]
    assert result.costs.steps == 1.5
    assert result.interventions["memory"].model_dump() == {"runs": 1, "times": 3}


def test_one_unpriced_call_makes_dollars_unknown(runs, results):
    costs = results(runs("s1", "1", usage=Usage(calls=1, cost_usd=1), learning_usage=Usage(calls=1)))["s1"].costs
    assert (costs.solving.usd, costs.learning.usd, costs.total.usd) == (1, None, None)


def test_cached_time_is_never_speed(runs, results):
    cached = {"seconds": 0.01, "replayed_calls": 1, "usage": Usage(calls=1, input_tokens=50)}
    found = results(runs("c0", "1", seconds=8) + runs("c0", "1", start=1, **cached) + runs("s1", "11", **cached))
    assert (found["c0"].costs.total.seconds, found["c0"].costs.timed_runs) == (8, 1)
    assert (found["s1"].costs.total.seconds, found["s1"].costs.timed_runs) == (None, 0)
    assert found["s1"].costs.total.tokens == 50


def test_an_unfinished_evaluation_says_what_is_missing(runs, manifest_for):
    records = runs("c0", "111") + runs("s1", "1")
    summary = summarize(manifest_for(records, conditions=["c0", "s1", "s2"]), records)
    assert (summary.finished, summary.missing) == (False, {"s1": 2, "s2": 3})


def test_noisier_pairs_can_detect_less(runs, manifest_for):
    def group(grades):
        records = runs("c0", "10" * 50) + runs("s1", grades)
        return summarize(manifest_for(records), records).phases[0].overall

    steady, noisy = group("10" * 50), group("1100" * 25)
    assert not steady.small
    assert steady.detectable_difference + 0.05 < noisy.detectable_difference


def test_rolling_success_is_over_the_last_ten_graded_tasks(runs):
    drawn = curve(runs("c0", "00000?1111111"))
    assert drawn.rolling == [(10, 0.5), (11, 0.6), (12, 0.7)]
    assert (drawn.length, len(drawn.rewards)) == (13, 12)
