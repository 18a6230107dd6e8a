"""Format 6 stores each long text of a conversation once. Traces of format 5 hold theirs inline, and stay so."""

import sqlalchemy as sa
from alembic import op

from evomagentic.backends.storage.migrations.columns import TEXT


def upgrade() -> None:
    op.create_table(
        "trace_parts",
        sa.Column("namespace", TEXT, primary_key=True),
        sa.Column("reference", TEXT, primary_key=True),
        sa.Column("text", TEXT, nullable=False),
    )
    op.add_column("large_results", sa.Column("kept", sa.Boolean, nullable=False, server_default=sa.false()))
    op.create_index("ix_large_results_reference", "large_results", ["namespace", "reference"])
    # Of several copies of a result, the latest run's stays.
    op.execute(
        """DELETE FROM large_results WHERE run_id <> (
            SELECT copy.run_id FROM large_results AS copy LEFT JOIN traces ON traces.run_id = copy.run_id
            WHERE copy.namespace = large_results.namespace AND copy.reference = large_results.reference
            ORDER BY coalesce(traces.time, 0) DESC, copy.run_id LIMIT 1
        )"""
    )
