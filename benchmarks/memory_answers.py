"""What confirmed answers add on Banking77: a model with and without them, and the neighbours' vote alone.

    python benchmarks/memory_answers.py --data DIR --out DIR

Confirmed requests of as many customers are imported as history. New customers' requests then go to an agent under the
middleware, with the default settings and with learn="none". Both are frozen, so no test request teaches another.
Run again, it goes on.

A reply is graded by the first intent that it names.
"""

import argparse
import json
import random
import re
from pathlib import Path

from langchain.agents import create_agent

from evomagentic import LearningMiddleware, Settings, import_traces
from evomagentic.backends.embeddings import SentenceEmbedder, ready
from evomagentic.backends.models.providers import open_model
from evomagentic.backends.storage.home import Home
from evomagentic.evals.benchmarks import banking77
from evomagentic.evals.report.statistics import paired_difference, proportion
from evomagentic.learning.learners import index_of
from evomagentic.memory.answers import Answers
from evomagentic.memory.confirmed import ConfirmedRuns


def intent_in(reply, intents):
    """The first intent that a reply names, however it is spaced. Both conditions are graded so."""
    plain = "_".join(re.findall(r"[a-z0-9]+", reply.lower()))
    names = {"_".join(re.findall(r"[a-z0-9]+", intent.lower())): intent for intent in intents}
    found = [(plain.find(name), -len(name), intent) for name, intent in names.items() if name in plain]
    return min(found)[2] if found else None


def votes(settings, requests):
    home = Home.of(settings)
    answers = Answers(index_of(home, settings), settings.recall_count)
    with home.engine.connect() as connection:
        runs = ConfirmedRuns(connection, settings.namespace)
        size = len(runs.latest(10**6))
        counted = [answers.votes(runs, request, "new", size) for request in requests]
    return [ranked[0] if ranked else None for ranked in counted]


def percent(estimate):
    return f"{100 * estimate.value:.1f} ({100 * estimate.low:.1f} to {100 * estimate.high:.1f})"


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--data", type=Path, help="The benchmarks' files. Default: the hub.")
    parser.add_argument("--out", type=Path, required=True, help="For the home and the replies.")
    parser.add_argument("--model", default="local")
    parser.add_argument("--history", type=int, default=1000)
    parser.add_argument("-n", type=int, default=200)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--tune", action="store_true", help="Ask other training requests, and no test request.")
    parser.add_argument("--report", action="store_true", help="Only report the replies that are there.")
    options = parser.parse_args()

    train = banking77.messages(options.data, "train")
    intents = sorted({example.expected for example in train})
    (chance := random.Random(options.seed)).shuffle(train)
    pool = train[options.history :] if options.tune else banking77.messages(options.data, "test")
    asked, system = chance.sample(pool, len(pool))[: options.n], banking77.instructions(intents)
    settings = Settings(home=options.out / "home", model=options.model, reply_tokens=16)

    def request(example):
        return f"{system}\n\n{example.text}"

    if not (replies_file := options.out / "replies.json").exists():
        lines = [
            {"messages": [("user", request(one)), ("assistant", one.expected)], "subject": f"c{number}", "good": True}
            for number, one in enumerate(train[: options.history])
        ]
        import_traces(lines, settings=settings)
        replies_file.write_text('{"none": {}, "auto": {}}')
    replies = json.loads(replies_file.read_text())
    ready(SentenceEmbedder(settings.embeddings), None)
    frozen = {learn: settings.model_copy(update={"learn": learn, "frozen": True}) for learn in replies}
    middleware = {learn: LearningMiddleware(one) for learn, one in frozen.items()}
    model = None if options.report else open_model(options.model, settings).chat
    for example in () if options.report else asked:
        for learn in (learn for learn in replies if example.id not in replies[learn]):
            agent = create_agent(model, [], middleware=[middleware[learn]])
            given = {"messages": [("user", request(example))]}
            result = agent.invoke(given, context={"subject": f"new{example.id}"})["result"]
            replies[learn][example.id] = {"text": result.answer, "tokens": result.usage.tokens}
            replies_file.write_text(json.dumps(replies))

    done = [example for example in asked if all(example.id in given for given in replies.values())]
    right = {
        learn: [intent_in(given[one.id]["text"], intents) == one.expected for one in done]
        for learn, given in replies.items()
    }
    right["vote"] = [vote == one.expected for vote, one in zip(votes(settings, map(request, done)), done, strict=True)]
    print(f"{len(done)} requests after {options.history} confirmed ones. Percent right, with 95% intervals.")
    for name, label in (("none", "No learning"), ("auto", "The default"), ("vote", "The vote alone")):
        tokens = (
            f", {sum(replies[name][one.id]['tokens'] for one in done) / len(done):.0f} tokens"
            if name in replies
            else ""
        )
        print(f"{label}: {percent(proportion([[int(one)] for one in right[name]]))}{tokens}")
    for other in ("none", "vote"):
        changes = [[int(ours) - int(theirs)] for ours, theirs in zip(right["auto"], right[other], strict=True)]
        print(f"The default less {other}: {percent(paired_difference(changes))}")


if __name__ == "__main__":
    main()
