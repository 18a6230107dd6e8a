"""The database as the latest migration leaves it."""

from sqlalchemy import JSON, Boolean, Column, Float, Index, Integer, LargeBinary, MetaData, String, Table, false

FORMAT = "5"

metadata = MetaData()

runs = Table(
    "runs",
    metadata,
    Column("id", String, primary_key=True),
    Column("namespace", String, nullable=False),
    Column("subject", String),
    Column("thread_id", String, index=True),
    Column("started", Float, nullable=False, index=True),
    Column("status", String, nullable=False),
    Column("task", JSON, nullable=False),
    Column("result", JSON, nullable=False),
    Column("options", JSON, nullable=False),
    Column("transcript", JSON, nullable=False),
)

identity = Table("identity", metadata, Column("id", String, primary_key=True))

run_files = Table(
    "run_files",
    metadata,
    Column("folder", String, primary_key=True),
    Column("revision", String, primary_key=True),
    Column("part", Integer, primary_key=True),
    Column("name", String, nullable=False),
    Column("mode", Integer, nullable=False),
    Column("content", LargeBinary, nullable=False),
)

journal = Table(
    "journal",
    metadata,
    Column("run_id", String, primary_key=True),
    Column("key", String, primary_key=True),
    Column("value", JSON, nullable=False),
)

events = Table(
    "events",
    metadata,
    Column("number", Integer, primary_key=True),
    Column("key", String, nullable=False, unique=True),
    Column("namespace", String, nullable=False),
    Column("subject", String),
    Column("about", String, index=True),
    Column("kind", String, nullable=False),
    Column("time", Float, nullable=False),
    Column("body", JSON, nullable=False),
    Index("ix_events_namespace", "namespace", "number"),
    sqlite_autoincrement=True,
)

traces = Table(
    "traces",
    metadata,
    Column("run_id", String, primary_key=True),
    Column("namespace", String, nullable=False),
    Column("subject", String),
    Column("time", Float, nullable=False),
    Column("body", JSON, nullable=False),
    Index("ix_traces_scope", "namespace", "subject"),
)

large_results = Table(
    "large_results",
    metadata,
    Column("run_id", String, primary_key=True),
    Column("reference", String, primary_key=True),
    Column("namespace", String, nullable=False),
    Column("subject", String),
    Column("text", String, nullable=False),
)

cursors = Table(
    "cursors",
    metadata,
    Column("learner", String, primary_key=True),
    Column("namespace", String, primary_key=True),
    Column("number", Integer, nullable=False),
)

learner_values = Table(
    "learner_values",
    metadata,
    Column("learner", String, primary_key=True),
    Column("namespace", String, primary_key=True),
    Column("subject", String, primary_key=True),
    Column("key", String, primary_key=True),
    Column("value", JSON, nullable=False),
)

derivations = Table(
    "derivations",
    metadata,
    Column("run_id", String, primary_key=True),
    Column("made", String, primary_key=True),
)

passages = Table(
    "passages",
    metadata,
    Column("number", Integer, primary_key=True),
    Column("id", String, nullable=False, unique=True),
    Column("shelf", String, nullable=False),
    Column("key", String, nullable=False, index=True),
    Column("text", String, nullable=False),
    Column("model", String),
    Column("vector", LargeBinary),
    Index("ix_passages_shelf", "shelf", "number"),
    sqlite_autoincrement=True,
)

task_types = Table(
    "task_types",
    metadata,
    Column("namespace", String, primary_key=True),
    Column("id", String, primary_key=True),
    Column("stands_for", String, nullable=False, index=True),
    Column("named", Boolean, nullable=False),
    Column("event", Integer, nullable=False),
)

type_examples = Table(
    "type_examples",
    metadata,
    Column("run_id", String, primary_key=True),
    Column("namespace", String, nullable=False),
    Column("type", String, nullable=False, index=True),
    Column("signature", JSON, nullable=False),
    Column("subject", String),
)

