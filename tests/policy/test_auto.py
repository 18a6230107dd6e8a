import pytest

from evomagentic import Settings, feedback
from evomagentic.core.task import Task
from evomagentic.policy.auto import credit
from support.command import command
from support.routing_tasks import PRODUCT, MisroutedTeam, answer_to, shown

pytestmark = pytest.mark.settings(team="always", single_user=True)


def misled(text):
    """Right by itself, and wrong whenever it is shown an earlier task."""
    recalls = any(mark in text for mark in ("a record of an earlier task", "had these confirmed answers"))
    return "0" if recalls else answer_to(text, can_multiply=True, knows_capitals=True)


def chosen(run):
    return command("runs", "show", run.run_id, "--json").json["auto"]


def test_it_is_the_default():
    assert Settings().learn == "auto"


def test_it_starts_from_memory_and_skills_and_says_so():
    run = MisroutedTeam("auto").capital(1)
    assert chosen(run)["learners"] == "memory,skills"
    assert "Learners: memory,skills. It is the default" in command("runs", "show", run.run_id).out
    assert shown()["updates"] == 1


def test_a_learner_that_does_harm_on_a_type_is_switched_off_there_but_facts_still_reach_it(monkeypatch):
    monkeypatch.setattr("evomagentic.skills.librarian.Librarian.review", lambda self: None)
    team = MisroutedTeam("auto", says={"researcher": misled}, drop_agents=["coder"], explore=0.6)
    # Under auto, experiences are shown only on a type that has gone wrong before.
    feedback(team.product(99).run_id, good=False)
    runs = [team.product(n) for n in range(30)]
    assert runs[1].used.memories and not runs[1].correct
    assert sum(run.correct for run in runs[-8:]) >= 7
    assert shown()["types"][0]["learners"] == "skills"

    fact = command("memory", "add", "When you multiply two numbers, give the product in digits.", "--json").json
    run = MisroutedTeam("auto", says={"researcher": misled}, drop_agents=["coder"], frozen=True).do(
        PRODUCT.format(3, 4)
    )
    assert run.used.memories == [fact["id"]]
    assert chosen(run)["learners"] == "skills" and "It has done better than memory,skills" in chosen(run)["reason"]
    assert chosen(team.capital(1))["learners"].startswith("memory")


@pytest.mark.slow
def test_overrides_are_relied_on_once_they_have_beaten_the_manager(monkeypatch):
    monkeypatch.setattr("evomagentic.skills.librarian.Librarian.review", lambda self: None)
    team = MisroutedTeam("auto", explore=0.6)
    runs = [team.product(n) for n in range(36)]
    assert not any(run.used.overrides for run in runs[:2])
    assert chosen(runs[-1])["learners"] == "memory,skills,policy" and runs[-1].correct


@pytest.mark.parametrize("learn", ["auto", "all"])
def test_an_unchecked_task_goes_to_no_untried_agent_unless_the_user_asks(learn, monkeypatch):
    monkeypatch.setattr("evomagentic.skills.librarian.Librarian.review", lambda self: None)
    monkeypatch.setattr("evomagentic.policy.learner.drawn", lambda odds, *seed: min(odds, key=odds.get))
    team = MisroutedTeam(learn, sandbox="auto")
    assert not any(team.product(n).used.overrides for n in range(6))
    checked = team.runner.start(Task(text=PRODUCT.format(3, 4), check="true"), {})
    assert checked.used.overrides or "A trial" in chosen(checked)["reason"]
    assert any(MisroutedTeam(learn, explore=0.3).product(n).used.overrides for n in range(6, 9))


def test_a_run_counts_for_every_set_that_would_have_come_to_the_same():
    assert credit("memory,skills", []) == ["memory,skills", "skills", "memory", "none"]
    assert credit("memory,skills", ["graph"]) == ["memory,skills", "memory"]
    assert credit("skills", ["skills"]) == ["skills"]
