"""Test a function by replaying recorded runs, and give it its standing.

It has to reproduce the writes of several distinct requests, contradict no confirmed run, and repeat no failed one.
"""

import itertools
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

from evomagentic.skills.procedures import guards
from evomagentic.skills.procedures.instructions import Circumstances, sentences
from evomagentic.skills.procedures.mentions import minutes_of
from evomagentic.skills.procedures.procedure import Procedure, ProcedureDraft, Standing
from evomagentic.skills.procedures.replay import NOT_MADE, Replay, replay
from evomagentic.skills.procedures.results import leaves, same
from evomagentic.skills.procedures.runs import Call, ToolRun, digest, given_arguments
from evomagentic.skills.procedures.sharing import are_many
from evomagentic.skills.procedures.spans import has_words
from evomagentic.skills.procedures.wordings import (
    DETAIL,
    ProvenWording,
    Values,
    ValueShape,
    fixed_text,
    holes_in,
    is_quoted,
    match,
)

CONFIRMED_NEEDED, MATCHES_NEEDED = 3, 10
MATCHES_AFTER_A_MISS = 30
"""A miss stops counting after so many distinct matches in a row, which bound its error rate at 10%."""
MISSES_FOR_DRIFT = 3
"""So many unlabelled runs in a row that went another way suspend a procedure that was confirmed."""

_MATCHES_FOR_A_WORDING, _MOST_REPLAYS_A_WORDING, _LONGEST_FIELD = 3, 60, 120


@dataclass(frozen=True, eq=False)
class ReplayTest:
    """A function's replay of one run."""

    run: ToolRun
    template: str
    values: Values
    played: Replay
    verdict: Literal["same", "different", "unknown"]
    """Of its writes and the run's. It is unknown if it declined, or wanted a look-up that the run did not make."""
    exact: bool
    """Every look-up was one that the run made. Otherwise the run's call of the same tool stood in for it."""

    @property
    def supports(self) -> bool:
        return self.verdict == "same" and self.run.good is not False and (self.exact or bool(self.run.writes))

    @property
    def key(self) -> str:
        """Copies of one request have the same."""
        values = {name: value.casefold() for name, value in self.values.items()}
        return digest(values or [[call.tool, call.args] for call in self.played.calls])


class _Recording:
    """A finished run's results."""

    def __init__(self, run: ToolRun) -> None:
        self.run, self.left, self.exact = run, list(run.calls), True

    def __call__(self, wanted: Call) -> Call | None:
        args = given_arguments(wanted.args, self.run.tools.get(wanted.tool))
        unused = [call for call in self.left if call.tool == wanted.tool]
        # A look-up may be made twice, and a write may not.
        offered = unused if wanted.writes else unused + [call for call in self.run.calls if call.tool == wanted.tool]
        found = next((call for call in offered if same(call.args, args, any_case=not wanted.writes)), None)
        if found is None and not wanted.writes and unused:
            found, self.exact = unused[-1], False
        if found is None and any(same(call.args, args, any_case=True) for call in unused):
            self.exact = False  # The agent's capitals vary, so this run is neither for it nor against it.
        if found is None:
            return wanted if wanted.writes else None
        self.left = [call for call in self.left if call is not found]
        return Call(wanted.tool, wanted.args, found.result, wanted.writes)


def try_on(draft: ProcedureDraft, run: ToolRun, template: str, values: Values) -> ReplayTest:
    recording = _Recording(run)
    played = replay(draft.code, draft.tools, run.request, values, recording)
    verdict: Literal["same", "different", "unknown"]
    if any(call.result is NOT_MADE for call in played.calls):
        verdict = "different"
    elif played.waiting or played.declined:
        verdict = (
            "different" if played.waiting and any(call.tool not in draft.tools for call in run.writes) else "unknown"
        )
    elif any(call.writes for call in recording.left):
        verdict = "different"
    else:
        only_reads = not any(draft.tools.values()) and draft.author == "code"
        verdict = "different" if only_reads and played.reply not in (None, run.reply) else "same"
    if verdict == "different" and not recording.exact:
        verdict = "unknown"
    return ReplayTest(run, template, values, played, verdict, recording.exact)


def trials_of(draft: ProcedureDraft, runs: Sequence[ToolRun]) -> list[ReplayTest]:
    """On the latest runs in each of its wordings, oldest first. One that it served counts only if judged."""
    trials: list[ReplayTest] = []
    counts: dict[tuple[str, bool], int] = defaultdict(int)
    for run in reversed([run for run in runs if run.good is not None or run.refused or not run.served]):
        for template in draft.templates:
            if (values := match(template, draft.parameters, run.request.text)) is not None:
                counts[key := (template, run.good is None)] += 1
                trials += [try_on(draft, run, template, values)] if counts[key] <= _MOST_REPLAYS_A_WORDING else []
                break
    return trials[::-1]


