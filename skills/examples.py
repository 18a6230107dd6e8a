"""Solved tasks that skills are made from and tested on, and the users' corrections that put them in doubt."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import Any

from sqlalchemy import ColumnElement, Row, delete, func, insert, select, update

from evomagentic.backends.storage.derivations import derived
from evomagentic.backends.storage.home import Home
from evomagentic.backends.storage.tables import runs, skill_examples
from evomagentic.core.episode import FACT_ID, SKILL_ID, Episode, LogEvent, Outcome
from evomagentic.core.learner import Store
from evomagentic.core.redaction import REDACTED, redact
from evomagentic.core.trace import Trace
from evomagentic.skills.skill import LARGEST_FILES, Case

_LONGEST_ANSWER = 4000
_c = skill_examples.c


@dataclass(frozen=True)
class Example:
    case: Case
    event: int
    confirmed: bool
    facts: tuple[str, ...]
    program: str
    proven: bool
    """The program gave the verified answer. One that did not may still have had the right method."""


class Examples:
    """Those of one namespace and subject. Their files stay in their runs' folders until a skill needs them."""

    def __init__(self, store: Store, home: Home) -> None:
        self._connection = store.connection
        self._home = home
        self._scope = {"namespace": store.namespace, "subject": store.subject}

    def apply(self, event: LogEvent) -> None:
        episode, outcome = event.episode, event.outcome
        program = _program(episode, event.trace) if episode and event.trace else self._earlier_program(episode)
        for run_id in (*event.forgotten, *([episode.run_id] if episode else [])):
            self._connection.execute(delete(skill_examples).filter_by(run_id=run_id))
        if not (episode and outcome and episode.typing.id):
            return
        # The answer was a skill's, or has become one's test.
        vouched = episode.used.skill or any(map(SKILL_ID.fullmatch, derived(self._connection, [episode.run_id])))
        refuted = episode.answer if vouched and outcome.confirmed and not outcome.good else None
        corrects = outcome.source == "feedback" and not outcome.good and bool(outcome.note or refuted)
        answer = outcome.answer or (episode.answer if outcome.good else "")
        body = _body(episode, program, answer, outcome) if answer or refuted else {}
        if body or corrects:
            hit = bool(episode.used.skill) and outcome.good
            flags = {"hit": hit, "reviewed": hit, "corrects": corrects, "restates": corrects and bool(outcome.note)}
            row = {"run_id": episode.run_id, "type": episode.typing.id, "event": event.number, "refuted": refuted}
            self._connection.execute(insert(skill_examples).values(**self._scope, **row, **flags, body=body))

    def _earlier_program(self, episode: Episode | None) -> str:
        """A run from before format 5 has no trace."""
        body = self._connection.scalar(select(_c.body).filter_by(run_id=episode.run_id)) if episode else None
        return str((body or {}).get("program", ""))

    def waiting(self, limit: int) -> list[str]:
        """The types with examples that the librarian has not seen, the latest first."""
        query = select(_c.type).filter_by(**self._scope, reviewed=False).group_by(_c.type)
        return list(self._connection.scalars(query.order_by(func.max(_c.event).desc()).limit(limit)))

    def mark_reviewed(self, types: Collection[str], up_to: int) -> None:
        statement = update(skill_examples).filter_by(**self._scope).where(_c.type.in_(types), _c.event <= up_to)
        self._connection.execute(statement.values(reviewed=True))

    def last_event(self, types: Collection[str], **flags: bool) -> int:
        query = select(func.max(_c.event)).filter_by(**self._scope, **flags).where(_c.type.in_(types))
        return self._connection.scalar(query) or 0

    def count(self, types: Collection[str]) -> int:
        query = select(func.count()).select_from(skill_examples).filter_by(**self._scope, hit=False)
        return self._connection.scalar(query.where(_c.type.in_(types))) or 0

    def of(self, types: Collection[str], limit: int, hits: bool = False) -> list[Example]:
        """The latest first. Answers from before a user's last note on the type may no longer be right."""
        since = _c.event >= self.last_event(types, restates=True)
        return self._read(limit, _c.type.in_(types), since, *([] if hits else [~_c.hit]))

    def remain(self, cases: Collection[Case]) -> bool:
        """Whether none of their runs has been forgotten."""
        wanted = {case.run_id for case in cases if case.run_id}
        return set(self._connection.scalars(select(runs.c.id).where(runs.c.id.in_(wanted)))) == wanted

    def foreign(self, types: Collection[str], limit: int) -> list[Example]:
        """With a confirmed answer."""
        return [example for example in self._read(limit, _c.type.not_in(types)) if example.confirmed]

    def refuted(self, types: Collection[str], limit: int) -> list[Case]:
        """Tasks with the wrong answer that a skill gave to them."""
        rows = self._rows(limit, _c.type.in_(types), _c.refuted.is_not(None))
        return [example.case for row in rows if (example := self._loaded(row, row.refuted))]

    def _rows(self, limit: int, *conditions: ColumnElement[bool]) -> Sequence[Row[Any]]:
        query = select(skill_examples).filter_by(**self._scope).where(*conditions).order_by(_c.event.desc())
        return self._connection.execute(query.limit(limit)).all()

    def _read(self, limit: int, *conditions: ColumnElement[bool]) -> list[Example]:
        return [found for row in self._rows(limit, *conditions) if (found := self._loaded(row, row.body.get("answer")))]

    def _loaded(self, row: Row[Any], answer: str | None) -> Example | None:
        """None if its files are gone, are too large for a test, or hold a secret."""
        if not (body := row.body) or not answer:
            return None
        paths = self._home.attachments(body["folder"], body["attachments"])
        if not all(path.is_file() and not path.is_symlink() for path in paths):
            return None
        if sum(path.stat().st_size for path in paths) > LARGEST_FILES:
            return None
        files = {path.name: path.read_bytes() for path in paths}
        if any(redact(text) != text for text in (content.decode(errors="replace") for content in files.values())):
            return None
        try:
            case = Case(task=body["task"], files=files, answer=answer, run_id=row.run_id)
        except ValueError:
            return None
        about = (body["confirmed"], tuple(body["facts"]), body["program"], body["proven"])
        return Example(case, row.event, *about)


def _program(episode: Episode, trace: Trace) -> str:
    """The last that ran well, in a turn that did."""
    turns = {turn.number for turn in episode.transcript.turns if turn.ok}
    programs = [program.code for program in trace.programs if program.ok and program.turn in turns]
    return programs[-1] if programs and REDACTED not in programs[-1] else ""


def _body(episode: Episode, program: str, answer: str, outcome: Outcome) -> dict[str, Any]:
    """Empty unless a function could have given the answer, and there is reason to believe the answer."""
    good, confirmed = outcome.good, outcome.confirmed
    # The critic's word counts only for what a program computed.
    believed = confirmed or (good and program and not episode.used.skill)
    if not (episode.standalone and believed and len(answer) <= _LONGEST_ANSWER) or REDACTED in episode.task + answer:
        return {}
    return {
        **episode.model_dump(include={"task", "folder", "attachments"}),
        "answer": answer,
        "confirmed": confirmed,
        "facts": sorted(filter(FACT_ID.fullmatch, episode.used.memories)),
        "program": program,
        "proven": good and bool(program),
    }
