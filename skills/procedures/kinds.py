"""Sort runs into kinds of request, each with its skill or with why it has none. For reports."""

from collections import Counter, defaultdict
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from typing import Any

from sqlalchemy import Connection, Row, select

from evomagentic.backends.storage.tables import skill_uses, traces
from evomagentic.skills.procedures.catalogue import ProcedureCache, worded_like
from evomagentic.skills.procedures.evidence import FOLLOW_UP, Evidence
from evomagentic.skills.procedures.gate import CONFIRMED_NEEDED, MATCHES_NEEDED, try_on
from evomagentic.skills.procedures.learner import SPOT_CHECK
from evomagentic.skills.procedures.runs import ToolRun
from evomagentic.skills.procedures.store import ProcedureStore, Stored
from evomagentic.skills.procedures.vocabulary import cues_in


@dataclass
class Kind:
    name: str
    """The skill's name, or else the tools that the runs used. It holds nobody's words."""
    runs: list[str]
    skill: str | None = None
    """Its id."""
    standing: str | None = None
    served: list[str] = field(default_factory=list)
    """The runs that the skill would take as it now stands."""
    reason: str = ""
    """Why no skill serves these runs, or why it declines the rest."""
    unlock: str = ""
    """What the user can do about that."""
    spot_checks: tuple[int, int] = (0, 0)
    """How many matched the agent, and how many did not."""


def kinds(connection: Connection, namespace: str, run_ids: Collection[str] | None = None) -> list[Kind]:
    """Every one of the runs, or of the namespace's, is in one kind. The largest comes first."""
    evidence, store = Evidence(connection, namespace), ProcedureStore(connection, namespace)
    wanted = set(
        connection.scalars(select(traces.c.run_id).filter_by(namespace=namespace)) if run_ids is None else run_ids
    )
    rows = [row for row in evidence.rows() if row.run_id in wanted]
    listed = sorted(
        ProcedureCache().all(connection, namespace), key=lambda one: (not one.procedure.serves, not one.subject)
    )
    by_skill: dict[str, list[Row[Any]]] = defaultdict(list)
    by_family: dict[str, list[Row[Any]]] = defaultdict(list)
    for row in rows:
        takers = [one for one in worded_like(listed, row.request) if one.subject in (None, row.subject)]
        (by_skill[takers[0].id] if takers and row.family != FOLLOW_UP else by_family[row.family]).append(row)
    stored = {one.entry.id: one for one in store.where()}
    found = [
        _of_a_skill(store, stored[name], [row.run_id for row in own], evidence.runs(own))
        for name, own in by_skill.items()
    ]
    found += [
        _without_a_skill(name, [(row.run_id, row.request, row.good) for row in own]) for name, own in by_family.items()
    ]
    if rest := sorted(wanted - {row.run_id for row in rows}):
        found.append(Kind("other work", rest, reason="it used files or programs, did not finish, or was rated as bad"))
    return sorted(found, key=lambda kind: (-len(kind.runs), kind.name))


def _of_a_skill(store: ProcedureStore, stored: Stored, ids: list[str], runs: Sequence[ToolRun]) -> Kind:
    procedure, kind = stored.procedure, Kind(stored.entry.skill.name, ids, stored.entry.id, stored.standing)
    checks = {
        use.run_id
        for use in store.library.uses.where(skill_uses.c.skill == kind.skill, skill_uses.c.text == SPOT_CHECK)
    }
    reasons, verdicts = Counter[str](), Counter[str]()
    for run in runs if stored.serves else [run for run in runs if run.id in checks]:
        if (read := procedure.read(run.request.text)) is None:
            reasons["their wording has not been proven"] += 1
            continue
        trial = try_on(stored.draft, run, read[0].template, read[1])
        verdicts[trial.verdict] += run.id in checks
        if read[0].objection(read[1]):
            reasons["a value is unlike those that it was tested on"] += 1
        elif procedure.circumstances.objection(run.request, run.tools):
            reasons["they had other instructions or tool schemas"] += 1
        elif trial.played.declined or procedure.objection(*read, trial.played, run.request):
            reasons["a look-up's result or an amount is unlike those that it was tested on"] += 1
        elif stored.serves:
            kind.served.append(run.id)
    kind.spot_checks = verdicts["same"], verdicts["different"]
    if stored.serves:
        kind.reason = next((reason for reason, _ in reasons.most_common(1)), "")
        kind.unlock = "confirm runs like those that it declines" if reasons else ""
    elif stored.entry.deprecated:
        kind.reason, kind.unlock = "its skill is deprecated", f"`evomagentic skills deprecate {kind.name} --undo`"
    else:
        lacking = f"confirm {max(CONFIRMED_NEEDED - procedure.confirmed, 1)} more of its runs"
        kind.reason = procedure.reason
        kind.unlock = "check that run's label, or edit the skill" if stored.standing == "suspended" else lacking
    return kind


def _without_a_skill(family: str, rows: Sequence[tuple[str, str, bool | None]]) -> Kind:
    kind = Kind(family.removeprefix("reads:").replace(",", ", ") or "no tool calls", [run_id for run_id, _, _ in rows])
    confirmed, usable = ({text for _, text, good in rows if good in allowed} for allowed in ((True,), (True, None)))
    if family == FOLLOW_UP:
        kind.name, kind.reason = "follow-ups", "earlier turns of the conversation may bear on them"
        kind.unlock = (
            f"they go to the skills of other requests once the model's picks have matched {MATCHES_NEEDED} times"
        )
    elif family == "reads:":
        kind.reason = "the agent answered with no tool"
    elif len(usable) < CONFIRMED_NEEDED:
        kind.reason = f"only {len(usable)} distinct requests did not fail"
        kind.unlock = f"{CONFIRMED_NEEDED} confirmed runs, or {MATCHES_NEEDED} that agree"
    else:
        conditional = sum("condition" in cues_in(text) for text in usable) * 2 > len(usable)
        unexplained = "code found no one method for several of them, such as where each argument came from"
        kind.reason = "they have a condition that code could not work out from the runs" if conditional else unexplained
        labels = "" if len(confirmed) >= CONFIRMED_NEEDED else f"confirm {CONFIRMED_NEEDED} that are alike, and "
        kind.unlock = f"{labels}give a model or --teacher, to write the function"
    return kind
