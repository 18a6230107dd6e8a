"""The learner for skills: it handles a request with a skill where one fits, and drafts new skills after runs."""

import zlib
from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager
from functools import partial
from typing import Any

from langchain_core.tools import BaseTool, StructuredTool

from evomagentic.backends.index.search import Index
from evomagentic.backends.storage.home import Home
from evomagentic.backends.storage.tables import skill_uses
from evomagentic.core.clipping import clip
from evomagentic.core.learner import Action, Advice, Answer, Situation, Store, Workshop
from evomagentic.core.ledgers import SKILL_WRITER
from evomagentic.core.programs import fenced
from evomagentic.core.redaction import redact
from evomagentic.core.settings import Settings
from evomagentic.core.templates import render
from evomagentic.core.words import word_overlap
from evomagentic.skills import audit, routing, serving
from evomagentic.skills.checkouts import Checkouts
from evomagentic.skills.chore_code import programs_that_count
from evomagentic.skills.examples import ROUTED, Examples, fact_ids, program_id
from evomagentic.skills.folders import digest_of, manual_of
from evomagentic.skills.importing import Importer
from evomagentic.skills.librarian import Librarian
from evomagentic.skills.library import CALLS_TOOLS, Entry, Library
from evomagentic.skills.made_files import contents_of, in_words
from evomagentic.skills.preconditions import admit, check_inputs, speaks_to
from evomagentic.skills.records import NOT_PICKED, SkillRecords
from evomagentic.skills.retrieval import USABLE, Match, has_skills, lendable, matches
from evomagentic.skills.running import call_of, perform, read_attachments
from evomagentic.skills.skill import Arguments, Skill
from evomagentic.skills.teaching import Teacher
from evomagentic.skills.wording import DeclinedError

_MOST_TRIED, _MOST_TOOLS = 3, 3
_GUIDANCE_SIMILARITY, _TOOL_SIMILARITY = 0.4, 0.6
"""The least similarity to a task at which a skill is shown as guidance, and offered as a tool."""
_ROUTE_SIMILARITY, _ROUTE_SIMILARITY_WITH_FILES, _SAME_REQUEST = 0.5, 0.3, 0.5
"""The least similarity at which a model is asked to pick a skill. Files that fit lower it, being evidence too."""
_LONGEST_GUIDANCE = 12_000


