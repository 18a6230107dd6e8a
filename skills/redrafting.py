"""Keep the skills that call tools up to date with the runs: try them on new runs, and draft new skills and versions.

Drafting reads a bounded sample of one family of runs, and backs off each time that it changes nothing.
"""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager
from typing import Any

from sqlalchemy import Row

from evomagentic.backends.storage.home import Home
from evomagentic.backends.storage.tables import skills
from evomagentic.core.learner import Workshop
from evomagentic.skills.attempts import Attempts
from evomagentic.skills.checkouts import Checkouts
from evomagentic.skills.evidence import NO_CALLS, SAMPLE, Evidence
from evomagentic.skills.induction.checks import with_checks
from evomagentic.skills.induction.function import only_declines_more
from evomagentic.skills.induction.inducing import Draft, drafted, induce, refreshed, worded_as
from evomagentic.skills.induction.runs import ToolRun
from evomagentic.skills.library import CALLS_TOOLS, Entry, Library
from evomagentic.skills.replay_tests import Findings, ReplayTests, same_steps
from evomagentic.skills.serving import SkillCache, knowing, served_count
from evomagentic.skills.skill import Skill
from evomagentic.skills.trials import CONFIRMED_NEEDED, MATCHES_NEEDED, Support
from evomagentic.skills.wording import read, wording_key

_BATCH, _MOST_OWNERS, _LARGE_FAMILY = 2000, 20, 60
_SMALL_FAMILY, _RUNS_READ_FOR_EACH_NEW = 12, 8
"""A small family is drafted from after every run. A larger one waits for new runs in proportion to its sample."""
_MOST_REPRODUCED = 40
"""The most runs that drafting reads of those that a skill already reproduces."""
_RUNS, _LABELS = "family/", "labels/"
"""The prefixes of a family's two backoff counters: one for new runs, and one for new labels."""


def redrafting_lock(home: Home, library: Library, seconds: float) -> AbstractContextManager[bool]:
    """The lock for changing a namespace's tool skills. Negative `seconds` wait for as long as it takes."""
    return home.database.lock(f"skills/redrafting/{library.namespace}", seconds)


