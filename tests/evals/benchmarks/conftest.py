import gzip
import json

import pytest

from evomagentic.backends.sandbox.choose import choose_sandbox
from evomagentic.evals.benchmarks.stream import load_stream


@pytest.fixture
def data(tmp_path):
    (tmp_path / "data").mkdir()
    return tmp_path / "data"


@pytest.fixture
def write(data):
    """Save text, or records in the format that the file's name says, under the data folder."""

    def write(name, content):
        path = data / name
        path.parent.mkdir(parents=True, exist_ok=True)
        if name.endswith(".parquet"):
            parquet = pytest.importorskip("pyarrow.parquet")
            parquet.write_table(pytest.importorskip("pyarrow").Table.from_pylist(content), path)
            return path
        if not isinstance(content, str):
            content = "".join(json.dumps(row) + "\n" for row in content) if ".jsonl" in name else json.dumps(content)
        path.write_bytes(gzip.compress(content.encode()) if name.endswith(".gz") else content.encode())
        return path

    return write


@pytest.fixture
def sandbox():
    return choose_sandbox("auto")


@pytest.fixture
def only(data, tmp_path_factory):
    """Load a benchmark of one task: its example, its prepared task, and a function that grades an answer."""

    def only(spec, sandbox=None):
        stream = load_stream(spec, data, None, 0)
        [example] = stream.examples
        task = stream.prepare(example, tmp_path_factory.mktemp("run"))
        return example, task, lambda answer: stream.grade(example, answer, task, sandbox)

    return only