class Skills(SkillRecords):
    """Handles a request with a tested function where one fits, and has new ones made from solved tasks."""

    def __init__(self, home: Home, index: Index, settings: Settings) -> None:
        super().__init__(home, settings.trust_skills)
        self._index = index
        self._settings = settings

    def act(self, situation: Situation) -> Action | None:
        if not (situation.trace and situation.trace.tools):
            return None
        library = self.library(situation.store)

        def is_edited(entry: Entry) -> bool:
            edit = Checkouts(self._home, library).edit(entry)
            return edit is not None and digest_of(edit) != entry.refused

        return serving.act(self.tool_records.cache, library, situation, is_edited)

    def _serving_matches(self, situation: Situation, text: str) -> list[Match]:
        return [match for match in self._matches(situation, text) if match.standing.state == "serving"]

    def _matches(self, situation: Situation, text: str) -> list[Match]:
        """The skills that may fit a text. In the mode `off`, only those that a person wrote or pinned."""
        if not has_skills(situation.store):
            return []
        found = matches(self.library(situation.store), self._index, situation, text)
        return [match for match in found if situation.mode != "off" or match.entry.protected]

    def recall(self, situation: Situation) -> Sequence[Advice]:
        """Give the nearest skill without code as guidance, and a similar skill's code for the agents to adapt."""
        text = situation.query or situation.task.text
        found, advice = self._serving_matches(situation, text), []
        guides = [match for match in found if not match.entry.skill.code and match.closeness >= _GUIDANCE_SIMILARITY]
        if guides:
            entry = max(guides, key=lambda match: match.closeness).entry
            guidance = clip(manual_of(entry.skill), _LONGEST_GUIDANCE)
            said = render("skills/prompts/guidance", skill=entry.skill, text=guidance)
            roles = [None] if situation.query else situation.agents
            advice += [Advice(text=said, role=role, sources=(entry.id,)) for role in roles]
        if situation.query:
            return advice
        near = [match.entry for match in found if match.entry.skill.code and match.score >= USABLE]
        makes_files = bool(near and near[0].skill.preconditions.makes)
        if makes_files or (near and not any(speaks_to(entry.skill, text) for entry in near)):
            skill, reason = near[0].skill, _why_it_may_decline(near[0], situation)
            said = render("skills/prompts/adapt", skill=skill, code=fenced(skill.code), reason=reason)
            advice.append(Advice(text=said, role=SKILL_WRITER, sources=(near[0].id,)))
        return advice if near else [*advice, *self._last_program(situation)]

    def _last_program(self, situation: Situation) -> list[Advice]:
        """Until a chore has a skill, show the agent the last confirmed program, so that the files stay alike."""
        if not (situation.files and situation.standalone and situation.task_type) or situation.mode == "off":
            return []
        examples, text = Examples(situation.store, self._home), situation.task.text
        types = self.library(situation.store).types([situation.task_type])
        since = examples.last_event(types, restates=True)
        for row in examples.bodies(types, _MOST_TRIED):
            body = row.body
            if body.get("made") and body["confirmed"] and body["answer"] and row.event >= since:
                *_, code = "", *programs_that_count(body["programs"], makes_files=True)
                if 0 < len(code) <= _LONGEST_GUIDANCE and word_overlap(text, body["task"]) >= _SAME_REQUEST:
                    said = render("skills/prompts/repeat", code=fenced(code), files=body["attachments"])
                    return [Advice(text=said, role="coder", sources=(program_id(row.run_id),))]
        return []

    def answer(self, situation: Situation) -> Answer | None:
        if not situation.standalone:
            return None
        library = self.library(situation.store)
        if situation.files and situation.task_type and not situation.frozen and situation.mode != "off":
            with self._librarian_lock(situation.store) as free:
                if free:
                    self._librarian(situation.store, situation.workshop).review_chore(situation.task_type)
        found = self._matches(situation, situation.task.text)
        usable = [match for match in found if match.entry.skill.code and match.score >= USABLE][:_MOST_TRIED]
        reasons: list[str] = []
        for entry in (match.entry for match in usable):
            if not situation.frozen and entry.subject == situation.store.subject:
                entry = Importer(self._home, library, entry.subject, situation.workshop).take_edit(entry)
            if answer := self._tried(entry, library, situation, reasons):
                return answer
        if situation.mode != "off" and has_skills(situation.store):
            for entry in lendable(library, situation)[:_MOST_TRIED]:
                # A lent skill's reason for declining may quote the operator's tests, so it is not shown.
                if answer := self._tried(entry, library, situation, [], lent=True):
                    return answer
            if answer := self._routed(found, library, situation):
                return answer
        for reason in reasons:
            situation.workshop.say(reason)
        return None

    def _routed(self, found: Sequence[Match], library: Library, situation: Situation) -> Answer | None:
        """Have a model pick among similar skills, for a request in a wording that none of them knows."""
        text, store = situation.task.text, situation.store
        least = _ROUTE_SIMILARITY_WITH_FILES if situation.files else _ROUTE_SIMILARITY
        close = [m for m in found if m.entry.skill.code and m.standing.state == "serving" and m.closeness >= least]
        if not close or any(speaks_to(match.entry.skill, text) for match in close):
            return None
        try:
            files = read_attachments(situation.files)
        except DeclinedError:
            return None
        entries = [
            entry
            for entry in (match.entry for match in close)
            if _same_facts(entry, situation)
            if routing.may_mean(entry.skill, text, files) and not routing.was_ruled_out(store, entry, text)
        ][:_MOST_TRIED]
        picked = routing.pick([one.skill for one in entries], text, files, situation.workshop) if entries else None
        for entry in entries:
            if picked and entry.skill is picked[0]:
                return self._answered(entry, picked[1], library, situation, routed=True)
        for entry in entries:
            _note(library, entry, situation, "declined", NOT_PICKED)
        return None

    def _tried(
        self, entry: Entry, library: Library, situation: Situation, reasons: list[str], lent: bool = False
    ) -> Answer | None:
        """Answer with the skill if it takes the task. If it declines, the reason is appended to `reasons`."""
        skill = entry.skill
        try:
            if (standing := library.standing(entry)).state != "serving":
                raise DeclinedError(f"it is {standing.state}: {standing.reason}")
            if not _same_facts(entry, situation) and (skill.preconditions.makes or not entry.protected):
                raise DeclinedError("it was tested under other notes than apply now (see `evomagentic memory list`)")
            arguments = admit(skill, situation.task.text, read_attachments(situation.files))
        except DeclinedError as error:
            _note(library, entry, situation, "declined", str(error))
            reasons.append(f"The skill {skill.name} does not take this task, since {error}.")
            return None
        return self._answered(entry, arguments, library, situation, lent=lent)

    def _answered(
        self,
        entry: Entry,
        arguments: Arguments,
        library: Library,
        situation: Situation,
        lent: bool = False,
        routed: bool = False,
    ) -> Answer | None:
        skill, files = entry.skill, read_attachments(situation.files)
        today = f"{situation.trace.time:%Y-%m-%d}" if situation.trace else ""
        answer, fault, made = perform(skill, arguments, files, situation.workshop, today)
        if answer is None:
            _note(library, entry, situation, "failed", fault)
            if not lent:
                situation.workshop.say(f"The skill {skill.name} failed, so the team takes the task: {fault}")
            return None
        understood = not routed or routing.is_trusted(situation.store)
        trusted = library.standing(entry).trusted and _same_facts(entry, situation) and understood
        _note(library, entry, situation, "answered", answer, trusted and audit.is_due(library, entry))
        work = [ROUTED, f"It is for: {skill.preconditions.wordings[0].template}"] if routed else []
        work.append(f"A tested function was called: {call_of(skill.code, arguments, files, today)}")
        work += [] if trusted else [in_words(name, contents_of(name, data)) for name, data in made.items()]
        work.append("Output:")
        return Answer(text=answer, work="\n".join(work), source=skill.name, trusted=trusted, files=dict(made))

    def tools(self, situation: Situation) -> Sequence[BaseTool]:
        """Offer similar skills as tools, except one that failed in this run.

        A skill that declined the whole task is still offered for a single step that it matches.
        """
        uses = self.library(situation.store).uses.where(skill_uses.c.run_id == situation.run_id)
        tried, failed = {use.skill for use in uses}, {use.skill for use in uses if use.kind != "declined"}
        skills = {
            match.entry.skill.name: match.entry.skill
            for text, barred in ((situation.query, failed), (situation.task.text, tried))
            for match in (self._serving_matches(situation, text) if text else [])
            if match.entry.skill.code and match.entry.id not in barred and match.closeness >= _TOOL_SIMILARITY
            if _same_facts(match.entry, situation) and not match.entry.skill.preconditions.makes
        }
        files = partial(read_attachments, situation.files)
        return [_as_tool(skill, files, situation.workshop) for skill in list(skills.values())[:_MOST_TOOLS]]

    def study(self, store: Store, workshop: Workshop) -> None:
        """After a run: test edits, check one trusted answer, and draft skills. What needs no model comes first."""
        library, checkouts = self.library(store), self.checkouts(store)
        try:
            redrafter = self.tool_records.redraft(library, workshop, seconds=0)
            for entry in library.own(store.subject, ~CALLS_TOOLS):
                Importer(self._home, library, store.subject, workshop).take_edit(entry)
            audit.audit(library, self._home, store, workshop)
            with self._librarian_lock(store) as free:
                if free:
                    self._librarian(store, workshop).review()
            if redrafter:
                # Rules are checked automatically only if `teacher` is set. `skills review` can use any model.
                Teacher(self._home, library, workshop).follow(redrafter, for_rules=bool(self._settings.teacher))
        finally:
            store.connection.rollback()
            for entry in checkouts.stale(store.subject):
                checkouts.write(entry.id)

    def _librarian(self, store: Store, workshop: Workshop) -> Librarian:
        examples = Examples(store, self._home)
        return Librarian(store, self.library(store), examples, workshop, bool(self._settings.teacher))

    def _librarian_lock(self, store: Store) -> AbstractContextManager[bool]:
        """Take one of 16 locks if it is free. Subjects share them, because each lock leaves a file behind."""
        return self._home.if_free(f"skills/review/{store.namespace}/{zlib.crc32(str(store.subject).encode()) % 16}")


