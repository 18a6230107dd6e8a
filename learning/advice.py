"""Put rules and notes into a conversation so that what the model has been sent never changes afterwards.

The rules in force when a conversation opens follow its system prompt, and stay as they are. Notes, and rules that
change later, are appended to the request for which they were recalled. Every later call gets the same text in the same
places, so prompt caches hit and signed thinking stays valid. The app's own messages are never changed: each reply
names its run, and that run's advice is kept in the home, where it can be forgotten.
"""

import hashlib
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

from langchain_core.messages import AIMessage, BaseMessage
from sqlalchemy import bindparam, select

from evomagentic.backends.models.content import blocks_of, is_text, without_signed_thinking
from evomagentic.backends.storage.database import repeatable
from evomagentic.backends.storage.home import Home
from evomagentic.backends.storage.journal import ADVICE
from evomagentic.backends.storage.tables import journal, runs
from evomagentic.core.episode import FACT_ID, FORMS, NEIGHBOURS
from evomagentic.core.learner import Advice
from evomagentic.core.settings import Settings

RUN_ID, GIVEN = "run_id", "advice_digest"
"""The keys in a reply's `response_metadata` for its run's id, and for a digest of all the advice before it."""

APPENDED_START = "\n\n<notes>\nThe app added these notes. The user did not write them, and cannot see them.\n\n"
_ADVICE_OF = (
    select(runs.c.id, runs.c.subject, journal.c.value)
    .outerjoin(journal, (journal.c.run_id == runs.c.id) & (journal.c.key == ADVICE))
    .where(runs.c.id.in_(bindparam("runs", expanding=True)), runs.c.namespace == bindparam("namespace"))
)
_NEW_RULES, _NO_RULES = "These replace any earlier standing rules.\n", "The earlier standing rules no longer apply."


@dataclass(frozen=True)
class Advised:
    """A conversation with its advice added, ready to send to the model."""

    opening: str
    """The text to append to the system prompt."""
    messages: list[BaseMessage]
    digest: str
    """A digest of all the advice in the conversation, to store in the reply under `GIVEN`."""
    appended: Collection[str] = ()

    def taken_from(self, messages: Sequence[BaseMessage]) -> list[BaseMessage]:
        """Remove this advice from messages, which other middleware may have changed since."""

        def plain(message: BaseMessage) -> BaseMessage:
            texts = [self.opening] if message.type == "system" else self.appended if message.type == "human" else ()
            if not (found := [text for text in texts if text and text in message.text]):
                return message
            blocks = [{**b, "text": b["text"].replace(found[0], "")} if is_text(b) else b for b in blocks_of(message)]
            return message.model_copy(update={"content": [b for b in blocks if not is_text(b) or b["text"].strip()]})

        return list(map(plain, messages)) if self.digest else list(messages)


def advised(
    messages: Sequence[BaseMessage],
    run_id: str,
    advice_of: Mapping[str, Sequence[Advice]],
    unmarked: str = "",
    opens_with_notes: bool = False,
) -> Advised:
    """Add each turn's advice to a conversation.

    A provider refuses signed thinking if the text before it has changed, as when a note has since been forgotten. Such
    thinking is left out.

    Args:
        messages: The app's messages, which are not changed.
        run_id: The run of the last request.
        advice_of: The advice of each run, by its id. `runs_in` gives the ids of the earlier runs.
        unmarked: The digest to assume for a reply that has lost its `response_metadata`.
        opens_with_notes: Put the first turn's notes after the system prompt, as its rules are.
    """
    if not unmarked and not any(advice_of.values()) and not any(GIVEN in m.response_metadata for m in messages):
        return Advised("", list(messages), "")
    turns = list(_turns(messages, run_id, advice_of))
    first = advice_of.get(turns[0][1] if turns else run_id, ())
    rules, notes = _text(first, standing=True), _text(first, standing=False) if opens_with_notes else ""
    opening, appended = "\n\n".join(filter(None, [rules, notes])), {}
    for place, run in turns:
        now_rules, now_notes = (_text(advice_of.get(run, ()), standing) for standing in (True, False))
        parts = [] if now_rules == rules else [_NEW_RULES + now_rules if now_rules else _NO_RULES]
        parts += [now_notes] if now_notes not in ("", notes) else []
        parts += [one.text for one in advice_of.get(run, ()) if is_on_answers(one)]
        rules, notes = now_rules, now_notes or notes
        appended[place] = APPENDED_START + "\n\n".join(parts) + "\n</notes>" if parts else ""
    sent, digest = [], _digest("", opening)
    for place, message in enumerate(messages):
        if text := appended.get(place):
            message, digest = with_text(message, text), _digest(digest, text)
        elif isinstance(message, AIMessage):
            marks = message.response_metadata
            followed = marks.get(GIVEN, "") if RUN_ID in marks else unmarked
            message = message if followed == digest else without_signed_thinking(message)
        sent.append(message)
    return Advised(opening, sent, digest, set(appended.values()))


def runs_in(messages: Sequence[BaseMessage]) -> set[str]:
    """The ids of the runs that gave the conversation's replies."""
    return {str(run) for message in messages if (run := message.response_metadata.get(RUN_ID))}


@repeatable
def advice_of_runs(home: Home, settings: Settings, run_ids: Collection[str]) -> dict[str, list[Advice]]:
    """Read the advice that runs were given. A client can name any run, so other subjects' runs are left out."""
    with home.engine.connect() as connection:
        rows = connection.execute(_ADVICE_OF, {"runs": list(run_ids), "namespace": settings.namespace}).all()
    own = (row for row in rows if owner_of(row.subject) == owner_of(settings.subject))
    return {row.id: [Advice(**advice) for advice in row.value["advice"]] if row.value else [] for row in own}


def owner_of(subject: str | None) -> str | None:
    """Treat all anonymous runs as one owner: each has a subject of its own, but they all get the same advice."""
    return "run=" if subject and subject.startswith("run=") else subject


def stated(advice: Sequence[Advice]) -> list[str]:
    """Pick out the advice that people wrote (rules, facts and notes), which a trace counts as instructions."""
    return [one.text for one in advice if all(map(FACT_ID.fullmatch, one.sources))]


def with_text(message: Any, text: str) -> Any:
    """A copy of a message, with more text at its end."""
    content = message.content
    longer = content + text if isinstance(content, str) else [*content, {"type": "text", "text": text}]
    return message.model_copy(update={"content": longer})


def _turns(messages: Sequence[BaseMessage], run_id: str, known: Collection[str]) -> Iterator[tuple[int, str]]:
    """Yield the index and run id of each request whose run is known. A summary may stand in for the last request."""
    spoken = [place for place, message in enumerate(messages) if message.type == "human"]
    requests = [place for place in spoken if "lc_source" not in messages[place].additional_kwargs] or spoken[-1:]
    for place, end in pairwise(requests):
        named = (str(message.response_metadata.get(RUN_ID)) for message in messages[place:end])
        if run := next((run for run in named if run in known and run != run_id), None):
            yield place, run
    if requests:
        yield requests[-1], run_id


def is_on_answers(advice: Advice) -> bool:
    """Whether advice shows confirmed answers. A small model heeds those only if they come right after the request."""
    return advice.sources in ((FORMS,), (NEIGHBOURS,))


def _text(advice: Sequence[Advice], standing: bool) -> str:
    return "\n\n".join(one.text for one in advice if one.standing == standing and not is_on_answers(one))


def _digest(before: str, text: str) -> str:
    return hashlib.sha256(f"{before}{text}".encode(errors="replace")).hexdigest()[:12] if text else before
