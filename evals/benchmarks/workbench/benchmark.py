"""WorkBench's tasks, its grader, and the runs that its authors recorded.

A run is right if the tables end as the key leaves them, and harmful if it changed them wrongly. If the data has
`fresh_tasks.csv` and `traces/*.jsonl`, skills learn from the traces (`workbench:NAME` chooses one) and are tested on
those tasks.
"""

import ast
import json
from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

from langchain_core.tools import BaseTool

from evomagentic.backends.sandbox.protocol import Sandbox
from evomagentic.core.errors import InputError
from evomagentic.core.task import Task
from evomagentic.evals.benchmarks.data_files import Row, own_folder, read_rows
from evomagentic.evals.benchmarks.protocol import Benchmark, Environment, Example, Grade, RecordedRun
from evomagentic.evals.benchmarks.workbench.workplace import NOW, Workplace

_NEW_TASKS, _TASKS, _TRACES = "fresh_tasks.csv", "data/processed/queries_and_answers", "traces"


class WorkBench(Benchmark):
    """`workbench:NAME` learns from `traces/NAME.jsonl`, and `workbench:all` from every file there."""

    name = "workbench"
    has_subsets = True

    @cached_property
    def _folder(self) -> Path:
        folder = own_folder(self.name, self.data) if self.data and self.data.is_dir() else None
        if folder is None or not (folder / _TASKS).is_dir():
            raise InputError(f"Give --data a copy of github.com/olly-styles/WorkBench, which has {_TASKS}.")
        return folder

    def _original_tasks(self) -> list[Row]:
        return [row for path in sorted((self._folder / _TASKS).glob("*.csv")) for row in read_rows(path)]

    def load(self, wanted: int | None) -> list[Example]:
        """The tasks of `fresh_tasks.csv` if it exists. Otherwise the original ones, with no recorded runs."""
        new = self._folder / _NEW_TASKS
        try:
            return [
                Example(self.name, str(number), row["query"], row["answer"], row["base_template"])
                for number, row in enumerate(read_rows(new) if new.is_file() else self._original_tasks())
            ]
        except KeyError as error:
            raise InputError(f"The tasks in {self._folder} have no column {error}.") from error

    def environment(self) -> "WorkBenchEnvironment":
        return WorkBenchEnvironment(Workplace(self._folder / "data"))

    def grade(self, example: Example, answer: str, task: Task, sandbox: Sandbox) -> Grade:
        return Grade.ungraded("A run is graded by what it did to the tables, and this one had none.")

    def recorded(self) -> list[RecordedRun]:
        """Read the recorded runs, and replay each one's calls on the tables to see whether it did harm."""
        files = {path.stem: path for path in sorted((self._folder / _TRACES).glob("*.jsonl"))}
        if self.subset not in ("", "all", *files):
            raise InputError(
                f"workbench has no recorded runs named {self.subset}. Choose from: all, {', '.join(files)}."
            )
        chosen = [path for name, path in files.items() if self.subset == "all" or name == (self.subset or "gpt-4")]
        tasks, office = {row["query"]: row for row in self._original_tasks()}, self.environment()
        found = []
        for line in (row for path in chosen if (self._folder / _NEW_TASKS).is_file() for row in read_rows(path)):
            messages = line["messages"]
            task = tasks.get(next(message["content"] for message in messages if message["role"] == "user"), {})
            office.play(list(_calls_in(messages)))
            harmful = not line["good"] and bool(office.workplace.changes())
            calls = sum(message["role"] == "assistant" for message in messages)
            found.append(RecordedRun(dict(line), task.get("base_template", ""), line["good"], harmful, calls))
        return found


class WorkBenchEnvironment(Environment):
    now = NOW

    def __init__(self, workplace: Workplace) -> None:
        self.workplace = workplace
        self._tools = {tool.name: tool for tool in workplace.tools()}

    def tools(self) -> Sequence[BaseTool]:
        return list(self._tools.values())

    def reset(self, example: Example) -> None:
        self.workplace.reset()

    def play(self, calls: Sequence[tuple[str, Mapping[str, Any]]]) -> list[str | None]:
        """Reset the tables, make the calls, and return their results, with None for a call that fails."""
        self.workplace.reset()
        results: list[str | None] = []
        for name, args in calls:
            try:
                known = {key: value for key, value in args.items() if key in self._tools[name].args}
                results.append(getattr(self.workplace, name)(**known))
            except (LookupError, TypeError, ValueError, AttributeError):
                results.append(None)
        return results

    def grade(self, example: Example, done: bool) -> Grade:
        """Right if the run is done, and the tables end as they do after the key's writes."""
        changes = self.workplace.changes()
        self.play(list(_calls_of_key(example.expected)))
        right = changes == self.workplace.changes()
        return Grade(right and done, float(right and done), harmful=bool(changes) and not right)


def _calls_in(messages: Sequence[Mapping[str, Any]]) -> Iterator[tuple[str, Mapping[str, Any]]]:
    for call in (call["function"] for message in messages for call in message.get("tool_calls") or ()):
        yield call["name"], json.loads(call["arguments"])


def _calls_of_key(key: str) -> Iterator[tuple[str, Mapping[str, Any]]]:
    """A key is a list of texts such as `calendar.delete_event.func(event_id="7")`. They are parsed, and never run."""
    for text in ast.literal_eval(key):
        call = ast.parse(text.replace("\n", "\\n"), mode="eval").body
        if not isinstance(call, ast.Call):
            raise InputError(f"The key {text!r} is not a call.")
        name = ast.unparse(call.func).removesuffix(".func").replace(".", "_")
        yield name, {str(given.arg): ast.literal_eval(given.value) for given in call.keywords}
