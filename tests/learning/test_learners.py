import logging
import signal
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from evomagentic import Learner, Settings, build_graph, feedback
from evomagentic.backends.storage.home import Home
from evomagentic.backends.storage.learner_store import LearnerStore
from evomagentic.backends.storage.log import Log
from evomagentic.core.episode import Episode, Outcome
from evomagentic.core.learner import Advice, Answer
from evomagentic.core.ledgers import Step
from support.command import command, needs_bubblewrap
from support.engines import eventually
from support.memory_tasks import files_holding, memories, run
from support.scripted import done, passed, plan, program, rejected, script, solved

pytestmark = pytest.mark.settings(team="always", single_user=True)

TASK = "What is 6 times 7?"


def with_learner(learner, replies, task=TASK, **given):
    return run(replies, task, learn="none", build={"learners": [learner]}, **given)


class Listening(Learner):
    def __init__(self):
        self.events = []

    def learn(self, event, store):
        self.events.append(event)


class Counting(Learner):
    """Keeps the number of runs that stand as good."""

    def learn(self, event, store):
        change = bool(event.outcome and event.outcome.good) - bool(event.previous and event.previous.good)
        store.put("good", store.get("good", 0) + change)
        if event.episode:
            store.put("tasks", [*store.get("tasks", []), event.episode.task])


def stored(key, home=None):
    with (home or Home(Settings().home)).engine.connect() as connection:
        return LearnerStore(connection, "Counting", "default", None).get(key)


def test_a_learner_hears_of_each_episode_and_of_late_feedback_with_what_it_replaces():
    learner = Listening()
    first, _ = with_learner(learner, solved())
    feedback(first.run_id, False, answer="41")
    with_learner(learner, solved())
    assert [(e.number, e.kind, e.outcome.source, e.outcome.confirmed) for e in learner.events] == [
        (1, "episode", "critic", False),
        (2, "outcome", "feedback", True),
        (3, "episode", "critic", False),
    ]
    late = learner.events[1]
    assert (late.episode.task, late.episode.answer, late.outcome.answer, late.previous.good) == (TASK, "42", "41", True)


@needs_bubblewrap
def test_a_check_is_a_confirmed_outcome():
    learner = Listening()
    with_learner(learner, [plan("coder"), "Nothing to do.", done("ok")], check="true")
    assert learner.events[0].outcome == Outcome(good=True, source="check")


def test_a_run_that_a_limit_stopped_before_any_verdict_has_no_outcome():
    learner = Listening()
    with_learner(learner, solved(), settings={"max_tokens": 200})
    assert [(event.episode.status, event.outcome) for event in learner.events] == [("incomplete", None)]


def test_advice_goes_to_its_role_or_to_all():
    class Advising(Learner):
        def recall(self, situation):
            return [
                Advice(text="For all."),
                Advice(text="For the plan.", role="manager"),
                Advice(text="Yours.", role="researcher"),
            ]

    result, model = with_learner(Advising(), solved())
    assert result.used.memories == ["Advising"]
    roles = ("plan", "researcher", "progress", "critic")
    seen = [[text in model.sent(role) for role in roles] for text in ("For all.", "For the plan.", "Yours.")]
    assert seen == [[True] * 4, [True, False, False, False], [False, True, False, False]]


class Answering(Learner):
    def answer(self, situation):
        return Answer(text="41", work="I looked it up.")


def test_an_outright_answer_is_verified_and_spares_the_team():
    result, model = with_learner(Answering(), [passed()])
    assert (result.status, result.answer, result.used.skill, result.usage.calls) == ("done", "41", "Answering", 1)
    assert "I looked it up." in model.sent("critic")


def test_when_an_outright_answer_is_rejected_the_team_starts_as_if_there_had_been_none():
    result, model = with_learner(Answering(), [rejected("No."), *solved()])
    assert (result.status, result.answer, result.used.skill) == ("done", "42", None)
    _, baseline = run(solved(), TASK, learn="none")
    assert [model.sent(n) for n in (1, 2)] == [baseline.sent(n) for n in (0, 1)]


def test_a_learner_reroutes_a_step():
    class Rerouting(Learner):
        def reroute(self, situation, proposal):
            return Step(agent="coder", instruction=proposal.instruction)

    result, model = with_learner(Rerouting(), [plan("researcher"), program("print(42)"), done("42"), passed()])
    assert (result.answer, result.used.overrides) == ("42", 1)
    assert "You are the coder" in model.sent("coder")


