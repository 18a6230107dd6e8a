import io

import pytest
from rich.console import Console

from evomagentic.core.usage import Usage
from evomagentic.evals.records import Sample
from evomagentic.evals.report.summary import summarize
from evomagentic.evals.report.terminal import render


@pytest.fixture
def shown(manifest_for):
    """The report as a pipe that takes only ASCII gets it."""

    def make(records, **fields):
        pipe = io.TextIOWrapper(io.BytesIO(), encoding="ascii")
        console = Console(file=pipe, width=80, force_terminal=False)
        console.print(render(summarize(manifest_for(records, **fields), records)))
        return pipe.buffer.getvalue().decode()

    return make


def words(text):
    return " ".join(text.replace("|", " ").split())


def test_the_table_gives_accuracy_difference_and_caveats(runs, shown):
    text = words(shown(runs("c0", "0" * 10 + "1" * 9 + "!") + runs("s1", "1" * 20)))
    assert "c0 9/20 45.0% [25.8, 65.8]" in text
    assert "s1 20/20 100.0% [83.9, 100.0] +55.0 [" in text
    assert "*<0.001" in text
    assert "Small sample: 20 distinct tasks. A difference under about 46 points may be missed." in text
    assert "c0 on gsm8k/t19 (stream): KeyError: 'speaker'" in text


def test_without_c0_the_first_condition_is_the_baseline(runs, shown):
    text = words(shown(runs("bare", "0011") + runs("default", "0111"), conditions=["bare", "default"]))
    assert "Difference from bare" in text and "+25.0 [" in text


def test_long_names_and_large_figures_fit_80_columns_whole(runs, shown):
    name, usage = "q" * 70, Usage(calls=120, input_tokens=1_234_567, cost_usd=12.5, seconds=1)
    extra = {"usage": usage, "learning_usage": usage, "seconds": 1234, "interventions": {"j" * 40: 2}}
    text = shown(runs("c0", "1" * 1000) + runs(name, "0" * 1000, **extra))
    assert max(map(len, text.splitlines())) <= 80
    assert (text.count("q"), text.count("j") - text.count("adj")) == (4 * 70, 40)
    assert all(figure in text for figure in ("2,469,134", "$25.00", "1000/1000", "-100.0"))


def test_a_long_name_is_folded_at_a_separator(runs, shown):
    lines = [line.split("|")[0].strip() for line in shown(runs("my_learner.py:LastAnswer", "1")).splitlines()]
    assert lines[lines.index("my_learner.py:") + 1] == "LastAnswer"


@pytest.mark.parametrize(("grades", "listed"), [("1", False), ("10", True)])
def test_benchmarks_get_no_tables_of_their_own_if_each_has_one_task(runs, shown, grades, listed):
    records = runs("c0", "1") + runs("c0", grades, start=1, benchmark="drop")
    assert ("Stream: drop" in shown(records)) == listed


def test_user_text_is_neither_markup_nor_escapes(runs, shown):
    nasty = "[/b]:x:\x1b[2J\x9b\r\u202e"
    records = runs(nasty, "!", id=nasty, reason=nasty, interventions={nasty: 1})
    text = shown(records + runs(nasty, "1", start=1, benchmark=nasty), model=nasty, benchmark=nasty)
    assert r"Evaluation of [/b]:x:\x1b[2J\x9b\r\u202e" in text
    assert text.replace("\n", "").isprintable()


def test_wholly_cached_runs_show_no_seconds(runs, shown):
    assert "c0 0 0 0 - 0/2" in words(shown(runs("c0", "11", seconds=7.7, replayed_calls=1)))


@pytest.mark.parametrize(
    ("condition", "grades", "said"),
    [
        ("c0", "", "There are no records"),
        ("c0", "1", "Unfinished: 1 of 3 runs recorded (c0 lacks 2)"),
        ("c0", "???", "c0 0/0 ungraded"),
        ("c0", "?!?", "Only failed runs have a grade in c0"),
    ],
)
def test_thin_evaluations_explain_themselves(runs, shown, condition, grades, said):
    samples = [Sample(seed=0, stream=["a", "b", "c"])]
    assert said in words(shown(runs(condition, grades), conditions=[condition], samples=samples))


def test_a_recorded_agent_is_mentioned_only_where_there_is_one(runs, shown):
    records = runs("default", "10", harmful=False, interventions={"skill": 1}, stratum="refund")
    assert "Served by skills" in shown(records) and "recorded agent" not in words(shown(records))
    assert "recorded agent's figures" in words(shown(records, recorded={"refund": {"runs": 2, "right": 1}}))
