"""The routing policy and `auto` in a simulated world. No chat model is used, and the figures say nothing about one.

Agents are coins whose chances depend on the type of task. The tasks' texts are made up and embedded with the real
encoder, and the network, the bandits and the rewards are the product's own, held in memory instead of a home.

    python benchmarks/policy_simulation.py [--seeds 20] [--first 0]

The best agent succeeds 85% of the time, and the other three 15%.
"""

import argparse
from collections import Counter, defaultdict
from dataclasses import dataclass
from functools import cache
from random import Random
from statistics import mean

from evomagentic.backends.embeddings import SentenceEmbedder, Vectors
from evomagentic.backends.storage.choices import NEW_UNTIL, WINDOW, BanditEvidence
from evomagentic.core.bandit import Bandit, Pull, drawn
from evomagentic.core.ledgers import WHOLE_TASK
from evomagentic.core.settings import Rule, Settings
from evomagentic.policy import auto, rewards
from evomagentic.policy.learner import weighed
from evomagentic.policy.observation import FOLLOW, Observation
from evomagentic.policy.reinforce import Decision, Reinforce, TrainingExample

WORDINGS = {
    "totals": "What is the total of the column {} in the attached export, for {}?",
    "summaries": "Summarise what the attached report says about {} in {}.",
    "dates": "On which weekday does the review of {} fall in {}?",
}
TOPICS = ("revenue", "returns", "headcount", "travel", "stock")
PLACES = ("March", "the north", "Lisbon", "the last quarter")
MASK = (FOLLOW, "coder", "file_manager", "tester")
"""The manager always proposes the researcher."""
RIGHT, WRONG = 0.85, 0.15
"""How often a type's best agent succeeds, and any other."""
WITHOUT_MEMORY = 0.7
"""Memory helps here, so that `auto` pays for its trials without it."""
SYSTEMS: dict[str, tuple[Rule, bool]] = {
    "policy": ("guarded", False),
    "auto": ("guarded", True),
    "plain rule": ("plain", False),
}
SETTINGS = Settings()


@cache
def features(text: str) -> Vectors:
    view = Observation(goal=text, step=f"researcher: {WHOLE_TASK}", results="", turns=0, failures=0)
    return view.features(SentenceEmbedder(SETTINGS.embeddings))


@dataclass(frozen=True)
class Run:
    kind: str
    action: str
    good: bool
    good_if_followed: bool


class System:
    def __init__(self, name: str, seed: int) -> None:
        self.rule, self.auto = SYSTEMS[name]
        self.seed = seed
        self.network = Reinforce(len(features("")), self.rule, seed)
        self.pulls: dict[tuple[str, str], list[tuple[str, Pull]]] = defaultdict(list)
        self.costs: list[int] = []

    def evidence(self, bandit: str, kind: str, pooled: bool) -> BanditEvidence:
        new = pooled and len(self.pulls[bandit, kind]) < NEW_UNTIL
        kept, pulls = Counter[str](), []
        for arm, pull in reversed(self.pulls[bandit, "new" if new else kind]):
            kept[arm] += 1
            pulls += [pull] * (kept[arm] <= WINDOW)
        return BanditEvidence(pulls[::-1], new, True, ["memory"], len(self.costs))

    def run(self, kind: str, best: str, world: Random) -> Run:
        text = WORDINGS[kind].format(world.choice(TOPICS), world.choice(PLACES))
        luck, tokens, turn = world.random(), int(world.lognormvariate(7.5, 0.3)), len(self.costs)
        learners = leader = auto.START
        if self.auto:
            bandit = auto.bandit_of(self.evidence("auto", kind, pooled=False))
            learners = drawn(bandit.odds(leader := bandit.leader(), SETTINGS.explore), self.seed, "auto", turn)
        evidence, budget = self.evidence("policy", kind, pooled=True), SETTINGS.explore * (learners == leader)
        best_known, odds = weighed(
            self.rule, Bandit(MASK, evidence.pulls), lambda: self.network.preferences(features(text), MASK), budget
        )
        action = drawn(odds, self.seed, "policy", turn)
        remembers = "memory" in auto.SETS[learners]
        good = luck < (RIGHT if action == best else WRONG) * (1 if remembers else WITHOUT_MEMORY)
        self.costs.append(tokens)
        weight = rewards.cost_weight(self.costs[-200:])
        reward = rewards.reward(good, tokens, 1, weight)
        helpers = ["memory"] * remembers + [rewards.ROUTING_TRIAL] * (action != best_known)
        for scope in [kind, "new"] if evidence.new else [kind]:
            self.pulls["policy", scope].append((action, Pull(frozenset([action]), reward, good)))
        self.pulls["auto", kind].append((learners, Pull(frozenset(auto.credit(learners, helpers)), reward, good)))
        self.network.update(
            TrainingExample(kind, reward, weight, (Decision(features(text), MASK, action, odds[action]),))
        )
        return Run(kind, action, good, good_if_followed=luck < (RIGHT if best == FOLLOW else WRONG))

    def stream(self, count: int, best_for_totals: str, world: Random) -> list[Run]:
        kinds = [list(WORDINGS)[n % len(WORDINGS)] for n in range(count)]
        return [self.run(kind, best_for_totals if kind == "totals" else FOLLOW, world) for kind in kinds]


def share(runs: list[Run], action: str) -> float:
    """Among the type's runs 51 to 60."""
    return mean(run.action == action for run in [run for run in runs if run.kind == "totals"][50:60])


def measured(name: str, seed: int) -> list[float]:
    system, world = System(name, seed), Random(seed)
    wrong, changed = system.stream(180, "coder", world), system.stream(180, "file_manager", world)
    right = System(name, seed).stream(200, FOLLOW, Random(seed))
    return [
        share(wrong, "coder"),
        mean(run.action != FOLLOW for run in wrong if run.kind != "totals"),
        mean(run.good_if_followed - run.good for run in right),
        share(changed, "file_manager"),
    ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, default=20)
    parser.add_argument("--first", type=int, default=0)
    parser.add_argument("--systems", default=",".join(SYSTEMS))
    options = parser.parse_args()
    print("Simulated. Per cent, as the mean over seeds (and the worst seed).\n")
    print("| | Wrong pick: put right | Other types overridden | Right pick: points lost | After a change |")
    print("|---|--:|--:|--:|--:|")
    for name in options.systems.split(","):
        columns = zip(*(measured(name, options.first + seed) for seed in range(options.seeds)), strict=True)
        cells = [
            f"{100 * mean(c):.1f} ({100 * worst(c):.1f})"
            for c, worst in zip(columns, (min, max, max, min), strict=True)
        ]
        print(f"| {name} | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
