"""Whole conversations, one skill library with approvals, trained decisions and proposed rules.

Each long text of a conversation is now stored once. Traces of format 5 hold theirs inline, and are left as they are.
"""

from alembic import op

from evomagentic.backends.storage.migrations import skills_to_format_6
from evomagentic.backends.storage.migrations.additions import add_marked

revision = "6"
down_revision = "5"


def upgrade() -> None:
    created = add_marked(6)
    op.drop_table("methods")
    op.drop_column("experiences", "reflected")
    # Of several copies of a large result, keep the latest run's.
    op.execute(
        """DELETE FROM large_results WHERE run_id <> (
            SELECT copy.run_id FROM large_results AS copy LEFT JOIN traces ON traces.run_id = copy.run_id
            WHERE copy.namespace = large_results.namespace AND copy.reference = large_results.reference
            ORDER BY coalesce(traces.time, 0) DESC, copy.run_id LIMIT 1
        )"""
    )
    skills_to_format_6.upgrade(created["skill_evidence"], created["skill_trials"])
