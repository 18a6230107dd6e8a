"""The skill library as a learner."""

from collections.abc import Callable, Sequence
from functools import partial

from langchain_core.tools import BaseTool

from evomagentic.backends.index.search import Index
from evomagentic.backends.storage.home import Home
from evomagentic.backends.storage.tables import skill_uses
from evomagentic.core.clipping import clip
from evomagentic.core.episode import FACT_ID, LogEvent
from evomagentic.core.learner import Advice, Answer, Learner, Situation, Store, Workshop
from evomagentic.core.ledgers import SKILL_WRITER
from evomagentic.core.programs import fenced
from evomagentic.core.redaction import redact
from evomagentic.core.settings import Settings
from evomagentic.core.templates import render
from evomagentic.skills import audit, wording
from evomagentic.skills.checkouts import Checkouts
from evomagentic.skills.examples import Examples
from evomagentic.skills.folders import guidance_in
from evomagentic.skills.importing import Importer
from evomagentic.skills.lending import lendable
from evomagentic.skills.librarian import Librarian
from evomagentic.skills.library import Entry, Library
from evomagentic.skills.preconditions import admit, speaks_to
from evomagentic.skills.retrieval import USABLE, Match, has_skills, matches
from evomagentic.skills.running import call, call_of
from evomagentic.skills.tools import as_tool
from evomagentic.skills.wording import DeclinedError

_MOST_TRIED, _MOST_TOOLS = 3, 3
_GUIDES, _HELPS = 0.4, 0.6
"""How close in meaning a skill has to be, to be shown as guidance and to be offered as a tool."""
_LARGEST_FILES = 100_000_000
_LONGEST_GUIDANCE = 12_000

Choose = Callable[[Situation, Sequence[str]], str | None]
"""One of the skills named, or None for the team."""


