"""What a procedure's calls and results were like in the runs that it reproduced. It declines anything else.

The guards stand outside the function, so they also hold for one that a model wrote or a person edited. They keep
values only as digests.
"""

import itertools
import math
import re
from collections import Counter, defaultdict
from collections.abc import Collection, Iterator, Sequence
from difflib import SequenceMatcher
from typing import Any

from pydantic import BaseModel

from evomagentic.skills.procedures.conditions import STATUS
from evomagentic.skills.procedures.instructions import thresholds
from evomagentic.skills.procedures.replay import NOT_MADE
from evomagentic.skills.procedures.results import (
    Path,
    as_moment,
    as_number,
    is_identifier,
    is_past,
    leaves,
    name_of,
    reports_failure,
    rows_of,
)
from evomagentic.skills.procedures.runs import Call, ToolRun, UserRequest, digest
from evomagentic.skills.procedures.selections import is_category
from evomagentic.skills.procedures.spans import has_words
from evomagentic.skills.procedures.vocabulary import QUALIFIERS

MARGIN = 2
"""An amount may be this many times the largest seen."""

_AMOUNT = re.compile(r"amount|total|price|cost|balance|value|sum|fee|quantity|qty|cents|charge|credit", re.IGNORECASE)
_STATE_WORD = re.compile(r"(?:[a-z]{3,}(?:ed|ing)|already|error|hold|fraud|lost|void|paid|sent)")
_KINDS = {"empty": "found nothing", "rows": "found something", "record": "gave a record", "text": "gave a text"}
_ENOUGH_TO_BE_CLOSED = 10
_TODAY, _THE_SUBJECTS = "(today)", "(the subject's)"


class ToolGuard(BaseModel, frozen=True):
    kinds: tuple[str, ...] = ()
    most_calls: int = 0
    texts: tuple[str, ...] = ()
    """Digests of the results that were plain text, without their numbers."""
    common_words: tuple[str, ...] | None = None
    """What those texts have in common, if they vary much."""
    fields: tuple[str, ...] = ()
    categories: dict[str, tuple[str, ...]] = {}
    """For each field that is like a status, digests of its values."""
    amounts: dict[str, tuple[float, float]] = {}
    """The least and the most that is allowed, for each numeric argument and each sum in a result."""
    full_page: int | None = None
    """With so many rows, there may be more that were not returned."""
    only_result: str | None = None
    """The digest of a look-up's rows, if they were always the same. A constant may have been worked out from them."""
    takes_first: bool = False
    """Only a result's first row was ever used."""


Guards = dict[str, ToolGuard]
Transcript = tuple[Sequence[Call], UserRequest]
"""A replay's calls, and its request."""


def guards_from(transcripts: Sequence[Transcript], all_runs: Sequence[ToolRun]) -> Guards:
    """`all_runs` include the failed ones, which show how much a look-up can return."""
    tools = {call.tool for calls, _ in transcripts for call in calls}
    return {tool: _guard(tool, transcripts, all_runs) for tool in sorted(tools)}


