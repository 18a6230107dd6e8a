"""Format 6: confirmed runs and proposed rules come, and methods go."""

import sqlalchemy as sa
from alembic import op

from evomagentic.backends.storage.migrations.columns import TEXT


def upgrade() -> None:
    op.drop_table("methods")
    op.drop_column("experiences", "reflected")
    op.create_table(
        "confirmed_runs",
        sa.Column("run_id", TEXT, primary_key=True),
        sa.Column("namespace", TEXT, nullable=False),
        sa.Column("subject", TEXT),
        sa.Column("good", sa.Boolean, nullable=False),
        sa.Column("kind", TEXT),
        sa.Column("rules", TEXT, nullable=False),
        sa.Column("answer", TEXT),
        sa.Column("from_key", sa.Boolean, nullable=False),
        sa.Column("form", sa.Integer),
        sa.Column("request", TEXT, nullable=False),
        sa.Column("digest", TEXT, nullable=False, index=True),
        sa.Column("lines", sa.JSON, nullable=False),
        sa.Column("event", sa.Integer, nullable=False),
        sa.Index("ix_confirmed_runs_latest", "namespace", "event"),
        sa.Index("ix_confirmed_runs_subject", "namespace", "subject", "event"),
        sa.Index("ix_confirmed_runs_kind", "namespace", "good", "kind", "event"),
    )
    op.create_table(
        "proposals",
        sa.Column("id", TEXT, primary_key=True),
        sa.Column("namespace", TEXT, nullable=False),
        sa.Column("state", TEXT, nullable=False),
        sa.Column("time", sa.Float, nullable=False),
        sa.Column("body", sa.JSON, nullable=False),
        sa.Index("ix_proposals_state", "namespace", "state", "time"),
    )
    op.create_table(
        "proposal_sources",
        sa.Column("source", TEXT, primary_key=True),
        sa.Column("proposal", TEXT, nullable=False, index=True),
        sa.Column("run_id", TEXT, nullable=False, index=True),
    )
