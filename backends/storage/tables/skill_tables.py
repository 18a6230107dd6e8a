"""Skills, their versions and their evidence."""

from sqlalchemy import JSON, Boolean, Column, Float, Index, Integer, String, Table

from evomagentic.backends.storage.tables.schema import metadata

skills = Table(
    "skills",
    metadata,
    Column("id", String, primary_key=True),
    Column("namespace", String, nullable=False),
    Column("subject", String),
    Column("name", String, nullable=False),
    Column("version", Integer, nullable=False),
    Column("pinned", Boolean, nullable=False),
    Column("deprecated", Boolean, nullable=False),
    Column("since_use", Integer, nullable=False),
    Column("since_event", Integer, nullable=False),
    Column("checked_out", String, nullable=False),
    Column("refused", String, nullable=False),
    Index("ix_skills_scope", "namespace", "subject", "name"),
)

skill_versions = Table(
    "skill_versions",
    metadata,
    Column("skill", String, primary_key=True),
    Column("version", Integer, primary_key=True),
    Column("by_person", Boolean, nullable=False),
    Column("review", String, nullable=False),
    Column("time", Float, nullable=False),
    Column("body", JSON, nullable=False),
    Column("cases", JSON, nullable=False),
)

skill_uses = Table(
    "skill_uses",
    metadata,
    Column("number", Integer, primary_key=True),
    Column("skill", String, nullable=False, index=True),
    Column("version", Integer, nullable=False),
    Column("run_id", String, nullable=False, index=True),
    Column("kind", String, nullable=False),
    Column("text", String, nullable=False),
    Column("rejected", Boolean, nullable=False),
    Column("good", Boolean),
    Column("audit", String, index=True),
    Column("time", Float, nullable=False),
    sqlite_autoincrement=True,
)

skill_examples = Table(
    "skill_examples",
    metadata,
    Column("run_id", String, primary_key=True),
    Column("namespace", String, nullable=False),
    Column("subject", String),
    Column("type", String, nullable=False),
    Column("event", Integer, nullable=False),
    Column("hit", Boolean, nullable=False),
    Column("reviewed", Boolean, nullable=False),
    Column("corrects", Boolean, nullable=False),
    Column("restates", Boolean, nullable=False),
    Column("refuted", String),
    Column("body", JSON, nullable=False),
    Index("ix_skill_examples_type", "namespace", "subject", "type", "event"),
    Index("ix_skill_examples_waiting", "namespace", "subject", "reviewed"),
)

skill_attempts = Table(
    "skill_attempts",
    metadata,
    Column("namespace", String, primary_key=True),
    Column("subject", String, primary_key=True),
    Column("type", String, primary_key=True),
    Column("failures", Integer, nullable=False),
    Column("examples", Integer, nullable=False),
)

procedures = Table(
    "procedures",
    metadata,
    Column("skill", String, primary_key=True),
    Column("namespace", String, nullable=False, index=True),
    Column("revision", String, nullable=False),
    Column("body", JSON, nullable=False),
)

procedure_runs = Table(
    "procedure_runs",
    metadata,
    Column("run_id", String, primary_key=True),
    Column("namespace", String, nullable=False),
    Column("subject", String),
    Column("event", Integer, nullable=False),
    Column("family", String, nullable=False),
    Column("request", String, nullable=False),
    Column("good", Boolean),
    Column("served", Boolean, nullable=False),
    Column("reviewed", Boolean, nullable=False),
    Column("routed", String),
    Index("ix_procedure_runs_family", "namespace", "family", "event"),
    Index("ix_procedure_runs_waiting", "namespace", "reviewed", "event"),
    Index("ix_procedure_runs_labels", "namespace", "good", "event"),
    Index("ix_procedure_runs_routes", "namespace", "routed", "event"),
)