def _guard(tool: str, transcripts: Sequence[Transcript], all_runs: Sequence[ToolRun]) -> ToolGuard:
    uses = [(call, calls, request) for calls, request in transcripts for call in calls if call.tool == tool]
    values: dict[Path, list[Any]] = defaultdict(list)
    amounts: dict[str, list[float]] = defaultdict(list)
    for call, calls, request in uses:
        for path, value in _fields(call, calls, request):
            values[path].append(value)
        for name, amount in _amounts(call, calls):
            amounts[name].append(amount)
    texts = [_words(call) for call, _, _ in uses if isinstance(call.result, str)]
    lists = [(rows, _used_rows(call, calls)) for call, calls, _ in uses if (rows := rows_of(call.result))]
    results = {digest(call.result) for call, _, _ in uses}
    stated = Counter(limit for _, request in transcripts for limit in thresholds(request.instructions))
    limits = [limit for limit, runs in stated.items() if runs >= min(3, len(transcripts))]  # Not one customer's sum.
    most_calls = max(sum(call.tool == tool for call in calls) for calls, _ in transcripts)
    return ToolGuard(
        kinds=tuple(sorted({_kind(call.result) for call, _, _ in uses})),
        most_calls=most_calls,
        texts=tuple(sorted(set(map(digest, texts)))),
        common_words=_common_words(texts),
        fields=tuple(sorted(map(_label, values))),
        categories={
            _label(p): tuple(sorted(set(map(digest, seen)))) for p, seen in values.items() if _is_closed(p, seen)
        },
        amounts={name: _allowed(seen, limits) for name, seen in amounts.items()},
        full_page=_full_page(tool, all_runs) if lists or not uses[0][0].writes else None,
        only_result=results.pop()
        if len(results) == 1 and len(lists) == len(uses) > 1 and len(lists[0][0]) > 1
        else None,
        takes_first=all(used in ([], rows[:1]) for rows, used in lists) and any(len(r) > 1 and u for r, u in lists),
    )


def objection(guards: Guards, calls: Sequence[Call], request: UserRequest, complete: bool = True) -> str | None:
    """Why these calls, some of which may not have been made yet, are outside what was tested.

    Unless they are `complete`, look-ups are still to come, so the judgement of a full page waits.
    """
    for call in calls:
        if (guard := guards.get(call.tool)) is None:
            return f"no tested run called {call.tool}"
        if sum(other.tool == call.tool for other in calls) > MARGIN * guard.most_calls + 2:
            return f"it would call {call.tool} far more often than any tested run did"
        for name, amount in _amounts(call, calls):
            least, most = guard.amounts.get(name, (amount, amount))
            if not least <= amount <= most:
                return f"{amount:g} for {name.lstrip('.') or 'an amount'} is beyond any that it was tested on"
        if call.result is NOT_MADE:
            continue
        if reason := _unfamiliar(guard, call, calls, request) or (complete and _cut_off(guard, call, calls)):
            return f"{call.tool} {reason}"
    return None


def _unfamiliar(guard: ToolGuard, call: Call, calls: Sequence[Call], request: UserRequest) -> str | None:
    kind = _kind(call.result)
    if reports_failure(call.result) and (call.writes or kind == "record"):
        return "gave an error"
    if kind not in guard.kinds:
        return f"{_KINDS[kind]}, as it did in no tested run"
    if guard.only_result not in (None, digest(call.result)):
        return "gave other rows than in every tested run"
    if isinstance(call.result, str) and not _known_text(guard, _words(call)):
        return "gave a text unlike those of the tested runs"
    for path, value in _fields(call, calls, request):
        if (label := _label(path)) not in guard.fields and value:
            return f"gave a field, {label}, that no tested run had"
        if label in guard.categories and value != _TODAY and digest(value) not in guard.categories[label]:
            return f"gave a value for {label} that no tested run had"
    return None


def _cut_off(guard: ToolGuard, call: Call, calls: Sequence[Call]) -> str | None:
    """A full page does no harm if it is followed by the next, or if it is in order and only its first row counts."""
    rows, later = rows_of(call.result) or [], calls[calls.index(call) + 1 :]
    if guard.full_page is None or len(rows) < guard.full_page or call.writes:
        return None
    paged = any(other.tool == call.tool and _next_page(call, other) for other in calls if other is not call)
    only_counted = not _used_rows(call, calls) and not any(other.writes for other in later) and "empty" in guard.kinds
    if paged or only_counted or (guard.takes_first and _used_rows(call, calls) == rows[:1] and _in_order(rows)):
        return None
    return f"gave {len(rows)} rows, which may be only the first page"


