"""The first released format."""

import secrets

import sqlalchemy as sa
from alembic import op

from evomagentic.backends.storage.migrations.columns import TEXT

revision = "4"
down_revision = None


def upgrade() -> None:
    op.create_table(
        "runs",
        sa.Column("id", TEXT, primary_key=True),
        sa.Column("namespace", TEXT, nullable=False),
        sa.Column("subject", TEXT),
        sa.Column("thread_id", TEXT, index=True),
        sa.Column("started", sa.Float, nullable=False, index=True),
        sa.Column("status", TEXT, nullable=False),
        sa.Column("task", sa.JSON, nullable=False),
        sa.Column("result", sa.JSON, nullable=False),
        sa.Column("options", sa.JSON, nullable=False),
        sa.Column("transcript", sa.JSON, nullable=False),
    )
    op.create_table(
        "journal",
        sa.Column("run_id", TEXT, primary_key=True),
        sa.Column("key", TEXT, primary_key=True),
        sa.Column("value", sa.JSON, nullable=False),
    )
    op.create_table(
        "events",
        sa.Column("number", sa.Integer, primary_key=True),
        sa.Column("key", TEXT, nullable=False, unique=True),
        sa.Column("namespace", TEXT, nullable=False),
        sa.Column("subject", TEXT),
        sa.Column("about", TEXT, index=True),
        sa.Column("kind", TEXT, nullable=False),
        sa.Column("time", sa.Float, nullable=False),
        sa.Column("body", sa.JSON, nullable=False),
        sa.Index("ix_events_namespace", "namespace", "number"),
        sqlite_autoincrement=True,
    )
    op.create_table(
        "cursors",
        sa.Column("learner", TEXT, primary_key=True),
        sa.Column("namespace", TEXT, primary_key=True),
        sa.Column("number", sa.Integer, nullable=False),
    )
    op.create_table(
        "learner_values",
        sa.Column("learner", TEXT, primary_key=True),
        sa.Column("namespace", TEXT, primary_key=True),
        sa.Column("subject", TEXT, primary_key=True),
        sa.Column("key", TEXT, primary_key=True),
        sa.Column("value", sa.JSON, nullable=False),
    )
    op.create_table(
        "derivations",
        sa.Column("run_id", TEXT, primary_key=True),
        sa.Column("made", TEXT, primary_key=True),
    )
    op.create_table(
        "passages",
        sa.Column("number", sa.Integer, primary_key=True),
        sa.Column("id", TEXT, nullable=False, unique=True),
        sa.Column("shelf", TEXT, nullable=False),
        sa.Column("key", TEXT, nullable=False, index=True),
        sa.Column("text", TEXT, nullable=False),
        sa.Column("model", TEXT),
        sa.Column("vector", sa.LargeBinary),
        sa.Index("ix_passages_shelf", "shelf", "number"),
        sqlite_autoincrement=True,
    )
    op.create_table(
        "task_types",
        sa.Column("namespace", TEXT, primary_key=True),
        sa.Column("id", TEXT, primary_key=True),
        sa.Column("stands_for", TEXT, nullable=False, index=True),
        sa.Column("named", sa.Boolean, nullable=False),
        sa.Column("event", sa.Integer, nullable=False),
    )
    op.create_table(
        "type_examples",
        sa.Column("run_id", TEXT, primary_key=True),
        sa.Column("namespace", TEXT, nullable=False),
        sa.Column("type", TEXT, nullable=False, index=True),
        sa.Column("signature", sa.JSON, nullable=False),
    )
    op.create_table(
        "experiences",
        sa.Column("id", TEXT, primary_key=True),
        sa.Column("namespace", TEXT, nullable=False),
        sa.Column("subject", TEXT),
        sa.Column("type", TEXT, nullable=False),
        sa.Column("good", sa.Boolean, nullable=False),
        sa.Column("worked", TEXT, nullable=False),
        sa.Column("failed", TEXT, nullable=False),
        sa.Column("runs", sa.Integer, nullable=False),
        sa.Column("confirmed", sa.Integer, nullable=False),
        sa.Column("helped", sa.Integer, nullable=False),
        sa.Column("hurt", sa.Integer, nullable=False),
        sa.Column("reflected", sa.Boolean, nullable=False),
        sa.Column("time", sa.Float, nullable=False),
        sa.Column("account", sa.JSON, nullable=False),
        sa.Index(
            "ix_experiences_record", "namespace", "subject", "type", "good", "worked", "failed", "runs", "confirmed"
        ),
    )
    op.create_table(
        "accounts",
        sa.Column("run_id", TEXT, primary_key=True),
        sa.Column("experience", TEXT, nullable=False),
        sa.Column("confirmed", sa.Boolean, nullable=False),
        sa.Column("merit", sa.Integer, nullable=False),
        sa.Column("event", sa.Integer, nullable=False),
        sa.Column("account", sa.JSON, nullable=False),
        sa.Index("ix_accounts_experience", "experience", "confirmed", "merit", "event"),
    )
    op.create_table(
        "facts",
        sa.Column("id", TEXT, primary_key=True),
        sa.Column("namespace", TEXT, nullable=False, index=True),
        sa.Column("subject", TEXT),
        sa.Column("run_id", TEXT, index=True),
        sa.Column("text", TEXT, nullable=False),
        sa.Column("confirmed", sa.Boolean, nullable=False),
        sa.Column("type", TEXT),
        sa.Column("signature", sa.JSON),
        sa.Column("expires", sa.Float),
        sa.Column("event", sa.Integer, nullable=False),
        sa.Column("time", sa.Float, nullable=False),
    )
    op.create_table(
        "skills",
        sa.Column("id", TEXT, primary_key=True),
        sa.Column("namespace", TEXT, nullable=False),
        sa.Column("subject", TEXT),
        sa.Column("name", TEXT, nullable=False),
        sa.Column("version", sa.Integer, nullable=False),
        sa.Column("pinned", sa.Boolean, nullable=False),
        sa.Column("deprecated", sa.Boolean, nullable=False),
        sa.Column("since_use", sa.Integer, nullable=False),
        sa.Column("since_event", sa.Integer, nullable=False),
        sa.Column("checked_out", TEXT, nullable=False),
        sa.Column("refused", TEXT, nullable=False),
        sa.Index("ix_skills_scope", "namespace", "subject", "name"),
    )
    op.create_table(
        "skill_versions",
        sa.Column("skill", TEXT, primary_key=True),
        sa.Column("version", sa.Integer, primary_key=True),
        sa.Column("by_person", sa.Boolean, nullable=False),
        sa.Column("review", TEXT, nullable=False),
        sa.Column("time", sa.Float, nullable=False),
        sa.Column("body", sa.JSON, nullable=False),
        sa.Column("cases", sa.JSON, nullable=False),
    )
    op.create_table(
        "skill_uses",
        sa.Column("number", sa.Integer, primary_key=True),
        sa.Column("skill", TEXT, nullable=False, index=True),
        sa.Column("version", sa.Integer, nullable=False),
        sa.Column("run_id", TEXT, nullable=False, index=True),
        sa.Column("kind", TEXT, nullable=False),
        sa.Column("text", TEXT, nullable=False),
        sa.Column("rejected", sa.Boolean, nullable=False),
        sa.Column("good", sa.Boolean),
        sa.Column("audit", TEXT, index=True),
        sa.Column("time", sa.Float, nullable=False),
        sqlite_autoincrement=True,
    )
    op.create_table(
        "skill_examples",
        sa.Column("run_id", TEXT, primary_key=True),
        sa.Column("namespace", TEXT, nullable=False),
        sa.Column("subject", TEXT),
        sa.Column("type", TEXT, nullable=False),
        sa.Column("event", sa.Integer, nullable=False),
        sa.Column("hit", sa.Boolean, nullable=False),
        sa.Column("reviewed", sa.Boolean, nullable=False),
        sa.Column("corrects", sa.Boolean, nullable=False),
        sa.Column("restates", sa.Boolean, nullable=False),
        sa.Column("refuted", TEXT),
        sa.Column("body", sa.JSON, nullable=False),
        sa.Index("ix_skill_examples_type", "namespace", "subject", "type", "event"),
        sa.Index("ix_skill_examples_waiting", "namespace", "subject", "reviewed"),
    )
    op.create_table(
        "skill_attempts",
        sa.Column("namespace", TEXT, primary_key=True),
        sa.Column("subject", TEXT, primary_key=True),
        sa.Column("type", TEXT, primary_key=True),
        sa.Column("failures", sa.Integer, nullable=False),
        sa.Column("examples", sa.Integer, nullable=False),
    )
    op.create_table(
        "rewards",
        sa.Column("run_id", TEXT, primary_key=True),
        sa.Column("namespace", TEXT, nullable=False),
        sa.Column("number", sa.Integer, nullable=False),
        sa.Column("type", TEXT, nullable=False),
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
        sa.Column("run_id", TEXT, nullable=False, index=True),
        sa.Column("bandit", TEXT, nullable=False),
        sa.Column("turn", sa.Integer, nullable=False),
        sa.Column("namespace", TEXT, nullable=False),
        sa.Column("type", TEXT, nullable=False),
        sa.Column("context", TEXT, nullable=False),
        sa.Column("new", sa.Boolean, nullable=False),
        sa.Column("arm", TEXT, nullable=False),
        sa.Column("probability", sa.Float, nullable=False),
        sa.Column("trial", sa.Boolean, nullable=False),
        sa.Column("reason", TEXT, nullable=False),
        sa.Column("confirmed", sa.Boolean, nullable=False),
        sa.Index("ix_choices_type", "namespace", "bandit", "type", "confirmed", "arm", "context", "number"),
        sa.Index("ix_choices_new", "namespace", "bandit", "new", "confirmed", "arm", "context", "number"),
        sa.Index("ix_choices_trials", "namespace", "bandit", "trial", "confirmed", "number"),
        sqlite_autoincrement=True,
    )
    op.create_table(
        "decisions",
        sa.Column("run_id", TEXT, primary_key=True),
        sa.Column("turn", sa.Integer, primary_key=True),
        sa.Column("namespace", TEXT, nullable=False),
        sa.Column("subject", TEXT),
        sa.Column("proposed", TEXT, nullable=False),
        sa.Column("mask", sa.JSON, nullable=False),
        sa.Column("version", sa.Integer, nullable=False),
        sa.Column("view", sa.JSON, nullable=False),
        sa.Column("model", TEXT),
        sa.Column("features", sa.LargeBinary),
    )
    op.create_table(
        "policies",
        sa.Column("namespace", TEXT, primary_key=True),
        sa.Column("generation", TEXT, nullable=False),
        sa.Column("updates", sa.Integer, nullable=False),
    )
    op.create_table(
        "graph_nodes",
        sa.Column("id", TEXT, primary_key=True),
        sa.Column("namespace", TEXT, nullable=False),
        sa.Column("subject", TEXT, nullable=False),
        sa.Column("kind", TEXT, nullable=False),
        sa.Column("key", TEXT, nullable=False),
        sa.Column("type", TEXT, nullable=False),
        sa.Column("text", TEXT, nullable=False),
        sa.Column("body", sa.JSON, nullable=False),
        sa.Column("time", sa.Float, nullable=False),
        sa.Index("ix_graph_nodes_key", "namespace", "subject", "kind", "key", unique=True),
        sa.Index("ix_graph_nodes_type", "namespace", "subject", "kind", "type"),
    )
    op.create_table(
        "graph_edges",
        sa.Column("id", TEXT, primary_key=True),
        sa.Column("source", TEXT, nullable=False),
        sa.Column("relation", TEXT, nullable=False),
        sa.Column("target", TEXT, nullable=False),
        sa.Index("ix_graph_edges_source", "source", "relation", "target", unique=True),
        sa.Index("ix_graph_edges_target", "target", "relation"),
    )
    op.create_table(
        "graph_entries",
        sa.Column("number", sa.Integer, primary_key=True),
        sa.Column("item", TEXT, nullable=False),
        sa.Column("run_id", TEXT, nullable=False),
        sa.Column("says", TEXT, nullable=False),
        sa.Column("expires", sa.Float),
        sa.Column("time", sa.Float, nullable=False),
        sa.Index("ix_graph_entries_item", "item", "says", "number"),
        sa.Index("ix_graph_entries_run", "run_id", "item", "number"),
        sqlite_autoincrement=True,
    )
    identity = op.create_table("identity", sa.Column("id", TEXT, primary_key=True))
    op.bulk_insert(identity, [{"id": secrets.token_hex(8)}])
    op.create_table(
        "run_files",
        sa.Column("folder", TEXT, primary_key=True),
        sa.Column("revision", TEXT, primary_key=True),
        sa.Column("part", sa.Integer, primary_key=True),
        sa.Column("name", TEXT, nullable=False),
        sa.Column("mode", sa.Integer, nullable=False),
        sa.Column("content", sa.LargeBinary, nullable=False),
    )
