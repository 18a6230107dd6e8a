"""What the policy chose and earned in the team's runs, and what it learns about whole requests."""

from sqlalchemy import JSON, Boolean, Column, Float, Index, Integer, LargeBinary, String, Table

from evomagentic.backends.storage.tables.schema import SINCE_6, metadata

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

policy_examples = Table(
    "policy_examples",
    metadata,
    Column("run_id", String, primary_key=True),
    Column("namespace", String, nullable=False),
    Column("subject", String),
    Column("event", Integer, nullable=False),
    Column("agent", String, nullable=False),
    Column("job", String, nullable=False),
    Column("request", String, nullable=False),
    Column("digest", String, nullable=False),
    Column("messages", Integer, nullable=False),
    Column("draw", Float, nullable=False),
    Column("taken_by", String, nullable=False),
    Column("answer", String),
    Column("good", Boolean),
    Column("tokens", Integer, nullable=False),
    Column("cost", Float),
    Column("studied", Boolean, nullable=False),
    Column("fair", Boolean, nullable=False),
    Column("guess", String),
    Column("encoder", String),
    Column("vector", LargeBinary),
    Index("ix_policy_examples_job", "namespace", "job", "event"),
    Index("ix_policy_examples_agent", "namespace", "agent", "event"),
    Index("ix_policy_examples_studied", "namespace", "studied"),
    Index("ix_policy_examples_digest", "namespace", "digest", "good"),
    info=SINCE_6,
)
"""A row for each run. `policy/examples.py` says what the columns mean."""

policy_prompts = Table(
    "policy_prompts",
    metadata,
    Column("namespace", String, primary_key=True),
    Column("shape", String, primary_key=True),
    Column("seen", JSON, nullable=False),
    info=SINCE_6,
)
"""Which names and numbers in a prompt were seen to vary."""

policy_models = Table(
    "policy_models",
    metadata,
    Column("namespace", String, primary_key=True),
    Column("name", String, primary_key=True),
    Column("agent", String, nullable=False),
    Column("version", Integer, nullable=False),
    Column("state", JSON, nullable=False),
    info=SINCE_6,
)

policy_weights = Table(
    "policy_weights",
    metadata,
    Column("namespace", String, primary_key=True),
    Column("name", String, primary_key=True),
    Column("id", String, nullable=False),
    Column("weights", LargeBinary, nullable=False),
    info=SINCE_6,
)
"""Kept apart from `policy_models`, whose rows are rewritten after every run."""
