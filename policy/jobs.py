"""Tell which runs are the same job: those in which the model was told the same things before the request.

What is learned of one job holds for no other, so a change to the instructions or the tools starts a new one. A
prompt's date does not count as a change, and nor does a name or a number that has been seen to vary from run to run.
"""

import hashlib
import json
import re
import zlib
from collections.abc import Sequence
from datetime import date, timedelta
from functools import lru_cache
from typing import Any

from sqlalchemy import Connection, delete, insert, select

from evomagentic.backends.storage.tables import policy_prompts
from evomagentic.core.redaction import redact
from evomagentic.core.trace import Trace

_VARIES, _WITHIN_DAYS = 10, 3
"""A value varies once it has been so many different things within so many days."""
_WORD = re.compile(r"[^\s,]+")
_MARKS = re.compile(r"\0(?:[ ,]+\0)*")


def digest(*parts: Any) -> str:
    return hashlib.sha256(json.dumps(parts, sort_keys=True, default=str).encode()).hexdigest()[:20]


def agent_of(trace: Trace) -> str:
    """Names an agent by its tools' names, whatever it is told."""
    return digest(sorted(tool.name for tool in trace.tools), trace.output_schema is not None)


class Prompt:
    """What the model is told, as a shape and the names and numbers that fill it."""

    def __init__(self, trace: Trace) -> None:
        text, self._values = _split("\n".join(trace.instructions), trace.time.date())
        tools = {tool.name: (tool.description, tool.parameters) for tool in trace.tools}
        self._shape = digest(text, tools, trace.output_schema)
        self._history = digest([(message.role, message.text) for message in trace.history])
        self._day, self._opens = trace.time.toordinal(), not trace.history

    def job(self, varying: Sequence[int]) -> str:
        """Earlier messages are part of it. So fixed examples make one job, and a conversation's turns make none."""
        fixed = [value for place, value in enumerate(self._values) if place not in varying]
        return ".".join([digest(self._shape, fixed, self._history), *map(str, varying)])

    def fits(self, job: str) -> bool:
        """A job's name ends with the places that vary in it."""
        return self.job([int(place) for place in job.split(".")[1:]]) == job

    def note(self, connection: Connection, namespace: str) -> str:
        """Return the job. The values are recorded once for each conversation, at its first request."""
        if not (self._values and self._opens):
            return self.job(())
        key = {"namespace": namespace, "shape": self._shape}
        before = connection.scalar(select(policy_prompts.c.seen).filter_by(**key)) or [{} for _ in self._values]
        seen = [self._with(value, days) for value, days in zip(self._values, before, strict=True)]
        if seen != before:
            connection.execute(delete(policy_prompts).filter_by(**key))
            connection.execute(insert(policy_prompts).values(**key, seen=seen))
        return self.job([place for place, days in enumerate(seen) if days is None])

    def _with(self, value: str, days: dict[str, int] | None) -> dict[str, int] | None:
        """For one place, the day of each recent value, under a hash too short to tell a name. None if it varies."""
        if days is None:
            return None
        recent = {key: day for key, day in days.items() if abs(self._day - day) <= _WITHIN_DAYS}
        recent[str(zlib.crc32(value.encode(errors="replace")) % 1000)] = self._day
        return None if len(recent) >= _VARIES else recent


@lru_cache(maxsize=32)
def _split(instructions: str, today: date) -> tuple[str, tuple[str, ...]]:
    """The text with a mark for each run of capitalised words, numbers and addresses; and what the marks stand for."""
    text, words = redact(instructions).replace("\0", ""), []

    def marked(match: re.Match[str]) -> str:
        word = match[0]
        if not (word[0].isupper() or "@" in word or any(map(str.isdigit, word))):
            return word
        words.append(word)
        return "\0"

    shape, unused = _WORD.sub(marked, text), iter(words)
    values = (" ".join(next(unused) for _ in range(run.count("\0"))) for run in _MARKS.findall(shape))
    return _MARKS.sub("\0", shape), tuple("" if _is_today(value, today) else value for value in values)


def _is_today(value: str, today: date) -> bool:
    """Give or take a day, since the prompt may be in another time zone."""
    numbers = {int(number) for number in re.findall(r"\d{1,4}", value)}
    return any({(day := today + timedelta(days)).year, day.day} <= numbers for days in (-1, 0, 1))
