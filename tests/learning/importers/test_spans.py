"""LangSmith's runs, as LangChain's tracer makes them, and spans as OpenTelemetry's SDK exports them."""

import json
import random
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer
from uuid import uuid4

import pyarrow.parquet
import pytest
from google.protobuf.json_format import MessageToDict
from langchain_core.tools import tool
from langchain_core.tracers import LangChainTracer
from langgraph.checkpoint.memory import InMemorySaver
from langsmith import Client
from opentelemetry.exporter.otlp.proto.common.trace_encoder import encode_spans
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter
from opentelemetry.semconv._incubating.attributes import gen_ai_attributes as gen_ai

from evomagentic import LearningMiddleware, Settings, import_traces
from evomagentic.backends.storage.home import Home
from evomagentic.backends.storage.log import Log
from evomagentic.core.errors import InputError
from support.order_desk import PROMPT, Desk, Shop, as_told, chat, refund_request, refund_told

PROJECT = str(uuid4())


class LangSmith(BaseHTTPRequestHandler):
    """Keeps the runs that are posted to it, and gives them back a few at a time."""

    def _send(self, body, status=200):
        self.send_response(status)
        self.send_header("Content-Type", "application/json")
        self.end_headers()
        self.wfile.write(json.dumps(body).encode())

    def do_GET(self):
        project = {"id": PROJECT, "tenant_id": PROJECT, "reference_dataset_id": None, "name": "desk"}
        self._send({} if self.path == "/info" else [project] if "name=desk" in self.path else [])

    def do_POST(self):
        body, runs = json.loads(self.rfile.read(int(self.headers["Content-Length"]))), self.server.runs
        if not self.path.endswith("/runs/query"):
            runs.setdefault(body["id"], {}).update({name: value for name, value in body.items() if value is not None})
            return self._send({})
        assert body["project_ids"] == [PROJECT]
        start, listed = int(body.get("cursor") or 0), list(runs.values())
        items = [
            {name: run[name] for name in map(str.lower, body["selects"]) if name in run}
            | {
                "run_type": run["run_type"].upper(),
                "parent_run_ids": [part[-36:] for part in run["dotted_order"].split(".")[:-1]],
            }
            for run in listed[start : start + 20]
        ]
        return self._send({"items": items, "next_cursor": str(start + 20) if listed[start + 20 :] else None})

    do_PATCH = do_POST

    def log_message(self, *given):
        pass


@pytest.fixture
def langsmith(monkeypatch):
    server = HTTPServer(("127.0.0.1", 0), LangSmith)
    server.runs = {}
    threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
    monkeypatch.setenv("LANGSMITH_ENDPOINT", url := f"http://127.0.0.1:{server.server_port}")
    monkeypatch.setenv("LANGSMITH_API_KEY", "made-up")
    forget_variables()
    client = Client(api_url=url, auto_batch_tracing=False, info={})

    def traced(desk, text, thread=None, feedback=None, **metadata):
        config = {"callbacks": [LangChainTracer(client=client)], "metadata": metadata, "run_id": (run_id := uuid4())}
        desk.agent.invoke({"messages": [("user", text)]}, config | {"configurable": {"thread_id": thread}})
        server.runs[str(run_id)]["feedback_stats"] = {
            key: {"n": 1, "avg": avg} for key, avg in (feedback or {}).items()
        }

    server.traced = traced
    yield server
    server.shutdown()
    server.server_close()
    forget_variables()


def forget_variables():
    from langsmith.utils import get_env_var

    get_env_var.cache_clear()


def outcome_of(trace):
    outcome = Log(Home.of(Settings()).engine, "default").standing(trace.run_id).outcome
    return outcome and (outcome.good, outcome.source)


