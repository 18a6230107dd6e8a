"""The support desk as a web app, for gunicorn (`wsgi`) and uvicorn (`asgi`). `GET /1207` asks to refund that order.

Importing it serves a request, as a health check would. So a preloading server forks with connections, threads and the
sandbox all in use.
"""

import json
import os
import time
from pathlib import Path

from langgraph.checkpoint.memory import InMemorySaver

from evomagentic import LearningMiddleware
from support.order_desk import Desk, refund_request
from support.workers import RULE

learning = LearningMiddleware()


def _time_on_a_core():
    """Seconds that this thread has run or been ready to. The rest of the clock's time, it waited for something."""
    stats = Path("/proc/thread-self/schedstat")
    return sum(map(int, stats.read_text().split()[:2])) / 1e9 if stats.exists() else time.thread_time()


def _handling(number):
    """Yields the agent and its input, and is sent its output. Every tenth order is only asked about."""
    desk = Desk(learning, checkpointer=InMemorySaver())
    text = refund_request(number) if number % 10 else f"Has order {number} left yet?"
    started = time.monotonic(), _time_on_a_core()
    given = {"input": {"messages": [("user", text)]}, "config": {"configurable": {"thread_id": number}}}
    result = (yield desk.agent, given | {"context": {"subject": f"buyer-{number}"}})["result"]
    seconds = time.monotonic() - started[0]
    yield json.dumps(
        {
            "order": number,
            "run_id": result.run_id,
            "skill": result.used.skill,
            "had_the_rule": all(RULE in messages[0].text for messages, tools in desk.model.requests if tools),
            "writes": desk.shop.writes,
            "worker": os.getpid(),
            "seconds": seconds,
            "waited": seconds - (_time_on_a_core() - started[1]),
        }
    ).encode()


def wsgi(environ, start_response):
    agent, given = next(handling := _handling(int(environ["PATH_INFO"][1:])))
    body = handling.send(agent.invoke(**given))
    start_response("200 OK", [])
    return [body]


async def asgi(scope, receive, send):
    agent, given = next(handling := _handling(int(scope["path"][1:])))
    body = handling.send(await agent.ainvoke(**given))
    await send({"type": "http.response.start", "status": 200, "headers": []})
    await send({"type": "http.response.body", "body": body})


wsgi({"PATH_INFO": "/113"}, lambda *status: None)
