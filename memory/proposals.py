"""Proposed rules. A note on one subject's run reaches the others only after a person has approved one of these."""

import re
import secrets
import time
from collections.abc import Sequence
from typing import Any, Literal

from pydantic import BaseModel
from sqlalchemy import ColumnElement, Connection, delete, exists, insert, select, update

from evomagentic.backends.storage.tables import confirmed_runs, facts, proposal_sources, proposals
from evomagentic.core.episode import LogEvent
from evomagentic.core.words import word_overlap

_ALIKE, _MOST_COMPARED = 0.8, 200
_c, _s = proposals.c, proposal_sources.c


class Proposal(BaseModel, frozen=True):
    """A rule that waits for a person, or that a person has approved or rejected."""

    id: str
    """A new wording gets a new id, so that what is approved is what was read."""
    text: str
    """Empty until the teacher has worded it, if it comes from failures that have no note."""
    state: Literal["waiting", "approved", "rejected"] = "waiting"
    drafted: bool = False
    """Whether the teacher wrote the text. Otherwise it is a note, word for word."""
    read: tuple[str, ...] = ()
    """The runs that the teacher was shown, any of which it may quote."""
    steps: dict[str, int] = {}
    """For each failed run that the teacher read, the index of the message at which it went wrong."""
    changed: dict[str, bool | None] = {}
    """For each run that it was tried on, whether it changed that step. None if the run could not be replayed."""
    tested: bool = False
    contradicts: tuple[str, ...] = ()
    """The ids of the rules in force that it contradicts, in the teacher's view."""
    rule: str | None = None
    """Once it is approved, the id of its rule."""


def new_id() -> str:
    return f"r{secrets.token_hex(6)[1:]}"


def same_but_for_numbers(a: str, b: str) -> bool:
    return word_overlap(re.sub(r"\d+", "0", a), re.sub(r"\d+", "0", b)) >= _ALIKE


def says_the_same(a: str, b: str) -> bool:
    return same_but_for_numbers(a, b) and re.findall(r"\d+", a) == re.findall(r"\d+", b)


class Proposals:
    """One namespace's proposals, and their sources: the notes and the failed runs that each was made from."""

    def __init__(self, connection: Connection, namespace: str) -> None:
        self._connection = connection
        self._namespace = namespace

    def where(self, *conditions: ColumnElement[bool], limit: int | None = None) -> list[Proposal]:
        """The proposals that meet the conditions, newest first."""
        query = select(_c.body).where(_c.namespace == self._namespace, *conditions).order_by(_c.time.desc())
        return [Proposal(**body) for body in self._connection.scalars(query.limit(limit))]

    def sources(self, proposal: Proposal) -> Sequence[Any]:
        """A proposal's sources, newest first: `run_id`, `note`, and the run's `good`, `kind`, `rules`, `answer`."""
        run = confirmed_runs.c
        query = select(_s.source, _s.run_id, facts.c.text.label("note"), run.good, run.kind, run.rules, run.answer)
        query = query.outerjoin(facts, facts.c.id == _s.source).outerjoin(confirmed_runs, run.run_id == _s.run_id)
        return self._connection.execute(query.where(_s.proposal == proposal.id).order_by(facts.c.event.desc())).all()

    def gather_notes(self) -> None:
        """Make each new note on a caller's run a proposal, or a source of the one that says the same."""
        new = select(facts.c.id, facts.c.text, facts.c.run_id).filter_by(namespace=self._namespace, confirmed=True)
        new = new.where(facts.c.run_id.is_not(None), facts.c.subject.is_not(None))
        notes = self._connection.execute(new.where(~exists().where(_s.source == facts.c.id)).order_by(facts.c.event))
        known: dict[str, str] | None = None
        for note in notes.all():
            known = self._wordings() if known is None else known
            latest = list(known.items())[-_MOST_COMPARED:]
            if same := next((name for text, name in reversed(latest) if says_the_same(text, note.text)), None):
                self._link(same, {note.id: note.run_id})
                for proposal in self.where(_c.id == same, _c.state == "waiting"):
                    self.save(proposal.model_copy(update={"tested": False}))
            else:
                known[note.text] = self.add(Proposal(id=new_id(), text=note.text), {note.id: note.run_id})

    def _wordings(self) -> dict[str, str]:
        """The latest texts of proposals and of their notes, with the proposals' ids."""
        notes = select(facts.c.text, _s.proposal).join(proposal_sources, _s.source == facts.c.id)
        notes = notes.where(facts.c.namespace == self._namespace).order_by(facts.c.event.desc()).limit(_MOST_COMPARED)
        texts = {row.text: row.proposal for row in reversed(self._connection.execute(notes).all())}
        return texts | {proposal.text: proposal.id for proposal in reversed(self.where(limit=_MOST_COMPARED // 2))}

    def add(self, proposal: Proposal, sources: dict[str, str]) -> str:
        """Store a proposal. `sources` maps the id of each note or failed run to its run's id."""
        row = {"id": proposal.id, "namespace": self._namespace, "state": proposal.state, "time": time.time()}
        self._connection.execute(insert(proposals).values(**row, body=proposal.model_dump(mode="json")))
        self._link(proposal.id, sources)
        return proposal.id

    def save(self, proposal: Proposal) -> bool:
        """Update a waiting proposal. Returns False, and changes nothing, if it has been settled or withdrawn."""
        statement = update(proposals).filter_by(id=proposal.id, state="waiting")
        values = {"state": proposal.state, "body": proposal.model_dump(mode="json")}
        return bool(self._connection.execute(statement.values(values)).rowcount)

    def merge(self, proposal: Proposal, into: str) -> None:
        self._connection.execute(update(proposal_sources).filter_by(proposal=proposal.id).values(proposal=into))
        self._connection.execute(delete(proposals).filter_by(id=proposal.id))

    def release(self, proposal: Proposal, run_ids: Sequence[str]) -> None:
        """Unlink failed runs that the rule does not explain, so that they can lead to another proposal."""
        self._connection.execute(delete(proposal_sources).filter_by(proposal=proposal.id).where(_s.source.in_(run_ids)))

    def withdraw(self, event: LogEvent) -> None:
        """Delete each proposal that has a forgotten or overturned source. Its other sources are gathered again later.

        An approved proposal is deleted only when its rule is forgotten.
        """
        ids, outcome, previous = list(event.forgotten), event.outcome, event.previous
        if event.episode and previous and not (outcome and outcome.good == previous.good):
            ids.append(event.episode.run_id)
        statement = delete(proposal_sources).where(_s.source.in_(ids) | _s.run_id.in_(ids)).returning(_s.proposal)
        touched = self.where(_c.id.in_(set(self._connection.scalars(statement))), _c.state != "approved")
        for proposal in self.where() if event.forgotten else ():
            if not set(ids).isdisjoint([proposal.rule] if proposal.rule else proposal.read):
                touched.append(proposal)
        for proposal in touched:
            self._connection.execute(delete(proposal_sources).filter_by(proposal=proposal.id))
            self._connection.execute(delete(proposals).filter_by(id=proposal.id))

    def _link(self, proposal: str, sources: dict[str, str]) -> None:
        for source, run_id in sources.items():
            self._connection.execute(insert(proposal_sources).values(source=source, proposal=proposal, run_id=run_id))
