"""Put a question to the person. The run pauses, and when its node runs again, the answer is in the journal."""

import re
from collections.abc import Mapping
from typing import Any

from evomagentic.backends.models.prompt import digest
from evomagentic.backends.storage.journal import Journal
from evomagentic.core.errors import QuestionError
from evomagentic.core.ledgers import USER
from evomagentic.runtime.approval_rules import HELD, SIDE_EFFECTS, rule_of
from evomagentic.runtime.run import Run
from evomagentic.runtime.side_effects import settle

_YES = re.compile(r"\W*(y|yes|ok|okay|true|approved?|accept(ed)?|go( on| ahead)?)\W*", re.IGNORECASE)
_NO = re.compile(r"\W*(n|no|false|stop|cancel|reject(ed)?|quit)\W*", re.IGNORECASE)


def is_yes(answer: str) -> bool:
    """Whether the whole answer is a yes, so that "yes, but only if..." approves nothing."""
    return bool(_YES.fullmatch(answer))


def is_no(answer: str) -> bool:
    return bool(_NO.fullmatch(answer))


def ask(run: Run, kind: str, identity: object, question: str) -> str:
    """Return the person's answer, or raise QuestionError to pause. `identity` tells questions of one kind apart."""
    if (entry := run.journal.get(key := f"{kind}/{digest(identity)}")) is None:
        raise QuestionError(question, key)
    return str(entry["answer"])


def record_answer(journal: Journal, key: str, answer: str) -> None:
    settle(journal, key, answer) if key.startswith("effect/") else journal.put(key, {"answer": answer.strip()})


def needs_approval(run: Run, name: str, arguments: Mapping[str, Any] | None = None) -> bool:
    """Whether an entry of `approve` names this tool or agent, and its condition holds."""
    return any(rule.names(name) and rule.holds(arguments or {}) for rule in map(rule_of, run.settings.approve))


def approval(run: Run, name: str, arguments: Mapping[str, Any] | None, has_effects: bool) -> str | None:
    """Return the opening of the approval question for a tool or an agent, perhaps empty. None if none is needed."""
    if needs_approval(run, name, arguments):
        return ""
    return f"{HELD} " if has_effects and SIDE_EFFECTS in run.settings.approve else None


def turn_refusal(run: Run, agent: str, instruction: str) -> str | None:
    """Ask for approval of an agent's turn, if it needs any. Returns as `refusal` does.

    An agent with tools needs none, since each call is approved. A user's agent without tools may do anything unseen.
    """
    member = run.services.team[agent]
    has_effects = not getattr(member, "harmless", True) and not getattr(member, "tools", ())
    if agent == USER or (opening := approval(run, agent, None, has_effects)) is None:
        return None
    return refusal(run, f"{opening}The team wants the {agent} to do this: {instruction}")


def program_refusal(run: Run, code: str) -> str | None:
    """Ask for approval of a program in a model's reply, by the rules for `run_python`. Returns as `refusal` does."""
    waits = needs_approval(run, "run_python", {"code": code})
    return refusal(run, f"The team wants to run this program:\n{code}") if waits else None


def refusal(run: Run, what: str) -> str | None:
    """Ask the person to approve one action. Return None if they do, and otherwise the text that the model is told."""
    answer = ask(run, "approval", [run.place, what], f"{what}\nAnswer 'yes' to allow it. Any other answer refuses it.")
    if is_yes(answer):
        return None
    run.note_outside(broken=True)
    return "The user refused this, and it was not done. Try no other way to do it." + (
        "" if is_no(answer) else f" The user says: {answer}"
    )