class Skills(Learner):
    """Answers a task with a tested function where one fits, and has new ones written from solved tasks."""

    name = "skills"

    def __init__(self, home: Home, index: Index, settings: Settings, choose: Choose | None = None) -> None:
        self._choose = choose
        self._home = home
        self._index = index
        self._settings = settings

    def library(self, store: Store) -> Library:
        return Library(store.connection, store.namespace)

    def checkouts(self, store: Store) -> Checkouts:
        return Checkouts(self._home, self.library(store))

    def importer(self, store: Store, workshop: Workshop) -> Importer:
        return Importer(
            store.subject, self.library(store), Examples(store, self._home), self.checkouts(store), workshop
        )

    def _matches(self, situation: Situation, text: str) -> list[Match]:
        return [match for match in self._found(situation, text) if match.standing.status == "active"]

    def _found(self, situation: Situation, text: str) -> list[Match]:
        """Nothing automatic switches off a skill that a person wrote or pinned."""
        if not has_skills(situation.store):
            return []
        found = matches(self.library(situation.store), self._index, situation, text)
        return [match for match in found if situation.mode != "off" or match.entry.protected]

    def recall(self, situation: Situation) -> Sequence[Advice]:
        """A skill without code is guidance. One that is near but declines is a start for the skill writer."""
        text = situation.query or situation.task.text
        found, advice = self._matches(situation, text), []
        guides = [match for match in found if not match.entry.skill.code and match.closeness >= _GUIDES]
        if guides:
            entry = max(guides, key=lambda match: match.closeness).entry
            said = render(
                "skills/prompts/guidance", skill=entry.skill, text=clip(guidance_in(entry.skill), _LONGEST_GUIDANCE)
            )
            roles = [None] if situation.query else situation.agents
            advice += [Advice(text=said, role=role, sources=(entry.id,)) for role in roles]
        near = [match.entry for match in found if match.entry.skill.code and match.score >= USABLE]
        if near and not situation.query and not any(speaks_to(entry.skill, text) for entry in near):
            skill = near[0].skill
            reason = wording.unfamiliar(text, skill.preconditions)
            said = render("skills/prompts/adapt", skill=skill, code=fenced(skill.code), reason=reason)
            advice.append(Advice(text=said, role=SKILL_WRITER, sources=(near[0].id,)))
        return advice

    def answer(self, situation: Situation) -> Answer | None:
        if not situation.standalone:
            return None
        library = self.library(situation.store)
        found = self._found(situation, situation.task.text)
        usable = [match for match in found if match.entry.skill.code and match.score >= USABLE][:_MOST_TRIED]
        for entry in self._in_order(usable, situation):
            if not situation.frozen and entry.subject == situation.store.subject:
                entry = self.importer(situation.store, situation.workshop).take_edit(entry)
            if answer := self._tried(entry, library, situation):
                return answer
        if situation.mode == "off" or not has_skills(situation.store):
            return None
        for entry in lendable(library, situation)[:_MOST_TRIED]:
            if answer := self._tried(entry, library, situation, lent=True):
                return answer
        return None

    def _in_order(self, usable: Sequence[Match], situation: Situation) -> list[Entry]:
        """The graph's bandit may put another first, or leave the task to the team. A person's is tried anyway."""
        entries = [match.entry for match in usable]
        if self._choose is None:
            return entries
        fitting = (
            m.entry for m in usable if m.standing.status == "active" and speaks_to(m.entry.skill, situation.task.text)
        )
        arms = {f"{entry.skill.name}, version {entry.version}": entry for entry in fitting}
        if (chosen := self._choose(situation, list(arms))) is None:
            return [entry for entry in entries if entry.protected or entry not in arms.values()]
        return sorted(entries, key=lambda entry: entry is not arms[chosen])

    def _tried(self, entry: Entry, library: Library, situation: Situation, lent: bool = False) -> Answer | None:
        """Why a lent skill gave no answer may quote its tests, so that is not said."""
        skill, standing, workshop = entry.skill, library.standing(entry), situation.workshop
        same_facts = _same_facts(entry, situation)

        def note(kind: str, text: str, due: bool = False) -> None:
            if not situation.frozen:
                library.uses.note(entry.id, entry.version, situation.run_id, kind, redact(text), due)
                library.connection.commit()

        try:
            if standing.status != "active":
                raise DeclinedError("a user's correction has suspended it")
            if not same_facts and not entry.protected:
                raise DeclinedError("it was not tested under what the user has told the team")
            files = _attachments(situation)
            arguments = admit(skill, situation.task.text, files, workshop)
        except DeclinedError as error:
            note("declined", str(error))
            if not lent:
                workshop.say(f"The skill {skill.name} does not take this task, since {error}.")
            return None
        answer, fault = call(skill.code, arguments, files, workshop)
        if answer is None:
            note("failed", fault)
            if not lent:
                workshop.say(f"The skill {skill.name} failed, so the team takes the task: {fault}")
            return None
        # A value that the task only implies is a model's reading of it, unless a test had the same wording.
        read = wording.bound(situation.task.text, skill.parameters, skill.preconditions) is not None
        spelt = all(str(value).removesuffix(".0") in situation.task.text for value in arguments.values())
        trusted = standing.trusted and same_facts and (read or spelt)
        note(
            "answered", answer, trusted and library.uses.counts(entry.id)["answered"] % audit.ONE_IN == audit.ONE_IN - 1
        )
        work = f"A tested function was called: {call_of(skill.code, arguments, files)}\nOutput:"
        return Answer(text=answer, work=work, source=skill.name, trusted=trusted)

    def tools(self, situation: Situation) -> Sequence[BaseTool]:
        """One that has declined the whole task is offered only for a step of its kind, and one that failed is not."""
        uses = self.library(situation.store).uses.where(skill_uses.c.run_id == situation.run_id)
        tried, failed = {use.skill for use in uses}, {use.skill for use in uses if use.kind != "declined"}
        skills = {
            match.entry.skill.name: match.entry.skill
            for text, barred in ((situation.query, failed), (situation.task.text, tried))
            for match in (self._matches(situation, text) if text else [])
            if match.entry.skill.code and match.entry.id not in barred and match.closeness >= _HELPS
            if _same_facts(match.entry, situation)
        }
        files = partial(_attachments, situation)
        return [as_tool(skill, files, situation.workshop) for skill in list(skills.values())[:_MOST_TOOLS]]

    def learn(self, event: LogEvent, store: Store) -> None:
        library = self.library(store)
        Examples(store, self._home).apply(event)
        library.uses.apply(event)
        if event.forgotten:
            library.forget(event.forgotten)

    def study(self, store: Store, workshop: Workshop) -> None:
        library, checkouts = self.library(store), self.checkouts(store)
        try:
            for entry in library.own(store.subject):
                self.importer(store, workshop).take_edit(entry)
            audit.audit(library, self._home, store, workshop)
            Librarian(store, library, Examples(store, self._home), workshop, bool(self._settings.teacher)).review()
        finally:
            store.connection.rollback()
            for entry in checkouts.stale(store.subject):
                checkouts.write(entry.id)


def _same_facts(entry: Entry, situation: Situation) -> bool:
    return sorted(filter(FACT_ID.fullmatch, situation.recalled)) == sorted(entry.skill.facts)


def _attachments(situation: Situation) -> dict[str, bytes]:
    if folders := [name for name, path in situation.files.items() if not path.is_file() or path.is_symlink()]:
        raise DeclinedError(f"{folders[0]} is not a plain file")
    if sum(path.stat().st_size for path in situation.files.values()) > _LARGEST_FILES:
        raise DeclinedError(f"its files are over {_LARGEST_FILES // 10**6} MB")
    return {name: path.read_bytes() for name, path in situation.files.items()}