class Redrafter:
    """Tests and redrafts a namespace's tool skills. The caller holds `redrafting_lock`, and rolls back on an error."""

    def __init__(self, library: Library, checkouts: Checkouts, cache: SkillCache, workshop: Workshop) -> None:
        self._library, self._checkouts, self._cache, self._workshop = library, checkouts, cache, workshop
        self._tests = ReplayTests(library)
        self._attempts = Attempts(library.connection, library.namespace, None)
        self._fruitless: set[str] = set()
        self.confirmed = Counter[str]()
        """For each family, how many of the confirmed runs just processed no skill reproduces."""
        self.tried: set[str] = set()
        """The ids of the skills that were tried on new runs."""

    def run(self) -> None:
        """Go through the waiting runs. This calls no model."""
        for entry in self._library.where(CALLS_TOOLS, skills.c.tested_under.is_(None)):
            self._upgrade(entry)
        news: dict[str, list[Row[Any]]] = defaultdict(list)
        is_first = True
        while waiting := self._tests.evidence.waiting(_BATCH):
            try:
                if is_first and len(waiting) >= 2 * MATCHES_NEEDED:
                    self._draft_from_the_earlier_half()
                is_first = False
                self._review(sorted(waiting, key=lambda row: row.event), news)
            except Exception:  # A run that breaks drafting must not do so for ever.
                self._library.connection.rollback()
                self._seen(waiting)
                raise
            self._seen(waiting)

    def _draft_from_the_earlier_half(self) -> None:
        """When many runs arrive at once, draft from the earlier half, so that the later half is a held-out test."""
        evidence = self._tests.evidence
        for family, middle in sorted(evidence.halfway(least=2 * MATCHES_NEEDED).items()):
            if self._of_family(family):
                continue
            # Drafting is slow, so a large family that gives nothing is not tried a second time.
            if evidence.size_of(family) < _LARGE_FAMILY or induce(
                self._to_draft_from(family, evidence), evidence.worded
            ):
                self._redraft(family, evidence.of(None, up_to=middle))
            else:
                self._fruitless.add(family)

    def _seen(self, rows: Sequence[Row[Any]]) -> None:
        self._tests.evidence.mark_seen(rows)
        self._library.connection.commit()
        self._tests = ReplayTests(self._library)

    def _upgrade(self, entry: Entry) -> None:
        """Format 5 kept a skill's checks outside its code. Write them into it, if its runs are here."""
        rows = self._tests.tests(entry.subject, entry.skill, entry)
        if runs := self._tests.evidence.runs(rows):
            skill = refreshed(entry.skill, runs)
            if Support.of((found := self._tests.findings(skill, rows)).values()).matched:
                self._library.amend(entry, skill)
                self._tests.retested(entry.model_copy(update={"skill": skill}), rows, found)
        if (now := self._library.get(entry.id)) and now.tested_under is None:
            self._library.set(entry.id, tested_under={})
        self._library.connection.commit()
        self._checkouts.write(entry.id)

    def _review(self, waiting: Sequence[Row[Any]], news: dict[str, list[Row[Any]]]) -> None:
        """Try the skills on a batch of runs, adding those to learn from to `news`. Draft after the last batch."""
        for family, rows in self._try(waiting).items():
            news[family] += rows
        grown = {row.family for row in waiting if row.family != NO_CALLS and not row.served}
        evidence, changed = self._tests.evidence, False
        for family in sorted(news.keys() | grown) if len(evidence.waiting(_BATCH + 1)) <= _BATCH else ():
            size, rows = evidence.size_of(family), news.pop(family, [])
            due = [
                family in grown and size <= _SMALL_FAMILY,
                self._is_due(_RUNS + family, len(rows), max(size // _RUNS_READ_FOR_EACH_NEW, 1)),
                self._is_due(_LABELS + family, sum(row.good is not None for row in rows), CONFIRMED_NEEDED),
            ]
            if size > 1 and any(due) and family not in self._fruitless and self._redraft(family, evidence):
                changed = True
                for counter in (_RUNS, _LABELS):
                    self._attempts.put(counter + family, 0, 0)
        if changed:
            self._try(waiting)
        self.confirmed.update(row.family for row in self.unreproduced(waiting) if row.good)

    def _is_due(self, counter: str, new: int, least: int) -> bool:
        """Count new runs, and return whether to draft again. The number needed doubles after each fruitless attempt."""
        if not new:
            return False
        failures, count = self._attempts.get([counter])
        due = count + new >= min(least * 2**failures, SAMPLE)
        self._attempts.put(counter, min(failures + due, SAMPLE.bit_length()), 0 if due else count + new)
        return due

    def _try(self, rows: Sequence[Row[Any]]) -> dict[str, list[Row[Any]]]:
        """Try each skill on the runs in its wordings. Return, for each family, the runs that may teach it something."""
        listed, news, explained = self._cache.all(self._library), defaultdict(list), set()
        by_skill: dict[str, list[Row[Any]]] = defaultdict(list)
        for row in rows:
            for one in knowing(listed, row.request, row.subject):
                by_skill[one.entry.id].append(row)
        for entry in (one.entry for one in listed if one.entry.id in by_skill):
            self.tried.add(entry.id)
            found = self._tests.try_new(entry, own := by_skill[entry.id])
            self._library.connection.commit()
            contradicted = any(self._library.trials.against(entry.id, approved) for approved in (False, True))
            known = entry.tested_under
            for row, run in self._tests.evidence.paired(own):
                familiar = known and known.covers(run.trace) and not known.objection_to_history(run.trace)
                if found[row.run_id].supports and familiar and not contradicted:
                    explained.add(row.run_id)
                elif row.family != entry.skill.family:  # A refusal, say, may be the branch that the skill lacks.
                    news[entry.skill.family].append(row)
        for row in (row for row in rows if row.run_id not in explained and row.family != NO_CALLS):
            news[row.family].append(row)
        return news

    def _of_family(self, family: str) -> list[Entry]:
        return [one.entry for one in self._cache.all(self._library) if one.entry.skill.family == family]

    def unreproduced(self, rows: Sequence[Row[Any]]) -> list[Row[Any]]:
        """The runs with calls that no skill reproduces."""
        rows = [row for row in rows if row.family != NO_CALLS and not row.served]
        reproduced = self._library.trials.reproduced([row.run_id for row in rows])
        return [row for row in rows if row.run_id not in reproduced]

    def _redraft(self, family: str, evidence: Evidence) -> bool:
        """Draft a family's skills, and return whether any changed. Drafts with private values are per subject."""
        runs = self._to_draft_from(family, evidence)
        drafts = induce(runs, evidence.worded)
        changed = self.settle(family, None, [one for one in drafts if one.shareable], evidence)
        private = {run_id for one in drafts if not one.shareable for run_id in one.runs}
        owners = Counter(run.request.subject for run in runs if run.id in private and run.request.subject)
        subjects = [subject for subject, count in owners.most_common(_MOST_OWNERS) if count >= CONFIRMED_NEEDED]
        stored = (entry.subject for entry in self._of_family(family) if entry.subject)
        lately = {run.request.subject for run in runs[-_MOST_OWNERS:]}
        for subject in dict.fromkeys([*subjects, *(subject for subject in stored if subject in lately)]):
            own = evidence.of(subject)
            drafts = induce(self._to_draft_from(family, own), own.worded)
            changed |= self.settle(family, subject, [one for one in drafts if not one.shareable], evidence)
        return changed

    def _to_draft_from(self, family: str, evidence: Evidence) -> list[ToolRun]:
        runs = evidence.family(family)
        reproduced = self._library.trials.reproduced([run.id for run in runs], uncontradicted=True)
        passed_over = set([run for run in runs if run.id in reproduced][:-_MOST_REPRODUCED])
        return [run for run in runs if run not in passed_over]

    def settle(self, family: str, subject: str | None, drafts: Sequence[Draft], evidence: Evidence) -> bool:
        """Make each draft the next version of the skill whose requests it takes, or else a skill of its own."""
        tests, changed = ReplayTests(self._library, evidence), False
        stored = [one.entry for one in self._cache.all(self._library) if one.entry.subject in (None, subject)]
        new = [skill for draft in drafts if (skill := _unclaimed(draft.skill, stored))]
        keys = {key for skill in new for key in _keys(skill)}
        related = [e for e in stored if e.subject == subject and (e.skill.family == family or keys & _keys(e.skill))]
        for entry in sorted(related, key=lambda entry: (not entry.approved, entry.since_event)):
            is_fixed = entry.protected or entry.deprecated
            successor = None if is_fixed else self._successor(entry, new, tests)
            new = [skill for skill in new if skill is not successor]
            is_draft = self._library.standing_by_its_runs(entry).state == "draft" and entry.skill.author == "code"
            if is_draft and not (successor or is_fixed) and keys & _keys(entry.skill) and entry.skill.family == family:
                self._checkouts.remove(entry)
                self._library.forget([entry.id])
                self._library.connection.commit()
            elif not entry.deprecated:
                changed |= self._improve(entry, successor, tests)
        for skill in new:
            found = tests.findings(skill, rows := tests.tests(subject, skill))
            supported = [run_id for run_id, one in found.items() if one.supports]
            if len(supported) > 1 and set(supported) - self._library.trials.reproduced(supported, uncontradicted=True):
                self._saved(tests.add(subject, skill, rows, found, _learned_from(found)), None, found)
                changed = True
        return changed

    def _successor(self, entry: Entry, new: Sequence[Skill], tests: ReplayTests) -> Skill | None:
        """Choose the draft that replaces a skill: it has the skill's writes, and matches most of its requests."""
        writes = {name for name, writes in entry.skill.tools.items() if writes}
        able = [one for one in new if writes <= one.tools.keys() and bool(writes) == any(one.tools.values())]
        if self._library.standing_by_its_runs(entry).state != "draft":
            able = [one for one in able if same_steps(one, entry.skill) or _keys(one) & _keys(entry.skill)]
        rows = tests.tests(entry.subject, entry.skill) if able else []
        requests = [row.request for row in rows if read(entry.skill, row.request) is not None]
        shares = [
            (sum(read(one, request) is not None for request in requests), same_steps(one, entry.skill)) for one in able
        ]
        best = max(range(len(able)), key=lambda place: shares[place], default=None)
        return able[best] if best is not None and (shares[best][0] * 2 > len(requests) or shares[best][1]) else None

    def _improve(self, entry: Entry, successor: Skill | None, tests: ReplayTests) -> bool:
        rows = tests.tests(entry.subject, successor or entry.skill, entry)
        old = tests.try_new(entry, [row for row in rows if read(entry.skill, row.request) is not None])
        self._library.connection.commit()
        for skill in () if entry.protected else self._candidates(entry, successor, rows, tests):
            skill = skill.model_copy(update={"name": entry.skill.name})
            if skill != entry.skill and self._is_better(entry, skill, found := tests.findings(skill, rows), old):
                before = self._library.standing_by_its_runs(entry).state
                if self._library.is_unchanged(entry):
                    self._saved(tests.replace(entry, skill, rows, found, _learned_from(found)), before, found)
                return True
        if (known := tests.tested_under(entry, rows, old)) != entry.tested_under:
            self._library.set(entry.id, tested_under=known)
            self._library.connection.commit()
        return known != entry.tested_under

    def _candidates(
        self, entry: Entry, successor: Skill | None, rows: Sequence[Row[Any]], tests: ReplayTests
    ) -> Iterator[Skill]:
        """Yield possible next versions. For a paused skill, stricter checks come first: they need no new approval."""
        runs = tests.evidence.runs(rows)
        if entry.approved and (self._library.trials.against(entry.id, approved=True) or not entry.skill.has_checks):
            approved = self._library.version(entry, entry.approved)
            taken = {run_id for run_id, one in tests.findings(approved, rows).items() if one.supports or one.against}
            narrowed = with_checks(approved, [run for run in runs if run.id in taken])
            yield from [narrowed] if only_declines_more(narrowed, approved) else []
        same = successor is None or (
            same_steps(successor, entry.skill) and successor.parameters == entry.skill.parameters
        )
        if successor and not same:
            yield successor
        # The same steps keep the teacher's rules, and the wordings whose runs are no longer among the family's latest.
        both = worded_as(entry.skill, [*entry.skill.templates, *(successor.templates if successor and same else ())])
        if (draft := drafted(both, lambda templates: runs)) and (draft.shareable or entry.subject or successor):
            yield draft.skill

    def _is_better(self, entry: Entry, skill: Skill, new: Findings, old: Findings) -> bool:
        """Whether to replace a version. A skill in use changes only for a gain, and resumes only after new matches."""
        library, support, before = self._library, Support.of(new.values()), Support.of(old.values())
        state = library.standing_by_its_runs(entry).state
        if any(one.against for one in new.values()):
            return state == "draft" and support >= before
        if state == "draft":
            return support.matched > 1 and (support >= before or any(one.against for one in old.values()))
        if not (support.is_enough or support >= before):
            return False
        if state == "paused" or any(one.against for one in old.values()):
            was_in_use = entry.approved or served_count(library, entry)
            cleared = {
                one.run_id for approved in (False, True) for one in library.trials.against(entry.id, approved, len(new))
            }
            return not was_in_use or _matches_since(cleared, new) >= CONFIRMED_NEEDED
        if not entry.approved or not entry.skill.has_checks:
            return support >= before and support.is_enough
        return support > before or (support == before and not same_steps(skill, entry.skill))

    def _saved(self, entry: Entry, before: str | None, found: Findings) -> None:
        if Support.of(found.values()).is_enough:
            self._tests.evidence.spare([run_id for run_id, one in found.items() if one.supports][-MATCHES_NEEDED:])
        self._library.connection.commit()
        self._checkouts.write(entry.id)
        if (standing := self._library.standing_by_its_runs(entry)).state not in (before, "draft"):
            self._workshop.say(f"The skill {entry.skill.name} is {standing.state}: {standing.reason}.")


def _unclaimed(skill: Skill, stored: Sequence[Entry]) -> Skill | None:
    """Remove from a draft the wordings of edited, pinned or retired skills. None if it repeats a retired skill."""
    if any(entry.deprecated and same_steps(entry.skill, skill) for entry in stored):
        return None
    claimed = {key for entry in stored if entry.protected or entry.deprecated for key in _keys(entry.skill)}
    free = [template for template in skill.templates if wording_key(template) not in claimed]
    return worded_as(skill, free, skill.private_templates) if free else None


def _keys(skill: Skill) -> set[str]:
    return set(map(wording_key, skill.templates))


def _matches_since(run_ids: set[str], found: Findings) -> int:
    last = max((place for place, run_id in enumerate(found) if run_id in run_ids), default=-1)
    return Support.of(list(found.values())[last + 1 :]).matched


def _learned_from(found: Findings) -> str:
    return f"it reproduces {sum(bool(one.supports) for one in found.values())} runs"
