"""Column types that the migrations share."""

import sqlalchemy as sa

TEXT = sa.String().with_variant(sa.String(collation="C"), "postgresql")
"""Text that sorts by bytes, as in SQLite. A locale's collation skips punctuation, which breaks ranges of ids."""
