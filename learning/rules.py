"""Review proposed rules, and approve or reject them. Only an approved rule reaches every subject."""

import logging
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

from pydantic import BaseModel
from sqlalchemy import Connection, Row

from evomagentic.backends.models.pool import ModelPool
from evomagentic.backends.storage.home import Home
from evomagentic.backends.storage.tables import confirmed_runs, facts, proposal_sources, proposals
from evomagentic.backends.storage.traces import Traces
from evomagentic.core.budget import BudgetMeter
from evomagentic.core.errors import InputError
from evomagentic.core.learner import TEACHER
from evomagentic.core.settings import Settings
from evomagentic.core.words import words
from evomagentic.learning.learners import catch_up
from evomagentic.learning.remembering import remember
from evomagentic.learning.workshop import workshop_of
from evomagentic.memory.confirmed import ConfirmedRuns
from evomagentic.memory.facts import Facts, KnownFact
from evomagentic.memory.proposals import Proposal, Proposals, new_id, same_but_for_numbers, says_the_same
from evomagentic.memory.rule_teacher import GOOD_RUNS_TRIED, RuleTeacher, conversation, lock_of
from evomagentic.memory.rules import outcomes_under, standing_rules
from evomagentic.skills.approval import paused_by_rule

if TYPE_CHECKING:
    from langchain_core.language_models import BaseChatModel

_WAITING = proposals.c.state == "waiting"
_log = logging.getLogger("evomagentic")
_RECURRED, _JUDGED_ON, _FEWEST_BAD = 2, 50, 5


class ProposedRule(BaseModel, frozen=True):
    """A rule that waits for approval, with the results of replaying recorded runs under it."""

    id: str
    text: str
    by_teacher: bool
    """Whether the teacher model wrote the text. Otherwise it is a note, word for word."""
    notes: list[str]
    runs: list[str]
    """The ids of the runs that it was made from."""
    tested: bool
    fixes: int
    failures: int
    """How many failed runs were replayed with the rule. `fixes` counts those that it fixed."""
    changes: list[str]
    good_runs: int
    """How many good runs were replayed with the rule. `changes` has the ids of those that went differently."""
    contradicts: list[str]
    """The ids of the rules in force that it contradicts."""
    customers_words: list[str]
    """Words in the text that occur in only one customer's conversations, such as a name."""
    pauses: list[str]
    """The skills that approving it would pause."""


class RuleInForce(BaseModel, frozen=True):
    """A rule, with the confirmed outcomes of the runs that had it in their prompt."""

    id: str
    text: str
    good: int
    bad: int
    flags: list[str]
    """Why it needs another look, if it does."""


class RuleReview(BaseModel, frozen=True):
    """What `review_rules` returns."""

    proposed: list[ProposedRule]
    in_force: list[RuleInForce]


def review_rules(
    *,
    model: "str | BaseChatModel | None" = None,
    settings: Settings | None = None,
    say: Callable[[str], None] = _log.info,
) -> RuleReview:
    """List the proposed rules with their tests, and the rules in force with their records.

    Args:
        model: Your agent's model. With it, any proposal that your app has not yet written and tested is done now, with
            no limit on tokens. No tool is called. Without it, only `settings.teacher` is asked, to write them.
        settings: Name the home and the namespace. By default, those of the environment.
        say: Is called with a message if another process is working on the proposals.

    Raises:
        OutageError: The model or the database is down. The tests that were finished are kept.

    Example:
        >>> for rule in review_rules(model="openai:gpt-5-mini", settings=settings).proposed:
        ...     print(rule.id, rule.text, f"fixes {rule.fixes} of {rule.failures}")
    """
    settings = settings or Settings()
    home, namespace, main = Home.of(settings), settings.namespace, model or settings.teacher
    catch_up(home, settings, namespace)
    models = ModelPool(main, {TEACHER: settings.teacher or main}, settings) if main and not settings.frozen else None
    workshop = workshop_of(BudgetMeter(settings), models, say)
    with home.engine.connect() as connection:
        with home.if_free(lock_of(namespace)) as free:
            if free:
                RuleTeacher(connection, namespace, workshop).work(trying=model is not None)
            else:
                say("Another process is testing proposals, so this list may change.")
        kept, rules = Proposals(connection, namespace), standing_rules(connection, namespace, None)
        proposed = [_proposed(connection, namespace, one, rules) for one in kept.where(_WAITING) if one.text]
        approved = {one.rule: one for one in kept.where(proposals.c.state == "approved")}
        in_force = [_in_force(connection, rule, approved.get(rule.id), rules) for rule in rules]
    return RuleReview(proposed=sorted(proposed, key=lambda one: -len(one.runs)), in_force=in_force)


