"""LangSmith's real client against a loopback server. Each command has its own process, as the client is cached."""

import json
import os
import uuid
from email.parser import BytesParser
from pathlib import Path
from urllib.parse import parse_qs, urlsplit

import pytest

from support.command import spawn
from support.scripted import solved
from support.server import Loopback, Raw, error

pytestmark = pytest.mark.settings(team="always")

NOW = "2026-01-01T00:00:00Z"


class LangSmith(Loopback):
    def __init__(self):
        self.paths, self.datasets, self.examples, self.experiments, self.feedback = [], [], [], [], []
        self.runs = {}

    def handle(self, method, path, headers, body):
        url = urlsplit(path)
        query = {name: values[0] for name, values in parse_qs(url.query).items()}
        self.paths.append(path)
        match method, url.path.strip("/").split("/"):
            case "GET", ["info"]:
                return Raw(200, {"version": "0.16.0"})
            case "GET", ["datasets"]:
                return Raw(200, [dataset for dataset in self.datasets if dataset["name"] == query["name"]])
            case "POST", ["datasets"]:
                self.datasets.append({**json.loads(body), "id": str(uuid.uuid4()), "created_at": NOW})
                return Raw(200, self.datasets[-1])
            case "GET", ["examples"]:
                return Raw(200, self.examples[::-1])
            case "POST", ["examples", "bulk"]:
                self.examples += json.loads(body)
                return Raw(200, json.loads(body))
            case "POST", ["sessions"]:
                self.experiments.append({**json.loads(body), "tenant_id": str(uuid.uuid4()), "start_time": NOW})
                return Raw(200, self.experiments[-1])
            case "PATCH", ["sessions", _]:
                return Raw(200, self.experiments[-1])
            case "GET", ["sessions"]:
                return Raw(200, self.experiments[-1:])
            case "POST", ["feedback"]:
                self.feedback.append(json.loads(body))
                return Raw(200, {})
            case "POST", ["runs", "multipart"]:
                self._ingest(f"content-type: {headers['content-type']}\r\n\r\n".encode() + body)
                return Raw(202, {})
        return Raw(404, {"detail": path})

    def _ingest(self, form):
        for part in BytesParser().parsebytes(form).get_payload():
            kind, key, *field = part.get_param("name", header="content-disposition").split(".")
            value = json.loads(part.get_payload(decode=True))
            if kind == "feedback":
                self.feedback.append(value)
            else:
                self.runs.setdefault(key, {}).update({field[0]: value} if field else value)


@pytest.fixture
def langsmith():
    Path("tasks.csv").write_text("task,expected\nSix sevens?,42\nSeven sixes?,42")
    with LangSmith() as running:
        yield running


def evomagentic(langsmith, *arguments, **variables):
    environment = {name: value for name, value in os.environ.items() if name != "LANGSMITH_TRACING"}
    environment |= {"LANGSMITH_ENDPOINT": langsmith.url, "LANGSMITH_API_KEY": "test", **variables}
    process = spawn(*arguments, env=environment)
    out, err = process.communicate(timeout=90)
    return process.returncode, out, err


@pytest.mark.slow
def test_the_sample_is_a_dataset_and_each_condition_an_experiment_in_order(langsmith, server):
    arguments = ["eval", "tasks.csv", "--out", "out", "--langsmith", "--json", "--retries", 0, *server.flags]
    server.will("42", error(503, "Down."))
    assert evomagentic(langsmith, *arguments)[0] == 3
    assert [entry["score"] for entry in langsmith.feedback if entry["key"] == "correct"] == [1]

    langsmith.feedback.clear()
    server.will("41", *solved() * 2)
    code, out, err = evomagentic(langsmith, *arguments)
    assert (code, json.loads(out)["finished"]) == (0, True), err
    assert (len(langsmith.datasets), [example["outputs"] for example in langsmith.examples]) == (
        1,
        [{"expected": "42"}] * 2,
    )
    assert [experiment["extra"]["metadata"]["condition"] for experiment in langsmith.experiments] == [
        "bare",
        "bare",
        "c0",
    ]
    scored = [
        (langsmith.runs[entry["run_id"]], entry["score"]) for entry in langsmith.feedback if entry["key"] == "correct"
    ]
    scored.sort(key=lambda pair: pair[0]["dotted_order"])
    assert [score for _, score in scored] == [1, 0, 1, 1]
    assert [run["reference_example_id"] for run, _ in scored] == [example["id"] for example in langsmith.examples] * 2
    calls = [run for run in langsmith.runs.values() if run["run_type"] == "llm"]
    assert any({"condition:c0", "benchmark:tasks", "role:critic"} <= set(run["tags"]) for run in calls)
    assert any({"condition:bare", "role:bare"} <= set(run["tags"]) for run in calls)


@pytest.mark.slow
def test_an_ordinary_run_is_traced_when_asked(langsmith, server):
    assert evomagentic(langsmith, "run", "Six sevens?", *server.will(*solved()).flags, LANGSMITH_TRACING="true")[0] == 0
    assert {"evomagentic", "plan", "researcher", "verify"} <= {run["name"] for run in langsmith.runs.values()}


@pytest.mark.slow
@pytest.mark.parametrize(
    "arguments", [["run", "Six sevens?"], ["eval", "tasks.csv", "-n", 1, "--conditions", "c0", "--out", "out"]]
)
def test_a_key_alone_sends_nothing(langsmith, server, arguments):
    assert evomagentic(langsmith, *arguments, *server.will(*solved()).flags)[0] == 0
    assert (len(server.requests), langsmith.paths) == (4, [])