def assess(draft: ProcedureDraft, runs: Sequence[ToolRun]) -> Procedure:
    """`runs` are all those that may bear on it, oldest first."""
    trials = trials_of(draft, runs)
    procedure, against = _limits(draft, trials, runs)
    # A wording with little for it and something against it has been filed under the wrong procedure.
    misfiled = {t.template for t in against if len(_distinct([o for o in trials if o.template == t.template])) < 2}
    if misfiled:
        trials = [trial for trial in trials if trial.template not in misfiled]
        procedure, against = _limits(draft, trials, runs)
    support = _distinct(trials)
    confirmed = _distinct([trial for trial in trials if trial.run.good])
    standing, reason = _standing(trials, against, support, confirmed)
    proven = {trial.template for trial in trials if trial.supports and trial.run.good and DETAIL not in trial.template}
    for template in draft.templates:
        own = [trial for trial in trials if trial.template == template]
        if len(_distinct(own)) >= _MATCHES_FOR_A_WORDING - (standing != "right") and not any(
            trial in against for trial in own
        ):
            proven.add(template)
    needed = CONFIRMED_NEEDED if standing == "right" else MATCHES_NEEDED
    update = {
        "wordings": tuple(wording for wording in procedure.wordings if wording.template in proven),
        "circumstances": _circumstances(support, confirmed, needed),
        "standing": standing,
        "reason": reason,
        "confirmed": len(confirmed),
        "matched": len(support),
        "misses": len(against),
        "runs": tuple(trial.run.id for trial in trials if trial.supports),
    }
    return procedure.model_copy(update=update)


def _circumstances(support: list[ReplayTest], confirmed: list[ReplayTest], needed: int) -> Circumstances:
    """New instructions are proven by either kind of evidence."""
    unlabelled = Circumstances.of([trial.run for trial in support], MATCHES_NEEDED)
    if needed == MATCHES_NEEDED:
        return unlabelled
    labelled = Circumstances.of([trial.run for trial in confirmed], needed)
    if len(support) < MATCHES_NEEDED:
        return labelled
    schemas = {name: seen | labelled.schemas.get(name, frozenset()) for name, seen in unlabelled.schemas.items()}
    merged = {"known": labelled.known | unlabelled.known, "required": labelled.required & unlabelled.required}
    return unlabelled.model_copy(update=merged | {"schemas": schemas})


def _limits(
    draft: ProcedureDraft, trials: list[ReplayTest], runs: Sequence[ToolRun]
) -> tuple[Procedure, list[ReplayTest]]:
    """The procedure with the guards that its supporting runs give it, and the runs against it that get past them."""
    supporting = [trial for trial in trials if trial.supports]
    subjects = {t: {one.run.request.subject for one in trials if one.template == t} for t in draft.templates}
    wordings = {t: _wording(t, draft, supporting) for t in draft.templates if any(s.template == t for s in supporting)}
    procedure = Procedure(
        parameters=draft.parameters,
        tools=draft.tools,
        family=draft.family,
        author=draft.author,
        templates=draft.templates,
        private=tuple(template for template in draft.templates if not are_many(subjects[template])),
        wordings=tuple(wordings.values()),
        guards=guards.guards_from([(trial.played.calls, trial.run.request) for trial in supporting], runs),
        endings=tuple(sorted({trial.played.ending for trial in supporting})),
    )

    def gets_through(trial: ReplayTest) -> bool:
        if (wording := wordings.get(trial.template)) is None or wording.objection(trial.values):
            return False
        return procedure.objection(wording, trial.values, trial.played, trial.run.request) is None

    always_writes = "" not in procedure.endings
    return procedure, [trial for trial in trials if _is_against(trial, always_writes) and gets_through(trial)]


def _is_against(trial: ReplayTest, always_writes: bool) -> bool:
    run = trial.run
    if any(
        c.tool == refused.tool and same(c.args, refused.args) for c in trial.played.writes for refused in run.refused
    ):
        return True
    if run.good is False:
        return trial.verdict == "same" and trial.exact
    # The agent did not so much as look, where the procedure would always go on to write.
    return trial.verdict == "different" or (
        not run.calls and not run.refused and always_writes and not trial.played.declined
    )


