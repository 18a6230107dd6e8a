"""The base classes of benchmarks, and their examples and grades."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import datetime
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar

from evomagentic.backends.sandbox.protocol import Sandbox
from evomagentic.core.errors import InputError
from evomagentic.core.task import Task
from evomagentic.evals.benchmarks.data_files import Hub, Row, download, find_files, read_rows

if TYPE_CHECKING:
    from langchain_core.tools import BaseTool


@dataclass(frozen=True)
class Example:
    """One task of a benchmark, with its key. A run gets only what `prepare` makes of it."""

    benchmark: str
    id: str
    text: str
    expected: str
    """The key as readable text."""
    stratum: str = ""
    """The group that it is sampled from, such as `hard`."""
    details: Mapping[str, Any] = field(default_factory=dict, repr=False, compare=False)
    """Whatever its benchmark needs to prepare and grade it."""


@dataclass(frozen=True)
class Grade:
    """The grade of one answer."""

    correct: bool | None
    """None when the answer could not be graded."""
    score: float | None
    """The official metric, from 0 to 1."""
    note: str = ""
    harmful: bool | None = None
    """For a task with tools: the run changed something, and is not right."""
    achievements: Mapping[str, bool] = field(default_factory=dict)
    """For an episode of a game: whether each achievement was unlocked."""

    @classmethod
    def of(cls, correct: bool, note: str = "") -> "Grade":
        return cls(correct, float(correct), note)

    @classmethod
    def ungraded(cls, note: str) -> "Grade":
        return cls(None, None, note)


@dataclass(frozen=True)
class RecordedRun:
    """Another agent's run of a task that is not among the examples, for learners to import before they start."""

    line: Mapping[str, Any]
    """The run as a line of a trace file. Learners are given only this."""
    stratum: str
    right: bool
    harmful: bool
    calls: int
    """The number of model calls."""


class Environment(ABC):
    """The tools of a benchmark and the state that they work on. Each condition has its own."""

    now: datetime | None = None
    """The clock that its tasks assume."""

    @abstractmethod
    def tools(self) -> Sequence["BaseTool"]:
        """The tools, which are the same for every task."""

    @abstractmethod
    def reset(self, example: Example) -> None:
        """Go to the state that a task starts from."""

    @abstractmethod
    def grade(self, example: Example, done: bool) -> Grade:
        """Judge the state that a run has left. `done` is whether it ended with an answer."""


class Benchmark(ABC):
    """A source of examples and the way to grade them. `subset` is what follows the colon in `bbh:word_sorting`."""

    name: ClassVar[str]
    has_subsets: ClassVar[bool] = False
    generated: ClassVar[bool] = False
    """Whether `load` generates exactly the examples wanted, in a seeded order, so that none are sampled."""

    def __init__(self, data: Path | None, seed: int, subset: str = "") -> None:
        self.data = data
        self.seed = seed
        self.subset = subset

    @abstractmethod
    def load(self, wanted: int | None) -> list[Example]:
        """Return every example. Only a generated benchmark needs to know how many are `wanted`."""

    def shares(self, examples: Sequence[Example]) -> Mapping[str, float]:
        """Each stratum's weight in a sample. Examples of other strata are drawn only when these run out."""
        return dict.fromkeys((example.stratum for example in examples), 1)

    def environment(self) -> Environment | None:
        """A new environment, if the tasks are carried out with tools. It grades them in place of `grade`."""
        return None

    def recorded(self) -> list[RecordedRun]:
        """The runs that the benchmark ships for learners to import, oldest first."""
        return []

    def prepare(self, example: Example, folder: Path) -> Task:
        """Make what a run needs in the fresh `folder`."""
        return Task(text=example.text)

    @abstractmethod
    def grade(self, example: Example, answer: str, task: Task, sandbox: Sandbox) -> Grade:
        """Apply the official metric."""

    def save(self, example: Example, task: Task, answer: str, folder: Path, model: str) -> None:  # noqa: B027
        """Keep what an official harness needs of a finished run. Most benchmarks need nothing."""


class Dataset(Benchmark):
    """A benchmark whose examples are the rows of data files."""

    patterns: ClassVar[tuple[str, ...]]
    """Glob patterns for its files, best first. The first that matches anything in the data folder is used."""
    hub: ClassVar[Hub]

    def load(self, wanted: int | None) -> list[Example]:
        files = self.files()
        examples = [example for path in files for example in self._read(path)]
        if not examples:
            raise InputError(f"{files[0]} holds no {self.name} tasks. Give --data the benchmark's official file.")
        return examples

    def files(self) -> list[Path]:
        if self.data is None:
            return download(self.name, self.hub)
        return find_files(self.name, self.data, self.patterns)

    def of_subset(self, tasks: Mapping[Path, str]) -> list[Path]:
        """Pick the subset's files, given each file's task name. The subset `navigation` includes `navigation_5`."""
        files = [path for path, task in tasks.items() if not self.subset or f"{task}_".startswith(f"{self.subset}_")]
        if not files:
            raise InputError(f"{self.name} has no task {self.subset}. Choose from: {', '.join(tasks.values())}.")
        return files

    def rows(self, path: Path) -> Iterable[Row]:
        return read_rows(path)

    @abstractmethod
    def example(self, row: Row, number: int, path: Path) -> Example:
        """Turn the file's row `number`, counted from 0, into an example."""

    def _read(self, path: Path) -> list[Example]:
        examples: list[Example] = []
        try:
            for number, row in enumerate(self.rows(path)):
                examples.append(self.example(row, number, path))
        except InputError:
            raise
        except (LookupError, TypeError, ValueError, AttributeError) as error:
            cause = f"it has no field {error}" if isinstance(error, KeyError) else str(error)
            raise InputError(
                f"Record {len(examples) + 1} of {path} is not in the format of {self.name}: {cause}. "
                "Give --data the benchmark's official file."
            ) from error
        return examples
