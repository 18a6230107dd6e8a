"""Bring the library's procedures up to date with the runs that have finished or been judged since the last time."""

import math
from collections import Counter
from collections.abc import Callable, Collection, Sequence
from dataclasses import replace
from functools import cache

from evomagentic.backends.storage.tables import procedure_runs, skills
from evomagentic.skills.procedures.catalogue import ProcedureCache, worded_like
from evomagentic.skills.procedures.editing import ProcedureFolders
from evomagentic.skills.procedures.evidence import FOLLOW_UP, Evidence
from evomagentic.skills.procedures.induction import Learned, best_for_each_wording, induce, merit, tested, wording_key
from evomagentic.skills.procedures.sharing import may_be_shared
from evomagentic.skills.procedures.store import ProcedureStore, Stored
from evomagentic.skills.procedures.wordings import match

_GROWTH, _TINY = 1.25, 12
"""A family is learned from afresh whenever it has grown by this factor, a tiny one after each run, and a small one
after a label. In between, its procedures are only tested again."""
_SMALL, _MOST_OWNERS = 200, 20
_c = procedure_runs.c


class Reviewer:
    """The caller holds the namespace's lock for reviews."""

    def __init__(
        self, store: ProcedureStore, catalogue: ProcedureCache, folders: ProcedureFolders, say: Callable[[str], None]
    ) -> None:
        self._store, self._catalogue, self._folders, self._say = store, catalogue, folders, say
        self.evidence = Evidence(store.connection, store.namespace)
        self._family = cache(self.evidence.family)

    def run(self) -> bool:
        """Says whether any run was waiting."""
        connection = self._store.connection
        if not (waiting := self.evidence.rows(~_c.reviewed)):
            return False
        listed = self._catalogue.all(connection, self._store.namespace)
        touched = {one.id: one for text in {row.request for row in waiting} for one in worded_like(listed, text)}
        counts = Counter(row.family for row in waiting if row.family not in (FOLLOW_UP, "reads:"))
        labelled = {row.family for row in waiting if row.good is not None and not (row.served and row.good)}
        # A run of another family, such as one that did nothing, may be the branch that a procedure lacks.
        for one in touched.values():
            counts[one.procedure.family] += not counts[one.procedure.family]
        tested_again: set[str] = set()
        for family, new in sorted(counts.items()):
            size = self.evidence.size_of(family)
            if size > 1 and (_stage(size) > _stage(size - new) or (size < _SMALL and family in labelled)):
                tested_again |= self.learn(family)
        for stored in self._store.where(skills.c.id.in_(touched.keys() - tested_again)):
            self._save(stored, self._tested_again(stored))
        self.evidence.mark_all(~_c.reviewed, _c.event <= waiting[-1].event, reviewed=True)
        connection.commit()
        return True

    def learn(self, family: str) -> set[str]:
        """Learn from a family afresh. Gives the ids of the procedures that were tested again."""
        shared, owners = [], Counter[str]()
        for one in induce(self._family(family), self.evidence.worded):
            if self.is_shareable(one):
                shared.append(one)
            else:
                runs = [run for run in self.evidence.worded(one.draft.templates) if run.id in one.procedure.runs]
                owners.update(run.request.subject for run in runs if run.request.subject)
        done = self.settle(None, shared)
        for subject in (subject for subject, count in owners.most_common(_MOST_OWNERS) if count > 2):
            own = self.evidence.of(subject)
            learned = induce(own.family(family), own.worded)
            done |= self.settle(subject, [one for one in learned if not self.is_shareable(one)])
        return done

    def is_shareable(self, one: Learned) -> bool:
        runs = [run for run in self.evidence.worded(one.draft.templates) if run.id in one.procedure.runs]
        return may_be_shared(one.draft.code, runs, self._family(one.draft.family), one.procedure.confirmed > 1)

    def settle(self, subject: str | None, new: Sequence[Learned]) -> set[str]:
        """Let new procedures compete with the stored ones for their wordings. A winner is the loser's next version."""
        keys = {wording_key(template) for one in new for template in one.draft.templates}
        listed = self._catalogue.all(self._store.connection, self._store.namespace)
        ids = [one.id for one in listed if one.subject == subject and keys & _keys(one.procedure.templates)]
        rivals = [(stored, self._tested_again(stored)) for stored in self._store.where(skills.c.id.in_(ids))]
        fixed = [(stored, one) for stored, one in rivals if stored.entry.protected or stored.entry.deprecated]
        rivals = [rival for rival in rivals if rival not in fixed]
        worded, families = self.evidence.of(subject).worded, {one.draft.family for one in new}
        # On a tie the new code wins, being learned from more, unless it only comes from the other side of a branch.
        first = [one for _, one in rivals if one.draft.family not in families or one.draft.author != "code"]
        candidates = [
            *first,
            *(self._with_old_wordings(one, rivals, subject) for one in new),
            *(one for _, one in rivals),
        ]
        winners = best_for_each_wording(
            candidates, worded, [t for stored, _ in fixed for t in stored.procedure.templates]
        )
        for stored, one in fixed:
            self._save(stored, one)
        for stored, _ in rivals:
            heirs = [one for one in winners if _keys(one.draft.templates) & _keys(stored.procedure.templates)]
            if heir := min(heirs, key=lambda one: one.draft.code != stored.entry.skill.code, default=None):
                winners.remove(heir)
                self._save(stored, heir)
            else:
                self._folders.remove(stored.entry)
                self._store.remove(stored.entry.id)
        for one in winners:
            self._saved(self._store.add(subject, one.draft, one.procedure), was_serving=False)
        return set(ids)

    def _with_old_wordings(
        self, one: Learned, rivals: Sequence[tuple[Stored, Learned]], subject: str | None
    ) -> Learned:
        """The same code keeps the proven wordings whose runs are no longer among the latest."""
        same = [
            old.procedure
            for _, old in rivals
            if (old.draft.code, old.draft.parameters) == (one.draft.code, one.draft.parameters)
        ]
        proven = [wording.template for old in same for wording in old.wordings]
        lost = [template for template in proven if wording_key(template) not in _keys(one.draft.templates)]
        draft = replace(one.draft, templates=(*one.draft.templates, *lost))
        return tested(draft, self.evidence.of(subject).worded) if lost else one

    def _tested_again(self, stored: Stored) -> Learned:
        """One that came in an export without its runs keeps its record, unless a run here is against it."""
        one, old = tested(stored.draft, self.evidence.of(stored.entry.subject).worded), stored.procedure
        if merit(one.procedure) < merit(old) and old.serves and not one.procedure.misses:
            present = self.evidence.rows(_c.run_id.in_(old.runs))
            return Learned(one.draft, old) if len(present) < len(old.runs) or not old.runs else one
        return one

    def _save(self, stored: Stored, one: Learned) -> None:
        if self._store.update(stored, one.draft, one.procedure):
            self._saved(stored.entry.id, stored.procedure.serves)

    def _saved(self, skill_id: str, was_serving: bool) -> None:
        self._store.connection.commit()
        self._folders.write(skill_id)
        if (stored := self._store.get(skill_id)) and stored.procedure.serves != was_serving:
            change = "is out of service" if was_serving else "now serves"
            self._say(f"The skill {stored.entry.skill.name} {change}: {stored.procedure.reason}.")


