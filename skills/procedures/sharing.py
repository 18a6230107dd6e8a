"""Decide whether a procedure may serve every subject: only if it holds nothing that is particular to one."""

import ast
import json
import re
from collections.abc import Collection, Iterator, Sequence

from evomagentic.skills.procedures.runs import Run

MANY = 3
"""What so many subjects have in common is nobody's own."""


def are_many(subjects: Collection[str | None]) -> bool:
    """A run with no subject is the operator's, whose words are for everyone."""
    return None in subjects or len(set(subjects)) >= MANY


def is_public(text: str, runs: Sequence[Run]) -> bool:
    """Whether a text is in a tool's schema, or in the runs of many subjects."""
    wanted = json.dumps(text, ensure_ascii=False)[1:-1].casefold()
    tools = {name: tool for run in runs for name, tool in run.tools.items()}
    if any(
        re.search(rf"(?<!\w){re.escape(wanted)}(?!\w)", tool.model_dump_json().casefold()) for tool in tools.values()
    ):
        return True
    subjects: set[str | None] = set()
    for run in runs:
        if run.request.subject not in subjects and wanted in all_text(run).casefold():
            subjects.add(run.request.subject)
        if are_many(subjects):
            return True
    return False


def all_text(run: Run) -> str:
    calls = [[call.args, call.result] for call in run.calls]
    return json.dumps([run.request.text, run.request.instructions, calls, run.reply], ensure_ascii=False)


def may_be_shared(code: str, runs: Sequence[Run], confirmed: bool) -> bool:
    """`runs` are those that it reproduced. With no labels, one customer alone cannot teach what the others get."""
    subjects = {run.request.subject for run in runs}
    if subjects == {None}:
        return True
    texts = [all_text(run).casefold() for run in runs]
    # A constant that no run holds, such as a format, came from nobody.
    borrowed = [
        text
        for text in _constants(code)
        if any(json.dumps(text, ensure_ascii=False)[1:-1].casefold() in t for t in texts)
    ]
    return (confirmed or are_many(subjects)) and all(is_public(text, runs) for text in borrowed)


def _constants(code: str) -> Iterator[str]:
    """The values in the code, but for the names of fields, readings of dates, and statuses that it tests for."""
    tree = ast.parse(code)
    harmless: list[ast.AST] = []
    for node in ast.walk(tree):
        if isinstance(node, ast.Subscript):
            harmless.append(node.slice)
        elif isinstance(node, ast.Call) and getattr(node.func, "id", "") in ("date_of", "time_of", "least", "greatest"):
            harmless += node.args
        elif isinstance(node, ast.Compare):
            values = [one for one in ast.walk(node) if isinstance(one, ast.Constant)]
            harmless += [
                one for one in values if not isinstance(one.value, str) or re.fullmatch(r"[a-z_ ]+|[A-Z_]+", one.value)
            ]
    for node in ast.walk(tree):
        if isinstance(node, ast.Constant) and node not in harmless and re.search(r"[^\W\d]|[1-9]\d\d", str(node.value)):
            yield from [] if isinstance(node.value, bool) or node.value is None else [str(node.value)]
