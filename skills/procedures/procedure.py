"""What is kept of a procedure beside its code: the requests that it takes, its guards, and its standing."""

from dataclasses import dataclass
from typing import Literal

from pydantic import BaseModel

from evomagentic.skills.procedures import guards
from evomagentic.skills.procedures.guards import Guards
from evomagentic.skills.procedures.instructions import Circumstances
from evomagentic.skills.procedures.replay import Replay
from evomagentic.skills.procedures.runs import UserRequest
from evomagentic.skills.procedures.spans import has_words
from evomagentic.skills.procedures.wordings import ProcedureParameter, ProvenWording, Values, match

Standing = Literal["right", "matches your agent", "shadow", "suspended"]
"""It serves on confirmed runs or on unlabelled ones; is still compared with the agent; or has been shown wrong."""


@dataclass(frozen=True)
class ProcedureDraft:
    """A function that has not been through the gate."""

    name: str
    description: str
    code: str
    parameters: tuple[ProcedureParameter, ...]
    templates: tuple[str, ...]
    tools: dict[str, bool]
    """Whether each of the tools that it calls writes."""
    family: str
    author: Literal["code", "model", "person"] = "code"


class Procedure(BaseModel, frozen=True):
    parameters: tuple[ProcedureParameter, ...]
    tools: dict[str, bool]
    family: str
    author: Literal["code", "model", "person"] = "code"
    templates: tuple[str, ...] = ()
    """The wordings that it is compared with the agent on."""
    wordings: tuple[ProvenWording, ...] = ()
    """Those of them that it has passed in."""
    guards: Guards = {}
    endings: tuple[str, ...] = ()
    """The sets of tools that its tested runs wrote with. An empty one is a run that rightly did nothing."""
    private: tuple[str, ...] = ()
    """The templates that only one or two subjects have used, which an export leaves out."""
    circumstances: Circumstances = Circumstances()
    standing: Standing = "shadow"
    reason: str = ""
    """Its evidence, or what it lacks, in words."""
    confirmed: int = 0
    """Distinct confirmed requests that it reproduced."""
    matched: int = 0
    """Distinct requests that it reproduced, with a label or without."""
    misses: int = 0
    """Runs that it would have handled otherwise, or that it repeats though they failed."""
    runs: tuple[str, ...] = ()
    """The ids of the runs that it reproduced. They are its tests."""

    @property
    def serves(self) -> bool:
        return self.standing in ("right", "matches your agent")

    def objection(self, wording: ProvenWording, values: Values, played: Replay, request: UserRequest) -> str | None:
        """Why the function's calls, made or still to be made, are outside what was tested."""
        whole = not (played.waiting or played.declined)
        if reason := guards.objection(self.guards, played.calls, request, complete=whole or bool(played.writes)):
            return reason
        for name, value in guards.fields_used(played.calls):
            if name in wording.finds and not has_words(value, wanted := values[wording.finds[name]]):
                return f'the {name.partition(".")[2]} of what was found does not have "{wanted}"'
        for name, value in guards.categories_in(played.calls):
            if wording.expects.get(name, value) != value:
                return f'the request says "{wording.expects[name]}", and the {name} is another'
        return "no tested run ended the way this one would" if whole and played.ending not in self.endings else None

    def read(self, text: str) -> tuple[ProvenWording, Values] | None:
        """The first of its wordings that a request is in, preferring one that has no objection to the values."""
        found = [(w, values) for w in self.wordings if (values := match(w.template, self.parameters, text)) is not None]
        return min(found, key=lambda one: one[0].objection(one[1]) is not None, default=None)
