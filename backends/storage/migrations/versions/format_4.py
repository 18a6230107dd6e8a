"""What a home that several machines share needs: an identity, and the runs' files."""

import secrets

import sqlalchemy as sa
from alembic import op

revision = "4"
down_revision = "3"


def upgrade() -> None:
    identity = op.create_table("identity", sa.Column("id", sa.String, primary_key=True))
    op.bulk_insert(identity, [{"id": secrets.token_hex(8)}])
    op.create_table(
        "run_files",
        sa.Column("folder", sa.String, primary_key=True),
        sa.Column("revision", sa.String, primary_key=True),
        sa.Column("part", sa.Integer, primary_key=True),
        sa.Column("name", sa.String, nullable=False),
        sa.Column("mode", sa.Integer, nullable=False),
        sa.Column("content", sa.LargeBinary, nullable=False),
    )
    if (connection := op.get_bind()).dialect.name == "postgresql":
        # Text sorts by its bytes, as in SQLite. A language's order skips punctuation, which breaks ranges of ids.
        found = sa.inspect(connection)
        for table in set(found.get_table_names()) - {"alembic_version"}:
            for column in found.get_columns(table):
                if type(column["type"]) is sa.VARCHAR:
                    op.alter_column(table, column["name"], type_=sa.String(collation="C"))
