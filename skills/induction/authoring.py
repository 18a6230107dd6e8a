"""Have the teacher model write what code cannot: a whole function, or the prompt's rules as checks in one."""

import ast
import json
import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace

from pydantic import BaseModel, Field, ValidationError

from evomagentic.core.clipping import clip, one_line
from evomagentic.core.errors import faults_of
from evomagentic.core.learner import TEACHER, Workshop
from evomagentic.core.programs import program_in
from evomagentic.core.templates import render
from evomagentic.skills.induction import builtins
from evomagentic.skills.induction.expressions import literal
from evomagentic.skills.induction.function import Function, Place, fault_in, only_looks, with_lines
from evomagentic.skills.induction.inducing import Draft, Worded, drafted, worded_as
from evomagentic.skills.induction.mentions import tokens
from evomagentic.skills.induction.replay import function_name, names_in, trials_of
from evomagentic.skills.induction.runs import Call, ToolRun, declared_arguments
from evomagentic.skills.induction.sharing import Pseudonyms, tools_text
from evomagentic.skills.skill import Name, Parameter, Skill
from evomagentic.skills.trials import CONFIRMED_NEEDED
from evomagentic.skills.wording import outline, read

_TRIES, _KINDS_A_STUDY, _ALIKE = 3, 3, 0.4
_MOST_SHOWN, _LONGEST_RESULT, _LONGEST_INSTRUCTIONS, _LONGEST_RULE = 8, 900, 12_000, 200
_KINDS = ("text", "quoted", "code", "number", "date", "weekday", "time", "duration", "choice")


class _Declaration(BaseModel):
    name: Name = Field(max_length=56)
    description: str = Field(min_length=1, max_length=300)
    parameters: tuple[Parameter, ...] = ()
    wordings: tuple[str, ...] = Field(min_length=1, max_length=40)


class _Rule(BaseModel):
    rule: str = Field(min_length=1)
    condition: str | None = None


class _Rules(BaseModel):
    rules: list[_Rule] = Field(max_length=30)


class _NoReplyError(Exception):
    pass


def written(runs: Sequence[ToolRun], worded: Worded, workshop: Workshop) -> list[Draft] | None:
    """Ask for functions for the commonest kinds of request among confirmed runs. None if no model answered."""
    drafts: list[Draft] = []
    left = list({run.request.text: run for run in runs}.values())
    for _ in range(_KINDS_A_STUDY):
        if not (kind := _commonest_kind(left)):
            break
        try:
            draft = _write(kind, worded, workshop)
        except _NoReplyError:
            return drafts or None
        drafts += [draft] if draft else []
        # Requests that are worded alike may be of several kinds, and a function covers one.
        left = [run for run in left if (read(draft.skill, run.request.text) is None if draft else run not in kind)]
    return drafts


def _commonest_kind(runs: Sequence[ToolRun]) -> list[ToolRun]:
    """The largest set of runs whose requests share many words, if it is enough to test a function on."""
    kinds: list[tuple[set[str], list[ToolRun]]] = []
    for run in runs:
        text = outline(run.request.text).lower()
        words = {text[start:end] for start, end in tokens(text) if text[start].isalpha()}
        scores = [len(words & own) / len(words | own | {""}) for own, _ in kinds]
        if scores and max(scores) >= _ALIKE:
            kinds[scores.index(max(scores))][1].append(run)
        else:
            kinds.append((words, [run]))
    enough = [kind for _, kind in kinds if len(kind) >= CONFIRMED_NEEDED and sum(bool(run.writes) for run in kind) > 1]
    return max(enough, key=len, default=[])


