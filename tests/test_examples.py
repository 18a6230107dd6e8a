import runpy
from pathlib import Path

import pytest

from support.scripted import done, onward, passed, plan, solved
from support.server import Says

pytestmark = pytest.mark.settings(team="always")

EXAMPLES = Path(__file__).parents[1] / "examples"
ORDERING = [
    plan("researcher", "rates"),
    Says(calls=[("stock", {"item": "jar"})]),
    lambda request: Says(calls=[("order", {"item": "jar", "units": 10 - int(request["messages"][-1]["content"])})]),
    "Ordered.",
    onward("rates", "Price it."),
    done(""),
    passed(),
]
RUNS = {
    "quickstart": (solved(), "done 42\n4 calls, 440 tokens\n"),
    "learning_from_feedback": (
        [*solved("January"), *solved("October")[:2], lambda r: done("October" * ("April" in str(r))), passed()],
        "October, after recalling 2 memories\n",
    ),
    "streaming": (solved(), "[verdict] critic: passed: It holds.\nAnswer: 42\n"),
    "subgraph": ([*solved(), *solved("84")], "done 42\ndone 84\n"),
    "structured_answer": (solved('{"full_boxes": 7, "left_over": 3}'), "Packing(full_boxes=7, left_over=3)\n"),
    "own_agents_and_tools": (ORDERING, "Ordering 6 x jar\nShipping costs $3 an order.\n"),
}


# The tests of evaluations, of the middleware and of read-ahead run these.
@pytest.mark.parametrize(
    "name",
    sorted(
        {path.stem for path in EXAMPLES.glob("*.py")}
        - {"own_condition", "own_learner", "learning_middleware", "openai_loop"}
    ),
)
def test_an_example_runs(name, server, monkeypatch, capsys):
    replies, printed = RUNS[name]
    for setting, value in server.will(*replies, agent="None.").settings().items():
        monkeypatch.setenv(f"EVOMAGENTIC_{setting.upper()}", value)
    runpy.run_path(str(EXAMPLES / f"{name}.py"), run_name="__main__")
    assert capsys.readouterr().out.endswith(printed)
