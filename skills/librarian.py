"""After a run, decide whether its type of task needs a new skill that computes its answer, or a new version of one.

The cheapest remedy is tried first: the same code with more tests, and only then new code from `writer` or `chores`.
"""

import re
from collections.abc import Iterator, Sequence
from itertools import chain

from evomagentic.backends.storage.tables import skill_uses
from evomagentic.core.clipping import one_line
from evomagentic.core.learner import Store, Workshop
from evomagentic.skills import routing, wording
from evomagentic.skills.attempts import Attempts
from evomagentic.skills.chores import ChoreWriter
from evomagentic.skills.examples import Examples, SolvedTask
from evomagentic.skills.gate import GateEvidence, RejectedError, answers, examine, gate, taken
from evomagentic.skills.library import CALLS_TOOLS, Entry, Library
from evomagentic.skills.preconditions import fill, speaks_to
from evomagentic.skills.running import failure, tested
from evomagentic.skills.skill import Case, Skill
from evomagentic.skills.uses import TRUSTED_AFTER
from evomagentic.skills.writer import HELD_OUT, Draft, Writer

_MOST_TYPES, _MOST_EXAMPLES, _MOST_CASES = 5, 12, 40
_MOST_WITNESSES = 5


class Librarian:
    def __init__(
        self, store: Store, library: Library, examples: Examples, workshop: Workshop, has_teacher: bool
    ) -> None:
        self._subject = store.subject
        self._library = library
        self._examples = examples
        self._workshop = workshop
        self._has_teacher = has_teacher
        self._attempts = Attempts(store.connection, store.namespace, store.subject)

    def review(self) -> None:
        """Look at the types that have new examples, until one skill has been made or changed."""
        for name in self._examples.waiting(_MOST_TYPES):
            types = self._library.types([name])
            # Marked first, so that work that a budget or a fault cuts short is not begun again after every run.
            self._examples.mark_reviewed(types, self._examples.last_event(types))
            self._library.connection.commit()
            if self._learn_picked_wording(types) or self._review(name, types):
                return

    def review_chore(self, name: str) -> None:
        """Draft a skill before a run, if feedback since the last one has confirmed enough runs that made files."""
        types = self._library.types([name])
        latest = self._examples.bodies(types, _MOST_EXAMPLES)
        if any(row.body.get("made") and row.body["confirmed"] and not (row.reviewed or row.hit) for row in latest[:1]):
            self._examples.mark_reviewed(types, latest[0].event)
            self._library.connection.commit()
            self._review(name, types)

    def _learn_picked_wording(self, types: set[str]) -> bool:
        """Add a test in a new wording, if a model picked the skill for it and the user confirmed the answer."""
        library = self._library
        for case in (example.case for example in self._examples.picked(types, _MOST_TYPES)):
            uses = library.uses.where(skill_uses.c.run_id == case.run_id, skill_uses.c.kind == "answered")
            entry = library.get(uses[0].skill) if uses else None
            if not entry or entry.subject != self._subject or entry.pinned or speaks_to(entry.skill, case.task):
                continue
            cases = library.cases(entry)
            if len(cases) >= _MOST_CASES or not library.is_serving(entry):
                continue
            if (picked := routing.pick([entry.skill], case.task, case.files, self._workshop)) is None:
                continue
            cases.append(case.with_arguments(picked[1]).as_held_out())
            skill = entry.skill.model_copy(update={"head_start": library.confirmations(entry)})
            try:
                skill = examine(skill, cases, GateEvidence(), self._workshop)
            except RejectedError:
                continue
            if self._examples.remain(cases) and library.is_unchanged(entry):
                library.refine(entry.id, skill, cases, entry.review, entry.by_person)
                library.connection.commit()
                self._workshop.say(f'The skill {skill.name} now knows the wording "{one_line(case.task, 80)}".')
                return True
        return False

    def _review(self, name: str, types: set[str]) -> bool:
        """Try to make or improve a skill for the latest example of these types. Say whether one was stored."""
        examples = self._examples.of(types, _MOST_EXAMPLES)
        examples = [example for example in examples if bool(example.case.made) == bool(examples[0].case.made)]
        # An answer that was given under other facts may not be right under these.
        examples = [example for example in examples if example.facts == examples[0].facts]
        (failures, tried_at), count = self._attempts.get(types), self._examples.count(types)
        if not examples or (failures and tried_at <= count < tried_at + 2**failures):
            return False
        latest = examples[0].case
        known = [entry for entry in self._library.open_to(self._subject, ~CALLS_TOOLS) if entry.skill.code]
        known = [entry for entry in known if bool(entry.skill.preconditions.makes) == bool(latest.made)]
        related = [entry for entry in known if types & set(entry.skill.types) or speaks_to(entry.skill, latest.task)]
        if any((entry.protected or entry.deprecated) and taken(entry.skill, latest) for entry in related):
            return False  # A person has edited, pinned or retired the skill for this task.
        drafts: list[tuple[Draft, Entry, bool]] = []
        for entry in (entry for entry in related if not entry.protected):
            state = self._library.standing(entry).state
            if state == "paused" or (state == "serving" and entry.skill.facts != examples[0].facts):
                drafts += [(draft, entry, False) for draft in self._reinstated(entry, examples, types)]
            elif state == "serving" and answers(entry.skill, latest, self._workshop):
                return False
            elif state == "serving":
                drafts += [(draft, entry, True) for draft in self._widened(entry, examples)]
        writer = (
            ChoreWriter(examples, self._workshop)
            if latest.made
            else Writer(examples, self._unanswered(examples, known), self._workshop, self._has_teacher)
        )
        active = filter(self._library.is_serving, related)
        writing = writer.ready and not any(
            _lacks_only_wording(entry.skill, self._library.cases(entry), latest, self._workshop) for entry in active
        )
        if not drafts and not writing:
            return False
        self._attempts.put(name, failures + 1, count, types)
        made = self._written(writer, name, types, examples[0].facts, known) if writing else ()
        if any(self._submit(draft, old, types, inherits) for draft, old, inherits in chain(drafts, made)):
            self._attempts.put(name, 0, count, types)
            return True
        why = f", since {writer.fault}" if writer.fault else ""
        self._workshop.say(f'No skill could be written for "{one_line(latest.task, 60)}" yet{why}.')
        return False

    def _unanswered(self, examples: Sequence[SolvedTask], known: Sequence[Entry]) -> list[Case]:
        """The latest example, and the earlier ones that no serving skill takes."""
        active = [entry.skill for entry in known if self._library.is_serving(entry)]
        latest, *earlier = (example.case for example in examples)
        return [latest, *(case for case in earlier if not any(taken(skill, case) for skill in active))]

    def _reinstated(self, entry: Entry, examples: Sequence[SolvedTask], types: set[str]) -> Iterator[Draft]:
        """Propose a paused skill's code again, if it passes the examples that were confirmed after the correction."""
        since = self._examples.last_event(types, corrects=True)
        later = [case for e in examples if e.event >= since and e.confirmed and (case := taken(entry.skill, e.case))]
        if len(later) >= HELD_OUT and not any(failure(entry.skill.code, case, self._workshop) for case in later):
            cases = [*self._library.cases(entry), *(case.as_held_out() for case in later)]
            yield Draft(entry.skill.model_copy(update={"facts": examples[0].facts}), tuple(cases[-_MOST_CASES:]))

    def _widened(self, entry: Entry, examples: Sequence[SolvedTask]) -> Iterator[Draft]:
        """Propose a serving skill's code with more tests, if it is right for a task that it declined."""
        cases = self._library.cases(entry)
        confirmed = [example.case for example in examples if example.confirmed]
        if examples[0].confirmed and len(cases) < _MOST_CASES:
            added = _widening_tests(entry.skill, cases, confirmed, self._workshop)
            yield from [Draft(entry.skill, (*cases, *added))] if added else []

    def _written(
        self, writer: Writer | ChoreWriter, name: str, types: set[str], facts: tuple[str, ...], known: Sequence[Entry]
    ) -> Iterator[tuple[Draft, Entry | None, bool]]:
        """Each new draft, the skill that it would replace, and whether that one's tests still hold."""
        for draft in writer.drafts():
            overlapping = [entry for entry in known if any(taken(entry.skill, case) for case in draft.cases)]
            if any(entry.deprecated for entry in overlapping):
                return
            covered = (e for e in known if types & set(e.skill.types) and self._covers(draft.skill, e))
            old = next((entry for entry in chain(overlapping, covered) if not entry.protected), None)
            restated = old and self._examples.last_event(types, restates=True) > old.since_event
            skill = draft.skill.model_copy(update={"types": (name,), "facts": facts})
            yield Draft(skill, draft.cases), old, bool(old and not restated and old.skill.facts == facts)

    def _covers(self, skill: Skill, entry: Entry) -> bool:
        """Whether new code passes all the tests of a skill that knows other wordings."""
        if entry.deprecated or _signature(skill) != _signature(entry.skill):
            return False
        return not any(failure(skill.code, case, self._workshop) for case in self._library.cases(entry))

    def _submit(self, draft: Draft, old: Entry | None, types: set[str], inherits: bool) -> bool:
        """Put a draft through the gate, and store it: as the next version of `old`, or as a new skill."""
        library, skill, cases = self._library, draft.skill, list(draft.cases)
        inherited = library.cases(old) if old and inherits else []
        if old:
            both = tuple(sorted({*old.skill.types, *skill.types}))
            skill = skill.model_copy(update={"name": old.skill.name, "types": both})
            cases += self._carried_over(skill, cases, inherited)
            skill = skill.model_copy(update={"preconditions": old.skill.preconditions})
        verified = self._examples.of(types, _MOST_EXAMPLES, hits=True)
        verified = [example for example in verified if bool(example.case.made) == bool(cases[0].made)]
        skill = skill.model_copy(update={"head_start": self._head_start(skill, cases, verified, old)})
        evidence = GateEvidence(
            held_out=HELD_OUT,
            verified=[example.case for example in verified if example.confirmed and example.facts == skill.facts],
            refuted=self._examples.refuted(types, _MOST_CASES),
            foreign=[example.case for example in self._examples.foreign(types, _MOST_EXAMPLES)],
            inherited=inherited,
            rivals=library.rivals(self._subject, old),
        )
        try:
            skill, review = gate(skill, cases, evidence, self._workshop)
        except RejectedError as error:
            self._workshop.say(f"The gate rejected {skill.name}: {error}")
            return False
        if not self._examples.remain(cases) or (old and not library.is_unchanged(old)):
            return False  # A run was forgotten, or the skill was pinned or edited, in the meantime.
        if old:
            version = library.refine(old.id, skill, cases, review, by_person=False).version
            done = f"Refined the skill {skill.name}, to version {version}"
        else:
            done = f"Learned the skill {library.add(self._subject, skill, cases, review, by_person=False).skill.name}"
        library.connection.commit()
        self._workshop.say(f"{done}, with {len(cases)} tests.")
        return True

    def _head_start(
        self, skill: Skill, cases: Sequence[Case], verified: Sequence[SolvedTask], old: Entry | None
    ) -> int:
        """How many confirmed answers a new version is credited with on probation.

        Only a skill that makes files gets any: a chore may come only once a week, and a whole file is seldom right by
        luck. Code that only gains a test keeps the confirmations that it had.
        """
        if not cases[0].made:
            return 0
        if old and old.skill.code == skill.code:
            return self._library.confirmations(old) if self._library.is_serving(old) else 0
        confirmed = {example.case.run_id for example in verified if example.confirmed}
        return min(sum(case.held_out and case.run_id in confirmed for case in cases), TRUSTED_AFTER)

    def _carried_over(self, skill: Skill, cases: Sequence[Case], inherited: Sequence[Case]) -> list[Case]:
        """The old version's tests, with their arguments as the new code takes them."""
        known = skill.preconditions.model_copy(update={"wordings": wording.wordings_of(cases), "neutral": ()})
        carried = []
        for case in (case for case in inherited if case.run_id not in {own.run_id for own in cases}):
            arguments = wording.bound(case.task, skill.parameters, known)
            if arguments is None and case.arguments.keys() == _signature(skill).keys():
                arguments = case.arguments
            if arguments is None:
                arguments = fill(skill, case.task, self._workshop)
            if arguments is not None:
                carried.append(case.with_arguments(arguments))
        return carried