def _next_page(call: Call, other: Call) -> bool:
    changed = [name for name in {*call.args, *other.args} if call.args.get(name) != other.args.get(name)]
    return len(changed) == 1 and bool(re.search("page|offset|cursor|token|after|skip|next|marker", changed[0].lower()))


def _in_order(rows: list[Any]) -> bool:
    for name in rows[0] if isinstance(rows[0], dict) else ():
        keys = [row.get(name) if isinstance(row, dict) else None for row in rows]
        if all(map(as_moment, keys)) and len(set(keys)) > 1 and sorted(keys, key=str) in (keys, keys[::-1]):
            return True
    return False


def _full_page(tool: str, runs: Sequence[ToolRun]) -> int:
    """The most rows ever seen, if that looks like a limit, and otherwise one more."""
    pages = {
        digest(c.args): (len(rows_of(c.result) or []), run.good) for run in runs for c in run.calls if c.tool == tool
    }
    sizes = Counter(size for size, _ in pages.values())
    most = max(sizes, default=0)
    unconfirmed = sum(size == most and not good for size, good in pages.values())
    piled_up = unconfirmed >= 3 and unconfirmed > sizes[most - 1]
    is_limit = most > 2 and (most % 5 == 0 or piled_up or (most, False) in pages.values())
    return most if is_limit else max(most + 1, 3)


def _kind(result: Any) -> str:
    if (rows := rows_of(result)) is not None:
        return "rows" if rows else "empty"
    return "record" if isinstance(result, dict) else "text"


def _used_rows(call: Call, calls: Sequence[Call]) -> list[Any]:
    """The rows that a later call took a value from which no other row has. A lone row counts as used."""
    rows = rows_of(call.result) or []
    if len(rows) <= 1:
        return rows
    given = {str(value) for later in calls[calls.index(call) + 1 :] for _, value in leaves(later.args, into_lists=True)}
    cells = [{(path, str(value)) for path, value in leaves(row) if str(value) in given} for row in rows]
    counts = Counter(itertools.chain(*cells))
    named = any(is_identifier(path) for path, _ in counts)
    unique = {cell for cell, count in counts.items() if count == 1 and (is_identifier(cell[0]) or not named)}
    return [row for row, own in zip(rows, cells, strict=True) if own & unique]


def records_used(call: Call, calls: Sequence[Call]) -> Iterator[tuple[Path, Any]]:
    """The fields of a result's record and of the rows that were used. Keys with digits are data, not fields."""
    if call.result is not NOT_MADE:
        for record in (call.result, *_used_rows(call, calls)):
            yield from (
                (path, value) for path, value in leaves(record) if path and not re.search(r"\d\d", _label(path))
            )


def fields_used(calls: Sequence[Call]) -> Iterator[tuple[str, Any]]:
    """Each field, as `tool.field`, of the records that were looked up and used."""
    for call in (call for call in calls if not call.writes):
        yield from ((f"{call.tool}.{_label(path)}", value) for path, value in records_used(call, calls))


def categories_in(calls: Sequence[Call]) -> list[tuple[str, str]]:
    """The short texts, such as a status, in the records that were looked up and used."""
    fields = [item for call in calls if not call.writes for item in records_used(call, calls)]
    return [(name_of(path), v) for path, v in fields if is_category(path, v) and isinstance(v, str) and v]


def _fields(call: Call, calls: Sequence[Call], request: UserRequest) -> Iterator[tuple[Path, Any]]:
    """A date counts only as past or to come, and one of today's not at all. An argument that is repeated is no news."""
    given = {str(value).casefold() for _, value in leaves(call.args, into_lists=True)}
    for path, value in records_used(call, calls):
        if is_identifier(path) or "@" in str(value) or re.search("customer|user|owner|account", name_of(path).lower()):
            value = _THE_SUBJECTS if _is_the_subjects(str(value), request) else value
        if (moment := as_moment(value)) is None:
            yield path, "(given)" if str(value).casefold() in given else value
        else:
            yield path, _TODAY if moment.date() == request.now.date() else is_past(value, request.now)