@pytest.mark.parametrize("source", ["project", "lines", "parquet"])
def test_langsmith_runs_with_feedback_become_a_skill_that_serves_the_same_agent(
    source, langsmith, lines, stored, tmp_path
):
    for number in (101, 102, 108):
        langsmith.traced(Desk(), refund_request(number), feedback={"correctness": 1}, user_id=number)
    runs = random.Random(0).sample(list(langsmith.runs.values()), len(langsmith.runs))
    if source == "parquet":
        names = ("id", "trace_id", "parent_run_id", "name", "run_type", "start_time", "inputs", "outputs", "extra")
        rows = [{name: run.get(name) for name in (*names, "feedback_stats")} for run in runs]
        rows = [{name: json.dumps(v) if isinstance(v, dict) else v for name, v in row.items()} for row in rows]
        (day := tmp_path / "export" / "day=1").mkdir(parents=True)
        pyarrow.parquet.write_table(pyarrow.Table.from_pylist(rows), day / "part.parquet")
    given = {"project": "langsmith:desk", "lines": lines(*runs), "parquet": tmp_path / "export"}[source]
    report = import_traces(given, tools=Shop().tools)
    assert (report.traces, report.skills, report.problems) == (3, 1, [])
    assert [as_told(trace) for trace in stored()] == [refund_told(number) for number in (101, 102, 108)]
    assert (stored()[0].subject, outcome_of(stored()[0])) == ("user_id=101", (True, "feedback"))
    assert Home.of(Settings()).runs.find(stored()[0].run_id).result.usage.tokens > 1000
    assert (
        Desk(LearningMiddleware(settings=Settings(frozen=True, trust_skills=True)))
        .ask(refund_request(109))["result"]
        .usage.calls
        == 0
    )


def test_a_project_that_is_not_there_is_named(langsmith):
    with pytest.raises(InputError, match="no project 'other'"):
        import_traces("langsmith:other")


def test_a_thread_gives_each_turn_once_and_a_tools_own_model_calls_are_left_out(langsmith, lines, stored):
    shop = Shop()

    @tool
    def get_order(order_id: int) -> str:
        """Asks another agent."""
        Desk().ask("Please cancel order 5.")
        return Shop().tools[0].func(order_id)

    shop.tools[0] = get_order
    desk = Desk(shop=shop, checkpointer=InMemorySaver())
    for text in ("Where is order 7?", refund_request(7)):
        langsmith.traced(desk, text, "t")
    assert import_traces(lines(*langsmith.runs.values())).traces == 2
    first, second = stored()
    assert (len(first.calls), as_told(second), len(second.history), second.subject) == (
        1,
        refund_told(7),
        3,
        "thread_id=t",
    )


def test_only_feedback_that_means_right_or_wrong_is_a_label(langsmith, lines, stored):
    given = [{"correctness": 0}, {"user_score": 1}, {"toxicity": 1}, {"correctness": 0.5}, {"stars": 1}, {"stars": 5}]
    for number, feedback in enumerate(given):
        langsmith.traced(Desk(), f"Hello {number}", feedback=feedback)
    report = import_traces(path := lines(*langsmith.runs.values()))
    assert [outcome_of(trace) for trace in stored()] == [(False, "feedback"), (True, "rating"), None, None, None, None]
    assert report.unused_feedback == {"toxicity": 1, "stars": 2}
    import_traces(path, feedback_key="toxicity")
    assert outcome_of(stored()[2]) == (True, "feedback")
    with pytest.raises(InputError, match="scores above 1"):
        import_traces(path, feedback_key="stars")


def test_a_run_that_crashed_or_has_a_damaged_part_is_skipped(langsmith, lines):
    with pytest.raises(ZeroDivisionError):
        langsmith.traced(Desk(shop=Shop(lambda name: 1 / 0)), refund_request(7))
    langsmith.traced(Desk(), refund_request(8))
    *runs, last = langsmith.runs.values()
    report = import_traces(lines(*runs, last | {"inputs": 7}))
    assert (report.traces, report.skipped) == (0, 2)
    assert "the run ended in an error (ZeroDivisionError" in report.problems[0]


def parts_of(message):
    if message["role"] == "tool":
        return [
            {"type": "tool_call_response", "id": message["tool_call_id"], "response": json.loads(message["content"])}
        ]
    calls = [{"id": call["id"], **call["function"]} for call in message.get("tool_calls", ())]
    asked = [{"type": "tool_call", **call, "arguments": json.loads(call["arguments"])} for call in calls]
    return asked or [{"type": "text", "content": message["content"]}]