def approve_rule(
    name: str, *, text: str | None = None, replaces: str | Sequence[str] = (), settings: Settings | None = None
) -> str:
    """Make a proposal a rule, which every subject's requests get from now on. Returns the rule's id.

    Args:
        name: The id of a proposal, or its start. The id of a note, or of its run, approves that note as you wrote it.
        text: Your own wording, in place of the proposal's.
        replaces: The ids of rules that no longer hold.
        settings: Name the home and the namespace. By default, those of the environment.

    Raises:
        InputError: No proposal or note has that id, or several do.

    Example:
        >>> approve_rule(result.run_id, text="Never refund an order that is over 30 days old.", settings=settings)
    """
    settings = (settings or Settings()).model_copy(update={"subject": None})
    home, namespace = Home.of(settings), settings.namespace
    proposal, note = _find(home, settings, name)
    wording = text if text is not None else _as_rule(note) if note else proposal.text
    with home.engine.connect() as connection:
        same = [rule.id for rule in standing_rules(connection, namespace, None) if rule.text == wording]
    rule = same[0] if same and not replaces else remember(wording, always=True, replaces=replaces, settings=settings)
    with home.engine.begin() as connection:
        approved = {"state": "approved", "rule": rule, "text": wording}
        Proposals(connection, namespace).save(proposal.model_copy(update=approved))
    return rule


def reject_rule(name: str, *, settings: Settings | None = None) -> None:
    """Reject a proposed rule. Its notes stay with their own subjects, and the same note is not proposed again.

    Args:
        name: The id of a proposal, of a note or of a note's run, or the start of one.
        settings: Name the home and the namespace. By default, those of the environment.

    Raises:
        InputError: No proposal or note has that id, or several do.

    Example:
        >>> reject_rule("r3f2a9c81d07", settings=settings)
    """
    home = Home.of(settings := settings or Settings())
    proposal, _ = _find(home, settings, name)
    with home.engine.begin() as connection:
        Proposals(connection, settings.namespace).save(proposal.model_copy(update={"state": "rejected"}))


def waiting(connection: Connection, namespace: str) -> int:
    """How many proposed rules wait for `memory review`."""
    return sum(bool(one.text) for one in Proposals(connection, namespace).where(_WAITING))


def _find(home: Home, settings: Settings, name: str) -> tuple[Proposal, KnownFact | None]:
    """Find a waiting proposal by its id, or a note by its own or its run's id, together with the note's proposal."""
    catch_up(home, settings, settings.namespace)
    with home.engine.begin() as connection:
        (kept := Proposals(connection, settings.namespace)).gather_notes()
        found = kept.where(proposals.c.id.startswith(name, autoescape=True), _WAITING)
        named = facts.c.id.startswith(name, autoescape=True) | facts.c.run_id.startswith(name, autoescape=True)
        notes = Facts(connection, settings.namespace).where(named, facts.c.run_id.is_not(None))
        if not name or not (notes or any(one.text for one in found)):
            raise InputError(
                f"No proposed rule or note {name!r} waits in the namespace {settings.namespace}. "
                "A proposal gets a new id when it is reworded: see `evomagentic memory review`."
            )
        if len(found) + len({note.run_id for note in notes}) > 1:
            raise InputError(f"Several proposals or notes start with {name}. Give more of the id.")
        if found:
            return found[0], None
        linked = proposal_sources.select().with_only_columns(proposal_sources.c.proposal).filter_by(source=notes[0].id)
        return next(iter(kept.where(proposals.c.id.in_(linked))), Proposal(id=new_id(), text="")), notes[0]


