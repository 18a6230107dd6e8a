"""Follow the log for the skills that call tools: index each run, try the skills on it, and erase forgotten runs."""

import ast
from collections.abc import Sequence
from typing import Any

from sqlalchemy import Row, delete

from evomagentic.backends.storage.home import Home
from evomagentic.backends.storage.tables import skill_trials, skill_versions
from evomagentic.core.episode import Episode, LogEvent
from evomagentic.core.learner import Workshop
from evomagentic.core.redaction import redact
from evomagentic.core.trace import Trace
from evomagentic.skills.checkouts import Checkouts
from evomagentic.skills.evidence import Evidence
from evomagentic.skills.importing import Importer
from evomagentic.skills.induction.checks import with_checks
from evomagentic.skills.induction.function import only_declines_more
from evomagentic.skills.induction.inducing import worded_as
from evomagentic.skills.library import LEARNER, Entry, Library
from evomagentic.skills.redrafting import Redrafter, redrafting_lock
from evomagentic.skills.replay_tests import ReplayTests
from evomagentic.skills.serving import SPOT_CHECK_ONE_IN, Listed, SkillCache, knowing, served_count
from evomagentic.skills.skill import Skill
from evomagentic.skills.wording import match

_LATEST_WAITING = 20


class ToolRecords:
    def __init__(self, home: Home) -> None:
        self._home = home
        self.cache = SkillCache()

    def learn(self, event: LogEvent, library: Library) -> None:
        tests = ReplayTests(library)
        if (run_ids := tests.evidence.note(event)) and (listed := self.cache.all(library)):
            if event.kind == "episode" and event.episode and event.trace:
                _note_uses(library, listed, event.episode, event.trace)
            _try(tests, listed, run_ids)
        if event.forgotten:
            _forget(tests, Checkouts(self._home, library), event.forgotten)

    def redraft(self, library: Library, workshop: Workshop, seconds: float) -> Redrafter | None:
        """Update the skills that call tools, with no model. Return None if nothing was due or the lock was taken."""
        listed = self.cache.all(library)
        waiting = Evidence(library.connection, library.namespace).waiting(_LATEST_WAITING)
        if not waiting and all(one.entry.tested_under for one in listed):
            return None
        library.connection.rollback()
        with redrafting_lock(self._home, library, seconds) as free:
            if not free:
                return None
            asked_for = (one.entry for row in waiting for one in knowing(listed, row.request, row.subject))
            for entry in {entry.id: entry for entry in asked_for}.values():
                Importer(self._home, library, entry.subject, workshop).take_edit(entry)
            (redrafter := Redrafter(library, Checkouts(self._home, library), self.cache, workshop)).run()
            return redrafter


def _note_uses(library: Library, listed: list[Listed], episode: Episode, trace: Trace) -> None:
    """Record that skills served or declined a run, since serving writes nothing, and the tools of a first live run."""
    for one in knowing(listed, trace.request, trace.subject):
        entry, version = one.entry, library.standing_by_its_runs(one.entry).version
        if episode.used.skill == entry.skill.name:
            library.uses.note(entry.id, version or entry.version, trace.run_id, "answered", "")
            if served_count(library, entry) == SPOT_CHECK_ONE_IN:
                library.set(entry.id)  # Bumps its revision, so that caches see that spot checks begin.
        elif version and (reason := trace.reasons.get(LEARNER)):
            library.uses.note(entry.id, version, trace.run_id, "declined", redact(reason))
        for column in ("tested_under", "approved_under"):
            if (known := getattr(entry, column)) and (completed := known.completed_by(trace)) != known:
                library.set(entry.id, **{column: completed})
        if episode.used.skill == entry.skill.name:
            return


def _try(tests: ReplayTests, listed: list[Listed], run_ids: Sequence[str]) -> None:
    """Replay the runs against the skills. A contradiction pauses a skill in the transaction that learns of the run."""
    for row in tests.evidence.named(run_ids):
        tried = {one.entry.id for one in knowing(listed, row.request, row.subject)}
        tried |= tests.trials.skills_tried_on([row.run_id])
        for one in (one for one in listed if one.entry.id in tried):
            tests.try_new(one.entry, [row])


def _forget(tests: ReplayTests, checkouts: Checkouts, run_ids: Sequence[str]) -> None:
    """Take forgotten runs out of the skills that call tools. A skill keeps its approval if enough other runs remain.

    A skill loses its earlier versions, and the wordings and values that only those runs had. A forgotten run that
    contradicted it still counts against it, as a bare id.
    """
    library, evidence = tests.library, tests.evidence
    touched = tests.trials.skills_tried_on(run_ids)
    evidence.forget(run_ids)
    tests.trials.remove(run_ids, skill_trials.c.against.is_(None), skill_trials.c.against_approved.is_(None))
    for entry in filter(None, map(library.get, touched)):
        rows = tests.tests(entry.subject, entry.skill, entry)
        edited = checkouts.edit(entry)
        if not (edited or entry.protected or entry.deprecated or tests.trials.support(entry.id).is_enough):
            checkouts.remove(entry)
            library.forget([entry.id])
            evidence.mark([row.run_id for row in rows], waiting=0)  # It is drafted again from what is left.
            continue
        for version in {entry.version, entry.approved or entry.version}:
            old = library.version(entry, version)
            library.amend(entry, skill := _without_forgotten(old, entry, evidence, rows), version)
            if version == entry.approved and not only_declines_more(skill, old):
                library.set(entry.id, approved=None)
        unused = skill_versions.c.version.not_in([entry.version, entry.approved or 0])
        library.connection.execute(delete(skill_versions).filter_by(skill=entry.id).where(unused))
        (checkouts.rewrite_manifest if edited else checkouts.rewrite)(library.get(entry.id) or entry)


def _without_forgotten(skill: Skill, entry: Entry, evidence: Evidence, rows: Sequence[Row[Any]]) -> Skill:
    """The skill without the wordings that no remaining run has, and with new checks if they quote a forgotten run."""
    requests, runs = [row.request for row in rows], evidence.runs(rows)
    used = (one for one in skill.templates if any(match(one, skill.parameters, text) is not None for text in requests))
    skill = worded_as(skill, used, skill.private_templates)
    unsourced = {text for text in _compared_texts(skill) if all(text.lower() not in run.all_text for run in runs)}
    if not (unsourced and runs) or entry.by_person:
        return skill
    rechecked = with_checks(skill, runs)
    return rechecked if unsourced - _compared_texts(rechecked) else skill


def _compared_texts(skill: Skill) -> set[str]:
    comparisons = (node for node in ast.walk(ast.parse(skill.code)) if isinstance(node, ast.Compare))
    constants = (node for comparison in comparisons for node in ast.walk(comparison) if isinstance(node, ast.Constant))
    return {node.value for node in constants if isinstance(node.value, str)}
