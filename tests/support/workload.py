"""A batch that gives every learner work, a scripted server for it, and an audit of the home that it leaves."""

import json
import multiprocessing
import os
import random
import re
import signal
import sys
import time
from collections import Counter
from pathlib import Path

from sqlalchemy import select

from evomagentic import Settings
from evomagentic.backends.storage import tables
from evomagentic.backends.storage.home import Home
from evomagentic.cli.app import main
from evomagentic.learning.learners import policy_of
from support.command import command
from support.scripted import done, passed, plan, program
from support.server import ModelServer, Says

WORDS = re.findall(r"\w+", "pear fig apple plum zinc tin lead gold iron oak elm ash yew fir red blue pink sun moon")


def reply(text):
    task = text.rpartition("Task:")[2]
    words, number = re.search(r"alphabetically: (.*)", task), re.search(r"Double (\d+)", task)
    replies = {
        "You are the manager. Your agents": plan("coder" if words else "researcher"),
        "Is the whole task complete": done(""),
        "Does the final answer state": passed(),
        "Does the function really compute": '{"review": "It computes it.", "score": 0.9}',
        "You are the coder": program(
            f"words = {words[1].split()!r}\nprint(' '.join(sorted(words)))" if words else "print('unknown')"
        ),
        "You are the researcher": str(2 * int(number[1])) if number else "I do not know.",
    }
    return next((said for mark, said in replies.items() if mark in text), "I cannot.")


class WorkloadServer(ModelServer):
    """It has a reply for every request, so any may come again. `before` may give another."""

    delay = 0
    before = staticmethod(lambda text: None)

    def handle(self, method, path, headers, body):
        text = "\n".join(str(message["content"]) for message in json.loads(body)["messages"])
        return self.answer(path, json.loads(body), self.before(text) or Says(reply(text), delay=self.delay))


def write_tasks(count, first=0, path="tasks.jsonl", kinds=("sort", "double")):
    """Sorting becomes a skill. Doubling is never given a program, so the team goes on doing it."""
    rows = []
    for n in range(first, first + count):
        words = random.Random(n).sample(WORDS, 4 + n % 3)
        sorting = (f"Sort these words alphabetically: {' '.join(words)}", " ".join(sorted(words)))
        task, expected = sorting if kinds[n % len(kinds)] == "sort" else (f"Double {n}.", str(2 * n))
        rows.append({"id": str(n), "task": task, "expected": expected})
    Path(path).write_text("".join(json.dumps(row) + "\n" for row in rows))


def batch_of(server, tasks="tasks.jsonl", out="out.jsonl", learn="all"):
    return ["batch", tasks, "--out", out, "--learn", learn, "--explore", "0", "--sandbox", "monty", *server.flags]


def results(path="out.jsonl"):
    """The whole lines, as a reader would find them at any moment."""
    lines = Path(path).read_text().split("\n")[:-1] if Path(path).exists() else []
    return [json.loads(line) for line in lines]


def rows(table):
    with Home.of(Settings()).engine.connect() as connection:
        return connection.execute(select(table)).all()


def audit(lines, server, outages=False):
    """Every result is right, and is in the home and in each learner exactly once.

    With `outages`, a run may have gone on without a learner, and so without a decision to be rewarded.
    """
    examined = command("doctor", "--learn", "all", *server.flags)
    assert examined.code == 0, examined.out
    assert [line for line in lines if not line["correct"]] == []
    once = Counter(line["run_id"] for line in lines)
    by_team = Counter(line["run_id"] for line in lines if not line["used"]["skill"])
    assert Counter(run.id for run in rows(tables.runs) if run.result["correct"]) == once
    assert len(rows(tables.runs)) == len(lines) == len(once)
    for kind in ("episode", "outcome"):
        assert Counter(event.about for event in rows(tables.events) if event.kind == kind) == once
    answered = Counter(use.run_id for use in rows(tables.skill_uses) if use.kind == "answered")
    assert once - by_team <= answered <= (once if outages else once - by_team)
    assert Counter(account.run_id for account in rows(tables.accounts)) == by_team
    assert sum(experience.runs for experience in rows(tables.experiences)) == by_team.total()
    routed = Counter({decision.run_id for decision in rows(tables.decisions)}) if outages else by_team
    assert Counter(reward.run_id for reward in rows(tables.rewards) if reward.routed) == routed
    training = policy_of(Home.of(Settings()), Settings()).training
    with training.network("default") as network:
        assert network.updates == training.checkpoints("default").load()["updates"] == routed.total()
    assert len(rows(tables.skills)) == len(rows(tables.skill_versions)) <= 1


def forked(*arguments):
    """The command in a process of its own, which is spared the seconds of importing."""
    context = multiprocessing.get_context("forkserver")
    heavy = ["chromadb", "langchain_chroma", "langchain_openai"]
    context.set_forkserver_preload([*heavy, "langchain.chat_models", "evomagentic.graph.durable", "alembic.command"])
    process = context.Process(target=_command, args=(dict(os.environ), Path.cwd(), [*map(str, arguments)]))
    process.start()
    return process


def _command(variables, folder, arguments):
    os.environ.clear()
    os.environ.update(variables)
    os.chdir(folder)
    with Path("output.log").open("a") as log:
        os.dup2(log.fileno(), 1)
        os.dup2(log.fileno(), 2)
    sys.argv = ["evomagentic", *arguments]
    main()


def killed_again_and_again(server, kills, seed):
    """Each life ends at a random moment after its first request. Gives the last results."""
    draw, acknowledged, skills, asked, total = random.Random(seed), {}, set(), [], 0
    server.before = lambda text: asked.append(1)
    for _ in range(kills):
        write_tasks(total := len(acknowledged) + 40)  # More than a life can finish.
        asked.clear()
        process = forked(*batch_of(server), "--workers", 2)
        while not asked:
            assert process.is_alive(), Path("output.log").read_text()
            time.sleep(0.005)
        time.sleep(draw.uniform(0, 1.5))
        os.kill(process.pid, signal.SIGKILL)
        process.join()
        assert process.exitcode == -signal.SIGKILL
        for line in results():
            assert acknowledged.setdefault(line["id"], line["run_id"]) == line["run_id"]
        skills |= {skill.id for skill in rows(tables.skills)}
    write_tasks(total := min(total, max(map(int, acknowledged), default=0) + 10))
    assert command(*batch_of(server)).code == 0
    lines = results()
    assert len(lines) == total and acknowledged.items() <= {(line["id"], line["run_id"]) for line in lines}
    assert skills <= {skill.id for skill in rows(tables.skills)}
    return lines
