"""Format 6 adds the tables from which the policy learns trained decisions and the use of a cheap model."""

import sqlalchemy as sa
from alembic import op

from evomagentic.backends.storage.migrations.columns import TEXT


def upgrade() -> None:
    op.create_table(
        "policy_examples",
        sa.Column("run_id", TEXT, primary_key=True),
        sa.Column("namespace", TEXT, nullable=False),
        sa.Column("subject", TEXT),
        sa.Column("event", sa.Integer, nullable=False),
        sa.Column("agent", TEXT, nullable=False),
        sa.Column("job", TEXT, nullable=False),
        sa.Column("request", TEXT, nullable=False),
        sa.Column("digest", TEXT, nullable=False),
        sa.Column("messages", sa.Integer, nullable=False),
        sa.Column("draw", sa.Float, nullable=False),
        sa.Column("taken_by", TEXT, nullable=False),
        sa.Column("answer", TEXT),
        sa.Column("good", sa.Boolean),
        sa.Column("tokens", sa.Integer, nullable=False),
        sa.Column("cost", sa.Float),
        sa.Column("studied", sa.Boolean, nullable=False),
        sa.Column("fair", sa.Boolean, nullable=False),
        sa.Column("guess", TEXT),
        sa.Column("encoder", TEXT),
        sa.Column("vector", sa.LargeBinary),
    )
    for columns in (["job", "event"], ["agent", "event"], ["studied"], ["digest", "good"]):
        op.create_index(f"ix_policy_examples_{columns[0]}", "policy_examples", ["namespace", *columns])
    op.create_table(
        "policy_prompts",
        sa.Column("namespace", TEXT, primary_key=True),
        sa.Column("shape", TEXT, primary_key=True),
        sa.Column("seen", sa.JSON, nullable=False),
    )
    op.create_table(
        "policy_models",
        sa.Column("namespace", TEXT, primary_key=True),
        sa.Column("name", TEXT, primary_key=True),
        sa.Column("agent", TEXT, nullable=False),
        sa.Column("version", sa.Integer, nullable=False),
        sa.Column("state", sa.JSON, nullable=False),
    )
    op.create_table(
        "policy_weights",
        sa.Column("namespace", TEXT, primary_key=True),
        sa.Column("name", TEXT, primary_key=True),
        sa.Column("id", TEXT, nullable=False),
        sa.Column("weights", sa.LargeBinary, nullable=False),
    )