def _write(runs: Sequence[ToolRun], worded: Worded, workshop: Workshop) -> Draft | None:
    """Ask for one function, with repairs. A third of the runs are hidden, and it has to reproduce one of those."""
    by_outcome = sorted(runs, key=lambda run: (not run.writes, run.family if run.writes else ""))
    hidden = by_outcome[1::3]
    shown = _varied([run for run in by_outcome if run not in hidden])
    mask, reply, fault = Pseudonyms(runs), "", ""
    tools = {call.tool: call.writes for run in runs for call in run.calls}
    about = _context(list(tools), shown, mask) | {"unseen": [mask(run.request.text) for run in hidden[:_MOST_SHOWN]]}
    for _ in range(_TRIES):
        prompt = render("skills/induction/write", **about, previous=reply, fault=fault)
        if not (reply := workshop.ask(TEACHER, prompt) or ""):
            raise _NoReplyError
        if isinstance(skill := _skill_in(reply, tools, by_outcome[0].family, mask), str):
            fault = skill
            continue
        draft = drafted(skill, worded)
        if draft and draft.merit >= (True, CONFIRMED_NEEDED) and {run.id for run in hidden} & set(draft.runs):
            return draft
        fault = mask(_faults(skill, draft, shown))
    workshop.say(f"No function that the model wrote for {len(runs)} confirmed runs passed its tests.")
    return None


def _varied(runs: Sequence[ToolRun]) -> list[ToolRun]:
    """The runs to show the model, with one of each family before a second of any."""
    by_family: dict[str, list[ToolRun]] = defaultdict(list)
    for run in runs:
        by_family[run.family].append(run)
    return sorted(runs, key=lambda run: by_family[run.family].index(run))[:_MOST_SHOWN]


def _context(tools: Sequence[str], runs: Sequence[ToolRun], mask: Pseudonyms) -> dict[str, object]:
    """What both prompts show: the latest instructions, the tools, some runs and the built-in functions."""
    specs = {name: tool for run in runs for name, tool in run.tools.items()}
    described = []
    for name in tools:
        arguments = json.dumps(declared_arguments(specs.get(name)), ensure_ascii=False)
        described.append(f"{function_name(name)}({arguments}): {specs[name].description if name in specs else ''}")
    instructions = clip(mask("\n".join(runs[-1].request.instructions)), _LONGEST_INSTRUCTIONS)
    shown = [_described(run, mask) for run in runs]
    return {"tools": described, "instructions": instructions, "runs": shown, "builtins": builtins.manual()}


def _described(run: ToolRun, mask: Pseudonyms) -> str:
    now = run.request.now
    lines = [f"Request: {mask(run.request.text)}", f"Now: {now:%Y-%m-%d %H:%M}, weekday() {now.weekday()}"]
    for call in run.calls:
        result = mask(json.dumps(call.result, ensure_ascii=False))
        lines.append(f"{mask(_called(call))} gave {clip(result, _LONGEST_RESULT)}")
    return "\n".join([*lines, *["It changed nothing."] * (not run.writes)])


def _called(call: Call) -> str:
    given = (f"{name}={json.dumps(value, ensure_ascii=False)}" for name, value in call.args.items())
    return f"{function_name(call.tool)}({', '.join(given)})"


def _json_in(reply: str) -> str:
    block = re.search(r"```json\s*(.*?)```", reply, re.DOTALL)
    return block[1] if block else reply


def _skill_in(reply: str, tools: dict[str, bool], family: str, mask: Pseudonyms) -> Skill | str:
    """Parse the model's reply. Returns the skill, or a text that says what is wrong."""
    if "```json" not in reply or not (code := program_in(reply)):
        return "the reply needs a ```json block and a ```python block"
    try:
        about = _Declaration.model_validate_json(_json_in(reply))
    except ValidationError as error:
        return f"the JSON is not as asked: {faults_of(error)}"
    if unknown := [one.kind for one in about.parameters if one.kind not in _KINDS]:
        return f"there is no kind {unknown[0]!r}"
    choices = [tuple(mask.restored(choice).lower() for choice in one.choices) for one in about.parameters]
    skill = Skill(
        name=about.name,
        description=about.description,
        code=code + "\n",
        parameters=tuple(
            Parameter(name=p.name, kind=p.kind, choices=c) for p, c in zip(about.parameters, choices, strict=True)
        ),
        tools={name: writes for name, writes in tools.items() if re.search(rf"\b{function_name(name)}\b", code)},
        family=family,
        author="model",
    )
    skill = worded_as(skill, map(mask.restored, about.wordings))
    if not (fault := fault_in(skill)) and Function(skill.code, skill.tools).hidden_call:
        return "each tool call has to be a statement of its own in `solve`, such as `found = search(...)`"
    return fault or skill


