"""The real hub client against a loopback server."""

import hashlib
import json
import sys
import threading
from functools import partial
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from evomagentic.core.errors import InputError, OutageError
from evomagentic.evals.benchmarks.stream import load_stream

huggingface_hub = pytest.importorskip("huggingface_hub")
COMMIT = "a" * 40


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        path, files = self.path.partition("?")[0], self.server.files
        self.server.paths.append(path)
        status, code = self.server.refusal if self.server.refuses in path else (200, "")
        if "/resolve/" in path:
            body = files[path.partition(f"{COMMIT}/")[2]]
        elif "/tree/" in path:
            body = json.dumps([{"type": "file", "path": p, "size": len(b), "oid": COMMIT} for p, b in files.items()])
        else:
            body = json.dumps({"id": "x/y", "sha": COMMIT, "siblings": [{"rfilename": name} for name in files]})
        body = body.encode() if isinstance(body, str) else body
        self.send_response(status)
        self.send_header("X-Error-Code", code)
        self.send_header("X-Repo-Commit", COMMIT)
        self.send_header("ETag", hashlib.sha256(body).hexdigest())
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        if self.command == "GET":
            self.wfile.write(body)

    do_HEAD = do_GET

    def log_message(self, *arguments):
        pass


@pytest.fixture
def hub(tmp_path, monkeypatch):
    server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
    server.files, server.paths, server.refuses = {}, [], "nothing"
    threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
    endpoint = f"http://127.0.0.1:{server.server_port}"
    local = partial(huggingface_hub.snapshot_download, endpoint=endpoint, cache_dir=tmp_path / "hub", token=False)
    monkeypatch.setattr(huggingface_hub, "snapshot_download", local)
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_OFFLINE", False)
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_DISABLE_TELEMETRY", True)
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    yield server
    server.shutdown()
    server.server_close()


def test_only_the_test_split_is_downloaded_and_then_cached(hub, write):
    table = write("rows.parquet", [{"question": "1 + 1?", "answer": "#### 2"}]).read_bytes()
    hub.files = {"main/test-00000-of-00001.parquet": table, "main/train-00000-of-00001.parquet": b"unwanted"}
    examples = load_stream("gsm8k", None, 1, 0).examples
    assert examples[0].expected == "2"
    assert all("datasets/openai/gsm8k" in path and "train" not in path for path in hub.paths)

    hub.refuses, hub.refusal = "/", (503, "")
    assert load_stream("gsm8k", None, 1, 0).examples == examples


def test_attachments_are_downloaded_with_their_tasks(hub, tmp_path):
    row = {"task_id": "t", "Question": "?", "Final answer": "7", "file_name": "t.txt"}
    hub.files = {"2023/validation/metadata.jsonl": json.dumps(row), "2023/validation/t.txt": "notes"}
    stream = load_stream("gaia", None, 1, 0)
    [file] = stream.prepare(stream.examples[0], tmp_path / "run").files
    assert (file.read_text(), file.is_symlink()) == ("notes", False)


@pytest.mark.parametrize(
    ("refuses", "refusal", "error", "message"),
    [
        ("/resolve/", (401, "GatedRepo"), InputError, "is gated.*hf auth login"),
        ("/", (404, "RepoNotFound"), InputError, "was not found"),
        ("/", (503, ""), OutageError, "out of reach.*503.*--data"),
    ],
)
def test_a_refusal_names_its_cause_and_the_way_out(hub, refuses, refusal, error, message):
    hub.files, hub.refuses, hub.refusal = {"gpqa_diamond.csv": "Question"}, refuses, refusal
    with pytest.raises(error, match=message):
        load_stream("gpqa", None, 1, 0)


def test_a_repository_without_the_file_says_so(hub):
    hub.files = {"README.md": "Moved."}
    with pytest.raises(InputError, match="has no file like"):
        load_stream("gpqa", None, 1, 0)


def test_a_missing_package_names_the_extra(monkeypatch):
    monkeypatch.setitem(sys.modules, "huggingface_hub", None)
    with pytest.raises(InputError, match=r"\.\[eval\]"):
        load_stream("gsm8k", None, 1, 0)
