"""The routing policy as a learner."""

from collections.abc import Mapping, Sequence
from functools import cache

from evomagentic.backends.embeddings import Embedder, Vectors
from evomagentic.backends.storage.choices import Choice, Choices
from evomagentic.backends.storage.home import Home
from evomagentic.core.bandit import Bandit, drawn
from evomagentic.core.learner import Learner, Situation, Store, Workshop
from evomagentic.core.ledgers import WHOLE_TASK, Step
from evomagentic.core.settings import Settings
from evomagentic.core.templates import render
from evomagentic.policy.decisions import POLICY, Decisions
from evomagentic.policy.training import Training
from evomagentic.policy.view import FOLLOW, View, mask_of
from evomagentic.policy.weighing import Odds, weighed


class Policy(Learner):
    """While `auto` has it off, it still notes how the manager's picks go: an override has to be shown to beat them."""

    name = POLICY

    def __init__(self, home: Home, embedder: Embedder, settings: Settings) -> None:
        self.training = Training(home, embedder, settings)
        self._embedder = embedder
        self._settings = settings

    def reroute(self, situation: Situation, proposal: Step) -> Step | None:
        store, view, mask = situation.store, View.of(situation, proposal), mask_of(situation, proposal)
        context = proposal.agent + (", after a failure" if view.failures else "")
        earlier = Choices(store.connection, store.namespace).of_run(situation.run_id, POLICY)
        # A run that is resumed has to go on as it began.
        action = next((c.arm for c in earlier if (c.turn, c.context) == (view.turns, context) and c.arm in mask), None)
        action = action or self._decided(situation, proposal, view, mask, context, any(c.trial for c in earlier))
        if action == FOLLOW:
            return None
        asked = {"proposal": proposal, "whole": proposal.instruction == WHOLE_TASK, "task": situation.task.text}
        return Step(agent=action, instruction=render("policy/prompts/instruction", agent=action, **asked))

    def _decided(
        self, situation: Situation, proposal: Step, view: View, mask: Sequence[str], context: str, tried: bool
    ) -> str:
        store, rule = situation.store, self._settings.policy_rule
        evidence = Choices(store.connection, store.namespace).evidence(
            POLICY, situation.task_type, context, pooled=True
        )
        bandit = Bandit(mask, evidence.pulls)

        @cache
        def features() -> Vectors:
            return view.features(self._embedder)

        # One trial a run, so that the outcome says something about it. A run that `auto` tries it in is that trial.
        free = rule == "plain" or (evidence.may_try and not tried)
        budget = 0 if situation.frozen or not free else 1 if situation.mode == "trial" else self._settings.explore
        if situation.mode == "off":
            odds = Odds(FOLLOW, {FOLLOW: 1.0})
        else:
            odds = weighed(rule, bandit, lambda: self._preferences(situation, features(), mask), budget)
        action = drawn(odds.of, self._settings.seed, POLICY, view.goal, view.turns, evidence.latest)
        if not situation.frozen:
            reason = evidence.qualified(bandit.why(action, odds.leader))
            choice = Choice(
                run_id=situation.run_id,
                bandit=POLICY,
                turn=view.turns,
                type=situation.task_type,
                context=context,
                new=evidence.new,
                arm=action,
                probability=odds.of[action],
                trial=action != odds.leader,
                reason="The plain rule drew it." if rule == "plain" else reason,
            )
            known = features() if features.cache_info().currsize else None
            Decisions(store.connection, store.namespace, self._embedder).note(choice, proposal.agent, mask, view, known)
        return action

    def _preferences(self, situation: Situation, features: Vectors, mask: Sequence[str]) -> Mapping[str, float]:
        from evomagentic.policy.reinforce import Reinforce

        with self.training.network(situation.store.namespace, save=not situation.frozen) as network:
            network = network or Reinforce(len(features), self._settings.policy_rule, self._settings.seed)
            return network.preferences(features, mask)

    def study(self, store: Store, workshop: Workshop) -> None:
        self.train(store.namespace)

    def train(self, namespace: str) -> None:
        with self.training.network(namespace):
            pass
