"""Format 6: skills that call tools join the other skills' tables, and wait for approval."""

import secrets
from typing import Any

import sqlalchemy as sa
from alembic import op


def upgrade(evidence: sa.Table, trials: sa.Table) -> None:
    _fill_evidence(evidence)
    _move_procedures(trials)
    op.drop_table("procedures")
    op.drop_table("procedure_runs")
    op.execute("DELETE FROM skill_attempts WHERE type LIKE 'procedure/%'")
    # One learner now does the work of both, so it goes on from whichever was further behind.
    op.execute(
        """UPDATE cursors SET number = (
            SELECT min(other.number) FROM cursors AS other
            WHERE other.namespace = cursors.namespace AND other.learner IN ('skills', 'procedures')
        ) WHERE learner = 'skills'"""
    )
    op.execute("DELETE FROM cursors WHERE learner = 'procedures'")


def _fill_evidence(evidence: sa.Table) -> None:
    copied = ["run_id", "namespace", "subject", "event", "family", "good", "served"]
    old = sa.table("procedure_runs", *map(sa.column, [*copied, "request"]), sa.column("reviewed", sa.Boolean))
    traces = sa.table("traces", sa.column("run_id"), sa.column("body", sa.JSON))
    # Format 5 indexed a request without its courtesies. The trace has it word for word.
    request = sa.select(traces.c.body["request"].as_string()).where(traces.c.run_id == old.c.run_id).scalar_subquery()
    added = {
        "request": sa.func.coalesce(request, old.c.request),
        "turn": sa.literal(""),
        "doubtful": sa.false(),
        "kept": sa.false(),
        "waiting": sa.case((~old.c.reviewed, old.c.event)),
    }
    rows = sa.select(*(old.c[name] for name in copied), *added.values())
    op.execute(evidence.insert().from_select([*copied, *added], rows))


def _move_procedures(trials: sa.Table) -> None:
    """Put each procedure's wordings and tools into its skill's versions, and its record into `skill_trials`.

    `tested_under` stays null, which has the learner write the code's checks from its runs before anything else.
    """
    connection = op.get_bind()
    procedures = sa.table("procedures", sa.column("skill"), sa.column("body", sa.JSON))
    versions = sa.table("skill_versions", sa.column("skill"), sa.column("version"), sa.column("body", sa.JSON))
    skills = sa.table("skills", sa.column("id"), sa.column("calls_tools", sa.Boolean), sa.column("revision"))
    for skill_id, procedure in connection.execute(sa.select(procedures)).all():
        connection.execute(
            skills.update().filter_by(id=skill_id).values(calls_tools=True, revision=secrets.randbits(30))
        )
        proven = [wording["template"] for wording in procedure["wordings"]] or procedure["templates"]
        wordings = [{"template": template, "private": template in procedure["private"]} for template in proven]
        added = {key: procedure[key] for key in ("parameters", "tools", "family", "author")}
        added["preconditions"] = {"wordings": wordings}
        for _, version, body in connection.execute(sa.select(versions).filter_by(skill=skill_id)).all():
            connection.execute(versions.update().filter_by(skill=skill_id, version=version).values(body=body | added))
        if rows := _trials_of(skill_id, procedure):
            connection.execute(trials.insert(), rows)


def _trials_of(skill_id: str, procedure: dict[str, Any]) -> list[dict[str, Any]]:
    """One row for each distinct request that it reproduced, and one for the run that suspended it."""
    blank = {"skill": skill_id, "tried": "", "supports": None, "confirmed": False, "against": None}
    runs = procedure["runs"][: procedure["matched"]]
    rows = {
        run_id: blank | {"run_id": run_id, "supports": run_id, "confirmed": place < procedure["confirmed"]}
        for place, run_id in enumerate(runs)
    }
    if procedure["standing"] == "suspended":
        _, named, run_id = procedure["reason"].rpartition(" run ")
        run_id = run_id if named else "unknown"
        rows[run_id] = blank | {"run_id": run_id, "against": "wrong" if "failed" in procedure["reason"] else "differs"}
    return list(rows.values())
