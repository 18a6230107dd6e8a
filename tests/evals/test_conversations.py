import json

import pytest

from evomagentic import Settings
from evomagentic.core.errors import InputError
from evomagentic.evals.conversations import measure
from evomagentic.evals.replays import Replay
from support.lending_desk import READS, definitions, visit


def measured(folder, reads=READS, **parts):
    tools = [{**one, "read_only": one["function"]["name"] in reads} for one in definitions()]
    (folder / "tools.json").write_text(json.dumps(tools))
    for name, visits in parts.items():
        (folder / f"{name}.jsonl").write_text("".join(json.dumps(one.record()) + "\n" for one in visits))
    figures = measure(Replay("", folder, Settings(), folder, None, [0], lambda text: None))
    return {(figure.group, figure.name): figure for figure in figures}


def test_it_counts_the_model_calls_that_reading_ahead_spares(tmp_path):
    history, test = ([visit(number, "de", "by id") for number in part] for part in (range(20), range(100, 105)))

    figures = measured(tmp_path, history=history, test=test)

    assert {group for group, _ in figures} == {"After 10 conversations", "After 20 conversations"}
    calls, tokens, wasted = (figure for (group, _), figure in figures.items() if "20" in group)
    assert (calls.value, calls.of) == (pytest.approx(2 / 6), 30)
    assert (wasted.value, wasted.of) == (0, 10)
    assert 0.3 < tokens.value < calls.value


def test_a_folder_that_lacks_something_is_refused_by_name(tmp_path):
    with pytest.raises(InputError, match="read_only"):
        measured(tmp_path, reads=[])
    with pytest.raises(InputError, match=r"no conversations in test\.jsonl"):
        measured(tmp_path, history=[visit(0)])
