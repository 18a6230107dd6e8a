import pytest

from evomagentic.evals.records import Manifest, Record, Sample

GRADES = {
    "1": {"correct": True},
    "0": {"correct": False},
    "?": {},
    "!": {"failure": "crash", "reason": "KeyError: 'speaker'"},
    "F": {"failure": "format"},
}


@pytest.fixture
def runs():
    """One record for each letter: 1 right, 0 wrong, ? ungraded, ! crashed, F a format failure."""

    def make(condition, grades, start=0, **fields):
        return [
            Record(
                **{"benchmark": "gsm8k", "id": f"t{position}", "task": f"Task {position}"} | GRADES[grade] | fields,
                condition=condition,
                position=position,
            )
            for position, grade in enumerate(grades, start)
        ]

    return make


@pytest.fixture
def manifest_for():
    """The manifest of a finished evaluation with these records."""

    def make(records, **fields):
        def names(repeat, phase):
            tasks = {r.position: f"{r.benchmark}/{r.id}" for r in records if (r.repeat, r.phase) == (repeat, phase)}
            return list(tasks.values())

        repeats = sorted({record.repeat for record in records})
        defaults = {
            "created": "2026-01-05",
            "benchmark": "gsm8k",
            "model": "scripted",
            "conditions": list(dict.fromkeys(record.condition for record in records)),
            "samples": [Sample(seed=n, stream=names(n, "stream"), held_out=names(n, "held_out")) for n in repeats],
        }
        return Manifest(**defaults | fields)

    return make
