"""The gate's tests for a skill that calls tools: replay recorded runs against it, and store what each one shows.

Every run in a skill's wordings is a test, at any turn of a conversation and under any instructions. No tool is called.
"""

from collections.abc import Mapping, Sequence
from typing import Any

from sqlalchemy import Row

from evomagentic.backends.storage.tables import skill_trials, skill_uses
from evomagentic.core.trace import BY_SKILL
from evomagentic.skills.circumstances import Circumstances, prompts_of
from evomagentic.skills.evidence import SAMPLE, Evidence
from evomagentic.skills.gate import RejectedError
from evomagentic.skills.induction.function import only_declines_more, without_checks
from evomagentic.skills.induction.inducing import refreshed, worded_as
from evomagentic.skills.induction.replay import Trial, try_on
from evomagentic.skills.induction.runs import ToolRun, digest
from evomagentic.skills.library import Entry, Library
from evomagentic.skills.skill import Skill
from evomagentic.skills.trials import MATCHES_NEEDED, Contradiction, Finding, Support
from evomagentic.skills.wording import read

Findings = dict[str, Finding]
"""What each run shows about a skill, by run id and oldest first."""

_KEPT_VERSIONS = 10
_t = skill_trials.c


def trial_of(skill: Skill, run: ToolRun) -> Trial | None:
    """Replay a run against a skill. None if the request is in none of the skill's wordings."""
    return None if (values := read(skill, run.request.text)) is None else try_on(skill, values, run)


def finding_of(skill: Skill, run: ToolRun, served: bool = False, doubtful: bool = False) -> Finding:
    """Decide whether a run supports a skill, contradicts it, or neither. `served` says that a skill finished it."""
    if (trial := trial_of(skill, run)) is None:
        return Finding()
    begun = any(call.agent == BY_SKILL and call.status == "ok" and not call.read_only for call in run.trace.calls)
    if trial.verdict == "same" and run.good is False:
        return Finding(against="wrong" if trial.exact or served else None)
    if trial.verdict == "same":
        counts = run.good or not (served or begun or doubtful)
        return Finding(trial.key if counts and (trial.exact or run.writes) else None, bool(run.good))
    if trial.verdict == "different" and run.refused:
        return Finding(against="refused")
    if begun and not served and trial.played.writes:
        return Finding(against="differs" if trial.verdict == "different" else "cut short")
    # To differ from a wrong run is no fault, and nor is it to differ from an unlabelled run of an earlier version.
    is_believed = run.good or (run.good is None and not served)
    return Finding(against="differs" if trial.verdict == "different" and is_believed else None)


def same_steps(one: Skill, other: Skill) -> bool:
    """Whether two skills do the same with the requests that both take."""
    return without_checks(one.code) == without_checks(other.code)


