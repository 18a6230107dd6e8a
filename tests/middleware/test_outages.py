"""While storage cannot be used, requests keep their rules and do not wait, and their runs are recorded afterwards."""

import errno
import sqlite3
import subprocess
import sys
import threading
from contextlib import closing, contextmanager
from pathlib import Path

import psycopg
import pytest
from langgraph.checkpoint.memory import InMemorySaver
from sqlalchemy import select, update

from evomagentic import Learner, LearningMiddleware, Settings, build_graph, feedback, remember
from evomagentic.backends.storage.home import Home
from evomagentic.backends.storage.tables import events, large_results
from evomagentic.core.errors import NoSuchRunError
from evomagentic.learning.forgetting import Forgetting
from support import order_desk
from support.engines import eventually
from support.order_desk import Clerk, Desk, refund_of, refund_request

RULE = "Refunds over $10 need a manager's approval."


@pytest.fixture(autouse=True)
def impatient(defaults, monkeypatch):
    monkeypatch.setattr("evomagentic.learning.host.MOST_WAIT", 0.1)


@contextmanager
def locked():
    with closing(sqlite3.connect(Settings().home / "evomagentic.db", isolation_level=None)) as other:
        other.execute("BEGIN IMMEDIATE")
        yield


@pytest.fixture(params=["sqlite locked", pytest.param("postgres down", marks=pytest.mark.slow), "postgres silent"])
def outage(request):
    """It lasts for as long as the test is within it, so a request that waited for its end would hang."""
    if request.param == "sqlite locked":
        return locked
    server = request.getfixturevalue("postgres")

    @contextmanager
    def down():
        server.crash()
        try:
            yield
        finally:
            server.start()

    @contextmanager
    def silent():
        with psycopg.connect(server.url, options=f"-c search_path={Settings().database_schema}") as other:
            other.execute("LOCK TABLE facts, runs")
            yield

    return down if request.param == "postgres down" else silent


def asked(desk, number, subject="ann"):
    result = desk.ask(refund_request(number), subject, thread=f"t{number}")["result"]
    assert RULE in desk.model.requests[-1][0][0].text and desk.shop.writes[-2:] == refund_of(number)
    return result.run_id


@pytest.mark.slow
def test_requests_keep_their_rules_and_their_runs_are_recorded_afterwards(outage):
    remember(RULE, always=True)
    desk = Desk(learning := LearningMiddleware(), checkpointer=InMemorySaver())
    asked(desk, 101)
    learning.wait()
    with outage():
        started_meanwhile = Desk(LearningMiddleware())
        run_ids = [asked(desk, 102), asked(desk, 103), asked(started_meanwhile, 104)]
    feedback(run_ids[0], good=True)
    runs = Home.of(Settings()).runs
    assert all(map(runs.has, run_ids)) and runs.find(run_ids[0]).result.correct
    assert not list(Settings().home.glob("queue/**/*.json"))


def test_a_full_disk_keeps_runs_in_memory_until_there_is_room_with_no_further_request(monkeypatch):
    def full(path, content):
        raise OSError(errno.ENOSPC, "No space left on device")

    remember(RULE, always=True)
    monkeypatch.setattr("evomagentic.learning.recording.write_whole", full)
    with locked():
        run_id = asked(Desk(LearningMiddleware()), 101)
    assert eventually(lambda: Home.of(Settings()).runs.has(run_id))


def test_a_queued_run_holds_no_secret_and_goes_when_its_subject_is_forgotten():
    remember(RULE, always=True)
    with locked():
        result = Desk(LearningMiddleware()).ask("My password is hunter-2-X9. Where is order 7?", "ann")["result"]
        (queued,) = Settings().home.glob("queue/*.json")
        text = queued.read_text()
        assert "order 7" in text and "hunter" not in text
    Forgetting(Settings()).subject("ann")
    queued.write_text(text)  # As another machine would still have it.
    with pytest.raises(NoSuchRunError):
        feedback(result.run_id, good=True)


def test_a_forgotten_rule_leaves_the_homes_copy_too():
    Forgetting(Settings()).named(remember(RULE, always=True))
    assert [path.read_text() for path in Settings().home.glob("rules/*")] == ["[]"]


