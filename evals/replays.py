"""Benchmarks that replay recorded data through one learner, and report figures in place of comparing conditions.

To add one, write a function from a `Replay` to a list of `Figure`s, and name it in `REPLAYS`.
"""

import tempfile
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from pkgutil import resolve_name

from pydantic import BaseModel, TypeAdapter

from evomagentic.core.settings import ON_THIS_MACHINE, Settings
from evomagentic.evals.report.statistics import proportion

REPLAYS = {
    "banking77-decisions": "evomagentic.evals.policy_replays:decisions",
    "conversations": "evomagentic.evals.conversations:measure",
    "routellm": "evomagentic.evals.policy_replays:routing",
}
"""Each name, with its function as `module:name`."""

FIGURES = "figures.json"


@dataclass(frozen=True)
class Replay:
    """The options that `eval` was given for a replay."""

    subset: str
    """What follows the colon in the benchmark's name."""
    data: Path | None
    settings: Settings
    """The user's settings, with an empty temporary home."""
    folder: Path
    """The `--out` folder, for plots and other files to keep."""
    n: int | None
    seeds: Sequence[int]
    say: Callable[[str], None]


class Figure(BaseModel, frozen=True):
    """One measured value. Without a unit it is a share."""

    group: str
    """The title of the table that shows it."""
    name: str
    value: float
    low: float | None = None
    high: float | None = None
    of: int | None = None
    """The size of the sample."""
    unit: str = ""

    @classmethod
    def share(cls, group: str, name: str, count: int, of: int) -> "Figure":
        """A share of independent trials, with Wilson's 95% interval."""
        if not of:
            return cls(group=group, name=name, value=0, of=0)
        estimate = proportion([[1]] * count + [[0]] * (of - count))
        return cls(group=group, name=name, of=of, **estimate.model_dump())

    def cells(self) -> tuple[str, str, str, str]:
        def shown(value: float) -> str:
            return f"{value:,.1f} {self.unit}" if self.unit else f"{value:.1%}"

        interval = "" if self.low is None or self.high is None else f"{shown(self.low)} to {shown(self.high)}"
        return self.name, "-" if self.of == 0 else shown(self.value), interval, f"{self.of:,}" if self.of else ""


_AS_JSON = TypeAdapter(list[Figure])


def replay_named(spec: str) -> str | None:
    return REPLAYS.get(spec.partition(":")[0].lower())


def run_replay(
    spec: str,
    data: Path | None,
    settings: Settings,
    folder: Path,
    n: int | None,
    seeds: Sequence[int],
    say: Callable[[str], None],
) -> list[Figure]:
    """Run the benchmark, and keep its figures in the folder."""
    measure: Callable[[Replay], list[Figure]] = resolve_name(replay_named(spec) or "")
    with tempfile.TemporaryDirectory(prefix="evomagentic-", ignore_cleanup_errors=True) as home:
        settings = settings.model_copy(update={**ON_THIS_MACHINE, "home": Path(home), "frozen": False})
        figures = measure(Replay(spec.partition(":")[2], data, settings, folder, n, seeds, say))
    (folder / FIGURES).write_bytes(_AS_JSON.dump_json(figures, indent=1))
    return figures


def read_figures(folder: Path) -> list[Figure] | None:
    return _AS_JSON.validate_json((folder / FIGURES).read_bytes()) if (folder / FIGURES).is_file() else None
