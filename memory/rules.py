"""Standing rules: what the operator said always applies. They need no search, so no embedding model either."""

from collections.abc import Sequence

from sqlalchemy import Connection, bindparam, select

from evomagentic.backends.storage.tables import confirmed_runs, facts
from evomagentic.memory.facts import KnownFact

_c = facts.c
_RULES = (
    select(facts)
    .where(_c.namespace == bindparam("namespace"), _c.always)
    .where(_c.subject.is_(None) | (_c.subject == bindparam("subject")))
    .order_by(_c.event.desc())
)


def standing_rules(connection: Connection, namespace: str, subject: str | None) -> list[KnownFact]:
    """The rules in force for a subject's runs, the earliest first."""
    rows = connection.execute(_RULES, {"namespace": namespace, "subject": subject}).mappings()
    return in_force([KnownFact(**row) for row in rows])


def in_force(rules: Sequence[KnownFact]) -> list[KnownFact]:
    """Drop the expired and replaced rules from a list that is newest first, and return the rest oldest first."""
    # Only a rule can replace a rule, so no other facts need to be looked at.
    return [rule for rule in reversed(rules) if not rule.expired and not rule.successor(rules)]


def outcomes_under(connection: Connection, rule: KnownFact) -> list[bool]:
    """Whether each confirmed run that had a rule in its prompt went well, the earliest first."""
    c = confirmed_runs.c
    query = select(c.good).filter_by(namespace=rule.namespace).where(c.event > rule.event, c.rules.contains(rule.id))
    return list(connection.scalars(query.order_by(c.event)))
