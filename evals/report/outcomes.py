"""How a record counts, and how records are grouped."""

from collections.abc import Callable, Hashable, Iterable
from typing import Literal, TypeVar

from evomagentic.evals.records import Record

WINDOW = 10
"""Tasks in the rolling success rate, and the fewest that a trend is drawn through."""

Grade = Literal["correct", "wrong", "crash", "format", "ungraded"]
Key = TypeVar("Key", bound=Hashable)


def grade(record: Record) -> Grade:
    if record.failure:
        return record.failure
    if record.correct is None:
        return "ungraded"
    return "correct" if record.correct else "wrong"


def graded(records: Iterable[Record]) -> list[Record]:
    return [record for record in records if grade(record) != "ungraded"]


def success(record: Record) -> int:
    return int(grade(record) == "correct")


def reward(record: Record) -> float:
    """The benchmark's own score of a graded record. A failure earns nothing."""
    return success(record) if record.failure or record.score is None else record.score


def grouped(records: Iterable[Record], key: Callable[[Record], Key]) -> dict[Key, list[Record]]:
    groups: dict[Key, list[Record]] = {}
    for record in records:
        groups.setdefault(key(record), []).append(record)
    return groups


def by_task(records: Iterable[Record]) -> list[list[Record]]:
    """The runs of each distinct task, whichever repeat and position they had."""
    return list(grouped(records, lambda record: (record.benchmark, record.id)).values())


def by_place(records: Iterable[Record]) -> list[list[Record]]:
    """One condition's first task of every repeat, then its second, and so on."""
    repeats = grouped(sorted(records, key=lambda record: record.key), lambda record: record.repeat).values()
    longest = max(map(len, repeats), default=0)
    return [[stream[place] for stream in repeats if place < len(stream)] for place in range(longest)]
