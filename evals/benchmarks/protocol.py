"""What every benchmark offers."""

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
    """The group that sampling counts it in, such as `hard`."""
    details: Mapping[str, Any] = field(default_factory=dict, repr=False, compare=False)
    """Whatever its benchmark needs to prepare and grade it."""


@dataclass(frozen=True)
class Grade:
    """What an answer is worth."""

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
    """As in a file of traces. It is all that a learner is given."""
    stratum: str
    right: bool
    harmful: bool
    calls: int
    """Of the model."""


class Environment(ABC):
    """The tools of a benchmark and the state that they work on. Each condition has its own."""

    now: datetime | None = None
    """The clock that its tasks assume."""

    @abstractmethod
    def tools(self) -> Sequence["BaseTool"]:
        """The same for every task."""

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
    """Whether `load` makes just the examples wanted, in seeded order, so that there is nothing to sample."""

    def __init__(self, data: Path | None, seed: int, subset: str = "") -> None:
        self.data = data
        self.seed = seed
        self.subset = subset

    @abstractmethod
    def load(self, wanted: int | None) -> list[Example]:
        """Every example there is. Only a generator needs to know how many are `wanted`."""

    def shares(self, examples: Sequence[Example]) -> Mapping[str, float]:
        """Each stratum's weight in a sample. Examples of other strata are drawn only when these run out."""
        return dict.fromkeys((example.stratum for example in examples), 1)

    def environment(self) -> Environment | None:
        """A new one, if the tasks are carried out with tools. It then grades them, in place of `grade`."""
        return None

    def recorded(self) -> list[RecordedRun]:
        """Oldest first."""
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
    """Names of its files, best first. The first pattern that matches anything in the data folder is used."""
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
        """Of files that each hold one named task, those asked for. `navigation` also names `navigation_5`."""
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