def _as_rule(note: KnownFact) -> str:
    """Word a note as a rule. A note on a run with files applies only to similar files, so the rule names them."""
    files = ", ".join(note.origin.files) if note.origin else ""
    return f"For files like {files}: {note.text}" if files else note.text


def _proposed(connection: Connection, namespace: str, proposal: Proposal, rules: Sequence[KnownFact]) -> ProposedRule:
    sources = Proposals(connection, namespace).sources(proposal)
    failed = {source.run_id for source in sources if not source.good}
    tried = {run_id: changed for run_id, changed in proposal.changed.items() if changed is not None}
    return ProposedRule(
        id=proposal.id,
        text=proposal.text,
        by_teacher=proposal.drafted,
        notes=list(dict.fromkeys(source.note for source in sources if source.note)),
        runs=list(dict.fromkeys(source.run_id for source in sources)),
        tested=proposal.tested,
        fixes=sum(tried[run_id] for run_id in tried.keys() & failed),
        failures=len(tried.keys() & failed),
        changes=[run_id for run_id in tried if run_id not in failed and tried[run_id]],
        good_runs=len(tried.keys() - failed),
        contradicts=_contradicted(proposal.text, proposal, rules),
        customers_words=_customers_words(connection, namespace, proposal.text, sources),
        pauses=paused_by_rule(connection, namespace, None),
    )


def _contradicted(text: str, proposal: Proposal | None, rules: Sequence[KnownFact]) -> list[str]:
    """Find the rules that conflict with `text`: those the teacher named, and those that differ only in numbers."""
    return [
        rule.id
        for rule in rules
        if (proposal and rule.id in proposal.contradicts)
        or (same_but_for_numbers(text, rule.text) and not says_the_same(text, rule.text))
    ]


def _customers_words(connection: Connection, namespace: str, text: str, sources: Sequence[Row[Any]]) -> list[str]:
    """Find the words of a rule that only one subject has used, and that are not in the agent's prompt or tools."""
    others = ConfirmedRuns(connection, namespace).latest(GOOD_RUNS_TRIED)
    own, common = {source.run_id for source in sources[:GOOD_RUNS_TRIED]}, set[str]()
    users: dict[str, set[str | None]] = {}
    theirs = set[str]()
    for trace in Traces(connection, namespace).many([*own, *(row.run_id for row in others if row.run_id not in own)]):
        common.update(words(" ".join([*trace.instructions, *(tool.model_dump_json() for tool in trace.tools)])))
        messages = conversation(trace)
        said = [one.text for one in messages if one.role == "user"] + [c.result for one in messages for c in one.calls]
        for word in set(words(" ".join(said))):
            users.setdefault(word, set()).add(trace.subject)
            theirs.update([word] if trace.run_id in own else [])
    return [word for word in dict.fromkeys(words(text)) if word in theirs - common and len(users[word]) == 1]


def _in_force(
    connection: Connection, rule: KnownFact, proposal: Proposal | None, rules: Sequence[KnownFact]
) -> RuleInForce:
    outcomes, c = outcomes_under(connection, rule), confirmed_runs.c
    flags = [f"It contradicts the rule {other}." for other in _contradicted(rule.text, proposal, rules)]
    sources = Proposals(connection, rule.namespace).sources(proposal) if proposal else []
    if (again := len({one.run_id for one in sources if not one.good and rule.id in (one.rules or "")})) >= _RECURRED:
        flags.append(f"The mistake that it is meant to prevent has been made {again} times under it.")
    earlier = [row.good for row in ConfirmedRuns(connection, rule.namespace).latest(_JUDGED_ON, c.event < rule.event)]
    lately = outcomes[-_JUDGED_ON:]
    bad, before = lately.count(False), earlier.count(False)
    # If only bad runs were ever labelled, the share of bad runs says nothing.
    if proposal and any(earlier) and bad >= _FEWEST_BAD and bad / len(lately) >= before / len(earlier):
        flags.append(
            f"It has stopped helping: {bad} of the last {len(lately)} confirmed runs under it went badly, "
            f"against {before} of {len(earlier)} before it."
        )
    return RuleInForce(id=rule.id, text=rule.text, good=outcomes.count(True), bad=outcomes.count(False), flags=flags)
