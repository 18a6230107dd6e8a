"""After a run, decide for its type: nothing, a refinement or a new skill."""

from collections.abc import Sequence

from sqlalchemy import delete, insert, select

from evomagentic.backends.storage.tables import skill_attempts
from evomagentic.core.learner import Store, Workshop
from evomagentic.skills import wording
from evomagentic.skills.examples import Example, Examples
from evomagentic.skills.gate import Evidence, RejectedError, answers, gate, taken
from evomagentic.skills.library import Entry, Library
from evomagentic.skills.preconditions import fill, speaks_to
from evomagentic.skills.running import failure
from evomagentic.skills.skill import Case, Skill
from evomagentic.skills.writer import HELD_OUT, Draft, Writer

_MOST_TYPES, _MOST_EXAMPLES, _MOST_CASES, _MOST_ABSORBED = 5, 12, 40, 6
_DECIDED = {"version", "pinned", "deprecated"}


class Librarian:
    def __init__(
        self, store: Store, library: Library, examples: Examples, workshop: Workshop, has_teacher: bool
    ) -> None:
        self._subject = store.subject
        self._library = library
        self._examples = examples
        self._workshop = workshop
        self._has_teacher = has_teacher

    def review(self) -> None:
        """Look at the types that have new examples, until one skill has been made or changed."""
        for name in self._examples.waiting(_MOST_TYPES):
            types = self._library.types([name])
            seen = self._examples.last_event(types)
            changed = self._review(name, types)
            self._examples.mark_reviewed(types, seen)
            self._library.connection.commit()
            if changed:
                return

    def _review(self, name: str, types: set[str]) -> bool:
        examples = self._examples.of(types, _MOST_EXAMPLES)
        # An answer that was given under other facts may not be right under these.
        examples = [example for example in examples if example.facts == examples[0].facts]
        if not examples:
            return False
        known = [entry for entry in self._library.open_to(self._subject) if entry.skill.code]
        related = [e for e in known if types & set(e.skill.types) or speaks_to(e.skill, examples[0].case.task)]
        status = {entry.id: self._library.standing(entry).status for entry in related}
        latest = examples[0].case
        for entry in related:
            if (entry.protected or entry.deprecated) and taken(entry.skill, latest):
                return False  # A person has said how this kind of task is to be done, or that it is not.
        for entry in (entry for entry in related if not entry.protected and status[entry.id] != "deprecated"):
            if status[entry.id] == "suspended" or entry.skill.facts != examples[0].facts:
                if self._reinstate(entry, examples, types):
                    return True
            elif answers(entry.skill, latest, self._workshop):
                return False
            elif self._widen(entry, [example for example in examples if not example.reviewed], types):
                return True
        return self._create(name, types, examples, known)

    def _reinstate(self, entry: Entry, examples: Sequence[Example], types: set[str]) -> bool:
        """A suspended skill passes again when it gives the answers that were verified since the correction."""
        since = self._examples.last_event(types, corrects=True)
        later = [case for e in examples if e.event >= since and e.confirmed and (case := taken(entry.skill, e.case))]
        if len(later) < HELD_OUT:
            return False
        cases = [*self._library.cases(entry), *(case.model_copy(update={"held_out": True}) for case in later)]
        skill = entry.skill.model_copy(update={"facts": examples[0].facts})
        return self._submit(Draft(skill, tuple(cases[-_MOST_CASES:])), entry, types, inherits=False)

    def _widen(self, entry: Entry, examples: Sequence[Example], types: set[str]) -> bool:
        """The code may be right for a task that its preconditions declined. Then that task becomes a test."""
        cases = self._library.cases(entry)
        added = self._absorbed(entry.skill, cases, examples) if len(cases) < _MOST_CASES else []
        return bool(added) and self._submit(Draft(entry.skill, (*cases, *added)), entry, types, inherits=True)

    def _absorbed(self, skill: Skill, cases: Sequence[Case], examples: Sequence[Example]) -> list[Case]:
        tested = {word for case in cases for word in wording.TOKEN.findall(case.task.casefold())}
        added = []
        for example in [e for e in examples if e.case.run_id not in {case.run_id for case in cases}][:_MOST_ABSORBED]:
            case = example.case
            # A condition that happened to change nothing this time, or an answer that is easily hit, proves nothing.
            if (
                not example.confirmed
                or wording.QUALIFIERS.intersection(wording.TOKEN.findall(case.task.casefold())) - tested
            ):
                continue
            arguments = wording.bound(case.task, skill.parameters, skill.preconditions)
            if arguments is None and case.answer.casefold() not in ("0", "1", "yes", "no", "true", "false", "none"):
                arguments = fill(skill, case.task, self._workshop)
            if arguments is not None:
                case = case.model_copy(update={"arguments": arguments, "held_out": True})
                added += [] if failure(skill.code, case, self._workshop) else [case]
        return added

    def _create(self, name: str, types: set[str], examples: Sequence[Example], known: Sequence[Entry]) -> bool:
        writer, count = Writer(examples, self._workshop, self._has_teacher), self._examples.count(types)
        failures, tried_at = self._attempts(types)
        if not writer.ready or (failures and count < tried_at + 2**failures):
            return False
        # Counted first, so that an attempt that a budget or a crash cuts short backs off too.
        self._note_attempt(name, types, failures + 1, count)
        for draft in writer.drafts():
            skill = draft.skill.model_copy(update={"types": (name,), "facts": examples[0].facts})
            old = next((e for e in known if not e.protected and any(taken(e.skill, c) for c in draft.cases)), None)
            restated = old and self._examples.last_event(types, restates=True) > old.since_event
            inherits = bool(old and not restated and old.skill.facts == skill.facts)
            if self._submit(Draft(skill, draft.cases), old, types, inherits):
                self._note_attempt(name, types, 0, count)
                return True
        self._workshop.say(f"No skill could be written for the type {name} yet.")
        return False

    def _submit(self, draft: Draft, old: Entry | None, types: set[str], inherits: bool) -> bool:
        """The same skill under a new name is a new version of the old one."""
        library, skill, cases = self._library, draft.skill, list(draft.cases)
        inherited = library.cases(old) if old and inherits else []
        if old:
            skill = skill.model_copy(
                update={"name": old.skill.name, "types": tuple(sorted({*old.skill.types, *skill.types}))}
            )
            cases += self._carried_over(skill, cases, inherited)
        others = [entry for entry in library.open_to(self._subject) if entry.id != (old and old.id)]
        verified = self._examples.of(types, _MOST_EXAMPLES, hits=True)
        evidence = Evidence(
            held_out=HELD_OUT,
            verified=[example.case for example in verified if example.confirmed and example.facts == skill.facts],
            foreign=[example.case for example in self._examples.foreign(types, _MOST_EXAMPLES)],
            inherited=inherited,
            rivals=[entry.skill for entry in others if library.standing(entry).status == "active"],
        )
        try:
            skill, review = gate(skill, cases, evidence, self._workshop)
        except RejectedError as error:
            self._workshop.say(f"The gate rejected {skill.name}: {error}")
            return False
        if not self._examples.remain(cases) or (old and not _unchanged(old, library.get(old.id))):
            return False  # A run was forgotten, or the skill was pinned or edited, in the meantime.
        entry = (
            library.refine(old.id, skill, cases, review, False)
            if old
            else library.add(self._subject, skill, cases, review, False)
        )
        library.connection.commit()
        done = (
            f"Refined the skill {skill.name}, to version {entry.version}"
            if old
            else f"Learned the skill {entry.skill.name}"
        )
        self._workshop.say(f"{done}, with {len(cases)} tests.")
        return True

    def _carried_over(self, skill: Skill, cases: Sequence[Case], inherited: Sequence[Case]) -> list[Case]:
        """The old version's tests, with their arguments as the new code takes them."""
        known = skill.preconditions.model_copy(update={"wordings": wording.wordings_of(cases), "neutral": ()})
        carried = []
        for case in (case for case in inherited if case.run_id not in {own.run_id for own in cases}):
            arguments = wording.bound(case.task, skill.parameters, known)
            if arguments is None:
                arguments = fill(skill, case.task, self._workshop)
            if arguments is not None:
                carried.append(case.model_copy(update={"arguments": arguments}))
        return carried

    def _attempts(self, types: set[str]) -> tuple[int, int]:
        """The failures in a row, and how many examples there were at the last."""
        c = skill_attempts.c
        query = select(c.failures, c.examples).filter_by(**self._scope).where(c.type.in_(types))
        row = self._library.connection.execute(query.order_by(c.examples.desc())).first()
        return (row.failures, row.examples) if row else (0, 0)

    def _note_attempt(self, name: str, types: set[str], failures: int, examples: int) -> None:
        connection = self._library.connection
        connection.execute(delete(skill_attempts).filter_by(**self._scope).where(skill_attempts.c.type.in_(types)))
        connection.execute(
            insert(skill_attempts).values(**self._scope, type=name, failures=failures, examples=examples)
        )
        connection.commit()

    @property
    def _scope(self) -> dict[str, str]:
        return {"namespace": self._library.namespace, "subject": self._subject or ""}


def _unchanged(before: Entry, now: Entry | None) -> bool:
    return now is not None and now.model_dump(include=_DECIDED) == before.model_dump(include=_DECIDED)
