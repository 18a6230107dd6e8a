"""Real web servers with several worker processes, serving `web_desk.py`."""

import json
import os
import urllib.request
from pathlib import Path

from evomagentic import LearningMiddleware, feedback, remember
from support.engines import Program, free_port, listening
from support.order_desk import WIDEST, Desk, refund_of, refund_request

RULE = "Always be polite."
SETTINGS = {"EVOMAGENTIC_TRUST_SKILLS": "true", "EVOMAGENTIC_READ_ONLY": "get_order", "EVOMAGENTIC_LEARN": "auto"}


def teach():
    """Give the environment's home a rule, and a skill for refunds."""
    remember(RULE, always=True)
    desk = Desk(learning := LearningMiddleware())
    for number in (*WIDEST, 101, 9908):
        feedback(desk.ask(refund_request(number), f"buyer-{number}")["result"].run_id, good=True)
    learning.wait()


class WebServer(Program):
    def __init__(self, folder, kind, workers):
        self.port = free_port()
        options = {
            "gunicorn": ("support.web_desk:wsgi", "--preload", "--bind", f"127.0.0.1:{self.port}", "--timeout", 300),
            "uvicorn": ("support.web_desk:asgi", "--port", self.port, "--lifespan", "off"),
        }[kind]
        patient = ("--timeout-worker-healthcheck", 300) if kind == "uvicorn" else ("--no-control-socket",)
        path = os.pathsep.join(filter(None, [str(Path(__file__).parents[1]), os.environ.get("PYTHONPATH")]))
        super().__init__(folder, kind, *options, *patient, "--workers", workers, PYTHONPATH=path)
        self.until(lambda: listening(self.port))

    def ask(self, order):
        with urllib.request.urlopen(f"http://127.0.0.1:{self.port}/{order}", timeout=300) as response:
            return json.load(response)


def has_right_writes(answer):
    wanted = refund_of(answer["order"]) if answer["order"] % 10 else []
    return list(map(tuple, answer["writes"])) == wanted
