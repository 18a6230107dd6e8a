import pytest
from langchain_core.tools import tool

from evomagentic import Agent, Learner, feedback
from evomagentic.core.learner import Situation
from evomagentic.core.ledgers import Step, Turn, Verdict
from evomagentic.core.task import Task
from evomagentic.policy.observation import FOLLOW, mask_of
from support.command import command
from support.routing_tasks import PRODUCT, MisroutedTeam, shown
from support.scripted import done, onward, passed, plan, program, script, solve, solved

pytestmark = pytest.mark.settings(team="always", single_user=True)


@pytest.mark.slow
def test_it_learns_to_override_where_the_manager_is_wrong_and_leaves_other_types_alone():
    team = MisroutedTeam()
    runs = [(team.product(n), team.capital(n) if n % 2 else None) for n in range(36)]
    assert [product.used.overrides for product, _ in runs[:2]] == [0, 0]
    assert all(product.correct and product.used.overrides == 1 for product, _ in runs[-8:])
    assert not any(capital.used.overrides for _, capital in runs[8:] if capital)

    policy = shown()
    assert (policy["parameters"], policy["updates"]) == (905_609, 54)
    assert 0.7 < policy["baseline"] < 0.9 and policy["lambda"] == pytest.approx(0.1 / 330)
    overridden = next(action for action in policy["types"][0]["actions"] if action["chosen"] == "coder")
    assert overridden["right"] == overridden["decisions"] == policy["types"][0]["overrides"] > overridden["trials"]
    assert f"overrides {overridden['right']} of 36 decisions" in command("policy", "show").out
    story = " ".join(command("runs", "show", runs[-1][0].run_id).out.split())
    assert "Turn 1: coder, instead of the researcher" in story and "It has done better than the manager's" in story

    frozen = MisroutedTeam(frozen=True)
    assert [frozen.product(n).used.overrides for n in range(3)] == [1, 1, 1]
    assert shown() == policy
    assert MisroutedTeam(namespace="another").product(0).used.overrides == 0
    assert MisroutedTeam(subject="a customer").product(0).used.overrides == 1
    assert MisroutedTeam(drop_agents=["coder"]).product(0).used.overrides == 0

    assert command("policy", "reset", "--json").json == {"updates_removed": 56}
    assert (shown()["updates"], shown()["types"]) == (0, [])
    assert MisroutedTeam().product(0).used.overrides == 0


def test_with_no_evidence_the_requests_are_those_of_the_baseline():
    sent = []
    for learn in ("none", "policy", "auto", "all"):
        model = script(*solved())
        solve(model, settings={"learn": learn, "namespace": learn})
        sent.append(model.texts)
    assert sent[1:] == sent[:1] * 3


def test_only_confirmed_outcomes_train_it_and_late_ones_do_too():
    run = MisroutedTeam().product(0, graded=False)
    feedback(run.run_id, False, source="rating")
    assert shown()["updates"] == 0
    feedback(run.run_id, True)
    feedback(run.run_id, True, note="Well done.")
    assert (shown()["updates"], shown()["baseline"]) == (1, pytest.approx(0.1 * 0.89))


@pytest.mark.slow
def test_the_same_seed_gives_the_same_choices():
    def choices(namespace, seed):
        team = MisroutedTeam(namespace=namespace, seed=seed)
        return [team.product(n).used.overrides for n in range(9)]

    assert choices("a", 1) == choices("b", 1) != choices("c", 2)


def test_with_no_budget_it_never_explores():
    team = MisroutedTeam(explore=0)
    assert not any(team.product(n).used.overrides for n in range(10))


def test_it_stops_exploring_when_nobody_says_how_the_trials_went():
    team = MisroutedTeam(explore=1)
    for n in range(3):
        MisroutedTeam(explore=0).product(n)
    assert [team.product(n, graded=False).used.overrides for n in range(5)] == [1, 1, 1, 0, 0]


def test_it_never_experiments_with_what_has_side_effects():
    @tool
    def send(text: str) -> str:
        """Send a message."""

    mailer, reader = (Agent(name, "Does things.", str, read_only=name == "reader") for name in ("mailer", "reader"))
    assert {"reader", "coder"} <= (harmless := MisroutedTeam(build={"agents": [mailer, reader]}).services.harmless)
    assert "mailer" not in harmless
    team = MisroutedTeam(explore=1, build={"tools": [send]})
    assert not {"coder", "researcher"} & team.services.harmless


def test_the_mask_leaves_out_agents_that_are_not_offered_or_have_failed_on_this_step():
    def mask(proposed, *turns, workspace=None):
        agents = dict.fromkeys(["researcher", "coder", "file_manager", "planner", "mailer"], "")
        harmless = {"researcher", "coder", "file_manager", "planner", "tester"}
        situation = Situation(
            "",
            Task(text="", workspace=workspace),
            "",
            (),
            {},
            True,
            (),
            agents,
            turns,
            False,
            None,
            None,
            harmless=harmless,
        )
        return mask_of(situation, Step(agent=proposed, instruction=""))

    def turn(agent, **fields):
        return Turn(number=1, plan=0, agent=agent, instruction="", result="", **fields)

    rejected = turn("file_manager", verdict=Verdict(passed=False, by="critic"))
    assert mask("researcher") == [FOLLOW, "coder", "file_manager", "planner"]
    assert mask("researcher", turn("coder", ok=False), rejected, turn("planner", advice=True)) == [FOLLOW]
    assert mask("researcher", turn("coder", ok=False), turn("file_manager"))[1] == "coder"
    assert mask("researcher", workspace=".") == [FOLLOW, "planner"]
    assert mask("mailer") == [FOLLOW]


def test_the_chosen_agent_is_told_how_to_take_a_step_written_for_another():
    model = script()
    for n in range(3):
        MisroutedTeam(explore=0).product(n)
    model.script.replies += [
        plan("researcher: Recall the product.", "coder: Check it."),
        program("print(77)"),
        onward("coder", "Check it."),
        program("print(77)"),
        done("77"),
        passed(),
    ]
    result = solve(model, PRODUCT.format(11, 7), settings={"learn": "policy", "explore": 1})
    assert (result.status, result.used.overrides) == ("done", 1)
    assert "You are the coder. This step was written for the researcher. Reach its goal" in model.sent("coder")
    assert "Left of the plan:\n- coder: Check it." in model.sent("progress")


def test_the_plain_rule_overrides_without_evidence_and_keeps_its_own_weights():
    team = MisroutedTeam(policy_rule="plain", seed=3)
    overrides = [team.product(n).used.overrides for n in range(12)]
    plain, guarded = shown("--policy-rule", "plain"), shown()
    assert (plain["rule"], plain["updates"], guarded["updates"]) == ("plain", 12, 12)
    assert plain["types"][0]["baseline"] is None and guarded["types"][0]["baseline"] is not None
    decisions = command("runs", "show", team.product(12).run_id, "--json").json["decisions"]
    assert 0 < decisions[0]["probability"] < 1 and sum(overrides) < 12


def test_a_learner_of_ones_own_cannot_take_a_built_in_name():
    with pytest.raises(ValueError, match="named policy already"):
        solve(script(), build={"learners": [type("policy", (Learner,), {})()]})