def forget(store: ProcedureStore, folders: ProcedureFolders, ids: Collection[str]) -> None:
    """Take forgotten runs out of the procedures.

    One that code learned goes, and is learned again from the runs that are left. One that a model wrote, or that a
    person edited, pinned or deprecated, is tested again without them, and loses the wordings that only they had.
    """
    evidence = Evidence(store.connection, store.namespace)
    families = evidence.forget(ids)
    for stored in store.where():
        entry, procedure = stored.entry, stored.procedure
        if entry.id not in ids and procedure.family not in families and not set(procedure.runs) & set(ids):
            continue
        own = evidence.of(entry.subject)
        texts = [run.request.text for run in own.worded(procedure.templates)]
        templates = [
            t for t in procedure.templates if any(match(t, procedure.parameters, text) is not None for text in texts)
        ]
        if entry.id not in ids and templates and (entry.protected or entry.deprecated or procedure.author != "code"):
            store.put(entry.id, tested(replace(stored.draft, templates=tuple(templates)), own.worded).procedure)
            folders.remove(entry)
        else:
            folders.remove(entry)
            store.remove(entry.id)
            evidence.mark_all(_c.family == procedure.family, reviewed=False)


def _keys(templates: Sequence[str]) -> set[str]:
    return set(map(wording_key, templates))


def _stage(size: int) -> int:
    return size if size <= _TINY else _TINY + int(math.log(size / _TINY, _GROWTH))
