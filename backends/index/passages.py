"""The texts that can be searched. Each belongs to a shelf (a partition), and a search covers one shelf."""

import hashlib
import json
import secrets
from dataclasses import dataclass

from sqlalchemy import Connection, delete, insert

from evomagentic.backends.storage.tables import passages


@dataclass(frozen=True)
class Hit:
    key: str
    text: str
    closeness: float
    """The cosine of the angle between the passage and the query."""


def shelf_of(*names: str | None) -> str:
    """Hash a namespace, a subject and so on into a shelf's name, which is safe as a folder's name."""
    return hashlib.sha256(json.dumps(names).encode()).hexdigest()[:32]


def shelve(connection: Connection, shelf: str, key: str, *texts: str) -> None:
    """Make these the passages of a key. They are embedded when their shelf is next searched."""
    unshelve(connection, shelf, key)
    rows = [{"id": secrets.token_hex(12), "shelf": shelf, "key": key, "text": text} for text in texts]
    connection.execute(insert(passages), rows)


def unshelve(connection: Connection, shelf: str, key: str) -> None:
    # The shelf is compared as an expression, so that SQLite goes by the key's index and not through the whole shelf.
    connection.execute(delete(passages).where(passages.c.key == key, passages.c.shelf + "" == shelf))
