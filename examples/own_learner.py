"""A learner of your own: it has the coder do every kind of task that the researcher has got wrong.

evomagentic eval office -n 12 --conditions c0,examples/own_learner.py:SecondChoice --out results
"""

from evomagentic import Learner
from evomagentic.core.episode import LogEvent, Outcome
from evomagentic.core.learner import Situation, Store
from evomagentic.core.ledgers import Step


class SecondChoice(Learner):
    def learn(self, event: LogEvent, store: Store) -> None:
        if event.episode and any(turn.agent == "researcher" for turn in event.episode.transcript.turns):
            key = f"failures/{event.episode.typing.id}"
            # Feedback may overturn an outcome, so the one that it replaces is taken back.
            store.put(key, store.get(key, 0) + failed(event.outcome) - failed(event.previous))

    def reroute(self, situation: Situation, proposal: Step) -> Step | None:
        if proposal.agent == "researcher" and situation.store.get(f"failures/{situation.task_type}"):
            return Step(agent="coder", instruction=proposal.instruction)
        return None


def failed(outcome: Outcome | None) -> bool:
    return outcome is not None and outcome.confirmed and not outcome.good
