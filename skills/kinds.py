"""Sort runs into kinds of request, each with its skill or with why it has none. For reports."""

from collections import defaultdict
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import Any

from sqlalchemy import Connection, Row, select

from evomagentic.backends.storage.tables import traces
from evomagentic.skills.evidence import NO_CALLS, Evidence
from evomagentic.skills.library import Entry, Library, State
from evomagentic.skills.serving import SkillCache, knowing
from evomagentic.skills.trials import CONFIRMED_NEEDED, MATCHES_NEEDED

_ORDER = ("retired", "serving", "ready", "paused", "draft")


@dataclass
class Kind:
    name: str
    """The skill's name, or else the tools that the runs used. It holds nobody's words."""
    runs: list[str]
    skill: str | None = None
    """The id of the skill for these runs."""
    standing: State | None = None
    reason: str = ""
    """Why no skill serves these runs."""
    unlock: str = ""
    """What the user can do about that, if anything."""


def kinds(
    connection: Connection, namespace: str, run_ids: Collection[str] | None = None, trust: bool = False
) -> list[Kind]:
    """Put each of the runs, or of the namespace's, into one kind. The largest kind comes first."""
    library = Library(connection, namespace, trust)
    stored = select(traces.c.run_id).filter_by(namespace=namespace)
    wanted = set(connection.scalars(stored) if run_ids is None else run_ids)
    rows = [row for row in Evidence(connection, namespace).rows() if row.run_id in wanted]
    listed = SkillCache().all(library)
    by_skill, by_family = defaultdict(list), defaultdict(list)
    for row in rows:
        if takers := knowing(listed, row.request, row.subject):
            taker = min(takers, key=lambda one: _ORDER.index(one.service(library).standing.state))
            by_skill[taker.entry.id].append(row.run_id)
        else:
            by_family[row.family].append(row)
    found = [_of_a_skill(library, one.entry, by_skill[one.entry.id]) for one in listed if one.entry.id in by_skill]
    found += [_without_a_skill(family, own) for family, own in by_family.items()]
    if rest := sorted(wanted - {row.run_id for row in rows}):
        found.append(Kind("other work", rest, reason="it had attachments, or did not finish"))
    return sorted(found, key=lambda kind: (-len(kind.runs), kind.name))


def _of_a_skill(library: Library, entry: Entry, run_ids: list[str]) -> Kind:
    standing, name = library.standing(entry), entry.skill.name
    unlock = {
        "serving": "",
        "draft": "" if standing.against else "confirm more of its runs",
        "retired": f"`evomagentic skills deprecate {name} --undo`",
    }.get(standing.state, f"`evomagentic skills review {name}`")
    return Kind(name, run_ids, entry.id, standing.state, "" if standing.state == "serving" else standing.reason, unlock)


def _without_a_skill(family: str, rows: Sequence[Row[Any]]) -> Kind:
    kind = Kind(family.removeprefix("reads:").replace(",", ", ") or "no tool calls", [row.run_id for row in rows])
    usable = {row.request for row in rows if row.good is not False and not row.doubtful}
    if family == NO_CALLS:
        kind.reason = "the agent called none of your tools, or also used files or programs"
    elif len(usable) < CONFIRMED_NEEDED:
        kind.reason = f"only {len(usable)} distinct requests did not fail"
        kind.unlock = f"{CONFIRMED_NEEDED} confirmed runs, or {MATCHES_NEEDED} that agree"
    else:
        kind.reason = "no wording recurs in which every tool argument comes from the request or from a look-up"
    return kind
