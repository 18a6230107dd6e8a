"""The runs' conversations."""

from sqlalchemy import JSON, Boolean, Column, Float, Index, String, Table, false

from evomagentic.backends.storage.tables.schema import SINCE_5, SINCE_6, metadata

traces = Table(
    "traces",
    metadata,
    Column("run_id", String, primary_key=True),
    Column("namespace", String, nullable=False),
    Column("subject", String),
    Column("time", Float, nullable=False),
    Column("body", JSON, nullable=False),
    Index("ix_traces_scope", "namespace", "subject"),
    info=SINCE_5,
)

large_results = Table(
    "large_results",
    metadata,
    Column("run_id", String, primary_key=True),
    Column("reference", String, primary_key=True),
    Column("namespace", String, nullable=False),
    Column("subject", String),
    Column("text", String, nullable=False),
    Column("kept", Boolean, nullable=False, server_default=false(), info=SINCE_6),
    Index("ix_large_results_reference", "namespace", "reference", info=SINCE_6),
    info=SINCE_5,
)

trace_parts = Table(
    "trace_parts",
    metadata,
    Column("namespace", String, primary_key=True),
    Column("reference", String, primary_key=True),
    Column("text", String, nullable=False),
    info=SINCE_6,
)
