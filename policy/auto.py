"""`--learn auto`: for each task type, a bandit chooses which of the built-in learners have a say."""

from collections.abc import Iterable, Sequence

from evomagentic.backends.storage.choices import Choice, Choices, Evidence
from evomagentic.core.bandit import Bandit, drawn
from evomagentic.core.learner import Mode, Selection, Store
from evomagentic.core.settings import Settings
from evomagentic.policy.rewards import ROUTING_TRIAL

AUTO = "auto"
SETS = ("memory,skills", "memory,skills,policy", "skills", "memory", "none")
"""The first is where every type starts. The graph, which recalls memory's experiences, goes with memory."""
_START, _ROUTED = SETS[:2]


def _members(arm: str) -> set[str]:
    return set(arm.split(",")) - {"none"}


def _switches(helpers: Iterable[str]) -> set[str]:
    return {"memory" if name == "graph" else name for name in helpers}


def credit(chosen: str, helpers: Sequence[str]) -> Iterable[str]:
    """A learner that gave nothing might as well have been off, so the run counts for the sets without it too.

    The policy is judged by the overrides that it relies on. Its trials have their own budget, and count for no set.
    """
    if ROUTING_TRIAL in helpers:
        return []
    least = _members(chosen) & _switches(helpers)
    most = least | (_members(chosen) - {"policy"})
    return [arm for arm in SETS if least <= _members(arm) <= most]


def modes_of(arm: str, leader: str) -> dict[str, Mode]:
    on, usual = _members(arm), _members(leader)
    modes: dict[str, Mode] = {n: "off" if n not in on else "on" if n in usual else "trial" for n in _members(_ROUTED)}
    return modes | {"graph": modes["memory"]}


def bandit_of(evidence: Evidence) -> Bandit:
    """Only a learner that has had a part in the type's own runs can be switched off there."""
    suspects = set() if evidence.new else _switches(evidence.helpers)
    return Bandit(
        [arm for arm in SETS if _members(_START) - _members(arm) <= suspects], evidence.pulls, learning=[_ROUTED]
    )


def relied_on(choices: Choices, task_type: str) -> str:
    return bandit_of(choices.evidence(AUTO, task_type, credit=credit, pooled=True)).leader()


def select(store: Store, settings: Settings, run_id: str, text: str, task_type: str) -> Selection:
    choices = Choices(store.connection, store.namespace)
    evidence = choices.evidence(AUTO, task_type, credit=credit, pooled=True)
    bandit = bandit_of(evidence)
    leader = bandit.leader()
    odds = bandit.odds(leader, settings.explore if evidence.may_try and not settings.frozen else 0)
    arm = drawn(odds, settings.seed, AUTO, text, evidence.latest)
    reason = evidence.qualified(bandit.why(arm, leader))
    if not settings.frozen:
        about = {"run_id": run_id, "bandit": AUTO, "type": task_type, "new": evidence.new, "reason": reason}
        choices.note(Choice.model_validate(about | {"arm": arm, "probability": odds[arm], "trial": arm != leader}))
        store.connection.commit()
    return Selection(learners=arm, reason=reason, modes=modes_of(arm, leader))
