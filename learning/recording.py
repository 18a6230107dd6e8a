"""Record a hosted run without waiting for the database. What it cannot take now is queued, and stored when it can.

The queue is a folder in the home, so any process on the machine can store a run that another left there.
"""

import hashlib
import logging
from collections import deque
from contextlib import suppress
from pathlib import Path

from pydantic import TypeAdapter, ValidationError
from sqlalchemy.exc import IntegrityError

from evomagentic.backends.folders import write_whole
from evomagentic.backends.storage.database import repeatable
from evomagentic.backends.storage.home import Home
from evomagentic.backends.storage.log import Log
from evomagentic.core.concurrency import after_fork
from evomagentic.core.errors import StorageError
from evomagentic.learning.hosted_runs import HostedRun

_MOST_IN_MEMORY = 10_000
_JSON = TypeAdapter(HostedRun)
_in_memory: dict[Path, deque[tuple[str, HostedRun]]] = {}
"""The runs that a full disk kept out of each queue's folder, with their namespaces."""
after_fork(_in_memory.clear)


def record(home: Home, namespace: str, run: HostedRun) -> None:
    """Store a finished run, or queue it. The `StorageError` that made it wait is raised once it is safely queued."""
    try:
        _store(home, namespace, run)
    except StorageError:
        queue(home, namespace, run)
        raise


def queue(home: Home, namespace: str, run: HostedRun) -> None:
    name = f"{run.trace.time.timestamp():017.6f}-{run.trace.run_id}.json"
    try:
        write_whole(
            _folder(home) / name, b"%s\n%s" % (namespace.encode().hex().encode(), _JSON.dump_json(run.redacted()))
        )
    except OSError:
        _in_memory.setdefault(_folder(home), deque(maxlen=_MOST_IN_MEMORY)).append((namespace, run))


def store_queued(home: Home) -> set[str]:
    """Store the runs that are waiting, and return their namespaces. It raises `StorageError` while they cannot be."""
    namespaces, held = set(), _in_memory.get(_folder(home), deque())
    for path in sorted(_folder(home).glob("*.json")):
        try:
            namespace, _, body = path.read_bytes().partition(b"\n")
            waiting = bytes.fromhex(namespace.decode()).decode(), _JSON.validate_json(body)
        except FileNotFoundError:
            continue  # Another process has stored it.
        except (ValidationError, ValueError) as error:
            logging.getLogger("evomagentic").warning("The queued run %s is damaged, and is dropped: %s", path, error)
        else:
            namespaces.add(_store_late(home, *waiting))
        path.unlink(missing_ok=True)
    for waiting in held.copy():
        namespaces.add(_store_late(home, *waiting))
        with suppress(ValueError):  # Another thread has stored it.
            held.remove(waiting)
    return namespaces


def _store_late(home: Home, namespace: str, run: HostedRun) -> str:
    """A subject that has been forgotten meanwhile stays so."""
    subject, started = run.trace.subject or "", run.trace.time.timestamp()
    if Log(home.engine, namespace).forgotten_at([subject]).get(subject, 0) < started:
        _store(home, namespace, run)
    return namespace


@repeatable
def _store(home: Home, namespace: str, run: HostedRun) -> None:
    with suppress(IntegrityError), home.engine.begin() as connection:  # It is there already.
        run.store(connection, Log(home.engine, namespace))


def _folder(home: Home) -> Path:
    """One folder may serve several PostgreSQL databases, and a SQLite one besides."""
    return home.path / "queue" / (hashlib.sha256(home.database.name.encode()).hexdigest()[:12] if home.shared else "")
