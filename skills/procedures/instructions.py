"""The instructions and tool schemas that a procedure was proven under. A change takes it out of service."""

import re
from collections import defaultdict
from collections.abc import Mapping, Sequence
from functools import lru_cache

from pydantic import BaseModel

from evomagentic.core.tool_spec import ToolSpec
from evomagentic.skills.procedures.mentions import mentions_in
from evomagentic.skills.procedures.runs import ToolRun, UserRequest, digest
from evomagentic.skills.procedures.vocabulary import QUALIFIERS, words_in

_TELLS_THE_TIME = re.compile(
    r"\W*(?:the )?(?:today|it is|it's|now|current (?:date|time|day)|date|time)\b", re.IGNORECASE
)
_PARTICULARS = re.compile(r"\S+@\S+|(?<=\s)[A-Z][a-z]+|(?<![$€£\w.,])[\w-]*\d[\w-]*")
_DEMANDS = QUALIFIERS | {"must", "always", "should", "need", "needs", "so"}
_VARIES = 3
_SETS_A_LIMIT = re.compile(
    r"[$€£¥<>]|\b(?:over|above|under|below|than|exceed\w*|up to|at (?:least|most)|or (?:more|less)"
    r"|max(?:imum)?|min(?:imum)?|limit\w*)\b",
    re.IGNORECASE,
)
_QUANTITY = re.compile(
    r"(?<![\w.,])(\d+(?:[,.]\d{3})*)(?:[.,](\d\d?))?"
    r"(?!\w|[.,]\d|\s*(?:%|(?:minute|hour|day|week|month|year|word)s?\b))"
)


class Circumstances(BaseModel, frozen=True):
    """Digests of sentences and of schemas, so it holds nobody's words."""

    known: frozenset[str] = frozenset()
    """The sentences that were in force in enough runs. One that names the customer counts for any name."""
    required: frozenset[str] = frozenset()
    """Those that were in force in all the latest runs."""
    imported: bool = False
    """It was learned from another app's traces, so a host that gives no instructions at all has changed none."""
    schemas: dict[str, frozenset[str]] = {}

    @classmethod
    def of(cls, runs: Sequence[ToolRun], needed: int) -> "Circumstances":
        """From the distinct runs that it reproduced, oldest first, of which it needs so many."""
        counts: dict[str, int] = defaultdict(int)
        fillings: dict[str, set[str]] = defaultdict(set)
        schemas: dict[str, list[str]] = defaultdict(list)
        for run in runs:
            for exact, general in sentences(run.request).items():
                counts[exact] += 1
                counts[general] += general != exact
                fillings[general].add(exact)
            for name, tool in run.tools.items():
                schemas[name].append(schema_digest(tool))
        varying = {one for one, seen in fillings.items() if len(seen) >= _VARIES and len(seen) * 2 >= counts[one]}
        known = {
            one
            for one, count in counts.items()
            if count >= needed and (one in varying or one not in fillings or one in fillings[one])
        }
        latest = [{*found, *found.values()} for found in (sentences(run.request) for run in runs[-needed:])]
        return cls(
            known=frozenset(known),
            required=frozenset(known.intersection(*latest)),
            imported=any(run.imported for run in runs),
            schemas={
                name: frozenset(s for s in seen if seen.count(s) >= min(needed, len(seen)))
                for name, seen in schemas.items()
            },
        )

    def objection(self, request: UserRequest, tools: Mapping[str, ToolSpec]) -> str | None:
        for name, tool in tools.items():
            if name in self.schemas and schema_digest(tool) not in self.schemas[name]:
                return f"the schema of {name} has changed since it was proven"
        found = sentences(request)
        if any(exact not in self.known and general not in self.known for exact, general in found.items()):
            return "there is an instruction or a rule that it was not proven under"
        if (found or not self.imported) and not self.required <= {*found, *found.values()}:
            return "an instruction that it was proven under is gone"
        return None


def sentences(request: UserRequest) -> dict[str, str]:
    """The digest of each sentence, with that of the sentence without its names and ids. The clock is left out."""
    found = {}
    for sentence in _split(request.instructions):
        sentence = sentence.replace(request.subject, "0") if request.subject and len(request.subject) > 2 else sentence
        found[digest(sentence)] = digest(re.sub(r"#(?: #)+", "#", _PARTICULARS.sub("#", sentence)))
    return found


@lru_cache(maxsize=64)
def thresholds(instructions: tuple[str, ...]) -> frozenset[float]:
    """The amounts at which the instructions may call for something else, as in "over $100". Each is also in cents."""
    found = (
        match
        for sentence in _split(instructions)
        if _SETS_A_LIMIT.search(sentence)
        for match in _QUANTITY.findall(sentence)
    )
    amounts = {float(f"{re.sub('[,.]', '', whole)}.{part or 0}") for whole, part in found}
    return frozenset(amounts | {round(100 * amount) for amount in amounts})


def _split(instructions: Sequence[str]) -> list[str]:
    parts = (" ".join(part.split()) for text in instructions for part in re.split(r"(?<=[.!?])\s+|\n", text))
    return [sentence for sentence in parts if sentence and not _tells_the_time(sentence)]


def _tells_the_time(sentence: str) -> bool:
    words = words_in(sentence)
    dated = any(mention.kind in ("date", "time") for mention in mentions_in(sentence)) or re.search(
        r"\d{4}-\d\d", sentence
    )
    plain = [word for word in words if word.isalpha()]
    return (
        bool(_TELLS_THE_TIME.match(sentence) and dated and re.search(r"\d", sentence))
        and len(plain) <= 12
        and not _DEMANDS & {*plain[1:]} - {"now"}
    )


def schema_digest(tool: ToolSpec) -> str:
    return digest(tool.parameters)
