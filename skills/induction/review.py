"""What a reviewer is shown of a skill: its constants with their sources, the fields that it ignores, and its rules."""

import ast
import re
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from evomagentic.skills.induction.builtins import NAMES, has_words
from evomagentic.skills.induction.function import REPLY
from evomagentic.skills.induction.mentions import masked, mentions_in
from evomagentic.skills.induction.replay import called, function_name, names_in, trials_of
from evomagentic.skills.induction.results import leaves, name_of
from evomagentic.skills.induction.runs import ToolRun
from evomagentic.skills.induction.sharing import MANY, always_found, are_many, is_common, is_public, tools_text
from evomagentic.skills.skill import Skill
from evomagentic.skills.wording import fixed_text

CONDITION = "a condition"
WORDING, FIELD = "the request's wording", "the name of a field that it looks up"
COMMON = f"the same for {MANY} or more people"
_PASSING_ON = ("agree", "rows", "only", "least", "greatest", "has_words", "same")
_NOT_A_VALUE = re.compile(r"[\W_]*(?:T?\d\d?(?::\d\d)+|T|:00)?Z?[\W_]*")


class Constant(NamedTuple):
    value: Any
    source: str | None
    """Where the value comes from, in words. None if nothing shows that it holds for other people."""


class Rule(NamedTuple):
    text: str
    fired: bool
    """Whether the rule has declined a recorded request."""


def constants(skill: Skill, runs: Sequence[ToolRun]) -> list[Constant]:
    """The fixed values in a skill's steps and reply, with their sources. `runs` are those that it reproduces."""
    tools = {function_name(tool): tool for tool in skill.tools}
    found = dict.fromkeys(_written(ast.parse(skill.code), tools, CONDITION))
    return [Constant(value, source_of(value, place, skill.templates, runs)) for value, place in found]


def _written(node: ast.AST, tools: dict[str, str], place: str) -> Iterator[tuple[Any, str]]:
    """Yield each constant with its place, except keys, formats, those in checks and any that must match the clock."""
    name, inner = called(node) if isinstance(node, ast.Call) else "", list(ast.iter_child_nodes(node))
    if isinstance(node, ast.Constant) and node.value is not None and not _NOT_A_VALUE.fullmatch(str(node.value)):
        yield node.value.strip() if isinstance(node.value, str) else node.value, place
    elif isinstance(node, ast.Subscript | ast.FormattedValue | ast.Dict):
        inner = list(node.values) if isinstance(node, ast.Dict) else [node.value]
    elif isinstance(node, ast.Call) and name not in tools:
        is_reader = name in (*NAMES, "format", "round", "timedelta", "") and name not in _PASSING_ON
        by_the_clock = name == "agree" and "today" in names_in(node)
        inner = [] if is_reader or by_the_clock else list(node.args[: 1 if name in ("least", "greatest") else None])
    elif isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant):
        inner = []
    for child in inner:
        yield from _written(child, tools, tools.get(name) or (REPLY if isinstance(node, ast.Return) else place))


def source_of(value: Any, place: str, templates: Sequence[str], runs: Sequence[ToolRun]) -> str | None:
    text = str(int(value) if isinstance(value, float) and value.is_integer() else value)
    if place == REPLY:
        return _source_of_a_reply(text, templates, runs)
    keys = {key for run in runs for call in run.calls for path, _ in leaves(call.result, (), True) for key in path}
    sources = {
        WORDING: any(has_words(fixed_text(template), text) for template in templates),
        FIELD: isinstance(value, str) and value in keys,
        "the instructions": bool(runs) and all(has_words(_undated(run), text) for run in runs),
        "a tool's description": has_words(tools_text(runs), text),
        "a plain value": value in (0, 1)
        or (place == CONDITION and (not isinstance(value, str) or is_public(text, runs))),
        COMMON: is_common(text, runs),
    }
    return next((source for source, holds in sources.items() if holds), None)


def _undated(run: ToolRun) -> str:
    """The instructions without their dates, which change."""
    text = "\n".join(run.request.instructions)
    return masked(text, (one[1:] for one in mentions_in(text) if one.kind == "date"))


def _source_of_a_reply(text: str, templates: Sequence[str], runs: Sequence[ToolRun]) -> str | None:
    """The source of a reply's fixed text. None if it has a date, a number or a name that nothing accounts for."""
    asked = " ".join(map(fixed_text, templates))
    told = " ".join([asked, tools_text(runs), *always_found(runs), *map(_undated, runs[-1:])])
    for kind, start, end in mentions_in(text):
        if kind != "quoted" and not has_words(asked if kind in ("date", "weekday") else told, text[start:end]):
            return None
    names = [word for word in re.findall(r"(?<=[\w,] )\w\w+", text) if word[0].isupper()]
    if are_many({run.request.subject for run in runs}) or all(has_words(told, name) for name in names):
        return "the agent's replies"
    return None


def unread_fields(skill: Skill, runs: Sequence[ToolRun]) -> list[str]:
    """The fields of the look-ups' results that no step or check reads, each as `tool.field`."""
    read = set()
    for node in ast.walk(ast.parse(skill.code)):
        arguments = node.args if isinstance(node, ast.Call) else [node.slice] if isinstance(node, ast.Subscript) else []
        read |= {one.value for one in arguments if isinstance(one, ast.Constant)}
    calls = [call for run in runs for call in run.calls if skill.tools.get(call.tool) is False]
    fields = {(call.tool, name_of(path)) for call in calls for path, _ in leaves(call.result, into_lists=True)}
    return sorted(
        f"{tool}.{name}" for tool, name in fields if name and name not in read and not re.search(r"\d\d", name)
    )


def rules(skill: Skill, runs: Sequence[ToolRun]) -> list[Rule]:
    """The rules in a skill's `rule` lines, and whether each has declined any of the runs."""
    calls = [node for node in ast.walk(ast.parse(skill.code)) if isinstance(node, ast.Call) and called(node) == "rule"]
    texts = [str(last.value) for call in calls if isinstance(last := call.args[-1], ast.Constant)]
    reasons = [trial.why for trial in (trials_of(skill, runs) if texts else ()) if trial.verdict == "declined"]
    return [Rule(text, any(f'"{text[:200]}' in reason for reason in reasons)) for text in dict.fromkeys(texts)]
