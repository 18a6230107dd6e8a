"""Choose the tasks that `evolve` may use: no duplicates, and none that the namespace has already learned from."""

import hashlib
import tempfile
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from sqlalchemy import select

from evomagentic.backends.storage.home import Home
from evomagentic.backends.storage.tables import accounts, experiences, graph_nodes, skill_examples
from evomagentic.core.clipping import clip
from evomagentic.core.errors import InputError
from evomagentic.core.redaction import redact
from evomagentic.core.settings import Settings
from evomagentic.evals.benchmarks.protocol import Example
from evomagentic.evals.benchmarks.stream import Stream
from evomagentic.memory.episode_summary import LONGEST_TASK


@dataclass(frozen=True)
class Candidate:
    example: Example
    type: str | None
    has_files: bool


def distinct(stream: Stream) -> dict[str, Candidate]:
    """The stream's tasks without duplicates, keyed by a hash of their text, check and files."""
    found = {}
    for example in stream.examples:
        with tempfile.TemporaryDirectory(prefix="evomagentic-", ignore_cleanup_errors=True) as folder:
            task = stream.prepare(example, Path(folder))
            if example.details.get("has_key") is False and not task.check:
                raise InputError(f"Task {example.id} has no `expected` and no `check`. `evolve` needs one for each.")
            digest, tops = hashlib.sha256(f"{task.text.split()}/{task.check}".encode()), [*task.files, task.workspace]
            for top in filter(None, tops):
                for path in sorted(top.rglob("*")) if top.is_dir() else [top]:
                    digest.update(path.read_bytes() if path.is_file() and ".git" not in path.parts else b"")
        found[digest.hexdigest()] = Candidate(example, task.type, any(tops))
    return found


def unseen(candidates: Sequence[Candidate], home: Home, settings: Settings) -> list[int]:
    """The indexes of the tasks that the namespace has not learned from.

    A task with files always counts as unseen, since memory never holds the answer to such a task.
    """
    scope = {"namespace": settings.namespace, "subject": settings.subject}
    queries = [
        select(accounts.c.account).where(accounts.c.experience.in_(select(experiences.c.id).filter_by(**scope))),
        select(graph_nodes.c.body).filter_by(
            namespace=settings.namespace, subject=settings.subject or "", kind="correction"
        ),
        select(skill_examples.c.body).filter_by(**scope),
    ]
    with home.engine.connect() as connection:
        known = {" ".join(body.get("task", "").split()) for query in queries for body in connection.scalars(query)}

    def is_known(text: str) -> bool:
        return any(" ".join(form.split()) in known for form in (text, clip(text, LONGEST_TASK)))

    return [n for n, one in enumerate(candidates) if one.has_files or not is_known(redact(one.example.text.strip()))]
