"""Format 6: skills."""


def upgrade() -> None:
    pass
