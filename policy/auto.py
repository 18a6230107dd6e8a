"""`--learn auto`: for each task type, choose which built-in learners are on, and whether the team starts the task.

A bandit chooses among `SETS`. The policy is added where its overrides have been shown to beat following the manager.
That is judged step by step and not by this bandit, since runs with an override tend to be the hard ones.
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
"""The bandit's arms. Every type starts with the first. The knowledge graph is on whenever memory is."""
START = next(iter(SETS))
_STARTERS = (ASSISTANT, TEAM)


def _as_set_members(helpers: Iterable[str]) -> set[str]:
    return {"memory" if name == "graph" else name for name in helpers}


def credit(chosen: str, helpers: Sequence[str]) -> Iterable[str]:
    """The arms that a run is evidence for: the chosen one, and those that lack only learners that had no effect."""
    least = SETS[chosen] & _as_set_members(helpers)
    return [] if ROUTING_TRIAL in helpers else [arm for arm in SETS if least <= SETS[arm] <= SETS[chosen]]


def bandit_of(evidence: BanditEvidence) -> Bandit:
    """The bandit for one task type. It can switch off only the learners that have affected that type's runs."""
    return Bandit([arm for arm in SETS if SETS[START] - SETS[arm] <= _as_set_members(evidence.helpers)], evidence.pulls)


def _mostly_fails(bandit: Bandit) -> bool:
    """Whether the default arm leads and still fails most runs, so that exploring risks little."""
    start = bandit.estimates[bandit.default]
    return bandit.leader() == bandit.default and 2 * start.right < start.pulls


def _overrides_help(choices: Choices, task_type: str) -> bool:
    """Whether some override has beaten following the manager on this task type."""
    for context, tried in choices.alternatives(POLICY, task_type).items():
        arms = list(dict.fromkeys([FOLLOW, *tried]))
        if Bandit(arms, choices.evidence(POLICY, task_type, arms, context).pulls).leader() != FOLLOW:
            return True
    return False


def _learners_text(arm: str, with_policy: bool) -> str:
    return f"{arm},{POLICY}".removeprefix("none,") if with_policy else arm


def relied_on(choices: Choices, task_type: str) -> str:
    """The learners that `auto` uses for a task type when it is not exploring, as `--learn` would name them."""
    leader = bandit_of(choices.evidence(AUTO, task_type, list(SETS), credit=credit)).leader()
    return _learners_text(leader, _overrides_help(choices, task_type))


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
    # A run explores at most one choice, so that its outcome can be credited to that choice.
    modes |= {"graph": modes["memory"], POLICY: "steady" if choice.trial else "on"}
    with_policy = bool(evidence.pulls) and _overrides_help(choices, task_type)
    reason = choice.reason + " Overrides have beaten following the manager here." * with_policy
    if team and team.arm == TEAM:
        modes |= {TEAM: "on", POLICY: "steady" if team.trial else modes[POLICY]}
        reason += f" The team takes the task from the start. {team.reason}"
    return Selection(learners=_learners_text(choice.arm, with_policy), reason=reason, modes=modes)
