"""Format 6: policy."""


def upgrade() -> None:
    pass
