"""`--learn auto`: for each task type, choose which of the built-in learners have a say, and whether the team starts.

A bandit chooses among the sets below. The policy joins a set where its overrides have been shown to beat following the
manager. That is judged step by step and not by this bandit, since runs with an override tend to be the hard ones.
"""

from collections.abc import Iterable, Sequence

from evomagentic.backends.storage.choices import BanditEvidence, Choice, Choices
from evomagentic.core.bandit import Bandit
from evomagentic.core.learner import Mode, Selection, Store
from evomagentic.core.ledgers import ASSISTANT, TEAM
from evomagentic.core.settings import Settings
from evomagentic.policy.decisions import POLICY
from evomagentic.policy.learner import user_allows_trials
from evomagentic.policy.observation import FOLLOW
from evomagentic.policy.rewards import ROUTING_TRIAL

AUTO = "auto"
SETS = {"memory,skills": {"memory", "skills"}, "skills": {"skills"}, "memory": {"memory"}, "none": set[str]()}
"""The first is where every type starts. The graph, which recalls memory's experiences, goes with memory."""
START = next(iter(SETS))
_STARTERS = (ASSISTANT, TEAM)


def _switches(helpers: Iterable[str]) -> set[str]:
    return {"memory" if name == "graph" else name for name in helpers}


def credit(chosen: str, helpers: Sequence[str]) -> Iterable[str]:
    """A learner that gave nothing might as well have been off, so the run counts for the sets without it too."""
    least = SETS[chosen] & _switches(helpers)
    return [] if ROUTING_TRIAL in helpers else [arm for arm in SETS if least <= SETS[arm] <= SETS[chosen]]


def bandit_of(evidence: BanditEvidence) -> Bandit:
    """Only a learner that has had a part in the type's runs can be switched off there."""
    return Bandit([arm for arm in SETS if SETS[START] - SETS[arm] <= _switches(evidence.helpers)], evidence.pulls)


def _mostly_fails(bandit: Bandit) -> bool:
    """Then a trial of something other than the default risks no answer that was likely to be right."""
    start = bandit.estimates[bandit.default]
    return bandit.leader() == bandit.default and 2 * start.right < start.pulls


def _routes(choices: Choices, task_type: str) -> bool:
    for context, tried in choices.alternatives(POLICY, task_type).items():
        arms = list(dict.fromkeys([FOLLOW, *tried]))
        if Bandit(arms, choices.evidence(POLICY, task_type, arms, context).pulls).leader() != FOLLOW:
            return True
    return False


def _named(arm: str, routes: bool) -> str:
    return f"{arm},{POLICY}".removeprefix("none,") if routes else arm


def relied_on(choices: Choices, task_type: str) -> str:
    leader = bandit_of(choices.evidence(AUTO, task_type, list(SETS), credit=credit)).leader()
    return _named(leader, _routes(choices, task_type))


def select(store: Store, settings: Settings, run_id: str, text: str, task_type: str) -> Selection:
    """Choose who starts a run and with which learners, and note the choices so that its outcome counts as evidence."""

    def choose(name: str, evidence: BanditEvidence, bandit: Bandit, free: bool = True) -> Choice:
        tries = free and not settings.frozen and (user_allows_trials(settings) or _mostly_fails(bandit))
        seeds = (settings.seed, name, text)
        return evidence.choice(bandit, settings.explore * tries, seeds, run_id=run_id, bandit=name, type=task_type)

    choices, team = Choices(store.connection, store.namespace), None
    if settings.team == "auto":
        evidence = choices.evidence(TEAM, task_type, _STARTERS)
        team = choose(TEAM, evidence, Bandit(_STARTERS, evidence.pulls))
    evidence = choices.evidence(AUTO, task_type, list(SETS), credit=credit)
    choice = choose(AUTO, evidence, bandit_of(evidence), free=not (team and team.trial))
    if not settings.frozen:
        for made in filter(None, (choice, team)):
            choices.note(made)
        store.connection.commit()
    modes: dict[str, Mode] = {name: "on" if name in SETS[choice.arm] else "off" for name in SETS[START]}
    # One trial a run, so that the outcome says something about it.
    modes |= {"graph": modes["memory"], POLICY: "steady" if choice.trial else "on"}
    routes = bool(evidence.pulls) and _routes(choices, task_type)
    reason = choice.reason + " Overrides have beaten following the manager here." * routes
    if team and team.arm == TEAM:
        modes |= {TEAM: "on", POLICY: "steady" if team.trial else modes[POLICY]}
        reason += f" The team takes the task from the start. {team.reason}"
    return Selection(learners=_named(choice.arm, routes), reason=reason, modes=modes)
