"""The policy's two benchmarks. Recorded answers stand in for the models, and the rest is the product's own code.

`banking77-decisions` trains a decision on a history of requests, and tests it on the data set's test part. `routellm`
is a stream in which the policy chooses a model for each request, and is shown the outcome of that model alone.

A spot check counts as a request that was not taken. TRACER, where it is installed, is given the same vectors and runs
without its gradient-boosting candidate.
"""

import json
import time
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from functools import partial
from importlib.util import find_spec
from random import Random
from statistics import median
from timeit import timeit

import numpy as np
from scipy import stats

from evomagentic.backends.embeddings import Embedder, SentenceEmbedder, Vectors
from evomagentic.backends.storage.home import Home
from evomagentic.backends.storage.log import Log
from evomagentic.core.episode import Episode, Outcome
from evomagentic.core.errors import InputError
from evomagentic.core.learner import Action
from evomagentic.core.settings import Settings
from evomagentic.core.trace import ModelCall, Trace
from evomagentic.evals.benchmarks import banking77
from evomagentic.evals.benchmarks.data_files import find_files, read_rows, require
from evomagentic.evals.benchmarks.protocol import Example
from evomagentic.evals.replays import Figure, Replay
from evomagentic.learning.service import LearningRequest, LearningService
from evomagentic.policy.cheap_model import Plan, features
from evomagentic.policy.observation import FOLLOW
from evomagentic.policy.reinforce import Decision, Reinforce, TrainingExample
from evomagentic.policy.requests import RequestPolicy

_HISTORY_SIZES, _INTENTS_LEFT_OUT, _TIMED_REQUESTS = (3000, 10_000), 15, 200
_RUNS_BETWEEN_TRAININGS = 20
_OFFICIAL_COLUMNS = ("prompt", "mistralai/Mixtral-8x7B-Instruct-v0.1", "gpt-4-1106-preview")
_STRONG_MODEL_COST = 0.1
"""Textbook REINFORCE's penalty for calling the strong model. The team's policy charges this for a median run."""
_CLOCK = datetime(2026, 1, 1, tzinfo=UTC)


class _CachingEmbedder:
    """An encoder that embeds each text once, so that several histories can share the work."""

    def __init__(self, embedder: Embedder) -> None:
        self.name, self._embedder, self._vectors = embedder.name, embedder, dict[str, Vectors]()

    def embed(self, texts: Sequence[str]) -> Vectors:
        if new := [text for text in dict.fromkeys(texts) if text not in self._vectors]:
            self._vectors.update(zip(new, self._embedder.embed(new), strict=True))
        return np.stack([self._vectors[text] for text in texts])


class Traffic:
    """A simulated app with the policy as its only learner. Each request comes from a new customer."""

    def __init__(self, settings: Settings, embedder: Embedder, instructions: str = "") -> None:
        self.settings, self._home, self._instructions = settings, Home.of(settings), (instructions,)
        self.policy = RequestPolicy(self._home, embedder, settings)
        self._service, self._count = LearningService(self._home, [self.policy]), 0

    def trace(self, request: str) -> Trace:
        self._count += 1
        name = f"{self.settings.namespace}-{self._count}"
        return Trace(run_id=name, subject=name, request=request, time=_CLOCK, instructions=self._instructions)

    def ask(self, trace: Trace) -> Action:
        action = self._service.next_step(LearningRequest.of(trace, self.settings), trace)
        if self._service.faults:
            raise self._service.faults[-1]
        return action

    def learn(self, runs: Sequence[tuple[Trace, Outcome | None]]) -> None:
        log = Log(self._home.engine, self.settings.namespace)
        with self._home.engine.begin() as connection:
            for trace, outcome in runs:
                run = Episode(run_id=trace.run_id, task=trace.request, answer=trace.reply, learners=(self.policy.name,))
                log.append_episode(connection, trace.subject, run, outcome, trace)
        log.teach(self.policy, batch=200)
        self.policy.train(self.policy.examples(self.settings.namespace))

    def live(self, requests: Sequence[tuple[str, str]]) -> list[bool | None]:
        """Serve (request, answer) pairs while learning. Return whether each was right, with None if declined."""
        served: list[bool | None] = []
        for start in range(0, len(requests), _RUNS_BETWEEN_TRAININGS):
            runs = []
            for request, answer in requests[start : start + _RUNS_BETWEEN_TRAININGS]:
                reply = self.ask(trace := self.trace(request)).reply
                served.append(reply == answer if reply else None)
                runs.append(trace.model_copy(update={"reply": reply or answer, "reply_by": "policy" if reply else ""}))
            self.learn([(run, None) for run in runs])
        return served


