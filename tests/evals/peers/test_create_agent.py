import pytest

from evomagentic import Settings
from evomagentic.core.task import Task
from evomagentic.evals.conditions import find_condition
from evomagentic.graph.builder import provide
from support.scripted import call, done, native, one_agent, passed, results_in

TASK = Task(text="What is 6 times 7?")


def computing(sent):
    return results_in(sent)[-1] if results_in(sent) else call("run_python", code="print(6 * 7)")


@pytest.mark.parametrize(("name", "role"), [("create-agent", "agent"), ("default", "assistant")])
def test_the_plain_agent_and_the_default_each_take_two_calls(name, role):
    model = native(**{role: computing})
    attempt = find_condition(name)(provide(model, Settings())).attempt(TASK)
    assert (attempt.status, attempt.answer, model.order) == ("done", "42", [role] * 2)


def test_the_plain_agent_keeps_to_the_budget():
    attempt = find_condition("create-agent")(provide(native(agent=computing), Settings(max_tokens=10))).attempt(TASK)
    assert attempt.status == "incomplete" and "--max-tokens" in attempt.reason


@pytest.mark.parametrize("name", ["c0", "combined", "mage"])
def test_the_studys_conditions_keep_the_whole_team(name):
    model = native(manager=[one_agent("researcher"), done("42")], researcher=["42"], critic=[passed()])
    assert find_condition(name)(provide(model, Settings(team="auto"))).attempt(TASK).answer == "42"
