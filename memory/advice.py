"""Turn what was recalled into text for the roles that can use it, within a budget."""

from collections import Counter
from collections.abc import Collection, Sequence
from datetime import date

from evomagentic.core.clipping import one_line, quoted
from evomagentic.core.learner import Advice
from evomagentic.core.programs import fenced
from evomagentic.core.templates import render
from evomagentic.memory.experiences import Experience, TypeRecord
from evomagentic.memory.facts import KnownFact

_BYTES_A_TOKEN = 3.5
"""UTF-8 bytes per token, an estimate that holds for Chinese and Korean about as well as for English."""
_GENERALISTS = ("coder", "researcher")
"""The only agents that are suggested without a track record. A user's own agent may have side effects."""
_UNCONFIRMED = 0.1
"""The weight of an unconfirmed outcome. An agent's unconfirmed outcomes weigh at most 0.5 in total."""


class TokenBudget:
    """How much recalled text a run's prompts still have room for."""

    def __init__(self, tokens: int) -> None:
        self._left = tokens * _BYTES_A_TOKEN

    def fits(self, text: str) -> bool:
        """Whether there is room for a text. If so, that room is taken."""
        if (size := len(text.encode(errors="replace"))) > self._left:
            return False
        self._left -= size
        return True


def on_facts(facts: Sequence[KnownFact], budget: TokenBudget) -> list[Advice]:
    """Word facts and notes as advice, with their dates and origins. A subject's own come first, then the newest."""
    kept = sorted((fact for fact in facts if budget.fits(fact.text)), key=lambda f: (f.shared, -f.event))
    if not kept:
        return []
    text = say("facts", facts=kept, day=date.fromtimestamp)
    return [Advice(text=text, sources=tuple(fact.id for fact in kept))]


def on_experiences(
    ranked: Sequence[Experience], record: TypeRecord, agents: Collection[str], count: int, budget: TokenBudget
) -> list[Advice]:
    """Word experiences as advice. The manager sees each approach, and an agent one example, as more tend to hurt."""
    ways: dict[object, Experience] = {}
    for experience in ranked:
        account = experience.account
        if set(account.worked or account.failed) <= set(agents):
            ways.setdefault((account.good, account.worked or account.failed), experience)
    top = [e for e in sorted(ways.values(), key=lambda e: not e.account.good)[:count] if budget.fits(summary(e))]
    if not top:
        return []
    alone = not top[0].account.good or len(top[0].account.worked) == 1
    tallies = {name: tally for name, tally in record.agents.items() if name in agents}
    text = say("plan", lines=[summary(experience) for experience in top], tallies=tallies)
    sources = tuple(experience.id for experience in top)
    advice = [
        Advice(text=text, role="manager", agent=_likeliest_agent(tallies, agents) if alone else None, sources=sources)
    ]
    for agent in agents:
        example = next((e for e in top if e.account.author == agent and method(e)), None)
        pitfalls = [pitfall for e in top for pitfall in e.account.pitfalls if pitfall.agent == agent]
        for shown in (example, None):
            if shown or pitfalls:
                text = say("agent", example=shown, method=shown and method(shown), pitfalls=pitfalls)
                if budget.fits(text):
                    advice.append(Advice(text=text, role=agent, sources=sources))
                    break
    return advice


def on_search(found: Sequence[Experience], budget: TokenBudget) -> list[Advice]:
    texts = {experience.id: described(experience) for experience in found}
    return [Advice(text=text, sources=(name,)) for name, text in texts.items() if budget.fits(text)]


def summary(experience: Experience) -> str:
    return one_line(say("summary", experience=experience, account=experience.account), 1000)


def described(experience: Experience) -> str:
    return say("experience", account=experience.account, summary=summary(experience), method=method(experience))


def method(experience: Experience) -> str:
    account = experience.account
    return fenced(account.program) if account.program else account.reasoning


def _likeliest_agent(tallies: dict[str, Counter[tuple[bool, bool]]], agents: Collection[str]) -> str | None:
    """The agent most likely to be right. An untried agent counts as 50%, so it is tried once the others fail."""

    def chance(name: str) -> tuple[float, float]:
        tally = tallies.get(name, Counter())
        weight = min(_UNCONFIRMED, 0.5 / max(tally[True, False] + tally[False, False], 1))
        right, wrong = (tally[good, True] + weight * tally[good, False] for good in (True, False))
        return (right + 1) / (right + wrong + 2), right

    return max((name for name in agents if name in tallies or name in _GENERALISTS), key=chance, default=None)


def say(template: str, **values: object) -> str:
    return render(f"memory/prompts/{template}", quoted=quoted, **values)
