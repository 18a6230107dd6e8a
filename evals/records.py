"""What an evaluation stores: one manifest, and one record for each task under each condition."""

import os
from datetime import datetime
from pathlib import Path
from typing import Any, BinaryIO, Literal

from pydantic import BaseModel, ValidationError

from evomagentic.backends.folders import write_whole
from evomagentic.core.errors import InputError
from evomagentic.core.usage import Usage

FORMAT = 1
MANIFEST = "manifest.json"
RECORDS = "records.jsonl"
BASELINE = "c0"

Phase = Literal["stream", "held_out"]


class Section(BaseModel, frozen=True):
    """One part of a transcript: a ledger, a turn or a verdict."""

    title: str
    text: str


class Record(BaseModel):
    """One task under one condition. Records with the same repeat, phase and position are of the same task."""

    condition: str
    repeat: int = 0
    phase: Phase = "stream"
    position: int
    benchmark: str
    id: str
    stratum: str = ""
    task: str
    answer: str = ""
    expected: str = ""
    """The answer key as text, for readers of the report."""
    correct: bool | None = None
    """None when the task could not be graded."""
    score: float | None = None
    """The benchmark's own metric, from 0 to 1. It differs from `correct` where there is partial credit."""
    harmful: bool | None = None
    """For a task with tools: the run changed something, and is not right."""
    achievements: dict[str, bool] = {}
    """For an episode of a game: whether each achievement was unlocked."""
    note: str = ""
    """What the grader had to say, such as why the task is ungraded."""
    status: str = "done"
    reason: str = ""
    failure: Literal["crash", "format"] | None = None
    """A crash, or a reply that a peer could not parse. Either counts as wrong."""
    learner_crash: str = ""
    """The error of a learner that crashed on this task. The result then says nothing of that learner."""
    steps: int = 0
    usage: Usage = Usage()
    learning_usage: Usage = Usage()
    seconds: float = 0.0
    """Wall time. It is no measure of speed when `replayed_calls` is above 0."""
    replayed_calls: int = 0
    """Calls that the response cache answered. Their tokens are counted in `usage`."""
    interventions: dict[str, int] = {}
    """How often each learner changed this run."""
    feedback_given: bool = False
    learned: bool = False
    """Whether the condition has learned from the task. The record is stored before the condition sees the key."""
    run_id: str | None = None
    transcript: list[Section] = []

    @property
    def key(self) -> tuple[str, int, Phase, int]:
        return self.condition, self.repeat, self.phase, self.position


class Sample(BaseModel):
    """The tasks of one repeat, in order, as `benchmark/id`."""

    seed: int
    stream: list[str]
    held_out: list[str] = []
    digest: str = ""
    """A hash of the tasks' texts and keys, so that changed data is noticed."""


class RecordedFigures(BaseModel):
    """Totals over some of the recorded runs that a benchmark ships."""

    runs: int = 0
    right: float = 0
    harmful: float = 0
    calls: float = 0


class Manifest(BaseModel):
    """All that is needed to run an evaluation again."""

    format: int = FORMAT
    created: str
    benchmark: str
    conditions: list[str]
    model: str
    feedback_rate: float = 1.0
    samples: list[Sample]
    now: datetime | None = None
    """The clock of every run, so that cached replies and a resumed evaluation hold on a later day."""
    recorded: dict[str, RecordedFigures] = {}
    """The totals of the benchmark's recorded runs, by stratum."""
    settings: dict[str, Any] = {}
    versions: dict[str, str] = {}
    code: dict[str, str] = {}
    """For each condition of the user's own, a digest of its source."""
    machine: str = ""


def read_manifest(folder: Path) -> Manifest:
    path = folder / MANIFEST
    if not path.is_file():
        raise InputError(f"{folder} holds no evaluation: it has no {MANIFEST}. Name the folder given to eval --out.")
    try:
        manifest = Manifest.model_validate_json(path.read_text(encoding="utf-8-sig"))
    except (ValidationError, UnicodeDecodeError) as error:
        raise InputError(f"{path} is damaged: {error}") from error
    if manifest.format > FORMAT:
        raise InputError(f"{folder} was written by a newer evomagentic (format {manifest.format}). Upgrade to read it.")
    return manifest


def write_manifest(folder: Path, manifest: Manifest) -> None:
    write_whole(folder / MANIFEST, manifest.model_dump_json(indent=1))


def read_records(folder: Path) -> list[Record]:
    """The latest record of each task. A last line that a crash cut short is not a record."""
    path = folder / RECORDS
    if not path.is_file():
        return []
    records = {}
    lines = path.read_bytes().removeprefix(b"\xef\xbb\xbf").split(b"\n")
    for number, line in enumerate(lines, 1):
        if not line.strip():
            continue
        try:
            record = Record.model_validate_json(line)
        except ValidationError as error:
            if number == len(lines):
                break
            raise InputError(f"Line {number} of {path} is damaged. Delete that line to run its task again.") from error
        records[record.key] = record
    return list(records.values())


def drop_records(folder: Path, condition: str, keep_in: Path) -> None:
    """Move one condition's records to another folder."""
    records = read_records(folder)
    for record in (record for record in records if record.condition == condition):
        append_record(keep_in, record)
    write_whole(folder / RECORDS, "".join(f"{r.model_dump_json()}\n" for r in records if r.condition != condition))


def append_record(folder: Path, record: Record) -> None:
    """Add a record durably. It replaces any earlier one of the same task."""
    with (folder / RECORDS).open("a+b") as file:
        if file.tell() and not _ends_with_newline(file):
            file.seek(0)
            whole, _, last = file.read().rpartition(b"\n")
            if _is_record(last):
                file.write(b"\n")
            else:
                file.truncate(len(whole) + 1 if whole else 0)
        file.write(record.model_dump_json().encode() + b"\n")
        file.flush()
        os.fsync(file.fileno())


def _ends_with_newline(file: BinaryIO) -> bool:
    file.seek(-1, os.SEEK_END)
    return file.read(1) == b"\n"


def _is_record(line: bytes) -> bool:
    try:
        Record.model_validate_json(line)
    except ValidationError:
        return False
    return True
