"""The log, and what is learned from it."""

import sqlalchemy as sa
from alembic import op

revision = "2"
down_revision = "1"


def upgrade() -> None:
    op.create_table(
        "events",
        sa.Column("number", sa.Integer, primary_key=True),
        sa.Column("key", sa.String, nullable=False, unique=True),
        sa.Column("namespace", sa.String, nullable=False),
        sa.Column("subject", sa.String),
        sa.Column("about", sa.String, index=True),
        sa.Column("kind", sa.String, nullable=False),
        sa.Column("time", sa.Float, nullable=False),
        sa.Column("body", sa.JSON, nullable=False),
        sa.Index("ix_events_namespace", "namespace", "number"),
        sqlite_autoincrement=True,
    )
    op.create_table(
        "cursors",
        sa.Column("learner", sa.String, primary_key=True),
        sa.Column("namespace", sa.String, primary_key=True),
        sa.Column("number", sa.Integer, nullable=False),
    )
    op.create_table(
        "learner_values",
        sa.Column("learner", sa.String, primary_key=True),
        sa.Column("namespace", sa.String, primary_key=True),
        sa.Column("subject", sa.String, primary_key=True),
        sa.Column("key", sa.String, primary_key=True),
        sa.Column("value", sa.JSON, nullable=False),
    )
    op.create_table(
        "derivations",
        sa.Column("run_id", sa.String, primary_key=True),
        sa.Column("made", sa.String, primary_key=True),
    )
    op.create_table(
        "passages",
        sa.Column("number", sa.Integer, primary_key=True),
        sa.Column("id", sa.String, nullable=False, unique=True),
        sa.Column("shelf", sa.String, nullable=False),
        sa.Column("key", sa.String, nullable=False, index=True),
        sa.Column("text", sa.String, nullable=False),
        sa.Column("model", sa.String),
        sa.Column("vector", sa.LargeBinary),
        sa.Index("ix_passages_shelf", "shelf", "number"),
        sqlite_autoincrement=True,
    )
    op.create_table(
        "task_types",
        sa.Column("namespace", sa.String, primary_key=True),
        sa.Column("id", sa.String, primary_key=True),
        sa.Column("stands_for", sa.String, nullable=False, index=True),
        sa.Column("named", sa.Boolean, nullable=False),
        sa.Column("event", sa.Integer, nullable=False),
    )
    op.create_table(
        "type_examples",
        sa.Column("run_id", sa.String, primary_key=True),
        sa.Column("namespace", sa.String, nullable=False),
        sa.Column("type", sa.String, nullable=False, index=True),
        sa.Column("signature", sa.JSON, nullable=False),
    )
    op.create_table(
        "experiences",
        sa.Column("id", sa.String, primary_key=True),
        sa.Column("namespace", sa.String, nullable=False),
        sa.Column("subject", sa.String),
        sa.Column("type", sa.String, nullable=False),
        sa.Column("good", sa.Boolean, nullable=False),
        sa.Column("worked", sa.String, nullable=False),
        sa.Column("failed", sa.String, nullable=False),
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
        sa.Column("run_id", sa.String, primary_key=True),
        sa.Column("experience", sa.String, nullable=False),
        sa.Column("confirmed", sa.Boolean, nullable=False),
        sa.Column("merit", sa.Integer, nullable=False),
        sa.Column("event", sa.Integer, nullable=False),
        sa.Column("account", sa.JSON, nullable=False),
        sa.Index("ix_accounts_experience", "experience", "confirmed", "merit", "event"),
    )
    op.create_table(
        "facts",
        sa.Column("id", sa.String, primary_key=True),
        sa.Column("namespace", sa.String, nullable=False, index=True),
        sa.Column("subject", sa.String),
        sa.Column("run_id", sa.String, index=True),
        sa.Column("text", sa.String, nullable=False),
        sa.Column("confirmed", sa.Boolean, nullable=False),
        sa.Column("type", sa.String),
        sa.Column("signature", sa.JSON),
        sa.Column("expires", sa.Float),
        sa.Column("event", sa.Integer, nullable=False),
        sa.Column("time", sa.Float, nullable=False),
    )
    op.create_table(
        "skills",
        sa.Column("id", sa.String, primary_key=True),
        sa.Column("namespace", sa.String, nullable=False),
        sa.Column("subject", sa.String),
        sa.Column("name", sa.String, nullable=False),
        sa.Column("version", sa.Integer, nullable=False),
        sa.Column("pinned", sa.Boolean, nullable=False),
        sa.Column("deprecated", sa.Boolean, nullable=False),
        sa.Column("since_use", sa.Integer, nullable=False),
        sa.Column("since_event", sa.Integer, nullable=False),
        sa.Column("checked_out", sa.String, nullable=False),
        sa.Column("refused", sa.String, nullable=False),
        sa.Index("ix_skills_scope", "namespace", "subject", "name"),
    )
    op.create_table(
        "skill_versions",
        sa.Column("skill", sa.String, primary_key=True),
        sa.Column("version", sa.Integer, primary_key=True),
        sa.Column("by_person", sa.Boolean, nullable=False),
        sa.Column("review", sa.String, nullable=False),
        sa.Column("time", sa.Float, nullable=False),
        sa.Column("body", sa.JSON, nullable=False),
        sa.Column("cases", sa.JSON, nullable=False),
    )
    op.create_table(
        "skill_uses",
        sa.Column("number", sa.Integer, primary_key=True),
        sa.Column("skill", sa.String, nullable=False, index=True),
        sa.Column("version", sa.Integer, nullable=False),
        sa.Column("run_id", sa.String, nullable=False, index=True),
        sa.Column("kind", sa.String, nullable=False),
        sa.Column("text", sa.String, nullable=False),
        sa.Column("rejected", sa.Boolean, nullable=False),
        sa.Column("good", sa.Boolean),
        sa.Column("audit", sa.String, index=True),
        sa.Column("time", sa.Float, nullable=False),
        sqlite_autoincrement=True,
    )
    op.create_table(
        "skill_examples",
        sa.Column("run_id", sa.String, primary_key=True),
        sa.Column("namespace", sa.String, nullable=False),
        sa.Column("subject", sa.String),
        sa.Column("type", sa.String, nullable=False),
        sa.Column("event", sa.Integer, nullable=False),
        sa.Column("hit", sa.Boolean, nullable=False),
        sa.Column("reviewed", sa.Boolean, nullable=False),
        sa.Column("corrects", sa.Boolean, nullable=False),
        sa.Column("restates", sa.Boolean, nullable=False),
        sa.Column("refuted", sa.String),
        sa.Column("body", sa.JSON, nullable=False),
        sa.Index("ix_skill_examples_type", "namespace", "subject", "type", "event"),
        sa.Index("ix_skill_examples_waiting", "namespace", "subject", "reviewed"),
    )
    op.create_table(
        "skill_attempts",
        sa.Column("namespace", sa.String, primary_key=True),
        sa.Column("subject", sa.String, primary_key=True),
        sa.Column("type", sa.String, primary_key=True),
        sa.Column("failures", sa.Integer, nullable=False),
        sa.Column("examples", sa.Integer, nullable=False),
    )
