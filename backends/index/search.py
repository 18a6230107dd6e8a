"""Search a shelf, first bringing its Chroma collection up to date with SQL."""

import logging
from collections.abc import Iterable, Sequence
from pathlib import Path

import numpy as np
from sqlalchemy import Row, bindparam, func, select, update

from evomagentic.backends.embeddings import Embedder, Vectors
from evomagentic.backends.index import chroma
from evomagentic.backends.index.passages import Hit
from evomagentic.backends.storage.home import Home
from evomagentic.backends.storage.tables import passages
from evomagentic.core.errors import EvomagenticError

_BATCH = 2000
_log = logging.getLogger(__name__)


class Index:
    def __init__(self, home: Home, embedder: Embedder) -> None:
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
        except Exception as error:  # noqa: BLE001 - Chroma has no one error for damage, and a second failure is raised
            _log.warning("Rebuilding an index that failed: %s", error)
            self.discard([shelf])
            return self._search(shelf, vector, count)

    def discard(self, shelves: Iterable[str]) -> None:
        """Chroma only marks a vector as deleted. This removes the files, and the next search makes them again."""
        for shelf in shelves:
            if self._folder(shelf).exists():
                chroma.discard(self._folder(shelf))

    def _folder(self, shelf: str) -> Path:
        return self._home.path / "index" / shelf

    def _search(self, shelf: str, vector: Vectors, count: int) -> list[Hit]:
        with chroma.holding(self._folder(shelf), self.embedder.name) as collection:
            self._copy(shelf, collection)
            while True:
                found = collection.nearest(vector, count)
                query = select(passages.c.id, passages.c.key, passages.c.text).where(passages.c.id.in_(found))
                with self._home.engine.connect() as connection:
                    rows = {row.id: row for row in connection.execute(query)}
                if not (deleted := found.keys() - rows.keys()):
                    return [Hit(rows[name].key, rows[name].text, closeness) for name, closeness in found.items()]
                collection.remove(sorted(deleted))

    def _copy(self, shelf: str, collection: chroma.Collection) -> None:
        latest = collection.manifest.latest
        with self._home.engine.connect() as connection:
            number = connection.scalar(select(func.max(passages.c.number)).where(passages.c.id.in_(latest)))
        if latest and number is None:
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
