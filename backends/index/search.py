"""Search a shelf, first bringing its Chroma collection up to date with SQL."""

import logging
from collections.abc import Iterable, Sequence
from typing import cast

import numpy as np
from sqlalchemy import Row, bindparam, func, select, update

from evomagentic.backends.embeddings import Embedder, Vectors
from evomagentic.backends.index.collection import Collection, Collections
from evomagentic.backends.index.embedded import Embedded
from evomagentic.backends.index.passages import Hit
from evomagentic.backends.index.served import Served
from evomagentic.backends.storage.home import Home
from evomagentic.backends.storage.tables import passages
from evomagentic.core.errors import EvomagenticError

_BATCH = 2000
_log = logging.getLogger(__name__)


class Index:
    def __init__(self, home: Home, embedder: Embedder, url: str | None = None) -> None:
        self._collections: Collections = Served(url, home) if url else Embedded(home)
        self._home = home
        self.embedder = embedder

    def nearest(self, shelf: str, text: str, count: int) -> list[Hit]:
        """The closest first. An empty shelf loads neither the embedding model nor Chroma."""
        with self._home.engine.connect() as connection:
            if connection.scalar(select(passages.c.number).filter_by(shelf=shelf).limit(1)) is None:
                return []
        vector = self.embedder.embed([text])[0]
        try:
            return self._search(shelf, vector, count)
        except EvomagenticError:
            raise
        except ConnectionError:  # Others use a server's collection too, so only `mend` discards it.
            return self._search(shelf, vector, count)
        except Exception as error:  # noqa: BLE001 - Chroma has no one error for damage, and a second failure is raised
            _log.warning("Rebuilding an index that failed: %s", error)
            self.discard([shelf])
            return self._search(shelf, vector, count)

    def discard(self, shelves: Iterable[str]) -> None:
        """Chroma only marks a vector as deleted. This removes the files, and the next search makes them again."""
        for shelf in shelves:
            self._collections.discard(shelf)

    def mend(self) -> tuple[int, int]:
        """Make again each collection that lacks what it once had. Gives how many there are, and were made."""
        with self._home.engine.connect() as connection:
            copied = select(passages.c.shelf).filter_by(model=self.embedder.name).distinct()
            shelves = connection.scalars(copied).all()
        broken = [shelf for shelf in shelves if not self._is_whole(shelf)]
        self.discard(broken)
        for shelf in broken:
            with self._collections.holding(shelf, self.embedder.name) as collection:
                self._copy(shelf, collection)
        return len(shelves), len(broken)

    def _is_whole(self, shelf: str) -> bool:
        query = select(passages.c.id).filter_by(shelf=shelf)
        try:
            with self._collections.holding(shelf, self.embedder.name) as collection:
                if not collection.latest:
                    return False
                last = self._copied(collection)
                with self._home.engine.connect() as connection:
                    batches = connection.scalars(query.where(passages.c.number <= (last or 0))).partitions(_BATCH)
                    return all(map(collection.holds, batches))
        except EvomagenticError:
            raise
        except Exception:  # noqa: BLE001 - Chroma has no one error for damage
            return False

    def _copied(self, collection: Collection) -> int | None:
        with self._home.engine.connect() as connection:
            last = select(func.max(passages.c.number)).where(passages.c.id.in_(collection.latest))
            return cast(int | None, connection.scalar(last))

    def _search(self, shelf: str, vector: Vectors, count: int) -> list[Hit]:
        with self._collections.holding(shelf, self.embedder.name) as collection:
            self._copy(shelf, collection)
            while True:
                found = collection.nearest(vector, count)
                query = select(passages.c.id, passages.c.key, passages.c.text).where(passages.c.id.in_(found))
                with self._home.engine.connect() as connection:
                    rows = {row.id: row for row in connection.execute(query)}
                if not (deleted := found.keys() - rows.keys()):
                    return [Hit(rows[name].key, rows[name].text, closeness) for name, closeness in found.items()]
                collection.remove(sorted(deleted))

    def _copy(self, shelf: str, collection: Collection) -> None:
        number = self._copied(collection)
        if collection.latest and number is None:
            collection.clear()
        while True:
            query = select(passages).filter_by(shelf=shelf).where(passages.c.number > (number or 0))
            with self._home.engine.connect() as connection:
                rows = connection.execute(query.order_by(passages.c.number).limit(_BATCH)).all()
            if not rows:
                return
            collection.add([row.id for row in rows], self._vectors(rows))
            number = rows[-1].number

    def _vectors(self, rows: Sequence[Row]) -> Vectors:  # type: ignore[type-arg]
        """They are kept in SQL, so that rebuilding an index costs no embedding unless the model has changed."""
        known = {row.text: row.vector for row in rows if row.model == self.embedder.name}
        if missing := [row for row in rows if row.model != self.embedder.name]:
            texts = list(dict.fromkeys(row.text for row in missing))
            known |= {
                text: vector.astype("<f4").tobytes()
                for text, vector in zip(texts, self.embedder.embed(texts), strict=True)
            }
            statement = update(passages).where(passages.c.id == bindparam("row")).values(model=self.embedder.name)
            with self._home.engine.begin() as connection:
                connection.execute(statement, [{"row": row.id, "vector": known[row.text]} for row in missing])
        return np.stack([np.frombuffer(known[row.text], dtype="<f4") for row in rows])