def content(inputs, output):
    told = [[{"role": message["role"], "parts": parts_of(message)} for message in some] for some in (inputs, [output])]
    return {
        gen_ai.GEN_AI_SYSTEM_INSTRUCTIONS: json.dumps([{"type": "text", "content": PROMPT}]),
        gen_ai.GEN_AI_INPUT_MESSAGES: json.dumps(told[0]),
        gen_ai.GEN_AI_OUTPUT_MESSAGES: json.dumps(told[1]),
    }


def numbered(inputs, output):
    """As instrumentations wrote messages before the conventions had `gen_ai.input.messages`."""
    named = [
        *((f"prompt.{n}", m) for n, m in enumerate([{"role": "system", "content": PROMPT}, *inputs])),
        ("completion.0", output),
    ]
    found = {f"gen_ai.{name}.{k}": v for name, message in named for k, v in message.items() if isinstance(v, str)}
    for name, message in named:
        for call in message.get("tool_calls", ()):
            found |= {f"gen_ai.{name}.tool_calls.0.{k}": v for k, v in {"id": call["id"], **call["function"]}.items()}
    return found


def spans_of(number, where):
    """A refund's, with its content `where` an app may put it."""
    provider, exporter = TracerProvider(shutdown_on_exit=False), InMemorySpanExporter()
    provider.add_span_processor(SimpleSpanProcessor(exporter))
    span, messages = provider.get_tracer("desk").start_as_current_span, chat(refund_request(number))["messages"][1:]
    with span("GET /health"):
        pass
    about = {gen_ai.GEN_AI_OPERATION_NAME: "invoke_agent", gen_ai.GEN_AI_CONVERSATION_ID: f"c{number}"}
    with span(
        "invoke_agent", attributes=about | (content(messages[:1], messages[-1]) if where == "agent" else {})
    ) as root:
        root.add_event(
            "gen_ai.evaluation.result",
            {gen_ai.GEN_AI_EVALUATION_NAME: "Correctness", gen_ai.GEN_AI_EVALUATION_SCORE_LABEL: "pass"},
        )
        for place in range(1, len(messages), 2):
            said = (numbered if where == "numbered" else content)(messages[:place], messages[place])
            about = {gen_ai.GEN_AI_OPERATION_NAME: "chat", gen_ai.GEN_AI_USAGE_INPUT_TOKENS: 100}
            with span("chat", attributes=about | (said if where in ("model", "numbered") else {})) as model:
                model.add_event("gen_ai.client.inference.operation.details", said if where == "event" else {})
            for call in messages[place].get("tool_calls", ()):
                about = {
                    gen_ai.GEN_AI_OPERATION_NAME: "execute_tool",
                    gen_ai.GEN_AI_TOOL_NAME: call["function"]["name"],
                }
                made = {
                    gen_ai.GEN_AI_TOOL_CALL_ARGUMENTS: call["function"]["arguments"],
                    gen_ai.GEN_AI_TOOL_CALL_RESULT: messages[place + 1]["content"],
                }
                with span(
                    "execute_tool",
                    attributes=about | {gen_ai.GEN_AI_TOOL_CALL_ID: call["id"]} | (made if where == "agent" else {}),
                ):
                    pass
    return exporter.get_finished_spans()


@pytest.mark.parametrize(
    ("where", "exported"),
    [("model", "otlp"), ("model", "console"), ("event", "otlp"), ("agent", "otlp"), ("numbered", "console")],
)
def test_genai_spans_read_the_same_wherever_their_content_is(where, exported, lines, stored):
    spans = spans_of(7, where)
    batches = [MessageToDict(encode_spans(some)) for some in (spans[:3], spans[3:])]
    report = import_traces(
        lines(*(batches if exported == "otlp" else (span.to_json() for span in spans))), format="otel"
    )
    (trace,) = stored()
    assert (report.problems, as_told(trace)) == ([], refund_told(7))
    assert (trace.subject, outcome_of(trace)) == ("thread_id=c7", (True, "feedback"))
    assert Home.of(Settings()).runs.find(trace.run_id).result.usage.input_tokens == 400


def test_spans_without_content_say_what_to_turn_on(lines):
    report = import_traces(lines(MessageToDict(encode_spans(spans_of(7, "nowhere")))))
    assert (report.traces, report.skipped) == (0, 1)
    assert "capture of message content" in report.problems[0]
