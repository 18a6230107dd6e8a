"""Take in a skill that a person wrote or edited."""

from collections.abc import Mapping

from evomagentic.backends.storage.home import Home
from evomagentic.backends.storage.learner_store import LearnerStore
from evomagentic.core.errors import InputError
from evomagentic.core.learner import Workshop
from evomagentic.skills.checkouts import Checkouts
from evomagentic.skills.examples import Examples
from evomagentic.skills.folders import digest_of, files_of, manual_of, read_skill
from evomagentic.skills.gate import GateEvidence, RejectedError, examine, gate
from evomagentic.skills.library import LEARNER, Entry, Library
from evomagentic.skills.skill import Case, Skill

_MOST_EXAMPLES = 20


class Importer:
    """Imports skills for one subject, or with None for the operator."""

    def __init__(self, home: Home, library: Library, subject: str | None, workshop: Workshop) -> None:
        self._subject = subject
        self._library = library
        self._examples = Examples(LearnerStore(library.connection, LEARNER, library.namespace, subject), home)
        self._checkouts = Checkouts(home, library)
        self._workshop = workshop

    def take(self, files: Mapping[str, bytes], where: str) -> Entry:
        """Test and store a skill, as the next version if its name is taken. Raises InputError or RejectedError."""
        library = self._library
        skill, cases = read_skill(files, where)
        old = next((entry for entry in library.own(self._subject) if entry.skill.name == skill.name), None)
        if old and bool(old.skill.tools) != bool(skill.tools):
            calls = "calls tools" if old.skill.tools else "calls no tools"
            raise InputError(f"{skill.name} is the name of a skill that {calls}. Give this one another in SKILL.md.")
        if old and (edit := self._checkouts.edit(old)) and digest_of(edit) != digest_of(files):
            raise InputError(f"{self._checkouts.folder(old)} has edits that this would replace. Import or remove them.")
        entry = self._with_tools(skill, old) if skill.tools else self._computing(skill, cases, old)
        library.connection.commit()
        self._checkouts.write(entry.id, accepted=digest_of(files))
        return entry

    def _with_tools(self, skill: Skill, old: Entry | None) -> Entry:
        from evomagentic.skills.replay_tests import ReplayTests

        # A manual is generated afresh for each version, until a person edits the one in this home.
        if not old or (not old.skill.document and manual_of(skill) == manual_of(old.skill)):
            skill = skill.model_copy(update={"document": ""})
        return ReplayTests(self._library).take(self._subject, examine(skill, [], GateEvidence(), self._workshop), old)

    def _computing(self, skill: Skill, cases: list[Case], old: Entry | None) -> Entry:
        library = self._library
        old_cases = library.cases(old) if old else []
        # A run id in tests.json is not trusted. It is taken from the same test of the old version.
        origins = {(case.task, case.answer): case.run_id for case in old_cases}
        cases = [
            case.model_copy(update={"run_id": origins.get((case.task, case.answer)), "held_out": False})
            for case in cases or old_cases
        ]
        if old:
            kept = {name: getattr(old.skill, name) for name in ("types", "facts", *["preconditions"] * bool(cases))}
            if skill.document == files_of(old.skill, old_cases, old.version)["SKILL.md"]:
                kept["document"] = old.skill.document
            skill = skill.model_copy(update=kept)
        review = "it has no code, and is guidance for the agents"
        if skill.code:
            evidence = self._evidence(old, {case.task for case in cases})
            if cases and self._workshop.can_ask():
                skill, review = gate(skill, cases, evidence, self._workshop)
            else:  # The person who wrote it stands in for the critic.
                skill = examine(skill, cases, evidence, self._workshop)
                review = "it passed its tests, and no critic was asked" if cases else "it came without tests"
        cases = cases if skill.code else []
        if old:
            return library.refine(old.id, skill, cases, review, True)
        return library.add(self._subject, skill, cases, review, True)

    def _evidence(self, old: Entry | None, tested: set[str]) -> GateEvidence:
        """What the gate holds the skill to. A person's own test overrules the home's answer to the same task."""
        library, types = self._library, self._library.types(old.skill.types if old else ())
        verified = [e.case for e in self._examples.of(types, _MOST_EXAMPLES, hits=True) if e.confirmed]
        foreign = [example.case for example in self._examples.foreign(types, _MOST_EXAMPLES)]
        return GateEvidence(
            verified=[case for case in verified + foreign if case.task not in tested],
            refuted=[case for case in self._examples.refuted(types, _MOST_EXAMPLES) if case.task not in tested],
            inherited=[case for case in (library.cases(old) if old else []) if case.task not in tested],
            rivals=library.rivals(self._subject, old),
        )

    def take_edit(self, entry: Entry) -> Entry:
        """Import any edit in the skill's folder, and return the skill as it then is. An edit is tested only once."""
        if entry.upgraded:
            self._library.amend(entry, entry.skill)
            self._library.connection.commit()
        files = self._checkouts.edit(entry)
        if files is None or digest_of(files) == entry.refused:
            return entry
        folder, name = self._checkouts.folder(entry), entry.skill.name
        try:
            if read_skill(files, str(folder))[0].name != name:
                raise InputError("the name in its SKILL.md is not its folder's")
            taken = self.take(files, str(folder))
        except (InputError, RejectedError) as error:
            self._library.connection.rollback()
            self._library.set(entry.id, refused=digest_of(files))
            self._library.connection.commit()
            self._workshop.say(f"The edit to {name} is not used, and version {entry.version} stands: {error}")
            return entry
        self._workshop.say(f"The edit to {name} passed the gate, and is version {taken.version}.")
        if taken.skill.tools and taken.approved != taken.version and not self._library.trust:
            self._workshop.say(f"It serves once you approve it: evomagentic skills approve {name}")
        return taken
