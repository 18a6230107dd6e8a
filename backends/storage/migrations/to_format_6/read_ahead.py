"""Format 6: read ahead."""


def upgrade() -> None:
    pass
