"""Made-up tickets for a triage agent, and an app whose only learner is the policy, on a quick stand-in encoder."""

import zlib
from random import Random

import numpy as np

from evomagentic import Settings
from evomagentic.core.words import words
from evomagentic.evals.policy_replays import Traffic

PROMPT = "File each ticket under billing, delivery or account."
TOPICS = {
    "billing": ["my invoice is wrong", "my card was charged twice", "the refund has not reached my bank"],
    "delivery": ["my parcel is late", "the courier lost my package", "the box went to the wrong street"],
    "account": ["my password does not work", "my profile is locked", "the login code never comes"],
}
OPENINGS = ["Hello,", "Hi there,", "Good morning,", "Sorry, but", "Once again", "Help:", "Dear team,", "It seems that"]
ENDINGS = ["Thanks.", "Please look.", "This is urgent.", "Any news?", "What now?", "Call me.", "Regards."]


def tickets(count, seed=0):
    """Different requests, each with its queue."""
    random = Random(seed)
    queues = random.choices(list(TOPICS), k=count)
    return [
        (f"{random.choice(OPENINGS)} {random.choice(TOPICS[queue])}. {random.choice(ENDINGS)} #{seed}x{n}", queue)
        for n, queue in enumerate(queues)
    ]


def queue_of(text):
    return next((queue for queue, topics in TOPICS.items() if any(topic in text for topic in topics)), "unknown")


class BagOfWords:
    name = "bag of words"

    def __init__(self):
        self.texts = []

    def embed(self, texts):
        self.texts += texts
        vectors = np.full((len(texts), 96), 1e-3, np.float32)
        for vector, text in zip(vectors, texts, strict=True):
            for word in words(text):
                vector[zlib.crc32(word.encode()) % 96] += 1 if word.isalpha() else 0.3
        return vectors / np.linalg.norm(vectors, axis=1, keepdims=True)


class Desk(Traffic):
    def __init__(self, max_error=0.05, **settings):
        self.encoder = BagOfWords()
        super().__init__(Settings(max_error=max_error, **settings), self.encoder, PROMPT)

    def run(self, request, reply="", **fields):
        return self.trace(request).model_copy(update={"reply": reply, **fields})

    def imported(self, pairs, **fields):
        self.learn([(self.run(request, reply, **fields), None) for request, reply in pairs])
        return self

    def actions(self, pairs, **fields):
        return [self.ask(self.run(request, **fields)) for request, _ in pairs]

    def replies(self, pairs, **fields):
        return [action.reply for action in self.actions(pairs, **fields)]

    def reasons(self, pairs, **fields):
        return " ".join(sorted({text for action in self.actions(pairs, **fields) for text in action.reasons.values()}))