def _faults(skill: Skill, draft: Draft | None, shown: Sequence[ToolRun]) -> str:
    """What went wrong in the runs that the model was shown."""
    faults = [
        f'"{run.request.text}" is in none of its wordings' for run in shown if read(skill, run.request.text) is None
    ]
    for trial in (trial for trial in trials_of(skill, shown) if not trial.supports):
        made = ", ".join(map(_called, trial.played.calls)) or "none"
        faults.append(f'for "{trial.run.request.text}", {trial.why} (its calls: {made})')
    if draft and not draft.merit[0]:
        faults.append("it contradicts a run that you were not shown")
    needs = "It has to reproduce three requests, one of them not shown, and read every list that it looks up."
    return "; ".join(faults[:3]) + f". {needs}"


def with_rules(skill: Skill, runs: Sequence[ToolRun], workshop: Workshop) -> tuple[Skill, list[str]]:
    """The skill with a `rule` line for each rule of the instructions and the tools' descriptions that bears on it.

    Also gives the rules that could not be written as a check. Code puts the model's conditions into the function, so
    the result can only decline more. A condition is kept if its rule is a real quotation and the tests still pass.
    """
    tests = [trial.run for trial in trials_of(skill, runs) if trial.supports]
    places = [place for place in Function(skill.code, skill.tools).places if place.before]
    if not tests or not places:
        return skill, []
    mask, shown = Pseudonyms(tests), tests[-3:]
    variables = list(dict.fromkeys(name for place in places for name in place.variables))
    about = _context(list(skill.tools), shown, mask)
    prompt = render("skills/induction/rules", **about, code=mask(skill.code), variables=variables)
    try:
        found = _Rules.model_validate_json(_json_in(workshop.ask(TEACHER, prompt) or "")).rules
    except ValidationError:
        workshop.say(f"The model gave no list of rules for {skill.name}.")
        return skill, []
    told, unchecked = " ".join(" ".join([*tests[-1].request.instructions, tools_text(tests)]).lower().split()), []
    for one in found:
        text = one_line(mask.restored(one.rule), _LONGEST_RULE)
        if " ".join(mask.restored(one.rule).lower().split()).strip(".") not in told or literal(text) in skill.code:
            continue
        ruled = _with_rule(skill, one.condition or "", text)
        if ruled and sum(trial.supports for trial in trials_of(ruled, tests)) * 2 > len(tests):
            skill = ruled
        else:
            unchecked.append(text)
    return skill, unchecked


def _with_rule(skill: Skill, condition: str, text: str) -> Skill | None:
    """Insert a `rule` line wherever its variables are first known. None if the condition is not usable.

    It goes before the `require` lines there, so that a declined request quotes the rule.
    """
    try:
        tree = ast.parse(condition.strip(), mode="eval")
    except (SyntaxError, ValueError):
        return None
    function, lines = Function(skill.code, skill.tools), skill.code.split("\n")
    needed = names_in(tree) & {name for place in function.places for name in place.variables}
    if not only_looks(tree):
        return None
    added: list[tuple[Place, str]] = []
    for place in function.places:
        is_new = needed & place.new if place.before else place is function.places[0]
        if is_new and needed <= set(place.variables) and not (added and added[0][0].line <= function.places[0].line):
            start = place.line
            while lines[start - 1].startswith(" " * place.indent + "require("):
                start -= 1
            added.append((replace(place, line=start), f"rule({ast.unparse(tree)}, {literal(text)})"))
    return skill.model_copy(update={"code": with_lines(skill.code, added)}) if added else None
