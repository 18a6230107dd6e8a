import multiprocessing
import random
import shutil
import zlib

import numpy as np
import pytest

from evomagentic.backends.index.passages import shelve, unshelve
from evomagentic.backends.index.search import Index
from evomagentic.backends.storage.home import Home


class Hashed:
    """Gives each text a direction of its own."""

    def __init__(self, name="hashed", size=16):
        self.name, self.size, self.embedded = name, size, []

    def embed(self, texts):
        self.embedded += texts
        rows = np.array([np.random.default_rng(zlib.crc32(text.encode())).normal(size=self.size) for text in texts])
        return (rows / np.linalg.norm(rows, axis=1, keepdims=True)).astype(np.float32)


def put(home, *keys, shelf="s"):
    with home.engine.begin() as connection:
        for key in keys:
            shelve(connection, shelf, key, f"text of {key}")


def best(index, key, shelf="s"):
    return [hit.key for hit in index.nearest(shelf, f"text of {key}", 3)][:1]


@pytest.fixture
def home(tmp_path, monkeypatch):
    monkeypatch.setattr("evomagentic.backends.index.search.SMALL_SHELF", 400)
    home = Home(tmp_path / "home")
    put(home, *map(str, range(1200)))
    assert best(Index(home, Hashed()), "7") == ["7"]
    return home


def test_an_empty_shelf_embeds_nothing_and_sees_no_other(home):
    embedder = Hashed()
    assert best(Index(home, embedder), "7", shelf="other") == embedder.embedded == []


def test_what_is_added_is_found_and_what_is_removed_is_not_and_chroma_holds_no_text(home):
    index = Index(home, Hashed())
    put(home, "new")
    with home.engine.begin() as connection:
        unshelve(connection, "s", "7")
    assert best(index, "new") == ["new"]
    assert len(hits := index.nearest("s", "text of 7", 3)) == 3
    assert "7" not in [hit.key for hit in hits]
    assert not any(b"text of" in path.read_bytes() for path in (home.path / "index").rglob("*") if path.is_file())


def test_a_new_index_holds_nothing_of_the_memory_of_the_process(home, monkeypatch):
    monkeypatch.setattr("evomagentic.backends.index.search.SMALL_SHELF", 0)
    for shelf in "abcd":
        put(home, "one", shelf=shelf)
        assert best(Index(home, Hashed(size=384)), "one", shelf) == ["one"]
        files = [*home.path.glob(f"index/{shelf}/*/data_level0.bin"), *home.path.glob(f"index/{shelf}/*/length.bin")]
        assert len(files) == 2 and not any(any(path.read_bytes()) for path in files)


@pytest.mark.parametrize("pattern", ["chroma.sqlite3", "*.bin", "*.pickle", "manifest.json", None])
def test_a_damaged_or_missing_index_is_rebuilt_without_embedding_again(home, pattern):
    damaged = list((home.path / "index").rglob(pattern)) if pattern else [shutil.rmtree(home.path / "index")]
    assert damaged
    for path in filter(None, damaged):
        path.write_bytes(random.Random(0).randbytes(path.stat().st_size))
    embedder = Hashed()
    assert best(Index(home, embedder), "1100") == ["1100"]
    assert embedder.embedded == ["text of 1100"]


def test_an_index_made_with_another_model_is_made_again(home):
    assert best(Index(home, Hashed("wider", 24)), "7") == ["7"]


def test_an_index_that_is_ahead_of_a_restored_database_follows_it(home, tmp_path):
    restored = Home(tmp_path / "restored")
    put(restored, "only")
    shutil.copytree(home.path / "index", restored.path / "index")
    assert best(Index(restored, Hashed()), "7") == ["only"]


def work(path, name):
    home = Home(path)
    index = Index(home, Hashed())
    for number in range(12):
        put(home, key := f"{name}/{number}")
        assert index.nearest("s", f"text of {key}", 3, chroma=True)[0].key == key


@pytest.mark.slow
def test_processes_share_an_index_and_none_goes_stale_or_forces_a_rebuild(home):
    (folder,) = (path for path in (home.path / "index" / "s").iterdir() if path.is_dir())
    context = multiprocessing.get_context("spawn")
    source = f"import runpy, pathlib; runpy.run_path({__file__!r})['work'](pathlib.Path({str(home.path)!r}), name)"
    workers = [context.Process(target=exec, args=(source, {"name": name})) for name in "abc"]
    for worker in workers:
        worker.start()
    for worker in workers:
        worker.join(120)
    assert [worker.exitcode for worker in workers] == [0, 0, 0]
    keys = [f"{name}/{number}" for name in "abc" for number in range(12)]
    assert [best(Index(home, Hashed()), key)[0] for key in keys] == keys
    assert folder.exists()


def test_a_copy_in_the_process_follows_the_shelf_and_reads_only_what_is_new(tmp_path):
    index = Index(home := Home(tmp_path / "small"), embedder := Hashed())
    put(home, "a", "b")
    assert best(index, "a") == ["a"]
    put(home, "c")
    embedder.embedded.clear()
    assert best(index, "c") == ["c"] and embedder.embedded == ["text of c"] * 2
    with home.engine.begin() as connection:
        unshelve(connection, "s", "a")
        shelve(connection, "s", "d", "text of d")
    assert {hit.key for hit in index.nearest("s", "text of a", 9)} == {"b", "c", "d"}
    assert [hit.key for hit in index.nearest("s", "text of b", 1, among={"d"})] == ["d"]
    assert not (home.path / "index").exists()
