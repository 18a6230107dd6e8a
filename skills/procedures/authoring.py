"""Have a model write the function for confirmed runs that code could not explain, and repair it against the gate."""

import json
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

from pydantic import BaseModel, Field, ValidationError
from sqlalchemy import Row, delete, insert, select

from evomagentic.backends.storage.tables import procedure_runs, skill_attempts
from evomagentic.core.clipping import clip, one_line
from evomagentic.core.errors import faults_of
from evomagentic.core.learner import TEACHER, Workshop
from evomagentic.core.programs import program_in
from evomagentic.core.templates import render
from evomagentic.core.tool_spec import ToolSpec
from evomagentic.core.words import key_words
from evomagentic.skills.procedures import builtins
from evomagentic.skills.procedures.catalogue import ProcedureCache, worded_like
from evomagentic.skills.procedures.editing import fault_in
from evomagentic.skills.procedures.evidence import FOLLOW_UP, Evidence
from evomagentic.skills.procedures.gate import CONFIRMED_NEEDED, ReplayTest, trials_of
from evomagentic.skills.procedures.induction import Learned, tested
from evomagentic.skills.procedures.mentions import mentions_in
from evomagentic.skills.procedures.procedure import ProcedureDraft
from evomagentic.skills.procedures.replay import function_name
from evomagentic.skills.procedures.runs import Call, ToolRun
from evomagentic.skills.procedures.sharing import Pseudonyms
from evomagentic.skills.procedures.vocabulary import cues_in
from evomagentic.skills.procedures.wordings import ProcedureParameter, match
from evomagentic.skills.skill import Name

_TRIES, _KINDS_A_STUDY, _LATEST, _ALIKE = 3, 20, 1000, 0.4
_MOST_SHOWN, _LONGEST_RESULT = 8, 900
_PROGRESS = "procedures"
"""The attempt under this name holds the last event that was looked at."""
_c = procedure_runs.c


class _Declaration(BaseModel):
    name: Name = Field(max_length=56)
    description: str = Field(min_length=1, max_length=300)
    parameters: tuple[ProcedureParameter, ...] = ()
    wordings: tuple[str, ...] = Field(min_length=1, max_length=40)


class _NoModelError(Exception):
    pass


def written(evidence: Evidence, catalogue: ProcedureCache, workshop: Workshop) -> Iterator[tuple[Learned, str | None]]:
    """The functions that pass the gate, each with the subject whose runs it is from, if they are all one's.

    A kind of request that failed is tried again once it has twice the confirmed runs.
    """
    attempts = _Attempts(evidence)
    unexplained = _c.good.is_(True) & _c.reviewed  # Code may yet explain a run that it has not looked at.
    newest = evidence.rows(unexplained, limit=1)
    if not newest or newest[0].event == attempts.examples(_PROGRESS):
        return
    rows = evidence.rows(unexplained, _c.family != FOLLOW_UP, limit=_LATEST)
    covering = [one for one in catalogue.all(evidence.connection, evidence.namespace) if one.procedure.serves]
    kinds = _alike([row for row in rows if not worded_like(covering, row.request)])
    due = [kind for kind in kinds if _is_enough(kind) and len(kind) >= 2 * attempts.examples(kind[0].run_id)]
    for _ in range(_KINDS_A_STUDY):
        if not due:
            attempts.note(_PROGRESS, newest[0].event)
            return
        kind = due.pop(0)
        try:
            learned = write(evidence.runs(kind), evidence, workshop)
        except _NoModelError:
            return
        attempts.note(kind[0].run_id, len(kind))
        if learned:
            yield learned, kind[0].subject if len({row.subject for row in kind}) == 1 else None
            # Requests that are worded alike may be of several kinds, and a function covers one.
            rest = [_alike(_not_taken(one, learned.draft)) for one in (kind, *due)]
            due = [one for kinds in rest for one in kinds if _is_enough(one)]


def _not_taken(rows: Sequence[Row[Any]], draft: ProcedureDraft) -> list[Row[Any]]:
    return [row for row in rows if all(match(t, draft.parameters, row.request) is None for t in draft.templates)]


class _Attempts:
    def __init__(self, evidence: Evidence) -> None:
        self._connection, self._scope = evidence.connection, {"namespace": evidence.namespace, "subject": ""}

    def examples(self, kind: str) -> int:
        query = select(skill_attempts.c.examples).filter_by(**self._scope, type=f"procedure/{kind}")
        return self._connection.scalar(query) or 0

    def note(self, kind: str, examples: int) -> None:
        key = self._scope | {"type": f"procedure/{kind}"}
        self._connection.execute(delete(skill_attempts).filter_by(**key))
        self._connection.execute(insert(skill_attempts), key | {"failures": 0, "examples": examples})
        self._connection.commit()


def _alike(rows: Sequence[Row[Any]]) -> list[list[Row[Any]]]:
    """Kinds of request, by their words and their logic, the largest first."""
    kinds: list[tuple[frozenset[str], bool, list[Row[Any]]]] = []
    for row in rows:
        text = list(row.request)
        for mention in mentions_in(row.request):
            text[mention.start : mention.end] = " " * (mention.end - mention.start)
        words, conditional = key_words("".join(text)), "condition" in cues_in("".join(text))
        scores = [len(words & own) / len(words | own | {""}) * (logic == conditional) for own, logic, _ in kinds]
        if scores and max(scores) >= _ALIKE:
            kinds[scores.index(max(scores))][2].append(row)
        else:
            kinds.append((words, conditional, [row]))
    return sorted((members for _, _, members in kinds), key=len, reverse=True)


