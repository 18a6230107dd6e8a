"""The policy's decisions and rewards."""

from sqlalchemy import JSON, Boolean, Column, Float, Index, Integer, LargeBinary, String, Table

from evomagentic.backends.storage.tables.schema import metadata

rewards = Table(
    "rewards",
    metadata,
    Column("run_id", String, primary_key=True),
    Column("namespace", String, nullable=False),
    Column("number", Integer, nullable=False),
    Column("type", String, nullable=False),
    Column("good", Boolean, nullable=False),
    Column("tokens", Integer, nullable=False),
    Column("steps", Integer, nullable=False),
    Column("cost_weight", Float, nullable=False),
    Column("reward", Float, nullable=False),
    Column("helpers", JSON, nullable=False),
    Column("routed", Boolean, nullable=False),
    Index("ix_rewards_order", "namespace", "number"),
)

choices = Table(
    "choices",
    metadata,
    Column("number", Integer, primary_key=True),
    Column("run_id", String, nullable=False, index=True),
    Column("bandit", String, nullable=False),
    Column("turn", Integer, nullable=False),
    Column("namespace", String, nullable=False),
    Column("type", String, nullable=False),
    Column("context", String, nullable=False),
    Column("new", Boolean, nullable=False),
    Column("arm", String, nullable=False),
    Column("probability", Float, nullable=False),
    Column("trial", Boolean, nullable=False),
    Column("reason", String, nullable=False),
    Column("confirmed", Boolean, nullable=False),
    Index("ix_choices_type", "namespace", "bandit", "type", "confirmed", "arm", "context", "number"),
    Index("ix_choices_new", "namespace", "bandit", "new", "confirmed", "arm", "context", "number"),
    Index("ix_choices_trials", "namespace", "bandit", "trial", "confirmed", "number"),
    sqlite_autoincrement=True,
)

decisions = Table(
    "decisions",
    metadata,
    Column("run_id", String, primary_key=True),
    Column("turn", Integer, primary_key=True),
    Column("namespace", String, nullable=False),
    Column("subject", String),
    Column("proposed", String, nullable=False),
    Column("mask", JSON, nullable=False),
    Column("version", Integer, nullable=False),
    Column("view", JSON, nullable=False),
    Column("model", String),
    Column("features", LargeBinary),
)

policies = Table(
    "policies",
    metadata,
    Column("namespace", String, primary_key=True),
    Column("generation", String, nullable=False),
    Column("updates", Integer, nullable=False),
)
