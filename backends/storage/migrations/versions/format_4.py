"""The first released format."""

import secrets

import sqlalchemy as sa
from alembic import op

from evomagentic.backends.storage.migrations.additions import add_marked

revision = "4"
down_revision = None


def upgrade() -> None:
    created = add_marked(4, dropped_later={"experiences.hurt": sa.Column("reflected", sa.Boolean, nullable=False)})
    op.bulk_insert(created["identity"], [{"id": secrets.token_hex(8)}])