def decisions(replay: Replay) -> list[Figure]:
    """Measure trained decisions. `:live` serves the history as it comes; otherwise it is imported at once."""
    if replay.subset not in ("", "live"):
        raise InputError(f"banking77-decisions has no variant :{replay.subset}. Leave it out, or use :live.")
    train, test = banking77.messages(replay.data, "train"), banking77.messages(replay.data, "test")
    max_error, encoder = replay.settings.max_error or 0.02, SentenceEmbedder(replay.settings.embeddings)
    intents, embedder, started = sorted({one.expected for one in train}), _CachingEmbedder(encoder), time.perf_counter()
    sizes = sorted({min(size, len(train)) for size in ([replay.n] if replay.n else _HISTORY_SIZES)})
    replay.say("Embedding the requests")
    embedder.embed([one.text for one in train[: sizes[-1]]])
    figures = [Figure(group="Time", name=f"Embedding {sizes[-1]:,} requests", value=_since(started), unit="s")]
    embedder.embed([one.text for one in test])
    rows: list[Figure] = []
    for seed in replay.seeds:
        ordered = Random(seed).sample(train, len(train)) if seed else train
        unseen = set(Random(seed).sample(intents, min(_INTENTS_LEFT_OUT, len(intents) // 5)))
        for size, left_out in [(size, left_out) for left_out in (set(), unseen) for size in sizes]:
            history = [one for one in ordered if one.expected not in left_out][:size]
            group = f"{len(history):,} runs" + f", {len(left_out)} intents left out" * bool(left_out)
            replay.say(group := f"{group}, max_error {max_error:g}, seed {seed}")
            chosen = {"namespace": f"history-{len(rows)}", "max_error": max_error, "cheap_model": None}
            app = Traffic(replay.settings.model_copy(update=chosen), embedder, banking77.instructions(intents))
            started = time.perf_counter()
            if replay.subset:
                served = app.live([(one.text, one.expected) for one in history])
                rows.append(Figure.share(group, "Wrong while it learned, of all", served.count(False), len(served)))
            else:
                app.learn([(app.trace(one.text).model_copy(update={"reply": one.expected}), None) for one in history])
                rows.append(Figure(group=group, name="Recording and training", value=_since(started), unit="s"))
            rows += _graded(group, "", test, [app.ask(app.trace(one.text)).reply for one in test], left_out)
            if not replay.subset and find_spec("tracer"):
                rows += _graded(group, "TRACER: ", test, _tracer(replay, history, test, embedder, max_error), left_out)
    timed = Traffic(app.settings, encoder, banking77.instructions(intents))
    times = [timeit(partial(timed.ask, timed.trace(one.text)), number=1) for one in test[:_TIMED_REQUESTS]]
    return [*rows, *figures, Figure(group="Time", name="A decision, median", value=1000 * median(times), unit="ms")]


def _since(started: float) -> float:
    return time.perf_counter() - started


def _graded(
    group: str, who: str, test: Sequence[Example], replies: Sequence[str | None], left_out: set[str]
) -> list[Figure]:
    known = [(one, reply) for one, reply in zip(test, replies, strict=True) if one.expected not in left_out]
    right = [reply == one.expected for one, reply in known if reply]
    figures = [
        Figure.share(group, f"{who}Taken", len(right), len(known)),
        Figure.share(group, f"{who}Wrong, of those taken", right.count(False), len(right)),
        Figure.share(group, f"{who}Wrong, of all", right.count(False), len(known)),
    ]
    left_out_taken = sum(map(bool, replies)) - len(right)
    if left_out:
        figures.append(Figure.share(group, f"{who}Left-out intents taken", left_out_taken, len(test) - len(known)))
    return figures


def _tracer(
    replay: Replay, history: Sequence[Example], test: Sequence[Example], embedder: Embedder, max_error: float
) -> list[str | None]:
    """The answers of `tracer-llm` on the same vectors, without gradient boosting, as it advises for many labels."""
    import tracer

    (folder := replay.settings.home / f"tracer-{time.monotonic_ns()}").mkdir(parents=True)
    lines = (json.dumps({"input": one.text, "teacher": one.expected}) for one in history)
    (traces := folder / "traces.jsonl").write_text("\n".join(lines))
    target = 1 - max_error
    config = tracer.FitConfig(target, (target,), verbose=False, skip_candidates=("gbt",))
    if not tracer.fit(traces, folder, embedder.embed([one.text for one in history]), config).manifest.selected_method:
        return [None] * len(test)
    return list(tracer.load_router(folder).predict_batch(embedder.embed([one.text for one in test]))["labels"])


@dataclass(frozen=True)
class _Outcomes:
    """RouteLLM's requests, and for each, whether the cheap model and the strong model were right."""

    texts: list[str]
    cheap: Vectors
    strong: Vectors

    def shuffled(self, seed: int) -> "_Outcomes":
        """Shuffle each half separately, so that the later half holds the same requests under every seed."""
        halves = np.array_split(np.arange(len(self.texts)), 2)
        order = np.concatenate([np.random.default_rng(seed).permutation(half) for half in halves])
        return _Outcomes([self.texts[n] for n in order], self.cheap[order], self.strong[order])


_Routed = tuple[_Outcomes, Vectors, Vectors]
"""One seed's stream, which of its requests went to the cheap model, and the scores of its later half."""


def _read_outcomes(replay: Replay) -> _Outcomes:
    if replay.data is None:
        raise InputError("Give --data RouteLLM's folder evals/mmlu/responses, from github.com/lm-sys/RouteLLM.")
    files = find_files("routellm", replay.data, ("mmlu.jsonl*", "mmlu_*.csv"))
    rows = [row for path in files for row in read_rows(path)]
    names = _OFFICIAL_COLUMNS if files[0].suffix == ".csv" else ("task", "cheap", "strong")
    if len(rows) < 2 or not all(name in row for row in rows for name in names):
        raise InputError(f"{files[0]} is not in the format of routellm: each record needs {', '.join(names)}.")
    rows = (Random(0).sample(rows, len(rows)) if len(files) > 1 else rows)[: replay.n]
    cheap, strong = (np.array([str(row[name]) == "True" for row in rows], np.float32) for name in names[1:])
    return _Outcomes([row[names[0]] for row in rows], cheap, strong)


def routing(replay: Replay) -> list[Figure]:
    """Measure the choice of a cheap model, over five seeds or else `--repeats` of them."""
    require("matplotlib", "The plot of routellm")
    given, embedder = _read_outcomes(replay), _CachingEmbedder(SentenceEmbedder(replay.settings.embeddings))
    max_error, half = replay.settings.max_error or 0.03, (len(given.texts) + 1) // 2
    seeds = replay.seeds if len(replay.seeds) > 1 else range(replay.seeds[0], replay.seeds[0] + 5)
    replay.say("Embedding the requests")
    embedder.embed(given.texts)
    results: dict[str, list[_Routed]] = {"The policy": [], "Textbook REINFORCE": []}
    for seed in seeds:
        replay.say(f"Seed {seed}")
        stream = given.shuffled(seed)
        chosen = {"namespace": f"seed-{seed}", "max_error": max_error, "cheap_model": "cheap"}
        app = Traffic(replay.settings.model_copy(update=chosen), embedder)
        results["The policy"].append((stream, *_by_the_policy(app, stream, embedder, half)))
        results["Textbook REINFORCE"].append((stream, *_by_reinforce(stream, embedder, half, seed)))
    figures = []
    for name, runs in results.items():
        group = f"{name}, {len(runs)} seeds" + f", max_error {max_error:g}" * (name == "The policy")
        lost = [sent * (stream.strong - stream.cheap) for stream, sent, _ in runs]
        shares = [sent[half:].mean() for _, sent, _ in runs]
        gap = (given.strong - given.cheap)[half:].mean()
        figures += [
            _mean(group, "To the cheap model, later half", shares),
            _mean(group, "Accuracy lost, later half", [loss[half:].mean() for loss in lost]),
            Figure(group=group, name="The same, worst seed", value=max(loss[half:].mean() for loss in lost)),
            _mean(group, "What chance loses at that share", [share * gap for share in shares]),
            _mean(group, "Accuracy lost, earlier half", [loss[:half].mean() for loss in lost]),
        ]
    _plot(replay, results, half, max_error)
    return figures


def _mean(group: str, name: str, values: Sequence[float]) -> Figure:
    """The mean over seeds, with Student's 95% interval."""
    mean, margin = float(np.mean(values)), stats.t.ppf(0.975, len(values) - 1) * stats.sem(values)
    low = mean - margin if min(values) < 0 else max(mean - margin, 0)
    return Figure(group=group, name=name, value=mean, low=low, high=mean + margin, of=len(values))


def _by_the_policy(app: Traffic, stream: _Outcomes, embedder: Embedder, half: int) -> tuple[Vectors, Vectors]:
    """Return which requests went to the cheap model, and the later half's scores under the plan at halfway."""
    sent, runs, scores = np.zeros_like(stream.cheap), [], np.zeros_like(stream.cheap[half:])
    for n, text in enumerate(stream.texts):
        examples = app.policy.examples(app.settings.namespace)
        for row in (row for row in examples.models() if row.name == row.agent) if n == half else ():
            if plan := examples.weights(row.name, row.id, Plan.model_validate_json):
                later = [plan.template.filling(text) for text in stream.texts[half:]]
                scores = features(later, embedder.embed(later), [0] * len(later)) @ plan.weights
        sent[n] = cheap = app.ask(trace := app.trace(text)).model == "cheap"
        done = trace.model_copy(update={"reply": f"Answer {n}", "model_calls": (ModelCall(cheap=cheap),)})
        runs.append((done, Outcome(good=bool((stream.cheap if cheap else stream.strong)[n]), source="expected")))
        if len(runs) == _RUNS_BETWEEN_TRAININGS:
            app.learn(runs)
            runs = []
    return sent, scores


def _by_reinforce(stream: _Outcomes, embedder: Embedder, half: int, seed: int) -> tuple[Vectors, Vectors]:
    """The same as `_by_the_policy`, for the team's network trained by textbook REINFORCE after each request."""
    seen = features(stream.texts, embedder.embed(stream.texts), [0] * len(stream.texts))
    seen[:, -3:] -= seen[:half, -3:].mean(axis=0)
    network, draws, actions = Reinforce(seen.shape[1], "plain", seed), Random(seed), (FOLLOW, "cheap")
    sent = np.zeros_like(stream.cheap)
    for n, row in enumerate(seen):
        if n == half:
            scores = np.array([network.preferences(later, actions)["cheap"] for later in seen[half:]])
        odds = network.preferences(row, actions)
        sent[n] = cheap = draws.random() < odds["cheap"]
        reward = stream.cheap[n] if cheap else stream.strong[n] - _STRONG_MODEL_COST
        network.update(TrainingExample("", float(reward), 0, (Decision(row, actions, actions[cheap], 1),)))
    return sent, scores


def _plot(replay: Replay, results: dict[str, list[_Routed]], half: int, budget: float) -> None:
    from matplotlib.figure import Figure as Canvas
    from matplotlib.ticker import PercentFormatter

    axes = (canvas := Canvas(figsize=(7, 4.4), layout="constrained")).subplots()
    for colour, (name, runs) in enumerate(results.items()):
        curves, points = [], []
        for stream, sent, scores in runs:
            strong, gaps = stream.strong[half:].mean(), (stream.strong - stream.cheap)[half:]
            lost = np.append(0, np.cumsum(gaps[np.argsort(-scores, kind="stable")])) / len(gaps)
            curves.append(strong - lost[np.linspace(0, len(gaps), 101).astype(int)])
            points.append((1 - sent[half:].mean(), strong - (sent[half:] * gaps).mean()))
        shares, colour_name = np.linspace(1, 0, 101), f"C{colour}"
        axes.fill_between(shares, np.min(curves, axis=0), np.max(curves, axis=0), color=colour_name, alpha=0.15, lw=0)
        axes.plot(shares, np.mean(curves, axis=0), colour_name, label=f"{name}: its ranking, at any share")
        axes.scatter(*np.transpose(points), color=colour_name, zorder=3, label=f"{name}: what each seed did")
    axes.plot([0, 1], [strong - gaps.mean(), strong], "--", color="grey", label="Chance")
    axes.axhline(
        strong - budget, color="black", linestyle=":", label=f"The budget, {budget:.0%} below the strong model"
    )
    axes.set(xlabel="Share of requests given to the strong model", ylabel="Accuracy", title="The later half")
    for axis in (axes.xaxis, axes.yaxis):
        axis.set_major_formatter(PercentFormatter(1, 0))
    axes.legend(frameon=False, fontsize="small", loc="lower right")
    canvas.savefig(replay.folder / "routing.svg", metadata={"Date": None})
