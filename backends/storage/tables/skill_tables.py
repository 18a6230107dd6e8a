"""Skills, their versions and their evidence."""

from sqlalchemy import JSON, Boolean, Column, Float, Index, Integer, String, Table, false

from evomagentic.backends.storage.tables.schema import SINCE_6, metadata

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
    Column("calls_tools", Boolean, nullable=False, server_default=false(), info=SINCE_6),
    Column("approved", Integer, info=SINCE_6),
    Column("tested_under", JSON(none_as_null=True), info=SINCE_6),
    Column("approved_under", JSON(none_as_null=True), info=SINCE_6),
    Column("revision", Integer, nullable=False, server_default="0", info=SINCE_6),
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
    Index("ix_skill_uses_labels", "skill", "good", info=SINCE_6),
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

skill_evidence = Table(
    "skill_evidence",
    metadata,
    Column("run_id", String, primary_key=True),
    Column("namespace", String, nullable=False),
    Column("subject", String),
    Column("event", Integer, nullable=False),
    Column("family", String, nullable=False),
    Column("request", String, nullable=False),
    Column("turn", String, nullable=False, index=True),
    Column("good", Boolean),
    Column("blamed_by", String, index=True),
    Column("served", Boolean, nullable=False),
    Column("doubtful", Boolean, nullable=False),
    Column("kept", Boolean, nullable=False),
    Column("waiting", Integer),
    Index("ix_skill_evidence_latest", "namespace", "event"),
    Index("ix_skill_evidence_family", "namespace", "family", "event"),
    Index("ix_skill_evidence_waiting", "namespace", "waiting"),
    Index("ix_skill_evidence_labels", "namespace", "good", "event"),
    Index("ix_skill_evidence_kept", "namespace", "kept", "event"),
    info=SINCE_6,
)

skill_trials = Table(
    "skill_trials",
    metadata,
    Column("skill", String, primary_key=True),
    Column("run_id", String, primary_key=True, index=True),
    Column("tried", String, nullable=False),
    Column("supports", String),
    Column("confirmed", Boolean, nullable=False),
    Column("against", String),
    Column("against_approved", String),
    Column("predicted", String),
    Index("ix_skill_trials_supports", "skill", "supports"),
    Index("ix_skill_trials_against", "skill", "against"),
    Index("ix_skill_trials_against_approved", "skill", "against_approved"),
    info=SINCE_6,
)
