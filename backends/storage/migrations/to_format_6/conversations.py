"""Format 6: conversations."""


def upgrade() -> None:
    pass
