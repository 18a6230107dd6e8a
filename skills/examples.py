"""Solved tasks that skills are made from and tested on, and the users' corrections that put them in doubt."""

import re
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass
from pathlib import PurePosixPath
from typing import Any

from sqlalchemy import ColumnElement, Row, delete, func, insert, select, update

from evomagentic.backends.folders import content_of
from evomagentic.backends.storage.derivations import derive, derived
from evomagentic.backends.storage.home import Home
from evomagentic.backends.storage.run_folders import MADE
from evomagentic.backends.storage.tables import runs, skill_examples
from evomagentic.core.clipping import clip
from evomagentic.core.episode import FACT_ID, SKILL_ID, Episode, LogEvent, Outcome
from evomagentic.core.learner import Store
from evomagentic.core.ledgers import ASSISTANT, BUILT_IN_AGENTS, OUTRIGHT
from evomagentic.core.redaction import REDACTED, redact
from evomagentic.core.trace import Trace
from evomagentic.skills.made_files import contents_of
from evomagentic.skills.running import read_attachments
from evomagentic.skills.skill import LARGEST_FILES, Case, Contents
from evomagentic.skills.wording import DeclinedError

ROUTED = "A model picked this function for the request's new wording."
"""The first line of a turn's `work` if a model picked the skill."""

_LONGEST_ANSWER = 4000
_LOCAL_TOOLS = re.compile(r"\w+_files?|run_python|run_shell|view_image|hand_over")
_OWN_AGENTS = (*BUILT_IN_AGENTS, ASSISTANT, OUTRIGHT)
_c = skill_examples.c


@dataclass(frozen=True)
class SolvedTask:
    case: Case
    event: int
    confirmed: bool
    facts: tuple[str, ...]
    program: str
    proven: bool
    """Whether `program` gave the verified answer. One that did not may still have had the right method."""
    programs: tuple[str, ...] = ()
    """For a run that made files: all of its programs that ran without error."""