methods = Table(
    "methods",
    metadata,
    Column("run_id", String, primary_key=True),
    Column("method", String, index=True),
    Column("namespace", String, nullable=False),
    Column("subject", String),
    Column("type", String, nullable=False),
    Column("good", Boolean),
    Column("confirmed", Boolean, nullable=False),
    Column("troubled", Boolean, nullable=False),
    Column("steps", JSON, nullable=False),
    Column("intent", JSON, nullable=False),
    Column("event", Integer, nullable=False),
    Column("time", Float, nullable=False),
    Index("ix_methods_latest", "namespace", "event"),
    Index("ix_methods_type", "namespace", "type", "event"),
    Index("ix_methods_troubled", "namespace", "troubled", "type"),
)

experiences = Table(
    "experiences",
    metadata,
    Column("id", String, primary_key=True),
    Column("namespace", String, nullable=False),
    Column("subject", String),
    Column("type", String, nullable=False),
    Column("good", Boolean, nullable=False),
    Column("worked", String, nullable=False),
    Column("failed", String, nullable=False),
    Column("runs", Integer, nullable=False),
    Column("confirmed", Integer, nullable=False),
    Column("helped", Integer, nullable=False),
    Column("hurt", Integer, nullable=False),
    Column("reflected", Boolean, nullable=False),
    Column("time", Float, nullable=False),
    Column("account", JSON, nullable=False),
    Index("ix_experiences_record", "namespace", "subject", "type", "good", "worked", "failed", "runs", "confirmed"),
)

accounts = Table(
    "accounts",
    metadata,
    Column("run_id", String, primary_key=True),
    Column("experience", String, nullable=False),
    Column("confirmed", Boolean, nullable=False),
    Column("merit", Integer, nullable=False),
    Column("event", Integer, nullable=False),
    Column("account", JSON, nullable=False),
    Index("ix_accounts_experience", "experience", "confirmed", "merit", "event"),
)

facts = Table(
    "facts",
    metadata,
    Column("id", String, primary_key=True),
    Column("namespace", String, nullable=False, index=True),
    Column("subject", String),
    Column("run_id", String, index=True),
    Column("text", String, nullable=False),
    Column("confirmed", Boolean, nullable=False),
    Column("type", String),
    Column("signature", JSON),
    Column("expires", Float),
    Column("event", Integer, nullable=False),
    Column("time", Float, nullable=False),
    Column("always", Boolean, nullable=False, server_default=false()),
    Column("replaces", JSON),
    Column("origin", JSON),
)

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

graph_nodes = Table(
    "graph_nodes",
    metadata,
    Column("id", String, primary_key=True),
    Column("namespace", String, nullable=False),
    Column("subject", String, nullable=False),
    Column("kind", String, nullable=False),
    Column("key", String, nullable=False),
    Column("type", String, nullable=False),
    Column("text", String, nullable=False),
    Column("body", JSON, nullable=False),
    Column("time", Float, nullable=False),
    Index("ix_graph_nodes_key", "namespace", "subject", "kind", "key", unique=True),
    Index("ix_graph_nodes_type", "namespace", "subject", "kind", "type"),
)

graph_edges = Table(
    "graph_edges",
    metadata,
    Column("id", String, primary_key=True),
    Column("source", String, nullable=False),
    Column("relation", String, nullable=False),
    Column("target", String, nullable=False),
    Index("ix_graph_edges_source", "source", "relation", "target", unique=True),
    Index("ix_graph_edges_target", "target", "relation"),
)

graph_entries = Table(
    "graph_entries",
    metadata,
    Column("number", Integer, primary_key=True),
    Column("item", String, nullable=False),
    Column("run_id", String, nullable=False),
    Column("says", String, nullable=False),
    Column("expires", Float),
    Column("time", Float, nullable=False),
    Index("ix_graph_entries_item", "item", "says", "number"),
    Index("ix_graph_entries_run", "run_id", "item", "number"),
    sqlite_autoincrement=True,
)
