"""Whole conversations, one skill library with approvals, trained decisions and proposed rules."""

from evomagentic.backends.storage.migrations.to_format_6 import conversations, memory, policy, skills

revision = "6"
down_revision = "5"


def upgrade() -> None:
    for step in (conversations, memory, policy, skills):
        step.upgrade()
