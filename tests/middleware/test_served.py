"""An agent with the middleware under `langgraph dev`, and its clients' feedback over HTTP."""

import json
import shutil
from pathlib import Path

import httpx
import pytest
from langgraph_sdk import get_sync_client
from starlette.applications import Starlette
from starlette.authentication import AuthCredentials, AuthenticationBackend, UnauthenticatedUser
from starlette.middleware import Middleware
from starlette.middleware.authentication import AuthenticationMiddleware
from starlette.testclient import TestClient

from evomagentic import Settings, approve_skill, build_graph, feedback, import_traces
from evomagentic.backends.storage.home import Home
from evomagentic.backends.storage.log import Log
from evomagentic.backends.storage.traces import Traces
from evomagentic.graph import feedback_route
from support.engines import Program, free_port, listening
from support.order_desk import Shop, refund_request, widest_refunds
from support.scripted import native

TESTS = Path(__file__).parents[1]
AGENT = """
from langchain.agents.middleware import HumanInTheLoopMiddleware
from evomagentic import approve_skill, LearningMiddleware
from support.order_desk import Desk

agent = Desk(HumanInTheLoopMiddleware({"refund": True}), LearningMiddleware()).agent
"""


def outcome_of(run_id, namespace="default"):
    outcome = Log(Home.of(Settings()).engine, namespace).standing(run_id).outcome
    return outcome and (outcome.good, outcome.source, outcome.note)


@pytest.mark.slow
def test_a_signed_in_user_is_served_and_can_rate_their_own_run_only(tmp_path):
    import_traces(widest_refunds(), tools=Shop().tools, settings=Settings(namespace="acme"))
    approve_skill("refund", settings=Settings(namespace="acme"))
    shutil.copytree(TESTS.parent / "examples" / "served", folder := tmp_path / "app")
    config = json.loads((folder / "langgraph.json").read_text()) | {"graphs": {"desk": "./desk.py:agent"}}
    (folder / "langgraph.json").write_text(json.dumps(config))
    (folder / "desk.py").write_text(f"import sys\nsys.path.append({str(TESTS)!r})\n{AGENT}")
    port, users = free_port(), json.dumps({"a": ["acme", "ann"], "b": ["acme", "bob"], "c": ["other", "ann"]})
    program = Program(folder, "langgraph", "dev", "--no-browser", "--no-reload", "--port", port, APP_USERS=users)
    try:
        program.until(lambda: "Application started up" in program.log.read_text() and listening(port))
        url = f"http://127.0.0.1:{port}"
        ann = get_sync_client(url=url, api_key=None, headers={"authorization": "Bearer a"})
        thread, asked = (
            ann.threads.create()["thread_id"],
            {"messages": [{"role": "user", "content": refund_request(112)}]},
        )
        assert ann.runs.wait(thread, "desk", input=asked, context={"subject": "bob"})["__interrupt__"]
        result = ann.runs.wait(thread, "desk", command={"resume": {"decisions": [{"type": "approve"}]}})["result"]
        assert (result["verified_by"], result["usage"]["calls"]) == ("skill", 0)
        with Home.of(Settings()).engine.connect() as connection:
            trace = Traces(connection, "acme").get(result["run_id"])
        assert (trace.subject, [call.approved for call in trace.calls]) == ("ann", [None, True, None])

        def rated(token):
            body = {"run_id": result["run_id"], "good": False, "note": "To my card.", "context": {"subject": "ann"}}
            return httpx.post(f"{url}/feedback", json=body, headers={"authorization": f"Bearer {token}"}).status_code

        assert ([rated(token) for token in "bcd"], outcome_of(result["run_id"], "acme")) == ([404, 404, 401], None)
        assert (rated("a"), outcome_of(result["run_id"], "acme")) == (200, (False, "rating", "To my card."))
        assert ann.threads.get_state(thread)["values"]["messages"][-1]["content"] == result["answer"]
        assert "could not" not in program.log.read_text()
    finally:
        program.kill()


class NobodySignsIn(AuthenticationBackend):
    async def authenticate(self, connection):
        return AuthCredentials(), type("Nobody", (UnauthenticatedUser,), {"identity": ""})()


@pytest.fixture
def post():
    app = Starlette(routes=feedback_route.routes, middleware=[Middleware(AuthenticationMiddleware, NobodySignsIn())])
    return lambda **body: TestClient(app).post("/feedback", json={"good": True, **body})


def run_id_of(**context):
    return build_graph(native("Hello.")).invoke({"messages": [("user", "Hi")]}, context=context)["result"].run_id


@pytest.mark.parametrize("own", [{"subject": "ann"}, {"user_id": 7}, {"namespace": "acme"}])
def test_with_no_sign_in_the_caller_repeats_the_runs_context(post, own):
    run_id = run_id_of(**own)
    for other in ({}, {"subject": "bob"}, {"user_id": 8}):
        assert post(run_id=run_id, context=other).status_code == 404
    assert post(run_id=run_id, context=own).json() == {"run_id": run_id, "good": True, "source": "rating"}


def test_a_rating_confirms_nothing_and_overrides_no_feedback(post):
    run_id = run_id_of()
    assert (post(run_id=run_id).status_code, Home.of(Settings()).runs.find(run_id).result.correct) == (200, None)
    feedback(run_id, good=False)
    post(run_id=run_id)
    assert outcome_of(run_id) == (False, "feedback", "")


def test_what_is_not_a_rating_of_ones_own_run_is_refused(post):
    run_id = run_id_of()
    bodies = [{"run_id": run_id[:6]}, {"run_id": run_id, "source": "feedback"}, {"run_id": run_id, "good": "no"}]
    assert [post(**body).status_code for body in bodies] == [422] * 3
    assert post(run_id=run_id, note="x" * 100_000).status_code == 413
    assert post(run_id="0" * 12).status_code == 404
    unguarded = TestClient(feedback_route.app).post("/feedback", json={"run_id": run_id, "good": True})
    assert (unguarded.status_code, outcome_of(run_id)) == (500, None)
    assert "enable_custom_route_auth" in unguarded.json()["detail"]
