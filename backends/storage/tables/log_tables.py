"""Runs, the log of events, and learners' places in it."""

from sqlalchemy import JSON, Column, Float, Index, Integer, LargeBinary, String, Table

from evomagentic.backends.storage.tables.schema import metadata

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
