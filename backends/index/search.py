"""Search a shelf by meaning: through its Chroma collection, or a copy of its vectors in this process."""

import itertools
import logging
from collections.abc import Collection as Keys
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple, cast

import numpy as np
from sqlalchemy import Row, bindparam, func, select, update

from evomagentic.backends.embeddings import Embedder, Vectors, is_downloaded, ready
from evomagentic.backends.index.collection import Collection
from evomagentic.backends.index.embedded import EmbeddedChroma
from evomagentic.backends.index.passages import Hit
from evomagentic.backends.index.served import ChromaServer
from evomagentic.backends.storage.home import Home
from evomagentic.backends.storage.tables import passages
from evomagentic.core.errors import EvomagenticError
from evomagentic.core.words import word_overlap

SMALL_SHELF = 20_000
"""A shelf of up to this many passages is searched in memory, which needs no lock and takes about a millisecond."""
WAIT_SECONDS = 0.02
"""How long an index with `waits=False` gives the embedding model to load, before it searches by words."""

_BATCH, _MATCHED_BY_WORDS, _MOST_COPIES, _MOST_COPIED = 2000, 2000, 256, SMALL_SHELF
_EMBEDDED_A_SEARCH = 128
"""The most new passages that one search embeds with `waits=False`. `prepare` embeds them all."""
_ON_SHELF, _AFTER = passages.c.shelf == bindparam("shelf"), passages.c.number > bindparam("after")
_SHELF = select(passages).where(_ON_SHELF, _AFTER).order_by(passages.c.number.desc())
_EXTENT = select(func.count(), func.max(passages.c.number)).where(_ON_SHELF)
_log = logging.getLogger(__name__)


class Copy(NamedTuple):
    """A shelf's passages in this process, the oldest first. It is replaced and never changed, so it needs no lock."""

    keys: list[str]
    texts: list[str]
    vectors: Vectors
    last: int
    """The number of the newest passage."""