@pytest.mark.slow
def test_a_program_that_ends_during_an_outage_does_not_wait_and_leaves_its_run_for_the_next():
    remember(RULE, always=True)
    program = (
        "from evomagentic import LearningMiddleware; from support.order_desk import Desk;"
        "print(Desk(LearningMiddleware()).ask('Hello')['result'].run_id)"
    )
    with locked():
        options = {"cwd": Path(__file__).parents[1], "capture_output": True, "text": True, "timeout": 50}
        run_id = subprocess.run([sys.executable, "-c", program], check=True, **options).stdout.strip()
    feedback(run_id, good=True)


@pytest.mark.parametrize("host", ["middleware", "graph"])
def test_what_has_to_be_learned_again_after_forgetting_is_not_learned_on_a_requests_thread(host):
    class Keeping(Learner):
        def learn(self, event, store):
            threads.append(threading.current_thread())
            store.put("last", event.number)

    threads, settings = [], Settings(learn="memory")
    desk = Desk(LearningMiddleware(settings, learners=[Keeping()]))
    if host == "graph":
        desk.agent = build_graph(Clerk(), settings=settings, learners=[Keeping()])
    for subject in ("ann", "bob"):
        desk.ask("Hello", subject)
    eventually(lambda: len(threads) == 2 and "evomagentic-study" not in [t.name for t in threading.enumerate()])
    Forgetting(settings).subject("ann")
    desk.ask("Hello", "cy")
    eventually(lambda: len(threads) == 5)
    assert threading.current_thread() not in threads[2:]


@pytest.mark.parametrize(("confirmed", "left"), [(False, 0), (True, 3)], ids=["a draft", "a ready skill"])
def test_the_middleware_prunes_in_the_background_and_spares_a_skills_tests(learning, monkeypatch, confirmed, left):
    usual = order_desk.order
    monkeypatch.setattr(order_desk, "order", lambda number: usual(number) | {"terms": "No returns. " * 1000})
    desk, home = Desk(learning), Home.of(Settings())
    for number in order_desk.WIDEST[:3]:
        run_id = desk.ask(refund_request(number), f"buyer-{number}")["result"].run_id
        if confirmed:
            feedback(run_id, good=True)
    learning.wait()
    with home.engine.begin() as connection:
        connection.execute(update(events).values(time=0))
    (home.path / "pruned").unlink()
    desk.ask("Hello")
    learning.wait()
    with home.engine.connect() as connection:
        assert len(connection.execute(select(large_results.c.reference)).all()) == left


def test_a_damaged_file_in_the_queue_does_not_hold_up_the_runs_behind_it():
    remember(RULE, always=True)
    with locked():
        run_id = asked(Desk(LearningMiddleware()), 101)
        (Settings().home / "queue" / "0.json").write_text("half a ")
    feedback(run_id, good=True)


def test_a_subject_that_cannot_be_used_still_gets_the_rules():
    remember(RULE, always=True)
    asked(Desk(LearningMiddleware()), 101, subject="x" * 999)


def test_a_home_from_a_newer_release_is_left_untouched_and_the_agent_answers(caplog, monkeypatch):
    remember(RULE, always=True)
    with closing(sqlite3.connect(Settings().home / "evomagentic.db", isolation_level=None)) as other:
        other.execute("UPDATE alembic_version SET version_num = '99'")
        before = list(other.iterdump())
        asked(Desk(learning := LearningMiddleware()), 101)
        learning.wait()
        assert list(other.iterdump()) == before and "newer evomagentic" in caplog.text


def test_queued_runs_are_stored_while_a_long_study_goes_on():
    class Slow(Learner):
        def study(self, store, workshop):
            began.set()
            may_end.wait()

    began, may_end = threading.Event(), threading.Event()
    remember(RULE, always=True)
    asked(desk := Desk(LearningMiddleware(learners=[Slow()])), 101)
    try:
        began.wait()
        with locked():
            run_id = asked(desk, 102)
        eventually(lambda: Home.of(Settings()).runs.has(run_id), 60)
    finally:
        may_end.set()
