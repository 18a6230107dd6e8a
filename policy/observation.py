"""The policy's view of a run, and the actions that it may take there."""

import itertools
import math
from collections.abc import Sequence

import numpy as np
from pydantic import BaseModel

from evomagentic.backends.embeddings import Embedder, Vectors
from evomagentic.core.clipping import clip
from evomagentic.core.learner import Situation
from evomagentic.core.ledgers import SKILL_WRITER, Step, Turn
from evomagentic.core.redaction import redact

FOLLOW = "the manager's pick"
"""The action that changes nothing. No agent can have this name."""
COUNTERS = 2

_WRITERS = {"coder", "file_manager", SKILL_WRITER}
_LONGEST = 1000
_LAST_RESULTS = 2


class Observation(BaseModel, frozen=True):
    goal: str
    step: str
    results: str
    turns: int
    failures: int
    """How many turns in a row have just failed or been rejected."""

    @classmethod
    def of(cls, situation: Situation, proposal: Step) -> "Observation":
        worked = [turn for turn in situation.turns if not turn.advice]
        results = (
            f"{turn.agent} {'failed' if _failed(turn) else 'gave'}: {clip(turn.result, _LONGEST // _LAST_RESULTS)}"
            for turn in reversed(worked[-_LAST_RESULTS:])
        )
        return cls(
            goal=clip(redact(situation.task.text), _LONGEST),
            step=clip(redact(f"{proposal.agent}: {proposal.instruction}"), _LONGEST),
            results=redact("\n".join(results)),
            turns=len(situation.turns),
            failures=len(_failures(situation.turns)),
        )

    def features(self, embedder: Embedder) -> Vectors:
        """The network's input: three embeddings and two counters. Texts are embedded singly, to hit the cache."""
        parts = [embedder.embed([text])[0] for text in (self.goal, self.step, self.results)]
        return np.concatenate([*parts, [math.log1p(self.turns), math.log1p(self.failures)]], dtype=np.float32)


def mask_of(situation: Situation, proposal: Step) -> list[str]:
    """The actions on offer. A step with side effects keeps its agent, and no writer gets a read in a user's folder."""
    if proposal.agent not in situation.harmless:
        return [FOLLOW]
    barred = {proposal.agent, *(turn.agent for turn in _failures(situation.turns))}
    if situation.task.workspace and proposal.agent not in _WRITERS:
        barred |= _WRITERS
    # An adviser that has just spoken has nothing to add.
    barred |= {turn.agent for turn in itertools.takewhile(lambda turn: turn.advice, reversed(situation.turns))}
    return [FOLLOW, *(name for name in situation.agents if name in situation.harmless and name not in barred)]


def _failed(turn: Turn) -> bool:
    return not turn.ok or (turn.verdict is not None and not turn.verdict.passed)


def _failures(turns: Sequence[Turn]) -> list[Turn]:
    """The failed turns since the last successful work, newest first."""
    telling = (turn for turn in reversed(turns) if turn.plan >= 0 and (_failed(turn) or not turn.advice))
    return list(itertools.takewhile(_failed, telling))
