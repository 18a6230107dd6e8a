"""`eval conversations`: what reading ahead saves on recorded conversations. No model or tool is called.

The folder has `history.jsonl` and `test.jsonl`, which may be gzipped, with one conversation a line in any form that
`traces import` reads. `tools.json` lists the tools' definitions, each with `"read_only": true` or `false`.
"""

import json
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from evomagentic.backends.storage.home import Home
from evomagentic.core.errors import InputError
from evomagentic.core.settings import Settings
from evomagentic.core.tool_spec import ToolSpec
from evomagentic.core.trace import BY_READ_AHEAD, Trace
from evomagentic.evals.replays import Figure, Replay
from evomagentic.learning.importers.conversations import Recorded
from evomagentic.learning.importers.reading import read
from evomagentic.learning.importers.sources import records_in
from evomagentic.learning.importers.storing import learn_from
from evomagentic.learning.service import LearningRequest, LearningService
from evomagentic.learning.shares import ratio
from evomagentic.skills.read_ahead.learner import ReadAhead
from evomagentic.skills.read_ahead.replay import replay
from evomagentic.skills.read_ahead.trials import model_use

_CURVE = (10, 30, 100)


def measure(given: Replay) -> list[Figure]:
    """Learn from the first 10, 30 and 100 conversations of the history and from all of it, and replay the test."""
    if given.data is None or not (given.data / "tools.json").is_file():
        raise InputError("Give --data a folder that has history.jsonl, test.jsonl and tools.json.")
    tools = _tools(given.data / "tools.json", given.settings)
    history, test = (_conversations(given.data, name, tools, given.settings) for name in ("history", "test"))
    turns, figures = [[one.trace for one in conversation] for conversation in test[: given.n]], list[Figure]()
    for size in (*(size for size in _CURVE if size < len(history)), len(history)):
        given.say(f"Learning from {size:,} conversations, and replaying {len(turns):,}.")
        settings = given.settings.model_copy(update={"home": given.settings.home / str(size)})
        learned = list({one.trace.run_id: one for conversation in history[:size] for one in conversation}.values())
        home = Home.of(settings)
        learning = LearningService(home, [ReadAhead(home)])
        learn_from(learned, learning, settings, None, lambda *progress: None)
        samples = {call.name: call.result for one in learned for call in one.trace.calls}
        figures += _figures(f"After {size:,} conversations", turns, learning, settings, samples)
        if learning.faults:
            raise learning.faults[0]
    return figures


def _figures(
    group: str, test: Sequence[Sequence[Trace]], learning: LearningService, settings: Settings, samples: dict[str, str]
) -> Iterator[Figure]:
    frozen = settings.model_copy(update={"frozen": True})
    counts = []
    for turns in test:
        played = replay(turns, lambda trace: learning.next_step(LearningRequest.of(trace, frozen), trace), samples)
        (calls, tokens), (calls_left, tokens_left) = model_use(turns), model_use([one.trace for one in played])
        reads = sum(call.agent == BY_READ_AHEAD for one in played for call in one.trace.calls)
        wasted = sum(len(one.wasted) for one in played)
        counts.append([(calls - calls_left, calls), (tokens - tokens_left, tokens), (wasted, reads)])
    names = ("Model calls saved", "Input tokens saved", "Reads wasted")
    for name, pairs in zip(names, zip(*counts, strict=True), strict=True):
        parts, wholes = zip(*pairs, strict=True)
        share = ratio(parts, wholes).model_dump() if any(wholes) else {"value": 0}
        yield Figure(group=group, name=name, of=sum(wholes), **share)


def _tools(path: Path, settings: Settings) -> list[ToolSpec]:
    try:
        definitions: list[dict[str, Any]] = json.loads(path.read_bytes())
        tools = [ToolSpec.of({"metadata": one, **one}, settings.read_only) for one in definitions]
    except (ValueError, KeyError, TypeError) as error:
        raise InputError(f"{path} is not a JSON list of tools' definitions: {error}.") from error
    if not any(tool.read_only for tool in tools):
        raise InputError(f'No tool in {path} has "read_only": true. Mark those that only read, or give --read-only.')
    return tools


def _conversations(folder: Path, name: str, tools: Sequence[ToolSpec], settings: Settings) -> list[list[Recorded]]:
    """Read `<name>.jsonl`, and return the turns of each conversation."""
    records = records_in(sorted(folder.glob(f"{name}.json*")), lambda *progress: None)
    readings = [read([record], "auto", settings, None, tools) for record in records]
    if not (found := [reading.recorded for reading in readings if reading.recorded]):
        problem = next((f" {reading.problems[0]}" for reading in readings if reading.problems), "")
        raise InputError(f"{folder} has no conversations in {name}.jsonl.{problem}")
    return found
