import sqlite3
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from safetensors.numpy import load

from evomagentic import Settings, feedback
from evomagentic.policy.observation import FOLLOW
from evomagentic.policy.reinforce import Decision, Reinforce, TrainingExample
from support.command import command
from support.memory_tasks import files_holding
from support.routing_tasks import MisroutedTeam, shown

pytestmark = pytest.mark.settings(team="always", single_user=True)


def checkpoint_file():
    return next((Settings().home / "policy").glob("*.db"))


@pytest.mark.slow
def test_a_policy_that_is_loaded_anew_for_every_run_ends_with_the_same_weights():
    steady = MisroutedTeam(namespace="steady")
    for n in range(8):
        steady.product(n)
        MisroutedTeam(namespace="restarted").product(n)
    assert MisroutedTeam(namespace="restarted").weights() == steady.weights()


def test_only_the_latest_checkpoint_is_kept_and_nothing_in_it_is_pickled():
    team = MisroutedTeam()
    for n in range(6):
        team.product(n)
    with sqlite3.connect(checkpoint_file()) as connection:
        assert connection.execute("SELECT type FROM checkpoints").fetchall() == [("msgpack",)]
    assert checkpoint_file().stat().st_size < 36e6


def test_an_overturned_outcome_leaves_the_weights_as_if_it_had_been_right_from_the_start():
    mistaken, careful = MisroutedTeam(namespace="mistaken", explore=0), MisroutedTeam(namespace="careful", explore=0)
    runs = [mistaken.product(n, graded=False) for n in range(4)]
    for n, run in enumerate(runs):
        feedback(run.run_id, n == 1)
        careful.product(n)
    assert mistaken.weights() != careful.weights()
    feedback(runs[1].run_id, False)
    assert mistaken.weights() == careful.weights()


def test_a_damaged_or_missing_checkpoint_is_trained_again():
    team = MisroutedTeam()
    for n in range(3):
        team.product(n)
    weights = team.weights()
    checkpoint_file().write_bytes(b"not a database, but long enough to be read as one")
    assert MisroutedTeam().weights() == weights
    checkpoint_file().unlink()
    assert MisroutedTeam().weights() == weights


def test_forgetting_a_run_takes_its_text_and_its_update():
    team = MisroutedTeam()
    team.capital(1)
    run = team.do("Name the capital of Zembla-4417.", "Lima")
    assert command("memory", "forget", run.run_id).code == 0
    assert (files_holding("Zembla-4417"), shown()["updates"]) == ([], 1)
    alone = MisroutedTeam(namespace="alone")
    alone.capital(1)
    assert team.weights()["weights"] == alone.weights()["weights"]


@pytest.mark.slow
def test_two_processes_at_once_lose_no_update_and_a_third_goes_on_from_their_baseline():
    code = "from support.routing_tasks import MisroutedTeam as T\nteam = T()\nfor n in range(6):\n    team.capital(n)"
    workers = [subprocess.Popen([sys.executable, "-c", code], cwd=Path(__file__).parents[1]) for _ in range(2)]
    assert [worker.wait() for worker in workers] == [0, 0]
    policy = shown()
    assert (policy["updates"], round(policy["baseline"], 6)) == (12, round(0.89 * (1 - 0.9**12), 6))


def test_a_new_agent_changes_nothing_of_what_is_known_about_the_others():
    features = np.random.default_rng(0).normal(size=(1154,)).astype(np.float32) / 20
    seed = np.random.get_state()[1].copy()
    network = Reinforce(1154, "guarded", 0)
    for action, reward in [(FOLLOW, 0), ("coder", 1)] * 5:
        network.update(TrainingExample("t", reward, 0, (Decision(features, (FOLLOW, "coder"), action, 0.5),)))
    before = network.preferences(features, [FOLLOW, "coder"])
    wider = network.preferences(features, [FOLLOW, "coder", "analyst"])
    assert before["coder"] > 0.5 and np.isclose(wider["coder"] / wider[FOLLOW], before["coder"] / before[FOLLOW])

    network.history.clear()
    row = network.weights["action/coder"].copy()
    network.update(TrainingExample("t", 1, 0, (Decision(features, (FOLLOW, "analyst"), "analyst", 0.5),)))
    assert np.array_equal(network.weights["action/coder"], row)
    assert Reinforce.restored(network.state(), "guarded").state() == network.state()
    assert np.array_equal(np.random.get_state()[1].copy(), seed)


def test_it_trains_to_the_numbers_and_the_names_that_earlier_releases_stored():
    """So their checkpoints and exports go on from where they were. The figure is that of version 0.1.0."""
    random, network, mask = np.random.default_rng(0), Reinforce(1154, "guarded", 0), (FOLLOW, "coder", "x")
    for n in range(20):
        features = random.normal(size=1154).astype(np.float32) / 20
        decision = Decision(features, mask[: 2 + n % 3 % 2], mask[n % 2], 0.5)
        network.update(TrainingExample("t", n % 2, 0, (decision,)))
    assert network.preferences(features, mask)["coder"] == pytest.approx(0.912427, abs=1e-4)
    assert {"centre", "layer/1/weight", "action/x"} <= load(network.state()["weights"]).keys()
    assert {"step/action/x", "exp_avg/layer/0/bias", "exp_avg_sq/action/x"} <= load(network.state()["optimizer"]).keys()
