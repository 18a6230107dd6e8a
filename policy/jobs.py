"""Group runs into jobs. A job's runs had the same instructions, tools and earlier messages.

What is learned in one job is served in no other, so a change to the instructions or the tools starts a new one. Today's
date in a prompt is not a change, and nor is a name or a number that has been seen to vary from run to run.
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
"""A slot in a prompt counts as varying once it has had this many different values within this many days."""
_WORD = re.compile(r"[^\s,]+")
_MARKS = re.compile(r"\0(?:[ ,]+\0)*")


def digest(*parts: Any) -> str:
    return hashlib.sha256(json.dumps(parts, sort_keys=True, default=str).encode()).hexdigest()[:20]


def agent_of(trace: Trace) -> str:
    """An id for the agent, made from its tools' names. It stays the same when the instructions change."""
    return digest(sorted(tool.name for tool in trace.tools), trace.output_schema is not None)


class Prompt:
    """What the model was told before a request, split into fixed text and slots that hold names and numbers."""

    def __init__(self, trace: Trace) -> None:
        text, self._values = _split("\n".join(trace.instructions), trace.time.date())
        tools = {tool.name: (tool.description, tool.parameters) for tool in trace.tools}
        self._shape = digest(text, tools, trace.output_schema)
        self._history = digest([(message.role, message.text) for message in trace.history])
        self._day, self._opens = trace.time.toordinal(), not trace.history

    def job(self, varying: Sequence[int]) -> str:
        """The job's name: a hash of the prompt without the `varying` slots, followed by those slots' indexes.

        Earlier messages are hashed too. So fixed few-shot examples make one job, and a conversation's turns share none.
        """
        fixed = [value for place, value in enumerate(self._values) if place not in varying]
        return ".".join([digest(self._shape, fixed, self._history), *map(str, varying)])

    def fits(self, job: str) -> bool:
        """Whether this prompt belongs to a job."""
        return self.job([int(place) for place in job.split(".")[1:]]) == job

    def note(self, connection: Connection, namespace: str) -> str:
        """Record the slots' values, if this is a conversation's first request, and return the prompt's job."""
        if not (self._values and self._opens):
            return self.job(())
        key = {"namespace": namespace, "shape": self._shape}
        before = connection.scalar(select(policy_prompts.c.seen).filter_by(**key)) or [{} for _ in self._values]
        seen = [self._updated_days(value, days) for value, days in zip(self._values, before, strict=True)]
        if seen != before:
            connection.execute(delete(policy_prompts).filter_by(**key))
            connection.execute(insert(policy_prompts).values(**key, seen=seen))
        return self.job([place for place, days in enumerate(seen) if days is None])

    def _updated_days(self, value: str, days: dict[str, int] | None) -> dict[str, int] | None:
        """Add a value to one slot's recent values, which map to the day last seen. None once the slot varies.

        A value is stored as a hash too short to identify a name.
        """
        if days is None:
            return None
        recent = {key: day for key, day in days.items() if abs(self._day - day) <= _WITHIN_DAYS}
        recent[str(zlib.crc32(value.encode(errors="replace")) % 1000)] = self._day
        return None if len(recent) >= _VARIES else recent


@lru_cache(maxsize=32)
def _split(instructions: str, today: date) -> tuple[str, tuple[str, ...]]:
    """Replace each run of capitalised words, numbers and addresses with a slot. Return the text and the values."""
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
    """Whether a value holds today's date, give or take a day, since the prompt may use another time zone."""
    numbers = {int(number) for number in re.findall(r"\d{1,4}", value)}
    return any({(day := today + timedelta(days)).year, day.day} <= numbers for days in (-1, 0, 1))
