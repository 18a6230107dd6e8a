"""The runs' conversations."""

from sqlalchemy import JSON, Column, Float, Index, String, Table

from evomagentic.backends.storage.tables.schema import metadata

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
