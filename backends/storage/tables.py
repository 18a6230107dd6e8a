"""The database as the latest migration leaves it."""

from sqlalchemy import JSON, Column, Float, MetaData, String, Table

FORMAT = "1"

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

journal = Table(
    "journal",
    metadata,
    Column("run_id", String, primary_key=True),
    Column("key", String, primary_key=True),
    Column("value", JSON, nullable=False),
)