class ReplayTests:
    """Tests skills that call tools, and stores their versions and results. The caller commits."""

    def __init__(self, library: Library, evidence: Evidence | None = None) -> None:
        self.library, self.trials = library, library.trials
        self.evidence = evidence or Evidence(library.connection, library.namespace)

    def try_new(self, entry: Entry, rows: Sequence[Row[Any]]) -> Findings:
        """Replay the runs that are new or relabelled, and store the results. Return the findings of all the rows.

        A run that comes after the skill was made counts as a prediction, since the skill could not be fitted to it.
        """
        stored = self.trials.rows(entry.id, [row.run_id for row in rows])
        found = {r.run_id: Finding(r.supports, r.confirmed, r.against) for r in stored.values()}
        version = _version_key(entry.skill)
        due = [r for r in rows if r.run_id not in stored or stored[r.run_id].tried != f"{version}/{r.good}"]
        runs = {row.run_id: run for row, run in self.evidence.paired(due)}
        approved = self.library.version(entry, entry.approved) if entry.approved and due else None
        changes: dict[str, dict[str, Any]] = {}
        for row in due:
            finding = found[row.run_id] = self._finding(entry, entry.skill, entry.version, row, runs.get(row.run_id))
            change = changes[row.run_id] = {**finding._asdict(), "tried": f"{version}/{row.good}"}
            if approved and entry.approved:
                of_approved = finding
                if entry.approved != entry.version:
                    of_approved = self._finding(entry, approved, entry.approved, row, runs.get(row.run_id))
                change["against_approved"] = of_approved.against
            if not row.served and (row.run_id not in stored or stored[row.run_id].predicted):
                change["predicted"] = "different" if finding.against else "same" if finding.supports else "declined"
            # A request that the skill served, and that nobody objected to, leaves nothing to store.
            if row.served and row.run_id not in stored and not any(finding) and not change.get("against_approved"):
                del changes[row.run_id]
        self._store(entry, changes)
        return found

    def _finding(self, entry: Entry, skill: Skill, version: int, row: Row[Any], run: ToolRun | None) -> Finding:
        """Judge one run. A bad label on a run that this version served counts even if it cannot be replayed."""
        c = skill_uses.c
        own = c.run_id == row.run_id, c.skill == entry.id, c.version == version, c.kind == "answered"
        if row.good is False and self.library.uses.where(*own):
            return Finding(against="wrong")
        return finding_of(skill, run, row.served, row.doubtful) if run else Finding()

    def _store(self, entry: Entry, changes: Mapping[str, Mapping[str, Any]]) -> None:
        """Store trials, and tell other processes if the skill's state may have changed.

        A run that contradicts it stays a test, unless the skill is a draft and the agent only wrote something else.
        """
        if not changes:
            return
        before = self._record(entry)
        self.trials.put(entry.id, changes)
        against = [run_id for run_id, one in changes.items() if one["against"] or one.get("against_approved")]
        if against and self.library.standing_by_its_runs(entry).state == "draft":
            against = [run.id for run in self.evidence.runs(self.evidence.named(against)) if not run.writes]
        self.evidence.keep(against)
        if self._record(entry) != before:
            self.library.set(entry.id)
            if self.trials.support(entry.id).is_enough:  # A mere draft is no reason to keep results for ever.
                self.evidence.spare(self.trials.supporting(entry.id, MATCHES_NEEDED))

    def _record(self, entry: Entry) -> tuple[object, ...]:
        """All that the skill's state depends on, for noticing a change."""
        support, trials = self.trials.support(entry.id), self.trials
        return support.is_enough or support, trials.against(entry.id), trials.against(entry.id, approved=True)

    def tests(self, subject: str | None, skill: Skill, entry: Entry | None = None) -> list[Row[Any]]:
        """The latest runs in a skill's wordings. With `entry`, also those in that version's wordings or against it."""
        if entry is None:
            return self.evidence.of(subject).tests(skill.templates)
        against = [one.run_id for approved in (False, True) for one in self.trials.against(entry.id, approved, SAMPLE)]
        return self.evidence.of(subject).tests([*skill.templates, *entry.skill.templates], against)

    def findings(self, skill: Skill, rows: Sequence[Row[Any]]) -> Findings:
        return {row.run_id: finding_of(skill, run, row.served, row.doubtful) for row, run in self.evidence.paired(rows)}

    def add(self, subject: str | None, skill: Skill, rows: Sequence[Row[Any]], found: Findings, review: str) -> Entry:
        entry = self.library.add(subject, skill, [], review, skill.author == "person")
        return self.retested(entry, rows, found)

    def replace(self, entry: Entry, skill: Skill, rows: Sequence[Row[Any]], found: Findings, review: str) -> Entry:
        """Store a skill's next version. It keeps the approval if it only declines more than the approved one."""
        library, skill = self.library, skill.model_copy(update={"name": entry.skill.name})
        if skill.author != "person" and library.standing_by_its_runs(entry).state == "draft":
            library.amend(entry, skill)  # Nobody has been asked to look at it yet.
        else:
            library.drop_versions(library.refine(entry.id, skill, [], review, skill.author == "person"), _KEPT_VERSIONS)
        return self.changed(entry, rows, found)

    def take(self, subject: str | None, skill: Skill, old: Entry | None) -> Entry:
        """Store a person's code, or raise RejectedError if it does worse on this home's runs than `old` did.

        Code with no checks at all, as in a folder of format 5, is given those of the runs.
        """
        if old:
            skill = worded_as(skill, skill.templates, old.skill.private_templates)
            skill = skill.model_copy(update={"family": old.skill.family, "unchecked_rules": old.skill.unchecked_rules})
        rows = self.tests(subject, skill, old)
        if not skill.has_checks and rows:
            skill = refreshed(skill, self.evidence.runs(rows))
            rows = self.tests(subject, skill, old)
        found, before = self.findings(skill, rows), self.findings(old.skill, rows) if old else {}
        for run_id, finding in found.items():
            if finding.against and not (run_id in before and before[run_id].against):
                raise RejectedError(str(Contradiction(run_id, finding.against)))
        reproduced = sum(bool(finding.supports) for finding in found.values())
        if not reproduced and any(finding.supports for finding in before.values()):
            run = next(run for run in self.evidence.runs(rows) if before[run.id].supports)
            why = trial.why if (trial := trial_of(skill, run)) else "it has no wording for the request"
            raise RejectedError(f"it reproduces none of the runs that the last version did. In run {run.id}, {why}")
        review = f"it reproduces {reproduced} of this home's runs, and contradicts no new one"
        return self.replace(old, skill, rows, found, review) if old else self.add(subject, skill, rows, found, review)

    def changed(self, old: Entry, rows: Sequence[Row[Any]], found: Findings) -> Entry:
        """Update the stored results and the approval after the current version has changed from that of `old`."""
        library, entry = self.library, self.library.get(old.id) or old
        if not same_steps(entry.skill, old.skill):
            self.trials.change(entry.id, supports=None, predicted=None)
        entry = self.retested(entry, rows, found)
        if entry.approved and only_declines_more(entry.skill, library.version(entry, entry.approved)):
            self.move_approval(entry)
        return library.get(entry.id) or entry

    def move_approval(self, entry: Entry) -> None:
        """Make the current version the approved one, with the runs against it."""
        against_either = _t.against.is_not(None) | _t.against_approved.is_not(None)
        self.trials.change(entry.id, against_either, against_approved=_t.against)
        self.library.set(entry.id, approved=entry.version)

    def retested(self, entry: Entry, rows: Sequence[Row[Any]], found: Findings) -> Entry:
        """Store the current version's findings. A contradiction stays even if its run cannot be replayed any more."""
        version, stored = _version_key(entry.skill), self.trials.rows(entry.id, list(found))
        replayed = (row for row in rows if row.run_id in found)
        taken = [row for row in replayed if row.run_id in stored or read(entry.skill, row.request) is not None]
        changes = {row.run_id: {**found[row.run_id]._asdict(), "tried": f"{version}/{row.good}"} for row in taken}
        # The writes of an outdated policy are no longer among the tests.
        against = self.evidence.named([one.run_id for one in self.trials.against(entry.id, limit=SAMPLE)])
        outdated = (row for row, _ in self.evidence.paired(against) if row.run_id not in found and not row.kept)
        self.trials.put(entry.id, {row.run_id: {"against": None} for row in outdated} | changes)
        self.library.set(entry.id, tested_under=self.tested_under(entry, rows, found))
        return self.library.get(entry.id) or entry

    def tested_under(self, entry: Entry, rows: Sequence[Row[Any]], found: Findings) -> Circumstances:
        """The prompts under which the skill counts as tested. Each needs enough reproduced runs of its own."""
        known = entry.tested_under or Circumstances()
        traces = [run.trace for row, run in self.evidence.paired(rows) if found.get(row.run_id, Finding()).supports]
        prompts = prompts_of(traces)
        groups: dict[int, list[Finding]] = {id(prompt): [] for prompt in prompts}
        for prompt, trace in zip(prompts, traces, strict=True):
            groups[id(prompt)].append(found[trace.run_id])
        is_draft = self.library.standing_by_its_runs(entry).state == "draft"
        proven = {id(p): p for p in prompts if Support.of(groups[id(p)]).is_enough or (is_draft and len(groups) == 1)}
        now = Circumstances.of(proven.values(), traces)
        if now.prompts and len(traces) >= MATCHES_NEEDED:
            # What looked like a name in three runs may turn out to be one of a few roles.
            outgrown = [
                p for p in known.prompts if any(form.pattern for form in p.sentences) and any(map(p.covers, traces))
            ]
            completed = [p for p in known.prompts if p not in outgrown or (p.complete and not now.prompts[0].complete)]
            known = known.model_copy(update={"prompts": tuple(completed)})
        return now if is_draft else known | now


def _version_key(skill: Skill) -> str:
    return digest([skill.code, skill.templates])
