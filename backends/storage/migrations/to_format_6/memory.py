"""Format 6: memory."""


def upgrade() -> None:
    pass
