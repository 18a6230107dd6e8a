"""The record decides where the critic judges, whether its pass counts, and who takes a type of task."""

import pytest

from evomagentic import Settings, feedback
from evomagentic.backends.storage.home import Home
from evomagentic.backends.storage.log import Log
from evomagentic.core.task import Task
from evomagentic.graph.builder import provide
from evomagentic.graph.durable import Runner
from support.scripted import done, native, one_agent, passed, rejected


def judging(sent):
    return rejected("It is wrong.") if "Final answer: wrong" in sent[-1].text else passed()


def managing(sent):
    return done("") if "Is the whole task complete?" in sent[-1].text else one_agent("researcher")


class Grading:
    """Runs tasks, and grades those that it is told to: an answer is good if it is `right`."""

    def __init__(self, assistant="wrong", researcher="right", critic=judging, **settings):
        roles = {"assistant": lambda sent: assistant, "researcher": lambda sent: researcher}
        self.model = native(**roles, critic=critic, manager=managing, teacher=lambda sent: "None.")
        self.settings = Settings(**settings)
        self.runner = Runner(provide(self.model, self.settings))
        self.count = 0

    def run(self, kind, graded=True):
        self.count += 1
        result = self.runner.start(Task(text=f"Name the {kind} of item {self.count}.", type=kind), {})
        if graded:
            feedback(result.run_id, result.answer == "right", settings=self.settings)
            self.runner.study(result, print)
        return result


def test_the_critic_judges_the_assistant_only_on_a_type_where_it_has_caught_failures(monkeypatch):
    monkeypatch.setattr("evomagentic.learning.workshop.LEARNING_SHARE", 100)  # Two scripted runs pay for no review.
    grading = Grading(explore=0)
    assert [grading.run("colour").answer for _ in range(2)] == ["wrong", "wrong"]
    caught, other = grading.run("colour", graded=False), grading.run("size", graded=False)
    assert (caught.answer, caught.verified_by) == ("right", "critic")
    assert (other.answer, other.verified_by, other.usage.calls) == ("wrong", None, 1)


def test_where_nothing_fails_the_critic_is_never_called():
    grading = Grading(assistant="right")
    assert [grading.run("colour").usage.calls for _ in range(3)] == [1, 1, 1] and "critic" not in grading.model.order


@pytest.mark.slow
def test_a_critic_that_passes_wrong_answers_vouches_for_nothing_and_teaches_nothing():
    grading = Grading(researcher="wrong", critic=lambda sent: passed(), team="always")
    assert [grading.run("colour").verified_by for _ in range(3)] == ["critic"] * 3
    result = grading.run("colour", graded=False)
    assert (result.status, result.verified_by) == ("done", None)
    assert Log(Home.of(grading.settings).engine, "default").standing(result.run_id).outcome is None


@pytest.mark.slow
def test_the_team_comes_to_start_a_type_on_which_it_does_better():
    grading = Grading(critic=lambda sent: passed())
    assert [grading.run("colour").answer for _ in range(30)][-5:] == ["right"] * 5
    assert grading.run("size", graded=False).usage.calls == 1
