"""Task types, experiences, facts, confirmed runs, proposed rules and the knowledge graph."""

from sqlalchemy import JSON, Boolean, Column, Float, Index, Integer, String, Table, false

from evomagentic.backends.storage.tables.schema import SINCE_5, SINCE_6, metadata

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
    Column("subject", String, info=SINCE_5),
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
    Column("always", Boolean, nullable=False, server_default=false(), info=SINCE_5),
    Column("replaces", JSON, info=SINCE_5),
    Column("origin", JSON, info=SINCE_5),
)

confirmed_runs = Table(
    "confirmed_runs",
    metadata,
    Column("run_id", String, primary_key=True),
    Column("namespace", String, nullable=False),
    Column("subject", String),
    Column("good", Boolean, nullable=False),
    Column("kind", String),
    Column("rules", String, nullable=False),
    Column("answer", String),
    Column("from_key", Boolean, nullable=False),
    Column("form", Integer),
    Column("request", String, nullable=False),
    Column("digest", String, nullable=False, index=True),
    Column("lines", JSON, nullable=False),
    Column("event", Integer, nullable=False),
    Index("ix_confirmed_runs_latest", "namespace", "event"),
    Index("ix_confirmed_runs_subject", "namespace", "subject", "event"),
    Index("ix_confirmed_runs_kind", "namespace", "good", "kind", "event"),
    info=SINCE_6,
)

proposals = Table(
    "proposals",
    metadata,
    Column("id", String, primary_key=True),
    Column("namespace", String, nullable=False),
    Column("state", String, nullable=False),
    Column("time", Float, nullable=False),
    Column("body", JSON, nullable=False),
    Index("ix_proposals_state", "namespace", "state", "time"),
    info=SINCE_6,
)

proposal_sources = Table(
    "proposal_sources",
    metadata,
    Column("source", String, primary_key=True),
    Column("proposal", String, nullable=False, index=True),
    Column("run_id", String, nullable=False, index=True),
    info=SINCE_6,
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