def _note(library: Library, entry: Entry, situation: Situation, kind: str, text: str, due: bool = False) -> None:
    if not situation.frozen:
        library.uses.note(entry.id, entry.version, situation.run_id, kind, redact(text), due)
        library.connection.commit()


def _why_it_may_decline(entry: Entry, situation: Situation) -> str:
    """Predict why a skill will decline. Advice is made before skills are tried, and read only if none answers."""
    skill, text = entry.skill, situation.task.text
    try:
        if situation.standalone or not speaks_to(skill, text):
            admit(skill, text, read_attachments(situation.files))
    except DeclinedError as error:
        return str(error)
    return "it failed, or the user has said something that it does not take into account"


def _same_facts(entry: Entry, situation: Situation) -> bool:
    return fact_ids(situation.recalled) == tuple(sorted(entry.skill.facts))


def _as_tool(skill: Skill, attachments: Callable[[], Mapping[str, bytes]], workshop: Workshop) -> BaseTool:
    """Wrap a skill as a tool. There is no wording to check, but the values and files still have to be familiar."""
    known = skill.preconditions

    def run(**given: Any) -> str:
        try:
            files = attachments() if any(known.profile.layouts) else {}
            arguments = {parameter.name: parameter.read(given[parameter.name]) for parameter in skill.parameters}
            check_inputs(skill, arguments, files)
        except KeyError as error:
            return f"Error: {error} is missing."
        except (DeclinedError, ValueError) as error:
            return f"The skill does not take this, since {error}. Work it out another way."
        answer, fault, _ = perform(skill, arguments, files, workshop)
        return answer or f"The skill failed: {fault}"

    properties = {p.name: {"type": p.type, "description": p.description or f"The {p.name}."} for p in skill.parameters}
    return StructuredTool(
        name=f"skill_{skill.name.replace('-', '_')}"[:64],
        description=skill.description,
        args_schema={"type": "object", "properties": properties, "required": list(properties)},
        func=run,
        metadata={"read_only": True},
    )