def _standing(
    trials: list[ReplayTest], against: list[ReplayTest], support: list[ReplayTest], confirmed: list[ReplayTest]
) -> tuple[Standing, str]:
    standing_against = [trial for trial in against if not _outlived(trial, trials)]
    if wrong := [trial for trial in standing_against if trial.run.good is not None or trial.run.refused]:
        run = wrong[-1].run
        how = "makes a call that was refused in" if run.refused else "contradicts" if run.good else "repeats the failed"
        return "suspended", f"it {how} run {run.id}"
    writing = [
        trial for trial in support if trial.exact and (trial.run.writes or not any(t.run.writes for t in support))
    ]
    if len(confirmed) >= CONFIRMED_NEEDED and sum(bool(trial.run.good) for trial in writing) >= 2:
        latest = [trial for trial in trials if trial.supports or trial in against][-MISSES_FOR_DRIFT:]
        if all(trial in against for trial in latest):
            return "suspended", f"the agent has gone another way {MISSES_FOR_DRIFT} times in a row"
        return "right", f"it reproduces {len(confirmed)} distinct confirmed requests"
    if standing_against:
        return "shadow", f"it differs from the agent in run {standing_against[-1].run.id}"
    if len(support) >= MATCHES_NEEDED and len(writing) >= CONFIRMED_NEEDED:
        return "matches your agent", f"it matched the agent on {len(support)} distinct requests, with no miss"
    lacking = (
        f"{max(CONFIRMED_NEEDED - len(confirmed), 1)} more confirmed, or {max(MATCHES_NEEDED - len(support), 1)} more"
    )
    return "shadow", f"it has matched {len(support)} distinct requests, and needs {lacking} without labels"


def _outlived(miss: ReplayTest, trials: list[ReplayTest]) -> bool:
    """A miss no longer counts after a long clean record, or once it is proven again under other instructions."""
    later = trials[trials.index(miss) + 1 :]
    then = set(sentences(miss.run.request).values())
    changed = [trial for trial in later if set(sentences(trial.run.request).values()) != then]
    proven = (
        len(_distinct(changed)) >= MATCHES_NEEDED
        or len(_distinct([t for t in changed if t.run.good])) >= CONFIRMED_NEEDED
    )
    return (proven and len(changed) == len(later)) or len(_distinct(later)) >= MATCHES_AFTER_A_MISS


def _distinct(trials: Sequence[ReplayTest]) -> list[ReplayTest]:
    """One supporting trial of each distinct request: the latest, or a confirmed or exact one."""
    best: dict[str, ReplayTest] = {}
    for trial in (trial for trial in trials if trial.supports):
        rival = best.pop(trial.key, trial)
        best[trial.key] = max(trial, rival, key=lambda one: (bool(one.run.good), one.exact))
    return list(best.values())


def _wording(template: str, draft: ProcedureDraft, supporting: list[ReplayTest]) -> ProvenWording:
    """A wording with few values of its own is held to the shapes of all the procedure's."""
    own = [trial for trial in supporting if trial.template == template]
    texts = {parameter.name for parameter in draft.parameters if parameter.kind == "text"}
    shapes = {}
    for name in sorted(name for name in texts.intersection(holes_in(template)) if not is_quoted(template, name)):
        values, pooled = ({trial.values[name] for trial in some} for some in (own, supporting))
        single_words = len(values) >= 2 and all(" " not in value for value in values)
        shapes[name] = ValueShape.of(values if single_words else pooled)
    stated = [
        {
            name: value
            for name, value in guards.categories_in(trial.played.calls)
            if has_words(fixed_text(template), value)
        }
        for trial in own
    ]
    expects = {name: value for name, value in stated[0].items() if all(one.get(name) == value for one in stated)}
    holds: dict[tuple[str, str], bool] = {}
    for trial in own:
        for (field, value), name in itertools.product(guards.fields_used(trial.played.calls), sorted(texts)):
            held = len(str(value)) <= _LONGEST_FIELD and has_words(value, trial.values[name])
            holds[field, name] = holds.get((field, name), True) and held
    finds = {field: name for (field, name), always in holds.items() if always}
    lengths = [parameter.name for parameter in draft.parameters if parameter.kind == "duration"]
    longest = {name: guards.MARGIN * max(minutes_of(trial.values[name]) for trial in supporting) for name in lengths}
    closed = {name: seen for name in shapes if (seen := _closed_set(name, supporting))}
    return ProvenWording(template=template, shapes=shapes, longest=longest, closed=closed, expects=expects, finds=finds)


def _closed_set(name: str, supporting: list[ReplayTest]) -> tuple[str, ...]:
    """Values that keep coming back are like a status. A look-up would show that a new one exists; a write does not."""
    values = [trial.values[name].casefold() for trial in supporting]
    uses = {
        call.writes
        for trial, value in zip(supporting, values, strict=True)
        for call in trial.played.calls
        if any(str(given).casefold() == value for _, given in leaves(call.args, into_lists=True))
    }
    return tuple(sorted(map(digest, set(values)))) if uses == {True} and len(set(values)) * 2 <= len(values) else ()
