"""The learner that may override the manager, and give a step to another agent."""

from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import cache

from evomagentic.backends.embeddings import Embedder, Vectors, ready
from evomagentic.backends.storage.choices import Choice, Choices
from evomagentic.backends.storage.home import Home
from evomagentic.core.bandit import Bandit, drawn
from evomagentic.core.learner import Learner, Situation, Store, Workshop
from evomagentic.core.ledgers import WHOLE_TASK, Step
from evomagentic.core.settings import Rule, Settings
from evomagentic.core.templates import render
from evomagentic.policy.decisions import POLICY, Decisions
from evomagentic.policy.observation import FOLLOW, Observation, mask_of
from evomagentic.policy.reinforce import Reinforce
from evomagentic.policy.training import PolicyTrainer

_LEAST_TRIAL_WEIGHT = 0.5


def user_allows_trials(settings: Settings) -> bool:
    """Whether the user allowed exploration, which may give worse answers, by setting `explore` or naming `policy`.

    `eval` and `evolve` set `explore` themselves, since nobody relies on their answers.
    """
    return "explore" in settings.model_fields_set or POLICY in settings.learn.split(",")


def weighed(
    rule: Rule, bandit: Bandit, prefer: Callable[[], Mapping[str, float]], budget: float
) -> tuple[str, Mapping[str, float]]:
    """Return the best action, and the probability of taking each action once exploration is included.

    `prefer` asks the network, and is called only when there is something to choose. With a `budget` of 0, the choice is
    greedy.
    """
    if len(bandit.arms) == 1:
        return bandit.default, {bandit.default: 1.0}
    preferences = cache(prefer)
    if rule == "plain":
        leader = max(bandit.arms, key=preferences().__getitem__)
        return leader, preferences() if budget else {leader: 1.0}
    proven = [arm for arm in bandit.arms if bandit.beats(arm, bandit.default)]
    leader = max([bandit.default, *proven], key=preferences().__getitem__) if proven else bandit.default
    return leader, bandit.odds(leader, budget, lambda arm: _LEAST_TRIAL_WEIGHT + preferences()[arm])


class Policy(Learner):
    name = POLICY

    def __init__(self, home: Home, embedder: Embedder, settings: Settings, waits: bool = True) -> None:
        self.training = PolicyTrainer(home, embedder, settings)
        self._embedder = embedder
        self._settings = settings
        self._waits = waits

    def reroute(self, situation: Situation, proposal: Step) -> Step | None:
        if not situation.task_type:
            return None  # The embedding model is unavailable, which has already been reported.
        store, view, mask = situation.store, Observation.of(situation, proposal), mask_of(situation, proposal)
        context = proposal.agent + (", after a failure" if view.failures else "")
        earlier = Choices(store.connection, store.namespace).of_run(situation.run_id, POLICY)
        # A resumed run has to repeat the choice that it made before.
        action = next((c.arm for c in earlier if (c.turn, c.context) == (view.turns, context) and c.arm in mask), None)
        action = action or self._choose_action(situation, proposal, view, mask, context, any(c.trial for c in earlier))
        if action == FOLLOW:
            return None
        asked = {"proposal": proposal, "whole": proposal.instruction == WHOLE_TASK, "task": situation.task.text}
        return Step(agent=action, instruction=render("policy/prompts/instruction", agent=action, **asked))

    def _choose_action(
        self, situation: Situation, proposal: Step, view: Observation, mask: Sequence[str], context: str, tried: bool
    ) -> str:
        store, rule = situation.store, self._settings.policy_rule
        evidence = Choices(store.connection, store.namespace).evidence(
            POLICY, situation.task_type, mask, context, pooled=True
        )
        bandit = Bandit(mask, evidence.pulls)

        @cache
        def features() -> Vectors:
            return view.features(self._embedder)

        # A run explores at most one choice, so that its outcome can be credited to that choice.
        free = rule == "plain" or (evidence.may_try and not tried and situation.mode == "on")
        # A check catches a trial that goes wrong before the user gets its answer. The critic may not.
        allowed = bool(situation.task.check) or user_allows_trials(self._settings)
        budget = self._settings.explore if free and allowed and not situation.frozen else 0
        leader, odds = weighed(rule, bandit, lambda: self._preferences(situation, features, bandit), budget)
        action = drawn(odds, self._settings.seed, POLICY, view.goal, view.turns, evidence.latest)
        if not situation.frozen:
            reason = evidence.qualified(bandit.why(action, leader))
            choice = Choice(
                run_id=situation.run_id,
                bandit=POLICY,
                turn=view.turns,
                type=situation.task_type,
                context=context,
                new=evidence.new,
                arm=action,
                probability=odds[action],
                trial=action != leader,
                reason="It was sampled from the network's probabilities (--policy-rule plain)."
                if rule == "plain"
                else reason,
            )
            known = features() if features.cache_info().currsize else None
            decisions = Decisions(store.connection, store.namespace, self._embedder)
            decisions.note(choice, store.subject, proposal.agent, mask, view, known)
        return action

    def _preferences(
        self, situation: Situation, features: Callable[[], Vectors], bandit: Bandit
    ) -> Mapping[str, float]:
        """The network's preference for each action, or the bandit's while the encoder loads or the network trains.

        A frozen run, or one under the plain rule, waits for the network.
        """
        rule, namespace = self._settings.policy_rule, situation.store.namespace
        by_evidence = {arm: bandit.chance(arm, bandit.default) for arm in bandit.arms}
        if not ready(self._embedder, None if self._waits or rule == "plain" else 0):
            return by_evidence
        if situation.frozen or rule == "plain":
            with ThreadPoolExecutor(1) as trainer:  # torch is never imported on a request's thread.
                trainer.submit(self.train, namespace, not situation.frozen).result()
        seen, wanted = features(), Decisions(situation.store.connection, namespace, self._embedder).version()
        if not wanted.updates:
            return Reinforce(len(seen), rule, self._settings.seed).preferences(seen, bandit.arms)
        try:
            with self.training.without_training(namespace, wanted) as network:
                return network.preferences(seen, bandit.arms)
        except TimeoutError:
            return by_evidence

    def study(self, store: Store, workshop: Workshop) -> None:
        self.train(store.namespace)

    def train(self, namespace: str, save: bool = True) -> None:
        with self.training.network(namespace, save):
            pass
