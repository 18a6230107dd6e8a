"""One embedded graph that serves many callers at once."""

import asyncio
import re
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from langgraph.checkpoint.memory import InMemorySaver

from evomagentic import Settings, build_graph
from evomagentic.backends.storage.home import Home
from support.command import command
from support.scripted import done, passed, plan, program

pytestmark = pytest.mark.settings(team="always", single_user=True)

CALLERS = [(namespace, subject) for namespace in ("acme", "other") for subject in ("ann", "bob")]
COPY = "import os\nopen('copy.txt', 'w').write(text := open('mine.txt').read())\nprint(text, sorted(os.listdir()))"


def from_threads(graph, calls):
    with ThreadPoolExecutor(len(calls)) as pool:
        return list(pool.map(lambda call: graph.invoke(**call), calls))


def from_asyncio(graph, calls):
    async def together():
        return await asyncio.gather(*(graph.ainvoke(**call) for call in calls))

    return asyncio.run(together())


@pytest.mark.parametrize("serve", [from_threads, from_asyncio])
def test_no_run_sees_the_state_memories_or_files_of_another(workload_server, either_database, serve):
    barrier, sent, calls = threading.Barrier(len(CALLERS), timeout=120), [], []
    replies = {"Choose the agent": plan("coder"), "task complete": done(""), "the critic": passed()}

    def before(text):
        sent.append(text)
        if "You are the coder" in text:
            barrier.wait()
            return program(COPY)
        return next((said for mark, said in replies.items() if mark in text), "No check.")

    workload_server.before = before
    for number, (namespace, subject) in enumerate(CALLERS):
        command("memory", "add", f"Copy the file for quokka{number}.", "--namespace", namespace, "--subject", subject)
        Path(str(number)).mkdir()
        (file := Path(str(number), "mine.txt")).write_text(f"quokka{number}")
        given = {"messages": [("user", "Copy the file.")], "files": [str(file)]}
        config = {"configurable": {"thread_id": str(number)}}
        calls.append({"input": given, "config": config, "context": {"namespace": namespace, "subject": subject}})
    graph = build_graph(settings=Settings(learn="memory", **workload_server.settings()), checkpointer=InMemorySaver())
    for number, output in enumerate(serve(graph, calls)):
        result = output["result"]
        assert result.answer == f"quokka{number} ['copy.txt', 'mine.txt']" and len(result.used.memories) == 1
        assert [Path(path).read_text() for path in result.files] == [f"quokka{number}"]
        run = Home.of(Settings()).runs.find(result.run_id)
        assert (run.namespace, run.subject) == CALLERS[number]
    assert {len(set(re.findall(r"quokka\d", text))) for text in sent} == {1}
