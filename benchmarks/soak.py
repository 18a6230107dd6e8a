"""Requests to four gunicorn workers while their database fails: `python benchmarks/soak.py sqlite|postgres [REQUESTS]`.

The model is the tests' scripted support desk, and answers at once. Requests arrive at `RATE` a second, which two cores
keep up with. Each fault lasts for a tenth of them. SQLite's disk is filled by limiting the size of the workers' files,
and PostgreSQL's by a trigger that raises its error for that. It needs Linux. "Waited" is the time in which a request's
thread neither ran nor queued for a core. A worker's first request also waits for its sandbox to start.
"""

import os
import resource
import signal
import sqlite3
import statistics
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, closing, contextmanager, nullcontext, suppress
from functools import partial
from pathlib import Path
from typing import Any

from sqlalchemy import select

from evomagentic import Settings, feedback
from evomagentic.backends.storage.home import Home
from evomagentic.backends.storage.tables import events

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
from support.engines import Postgres, eventually
from support.workers import SETTINGS, WebServer, has_right_writes, teach

WORKERS, RATE = 4, 10
Fault = Callable[[], AbstractContextManager[None]]
_NO_ROOM = """
CREATE OR REPLACE FUNCTION no_room() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN RAISE disk_full; END $$;
CREATE TRIGGER no_room BEFORE INSERT ON runs EXECUTE FUNCTION no_room();
CREATE TRIGGER no_room BEFORE INSERT ON journal EXECUTE FUNCTION no_room()"""


def children_of(process: int) -> list[int]:
    return list(map(int, Path(f"/proc/{process}/task/{process}/children").read_text().split()))


def sqlite_faults(server: WebServer) -> dict[str, Fault]:
    @contextmanager
    def locked() -> Iterator[None]:
        with closing(sqlite3.connect(Settings().home / "evomagentic.db", timeout=60, isolation_level=None)) as other:
            other.execute("BEGIN IMMEDIATE")
            yield

    @contextmanager
    def filled() -> Iterator[None]:
        for worker in (workers := children_of(server.process.pid)):
            resource.prlimit(worker, resource.RLIMIT_FSIZE, (0, resource.RLIM_INFINITY))
        yield
        for worker in workers:
            resource.prlimit(worker, resource.RLIMIT_FSIZE, (resource.RLIM_INFINITY,) * 2)

    @contextmanager
    def workers_killed() -> Iterator[None]:
        """With runs queued, which their successors have to store."""
        with locked():
            yield
            for worker in children_of(server.process.pid):
                os.kill(worker, signal.SIGKILL)

    return {"locked": locked, "disk full": filled, "locked, and all workers killed": workers_killed}


def postgres_faults(database: Postgres) -> dict[str, Fault]:
    import psycopg

    connected = partial(psycopg.connect, database.url, options="-c search_path=evomagentic")

    @contextmanager
    def locked() -> Iterator[None]:
        with connected() as other:
            other.execute("LOCK TABLE facts, runs, journal")
            yield

    @contextmanager
    def filled() -> Iterator[None]:
        with connected(autocommit=True) as other:
            other.execute(_NO_ROOM)
            yield
            other.execute("DROP FUNCTION no_room CASCADE")

    @contextmanager
    def frozen() -> Iterator[None]:
        os.kill(database.pid, signal.SIGSTOP)
        try:
            for process in (processes := children_of(database.pid)):
                os.kill(process, signal.SIGSTOP)
            yield
        finally:
            for process in (*processes, database.pid):
                with suppress(ProcessLookupError):
                    os.kill(process, signal.SIGCONT)

    @contextmanager
    def killed() -> Iterator[None]:
        database.crash()
        try:
            yield
        finally:
            database.start()

    return {"locked": locked, "disk full": filled, "frozen": frozen, "killed, then restarted": killed}


def paced(orders: range) -> Iterator[int]:
    for order in orders:
        yield order
        time.sleep(1 / RATE)


def soak(server: WebServer, faults: dict[str, Fault], requests: int) -> bool:
    phases = [one for fault in faults.items() for one in (("well", nullcontext), fault)]
    phases += [("well", nullcontext)] * (10 - len(phases))
    answers: list[dict[str, Any]] = []
    print(f"{'':32}{'requests':>9}{'by skill':>9}{'median ms':>10}{'most ms':>9}{'most waited':>12}")
    with ThreadPoolExecutor(WORKERS) as pool:
        for name, fault in phases:
            with fault():
                orders = range(1000 + len(answers), 1000 + len(answers) + requests // 10)
                given = list(pool.map(server.ask, paced(orders)))
            seconds, waited = [answer["seconds"] for answer in given], max(answer["waited"] for answer in given)
            times = f"{1000 * statistics.median(seconds):10.0f}{1000 * max(seconds):9.0f}{1000 * waited:12.0f}"
            print(f"{name:32}{len(given):9}{sum(bool(answer['skill']) for answer in given):9}{times}", flush=True)
            answers += given
    wanted, started = [answer["run_id"] for answer in answers], time.monotonic()
    with suppress(AssertionError):
        eventually(lambda: set(wanted) <= set(recorded()), 120)
    logged = recorded()
    counts = {
        "without the rule": sum(not answer["had_the_rule"] for answer in answers),
        "with wrong or doubled writes": sum(not has_right_writes(answer) for answer in answers),
        "not recorded exactly once": sum(logged.count(run_id) != 1 for run_id in wanted),
        "that waited over 200 ms": sum(answer["waited"] > 0.2 for answer in answers),
    }
    print(f"Of {len(answers):,} requests, {time.monotonic() - started:.0f} s after the last:")
    print("\n".join(f"  {number} {what}" for what, number in counts.items()))
    for answer in (answer for answer in answers if answer["waited"] > 0.2):
        number = [one["order"] for one in answers if one["worker"] == answer["worker"]].index(answer["order"]) + 1
        print(f"    {1000 * answer['waited']:.0f} ms, as its worker's request {number}")
    for run_id in wanted[:: requests // 10]:
        feedback(run_id, good=True)
    return not any(counts.values())


def recorded() -> list[str]:
    with Home.of(Settings()).engine.connect() as connection:
        return list(connection.scalars(select(events.c.about).filter_by(kind="episode")))


def main(kind: str = "sqlite", requests: str = "2000") -> int:
    with tempfile.TemporaryDirectory() as folder:
        database = Postgres() if kind == "postgres" else None
        os.environ |= SETTINGS | {"EVOMAGENTIC_HOME": f"{folder}/home"}
        os.environ |= {"EVOMAGENTIC_DATABASE": database.url} if database else {}
        server = None
        try:
            teach()
            server = WebServer(Path(folder), "gunicorn", WORKERS)
            return not soak(server, postgres_faults(database) if database else sqlite_faults(server), int(requests))
        finally:
            if server:
                server.kill()
            if database:
                database.remove()


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
