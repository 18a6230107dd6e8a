"""Rewards, the choices that earned them, and the knowledge graph."""

import sqlalchemy as sa
from alembic import op

revision = "3"
down_revision = "2"


def upgrade() -> None:
    op.create_table(
        "rewards",
        sa.Column("run_id", sa.String, primary_key=True),
        sa.Column("namespace", sa.String, nullable=False),
        sa.Column("number", sa.Integer, nullable=False),
        sa.Column("type", sa.String, nullable=False),
        sa.Column("good", sa.Boolean, nullable=False),
        sa.Column("tokens", sa.Integer, nullable=False),
        sa.Column("steps", sa.Integer, nullable=False),
        sa.Column("cost_weight", sa.Float, nullable=False),
        sa.Column("reward", sa.Float, nullable=False),
        sa.Column("helpers", sa.JSON, nullable=False),
        sa.Column("routed", sa.Boolean, nullable=False),
        sa.Index("ix_rewards_order", "namespace", "number"),
    )
    op.create_table(
        "choices",
        sa.Column("number", sa.Integer, primary_key=True),
        sa.Column("run_id", sa.String, nullable=False, index=True),
        sa.Column("bandit", sa.String, nullable=False),
        sa.Column("turn", sa.Integer, nullable=False),
        sa.Column("namespace", sa.String, nullable=False),
        sa.Column("type", sa.String, nullable=False),
        sa.Column("context", sa.String, nullable=False),
        sa.Column("new", sa.Boolean, nullable=False),
        sa.Column("arm", sa.String, nullable=False),
        sa.Column("probability", sa.Float, nullable=False),
        sa.Column("trial", sa.Boolean, nullable=False),
        sa.Column("reason", sa.String, nullable=False),
        sa.Column("confirmed", sa.Boolean, nullable=False),
        sa.Index("ix_choices_type", "namespace", "bandit", "type", "confirmed", "arm", "context", "number"),
        sa.Index("ix_choices_new", "namespace", "bandit", "new", "confirmed", "arm", "context", "number"),
        sa.Index("ix_choices_trials", "namespace", "bandit", "trial", "confirmed", "number"),
        sqlite_autoincrement=True,
    )
    op.create_table(
        "decisions",
        sa.Column("run_id", sa.String, primary_key=True),
        sa.Column("turn", sa.Integer, primary_key=True),
        sa.Column("namespace", sa.String, nullable=False),
        sa.Column("subject", sa.String),
        sa.Column("proposed", sa.String, nullable=False),
        sa.Column("mask", sa.JSON, nullable=False),
        sa.Column("version", sa.Integer, nullable=False),
        sa.Column("view", sa.JSON, nullable=False),
        sa.Column("model", sa.String),
        sa.Column("features", sa.LargeBinary),
    )
    op.create_table(
        "policies",
        sa.Column("namespace", sa.String, primary_key=True),
        sa.Column("generation", sa.String, nullable=False),
        sa.Column("updates", sa.Integer, nullable=False),
    )
    op.create_table(
        "graph_nodes",
        sa.Column("id", sa.String, primary_key=True),
        sa.Column("namespace", sa.String, nullable=False),
        sa.Column("subject", sa.String, nullable=False),
        sa.Column("kind", sa.String, nullable=False),
        sa.Column("key", sa.String, nullable=False),
        sa.Column("type", sa.String, nullable=False),
        sa.Column("text", sa.String, nullable=False),
        sa.Column("body", sa.JSON, nullable=False),
        sa.Column("time", sa.Float, nullable=False),
        sa.Index("ix_graph_nodes_key", "namespace", "subject", "kind", "key", unique=True),
        sa.Index("ix_graph_nodes_type", "namespace", "subject", "kind", "type"),
    )
    op.create_table(
        "graph_edges",
        sa.Column("id", sa.String, primary_key=True),
        sa.Column("source", sa.String, nullable=False),
        sa.Column("relation", sa.String, nullable=False),
        sa.Column("target", sa.String, nullable=False),
        sa.Index("ix_graph_edges_source", "source", "relation", "target", unique=True),
        sa.Index("ix_graph_edges_target", "target", "relation"),
    )
    op.create_table(
        "graph_entries",
        sa.Column("number", sa.Integer, primary_key=True),
        sa.Column("item", sa.String, nullable=False),
        sa.Column("run_id", sa.String, nullable=False),
        sa.Column("says", sa.String, nullable=False),
        sa.Column("expires", sa.Float),
        sa.Column("time", sa.Float, nullable=False),
        sa.Index("ix_graph_entries_item", "item", "says", "number"),
        sa.Index("ix_graph_entries_run", "run_id", "item", "number"),
        sqlite_autoincrement=True,
    )
