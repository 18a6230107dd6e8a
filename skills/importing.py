"""Take in a skill that a person wrote or edited."""

from collections.abc import Mapping

from evomagentic.core.errors import InputError
from evomagentic.core.learner import Workshop
from evomagentic.skills.checkouts import Checkouts
from evomagentic.skills.examples import Examples
from evomagentic.skills.folders import digest_of, files_of, read_skill
from evomagentic.skills.gate import GateEvidence, RejectedError, gate
from evomagentic.skills.library import Entry, Library

_MOST_EXAMPLES = 20


class Importer:
    def __init__(
        self, subject: str | None, library: Library, examples: Examples, checkouts: Checkouts, workshop: Workshop
    ) -> None:
        self._subject = subject
        self._library = library
        self._examples = examples
        self._checkouts = checkouts
        self._workshop = workshop

    def take(self, files: Mapping[str, bytes], where: str) -> Entry:
        """One of a name that is taken is that skill's next version. Raises InputError or RejectedError."""
        library = self._library
        skill, cases = read_skill(files, where)
        old = next((entry for entry in library.own(self._subject) if entry.skill.name == skill.name), None)
        old_cases = library.cases(old) if old else []
        if old and (edit := self._checkouts.edit(old)) and digest_of(edit) != digest_of(files):
            raise InputError(f"{self._checkouts.folder(old)} has edits that this would replace. Import or remove them.")
        # What a file says of its tests' origin counts only where this home knows it too.
        origins = {(case.task, case.answer): case for case in old_cases}
        for number, case in enumerate(cases):
            known = origins.get((case.task, case.answer))
            cases[number] = case.model_copy(update={"run_id": known and known.run_id, "held_out": False})
        if old:
            untouched = skill.document == files_of(old.skill, old_cases, old.version)["SKILL.md"]
            kept = {"types": old.skill.types, "facts": old.skill.facts}
            skill = skill.model_copy(update=kept | ({"document": old.skill.document} if untouched else {}))
        review = "it has no code, and is guidance for the agents"
        if skill.code:
            skill, review = gate(skill, cases, self._evidence(old, {case.task for case in cases}), self._workshop)
        entry = (
            library.refine(old.id, skill, cases, review, True)
            if old
            else library.add(self._subject, skill, cases, review, True)
        )
        library.connection.commit()
        self._checkouts.write(entry.id, accepted=digest_of(files))
        return entry

    def _evidence(self, old: Entry | None, tested: set[str]) -> GateEvidence:
        """A person's own test of a task overrules what the home had verified for it."""
        library, types = self._library, self._library.types(old.skill.types if old else ())
        verified = [e.case for e in self._examples.of(types, _MOST_EXAMPLES, hits=True) if e.confirmed]
        foreign = [example.case for example in self._examples.foreign(types, _MOST_EXAMPLES)]
        rivals = [entry for entry in library.open_to(self._subject) if entry.id != (old and old.id)]
        return GateEvidence(
            verified=[case for case in verified + foreign if case.task not in tested],
            inherited=[case for case in (library.cases(old) if old else []) if case.task not in tested],
            rivals=[entry.skill for entry in rivals if library.standing(entry).status == "active"],
        )

    def take_edit(self, entry: Entry) -> Entry:
        """The skill as it stands after its folder's edits, if there are any and they pass. Each edit is judged once."""
        files = self._checkouts.edit(entry)
        if files is None or digest_of(files) == entry.refused:
            return entry
        folder, name = self._checkouts.folder(entry), entry.skill.name
        try:
            if read_skill(files, str(folder))[0].name != name:
                raise InputError("the name in its SKILL.md is not its folder's")
            taken = self.take(files, str(folder))
        except (InputError, RejectedError) as error:
            self._library.set(entry.id, refused=digest_of(files))
            self._library.connection.commit()
            self._workshop.say(f"The edit to {name} is not used, and version {entry.version} stands: {error}")
            return entry
        self._workshop.say(f"The edit to {name} passed the gate, and is version {taken.version}.")
        return taken