def _is_the_subjects(value: str, request: UserRequest) -> bool:
    """Where every record so far was the customer's own, another's is news."""
    return value == request.subject or (len(value) > 2 and any(has_words(text, value) for text in request.instructions))


def _is_closed(path: Path, seen: list[Any]) -> bool:
    """Whether a value not among those seen would be news."""
    if all(value == _THE_SUBJECTS for value in seen):
        return len(seen) > 1
    is_a_cursor = re.search("next|cursor|more", name_of(path)) and any(seen)
    if is_a_cursor or not all(is_category(path, value) for value in seen):
        return False
    counts = Counter(seen)
    settled = len(seen) >= _ENOUGH_TO_BE_CLOSED and min(counts.values()) > 1 and len(counts) <= 4
    return bool(STATUS.search(name_of(path))) or (len(counts) == 1 and len(seen) > 1) or settled


def _amounts(call: Call, calls: Sequence[Call]) -> Iterator[tuple[str, float]]:
    """A write's numbers, and the sums in what a look-up gave."""
    if call.writes:
        found = [(_label(p), v) for p, v in leaves(call.args, into_lists=True) if not is_identifier(p)]
    elif isinstance(call.result, str):
        found = [
            (".", sum.replace(",", "")) for sum in re.findall(r"(?<=[$€£])\d[\d,]*(?:\.\d+)?|\d+\.\d\d\b", call.result)
        ]
    else:
        found = [(f".{_label(p)}", v) for p, v in records_used(call, calls) if _AMOUNT.search(name_of(p))]
    yield from ((name, amount) for name, value in found if (amount := as_number(value)) is not None)


def _allowed(seen: Sequence[float], limits: Collection[float]) -> tuple[float, float]:
    """A margin round the amounts seen, which stops short of any limit that none of them has crossed."""
    above = [limit if limit in seen else math.nextafter(limit, -math.inf) for limit in limits if limit >= max(seen)]
    below = [limit if limit in seen else math.nextafter(limit, math.inf) for limit in limits if limit <= min(seen)]
    return max([_rounded(MARGIN * min(*seen, 0)), *below]), min([_rounded(MARGIN * max(*seen, 0)), *above])


def _rounded(amount: float) -> float:
    return float(f"{amount:.2g}")


def _label(path: Path) -> str:
    return ".".join(key for key in path if isinstance(key, str))


def _words(call: Call) -> list[str]:
    """A text result's words, without its numbers and the call's own arguments."""
    text = call.result[:2000]
    given = [str(value) for _, value in leaves(call.args, into_lists=True) if len(str(value)) > 2]
    for value in sorted(given, key=len, reverse=True):
        text = text.replace(value, " 0 ")
    return [word for word in re.findall(r"[\w@.'-]*\w", text.casefold()) if not re.search(r"\d|@", word)]


def _common_words(texts: list[list[str]]) -> tuple[str, ...] | None:
    distinct = list(dict.fromkeys(map(tuple, texts)))
    if len(distinct) < 3 or len(distinct) * 3 < len(texts):
        return None
    common = distinct[0]
    for other in distinct[1:]:
        blocks = SequenceMatcher(None, common, other, autojunk=False).get_matching_blocks()
        common = tuple(word for block in blocks for word in common[block.a : block.a + block.size])
    return common


def _known_text(guard: ToolGuard, words: list[str]) -> bool:
    """Where the texts varied, as by a name, a new one may vary too, but not by a word such as "not" or "cancelled"."""
    if digest(words) in guard.texts:
        return True
    remaining = iter(words)
    if not guard.common_words or not all(word in remaining for word in guard.common_words):
        return False
    others = Counter(words) - Counter(guard.common_words)
    return others.total() <= 6 and not any(word in QUALIFIERS or _STATE_WORD.fullmatch(word) for word in others)
