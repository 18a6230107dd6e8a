"""Ask the teacher model for what code cannot derive: functions that call tools, and checks for a prompt's rules."""

from collections import Counter
from itertools import compress

from evomagentic.backends.storage.home import Home
from evomagentic.core.learner import Workshop
from evomagentic.skills.attempts import Attempts
from evomagentic.skills.checkouts import Checkouts
from evomagentic.skills.circumstances import prompts_of
from evomagentic.skills.evidence import Evidence
from evomagentic.skills.induction.authoring import with_rules, written
from evomagentic.skills.induction.inducing import Draft
from evomagentic.skills.induction.review import rules
from evomagentic.skills.library import Entry, Library
from evomagentic.skills.redrafting import Redrafter, redrafting_lock
from evomagentic.skills.replay_tests import ReplayTests
from evomagentic.skills.trials import CONFIRMED_NEEDED, MATCHES_NEEDED


class Teacher:
    """Asks the teacher about one namespace's skills. The redrafting lock is not held during a model call."""

    def __init__(self, home: Home, library: Library, workshop: Workshop) -> None:
        self._home, self._library, self._workshop = home, library, workshop

    def follow(self, redrafter: Redrafter, for_rules: bool) -> None:
        """Ask for functions for confirmed runs that no skill reproduces, and with `for_rules` for rule checks."""
        if not (redrafter.confirmed or for_rules):
            return
        with self._home.if_free(f"skills/teacher/{self._library.namespace}") as free:
            for family, count in sorted(redrafter.confirmed.items()) if free else ():
                self._write(redrafter, family, count)
            for entry in filter(None, map(self._library.get, redrafter.tried if free and for_rules else ())):
                state = self._library.standing_by_its_runs(entry).state
                if entry.skill.unchecked_rules is None and state in ("ready", "serving"):
                    self.add_rules(entry)

    def _write(self, redrafter: Redrafter, family: str, new: int) -> None:
        """Ask for a family's functions. Each failure doubles the confirmed runs needed, unless no model answered."""
        library, counter = self._library, f"teacher/{family}"
        attempts = Attempts(library.connection, library.namespace, None)
        failures, count = attempts.get([counter])
        attempts.put(counter, failures, count + new)
        if count + new < CONFIRMED_NEEDED * 2**failures or not self._workshop.can_ask():
            return None
        evidence = Evidence(library.connection, library.namespace)
        confirmed = evidence.named([run.id for run in evidence.family(family) if run.good])
        if len(runs := evidence.runs(redrafter.unreproduced(confirmed))) < CONFIRMED_NEEDED:
            return attempts.put(counter, failures, len(runs))
        if (drafts := written(runs, evidence.worded, self._workshop)) is not None:
            attempts.put(counter, 0 if drafts else failures + 1, 0 if drafts else len(runs))
        for draft in drafts or ():
            self._keep(redrafter, family, draft, evidence)
        return None

    def _keep(self, redrafter: Redrafter, family: str, draft: Draft, evidence: Evidence) -> None:
        """Store a draft: for everyone if it holds no private value, or else for the one subject that it came from."""
        subjects = {row.subject for row in evidence.named(draft.runs)}
        if draft.shareable or (len(subjects) == 1 and None not in subjects):
            with redrafting_lock(self._home, self._library, seconds=-1):
                redrafter.settle(family, None if draft.shareable else subjects.pop(), [draft], evidence)
        else:
            why = "it is for several subjects, and has a value in it that belongs to only one of them"
            self._workshop.say(f"The function {draft.skill.name} is not kept, since {why}.")

    def add_rules(self, entry: Entry) -> Entry:
        """Have the teacher write the rules in the prompt and the tools' descriptions into the code, as checks."""
        tests = ReplayTests(self._library)
        rows = tests.tests(entry.subject, entry.skill, entry)
        old = tests.findings(entry.skill, rows)
        if not (runs := [run for run in tests.evidence.runs(rows) if old[run.id].supports]):
            return entry
        # The rules are read from the prompt in force, and not from one that holds a customer's own rule.
        changed = self._library.changed_run(entry, entry.circumstances(trust=not entry.approved))
        prompts = prompts_of([run.trace for run in runs])
        usual = Counter(map(id, prompts[-MATCHES_NEEDED:])).most_common(1)[0][0]
        in_force = [one.covers(changed) if changed else id(one) == usual for one in prompts]
        if not (own := list(compress(runs, in_force))):
            return entry
        skill, unchecked = with_rules(entry.skill, own, self._workshop)
        if entry.protected:  # Nothing rewrites a person's code, so its rules are only pointed out.
            unchecked += [one.text for one in rules(skill, []) if one not in rules(entry.skill, [])]
        skill = skill.model_copy(update={"unchecked_rules": tuple(unchecked)})
        if not self._library.is_unchanged(entry):
            return entry
        if skill.code == entry.skill.code or entry.protected:
            self._library.amend(entry, entry.skill.model_copy(update={"unchecked_rules": tuple(unchecked)}))
        else:
            tests.replace(entry, skill, rows, tests.findings(skill, rows), "the teacher added checks for the rules")
        self._library.connection.commit()
        Checkouts(self._home, self._library).write(entry.id)
        return self._library.get(entry.id) or entry