def _signature(skill: Skill) -> dict[str, str]:
    return {parameter.name: parameter.type for parameter in skill.parameters}


def _widening_tests(skill: Skill, cases: Sequence[Case], confirmed: Sequence[Case], workshop: Workshop) -> list[Case]:
    """Return new tests that make the skill take the first of the confirmed tasks, or none if that is not safe.

    An added condition may happen to change nothing in one task. So each word that is new to the skill has to occur in a
    second task with another answer, and a qualifier such as "excluding" is never learned this way.
    """
    known_words = {word for case in cases for word in _words(case.task)}
    pool = [case for case in confirmed if case.run_id not in {known.run_id for known in cases}]
    pool = [case for case in pool if not _has_a_new_qualifier(case, known_words)]

    def is_confirmed_twice(case: Case, others: Sequence[Case]) -> bool:
        seen = {word for other in others if other.outcome != case.outcome for word in _words(other.task)}
        return _new_words(skill, case, known_words) <= seen

    if confirmed[0] not in pool or not is_confirmed_twice(confirmed[0], pool):
        return []
    new = _new_words(skill, confirmed[0], known_words)
    witnesses = [case for case in pool if case is confirmed[0] or new & _words(case.task)][:_MOST_WITNESSES]
    passing = [test for case in witnesses if (test := _as_passing_test(skill, case, workshop))]
    return [case for case in passing if is_confirmed_twice(case, passing)]


