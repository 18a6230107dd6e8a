"""Search a shelf: a small one straight from SQL, and a large one through its Chroma collection."""

import logging
from collections.abc import Iterable, Sequence
from typing import Any, cast

import numpy as np
from sqlalchemy import Row, bindparam, func, select, update

from evomagentic.backends.embeddings import Embedder, Vectors
from evomagentic.backends.index.collection import Collection, Collections
from evomagentic.backends.index.embedded import EmbeddedChroma
from evomagentic.backends.index.loading import has_loaded
from evomagentic.backends.index.passages import Hit
from evomagentic.backends.index.served import ChromaServer
from evomagentic.backends.storage.home import Home
from evomagentic.backends.storage.tables import passages
from evomagentic.core.errors import EvomagenticError
from evomagentic.core.words import word_overlap

SMALL_SHELF = 400
"""Up to so many passages are compared one by one, which is quicker than opening a collection."""
WAIT_SECONDS = 0.02
"""How long an index that does not wait gives the embedding model, which may have been loaded already."""

_BATCH, _MATCHED_BY_WORDS = 2000, 2000
_SHELF = select(passages).where(passages.c.shelf == bindparam("shelf")).order_by(passages.c.number.desc())
_SIZE = select(func.count()).select_from(
    _SHELF.with_only_columns(passages.c.number).limit(bindparam("most")).subquery()
)
_log = logging.getLogger(__name__)


def is_ready(embedder: Embedder) -> bool:
    """Whether embedding a text would take no long wait. If not, the model is loading in the background."""
    return has_loaded(embedder, WAIT_SECONDS)


class Index:
    """Finds the passages that are closest in meaning to a text.

    Args:
        url: A Chroma server, which then holds every shelf's vectors.
        waits: Whether a search waits for the embedding model to load. If not, it matches words until then.
    """

    def __init__(self, home: Home, embedder: Embedder, url: str | None = None, waits: bool = True) -> None:
        self._collections: Collections = ChromaServer(url, home) if url else EmbeddedChroma(home)
        self._small = 0 if url else SMALL_SHELF
        self._home = home
        self._waits = waits
        self.embedder = embedder

    def by_meaning(self) -> bool:
        """False while searches go by words. Asking starts to load the model."""
        return self._waits or is_ready(self.embedder)

    def closeness(self, a: str, b: str) -> float:
        """As a search would give it for these two texts."""
        if not self.by_meaning():
            return word_overlap(a, b)
        return float(self.embedder.embed([a])[0] @ self.embedder.embed([b])[0])

    def nearest(self, shelf: str, text: str, count: int) -> list[Hit]:
        """The closest first. An empty shelf loads no embedding model, and a small one no Chroma."""
        with self._home.engine.connect() as connection:
            if not (size := connection.scalar(_SIZE, {"shelf": shelf, "most": self._small + 1})):
                return []
        if not self.by_meaning():
            rows = self._latest(shelf, _MATCHED_BY_WORDS)
            return _closest(rows, [word_overlap(text, row.text) for row in rows], count)
        vector = self.embedder.embed([text])[0]
        if size <= self._small:
            rows = self._latest(shelf, self._small)
            return _closest(rows, (self._vectors(rows) @ vector).tolist(), count) if rows else []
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

    def _latest(self, shelf: str, count: int) -> Sequence[Row[Any]]:
        with self._home.engine.connect() as connection:
            return connection.execute(_SHELF.limit(count), {"shelf": shelf}).all()

    def discard(self, shelves: Iterable[str]) -> None:
        """Chroma only marks a vector as deleted. This removes the files, and the next search makes them again."""
        for shelf in shelves:
            self._collections.discard(shelf)

    def mend(self) -> tuple[int, int]:
        """Make again each collection that lacks what it once had. Gives how many there are, and were made."""
        with self._home.engine.connect() as connection:
            copied = select(passages.c.shelf).filter_by(model=self.embedder.name).group_by(passages.c.shelf)
            shelves = connection.scalars(copied.having(func.count() > self._small)).all()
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

    def _vectors(self, rows: Sequence[Row[Any]]) -> Vectors:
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


def _closest(rows: Sequence[Row[Any]], closeness: Sequence[float], count: int) -> list[Hit]:
    hits = (Hit(row.key, row.text, value) for row, value in zip(rows, closeness, strict=True))
    return sorted(hits, key=lambda hit: -hit.closeness)[:count]