class Index:
    """Finds the passages that are closest in meaning to a text.

    Args:
        url: A Chroma server, which then holds every shelf's vectors.
        waits: Whether a search waits for the embedding model to load. If not, it matches words until then.
    """

    def __init__(self, home: Home, embedder: Embedder, url: str | None = None, waits: bool = True) -> None:
        self._collections = ChromaServer(url, home) if url else EmbeddedChroma(home)
        self._small = 0 if url else SMALL_SHELF
        self.home = home
        self._waits = waits
        self._copies: dict[str, Copy] = {}
        self.embedder = embedder

    def by_meaning(self) -> bool:
        """Whether searches use embeddings yet, and not word overlap. The first call starts loading the model."""
        return self._waits or ready(self.embedder, WAIT_SECONDS)

    def has_loaded(self) -> bool:
        """Like `by_meaning`, for background work: wait for the model to load, but never for it to download."""
        return self.by_meaning() or (is_downloaded(self.embedder.name) and ready(self.embedder, None))

    def closeness(self, a: str, b: str) -> float:
        """Return the similarity of two texts, on the same scale as `nearest`."""
        if not self.by_meaning():
            return word_overlap(a, b)
        return float(self.embedder.embed([a])[0] @ self.embedder.embed([b])[0])

    def nearest(
        self, shelf: str, text: str, count: int, among: Keys[str] | None = None, chroma: bool = False
    ) -> list[Hit]:
        """Return the passages most similar to a text, the closest first. An empty shelf loads no embedding model.

        Args:
            among: Only passages with these keys are wanted.
            chroma: Ask Chroma even if the shelf is small.
        """
        if not (extent := self._extent(shelf))[0]:
            return []
        if not self.by_meaning():
            rows = [row for row in self._latest(shelf, _MATCHED_BY_WORDS) if among is None or row.key in among]
            hits = (Hit(row.key, row.text, word_overlap(text, row.text)) for row in rows)
            return sorted(hits, key=lambda hit: -hit.closeness)[:count]
        vector = self.embedder.embed([text])[0]
        if chroma or extent[0] > self._small:
            found = self._in_chroma(shelf, vector, count if among is None else min(extent[0], _BATCH))
            return [hit for hit in found if among is None or hit.key in among][:count]
        keys, texts, vectors, _ = self.copy(shelf, extent)
        closeness = vectors @ vector if keys else np.zeros(0)
        order = (int(place) for place in np.argsort(closeness, kind="stable")[::-1])
        wanted = itertools.islice((place for place in order if among is None or keys[place] in among), count)
        return [Hit(keys[place], texts[place], float(closeness[place])) for place in wanted]

    def prepare(self, shelf: str, chroma: bool = False) -> None:
        """Embed a shelf's new passages now, so that no request has to. With `chroma`, store them there too."""
        if not ((extent := self._extent(shelf))[0] and self.has_loaded()):
            return
        if chroma or extent[0] > self._small:
            self._update(shelf)
        if extent[0] <= self._small:
            self.copy(shelf, extent, whole=True)

    def copy(self, shelf: str, extent: tuple[int, int] | None = None, whole: bool = False) -> Copy:
        """Return a shelf's latest passages with their vectors, reading only those that are not cached yet."""
        (size, last), known = extent or self._extent(shelf), self._copies.get(shelf)
        if known and (len(known.keys), known.last) == (size, last):
            return known
        rows = self._latest(shelf, _MOST_COPIED, known.last) if known else []
        if not (known and len(known.keys) + len(rows) == size):
            known, rows = None, self._latest(shelf, _MOST_COPIED)
        if not (whole or self._waits):
            left = {row.id for row in [row for row in rows if row.model != self.embedder.name][_EMBEDDED_A_SEARCH:]}
            rows = [row for row in rows if row.id not in left]
        if not (rows := rows[::-1]):
            return Copy([], [], np.zeros((0, 0), np.float32), 0)
        made = Copy([row.key for row in rows], [row.text for row in rows], self._vectors(rows), rows[-1].number)
        if known:
            vectors = np.concatenate([known.vectors, made.vectors])
            made = Copy(known.keys + made.keys, known.texts + made.texts, vectors, made.last)
        if len(self._copies) >= _MOST_COPIES:  # The smallest is the quickest to read again.
            self._copies.pop(min(self._copies.copy().items(), key=lambda item: len(item[1].keys))[0], None)
        self._copies[shelf] = made
        return made

    def _extent(self, shelf: str) -> tuple[int, int]:
        """How many passages a shelf has, and the number of the latest."""
        with self.home.engine.connect() as connection:
            size, last = connection.execute(_EXTENT, {"shelf": shelf}).one()
        return size, last or 0

    def _in_chroma(self, shelf: str, vector: Vectors, count: int) -> list[Hit]:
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

    def _latest(self, shelf: str, count: int, after: int = 0) -> Sequence[Row[Any]]:
        with self.home.engine.connect() as connection:
            return connection.execute(_SHELF.limit(count), {"shelf": shelf, "after": after}).all()

    def discard(self, shelves: Iterable[str]) -> None:
        """Delete the shelves' collections, which the next search rebuilds. Chroma's delete only marks a vector."""
        for shelf in shelves:
            self._copies.pop(shelf, None)
            self._collections.discard(shelf)

    def mend(self) -> tuple[int, int]:
        """Rebuild each collection that has lost vectors. Return how many were checked, and how many rebuilt."""
        with self.home.engine.connect() as connection:
            copied = select(passages.c.shelf).filter_by(model=self.embedder.name).group_by(passages.c.shelf)
            shelves = connection.scalars(copied.having(func.count() > self._small)).all()
        broken = [shelf for shelf in shelves if not self._is_whole(shelf)]
        self.discard(broken)
        for shelf in broken:
            self._update(shelf)
        return len(shelves), len(broken)

    def _is_whole(self, shelf: str) -> bool:
        query = select(passages.c.id).filter_by(shelf=shelf)
        try:
            with self._collections.holding(shelf, self.embedder.name) as collection:
                if not collection.latest:
                    return False
                last = self._last_stored(collection)
                with self.home.engine.connect() as connection:
                    batches = connection.scalars(query.where(passages.c.number <= (last or 0))).partitions(_BATCH)
                    return all(map(collection.holds, batches))
        except EvomagenticError:
            raise
        except Exception:  # noqa: BLE001 - Chroma has no one error for damage
            return False

    def _last_stored(self, collection: Collection) -> int | None:
        with self.home.engine.connect() as connection:
            last = select(func.max(passages.c.number)).where(passages.c.id.in_(collection.latest))
            return cast(int | None, connection.scalar(last))

    def _search(self, shelf: str, vector: Vectors, count: int) -> list[Hit]:
        with self._collections.holding(shelf, self.embedder.name) as collection:
            self._store(shelf, collection)
            while True:
                found = collection.nearest(vector, count)
                query = select(passages.c.id, passages.c.key, passages.c.text).where(passages.c.id.in_(found))
                with self.home.engine.connect() as connection:
                    rows = {row.id: row for row in connection.execute(query)}
                if not (deleted := found.keys() - rows.keys()):
                    return [Hit(rows[name].key, rows[name].text, closeness) for name, closeness in found.items()]
                collection.remove(sorted(deleted))

    def _update(self, shelf: str) -> None:
        with self._collections.holding(shelf, self.embedder.name) as collection:
            self._store(shelf, collection)

    def _store(self, shelf: str, collection: Collection) -> None:
        number = self._last_stored(collection)
        if collection.latest and number is None:
            collection.clear()
        while True:
            query = select(passages).filter_by(shelf=shelf).where(passages.c.number > (number or 0))
            with self.home.engine.connect() as connection:
                rows = connection.execute(query.order_by(passages.c.number).limit(_BATCH)).all()
            if not rows:
                return
            collection.add([row.id for row in rows], self._vectors(rows))
            number = rows[-1].number

    def _vectors(self, rows: Sequence[Row[Any]]) -> Vectors:
        """Return the rows' vectors, embedding any that are missing. SQL stores them, so a rebuild embeds nothing."""
        known = {row.text: row.vector for row in rows if row.model == self.embedder.name}
        if missing := [row for row in rows if row.model != self.embedder.name]:
            texts = list(dict.fromkeys(row.text for row in missing))
            known |= {
                text: vector.astype("<f4").tobytes()
                for text, vector in zip(texts, self.embedder.embed(texts), strict=True)
            }
            statement = update(passages).where(passages.c.id == bindparam("row")).values(model=self.embedder.name)
            with self.home.engine.begin() as connection:
                connection.execute(statement, [{"row": row.id, "vector": known[row.text]} for row in missing])
        return np.stack([np.frombuffer(known[row.text], dtype="<f4") for row in rows])
