"""The run that a note was written on: it limits where the note applies, and is shown with it."""

import json
import re

from pydantic import BaseModel

from evomagentic.core.clipping import one_line
from evomagentic.core.episode import Episode
from evomagentic.core.trace import Trace
from evomagentic.core.words import borrowed_words

_LONGEST_TASK, _MOST_FILES = 160, 3
_CALENDAR = (
    "January|February|March|April|May|June|July|August|September|October|November|December"
    "|(?:Mon|Tues|Wednes|Thurs|Fri|Satur|Sun)day"
)
_PERSONAL = re.compile(
    rf"""
    (?<![\w.+-])[\w.+-]{{1,64}}@[\w.-]+              # an e-mail address
    | \b(?!(?:19|20)\d\d\b)\w{{0,20}}\d{{4}}\w*      # a long number that is not a year
    | (?<=[\w,][ ])(?!(?:{_CALENDAR})\b)[A-Z][^\W\dA-Z_]+  # a name within a sentence
    """,
    re.VERBOSE,
)


class NoteOrigin(BaseModel, frozen=True):
    """What is kept with a note of the run that it was written on."""

    layout: str
    """The digest of the run's files. See `TaskTypeMatch.layout`."""
    task: str = ""
    """The start of the task. This and `files` are shown only to the run's own subject."""
    files: tuple[str, ...] = ()
    personal: tuple[str, ...] = ()
    """The names and numbers that the note repeats from a caller's run, which keep it from other callers."""

    @classmethod
    def of(cls, note: str, episode: Episode, trace: Trace | None, by_operator: bool) -> "NoteOrigin":
        said = [episode.task]
        if trace:
            said += [message.text for message in trace.history]
            said += [f"{json.dumps(call.args, ensure_ascii=False)} {call.result}" for call in trace.calls]
        personal = "" if by_operator else " ".join(_PERSONAL.findall("\n".join(said)))
        return cls(
            layout=episode.typing.layout,
            task=one_line(episode.task, _LONGEST_TASK),
            files=tuple(line.partition(": ")[0] for line in episode.typing.inputs if ": " in line)[:_MOST_FILES],
            personal=tuple(sorted(borrowed_words(note, personal))),
        )