@pytest.mark.parametrize(
    ("hook", "fault"),
    [(hook, lambda *given: 1 / 0) for hook in ("recall", "answer", "reroute", "learn", "study")]
    + [(hook, lambda *given: Step(agent="nobody", instruction="x")) for hook in ("recall", "answer", "reroute")],
)
def test_a_fault_in_any_hook_is_reported_and_never_costs_the_answer(hook, fault, caplog):
    with caplog.at_level(logging.WARNING, "evomagentic"):
        result, _ = with_learner(type("Faulty", (Learner,), {hook: fault})(), solved())
        eventually(lambda: f"The learner 'Faulty' could not {hook}" in caplog.text)
    assert (result.status, result.answer) == ("done", "42")


def test_slow_learning_does_not_hold_up_an_embedded_graphs_answer():
    go, ended = threading.Event(), threading.Event()

    class Slow(Learner):
        def study(self, store, workshop):
            assert go.wait(60)
            store.put("thought", workshop.ask("critic", "Think."))
            ended.set()

    graph = build_graph(script(*solved(), "Hm."), learners=[Slow()])
    result = graph.invoke({"messages": [("user", TASK)]})["result"]
    assert (result.answer, ended.is_set()) == ("42", False)
    go.set()
    assert ended.wait(60)


def test_an_event_that_a_learner_fails_on_is_rolled_back_and_comes_again():
    class Flaky(Counting):
        name, broken = "Counting", True

        def learn(self, event, store):
            super().learn(event, store)
            assert not self.broken

    learner = Flaky()
    with_learner(learner, solved())
    assert stored("good") is None
    learner.broken = False
    with_learner(learner, solved())
    assert stored("good") == 2


def test_many_workers_apply_each_event_once():
    def work(number):
        log = Log(Home(Settings().home).engine, "default")
        episode = Episode(run_id=str(number // 2), task="x", answer="y", learners=("Counting",))
        log.add_episode(None, episode, Outcome(good=True, source="check"))
        log.teach(Counting())

    with ThreadPoolExecutor(8) as pool:
        list(pool.map(work, range(80)))
    assert (stored("good"), len(stored("tasks"))) == (40, 40)


OUTCOMES = st.builds(Outcome, good=st.booleans(), source=st.sampled_from(["critic", "rating", "expected", "feedback"]))


@settings(derandomize=True, deadline=None, max_examples=20)
@given(st.lists(st.tuples(st.sampled_from("abc"), OUTCOMES, st.booleans()), max_size=12))
def test_undoing_each_previous_outcome_leaves_a_learner_with_those_that_stand(tmp_path_factory, outcomes):
    home = Home(tmp_path_factory.mktemp("home"))
    log = Log(home.engine, "default")
    for run_id in "abc":
        log.add_episode(None, Episode(run_id=run_id, task="x", answer="y", learners=("Counting",)), None)
    for run_id, outcome, teaching in outcomes:
        log.add_outcome(None, run_id, outcome)
        if teaching:
            log.teach(Counting())
    log.teach(Counting())
    standing = [log.standing(run_id).outcome for run_id in "abc"]
    assert stored("good", home) == sum(bool(outcome and outcome.good) for outcome in standing)


def test_forgetting_rebuilds_a_learners_own_values_without_the_run():
    with_learner(Counting(), solved())
    gone, _ = with_learner(Counting(), solved(), "How many legs has a quokka?")
    command("memory", "forget", gone.run_id)
    assert files_holding("quokka") == []
    with_learner(Counting(), solved())
    assert (stored("good"), stored("tasks")) == (2, [TASK, TASK])


def test_a_process_that_is_killed_just_after_its_answer_and_its_feedback_has_saved_both():
    source = f"""
import os, signal
from evomagentic import Settings, build_graph, feedback
from evomagentic.learning import learners
from support.scripted import script, solved
graph = build_graph(script(*solved()), settings=Settings(learn="memory"))
learners.catch_up = lambda *given: os.kill(os.getpid(), signal.SIGKILL)
for update in graph.stream({{"messages": [("user", {TASK!r})]}}):
    if "finish" in update:
        feedback(update["finish"]["result"].run_id, True, note="Numbers are in base ten.")
"""
    path = f"import sys; sys.path[:0] = {sys.path!r}"
    assert subprocess.run([sys.executable, "-c", path + source], timeout=120).returncode == -signal.SIGKILL
    assert sorted((m["kind"], m["confirmed"]) for m in memories()) == [("correction", True), ("experience", True)]


def test_what_is_not_a_learner_or_takes_anothers_name_is_refused():
    with pytest.raises(ValueError, match=r"subclass of evomagentic\.Learner"):
        build_graph(script(), learners=[object()])
    with pytest.raises(ValueError, match="named Counting already"):
        build_graph(script(), learners=[Counting(), Counting()])
