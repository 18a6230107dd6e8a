"""Whole conversations, one skill library with approvals, read-ahead, trained decisions and proposed rules."""

from evomagentic.backends.storage.migrations.to_format_6 import conversations, log, memory, policy, read_ahead, skills

revision = "6"
down_revision = "5"


def upgrade() -> None:
    for step in (conversations, log, memory, policy, read_ahead, skills):
        step.upgrade()