def _is_enough(kind: Sequence[Row[Any]]) -> bool:
    writing = {row.request for row in kind if not row.family.startswith("reads:")}
    return len({row.request for row in kind}) >= CONFIRMED_NEEDED and len(writing) >= 2


def write(runs: Sequence[ToolRun], evidence: Evidence, workshop: Workshop) -> Learned | None:
    """A third of the runs are kept from the model, and the function has to reproduce one of them."""
    distinct = list({run.request.text: run for run in runs}.values())
    by_outcome = sorted(distinct, key=lambda run: (not run.writes, run.family if run.writes else ""))
    hidden = by_outcome[1::3] if len(distinct) > 1 else []
    shown = _varied([run for run in by_outcome if run not in hidden])
    mask, previous, fault = Pseudonyms(runs, evidence.rows(limit=_LATEST)), "", ""
    tools = {call.tool: call.writes for run in runs for call in run.calls}
    specs = {name: tool for run in runs for name, tool in run.tools.items()}
    lines = [
        f"{function_name(name)}({_arguments(specs[name])}): {specs[name].description}"
        if name in specs
        else function_name(name)
        for name in tools
    ]
    for _ in range(_TRIES if hidden else 0):
        prompt = render(
            "skills/procedures/write",
            tools=lines,
            runs=[_described(run, mask) for run in shown],
            unseen=[mask(run.request.text) for run in hidden[:_MOST_SHOWN]],
            builtins=builtins.manual(),
            previous=previous,
            fault=fault,
        )
        if (previous := workshop.ask(TEACHER, prompt) or "") == "":
            raise _NoModelError
        if isinstance(draft := _read(previous, tools, by_outcome[0].family), str):
            fault = draft
            continue
        draft = replace(draft, templates=tuple(map(mask.restored, draft.templates)))
        learned = tested(draft, evidence.worded)
        if learned.procedure.standing == "right" and {run.id for run in hidden} & set(learned.procedure.runs):
            return learned
        fault = _faults(learned, shown, mask)
    workshop.say(f"No function that the model wrote for {len(runs)} confirmed runs passed the gate.")
    return None


def _arguments(tool: ToolSpec) -> str:
    """Their names, each with its description and its allowed values if it has any."""
    shown = []
    for name, about in tool.parameters.get("properties", {}).items():
        more = {key: about[key] for key in ("type", "enum", "description") if isinstance(about, dict) and key in about}
        shown.append(f"{name}: {json.dumps(more, ensure_ascii=False)}" if more else name)
    return ", ".join(shown)


def _varied(runs: Sequence[ToolRun]) -> list[ToolRun]:
    """Each outcome is shown before any is shown twice."""
    by_family: dict[str, list[ToolRun]] = defaultdict(list)
    for run in runs:
        by_family[run.family].append(run)
    return sorted(runs, key=lambda run: by_family[run.family].index(run))[:_MOST_SHOWN]


def _read(reply: str, tools: dict[str, bool], family: str) -> ProcedureDraft | str:
    """The draft, or what is wrong with the reply."""
    block, code = re.search(r"```json\s*(.*?)```", reply, re.DOTALL), program_in(reply)
    if not block or not code:
        return "the reply needs a ```json block and a ```python block"
    try:
        about = _Declaration.model_validate_json(block[1])
    except ValidationError as error:
        return f"the JSON is not as asked: {faults_of(error)}"
    used = {name: writes for name, writes in tools.items() if re.search(rf"\b{function_name(name)}\b", code)}
    parameters = tuple(
        one.model_copy(update={"choices": tuple(map(str.casefold, one.choices))}) for one in about.parameters
    )
    draft = ProcedureDraft(about.name, about.description, code + "\n", parameters, about.wordings, used, family)
    return fault_in(draft) or replace(draft, author="model")


def _faults(learned: Learned, shown: Sequence[ToolRun], mask: Pseudonyms) -> str:
    """What the gate lacks, and the shown runs that went wrong. One that merely looked up otherwise comes last."""
    trials = [trial for trial in trials_of(learned.draft, shown) if not trial.supports]
    trials.sort(key=lambda trial: trial.verdict == "unknown" and not trial.played.declined)
    needs = "It has to reproduce three requests, two of them with the same look-ups and a write, and one not shown"
    faults = [mask(f'for "{trial.run.request.text}", {_fault(trial)}') for trial in trials[:3]]
    return "; ".join([learned.procedure.reason, *faults]) + f". {needs}."


def _fault(trial: ReplayTest) -> str:
    played = trial.played
    if played.declined:
        return f"it declined: {played.declined}"
    if played.waiting:
        return f"it wanted {_called(played.waiting)}, which the run did not call"
    return f"it made the calls {', '.join(map(_called, played.calls)) or 'none'}, which are not the run's"


def _called(call: Call) -> str:
    given = (f"{name}={json.dumps(value, ensure_ascii=False)}" for name, value in call.args.items())
    return f"{function_name(call.tool)}({', '.join(given)})"


def _described(run: ToolRun, mask: Pseudonyms) -> str:
    now = run.request.now
    lines = [f"Request: {mask(run.request.text)}", f"Now: {now:%Y-%m-%d %H:%M}, weekday() {now.weekday()}"]
    lines += [f"Instructions: {one_line(mask(text), 600)}" for text in run.request.instructions]
    for call in run.calls:
        result = mask(json.dumps(call.result, ensure_ascii=False))
        lines.append(f"{mask(_called(call))} gave {clip(result, _LONGEST_RESULT)}")
    return "\n".join([*lines, *["It rightly changed nothing."] * (not run.writes)])