class Examples:
    """One subject's solved tasks. Their files stay in the runs' folders until a skill needs them.

    A row is a `hit` if a skill answered it well, and `reviewed` once the librarian has seen it. It `corrects` if a user
    marked the answer as wrong, and `restates` if they also added a note. `refuted` is a skill's answer that was wrong.
    """

    def __init__(self, store: Store, home: Home) -> None:
        self._connection = store.connection
        self._home = home
        self._scope = {"namespace": store.namespace, "subject": store.subject}

    def apply(self, event: LogEvent) -> None:
        """Store, replace or delete a run's example, according to its latest outcome."""
        episode, outcome = event.episode, event.outcome
        if episode and not episode.typing.id:  # Only the graph's own runs have a type, and become examples.
            return
        program = _last_program(episode, event.trace) if episode and event.trace else self._earlier_program(episode)
        for run_id in (*event.forgotten, *([episode.run_id] if episode else [])):
            self._connection.execute(delete(skill_examples).filter_by(run_id=run_id))
        if not (episode and outcome):
            return
        # A wrong answer is kept only if a skill gave it, or has this run as a test.
        vouched = episode.used.skill or any(map(SKILL_ID.fullmatch, derived(self._connection, [episode.run_id])))
        refuted = episode.answer if vouched and outcome.confirmed and not outcome.good else None
        corrects = outcome.source == "feedback" and not outcome.good and bool(outcome.note or refuted)
        answer = outcome.answer or (episode.answer if outcome.good else "")
        body = _answer_body(episode, program, answer, outcome) if answer or refuted else {}
        if event.trace and (outcome.good or refuted) and self._only_made_files(episode, event.trace):
            body = _chore_body(episode, event.trace, outcome)
            derive(self._connection, episode.run_id, program_id(episode.run_id))
        body |= {"today": f"{event.trace.time:%Y-%m-%d}"} if body and event.trace else {}
        body |= {"routed": True} if body and is_routed(episode) else {}
        if body or corrects:
            hit = bool(episode.used.skill) and outcome.good
            row = insert(skill_examples).values(**self._scope, run_id=episode.run_id, type=episode.typing.id, body=body)
            row = row.values(event=event.number, hit=hit, reviewed=hit and not body.get("routed"), refuted=refuted)
            self._connection.execute(row.values(corrects=corrects, restates=corrects and bool(outcome.note)))

    def _only_made_files(self, episode: Episode, trace: Trace) -> bool:
        """Whether a function could have done all that the run did, from its text and attachments alone."""
        if not trace.files or trace.history or outside_help(episode, trace):
            return False
        task = self._connection.scalar(select(runs.c.task).filter_by(id=episode.run_id))
        return bool(task and not task.get("workspace") and not task.get("check"))

    def _earlier_program(self, episode: Episode | None) -> str:
        """The program in a run's existing row. Runs from before format 5 have no trace to read it from."""
        body = self._connection.scalar(select(_c.body).filter_by(run_id=episode.run_id)) if episode else None
        return str((body or {}).get("program", ""))

    def bodies(self, types: Collection[str] | None, limit: int) -> list[Row[Any]]:
        """The latest rows of these types or of all, without reading any file."""
        return [row for row in self._rows(limit, *([_c.type.in_(types)] if types else [])) if row.body]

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

    def of(self, types: Collection[str], limit: int, hits: bool = False) -> list[SolvedTask]:
        """The examples of these types, the latest first, except any that a user's later note may have made wrong."""
        since = _c.event >= self.last_event(types, restates=True)
        return self._read(limit, _c.type.in_(types), since, *([] if hits else [~_c.hit]))

    def picked(self, types: Collection[str], limit: int) -> list[SolvedTask]:
        """Confirmed answers of a skill that a model picked for a new wording."""
        found = self._read(limit, _c.type.in_(types), _c.hit, _c.body["routed"].as_boolean().is_(True))
        return [example for example in found if example.confirmed]

    def remain(self, cases: Collection[Case]) -> bool:
        """Whether all of the cases' runs still exist. A user may have had one forgotten during drafting."""
        wanted = {case.run_id for case in cases if case.run_id}
        return set(self._connection.scalars(select(runs.c.id).where(runs.c.id.in_(wanted)))) == wanted

    def foreign(self, types: Collection[str], limit: int) -> list[SolvedTask]:
        """Examples of other types that have a confirmed answer."""
        return [example for example in self._read(limit, _c.type.not_in(types)) if example.confirmed]

    def refuted(self, types: Collection[str], limit: int) -> list[Case]:
        """Tasks with the wrong answer that a skill gave to them."""
        rows = self._rows(limit, _c.type.in_(types), _c.refuted.is_not(None))
        return [example.case for row in rows if (example := self._loaded(row, row.refuted))]

    def _rows(self, limit: int, *conditions: ColumnElement[bool]) -> Sequence[Row[Any]]:
        query = select(skill_examples).filter_by(**self._scope).where(*conditions).order_by(_c.event.desc())
        return self._connection.execute(query.limit(limit)).all()

    def _read(self, limit: int, *conditions: ColumnElement[bool]) -> list[SolvedTask]:
        return [found for row in self._rows(limit, *conditions) if (found := self._loaded(row, row.body.get("answer")))]

    def _loaded(self, row: Row[Any], answer: str | None) -> SolvedTask | None:
        """Read a row's example with its files. None if they are gone, are too large for a test, or hold a secret."""
        if not (body := row.body) or not answer:
            return None
        paths = self._home.attachments(body["folder"], body["attachments"])
        try:
            files = read_attachments({path.name: path for path in paths}, LARGEST_FILES)
        except DeclinedError:
            return None
        made = made_by(self._home, row.run_id, body.get("made", ()))
        if made is None or any(map(holds_a_secret, files.values())):
            return None
        today, programs = body.get("today", ""), tuple(body.get("programs", ()))
        try:
            case = Case(task=body["task"], files=files, answer=answer, made=made, today=today, run_id=row.run_id)
        except ValueError:
            return None
        facts = tuple(body["facts"])
        return SolvedTask(case, row.event, body["confirmed"], facts, body["program"], body["proven"], programs)


