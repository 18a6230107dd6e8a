"""Run an evaluation through LangSmith: the sample as a dataset, and each condition as an experiment on it."""

import os
import sys
import uuid
from contextlib import redirect_stdout
from typing import Any

from langsmith import Client, evaluate
from langsmith.schemas import Example
from langsmith.utils import LangSmithError

from evomagentic.core.clipping import one_line
from evomagentic.core.errors import EvomagenticError, InputError, OutageError
from evomagentic.evals.evaluation import Evaluation, Trial
from evomagentic.evals.records import Manifest


class _Stop(BaseException):
    """Carries an error out of LangSmith's `evaluate`, which would log an Exception and score the task as wrong."""


def require_key() -> None:
    if not (os.environ.get("LANGSMITH_API_KEY") or os.environ.get("LANGCHAIN_API_KEY")):
        raise InputError("--langsmith needs a key. Set LANGSMITH_API_KEY.")


def run_experiments(evaluation: Evaluation, manifest: Manifest) -> None:
    """Run each condition as an experiment. A task that has a record is uploaded, and is not run again."""
    client = Client()
    try:
        # The client prints its links on stdout, which is for the report.
        with redirect_stdout(sys.stderr):
            for repeat in range(len(evaluation.streams)):
                trials = [trial for trial in evaluation.trials() if trial.repeat == repeat]
                examples = _dataset(client, manifest, [t for t in trials if t.condition == trials[0].condition])
                for name in evaluation.conditions:
                    _experiment(client, evaluation, manifest, [t for t in trials if t.condition == name], examples)
    except _Stop as stop:
        raise stop.args[0] from None
    except LangSmithError as error:
        raise OutageError(
            f"LangSmith failed: {one_line(str(error), 300)} Check LANGSMITH_API_KEY and LANGSMITH_ENDPOINT."
        ) from error
    finally:
        client.flush(timeout=60)


def _dataset(client: Client, manifest: Manifest, trials: list[Trial]) -> list[Example]:
    """Find or upload the sample's dataset. It is named by a digest, so later experiments on the sample share it."""
    sample = manifest.samples[trials[0].repeat]
    held = f", {len(sample.held_out)} held out" if sample.held_out else ""
    name = f"evomagentic {one_line(manifest.benchmark, 60)}{held} ({sample.digest[:10]})"
    if client.has_dataset(dataset_name=name):
        dataset = client.read_dataset(dataset_name=name)
    else:
        dataset = client.create_dataset(name, description=f"{len(trials)} tasks, drawn with seed {sample.seed}.")
    wanted = {uuid.uuid5(dataset.id, f"{trial.phase}/{trial.position}"): trial for trial in trials}
    stored = {example.id: example for example in client.list_examples(dataset_id=dataset.id)}
    if missing := [_example(key, trial) for key, trial in wanted.items() if key not in stored]:
        client.create_examples(dataset_id=dataset.id, examples=missing)
        stored = {example.id: example for example in client.list_examples(dataset_id=dataset.id)}
    if not wanted.keys() <= stored.keys():
        raise OutageError(f"LangSmith has not stored all of the dataset {name!r}. Try again.")
    return [stored[key] for key in wanted]


def _example(key: uuid.UUID, trial: Trial) -> dict[str, Any]:
    example = trial.example
    return {
        "id": key,
        "inputs": {"task": example.text, "phase": trial.phase, "position": trial.position},
        "reference_outputs": {"expected": example.expected},
        "metadata": {"benchmark": example.benchmark, "id": example.id},
        "split": trial.phase,
    }


def _experiment(
    client: Client, evaluation: Evaluation, manifest: Manifest, trials: list[Trial], examples: list[Example]
) -> None:
    by_place = {(trial.phase, trial.position): trial for trial in trials}

    def task(inputs: dict[str, Any]) -> dict[str, Any]:
        try:
            record = evaluation.settle(by_place[inputs["phase"], inputs["position"]])
        except (EvomagenticError, OSError) as error:
            raise _Stop(error) from error
        return record.model_dump(include={"answer", "status", "reason"})

    def scores(inputs: dict[str, Any]) -> dict[str, Any]:
        record = evaluation.records[by_place[inputs["phase"], inputs["position"]].key]
        values = {"correct": record.correct, "score": record.score, "steps": record.steps, "calls": record.usage.calls}
        # LangSmith takes no score above 99,999.
        values["thousand_tokens"] = (record.usage + record.learning_usage).tokens / 1000
        return {"results": [{"key": key, "score": round(v, 4)} for key, v in values.items() if v is not None]}

    first = trials[0]
    about = {"condition": first.condition, "benchmark": manifest.benchmark, "model": manifest.model}
    results = evaluate(
        task,
        data=examples,
        evaluators=[scores],
        experiment_prefix=first.condition,
        metadata={**about, "seed": evaluation.seeds[first.repeat]},
        max_concurrency=0,
        client=client,
        disable_evaluator_tracing=True,
    )
    list(results)  # What stopped it, Ctrl-C included, is raised only when the results are read.
