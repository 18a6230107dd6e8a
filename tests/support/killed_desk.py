"""The order desk in a process that is killed in the middle of a refund, and then in one that resumes it."""

import json
import multiprocessing
import os
import signal
import sqlite3
from contextlib import closing
from pathlib import Path

from langgraph.checkpoint.sqlite import SqliteSaver

from evomagentic import LearningMiddleware
from support.order_desk import Desk, Shop, refund_request


class Ledger(list):
    """A shop's writes, which outlive its process."""

    def append(self, write):
        with Path("writes").open("a") as file:
            print(json.dumps(write), file=file)
        self.then(write)


class LaggingSaver(SqliteSaver):
    """It saves in the background, and has got no further than `steps` when the process dies."""

    steps = 99

    def put(self, config, checkpoint, metadata, versions):
        if metadata["step"] <= self.steps:
            return super().put(config, checkpoint, metadata, versions)
        return {"configurable": {**config["configurable"], "checkpoint_id": checkpoint["id"]}}

    def put_writes(self, config, *given):
        if self.steps == 99:
            super().put_writes(config, *given)


def _run(given, moment=None, saved_steps=99):
    def die(now):
        if now == moment:
            os.kill(os.getpid(), signal.SIGKILL)

    shop = Shop()
    shop.writes = Ledger()
    shop.writes.then = lambda write: die(f"within {write[0]}")
    with closing(sqlite3.connect("checkpoints.db", check_same_thread=False)) as connection:
        saver = LaggingSaver(connection)
        saver.steps = saved_steps
        desk = Desk(middleware := LearningMiddleware(), shop=shop, checkpointer=saver)
        for values in desk.agent.stream(
            given, {"configurable": {"thread_id": "t"}}, stream_mode="values", durability="sync"
        ):
            die(f"after {values['messages'][-1].name}")
        middleware.wait()
    return values["result"], desk.model


def _in_a_child(variables, folder, *when):
    os.environ.clear()
    os.environ.update(variables)
    os.chdir(folder)
    _run({"messages": [("user", refund_request(112))]}, *when)


def killed_and_resumed(moment, saved_steps):
    """`moment` is `after TOOL` or `within TOOL`. Gives the result, the model that resumed, and all writes."""
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(["langchain.agents", "evomagentic.middleware.learning_middleware"])
    child = context.Process(target=_in_a_child, args=(dict(os.environ), Path.cwd(), moment, saved_steps), daemon=True)
    child.start()
    child.join(120)
    assert child.exitcode == -signal.SIGKILL
    return *_run(None), [tuple(json.loads(line)) for line in Path("writes").read_text().splitlines()]