def fact_ids(memories: Iterable[str]) -> tuple[str, ...]:
    """The ids of the user's facts among the memories that a run was given."""
    return tuple(sorted(filter(FACT_ID.fullmatch, memories)))


def program_id(run_id: str) -> str:
    """The id under which a run's program is shown to later runs, so that forgetting the run reaches them too."""
    return f"p{run_id[1:12]}"


def holds_a_secret(content: bytes) -> bool:
    return redact(text := content.decode(errors="replace")) != text


def is_routed(episode: Episode) -> bool:
    """Whether a model picked the skill that answered."""
    return any(turn.agent == OUTRIGHT and turn.work.startswith(ROUTED) for turn in episode.transcript.turns)


def outside_help(episode: Episode, trace: Trace) -> str | None:
    """Name the first tool or agent that gave the run something a skill could not get, such as a web search."""
    calls = (call.name for call in trace.calls if not (call.built_in and _LOCAL_TOOLS.fullmatch(call.name)))
    agents = (turn.agent for turn in episode.transcript.turns if turn.agent not in _OWN_AGENTS)
    return next(calls, None) or next(agents, None)


def asked_for(trace: Trace) -> list[str]:
    """The made files that the request or the reply names, or all if they name none. The rest are intermediate."""
    named = [name for name in trace.files if PurePosixPath(name).name in f"{trace.request}\n{trace.reply}"]
    return named or list(trace.files)


def made_by(home: Home, run_id: str, names: Sequence[str]) -> dict[str, Contents] | None:
    """The contents of files that a run made, as they were when it ended. None if any copy is missing."""
    if not names:
        return {}
    home.folders.fetch(run_id)
    found = {name: content_of((home.folder(run_id) / MADE).resolve(), name) for name in names}
    made = {name: contents_of(name, data) for name, data in found.items() if isinstance(data, bytes)}
    return made if len(made) == len(names) else None


def programs_of(episode: Episode, trace: Trace) -> list[str]:
    """A run's programs that ran without error, except the tester's, which only worked on a copy."""
    turns = {turn.number for turn in episode.transcript.turns if turn.ok}
    done = (one for one in trace.programs if one.ok and one.turn in turns and one.agent != "tester")
    return [program.code for program in done if REDACTED not in program.code]


def _last_program(episode: Episode, trace: Trace) -> str:
    """The last program that ran without error in a successful turn. Empty if it held a secret."""
    turns = {turn.number for turn in episode.transcript.turns if turn.ok}
    programs = [program.code for program in trace.programs if program.ok and program.turn in turns]
    return programs[-1] if programs and REDACTED not in programs[-1] else ""


def _answer_body(episode: Episode, program: str, answer: str, outcome: Outcome) -> dict[str, Any]:
    """The example of a run that gave an answer. Empty unless a function could have given it, and it is believed."""
    # The critic's verdict counts only for an answer that a program computed.
    believed = outcome.confirmed or (outcome.good and program and not episode.used.skill)
    if not (episode.standalone and believed and len(answer) <= _LONGEST_ANSWER) or REDACTED in episode.task + answer:
        return {}
    return _body(episode, outcome, answer, program)


def _chore_body(episode: Episode, trace: Trace, outcome: Outcome) -> dict[str, Any]:
    """The example of a run that made files."""
    if REDACTED in episode.task or (episode.used.skill and not outcome.confirmed):
        return {}
    answer = clip(episode.answer, _LONGEST_ANSWER) if outcome.good else ""
    return _body(episode, outcome, answer) | {"programs": programs_of(episode, trace), "made": asked_for(trace)}


def _body(episode: Episode, outcome: Outcome, answer: str, program: str = "") -> dict[str, Any]:
    return {
        **episode.model_dump(include={"task", "folder", "attachments"}),
        "answer": answer,
        "confirmed": outcome.confirmed,
        "facts": list(fact_ids(episode.used.memories)),
        "program": program,
        "proven": outcome.good and bool(program),
    }
