"""Traces, shared methods, skills that call tools, rules, and the origins of notes."""

import sqlalchemy as sa
from alembic import op

from evomagentic.backends.storage.migrations.additions import TEXT, add_marked

revision = "5"
down_revision = "4"


def upgrade() -> None:
    add_marked(5)
    _add_methods()
    _add_procedures()
    _name_verifiers()
    # An example that came with an import is in no log, and nothing says that it is the operator's.
    op.execute(
        """UPDATE type_examples SET subject = CASE
        WHEN EXISTS (SELECT 1 FROM events WHERE about = type_examples.run_id)
        THEN (SELECT max(subject) FROM events WHERE about = type_examples.run_id)
        ELSE (
            SELECT CASE WHEN count(*) = 0 THEN 'run=' || type_examples.run_id ELSE max(experiences.subject) END
            FROM accounts JOIN experiences ON experiences.id = accounts.experience
            WHERE accounts.run_id = type_examples.run_id
        ) END"""
    )


def _name_verifiers() -> None:
    """A result now says what passed its answer. Before, only the verdict on its last turn did."""
    results, transcripts = sa.column("result", sa.JSON), sa.column("transcript", sa.JSON)
    runs = sa.table("runs", sa.column("id"), sa.column("status"), results, transcripts)
    connection = op.get_bind()
    for run_id in connection.scalars(sa.select(runs.c.id).where(runs.c.status == "done")).all():
        result, transcript = connection.execute(sa.select(results, transcripts).where(runs.c.id == run_id)).one()
        verdict = (transcript.get("turns") or [{}])[-1].get("verdict")
        if verdict and verdict["passed"]:
            verified = {**result, "verified_by": verdict["by"]}
            connection.execute(runs.update().where(runs.c.id == run_id).values(result=verified))


def _add_methods() -> None:
    op.create_table(
        "methods",
        sa.Column("run_id", TEXT, primary_key=True),
        sa.Column("method", TEXT, index=True),
        sa.Column("namespace", TEXT, nullable=False),
        sa.Column("subject", TEXT),
        sa.Column("type", TEXT, nullable=False),
        sa.Column("good", sa.Boolean),
        sa.Column("confirmed", sa.Boolean, nullable=False),
        sa.Column("troubled", sa.Boolean, nullable=False),
        sa.Column("steps", sa.JSON, nullable=False),
        sa.Column("intent", sa.JSON, nullable=False),
        sa.Column("event", sa.Integer, nullable=False),
        sa.Column("time", sa.Float, nullable=False),
        sa.Index("ix_methods_latest", "namespace", "event"),
        sa.Index("ix_methods_type", "namespace", "type", "event"),
        sa.Index("ix_methods_troubled", "namespace", "troubled", "type"),
    )


def _add_procedures() -> None:
    op.create_table(
        "procedures",
        sa.Column("skill", TEXT, primary_key=True),
        sa.Column("namespace", TEXT, nullable=False, index=True),
        sa.Column("revision", TEXT, nullable=False),
        sa.Column("body", sa.JSON, nullable=False),
    )
    op.create_table(
        "procedure_runs",
        sa.Column("run_id", TEXT, primary_key=True),
        sa.Column("namespace", TEXT, nullable=False),
        sa.Column("subject", TEXT),
        sa.Column("event", sa.Integer, nullable=False),
        sa.Column("family", TEXT, nullable=False),
        sa.Column("request", TEXT, nullable=False),
        sa.Column("good", sa.Boolean),
        sa.Column("served", sa.Boolean, nullable=False),
        sa.Column("reviewed", sa.Boolean, nullable=False),
        sa.Column("routed", TEXT),
        sa.Index("ix_procedure_runs_family", "namespace", "family", "event"),
        sa.Index("ix_procedure_runs_waiting", "namespace", "reviewed", "event"),
        sa.Index("ix_procedure_runs_labels", "namespace", "good", "event"),
        sa.Index("ix_procedure_runs_routes", "namespace", "routed", "event"),
    )
