"""Format 6: log."""


def upgrade() -> None:
    pass