def _lacks_only_wording(skill: Skill, cases: Sequence[Case], case: Case, workshop: Workshop) -> bool:
    """Whether the skill's code gets the task right, so that a new skill for it would be a duplicate."""
    known_words = {word for known in cases for word in _words(known.task)}
    return not _has_a_new_qualifier(case, known_words) and _as_passing_test(skill, case, workshop) is not None


def _has_a_new_qualifier(case: Case, known_words: set[str]) -> bool:
    return bool(wording.QUALIFIERS.intersection(_words(case.task)) - known_words)


def _words(text: str) -> set[str]:
    return set(wording.gist(text))


def _new_words(skill: Skill, case: Case, known_words: set[str]) -> set[str]:
    """The task's words that no test has. Numbers and capitalised names are taken for values, and left out."""
    if speaks_to(skill, case.task):
        return set()
    return _words(re.sub(r"\S*\d\S*|(?<=[\w,] )[A-Z]\S*", " ", case.task)) - known_words


def _as_passing_test(skill: Skill, case: Case, workshop: Workshop) -> Case | None:
    """The case as a held-out test, if the code gets it right when the preconditions are ignored."""
    arguments = wording.bound(case.task, skill.parameters, skill.preconditions)
    if arguments is None and (arguments := fill(skill, case.task, workshop)) is None:
        return None
    test = case.with_arguments(arguments).as_held_out()
    if failure(skill.code, test, workshop):
        return None
    answer = tested(skill.code, test, workshop).answer or ""
    # Answers are compared in any case, but the new words may ask for capitals.
    return test if answer == case.answer or answer.lower() != case.answer.lower() else None
