"""Time read-ahead's steps and its learning, and measure it on generated conversations in three languages.

python benchmarks/read_ahead.py step [FOLDER]
python benchmarks/read_ahead.py learn 1000 10000
python benchmarks/read_ahead.py live FOLDER
python benchmarks/read_ahead.py write OUT

FOLDER is one for `evomagentic eval conversations`, and `write` makes three. Without one, the conversations are those of
the tests' library desk. `live` starts from an empty home, so most of what it learns from has had reads made for it.
"""

import gzip
import json
import statistics
import sys
import tempfile
import time
from collections import Counter
from datetime import datetime
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))

from evomagentic import Settings
from evomagentic.backends.storage.home import Home
from evomagentic.backends.storage.log import Log
from evomagentic.core.episode import Episode
from evomagentic.core.trace import BY_READ_AHEAD
from evomagentic.learning.conversation import turns_of
from evomagentic.learning.service import LearningRequest, LearningService
from evomagentic.skills.read_ahead.learner import ReadAhead
from evomagentic.skills.read_ahead.replay import messages_of, replay
from evomagentic.skills.read_ahead.trials import model_use
from support import lending_desk


def conversations(folder=None, count=200):
    """Each one's turns."""
    tools, reads, records = lending_desk.definitions(), lending_desk.READS, lending_desk.history(count * (not folder))
    if folder:
        tools = json.loads(Path(folder, "tools.json").read_text())
        reads = [tool["function"]["name"] for tool in tools if tool["read_only"]]
        with gzip.open(Path(folder, "history.jsonl.gz"), "rt") as lines:
            records = list(map(json.loads, lines))
    for number, record in enumerate(records):
        known = {"time": datetime.fromisoformat(record["time"]), "subject": record["subject"], "read_only": reads}
        turns = (turn for turn in turns_of(record["messages"], tools, **known) if turn.reply)
        yield [turn.model_copy(update={"run_id": f"{number}-{at}"}) for at, turn in enumerate(turns)]


class Bench:
    def __init__(self, folder, **settings):
        self.settings = Settings(home=Path(folder), **settings)
        self.home = Home.of(self.settings)
        self.learner, self.log = ReadAhead(self.home), Log(self.home.engine, self.settings.namespace)
        self.service = LearningService(self.home, [self.learner])

    def store(self, turns):
        with self.home.engine.begin() as connection:
            for turn in turns:
                episode = Episode(run_id=turn.run_id, task="", answer="", learners=(self.learner.name,))
                self.log.append_episode(connection, turn.subject, episode, None, turn)

    def learn(self):
        """The seconds of CPU that it takes."""
        start = time.process_time()
        self.log.teach(self.learner, batch=200)
        self.learner.update(self.settings.namespace)
        return time.process_time() - start

    def next_step(self, trace):
        return self.service.next_step(LearningRequest.of(trace, self.settings), trace)


def step(home, folder=None):
    """Conversations are joined into long ones. Each step is timed once, so what is new in it has not been cached."""
    bench, recorded = Bench(home, frozen=True), list(conversations(folder))
    turns = [turn for conversation in recorded for turn in conversation]
    bench.store(turn for conversation in recorded[:100] for turn in conversation)
    bench.learn()
    times = {5: [], 50: []}
    for start in range(len(turns) - 50, max(len(turns) - 1000, 0), -37):
        history = ()
        for number, turn in enumerate(turns[start : start + 50], 1):
            for made in sorted({0, *(at + 1 for at in range(len(turn.calls)))}):
                so_far = turn.model_copy(update={"history": history, "calls": turn.calls[:made], "reply": ""})
                before = time.process_time()
                bench.next_step(so_far)
                for length in (length for length in times if length - 5 < number <= length):
                    times[length].append(1000 * (time.process_time() - before))
            history += tuple(messages_of(turn))
    for length, taken in times.items():
        middle, high = statistics.median(taken), statistics.quantiles(taken, n=20)[-1]
        print(f"Turns {length - 4} to {length}: {middle:.1f} ms a step, and {high:.1f} ms at the 95th percentile")


def learn(home, *counts):
    for count in map(int, counts):
        bench = Bench(Path(home, str(count)))
        bench.store(turn for conversation in conversations(count=count) for turn in conversation)
        print(f"{count:,} conversations: {bench.learn():.1f} s")


def live(home, folder=None):
    bench, samples, count, seconds = Bench(home), {}, Counter(), 0
    for number, turns in enumerate(conversations(folder), 1):
        reasons = {}

        def next_step(trace, reasons=reasons):
            reasons[trace.run_id] = (action := bench.next_step(trace)).reasons
            return action

        played = replay(turns, next_step, samples)
        traces = [one.trace.model_copy(update={"reasons": reasons[one.trace.run_id]}) for one in played]
        samples |= {call.name: call.result for turn in turns for call in turn.calls}
        bench.store(traces)
        seconds += bench.learn()
        count.update(
            dict(
                zip(
                    ("calls", "tokens", "calls left", "tokens left"),
                    (*model_use(turns), *model_use(traces)),
                    strict=True,
                )
            )
        )
        count.update(wasted=sum(len(one.wasted) for one in played), runs=len(turns))
        count.update(reads=sum(call.agent == BY_READ_AHEAD for trace in traces for call in trace.calls))
        if number in (10, 30) or number % 50 == 0:
            calls, tokens = (1 - count[f"{name} left"] / count[name] for name in ("calls", "tokens"))
            print(
                f"Up to conversation {number}: {calls:.1%} of calls and {tokens:.1%} of tokens saved, {count['wasted']}"
                f" of {count['reads']} reads wasted, {1000 * seconds / count['runs']:.0f} ms of learning a run"
            )
            count, seconds = Counter(), 0


def write(home, out):
    tools = [{**one, "read_only": one["function"]["name"] in lending_desk.READS} for one in lending_desk.definitions()]
    for language in lending_desk.WORDS:
        (folder := Path(out, language)).mkdir(parents=True)
        (folder / "tools.json").write_text(json.dumps(tools))
        records = [json.dumps(record) + "\n" for record in lending_desk.history(220, language)]
        for name, lines in (("history", records[:100]), ("test", records[100:])):
            (folder / f"{name}.jsonl.gz").write_bytes(gzip.compress("".join(lines).encode()))


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        {"step": step, "learn": learn, "live": live, "write": write}[sys.argv[1]](scratch, *sys.argv[2:])
