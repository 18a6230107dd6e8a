"""Column types that the migrations share."""

import sqlalchemy as sa

TEXT = sa.String().with_variant(sa.String(collation="C"), "postgresql")
"""It sorts by its bytes, as in SQLite. A language's order skips punctuation, which breaks ranges of ids."""
