"""Traces."""

import sqlalchemy as sa
from alembic import op

from evomagentic.backends.storage.migrations.columns import TEXT

revision = "5"
down_revision = "4"


def upgrade() -> None:
    op.create_table(
        "traces",
        sa.Column("run_id", TEXT, primary_key=True),
        sa.Column("namespace", TEXT, nullable=False),
        sa.Column("subject", TEXT),
        sa.Column("time", sa.Float, nullable=False),
        sa.Column("body", sa.JSON, nullable=False),
        sa.Index("ix_traces_scope", "namespace", "subject"),
    )
    op.create_table(
        "large_results",
        sa.Column("run_id", TEXT, primary_key=True),
        sa.Column("reference", TEXT, primary_key=True),
        sa.Column("namespace", TEXT, nullable=False),
        sa.Column("subject", TEXT),
        sa.Column("text", TEXT, nullable=False),
    )
